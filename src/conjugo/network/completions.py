"""The E step for rows with few gaps, by listing the ways to fill them.

Given the rest of a row, its gaps fall into independent clusters: those that share a table. A sparse matrix
says which cells each completion of each cluster uses, so an E step is two products with that matrix.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from conjugo.network.cells import TableCells
from conjugo.network.states import MISSING

MOST_ENTRIES = 1 << 24  # of the matrix
_LARGEST_CLUSTER = 1 << 18  # entries


class _OpenTable(NamedTuple):
    """The rows in which a family has a gap, and the number of one such gap in each."""

    name: str
    rows: np.ndarray
    gaps: np.ndarray


class _Clusters:
    """`codes` has a column of each variable. Gaps are numbered, and each has a place value in its cluster."""

    def __init__(self, cells: TableCells, codes: dict[str, np.ndarray]) -> None:
        self.cells, self.codes = cells, codes
        lacking = np.array([column == MISSING for column in codes.values()])
        numbers = np.full(lacking.shape, -1, np.int32)
        numbers[lacking] = np.arange(count := int(lacking.sum()))
        self.gaps = dict(zip(codes, numbers, strict=True))
        self.tables = [self._open_table(name) for name in cells.families]
        self.count, self.of_gap = connected_components(self._links(count), directed=False)
        self.rows = np.empty(self.count, np.intp)
        self.rows[self.of_gap] = lacking.nonzero()[1]
        self.sizes, self.places = np.ones(self.count), np.empty(count)
        for name, gaps in self.gaps.items():
            own = self.of_gap[gaps := gaps[gaps >= 0]]
            self.places[gaps] = self.sizes[own]
            self.sizes[own] = np.minimum(self.sizes[own] * cells.sizes[name], 2.0**53)

    def _open_table(self, name: str) -> _OpenTable:
        last = np.max([self.gaps[member] for member in self.cells.families[name]], axis=0)
        return _OpenTable(name, np.flatnonzero(last >= 0), last[last >= 0])

    def _links(self, count: int) -> sparse.coo_array:
        pairs = []
        for name, rows, last in self.tables:
            for member in self.cells.families[name]:
                gaps = self.gaps[member][rows]
                pairs.append(np.stack([gaps, last])[:, (gaps >= 0) & (gaps != last)])
        ends = np.hstack(pairs)
        return sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(count, count))

    def kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """The first cluster of each kind, and each one's kind. They are told apart by 64-bit Zobrist keys."""
        keys, generator = np.zeros(self.count, np.uint64), np.random.default_rng(0)
        for name, rows, gaps in self.tables:
            for member in self.cells.families[name]:
                random = generator.integers(2**64, size=self.cells.sizes[member] + 1, dtype=np.uint64)
                keys[self.of_gap[gaps]] += random[self.codes[member][rows]]
        return np.unique(keys, return_index=True, return_inverse=True)[1:]

    def entries(self) -> np.ndarray:
        """Of each cluster in the matrix."""
        members = np.concatenate([self.of_gap[table.gaps] for table in self.tables])
        return np.asarray(self.sizes * np.bincount(members, minlength=self.count))

    def strides(self, name: str) -> Iterator[tuple[str, int]]:
        shape = self.cells.shapes[name]
        return ((member, prod(shape[at + 1 :])) for at, member in enumerate(self.cells.families[name]))

    def first_cells(self, name: str, rows: np.ndarray) -> np.ndarray:
        """The cell of a table that each row uses if its gaps are filled with 0."""
        cells = np.full(len(rows), self.cells.offsets[name])
        for member, stride in self.strides(name):
            cells += np.maximum(self.codes[member][rows], 0).astype(np.int64) * stride
        return cells

    def uses(self, table: _OpenTable, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Completions, and the cell that each uses. `starts` has each cluster's first, or else -1."""
        clusters = self.of_gap[table.gaps]
        rows, clusters = table.rows[starts[clusters] >= 0], clusters[starts[clusters] >= 0]
        sizes = self.sizes[clusters].astype(np.int64)
        ways = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        cells = np.repeat(self.first_cells(table.name, rows), sizes)
        for member, stride in self.strides(table.name):
            gaps = self.gaps[member][rows]
            places = np.where(gaps >= 0, self.places[gaps], sizes).astype(np.int64)
            cells += ways // np.repeat(places, sizes) % self.cells.sizes[member] * stride
        return (np.repeat(starts[clusters], sizes) + ways).astype(np.int32), cells.astype(np.int32)


class Completions:
    """It takes the rows that add at most `limit` entries to the matrix. The others are flagged in `left`."""

    def __init__(self, cells: TableCells, codes: np.ndarray, weights: np.ndarray, limit: float) -> None:
        clusters = _Clusters(cells, dict(zip(cells.sizes, np.ascontiguousarray(codes.T), strict=True)))
        (examples, kinds), entries = clusters.kinds(), clusters.entries()
        shares = np.where(entries > _LARGEST_CLUSTER, np.inf, entries / np.bincount(kinds)[kinds])
        costs = np.bincount(clusters.rows, shares, len(codes))
        order = np.argsort(costs, kind="stable")
        self.left = costs > limit
        self.left[order[np.cumsum(costs[order]) > MOST_ENTRIES]] = True
        weights = np.where(self.left, 0, weights)
        totals = np.bincount(kinds, weights[clusters.rows], len(examples))
        listed, self._weights = examples[totals > 0], totals[totals > 0]
        self._sizes = clusters.sizes[listed].astype(np.int64)
        self._starts = np.cumsum(self._sizes) - self._sizes
        starts = np.full(clusters.count, -1)
        starts[listed] = self._starts
        ways, used = map(
            np.concatenate, zip(*(clusters.uses(one, starts) for one in clusters.tables), strict=True)
        )
        self._uses = sparse.csr_array((np.ones(len(used)), (ways, used)), (self._sizes.sum(), cells.count))
        self._seen = np.zeros(cells.count)
        for name, rows, _ in clusters.tables:
            whole = np.delete(np.arange(len(codes)), rows)
            np.add.at(self._seen, clusters.first_cells(name, whole), weights[whole])

    @np.errstate(all="ignore")
    def expect(self, logs: np.ndarray) -> tuple[np.ndarray, float]:
        """The expected count of every cell, and the log likelihood, given the log of every cell."""
        joint = self._uses @ logs
        peaks = np.maximum(np.maximum.reduceat(joint, self._starts), np.finfo(float).min)
        ratios = np.exp(joint - np.repeat(peaks, self._sizes))
        sums = np.add.reduceat(ratios, self._starts)
        ratios *= np.repeat(self._weights / sums, self._sizes)
        total = self._weights @ (peaks + np.log(sums)) + self._seen @ np.where(self._seen > 0, logs, 0)
        return self._seen + self._uses.T @ ratios, float(total)
