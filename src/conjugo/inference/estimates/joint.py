"""Maximum likelihood and the posterior mode, which maximise every continuous parameter together."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, listed
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.delta_method import DeltaMethod, smallest_effects
from conjugo.inference.estimates.estimate import Estimate, Level, highest
from conjugo.inference.estimates.hierarchy import parents
from conjugo.inference.estimates.irregularities import as_reported
from conjugo.inference.estimates.rewriting import check_held, fixed_values, hold, resolved, with_priors
from conjugo.inference.estimates.search import Maximum, Objective, find_maximum, joint_objective
from conjugo.inference.estimates.singular import Covariances
from conjugo.inference.estimates.support import without_gaps
from conjugo.inference.estimates.unpooling import unpooled
from conjugo.inference.options import Options
from conjugo.ir import Array
from conjugo.model import Structure
from conjugo.model.partitioned import has_absent_rows
from conjugo.model.structure import variables_of
from conjugo.numerics.optimiser import unbounded
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.discrete.positions import by_positions
from conjugo.reduce.geometry import geometry_of
from conjugo.results import Posterior, Sample

_DEPTHS = (12.0, 16.0, 20.0)


def prepared(structure: Structure, fixed: Mapping[str, Any] | None) -> tuple[Structure, list[str]]:
    """The model with objective priors resolved and `fixed` held, and the names that are held."""
    model = make_plan(structure, reduce=False).compact if has_absent_rows(structure) else resolved(structure)
    values = fixed_values(model, fixed)
    check_held(model, values)
    return by_positions(hold(model, values)), list(values)


def summing_plan(model: Structure, keep: list[str] | None = None) -> Plan:
    """The plan that integrates out all but `keep`, by default every continuous parameter, where it can."""
    if keep is None:
        keep = [name for name, one in model.parameters.items() if not is_whole(one)]
    if has_absent_rows(model):  # they do not reduce
        return make_plan(model, compact=model)
    plan = make_plan(model, keep=keep, thorough=True, sparse=True)
    if left := [name for name, parameter in plan.reduced.parameters.items() if is_whole(parameter)]:
        name = [*as_reported(model, left[:1]), *left][0]
        raise ConjugoError(
            f"A point estimate sums over discrete unknowns, but {name} cannot be summed out: "
            f"{plan.reasons.get(left[0], 'it has too many values')}. Hold it with fixed=, or use fit()."
        )
    return plan


def require_likelihood(model: Structure) -> None:
    if not (model.observations or model.factors):
        raise ConjugoError("The model has no likelihood to maximise. Add a response with m.observe.")


def normal_approximation(plan: Plan, delta: DeltaMethod, options: Options) -> Posterior:
    """Draws from the normal distribution that matches the curvature at a mode, in the free coordinates."""
    if np.isnan(delta.maximum.spread.shared).any():
        raise ConjugoError("There is no normal approximation, as the curvature here is not known. Use fit().")
    generator = np.random.default_rng(options.seed)
    values = delta.draw(options.chains * options.draws, generator)
    return Posterior(plan, Sample(options.chains, options.draws, options.seed, "laplace", values))


def _pure_hyperparameters(model: Structure) -> set[str]:
    """Those that only the priors of continuous parameters read."""
    discrete = [one for one in model.parameters.values() if is_whole(one)]
    names = {name for one in model.parameters.values() for name in parents(one)}
    return names - variables_of(*model.observations, *discrete)


def _collapsed(space: Coordinates, position: Array, hyper: set[str]) -> Array:
    """The position with the children of these hyperparameters at the centre of their priors."""
    position = position.copy()
    for parameter in (one for one in space.parameters if parents(one) & hyper):
        own = space.of([parameter.name])
        if parameter.name in space.standardised:
            position[own] = 0
        elif not parameter.ordered and parameter.distribution.proper:
            values = space.constrain(position[None])
            try:
                values[parameter.name] = parameter.distribution.at_draws(values, 1, parameter.shape).mean()
            except ConjugoError:
                continue
            position[own] = space.unconstrain(values, 1)[0, own]
    return position


def _spike(model: Structure, objective: Objective, maximum: Maximum) -> Maximum:
    """The joint density of a hierarchy may grow without bound as the groups merge, far from a local mode."""
    space = objective.space
    hyper = {name for name in _pure_hyperparameters(model) if (space.of([name]) & space.logs).any()}
    if not hyper:
        return maximum
    base = np.where(space.of(hyper) & space.logs, 0, maximum.position)
    ray, names = np.zeros(space.dimension), set[str]()
    scales = [name for name in sorted(hyper) if model.parameters[name].symbol.attr.low != -1]
    for chosen, sign in [(hyper, 1), *(({name}, sign) for sign in (-1, 1) for name in scales)]:
        direction = sign * (space.of(chosen) & space.logs)
        points = [_collapsed(space, base + depth * direction, chosen) for depth in _DEPTHS]
        first, second = np.diff([objective.function(point)[0] for point in points])
        if not names & chosen and first > 1 and second > 0.9 * first:
            ray, names = ray + direction, names | chosen
    if not names:
        return maximum
    position = _collapsed(space, base + _DEPTHS[-1] * ray, names)
    held = ray != 0
    if (ray > 0).sum() > 1:  # the ratios of shapes that grow together are still free
        held[np.flatnonzero(ray > 0)[1:]] = False
    limit = unbounded(objective.function, position, 10 * ray, held, space.logs, objective.hessian)
    local = maximum.regular and math.isfinite(maximum.value)
    note = f"There is also a local mode, where the log density is {maximum.value:.6g}."
    return Maximum.of(limit, notes=[note] if local else [])


def _objective(plan: Plan) -> Objective:
    reduced, hyper = plan.reduced, _pure_hyperparameters(plan.model)
    pooled = [name for name, one in reduced.parameters.items() if parents(one) & hyper]
    # Rows of a multivariate normal are visibly independent only once they are standardised.
    rows = [
        name
        for name, one in reduced.parameters.items()
        if one.distribution.event_ndim and one.symbol.ndim > 1
    ]
    space = geometry_of(plan.model).epochs.centred(Coordinates(reduced.parameters.values(), pooled + rows))
    objective = joint_objective(reduced, space)
    objective.covariances = Covariances(plan.model, space)
    return objective


def mle(
    structure: Structure, fixed: Mapping[str, Any] | None = None, starts: int | None = None, seed: int = 0
) -> Estimate:
    """See `Model.mle`."""
    whole, held = prepared(structure, fixed)
    found = unpooled(whole, held)
    model = found.model
    if cases := without_gaps(structure, model.parameters):
        return highest(mle(case, fixed, starts, seed) for case in cases)
    require_likelihood(model)
    plan = summing_plan(model)
    objective = _objective(plan)
    maximum = find_maximum(with_priors(model, whole), objective, count=starts, seed=seed)
    gauge = smallest_effects(maximum, objective.space, found.effects, objective.function)
    delta = DeltaMethod(objective.space, maximum, gauge)
    problems = []
    if gauge is not None:
        moved = [name for name in model.parameters if gauge.directions[:, objective.space.of([name])].any()]
        problems.append(
            f"Without pooling, {listed(as_reported(model, moved))} are identified only in combination. The "
            "split shown makes the group effects as small as they can be, so that they sum to zero. For "
            "the usual maximum likelihood fit of a mixed model, use empirical_bayes()."
        )
    left_out = [name for name in whole.quantities if name not in model.quantities]
    level = Level("Maximum likelihood", "likelihood", partial(normal_approximation, plan, delta))
    return Estimate(model, delta, replace(level, problems=problems, fixed=held, left_out=left_out), seed)


def posterior_mode(
    structure: Structure, fixed: Mapping[str, Any] | None = None, starts: int | None = None, seed: int = 0
) -> Estimate:
    """See `Model.map`."""
    model, held = prepared(structure, fixed)
    if cases := without_gaps(structure, model.parameters):
        return highest(posterior_mode(case, fixed, starts, seed) for case in cases)
    plan = summing_plan(model)
    objective = _objective(plan)
    with np.errstate(all="ignore"):
        maximum = _spike(model, objective, find_maximum(model, objective, count=starts, seed=seed))
    delta = DeltaMethod(objective.space, maximum)
    level = Level("Posterior mode", "joint density", partial(normal_approximation, plan, delta), fixed=held)
    return Estimate(model, delta, level, seed)
