"""Logarithms of the regularised incomplete gamma and beta functions, for one point at a time.

Each computes the smaller tail, so the other follows without cancellation. Every loop is bounded, because the
spare lanes of a vector can hold anything.
"""

import math

from conjugo.native.export import export, kernel

_HALF_LOG_TWO_PI = 0.9189385332046728
_SERIES_START = 10.0
# B_2k / (2k (2k - 1)), highest power first.
_STIRLING = (-3617 / 122400, 1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
# Near the mean a fraction needs about 14 a^(1/3) terms, so large parameters use asymptotic forms there.
_TEMME_START = 1e4
_EDGEWORTH_START = 1e10
_MOST_TERMS = 50_000
# Temme's c_0, c_1 and c_2 as series in eta, highest power first.
_TEMME = (
    (-571 / 261273600, 1 / 25515, -139 / 777600, 1 / 2835, 1 / 864, -2 / 135, 1 / 12, -1 / 3),
    (0.0, 0.0, 0.0, 1 / 4860, -77 / 77760, 1 / 378, -1 / 288, -1 / 540),
    (0.0, 0.0, 0.0, 0.0, 0.0, 1 / 1296, -139 / 51840, 25 / 6048),
)


@kernel
def _horner(x: float, coefficients: tuple[float, ...]) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@kernel
def _complement(logarithm: float) -> float:
    """log(1 - exp(logarithm))."""
    return math.log(-math.expm1(logarithm)) if logarithm > -0.7 else math.log1p(-math.exp(logarithm))


@kernel
def _stirling_error(x: float) -> float:
    if x >= _SERIES_START:
        return _horner(1 / (x * x), _STIRLING) / x
    return math.lgamma(x) - (x - 0.5) * math.log(x) + x - _HALF_LOG_TWO_PI


@kernel
def _log_rising(a: float, n: float) -> float:
    """lgamma(a + n) - lgamma(a) for n < 1, with an error in proportion to n."""
    total = 0.0
    while a < _SERIES_START:
        total -= math.log1p(n / a) if a > 1e-300 else math.log(a + n) - math.log(a)
        a += 1
    first, second = 1 / a, 1 / (a + n)
    value = slope = 0.0  # Stirling's series is p(1 / x^2) / x; these are p and its divided difference
    for coefficient in _STIRLING:
        slope = slope * second * second + value
        value = value * first * first + coefficient
    difference = -n * first * second * (value + second * (first + second) * slope)
    return total + (a - 0.5) * math.log1p(n * first) + n * (math.log(a + n) - 1) + difference


@kernel
def _deviance(a: float, excess: float, x: float, mean: float) -> float:
    """excess - a log(x / mean), where x / mean = 1 + excess / a. Near the mean, Loader's (2000) series."""
    v = excess / a / (2 + excess / a)
    if abs(v) < 0.3:
        series = 0.0
        for k in range(15):
            series = (series + 2 / (31 - 2 * k)) * v * v
        return v * (excess - a * series)
    ratio = x / mean
    return excess - a * (math.log(ratio) if 1e-300 < ratio < 1e300 else math.log(x) - math.log(mean))


@kernel
def _log_power_series(a: float, x: float, slope: float) -> float:
    """log(1 + a * sum over k of t_k / (a + k)), where t_k = t_(k-1) (slope k - x) / k and t_0 = 1."""
    total, term = 0.0, 1.0
    for k in range(1, 200):
        term *= slope - x / k
        total += term / (a + k)
        if abs(term) <= 1e-17 * abs(total):
            break
    return math.log1p(a * total)


@kernel
def _gamma_fraction(a: float, x: float) -> float:
    """x^a exp(-x) / Gamma(a), divided by P(a, x) below the mean and by Q(a, x) above it."""
    result = a - x if x < a else x - a + 1
    above, below = result, 0.0
    for k in range(1, _MOST_TERMS):
        numerator = k * x if x < a else k * (a - k)
        denominator = a - x + k if x < a else x - a + (2 * k + 1)
        above, below = denominator + numerator / above, 1 / (denominator + numerator * below)
        result *= above * below
        if not abs(above * below - 1) > 3e-16:
            break
    return result


@kernel
def _log_gamma_tail(a: float, x: float) -> float:
    """log P(a, x) below the mean, and log Q(a, x) from there on."""
    deviance = _deviance(a, x - a, x, a)
    if a > _TEMME_START and deviance < 8:
        # Temme (1979), "The asymptotic expansion of the incomplete gamma functions".
        sign = -1.0 if x < a else 1.0
        eta = sign * math.sqrt(2 * deviance / a)
        series = _horner(eta, _TEMME[0]) + (_horner(eta, _TEMME[1]) + _horner(eta, _TEMME[2]) / a) / a
        correction = sign * series * math.exp(-deviance - _HALF_LOG_TWO_PI) / math.sqrt(a)
        return math.log(0.5 * math.erfc(math.sqrt(deviance)) + correction)
    scale = 0.5 * math.log(a) - _HALF_LOG_TWO_PI - _stirling_error(a)
    return scale - math.log(_gamma_fraction(a, x)) - deviance


@kernel
def _log_gamma(a: float, x: float, upper: bool) -> float:
    if not (0 <= a < math.inf and x >= 0):
        return math.nan
    if a == 0 or x == 0 or x == math.inf:
        return -math.inf if (a == 0 or x == math.inf) == upper else 0.0
    if a < 1 and x < 1:
        tail, is_upper = a * math.log(x) - _log_rising(1.0, a) + _log_power_series(a, x, 0.0), False
    else:
        tail, is_upper = _log_gamma_tail(a, x), x >= a
    return tail if is_upper == upper else _complement(tail)


@export("float64", "float64", "float64")
def log_gamma_lower(a: float, x: float) -> float:
    return _log_gamma(a, x, False)


@export("float64", "float64", "float64")
def log_gamma_upper(a: float, x: float) -> float:
    return _log_gamma(a, x, True)


@kernel
def _beta_fraction(a: float, b: float, x: float, gap: float) -> float:
    """x^a y^b / B(a, b) / I_x(a, b), by the fraction of DiDonato and Morris (1992)."""
    result = a / (a + 1) * (gap + 1)
    above, below = result, 0.0
    for k in range(1, _MOST_TERMS):
        odd = a + (2 * k - 1)
        common = k * ((b - k) * x / odd)
        numerator = (a + (k - 1)) / odd * ((a + b + (k - 1)) * x) * common
        denominator = k + common + (a + k) / (odd + 2) * (gap + 1 + k * (2 - x))
        above, below = denominator + numerator / above, 1 / (denominator + numerator * below)
        result *= above * below
        if not abs(above * below - 1) > 3e-16:
            break
    return result


@kernel
def _log_beta_tail(a: float, b: float, x: float, y: float) -> float:
    """log I_x(a, b) for x up to (a + 1) / (a + b + 2)."""
    total, gap = a + b, a * y - b * x
    if a < 1:
        leading = a * math.log(x) + _log_rising(b, a) - _log_rising(1.0, a)
        return leading + _log_power_series(a, b * x, x)
    spread = math.sqrt(a / total * b)
    if a > _EDGEWORTH_START and b > _EDGEWORTH_START and gap < spread:
        z, skewness = -gap / spread, 2 * (b - a) / total / spread
        correction = math.exp(-0.5 * z * z - _HALF_LOG_TWO_PI) * skewness * (z * z - 1) / 6
        return math.log(0.5 * math.erfc(-z * math.sqrt(0.5)) - correction)
    scale = math.log(spread) - _HALF_LOG_TWO_PI
    scale += _stirling_error(total) - _stirling_error(a) - _stirling_error(b)
    deviance = _deviance(a, -gap, x, a / total) + _deviance(b, gap, y, b / total)
    return scale - math.log(_beta_fraction(a, b, x, gap)) - deviance


@export("float64", "float64", "float64", "float64", "float64")
def log_beta_lower(a: float, b: float, x: float, y: float) -> float:
    if not (a >= 0 and b >= 0 and 0 < a + b < math.inf and 0 <= x <= 1 and 0 <= y <= 1):
        return math.nan
    if a == 0 or y == 0:
        return 0.0
    if b == 0 or x == 0:
        return -math.inf
    if (a + 1) * y >= (b + 1) * x:
        return _log_beta_tail(a, b, x, y)
    return _complement(_log_beta_tail(b, a, y, x))
