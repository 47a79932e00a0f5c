"""Matrix operations. Axes before the last two are batches."""

from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import arrays
from conjugo.ir.expr import Expr, Shape, as_expr, constant, node


def matrix_transpose(value: Any) -> Expr:
    """The last two axes swapped."""
    value = as_expr(value)
    return arrays.transpose(value, [*range(value.ndim - 2), -1, -2])


def _batch(left: Expr, right: Expr, fits: bool) -> Shape:
    try:
        if fits:
            return np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        pass
    raise ConjugoError(
        f"The matrix shapes do not fit: {left!r} is {left.shape} and {right!r} is {right.shape}. "
        "The first needs as many columns as the second has rows."
    )


def matmul(left: Any, right: Any) -> Expr:
    """left @ right."""
    left, right = as_expr(left), as_expr(right)
    fits = bool(left.shape and right.shape) and left.shape[-1] == right.shape[-min(right.ndim, 2)]
    batch = _batch(left, right, fits)
    if left.ndim == right.ndim == 1:
        return arrays.sum(left * right)
    if right.ndim == 1 and left.ndim > 2:
        return matmul(left, right[:, None])[..., 0]
    if left.ndim == 1 and right.ndim > 2:
        return matmul(left[None, :], right)[..., 0, :]
    columns = right.shape[-1:] if right.ndim > 1 else ()
    return node("matmul", [left, right], None, (*batch, *left.shape[-2:-1], *columns))


def dot(left: Any, right: Any) -> Expr:
    """As numpy.dot, for scalars, vectors and matrices."""
    left, right = as_expr(left), as_expr(right)
    if max(left.ndim, right.ndim) > 2:
        raise ConjugoError(f"dot takes at most matrices, not shapes {left.shape} and {right.shape}. Use @.")
    return matmul(left, right) if left.shape and right.shape else left * right


def outer(left: Any, right: Any) -> Expr:
    """As numpy.outer, for expressions."""
    return arrays.reshape(left, -1)[:, None] * arrays.reshape(right, -1)


def _square(value: Any) -> Expr:
    value = as_expr(value)
    if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
        raise ConjugoError(f"Expected a square matrix, but {value!r} has shape {value.shape}.")
    return value


def cholesky(matrix: Any) -> Expr:
    """The lower Cholesky factor, from the lower triangle. NaN unless the matrix is positive definite."""
    matrix = _square(matrix)
    if matrix.op == "matmul" and matrix.attr == "gram":
        return matrix.args[0]
    return node("cholesky", [matrix], None, matrix.shape)


def gram(factor: Expr) -> Expr:
    """L @ L.T for a Cholesky factor L, marked so that `cholesky` gives L back without loss."""
    return node("matmul", [factor, matrix_transpose(factor)], "gram", factor.shape)


def solve_triangular(lower: Any, right: Any, *, transpose: bool = False) -> Expr:
    """inverse(L) @ right, or inverse(L.T) @ right, for lower triangular L."""
    lower, right = _square(lower), as_expr(right)
    if right.ndim == 1:
        return solve_triangular(lower, right[:, None], transpose=transpose)[..., 0]
    batch = _batch(lower, right, right.shape[-2:-1] == lower.shape[-1:])
    return node("solve_triangular", [lower, right], transpose, (*batch, *right.shape[-2:]))


def diagonal(matrix: Any) -> Expr:
    """The diagonal of the last two axes."""
    matrix = _square(matrix)
    positions = constant(np.arange(matrix.shape[-1]))
    return matrix[..., positions, positions]


def diag(value: Any) -> Expr:
    """As numpy.diag: the diagonal matrix of a vector, or the diagonal of a matrix."""
    value = as_expr(value)
    return value * constant(np.eye(value.shape[0])) if value.ndim == 1 else diagonal(value)
