"""Bisection over whole arrays at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conjugo.ir import Array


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
