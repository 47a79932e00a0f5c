"""The inverse curvature at a maximum, held as directions of one standard deviation each."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np


@dataclass(frozen=True, eq=False)
class Spread:
    """The covariance is `shared.T @ shared`, plus the same of `local` within each of the `groups`.

    Along the rows of `flat` the function has no curvature, and the covariance leaves them out.
    """

    shared: np.ndarray
    flat: np.ndarray
    local: np.ndarray
    groups: np.ndarray
    log_volume: float = np.nan  # half the log determinant of the covariance

    @classmethod
    def dense(
        cls, shared: np.ndarray, flat: np.ndarray | None = None, log_volume: float = np.nan
    ) -> "Spread":
        nothing = shared[:0]
        return cls(
            shared, nothing if flat is None else flat, nothing, np.zeros(shared.shape[1], int), log_volume
        )

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt((self.shared**2).sum(0) + (self.local**2).sum(0))

    def axes(self) -> Iterator[np.ndarray]:
        """Independent directions, each one standard deviation long, the shared ones first."""
        own = (row * (self.groups == group) for row in self.local for group in range(self.groups.max() + 1))
        return filter(np.any, chain(self.shared, own))

    def times(self, vector: np.ndarray) -> np.ndarray:
        """The covariance times a vector."""
        parts = (row * np.bincount(self.groups, row * vector)[self.groups] for row in self.local)
        return np.asarray(sum(parts, self.shared @ vector @ self.shared))

    def draw(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Normal steps with this covariance, and the squared length of each in standard deviations."""
        noise = generator.standard_normal((count, len(self.shared)))
        steps, squares = noise @ self.shared, (noise**2).sum(1)
        for row in self.local:
            used = np.bincount(self.groups, np.abs(row)) > 0
            noise = generator.standard_normal((count, len(used))) * used
            steps += noise[:, self.groups] * row
            squares += (noise**2).sum(1)
        return steps, squares
