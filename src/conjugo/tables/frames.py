"""Tables that are already in memory: data frames and mappings of columns."""

from collections.abc import Iterable, Iterator, Mapping, Set
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.tables.arrow import arrow_columns, flat_name
from conjugo.tables.column import Column
from conjugo.tables.labels import library_of
from conjugo.tables.table import Table


def read_frame(frame: Any, name: str = "the data") -> Table:
    """A table from a mapping of columns or any data frame that narwhals knows."""
    if isinstance(frame, Mapping):
        _check_aligned(frame)
        return _from_columns(list(frame.items()), name)
    if library_of(frame) == "pandas" and hasattr(frame, "columns"):
        return _from_columns(list(with_flat_columns(frame).items()), name)  # narwhals refuses repeated names
    if library_of(frame) == "pyarrow" and hasattr(frame, "columns"):
        return _from_columns(arrow_columns(frame), name)
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return _from_columns([(key, frame[key]) for key in frame.dtype.names], name)
    if library_of(frame).startswith("dask") and hasattr(frame, "compute"):
        return read_frame(frame.compute(), name)
    import narwhals as nw

    wrapped = nw.from_native(frame, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        return read_frame(wrapped.collect(), name)
    if not isinstance(wrapped, nw.DataFrame):
        raise ConjugoError(
            f"The data must be a data frame, a dict of columns or a path, not {type(frame).__name__}."
        )
    return _from_columns([(series.name, series.to_native()) for series in wrapped.iter_columns()], name)


def with_flat_columns(frame: Any) -> Any:
    """A pandas frame with text for its names, and with its index's named levels, where groupby puts keys."""
    flat = frame.copy(deep=False)
    flat.columns = names = [flat_name(name) for name in frame.columns]
    for level, name in reversed(list(enumerate(frame.index.names))):
        if name is not None and flat_name(name) not in names:
            flat.insert(0, flat_name(name), frame.index.get_level_values(level), allow_duplicates=True)
    return flat


def _common_categories(columns: list[Any]) -> Any:
    """The declared order, if one partition lists every category and the others agree with it.

    Otherwise each partition inferred its own, and they are sorted as pandas sorts those of a whole column.
    """
    import pandas as pd

    listed = [column.dtype for column in columns if isinstance(column.dtype, pd.CategoricalDtype)]
    longest = max(listed, key=lambda dtype: len(dtype.categories))
    values = [column.astype("category").cat.categories for column in columns]
    places = (longest.categories.get_indexer(own) for own in values)
    if all((np.diff(own, prepend=-1) > 0).all() for own in places):
        return longest
    first, *others = (own for own in values if len(own))
    return pd.Categorical(first.append(others)).dtype


def stack_frames(frames: list[Any]) -> Any:
    """Rows of several partitions, with categories that do not depend on where the table was cut."""
    import pandas as pd

    names = {name for frame in frames for name in frame.select_dtypes("category")}
    types = {name: _common_categories([frame[name] for frame in frames]) for name in names}
    # Through objects, since pandas takes two orders of the same unordered categories for one type.
    alike = [frame.astype(dict.fromkeys(names, object)) for frame in frames]
    return pd.concat(alike, ignore_index=True).astype(types)


def _check_aligned(columns: Mapping[Any, Any]) -> None:
    """Rows are matched by position, which is not what pandas would do with a Series that was sorted."""
    series = [
        (key, values.index)
        for key, values in columns.items()
        if library_of(values) == "pandas" and hasattr(values, "iloc")
    ]
    for (first, index), (key, other) in pairwise(series):
        alike = (len(index), index.nlevels) == (len(other), other.nlevels)
        if alike and not index.equals(other) and other.isin(index).all():
            raise ConjugoError(
                f"Columns {first!r} and {key!r} have the same index in different orders. To match rows by "
                "index, pass pandas.DataFrame(data); to match them by position, pass each column's .values."
            )


def _from_columns(items: list[tuple[Any, Any]], name: str) -> Table:
    items = [(flat_name(key), _as_column(flat_name(key), values)) for key, values in items]
    lengths = [(key, len(values)) for key, values in items if not _is_single(values)]
    first, length = lengths[0] if lengths else ("", min(len(items), 1))
    for key, other in lengths:
        if other != length:
            raise ConjugoError(
                f"Column {key!r} has {other:,} rows, but {first!r} has {length:,}. "
                "Give every column one value per row, or a single value for all rows."
            )
    columns = [Column(key, [values] * length if _is_single(values) else values) for key, values in items]
    return Table(columns, np.arange(length), partial("row {1} (counting from 0) of {0}".format, name))


def _is_single(values: Any) -> bool:
    return isinstance(values, str | bytes) or not isinstance(values, Iterable)


def _as_column(key: str, values: Any) -> Any:
    if isinstance(values, Mapping | Set):
        raise ConjugoError(
            f"Column {key!r} is a {type(values).__name__}. Pass its values in order, as a list."
        )
    if isinstance(values, np.ndarray) and values.ndim == 0:
        return values[()]
    library = library_of(values)
    if library == "narwhals":
        return values.to_native()
    if library == "pandas" and not _is_single(values) and not hasattr(values, "iloc"):
        import pandas as pd

        return pd.Series(values)
    if library == "pyarrow" and hasattr(values, "buffers"):
        import pyarrow as pa

        return pa.chunked_array([values])
    return list(values) if isinstance(values, Iterator | tuple | range) else values
