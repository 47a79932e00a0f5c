"""Matrix operations. Axes before the last two are batches."""

import math
from typing import Any, Literal

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import arrays, flat
from conjugo.ir.bounds import Bounds, interval_product, sum_of
from conjugo.ir.evaluation import with_rank
from conjugo.ir.expr import Array, Expr, Shape, as_expr, constant, node
from conjugo.ir.operation import Linear, Lowering, Operation
from conjugo.ir.text import infix


def matrix_transpose(value: Any) -> Expr:
    """The last two axes swapped."""
    value = as_expr(value)
    return arrays.transpose(value, [*range(value.ndim - 2), -1, -2])


def batch_shape(left: Expr, right: Expr, fits: bool) -> Shape:
    try:
        if fits:
            return np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        pass
    raise ConjugoError(
        f"The matrix shapes do not fit: {left!r} is {left.shape} and {right!r} is {right.shape}. "
        "The first needs as many columns as the second has rows."
    )


def _call(lowering: Lowering, expr: Expr, buffers: list[Expr], sizes: list[int], operations: int) -> Expr:
    """The kernel of the operation's name. `operations` is 0 for shapes at which plain loops always win."""
    numbers = [math.prod(expr.shape[:-2]), *sizes, lowering.routine(expr.op, operations)]
    return lowering.kernel(expr.op, buffers, numbers, expr.size)


def _dense_cost(expr: Expr) -> int:
    return 1 + expr.args[0].shape[-1] // 2


def matmul(left: Any, right: Any) -> Expr:
    """left @ right.

    Args:
        left: The first array or expression.
        right: The second.
    """
    left, right = as_expr(left), as_expr(right)
    fits = bool(left.shape and right.shape) and left.shape[-1] == right.shape[-min(right.ndim, 2)]
    batch = batch_shape(left, right, fits)
    if left.ndim == right.ndim == 1:
        return (left * right).sum()
    if right.ndim == 1 and left.ndim > 2:
        return matmul(left, right[:, None])[..., 0]
    if left.ndim == 1 and right.ndim > 2:
        return matmul(left[None, :], right)[..., 0, :]
    columns = right.shape[-1:] if right.ndim > 1 else ()
    return node("matmul", [left, right], None, (*batch, *left.shape[-2:-1], *columns))


def _matmul_value(expr: Expr, left: Array, right: Array) -> Array:
    if right.ndim == 2:
        return right @ left[0].T if len(left) == 1 else (left @ right[:, :, None])[..., 0]
    if left.ndim == 2:
        return left @ right[0] if len(right) == 1 else (left[:, None, :] @ right)[:, 0]
    return with_rank(left, expr.ndim) @ with_rank(right, expr.ndim)


def _matmul_derivative(result: Expr, position: int, adjoint: Expr) -> Expr:
    left, right = result.args
    if right.ndim == 1:
        return adjoint @ left if position else adjoint[:, None] * right
    if left.ndim == 1:
        return left[:, None] * adjoint if position else right @ adjoint
    return matrix_transpose(left) @ adjoint if position else adjoint @ matrix_transpose(right)


def _matmul_bounds(expr: Expr, left: Bounds, right: Bounds) -> Bounds:
    count = expr.args[0].shape[-1]
    return sum_of(interval_product(left, right), count, count)


def _untransposed(matrix: Expr) -> Expr:
    """What a transposed matrix was made from, which the kernel can read as it stands."""
    flipped = matrix.op == "transpose" and matrix.variables and matrix_transpose(matrix) is matrix.args[0]
    return matrix.args[0] if flipped else matrix


def _lower_matrix_vector(lowering: Lowering, matrix: Expr, vector: Expr, vector_first: bool) -> Expr:
    """A product with a data matrix joins the loop over its long axis."""
    wide = matrix.shape[0] < matrix.shape[1]
    rows, columns = max(matrix.shape), min(matrix.shape)
    stored, layout = lowering.flat(matrix), (matrix.shape, wide)
    if vector_first == wide:
        return node("row_dot", [lowering.buffer(vector), stored], layout, (rows,))
    weights = flat.filled(lowering.flat(vector), rows)
    return node("column_dot", [weights, stored], layout, flat.shape_of(columns))


def _lower_matmul(lowering: Lowering, expr: Expr) -> Expr:
    left, right = expr.args
    for matrix, vector in ((left, right), (right, left)):
        if vector.ndim == 1 and lowering.flat(matrix).op == "constant" and lowering.flat(matrix).shape:
            return _lower_matrix_vector(lowering, matrix, vector, vector is left)
    sizes = [math.prod(left.shape[-2:-1]), left.shape[-1], right.shape[-1] if right.ndim > 1 else 1]
    sources = [_untransposed(arg) for arg in expr.args]
    flips = [source is not arg for source, arg in zip(sources, expr.args, strict=True)]
    buffers = [lowering.buffer(source, expr.shape[:-2] + source.shape[-2:]) for source in sources]
    return _call(lowering, expr, buffers, [*sizes, *flips], 2 * math.prod(sizes) if min(sizes) > 1 else 0)


MATMUL = Operation(
    "matmul",
    build=lambda mark, left, right: gram(left) if mark else matmul(left, right),
    attribute=Literal["gram"] | None,
    value=_matmul_value,
    lower=_lower_matmul,
    derivative=_matmul_derivative,
    bounds=_matmul_bounds,
    cost=_dense_cost,
    linear=Linear.EACH,
    notation=infix(" @ ", 2),
)


def dot(left: Any, right: Any) -> Expr:
    """As numpy.dot, for scalars, vectors and matrices.

    Args:
        left: The first array or expression.
        right: The second.
    """
    left, right = as_expr(left), as_expr(right)
    if max(left.ndim, right.ndim) > 2:
        raise ConjugoError(f"dot takes at most matrices, not shapes {left.shape} and {right.shape}. Use @.")
    return matmul(left, right) if left.shape and right.shape else left * right


def outer(left: Any, right: Any) -> Expr:
    """As numpy.outer, for expressions.

    Args:
        left: The first array or expression.
        right: The second.
    """
    return arrays.reshape(left, -1)[:, None] * arrays.reshape(right, -1)


def square_matrix(value: Any) -> Expr:
    value = as_expr(value)
    if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
        raise ConjugoError(f"Expected a square matrix, but {value!r} has shape {value.shape}.")
    return value


def cholesky(matrix: Any) -> Expr:
    """The lower Cholesky factor, from the lower triangle. NaN unless the matrix is positive definite.

    Args:
        matrix: A square matrix. Axes before the last two are batches.
    """
    matrix = square_matrix(matrix)
    if matrix.op == "matmul" and matrix.attr == "gram":
        return matrix.args[0]
    return node("cholesky", [matrix], None, matrix.shape)


def _factorised(matrices: Array) -> Array:
    try:
        factors = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.stack([_factorised(matrix) for matrix in matrices])
    return np.where(np.isfinite(factors).all((-2, -1), keepdims=True), factors, np.nan)


def _cholesky_derivative(factor: Expr, _position: int, adjoint: Expr) -> Expr:
    """Murray (2016), "Differentiation of the Cholesky decomposition", on the lower triangle."""
    size = factor.shape[-1]
    half_lower = constant(np.tri(size) - 0.5 * np.eye(size))
    inner = (matrix_transpose(factor) @ adjoint) * half_lower
    inner = solve_triangular(factor, inner + matrix_transpose(inner), transpose=True)
    return solve_triangular(factor, matrix_transpose(inner), transpose=True) * half_lower


def _lower_cholesky(lowering: Lowering, expr: Expr) -> Expr:
    size = expr.shape[-1]
    return _call(lowering, expr, [lowering.buffer(expr.args[0])], [size], size**3 // 3)


CHOLESKY = Operation(
    "cholesky",
    build=lambda _, matrix: cholesky(matrix),
    value=lambda _, value: _factorised(value),
    lower=_lower_cholesky,
    derivative=_cholesky_derivative,
    cost=_dense_cost,
    core_ndim=2,
)


def gram(factor: Expr) -> Expr:
    """L @ L.T for a Cholesky factor L, marked so that `cholesky` gives L back without loss."""
    return node("matmul", [square_matrix(factor), matrix_transpose(factor)], "gram", factor.shape)


def solve_triangular(lower: Any, right: Any, *, transpose: bool = False) -> Expr:
    """inverse(L) @ right, or inverse(L.T) @ right, for lower triangular L.

    Args:
        lower: The matrix L.
        right: A vector or a matrix.
        transpose: True solves with L.T.
    """
    lower, right = square_matrix(lower), as_expr(right)
    if right.ndim == 1:
        return solve_triangular(lower, right[:, None], transpose=transpose)[..., 0]
    batch = batch_shape(lower, right, right.shape[-2:-1] == lower.shape[-1:])
    return node("solve_triangular", [lower, right], transpose, (*batch, *right.shape[-2:]))


def _solve_value(expr: Expr, lower: Array, right: Array) -> Array:
    lower, right = with_rank(lower, expr.ndim), with_rank(right, expr.ndim)
    solution = np.empty((max(len(lower), len(right)), *expr.shape))
    size = lower.shape[-1]
    if size > 64 and (np.diagonal(lower, axis1=-2, axis2=-1) != 0).all():
        from scipy import linalg

        lower, right = (np.broadcast_to(x, solution.shape[:-2] + x.shape[-2:]) for x in (lower, right))
        for at in np.ndindex(solution.shape[:-2]):
            solution[at] = linalg.solve_triangular(
                lower[at], right[at], int(expr.attr), lower=True, check_finite=False
            )
        return solution
    matrix = lower.swapaxes(-1, -2) if expr.attr else lower
    for row in reversed(range(size)) if expr.attr else range(size):
        solved = slice(row + 1, None) if expr.attr else slice(row)
        known = (matrix[..., row, None, solved] @ solution[..., solved, :])[..., 0, :]
        solution[..., row, :] = (right[..., row, :] - known) / matrix[..., row, row, None]
    return solution


def _solve_derivative(result: Expr, position: int, adjoint: Expr) -> Expr:
    lower = result.args[0]
    back = solve_triangular(lower, adjoint, transpose=not result.attr)
    if position:
        return back
    product = result @ matrix_transpose(back) if result.attr else back @ matrix_transpose(result)
    return product * constant(-np.tri(lower.shape[-1]))


def _lower_solve(lowering: Lowering, expr: Expr) -> Expr:
    size, columns = expr.shape[-2:]
    buffers = [lowering.buffer(arg, expr.shape[:-2] + arg.shape[-2:]) for arg in expr.args]
    operations = size * size * columns if columns > 1 else 0
    return _call(lowering, expr, buffers, [size, columns, expr.attr], operations)


SOLVE_TRIANGULAR = Operation(
    "solve_triangular",
    build=lambda flag, lower, right: solve_triangular(lower, right, transpose=flag),
    attribute=bool,
    value=_solve_value,
    lower=_lower_solve,
    derivative=_solve_derivative,
    cost=_dense_cost,
    linear=Linear.AFTER_FIRST,
    core_ndim=2,
)


def diagonal(matrix: Any) -> Expr:
    """The diagonal of the last two axes."""
    matrix = square_matrix(matrix)
    positions = constant(np.arange(matrix.shape[-1]))
    return matrix[..., positions, positions]


def diag(value: Any) -> Expr:
    """As numpy.diag: the diagonal matrix of a vector, or the diagonal of a matrix.

    Args:
        value: Numbers, an array or an expression.
    """
    value = as_expr(value)
    return value * constant(np.eye(value.shape[0])) if value.ndim == 1 else diagonal(value)
