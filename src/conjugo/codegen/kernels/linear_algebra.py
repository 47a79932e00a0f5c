"""Dense linear algebra and scans on row-major arrays. `out` must not overlap an input.

`routine` is the address from `routines.routine_address`, or 0 for plain loops. BLAS and LAPACK are
column-major, so they see every matrix transposed.
"""

import math
from typing import Any

from numba import types

from conjugo.native.export import call_pointer, export, kernel, reference, shifted

_POINTER = "float64*"
# Rows at least this long are worth a vector loop.
_WIDE = 4
_N, _T, _U, _R = (ord(letter) for letter in "NTUR")


@kernel
def _fill(out: Any, count: int, value: float) -> None:
    for k in range(count):
        out[k] = value


@kernel
def _dot(a: Any, b: Any, count: int) -> float:
    """Four running sums, since without fast-math the compiler must keep the order it is given."""
    first = second = third = fourth = 0.0
    for block in range(count >> 2):
        k = 4 * block
        first += a[k] * b[k]
        second += a[k + 1] * b[k + 1]
        third += a[k + 2] * b[k + 2]
        fourth += a[k + 3] * b[k + 3]
    for k in range(count & -4, count):
        first += a[k] * b[k]
    return (first + second) + (third + fourth)


@kernel
def _strided_dot(a: Any, stride_a: int, b: Any, stride_b: int, count: int) -> float:
    even = odd = 0.0
    for pair in range(count >> 1):
        even += a[2 * pair * stride_a] * b[2 * pair * stride_b]
        odd += a[(2 * pair + 1) * stride_a] * b[(2 * pair + 1) * stride_b]
    if count & 1:
        even += a[(count - 1) * stride_a] * b[(count - 1) * stride_b]
    return even + odd


@kernel
def _accumulate(
    out: Any, weights: Any, stride: int, rows: Any, count: int, columns: int, sign: float
) -> None:
    """out += sign * sum over k of weights[k * stride] * rows[k], four rows to a pass over `out`."""
    for block in range(count >> 2):
        weight, row = shifted(weights, 4 * block * stride), shifted(rows, 4 * block * columns)
        first, second, third, fourth = weight[0], weight[stride], weight[2 * stride], weight[3 * stride]
        for j in range(columns):
            pair = first * row[j] + second * row[columns + j]
            out[j] += sign * (pair + (third * row[2 * columns + j] + fourth * row[3 * columns + j]))
    for k in range(count & -4, count):
        first = sign * weights[k * stride]
        for j in range(columns):
            out[j] += first * rows[k * columns + j]


@kernel
def _multiply(
    out: Any, a: Any, b: Any, rows: int, inner: int, columns: int, flip_a: int, flip_b: int
) -> None:
    a_by_row, a_by_inner = (1, rows) if flip_a else (inner, 1)
    b_by_inner, b_by_column = (1, inner) if flip_b else (columns, 1)
    if columns == 1 and flip_a:  # the same numbers as the row vector b times the stored a
        a, b, rows, columns, a_by_inner, b_by_inner, b_by_column = b, a, 1, rows, 1, rows, 1
    if b_by_column == 1 and columns >= _WIDE:
        _fill(out, rows * columns, 0.0)
        for i in range(rows):
            _accumulate(
                shifted(out, i * columns), shifted(a, i * a_by_row), a_by_inner, b, inner, columns, 1.0
            )
        return
    contiguous = a_by_inner == 1 and b_by_inner == 1
    for i in range(rows):
        for j in range(columns):
            row, column = shifted(a, i * a_by_row), shifted(b, j * b_by_column)
            if contiguous:
                out[i * columns + j] = _dot(row, column, inner)
            else:
                out[i * columns + j] = _strided_dot(row, a_by_inner, column, b_by_inner, inner)


@export("float64", _POINTER, _POINTER, _POINTER, *["int64"] * 7)
def matmul(
    out: Any,
    a: Any,
    b: Any,
    batch: int,
    rows: int,
    inner: int,
    columns: int,
    transpose_a: int,
    transpose_b: int,
    routine: int,
) -> float:
    """out[rows, columns] = a b. With `transpose_a`, a is stored as [inner, rows]; b likewise."""
    for item in range(batch):
        product = shifted(out, item * rows * columns)
        left, right = shifted(a, item * rows * inner), shifted(b, item * inner * columns)
        if routine == 0 or columns == 1 or rows * inner * columns == 0:
            _multiply(product, left, right, rows, inner, columns, transpose_a, transpose_b)
            continue
        m, n, k = (
            reference(columns, types.int32),
            reference(rows, types.int32),
            reference(inner, types.int32),
        )
        flip_right = reference(_T if transpose_b else _N, types.int8)
        flip_left = reference(_T if transpose_a else _N, types.int8)
        one, zero = reference(1.0, types.float64), reference(0.0, types.float64)
        step_right, step_left = k if transpose_b else m, n if transpose_a else k
        call_pointer(
            routine,
            (flip_right, flip_left, m, n, k, one, right, step_right, left, step_left, zero, product, m),
        )
    return 0.0


@kernel
def _factorise(lower: Any, size: int) -> None:
    """In place, a column at a time, so that its entries do not wait on each other. Failure leaves a NaN."""
    for j in range(size):
        pivot_row = shifted(lower, j * size)
        pivot_row[j] = math.sqrt(pivot_row[j] - _dot(pivot_row, pivot_row, j))
        inverse = 1 / pivot_row[j]
        for i in range(j + 1, size):
            row = shifted(lower, i * size)
            row[j] = (row[j] - _dot(row, pivot_row, j)) * inverse


@export("float64", _POINTER, _POINTER, "int64", "int64", "int64")
def cholesky(out: Any, a: Any, batch: int, size: int, routine: int) -> float:
    """The lower factor, from the lower triangle. All NaN unless that is finite and positive definite."""
    for item in range(batch if size else 0):
        lower, matrix = shifted(out, item * size * size), shifted(a, item * size * size)
        for i in range(size):
            for j in range(size):
                lower[i * size + j] = matrix[i * size + j] if j <= i else 0.0
        failure = reference(0, types.int32)
        if routine:
            n = reference(size, types.int32)
            call_pointer(routine, (reference(_U, types.int8), n, lower, n, failure))
        else:
            _factorise(lower, size)
        # Any entry that is not finite reaches the diagonal of its row.
        for i in range(size):
            if failure[0] != 0 or not 0 < lower[i * size + i] < math.inf:
                _fill(lower, size * size, math.nan)
                break
    return 0.0


@kernel
def _substitute_vector(x: Any, lower: Any, size: int, transpose: int) -> None:
    for step in range(size):
        i = size - 1 - step if transpose else step
        row = shifted(lower, i * size)
        if transpose:
            x[i] = solved = x[i] / row[i]
            for k in range(i):
                x[k] -= solved * row[k]
        else:
            x[i] = (x[i] - _dot(row, x, i)) / row[i]


@kernel
def _substitute(x: Any, lower: Any, size: int, columns: int, transpose: int) -> None:
    for step in range(size):
        i = size - 1 - step if transpose else step
        row = shifted(x, i * columns)
        weights, stride = ((i + 1) * size + i, size) if transpose else (i * size, 1)
        solved = shifted(row, columns) if transpose else x
        _accumulate(row, shifted(lower, weights), stride, solved, step, columns, -1.0)
        diagonal = lower[i * size + i]
        for j in range(columns):
            row[j] /= diagonal


@export("float64", _POINTER, _POINTER, _POINTER, *["int64"] * 5)
def solve_triangular(
    out: Any, lower: Any, b: Any, batch: int, size: int, columns: int, transpose: int, routine: int
) -> float:
    """out[size, columns] = L^-1 b, or L^-T b with `transpose`. Only the lower triangle of L is read."""
    for k in range(batch * size * columns):
        out[k] = b[k]
    for item in range(batch if size * columns else 0):
        x, factor = shifted(out, item * size * columns), shifted(lower, item * size * size)
        if routine and columns > 1:
            m, n = reference(columns, types.int32), reference(size, types.int32)
            side, half = reference(_R, types.int8), reference(_U, types.int8)
            flip, unit = reference(_T if transpose else _N, types.int8), reference(_N, types.int8)
            call_pointer(
                routine, (side, half, flip, unit, m, n, reference(1.0, types.float64), factor, n, x, m)
            )
        elif columns == 1:
            _substitute_vector(x, factor, size, transpose)
        else:
            _substitute(x, factor, size, columns, transpose)
    return 0.0


@export("float64", _POINTER, _POINTER, *["int64"] * 4)
def cumsum(out: Any, a: Any, outer: int, length: int, inner: int, reverse: int) -> float:
    """Running sums over the middle axis of a[outer, length, inner], from its end with `reverse`."""
    stride = -inner if reverse else inner
    for block in range(outer):
        for j in range(inner):
            position = (block * length + (length - 1 if reverse else 0)) * inner + j
            total = -0.0
            for _ in range(length):
                total += a[position]
                out[position] = total
                position += stride
    return 0.0


@export("float64", _POINTER, _POINTER, *["int64"] * 3)
def maximum(out: Any, a: Any, outer: int, length: int, inner: int) -> float:
    """The largest along the middle axis of a[outer, length, inner]; NaN if any is."""
    for block in range(outer):
        for j in range(inner):
            line = shifted(a, block * length * inner + j)
            largest, missing = -math.inf, False
            for k in range(length):
                value = line[k * inner]
                largest = value if value > largest else largest
                missing |= value != value
            out[block * inner + j] = math.nan if missing else largest
    return 0.0
