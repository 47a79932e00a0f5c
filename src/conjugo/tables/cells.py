"""What the cells of one column mean: its kind, its numbers and which are missing."""

import datetime
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.tables import spellings
from conjugo.tables.arrays import NUMBER_TYPES
from conjugo.tables.labels import label_key
from conjugo.tables.options import FileOptions

Kind = Literal["number", "boolean", "label", "date"]

_PADDED = re.compile(r"0[0-9]+")
_FRACTION = re.compile(r"[.,]0*[1-9]")
_NOT_PLAIN = re.compile(r"[^-+0-9.,eE\n]")
_SAMPLE_ROWS = 1000
UNCALCULATED = "\uffff"  # then the place of a formula with no value; XML cannot hold this character


@dataclass(frozen=True)
class Reading:
    """One entry per cell. A cell that is NaN without being missing could not be read as a number."""

    kind: Kind
    numbers: np.ndarray
    missing: np.ndarray
    mark: str | None = "."  # the decimal mark; None where nothing settles it

    def take(self, rows: np.ndarray) -> "Reading":
        return replace(self, numbers=self.numbers[rows], missing=self.missing[rows])


class TextCells(ABC):
    """A file's column that stays in an Arrow `array`."""

    array: Any

    @abstractmethod
    def plain_numbers(self, decimal: str | None) -> Reading | None:
        """As `read_plain_numbers`."""


@dataclass(frozen=True)
class Sheet:
    """The file or worksheet that a column of cells was typed in."""

    columns: Sequence[np.ndarray]
    separator: str
    options: FileOptions

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that the first rows show beyond doubt."""
        cells = (cell for column in self.columns for cell in column[:_SAMPLE_ROWS].tolist())
        return set(spellings.decimal_marks(cell for cell in cells if isinstance(cell, str)))

    def plain_numbers(self, cells: np.ndarray | TextCells) -> Reading | None:
        """The reading of a column by `read_plain_numbers`, where that applies."""
        if isinstance(cells, TextCells):
            reading = cells.plain_numbers(self.options.decimal)
        else:
            reading = read_plain_numbers(cells.tolist(), self.options.decimal) if self.separator else None
        if reading is None:
            return None
        declared = self.is_declared_missing(reading.numbers, reading.mark)
        reading.numbers[declared], reading.missing[declared] = np.nan, True
        return reading

    def is_declared_missing(self, numbers: np.ndarray, mark: str | None) -> np.ndarray:
        """A marker such as -999 also stands for -999.0."""
        markers = self.options.missing or ()
        stand_ins = [
            spellings.plain_number(text, mark or ".") or spellings.plain_number(text, ".") for text in markers
        ]
        return np.isin(numbers, [float(text) for text in stand_ins if text])

    def refuse_ambiguous_labels(self, name: str, cells: np.ndarray, reading: Reading) -> None:
        if self.options.missing is not None or reading.kind != "label":
            return
        if not np.any(cells[reading.missing] == "NA"):
            return
        labels = dict.fromkeys(map(str, cells.tolist()))
        if code := next(filter(spellings.is_code_like_na, labels), None):
            raise ConjugoError(
                f"Column {name!r} has NA among codes such as {code!r}, so NA may be a code or a missing "
                'value. Use read_table(path, missing="NA") if it is missing, or read_table(path, missing="") '
                "if only empty cells are."
            )


def uncalculated_error(cell: str) -> ConjugoError:
    return ConjugoError(
        f"The formula in {cell.removeprefix(UNCALCULATED)} has no stored value. Open the workbook in a "
        "spreadsheet program, recalculate it and save it, or write values in place of the formulas."
    )


def read_plain_numbers(cells: list[str], decimal: str | None = None) -> Reading | None:
    """A shortcut past read_cells for text that holds only ungrouped numbers, blanks and NA."""
    missing = np.fromiter(map({"", "NA"}.__contains__, cells), bool, len(cells))
    present = [cell for cell in cells if cell not in ("", "NA")] if missing.any() else cells
    joined = "\n".join(present)
    marks = [mark for mark in ".," if mark in joined]
    if len(marks) == 2 or _NOT_PLAIN.search(joined) or re.search(r"\n0[0-9]", "\n" + joined):
        return None
    if marks and (decimal or next(iter(spellings.decimal_marks(present)), None)) != marks[0]:
        return None
    if marks == [","]:
        present = [cell.replace(",", ".") for cell in present]
    numbers = np.full(len(cells), np.nan)
    try:
        numbers[~missing] = np.fromiter(map(float, present), float, len(present))
    except ValueError:
        return None
    return Reading("number", numbers, missing, marks[0] if marks else decimal or ".")


def read_cells(values: list[Any], counts: np.ndarray, sheet: Sheet | None) -> Reading:
    """Read a column's distinct values, each occurring `counts` times. Data frames have no sheet."""
    cells = [value.strip() if isinstance(value, str) else value for value in values]
    texts = [cell for cell in cells if isinstance(cell, str)]
    options = sheet.options if sheet else FileOptions()
    if sheet and (formula := next((text for text in texts if text.startswith(UNCALCULATED)), None)):
        raise uncalculated_error(formula)
    if options.missing:
        cells = [None if label_key(cell) in options.missing else cell for cell in cells]
        texts = [cell for cell in cells if isinstance(cell, str)]
    missing = np.array([_no_number(cell) for cell in cells], dtype=bool)
    present = [cell for cell, absent in zip(cells, missing, strict=True) if not absent]
    if truth := _truth_table(present):
        numbers = np.array([truth.get(label_key(cell).lower(), np.nan) for cell in cells])
        return Reading("boolean", numbers, missing)
    mark = options.decimal or _decimal_mark(texts, sheet)
    numbers = _numbers(cells, mark, is_declared=options.decimal is not None)
    kind = _kind(present, counts[~missing], ~np.isnan(numbers[~missing]))
    if kind == "label":
        absent = {""}
        # A data frame has a missing value of its own, so its text means what it says.
        if sheet and options.missing is None:
            absent |= spellings.NO_LABEL
        missing = np.array([cell is None or cell in absent for cell in cells], dtype=bool)
    elif sheet:
        declared = sheet.is_declared_missing(numbers, mark)
        numbers[declared], missing[declared] = np.nan, True
    return Reading(kind, numbers, missing, mark)


def _no_number(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and spellings.means_no_number(cell))


def _truth_table(present: list[Any]) -> dict[str, float] | None:
    words: set[str] = set()
    for cell in present:
        words.add(label_key(cell).lower())
        if len(words) > 10:
            return None
    truth = dict(spellings.TRUTH)
    for pair in spellings.LETTER_PAIRS:
        # F alone is female and N alone is north.
        if words >= pair.keys() or not words.isdisjoint(spellings.TRUTH):
            truth |= pair
    if words.isdisjoint(truth):
        return None
    truth |= {"1": 1.0, "0": 0.0}
    return truth if words <= truth.keys() else None


def _decimal_mark(texts: list[str], sheet: Sheet | None) -> str | None:
    """The column's own cells decide; failing that, the rest of the file."""
    if votes := Counter(spellings.decimal_marks(texts)):
        return "," if votes[","] > votes["."] else "."
    shown = {text[-4] for text in texts if spellings.reads_either_way(text)}
    if not shown:
        return "."
    elsewhere = sheet.marks if sheet else set()
    semicolons = sheet is not None and sheet.separator == ";"  # the habit of decimal-comma countries
    if shown == {"."} and "," not in elsewhere and (elsewhere or not semicolons):
        return "."
    if elsewhere == {","} and (semicolons or shown == {","}):
        return ","
    return "." if elsewhere == {"."} and shown == {","} and not semicolons else None


def _numbers(cells: list[Any], mark: str | None, is_declared: bool) -> np.ndarray:
    numbers = np.array([_number(cell, mark or ".") for cell in cells], dtype=float)
    if is_declared:
        return numbers
    doubtful = np.array(
        [isinstance(cell, str) and spellings.reads_either_way(cell) and cell[-4] != mark for cell in cells],
        dtype=bool,
    )
    # Among values such as 0.52 and 1.87, the cell 1,234 is more likely a slip than a thousand.
    others = np.abs(numbers[~doubtful & ~np.isnan(numbers)])
    if mark is None or (np.all(others < 100) and np.any(others % 1 > 0)):
        numbers[doubtful] = np.nan
    return numbers


def _number(cell: object, mark: str) -> float:
    if isinstance(cell, str):
        return float(spellings.plain_number(cell, mark) or "nan")
    if isinstance(cell, NUMBER_TYPES) and not isinstance(cell, bool | np.bool_ | np.timedelta64):
        return float(str(cell)) if isinstance(cell, int) else float(cell)  # a huge int would overflow
    return np.nan


def _kind(present: list[Any], counts: np.ndarray, parsed: np.ndarray) -> Kind:
    kinds = np.array(
        ["number" if known else _unparsed_kind(cell) for cell, known in zip(present, parsed, strict=True)]
    )
    if not present:
        return "number"
    texts = [cell for cell in present if isinstance(cell, str)]
    if any(map(_PADDED.fullmatch, texts)) and not any(map(_FRACTION.search, texts)):
        return "label"
    candidates: tuple[Kind, ...] = ("number", "date")
    for kind in candidates:
        chosen = kinds == kind
        if 2 * counts[chosen].sum() >= counts.sum() or 2 * chosen.sum() > len(chosen):
            return kind
    return "label"


def _unparsed_kind(cell: object) -> Kind:
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64):
        return "date"
    if not isinstance(cell, str):
        return "label"
    if spellings.is_date(cell):
        return "date"
    return "number" if spellings.is_decorated_number(cell) else "label"
