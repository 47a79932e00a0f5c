"""One column of a table, interpreted when first used."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.tables import spellings
from conjugo.tables.arrays import NUMBER_TYPES, as_numbers
from conjugo.tables.cells import Reading, Sheet, TextCells, read_cells
from conjugo.tables.labels import Label, distinct_values, is_arrow_backed, label_key, label_of, library_of
from conjugo.tables.matching import (
    are_formatted_numbers,
    is_fraction,
    match_labels,
    shortest_number,
    standard_time,
    value_of,
)


class Column:
    """Values in any container. They are read as a whole, so that a subset of rows means the same.

    If they are one partition of a column, `elsewhere` has examples of the values in the others.
    """

    def __init__(
        self, name: str, values: Any, sheet: Sheet | None = None, elsewhere: Sequence[Any] = ()
    ) -> None:
        self.name = name
        self._elsewhere = elsewhere
        self._values = values.array.__arrow_array__() if is_arrow_backed(values) else values
        self._sheet = sheet
        self._known: frozenset[Label] = frozenset()
        self._known_are_numbers = False

    @cached_property
    def reading(self) -> Reading:
        """The kind, numbers and missing cells."""
        if _stores_numbers(self._values):
            numbers = as_numbers(self.name, self._values)
            return Reading("number", numbers, np.isnan(numbers))
        if self._sheet and (plain := self._sheet.plain_numbers(self._values)):
            return plain
        codes, found = self._distinct
        counts = np.append(np.bincount(codes, minlength=len(found)), np.ones(len(self._elsewhere), int))
        reading = read_cells([*found, *self._elsewhere], counts, self._sheet)
        if _is_categorical(self._values) or _enumeration(found):
            missing = np.array([value is None or not label_key(value) for value in found], dtype=bool)
            reading = replace(reading, kind="label", missing=missing)
        return reading.take(codes)

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, list[Any]]:
        values = self._values
        return distinct_values(self.name, values.array if isinstance(values, TextCells) else values)

    @cached_property
    def _written(self) -> list[Label]:
        """Of each distinct value, the label that keeps the digits which were typed."""
        return [self._label(value) for value in self._distinct[1]]

    def _label(self, value: Any) -> Label:
        label = label_of(value)
        if not isinstance(value, str):
            return label
        text = value.strip()
        if self.reading.kind == "boolean" and text.lower() in ("true", "false"):
            return text.capitalize()  # as a spreadsheet's or a data frame's own booleans
        if self.reading.kind == "number" and self.reading.mark:
            return label_of(spellings.plain_number(text, self.reading.mark) or label)
        return standard_time(label) if self.reading.kind == "date" else label

    @cached_property
    def has_numeric_labels(self) -> bool:
        """Whether labels such as 0.5 stand for numbers, and are not text that looks like them."""
        if self._sheet is None:
            return any(map(is_fraction, self._distinct[1]))
        texts = {label for label in self._written if isinstance(label, str)}
        return self.reading.kind == "number" and are_formatted_numbers(texts)

    def labels(self) -> np.ndarray:
        """An object array of canonical labels, with None where missing."""
        codes, labels = self.coded()
        return np.array(labels, dtype=object)[codes]

    def coded(self) -> tuple[np.ndarray, list[Label | None]]:
        """The same as positions in a list, which may repeat a label and ends with None."""
        if self._sheet:
            self._sheet.refuse_ambiguous_labels(self.name, self._values, self.reading)
        codes, found = self._distinct
        labels = self._written
        if self._known:
            labels = [self._exact(value, label) for value, label in zip(found, labels, strict=True)]
            numbers = self._known_are_numbers or self.has_numeric_labels
            labels = match_labels(labels, self._known, numbers=numbers)
        if self._sheet and self.has_numeric_labels:
            labels = [label if label in self._known else shortest_number(label) for label in labels]
        return np.where(self.reading.missing, len(labels), codes), [*labels, None]

    def _exact(self, value: Any, label: Label) -> Label:
        """A value's own text if that is known, since a few new rows may not show that it is only text."""
        if isinstance(value, str | Enum) and label not in self._known:
            text = label_of(value if isinstance(value, str) else str(value))
            return text if text in self._known else label
        return label

    def keeping(self, labels: Iterable[Label], numeric: bool) -> "Column":
        """See `Table.keeping`."""
        column = copy(self)
        column._known, column._known_are_numbers = frozenset(labels), numeric
        if self.reading.missing.any():
            codes, found = self._distinct
            kept = np.array([isinstance(value, str) and value.strip() in column._known for value in found])
            column.reading = replace(self.reading, missing=self.reading.missing & ~kept[codes])
        return column

    def is_ordered(self) -> bool:
        """Whether the categories were put in order by someone. pandas sorts those that it infers."""
        if (levels := self.levels()) is None:
            return False
        words = [level for level in levels if isinstance(value_of(level), str)]
        inferred = not getattr(getattr(self._values, "dtype", None), "ordered", True)
        return not (inferred and words and words == sorted(words))

    def first_cells(self) -> list[Any]:
        """The top of a column from a file, where a header that was taken for data would be."""
        return self._values[:20].tolist() if self._sheet else []

    def levels(self) -> tuple[Label, ...] | None:
        """The declared categories in their order."""
        declared = _declared_categories(self._values)
        if declared is None and self.reading.kind == "label":
            declared = _enumeration(self._distinct[1])
        if declared is None:
            return None
        return tuple(dict.fromkeys(label_of(value) for value in declared if label_key(value)))

    def not_numbers(self, rows: np.ndarray, place: str) -> ConjugoError:
        """The error for these unreadable rows, the first of which is at `place`."""
        codes, found = self._distinct
        value = found[codes[rows[0]]]
        text = value.strip() if isinstance(value, str) else label_key(value)
        shown = text if len(text) <= 60 else text[:57] + "..."
        more = f" ({len(rows):,} cells cannot be read)" if len(rows) > 1 else ""
        return ConjugoError(
            f"Column {self.name!r} must hold numbers, but {place} has {shown!r}{more}. "
            + self._remedy(shown, first_row=rows[0] == 0)
        )

    def _remedy(self, text: str, first_row: bool) -> str:
        if self.reading.kind == "date":
            return "Convert dates and times to numbers, such as days since the first."
        if spellings.reads_either_way(text):
            whole, part = text[:-4], text[-3:]
            option = ' Or give the mark, as in read_table(path, decimal=",").' if self._sheet else ""
            return (
                f"It is ambiguous: {text[-4]!r} may be a decimal mark or a thousands separator. "
                f"Save the column without thousands separators ({whole}{part}), "
                f"or with one more decimal ({text}0).{option}"
            )
        if spellings.is_number(text):
            return "The column mixes decimal points and decimal commas. Use one of them throughout."
        if spellings.is_decorated_number(text):
            return "Write plain numbers, with no percent or currency sign, and a minus sign in front."
        if self.reading.kind == "label":
            return "Use the column as a group or a factor, or recode it as numbers or as yes and no."
        units = " If this row holds units or a second header, delete it." if first_row and self._sheet else ""
        option = f' To read it as missing, use read_table(path, missing="{text}").' if self._sheet else ""
        return (
            f"Correct the cell, or leave it empty if the value is missing.{option}"
            f"{units or ' If the column holds categories, use it as a factor.'}"
        )


def _series_type(values: Any) -> Any:
    """The narwhals type of a pandas, Polars or Arrow column, else None."""
    if library_of(values) not in ("pandas", "polars", "pyarrow"):
        return None
    import narwhals as nw

    series = nw.from_native(values, series_only=True, pass_through=True)
    return series.dtype if isinstance(series, nw.Series) else None


def _stores_numbers(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.ndim == 1 and values.dtype.kind in "iuf"
    if isinstance(values, list):
        return set(map(type, values)) <= {int, float, np.float64, type(None)}
    if library_of(values) == "pandas" and hasattr(values, "iloc") and values.ndim == 1:
        return values.dtype.kind in "iuf"  # with no need to import narwhals
    dtype = _series_type(values)
    return dtype is not None and dtype.is_numeric()


def _is_categorical(values: Any) -> bool:
    if library_of(values) == "pandas":
        return type(getattr(values, "dtype", None)).__name__ == "CategoricalDtype"
    return type(_series_type(values)).__name__ in ("Categorical", "Enum")


def _enumeration(values: list[Any]) -> list[Enum] | None:
    """All the members of the Python Enum that these values come from. Those of an IntEnum are numbers."""
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) != 1:
        return None
    (kind,) = kinds
    return list(kind) if issubclass(kind, Enum) and not issubclass(kind, NUMBER_TYPES) else None


def _in_order(values: Any) -> list[Any]:
    codes, found = distinct_values("categories", values)
    return [found[code] for code in codes if found[code] is not None]


def _declared_categories(values: Any) -> list[Any] | None:
    if not _is_categorical(values):
        return None
    library = library_of(values)
    if library == "pandas":
        return _in_order(values.dtype.categories) if hasattr(values.dtype, "categories") else None
    if library == "pyarrow":  # an unordered dictionary is merely in order of appearance
        return _in_order(values.combine_chunks().dictionary) if values.type.ordered else None
    return list(values.dtype.categories) if type(values.dtype).__name__ == "Enum" else None
