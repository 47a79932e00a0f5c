"""Functions of general square matrices, and Kronecker products. Axes before the last two are batches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from conjugo.ir import arrays, elementwise, flat, reductions
from conjugo.ir.evaluation import with_rank
from conjugo.ir.expr import Array, Expr, as_expr, constant, node
from conjugo.ir.linear_algebra import batch_shape, matrix_transpose, square_matrix
from conjugo.ir.operation import Linear, Lowering, Operation

_KERNELS = "conjugo.ir.kernels.dense.functions"
_EQUAL_EIGENVALUES = 1e-14  # a gap below this share of the largest is rounding


class Determinant(NamedTuple):
    sign: Expr
    logabsdet: Expr


class Eigen(NamedTuple):
    eigenvalues: Expr
    eigenvectors: Expr


def _record(name: str, routines: tuple[str, ...], passes: int, **record: Any) -> Operation:
    """An operation that the kernel of its name computes, in about `passes` times size^3 operations."""

    def sizes(expr: Expr) -> tuple[int, int]:
        return expr.args[0].shape[-1], expr.shape[-1]

    def room(expr: Expr) -> int:
        size, columns = sizes(expr)
        return size * (3 * size + columns + 11) + 4

    def operations(expr: Expr) -> int:
        size, columns = sizes(expr)
        return size * size * (passes * size + columns)

    def numbers(expr: Expr, draws: int, routine: Callable[[str, int], int]) -> list[int]:
        addresses = (routine(one, operations(expr)) for one in routines)
        return [draws * math.prod(expr.shape[:-2]), *sizes(expr), *addresses]

    def value(expr: Expr, *values: Array) -> Array:
        from conjugo.native import load_library
        from conjugo.native.routines import routine_address

        draws = max(map(len, values))
        out = np.empty(draws * expr.size + room(expr))
        batches = (
            np.broadcast_to(with_rank(one, expr.ndim), (draws, *expr.shape[:-2], *one.shape[-2:]))
            for one in values
        )
        buffers = [np.ascontiguousarray(one, np.float64) for one in batches]
        if expr.size:
            load_library(_KERNELS).call(name, out, *buffers, *numbers(expr, draws, routine_address))
        return out[: draws * expr.size].reshape(draws, *expr.shape)

    def lower(lowering: Lowering, expr: Expr) -> Expr:
        buffers = [lowering.buffer(arg, expr.shape[:-2] + arg.shape[-2:]) for arg in expr.args]
        return flat.kernel(_KERNELS, name, buffers, numbers(expr, 1, lowering.routine), expr.size, room(expr))

    def cost(expr: Expr) -> int:
        return 2 + (100 * passes + operations(expr) // 2) // max(math.prod(expr.shape[-2:]), 1)

    return Operation(name, value=value, lower=lower, cost=cost, core_ndim=2, **record)


def solve(matrix: Any, right: Any) -> Expr:
    """inverse(matrix) @ right, as numpy.linalg.solve. NaN if the matrix is singular.

    Args:
        matrix: A square matrix. Axes before the last two are batches.
        right: A vector or a matrix.
    """
    matrix, right = square_matrix(matrix), as_expr(right)
    batch = batch_shape(matrix, right, right.shape[-2:][:1] == matrix.shape[-1:])
    if right.ndim == 1:
        return solve(matrix, right[:, None])[..., 0]
    return node("solve", [matrix, right], None, (*batch, *right.shape[-2:]))


def _solve_derivative(result: Expr, position: int, adjoint: Expr) -> Expr:
    back = solve(matrix_transpose(result.args[0]), adjoint)
    return back if position else -(back @ matrix_transpose(result))


SOLVE = _record(
    "solve",
    ("solve",),
    1,
    build=lambda _, matrix, right: solve(matrix, right),
    derivative=_solve_derivative,
    linear=Linear.AFTER_FIRST,
)


def inv(matrix: Any) -> Expr:
    """The inverse, as numpy.linalg.inv. NaN if the matrix is singular.

    Args:
        matrix: A square matrix. Axes before the last two are batches.
    """
    matrix = square_matrix(matrix)
    return solve(matrix, constant(np.eye(matrix.shape[-1])))


def slogdet(matrix: Any) -> Determinant:
    """The sign of the determinant and the logarithm of its size, as numpy.linalg.slogdet.

    Args:
        matrix: A square matrix. Axes before the last two are batches.
    """
    matrix = square_matrix(matrix)
    if not matrix.shape[-1]:
        return Determinant(arrays.broadcast_to(1, matrix.shape[:-2]), arrays.zeros(matrix.shape[:-2]))
    pair = SLOGDET.build(None, matrix)
    return Determinant(pair[..., 0, 0], pair[..., 0, 1])


def det(matrix: Any) -> Expr:
    sign, logarithm = slogdet(matrix)
    return sign * elementwise.exp(logarithm)


SLOGDET = _record(
    "slogdet",
    ("slogdet",),
    1,
    build=lambda _, matrix: node("slogdet", [square_matrix(matrix)], None, (*matrix.shape[:-2], 1, 2)),
    derivative=lambda result, _, adjoint: elementwise.masked_multiply(
        adjoint[..., 1:], inv(matrix_transpose(result.args[0]))
    ),
)


def _eigen_rows(_attribute: None, matrix: Expr) -> Expr:
    """A row of eigenvalues, then a row for each eigenvector."""
    size = square_matrix(matrix).shape[-1]
    return node("eigh", [matrix], None, (*matrix.shape[:-2], size + 1, size))


def eigh(matrix: Any) -> Eigen:
    """The rising eigenvalues of a symmetric matrix and its eigenvectors in columns, as numpy.linalg.eigh.

    Only the lower triangle is read.

    Args:
        matrix: A square matrix. Axes before the last two are batches.
    """
    rows = _eigen_rows(None, as_expr(matrix))
    vectors = rows[..., 1:, :]
    # LAPACK's signs jump about. No vector of a patterned matrix is likely to be orthogonal to these weights.
    lean = (vectors * constant(1 / (np.pi + np.arange(rows.shape[-1])))).sum(-1, keepdims=True)
    return Eigen(rows[..., 0, :], matrix_transpose(vectors * elementwise.where(lean < 0, -1, 1)))


def eigvalsh(matrix: Any) -> Expr:
    return eigh(matrix).eigenvalues


def _eigh_derivative(result: Expr, _position: int, adjoint: Expr) -> Expr:
    """Giles (2008), "Collected matrix derivative results". Vectors with one eigenvalue do not mix."""
    values, vectors, size = result[..., :1, :], result[..., 1:, :], result.shape[-1]
    gaps = values - matrix_transpose(values)
    apart = abs(gaps) > _EQUAL_EIGENVALUES * reductions.max(abs(values), -1, keepdims=True)
    turns = vectors @ matrix_transpose(adjoint[..., 1:, :])
    mixing = (turns - matrix_transpose(turns)) * apart / elementwise.where(apart, gaps, 1)
    inner = mixing + adjoint[..., :1, :] * constant(2 * np.eye(size))
    return (matrix_transpose(vectors) @ inner @ vectors) * constant(np.tri(size) - 0.5 * np.eye(size))


EIGH = _record("eigh", ("eigh",), 10, build=_eigen_rows, derivative=_eigh_derivative)


def expm(matrix: Any) -> Expr:
    """The matrix exponential, as scipy.linalg.expm.

    Args:
        matrix: A square matrix. Axes before the last two are batches.
    """
    matrix = square_matrix(matrix)
    return node("expm", [matrix], None, matrix.shape)


def _expm_derivative(result: Expr, _position: int, adjoint: Expr) -> Expr:
    """A corner of the exponential of a block matrix (Mathias 1996). A large adjoint would cost digits."""
    flipped, size = matrix_transpose(result.args[0]), result.shape[-1]
    largest = reductions.max(abs(adjoint), (-2, -1), keepdims=True)
    scale = elementwise.stop_gradient(elementwise.where(largest > 0, largest, 1))
    top = arrays.concatenate([flipped, adjoint / scale], -1)
    bottom = arrays.concatenate([arrays.zeros(result.shape), flipped], -1)
    return expm(arrays.concatenate([top, bottom], -2))[..., :size, size:] * scale


EXPM = _record(
    "expm", ("solve", "matmul"), 16, build=lambda _, matrix: expm(matrix), derivative=_expm_derivative
)


def kron_over(left: Any, right: Any, axes: int | None = None) -> Expr:
    """The Kronecker product over at most so many last axes. Over all of them, it is NumPy's."""
    left, right = as_expr(left), as_expr(right)
    rank = max(left.ndim, right.ndim)
    axes = rank if axes is None else min(axes, rank)
    left, right = (one[(None,) * max(axes - one.ndim, 0)] for one in (left, right))
    product = left[(..., *(slice(None), None) * axes)] * right[(..., *(None, slice(None)) * axes)]
    batch = product.shape[: rank - axes]
    lengths = [left.shape[axis] * right.shape[axis] for axis in range(-axes, 0)]
    # The first axis follows the data when those are replaced.
    return product.reshape((-1, *batch[1:], *lengths) if batch and product.size else (*batch, *lengths))


def kron(left: Any, right: Any) -> Expr:
    """The Kronecker product of two matrices or vectors. Axes before the last two are batches.

    Args:
        left: The first array or expression.
        right: The second.
    """
    return kron_over(left, right, 2)
