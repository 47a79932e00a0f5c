"""The Cholesky factor of a sparse matrix whose entries are expressions."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from conjugo.ir.arrays import broadcast_to
from conjugo.ir.derivatives import gradient
from conjugo.ir.elementwise import log
from conjugo.ir.expr import Expr, as_expr, constant, variable, walk
from conjugo.ir.native_operations import native_operation
from conjugo.ir.operation import Linear, Operation
from conjugo.ir.rewriting import replace
from conjugo.ir.sparse_products import symmetric_product
from conjugo.ir.sparsity import Sparsity

_operation = partial(native_operation, module="conjugo.ir.kernels.cholesky")


def _solve_derivative(result: Expr, position: int, adjoint: Expr) -> Expr:
    whitens, factor = result.operation is WHITEN, result.args[0]
    back = (COLOUR if whitens else WHITEN).build(result.attr, factor, adjoint)
    if position:
        return back
    (rows, columns), (by_variable, by_column) = (
        result.attr.panel_entries,
        (back, result)[:: 1 if whitens else -1],
    )
    return -by_variable[rows] * by_column[columns]


def _no_derivative(*_: Any) -> Expr:
    raise NotImplementedError("a sparse factorisation has only first derivatives")


FACTOR = _operation(
    "sparse_cholesky",
    size=lambda sparsity: sparsity.length,
    derivative=lambda factor, _, adjoint: ADJOINT.build(factor.attr, factor, adjoint),
    twice_differentiable=lambda _: False,
    cost=lambda expr: 5 + int(expr.attr.work / expr.size),
)
ADJOINT: Operation = _operation(
    "sparse_cholesky_adjoint",
    size=lambda sparsity: len(sparsity.rows),
    derivative=_no_derivative,
    cost=lambda expr: 1 + int((10 * expr.attr.length + 2 * expr.attr.work) / expr.size),
)
WHITEN, COLOUR = (
    _operation(
        name,
        size=lambda sparsity: sparsity.size,
        derivative=_solve_derivative,
        linear=Linear.AFTER_FIRST,
        cost=lambda expr: 10 + 2 * expr.attr.length // expr.size,
    )
    for name in ("sparse_whiten", "sparse_colour")
)


class SparseCholesky:
    """P = F F', where P has these `entries`. Every result is NaN unless P is positive definite."""

    def __init__(self, sparsity: Sparsity, entries: Any) -> None:
        self.sparsity, self.entries = sparsity, broadcast_to(as_expr(entries), sparsity.rows.shape)
        self.panels = FACTOR.build(sparsity, self.entries)

    def _vector(self, vector: Any) -> Expr:
        return broadcast_to(as_expr(vector), (self.sparsity.size,))

    @cached_property
    def pivots(self) -> Expr:
        """The diagonal of the triangular factor, in the sparsity's `order`."""
        return self.panels[self.sparsity.diagonal]

    @cached_property
    def log_root(self) -> Expr:
        """Half the log determinant of P."""
        return log(self.pivots).sum()

    def whiten(self, vector: Any) -> Expr:
        """inverse(F) @ vector, which takes a gradient to whitened coordinates."""
        return WHITEN.build(self.sparsity, self.panels, self._vector(vector))

    def colour(self, noise: Any) -> Expr:
        """inverse(F') @ noise, which gives standard normal noise the covariance inverse(P)."""
        return COLOUR.build(self.sparsity, self.panels, self._vector(noise))

    def solve(self, vector: Any) -> Expr:
        return self.colour(self.whiten(vector))

    def times(self, vector: Expr) -> Expr:
        """P @ vector."""
        return symmetric_product(
            (self.sparsity.rows, self.sparsity.columns), self.entries, self._vector(vector)
        )

    @cached_property
    def selected_inverse(self) -> Expr:
        """inverse(P), at each of the entries."""
        symbol = variable(None, self.entries.shape)
        slopes = gradient(SparseCholesky(self.sparsity, symbol).log_root, [symbol])
        on_diagonal = self.sparsity.rows == self.sparsity.columns
        return replace(slopes, {symbol: self.entries})[0] * constant(np.where(on_diagonal, 2.0, 1.0))

    @cached_property
    def variances(self) -> Expr:
        """The diagonal of inverse(P)."""
        rows, places = self.sparsity.rows, np.zeros(self.sparsity.size, int)
        on_diagonal = np.flatnonzero(rows == self.sparsity.columns)
        places[rows[on_diagonal]] = on_diagonal
        return self.selected_inverse[places]


def holds_sparse_factor(output: Expr) -> bool:
    return any(expr.operation is FACTOR and expr.variables for expr in walk([output]))
