"""Random draws where NumPy's own fail for extreme parameters."""

from typing import Any

import numpy as np
from numpy.random import Generator

from conjugo.ir import Array, Shape

_HUGE_RATE = 1e10  # beyond this NumPy's acceptance test loses digits, and the error below is about 1 / rate


def log_gamma(generator: Generator, shape: Any, size: Shape) -> Array:
    """Logarithms of gamma draws, which do not underflow for a small shape."""
    return np.log(generator.standard_gamma(shape + 1, size)) - generator.standard_exponential(size) / shape


def dirichlet(generator: Generator, alpha: Array, size: Shape) -> Array:
    if (alpha.max(-1) >= 0.5).all():
        weights = generator.standard_gamma(alpha, size)
    else:
        logs = log_gamma(generator, alpha, size)
        weights = np.exp(logs - logs.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


def poisson(generator: Generator, rate: Any, size: Shape) -> Any:
    huge = np.asarray(rate > _HUGE_RATE)
    if not huge.any():
        return generator.poisson(rate, size)
    z = generator.standard_normal(size)
    skewed = np.round(rate * (1 + z / np.sqrt(rate)) + (z * z - 1) / 6)  # Cornish-Fisher
    return np.where(huge, skewed, generator.poisson(np.where(huge, 0, rate), size))


def categorical(generator: Generator, p: Array, size: Shape) -> Any:
    totals = np.cumsum(p, -1)
    uniform = generator.random(size) * totals[..., -1]
    if p.ndim == 1:
        return np.searchsorted(totals[:-1], uniform, side="right")
    chosen = np.zeros(size, dtype=np.intp)
    for total in np.moveaxis(totals[..., :-1], -1, 0):
        chosen += uniform >= total
    return chosen


def multinomial(generator: Generator, n: Array, p: Array, size: Shape) -> Any:
    return generator.multinomial(n.astype(np.int64), p / p.sum(-1, keepdims=True), size[:-1])
