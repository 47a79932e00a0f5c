"""A folder of Parquet files, whose subfolders may be named for a column's value, as in year=2024."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from conjugo.errors import ConjugoError
from conjugo.tables.arrow import as_frame, column_names
from conjugo.tables.frames import read_frame, stack_frames
from conjugo.tables.labels import label_of
from conjugo.tables.matching import are_formatted_numbers, value_of
from conjugo.tables.table import Table

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_ROWS_AT_ONCE = 1 << 20  # a file is cut at the first row group that ends past this


@dataclass(frozen=True)
class RowGroups:
    """Some row groups of one file. `keys` are the columns that its folder's name gives, as in year=2024."""

    path: str
    name: str
    groups: tuple[int, ...]
    start: int
    keys: dict[str, Any]

    def read(self, columns: Sequence[str]) -> Any:
        """A pandas data frame."""
        import pyarrow as pa
        import pyarrow.parquet as parquet

        try:
            with parquet.ParquetFile(self.path) as file:
                stored = dict(zip(column_names(file.schema_arrow), file.schema_arrow.names, strict=True))
                if absent := [name for name in columns if name not in stored and name not in self.keys]:
                    raise ConjugoError(f"{self.name} has no column {absent[0]!r}, which other files have.")
                fields = [stored[name] for name in columns if name in stored]
                table = file.read_row_groups(self.groups, fields, use_threads=False)
                metadata = file.schema_arrow.metadata
            for name in (name for name in columns if name not in stored):
                table = table.append_column(name, pa.repeat(self.keys[name], table.num_rows))
            return as_frame(table.replace_schema_metadata(metadata))[list(columns)]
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


def _split_file(fragment: Any, folder: Path, keys: dict[str, Any]) -> Iterator[RowGroups]:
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
            yield RowGroups(fragment.path, name, tuple(range(first, after)), start, keys)
            first, start, rows = after, start + rows, 0


def list_folder(path: Any) -> tuple[list[RowGroups], Any]:
    """The parts to read, and a pandas data frame with their columns and no rows.

    Files whose names start with a dot or an underscore are left out, as Arrow and Spark do.
    """
    import pyarrow as pa
    from pyarrow.dataset import dataset

    folder = Path(path).expanduser().resolve()
    try:
        files = dataset(folder, format="parquet")
    except (pa.ArrowException, OSError) as error:
        raise _unreadable(folder.name, error) from None
    fragments = list(files.get_fragments())
    keys = _folder_keys([fragment.path for fragment in fragments], folder)
    parts: list[RowGroups] = []
    for position, fragment in enumerate(fragments):
        parts += _split_file(fragment, folder, {name: keys[name][position] for name in keys})
    if not parts:
        raise ConjugoError(f"The folder {os.fspath(path)!r} has no Parquet file with rows in it.")
    schema = files.schema
    for name in (name for name in keys if name not in schema.names):
        schema = schema.append(pa.field(name, keys[name].type))
    empty = as_frame(schema.empty_table())
    return parts, empty[[name for name in empty if not name.startswith("__index_level_")]]


def read_folder(path: Any) -> Table:
    """All the rows in memory, in the order of the files' paths."""
    parts, empty = list_folder(path)
    return read_frame(stack_frames([part.read(list(empty)) for part in parts]), Path(path).name)
