"""The new values that a user gives, whatever they come in."""

from collections.abc import Iterable, Mapping, Sized
from numbers import Integral
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import Array
from conjugo.model.structure import Structure
from conjugo.tables import Table, as_numbers, label_key, read_table
from conjugo.tables.matching import match_column


def _is_single(values: Any) -> bool:
    return isinstance(values, str | bytes) or not isinstance(values, Iterable) or _is_zero_rank(values)


def _is_zero_rank(values: Any) -> bool:
    return isinstance(values, np.ndarray) and not values.ndim


class Supplied:
    """A dict, a data frame, a Table, a path, or just a number of rows, looked up by the model's names."""

    def __init__(self, new: Any, structure: Structure) -> None:
        self.length: int | None = None  # of a table, or of a dict's first column
        if isinstance(new, Integral) and not isinstance(new, bool):
            if int(new) < 1:
                raise ConjugoError(f"The number of new rows must be at least 1, but it is {new}.")
            self.length, new = int(new), {}
        self._source: Mapping[str, Any] | Table = new if isinstance(new, Mapping) else read_table(new)
        self.notes = tuple(getattr(self._source, "notes", ()))
        if isinstance(self._source, Table):
            self.length, self.columns = len(self._source), self._source.columns
        else:
            columns = (v for v in new.values() if isinstance(v, Sized) and not _is_single(v))
            self.length, self.columns = next(map(len, columns), self.length), tuple(new)
        self._structure = structure
        names = {*structure.inputs, *structure.dimensions}
        self._keys = {name: key for name in names if (key := self._find(name, names)) is not None}
        for term in structure.observations:
            if term.value.op == "data" and term.name in self.columns:
                self._keys.setdefault(term.value.attr.name, term.name)

    def _find(self, name: str, names: set[str]) -> str | None:
        if name in self.columns:
            return name
        if isinstance(self._source, Table) and name in self._source:
            close = self._source.find(name)
            return None if close in names else close
        return None

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def numbers(self, name: str) -> Array:
        if isinstance(self._source, Table):
            return self._source.numbers(self._keys[name])
        return as_numbers(name, self._source[self._keys[name]])

    def check_censoring(self, name: str) -> None:
        source, key = self._source, self._keys.get(name)
        if key is not None and (
            source.kind(key) == "boolean"
            if isinstance(source, Table)
            else np.asarray(source[key]).dtype == bool
        ):
            raise ConjugoError(
                f"The new {name} takes -1, 0 or 1 per row, not booleans: an event flag means the opposite."
            )

    def labels(self, name: str) -> tuple[Any, bool]:
        """A column of labels as the model writes them, and whether one label stands for every row."""
        key, group = self._keys[name], self._structure.inputs.get(name)
        dimension = None if group is None else group.attr.dimension
        known = self._structure.dimensions[dimension or name]
        if isinstance(self._source, Table):
            return self._source.keeping(key, known).labels(key), False
        values = self._source[key]
        single = _is_single(values)
        if single:
            values = [values[()] if _is_zero_rank(values) else values]
        return match_column(name, values, known), single

    def by_label(self, name: str, rows: Iterable[int]) -> dict[str, Any] | None:
        """Values keyed by label, if that is how they came, and not as a column with one of these lengths."""
        if isinstance(self._source, Table):
            return None
        values = self._source[self._keys[name]]
        if not hasattr(values, "items") or hasattr(values, "columns"):
            return None
        if not isinstance(values, Mapping) and len(values) in rows:
            others = (other for other in self._source.values() if other is not values)
            indexes = (other.index for other in others if hasattr(other, "iloc"))
            if type(values.index).__name__ == "RangeIndex" or any(map(values.index.equals, indexes)):
                return None
        return {label_key(key): value for key, value in values.items()}
