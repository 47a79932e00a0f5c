"""EM from several starts, ending in an estimate like that of `mle` or `map`."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, check_count, listed
from conjugo.inference.em.completion import Completion
from conjugo.inference.em.iteration import EMSettings
from conjugo.inference.em.labels import complete
from conjugo.inference.em.objective import EMObjective
from conjugo.inference.em.steps import EMStep
from conjugo.inference.estimates.delta_method import DeltaMethod
from conjugo.inference.estimates.estimate import Estimate, Level, highest
from conjugo.inference.estimates.hierarchy import governing
from conjugo.inference.estimates.irregularities import as_reported
from conjugo.inference.estimates.joint import (
    mle,
    normal_approximation,
    posterior_mode,
    prepared,
    summing_plan,
)
from conjugo.inference.estimates.rewriting import fixed_values, with_priors
from conjugo.inference.estimates.search import Maximum, find_maximum
from conjugo.inference.estimates.support import without_gaps
from conjugo.inference.estimates.unpooling import unpooled
from conjugo.inference.options import entropy_of
from conjugo.inference.survey.starts import Starts
from conjugo.ir import Array
from conjugo.model import Structure
from conjugo.reduce.discrete.positions import as_written
from conjugo.reduce.geometry import is_mixture

_SAME_HEIGHT = 1e-6
_TRIES = 100


class EMEstimate(Estimate):
    """`trace` has the objective at the best start and after each step. `hidden` lists what was filled in."""

    trace: Array
    hidden: list[str]
    methods: dict[str, list[str]]  # of the M step, each with the parameters that it updates
    completion: Completion | None = None


def _first_start(guide: Structure, objective: EMObjective, start: Any, seed: int) -> Array | None:
    """The user's values. EM never parts components that start alike, so a mixture's are scattered."""
    if start is None and not is_mixture(guide):
        return None
    if not isinstance(start, Mapping | None):
        raise ConjugoError(f"start= takes names and values, such as {{'mu': [2, 4]}}, not {start!r}.")
    space, given = objective.space, fixed_values(guide, start)
    starts = Starts(guide, space, np.random.default_rng(seed + 1))
    sensible = [] if is_mixture(guide) else [starts.from_data(starts.centre)]
    for position in itertools.chain(sensible, itertools.islice(starts.scattered(), _TRIES)):
        values = space.constrain(position[None]) | {name: value[None] for name, value in given.items()}
        with np.errstate(all="ignore"):
            position = np.where(space.of(given), space.unconstrain(values, 1)[0], position)
        if np.isfinite(position).all() and objective.is_finite(position):
            return position
    if given:
        raise ConjugoError(
            f"EM cannot start from these values of {listed(list(given))}: they are on an edge, which it "
            "would never leave, or the data are impossible there. Move them inside their range."
        )
    return None


def _account(
    model: Structure, work: Completion, step: EMStep, trace: list[float], height: float
) -> list[str]:
    methods = [f"{listed(as_reported(model, names))} by {method}" for method, names in step.methods.items()]
    lines = [
        f"E step: {listed(list(dict.fromkeys(map(as_written, work.hidden))))}.",
        f"M step: {'; '.join(methods)}.",
    ]
    if work.unfilled:
        lines.append(
            f"The censored rows of {work.unfilled[0]} are not filled in, but enter through their tails."
        )
    rest = height - trace[-1]
    ending = f"; Newton's method added the last {rest:.3g}." if _SAME_HEIGHT < rest < math.inf else "."
    steps = "1 step" if len(trace) == 2 else f"{len(trace) - 1:,} steps"
    return [*lines, f"EM took {steps}{ending}"]


def _directly(found: Estimate, work: Completion, seed: int) -> EMEstimate:
    reason = "EM has no E step for censored rows of this family" if work.unfilled else "Nothing is hidden"
    note = f"{reason}, so the {found.level.height} was maximised directly."
    estimate = EMEstimate(
        found.model, found.delta, replace(found.level, account=[*found.level.account, note]), seed
    )
    estimate.trace, estimate.hidden, estimate.methods = np.array([found.objective]), [], {}
    return estimate


def _check(priors: Any, settings: EMSettings) -> None:
    check_count("max_iterations", settings.max_iterations)
    if not isinstance(priors, bool):
        raise ConjugoError(f"map= must be True, for the posterior mode, or False, but it is {priors!r}.")
    if not (isinstance(settings.tolerance, Real) and settings.tolerance >= 0):
        raise ConjugoError(f"tolerance must be a small number, such as 1e-10, not {settings.tolerance!r}.")


def _climbed(
    guide: Structure, objective: EMObjective, start: Any, starts: int | None, seed: int
) -> tuple[Maximum, list[float]]:
    objective.first = _first_start(guide, objective, start, seed)
    find_maximum(guide, objective, count=1 if starts is None and start is not None else starts, seed=seed)
    return objective.best()


def em(
    structure: Structure,
    *,
    map: bool = False,
    fixed: Mapping[str, Any] | None = None,
    start: Mapping[str, Any] | None = None,
    starts: int | None = None,
    seed: int | None = 0,
    max_iterations: int = 1000,
    tolerance: float = 1e-10,
    accelerate: bool = True,
) -> EMEstimate:
    """Maximum likelihood by EM or, with `map`, the posterior mode.

    `start` has values to begin from; there is then one start, unless `starts` asks for more. A climb ends
    when the gain still to come is projected to be below `tolerance`.
    """
    settings, seed = EMSettings(max_iterations, tolerance, accelerate), entropy_of(seed)
    _check(map, settings)
    whole, held = prepared(structure, fixed)
    model = whole if map else unpooled(whole, held).model
    if cases := without_gaps(structure, model.parameters):
        options: dict[str, Any] = {"map": map, "fixed": fixed, "start": start, "starts": starts, "seed": seed}
        return highest(em(case, **options, **asdict(settings)) for case in cases)
    plan = summing_plan(model)
    work = complete(model, [name for step in plan.steps for name in step.names if name in model.parameters])
    if not work.hidden:
        return _directly((posterior_mode if map else mle)(structure, fixed, starts, seed), work, seed)
    if map and (hyper := governing(model)):
        raise ConjugoError(
            f"The joint mode of a hierarchy may be an endless spike, which EM would not see. Hold "
            f"{listed(hyper)} with fixed=, or use map() or map2()."
        )
    objective = EMObjective(plan, work, settings)
    maximum, trace = _climbed(with_priors(model, whole), objective, start, starts, seed)
    delta, height = DeltaMethod(objective.space, maximum), maximum.value
    level = Level(
        *(("Posterior mode by EM", "joint density") if map else ("Maximum likelihood by EM", "likelihood")),
        partial(normal_approximation, plan, delta),
        account=_account(model, work, objective.step, trace, height),
        fixed=held,
        left_out=[name for name in whole.quantities if name not in model.quantities],
    )
    estimate = EMEstimate(model, delta, level, seed)
    estimate.trace = np.array([*trace, height] if trace[-1] + 1e-9 < height < math.inf else trace)
    estimate.hidden, estimate.methods = list(dict.fromkeys(work.hidden)), objective.step.methods
    estimate.completion = work
    return estimate
