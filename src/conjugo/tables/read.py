"""The way in for any table. Each reader of files is imported where it is used, as most fits need none."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from conjugo.errors import ConjugoError
from conjugo.progress import showing
from conjugo.tables.frames import read_frame
from conjugo.tables.options import FileOptions, Markers, as_markers, as_separator
from conjugo.tables.table import Table

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip (xlsx, xlsb, ods) and compound file (xls)
_MARKUP_SIGNATURE = re.compile(
    rb'(\xef\xbb\xbf)?\s*((\[\s*)?\{\s*"|<(\?xml|!doctype|html|table))', re.IGNORECASE
)


@showing("Reading the table")
def read_table(
    source: Any,
    *,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip: int | None = None,
    missing: Markers | None = None,
    keep_totals: bool = False,
) -> Table:
    """Read a table as every function and command of conjugo does.

    A file's first bytes, not its extension, decide whether it is text, a workbook or Parquet. The options are
    for text files and workbooks, and each replaces what would be inferred.

    Args:
        source: A data frame, a mapping of columns, a local file or Parquet folder, or "-" for standard input.
        sheet: A worksheet's name. By default, the first visible one that is not empty.
        separator: A character, "tab" or "space".
        decimal: "." or ",".
        skip: The number of lines or rows above the column names.
        missing: What stands for no value, such as "NA" or `["n.d.", -999]`. Among labels, nothing else but an
            empty cell is then missing.
        keep_totals: True reads as data a row that is the sum or mean of others, which is otherwise an error.

    Returns:
        The table, which can be passed wherever data are.

    Examples:
        >>> print(cj.read_table({"dose": ["1.5", "n/a", "2"]}).numbers("dose"))
        [1.5 nan 2. ]
    """
    options = FileOptions(
        sheet, as_separator(separator), decimal, skip, as_markers(missing), bool(keep_totals)
    )
    if not isinstance(source, str | os.PathLike):
        options.refuse("This data is in memory, not in a file")
        return source if isinstance(source, Table) else read_frame(source)
    if source != "-" and os.path.isdir(os.path.expanduser(source)):
        options.refuse(f"{os.fspath(source)} is a folder of Parquet files")
        from conjugo.tables.folder import read_folder

        return read_folder(source)
    data, name = _standard_input() if source == "-" else _file(os.fsdecode(source))
    if not data:
        raise ConjugoError(f"{name} is empty. It needs a row of column names and rows of data.")
    if data.startswith(_WORKBOOK_SIGNATURES):
        options.refuse(f"{name} is a workbook", "separator")
        from conjugo.tables.workbook import read_workbook

        return read_workbook(data, name, options)
    options.refuse(f"{name} is not a workbook", "sheet")
    if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or b"\0" in data[:1000]):  # PAR1 is also a gene
        options.refuse(f"{name} is a Parquet file")
        return _read_parquet(data, name)
    if _MARKUP_SIGNATURE.match(data):
        raise ConjugoError(f"{name} holds JSON, HTML or XML, not a table. Save it as CSV, Excel or Parquet.")
    from conjugo.tables.delimited import read_delimited

    return read_delimited(data, name, options)


def _standard_input() -> tuple[bytes, str]:
    if sys.stdin is None or sys.stdin.isatty():
        raise ConjugoError("'-' reads standard input, but nothing is piped in. Pipe a table or name a file.")
    return sys.stdin.buffer.read(), "standard input"


def _file(text: str) -> tuple[bytes, str]:
    path = Path(os.path.expanduser(text))
    try:
        return path.read_bytes(), path.name
    except (OSError, ValueError) as error:
        if "://" in text:
            message = f"{text!r} is an address, and only local files are read. Download it first."
        elif isinstance(error, FileNotFoundError):
            message = f"There is no file {text!r}. Check the name and the working folder."
        else:
            message = f"{text[:200]!r} cannot be read: {getattr(error, 'strerror', error)}."
        raise ConjugoError(message) from None


def _read_parquet(data: bytes, name: str) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as parquet

    try:
        frame = parquet.ParquetFile(pa.BufferReader(data)).read()
        frame.validate(full=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise ConjugoError(f"{name} is a damaged Parquet file ({error}). Export it again.") from None
    return read_frame(frame, name)
