"""The numbers that a formula's transform learns from, where they lie in partitions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conjugo.cluster import passes
from conjugo.cluster.formula_summaries import FormulaReader
from conjugo.cluster.partitions import Partition
from conjugo.errors import ConjugoError
from conjugo.formula.all_rows import Result
from conjugo.formula.syntax import Node
from conjugo.formula.transforms import Values
from conjugo.ir import Array

_BINS = 1 << 14
_MOST_DISTINCT = 1_000_000


def _apply(reader: FormulaReader, node: Node, function: Callable[[Array], Any], partition: Partition) -> Any:
    with np.errstate(all="ignore"):
        return function(reader.encoder.variables.present(node, reader.complete(partition)[0]))


def _histograms(brackets: list[tuple[float, float]], x: Array) -> Array:
    """For each bin of each bracket: its count, minus its least value, and its greatest."""
    found = np.full((len(brackets), 3, _BINS), -np.inf)
    for (low, high), (counts, negated, greatest) in zip(brackets, found, strict=True):
        inside = x[(x >= low) & (x <= high)]
        bins = ((inside - low) / (high - low) * (_BINS - 1)).astype(np.intp)
        counts[:] = np.bincount(bins, minlength=_BINS)
        np.maximum.at(negated, bins, -inside)
        np.maximum.at(greatest, bins, inside)
    return found


def _merge_histograms(*parts: Array) -> Array:
    merged: Array = np.max(parts, axis=0)
    merged[:, 0] = np.sum([part[:, 0] for part in parts], axis=0)
    return merged


class PartitionedValues(Values):
    """Each question is a pass over the rows."""

    def __init__(self, tasks: list[Any], reader: FormulaReader, node: Node) -> None:
        self._tasks, self._reader, self._node = tasks, reader, node

    def fold(self, function: Callable[[Array], Result], merge: Callable[..., Result]) -> Result:
        return passes.fold(partial(_apply, self._reader, self._node, function), self._tasks, merge)

    def _order_statistics(self, ranks: list[int]) -> Array:
        """Each rank's bracket narrows to one bin in a pass, until it holds a single value."""
        searches = [(self.ends, rank) for rank in ranks]
        while brackets := sorted({(low, high) for (low, high), _ in searches if low < high}):
            found = dict(
                zip(brackets, self.fold(partial(_histograms, brackets), _merge_histograms), strict=True)
            )
            for at, (bracket, rank) in enumerate(searches):
                if bracket in found:
                    counts, negated, greatest = found[bracket]
                    place = int(np.searchsorted(np.cumsum(counts), rank, side="right"))
                    searches[at] = (-negated[place], greatest[place]), rank - int(counts[:place].sum())
        return np.array([low for (low, _), _ in searches])

    def quantiles(self, levels: Array) -> Array:
        places = levels * (self.total(len) - 1)
        ranks = np.concatenate([np.floor(places), np.ceil(places)]).astype(int).tolist()
        below, above = self._order_statistics(ranks).reshape(2, -1)
        return np.asarray(below + (above - below) * (places % 1))

    def distinct(self) -> Array:
        found = self.smallest(_MOST_DISTINCT + 1)
        if len(found) > _MOST_DISTINCT:
            raise ConjugoError("ties put some knots on top of each other. Give knots=c(...) in place of df.")
        return found
