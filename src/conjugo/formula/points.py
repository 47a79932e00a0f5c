"""What a smooth or a process learns from its inputs. That of two sets of rows merges into that of both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conjugo.ir import Array
from conjugo.numerics.hashing import row_hashes

MOST_DISTINCT = 50_000


def distinct_points(points: Array, most: float = np.inf) -> Array:
    """In sorted order. Of more than `most`, the first, the last and those with the least hashes."""
    found = np.unique(points)[:, None] if points.shape[1] == 1 else np.unique(points, axis=0)
    if len(found) <= most:
        return found
    least = np.argpartition(row_hashes(found.T, np.arange(len(found))), int(most))[: int(most)]
    return np.asarray(found[np.union1d(least, [0, len(found) - 1])])


@dataclass(frozen=True)
class Points:
    """The arrays have an entry for each input. There are `distinct` points for each chosen set of inputs."""

    count: int
    low: Array
    high: Array
    mean: Array
    variance: Array
    whole: np.ndarray
    distinct: list[Array]
    most: float

    @classmethod
    def of(cls, points: Array, sets: Sequence[list[int]], most: float) -> "Points":
        distinct = [distinct_points(points[:, places], most) for places in sets]
        moments, whole = (points.mean(0), points.var(0)), np.asarray(~(points % 1).any(0))
        return cls(len(points), points.min(0), points.max(0), *moments, whole, distinct, most)

    @classmethod
    def merged(cls, *parts: "Points") -> "Points":
        counts, most = [part.count for part in parts], parts[0].most
        mean = np.average([part.mean for part in parts], 0, counts)
        sets = zip(*(part.distinct for part in parts), strict=True)
        return cls(
            sum(counts),
            np.min([part.low for part in parts], axis=0),
            np.max([part.high for part in parts], axis=0),
            mean,
            np.average([part.variance + (part.mean - mean) ** 2 for part in parts], 0, counts),
            np.all([part.whole for part in parts], axis=0),
            [distinct_points(np.vstack(own), most) for own in sets],
            most,
        )


class Projection(NamedTuple):
    """A few rows that stand for all in the least squares of `columns` on `polynomials`.

    `beyond` has each column's sum of squares in the directions that were left out.
    """

    polynomials: Array
    columns: Array
    beyond: Array

    @classmethod
    def of(cls, polynomials: Array, columns: Array, beyond: Array | float = 0.0) -> "Projection":
        directions, factor = np.linalg.qr(polynomials)
        along = directions.T @ columns
        return cls(factor, along, beyond + np.square(columns - directions @ along).sum(0))

    @classmethod
    def merged(cls, *parts: "Projection") -> "Projection":
        polynomials, columns, beyond = zip(*parts, strict=True)
        return cls.of(np.vstack(polynomials), np.vstack(columns), np.sum(beyond, axis=0))

    @property
    def shares(self) -> Array:
        return np.asarray(np.linalg.lstsq(self.polynomials, self.columns, rcond=1e-11)[0])

    @property
    def squares(self) -> Array:
        """Of each column's residuals."""
        return np.asarray(self.beyond + np.square(self.columns - self.polynomials @ self.shares).sum(0))
