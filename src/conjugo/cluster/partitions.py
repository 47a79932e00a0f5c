"""A table in partitions: a Dask data frame, or a folder of Parquet files."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from conjugo.cluster import passes
from conjugo.cluster.connection import require_dask
from conjugo.errors import ConjugoError
from conjugo.model.partitioned import is_partitioned
from conjugo.tables.arrow import as_frame, column_names
from conjugo.tables.frames import with_flat_columns
from conjugo.tables.labels import label_of
from conjugo.tables.matching import are_formatted_numbers, value_of

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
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


@dataclass(frozen=True)
class _RowGroups:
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
                stored = dict(zip(column_names(file.schema_arrow), file.schema_arrow.names, strict=True))
                if absent := [name for name in columns if name not in stored and name not in self.keys]:
                    raise ConjugoError(f"{self.name} has no column {absent[0]!r}, which other files have.")
                fields = [stored[name] for name in columns if name in stored]
                table = file.read_row_groups(self.groups, fields, use_threads=False)
                table = table.replace_schema_metadata(file.schema_arrow.metadata)
            for name in (name for name in columns if name not in stored):
                table = table.append_column(name, pa.repeat(self.keys[name], table.num_rows))
            return Partition(as_frame(table)[list(columns)], self.name, self.start)
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(self.name, error) from None


def _unreadable(name: str, error: Exception) -> ConjugoError:
    return ConjugoError(
        f"{name} cannot be read as Parquet ({error}). The folder must hold Parquet files alone, and every "
        "worker must see it at the same path."
    )


def _key_column(texts: list[str | None]) -> Any:
    """Numbers where a file's cells would be, so that 007 and 07 stay two labels, as do 1.1 and 1.10."""
    import pyarrow as pa

    labels = {text: label_of(text) for text in texts if text is not None}
    words = {label for label in labels.values() if isinstance(label, str)}
    if not words:
        with suppress(OverflowError):
            return pa.array([None if text is None else labels[text] for text in texts], pa.int64())
    elif all(isinstance(value_of(word), float) for word in words) and are_formatted_numbers(words):
        return pa.array([None if text is None else float(text) for text in texts])
    return pa.array(texts, pa.string())


def _folder_keys(paths: list[str], folder: Path) -> dict[str, Any]:
    """For each name in folders such as year=2024, an Arrow column with its value for each file."""
    by_file = []
    for path in paths:
        pairs = (part.split("=", 1) for part in Path(path).relative_to(folder).parent.parts if "=" in part)
        by_file.append({unquote(name): None if text == _NULL_KEY else unquote(text) for name, text in pairs})
    names = dict.fromkeys(name for keys in by_file for name in keys)
    return {name: _key_column([keys.get(name) for keys in by_file]) for name in names}


def _split_file(fragment: Any, folder: Path, keys: dict[str, Any]) -> Iterator[_RowGroups]:
    import pyarrow as pa

    name = os.path.relpath(fragment.path, folder.parent)
    try:
        sizes = [group.num_rows for group in fragment.row_groups]
    except (pa.ArrowException, OSError) as error:
        raise _unreadable(name, error) from None
    first = start = rows = 0
    for after, size in enumerate(sizes, 1):
        rows += size
        if rows >= 0.9 * _ROWS_AT_ONCE or (rows and after == len(sizes)):
            yield _RowGroups(fragment.path, name, tuple(range(first, after)), start, keys)
            first, start, rows = after, start + rows, 0


class FolderTable(PartitionedTable):
    """Files whose names start with a dot or an underscore are left out, as Arrow and Spark do."""

    def __init__(self, path: Any) -> None:
        import pyarrow as pa
        from pyarrow.dataset import dataset

        folder = Path(path).expanduser().resolve()
        try:
            files = dataset(folder, format="parquet")
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(folder.name, error) from None
        fragments = list(files.get_fragments())
        keys = _folder_keys([fragment.path for fragment in fragments], folder)
        self._parts: list[_RowGroups] = []
        for position, fragment in enumerate(fragments):
            self._parts += _split_file(fragment, folder, {name: keys[name][position] for name in keys})
        if not self._parts:
            raise ConjugoError(f"The folder {os.fspath(path)!r} has no Parquet file with rows in it.")
        self.origins = [Partition(None, one.name, one.start) for one in self._parts]
        schema = files.schema
        for name in (name for name in keys if name not in schema.names):
            schema = schema.append(pa.field(name, keys[name].type))
        empty = as_frame(schema.empty_table())
        self.empty = empty[[name for name in empty if not name.startswith("__index_level_")]]

    def partitions(self, columns: Sequence[str]) -> list[Any]:
        return [passes.Deferred(passes.Shared(partial(one.read, list(columns)))) for one in self._parts]


def open_table(data: Any) -> PartitionedTable:
    require_dask()
    return FrameTable(data) if is_partitioned(data) else FolderTable(data)
