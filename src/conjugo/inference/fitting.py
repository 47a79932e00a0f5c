"""Fitting a model: plan it, then draw what the plan leaves."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from conjugo import engines, ir
from conjugo.codegen import Program, compile_density
from conjugo.engines.discrete import Sweep
from conjugo.engines.discrete.sweeps import TUNING_SWEEPS
from conjugo.errors import ConjugoError
from conjugo.inference.direct import draw_directly
from conjugo.inference.discrete import Unknowns
from conjugo.inference.options import Options
from conjugo.inference.scouting import InfeasibleError, discrete_starts, mixture_starts
from conjugo.inference.starts import start_error
from conjugo.inference.thinning import thinned
from conjugo.model import Structure
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.discrete.elimination import is_whole, operations
from conjugo.reduce.discrete.steps import SummedOut, check_room
from conjugo.results import Posterior, Sample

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
    names = (
        "chains",
        "draws",
        "warmup",
        "seed",
        "target_accept",
        "max_depth",
        "steps",
        "threads",
        "progress",
    )
    method = "nuts" if options.sampler == "auto" else options.sampler
    return engines.sample(target, **{"method": method, **{n: getattr(options, n) for n in names}, **settings})


def _as_sample(run: engines.Run, unknowns: Unknowns, options: Options) -> Sample:
    chains, length, dimension = run.positions.shape
    states = np.empty((chains, length, 0)) if run.held is None else run.held
    values = unknowns.constrain(run.positions.reshape(-1, dimension), states.reshape(chains * length, -1))
    method = "nuts" if options.sampler == "auto" else options.sampler
    return Sample(chains, length, options.seed, method, values, run.stats, run.complete, run.max_depth)


def _run_continuous(plan: Plan, unknowns: Unknowns, options: Options) -> Sample:
    if isinstance(starts := draw_directly(unknowns.space, unknowns.log_density, options), Sample):
        return starts
    target = compile_density(unknowns.log_density, unknowns.space.free)
    if starts is None:
        starts = mixture_starts(plan.model, unknowns, target, options.chains, _start_seed(options))
    try:
        return _as_sample(_sample(target, options, starts=starts), unknowns, options)
    except engines.StartError as error:
        cause = _failed_start(plan, unknowns.space.constrain(error.point[None]), options)
        summed = [name for step in plan.steps if isinstance(step, SummedOut) for name in step.names]
        raise _impossible(summed, cause) if summed else cause from None


def _run_with_discrete(plan: Plan, unknowns: Unknowns, options: Options) -> Sample:
    """Discrete unknowns are swept after each transition of the continuous ones."""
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
    waiting = iter(states)

    def between(instance: Any) -> Sweep:
        instance.held[:] = next(waiting)
        tuning = TUNING_SWEEPS if options.warmup is None else min(TUNING_SWEEPS, options.warmup)
        return Sweep(unknowns.updates, instance.held, tuning)

    if options.target_accept is None and options.sampler != "metropolis" and not alone:
        options = replace(options, target_accept=_CAUTIOUS_ACCEPT)
    try:
        run = _sample(target, options, between=between, starts=None if alone else positions)
    except engines.StartError as error:
        raise _failed_start(plan, unknowns.constrain(error.point[None], states[:1]), options) from None
    cost = unknowns.sweep_operations + operations([density]) * float(run.stats["n_steps"].mean())
    run, spacing = thinned(run, cost)
    notes = (f"Each draw is {spacing} iterations after the last, as the chains move slowly.",) * (spacing > 1)
    sample = replace(_as_sample(run, unknowns, options), notes=notes)
    return replace(sample, method="gibbs", stats={}, max_depth=None) if alone else sample


def _check_possible(plan: Plan, options: Options) -> None:
    """Where every unknown was summed out, the sum may show that the data cannot occur."""
    names = [name for name, parameter in plan.model.parameters.items() if is_whole(parameter)]
    if names and not plan.reduced.log_joint.value > -math.inf:
        raise _impossible(names, _failed_start(plan, {}, options))


def fit_plan(plan: Plan, options: Options) -> Posterior:
    if not plan.reduced.parameters:
        _check_possible(plan, options)
        return Posterior(plan, Sample(options.chains, options.draws, options.seed))
    if options.sampler == "gibbs":
        from conjugo.inference.gibbs import gibbs_plan, gibbs_sample

        plan = gibbs_plan(plan, summarise=options.reduce)
        return Posterior(plan, gibbs_sample(plan, options))
    if options.proposal is not None:
        from conjugo.inference.proposals import proposal_sample

        return Posterior(plan, proposal_sample(plan, options))
    unknowns = Unknowns(plan.reduced)
    return Posterior(
        plan, (_run_with_discrete if unknowns.discrete else _run_continuous)(plan, unknowns, options)
    )


def fit(structure: Structure, options: Options) -> Posterior:
    return fit_plan(make_plan(structure, reduce=options.rewrites), options)
