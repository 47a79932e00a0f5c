"""Curvature from differences of the gradient, along axes that the function itself scales.

The *scale* of an axis is its length: the distance at which the function leaves its tangent by about one half.
At a regular maximum that is one standard deviation, and the curvature along it is 1. Where the function
levels off or has a ridge, the curvature is far less. None of this depends on units, and turning the axes
until they are conjugate keeps the digits that a nearly singular Hessian would lose.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conjugo.numerics.optimiser.ascent import EPSILON, Ascent, Point
from conjugo.numerics.optimiser.spread import Spread

_STEP = 1e-3  # of the scale
_LEAST_CURVATURE = 1e-8
_LONGEST_RIDGE = 1e10  # in scales of the coordinates; rounding hides the curvature of a longer one
_LONGEST_LOG, _LONGEST_PLAIN = 60.0, 1e30
_TURNS = 4
_STEEP = 300.0  # scales from the maximum


def _drop(point: Point) -> float:
    """One half, unless the value is so large that rounding would hide that."""
    return max(0.5, 1e-9 * abs(point.value))


def _length_scale(ascent: Ascent, point: Point, direction: np.ndarray, guess: float, longest: float) -> float:
    longest = min(longest, _LONGEST_LOG / ascent.log_length(direction))
    slope, drop = point.gradient @ direction, _drop(point)
    length, short, long = min(guess, longest), 0.0, math.inf
    for _ in range(40):
        sides = (
            ascent.at(point.position + side * direction).value - side * slope for side in (length, -length)
        )
        bend = max(abs(value - point.value) for value in sides) / drop
        if 0.1 < bend < 5 or (bend < 1 and length == longest):
            break
        short, long = (length, long) if bend < 1 else (short, length)
        if long < 1.1 * short:
            return short
        length = min(length * min(max(bend, 1e-12), 1e6) ** -0.5, longest)
        if short and long < math.inf and not 2 * short < length < long / 2:
            length = math.sqrt(short * long)
    return length


def _curvature(ascent: Ascent, point: Point, axes: np.ndarray, share: float) -> np.ndarray:
    """Minus the Hessian in the coordinates that `axes` span, by central differences."""
    changes, position = np.zeros_like(axes), point.position
    rounding = 64 * EPSILON * np.abs(position) + 1e-300
    for row, axis in enumerate(axes):
        length = min(max(share, 1 / (np.abs(axis) / rounding).max()), 1)
        step = (position + length * axis) - position
        above, below = ascent.at(position + step), ascent.at(position - step)
        if min(above.value, below.value) > -math.inf and step.any():
            largest = (np.abs(step) / rounding).argmax() if np.count_nonzero(axis) == 1 else None
            taken = length if largest is None else step[largest] / axis[largest]
            changes[row] = (below.gradient - above.gradient) / (2 * taken)
    matrix = changes @ axes.T
    return np.nan_to_num((matrix + matrix.T) / 2, posinf=0, neginf=0)


def _meets_boundary(ascent: Ascent, point: Point, axis: np.ndarray) -> bool:
    """Whether the function is still rising at a steady slope where it ceases to be finite."""
    slope = axis @ point.gradient
    ahead, behind = (ascent.at(point.position + side * np.sign(slope) * axis) for side in (2, -1))
    return ahead.value == -math.inf and abs(axis @ behind.gradient - slope) < 0.1 * abs(slope)


def _conjugate(matrix: np.ndarray, least: float) -> bool:
    sizes = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1e-300))
    clear = sizes > 3e-3
    scaled = (matrix / sizes / sizes[:, None])[np.ix_(clear, clear)]
    return bool(np.abs(np.linalg.eigvalsh(scaled)).min(initial=1) > least)


def _whitening(matrix: np.ndarray, axes: np.ndarray, floor: float) -> np.ndarray:
    sizes, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors / np.sqrt(np.maximum(np.abs(sizes), floor))).T @ axes)


@dataclass(frozen=True, eq=False)
class Axes:
    """The curvature `matrix` along the rows of `axes`. `flat` has the directions with no scale."""

    ascent: Ascent
    point: Point
    scales: np.ndarray  # of the coordinates
    axes: np.ndarray
    flat: np.ndarray
    matrix: np.ndarray

    @classmethod
    def measure(cls, ascent: Ascent, point: Point, last: "Axes | None") -> "Axes":
        units, drop = np.eye(len(point.position)), _drop(point)
        guesses = np.where(ascent.logs, 1, np.abs(point.position) + 1) if last is None else last.scales
        pairs = zip(units, guesses, strict=True)
        scales = np.array(
            [_length_scale(ascent, point, unit, guess, _LONGEST_PLAIN) for unit, guess in pairs]
        )
        live = (scales < _LONGEST_PLAIN) | (np.abs(point.gradient) * _LONGEST_PLAIN > 1)
        axes, flat = (units * scales)[live], units[~live]
        matrix = _curvature(ascent, point, axes, _STEP)
        best, ridged = ascent.best, False
        # On a steep slope, the first steps need no long axes, and rounding would send them along any ridge.
        steep = np.linalg.norm(axes @ point.gradient) > _STEEP * drop
        for turn in range(0 if steep else _TURNS):
            if _conjugate(matrix / drop, 0.05 if turn else 1e-3):
                break
            scaled = _whitening(matrix, axes, _LEAST_CURVATURE * drop)[:, live] / scales[live]
            _, sizes, turned = np.linalg.svd(scaled, full_matrices=False)
            axes = (turned * scales[live]) @ units[live]
            pairs = zip(axes, sizes * math.sqrt(2 * drop), strict=True)
            lengths = np.array(
                [_length_scale(ascent, point, axis, size, _LONGEST_RIDGE) for axis, size in pairs]
            )
            endless, ridged = lengths >= _LONGEST_RIDGE, ridged or lengths.max() > 1e4
            axes = axes * lengths[:, None]
            axes, flat = axes[~endless], np.vstack([flat, axes[endless]])
            matrix = _curvature(ascent, point, axes, _STEP)
        ascent.best = best if ridged else ascent.best  # far along a ridge, only rounding makes a point higher
        return cls(ascent, point, scales, axes, flat, matrix)

    @property
    def steps(self) -> int:
        """How many steps are worth taking before measuring again."""
        return 10 + 2 * len(self.axes)

    @cached_property
    def _whitened(self) -> np.ndarray:
        """Damped while the gradient is large, or its errors would set off a walk along every ridge."""
        drop = _drop(self.point)
        steepness = np.linalg.norm(self.axes @ self.point.gradient) / drop
        return _whitening(self.matrix, self.axes, drop * min(max(0.1 * steepness, _LEAST_CURVATURE), 1e-3))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return np.asarray(self._whitened @ gradient @ self._whitened)

    def polish(self, gradient: np.ndarray) -> np.ndarray:
        """The Newton step along the axes whose maximum is near."""
        near = np.abs(self.axes @ gradient) < 1e-2 * np.diag(self.matrix)
        whitened = _whitening(self.matrix[np.ix_(near, near)], self.axes[near], _LEAST_CURVATURE)
        return np.asarray(whitened @ gradient @ whitened)

    def examine(self, point: Point) -> tuple[Spread, bool]:
        """The spread at a point near this one, and whether that point is a smooth maximum."""
        fine, coarse = (_curvature(self.ascent, point, self.axes, share * _STEP) for share in (2, 4))
        matrix, own = (4 * fine - coarse) / 3, np.diag(fine)  # Richardson's extrapolation
        steady = (np.abs(own - np.diag(coarse)) < 0.05 * own) & (own > 10 * _LEAST_CURVATURE)
        slopes = np.abs(self.axes @ point.gradient)
        regular = steady & (slopes < 4e-3 * own)
        smooth = bool((np.maximum(np.abs(own), slopes)[~regular] < 1e-2 * _drop(point)).all())
        smooth = smooth and not any(_meets_boundary(self.ascent, point, axis) for axis in self.axes[~regular])
        sizes, vectors = np.linalg.eigh(matrix[np.ix_(regular, regular)])
        if not (sizes > 0).all():
            return Spread.dense(np.full((1, len(point.position)), np.nan)), False
        roots = (vectors / np.sqrt(sizes)).T
        shared = roots @ self.axes[regular]
        weak = self.axes[~regular] - matrix[np.ix_(~regular, regular)] @ roots.T @ shared
        if len(shared) < len(point.position):
            return Spread.dense(shared, np.vstack([weak, self.flat])), smooth
        volume = np.linalg.slogdet(self.axes / self.scales)[1] + np.log(self.scales / np.sqrt(sizes)).sum()
        return Spread.dense(shared, log_volume=float(volume)), smooth
