"""Finding the rows that are equal in some columns."""

import math
from collections.abc import Sequence

import numpy as np

from conjugo.distributions.rows import Cells
from conjugo.ir import Array

_CHUNK = 1 << 15  # elements hashed at once, so that they stay in the cache
_MIXER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
_HASH_TABLE_FROM = 1_000_000  # rows, from which pandas repays the time to import it


def _mixed(bits: np.ndarray) -> np.ndarray:
    bits = (bits ^ (bits >> _HALF)) * _MIXER
    bits ^= bits >> _HALF
    return bits


def _matrices(columns: Sequence[Array]) -> list[Array]:
    """Each column once, as a matrix with a row for each row."""
    distinct = {(column.ctypes.data, column.shape, column.strides): column for column in columns}
    return [column.reshape(len(column), -1) for column in distinct.values()]


def _chunks(matrix: Array) -> list[slice]:
    step = max(1, _CHUNK // max(matrix.shape[1], 1))
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def _hashes(matrices: Sequence[Array], count: int) -> np.ndarray:
    hashes, used = np.zeros(count, np.uint64), 1
    for matrix in matrices:
        width = matrix.shape[1]
        multipliers = _mixed(_mixed(np.arange(used, used + width, dtype=np.uint64))) | np.uint64(1)
        used += width
        for rows in _chunks(matrix):
            bits = _mixed((matrix[rows] + 0.0).view(np.uint64))  # adding 0 makes -0 into 0
            hashes[rows] += bits[:, 0] * multipliers if width == 1 else bits @ multipliers
    return hashes


def may_repeat(columns: Sequence[Array], count: int) -> bool:
    """False if a sample shows that few rows repeat.

    Were a quarter of the rows repeats, 7 sqrt(n) of them would hold 12 equal pairs or more, on average.
    """
    size = int(7 * math.sqrt(count))
    if 4 * size < count:
        rows = np.random.default_rng(0).choice(count, size, replace=False, shuffle=False)
        columns, count = [column[rows] for column in columns], size
    hashes = np.sort(_hashes(_matrices(columns), count))
    return bool((hashes[1:] == hashes[:-1]).any())


def _codes(hashes: np.ndarray) -> np.ndarray:
    if len(hashes) < _HASH_TABLE_FROM:
        return np.unique(hashes, return_inverse=True)[1]
    import pandas as pd

    return np.asarray(pd.factorize(hashes)[0])


def find_cells(columns: Sequence[Array], count: int) -> Cells:
    """The cells, in the order of the first column, which keeps each group's rows together."""
    matrices = _matrices(columns)
    if not matrices:
        return Cells(np.zeros(count, np.intp), np.zeros(1, np.intp))
    codes = _codes(_hashes(matrices, count))
    examples = np.empty(codes.max() + 1, np.intp)
    examples[codes] = np.arange(count)
    for matrix in matrices:
        distinct = matrix[examples]
        if not all(np.array_equal(distinct.take(codes[rows], 0), matrix[rows]) for rows in _chunks(matrix)):
            # Two different rows have one hash.
            _, examples, codes = np.unique(
                np.hstack(matrices), axis=0, return_index=True, return_inverse=True
            )
            return Cells(codes.ravel(), examples)
    order = np.argsort(matrices[0][examples, 0], kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return Cells(ranks[codes], examples[order])
