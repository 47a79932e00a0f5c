"""Weighted cross-products of sparse matrices, as expressions of the weights."""

from functools import partial
from typing import Any

import numpy as np

from conjugo.ir.arrays import broadcast_to
from conjugo.ir.expr import Expr, as_expr
from conjugo.ir.native_operations import native_operation
from conjugo.ir.operation import Linear, Operation

_operation = partial(native_operation, module="conjugo.ir.kernels.products", linear=Linear.FIRST)


def _ones_like(matrix: Any) -> Any:
    return type(matrix)((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape)


def _lists(matrix: Any) -> list[np.ndarray]:
    return [np.ascontiguousarray(one, np.int32) for one in (matrix.indptr, matrix.indices)]


class RowProducts:
    """left' diag(weights) right has entries at (`rows`, `columns`). Both are SciPy arrays held by rows.

    With no `right`, it is the lower triangle of left' diag(weights) left.
    """

    largest_product = 0

    def __init__(self, left: Any, right: Any = None) -> None:
        from scipy.sparse import tril

        self.lower, other = right is None, left if right is None else right
        left.sum_duplicates()
        by_column = other.tocsc()
        pattern = (_ones_like(by_column).T @ _ones_like(left)).T
        pattern = tril(pattern, format="csc") if self.lower else pattern.tocsc()
        self.count, self.room = left.shape
        self.rows, self.columns = (
            pattern.indices,
            np.repeat(np.arange(other.shape[1]), np.diff(pattern.indptr)),
        )
        self.work = float(np.diff(left.indptr).astype(float) @ np.diff(other.indptr)) / (1 + self.lower)
        matrices = [*_lists(left), left.data.astype(float, copy=False), *_lists(by_column)]
        self._numbers = [*matrices, by_column.data.astype(float, copy=False), *_lists(pattern)]
        self._numbers += [self.count, other.shape[1], int(self.lower), len(self.rows)]

    def numbers(self) -> list[Any]:
        return self._numbers

    def entries(self, weights: Any) -> Expr:
        return PRODUCTS.build(self, broadcast_to(as_expr(weights), (self.count,)))

    def forms(self, entries: Any) -> Expr:
        """The transpose of `entries`: for each row, left[row] @ the matrix of these entries @ right[row]."""
        return FORMS.build(self, broadcast_to(as_expr(entries), self.rows.shape))


def _cost(expr: Expr) -> int:
    return 1 + int(3 * expr.attr.work / max(expr.size, 1))


PRODUCTS = _operation(
    "weighted_products",
    size=lambda products: len(products.rows),
    derivative=lambda result, _, adjoint: result.attr.forms(adjoint),
    cost=_cost,
)
FORMS = _operation(
    "row_forms",
    size=lambda products: products.count,
    derivative=lambda result, _, adjoint: result.attr.entries(adjoint),
    cost=_cost,
)


class _Entries:
    largest_product = room = 0

    def __init__(self, rows: np.ndarray, columns: np.ndarray, size: int) -> None:
        self.rows, self.columns = (np.ascontiguousarray(one, np.int32) for one in (rows, columns))
        self.size = size
        if not all(0 <= one.min(initial=0) <= one.max(initial=0) < size for one in (self.rows, self.columns)):
            raise ValueError("the entries must lie inside the matrix")

    def numbers(self) -> list[Any]:
        return [self.rows, self.columns, len(self.rows), self.size]


def _symmetric_derivative(result: Expr, position: int, adjoint: Expr) -> Expr:
    (entries, vector), rows, columns = result.args, result.attr.rows, result.attr.columns
    if position:
        return SYMMETRIC.build(result.attr, entries, adjoint)
    return adjoint[rows] * vector[columns] + adjoint[columns] * vector[rows] * (rows != columns)


SYMMETRIC: Operation = native_operation(
    "symmetric_product",
    "conjugo.ir.kernels.products",
    size=lambda pattern: pattern.size,
    derivative=_symmetric_derivative,
    linear=Linear.EACH,
    cost=lambda expr: 1 + 4 * len(expr.attr.rows) // expr.size,
)


def symmetric_product(pattern: tuple[np.ndarray, np.ndarray], entries: Expr, vector: Expr) -> Expr:
    """The product with a matrix whose entries, at these rows and columns, also stand for their mirrors."""
    return SYMMETRIC.build(_Entries(*pattern, len(vector)), broadcast_to(entries, pattern[0].shape), vector)
