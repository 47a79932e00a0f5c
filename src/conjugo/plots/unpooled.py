"""What each group's own rows say of its effect: maximum likelihood, with all that is shared held fixed."""

from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter, Structure
from conjugo.model.space import split_columns
from conjugo.model.structure import total
from conjugo.numerics.dependence import joined
from conjugo.numerics.hessian import Curvature, tags_read, with_gradient
from conjugo.numerics.optimiser import ascend
from conjugo.plots.selection import thinned
from conjugo.results import Posterior

_RUNNING = 0.01  # posterior sds that one more Newton step would move an estimate
_MOST_EFFECTS = 30


@dataclass(frozen=True)
class Unpooled:
    """One value a group. An estimate is NaN where the rows do not fix it, and may be infinite."""

    estimates: Array
    pooled: Array  # the posterior means
    sizes: Array
    unit: str  # what `sizes` counts


def _refusal(name: str, reason: str) -> ConjugoError:
    return ConjugoError(
        f'{name} has no unpooled estimates, since {reason}. Try fit.plot("forest", "{name}").'
    )


def effects_behind(model: Structure, name: str) -> list[Parameter]:
    """The parameters that have a value for each of this vector's groups and enter the likelihood."""
    expr = model.quantity(name)
    if expr.ndim != 1:
        return []
    dimension = model.dims_of(expr)[0]
    used = frozenset().union(*(term.distribution.variables for term in model.observations))
    effects = [
        parameter
        for parameter in model.parameters.values()
        if parameter.name in used
        and parameter.shape[:1] == expr.shape
        and (parameter.name in expr.variables or (dimension and parameter.dims[0] == dimension))
        and parameter.distribution.event_ndim < len(parameter.shape)
        and not (parameter.ordered or parameter.distribution.discrete)
    ]
    return effects if any(effect.name in expr.variables for effect in effects) else []


def _group_codes(name: str, space: Coordinates, terms: list[Observation]) -> list[np.ndarray]:
    """The group of each element of each response's log likelihood, or -1."""
    count = space.parameters[0].shape[0]
    whole, rows = joined(space.free, space.express(*(term.pointwise for term in terms)))
    groups = np.concatenate([np.repeat(np.arange(count), free.size // count) for free in space.free])
    if (codes := tags_read(rows, whole, groups)) is None:
        raise _refusal(name, "a row depends on more than one of its elements")
    return np.split(codes, np.cumsum([part.size for part in rows])[:-1])


def _maximum(name: str, space: Coordinates, density: Expr, start: Array) -> tuple[Array, Array, Array]:
    """The maximum; a Newton step beyond it; and NaN for the coordinates that the rows leave free, else 0."""
    function, hessian = (
        with_gradient(density, space.free),
        Curvature(density, space.free).hessian(np.empty(0)),
    )
    if hessian.pattern is None:
        raise _refusal(name, "it has too many effects that are linked")
    end, free = ascend(function, start, space.logs, hessian), hessian.arrow(start).spread().flat.any(0)
    arrow = hessian.arrow(end)
    # On the way to infinity, the curvature may vanish altogether.
    step = np.where(arrow.spread().flat.any(0), end - start, arrow.solve(function(end)[1]))
    return end, step, np.where(free, np.nan, 0)


def _sizes(terms: list[Observation], codes: list[np.ndarray], count: int) -> tuple[Array, str]:
    trials = all(term.distribution.has_trials for term in terms)
    trials = trials and not any(term.distribution.terms["n"].variables for term in terms)
    weights = [term.counts * (term.distribution.terms["n"].value if trials else 1) for term in terms]
    pairs = zip(codes, weights, strict=True)
    sizes = np.sum([np.bincount(own + 1, w.ravel(), count + 1)[1:] for own, w in pairs], axis=0)
    return sizes, "trials" if trials else "rows"


def unpooled(posterior: Posterior, name: str) -> Unpooled:
    """A group's effects are maximised together, with the other parameters at their posterior means."""
    model, expr = posterior.model, posterior.model.quantity(name)
    if not (effects := effects_behind(model, name)):
        raise _refusal(
            name, "it is not a vector of continuous group effects that the rows depend on directly"
        )
    needed = expr.variables.union(*(t.distribution.variables for t in model.observations))
    needed = needed.union(*(limit.variables for effect in effects for limit in effect.inputs))
    if whole := [key for key in needed if model.parameters[key].distribution.discrete]:
        raise _refusal(name, f"the model has the discrete unknown {min(whole)}")
    posterior = thinned(posterior, sum(model.parameters[key].symbol.size for key in needed))
    draws = posterior.values(needed)
    held = {key: values.mean(axis=0) for key, values in draws.items()}
    space, names = Coordinates(effects), {effect.name for effect in effects}
    if space.dimension > _MOST_EFFECTS * expr.size:
        raise _refusal(name, f"each group has more than {_MOST_EFFECTS} effects")
    terms = [term for term in model.observations if names & term.distribution.variables]
    codes, marginal = _group_codes(name, space, terms), posterior.marginal(name)
    density, value = ir.substitute(space.express(total(terms), expr), held)
    with np.errstate(all="ignore"):
        free = np.nan_to_num(space.unconstrain(draws, posterior.sample.count), posinf=700, neginf=-700)
        end, step, unfixed = _maximum(name, space, density, np.median(free, axis=0))
        points = split_columns(space.free, np.stack([end + unfixed, end + step]))
        found, beyond = ir.evaluate_draws([value], points, 2)[0]
        running = np.abs(beyond - found) > _RUNNING * marginal.draws.std(axis=(0, 1))
        estimates = np.where(running, np.sign(beyond - found) * np.inf, found)
    if np.isnan(estimates).all():
        raise _refusal(name, "no group has the rows to fix its effects alone")
    return Unpooled(estimates, marginal.mean(), *_sizes(terms, codes, expr.size))
