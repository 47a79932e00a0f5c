"""Random draws as expressions, for quantities that are generated after a fit. They are never compiled.

A draw is a function of a key and a counter (Salmon, Moraes, Dror and Shaw, 2011). So it is the same whenever
and in whatever batches it is evaluated, and two quantities that share a draw agree.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir.bounds import Bounds
from conjugo.ir.elementwise import Elementwise
from conjugo.ir.expr import Array, Expr
from conjugo.ir.operation import Lowering
from conjugo.ir.special import _elementwise

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mixed(bits: Any) -> Any:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _uniform(key: Any, counter: Any) -> Array:
    """A number strictly between 0 and 1."""
    with np.errstate(all="ignore"):
        start = _mixed(np.asarray(key, dtype=np.float64).view(np.uint64) + _GOLDEN)
        bits = _mixed(start + np.asarray(counter).astype(np.uint64) * _GOLDEN)
    return np.asarray(((bits >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52)


def _normal(chance: Array) -> Any:
    from scipy.special import ndtri

    return ndtri(chance)


def _gamma(chance: Array, shape: Array) -> Any:
    from scipy.special import gammaincinv

    return gammaincinv(shape, chance)


def _count(chance: Array, moments: list[Array], most: Array, cdf: Callable[[Array, Any], Array]) -> Array:
    """The least count whose `cdf` reaches the chance, by steps from the Cornish-Fisher approximation."""
    mean, variance, skew = moments
    z = _normal(chance)
    counts = np.clip(np.round(mean + np.sqrt(variance) * z + skew * (z * z - 1) / 6), 0, most)
    exact = np.flatnonzero(
        variance < 1e9
    )  # beyond this the approximation is right to a small part of a count
    rows = exact
    while len(rows := rows[(counts[rows] < most[rows]) & (cdf(counts[rows], rows) < chance[rows])]):
        counts[rows] += 1
    rows = exact
    while len(rows := rows[(counts[rows] > 0) & (cdf(counts[rows] - 1, rows) >= chance[rows])]):
        counts[rows] -= 1
    return counts


@_elementwise
def _poisson(chance: Array, rate: Array) -> Array:
    from scipy.special import pdtr

    moments = [rate, rate, np.ones_like(rate)]
    return _count(chance, moments, np.full_like(rate, 2.0**53), lambda k, rows: pdtr(k, rate[rows]))


@_elementwise
def _binomial(chance: Array, n: Array, p: Array) -> Array:
    from scipy.special import betainc

    def cdf(k: Array, rows: Any) -> Any:
        return betainc(n[rows] - k, k + 1, 1 - p[rows])

    return _count(chance, [n * p, n * p * (1 - p), 1 - 2 * p], np.minimum(n, 2.0**53), cdf)


def _not_compiled(_lowering: Lowering, expr: Expr) -> Expr:
    raise ConjugoError(f"{expr!r} is a random draw, so it cannot be part of a density.")


def _variate(name: str, function: Callable[..., Any], arguments: int, bounds: Bounds) -> Elementwise:
    return Elementwise(name, function, [None] * arguments, lower=_not_compiled, bounds=lambda *_: bounds)


uniform = _variate("random_uniform", _uniform, 2, Bounds(0, 1))
# These are quantile functions, of a uniform draw and then the family's parameters.
normal = _variate("random_normal", _normal, 1, Bounds())
gamma = _variate("random_gamma", _gamma, 2, Bounds(0))
poisson = _variate("random_poisson", _poisson, 2, Bounds(0, integer=True))
binomial = _variate("random_binomial", _binomial, 3, Bounds(0, integer=True))
