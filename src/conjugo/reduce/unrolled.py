"""Linear algebra on many small matrices at once, written out entry by entry so that it is vector code."""

from collections.abc import Sequence

from conjugo import ir
from conjugo.ir import Expr

Matrix = list[list[Expr]]  # each entry is a vector over the matrices, or a scalar that they share

ZERO = ir.constant(0)


def dot(left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    """Over the length of the shorter."""
    return sum((a * b for a, b in zip(left, right, strict=False) if 0 not in (a.literal, b.literal)), ZERO)


def transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def solve_lower(lower: Matrix, right: Sequence[Expr]) -> list[Expr]:
    """Forward substitution, through as many rows as `lower` has."""
    solved: list[Expr] = []
    for at, row in enumerate(lower):
        rest = right[at] - dot(row, solved)
        solved.append(ZERO if rest.literal == 0 else rest * (1 / row[at]))
    return solved


def solve_transposed(lower: Matrix, right: Sequence[Expr]) -> list[Expr]:
    """Back substitution, which is forward substitution with every order reversed."""
    return solve_lower([column[::-1] for column in transposed(lower)[::-1]], right[::-1])[::-1]


def cholesky(matrix: Matrix) -> Matrix:
    factor: Matrix = []
    for at, entries in enumerate(matrix):
        row = solve_lower(factor, entries)
        factor.append([*row, ir.sqrt(entries[at] - dot(row, row)), *[ZERO] * (len(matrix) - at - 1)])
    return factor


def inverse_columns(lower: Matrix) -> Matrix:
    size = range(len(lower))
    return [solve_lower(lower, [ir.constant(float(row == column)) for row in size]) for column in size]
