"""Fitting a model: plan it, then draw what the plan leaves.

Samplers and the compiler are imported where they are used, so that an exact fit loads neither.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.options import Options
from conjugo.inference.runs import engine_settings, sample_of
from conjugo.inference.starts import start_error
from conjugo.model import Structure
from conjugo.model.partitioned import cluster, has_absent_rows
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.discrete.elimination import is_whole, operations
from conjugo.reduce.discrete.steps import SummedOut, check_room
from conjugo.results import Posterior, Sample

if TYPE_CHECKING:
    from conjugo import engines
    from conjugo.codegen import Program
    from conjugo.inference.discrete import Unknowns
    from conjugo.inference.repair import Runner

_STEP_OPERATIONS = 1000  # what a leapfrog step costs beyond its gradient
_DEAR_OPERATIONS = 20_000  # a cheaper gradient leaves nothing to gain over NUTS
_CAUTIOUS_ACCEPT = 0.95  # one step size must suit every discrete state, and some give narrower targets


def _failed_start(plan: Plan, values: dict[str, ir.Array], options: Options) -> ConjugoError:
    """The error in terms of the rows and variables that the user wrote."""
    posterior = Posterior(plan, Sample(1, 1, options.seed, values=values))
    with np.errstate(all="ignore"):
        restored = posterior.values(plan.model.parameters)
    return start_error(plan.model, {name: draws[0] for name, draws in restored.items()})


def _impossible(names: list[str], cause: ConjugoError) -> ConjugoError:
    return ConjugoError(
        f"The data have probability zero at every value of {', '.join(names)} that was tried. Check that "
        f"the priors allow values that could give these data. {cause}"
    )


def _start_seed(options: Options) -> np.random.SeedSequence:
    return np.random.SeedSequence([options.seed, 0, 1])


def _sample(target: Program, options: Options, **settings: Any) -> engines.Run:
    from conjugo import engines
    from conjugo.engines.apart import sample_apart

    sample = engines.sample if options.mapper is None else partial(sample_apart, options.mapper)
    return sample(target, **engine_settings(options) | settings)


def _as_sample(run: engines.Run, unknowns: Unknowns, options: Options) -> Sample:
    chains, length, dimension = run.positions.shape
    states = np.empty((chains, length, 0)) if run.held is None else run.held
    values = unknowns.constrain(run.positions.reshape(-1, dimension), states.reshape(chains * length, -1))
    return sample_of(run, values, options)


def _continuous_runner(plan: Plan, unknowns: Unknowns, options: Options, grid: bool) -> Runner | Sample:
    from conjugo.codegen import compile_density
    from conjugo.engines import StartError
    from conjugo.inference.direct import draw_directly
    from conjugo.inference.repair import Runner
    from conjugo.inference.scouting import continuous_starts
    from conjugo.inference.tails import distant_problems
    from conjugo.inference.typical import typical_points

    space, density, seed = unknowns.space, unknowns.log_density, _start_seed(options)
    typical = typical_points(space, np.random.default_rng([options.seed, 0, 3]))
    starts = draw_directly(plan.model, space, density, typical, options) if grid else None
    if isinstance(starts, Sample):
        return starts
    target = compile_density(density, space.free)
    if starts is None:
        starts = continuous_starts(plan.model, unknowns, target, typical, options.chains, seed)
    independent = options.rewrites and target.work >= _DEAR_OPERATIONS

    def run(**settings: Any) -> engines.Run:
        try:
            return _sample(target, options, **{"starts": starts, "independent": independent, **settings})
        except StartError as error:
            cause = _failed_start(plan, space.constrain(error.point[None]), options)
            summed = [name for step in plan.steps if isinstance(step, SummedOut) for name in step.names]
            raise _impossible(summed, cause) if summed else cause from None

    def posterior(run: engines.Run) -> Posterior:
        positions, instance = run.positions.reshape(-1, space.dimension), target.instance()
        problems = distant_problems(plan.model, space, lambda rows: instance.many(rows)[0], positions)
        return Posterior(plan, replace(_as_sample(run, unknowns, options), problems=problems))

    return Runner(run, posterior, lambda run: run.gradient_evaluations * (target.work + _STEP_OPERATIONS))


def _discrete_runner(plan: Plan, unknowns: Unknowns, options: Options) -> Runner:
    """Discrete unknowns are swept after each transition of the continuous ones."""
    from conjugo.codegen import compile_density
    from conjugo.engines import StartError
    from conjugo.engines.discrete.sweeps import TUNING_SWEEPS, Sweep
    from conjugo.inference.repair import Runner
    from conjugo.inference.scouting import InfeasibleError, discrete_starts
    from conjugo.inference.tails import level_ray

    check_room(unknowns.symbols, options.chains * options.draws)
    free, density = unknowns.space.free, unknowns.log_density
    if alone := not unknowns.space.dimension:  # the chains then carry one idle normal coordinate
        free = [ir.variable(None)]
        density = -0.5 * free[0] ** 2
    target = compile_density(density, free, unknowns.symbols)
    try:
        positions, states = discrete_starts(unknowns, target, options.chains, _start_seed(options))
    except InfeasibleError as error:
        values = unknowns.constrain(error.position[None], error.state[None])
        raise _impossible(error.names, _failed_start(plan, values, options)) from None
    if alone and not np.isfinite(unknowns.at_state(states[0])):
        raise _failed_start(plan, unknowns.constrain(positions[:1], states[:1]), options)
    waiting = itertools.cycle(states)

    def between(instance: Any) -> Sweep:
        instance.held[:] = next(waiting)
        tuning = TUNING_SWEEPS if options.warmup is None else min(TUNING_SWEEPS, options.warmup)
        return Sweep(unknowns.updates, instance.held, tuning)

    if options.target_accept is None and options.sampler != "metropolis" and not alone:
        options = replace(options, target_accept=_CAUTIOUS_ACCEPT)

    def run(**settings: Any) -> engines.Run:
        try:
            return _sample(target, options, between=between, starts=None if alone else positions, **settings)
        except StartError as error:
            raise _failed_start(plan, unknowns.constrain(error.point[None], states[:1]), options) from None

    def posterior(run: engines.Run) -> Posterior:
        sample = _as_sample(run, unknowns, options)
        if alone or run.held is None:
            return Posterior(plan, replace(sample, method="gibbs", stats={}, max_depth=None))
        instance = target.instance(np.array(run.held[0, -1], dtype=float))
        rows = run.positions.reshape(-1, unknowns.space.dimension)
        problems = level_ray(plan.model, unknowns.space, lambda points: instance.many(points)[0], rows)
        return Posterior(plan, replace(sample, problems=problems))

    return Runner(
        run, posterior, partial(_swept_operations, unknowns.sweep_operations, operations([density]))
    )


def _swept_operations(sweep: float, density: float, run: engines.Run) -> float:
    chains, length, _ = run.positions.shape
    return chains * (length + run.warmup) * sweep + run.gradient_evaluations * (density + _STEP_OPERATIONS)


def _runner(plan: Plan, options: Options, *, grid: bool = True) -> Runner | Sample:
    from conjugo.inference.discrete import Unknowns
    from conjugo.inference.walls import within_walls

    unknowns = Unknowns(within_walls(plan.reduced, plan.model))
    if unknowns.discrete:
        return _discrete_runner(plan, unknowns, options)
    return _continuous_runner(plan, unknowns, options, grid)


def _other_coordinates(plan: Plan, options: Options) -> Iterator[tuple[str, Runner]]:
    """Other plans for the same model, made only when a repair asks for them."""
    moved = [name for step in plan.steps if not step.removes for name in step.names]
    thorough = make_plan(plan.model, thorough=True, compact=plan.compact)
    plans = {"with more integrated out": thorough} if 0 < len(thorough.sampled) < len(plan.sampled) else {}
    if moved:
        plans["with the group effects as written"] = make_plan(plan.model, keep=moved, compact=plan.compact)
    for words, other in plans.items():
        if other.reduced.parameters and not isinstance(runner := _runner(other, options, grid=False), Sample):
            yield words, runner


def _check_possible(plan: Plan, options: Options) -> None:
    """Where every unknown was removed, the evidence may show that the data cannot occur."""
    if plan.model.parameters and not plan.reduced.log_joint.value > -math.inf:
        names = [name for name, parameter in plan.model.parameters.items() if is_whole(parameter)]
        raise _impossible(names or list(plan.model.parameters), _failed_start(plan, {}, options))


def fit_plan(plan: Plan, options: Options) -> Posterior:
    if has_absent_rows(plan.compact):
        return cluster().sample_rows(plan, options)
    if has_absent_rows(plan.model):  # starts and checks read the summary in place of the rows
        found = fit_plan(replace(plan, model=plan.compact), options)
        return Posterior(replace(found.plan, model=plan.model), found.sample)
    if not plan.reduced.parameters:
        _check_possible(plan, options)
        return Posterior(plan, Sample(options.chains, options.draws, options.seed))
    if options.sampler == "gibbs":
        from conjugo.inference.gibbs import gibbs_plan, gibbs_sample

        plan = gibbs_plan(plan, summarise=options.reduce)
        return Posterior(plan, gibbs_sample(plan, options))
    if options.sampler == "laplace":
        from conjugo.inference.laplace import laplace_sample

        return Posterior(plan, laplace_sample(plan, options))
    if options.proposal is not None:
        from conjugo.inference.proposals import proposal_sample

        return Posterior(plan, proposal_sample(plan, options))
    from conjugo.inference.repair import run_and_repair

    if isinstance(runner := _runner(plan, options), Sample):
        return Posterior(plan, runner)
    return run_and_repair(runner, options, _other_coordinates(plan, options))


def fit(structure: Structure, options: Options) -> Posterior:
    return fit_plan(make_plan(structure, reduce=options.rewrites), options)
