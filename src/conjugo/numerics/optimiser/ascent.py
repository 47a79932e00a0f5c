"""A function being climbed, and quasi-Newton steps on it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]
Solver = Callable[[np.ndarray], np.ndarray]

EPSILON = float(np.finfo(float).eps)
_LONGEST_LOG_STEP = 3.0  # a longer one can land where a scale is so small that it no longer matters
_LOG_LIMIT, _PLAIN_LIMIT = 100.0, 1e100
_MEMORY = 12


class Point(NamedTuple):
    position: np.ndarray
    value: float
    gradient: np.ndarray

    @property
    def tolerance(self) -> float:
        """A gain too small to matter, or to be told from rounding."""
        return 1e-11 + 16 * EPSILON * abs(self.value)


class Ascent:
    """`logs` flags the coordinates that are logarithms or logits, which have no units."""

    def __init__(self, function: Function, logs: np.ndarray) -> None:
        self.function, self.logs = function, logs
        self.best: Point | None = None
        self.path: list[Point] = []

    def at(self, position: np.ndarray) -> Point:
        """The value is -inf wherever it or the gradient is not finite."""
        value, gradient = self.function(position)
        point = Point(position, value if math.isfinite(value + gradient.sum()) else -math.inf, gradient)
        if self.best is None or point.value > self.best.value:
            self.best = point
        return point

    def visit(self, point: Point) -> Point:
        """Add a point to the path, and return it."""
        self.path.append(point)
        return point

    def log_length(self, direction: np.ndarray) -> float:
        return float(np.abs(direction).max(where=self.logs, initial=1e-300))

    def runaway(self, point: Point) -> np.ndarray:
        """The coordinates that are absurdly far out and still gaining."""
        far = np.abs(point.position) > np.where(self.logs, _LOG_LIMIT, _PLAIN_LIMIT)
        return np.asarray(far & (point.gradient * point.position > 0.1))

    def search(self, point: Point, direction: np.ndarray) -> Point | None:
        """A point along a rising direction that gains a fair part of what the slope promises."""
        slope, longest = point.gradient @ direction, _LONGEST_LOG_STEP / self.log_length(direction)
        length = min(1.0, longest)
        found = self.at(point.position + length * direction)
        while found.value - point.value < 1e-4 * length * slope:
            shortfall = 1 - (found.value - point.value) / (length * slope)
            length *= min(max(0.5 / shortfall, 0.1), 0.5)
            if length * slope < 0.1 * point.tolerance:
                return None
            found = self.at(point.position + length * direction)
        while length < min(longest, 1e30):
            if found.gradient @ direction < slope * (0.3 if found.value > point.value + 1 else 0.9):
                break
            length = min(3 * length, longest)
            if (further := self.at(point.position + length * direction)).value <= found.value:
                break
            found = further
        return found

    def quasi_newton(self, point: Point, solve: Solver, steps: int) -> Point:
        """Limited-memory BFGS (Nocedal 1980), with `solve` as the first guess at the inverse curvature."""
        pairs: list[tuple[np.ndarray, np.ndarray, float]] = []
        for _ in range(steps):
            direction = _two_loops(point.gradient, pairs[-_MEMORY:], solve)
            promising = point.tolerance < point.gradient @ direction < math.inf
            if not promising or (found := self.search(point, direction)) is None:
                break
            step, change = found.position - point.position, point.gradient - found.gradient
            if (bend := step @ change) > 1e-3 * (point.gradient @ step):
                pairs.append((step, change, bend))
            point = self.visit(found)
            if self.runaway(point).any():
                break
        return point


def _two_loops(
    gradient: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray, float]], solve: Solver
) -> np.ndarray:
    shares = []
    for step, change, bend in reversed(pairs):
        shares.append(step @ gradient / bend)
        gradient = gradient - shares[-1] * change
    direction = solve(gradient)
    for (step, change, bend), share in zip(pairs, reversed(shares), strict=True):
        direction = direction + (share - change @ direction / bend) * step
    return direction
