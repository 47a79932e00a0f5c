"""Special functions on NumPy arrays, accurate far into the tails.

They broadcast, return float64, and give NaN outside their domain without raising or warning.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# B_2 to B_18. The asymptotic series built on them reach double precision from _SERIES_START on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_STIRLING_SERIES = tuple(number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1))
_DIGAMMA_SERIES = (0.0, *(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1)))
_SERIES_START = 10
# Most normalising constants need only these, and then a fit does not wait for SciPy to load.
_LGAMMA_OF_HALVES = np.log([math.gamma(twice / 2) for twice in range(1, 341)])
# Continued fractions are used only in the tails, where they need a few dozen terms.
_MOST_TERMS = 500


def _elementwise(function: Callable[..., Array]) -> Callable[..., Any]:
    """Hand `function` flat float64 arrays of one length, and give its result their broadcast shape."""

    @functools.wraps(function)
    def apply(*arguments: Any) -> Any:
        arrays = np.broadcast_arrays(*(np.asarray(argument, dtype=np.float64) for argument in arguments))
        with np.errstate(all="ignore"):
            return function(*(array.reshape(-1) for array in arrays)).reshape(arrays[0].shape)[()]

    return apply


def _fill(result: Array, mask: NDArray[np.bool_], function: Callable[..., Array], *arguments: Array) -> None:
    """Overwrite `result` where `mask` holds, evaluating `function` only there."""
    if mask.any():
        result[mask] = function(*(argument[mask] for argument in arguments))


def _polynomial(x: Array, coefficients: tuple[float, ...]) -> Array:
    total = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total *= x
        total += coefficient
    return total


def _divided_difference(u: Array, v: Array, coefficients: tuple[float, ...]) -> Array:
    """(p(u) - p(v)) / (u - v) for a polynomial p, with no cancellation."""
    value, slope = np.full_like(u, coefficients[-1]), np.zeros_like(u)
    for coefficient in coefficients[-2::-1]:
        slope = slope * v + value
        value = value * u + coefficient
    return slope


@_elementwise
def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@_elementwise
def expit(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def _general_lgamma(x: Array) -> Array:
    from scipy.special import gammaln

    result = gammaln(x)
    _fill(result, np.abs(x) < 1e-300, lambda tiny: -np.log(np.abs(tiny)), x)  # SciPy overflows in 1 / x
    result[x == -np.inf] = np.inf
    return result


@_elementwise
def lgamma(x: Array) -> Array:
    """log |Gamma(x)|, which is +inf at the poles and at both infinities."""
    listed = (x > 0) & (x <= len(_LGAMMA_OF_HALVES) / 2) & (2 * x == np.floor(2 * x))
    if not listed.any():
        return _general_lgamma(x)
    result = _LGAMMA_OF_HALVES[np.where(listed, 2 * x - 1, 0).astype(np.intp)]
    _fill(result, ~listed, _general_lgamma, x)
    return result


@_elementwise
def digamma(x: Array) -> Array:
    """The derivative of lgamma: -inf at 0, +inf at -0, NaN at the negative integers."""
    from scipy.special import psi

    result = psi(x)
    _fill(result, x < 0, lambda x: psi(1 - x) - np.pi / np.tan(np.pi * (x - np.rint(x))), x)
    result[(x < 0) & (x == np.rint(x))] = np.nan
    return result


@_elementwise
def trigamma(x: Array) -> Array:
    """The derivative of digamma, which is +inf at the poles."""
    positive = np.where(x < 0, 1 - x, x)
    inverse = 1 / (positive + _SERIES_START)
    result = inverse * (1 + inverse * (0.5 + inverse * _polynomial(inverse * inverse, _BERNOULLI)))
    for shift in reversed(range(_SERIES_START)):
        result += (1 / (positive + shift)) ** 2
    _fill(
        result, x < 0, lambda x, mirror: (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - mirror, x, result
    )
    return result


@_elementwise
def ndtr(x: Array) -> Array:
    """Phi(x), the standard normal distribution function."""
    from scipy import special

    result = special.ndtr(x)
    _fill(result, x < -2, lambda x: 0.5 * special.erfcx(-x * math.sqrt(0.5)) * _bell(x), x)
    return result


def _bell(x: Array) -> Array:
    """exp(-x^2 / 2), split so that the rounding of x^2 is not magnified."""
    size = np.minimum(np.abs(x), 40)
    head = np.floor(size * 1024) / 1024
    return np.exp(-0.5 * head * head) * np.exp(-0.5 * (size - head) * (size + head))


@_elementwise
def log_ndtr(x: Array) -> Array:
    """log Phi(x)."""
    from scipy import special

    result = special.log_ndtr(x)
    _fill(result, x > 2, lambda x: np.log1p(-ndtr(-x)), x)
    return result


@_elementwise
def mills(x: Array) -> Array:
    """phi(x) / Phi(x), the derivative of log_ndtr."""
    from scipy import special

    result = -x  # right to double precision below -1e9
    _fill(
        result, (x < 0) & (x > -1e9), lambda x: math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2)), x
    )
    _fill(result, x >= 0, lambda x: _bell(x) / (math.sqrt(2 * math.pi) * special.ndtr(x)), x)
    return result


def _stirling_series(x: Array) -> Array:
    inverse = 1 / x
    return inverse * _polynomial(inverse * inverse, _STIRLING_SERIES)


def _stirling_recurrence(x: Array) -> Array:
    """s(x) = s(x + 1) + (x + 1/2) log(1 + 1 / x) - 1, whose terms are smaller than lgamma's."""
    steps = ((x + (k + 0.5)) * np.log1p(1 / (x + k)) - 1 for k in range(1, _SERIES_START))
    first = (x + 0.5) * np.where(x < 1, np.log1p(x) - np.log(x), np.log1p(1 / x)) - 1
    return sum(steps, _stirling_series(x + _SERIES_START)) + first


@_elementwise
def stirling_error(x: Array) -> Array:
    """lgamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2), for x >= 0."""
    result = _stirling_series(x)
    _fill(result, x < _SERIES_START, _stirling_recurrence, x)
    return result


def _log_rising_series(a: Array, n: Array) -> Array:
    correction = _stirling_series(a + n) - _stirling_series(a)
    return (a - 0.5) * np.log1p(n / a) + n * (np.log(a + n) - 1) + correction


@_elementwise
def log_rising(a: Array, n: Array) -> Array:
    """lgamma(a + n) - lgamma(a), for a, n >= 0. It is exactly 0 where n is 0."""
    result = np.zeros_like(a)
    _fill(result, (a < _SERIES_START) & (n > 0), lambda a, n: lgamma(a + n) - lgamma(a), a, n)
    _fill(result, (a >= _SERIES_START) & (n > 0), _log_rising_series, a, n)
    result[(a + n == np.inf) & (n > 0)] = np.inf
    result[~((a >= 0) & (n >= 0))] = np.nan
    return result


@_elementwise
def digamma_difference(a: Array, n: Array) -> Array:
    """digamma(a + n) - digamma(a), for a, n >= 0. It is exactly 0 where n is 0."""
    # digamma(x + 1) = digamma(x) + 1 / x moves a to where the series holds; every term stays positive.
    end = a + n
    first, second = 1 / (a + _SERIES_START), 1 / (end + _SERIES_START)
    slope = _divided_difference(first * first, second * second, _DIGAMMA_SERIES)
    ratio = n / (a + _SERIES_START)
    result = np.log1p(ratio) + ratio * second * (0.5 + (first + second) * slope)
    for shift in reversed(range(1, _SERIES_START)):
        result += n / (end + shift) / (a + shift)
    result += n / end / np.abs(a)
    result[(n == np.inf) & (a < np.inf)] = np.inf
    result[n == 0] = 0
    result[~((a >= 0) & (n >= 0))] = np.nan
    return result


def _continued_fraction(first: Array, term: Callable[..., tuple[Array, Array]], *arguments: Array) -> Array:
    """first + a_1 / (b_1 + a_2 / ...) by Lentz's method, where term(k, *arguments) is (a_k, b_k)."""
    result, active = first.copy(), np.arange(first.size)
    above, below = first, np.zeros_like(first)
    for k in range(1, _MOST_TERMS):
        numerator, denominator = term(k, *arguments)
        above, below = denominator + numerator / above, 1 / (denominator + numerator * below)
        result[active] *= above * below
        moving = np.abs(above * below - 1) > 3e-16
        if not moving.any():
            break
        if not moving.all():
            active, above, below = active[moving], above[moving], below[moving]
            arguments = tuple(argument[moving] for argument in arguments)
    return result


def _deviance(a: Array, excess: Array, x: Array, mean: Array) -> Array:
    """excess - a log(x / mean), where x / mean = 1 + excess / a. Near the mean, Loader's (2000) series."""
    ratio = x / mean
    logarithm = np.where((ratio > 1e-300) & (ratio < 1e300), np.log(ratio), np.log(x) - np.log(mean))
    v = excess / a / (2 + excess / a)
    series = v * (excess - a * v * v * _polynomial(v * v, tuple(2 / k for k in range(3, 33, 2))))
    return np.where(np.abs(v) < 0.3, series, excess - a * logarithm)


def _log_gamma_tail(a: Array, x: Array) -> Array:
    """log P(a, x) where x is well below a, and log Q(a, x) where it is well above."""

    def lower(a: Array, x: Array) -> Array:
        return _continued_fraction(a - x, lambda k, x, gap: (k * x, gap + k), x, a - x)

    def upper(a: Array, x: Array) -> Array:
        return _continued_fraction(x - a + 1, lambda k, a, gap: (k * (a - k), gap + 2 * k + 1), a, x - a)

    fraction = np.empty_like(a)
    _fill(fraction, x < a, lower, a, x)
    _fill(fraction, x >= a, upper, a, x)
    scale = 0.5 * np.log(a) - _HALF_LOG_TWO_PI - stirling_error(a)
    return scale - np.log(fraction) - _deviance(a, x - a, x, a)


def _log_incomplete_gamma(a: Array, x: Array, *, upper: bool) -> Array:
    from scipy.special import gammainc, gammaincc

    valid = (a >= 0) & (a < np.inf) & (x >= 0)
    interior = valid & (a > 0) & (x > 0) & (x < np.inf)
    # Beyond 4.5 standard deviations SciPy's series is cut short for large a, and further out it underflows.
    spread = 4 * np.sqrt(a)
    tail = interior & ((x - a > spread + 4) | (a - x > spread) | ((a > 0.01) & (x < 1e-5 * a)))
    result = np.where(((x == np.inf) | (a == 0)) == upper, -np.inf, 0.0)
    wanted, other = (gammaincc, gammainc) if upper else (gammainc, gammaincc)
    _fill(result, interior & ~tail, lambda a, x: np.log(wanted(a, x)), a, x)
    _fill(result, interior & ~tail & (result > -0.5), lambda a, x: np.log1p(-other(a, x)), a, x)
    _fill(result, tail, _log_gamma_tail, a, x)
    _fill(result, tail & ((x < a) == upper), lambda small: np.log1p(-np.exp(small)), result)
    result[~valid] = np.nan
    return result


@_elementwise
def log_gamma_lower(a: Array, x: Array) -> Array:
    """log P(a, x), the regularised lower incomplete gamma function. P is 1 where a is 0."""
    return _log_incomplete_gamma(a, x, upper=False)


@_elementwise
def log_gamma_upper(a: Array, x: Array) -> Array:
    """log Q(a, x), where Q = 1 - P."""
    return _log_incomplete_gamma(a, x, upper=True)


def _log_beta_tail(a: Array, b: Array, x: Array, y: Array) -> Array:
    """log I_x(a, b) for x well below the mean, by the fraction of DiDonato and Morris (1992)."""

    def term(k: int, a: Array, b: Array, x: Array, gap: Array) -> tuple[Array, Array]:
        odd = a + (2 * k - 1)
        common = k * ((b - k) * x / odd)
        numerator = (a + (k - 1)) / odd * ((a + b + (k - 1)) * x) * common
        return numerator, k + common + (a + k) / (odd + 2) * (gap + 1 + k * (2 - x))

    total, gap = a + b, a * y - b * x
    fraction = _continued_fraction(a / (a + 1) * (gap + 1), term, a, b, x, gap)
    scale = 0.5 * (np.log(a) + np.log(b) - np.log(total)) - _HALF_LOG_TWO_PI
    scale += stirling_error(total) - stirling_error(a) - stirling_error(b)
    return scale - np.log(fraction) - _deviance(a, -gap, x, a / total) - _deviance(b, gap, y, b / total)


def _log_beta_central(a: Array, b: Array, x: Array, y: Array) -> Array:
    """log I_x(a, b) by SciPy, from whichever of x and y is smaller and so carries more digits."""
    from scipy.special import betainc, betaincc

    mirrored = y < x
    point = np.where(mirrored, b, a), np.where(mirrored, a, b), np.minimum(x, y)
    tail = betainc(*point)
    nearly_one = tail > 0.95
    _fill(tail, nearly_one, betaincc, *point)
    return np.where(mirrored == nearly_one, np.log(tail), np.log1p(-tail))


def _log_beta_interior(a: Array, b: Array, x: Array, y: Array) -> Array:
    # Four standard deviations out, the fraction is quick and does not underflow as SciPy does.
    gap, spread = a * y - b * x, 4 * np.sqrt((a + b) * x * y) + 4
    lower = (gap > spread) | ((a > 0.01) & (b * x < 1e-5 * a) & (x < 1e-5))
    upper = (-gap > spread) | ((b > 0.01) & (a * y < 1e-5 * b) & (y < 1e-5))
    result = np.empty_like(a)
    _fill(result, ~(lower | upper), _log_beta_central, a, b, x, y)
    _fill(result, lower, _log_beta_tail, a, b, x, y)
    _fill(result, upper, lambda *mirror: np.log1p(-np.exp(_log_beta_tail(*mirror))), b, a, y, x)
    return result


@_elementwise
def log_beta_lower(a: Array, b: Array, x: Array, y: Array) -> Array:
    """log I_x(a, b), the regularised incomplete beta function, where y = 1 - x.

    The upper tail is log_beta_lower(b, a, y, x). A zero a or b puts all the mass at 0 or at 1.
    """
    valid = (a >= 0) & (b >= 0) & (a + b > 0) & (a + b < np.inf) & (x >= 0) & (y >= 0) & (x <= 1) & (y <= 1)
    result = np.where((a == 0) | (y == 0), 0.0, -np.inf)
    _fill(result, valid & (a > 0) & (b > 0) & (x > 0) & (y > 0), _log_beta_interior, a, b, x, y)
    result[~valid] = np.nan
    return result
