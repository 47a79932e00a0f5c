"""A sparse matrix that depends on unknowns, such as tau * (D - rho * W)."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir.expr import Expr, as_expr, constant


def is_sparse(value: Any) -> bool:
    """Whether this is a SciPy sparse matrix or a `SparseMatrix`. SciPy is not imported to find out."""
    module = sys.modules.get("scipy.sparse")
    return isinstance(value, SparseMatrix) or (module is not None and module.issparse(value))


class SparseMatrix:
    """The sum of its `parts`, each a scalar expression times a SciPy matrix."""

    __array_ufunc__ = None  # so that arrays and expressions leave the arithmetic to this class

    def __init__(self, parts: Iterable[tuple[Expr, Any]]) -> None:
        self.parts = tuple(parts)
        self.shape, *others = dict.fromkeys(matrix.shape for _, matrix in self.parts)
        if others:
            raise ConjugoError(f"Sparse matrices of shapes {self.shape} and {others[0]} cannot be added.")

    @classmethod
    def of(cls, value: Any) -> SparseMatrix:
        from scipy.sparse import csr_array

        if isinstance(value, cls):
            return value
        if not is_sparse(value) and (isinstance(value, Expr) or np.ndim(value) != 2):
            raise ConjugoError(
                "Only a matrix of numbers, or one unknown times it, can be added to a sparse matrix, and not "
                f"{value!r}. For a ridge, add kappa * scipy.sparse.eye_array(n)."
            )
        return cls([(constant(1), csr_array(value, dtype=float))])

    def __mul__(self, factor: Any) -> SparseMatrix:
        if is_sparse(factor) or (factor := as_expr(factor)).shape:
            raise ConjugoError(
                f"A sparse matrix can be multiplied by one number or one unknown, but {factor!r} has shape "
                f"{factor.shape}. Write a sum of such products, as in a * A + b * B."
            )
        return SparseMatrix((factor * weight, matrix) for weight, matrix in self.parts)

    def __add__(self, other: Any) -> SparseMatrix:
        return SparseMatrix((*self.parts, *self.of(other).parts))

    __rmul__, __radd__ = __mul__, __add__

    def __truediv__(self, divisor: Any) -> SparseMatrix:
        return self * (1 / as_expr(divisor))

    def __neg__(self) -> SparseMatrix:
        return SparseMatrix((weight, -matrix) for weight, matrix in self.parts)

    def __sub__(self, other: Any) -> SparseMatrix:
        return self + -self.of(other)

    def __rsub__(self, other: Any) -> SparseMatrix:
        return self.of(other) + -self

    def __repr__(self) -> str:
        return f"<sparse {' x '.join(map(str, self.shape))} matrix>"
