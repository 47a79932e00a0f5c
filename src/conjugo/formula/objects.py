"""The matrices and graphs that a formula names, and that the user passes in `objects`."""

import os
from collections.abc import Mapping
from typing import Any

from conjugo.errors import ConjugoError, unknown_name
from conjugo.tables import Table, read_table


def find_object(name: str, objects: Mapping[str, Any]) -> Any:
    if name not in objects:
        raise ConjugoError(f"{unknown_name('object', name, objects)} Pass it as objects={{{name!r}: ...}}.")
    return objects[name]


def object_table(given: Any) -> Table:
    """A file's first line is its header even if the labels are numbers, and no row is taken for a total."""
    has_lines = isinstance(given, str | os.PathLike) and not str(given).lower().endswith(".parquet")
    return read_table(given, skip=0, keep_totals=True) if has_lines else read_table(given)
