"""Counts whose probability of success is drawn from a beta distribution."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import saddle, variates
from conjugo.distributions.algebra import log_choose, times
from conjugo.distributions.domains import COUNT, POSITIVE
from conjugo.distributions.links import floored
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import Discrete
from conjugo.ir import Array, Expr, Shape, special

_MOST_TERMS = 10_000  # in a tail that a model sums term by term, for every row


class BetaMixed(Discrete):
    """A count with a chance p, mixed over p ~ Beta(a, b). Its tails have no closed form."""

    domains: ClassVar = {"n": COUNT, "r": POSITIVE, "a": POSITIVE, "b": POSITIVE}

    def _summed(self, x: Expr, last: float, upper: bool) -> Expr:
        if not last < _MOST_TERMS:
            raise self._no_cdf()
        rank = max(x.ndim, len(self.batch_shape))
        counts = ir.constant(np.arange(max(last, 0) + 1).reshape(-1, *(1,) * rank))
        wanted = counts > x if upper else counts <= x
        return ir.logsumexp(
            ir.where(wanted * self.support.contains(counts), self.log_density(counts), -math.inf), 0
        )

    def _thresholds(self, *args: Any, **kwargs: Any) -> tuple[Array, Array, bool]:
        """(c, d, rising): X > x exactly when a Beta(c, d) draw is below p if rising, else above it."""
        raise NotImplementedError

    def _tail(self, x: Array, upper: bool) -> Array:
        count, (_, high), (first, a, b) = np.floor(x), self._ends, self._numbers
        inside = (count >= 0) & (count < high)
        c, d, rising = self._thresholds(np.where(inside, count, 0), first)
        tail = _log_exceeds(a, b, c, d) if rising == upper else _log_exceeds(c, d, a, b)
        return np.where(inside, tail, np.where((count < 0) == upper, 0, -math.inf))


def _log_exceeds(a: Any, b: Any, c: Any, d: Any) -> Array:
    """log P(Beta(a, b) > Beta(c, d)), integrating over the logit of whichever is narrower."""
    a, b, c, d = np.broadcast_arrays(a, b, c, d)
    swap = 1 / a + 1 / b > 1 / c + 1 / d
    a, b, c, d = (np.where(swap, other, one) for one, other in ((a, d), (b, c), (c, b), (d, a)))

    def integrand(odds: Array) -> Array:
        x, y = special.expit(odds), special.expit(-odds)
        logs = saddle.log_beta_kernel(a, b, x, y) + special.log_beta_lower(c, d, x, y)
        return np.where(np.isnan(logs), -math.inf, logs)

    # The integrand is log-concave, and peaks where the first factor's slope is between 0 and -c.
    low, high = np.log(a / b), np.log((a + c) / b)
    steps = np.linspace(0, 1, 9).reshape(-1, *(1,) * a.ndim)
    width = np.minimum(np.sqrt(1 / a + 1 / b), 1)
    while ((high - low) > width).any():
        peak = low + (high - low) * integrand(low + (high - low) * steps).argmax(0) / 8
        low, high = peak - (high - low) / 8, peak + (high - low) / 8
    step = 1 / 12
    times = np.arange(-7, 7 + step, step).reshape(-1, *(1,) * a.ndim)
    logs = integrand((low + high) / 2 + width * np.sinh(times)) + np.log(width * step * np.cosh(times))
    return np.logaddexp.reduce(logs, 0)


def _log_mixed(successes: Array, failures: Array, a: Array, b: Array) -> Array:
    """The beta-binomial log mass for real counts: likelihood times prior over posterior, at one point."""
    total = a + b + successes + failures
    p, q = (a + successes) / total, (b + failures) / total
    posterior = saddle.log_beta_kernel(a + successes, b + failures, p, q)
    return saddle.log_binomial(successes, failures, p, q) + saddle.log_beta_kernel(a, b, p, q) - posterior


def _log_lower_sum(x: Array, n: Array, a: Array, b: Array) -> Array:
    """The beta-binomial's log P(X <= x), by Horner's rule. The sum overflows only where that is 0."""
    order = np.argsort(x)
    x, n, a, b = (one[order] for one in (x, n, a, b))
    total, tail = np.ones(len(x)), np.empty(len(x))  # over the mass at the last value
    with np.errstate(all="ignore"):
        for k in range(1, int(x.max(initial=0)) + 1):
            on = slice(np.searchsorted(x, k), None)
            total[on] = 1 + total[on] * (k * (n[on] - k + b[on]) / ((n[on] - k + 1) * (k - 1 + a[on])))
        tail[order] = np.minimum(_log_mixed(x, n - x, a, b) + np.log(total), 0)
    return tail


def _log_rising(shape: Expr, count: Expr) -> Expr:
    shape, shortfall = floored(shape)
    rising = ir.log_rising(shape, count)
    return rising if shortfall.literal == 0 else rising + times(count > 0, shortfall)


class BetaBinomial(BetaMixed, stored_as="BetaBinomial"):
    """Successes in `n` trials that share a probability drawn from Beta(a, b).

    Args:
        n: The number of trials.
        a: The first parameter of the beta distribution.
        b: The second.
    """

    categorical = True
    has_trials = True

    def __init__(self, n: Any, a: Any, b: Any) -> None:
        super().__init__(n=n, a=a, b=b)

    @property
    def support(self) -> Interval:
        return Interval(0, self.terms["n"], integer=True)

    @property
    def _unimodal(self) -> bool:
        return bool((np.maximum(*self._numbers[1:]) >= 1).all())

    def _log_density(self, x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        return _log_rising(a, x) + _log_rising(b, n - x) - ir.log_rising(a + b, n) + log_choose(n, x)

    def _logpdf(self, x: Array, n: Array, a: Array, b: Array) -> Array:
        return _log_mixed(x, n - x, a, b)

    def _log_cdf(self, x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        return self._summed(x, min(ir.bounds(x).high, ir.bounds(n).high), upper=False)

    def _log_survival(self, x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        return self._summed(x, ir.bounds(n).high, upper=True)

    def _thresholds(self, x: Array, n: Array) -> tuple[Array, Array, bool]:
        return x + 1, np.maximum(n - x, 1), True

    def _tail(self, x: Array, upper: bool) -> Array:
        """Where there are many values, such as rows by draws, summing is far quicker than integrating."""
        count, n, a, b = np.broadcast_arrays(np.floor(x), *self._numbers)
        if upper:
            count, a, b = n - count - 1, b, a
        inside = (count >= 0) & (count < n)
        if not (count * inside).max(initial=0) < min(count.size, _MOST_TERMS):
            return super()._tail(x, upper)
        tail = np.where(count < 0, -math.inf, 0.0)
        tail[inside] = _log_lower_sum(*(one[inside] for one in (count, n, a, b)))
        return tail

    def _mean(self, n: Array, a: Array, b: Array) -> Array:
        return n * a / (a + b)

    mean_expression = _mean

    def _var(self, n: Array, a: Array, b: Array) -> Array:
        return n * a / (a + b) * b / (a + b) * (a + b + n) / (a + b + 1)

    def _mode(self, n: Array, a: Array, b: Array) -> Array:
        inner = np.clip(np.ceil((n + 1) * (a - 1) / (a + b - 2)) - 1, 0, n)
        return np.where(a + b > 2, inner, n * (a > b))

    def _draw(self, generator: Generator, size: Shape, n: Array, a: Array, b: Array) -> Any:
        return generator.binomial(n.astype(np.int64), generator.beta(a, b, size), size)


class BetaNegativeBinomial(BetaMixed, stored_as="BetaNegativeBinomial"):
    """Failures before success `r`, in trials that share a probability of success drawn from Beta(a, b).

    Args:
        r: The number of successes to wait for.
        a: The first parameter of the beta distribution.
        b: The second.
    """

    def __init__(self, r: Any, a: Any, b: Any) -> None:
        super().__init__(r=r, a=a, b=b)

    def _log_density(self, x: Expr, r: Expr, a: Expr, b: Expr) -> Expr:
        mixed = ir.log_rising(a, r) + ir.log_rising(b, x) - ir.log_rising(a + b, r + x)
        return mixed + ir.log_rising(r, x) - ir.lgamma(x + 1)

    def _logpdf(self, x: Array, r: Array, a: Array, b: Array) -> Array:
        return _log_mixed(r, x, a, b) - np.log1p(x / r)

    def _log_cdf(self, x: Expr, r: Expr, a: Expr, b: Expr) -> Expr:
        return self._summed(x, ir.bounds(ir.where(x < math.inf, x, 0)).high, upper=False)

    def _thresholds(self, x: Array, r: Array) -> tuple[Array, Array, bool]:
        return r, x + 1, False

    def _mean(self, r: Array, a: Array, b: Array) -> Array:
        return np.where(a > 1, r * b / (a - 1), np.inf)

    def _var(self, r: Array, a: Array, b: Array) -> Array:
        return np.where(a > 2, r * b * (r + a - 1) * (b + a - 1) / ((a - 2) * (a - 1) ** 2), np.inf)

    def _mode(self, r: Array, a: Array, b: Array) -> Array:
        return np.maximum(np.ceil((r * b - a - r - b) / (a + 1)), 0)

    def _draw(self, generator: Generator, size: Shape, r: Array, a: Array, b: Array) -> Any:
        logs = [variates.log_gamma(generator, shape, size) for shape in (r, b, a)]
        return variates.poisson(generator, np.exp(logs[0] + logs[1] - logs[2]), size)
