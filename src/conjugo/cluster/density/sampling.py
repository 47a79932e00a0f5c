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
from conjugo.engines.batched import BatchedTarget
from conjugo.errors import ConjugoError
from conjugo.inference.estimates.coordinates import Coordinates, location_and_scale
from conjugo.inference.estimates.hierarchy import parents
from conjugo.inference.laplace import importance_draws, laplace_sample
from conjugo.inference.options import Options
from conjugo.inference.repair import run_and_repair
from conjugo.inference.runs import engine_settings, sample_of
from conjugo.inference.start_errors import start_error
from conjugo.inference.strategies import Strategy
from conjugo.inference.survey.impropriety import improper_ray
from conjugo.model import Structure
from conjugo.numerics import cost
from conjugo.numerics.normal import NormalFit
from conjugo.numerics.optimiser import Optimum
from conjugo.reduce import Plan
from conjugo.reduce.geometry import geometry_of
from conjugo.results import Posterior, Sample
from conjugo.results.findings import Finding, Kind, Remedy

_LARGEST_DENSE = 1000  # dimensions; a step with a larger dense metric costs more than a round trip
_PROBES = 32
_MOST_CENTRED = 60  # gradients; a longer climb in the scales is on its way down a funnel
# Limits on the variance of log(posterior / normal fit) under that fit, which grows with each dimension.
_CLOSE, _CLOSE_EACH, _USELESS = 0.5, 0.01, 1e3
_UNSCANNED = (
    "{} may have narrow modes, and partitioned rows are not searched for them. Fit a sample of the rows "
    "first, such as frame.sample(frac=0.01).compute(), to see where they lie."
)


class _LaplaceFit(NamedTuple):
    """The model in some coordinates, with its Laplace fit there."""

    objective: RowObjective
    optimum: Optimum
    misfit: float

    @property
    def close(self) -> bool:
        return self.misfit < _CLOSE + _CLOSE_EACH * len(self.optimum.position)


def _misfit(objective: RowObjective, optimum: Optimum) -> float:
    if not optimum.has_normal_fit:
        return math.inf
    _, ratios = importance_draws(objective, optimum, _PROBES, 0)
    return float(ratios.var()) if np.isfinite(ratios).all() else math.inf


def _laplace_fit(model: Structure, standardised: list[str], stack: ExitStack) -> _LaplaceFit:
    objective = RowObjective(model, Coordinates(model.parameters.values(), standardised), jacobian=True)
    stack.callback(objective.rows.team.close)
    space, start = objective.space, np.zeros(objective.space.dimension)
    scales = space.logs & space.of({name for one in space.parameters for name in parents(one)})
    if scales.any() and not standardised:  # effects that are all at zero would pull their scale to zero
        optimum = objective.newton(objective.newton_rest(start, scales), _MOST_CENTRED)
    else:
        optimum = objective.newton(start)
    return _LaplaceFit(objective, optimum, _misfit(objective, optimum))


def _laplace_fits(model: Structure, options: Options, stack: ExitStack) -> list[tuple[str, _LaplaceFit]]:
    """The best first. Group effects that the rows say little about are nearer normal when non-centred."""
    written = ("with the group effects as written", _laplace_fit(model, [], stack))
    effects = [name for name, one in model.parameters.items() if parents(one) and location_and_scale(one)]
    if not (effects and options.rewrites) or written[1].close:
        return [written]
    written[1].objective.rows.team.close()  # a worker holds one copy of its rows at a time
    moved = ("with the group effects non-centred", _laplace_fit(model, effects, stack))
    if moved[1].misfit <= written[1].misfit:
        return [moved, written]
    moved[1].objective.rows.team.close()
    return [written, moved]


def _from_laplace(model: Structure, fit: _LaplaceFit, options: Options) -> dict[str, Any]:
    """The starts and the metric. Chains that all began at one mode of several would hide the others."""
    if fit.misfit > _USELESS or not geometry_of(model).regular:
        return {}
    mode, spread = fit.optimum.position, fit.optimum.spread
    steps = spread.draw(options.chains, np.random.default_rng([options.seed, 0, 1]))[0]
    normal = NormalFit.of(mode, np.transpose([*spread.axes()])) if len(mode) <= _LARGEST_DENSE else None
    return {"starts": mode + steps, "normal": normal, "close": fit.close}


def _strategy(plan: Plan, fit: _LaplaceFit, options: Options, words: str) -> Strategy:
    model, rows, space = plan.model, fit.objective.rows, fit.objective.space
    target = BatchedTarget(rows.many, space.dimension)
    rows.team.stopped = target.stopped
    usual = engine_settings(options) | _from_laplace(model, fit, options)
    usual["independent"] = options.rewrites
    work = cost.ROUND_TRIP + cost.ROW * sum(term.inputs[-1].size for term in row_terms(model))

    def run(**settings: Any) -> Run:
        try:
            return target.sample(**usual | settings)
        except StartError as error:
            raise start_error(model, space.at(error.point)) from None

    def sample(run: Run, _jumps: object) -> Sample:
        positions = run.positions.reshape(-1, space.dimension)
        findings = improper_ray(model, space, fit.objective.values, positions) if run.complete else ()
        return replace(sample_of(run, space.constrain(positions), options), findings=findings + unscanned)

    names = tuple(sorted(geometry_of(model).narrow_parameters))
    unscanned = (
        (Finding(Kind.UNFINISHED_SEARCH, _UNSCANNED.format(", ".join(names)), names),) if names else ()
    )
    reason = (
        f"the rows stay on the workers, {words}" if space.standardised else "the rows stay on the workers"
    )
    return Strategy(plan, reason, run, sample, lambda run: run.gradient_evaluations * work)


def sample_rows(plan: Plan, options: Options) -> Posterior:
    """A `mapper` goes unused, as every chain runs on all the workers already."""
    if options.sampler == "gibbs" or options.proposal is not None:
        raise ConjugoError(
            "The partitioned rows do not reduce, so every step is a sum over the workers. That rules out "
            'sampler="gibbs" and proposal=. Leave them out.'
        )
    if options.sampler == "laplace":
        return Posterior(plan, laplace_sample(plan, options))

    def others() -> Iterator[Strategy]:
        for words, fit in rest:
            first.objective.rows.team.close()
            yield _strategy(plan, fit, options, words)

    with ExitStack() as stack:
        (words, first), *rest = _laplace_fits(plan.model, options, stack)
        strategy = replace(
            _strategy(plan, first, options, words), alternatives={Remedy.OTHER_COORDINATES: others}
        )
        return run_and_repair(strategy, options)
