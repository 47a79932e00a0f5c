"""Where the table is in a file or worksheet: its header, its rows, and what surrounds them."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.tables import spellings
from conjugo.tables.cells import UNCALCULATED, Sheet, uncalculated_error
from conjugo.tables.column import Column
from conjugo.tables.labels import label_key
from conjugo.tables.options import FileOptions
from conjugo.tables.table import Table
from conjugo.tables.totals import find_total, summary_label

HEAD_ROWS = 200  # the header is looked for among this many rows
_DETAIL_ROWS = 20
_TOTAL_COLUMNS = 100  # totals are looked for in this many columns


@dataclass(frozen=True)
class Origin:
    """A source as the user knows it."""

    name: str
    unit: str  # "line" or "row"

    def place(self, number: int) -> str:
        return f"{self.unit} {number} of {self.name}"


def find_header(head: Sequence[Sequence[Any]], origin: Origin, is_first: bool) -> int:
    """The position of the column names among the first rows, below any titles or export details."""
    texts = [[label_key(cell) for cell in row] for row in head]
    filled = {index: {i for i, text in enumerate(row) if text} for index, row in enumerate(texts) if any(row)}
    if not filled:
        raise ConjugoError(f"{origin.name} is empty. It needs a row of column names and rows of data.")
    order = list(filled)
    if is_first:
        return order[0]
    body = order[len(order) // 2 :]
    counts = Counter(column for index in body for column in filled[index])
    used = sorted(column for column, count in counts.items() if 2 * count > len(body))
    needed = set(used[1:] or used)  # a saved index column has no name
    # Words directly above numbers are column names, even if some are left out.
    named = [
        index
        for index, below in pairwise(order)
        if _is_word_row(texts[index]) and any(map(spellings.is_number, texts[below]))
    ]
    candidates = (index for index in order if index in named or not "".join(texts[index]).startswith("# "))
    full = next((index for index in candidates if filled[index] >= needed), order[0])
    if named and named[0] < full:
        is_wide = 2 * len(filled[named[0]]) > len(used) + 1
        if is_wide or all(map(spellings.is_number, filter(None, texts[full]))):
            return named[0]
    if full in named and len(used) > 2:
        return full
    # Export details such as "Site,12" can be as wide as a narrow table, but an empty row sets them apart.
    apart = [index for index in named if index - 1 not in filled and filled[index] >= needed]
    # A repeat of the names is a second block of data, and the first must not be lost.
    fresh = [index for index in apart if set(filter(None, texts[index])).isdisjoint(texts[full])]
    return next((index for index in fresh if full < index < full + _DETAIL_ROWS), full)


def find_short_header(head: Sequence[Sequence[str]], is_first: bool = False) -> int | None:
    """The position of column names that leave out a first column of row names, as R's write.table does."""
    order = [index for index, row in enumerate(head) if "".join(row).strip()]
    widths = Counter(len(head[index]) for index in order[len(order) // 2 :])
    width = max(widths, key=lambda count: (widths[count], count), default=0)
    start = next((at for at, index in enumerate(order) if len(head[index]) == width), 0)
    if start == 0 or (is_first and start > 1):
        return None
    top = order[start - 1]
    names, body = head[top], [head[index] for index in order[start:] if len(head[index]) == width]
    if len(names) != width - 1 or not all(names) or not any(row[-1].strip() for row in body):
        return None
    if start > 1 and order[start - 2] == top - 1 and len(head[top - 1]) == len(names):
        return None  # rows of a narrower table, with a ragged one below
    if len({row[0] for row in body} - {""}) < len(body):  # R's row names are distinct
        return None
    if 2 * sum(map(_is_fraction, (row[0] for row in body))) > len(body):
        return None  # measurements, so the name that is left out may be any column's
    is_set_apart = order[start] > top + 1 or names[0].startswith("#")
    is_title = is_set_apart or _is_word_row(body[0])
    return None if is_title and not is_first else top


def _is_fraction(text: str) -> bool:
    return spellings.is_number(text) and not text.isdigit()


def _is_word_row(texts: Sequence[str]) -> bool:
    return all(_is_word(text.strip()) for text in texts if text.strip())


def _is_word(text: str) -> bool:
    return not (spellings.is_number(text) or spellings.means_no_number(text) or spellings.is_date(text))


def is_footnote(row: Sequence[Any], after_gap: bool) -> bool:
    """Whether a last row is a remark about the table: a comment, or a sentence set apart from it."""
    texts = [text for text in map(label_key, row) if text]
    if len(texts) != 1 or not label_key(row[0]) or not _is_word(texts[0]):
        return False
    return texts[0].startswith(("# ", "```")) or (after_gap and " " in texts[0])


def build_table(
    header: Sequence[Any],
    cells: Any,
    numbers: np.ndarray,
    origin: Origin,
    notes: list[str],
    options: FileOptions,
    separator: str = "",
) -> Table:
    """A table from column names, a grid of cells with "" where empty, and each row's line or row number.

    The grid is a NumPy array or an `ArrowGrid`.
    """
    names = [
        unicodedata.normalize("NFC", cell.strip()) if isinstance(cell, str) else label_key(cell)
        for cell in header
    ]
    if formula := next((name for name in names if name.startswith(UNCALCULATED)), None):
        raise uncalculated_error(formula)
    filled = cells != ""
    rows = np.flatnonzero(filled.any(axis=1))
    while len(rows) > 1 and sum(map(bool, names)) > 1 and _ends_in_footnote(cells, rows):
        notes.append(f"Skipped the note on {origin.place(numbers[rows[-1]])}.")
        rows = rows[:-1]
    if len(rows) > 1 and len(names) > 1 and set(cells[rows[0]].tolist()) <= {"", "-"}:
        rows = rows[1:]  # a row of units, for columns that have none
    if not len(rows):
        raise ConjugoError(f"{origin.name} has no rows of data below its column names. Check the export.")
    are_numbers = all(spellings.is_number(name) for name in names if name)
    if are_numbers and options.skip is None and not _are_positions(names):
        raise ConjugoError(
            f"{origin.name} starts with numbers, not column names. Add a row of names at the top. If the "
            "numbers are the names, give the number of lines above them, as in read_table(path, skip=0)."
        )
    if gaps := int(rows[-1] - rows[0]) + 1 - len(rows):
        notes.append(f"Skipped {gaps:,} empty row{'s' * (gaps > 1)} in {origin.name}.")
    kept = rows if gaps else slice(rows[0], rows[-1] + 1)
    cells, numbers = cells[kept], numbers[kept]
    shown = [index for index, name in enumerate(names) if name or filled[:, index].any()]
    sheet = Sheet([cells[:, index] for index in shown], separator, options)
    columns = [Column(names[index] or f"column {index + 1}", cells[:, index], sheet) for index in shown]
    places = _Places(origin, numbers)
    if not options.keep_totals:
        _refuse_totals(columns, sheet, places)
    return Table(columns, np.arange(len(cells)), places, notes)


@dataclass(frozen=True)
class _Places:
    origin: Origin
    numbers: np.ndarray

    def __call__(self, row: int) -> str:
        return self.origin.place(self.numbers[row])


def _ends_in_footnote(cells: np.ndarray, rows: np.ndarray) -> bool:
    """Notes may run over several rows, so the gap is looked for above the whole run."""
    start = len(rows) - 1
    while start > max(1, len(rows) - 20) and rows[start] == rows[start - 1] + 1:
        if not is_footnote(cells[rows[start - 1]], after_gap=True):
            break
        start -= 1
    return is_footnote(cells[rows[-1]], after_gap=rows[start] > rows[start - 1] + 1)


def _are_positions(names: list[str]) -> bool:
    """pandas names the columns of a plain array 0, 1, 2... R counts from 1, as a short row of data might."""
    start = 1 if len(names) > 5 and names[0] == "1" else 0
    return len(names) > 2 and names == [str(start + index) for index in range(len(names))]


def _refuse_totals(columns: list[Column], sheet: Sheet, places: _Places) -> None:
    numbers, labels = [], []
    for column, cells in islice(zip(columns, sheet.columns, strict=True), _TOTAL_COLUMNS):
        if _holds_numbers(cells):
            numbers.append(column.reading.numbers)
        else:
            labels.append(cells)
    if total := find_total(numbers, labels):
        reason = f"The values on {places(total.row)} are the {total.statistic} of {total.scope}."
    elif label := summary_label(numbers, sheet.columns):
        reason = f"The last row, {places(-1)}, is labelled {label!r}."
    else:
        return
    raise ConjugoError(
        f"{reason} Delete any rows of totals or means, which would be counted as data. If this row is data, "
        "use read_table(path, keep_totals=True)."
    )


def _holds_numbers(cells: np.ndarray) -> bool:
    """Judged from a few cells, since a long column of text is slow to read and may never be used."""
    if cells.dtype == object and any(str(cell).startswith(UNCALCULATED) for cell in cells):
        return False
    texts = [label_key(cell) for cell in cells[:: max(1, len(cells) // 20)].tolist()]
    return (
        sum(map(spellings.is_number, texts)) > sum(not spellings.means_no_number(text) for text in texts) / 2
    )


def title_notes(head: Sequence[Sequence[Any]], header: int, number: int, origin: Origin) -> list[str]:
    """A note if anything stands above the column names, which are on line or row `number`."""
    if any(label_key(cell) for row in head[:header] for cell in row):
        return [f"Took the column names from {origin.place(number)} and skipped the text above."]
    return []
