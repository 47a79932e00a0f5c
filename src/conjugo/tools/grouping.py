"""Rows of a table checked and gathered by group. A row with a missing cell is left out, and counted."""

from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import Array
from conjugo.tables import Label, Table, factorize

_LARGEST = 1e15  # counts above this are not exact as floats
_LARGEST_AMOUNT = 1e100


def _groups(
    table: Table, by: str | None, rows: np.ndarray, name: str
) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Codes and sorted labels, with no Python object made for each row."""
    if by is None:
        return factorize(name, np.arange(1, len(table) + 1))
    codes, labels = table.coded(by)
    used, places = np.flatnonzero(np.bincount(codes[rows])), np.zeros(len(labels), np.int64)
    places[used], found = factorize(name, [labels[code] for code in used])
    return places[codes[rows]], found


class GroupedTable:
    """The complete rows of some columns, which `columns` names by their roles.

    Without `by`, each row is a group, numbered from 1.
    """

    def __init__(self, table: Table, by: str | None, **columns: Any) -> None:
        given = {role: name for role, name in columns.items() if name is not None}
        for role, name in {"by": "" if by is None else by, **given}.items():
            if not isinstance(name, str):
                raise ConjugoError(f"{role} must be the name of one column, not a {type(name).__name__}.")
        self.name = "row" if by is None else table.find(by)
        self.names = {role: table.find(name) for role, name in given.items()}
        numbers = {role: table.numbers(name) for role, name in self.names.items()}
        labelled = np.ones(len(table), dtype=bool) if by is None else ~table.missing(by)
        kept = labelled & ~np.any([np.isnan(values) for values in numbers.values()], axis=0)
        if not kept.any():
            wanted = ", ".join(self.names.values() if by is None else [self.name, *self.names.values()])
            raise ConjugoError(f"No row has a value for all of {wanted}. Check the column names.")
        codes, found = _groups(table, by, labelled, self.name)
        self.labels: tuple[Label, ...] = found
        self.codes, self._table = codes[kept[labelled]], table.take(kept)
        self._numbers = {role: values[kept] for role, values in numbers.items()}
        self.notes = list(table.notes)
        if count := len(table) - int(kept.sum()):
            rows = (
                "1 row with a missing value was" if count == 1 else f"{count:,} rows with missing values were"
            )
            self.notes.append(f"{rows} left out, starting at {table.where(int(kept.argmin()))}.")
        is_text = by is not None and table.kind(by) in ("label", "boolean")
        alike = table.lookalikes(self.name) if is_text else []
        if alike:
            self.notes.append(f"{self.name} has labels that look alike but count as different: {alike[0]}.")

    def require(self, role: str, valid: np.ndarray, expected: str, remedy: str = "Correct the cell.") -> None:
        if not valid.all():
            row = int(valid.argmin())
            raise ConjugoError(
                f"Column {self.names[role]!r} must be {expected}, but {self._table.where(row)} has "
                f"{self._numbers[role][row]:.15g}. {remedy}"
            )

    def numbers(self, role: str) -> Array:
        values = self._numbers[role]
        self.require(role, np.abs(values) < _LARGEST_AMOUNT, "finite, and below 1e100 in size")
        return values

    def amounts(self, role: str) -> Array:
        values = self.numbers(role)
        self.require(role, values >= 0, "0 or more")
        return values

    def counts(self, role: str) -> Array:
        values = self.amounts(role)
        self.require(role, values % 1 == 0, "whole numbers", "Give counts, not rates or percentages.")
        self.require(role, values <= _LARGEST, "at most 1e15")
        return values

    def events_in_trials(self) -> tuple[Array, Array]:
        """With no column of trials, each row is one."""
        events = self.counts("events")
        if "trials" not in self.names:
            remedy = "If it holds counts, name the column of trials, or of exposure, too."
            self.require("events", events <= 1, "0 or 1 when each row is one trial", remedy)
            return events, np.ones(len(events))
        trials = self.counts("trials")
        remedy = "If one unit can have several events, give that column as the exposure."
        self.require("events", events <= trials, f"at most {self.names['trials']!r}", remedy)
        return events, trials

    def events_in_exposure(self) -> tuple[Array, Array]:
        """With no column of exposure, each row has 1."""
        events = self.counts("events")
        if "exposure" not in self.names:
            return events, np.ones(len(events))
        exposure = self.amounts("exposure")
        self.require(
            "exposure", (exposure > 1 / _LARGEST_AMOUNT) | (events == 0), "above 0 where there are events"
        )
        return events, exposure

    def total(self, values: np.ndarray) -> Array:
        return np.bincount(self.codes, values, len(self.labels)).astype(float)
