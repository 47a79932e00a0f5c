"""Where a sparse symmetric matrix has entries, and the structure of its Cholesky factor."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir.kernels import layout as at

LARGEST_FACTOR = 40_000_000  # entries
_TWIN_NEIGHBOURS, _MOST_TWINS = 12, 12


class TooMuchFill(ConjugoError):
    def __init__(self) -> None:
        super().__init__(f"The Cholesky factor of this matrix would have over {LARGEST_FACTOR:,} entries.")


def _call(name: str, *arguments: Any) -> Any:
    from conjugo.native import load_library

    return load_library("conjugo.ir.kernels.symbolic").call(name, *arguments)


def _listed(values: Any) -> np.ndarray:
    return np.ascontiguousarray(values, np.int32)


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)])


def _links(rows: np.ndarray, columns: np.ndarray, size: int) -> Any:
    """Each pair of different variables once, as a strictly lower triangular matrix held by rows."""
    from scipy.sparse import csr_array

    later, earlier, apart = np.maximum(rows, columns), np.minimum(rows, columns), rows != columns
    return csr_array((np.ones(apart.sum(), bool), (later[apart], earlier[apart])), (size, size))


def fill_reducing_order(rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """SuperLU's multiple minimum degree, with the nearly dense rows put last as in AMD."""
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import spilu

    links = _links(rows, columns, size)
    links = (links + links.T).tocsr()
    degrees = np.diff(links.indptr)
    dense = degrees > max(16, 10 * math.sqrt(size))
    sparse, last = np.flatnonzero(~dense), np.flatnonzero(dense)
    if (links := links[sparse][:, sparse]).nnz:
        # SciPy gives the order only with a factorisation, so this is one that drops every entry.
        matrix = (eye_array(len(sparse)) + links * (0.1 / size)).tocsc()
        matrix.indices, matrix.indptr = _listed(matrix.indices), _listed(matrix.indptr)
        settings = {"drop_tol": 0.5, "fill_factor": 1, "diag_pivot_thresh": 0, "relax": 1, "panel_size": 1}
        found = spilu(matrix, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}, **settings)
        sparse = sparse[np.argsort(found.perm_c)]
    return np.concatenate([sparse, last[np.argsort(degrees[last], kind="stable")]])


class _Tree:
    """The elimination tree of a matrix whose variables are taken in the given order."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, order: np.ndarray) -> None:
        self.size, self.ranks = len(order), np.argsort(order)
        links = _links(self.ranks[rows], self.ranks[columns], self.size)
        self._matrix = _listed(links.indptr), _listed(links.indices), self.size
        self.parents = np.empty(self.size, np.int32)
        _call("elimination_tree", self.parents, np.empty_like(self.parents), *self._matrix)

    def postorder(self) -> np.ndarray:
        places = np.empty_like(self.parents)
        _call("postorder", places, np.ones(self.size + 1, np.int32), self.parents, self.size)
        return np.argsort(places)

    def visit(self, cursors: np.ndarray, rows: np.ndarray | None = None) -> None:
        marks, write = np.full(self.size, -1, np.int32), rows is not None
        arrays = cursors, rows if write else cursors, marks, self.parents
        if _call("visit_entries", *arrays, *self._matrix, LARGEST_FACTOR, write) > LARGEST_FACTOR:
            raise TooMuchFill


def _with_twins_together(
    rows: np.ndarray, columns: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An equivalent order, and pairs of variables to link with zeros so that they share a supernode.

    Twins are leaves of the tree with the same many neighbours, such as subjects who all answer the same
    items. One dense product then does the updates of several.
    """
    size, ranks = len(order), np.argsort(order)
    links = _links(ranks[rows], ranks[columns], size)
    counts = np.bincount(links.indices, minlength=size)
    leaves = np.flatnonzero((np.diff(links.indptr) == 0) & (counts >= _TWIN_NEIGHBOURS))
    keys = (np.random.default_rng(0).random(size) @ links)[leaves]
    leaves, keys = leaves[np.argsort(keys, kind="stable")], np.sort(keys)
    places = np.arange(len(keys)) - np.searchsorted(keys, keys)
    later = np.flatnonzero(places % np.minimum(counts[leaves] // 2, _MOST_TWINS))
    order, leaves = np.r_[order[leaves], np.delete(order, leaves)], order[leaves]
    return order, np.stack([leaves[later], leaves[later - 1]])


class Sparsity:
    """Entries at (`rows`, `columns`). Each stands for its mirror image too, and repeats add up.

    `order` lists the variables as they are eliminated, and `work` counts a factorisation's multiplications.
    """

    def __init__(self, rows: Any, columns: Any, size: int) -> None:
        self.rows, self.columns, self.size = _listed(rows), _listed(columns), size
        inside = all(
            0 <= one.min(initial=0) <= one.max(initial=0) < size for one in (self.rows, self.columns)
        )
        if not inside or self.rows.shape != self.columns.shape:
            raise ValueError("the entries must lie inside the matrix")
        order = fill_reducing_order(self.rows, self.columns, size)
        order, twins = _with_twins_together(self.rows, self.columns, order)
        links = np.r_[self.rows, twins[0]], np.r_[self.columns, twins[1]]
        self.order = _listed(order[_Tree(*links, order).postorder()])
        self._tree = _Tree(*links, self.order)
        counts = np.zeros(size, np.int32)
        self._tree.visit(counts)
        self.work = float((counts.astype(float) ** 2).sum() / 2)
        follows = (self._tree.parents[:-1] == np.arange(1, size)) & (counts[:-1] == counts[1:] + 1)
        run_starts = np.maximum.accumulate(np.arange(size) * np.concatenate([[True], ~follows]))
        self._firsts = np.flatnonzero((np.arange(size) - run_starts) % at.WIDEST_PANEL == 0)
        self._widths, self._heights = (
            np.diff(self._firsts, append=size),
            counts[self._firsts].astype(np.int64),
        )
        self._first_values, self._first_rows = _starts(self._widths * self._heights), _starts(self._heights)
        self._owners = np.repeat(np.arange(len(self._firsts)), self._widths)
        self._offsets = np.arange(size) - self._firsts[self._owners]
        self._column_starts = self._first_values[self._owners] + self._offsets * self._heights[self._owners]
        self.length = int(self._first_values[-1])
        self.diagonal = self._column_starts + self._offsets  # in the panels
        large = (self._widths >= at.GEMM_WIDTH) & (self._heights - self._widths >= at.GEMM_ROWS)
        self.largest_product = int((2 * self._widths * self._heights * at.STRIP)[large].max(initial=0))
        self.room = self.length + 2 * size + int(self._heights.max()) * (at.STRIP if large.any() else 1)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    @cached_property
    def _panel_rows(self) -> np.ndarray:
        cursors, rows = np.full(self.size, -1, np.int32), np.empty(self._first_rows[-1], np.int32)
        cursors[self._firsts] = self._first_rows[:-1]
        self._tree.visit(cursors, rows)
        return rows

    @cached_property
    def panel_entries(self) -> tuple[np.ndarray, np.ndarray]:
        """For each number in the panels, the variable of its row, and its column."""
        columns = np.repeat(np.arange(self.size), self._heights[self._owners])
        places = np.arange(self.length) - self._column_starts[columns]
        return self.order[self._panel_rows[self._first_rows[self._owners[columns]] + places]], columns

    def _places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where rows lie in columns of the factor."""
        places = np.empty(len(rows), np.int32)
        lists = map(_listed, (rows, self._owners[columns], self._first_rows, self._panel_rows))
        _call("locate", places, *lists, len(rows))
        return places

    def _updates(self) -> tuple[np.ndarray, np.ndarray]:
        """LINKS and PLACES. A panel's rows that name columns of one supernode share their places."""
        rows, panels = self._panel_rows, np.repeat(np.arange(len(self._firsts)), self._heights)
        owners = self._owners[rows]
        fresh = (owners != panels) & (np.diff(owners, prepend=-1) != 0)
        firsts = np.flatnonzero(fresh)
        lengths = self._first_rows[panels[firsts] + 1] - firsts
        starts = _starts(lengths)
        if starts[-1] > 2 * LARGEST_FACTOR:
            raise TooMuchFill
        links = np.append(starts[:-1] - (firsts - self._first_rows[panels[firsts]]), 0)[np.cumsum(fresh) - 1]
        wanted = rows[np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lengths)]
        return links, self._places(wanted, np.repeat(rows[firsts], lengths))

    @cached_property
    def _table(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """With the lists that it points to."""
        from conjugo.native.routines import routine_address

        ranks = self._tree.ranks[self.rows], self._tree.ranks[self.columns]
        positions = self._column_starts[np.minimum(*ranks)] + self._places(
            np.maximum(*ranks), np.minimum(*ranks)
        )
        starts = np.append(self._firsts, self.size), self._first_rows, self._first_values
        rows = self._panel_rows, self._column_starts[self._panel_rows], *self._updates()
        lists = [_listed(one) for one in (self.order, *starts, *rows, positions)]
        sizes = self.size, len(self._firsts), len(self.rows), self.length
        gemm = routine_address("matmul", self.largest_product)
        return np.array([*sizes, gemm, *(one.ctypes.data for one in lists)], np.int64), lists

    def numbers(self) -> list[np.ndarray]:
        return [self._table[0]]
