"""Exact sampling with the rows on the workers, started from the Laplace fit where there is one."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from conjugo.cluster.binding import row_terms
from conjugo.cluster.density.objective import RowObjective
from conjugo.engines import Run, StartError
from conjugo.engines.batched import BatchedTarget, NormalFit
from conjugo.errors import ConjugoError
from conjugo.inference.estimates.coordinates import Coordinates, location_and_scale
from conjugo.inference.estimates.guesses import may_have_several_modes
from conjugo.inference.estimates.hierarchy import parents
from conjugo.inference.laplace import laplace_sample
from conjugo.inference.options import Options
from conjugo.inference.repair import Runner, run_and_repair
from conjugo.inference.runs import engine_settings, sample_of
from conjugo.inference.starts import start_error
from conjugo.inference.tails import distant_problems
from conjugo.model import Structure
from conjugo.numerics.optimiser import Spread, Summit
from conjugo.reduce import Plan
from conjugo.results import Posterior

_LARGEST_DENSE = 1000  # dimensions; a step with a larger dense metric costs more than a round trip
_PROBES = 32
_MOST_CENTRED = 60  # gradients; a longer climb in the scales is on its way down a funnel
# Limits on the variance of log(posterior / normal law) under that law, which grows with each dimension.
_CLOSE, _CLOSE_EACH, _USELESS = 0.5, 0.01, 1e3
_TRIP_OPERATIONS, _ROW_OPERATIONS = 3e6, 30  # for the repair's budget: a chain's part in a trip, and a row


class _Chart(NamedTuple):
    """The model in some coordinates, with its Laplace fit there."""

    objective: RowObjective
    summit: Summit
    misfit: float

    @property
    def close(self) -> bool:
        return self.misfit < _CLOSE + _CLOSE_EACH * len(self.summit.position)


def _misfit(objective: RowObjective, summit: Summit) -> float:
    if not summit.regular or not math.isfinite(summit.spread.log_volume):
        return math.inf
    steps, squares = summit.spread.draw(_PROBES, np.random.default_rng(0))
    ratios = objective.values(summit.position + steps) + squares / 2
    return float(ratios.var()) if np.isfinite(ratios).all() else math.inf


def _chart(model: Structure, standardised: list[str], stack: ExitStack) -> _Chart:
    objective = RowObjective(model, Coordinates(model.parameters.values(), standardised), jacobian=True)
    stack.callback(objective.rows.team.close)
    space, start = objective.space, np.zeros(objective.space.dimension)
    scales = space.logs & space.of({name for one in space.parameters for name in parents(one)})
    if scales.any() and not standardised:  # effects that are all at zero would pull their scale to zero
        summit = objective.newton(objective.newton_within(start, ~scales), _MOST_CENTRED)
    else:
        summit = objective.newton(start)
    return _Chart(objective, summit, _misfit(objective, summit))


def _charts(model: Structure, options: Options, stack: ExitStack) -> list[tuple[str, _Chart]]:
    """The best first. Group effects that the rows say little about are nearer normal when non-centred."""
    written = ("with the group effects as written", _chart(model, [], stack))
    effects = [name for name, one in model.parameters.items() if parents(one) and location_and_scale(one)]
    if not (effects and options.rewrites) or written[1].close:
        return [written]
    written[1].objective.rows.team.close()  # a worker holds one copy of its rows at a time
    moved = ("with the group effects non-centred", _chart(model, effects, stack))
    if moved[1].misfit <= written[1].misfit:
        return [moved, written]
    moved[1].objective.rows.team.close()
    return [written, moved]


def _root(spread: Spread) -> np.ndarray:
    """A square matrix R for which R R' is the covariance."""
    members = spread.groups == np.arange(spread.groups.max() + 1)[:, None]
    rows = np.vstack([spread.shared, *(row * members for row in spread.local)])
    return np.asarray(rows[rows.any(1)].T)


def _from_laplace(model: Structure, chart: _Chart, options: Options) -> dict[str, Any]:
    """The starts and the metric. Chains that all began at one mode of several would hide the others."""
    if chart.misfit > _USELESS or may_have_several_modes(model, joint=True):
        return {}
    mode, spread = chart.summit.position, chart.summit.spread
    steps = spread.draw(options.chains, np.random.default_rng([options.seed, 0, 1]))[0]
    normal = NormalFit(mode, _root(spread), chart.close) if len(mode) <= _LARGEST_DENSE else None
    return {"starts": mode + steps, "normal": normal}


def _runner(plan: Plan, chart: _Chart, options: Options, notes: tuple[str, ...] = ()) -> Runner:
    model, rows, space = plan.model, chart.objective.rows, chart.objective.space
    target = BatchedTarget(rows.many, space.dimension)
    rows.team.stopped = target.stopped
    usual = engine_settings(options) | _from_laplace(model, chart, options)
    usual["independent"] = options.rewrites
    work = _TRIP_OPERATIONS + _ROW_OPERATIONS * sum(term.inputs[-1].size for term in row_terms(model))

    def run(**settings: Any) -> Run:
        try:
            return target.sample(**usual | settings)
        except StartError as error:
            values = space.constrain(error.point[None])
            raise start_error(model, {name: draws[0] for name, draws in values.items()}) from None

    def posterior(run: Run) -> Posterior:
        positions = run.positions.reshape(-1, space.dimension)
        sample = sample_of(run, space.constrain(positions), options)
        problems = distant_problems(model, space, chart.objective.values, positions) if run.complete else ()
        return Posterior(plan, replace(sample, notes=notes, problems=problems))

    return Runner(run, posterior, lambda run: run.gradient_evaluations * work)


def sample_rows(plan: Plan, options: Options) -> Posterior:
    """A `mapper` goes unused, as every chain runs on all the workers already."""
    if options.sampler == "gibbs" or options.proposal is not None:
        raise ConjugoError(
            "The partitioned rows do not reduce, so every step is a sum over the workers. That rules out "
            'sampler="gibbs" and proposal=. Leave them out.'
        )
    if options.sampler == "laplace":
        return Posterior(plan, laplace_sample(plan, options))

    def others() -> Iterator[tuple[str, Runner]]:
        for words, chart in rest:
            first.objective.rows.team.close()
            yield words, _runner(plan, chart, options)

    with ExitStack() as stack:
        (words, first), *rest = _charts(plan.model, options, stack)
        notes = (f"The chains began {words}.",) if first.objective.space.standardised else ()
        return run_and_repair(_runner(plan, first, options, notes), options, others())
