"""The sufficient statistics of rows of numbers: each group's weight and means, and the scatter about those.

Sums of products are held as triangular factors, which lose no digits to collinear columns. The statistics of
two sets of rows merge into those of both.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from conjugo.ir import Array

_BLOCK_ROWS = 512  # a block of a few columns stays in the first-level cache
_LAPACK_BLOCK_ROWS = 16_384


def _kernels() -> Any:
    from conjugo.native import load_library  # not at the top, so that an exact fit loads no compiler

    return load_library("conjugo.numerics.kernels.scatter")


def merge_factors(*blocks: Array) -> Array:
    """A triangular R for which R'R is the sum of each block's B'B."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def triangular_factor(matrix: Array, weights: Array | float = 1.0, intercept: bool = False) -> Array:
    """R such that R'R holds the weighted sums of the columns' products. An intercept comes first.

    With one, R is the `Scatter` of a single group: sqrt(weight) * (1, means) on top of `within`.
    """
    roots = np.broadcast_to(np.sqrt(weights), len(matrix))[:, None]
    factor = np.empty((0, intercept + matrix.shape[1]))
    for start in range(0, len(matrix), _LAPACK_BLOCK_ROWS):
        rows = slice(start, start + _LAPACK_BLOCK_ROWS)
        factor = merge_factors(factor, np.hstack([roots[rows, : int(intercept)], roots[rows] * matrix[rows]]))
    return factor


class Coding(NamedTuple):
    """A code for each row; and for each code its number of rows, which may be 0, and one of those rows."""

    codes: np.ndarray
    sizes: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, count: int) -> "Coding":
        """`codes` must lie from 0 to `count` - 1."""
        codes, (sizes, rows) = np.ascontiguousarray(codes, np.int64), np.zeros((2, count), np.int64)
        _kernels().call("tally", len(codes), codes, sizes, rows)
        return cls(codes, sizes, rows)

    @classmethod
    def one_group(cls, rows: int) -> "Coding":
        return cls.of(np.zeros(rows, np.int64), 1)

    @property
    def examples(self) -> np.ndarray:
        """One row for each code that occurs."""
        return np.asarray(self.rows[self.sizes > 0])

    def per_row(self, values: Any) -> np.ndarray:
        """A value for each row, from one for each code that occurs."""
        by_code = np.zeros(len(self.sizes), np.asarray(values).dtype)
        by_code[self.sizes > 0] = values
        return by_code[self.codes]


@dataclass(frozen=True, eq=False)
class Scatter:
    """`means` has a row for each label. `within` is an R for which R'R is the scatter about the means."""

    labels: Sequence[Any]
    weights: Array
    means: Array
    within: Array

    def rows(self) -> tuple[np.ndarray, Array, Array]:
        """The group, the values and the weight of a few rows that have the same means and scatter.

        Half of the heaviest group's weight is moved to pairs of rows, on either side of its mean.
        """
        heaviest, count = int(self.weights.argmax()), 2 * len(self.within)
        share = self.weights[heaviest] / 2 / count
        steps = self.within / math.sqrt(2 * share) if share else self.within
        weights = np.concatenate([self.weights, np.full(count, share)])
        weights[heaviest] /= 2
        groups = np.concatenate([np.arange(len(self.labels)), np.full(count, heaviest)])
        return (
            groups,
            np.vstack([self.means, self.means[heaviest] + steps, self.means[heaviest] - steps]),
            weights,
        )


def scatter_by_group(
    labels: Sequence[Hashable], coding: Coding, columns: Sequence[Array], weights: Array | None
) -> Scatter:
    """Of finite columns. `labels` has one entry for each code that occurs."""
    kernels, (codes, sizes, rows) = _kernels(), coding
    columns = [np.ascontiguousarray(column, float) for column in columns]
    totals = sizes.astype(float) if weights is None else np.bincount(codes, weights, len(sizes)).astype(float)
    given = (np.empty(1), 0) if weights is None else (np.ascontiguousarray(weights, float), 1)
    if weights is not None:  # a row that does not count may be far from those that do
        rows, counted = rows.copy(), np.flatnonzero(weights)
        rows[codes[counted]] = counted
    means = np.empty((len(sizes), len(columns)))
    for at, column in enumerate(columns):
        origins, sums = column[rows], np.zeros(len(sizes))
        kernels.call("add_by_group", len(codes), codes, *given, column, origins, sums)
        means[:, at] = origins + sums / np.where(totals > 0, totals, 1)
    addresses = np.array([column.ctypes.data for column in columns], np.int64)
    within, block = np.zeros((len(columns), len(columns))), np.empty((len(columns), _BLOCK_ROWS))
    roots = given if weights is None else (np.sqrt(given[0]), 1)
    kernels.call(
        "factor_within", len(codes), codes, *roots, len(columns), addresses, means, within, block, _BLOCK_ROWS
    )
    return Scatter(labels, totals[sizes > 0], means[sizes > 0], within)


def merge_scatters(*parts: Scatter) -> Scatter:
    """The parts' means are rows of their own. A label may occur twice in a part, written in two ways."""
    positions: dict[Hashable, int] = {}
    codes = np.array([positions.setdefault(label, len(positions)) for part in parts for label in part.labels])
    means, weights = np.vstack([part.means for part in parts]), np.concatenate([p.weights for p in parts])
    between = scatter_by_group(list(positions), Coding.of(codes, len(positions)), list(means.T), weights)
    within = merge_factors(between.within, *(part.within for part in parts))
    return Scatter(between.labels, between.weights, between.means, within)
