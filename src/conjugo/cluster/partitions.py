"""A table in partitions: a Dask data frame, or a folder of Parquet files."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from conjugo.cluster import passes
from conjugo.cluster.connection import require_dask
from conjugo.errors import ConjugoError
from conjugo.model.partitioned import is_partitioned

_ROWS_AT_ONCE = 1 << 20  # a file is cut at the first row group that ends past this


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


def frame_tasks(frame: Any) -> list[Any]:
    """Dask's full optimiser would join partitions, which then differ from those that the user knows."""
    return list(frame.simplify().to_delayed(optimize_graph=False))


def _numbered(frame: Any, number: int) -> Partition:
    return Partition(frame, f"partition {number}")


class FrameTable(PartitionedTable):
    def __init__(self, frame: Any) -> None:
        if frame.ndim != 2:
            raise ConjugoError("The data must be a Dask data frame, not one column of it.")
        if frame.index.name is not None and frame.index.name not in frame.columns:
            frame = frame.reset_index()
        if not all(isinstance(name, str) for name in frame.columns):
            frame = frame.rename(columns={name: str(name) for name in frame.columns})
        self._frame, self.empty = frame, frame._meta
        self.origins = [_numbered(None, number) for number in range(frame.npartitions)]

    def partitions(self, columns: Sequence[str]) -> list[Any]:
        tasks = frame_tasks(self._frame[list(columns)])
        return [passes.Later(passes.Shared(_numbered), (task, number)) for number, task in enumerate(tasks)]


@dataclass(frozen=True)
class _Stretch:
    """Some row groups of one file. `keys` are the columns that its folder's name gives, as in year=2024."""

    path: str
    name: str
    groups: tuple[int, ...]
    start: int
    keys: dict[str, Any]

    def read(self, columns: Sequence[str]) -> Partition:
        import pyarrow as pa
        import pyarrow.parquet as parquet

        try:
            with parquet.ParquetFile(self.path) as file:
                stored = [name for name in columns if name not in self.keys]
                if absent := [name for name in stored if name not in file.schema_arrow.names]:
                    raise ConjugoError(f"{self.name} has no column {absent[0]!r}, which other files have.")
                table = file.read_row_groups(self.groups, stored, use_threads=False)
            for name in (name for name in columns if name in self.keys):
                table = table.append_column(name, pa.repeat(self.keys[name], table.num_rows))
            return Partition(_as_frame(table.select(columns)), self.name, self.start)
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(self.name, error) from None


def _as_frame(table: Any) -> Any:
    """Whole numbers stay so beside a missing value, since a long label would lose digits as a float."""
    import pandas as pd
    import pyarrow as pa

    exact = any(column.null_count and column.type == pa.int64() for column in table.columns)
    types = {pa.int64(): pd.Int64Dtype()} if exact else {}
    return table.to_pandas(ignore_metadata=True, split_blocks=True, use_threads=False, types_mapper=types.get)


def _unreadable(name: str, error: Exception) -> ConjugoError:
    return ConjugoError(
        f"{name} cannot be read as Parquet ({error}). The folder must hold Parquet files alone, and every "
        "worker must see it at the same path."
    )


def _stretches(fragment: Any, folder: Path) -> Iterator[_Stretch]:
    import pyarrow as pa
    from pyarrow.dataset import get_partition_keys

    name, keys = (
        os.path.relpath(fragment.path, folder.parent),
        get_partition_keys(fragment.partition_expression),
    )
    try:
        sizes = [group.num_rows for group in fragment.row_groups]
    except (pa.ArrowException, OSError) as error:
        raise _unreadable(name, error) from None
    first = start = rows = 0
    for after, size in enumerate(sizes, 1):
        rows += size
        if rows >= 0.9 * _ROWS_AT_ONCE or (rows and after == len(sizes)):
            yield _Stretch(fragment.path, name, tuple(range(first, after)), start, keys)
            first, start, rows = after, start + rows, 0


class FolderTable(PartitionedTable):
    """Files whose names start with a dot or an underscore are left out, as Arrow and Spark do."""

    def __init__(self, path: Any) -> None:
        import pyarrow as pa
        from pyarrow.dataset import dataset

        folder = Path(path).expanduser().resolve()
        try:
            files = dataset(folder, format="parquet", partitioning="hive")
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(folder.name, error) from None
        self._stretches = [one for part in files.get_fragments() for one in _stretches(part, folder)]
        if not self._stretches:
            raise ConjugoError(f"The folder {os.fspath(path)!r} has no Parquet file with rows in it.")
        self.origins = [Partition(None, one.name, one.start) for one in self._stretches]
        named = [name for name in files.schema.names if not name.startswith("__index_level_")]
        self.empty = _as_frame(files.schema.empty_table().select(named))

    def partitions(self, columns: Sequence[str]) -> list[Any]:
        return [passes.Later(passes.Shared(partial(one.read, list(columns)))) for one in self._stretches]


def open_table(data: Any) -> PartitionedTable:
    require_dask()
    return FrameTable(data) if is_partitioned(data) else FolderTable(data)
