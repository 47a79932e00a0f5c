"""Distributions on a list of values, and those that summing over finite unknowns gives rise to."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import variates
from conjugo.distributions.base import Distribution
from conjugo.distributions.domains import EXTENDED, REAL_VECTOR, SIMPLEX
from conjugo.distributions.points import Points
from conjugo.distributions.supports import Interval, Support
from conjugo.distributions.univariate import Discrete, Univariate, Wrapper
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape


class Finite(Discrete, stored_as="Finite"):
    """One of a list of numbers.

    Args:
        values: Any finite numbers, in any order. The probabilities of a repeated value are added.
        p: Their probabilities, on the last axis. By default they are equal.
    """

    domains: ClassVar = {"values": REAL_VECTOR, "p": SIMPLEX}
    _unimodal = False

    def __init__(self, values: Any, p: Any = None) -> None:
        if p is None:
            count = max(self._convert("values", values).size, 1)
            p = np.full(count, 1 / count)
        super().__init__(values=values, p=p)

    def _check_structure(self) -> None:
        values, p = self.arguments.values()
        if values.variables:
            raise ConjugoError(
                f"Finite's values must be numbers, but depend on {', '.join(sorted(values.variables))}. "
                "Declare a Categorical position, and pick from cj.stack of the values with it."
            )
        if values.shape != p.shape[-1:]:
            raise ConjugoError(
                f"Finite needs one number for each of its {p.shape[-1]} probabilities, but its values have "
                f"shape {values.shape}. Give one list of values, which all elements share."
            )

    def _canonical(self, values: Expr, p: Expr) -> dict[str, Expr]:
        if (np.diff(values.value) > 0).all():
            return {"values": values, "p": p}
        distinct, places = np.unique(values.value, return_inverse=True)
        merged = ir.scatter_add(p, [ir.constant(places)], (*p.shape[:-1], len(distinct)), p.ndim - 1)
        return {"values": ir.constant(distinct), "p": merged}

    def map(self, function: Callable[[Expr, int], Expr], check: bool = True) -> Self:
        return self.from_arguments({**self.arguments, "p": function(self.arguments["p"], 1)}, check)

    @cached_property
    def support(self) -> Points:
        return Points(self.terms["values"])

    def _log_density(self, x: Expr, values: Expr, p: Expr) -> Expr:
        return ir.log(ir.where(ir.equal(x[..., None], values), p, 0).sum(-1))

    def _log_cdf(self, x: Expr, values: Expr, p: Expr) -> Expr:
        return ir.log(ir.where(values <= x[..., None], p, 0).sum(-1))

    def _log_survival(self, x: Expr, values: Expr, p: Expr) -> Expr:
        return ir.log(ir.where(values > x[..., None], p, 0).sum(-1))

    def _logpdf(self, x: Array, values: Array, p: Array) -> Array:
        at = np.minimum(np.searchsorted(values, x), len(values) - 1)
        return np.where(values[at] == x, np.log(p[(*np.indices(p.shape[:-1], sparse=True), at)]), -math.inf)

    def _quantile(self, below: Array, above: Array, values: Array, p: Array) -> Array:
        beyond = np.cumsum(p[..., :0:-1], -1)[..., ::-1]
        short = (np.cumsum(p[..., :-1], -1) < below[..., None] * (1 - 1e-13)).sum(-1)
        return values[np.where(below <= above, short, (beyond > above[..., None] * (1 + 1e-13)).sum(-1))]

    def _atoms(self) -> Array:
        return self._numbers[0]

    def _mean(self, values: Array, p: Array) -> Array:
        return p @ values

    def _var(self, values: Array, p: Array) -> Array:
        return (p * (values - (p @ values)[..., None]) ** 2).sum(-1)

    def _mode(self, values: Array, p: Array) -> Array:
        return values[p.argmax(-1)]

    def _draw(self, generator: Generator, size: Shape, values: Array, p: Array) -> Array:
        return values[variates.categorical(generator, p, size).astype(np.intp)]


class Averaged(Wrapper, stored_as="Averaged"):
    """A mixture of many distributions of one family, which run along the last batch axis of `components`."""

    MOST_COMPONENTS = 200_000  # over the whole batch; a quantile evaluates each some 60 times
    domains: ClassVar = {"weights": SIMPLEX}
    _unimodal = False
    _wrapped = "components"

    def __init__(self, weights: Any, components: Univariate) -> None:
        super().__init__(weights=weights, components=components)

    @classmethod
    def of(cls, weights: Array, distribution: Any, at_states: Callable[[Expr, int], Expr]) -> Distribution:
        """Mixed over the last batch axis, of states, that `at_states` gives to each argument."""
        components = distribution.map(at_states, check=False)
        return components[..., 0] if len(weights) == 1 else cls(weights, components)

    def _check_structure(self) -> None:
        if not ir.broadcasts_to(self._base.batch_shape[-1:], self.arguments["weights"].shape[-1:]):
            raise ConjugoError("A mixture needs a weight for each component.")

    def _common_shape(self, shapes: Mapping[str, Shape]) -> Shape:
        return super()._common_shape({k: s[:-1] if k == "components" else s for k, s in shapes.items()})

    def map(self, function: Callable[[Expr, int], Expr], check: bool = True) -> Self:
        components = self._base.map(lambda expr, event_ndim: function(expr, event_ndim + 1), check)
        return self.from_arguments(
            {"weights": function(self.terms["weights"], 1), "components": components}, check
        )

    @property
    def support(self) -> Interval:
        return Interval(*self._base.support.bounds())

    def _blend(self, logs: Any) -> Expr:
        return ir.logsumexp(ir.log(self.terms["weights"]) + ir.as_expr(logs), -1)

    def _log_density(self, x: Expr, weights: Expr) -> Expr:
        return self._blend(self._base.log_probability(x[..., None]))

    def _log_cdf(self, x: Expr, weights: Expr) -> Expr:
        return self._blend(self._base.log_cdf(x[..., None]))

    def _log_survival(self, x: Expr, weights: Expr) -> Expr:
        return self._blend(self._base.log_survival(x[..., None]))

    def _tail(self, x: Array, upper: bool) -> Array:
        return self._blend(ir.constant(self._base._tail(x[..., None], upper))).value

    def _bracket(self, log_below: Array, log_above: Array) -> tuple[Array, Array]:
        each = self._base._between(np.exp(log_below)[..., None], np.exp(log_above)[..., None])
        return each.min(-1), each.max(-1)

    def _quantile(self, below: Array, above: Array, weights: Array) -> Array:
        if self.has_atoms:
            return self._search(np.log(below), np.log(above))
        from scipy.optimize import elementwise

        # The cdf is smooth, so a root finder needs a sixth of the evaluations that bisection does.
        logs = np.log(below), np.log(above)
        low, high = self._bracket(*logs)
        if self.batch_shape or not np.isfinite([low, high]).all():
            return self._search(*logs)

        def miss(x: Array, log_below: Array, log_above: Array) -> Array:
            lower = log_below <= log_above
            return np.where(lower, self._tail(x, False) - log_below, log_above - self._tail(x, True))

        found = elementwise.find_root(miss, (low, high), args=logs, tolerances={"xrtol": 1e-14})
        return found.x if found.success.all() else self._search(*logs)

    def _atoms(self) -> Array:
        return self._base._atoms()

    def _landmarks(self) -> Array:
        """The weightiest components' own quantiles, which are close together wherever there is mass."""
        odds = np.sinh(np.linspace(-4.3, 4.3, 41))[:, None]
        heaviest = self._base[np.argsort(-self._numbers[0])[:50]]
        points = heaviest._between(1 / (1 + np.exp(-odds)), 1 / (1 + np.exp(odds)))
        return np.append(points, self._ends)

    def _mean(self, weights: Array) -> Array:
        return (weights * self._base.mean()).sum(-1)

    def _var(self, weights: Array) -> Array:
        mean = self._mean(weights)
        spread = (weights * (self._base.var() + (self._base.mean() - mean[..., None]) ** 2)).sum(-1)
        return np.where(np.isinf(mean), math.inf, spread)

    def _draw(self, generator: Generator, size: Shape, weights: Array) -> Array:
        chosen = variates.categorical(generator, weights, size).astype(np.intp)
        rows = np.indices(self._base.batch_shape[:-1], sparse=True)
        return self._base[(*rows, chosen)].draw(generator, size)

    def __repr__(self) -> str:
        return f"a mixture of {self.terms['weights'].shape[-1]:,} {self._base.family} distributions"


class Anywhere(Distribution, stored_as="Anywhere"):
    """Density 1 on a support: what a parameter keeps when its prior has moved into another term."""

    domains: ClassVar = {"low": EXTENDED, "high": EXTENDED}
    proper = False

    def __init__(self, support: Any, event_shape: Shape) -> None:
        plain = type(support) is Interval and not event_shape
        limits = dict(zip(self.domains, support.limits, strict=True)) if plain else {}
        super().__init__(within=support, lengths=event_shape, **limits)

    def _check_structure(self) -> None:
        vars(self)["event_ndim"] = len(self.event_shape)

    @property
    def event_shape(self) -> Shape:
        return self.arguments["lengths"]

    @property
    def discrete(self) -> bool:
        return self.arguments["within"].bounds().integer

    @property
    def support(self) -> Support:
        if not self.terms:
            return self.arguments["within"]
        return Interval(self.terms["low"], self.terms["high"], self.discrete)

    def _log_density(self, x: Expr, *limits: Expr) -> Expr:
        return ir.constant(0)
