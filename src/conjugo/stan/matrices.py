"""Stan's linear algebra and covariance functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import covariances
from conjugo.distributions.vectors import inverse_from_factor, log_diagonal
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.ir import matrix_transpose as flipped
from conjugo.ir.matrix_functions import det
from conjugo.programs import limits, moves
from conjugo.programs.types import MATRIX, REAL, ROW_VECTOR, VECTOR, Type
from conjugo.programs.values import (
    Uneven,
    Value,
    apply,
    apply_to_each,
    each_element,
    elementwise,
    ragged_lengths,
)
from conjugo.stan.arrays import INTS, reshaped, total
from conjugo.stan.signatures import call_function, define, procedure


def _eye(size: int) -> np.ndarray:
    limits.check_size((size, size))
    return np.eye(size)


def _lower(matrix: Expr) -> Expr:
    return (
        matrix if matrix.op == "cholesky" else ir.where(np.tri(matrix.shape[-2], matrix.shape[-1]), matrix, 0)
    )


# Products. With lanes, one factor that all share makes them a single product of matrices.


def _dot(left: Expr, right: Expr) -> Expr:
    if left.ndim < right.ndim:
        left, right = right, left
    return left @ right if right.ndim == 1 else (left * right).sum(-1)


def _times_vector(matrix: Expr, vector: Expr) -> Expr:
    if matrix.ndim == 2:
        return matrix @ vector if vector.ndim == 1 else vector @ matrix.T
    if vector.ndim == 1:
        rows = matrix.reshape((math.prod(matrix.shape[:-1]), vector.shape[0]))
        return (rows @ vector).reshape(matrix.shape[:-1])
    return (matrix * vector[..., None, :]).sum(-1)


def _row_times(row: Expr, matrix: Expr) -> Expr:
    return row @ matrix if matrix.ndim == 2 else _times_vector(flipped(matrix), row)


def _product(left: Expr, right: Expr) -> Expr:
    if left.op == "cholesky" and right is flipped(left):
        return left.args[0] if left.args[0].op == "variable" else ir.gram(left)
    return left @ right


@procedure("dot_product", "list list")
@procedure("* multiply", "row vector")
def _dot_product(left: Value, right: Value) -> Value:
    if ragged_lengths([left, right]) is not None:
        return total(elementwise(ir.multiply, VECTOR, left, right))
    if left.shape != right.shape:
        raise ConjugoError(f"The sizes must match, but are {left.shape[0]} and {right.shape[0]}.")
    return apply(_dot, REAL, left, right)


@procedure("* multiply", "matrix vector")
def _matrix_times_vector(matrix: Value, vector: Value) -> Value:
    lengths = matrix.lengths
    if lengths is not None and vector.lengths is None:
        rows = _dot_product(each_element(matrix, lengths), each_element(vector, lengths, rank=1))
        return Value(rows.data, VECTOR, True, lengths)
    if matrix.shape[1:] != vector.shape:
        raise ConjugoError(
            f"The matrix has {matrix.shape[1]} columns, but the vector has size {vector.shape[0]}."
        )
    return apply(_times_vector, VECTOR, matrix, vector)


def _quadratic(matrix: Expr, other: Expr) -> Expr:
    return flipped(other) @ matrix @ other


def scaled_both_ways(matrix: Expr, scales: Expr) -> Expr:
    return matrix * (scales[..., :, None] * scales[..., None, :])


define("* multiply", "row[n] matrix[n,m]", ROW_VECTOR, _row_times)
define("* multiply", "matrix[k,n] matrix[n,m]", MATRIX, _product)
define("* multiply", "vector row", MATRIX, lambda a, b: a[..., :, None] * b[..., None, :])
procedure("dot_self", "list")(lambda value: total(elementwise(ir.square, VECTOR, value)))
define("rows_dot_product", "matrix[m,n] matrix[m,n]", VECTOR, lambda a, b: (a * b).sum(-1))
define("rows_dot_product", "vector[n] vector[n]", VECTOR, ir.multiply)
define("rows_dot_product", "row[n] row[n]", VECTOR, lambda a, b: (a * b).sum(-1, keepdims=True))
define("columns_dot_product", "matrix[m,n] matrix[m,n]", ROW_VECTOR, lambda a, b: (a * b).sum(-2))
define("columns_dot_product", "row[n] row[n]", ROW_VECTOR, ir.multiply)
define("columns_dot_product", "vector[n] vector[n]", ROW_VECTOR, lambda a, b: (a * b).sum(-1, keepdims=True))
procedure("rows_dot_self", "any")(lambda value: call_function("rows_dot_product", value, value))
procedure("columns_dot_self", "any")(lambda value: call_function("columns_dot_product", value, value))
define("crossprod", "matrix", MATRIX, lambda x: flipped(x) @ x)
define("tcrossprod", "matrix", MATRIX, lambda x: _product(x, flipped(x)))
define(
    "multiply_lower_tri_self_transpose", "matrix", MATRIX, lambda x: _product(_lower(x), flipped(_lower(x)))
)
define("quad_form quad_form_sym", "matrix[n,n] matrix[n,m]", MATRIX, _quadratic)
define("quad_form quad_form_sym", "matrix[n,n] vector[n]", REAL, lambda a, x: _dot(x, _times_vector(a, x)))
define("quad_form_diag", "matrix[n,n] line[n]", MATRIX, scaled_both_ways)
define("trace_quad_form", "matrix[n,n] matrix[n,m]", REAL, lambda a, b: (b * (a @ b)).sum((-2, -1)))
define("trace_quad_form", "matrix[n,n] vector[n]", REAL, lambda a, x: _dot(x, _times_vector(a, x)))
define(
    "trace_gen_quad_form",
    "matrix[m,m] matrix[n,n] matrix[n,m]",
    REAL,
    lambda d, a, b: (flipped(d) * _quadratic(a, b)).sum((-2, -1)),
)

# Diagonals

define("diag_pre_multiply", "line[m] matrix[m,n]", MATRIX, lambda scales, x: scales[..., :, None] * x)
define("diag_post_multiply", "matrix[m,n] line[n]", MATRIX, lambda x, scales: x * scales[..., None, :])
define("diag_matrix", "vector", MATRIX, lambda x: x[..., None, :] * _eye(x.shape[-1]))
define("trace", "matrix[n,n]", REAL, lambda x: ir.diagonal(x).sum(-1))
define("add_diag", "matrix real", MATRIX, lambda x, c: x + c[..., None, None] * np.eye(*x.shape[-2:]))
define("add_diag", "matrix[n,n] line[n]", MATRIX, lambda x, c: x + c[..., None, :] * np.eye(c.shape[-1]))
define(
    "symmetrize_from_lower_tri", "matrix[n,n]", MATRIX, lambda x: ir.where(np.tri(x.shape[-1]), x, flipped(x))
)
procedure("identity_matrix", "int")(lambda size: Value(_eye(size.count()), MATRIX))


@procedure("diagonal", "matrix")
def _diagonal(matrix: Value) -> Value:
    size = min(matrix.shape)
    return apply(lambda x: ir.diagonal(x[..., :size, :size]), VECTOR, matrix)


# Factorisations


def _solve_definite(matrix: Expr, right: Expr) -> Expr:
    factor = ir.cholesky(matrix)
    return ir.solve_triangular(factor, ir.solve_triangular(factor, right), transpose=True)


def _define_division(
    left: str, right: str, solve: Callable[..., Expr], solve_flipped: Callable[..., Expr]
) -> None:
    define(left, "matrix[n,n] matrix[n,m]", MATRIX, solve)
    define(left, "matrix[n,n] vector[n]", VECTOR, lambda a, b: solve(a, b[..., None])[..., 0])
    define(right, "matrix[m,n] matrix[n,n]", MATRIX, lambda b, a: flipped(solve_flipped(a, flipped(b))))
    define(right, "row[n] matrix[n,n]", ROW_VECTOR, lambda b, a: solve_flipped(a, b[..., None])[..., 0])


_define_division("\\ mdivide_left", "/ mdivide_right", ir.solve, lambda a, b: ir.solve(flipped(a), b))
_define_division("mdivide_left_spd", "mdivide_right_spd", _solve_definite, _solve_definite)
_define_division(
    "mdivide_left_tri_low",
    "mdivide_right_tri_low",
    ir.solve_triangular,
    partial(ir.solve_triangular, transpose=True),
)
define("mdivide_left_tri_low", "matrix[n,n]", MATRIX, lambda x: ir.solve_triangular(x, np.eye(x.shape[-1])))
define("inverse", "matrix[n,n]", MATRIX, ir.inv)
define("inverse_spd", "matrix[n,n]", MATRIX, lambda x: inverse_from_factor(ir.cholesky(x)))
define("chol2inv", "matrix[n,n]", MATRIX, inverse_from_factor)
define("determinant", "matrix[n,n]", REAL, det)
define("log_determinant", "matrix[n,n]", REAL, lambda x: ir.slogdet(x)[1])
define("log_determinant_spd", "matrix[n,n]", REAL, lambda x: 2 * log_diagonal(ir.cholesky(x)))
define("eigenvalues_sym", "matrix[n,n]", VECTOR, lambda x: ir.eigh(x)[0])
define("eigenvectors_sym", "matrix[n,n]", MATRIX, lambda x: ir.eigh(x)[1])
define("matrix_exp", "matrix[n,n]", MATRIX, ir.expm)
define("matrix_exp_multiply", "matrix[n,n] matrix[n,m]", MATRIX, lambda a, b: ir.expm(a) @ b)
define(
    "scale_matrix_exp_multiply",
    "real matrix[n,n] matrix[n,m]",
    MATRIX,
    lambda t, a, b: ir.expm(t[..., None, None] * a) @ b,
)


@procedure("cholesky_decompose", "matrix[n,n]")
def _cholesky(matrix: Value) -> Value:
    factor = apply(ir.cholesky, MATRIX, matrix)
    if isinstance(factor.data, np.ndarray) and np.isnan(factor.data).any():
        raise ConjugoError("The matrix is not positive definite.")
    return factor


@procedure("matrix_power", "matrix[n,n] int")
def _matrix_power(matrix: Value, exponent: Value) -> Value:
    digits = f"{exponent.count('The power'):b}"

    def power(x: Expr) -> Expr:
        result = x if digits != "0" else ir.broadcast_to(np.eye(x.shape[-1]), x.shape)
        for digit in digits[1:]:
            result = result @ result @ x if digit == "1" else result @ result
        return result

    return apply(power, MATRIX, matrix)


def _qr(matrix: Expr, mode: Any) -> list[Expr]:
    """With a positive diagonal in R, as Stan has it."""
    if matrix.variables and mode == "reduced":
        lower = ir.cholesky(flipped(matrix) @ matrix)
        return [flipped(ir.solve_triangular(lower, flipped(matrix))), flipped(lower)]
    limits.check_size((*matrix.shape[:-1], matrix.shape[-2 if mode == "complete" else -1]))
    q, r = np.linalg.qr(_finite_data(matrix), mode)
    signs = np.ones(r.shape[:-1])
    signs[..., : min(r.shape[-2:])] = np.where(np.diagonal(r, axis1=-2, axis2=-1) < 0, -1, 1)
    return [ir.constant(q * signs[..., None, :]), ir.constant(r * signs[..., None])]


def _finite_data(matrix: Expr) -> np.ndarray:
    if matrix.variables or not matrix.size or not np.isfinite(matrix.value).all():
        raise ConjugoError("It is supported only for a matrix of finite data.")
    return matrix.value


define("qr_thin_Q", "matrix", MATRIX, lambda x: _qr(x, "reduced")[0])
define("qr_thin_R", "matrix", MATRIX, lambda x: _qr(x, "reduced")[1])
define("qr_Q", "matrix", MATRIX, lambda x: _qr(x, "complete")[0])
define("qr_R", "matrix", MATRIX, lambda x: _qr(x, "complete")[1])
define("singular_values", "matrix", VECTOR, lambda x: ir.constant(np.linalg.svdvals(_finite_data(x))))
define("generalized_inverse", "matrix", MATRIX, lambda x: ir.constant(np.linalg.pinv(_finite_data(x))))

# Sparse matrices, in compressed rows


def _shared_numbers(value: Value, role: str) -> np.ndarray:
    numbers, shape = value.known(), value.shape
    if numbers is None:
        raise ConjugoError(f"{role} must be data.")
    if value.laned and (numbers != numbers[0]).any():
        raise Uneven(np.arange(len(numbers)))
    return np.reshape(numbers[0] if value.laned else numbers, shape)


def _csr_entries(
    rows: Value, columns: Value, weights: Value, *indices: Value
) -> tuple[np.ndarray, np.ndarray]:
    places, starts = (_shared_numbers(one, "The indices of a sparse matrix") - 1 for one in indices)
    size = weights.shape[0]
    fits = len(starts) == rows.count() + 1 and len(places) == size and starts[0] == 0 and starts[-1] == size
    if not (fits and (np.diff(starts) >= 0).all() and ((places >= 0) & (places < columns.count())).all()):
        raise ConjugoError("The indices do not describe a sparse matrix of this size.")
    return np.repeat(np.arange(rows.count()), np.diff(starts).astype(int)), places.astype(int)


@procedure("csr_matrix_times_vector", "int int vector ints ints vector")
def _csr_times_vector(rows: Value, columns: Value, weights: Value, *others: Value) -> Value:
    own, places = _csr_entries(rows, columns, weights, *others[:2])
    if others[2].shape != (columns.count(),):
        raise ConjugoError(
            f"The matrix has {columns.count()} columns, but the vector has size {others[2].shape[0]}."
        )
    count = rows.count()

    def product(w: Expr, x: Expr) -> Expr:
        terms = w * x[..., places]
        if terms.ndim == 1 and terms.variables and terms.size:
            return moves.segment_sum(terms, own, count)
        return ir.scatter_add(terms, [ir.constant(own)], (*terms.shape[:-1], count), terms.ndim - 1)

    return apply(product, VECTOR, weights, others[2])


@procedure("csr_to_dense_matrix", "int int vector ints ints")
def _csr_to_dense(rows: Value, columns: Value, weights: Value, *indices: Value) -> Value:
    entries = [ir.constant(one) for one in _csr_entries(rows, columns, weights, *indices)]
    shape = rows.count(), columns.count()
    return apply(lambda w: ir.scatter_add(w, entries, w.shape[:-1] + shape, w.ndim - 1), MATRIX, weights)


def _csr_part(part: Callable[[np.ndarray], np.ndarray], kind: Type, matrix: Value) -> Value:
    return Value(np.asarray(part(_shared_numbers(matrix, "The matrix")), float), kind)


procedure("csr_extract_w", "matrix")(partial(_csr_part, lambda x: x[x != 0], VECTOR))
procedure("csr_extract_v", "matrix")(partial(_csr_part, lambda x: np.nonzero(x)[1] + 1, INTS))
procedure("csr_extract_u", "matrix")(partial(_csr_part, lambda x: np.cumsum([1, *(x != 0).sum(1)]), INTS))

# Covariance functions


def _points(value: Value) -> Value:
    """A row for each point."""
    if value.type.arrays != 1 or value.type.rank > 2:
        raise ConjugoError("The inputs must be an array of numbers or of vectors.")
    return reshaped(value, MATRIX, (*value.shape, 1)[:2])


def _covariance(kernel: Callable[..., covariances.Kernel], *values: Value) -> Value:
    count = 2 if values[1].type.arrays else 1
    inputs, settings = [_points(value) for value in values[:count]], values[count:]
    if len({value.shape[1] for value in inputs}) > 1:
        raise ConjugoError("The two sets of inputs must have vectors of one size.")
    sd, scales, *others = settings
    scales = scales if scales.type.rank else reshaped(scales, VECTOR, (1,))

    def between(points: Expr, more: Expr, *own: Expr) -> Expr:
        return kernel(*own).between(points, more)

    applied = apply_to_each if any(value.laned for value in inputs) else apply
    return applied(between, MATRIX, inputs[0], inputs[-1], scales, sd, *others)


def _periodic(scales: Expr, sd: Expr, period: Expr) -> covariances.Kernel:
    return covariances.Periodic(period, scales, sd)


@procedure("gp_periodic_cov", "array real real real", "array array real real real")
def _periodic_covariance(*values: Value) -> Value:
    if values[0].type.rank != 1:
        raise ConjugoError("It is supported for inputs that are numbers, and not for vectors.")
    return _covariance(_periodic, *values)


@procedure("gp_dot_prod_cov", "array real", "array array real")
def _dot_product_covariance(*values: Value) -> Value:
    first, second = _points(values[0]), _points(values[-2])
    return apply(
        lambda a, b, sd: ir.square(sd)[..., None, None] + a @ flipped(b), MATRIX, first, second, values[-1]
    )


for _names, _kernel in {
    "gp_exp_quad_cov cov_exp_quad": covariances.SquaredExponential,
    "gp_exponential_cov": covariances.Exponential,
    "gp_matern32_cov": covariances.Matern32,
    "gp_matern52_cov": covariances.Matern52,
}.items():
    procedure(_names, "array real real", "array real list", "array array real real", "array array real list")(
        partial(_covariance, _kernel)
    )
