"""What each group's own rows say of its effect: maximum likelihood, with all that is shared held fixed."""

from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter, Space, Structure
from conjugo.plots.selection import thinned
from conjugo.results import Posterior

_ITERATIONS, _HALVINGS = 25, 30
_SETTLED = 1e-4  # of a posterior sd
_LONGEST_STEP = 1e3  # posterior sds
_SINGULAR = 1e-9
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


def _group_codes(name: str, term: Observation, effects: list[Parameter]) -> np.ndarray:
    """The group of each element of the response's log likelihood."""
    count, names, shape = effects[0].shape[0], {effect.name for effect in effects}, term.pointwise.shape
    indices = {
        node.args[1]
        for node in ir.walk(term.distribution.inputs)
        if node.op == "take" and not node.attr and node.args[0].variables & names
        if len(node.args[0]) == count and node.args[1].shape and not node.args[1].variables
    }
    codes = [index.value.astype(int) % count for index in indices] or [np.arange(count)]
    if len(codes) > 1 or codes[0].shape != shape[: codes[0].ndim]:
        raise _refusal(name, f"a row of {term.name} does not belong to just one of its groups")
    return np.broadcast_to(
        codes[0].reshape(codes[0].shape + (1,) * (len(shape) - codes[0].ndim)), shape
    ).ravel()


class _Likelihood:
    """The log likelihood of each group, at a matrix with a row of unconstrained coordinates for each."""

    def __init__(self, name: str, model: Structure, effects: list[Parameter], held: dict[str, Array]) -> None:
        self.count, self._held, self.space = effects[0].shape[0], held, Space(effects)
        self.terms = [
            term for term in model.observations if any(term in model.children(e.name) for e in effects)
        ]
        self.codes = [_group_codes(name, term, effects) for term in self.terms]
        self.widths = [free.size // self.count for free in self.space.free]
        if sum(self.widths) > _MOST_EFFECTS:
            raise _refusal(name, f"each group has more than {_MOST_EFFECTS} effects")
        self._rows = self.space.express(*(term.pointwise for term in self.terms))
        slopes = self._gradient(sum((rows.sum() for rows in self._rows), ir.constant(0)))
        # Groups share no rows, so one pass gives the same row of every group's Hessian.
        self._derivatives = [slopes, *(self._gradient(slopes[:, at]) for at in range(sum(self.widths)))]

    def _gradient(self, output: Expr) -> Expr:
        return ir.concatenate(
            [part.reshape(self.count, -1) for part in ir.gradient(output, self.space.free)], 1
        )

    def evaluate(self, outputs: list[Expr], point: Array) -> list[Array]:
        parts = zip(self.space.free, np.split(point, np.cumsum(self.widths)[:-1], axis=1), strict=True)
        return ir.evaluate(
            outputs, self._held | {free.attr.name: part.reshape(free.shape) for free, part in parts}
        )

    def __call__(self, point: Array) -> Array:
        pairs = zip(self.codes, self.evaluate(self._rows, point), strict=True)
        return np.sum([np.bincount(codes, rows.ravel(), self.count) for codes, rows in pairs], axis=0)

    def newton_step(self, point: Array) -> tuple[Array, np.ndarray]:
        """An uphill step for each group, and whether its curvature is singular."""
        slopes, *rows = self.evaluate(self._derivatives, point)
        hessian = np.nan_to_num(np.stack(rows, axis=1), posinf=0, neginf=0)
        scales = np.sqrt(np.abs(np.einsum("gii->gi", hessian)))
        scales[scales == 0] = 1
        values, vectors = np.linalg.eigh(hessian / scales[:, :, None] / scales[:, None, :])
        singular = ~(np.abs(values).min(axis=1) > _SINGULAR) | ~np.isfinite(slopes).all(axis=1)
        step = np.einsum("gij,gj,gkj,gk->gi", vectors, 1 / np.abs(values), vectors, slopes / scales) / scales
        return np.where(singular[:, None], 0, step), singular

    def columns(self, rows: Array) -> Array:
        """Rows of flattened coordinates, as (row, group, effect)."""
        parts = np.split(rows, self.count * np.cumsum(self.widths)[:-1], axis=1)
        return np.concatenate([part.reshape(len(rows), self.count, -1) for part in parts], axis=2)


def _is_separable(likelihood: _Likelihood, point: Array, spread: Array) -> bool:
    """Whether moving some groups leaves the likelihood of the others as it was."""
    before = likelihood(point)
    for moved in (np.arange(len(point)) % 2 == 0, np.arange(len(point)) % 2 == 1):
        after = likelihood(point + spread * moved[:, None])
        if not np.allclose(after[~moved], before[~moved], rtol=1e-12, atol=0, equal_nan=True):
            return False
    return True


def _climb(likelihood: _Likelihood, point: Array, spread: Array) -> tuple[Array, Array, np.ndarray]:
    """Newton's method with halving, in all groups at once: the last two points, and which are singular."""
    before, height, singular = point, likelihood(point), np.zeros(len(point), bool)
    for iteration in range(_ITERATIONS):
        step, flat = likelihood.newton_step(point)
        singular |= flat & (iteration == 0)
        step /= np.maximum(1, np.abs(step / spread).max(axis=1, keepdims=True) / _LONGEST_STEP)
        for _ in range(_HALVINGS):
            reached = likelihood(point + step)
            if not (worse := ~(reached >= height - 1e-12 * (1 + np.abs(height))) & ~flat).any():
                break
            step[worse] /= 2
        before = np.where(flat[:, None], before, point)  # a group on its way to infinity may go flat
        point, height = point + step, reached
        if (np.abs(step) <= _SETTLED * spread).all():
            break
    return before, point, singular


def _sizes(likelihood: _Likelihood) -> tuple[Array, str]:
    terms = likelihood.terms
    trials = all(term.distribution.family in ("Binomial", "BetaBinomial") for term in terms)
    trials = trials and not any(term.distribution.terms["n"].variables for term in terms)
    weights = [term.counts * (term.distribution.terms["n"].value if trials else 1) for term in terms]
    pairs = zip(likelihood.codes, weights, strict=True)
    sizes = np.sum([np.bincount(codes, w.ravel(), likelihood.count) for codes, w in pairs], axis=0)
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
    likelihood = _Likelihood(name, model, effects, held)
    with np.errstate(all="ignore"):
        free = likelihood.columns(likelihood.space.unconstrain(draws, posterior.sample.count))
        low, start, high = np.quantile(
            np.nan_to_num(free, posinf=700, neginf=-700), [0.16, 0.5, 0.84], axis=0
        )
        spread = np.where(high > low, (high - low) / 2, 1.0)
        if not _is_separable(likelihood, start, spread):
            raise _refusal(name, "a row depends on more than one of its elements")
        *points, singular = _climb(likelihood, start, spread)
        before, found = (likelihood.evaluate(likelihood.space.express(expr), point)[0] for point in points)
        marginal = posterior.marginal(name)
        running = np.abs(found - before) > 100 * _SETTLED * marginal.draws.std(axis=(0, 1))
        estimates = np.where(singular, np.nan, np.where(running, np.sign(found - before) * np.inf, found))
    if np.isnan(estimates).all():
        raise _refusal(name, "no group has the rows to fix its effects alone")
    return Unpooled(estimates, marginal.mean(), *_sizes(likelihood))
