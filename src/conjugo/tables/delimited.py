"""CSV and its relatives. CleverCSV finds the dialect, and csv splits the rows."""

import codecs
import csv
import io
import re
import threading
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, groupby, islice, pairwise

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.tables import spellings
from conjugo.tables.layout import (
    HEAD_ROWS,
    Origin,
    build_table,
    find_header,
    find_short_header,
    is_footnote,
    title_notes,
)
from conjugo.tables.options import FileOptions
from conjugo.tables.table import Table

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_MOST_CONTROL = 0.01  # of the bytes of text; compressed data have ten times that
_SEPARATORS = "\t;|, "
_NO_SEPARATOR = "\N{INFORMATION SEPARATOR ONE}"  # for a file of one column
_DECLARATION = re.compile(r'"?sep=([^"\n])"?\W*', re.IGNORECASE)
_SAMPLE_CHARACTERS = 20_000
_LONG_FILE = 1 << 21  # bytes, which take as long to split as Arrow takes to import
_TEXT = np.dtypes.StringDType()
_ADVICE = 'read_table(path, separator=";") sets the separator, and read_table(path, skip=2) skips two lines.'
_detecting = threading.Lock()  # CleverCSV changes a global limit while it works

Block = tuple[list[list[str]], np.ndarray]  # rows, and the line that each starts on


def read_delimited(data: bytes, name: str, options: FileOptions) -> Table:
    """The table in the bytes of a text file."""
    origin = Origin(name, "line")
    source = islice(_decoded_lines(data, name), options.skip, None)
    first, separator = list(islice(source, HEAD_ROWS)), options.separator
    if first and (declared := _DECLARATION.fullmatch(first[0])):
        first[0], separator = "\n", separator or declared[1]
    sample = _sample(first)
    found, escaped = _dialect(sample, separator, name)
    if separator is None:
        separator = _NO_SEPARATOR if _is_one_column(sample, found) else found
    blocks = _blocks(chain(first, source), separator, escaped, options.skip or 0, origin)
    head, lines = next(blocks, ([], np.empty(0, dtype=int)))
    top, has_row_names = _header(head, options, origin)
    header, notes = head[top], title_notes(head, top, lines[top], origin)
    if separator == "," and options.decimal != "." and not any('"' in line for line in sample):
        _refuse_split_numbers(head[top:], has_row_names, bool(notes), origin.place(lines[top]))
    if found == " " != separator and len({line.count(" ") for line in sample[1:]}) == 1:
        notes.append(f'Read {name} as one column. read_table(path, separator="space") splits it at spaces.')
    if has_row_names:
        header = ["", *header]
        notes.append(f"Took the first value in each row of {name} for a row name, as R writes them.")
    if (
        len(data) > _LONG_FILE
        and len(head) > top + 1
        and separator not in (" ", _NO_SEPARATOR)
        and not escaped
    ):
        from conjugo.tables.long_files import regular_rows

        start = int(lines[top + 1])
        if (grid := regular_rows(data, _encoding(data, name), separator, start - 1, len(header))) is not None:
            return build_table(header, grid, start + np.arange(len(grid)), origin, notes, options, separator)
    body = chain([(head[top + 1 :], lines[top + 1 :])], blocks)
    grids, numbers = zip(*((_grid(block, header, origin), block[1]) for block in body), strict=True)
    cells = np.concatenate(grids)
    return build_table(header, cells, np.concatenate(numbers), origin, notes, options, separator)


def _encoding(data: bytes, name: str) -> str:
    """One of the three that spreadsheets save. Text in Windows-1252 is almost never valid UTF-8 by chance."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not data.startswith(
        codecs.BOM_UTF32_LE
    ):
        return "utf-16"
    head = data[:_SAMPLE_CHARACTERS]
    if len(_CONTROL.findall(head)) > _MOST_CONTROL * len(head):
        raise ConjugoError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252, or holds control characters. Unpack it "
            "if it is compressed, or save it as 'CSV UTF-8', Excel or Parquet."
        )
    if data.isascii() or data.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    try:
        data.decode("utf-8")
    except UnicodeDecodeError as error:
        is_cut_short = error.end == len(data) and not data[: error.start].isascii()
        return "utf-8" if is_cut_short else "cp1252"
    return "utf-8"


def _decoded_lines(data: bytes, name: str) -> Iterator[str]:
    lines = io.TextIOWrapper(io.BytesIO(data), _encoding(data, name), errors="replace", newline=None)
    return (line.replace("\0", "") for line in lines)  # fixed-width exports pad with NUL


def _sample(lines: list[str]) -> list[str]:
    """The start of the longest paragraph, without the spaces that line up columns."""
    paragraphs = (list(run) for is_text, run in groupby(lines, lambda line: not line.isspace()) if is_text)
    table = [line for line in max(paragraphs, key=len, default=[]) if not line.startswith("# ")]
    count = sum(size < _SAMPLE_CHARACTERS for size in accumulate(map(len, table)))
    return [re.sub(" +", " ", line.strip(" \n")) for line in table[: max(count, 5)]]


def _dialect(sample: list[str], separator: str | None, name: str) -> tuple[str, bool]:
    """The separator, and whether a backslash escapes a quotation mark, as in R's write.table."""
    if (plain := _plain_separator(sample)) and separator in (None, plain):
        return plain, False
    from clevercsv import Detector

    # Decimal commas, under names such as "mass, kg", split the rows as evenly as the true separator does.
    everywhere = [mark for mark in "\t;|" if all(mark in re.sub('".*?"', "", line) for line in sample)]
    with _detecting:
        dialect = Detector().detect("\n".join(sample), delimiters=separator or everywhere or _SEPARATORS)
    if dialect is not None:
        return dialect.delimiter or _NO_SEPARATOR, dialect.escapechar == "\\"
    if separator is None:
        raise ConjugoError(f"It is not clear what separates the values in {name}. {_ADVICE}")
    return separator, False


def _plain_separator(sample: list[str]) -> str | None:
    """The only mark that could be one, if it splits all lines evenly. CleverCSV takes 0.3 s to import."""
    if len(sample) < 2 or any("\\" in line for line in sample):
        return None
    unquoted = [re.sub('".*?"', "", line) for line in sample]
    marks = [mark for mark in "\t;|," if any(mark in line for line in unquoted)]
    if len(marks) != 1 or " " in unquoted[0] or any('"' in line for line in unquoted):
        return None
    return marks[0] if len({line.count(marks[0]) for line in unquoted}) == 1 else None


def _is_one_column(sample: list[str], separator: str) -> bool:
    """CleverCSV prefers any split to none, but commas and spaces also stand inside numbers and names."""
    if separator not in ", ":
        return False
    rows = [line.split(separator) for line in sample]
    if 2 * sum(len(row) > 1 for row in rows) <= len(rows) and separator == " ":
        return True
    if sample[-1].startswith('"') or _are_numbered(rows[1:]):
        return False
    if separator == ",":
        return len(rows[0]) == 1 and all(map(spellings.is_number, sample[1:]))
    has_values = any(spellings.is_number(cell) or '"' in cell for cell in chain(*rows[1:]))
    return len(rows[0]) == 1 or not has_values


def _are_numbered(rows: list[list[str]]) -> bool:
    """Whether the rows start with 1, 2, 3 and so on, for longer than chance would have it."""
    return len(rows) > 4 and all(row[:1] == [str(number)] for number, row in enumerate(rows, 1))


def _header(head: list[list[str]], options: FileOptions, origin: Origin) -> tuple[int, bool]:
    """The position of the column names, and whether they leave out a first column of row names."""
    is_first = options.skip is not None
    short = find_short_header(head, is_first)
    return (find_header(head, origin, is_first), False) if short is None else (short, True)


def _refuse_split_numbers(rows: list[list[str]], has_row_names: bool, has_title: bool, place: str) -> None:
    """Unquoted decimal commas can split the rows evenly, and pass for row names or for column names."""

    def joins(row: list[str]) -> list[bool]:
        return [left[-1:].isdigit() and right[:1].isdigit() for left, right in pairwise(row)]

    body = [row for row in rows[1:] if len(row) > 1]
    if has_title and len(rows[0]) > 1 and all(joins(rows[0])):
        raise ConjugoError(
            f"The values on {place} look like numbers split at their decimal commas, not like column names. "
            + _ADVICE
        )
    could_be_split = has_row_names and all(any(joins(row)) for row in body) and not _are_numbered(body)
    if could_be_split and "." not in spellings.decimal_marks(chain(*body)):
        raise ConjugoError(
            f"Each row has one more value than there are names on {place}. If the first is a row name, "
            'use read_table(path, decimal="."). If the numbers have a decimal comma, put quotes around '
            "them or save the file with another separator."
        )


def _blocks(
    lines: Iterable[str], separator: str, escaped: bool, skipped: int, origin: Origin
) -> Iterator[Block]:
    """The rows in small blocks, so that only one block at a time exists as Python strings."""
    if separator == " ":
        lines = map(_between_spaces, lines)
    if escaped:  # csv's own escapechar would also drop the backslashes that R leaves alone
        lines = (line.replace('\\"', '""') for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        first = skipped + reader.line_num + 1
        rows: list[list[str]] = []
        try:
            rows.extend(islice(reader, HEAD_ROWS))
        except csv.Error as error:
            line = first + sum(map(_height, rows))
            raise ConjugoError(
                f"The row on {origin.place(line)} cannot be split ({error}), most likely because of an "
                'unmatched quotation mark. Close the quotes, and write a " inside a quoted value as "". '
                + _ADVICE
            ) from None
        if not rows:
            return
        if skipped + reader.line_num + 1 - first == len(rows):
            yield rows, np.arange(first, first + len(rows))
        else:
            yield rows, np.cumsum([first, *map(_height, rows[:-1])])


def _between_spaces(line: str) -> str:
    """A comment stays one cell."""
    text = line.strip()
    return '"{}"\n'.format(text.replace('"', '""')) if text.startswith("# ") else f"{text}\n"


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
            f"There are {len(row)} values on {place}, but {width} column{'s' if width > 1 else ''}. Name "
            "every column, and put quotes around values that hold the separator, such as numbers with a "
            f"decimal comma. {_ADVICE}"
        )
    is_short = "".join(header[len(row) :]).strip() and "".join(row).strip()
    if is_short and not is_footnote(row, after_gap=True):
        raise ConjugoError(
            f"There {'is 1 value' if len(row) == 1 else f'are {len(row)} values'} on {place}, but {width} "
            f"columns. Keep the separators around a missing value, and check that the file is complete. "
            + _ADVICE
        )
    return row[:width] + [""] * (width - len(row))
