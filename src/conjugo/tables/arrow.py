"""An Arrow table's columns, with what its writer recorded about them in the schema."""

import ast
from typing import Any


def flat_name(name: Any) -> str:
    """A column's name as text. The levels of a pandas MultiIndex are joined, as in price_mean."""
    parts = name if isinstance(name, tuple) else (name,)
    return "_".join(text for text in map(str, parts) if text)


def arrow_columns(table: Any) -> list[tuple[str, Any]]:
    """Each name with an Arrow column, or with a pandas one where only pandas has the column's type."""
    recorded = table.schema.pandas_metadata or {}
    entries = {entry.get("field_name"): entry for entry in recorded.get("columns", ())}
    has_levels = len(recorded.get("column_indexes", ())) > 1
    columns = [
        (_unpacked(name) if has_levels else name, _restored(table, position, entries.get(name, {})))
        for position, name in enumerate(table.column_names)
    ]
    for index in recorded.get("index_columns", ()):
        # Of an index of evenly spaced whole numbers, pandas stores only the ends.
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == table.num_rows:
                columns.append((index["name"], values))
    return columns


def _unpacked(name: str) -> str:
    """pandas stores the levels of a name as the text of a tuple."""
    try:
        return flat_name(ast.literal_eval(name))
    except (ValueError, SyntaxError):
        return name


def as_categorical(column: Any) -> Any:
    """Parquet keeps a dictionary only for text, so other categories are those that occur, sorted."""
    import pandas as pd
    import pyarrow as pa

    array = column.combine_chunks()
    if not pa.types.is_dictionary(array.type):
        return array.to_pandas(integer_object_nulls=True).astype("category")
    codes = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return pd.Series(pd.Categorical.from_codes(codes, array.dictionary.to_pandas(), array.type.ordered))


def _restored(table: Any, position: int, entry: dict[str, Any]) -> Any:
    column = table.column(position)
    if entry.get("pandas_type") == "categorical":
        return as_categorical(column)
    if str(entry.get("numpy_type")).startswith(("period[", "interval[")):
        return table.select([position]).to_pandas().reset_index().iloc[:, -1]
    return column
