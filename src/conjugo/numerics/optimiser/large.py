"""Newton steps in many dimensions, from exact second derivatives."""

from dataclasses import replace

import numpy as np

from conjugo.numerics.optimiser.arrow import Hessian
from conjugo.numerics.optimiser.ascent import Point
from conjugo.numerics.optimiser.spread import Spread

_MOST_PRODUCTS = 1000  # for one step


class Blocked:
    """Where the Hessian is an arrow."""

    steps = 3

    def __init__(self, hessian: Hessian, point: Point) -> None:
        self._arrow_at, self.arrow = hessian.arrow, hessian.arrow(point.position)
        self.solve = self.polish = self.arrow.solve
        self.scales = 1 / np.sqrt(np.abs(self.arrow.diagonal) + 1e-300)

    def examine(self, point: Point) -> tuple[Spread, bool]:
        """A coordinate whose curvature would fade with a few more steps is on its way to infinity."""
        arrow = self._arrow_at(point.position)
        step, spread = arrow.solve(point.gradient), arrow.spread()
        smooth = abs(step @ point.gradient) < 1e-5
        fading = np.abs(self._arrow_at(point.position + 3 * step).diagonal) < 0.5 * np.abs(arrow.diagonal)
        if not fading.any():
            return spread, smooth and min(arrow.blocks.signs.min(), arrow.rest.signs.min(initial=0)) >= 0
        flat = np.vstack([spread.flat * ~fading, 20 * step * fading])
        return replace(
            spread, shared=spread.shared * ~fading, local=spread.local * ~fading, flat=flat
        ), smooth


class Unstructured:
    """Where it is too large to factorise: conjugate gradients, with coordinates scaled to like curvature."""

    steps = 1

    def __init__(self, hessian: Hessian, point: Point) -> None:
        self._times = lambda vector: hessian.times(point.position, vector)
        self.scales, generator = np.ones(len(point.position)), np.random.default_rng(0)
        for _ in range(6):  # stochastic equilibration (Bradley and Murray 2011)
            probes = generator.choice([-1.0, 1.0], (4, len(self.scales))) * self.scales
            sizes = np.mean([(self.scales * self._times(probe)) ** 2 for probe in probes], axis=0)
            self.scales /= np.where(sizes > 0, sizes, 1) ** 0.25
        self.polish = self.solve

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        residual = gradient * self.scales
        step, direction, size = np.zeros_like(residual), residual, residual @ residual
        enough = size * min(1e-2, max(size, 1e-16))
        for _ in range(_MOST_PRODUCTS):
            product = self.scales * self._times(self.scales * direction)
            if not (bend := direction @ product) > 0:
                return np.asarray((step if step.any() else direction) * self.scales)
            step, residual = step + size / bend * direction, residual - size / bend * product
            last, size = size, residual @ residual
            if size <= enough:
                break
            direction = residual + size / last * direction
        return np.asarray(step * self.scales)

    def examine(self, point: Point) -> tuple[Spread, bool]:
        unknown = np.full((1, len(point.position)), np.nan)
        return Spread.dense(unknown), bool(abs(self.solve(point.gradient) @ point.gradient) < 1e-5)
