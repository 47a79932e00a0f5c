"""How columns lie relative to each other, which decides what is redundant and how wide priors must be.

All of it is read from one small triangular factor. Those of two sets of rows merge into that of both.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conjugo.formula.design import Column
from conjugo.ir import Array

_ROUNDING = 1e-12  # of a column's length
_COLLINEAR = 1e-7  # of its length once centred
_MOST_ITERATIONS = 200


@dataclass(frozen=True)
class Centring:
    """Columns X written as Z @ loadings, where Z is X centred and `loadings` has a unit diagonal.

    Centring takes from a column its projection on the intercept and on the earlier terms that read only
    columns which its own term reads. For x that leaves x - mean(x), and for x:z what 1, x and z do not
    explain. Z does not move with the origin of x or z, so priors on loadings @ coefficients do not either.
    """

    loadings: Array
    spreads: Array  # the root mean square of each column of Z; 0 if nothing is left


def centre_columns(columns: list[Column], factor: Array) -> Centring:
    lengths = np.linalg.norm(factor, axis=0)
    centred, loadings, spreads = factor.copy(), np.eye(len(columns)), lengths.copy()
    below: list[tuple[set[str], list[int]]] = []
    order = sorted(range(len(columns)), key=lambda at: not columns[at].is_intercept)
    for term, members in itertools.groupby(order, lambda at: columns[at].term):
        own, reads = list(members), {name for variable in term for name in variable.columns}
        lower = [at for names, others in below if names <= reads for at in others if spreads[at]]
        if lower:
            directions = centred[:, lower] / spreads[lower]
            shares = np.linalg.lstsq(directions, factor[:, own], rcond=1e-10)[0]
            shares[np.abs(shares) < 1e-14 * lengths[own]] = 0
            centred[:, own] -= directions @ shares
            loadings[np.ix_(lower, own)] = shares / spreads[lower, None]
            left = np.linalg.norm(centred[:, own], axis=0)
            spreads[own] = np.where(left > _ROUNDING * lengths[own], left, 0)
        below.append((set() if columns[own[0]].is_intercept else reads, own))
    return Centring(loadings, spreads)


def redundant_columns(factor: Array, spreads: Array) -> list[int]:
    """Those that are sums of multiples of earlier ones, by Gram-Schmidt with a second pass."""
    lengths = np.linalg.norm(factor, axis=0)
    basis, rank, found = np.zeros((len(factor), len(factor))), 0, []
    for at, column in enumerate(factor.T):
        for _ in range(2):
            column = column - (basis[:rank] @ column) @ basis[:rank]
        if (left := np.linalg.norm(column)) <= _ROUNDING * lengths[at] + _COLLINEAR * spreads[at]:
            found.append(at)
        else:
            basis[rank], rank = column / left, rank + 1
    return found


def made_from(factor: Array, at: int, redundant: list[int]) -> list[int]:
    """The earlier columns that a redundant one is a sum of."""
    others = [other for other in range(at) if other not in redundant]
    directions = factor[:, others] / np.linalg.norm(factor[:, others], axis=0)
    shares = np.abs(np.linalg.lstsq(directions, factor[:, at])[0])
    return [other for other, share in zip(others, shares, strict=True) if share > 1e-6 * shares.max()]


def inflations(factor: Array) -> Array:
    """The roots of the variance inflation factors, for columns of unit length. Exact collinearity adds none.

    A least-squares coefficient is at most its inflation times the sd of the response.
    """
    return np.asarray(np.maximum(np.linalg.norm(np.linalg.pinv(factor, _COLLINEAR), axis=1), 1))


def unexplained(matrix: Array, gathers: Sequence[tuple[np.ndarray, Array]]) -> Array:
    """The residuals of each column from least squares on terms b[index] * values, in linear time."""
    from scipy import sparse
    from scipy.sparse.linalg import lsmr

    rows, blocks = np.arange(len(matrix)), []
    for index, values in gathers:
        lengths = np.sqrt(np.bincount(index, values**2))
        blocks.append(sparse.csr_array((values / np.where(lengths > 0, lengths, 1)[index], (rows, index))))
    design, residuals = sparse.hstack(blocks, format="csr"), np.array(matrix, order="F")
    for column in residuals.T:
        column -= design @ lsmr(design, column, atol=1e-13, btol=1e-13, conlim=0, maxiter=_MOST_ITERATIONS)[0]
    return residuals
