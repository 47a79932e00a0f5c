"""CSV files that a spreadsheet opens without running anything."""

import csv
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

from conjugo.errors import ConjugoError
from conjugo.files import as_path, check_writable, replacing


def check_destination(path: str, source: str) -> None:
    """Refuse, before any work, a path that cannot be written or that is the input."""
    check_writable(path)
    if (
        as_path(path).exists()
        and as_path(source).exists()
        and os.path.samefile(as_path(path), as_path(source))
    ):
        raise ConjugoError(f"--out {path} would overwrite the data. Choose another name.")
    if path.lower().endswith((".xlsx", ".xls", ".ods", ".parquet", ".json", ".nc")):
        raise ConjugoError(f"--out writes CSV, so {path} would not open. End the name with .csv.")


def check_not_table(option: str, path: str | None, contents: str, suffix: str) -> None:
    """A fit or a page under a table's name would not open, and might take the place of data."""
    if path is not None and path.lower().endswith((".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet")):
        raise ConjugoError(
            f"{option} writes {contents}, not a table, so {path} would not open. End the name with "
            f"{suffix}. For the estimates, use --json."
        )


def _cell(value: Any) -> Any:
    """A leading apostrophe stops text from being taken for a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "" if isinstance(value, float) and math.isnan(value) else value


def write_csv(path: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """All text is quoted, so that no choice of separator starts a cell inside it."""
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)
