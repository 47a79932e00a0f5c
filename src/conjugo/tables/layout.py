"""Where the table is in a file or worksheet: its header, its rows, and what surrounds them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.tables import spellings
from conjugo.tables.cells import Sheet
from conjugo.tables.column import Column
from conjugo.tables.labels import label_key
from conjugo.tables.table import Table

HEAD_ROWS = 200  # the header is looked for among this many rows
_DETAIL_ROWS = 20

_TOTAL = re.compile(r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|gesamt|insgesamt):?", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """A source as the user knows it."""

    name: str
    unit: str  # "line" or "row"

    def place(self, number: int) -> str:
        return f"{self.unit} {number} of {self.name}"


def find_header(head: Sequence[Sequence[Any]], origin: Origin) -> int:
    """The position of the column names among the first rows, below any titles or export details."""
    texts = [[label_key(cell) for cell in row] for row in head]
    filled = {index: {i for i, text in enumerate(row) if text} for index, row in enumerate(texts) if any(row)}
    if not filled:
        raise ConjugoError(f"{origin.name} is empty. It needs a row of column names and rows of data.")
    order = list(filled)
    body = order[len(order) // 2 :]
    counts = Counter(column for index in body for column in filled[index])
    used = sorted(column for column, count in counts.items() if 2 * count > len(body))
    needed = set(used[1:] or used)  # a saved index column has no name
    # Words directly above numbers are column names, even if some are left out.
    named = [
        index
        for index, below in pairwise(order)
        if all(map(_is_word, filter(None, texts[index]))) and any(map(spellings.is_number, texts[below]))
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
    cells: np.ndarray,
    numbers: np.ndarray,
    origin: Origin,
    notes: list[str],
    separator: str = "",
) -> Table:
    """A table from column names, a grid of cells with "" where empty, and each row's line or row number."""
    names = [
        unicodedata.normalize("NFC", cell.strip()) if isinstance(cell, str) else label_key(cell)
        for cell in header
    ]
    filled = cells != ""
    rows = np.flatnonzero(filled.any(axis=1))
    while len(rows) > 1 and sum(map(bool, names)) > 1 and _ends_in_footnote(cells, rows):
        notes.append(f"Skipped the note on {origin.place(numbers[rows[-1]])}.")
        rows = rows[:-1]
    if len(rows) > 1 and len(names) > 1 and set(cells[rows[0]].tolist()) <= {"", "-"}:
        rows = rows[1:]  # a row of units, for columns that have none
    if not len(rows):
        raise ConjugoError(f"{origin.name} has no rows of data below its column names. Check the export.")
    if all(spellings.is_number(name) for name in names if name) and not _counts_from_zero(names):
        raise ConjugoError(
            f"{origin.name} starts with numbers, not column names. Add a row of names at the top."
        )
    if gaps := int(rows[-1] - rows[0]) + 1 - len(rows):
        notes.append(f"Skipped {gaps:,} empty row{'s' * (gaps > 1)} in {origin.name}.")
    kept = rows if gaps else slice(rows[0], rows[-1] + 1)
    cells, numbers = cells[kept], numbers[kept]
    _refuse_totals(cells, origin.place(numbers[-1]))
    shown = [index for index, name in enumerate(names) if name or filled[:, index].any()]
    sheet = Sheet([cells[:, index] for index in shown], separator)
    columns = [Column(names[index] or f"column {index + 1}", cells[:, index], sheet) for index in shown]
    return Table(columns, np.arange(len(cells)), _Places(origin, numbers), notes)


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


def _counts_from_zero(names: list[str]) -> bool:
    """pandas names the columns of a plain array 0, 1, 2..."""
    return len(names) > 2 and names == [str(index) for index in range(len(names))]


def _refuse_totals(cells: np.ndarray, place: str) -> None:
    for column, cell in enumerate(cells[-1]):
        is_total = isinstance(cell, str) and _TOTAL.fullmatch(cell) and len(cells) > 2
        if is_total and np.count_nonzero(cells[:, column] == cell) == 1:
            raise ConjugoError(
                f"The last row, {place}, is labelled {cell!r} and looks like a row of totals, which would be "
                "counted as data. Delete it; if it is data, move it above another row."
            )


def title_notes(head: Sequence[Sequence[Any]], header: int, number: int, origin: Origin) -> list[str]:
    """A note if anything stands above the column names, which are on line or row `number`."""
    if any(label_key(cell) for row in head[:header] for cell in row):
        return [f"Took the column names from {origin.place(number)} and skipped the text above."]
    return []
