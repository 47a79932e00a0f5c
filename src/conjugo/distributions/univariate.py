"""Distributions of one number: tails, quantiles and regions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.distributions import regions
from conjugo.distributions.base import Distribution, exponential
from conjugo.distributions.conditions import guarded, unproved
from conjugo.distributions.domains import probabilities
from conjugo.distributions.points import Points
from conjugo.distributions.solving import first_true
from conjugo.distributions.supports import Interval
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.numerics.quadrature import blocks, integrate_quantiles

if TYPE_CHECKING:
    from conjugo.distributions.transformed import Transformed

_LOG_SMALLEST = -650  # of a probability that can be handed to a quantile function
_TIE = 1e-14  # so that the quantile at cdf(k) is k despite rounding

SizeBiased = tuple["Univariate", Callable[[Expr], Expr]]


class Univariate(Distribution):
    """A distribution of one number. A family gives `_log_cdf`, `_log_survival` or both."""

    @property
    def support(self) -> Interval:
        return Interval()

    @property
    def _unimodal(self) -> bool:
        """Whether the density is known never to fall and then rise."""
        return True

    def marginals(self) -> Univariate:
        return self

    def transformed(
        self, function: str | Callable[[Expr], Expr], inverse: Callable[[Expr], Expr] | None = None
    ) -> Transformed:
        """The distribution of a monotone function of this variable.

        Args:
            function: "logit", "log", "exp", "expit", "sqrt", "square" or "reciprocal"; or a function of
                expressions.
            inverse: The inverse of a function that is not named.
        """
        from conjugo.distributions.transformed import Transformed  # which is built on this module

        return Transformed(self, function, inverse)

    # Tails

    def _log_cdf(self, x: Any, *terms: Any, **kwargs: Any) -> Expr:
        if type(self)._log_survival is Univariate._log_survival:
            raise self._no_cdf()
        return ir.log1mexp(self._log_survival(x, *terms))

    def _log_survival(self, x: Any, *terms: Any, **kwargs: Any) -> Expr:
        return ir.log1mexp(self._log_cdf(x, *terms))

    def _log_tail(self, x: Expr, upper: bool) -> Expr:
        if self.event_ndim or not self.proper:
            raise self._no_cdf()
        support = self.support
        low, high = support.limits
        if support.integer and not ir.bounds(x).integer:
            x = ir.floor(x)
        value = (self._log_survival if upper else self._log_cdf)(x, *self.terms.values())
        started = low <= x if self.has_atoms and support.low is not None else low < x
        value = guarded(value, unproved([x < high]), -math.inf if upper else 0)
        return self._spread(guarded(value, unproved([started]), 0 if upper else -math.inf), x)

    def log_cdf(self, x: Any) -> Expr:
        return self._log_tail(ir.as_expr(x), upper=False)

    def log_survival(self, x: Any) -> Expr:
        return self._log_tail(ir.as_expr(x), upper=True)

    def _tail(self, x: Array, upper: bool) -> Array:
        """The log probability of a tail, in numbers."""
        return self._log_tail(ir.constant(x), upper).value

    def _checked_tail(self, x: Any, upper: bool) -> Any:
        values = ir.as_expr(x).value

        def compute(*_: Array) -> Array:
            tail = self._tail(values, upper)
            nearly_all = tail > -1e-3
            if nearly_all.any():  # where the other tail carries the digits
                tail = np.where(nearly_all, np.log1p(-np.exp(self._tail(values, not upper))), tail)
            return np.where(np.isnan(values), np.nan, tail + 0.0)

        return self._compute(compute, shape=self._batch_with(values.shape))

    def logcdf(self, x: Any) -> Any:
        """log P(X <= x).

        Args:
            x: A value, or an array that broadcasts against the batch.
        """
        return self._checked_tail(x, upper=False)

    def logsurvival(self, x: Any) -> Any:
        """log P(X > x).

        Args:
            x: A value, or an array that broadcasts against the batch.
        """
        return self._checked_tail(x, upper=True)

    def cdf(self, x: Any) -> Any:
        """P(X <= x).

        Args:
            x: A value, or an array that broadcasts against the batch.
        """
        return exponential(self.logcdf(x))

    def survival(self, x: Any) -> Any:
        """P(X > x).

        Args:
            x: A value, or an array that broadcasts against the batch.
        """
        return exponential(self.logsurvival(x))

    # Quantiles. They take the probabilities of both tails, since the smaller carries more digits.

    @property
    def _ends(self) -> tuple[Array, Array]:
        low, high = self.support.limits
        return low.value, high.value

    def _bracket(self, log_below: Array, log_above: Array) -> tuple[Array, Array]:
        """Limits between which the quantile lies."""
        return self._ends

    def _reached(self, x: Array, log_below: Array, log_above: Array) -> Any:
        """Whether x is at or past the quantile, judged in the smaller tail."""
        lower = log_below <= log_above
        from_below = lower.any() and self._tail(x, False) >= log_below
        return np.where(lower, from_below, not lower.all() and self._tail(x, True) <= log_above)

    def _search(self, log_below: Array, log_above: Array) -> Array:
        """The quantile by bisection: the slow twin of every closed form."""
        low, high = self._bracket(log_below, log_above)
        if self.has_atoms:
            log_below, log_above = log_below * (1 + _TIE) - _TIE, log_above * (1 - _TIE) + _TIE
        low = np.broadcast_to(low, np.broadcast_shapes(log_below.shape, self.batch_shape))
        return first_true(
            lambda x: self._reached(x, log_below, log_above), low, high, whole=self.support.integer
        )

    def _quantile(self, below: Any, above: Any, *numbers: Any, **kwargs: Any) -> Any:
        return self._search(np.log(below), np.log(above))

    def _quantile_of_logs(self, log_below: Array, log_above: Array) -> Array:
        """The quantile for tail probabilities that may be too small for a float."""
        result = self._quantile(np.exp(log_below), np.exp(log_above), *self._numbers)
        smaller = np.minimum(log_below, log_above)
        remote = (smaller < _LOG_SMALLEST) & (smaller > -math.inf)
        return np.where(remote, self._search(log_below, log_above), result) if remote.any() else result

    def _between(self, below: Any, above: Any) -> Any:
        """The quantile that has these probabilities below and above it."""
        below, above = np.asarray(below), np.asarray(above)

        def compute(*numbers: Array) -> Array:
            low, high = self._ends
            inner = np.clip(self._quantile(below, above, *numbers), low, high)
            return np.where(below == 0, low, np.where(above == 0, high, inner))

        return self._compute(compute, shape=self._batch_with(below.shape))

    def quantile(self, q: Any) -> Any:
        """The smallest x with P(X <= x) >= q. `q` broadcasts against the batch."""
        below = probabilities("quantile", q)
        rounding = 2.0**-53 * (below < 1) if self.has_atoms else 0
        return self._between(below, 1 - below + rounding)

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        """The interval that holds probability p, with equal tails."""
        tail = (1 - probabilities("interval", p)) / 2
        return self._between(tail, 1 - tail), self._between(1 - tail, tail)

    def hpd(self, p: float = 0.95) -> list[Any]:
        """The smallest region of probability p, as (low, high) pieces. A batch gives nested lists."""
        level = probabilities("hpd", p)
        if level.ndim:
            raise ConjugoError(f"hpd takes one probability, but got {level.size}. Call it once for each.")
        if self.batch_shape:
            return [part.hpd(p) for part in self]
        self._compute(lambda *_: 0)  # refuses an improper or symbolic distribution
        with np.errstate(all="ignore"):
            return [(float(low), float(high)) for low, high in regions.highest_density(self, float(level))]

    # Summaries with no closed form

    def _pieces(self) -> list[tuple[Any, Univariate]]:
        """Weights and distributions whose mixture this is, none of which is itself a mixture."""
        return [(1.0, self)]

    def _landmarks(self) -> Array:
        """Points close enough together that the density turns at most once between neighbours."""
        odds = np.sinh(np.linspace(-4.3, 4.3, 201))
        below, above = np.append(1 / (1 + np.exp(-odds)), [0, 1]), np.append(1 / (1 + np.exp(odds)), [1, 0])
        return np.concatenate(
            [piece._between(below, above) for _, piece in self._pieces() if not piece.discrete]
        )

    def _atoms(self) -> Array:
        """The values that carry mass of their own, but for a negligible remainder."""
        found = [np.empty(0)]
        for _, piece in self._pieces():
            if isinstance(piece.support, Points):
                found.append(piece.support.values.value)
            elif piece.discrete:
                low, high = piece._between(1e-18, 1.0), piece._between(1.0, 1e-18)
                found.append(
                    regions.whole_numbers(piece, low, high) if piece.support.integer else np.ravel(low)
                )
        return np.unique(np.concatenate(found))

    def _each(self, function: Callable[[Any], Any]) -> Array:
        """A number computed for one member of the batch at a time."""
        results = [function(self[at] if at else self) for at in np.ndindex(self.batch_shape)]
        return np.array(results, dtype=np.float64).reshape(self.batch_shape)

    def _moment(self, centre: Any, power: int) -> Any:
        """E[(X - centre)^power] for a distribution that is not a mixture, by summation or quadrature."""
        shape = np.broadcast_shapes(self.batch_shape, np.shape(centre))
        if not self.discrete:
            return integrate_quantiles(lambda *logs: (self._quantile_of_logs(*logs) - centre) ** power, shape)
        atoms = self._atoms().reshape(-1, *(1,) * len(shape))
        return sum(
            (self.pdf(atoms[rows]) * (atoms[rows] - centre) ** power).sum(0)
            for rows in blocks(len(atoms), shape)
        )

    def _moments_on(self, scale: Any) -> tuple[Array, Array] | None:
        """The mean and variance on a named scale such as "log", where they have a closed form."""
        return None

    def _mixed_moment(self, centre: Any, power: int) -> Any:
        return sum(
            np.where(weight > 0, weight * piece._moment(centre, power), 0) for weight, piece in self._pieces()
        )

    @cached_property
    def _integrated_mean(self) -> Any:
        return self._mixed_moment(0.0, 1)

    def _mean(self, *numbers: Any, **kwargs: Any) -> Any:
        return np.array(self._integrated_mean)

    def _var(self, *numbers: Any, **kwargs: Any) -> Any:
        mean = self._mean(*numbers)
        return np.where(np.isfinite(mean), self._mixed_moment(mean, 2), np.abs(mean))

    def _mode(self, *numbers: Any, **kwargs: Any) -> Any:
        return self._each(regions.highest_point)

    def _draw(self, generator: Any, size: Any, *numbers: Any, **kwargs: Any) -> Any:
        below = generator.random(size)
        return self._quantile(below, 1 - below, *numbers)


class Discrete(Univariate):
    """A distribution on whole numbers."""

    discrete = True

    @property
    def support(self) -> Interval:
        return Interval(0, integer=True)

    def _bracket(self, log_below: Array, log_above: Array) -> tuple[Array, Array]:
        """Cantelli's inequality, which holds for any distribution."""
        if type(self)._mean is Univariate._mean or type(self)._var is Univariate._var:
            return self._ends  # those moments are themselves summed between quantiles
        (low, high), mean, sd = self._ends, self.mean(), self.sd()
        odds = np.exp(0.5 * (log_below - log_above))
        return np.fmax(low, np.floor(mean - sd / odds) - 1), np.fmin(high, np.ceil(mean + sd * odds) + 1)


class Wrapper(Univariate):
    """A distribution that is made from another, its argument `_wrapped`."""

    _wrapped = "dist"
    reports_r2 = False

    @property
    def _base(self) -> Univariate:
        return self.arguments[self._wrapped]

    @property
    def _nested(self) -> tuple[Univariate, ...]:
        return (self._base,)

    @property
    def discrete(self) -> bool:
        return self._base.discrete

    @property
    def has_atoms(self) -> bool:
        return self._base.has_atoms

    @property
    def proper(self) -> bool:
        return self._base.proper
