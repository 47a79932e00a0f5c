"""Finite mixtures."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import variates
from conjugo.distributions.algebra import log
from conjugo.distributions.base import Distribution
from conjugo.distributions.conditions import columns, guarded
from conjugo.distributions.domains import SIMPLEX
from conjugo.distributions.supports import Counts, Union
from conjugo.distributions.univariate import Univariate
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape


class Mixture(Univariate, stored_as="Mixture"):
    """A draw from one of several distributions, chosen at random.

    Where point masses are mixed with densities, `pdf` at a point mass is the probability of that point, to
    which a density adds nothing.

    Args:
        weights: The components' probabilities, on the last axis.
        components: A list of distributions, which may be of different families.

    Examples:
        >>> print(cj.Mixture([0.25, 0.75], [cj.PointMass(0), cj.Poisson(4)]).mean())
        3.0
    """

    domains: ClassVar = {"weights": SIMPLEX}
    _unimodal = False

    def __init__(self, weights: Any, components: Sequence[Distribution]) -> None:
        if not isinstance(components, Iterable) or getattr(components, "batch_shape", None) == ():
            raise ConjugoError(
                f"Mixture's components must be a list of distributions, but is {components!r}."
            )
        super().__init__(weights=weights, components=tuple(components))

    @property
    def _nested(self) -> tuple[Any, ...]:
        return self.arguments["components"]

    def _check_structure(self) -> None:
        weights, parts = self.arguments["weights"], self._nested
        if weights.shape[-1] != len(parts):
            raise ConjugoError(
                f"Mixture has {len(parts)} components, but its weights have shape {weights.shape}. "
                "Give one weight per component, on the last axis."
            )
        for at, part in enumerate(parts):
            if not isinstance(part, Distribution) or not part.proper:
                raise ConjugoError(
                    f"Mixture's components must be proper distributions, but component {at} is {part!r}. "
                    "For a fixed value use PointMass."
                )
            same_kind = not part.event_ndim or type(part.support) is type(parts[0].support)
            if part.event_shape != parts[0].event_shape or not same_kind:
                raise ConjugoError(
                    f"Mixture's components must have values of one kind and shape, but {parts[0]!r} and "
                    f"{part!r} do not. Mix scalars with scalars, and vectors with vectors of the same length."
                )
        vars(self)["event_ndim"] = parts[0].event_ndim

    @property
    def event_shape(self) -> Shape:
        return self._nested[0].event_shape

    @property
    def discrete(self) -> bool:
        return all(part.discrete for part in self._nested)

    @property
    def has_atoms(self) -> bool:
        return any(part.has_atoms for part in self._nested)

    @functools.cached_property
    def _shared_support(self) -> bool:
        first, *others = (part.support for part in self._nested)
        return all(first.matches(other) for other in others)

    @property
    def support(self) -> Any:
        supports = [part.support for part in self._nested]
        if self._shared_support:
            return supports[0]
        return Counts(None) if self.event_ndim else Union(supports)

    def _at_atom(self, x: Expr) -> Expr:
        return functools.reduce(ir.maximum, [part._at_atom(x) for part in self._nested if part.has_atoms])

    def _blend(self, logs: Iterable[Expr]) -> Expr:
        weights = self.terms["weights"]
        shares = map(log, columns(weights)) if weights.op == "concatenate" else columns(log(weights))
        return functools.reduce(
            ir.logaddexp, [value + share for value, share in zip(logs, shares, strict=True)]
        )

    def _mixed(self, x: Expr, density: Callable[[Any], Expr]) -> Expr:
        def term(part: Any) -> Expr:
            tests = [] if self._shared_support else part.support.conditions(x)
            if self.has_atoms and not part.discrete:
                tests.append(ir.equal(self._at_atom(x), part._at_atom(x)))
            return guarded(density(part), tests)

        return self._blend(map(term, self._nested))

    def _log_density(self, x: Expr, weights: Expr) -> Expr:
        return self._mixed(x, lambda part: part.log_density(x))

    def _logpdf(self, x: Array, weights: Array) -> Array:
        return self._mixed(ir.constant(x), lambda part: ir.constant(part.logpdf(x))).value

    def _log_cdf(self, x: Expr, weights: Expr) -> Expr:
        return self._blend(part.log_cdf(x) for part in self._nested)

    def _log_survival(self, x: Expr, weights: Expr) -> Expr:
        return self._blend(part.log_survival(x) for part in self._nested)

    def closed_mean(self) -> Expr | None:
        means = [mean for part in self._nested if (mean := part.closed_mean()) is not None]
        weights = columns(self.terms["weights"])
        if len(means) < len(weights) or self.event_ndim:
            return None
        return ir.add_all(weight * mean for weight, mean in zip(weights, means, strict=True))

    def _tail(self, x: Array, upper: bool) -> Array:
        if self.event_ndim:
            raise self._no_cdf()
        return self._blend(ir.constant(part._tail(x, upper)) for part in self._nested).value

    def _weighted(self) -> list[tuple[Array, Any]]:
        return list(zip(np.moveaxis(self._numbers[0], -1, 0), self._nested, strict=True))

    def _pieces(self) -> list[tuple[Any, Univariate]]:
        used = [(weight, part) for weight, part in self._weighted() if weight.any()]
        return [(weight * share, piece) for weight, part in used for share, piece in part._pieces()]

    def _hull(self, ends: Callable[[Any], tuple[Any, Any]]) -> tuple[Array, Array]:
        low, high = np.array(math.inf), np.array(-math.inf)
        for weight, part in self._weighted():
            first, last = ends(part)
            low, high = (
                np.where(weight > 0, np.fmin(low, first), low),
                np.where(weight > 0, np.fmax(high, last), high),
            )
        return low, high

    @property
    def _ends(self) -> tuple[Array, Array]:
        return self._hull(lambda part: part._ends)

    def _bracket(self, log_below: Array, log_above: Array) -> tuple[Array, Array]:
        return self._hull(lambda part: part._bracket(log_below, log_above))

    def _reached(self, x: Array, log_below: Array, log_above: Array) -> Any:
        reached = super()._reached(x, log_below, log_above)
        if self.has_atoms:
            return reached
        # Between distant components the cdf is flat to every digit: weigh their facing tails directly.
        passed = [x >= median for median in self._medians]
        weight = sum(
            share * flag for share, flag in zip(np.moveaxis(self._numbers[0], -1, 0), passed, strict=True)
        )
        gap = np.abs(weight - np.exp(log_below)) < 1e-15 * np.minimum(
            np.exp(log_below), 1e3 * np.exp(log_above)
        )
        if not gap.any():
            return reached
        ahead, behind = (
            self._blend(
                ir.constant(np.where(flag == upper, part._tail(x, upper), -math.inf))
                for flag, part in zip(passed, self._nested, strict=True)
            ).value
            for upper in (False, True)
        )
        return np.where(gap, ahead >= behind, reached)

    @functools.cached_property
    def _medians(self) -> list[Any]:
        return [part.median() for part in self._nested]

    def _average(self, statistic: Callable[[Any], Any]) -> Any:
        spare = (..., *(None,) * self.event_ndim)
        return sum(np.where(w[spare] > 0, w[spare] * statistic(part), 0) for w, part in self._weighted())

    def _mean(self, weights: Array) -> Any:
        return self._average(lambda part: part.mean())

    def _var(self, weights: Array) -> Any:
        mean = self._mean(weights)
        spread = self._average(lambda part: part.var() + (part.mean() - mean) ** 2)
        return np.where(np.isinf(mean), math.inf, spread)

    def _mode(self, weights: Array) -> Array:
        return self._unknown() if self.event_ndim else super()._mode()

    def marginals(self) -> Any:
        if not self.event_ndim:
            return self
        parts = tuple(part.marginals() for part in self._nested)
        if any(part is None for part in parts):
            return None
        weights = ir.fold(self.terms["weights"][(..., *(None,) * self.event_ndim, slice(None))])
        mixed = Mixture.unchecked(weights=weights, components=parts)
        return mixed._stretched(self.batch_shape + self.event_shape)

    def quantile(self, q: Any) -> Any:
        return self._elements().quantile(q) if self.event_ndim else super().quantile(q)

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        return self._elements().interval(p) if self.event_ndim else super().interval(p)

    def hpd(self, p: float = 0.95) -> list[Any]:
        return self._elements().hpd(p) if self.event_ndim else super().hpd(p)

    def _draw(self, generator: Generator, size: Shape, weights: Array) -> Array:
        draws = np.empty((1, *size))
        chosen = variates.categorical(generator, weights, draws.shape[: draws.ndim - self.event_ndim])
        for at, part in enumerate(self._nested):
            mask = chosen == at
            if mask.any():
                draws[mask] = part._where(mask).draw(generator, (int(mask.sum()), *self.event_shape))
        return draws[0]


class SideBySide(Mixture, stored_as="SideBySide"):
    """Marginals of different families in one batch, as a mixture whose weights are all 0 or 1."""

    def __getitem__(self, key: Any) -> Any:
        picked = super().__getitem__(key)
        weights = picked.terms["weights"].value
        used = np.flatnonzero(weights.reshape(-1, weights.shape[-1]).any(0))
        return picked._nested[used[0]] if len(used) == 1 else picked
