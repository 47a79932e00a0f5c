"""The proposal for the hyperparameters: a mixture of Student t distributions, in warped coordinates.

The logarithm of a scale that may be near zero has a long left tail, in which a symmetric proposal would leave
the chain stuck. A Box-Cox power of the scale has none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjugo.numerics.lattice import LogDensity
from conjugo.numerics.mixture import StudentMixture
from conjugo.numerics.modes import Mode

_DISTANCES = np.array([1.5, 2.2, 3.0, 4.5, 7.0, 12.0])  # standard deviations
_FOLLOWING = (0, 0.1, 0.25, 0.5, 1)
_DROP = 4.5  # in log density, as at three standard deviations of a normal
_POWERS = np.linspace(-0.7, 0.7, 140)  # none is 0


def _reach(density: LogDensity, mode: Mode, at: int, direction: np.ndarray) -> float:
    """How many times this direction away the density has dropped as a normal one has at three.

    Coordinates other than `at` may follow only in part, as the ridge of two variances that trade off is bent.
    """
    own = direction * (np.arange(len(direction)) == at)
    points = mode.position + _DISTANCES[:, None, None] * (own + np.outer(_FOLLOWING, direction - own))
    heights = np.fmax.reduce(density(points.reshape(-1, len(own))).reshape(len(_DISTANCES), -1), 1)
    drops = np.maximum.accumulate(mode.height - heights)
    return float(np.interp(_DROP**0.5, np.sqrt(np.r_[0, drops.clip(0, 1e6)]), np.r_[0, _DISTANCES]))


@dataclass(frozen=True, eq=False)
class Proposal:
    """The mixture is of origin + expm1(power * (point - origin)) / power."""

    mixture: StudentMixture
    origin: np.ndarray
    powers: np.ndarray

    @classmethod
    def over(cls, modes: Sequence[Mode], density: LogDensity, logs: np.ndarray) -> "Proposal":
        """Each coordinate flagged as a logarithm gets the power that makes the first mode symmetric in it."""
        mode, powers = modes[0], np.full(len(logs), 1e-9)
        assert mode.normal is not None
        covariance, sd = mode.normal.root @ mode.normal.root.T, mode.normal.sd
        for at in np.flatnonzero(logs).tolist() if len(modes) == 1 else ():
            ends = [
                side * sd[at] * _reach(density, mode, at, side * covariance[at] / sd[at]) for side in (-1, 1)
            ]
            left, right = np.expm1(np.outer(ends, _POWERS))
            powers[at] = _POWERS[np.abs(np.log(-left / right)).argmin()]
        return cls(StudentMixture.over(modes), mode.position, powers)

    def warped(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(self.origin + np.expm1(self.powers * (points - self.origin)) / self.powers)

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """A draw beyond the range of the warp is NaN."""
        stretch = self.powers * (self.mixture.sample(count, generator) - self.origin)
        return np.asarray(self.origin + np.log1p(np.where(stretch > -1, stretch, np.nan)) / self.powers)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(
            self.mixture.log_density(self.warped(points)) + (points - self.origin) @ self.powers
        )

    def distance(self, points: np.ndarray) -> float:
        """Of their mean from the first component, in its standard deviations for each coordinate."""
        gap = self.mixture.inverses[0] @ (self.warped(points).mean(0) - self.mixture.centres[0])
        return float(np.sqrt((gap**2).mean()))

    def refitted(self, points: np.ndarray, steps: int = 1) -> "Proposal":
        mixture, warped = self.mixture, self.warped(points)
        for _ in range(steps):
            mixture = mixture.refitted(warped)
        return replace(self, mixture=mixture)

    def grown(self, points: np.ndarray, generator: np.random.Generator) -> "Proposal":
        warped = self.warped(points)
        return replace(self, mixture=self.mixture.grown(warped, warped, generator))

    def packed(self) -> tuple[np.ndarray, np.ndarray]:
        """MIXTURE and WARP of the kernel's layout."""
        mixture = self.mixture
        logs = np.log(mixture.weights) - mixture.log_volumes
        matrices = (one.reshape(len(logs), -1) for one in (mixture.roots, mixture.inverses))
        components = np.column_stack([mixture.weights, logs - logs.max(), mixture.centres, *matrices])
        return components.ravel(), np.concatenate([self.origin, self.powers])
