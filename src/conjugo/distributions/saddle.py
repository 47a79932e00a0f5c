"""Log densities that keep their digits for huge parameters, by Loader's (2000) saddle-point form.

Writing a density as Stirling errors and deviances leaves no large terms to cancel.
"""

from typing import Any

import numpy as np

from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.ir import Array
from conjugo.ir.special import stirling_error

_SERIES = [2 / k for k in range(19, 1, -2)]


def _deviance(count: Any, mean: Any) -> Array:
    """count log(count / mean) + mean - count."""
    gap = count - mean
    ratio = gap / (count + mean)
    series = ratio * (gap + count * ratio**2 * np.polyval(_SERIES, ratio**2))
    quotient = count / mean
    logarithm = np.where(
        (quotient > 1e-300) & (quotient < 1e300), np.log(quotient), np.log(count) - np.log(mean)
    )
    return np.where(np.abs(ratio) < 0.1, series, count * logarithm - gap)


def log_poisson(count: Any, rate: Any) -> Array:
    """log(rate^count exp(-rate) / count!), for any real count of at least 0."""
    inner = -stirling_error(count) - _deviance(count, rate) - 0.5 * np.log(count) - HALF_LOG_TWO_PI
    return np.where(count == 0, -rate, inner)


def log_binomial(successes: Any, failures: Any, p: Any, q: Any) -> Array:
    """The binomial log mass for real counts, where q = 1 - p."""
    total = successes + failures
    inner = log_poisson(successes, total * p) + log_poisson(failures, total * q) - log_poisson(total, total)
    log_p, log_q = np.where(q < 0.5, np.log1p(-q), np.log(p)), np.where(p < 0.5, np.log1p(-p), np.log(q))
    one_sided = np.where(total == 0, 0, total * np.where(failures == 0, log_p, log_q))
    return np.where((successes == 0) | (failures == 0), one_sided, inner)


def log_beta_kernel(a: Any, b: Any, x: Any, y: Any) -> Array:
    """log(x^a y^b / B(a, b)), where y = 1 - x."""
    return log_binomial(a, b, x, y) + np.log(a) + np.log(b) - np.log(a + b)


def log_gamma_kernel(shape: Any, x: Any) -> Array:
    """log(x^shape exp(-x) / Gamma(shape))."""
    return log_poisson(shape, x) + np.log(shape)


def log_multinomial(counts: Any, p: Any) -> Array:
    """The multinomial log mass for real counts along the last axis."""
    total = counts.sum(-1)
    return log_poisson(counts, total[..., None] * p).sum(-1) - log_poisson(total, total)


def log_dirichlet_kernel(alpha: Any, x: Any) -> Array:
    """log(prod(x^alpha) / B(alpha))."""
    return log_multinomial(alpha, x) + np.log(alpha).sum(-1) - np.log(alpha.sum(-1))
