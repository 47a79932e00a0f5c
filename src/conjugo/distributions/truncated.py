"""Distributions cut off at limits."""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.algebra import LOG_TWO
from conjugo.distributions.conditions import unproved
from conjugo.distributions.domains import EXTENDED, check_order, first_failure, position
from conjugo.distributions.mixture import Mixture
from conjugo.distributions.supports import Interval, Union, plain
from conjugo.distributions.univariate import Discrete, Univariate, Wrapper
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape

_LEAST_ACCEPTANCE = 0.2  # below this, inverting the distribution function is quicker than drawing again
_LONGEST_HEAD = 1000  # values cut from the start of a count's range that are worth subtracting one by one


def _numeric_tail(base: Univariate, x: Expr, upper: bool) -> Expr:
    return ir.constant(base._tail(x.value, upper))


def log_between(base: Univariate, low: Expr | None, high: Expr | None, *, numeric: bool = False) -> Expr:
    """log P(low < X <= high), as a difference in whichever tail is smaller.

    A mixture goes by its components, since a mass beyond the ends would swamp that difference.
    """
    if isinstance(base, Mixture) and low is not None and high is not None:
        return base._blend(log_between(part, low, high, numeric=numeric) for part in base._nested)
    tail = functools.partial(_numeric_tail, base) if numeric else base._log_tail
    if low is None:
        return ir.constant(0) if high is None else tail(high, False)
    if high is None:
        return tail(low, True)
    before = tail(low, False)
    lower = before < -LOG_TWO
    larger = ir.where(lower, tail(high, False), tail(low, True))
    smaller = ir.where(lower, before, tail(high, True))
    return ir.where(smaller < larger, larger + ir.log1mexp(smaller - larger), -math.inf)


class Truncated(Wrapper, stored_as="Truncated"):
    """`dist` given that it lies from `low` to `high`, both included. An improper one is only constrained.

    Args:
        dist: A distribution of single numbers.
        low: The lower limit, if there is one. It may vary by row, or depend on unknowns.
        high: The upper limit, likewise.

    Examples:
        >>> print(f"{cj.Truncated(cj.Normal(0, 1), low=0).mean():.4f}")
        0.7979
    """

    domains: ClassVar = {"low": EXTENDED, "high": EXTENDED}

    def __init__(self, dist: Univariate, low: Any = None, high: Any = None) -> None:
        limits = {name: limit for name, limit in {"low": low, "high": high}.items() if limit is not None}
        super().__init__(dist=dist, **limits)

    def _printed_by_name(self) -> Any:
        return self.domains

    def _check_structure(self) -> None:
        if not isinstance(self._base, Univariate) or self._base.event_ndim:
            raise ConjugoError(
                f"Truncated takes a distribution of one number, but got {self._base!r}. "
                "Write it as Truncated(Normal(0, 1), low=0)."
            )

    def _check_values(self) -> None:
        super()._check_values()
        check_order(self.family, *self.terms.values(), strict=not self.has_atoms)
        low, high = self.support.limits
        if not self.variables and (self.has_atoms or isinstance(self.support, Union)):
            possible = self._mass > -math.inf
        elif low.variables or high.variables:
            return
        else:
            possible = low.value <= high.value if self.has_atoms else low.value < high.value
        if not possible.all():
            raise ConjugoError(
                f"{self!r} keeps no probability{position(first_failure(possible))}: a value of "
                f"{self._base!r} is {self._base.support.description}. Widen the limits."
            )

    def _canonical(self, dist: Any, low: Any = -math.inf, high: Any = math.inf) -> dict[str, Expr]:
        return {"low": ir.as_expr(low), "high": ir.as_expr(high)}

    def _conditions(self) -> list[Expr]:
        low, high = self.support.limits
        possible = ir.not_equal(self._log_mass(), -math.inf) if self.has_atoms else low < high
        return super()._conditions() + unproved([possible])

    @property
    def _unimodal(self) -> bool:
        return self._base._unimodal

    @functools.cached_property
    def support(self) -> Interval:
        return self._base.support.within(*self.terms.values())

    def _at_atom(self, x: Expr) -> Expr:
        return self._base._at_atom(x) * self.support.contains(x)

    @functools.cached_property
    def _cuts(self) -> tuple[Expr | None, Expr | None]:
        """The limits as (low, high]: an atom at `low` is kept by moving the cut just below it."""
        limits = Interval(self.terms["low"], self.terms["high"])
        low = limits.low
        if low is not None and self._base.support.integer:
            low = plain((low if ir.bounds(low).integer else -ir.floor(-low)) - 1)
        elif low is not None and self.has_atoms:
            low = low - ir.maximum(abs(low) * 2.0**-52, 1e-300)
        return low, limits.high

    def _log_mass(self, *, numeric: bool = False) -> Expr:
        return log_between(self._base, *self._cuts, numeric=numeric) if self.proper else ir.constant(0)

    @functools.cached_property
    def _mass(self) -> Array:
        with np.errstate(all="ignore"):
            return self._log_mass(numeric=True).value

    def _log_density(self, x: Expr, low: Expr, high: Expr) -> Expr:
        return self._base.log_density(x) - self._log_mass()

    def _logpdf(self, x: Array, low: Array, high: Array) -> Array:
        return self._base.logpdf(x) - self._mass

    def _log_cdf(self, x: Expr, low: Expr, high: Expr) -> Expr:
        return log_between(self._base, self._cuts[0], x) - self._log_mass()

    def _log_survival(self, x: Expr, low: Expr, high: Expr) -> Expr:
        return log_between(self._base, x, self._cuts[1]) - self._log_mass()

    def closed_mean(self) -> Expr | None:
        base, (low, high) = self._base, self.terms.values()
        if low.literal == -math.inf and high.literal == math.inf:
            return None if base.heavy_tailed else base.closed_mean()
        if base.truncated_mean is not None:
            return ir.as_expr(base.truncated_mean(self))
        if (whole := base.closed_mean()) is None:
            return None
        lacks_zero = base.support.integer and base.support.bounds().low == 0 and low.literal == 1
        if lacks_zero and high.literal == math.inf:
            return whole / ir.exp(base.log_survival(0))
        if base.size_biased is None:
            return None
        biased, mapped = base.size_biased(*base.terms.values())
        kept = log_between(biased, *(None if cut is None else mapped(cut) for cut in self._cuts))
        return whole * ir.exp(kept - self._log_mass())

    def _tail(self, x: Array, upper: bool) -> Array:
        low, high = self._cuts
        x = np.clip(x, -math.inf if low is None else low.value, self._numbers[1])
        limits = (ir.constant(x), high) if upper else (low, ir.constant(x))
        return log_between(self._base, *limits, numeric=True).value - self._mass

    @functools.cached_property
    def _cut_off(self) -> list[Any]:
        """The log probabilities that were removed below and above."""
        cuts = zip(self._cuts, (False, True), strict=True)
        return [-math.inf if cut is None else self._base._tail(cut.value, upper) for cut, upper in cuts]

    def _in_base(self, log_below: Array, log_above: Array) -> tuple[Array, Array]:
        before, after = self._cut_off
        return np.logaddexp(before, log_below + self._mass), np.logaddexp(after, log_above + self._mass)

    def _bracket(self, log_below: Array, log_above: Array) -> tuple[Array, Array]:
        low, high = self._base._bracket(*self._in_base(log_below, log_above))
        return np.clip(low, *self._ends), np.clip(high, *self._ends)

    def _quantile_of_logs(self, log_below: Array, log_above: Array) -> Array:
        if self.has_atoms:
            return self._search(log_below, log_above)
        return np.clip(self._base._quantile_of_logs(*self._in_base(log_below, log_above)), *self._ends)

    def _quantile(self, below: Array, above: Array, low: Array, high: Array) -> Array:
        return self._quantile_of_logs(np.log(below), np.log(above))

    def _pieces(self) -> list[tuple[Any, Univariate]]:
        parts = [
            (weight, self.from_arguments({**self.arguments, "dist": piece}, check=False))
            for weight, piece in self._base._pieces()
        ]
        shares = [(weight * np.exp(part._mass - self._mass), part) for weight, part in parts]
        return [(share, part) for share, part in shares if np.any(share)]

    def _moment(self, centre: Any, power: int) -> Any:
        """E[(X - centre)^power], for a power of 1 or 2."""
        base, (low, high) = self._base, self._cuts
        if isinstance(base, Discrete) and base.support.integer and low is not None and high is None:
            first, last = base._ends[0].min(), low.value.max()
            if last - first < _LONGEST_HEAD and (self._mass > -5).all():  # spares summing a long tail
                total = (base.mean() - centre) ** power + (base.var() if power == 2 else 0)
                for value in np.arange(first, last + 1):
                    total = total - np.where(
                        value <= low.value, base.pdf(value) * (value - centre) ** power, 0
                    )
                return total / np.exp(self._mass)
        return super()._moment(centre, power)

    def _mode(self, low: Array, high: Array) -> Array:
        return np.clip(self._base.mode(), *self._ends) if self._unimodal else super()._mode()

    def _draw(self, generator: Generator, size: Shape, low: Array, high: Array) -> Array:
        draws = self._base.draw(generator, size or (1,))
        outside = ~((draws >= low) & (draws <= high))
        if count := int(np.count_nonzero(outside)):
            rest = self._where(outside)
            if count <= (1 - _LEAST_ACCEPTANCE) * draws.size:
                draws[outside] = rest.draw(generator, (count,))
            else:
                odds = generator.logistic(size=count)
                draws[outside] = rest._quantile_of_logs(-np.logaddexp(0, odds), -np.logaddexp(0, -odds))
        return draws.reshape(size)
