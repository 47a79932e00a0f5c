"""Gaussian elimination with partial pivoting, on row-major matrices."""

import math
from typing import Any

from conjugo.native.export import kernel, shifted


@kernel
def _swap(first: Any, second: Any, count: int) -> None:
    for k in range(count):
        first[k], second[k] = second[k], first[k]


@kernel
def _subtract(row: Any, other: Any, factor: float, count: int) -> None:
    if factor != 0:
        for k in range(count):
            row[k] -= factor * other[k]


@kernel
def factorise(lu: Any, pivots: Any, size: int) -> float:
    """In place. Returns the sign of the determinant, or NaN. The factors are whole if that is 1 or -1."""
    sign = 1.0
    for j in range(size):
        best = j
        for i in range(j + 1, size):
            best = i if abs(lu[i * size + j]) > abs(lu[best * size + j]) else best
        pivots[j] = best
        if best != j:
            _swap(shifted(lu, j * size), shifted(lu, best * size), size)
            sign = -sign
        corner = shifted(lu, j * size + j)
        if not 0 < abs(corner[0]) < math.inf:
            return 0.0 if corner[0] == 0 else math.nan
        sign = sign if corner[0] > 0 else -sign
        for i in range(1, size - j):
            row = shifted(corner, i * size)
            row[0] /= corner[0]
            _subtract(shifted(row, 1), shifted(corner, 1), row[0], size - j - 1)
    return sign


@kernel
def substitute(x: Any, lu: Any, pivots: Any, size: int, columns: int) -> None:
    """Replace the right-hand sides x[size, columns] by the solutions."""
    for i in range(size):
        row = shifted(x, i * columns)
        _swap(row, shifted(x, int(pivots[i]) * columns), columns)
        for j in range(i):
            _subtract(row, shifted(x, j * columns), lu[i * size + j], columns)
    for i in range(size - 1, -1, -1):
        row = shifted(x, i * columns)
        for j in range(i + 1, size):
            _subtract(row, shifted(x, j * columns), lu[i * size + j], columns)
        for k in range(columns):
            row[k] /= lu[i * size + i]


@kernel
def substitute_vector(x: Any, lu: Any, pivots: Any, size: int) -> None:
    for i in range(size):
        best = int(pivots[i])
        total, x[best] = x[best], x[i]
        for j in range(i):
            total -= lu[i * size + j] * x[j]
        x[i] = total
    for i in range(size - 1, -1, -1):
        total = x[i]
        for j in range(i + 1, size):
            total -= lu[i * size + j] * x[j]
        x[i] = total / lu[i * size + i]
