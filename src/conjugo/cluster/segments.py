"""A table cut into segments by the labels in some columns, and dealt out in batches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from conjugo.cluster import passes
from conjugo.cluster.partitions import Partition, PartitionedTable, frame_tasks
from conjugo.cluster.tables import PartitionTable, code_jointly, text_columns
from conjugo.errors import ConjugoError
from conjugo.tables import Label, Table
from conjugo.tables.labels import library_of

Key = tuple[Label | None, ...]

_SEGMENT, _PART, _ROW = "\0segment", "\0part", "\0row"
_LARGEST_BATCH = 25
_BATCHES_PER_THREAD = 8


@dataclass(frozen=True, eq=False)
class Segment:
    """`rows` are what the `where` of its `Batches` turns into words."""

    key: Key
    frame: Any
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Batches:
    """Each of `tasks` is a list of segments. `known` has them too, if they are in this process."""

    tasks: list[Any]
    known: list[list[Segment]] | None
    where: Callable[[Any], str]
    labelled: frozenset[str]


def _keys(frame: Any, by: Sequence[str], labelled: frozenset[str]) -> tuple[np.ndarray, list[Key]]:
    """The position of each row's labels among the distinct ones. Two forms of a label are one."""
    table = PartitionTable(frame[list(by)], str, labelled)
    coding, positions = code_jointly([table.coding(name) for name in by]), dict[Key, int]()
    examples = table.rows(coding.examples)
    codes = [positions.setdefault(key, len(positions)) for key in zip(*map(examples.labels, by), strict=True)]
    return coding.per_row(np.array(codes, int)), list(positions)


def _split(frame: Any, by: Sequence[str], labelled: frozenset[str], rows: np.ndarray) -> list[Segment]:
    codes, keys = _keys(frame, by, labelled)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return [Segment(key, frame.take(own), rows[own]) for key, own in zip(keys, members, strict=False)]


def _column(table: Table, name: str) -> Any:
    import pandas as pd

    if (levels := table.levels(name)) is not None:
        return pd.Categorical(table.labels(name), levels, ordered=table.is_ordered(name))
    try:
        numbers = table.numbers(name) if table.kind(name) in ("number", "boolean") else None
    except ConjugoError:  # a stray word fails only the segment that has it, if the model uses the column
        numbers = None
    if numbers is None or (np.abs(numbers) >= 2**53).any():
        return pd.Series(table.labels(name), dtype=object)
    return numbers if (np.floor(numbers) != numbers).any() else numbers.astype(int)


def sendable(batch: list[Segment]) -> passes.Deferred:
    return passes.Deferred(passes.shared(partial(list, batch)))


def from_memory(data: Any, table: Table, columns: Sequence[str], by: Sequence[str], threads: int) -> Batches:
    """`table` is `data`, read. Its columns mean the same in each segment as they do in the whole."""
    import pandas as pd

    if library_of(data) == "pandas" and set(columns) <= set(data.columns):
        frame = data[list(columns)]
    else:
        frame = pd.DataFrame({name: _column(table, name) for name in columns})
        frame = frame.assign(**{name: table.labels(name) for name in by if table.kind(name) == "boolean"})
    labelled = frozenset(name for name in text_columns(frame) if table.kind(name) == "label")
    segments = _split(frame, by, labelled, np.arange(len(frame)))
    size = min(_LARGEST_BATCH, math.ceil(len(segments) / (_BATCHES_PER_THREAD * threads)))
    batches = [segments[start : start + size] for start in range(0, len(segments), size)]
    return Batches(list(map(sendable, batches)), batches, table.places(), labelled)


def _marked(by: Sequence[str], partition: Partition, number: int) -> Any:
    """With each row's segment as text to shuffle by, and its place, so that the order can be restored."""
    frame = partition.frame.reset_index(drop=True)
    codes, keys = _keys(frame, by, text_columns(frame))
    marks = {
        _SEGMENT: np.array(list(map(repr, keys)), object)[codes],
        _PART: number,
        _ROW: np.arange(len(frame)),
    }
    return frame.assign(**marks)


def _segments_of(by: Sequence[str], frame: Any) -> list[Segment]:
    frame = frame.sort_values([_PART, _ROW]).reset_index(drop=True)
    rows, frame = frame[[_PART, _ROW]].to_numpy(), frame.drop(columns=[_SEGMENT, _PART, _ROW])
    return _split(frame, by, text_columns(frame), rows)


def _place(origins: Sequence[Partition], row: np.ndarray) -> str:
    return origins[row[0]].where(row[1])


def from_partitions(
    source: PartitionedTable, columns: Sequence[str], by: Sequence[str], threads: int
) -> Batches:
    """Dask's shuffle brings each segment's rows together, on the workers."""
    import dask.dataframe as dd
    from dask import delayed

    mark, parts = delayed(lambda part, number: _marked(by, part.made(), number)), source.partitions(columns)
    marked = dd.from_delayed(
        [mark(part, number) for number, part in enumerate(parts)],
        meta=_marked(by, Partition(source.empty[list(columns)], ""), 0),
        verify_meta=False,
    )
    count = max(len(parts), _BATCHES_PER_THREAD * threads)
    shuffled = marked.shuffle(_SEGMENT, npartitions=count, shuffle_method="tasks")
    tasks = [
        passes.Deferred(passes.Shared(partial(_segments_of, by)), (task,)) for task in frame_tasks(shuffled)
    ]
    return Batches(tasks, None, partial(_place, source.origins), frozenset())
