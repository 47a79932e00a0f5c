"""A mixture of Student t distributions, fitted by EM, as a proposal for a density with several modes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conjugo.numerics.modes import Mode

_DEGREES = 5.0
_NEW_COMPONENTS, _NEW_WEIGHT = 3, 0.04
_EVEN_SHARE = 0.1  # of the weight, so that no component is lost
_AT_ONCE = 1 << 18  # numbers


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """Component k is `centres[k] + roots[k] @ t`. `log_volumes` has the roots' log determinants."""

    weights: np.ndarray
    centres: np.ndarray
    roots: np.ndarray
    inverses: np.ndarray
    log_volumes: np.ndarray

    @classmethod
    def over(cls, modes: Sequence[Mode]) -> "StudentMixture":
        """A component for each mode. Laplace's masses are rough, so they are flattened."""
        masses = np.array([mode.log_mass for mode in modes])
        weights = np.exp((masses - masses.max()) / 2) + 1 / len(modes)
        fits = [(fit.centre, fit.root, fit.inverse, fit.log_volume) for mode in modes if (fit := mode.normal)]
        return cls(weights / weights.sum(), *map(np.array, zip(*fits, strict=True)))

    @property
    def dimension(self) -> int:
        return self.centres.shape[1]

    def _whitened(self, points: np.ndarray) -> np.ndarray:
        """Shaped (component, coordinate, point)."""
        origin, size = self.centres[0], self.dimension
        whitened = (self.inverses.reshape(-1, size) @ (points - origin).T).reshape(-1, size, len(points))
        whitened -= self.inverses @ (self.centres - origin)[:, :, None]
        return np.asarray(whitened)

    def _memberships(self, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        power = (_DEGREES + self.dimension) / 2
        constant = math.lgamma(power) - math.lgamma(_DEGREES / 2) - self.dimension / 2 * math.log(math.pi)
        constant += _DEGREES / 2 * math.log(_DEGREES)
        logs = (np.log(self.weights) - self.log_volumes)[:, None] - power * np.log(_DEGREES + squares)
        top = logs.max(0)
        shares = np.exp(np.maximum(logs - top, -200))  # numbers that underflow are slow
        totals = shares.sum(0)
        return constant + top + np.log(totals), shares / totals

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density at each point, and a row of the chances that each component gave it."""
        whitened = self._whitened(points)
        logs, shares = self._memberships(np.einsum("kdn,kdn->kn", whitened, whitened))
        return logs, shares.T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        blocks = np.array_split(points, 1 + points.size * len(self.weights) // _AT_ONCE)
        return np.concatenate([self.evaluate(block)[0] for block in blocks])

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        chosen = generator.choice(len(self.weights), count, p=self.weights)
        noise = generator.standard_normal((count, self.dimension))
        noise *= np.sqrt(_DEGREES / generator.chisquare(_DEGREES, (count, 1)))
        return np.asarray(self.centres[chosen] + np.einsum("nij,nj->ni", self.roots[chosen], noise))

    def draw(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Points, and the log density at each."""
        points = self.sample(count, generator)
        return points, self.log_density(points)

    def refitted(self, points: np.ndarray, first: "StudentMixture | None" = None) -> "StudentMixture":
        """After one step of EM (Peel and McLachlan 2000).

        Each component counts its old self as a few more points, so one that has none stays as it is.
        Those that the `first` mixture had count that self instead, or many refits would shrink a light
        component onto the few points that it happened to get.
        """
        size, whitened = self.dimension, self._whitened(points)
        squares = np.einsum("kdn,kdn->kn", whitened, whitened)
        shares = self._memberships(squares)[1]
        pulls = shares * (_DEGREES + size) / (_DEGREES + squares)
        prior, counts = 2.0 * (size + 2), shares.sum(1)
        totals = (pulls.sum(1) + prior)[:, None, None]
        shifts, shapes = np.zeros((len(counts), size, 1)), np.tile(np.eye(size), (len(counts), 1, 1))
        if first is not None:
            own = slice(len(first.weights))
            shifts[own] = self.inverses[own] @ (first.centres - self.centres[own])[:, :, None]
            shapes[own] = self.inverses[own] @ first.roots
        means = (whitened @ pulls[:, :, None] + prior * shifts) / totals
        scatters = (whitened * pulls[:, None]) @ whitened.swapaxes(1, 2)
        scatters += prior * (shapes @ shapes.swapaxes(1, 2) + shifts * shifts.swapaxes(1, 2))
        scatters -= totals * means * means.swapaxes(1, 2)
        factors = np.linalg.cholesky(scatters / (counts + prior)[:, None, None])
        return StudentMixture(
            (1 - _EVEN_SHARE) * counts / len(points) + _EVEN_SHARE / len(counts),
            self.centres + (self.roots @ means)[:, :, 0],
            self.roots @ factors,
            np.linalg.inv(factors) @ self.inverses,
            self.log_volumes + np.log(factors.diagonal(0, 1, 2)).sum(1),
        )

    def grown(
        self,
        points: np.ndarray,
        uncovered: np.ndarray,
        generator: np.random.Generator,
        first: "StudentMixture | None" = None,
    ) -> "StudentMixture":
        """Refitted to `points`, with a few new components among the `uncovered` ones and one over them all.

        Each of the few starts as a copy of the component that best explains its centre.
        """
        centres = generator.choice(uncovered, _NEW_COMPONENTS)
        like = self.evaluate(centres)[1].argmax(1)
        sd = np.maximum(uncovered.std(0), np.linalg.norm(self.roots[like[0]], axis=1))
        weights = np.append(self.weights, np.full(_NEW_COMPONENTS + 1, _NEW_WEIGHT))
        return StudentMixture(
            weights / weights.sum(),
            np.vstack([self.centres, centres, uncovered.mean(0)]),
            np.vstack([self.roots, self.roots[like], [np.diag(sd)]]),
            np.vstack([self.inverses, self.inverses[like], [np.diag(1 / sd)]]),
            np.r_[self.log_volumes, self.log_volumes[like], np.log(sd).sum()],
        ).refitted(points, first)
