"""A formula's fitted rows, where they lie in partitions. Each question is a pass over them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conjugo.cluster import passes
from conjugo.cluster.formula_summaries import FormulaReader
from conjugo.cluster.partitions import Partition
from conjugo.formula.all_rows import AllRows, Arrays, Form, Result, count_of, sampled_positions, taken
from conjugo.tables import Table


def _of_partition(
    reader: FormulaReader,
    form: Callable[[Table], Form],
    function: Callable[..., Result],
    partition: Partition,
    *arguments: Any,
) -> list[Result]:
    """One item, or none if there is no complete row."""
    table = reader.complete(partition)[0]
    return [function(form(table), *arguments)] if len(table) else []


def _merged(merge: Callable[..., Result], *parts: list[Result]) -> list[Result]:
    found = [one for part in parts for one in part]
    return [merge(*found)] if found else []


def _count(select: Callable[[Form], Arrays], rows: Form) -> int:
    return count_of(select(rows))


def _picked(select: Callable[[Form], Arrays], rows: Form, positions: passes.Shared) -> Arrays:
    return taken(select(rows), positions.value)


def stacked(*parts: Arrays) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class RowsInPartitions(AllRows[Form]):
    """`form` gives the complete rows of one partition as the functions take them."""

    def __init__(self, tasks: list[Any], reader: FormulaReader, form: Callable[[Table], Form]) -> None:
        self._tasks, self._apply = tasks, partial(_of_partition, reader, form)

    def fold(self, function: Callable[[Form], Result], merge: Callable[..., Result]) -> Result:
        found: list[Result] = passes.fold(
            partial(self._apply, function), self._tasks, partial(_merged, merge)
        )
        return found[0]

    def sample(self, select: Callable[[Form], Arrays], most: int) -> Arrays:
        counting = passes.each(partial(self._apply, partial(_count, select)), [(one,) for one in self._tasks])
        starts = np.cumsum([0, *map(sum, passes.results(counting))])
        chosen = sampled_positions(int(starts[-1]), most)
        pieces = np.split(chosen, chosen.searchsorted(starts[1:-1]))
        arguments = [
            (task, passes.Shared(own - start))
            for task, own, start in zip(self._tasks, pieces, starts, strict=False)
        ]
        picking = passes.each(partial(self._apply, partial(_picked, select)), arguments)
        found: list[Arrays] = passes.merged(picking, partial(_merged, stacked))
        return found[0]
