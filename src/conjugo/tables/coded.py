"""Rows held as plain numbers, which are quick to pick, change and join, and can be read as a table again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from conjugo.tables.column import Column
from conjugo.tables.labels import Label
from conjugo.tables.table import Table


class _CodedColumn(Column):
    """A column whose distinct values are known already."""

    def __init__(self, name: str, codes: np.ndarray, labels: Sequence[Label | None]) -> None:
        super().__init__(name, None)
        if len(labels) > len(codes):
            used, codes = np.unique(codes, return_inverse=True)
            labels = [labels[code] for code in used]
        self._distinct = codes, list(labels)


def _without_spares(
    codes: np.ndarray, labels: Sequence[Label | None]
) -> tuple[np.ndarray, list[Label | None]]:
    """With each label that occurs listed once."""
    places: dict[Label | None, int] = {}
    moved = np.zeros(len(labels), np.int64)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        moved[code] = places.setdefault(labels[code], len(places))
    return moved[codes], list(places)


@dataclass(frozen=True, eq=False)
class CodedRows:
    """A column that has `labels` holds positions among them. A label of None is a missing value."""

    count: int
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    labels: Mapping[str, Sequence[Label | None]] = field(default_factory=dict)

    @classmethod
    def read(cls, table: Table, labelled: Mapping[str, bool]) -> CodedRows:
        """The named columns of a table, each as labels or as numbers."""
        columns, labels = {}, {}
        for name, has_labels in labelled.items():
            if has_labels:
                columns[name], labels[name] = _without_spares(*table.coded(name))
            else:
                columns[name] = table.numbers(name)
        return cls(len(table), columns, labels)

    @classmethod
    def joined(cls, parts: Sequence[CodedRows]) -> CodedRows:
        """The rows of each part in turn."""
        if len(parts) == 1:
            return parts[0]
        columns, labels = {}, {}
        for name in parts[0].columns:
            pieces = [part.columns[name] for part in parts]
            if name in parts[0].labels:
                places: dict[Label | None, int] = {}
                for at, part in enumerate(parts):
                    moved = [places.setdefault(label, len(places)) for label in part.labels[name]]
                    pieces[at] = np.array(moved, dtype=np.int64)[pieces[at]]
                labels[name] = list(places)
            columns[name] = np.concatenate(pieces)
        return cls(sum(part.count for part in parts), columns, labels)

    def take(self, rows: np.ndarray, changes: Mapping[str, np.ndarray | float]) -> CodedRows:
        """These rows, in which some columns are given one value or a value for each."""
        columns = {
            name: np.broadcast_to(changes[name], len(rows)) if name in changes else values[rows]
            for name, values in self.columns.items()
        }
        return CodedRows(len(rows), columns, self.labels)

    def to_table(self, subject: str) -> Table:
        """In messages, every row is called `subject`."""
        columns = [
            _CodedColumn(name, values, self.labels[name]) if name in self.labels else Column(name, values)
            for name, values in self.columns.items()
        ]
        return Table(columns, np.arange(self.count), lambda _: subject)
