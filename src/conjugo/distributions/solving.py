"""Bisection and quadrature over whole arrays at once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conjugo.ir import Array, Shape

_LOG_FURTHEST = -600.0  # the last tail probability at which an integrand is evaluated


def _rank(x: Array) -> Any:
    """The place of each float among all floats, so that 64 halvings reach any of them."""
    bits = np.abs(x).view(np.int64)
    return np.where(x < 0, -bits, bits)


def _halfway(low: Array, high: Array) -> Array:
    left, right = _rank(low), _rank(high)
    middle = (left >> 1) + (right >> 1) + (left & right & 1)
    return np.copysign(np.abs(middle).view(np.float64), middle)


def first_true(test: Callable[[Array], Any], low: Any, high: Any, *, whole: bool = False) -> Array:
    """The smallest float, or whole number, from low to high that passes a monotone test; else high."""
    low, high = np.broadcast_arrays(np.asarray(low, dtype=np.float64), np.asarray(high, dtype=np.float64))
    high = np.where(test(low), low, high)
    while True:
        middle = _halfway(low, high)
        if whole:
            middle = np.floor(np.where(high - low < 2.0**40, low + (high - low) / 2, middle))
            middle = np.where(middle <= low, low + 1, middle)
        active = (low < middle) & (middle < high)
        if not active.any():
            return high + 0.0
        passed = test(middle)
        low, high = np.where(active & ~passed, middle, low), np.where(active & passed, middle, high)


def integrate_quantiles(function: Callable[[Array, Array], Array], batch_shape: Shape) -> Array:
    """The integral over u in (0, 1) of function(log u, log(1 - u)), by the tanh-sinh rule.

    Beyond u = exp(-600) the integrand is continued as a power of u, which also shows when it diverges.
    """
    step = 1 / 24
    times = (np.arange(18 / step) + 0.5) * step
    odds = math.pi * np.sinh(times).reshape(-1, *(1,) * len(batch_shape))
    near, far = -np.logaddexp(0, odds), -np.logaddexp(0, -odds)
    log_weights = near + far + np.log(step * np.hypot(math.pi, odds))
    count = int((near > _LOG_FURTHEST).sum())
    total = np.zeros(batch_shape)
    for values in (function(near[:count], far[:count]), function(far[:count], near[:count])):
        last, before = np.log(np.abs(values[-1])), np.log(np.abs(values[-2]))
        power = np.nan_to_num((last - before) / (near[count - 2] - near[count - 1]), posinf=0, neginf=0)
        beyond = np.exp(log_weights[count:] + last + power * (near[count - 1] - near[count:])).sum(0)
        beyond = np.sign(values[-1]) * np.where(power > 1 - 1e-6, math.inf, beyond)
        total = total + (np.exp(log_weights[:count]) * values).sum(0) + beyond
    return total
