"""CSV and its relatives. chardet finds the encoding, CleverCSV the separator, and csv splits the rows."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.tables import spellings
from conjugo.tables.layout import HEAD_ROWS, Origin, build_table, find_header, is_footnote, title_notes
from conjugo.tables.table import Table

# What spreadsheets save. Offered every encoding, detectors mistake a few Western accents for other scripts.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_SEPARATORS = "\t;|,"  # ties go to the first, as a comma is the likeliest to be part of a value
_SAMPLE_CHARACTERS = 20_000
_TEXT = np.dtypes.StringDType()

Block = tuple[list[list[str]], np.ndarray]  # rows, and the line that each starts on


def read_delimited(data: bytes, name: str) -> Table:
    """The table in the bytes of a text file."""
    origin = Origin(name, "line")
    text = _decode(data, name)
    if re.match(r'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html|table)', text, re.IGNORECASE):
        raise ConjugoError(f"{name} holds JSON, HTML or XML, not a table. Save it as CSV, Excel or Parquet.")
    if declared := re.match(r'"?sep=([^"\r\n])"?[^\w\r\n]*(?=[\r\n])', text, re.IGNORECASE):
        text = text[declared.end() :]
    separator = declared[1] if declared else _detect_separator(text)
    blocks = _blocks(text, separator, origin)
    head, lines = next(blocks, ([], np.empty(0, dtype=int)))
    top = find_header(head, origin)
    body = chain([(head[top + 1 :], lines[top + 1 :])], blocks)
    grids, numbers = zip(*((_grid(block, head[top], origin), block[1]) for block in body), strict=True)
    notes = title_notes(head, top, lines[top], origin)
    return build_table(head[top], np.concatenate(grids), np.concatenate(numbers), origin, notes, separator)


def _decode(data: bytes, name: str) -> str:
    import chardet

    found = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    if found is None:
        raise ConjugoError(
            f"{name} is not text, or holds control characters. Unpack it if it is compressed, "
            "or save it as CSV, Excel or Parquet."
        )
    try:
        return data.decode(found).replace("\0", "")  # fixed-width exports pad with NUL
    except UnicodeError:
        raise ConjugoError(
            f"The encoding of {name} is not UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8'."
        ) from None


def _detect_separator(text: str) -> str:
    lines = text[:_SAMPLE_CHARACTERS].splitlines()
    if len(text) > _SAMPLE_CHARACTERS and len(lines) > 1:
        lines.pop()
    sample = "\n".join(line.strip(" ") for line in lines[:HEAD_ROWS] if not line.startswith("# "))
    unquoted = re.sub(r'"[^"]*"', "_", sample)
    bare = [line for line in unquoted.split("\n") if line.strip()] or [""]
    # A separator is on most lines; the odd comma in a title or a label is not one.
    present = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in bare) >= len(bare)]
    if present == [","] and "," not in bare[0] and all(map(spellings.is_number, bare[1:])):
        return ";"  # one column with decimal commas
    if not present and _is_spaced(bare):
        return " "
    if len(present) < 2:
        return present[0] if present else next((mark for mark in _SEPARATORS if mark in bare[0]), ",")
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    # Decimal commas may split the rows as evenly as the true separator, which is then on every line.
    table = max((part.strip("\n").split("\n") for part in unquoted.split("\n\n")), key=len)
    everywhere = [mark for mark in present if mark != "," and all(mark in line for line in table)]
    dialects = {mark: SimpleDialect(mark, '"', "") for mark in everywhere or present}
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, list(dialects.values()))
    return max(dialects, key=lambda mark: scores[dialects[mark]].Q or 0)


def _is_spaced(lines: list[str]) -> bool:
    """Columns lined up with spaces, as against one column of names that hold spaces."""
    rows = [line.split() for line in lines]
    return len(rows) > 1 and min(map(len, rows)) > 1 and any(map(spellings.is_number, chain(*rows[1:])))


def _blocks(text: str, separator: str, origin: Origin) -> Iterator[Block]:
    """The rows in small blocks, so that only one block at a time exists as Python strings."""
    source: Iterator[str] = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline=None)
    if separator == " ":
        source = (line.strip() + "\n" for line in source)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        first = reader.line_num + 1
        rows: list[list[str]] = []
        try:
            rows.extend(islice(reader, HEAD_ROWS))
        except csv.Error as error:
            line = first + sum(map(_height, rows))
            raise ConjugoError(
                f"The row on {origin.place(line)} cannot be split ({error}), most likely because of an "
                'unmatched quotation mark. Close the quotes, and write a " inside a quoted value as "".'
            ) from None
        if not rows:
            return
        if reader.line_num + 1 - first == len(rows):
            yield rows, np.arange(first, first + len(rows))
        else:
            yield rows, np.cumsum([first, *map(_height, rows[:-1])])


def _height(row: list[str]) -> int:
    return 1 + sum(cell.count("\n") for cell in row)


def _grid(block: Block, header: list[str], origin: Origin) -> np.ndarray:
    rows, lines = block
    if set(map(len, rows)) != {len(header)}:
        rows = [_fit_row(row, header, origin.place(line)) for row, line in zip(rows, lines, strict=True)]
    cells = np.array(list(map(str.strip, chain.from_iterable(rows))), dtype=_TEXT)
    return cells.reshape(len(rows), len(header))


def _fit_row(row: list[str], header: list[str], place: str) -> list[str]:
    """Pad or trim a row only where no value can land in the wrong column."""
    width = len(header)
    if len(row) == width:
        return row
    if len(row) > width and "".join(row[width:]).strip():
        raise ConjugoError(
            f"There are {len(row)} values on {place}, but {width} column name{'s' * (width > 1)}. Name every "
            "column, row names included, and put quotes around values that hold the separator, such as "
            "numbers with a decimal comma."
        )
    is_short = "".join(header[len(row) :]).strip() and "".join(row).strip()
    if is_short and not is_footnote(row, after_gap=True):
        raise ConjugoError(
            f"There {'is 1 value' if len(row) == 1 else f'are {len(row)} values'} on {place}, but {width} "
            "column names. Keep the separators around a missing value, and check that the file is complete."
        )
    return row[:width] + [""] * (width - len(row))
