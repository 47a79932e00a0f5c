"""A partition as a `Table`, which reads its columns as every other partition does, and seldom copies them."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from conjugo.cluster.cells import Coding
from conjugo.tables import Table, label_key
from conjugo.tables.cells import Kind
from conjugo.tables.column import Column
from conjugo.tables.labels import as_label, distinct_values

_DENSE_RANGE = 1 << 16  # whole numbers that span no more than this are their own codes


def text_columns(frame: Any) -> frozenset[str]:
    """The columns whose meaning depends on what they hold, and so might differ between partitions."""
    return frozenset(name for name, dtype in frame.dtypes.items() if dtype.kind not in "biufmM")


def code_values(values: Any) -> Coding:
    """Equal codes for equal values of a column or an array, missing ones included."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "i" and len(values):
        array = np.asarray(values)
        low, high = int(array.min()), int(array.max())
        low = 0 if 0 <= low <= high < _DENSE_RANGE else low
        if high - low < _DENSE_RANGE:
            return Coding.of(np.subtract(array, low, dtype=np.int64) if low else array, high - low + 1)
    if values.dtype == object:  # where True and 1 are different labels
        codes, found = distinct_values(str(values.name), values)
        return Coding.of(codes, len(found))
    import pandas as pd

    codes, found = pd.factorize(values, use_na_sentinel=False)
    return Coding.of(codes, len(found))


def code_jointly(codings: Sequence[Coding]) -> Coding:
    joint = codings[0]
    for coding in codings[1:]:
        joint = code_values(joint.codes * len(coding.sizes) + coding.codes)
    return joint


class PartitionTable(Table):
    """The `labelled` columns are labels whatever they hold here: "NA" alone may be a region's code."""

    def __init__(self, frame: Any, place: Callable[[int], str], labelled: Collection[str]) -> None:
        super().__init__(
            [Column(name, values) for name, values in frame.items()], np.arange(len(frame)), place
        )
        self.frame, self._labelled = frame, labelled
        self._codings: dict[str, Coding] = {}
        self._words: dict[str, np.ndarray] = {}

    def rows(self, chosen: np.ndarray) -> "PartitionTable":
        """The table of the rows at these positions."""
        return PartitionTable(self.frame.take(chosen), lambda row: self.where(chosen[row]), self._labelled)

    def coding(self, name: str) -> Coding:
        if (name := self.find(name)) not in self._codings:
            self._codings[name] = code_values(self.frame[name])
        return self._codings[name]

    def _plain(self, name: str) -> np.ndarray | None:
        values = self.frame[self.find(name)]
        return (
            values.to_numpy() if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iuf" else None
        )

    def _label_of_code(self, name: str) -> np.ndarray:
        if (name := self.find(name)) not in self._words:
            examples = self.frame[name].take(self.coding(name).rows)
            keys = (
                "" if absent else label_key(v)
                for v, absent in zip(examples.tolist(), examples.isna(), strict=True)
            )
            self._words[name] = np.array([as_label(key) if key else None for key in keys], dtype=object)
        return self._words[name]

    def kind(self, name: str) -> Kind:
        if self.find(name) in self._labelled:
            return "label"
        return super().kind(name) if self._plain(name) is None else "number"

    def missing(self, name: str) -> np.ndarray:
        if self.find(name) in self._labelled:
            absent = np.array([word is None for word in self._label_of_code(name)], dtype=bool)
            return absent[self.coding(name).codes] if absent.any() else np.zeros(len(self), bool)
        if (plain := self._plain(name)) is None:
            return super().missing(name)
        return np.isnan(plain) if plain.dtype.kind == "f" else np.zeros(len(self), bool)

    def numbers(self, name: str) -> np.ndarray:
        """Unlike a `Table`'s, this may be a read-only view."""
        return super().numbers(name) if (plain := self._plain(name)) is None else np.asarray(plain, float)

    def labels(self, name: str) -> np.ndarray:
        if self.find(name) in self._labelled:
            return np.asarray(self._label_of_code(name)[self.coding(name).codes])
        return super().labels(name)
