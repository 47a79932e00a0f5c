"""The E step. Rows with few gaps have their completions listed, and the others are eliminated in batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.network.cells import TableCells, Tables
from conjugo.network.completions import Completions
from conjugo.network.elimination import Conditionals, Elimination, Factor, eliminate, marginal
from conjugo.network.inference import MAX_KEPT
from conjugo.network.ordering import elimination_order
from conjugo.network.states import MISSING

ROW = ""  # the axis over a batch's rows; no variable has this name
BATCH_ENTRIES = 600_000
ROW_ENTRIES = 20_000  # above this, rows with different gaps are cheaper apart than together
LISTED_PER_ENTRY = 8  # entries of listed completions that take as long as one of elimination
_STEP_ENTRIES = 4000  # the fixed cost of eliminating a variable


@dataclass
class Batch:
    """Distinct rows that are eliminated together, each standing for `weights` rows of the data.

    A variable is hidden if any of them lacks it; an indicator then pins it in the rows that have it.
    """

    codes: dict[str, np.ndarray]
    weights: np.ndarray
    order: list[str]


def _distinct_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With how often each occurs. Comparing rows as bytes is far quicker than `np.unique` along an axis."""
    keys = np.ascontiguousarray(codes).view(f"V{codes.itemsize * codes.shape[1]}").ravel()
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    return codes[first], counts.astype(float)


class IncompleteRows:
    """Rows with gaps, arranged for repeated E steps. `codes` has a column for each variable in turn."""

    def __init__(self, cells: TableCells, codes: np.ndarray):
        self.cells, self.families, self.sizes = cells, cells.families, cells.sizes
        distinct, weights = _distinct_rows(codes)
        entries = min(self._order(distinct)[1], ROW_ENTRIES)
        limit = LISTED_PER_ENTRY * (entries + _STEP_ENTRIES * len(self.sizes) / max(len(distinct), 1))
        self.listed = Completions(cells, distinct, weights, limit)
        distinct, weights = distinct[self.listed.left], weights[self.listed.left]
        by_gaps = np.lexsort((distinct == MISSING).T)
        self.batches = list(self._split(distinct[by_gaps], weights[by_gaps])) if len(distinct) else []

    def _order(self, codes: np.ndarray) -> tuple[list[str], float]:
        lacking = (codes == MISSING).any(axis=0)
        hidden = {name for name, is_hidden in zip(self.sizes, lacking, strict=True) if is_hidden}
        scopes = [[name for name in family if name in hidden] for family in self.families.values()]
        return elimination_order(scopes, self.sizes)

    def _split(self, codes: np.ndarray, weights: np.ndarray) -> Iterator[Batch]:
        gaps, (order, entries) = codes == MISSING, self._order(codes)
        if entries > ROW_ENTRIES and (gaps != gaps[0]).any():
            half = len(codes) // 2
            yield from self._split(codes[:half], weights[:half])
            yield from self._split(codes[half:], weights[half:])
            return
        if entries > MAX_KEPT:
            lacking = [name for name, is_gap in zip(self.sizes, gaps[0], strict=True) if is_gap]
            raise ConjugoError(
                f"A row that lacks {len(lacking)} variables, among them {min(lacking)!r}, is too large for "
                "memory when they are summed out. Drop the emptiest rows, or use fewer arcs."
            )
        stride = max(1, int(BATCH_ENTRIES // max(entries, 1)))
        for start in range(0, len(codes), stride):
            part = np.ascontiguousarray(codes[start : start + stride].T)
            yield Batch(dict(zip(self.sizes, part, strict=True)), weights[start : start + stride], order)

    def expect(self, chances: np.ndarray) -> tuple[np.ndarray, float]:
        """The expected count of every cell, and the log likelihood of what was observed."""
        with np.errstate(divide="ignore"):
            logs = np.log(chances)
        counts, total = self.listed.expect(logs)
        for batch in self.batches:
            total += self._add_batch(batch, self.cells.split(logs), self.cells.split(counts))
        return counts, total

    def _add_batch(self, batch: Batch, logs: Tables, counts: Tables) -> float:
        place = {name: position for position, name in enumerate(batch.order)}
        factors: list[Factor] = []
        for name in batch.order:
            codes = batch.codes[name]
            allowed = (codes == np.arange(self.sizes[name])[:, None]) | (codes == MISSING)
            factors.append(((name, ROW), np.where(allowed, 0.0, -np.inf)))
        parts = []
        for name, family in self.families.items():
            hidden = [member for member in family if member in place]
            index = tuple(batch.codes[member] for member in family if member not in place)
            axes = sorted(range(len(family)), key=[member in place for member in family].__getitem__)
            factors.append(([ROW, *hidden] if index else hidden, logs[name].transpose(axes)[index]))
            parts.append((counts[name].transpose(axes), index, hidden))
        steps, remove = list[Elimination](), Conditionals()
        by_row = eliminate(
            factors, batch.order, [ROW], {**self.sizes, ROW: len(batch.weights)}, remove, steps
        )
        found = remove.posteriors(steps, batch.weights)
        for cells, index, hidden in parts:
            # A family lies within the step of whichever member goes first.
            joint = found[min(hidden, key=place.__getitem__)] if hidden else ([ROW], batch.weights)
            if index:
                np.add.at(cells, index, marginal(*joint, [ROW, *hidden]))
            else:
                cells += marginal(*joint, hidden)
        return float(by_row @ batch.weights)
