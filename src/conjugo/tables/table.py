"""Named columns of equal length that remember where each row came from."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, UnknownNameError, unknown_name
from conjugo.tables.cells import Kind
from conjugo.tables.column import Column
from conjugo.tables.labels import Label
from conjugo.tables.matching import value_of


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Table:
    """A table from `read_table`. Every array it returns is a fresh copy.

    `notes` holds sentences for the user about what was left out in reading, such as title lines.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        rows: np.ndarray,
        place: Callable[[int], str],
        notes: Sequence[str] = (),
    ) -> None:
        self.columns = tuple(column.name for column in columns)
        self.notes = tuple(notes)
        self._columns = columns
        self._rows = rows
        self._place = place
        self._by_folded_name: dict[str, list[Column]] = defaultdict(list)
        for column in columns:
            self._by_folded_name[_fold(column.name)].append(column)

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, name: object) -> bool:
        return _fold(str(name)) in self._by_folded_name

    def __repr__(self) -> str:
        return f"Table({len(self):,} rows: {', '.join(self.columns)})"

    def find(self, name: str) -> str:
        """A column's own name: an exact match, else the only one ignoring case, spaces and normal form."""
        return self._column(name).name

    def _column(self, name: str) -> Column:
        close = self._by_folded_name.get(_fold(str(name)), [])
        matches = [column for column in close if column.name == name] or close
        if not matches:
            raise self._unknown(name)
        if len(matches) > 1:
            names = ", ".join(repr(column.name) for column in matches)
            raise ConjugoError(f"{len(matches)} columns match {name!r}: {names}. Give each its own name.")
        return matches[0]

    def _unknown(self, name: str) -> UnknownNameError:
        sentences = [str(unknown_name("column", name, self.columns)), *self.notes]
        cells = (entry for column in self._columns for entry in enumerate(column.first_cells()))
        row = next((row for row, cell in cells if _fold(str(cell)) == _fold(str(name))), None)
        if row is not None:
            sentences.append(
                f"If the column names are on {self._place(row)}, pass over what is above them, "
                "as in read_table(path, skip=2)."
            )
        return UnknownNameError(" ".join(sentences))

    def kind(self, name: str) -> Kind:
        """What most of a column's cells are: "number", "boolean", "label" or "date".

        Args:
            name: The column.
        """
        return self._column(name).reading.kind

    def missing(self, name: str) -> np.ndarray:
        """True for each row with no value.

        Args:
            name: The column.
        """
        return self._column(name).reading.missing[self._rows]

    def numbers(self, name: str) -> np.ndarray:
        """A column as float64, with NaN where missing. Any other cell is an error that names it.

        Args:
            name: The column.
        """
        column = self._column(name)
        reading = column.reading.take(self._rows)
        unread = self._rows[np.isnan(reading.numbers) & ~reading.missing]
        if len(unread):
            raise column.not_numbers(unread, self._place(unread[0]))
        return reading.numbers

    def labels(self, name: str) -> np.ndarray:
        """A column as an object array of int and str, with None where missing.

        Args:
            name: The column.
        """
        return self._column(name).labels()[self._rows]

    def coded(self, name: str) -> tuple[np.ndarray, list[Label | None]]:
        """`labels` as positions in a list, which may repeat a label or hold one that no row has."""
        codes, labels = self._column(name).coded()
        return codes[self._rows], labels

    def levels(self, name: str) -> tuple[Label, ...] | None:
        """A categorical column's declared categories in order, unused ones included; else None."""
        return self._column(name).levels()

    def is_ordered(self, name: str) -> bool:
        """Whether a column's `levels` were put in order, and not merely sorted by the alphabet."""
        return self._column(name).is_ordered()

    def has_numeric_labels(self, name: str) -> bool:
        """Whether a column has labels such as 0.5 that stand for numbers, and are not just text."""
        return self._column(name).has_numeric_labels

    def keeping(self, name: str, labels: Iterable[Label], *, numeric: bool = False) -> "Table":
        """The table in which a column is read with the labels that a fit knows.

        None of them is a missing value, even NA. A cell that spells one in another way gets that label:
        0.50 and 0.5 match if this column has numeric labels, or the fit's had, which `numeric` says.
        """
        chosen = self._column(name)
        kept = chosen.keeping(labels, numeric)
        columns = [kept if column is chosen else column for column in self._columns]
        return Table(columns, self._rows, self._place, self.notes)

    def with_value(self, name: str, value: Label | float) -> "Table":
        """The table in which a column, which it may have lacked, has one value in every row."""
        values = np.full(
            self._rows.max(initial=0) + 1, value, dtype=object if isinstance(value, str) else None
        )
        others = [column for column in self._columns if column.name != name]
        return Table([*others, Column(name, values)], self._rows, self._place, self.notes)

    def lookalikes(self, name: str) -> list[tuple[str, ...]]:
        """Sets of labels that differ only in letter case, width, spacing, a final full stop or zeros.

        Args:
            name: The column.
        """
        alike, (codes, labels) = defaultdict(list), self.coded(name)
        present = {labels[code] for code in np.flatnonzero(np.bincount(codes))}
        for label in sorted(label for label in present if isinstance(label, str)):
            alike[value_of(_fold(label).rstrip("."))].append(label)
        return [tuple(labels) for labels in alike.values() if len(labels) > 1]

    def take(self, rows: Any) -> "Table":
        """The table of these rows, given as positions, a boolean mask or a slice."""
        chosen = self._rows[rows if isinstance(rows, slice | np.ndarray) else list(rows)]
        return Table(self._columns, chosen, self._place, self.notes)

    def where(self, row: int) -> str:
        """A row as the user sees it, such as "line 17 of radon.csv".

        Args:
            row: Its position, counted from 0.
        """
        return self._place(self._rows[row])

    def places(self) -> Callable[[int], str]:
        """`where`, as a function that does not hold on to the columns."""
        place, rows = self._place, self._rows
        return lambda row: place(rows[row])
