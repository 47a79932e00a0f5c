"""A table in partitions: a Dask data frame, or a folder of Parquet files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from conjugo.cluster import passes
from conjugo.cluster.connection import require_dask
from conjugo.errors import ConjugoError
from conjugo.model.partitioned import is_partitioned
from conjugo.tables.folder import RowGroups, list_folder
from conjugo.tables.frames import with_flat_columns


@dataclass(frozen=True, eq=False)
class Partition:
    """A pandas data frame, whose first row is number `start` of what `name` calls it."""

    frame: Any
    name: str
    start: int = 0

    def where(self, row: int) -> str:
        return f"row {self.start + row} (counting from 0) of {self.name}"


class PartitionedTable(ABC):
    """`empty` is a pandas data frame with its columns and no rows. `origins` are the partitions, unread."""

    empty: Any
    origins: list[Partition]

    @abstractmethod
    def partitions(self, columns: Sequence[str]) -> list[Any]:
        """Each `Partition`, with only these columns, as an argument for `passes.each`."""


def simplified(frame: Any) -> Any:
    """The same partitions, from a graph that reads only the columns which they need, where Dask can tell."""
    import dask.dataframe as dd

    try:
        return frame.simplify()
    except (KeyError, ValueError):  # Dask's rule for moving a choice of columns past categorize() is faulty
        return dd.from_delayed(frame.to_delayed(optimize_graph=False), frame._meta, verify_meta=False)


def frame_tasks(frame: Any) -> list[Any]:
    """Dask's full optimiser would join partitions, which then differ from those that the user knows."""
    return list(simplified(frame).to_delayed(optimize_graph=False))


def _numbered(frame: Any, number: int) -> Partition:
    return Partition(frame, f"partition {number}")


class FrameTable(PartitionedTable):
    def __init__(self, frame: Any) -> None:
        if frame.ndim != 2:
            raise ConjugoError("The data must be a Dask data frame, not one column of it.")
        flat = with_flat_columns(frame._meta)
        if list(flat.columns) != list(frame.columns):
            frame = frame.map_partitions(with_flat_columns, meta=flat, clear_divisions=True)
        self._frame, self.empty = frame, frame._meta
        self.origins = [_numbered(None, number) for number in range(frame.npartitions)]

    def partitions(self, columns: Sequence[str]) -> list[Any]:
        tasks = frame_tasks(self._frame[list(columns)])
        return [
            passes.Deferred(passes.Shared(_numbered), (task, number)) for number, task in enumerate(tasks)
        ]


def _read_part(part: RowGroups, columns: Sequence[str]) -> Partition:
    return Partition(part.read(columns), part.name, part.start)


class FolderTable(PartitionedTable):
    def __init__(self, path: Any) -> None:
        self._parts, self.empty = list_folder(path)
        self.origins = [Partition(None, part.name, part.start) for part in self._parts]

    def partitions(self, columns: Sequence[str]) -> list[Any]:
        return [passes.Deferred(passes.Shared(partial(_read_part, part, columns))) for part in self._parts]


def open_table(data: Any) -> PartitionedTable:
    require_dask()
    return FrameTable(data) if is_partitioned(data) else FolderTable(data)
