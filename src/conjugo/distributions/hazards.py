"""Times to an event whose hazard is constant within each of several periods."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.algebra import log, pad, pick
from conjugo.distributions.conditions import columns, throughout
from conjugo.distributions.domains import COUNT, POSITIVE, POSITIVE_VECTOR, REAL, Domain
from conjugo.distributions.links import log_failure
from conjugo.distributions.positive import hazard
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import Univariate
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape


def _starts_domain(ndim: int) -> Domain:
    def rises_from_zero(value: Expr) -> Expr:
        rising = throughout(value[..., :-1] < value[..., 1:], ndim) if value.shape[-1] > 1 else 1
        return rising * throughout(ir.equal(value[..., :1], 0), ndim)

    remedy = "List the time at which each rate starts."
    return Domain("times that rise from 0", remedy, REAL.elements, ndim, rises_from_zero, square=False)


def _accumulated(rates: Expr, starts: Expr) -> Expr:
    """The cumulative hazard at the start of each period."""
    if starts.shape[-1] == 1:
        return 0 * rates
    return pad(ir.cumsum(rates[..., :-1] * (starts[..., 1:] - starts[..., :-1]), -1), first=0)


class PiecewiseExponential(Univariate, stored_as="PiecewiseExponential"):
    """A time whose hazard is rates[k] * exp(log_ratio) after starts[k], up to and at the next start.

    Args:
        rates: The baseline hazard in each interval.
        starts: The time at which each interval starts, in order from 0.
        log_ratio: The logarithm of the hazard ratio.
    """

    domains: ClassVar = {"rates": POSITIVE_VECTOR, "starts": _starts_domain(1), "log_ratio": REAL}
    support = Interval(0)
    _unimodal = False

    def __init__(self, rates: Any, starts: Any, log_ratio: Any = 0) -> None:
        super().__init__(rates=rates, starts=starts, log_ratio=log_ratio)

    def _check_structure(self) -> None:
        rates, starts = (self.arguments[name].shape[-1] for name in ("rates", "starts"))
        if rates != starts:
            raise ConjugoError(
                f"{self.family} has {rates} rates and {starts} starts. Give each rate its start."
            )

    def __getitem__(self, key: Any) -> Self:
        """Picking rows of every draw leaves the tables that the rows share as they are."""
        by_row = isinstance(key, tuple) and len(key) == len(self.batch_shape) == 2 and np.ndim(key[1]) == 1
        if not (by_row and isinstance(key[0], slice) and key[0] == slice(None)):
            return super().__getitem__(key)

        def picked(expr: Expr, event_ndim: int) -> Expr:
            axis = expr.ndim - event_ndim - 1
            return expr if axis < 0 or expr.shape[axis] == 1 else ir.take(expr, key[1], axis)

        return self.map(picked, check=False)._stretched(ir.zeros(self.batch_shape)[key].shape)

    def _at(self, table: Expr, period: Expr) -> Expr:
        return pick(table, period)

    def _period(self, table: Expr, x: Expr) -> Expr:
        """The last whose entry in a rising table is below x, or else the first. By bisection."""
        last, period = table.shape[-1] - 1, ir.constant(0)
        for power in reversed(range(last.bit_length())):
            later = ir.minimum(period + 2**power, last)
            period = ir.where(self._at(table, later) < x, later, period)
            period = period if ir.leaves([period]) else ir.fold(period)
        return period

    def _cumulative_hazard(self, x: Expr, rates: Expr, starts: Expr, log_ratio: Expr, *_: Expr) -> Expr:
        period = self._period(starts, x)
        within = self._at(rates, period) * (x - self._at(starts, period))
        return ir.exp(log_ratio) * (self._at(_accumulated(rates, starts), period) + within)

    def _log_density(self, x: Expr, *terms: Expr) -> Expr:
        rates, starts, log_ratio, *_ = terms
        return self._at(log(rates), self._period(starts, x)) + log_ratio - self._cumulative_hazard(x, *terms)

    def curves(self, x: Expr) -> list[Expr]:
        """Whether x lies in each period that has an unknown end."""
        if not (starts := self.terms["starts"]).variables:
            return []
        later = columns(starts)[1:]
        return [x > later[-1], *((x > low) * (x <= high) for low, high in itertools.pairwise(later))]

    def _log_survival(self, x: Expr, *terms: Expr) -> Expr:
        return -self._cumulative_hazard(x, *terms)

    def _log_cdf(self, x: Expr, *terms: Expr) -> Expr:
        return log_failure(self._cumulative_hazard(x, *terms))

    def _time_at(self, cumulative: Array) -> Array:
        rates, starts, log_ratio, *_ = self.terms.values()
        table, target = (
            ir.fold(_accumulated(rates, starts)),
            ir.constant(cumulative / np.exp(log_ratio.value)),
        )
        period = self._period(table, target)
        return (self._at(starts, period) + (target - self._at(table, period)) / self._at(rates, period)).value

    def _quantile(self, below: Array, above: Array, *_: Array) -> Array:
        return self._time_at(hazard(below, above))

    def _draw(self, generator: Generator, size: Shape, *_: Array) -> Array:
        return self._time_at(generator.standard_exponential(size))

    def _periods(self, spent: Expr | None = None) -> Iterator[tuple[Expr, Expr, Expr, Expr | None]]:
        """The start, the chance of reaching it, the rate and the length of each. The last has no length.

        The chance is given survival to a time whose cumulative hazard is `spent`.
        """
        rates, starts, log_ratio, *_ = self.terms.values()
        ratio, reached, last = ir.exp(log_ratio), _accumulated(rates, starts), starts.shape[-1] - 1
        for at in range(last + 1):
            start, before, rate = (self._at(table, ir.constant(at)) for table in (starts, reached, rates))
            length = self._at(starts, ir.constant(at + 1)) - start if at < last else None
            log_reached = ratio * -before if spent is None else ir.minimum(spent - ratio * before, 0)
            yield start, ir.exp(log_reached), ratio * rate, length

    def _whole_mean(self, *_: Expr) -> Expr:
        return ir.add_all(
            reached / rate * (1 if length is None else -ir.expm1(rate * -length))
            for _, reached, rate, length in self._periods()
        )

    mean_expression = _whole_mean

    def _mean(self, *_: Array) -> Array:
        return self._whole_mean().value

    def _var(self, *_: Array) -> Array:
        from scipy.special import gammainc

        square = np.zeros(())
        for start, reached, rate, length in self._periods():
            passed = np.inf if length is None else (rate * length).value
            within = start.value * gammainc(1, passed) + gammainc(2, passed) / rate.value
            square = square + 2 * (reached / rate).value * within
        return square - self._mean() ** 2

    def _mode(self, *_: Array) -> Array:
        best, highest = np.zeros(()), np.zeros(())
        for start, reached, rate, _length in self._periods():
            height, just_after = (reached * rate).value, start.value * (1 + 2.0**-52)
            best, highest = np.where(height > highest, just_after, best), np.maximum(height, highest)
        return best


class Cox(PiecewiseExponential, stored_as="Cox"):
    """`rates` and `starts` have a row for each stratum, and `stratum` says which applies.

    No row says what happens after the `horizon`, so what is expected is the mean of the time up to there: the
    restricted mean.
    """

    domains: ClassVar = {
        "rates": Domain(POSITIVE.expected, POSITIVE.remedy, POSITIVE.elements, 2, square=False),
        "starts": _starts_domain(2),
        "log_ratio": REAL,
        "stratum": COUNT,
        "horizon": REAL,
    }
    has_hazard_ratios = True
    reports_r2 = False

    def __init__(self, rates: Any, starts: Any, log_ratio: Any, stratum: Any, horizon: Any) -> None:
        Univariate.__init__(
            self, rates=rates, starts=starts, log_ratio=log_ratio, stratum=stratum, horizon=horizon
        )

    def _time_survived(self, low: Expr, high: Expr) -> Expr:
        """The mean time lived between two times, given survival to the first."""
        total = ir.constant(0)
        spent = None if low.literal == 0 else self._cumulative_hazard(low, *self.terms.values())
        for start, reached, rate, length in self._periods(spent):
            skipped = ir.maximum(low - start, 0)
            end = high - start if length is None else ir.minimum(length, high - start)
            total -= reached / rate * ir.expm1(rate * -ir.maximum(end - skipped, 0))
        return total

    def mean_expression(self, *_: Expr) -> Expr:
        return self._time_survived(ir.constant(0), self.terms["horizon"])

    def truncated_mean(self, truncated: Univariate) -> Expr:
        """The mean of the time up to the horizon, given that it lies between the limits."""
        low, high = truncated.terms.values()
        low, horizon = ir.maximum(low, 0), self.terms["horizon"]
        start, end = ir.minimum(low, horizon), ir.minimum(high, horizon)
        lived = self._time_survived(low, end)
        if high.literal == math.inf:
            return start + lived
        log_beyond = self.log_survival(high) - self.log_survival(low)
        return start + (lived - (end - start) * ir.exp(log_beyond)) / -ir.expm1(log_beyond)

    def _at(self, table: Expr, period: Expr) -> Expr:
        *batch, strata, periods = table.shape
        return pick(table.reshape((*batch, strata * periods)), self.terms["stratum"] * periods + period)
