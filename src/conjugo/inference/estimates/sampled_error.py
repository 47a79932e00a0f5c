"""What the Laplace approximation leaves out, measured by sampling the integrated unknowns.

The true gradient of the log marginal is the posterior mean of the joint density's (Fisher's identity). It is
taken with the whitened unknowns held, so only what is not normal adds noise. Importance sampling would not
do, as the variance of its log weights grows with the number of groups.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from conjugo.inference.estimates.nested import NestedLaplace
from conjugo.ir import Array
from conjugo.numerics.optimiser import Arrow

_BATCH = 16  # draws
_MOST_STEPS = 32
_POWER_DRAWS = 300


class _ChainPoint(NamedTuple):
    whitened: Array
    step: Array  # from the mode
    gradient: Array  # of the joint density
    slope: Array  # of the same, in whitened coordinates
    log_ratio: float  # of the joint density to the normal one, which is 0 at the mode


class InnerChain:
    """Hamiltonian steps whose normal part is an exact rotation (Shahbaba and others 2014)."""

    def __init__(self, laplace: NestedLaplace, point: Array, arrow: Arrow, seed: int) -> None:
        self.laplace, self.point, self.arrow = laplace, point, arrow
        self._height, self._gradient = laplace.joint(point)
        self._generator, self._steps = np.random.default_rng(seed), 2
        self._state = self._at(np.zeros(arrow.noise_size))
        self._warm_up(1.0)

    def _at(self, whitened: Array) -> _ChainPoint:
        step, point = self.arrow.root_times(whitened), self.point.copy()
        point[: len(step)] += step
        value, gradient = self.laplace.joint(point)
        log_ratio = value - self._height + float(whitened @ whitened) / 2
        return _ChainPoint(whitened, step, gradient, self.arrow.whiten(gradient[: len(step)]), log_ratio)

    def _move(self, power: float) -> bool:
        """For the normal density times the ratio to this power. Whether the proposal was accepted."""
        state, velocity = self._state, self._generator.standard_normal(self.arrow.noise_size)
        angle = self._generator.uniform(1.2, 2.0) / self._steps
        threshold = math.log(self._generator.random())

        def log_density() -> float:
            return float(
                power * state.log_ratio - (state.whitened @ state.whitened + velocity @ velocity) / 2
            )

        before, cos, sin = log_density(), math.cos(angle), math.sin(angle)
        for _ in range(self._steps):
            velocity += power * angle / 2 * (state.slope + state.whitened)
            moved, velocity = cos * state.whitened + sin * velocity, cos * velocity - sin * state.whitened
            state = self._at(moved)
            velocity += power * angle / 2 * (state.slope + state.whitened)
        if accepted := log_density() - before > threshold:
            self._state = state
        return accepted

    def _warm_up(self, power: float) -> None:
        while sum(self._move(power) for _ in range(_BATCH)) < 0.7 * _BATCH and self._steps < _MOST_STEPS:
            self._steps *= 2

    def gradient_errors(self) -> Iterator[Array]:
        """Estimates of the true gradient less the approximation's, one from each batch of draws."""
        rows, columns = self.laplace.pattern.rows, self.laplace.pattern.columns
        while True:
            gradient, slopes, accepted = np.zeros(len(self.point)), np.zeros(len(rows)), 0
            for _ in range(_BATCH):
                accepted += self._move(1.0)
                step, newton = self._state.step, self.arrow.root_times(self._state.slope)
                gradient += self._state.gradient - self._gradient
                # A change dH in the curvature moves a draw by -inverse(H) dH step / 2.
                slopes -= (newton[rows] * step[columns] + newton[columns] * step[rows]) / 4
            yield self.laplace.outer_gradient(self.point, self.arrow, gradient / _BATCH, slopes / _BATCH)
            if accepted < _BATCH / 3:
                self._warm_up(1.0)

    def value_error(self) -> float:
        """The true log marginal less the approximation, by path sampling (Gelman and Meng 1998)."""
        powers, weights = np.polynomial.legendre.leggauss(5)
        total = 0.0
        for power, weight in zip((1 - powers) / 2, weights / 2, strict=True):
            self._warm_up(power)
            for _ in range(_POWER_DRAWS):
                self._move(power)
                total += weight * self._state.log_ratio / _POWER_DRAWS
        return total
