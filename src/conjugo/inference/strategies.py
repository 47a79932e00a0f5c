"""The ways to draw what a plan leaves, and the choice among them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import engines, ir
from conjugo.codegen import compile_density
from conjugo.engines import Run, StartError, grid, population
from conjugo.engines.discrete.sweeps import TUNING_SWEEPS, Sweep
from conjugo.engines.distributed_chains import sample_distributed
from conjugo.inference.options import Options
from conjugo.inference.row_blocks import chain_target
from conjugo.inference.runs import engine_settings, sample_of
from conjugo.inference.start_errors import failed_start, impossible_data
from conjugo.inference.survey.discrete_starts import InfeasibleError, discrete_starts
from conjugo.inference.survey.exploring import FEW_MODES, Survey, explore
from conjugo.inference.survey.impropriety import improper_ray
from conjugo.inference.survey.local_scales import local_swaps
from conjugo.inference.survey.reflections import reflection_jumps
from conjugo.inference.survey.rivals import rival_jumps, unreached, unvisited_mode
from conjugo.inference.survey.rounding import lost_digits
from conjugo.inference.survey.search import uncovered_mass, unfinished_search
from conjugo.inference.survey.tied_counts import tied_counts
from conjugo.ir import Array
from conjugo.numerics import cost
from conjugo.numerics.targets import Target
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.discrete.steps import SummedOut, check_room
from conjugo.reduce.latent.rule import LatentStep
from conjugo.results import Sample
from conjugo.results.findings import Finding, Remedy

if TYPE_CHECKING:
    from conjugo.engines.latent.sampling import LatentSampler

Jumps = Mapping[int, Array]  # displacements between modes, by the line that they lie on
Alternatives = dict[Remedy, Callable[[], Iterable["Strategy"]]]
BETWEEN_MODES = -1  # stands for a line, for displacements between the survey's modes

_CAUTIOUS_ACCEPT = 0.95  # one step size must suit every discrete state, and some give narrower targets
_FEW_DIMENSIONS = 8  # up to here a mixture fits several modes better than NUTS moves within them


@dataclass(frozen=True, eq=False)
class Strategy:
    """A way to draw from a plan, and the `reason` for it.

    `run` takes `draws`, `seed` and, for chains, `starts` and `jumps`. `sample` gives a run's draws with what
    probing the density found, given the jumps that were made. `work` is all that a run has cost.
    """

    plan: Plan
    reason: str
    run: Callable[..., Run]
    sample: Callable[[Run, Jumps], Sample]
    work: Callable[[Run], float]
    jumps: Jumps = field(default_factory=dict)
    alternatives: Alternatives = field(default_factory=dict)


def _sample(survey: Survey, options: Options, run: Run, known: Jumps | None = None) -> Sample:
    """With the survey's own findings. The modes next to the draws are probed unless `known` is None."""
    target, model = survey.target, survey.target.plan.model
    positions = run.positions.reshape(-1, target.space.dimension)
    values, notes = target.space.constrain(positions), list[str]()
    if target.symmetry is not None:
        values, key = target.symmetry.relabelled(values)
        if not target.symmetry.declared:
            notes.append(
                f"The components are interchangeable, so they are numbered by {', '.join(key.names)}."
            )
    heights = target.values if known is None else target.density.values
    findings = improper_ray(model, target.space, heights, positions)
    findings += lost_digits(target.values, positions) if target.factorises else ()
    if known is not None and not findings:
        findings = _unvisited(survey, run.positions, known)
    if run.uncovered:
        findings += (uncovered_mass(survey.geometry),)
    if survey.search.unfinished:
        findings += (unfinished_search(survey.search, survey.geometry),)
    return replace(sample_of(run, values, options), notes=tuple(notes), findings=findings)


def _unvisited(survey: Survey, draws: Array, known: Jumps) -> tuple[Finding, ...]:
    """A mode next to the draws that no jump leads to yet, or one of the survey's that no chain reached."""
    target, lines = survey.target, survey.lines
    written = target.plan.model.parameters
    regular, reduced = survey.geometry.regular, target.unknowns.structure
    if (
        jumps := {}
        if regular
        else reflection_jumps(reduced, target.space, target.density.values, draws, known)
    ):
        return unvisited_mode(target.space, np.vstack([*jumps.values()]).max(0) > 0, written, jumps)
    if jumps := rival_jumps(lines, draws, known):
        jumps = target.for_every_component(jumps, draws[0, 0])
        return unvisited_mode(lines.space, np.isin(np.arange(draws.shape[2]), list(jumps)), written, jumps)
    modes, rows = survey.search.reliable if len(survey.modes) > 1 else [], draws.reshape(-1, draws.shape[2])
    if modes and target.symmetry is not None:
        rows = target.space.unconstrain(target.symmetry.in_order(target.space.constrain(rows)), len(rows))
    return unvisited_mode(target.space, unreached(target.density.values, modes, rows), written)


def _run_chains(density: Target, options: Options, **settings: Any) -> Run:
    sample = engines.sample if options.mapper is None else partial(sample_distributed, options.mapper)
    return sample(density, **engine_settings(options) | settings)


def _by_grid(survey: Survey, options: Options) -> Strategy | None:
    target, count = survey.target, options.chains * options.draws
    small = target.space.dimension <= 2 and 0 < len(survey.modes) <= grid.MOST_MODES and not target.symmetry
    if not small or not cost.grid_is_affordable(target.without_gradient.work, count):
        return None
    with np.errstate(all="ignore"):
        cells = grid.Grid(target.values, survey.modes)
        if not cells.suits(np.random.default_rng([options.seed, 0, 4])):
            return None
    return Strategy(
        target.plan,
        "only one number is left" if target.space.dimension == 1 else "only two numbers are left",
        partial(cells.sample, chains=options.chains),
        lambda run, _: _sample(survey, options, run),
        lambda run: run.gradient_evaluations * (target.without_gradient.work + cost.CALL),
    )


def _by_population(survey: Survey, options: Options, reason: str) -> Strategy:
    target, symmetry = survey.target, survey.target.symmetry

    def density(positions: Array) -> Array:
        in_order = symmetry is None or symmetry.is_in_order(target.space.constrain(positions))
        return np.where(in_order, target.values(positions), -np.inf)

    def by_chains() -> Iterator[Strategy]:
        yield replace(_by_chains(survey, options), reason="proposals from a fitted mixture did not mix")

    return Strategy(
        target.plan,
        reason,
        partial(
            population.sample_population,
            density,
            survey.search.regions,
            chains=options.chains,
            progress=options.progress,
        ),
        lambda run, _: _sample(survey, options, run),
        lambda run: run.gradient_evaluations * (target.without_gradient.work + 10 * cost.LEAPFROG),
        alternatives={} if survey.geometry.discontinuous else {Remedy.OTHER_SAMPLER: by_chains},
    )


def _suits_population(survey: Survey) -> bool:
    """It has no divergences to show a funnel, so it is kept for curves, and for modes outside hierarchies."""
    plan = survey.target.plan
    hierarchical = any(not step.removes for step in plan.steps) or any(
        one.distribution.variables and one.symbol.size > 1 for one in plan.reduced.parameters.values()
    )
    irregular = survey.geometry.curves or (1 < len(survey.modes) <= FEW_MODES and not hierarchical)
    return bool(survey.modes and irregular) and survey.target.space.dimension <= population.MOST_DIMENSIONS


def _other_coordinates(plan: Plan, options: Options) -> Iterator[Strategy]:
    """Other plans for the same model, made only when a repair asks for them."""
    thorough = make_plan(plan.model, thorough=True, compact=plan.compact)
    plans = {"more is integrated out": thorough} if 0 < len(thorough.sampled) < len(plan.sampled) else {}
    if any(isinstance(step, LatentStep) for step in plan.steps):
        plans["a sparse factor is not used"] = make_plan(plan.model, compact=plan.compact, latent=False)
    if moved := [name for step in plan.steps if not step.removes for name in step.names]:
        plans["the group effects are as written"] = make_plan(
            plan.model, keep=moved, compact=plan.compact, latent=False
        )
    for words, other in plans.items():
        if other.reduced.parameters and other.latent is None:
            survey = explore(other, options.seed)
            strategy = (_by_sweeps if survey.target.unknowns.discrete else _by_chains)(survey, options)
            yield replace(
                strategy, reason=f"{words}, as the first coordinates sampled poorly", alternatives={}
            )


def _without_sparse_factor(plan: Plan, options: Options) -> Iterator[Strategy]:
    other = make_plan(plan.model, compact=plan.compact, latent=False)
    if other.reduced.parameters:
        strategy = choose(explore(other, options.seed), options)
        yield replace(strategy, reason="a sparse factor did not serve", alternatives={})


def _from_sampler(
    plan: Plan, options: Options, reason: str, sampler: "LatentSampler", sample: Callable[[Run], Sample]
) -> Strategy:
    return Strategy(
        plan,
        reason,
        lambda draws, seed: sampler.sample(draws),
        lambda run, _: sample(run),
        lambda run: run.gradient_evaluations,
        alternatives={Remedy.OTHER_COORDINATES: partial(_without_sparse_factor, plan, options)},
    )


def by_latent_sampler(plan: Plan, options: Options) -> Strategy | None:
    """None unless the plan leaves a latent Gaussian model, and warm-up shows that the sampler suits it."""
    if plan.latent is None:
        return None
    from conjugo.inference.latent.sampling import LatentFit

    if (fit := LatentFit.warmed_up(plan, options)) is None:
        return None
    size = fit.whitened.space.dimension
    reason = f"{plan.latent.system.size:,} numbers are nearly normal" + (
        f" given {size} more" if size else ""
    )
    return _from_sampler(plan, options, reason, fit.sampler, fit.sample)


def _by_fitted_proposal(survey: Survey, options: Options) -> Strategy | None:
    """For the few unknowns that integration leaves. It needs no gradient, and no one step size."""
    target = survey.target
    searched = len(survey.modes) == 1 and not (survey.search.ridges or survey.geometry.narrow_parameters)
    if (survey.geometry.curves and not searched) or target.symmetry or not target.is_small_marginal:
        return None
    from conjugo.inference.latent.sampling import sampler_of_marginal

    if (sampler := sampler_of_marginal(survey, options)) is None:
        return None
    reason = (
        "only one number is left"
        if target.space.dimension == 1
        else f"{target.space.dimension} numbers are left"
    )
    return _from_sampler(target.plan, options, reason, sampler, partial(_sample, survey, options))


def _jumps(survey: Survey, options: Options) -> Jumps:
    return {BETWEEN_MODES: survey.jumps} if len(survey.modes) > 1 and options.rewrites else {}


def _by_chains(survey: Survey, options: Options) -> Strategy:
    target, plan, program = survey.target, survey.target.plan, survey.target.with_gradient
    usual = {
        "starts": survey.chain_starts(options.chains),
        "swaps": local_swaps(survey) if options.rewrites else None,
        "independent": options.rewrites and cost.normal_proposals_pay(program.work) and len(survey.modes) < 2,
    }

    density = chain_target(target.unknowns, program, options)

    def run(**settings: Any) -> Run:
        try:
            return _run_chains(density, options, **usual | settings)
        except StartError as error:
            cause = failed_start(plan, target.space.constrain(error.point[None]))
            summed = [name for step in plan.steps if isinstance(step, SummedOut) for name in step.names]
            raise impossible_data(summed, cause) if summed else cause from None

    alternatives: Alternatives = {Remedy.OTHER_COORDINATES: partial(_other_coordinates, plan, options)}
    if _suits_population(survey):
        alternatives[Remedy.OTHER_SAMPLER] = lambda: [_by_population(survey, options, "NUTS did not mix")]
    elif target.is_small_marginal:
        alternatives[Remedy.OTHER_SAMPLER] = lambda: filter(None, [_by_fitted_proposal(survey, options)])
    return Strategy(
        plan,
        _reason_for_chains(survey, options),
        run,
        partial(_sample, survey, options),
        lambda run: run.gradient_evaluations * (program.work + cost.LEAPFROG),
        _jumps(survey, options),
        alternatives,
    )


def _reason_for_chains(survey: Survey, options: Options) -> str:
    size = survey.target.space.dimension
    if options.sampler != "auto":
        return "it was asked for"
    if len(survey.modes) > 1 and options.rewrites:
        return (
            f"{len(survey.modes)} modes were found in {size:,} dimensions, and the chains jump between them"
        )
    left = "one number is left" if size == 1 else f"{size:,} numbers are left"
    if survey.geometry.regular:
        return f"{left}, with one mode given the scales"
    searched = len(survey.modes) == 1 and survey.search.climbs > 5
    return f"{left}, and {survey.search.climbs} climbs found one mode of weight" if searched else left


def _by_sweeps(survey: Survey, options: Options) -> Strategy:
    """Discrete unknowns are swept after each transition of the continuous ones."""
    plan, unknowns = survey.target.plan, survey.target.unknowns
    check_room(unknowns.symbols, options.chains * options.draws)
    space, density = unknowns.space, unknowns.log_density
    if alone := not space.dimension:  # the chains then carry one idle normal coordinate
        idle = ir.variable(None)
        density = -0.5 * idle**2
    program = compile_density(density, [idle], unknowns.symbols) if alone else survey.target.with_gradient
    try:
        positions, states = discrete_starts(unknowns, program, options.chains, options.seed)
    except InfeasibleError as error:
        values = unknowns.constrain(error.position[None], error.state[None])
        raise impossible_data(error.names, failed_start(plan, values)) from None
    if alone and not np.isfinite(unknowns.at_state(states[0])):
        raise failed_start(plan, unknowns.constrain(positions[:1], states[:1]))
    if (first := survey.given(states[0])).modes:
        positions, states = first.chain_starts(options.chains), states[:1]
    waiting = itertools.cycle(states)
    if options.target_accept is None and options.sampler != "metropolis" and not alone:
        options = replace(options, target_accept=_CAUTIOUS_ACCEPT)

    def between(instance: Any) -> Sweep:
        instance.held[:] = next(waiting)
        tuning = TUNING_SWEEPS if options.warmup is None else min(TUNING_SWEEPS, options.warmup)
        return Sweep(unknowns.updates, instance.held, tuning)

    def run(**settings: Any) -> Run:
        try:
            return _run_chains(
                program, options, between=between, starts=None if alone else positions, **settings
            )
        except StartError as error:
            raise failed_start(plan, unknowns.constrain(error.point[None], states[:1])) from None

    def sample(run: Run, _: Jumps) -> Sample:
        assert run.held is not None
        rows, held = (part.reshape(-1, part.shape[2]) for part in (run.positions, run.held))
        found = sample_of(run, unknowns.constrain(rows, held), options)
        findings = tied_counts(plan.reduced, found)
        if alone:
            return replace(found, method="gibbs", stats={}, max_depth=None, findings=findings)
        instance = program.instance(np.array(run.held[0, -1], dtype=float))
        findings += improper_ray(plan.model, space, lambda points: instance.many(points)[0], rows)
        last = survey.given(run.held[0, -1]).search  # the first state was a guess
        missed = unreached(lambda points: instance.many(points)[0], last.reliable, rows)
        findings += unvisited_mode(space, missed, plan.model.parameters)
        findings += (unfinished_search(last, survey.geometry),) if last.unfinished else ()
        return replace(found, findings=findings)

    def work(run: Run) -> float:
        sweeps = len(run.positions) * (run.positions.shape[1] + run.warmup)
        return sweeps * unknowns.sweep_operations + run.gradient_evaluations * (
            ir.operations([density]) + cost.LEAPFROG
        )

    others: Alternatives = {Remedy.OTHER_COORDINATES: partial(_other_coordinates, plan, options)}
    reason = "discrete unknowns are left, and are swept in turn"
    return Strategy(plan, reason, run, sample, work, _jumps(first, options), others)


def choose(survey: Survey, options: Options) -> Strategy:
    """The cheapest route that suits what the survey found. A sampler that was named runs as it is."""
    if survey.target.unknowns.discrete:
        return _by_sweeps(survey, options)
    if not options.rewrites or survey.search.unfinished:  # the latter cannot be ok, so it had best be quick
        return _by_chains(survey, options)
    geometry, several = survey.geometry, len(survey.modes) > 1
    if geometry.discontinuous and _suits_population(survey):
        return _by_population(
            survey, options, f"the density jumps with {', '.join(sorted(geometry.discontinuous))}"
        )
    if survey.search.ridges and not several:
        return _by_population(survey, options, "there is mass on a ridge, far from the one mode")
    if survey.target.is_costly_marginal and (strategy := _by_fitted_proposal(survey, options)):
        return strategy
    if not (several and geometry.curves) and (strategy := _by_grid(survey, options)):
        return strategy
    if not (several or survey.target.is_costly_marginal) and (
        strategy := _by_fitted_proposal(survey, options)
    ):
        return strategy
    few = survey.target.space.dimension <= _FEW_DIMENSIONS
    if several and (few or geometry.curves) and _suits_population(survey):
        return _by_population(survey, options, f"{len(survey.modes)} modes of weight were found")
    return _by_chains(survey, options)
