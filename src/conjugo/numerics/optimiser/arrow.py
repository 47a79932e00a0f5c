"""Large symmetric matrices shaped like an arrow: small blocks down the diagonal, and one dense border."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo.numerics.optimiser.spread import Spread

_SINGULAR = 1e-11  # an eigenvalue this small, where the diagonal is 1, is rounding error
_MOST_DENSE_LINKS = 200_000
_AT_ONCE = 1 << 22


class Pattern:
    """Where the entries (`rows`, `columns`) lie. Each stands for its mirror image too, and repeats add up.

    `group` gives each coordinate's block, or -1 for the border. No entry may join two blocks. `border`
    lists its coordinates in the order wanted, if not ascending.
    """

    def __init__(
        self, rows: np.ndarray, columns: np.ndarray, group: np.ndarray, border: np.ndarray | None = None
    ) -> None:
        self.rows, self.columns, self.group, self.size = rows, columns, group, len(group)
        self.inner = np.flatnonzero(group >= 0)
        self.border = np.flatnonzero(group < 0) if border is None else border
        order = self.inner[np.argsort(group[self.inner], kind="stable")]
        self.slot = np.zeros(self.size, int)
        self.slot[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
        self.count, self.slots = int(group.max(initial=0)) + 1, int(self.slot.max(initial=0)) + 1
        self.place = group * self.slots + self.slot
        width = len(self.border)
        self.place[self.border] = np.arange(width)
        swap = group[rows] < 0
        first, second = np.where(swap, columns, rows), np.where(swap, rows, columns)
        self.diagonal = first == second
        self.kinds = (group[second] >= 0, (group[first] >= 0) & (group[second] < 0), group[first] < 0)
        within, across, outer = self.kinds
        self.within = self.place[first[within]] * self.slots + self.slot[second[within]]
        self.outer = self.place[first[outer]] * width + self.place[second[outer]]
        # A link is a block and a border coordinate that meet. It has an entry for each slot.
        keys = group[first[across]] * width + self.place[second[across]]
        links, numbers = np.unique(keys, return_inverse=True)
        self.link_group, self.link_column = np.divmod(links, max(width, 1))
        self.across = numbers * self.slots + self.slot[first[across]]

    def as_matrix(self, links: np.ndarray) -> Any:
        """A row for each slot of each block and a column for each of the border, from values by link."""
        rows = (self.link_group[:, None] * self.slots + np.arange(self.slots)).ravel()
        columns, shape = np.repeat(self.link_column, self.slots), (self.count * self.slots, len(self.border))
        if shape[0] * shape[1] > max(_MOST_DENSE_LINKS, 8 * links.size):
            from scipy.sparse import csr_array

            return csr_array((links.ravel(), (rows, columns)), shape)
        matrix = np.zeros(shape)
        matrix[rows, columns] = links.ravel()
        return matrix


def _summed(places: np.ndarray, values: np.ndarray, *shape: int) -> np.ndarray:
    return np.bincount(places, values, math.prod(shape)).astype(float, copy=False).reshape(shape)


class _Roots:
    """For a stack of matrices, rows R with R'R the inverse, once signs and null directions are dropped."""

    def __init__(self, matrices: np.ndarray, diagonals: np.ndarray) -> None:
        scales = np.sqrt(np.where(np.abs(diagonals) > 1e-290, np.abs(diagonals), 1))[..., None, :]
        scaled = matrices / scales / scales.swapaxes(-1, -2)
        if scaled.ndim == 2 and (factor := _clear_cholesky(scaled)) is not None:
            sizes, vectors = np.diag(factor) ** 2, _inverse_lower(factor) * np.diag(factor)[:, None]
        elif scaled.shape[-1] == 1:
            sizes, vectors = scaled[..., 0], np.ones_like(scaled)
        else:
            sizes, columns = np.linalg.eigh(scaled)
            vectors = columns.swapaxes(-1, -2)
        self.null, self.directions = np.abs(sizes) < _SINGULAR, vectors / scales
        self.rows = self.directions / np.sqrt(np.where(self.null, np.inf, np.abs(sizes)))[..., None]
        self.signs = np.sign(sizes) * ~self.null
        self.log_root = float(np.log(np.abs(sizes[~self.null])).sum() / 2 + np.log(scales).sum())


def positive_inverse(matrix: np.ndarray) -> np.ndarray:
    """The inverse of a symmetric matrix, once signs and null directions are dropped."""
    rows = _Roots(matrix, np.diag(matrix)).rows
    return np.asarray(rows.T @ rows)


def _clear_cholesky(matrix: np.ndarray) -> np.ndarray | None:
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    return factor if (np.diag(factor) ** 2 > 1e3 * _SINGULAR).all() else None


def _inverse_lower(factor: np.ndarray) -> np.ndarray:
    if len(factor) < 300:
        return np.linalg.inv(factor)
    from scipy.linalg.lapack import dtrtri

    from conjugo.native import one_blas_thread  # planning an exact fit must not load LLVM

    with one_blas_thread():  # SciPy's threads would compete with NumPy's, which spin after their last call
        return np.asarray(dtrtri(factor, lower=1)[0])


class Arrow:
    """A matrix with the given `values` at the entries of a pattern, factorised block by block."""

    def __init__(self, pattern: Pattern, values: np.ndarray) -> None:
        self.pattern = p = pattern
        within, across, outer = (np.where(p.diagonal, values / 2, values)[kind] for kind in p.kinds)
        blocks = _summed(p.within, within, p.count, p.slots, p.slots)
        border = _summed(p.outer, outer, len(p.border), len(p.border))
        blocks, border = blocks + blocks.swapaxes(1, 2), border + border.T
        own = np.einsum("gss->gs", blocks)  # a view
        own += 1 - self._padded(np.ones(p.size))
        self.diagonal = self._joined(own, np.diag(border))
        self.blocks = _Roots(blocks, own)
        links = _summed(p.across, across, len(p.link_group), p.slots)
        roots = self.blocks.rows[p.link_group]
        whitened = np.einsum("lab,lb->la", roots, links)
        self._lean = np.einsum("lab,la->lb", roots, whitened * self.blocks.signs[p.link_group])
        self.lean = p.as_matrix(self._lean)  # how each block follows the border
        self.schur = np.asarray(border - p.as_matrix(links).T @ self.lean)  # the border, blocks eliminated
        self.rest = _Roots(self.schur, np.diag(border))
        self.log_root = self.blocks.log_root + self.rest.log_root
        self.positive = bool((self.blocks.signs > 0).all() and (self.rest.signs > 0).all())

    def _padded(self, vector: np.ndarray) -> np.ndarray:
        p = self.pattern
        return _summed(p.place[p.inner], vector[p.inner], p.count, p.slots)

    def _joined(self, inner: np.ndarray, border: np.ndarray) -> np.ndarray:
        p, leading = self.pattern, border.shape[:-1]
        whole = np.empty((*leading, p.size))
        whole[..., p.inner] = inner.reshape(*leading, p.count * p.slots)[..., p.place[p.inner]]
        whole[..., p.border] = border
        return whole

    @property
    def noise_size(self) -> int:
        """The length of a whitened vector, in which small blocks are padded."""
        return self.pattern.count * self.pattern.slots + len(self.pattern.border)

    def root_times(self, whitened: np.ndarray) -> np.ndarray:
        """R times a vector, where R R' is the inverse. It gives standard normal noise that covariance."""
        p = self.pattern
        inner, border = whitened[: p.count * p.slots], whitened[p.count * p.slots :] @ self.rest.rows
        own = np.einsum("gab,ga->gb", self.blocks.rows, inner.reshape(p.count, p.slots))
        return self._joined(own.ravel() - self.lean @ border, border)

    def eliminate(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient in the border, as the blocks follow it."""
        return np.asarray(gradient[self.pattern.border] - self.lean.T @ self._padded(gradient).ravel())

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """R' times a gradient, which makes it the gradient in whitened coordinates."""
        inner = np.einsum("gab,gb->ga", self.blocks.rows, self._padded(gradient))
        return np.concatenate([inner.ravel(), self.rest.rows @ self.eliminate(gradient)])

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self.root_times(self.whiten(vector))

    def inverse_entries(self) -> np.ndarray:
        """The inverse, at the entries of the pattern."""
        p, outer = self.pattern, self.rest.rows.T @ self.rest.rows
        across, step = np.empty_like(self._lean), max(1, _AT_ONCE // (p.slots * len(outer) + 1))
        for first in range(0, p.count, step):
            part = slice(*np.searchsorted(p.link_group, [first, first + step]))
            product = self.lean[first * p.slots : (first + step) * p.slots] @ outer
            rows = (p.link_group[part, None] - first) * p.slots + np.arange(p.slots)
            across[part] = -product[rows, p.link_column[part, None]]
        within = np.einsum("gab,gac->gbc", self.blocks.rows, self.blocks.rows)
        np.subtract.at(within, p.link_group, across[:, :, None] * self._lean[:, None, :])
        entries = np.empty(len(p.diagonal))
        for kind, source, places in zip(
            p.kinds, (within, across, outer), (p.within, p.across, p.outer), strict=True
        ):
            entries[kind] = source.ravel()[places]
        return entries

    def spread(self) -> Spread:
        def followed(rows: np.ndarray) -> np.ndarray:
            return self._joined(-(self.lean @ rows.T).T, rows)

        def by_slot(rows: np.ndarray) -> np.ndarray:
            return self._joined(rows.swapaxes(0, 1), np.zeros((p.slots, len(p.border))))

        p, blocks, rest = self.pattern, self.blocks, self.rest
        # The null directions of all blocks share a few rows, with weights that cannot cancel by design.
        weights = np.random.default_rng(0).uniform(1, 2, blocks.null.shape) * blocks.null
        flat = np.vstack(
            [followed(rest.directions[rest.null]), by_slot(blocks.directions * weights[..., None])]
        )
        shared, local = followed(rest.rows[~rest.null]), by_slot(blocks.rows)
        return Spread(shared, flat[flat.any(1)] / _SINGULAR**0.5, local, p.group.clip(0), -self.log_root)


@dataclass(frozen=True)
class Hessian:
    """Minus the second derivatives: `times(position, vector)` and, if there is a `pattern`, its `entries`."""

    times: Callable[[np.ndarray, np.ndarray], np.ndarray]
    entries: Callable[[np.ndarray], np.ndarray]
    pattern: Pattern | None

    def arrow(self, position: np.ndarray) -> Arrow:
        assert self.pattern is not None
        return Arrow(self.pattern, np.nan_to_num(self.entries(position), posinf=0, neginf=0))

    def within(self, free: np.ndarray) -> "Hessian":
        """With zeros for the coordinates that are not flagged."""
        kept = self.pattern and free[self.pattern.rows] & free[self.pattern.columns]
        return Hessian(
            lambda position, vector: free * self.times(position, free * vector),
            lambda position: kept * self.entries(position),
            self.pattern,
        )
