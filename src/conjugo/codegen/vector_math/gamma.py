"""The log-gamma function and its relatives as vector code, for arguments that are not negative.

Below SERIES_START they are rational functions with their roots factored out; above, asymptotic series. Both
ranges are computed in every lane, and share one logarithm and one division.
"""

import math

from conjugo.codegen.builder import Value
from conjugo.codegen.vector_math import coefficients
from conjugo.codegen.vector_math.coefficients import SERIES_START
from conjugo.codegen.vector_math.elementary import at_most, log, log1p, log_normal, log_positive
from conjugo.codegen.vector_math.polynomials import divided_difference, fraction, horner

_HALF_LOG_TWO_PI = 0.9189385332046728


def _lgamma_rest(x: Value, large: Value) -> Value:
    """Stirling's error where `large` holds; elsewhere lgamma(x), or lgamma(1 + x) below 1."""
    t = x - (x < 1).select(0, 1)
    numerator, denominator = fraction(t, coefficients.LGAMMA)
    ratio = large.select(1, numerator) / large.select(x, denominator)
    return ratio * large.select(horner(ratio * ratio, coefficients.STIRLING_SERIES), t * (t - 1))


def _lgamma_from(x: Value, large: Value, logarithm: Value, rest: Value) -> Value:
    stirling = (x - 0.5).multiply_add(logarithm - 1, rest + (_HALF_LOG_TWO_PI - 0.5))
    return large.select(stirling, rest - (x < 1).select(logarithm, 0))


def lgamma(x: Value) -> Value:
    large = x >= SERIES_START
    logarithm = log_positive(x, x.equals(0).select(-math.inf, -0.0))
    return _lgamma_from(x, large, logarithm, _lgamma_rest(x, large))


def _on_domain(a: Value, n: Value, result: Value) -> Value:
    """`result` for a >= 0 and n > 0, with 0 where n is 0 and NaN outside."""
    return ((a >= 0) & (n >= 0)).select(n.equals(0).select(0, result), math.nan)


def log_rising(a: Value, n: Value) -> Value:
    end = a + n
    large, end_large = a >= SERIES_START, end >= SERIES_START
    rest, end_rest = _lgamma_rest(a, large), _lgamma_rest(end, end_large)
    end_logarithm = log_positive(end, a.like(-0.0))
    # One logarithm serves as log1p(n / a) for large a and as log(a) for small.
    ratio = n / a
    growth = ratio + 1
    lost = (ratio - (growth - 1)) / growth
    edge = a.equals(0).select(-math.inf, 0)
    logarithm = log_positive(large.select(growth, a), large.select(lost, edge))
    series = (a - 0.5).multiply_add(logarithm, n.multiply_add(end_logarithm - 1, end_rest - rest))
    direct = _lgamma_from(end, end_large, end_logarithm, end_rest) - (rest - (a < 1).select(logarithm, 0))
    return _on_domain(a, n, (end < math.inf).select(large.select(series, direct), end))


def stirling_error(x: Value) -> Value:
    # Below 1, s(x) = s(x + 1) + (x + 1/2) log(1 + 1 / x) - 1.
    small = x < 1
    inverse = 1 / small.select(x + 1, x)
    numerator, denominator = fraction(inverse, coefficients.STIRLING_ERROR)
    step = (x + 0.5).multiply_add(log1p(x) - log(x), -1)
    return inverse.multiply_add(numerator / denominator, small.select(step, 0))


def digamma(x: Value) -> Value:
    large = x >= SERIES_START
    numerator, denominator = fraction(x, coefficients.DIGAMMA)
    high, low = coefficients.DIGAMMA_ROOT
    ratio = large.select(1, numerator * (x - high - low)) / large.select(x, denominator * x)
    series = ratio * ratio.multiply_add(horner(ratio * ratio, coefficients.DIGAMMA_SERIES), 0.5)
    return large.select(log_normal(x, (x < math.inf).select(-series, x)), ratio)


def _shift_terms(a: Value, n: Value) -> Value:
    """The sum of 1 / (a + j) - 1 / (a + n + j) for j from 1 to SERIES_START - 1, with one division."""
    # The limits keep the products finite. Beyond them the sum is negligible, or no longer depends on n.
    n = at_most(n, 1e35)
    both = a + a + n
    product = a * (a + n)
    factors = [both.multiply_add(shift, product + shift * shift) for shift in range(1, SERIES_START)]
    numerator, denominator = factors[0] + factors[1], factors[0] * factors[1]
    for factor in factors[2:]:
        numerator, denominator = numerator.multiply_add(factor, denominator), denominator * factor
    return (a < 1e18).select(n * (numerator / denominator), 0)


def digamma_difference(a: Value, n: Value) -> Value:
    # digamma(x + 1) = digamma(x) + 1 / x moves a to where the series holds; every term stays positive.
    end = a + n
    first, second = 1 / (a + SERIES_START), 1 / (end + SERIES_START)
    ratio = n * first
    slope = divided_difference(first * first, second * second, coefficients.DIGAMMA_SERIES)
    steps = _shift_terms(a, n) + n / end / abs(a)
    growth = ratio + 1
    lost = (ratio - (growth - 1)) * (second * (a + SERIES_START))  # the second factor is 1 / growth
    rest = (ratio * second).multiply_add((first + second).multiply_add(slope, 0.5), steps)
    finite = log_normal(growth, rest + (a < math.inf).select(lost, 0))
    return _on_domain(a, n, (n < math.inf).select(finite, ratio))


def trigamma(x: Value) -> Value:
    inverse = 1 / (x + SERIES_START)
    square = inverse * inverse
    series = inverse.multiply_add(horner(square, coefficients.TRIGAMMA_SERIES), 0.5)
    total = square.multiply_add(series, inverse)
    for shift in reversed(range(SERIES_START)):
        term = 1 / (x + shift)
        total = term.multiply_add(term, total)
    return total
