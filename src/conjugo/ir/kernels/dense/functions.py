"""Solutions, determinants, eigenvectors and exponentials of batches of row-major matrices.

Each kernel works in the room after its results, and gives NaN for a matrix that is not finite. A routine is
an address from `routines.routine_address`, or 0 for plain loops. LAPACK sees every matrix transposed.
"""

import math
from typing import Any

from numba import types

from conjugo.ir.kernels.dense.lu import factorise, substitute, substitute_vector
from conjugo.ir.kernels.dense.memory import address_of, all_finite, copy, fill
from conjugo.native.export import call_pointer, export, kernel, pointer_at, reference, shifted

_POINTER = "float64*"
_N, _U, _V = (ord(letter) for letter in "NUV")
_PADE_NORM = 0.95  # up to this norm, the [7/7] approximant is exact to rounding (Higham 2005, table 2.3)


@kernel
def _transpose(out: Any, source: Any, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            out[j * rows + i] = source[i * columns + j]


@kernel
def _solve(x: Any, a: Any, work: Any, size: int, columns: int, routine: int) -> None:
    """In place of the right-hand sides. `work` has size * (size + 1 + columns) elements."""
    lu, pivots, sides = work, shifted(work, size * size), shifted(work, size * (size + 1))
    if not all_finite(a, size * size):
        solved = False
    elif routine:
        _transpose(lu, a, size, size)
        _transpose(sides, x, size, columns)
        n, failure = reference(size, types.int32), reference(0, types.int32)
        call_pointer(routine, (n, reference(columns, types.int32), lu, n, pivots, sides, n, failure))
        _transpose(x, sides, columns, size)
        solved = failure[0] == 0
    else:
        copy(lu, a, size * size)
        solved = abs(factorise(lu, pivots, size)) == 1
        if solved and columns == 1:
            substitute_vector(x, lu, pivots, size)
        elif solved:
            substitute(x, lu, pivots, size, columns)
    if not solved:
        fill(x, size * columns, math.nan)


@export("float64", _POINTER, _POINTER, _POINTER, *["int64"] * 4)
def solve(out: Any, a: Any, b: Any, batch: int, size: int, columns: int, routine: int) -> float:
    copy(out, b, batch * size * columns)
    work = shifted(out, batch * size * columns)
    for item in range(batch):
        x = shifted(out, item * size * columns)
        _solve(x, shifted(a, item * size * size), work, size, columns, routine)
    return 0.0


@kernel
def _factorise_by_lapack(lu: Any, pivots: Any, size: int, routine: int) -> float:
    n, failure = reference(size, types.int32), reference(0, types.int32)
    rows = pointer_at(address_of(pivots), types.int32)
    call_pointer(routine, (n, n, lu, n, rows, failure))
    sign = 1.0 if failure[0] == 0 else 0.0
    for i in range(size):
        if (rows[i] != i + 1) != (lu[i * size + i] < 0):
            sign = -sign
    return sign


@export("float64", _POINTER, _POINTER, *["int64"] * 4)
def slogdet(out: Any, a: Any, batch: int, size: int, _columns: int, routine: int) -> float:
    """The sign of each determinant, then the logarithm of its size."""
    lu, pivots = shifted(out, 2 * batch), shifted(out, 2 * batch + size * size)
    for item in range(batch):
        copy(lu, shifted(a, item * size * size), size * size)
        if not all_finite(lu, size * size):
            sign = math.nan
        elif routine:
            sign = _factorise_by_lapack(lu, pivots, size, routine)
        else:
            sign = factorise(lu, pivots, size)
        total = math.log(abs(sign))
        for i in range(size if total == 0 else 0):
            total += math.log(abs(lu[i * size + i]))
        out[2 * item], out[2 * item + 1] = sign, total
    return 0.0


@export("float64", _POINTER, _POINTER, *["int64"] * 4)
def eigh(out: Any, a: Any, batch: int, size: int, _columns: int, routine: int) -> float:
    """A row of rising eigenvalues, then a row for each eigenvector. Only the lower triangle is read."""
    reals, wholes = 1 + 6 * size + 2 * size * size, 3 + 5 * size
    work = shifted(out, batch * (size + 1) * size)
    for item in range(batch):
        values, matrix = shifted(out, item * (size + 1) * size), shifted(a, item * size * size)
        vectors = shifted(values, size)
        for i in range(size):
            for j in range(size):
                vectors[i * size + j] = matrix[i * size + j] if j <= i else 0.0
        n, failure = reference(size, types.int32), reference(1, types.int32)
        if all_finite(vectors, size * size):
            job, half = reference(_V, types.int8), reference(_U, types.int8)
            length, count = reference(reals, types.int32), reference(wholes, types.int32)
            integers = shifted(work, reals)
            call_pointer(routine, (job, half, n, vectors, n, values, work, length, integers, count, failure))
        if failure[0] != 0:
            fill(values, (size + 1) * size, math.nan)
    return 0.0


@kernel
def _multiply(out: Any, a: Any, b: Any, size: int, routine: int) -> None:
    if routine:
        n, plain = reference(size, types.int32), reference(_N, types.int8)
        one, zero = reference(1.0, types.float64), reference(0.0, types.float64)
        call_pointer(routine, (plain, plain, n, n, n, one, b, n, a, n, zero, out, n))
        return
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += a[i * size + k] * b[k * size + j]
            out[i * size + j] = total


@kernel
def _pade(out: Any, work: Any, size: int, solver: int, product: int) -> None:
    """Replace a matrix of small norm by its exponential: inverse(even - odd) @ (even + odd)."""
    count = size * size
    even, second, fourth = work, shifted(work, count), shifted(work, 2 * count)
    _multiply(second, out, out, size, product)
    _multiply(fourth, second, second, size, product)
    _multiply(even, fourth, second, size, product)
    for k in range(count):
        sixth = even[k]
        even[k] = 56 * sixth + 25_200 * fourth[k] + 1_995_840 * second[k]
        second[k] = sixth + 1512 * fourth[k] + 277_200 * second[k]
    for i in range(size):
        even[i * size + i] += 17_297_280
        second[i * size + i] += 8_648_640
    odd = fourth
    _multiply(odd, out, second, size, product)
    for k in range(count):
        out[k], even[k] = even[k] + odd[k], even[k] - odd[k]
    _solve(out, even, second, size, size, solver)


@export("float64", _POINTER, _POINTER, *["int64"] * 5)
def expm(out: Any, a: Any, batch: int, size: int, _columns: int, solver: int, product: int) -> float:
    """Higham (2005), "The scaling and squaring method for the matrix exponential revisited"."""
    count = size * size
    work = shifted(out, batch * count)
    for item in range(batch):
        result, matrix = shifted(out, item * count), shifted(a, item * count)
        norm, scale, squarings = 0.0, 1.0, 0
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += abs(matrix[i * size + j])
            norm = total if total > norm or total != total else norm
        if not norm < math.inf:
            fill(result, count, math.nan)
            continue
        while norm * scale > _PADE_NORM:
            scale, squarings = scale / 2, squarings + 1
        for k in range(count):
            result[k] = scale * matrix[k]
        _pade(result, work, size, solver, product)
        for _ in range(squarings):
            _multiply(work, result, result, size, product)
            copy(result, work, count)
    return 0.0
