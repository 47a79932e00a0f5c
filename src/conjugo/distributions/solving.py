"""Bisection and quadrature over whole arrays at once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conjugo.ir import Array, Shape

_BLOCK = 1 << 18
_LOG_FURTHEST = -600.0  # the last tail probability at which an integrand is evaluated


def _rank(x: Array) -> Any:
    """The place of each float among all floats, so that 64 halvings reach any of them."""
    bits = np.abs(x).view(np.int64)
    return np.where(x < 0, -bits, bits)


def _halfway(low: Array, high: Array) -> Array:
    left, right = _rank(low), _rank(high)
    middle = (left >> 1) + (right >> 1) + (left & right & 1)
    return np.copysign(np.abs(middle).view(np.float64), middle)


def _refined(points: Array, whole: bool) -> Array:
    """Sorted points along the first axis, with one more put between each pair of neighbours."""
    low, high = points[:-1], points[1:]
    middle = _halfway(low, high)
    if whole:
        middle = np.floor(np.where(high - low < 2.0**40, low + (high - low) / 2, middle))
        middle = np.minimum(np.maximum(middle, low + 1), high)
    merged = np.empty((2 * len(points) - 1, *points.shape[1:]))
    merged[::2], merged[1::2] = points, middle
    return merged


def first_true(test: Callable[[Array], Any], low: Any, high: Any, *, whole: bool = False) -> Array:
    """The smallest float, or whole number, from low to high that passes a monotone test; else high.

    A call costs about the same for a few hundred points as for one, so small problems try many at once.
    """
    ends = np.array(np.broadcast_arrays(low, high), dtype=np.float64)
    ends[1] = np.where(test(ends[0]), ends[0], ends[1])
    halvings = max(1, 8 - ends[0].size.bit_length())
    while True:
        points = ends
        for _ in range(halvings):
            points = _refined(points, whole)
        inner = points[1:-1]
        if not ((ends[0] < inner) & (inner < ends[1])).any():
            return ends[1] + 0.0
        failures = np.logical_and.accumulate(~test(inner) & (inner < ends[1]), 0).sum(0)
        ends = np.take_along_axis(points, np.array([failures, failures + 1]), 0)


def blocks(count: int, shape: Shape) -> list[slice]:
    """Runs of rows, each of this shape, short enough to keep memory in bounds."""
    step = max(1, _BLOCK // max(math.prod(shape), 1))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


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
    for below, above in ((near, far), (far, near)):
        for rows in blocks(count, batch_shape):
            total = total + (np.exp(log_weights[rows]) * function(below[rows], above[rows])).sum(0)
        previous, final = function(below[count - 2 : count], above[count - 2 : count])
        growth = np.log(np.abs(final / previous)) / (near[count - 2] - near[count - 1])
        power = np.nan_to_num(growth, posinf=0, neginf=0)
        exponents = zip(log_weights[count:], near[count - 1] - near[count:], strict=True)
        beyond = sum(np.exp(weight + np.log(np.abs(final)) + power * gap) for weight, gap in exponents)
        total = total + np.sign(final) * np.where(power > 1 - 1e-6, math.inf, beyond)
    return total
