"""An Arrow table's columns, with what its writer recorded about them in the schema."""

import ast
from typing import Any

from conjugo.tables.labels import label_of, sort_key


def flat_name(name: Any) -> str:
    """A column's name as text. The levels of a pandas MultiIndex are joined, as in price_mean."""
    parts = name if isinstance(name, tuple) else (name,)
    return "_".join(text for text in map(str, parts) if text)


def column_names(schema: Any) -> list[str]:
    """pandas stores a name that has several levels as the text of a tuple."""
    if len((schema.pandas_metadata or {}).get("column_indexes", ())) < 2:
        return list(schema.names)
    return [_unpacked(name) for name in schema.names]


def _unpacked(name: str) -> str:
    try:
        return flat_name(ast.literal_eval(name))
    except (ValueError, SyntaxError):
        return name


def arrow_columns(table: Any) -> list[tuple[str, Any]]:
    """Each name with an Arrow column, or with a pandas one where only pandas has the column's type."""
    columns = list(zip(column_names(table.schema), _restored_columns(table), strict=True))
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        # Of an index of evenly spaced whole numbers, pandas stores only the ends.
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == table.num_rows:
                columns.append((index["name"], values))
    return columns


def _restored_columns(table: Any) -> list[Any]:
    recorded = (table.schema.pandas_metadata or {}).get("columns", ())
    entries = {entry.get("field_name"): entry for entry in recorded}
    columns = table.columns
    for position, name in enumerate(table.column_names):
        entry = entries.get(name, {})
        if entry.get("pandas_type") == "categorical":
            columns[position] = _as_categorical(columns[position])
        elif str(entry.get("numpy_type")).startswith(("period[", "interval[")):
            columns[position] = _as_extension(columns[position], entry["numpy_type"])
    return columns


def _as_categorical(column: Any) -> Any:
    """Parquet keeps a dictionary only for text, so other categories are those that occur, sorted."""
    import pandas as pd
    import pyarrow as pa

    array = column.combine_chunks()
    if not pa.types.is_dictionary(array.type):
        return _as_series(column).astype("category")
    codes = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return pd.Series(pd.Categorical.from_codes(codes, _as_series(array.dictionary), array.type.ordered))


def _as_extension(column: Any, dtype: str) -> Any:
    """Arrow gives periods as bare counts, unless pandas has already told it of their type."""
    import pandas as pd

    return pd.Series(pd.api.types.pandas_dtype(dtype).__from_arrow__(column))


def _as_series(column: Any) -> Any:
    import pandas as pd
    import pyarrow as pa

    if getattr(column.type, "extension_name", None) == "arrow.uuid":
        return pd.Series(column.to_pylist(), dtype=object)
    # Whole numbers stay so beside a missing value, since a long label would lose digits as a float.
    if pa.types.is_integer(column.type) and column.null_count:
        return column.to_pandas(types_mapper=pd.ArrowDtype).convert_dtypes()
    return column.to_pandas(use_threads=False)


def as_frame(table: Any) -> Any:
    """A pandas frame whose columns mean what the table's do."""
    import pandas as pd
    import pyarrow as pa

    columns = {}
    for name, column in zip(column_names(table.schema), _restored_columns(table), strict=True):
        if isinstance(column, pd.Series):
            columns[name] = column
        elif pa.types.is_dictionary(column.type) and not column.type.ordered:
            values = _as_categorical(column)  # in order of appearance, which pandas would take for declared
            order = sorted(values.cat.categories, key=lambda value: sort_key(label_of(value)))
            columns[name] = values.cat.reorder_categories(order)
        else:
            columns[name] = _as_series(column)
    return pd.DataFrame(columns, copy=False)
