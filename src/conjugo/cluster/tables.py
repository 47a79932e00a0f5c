"""A partition as a `Table`, which reads its columns as every other partition does, and seldom copies them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from conjugo.numerics.scatter import Coding
from conjugo.tables import Label, Table, label_key
from conjugo.tables.cells import Kind
from conjugo.tables.column import Column
from conjugo.tables.labels import distinct_values, is_missing, label_of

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
    if values.dtype.kind == "O":  # where True and 1 are different labels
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


@lru_cache(maxsize=1 << 17, typed=True)
def _label(value: Any) -> Label | None:
    """Remembered, since the next partition has much the same labels."""
    return None if is_missing(value) or not label_key(value) else label_of(value)


class PartitionTable(Table):
    """The `labelled` columns are labels whatever they hold here: "NA" alone may be a region's code.

    Other text is read along with the values that its column has `elsewhere`: beside Y, N means no.
    """

    def __init__(
        self,
        frame: Any,
        place: Callable[[int], str],
        labelled: Collection[str],
        elsewhere: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self._elsewhere = elsewhere or {}
        self._series = {str(name): values for name, values in frame.items()}
        super().__init__(
            [self._as_column(*item) for item in self._series.items()], np.arange(len(frame)), place
        )
        self.frame, self._labelled = frame, labelled
        self._codings: dict[str, Coding] = {}
        self._labels: dict[str, np.ndarray] = {}
        self._ends: dict[str, tuple[float, float]] = {}

    def _as_column(self, name: str, values: Any) -> Column:
        return Column(name, values, elsewhere=self._elsewhere.get(name, ()))

    def rows(self, chosen: np.ndarray) -> "PartitionTable":
        """The table of the rows at these positions."""
        return PartitionTable(
            self.frame.take(chosen), lambda row: self.where(chosen[row]), self._labelled, self._elsewhere
        )

    def without(self, names: Collection[str]) -> "PartitionTable":
        return PartitionTable(
            self.frame.drop(columns=list(names)), self._place, self._labelled, self._elsewhere
        )

    def keeping(self, name: str, labels: Iterable[Label], *, numeric: bool = False) -> "PartitionTable":
        """The labels that a fit knows came from these very rows."""
        return self

    def coding(self, name: str) -> Coding:
        if (name := self.find(name)) not in self._codings:
            self._codings[name] = code_values(self._series[name])
        return self._codings[name]

    def _stores(self, name: str, kinds: str = "iuf") -> bool:
        dtype = self._series[self.find(name)].dtype
        return isinstance(dtype, np.dtype) and dtype.kind in kinds

    def ends(self, name: str) -> tuple[float, float]:
        """The least and the greatest number in a column, which are NaN if any is missing."""
        if (name := self.find(name)) not in self._ends:
            numbers = np.asarray(self._series[name]) if self._stores(name) else self.numbers(name)
            self._ends[name] = (float(numbers.min()), float(numbers.max())) if len(numbers) else (0.0, 0.0)
        return self._ends[name]

    def is_safe_to_square(self, name: str) -> bool:
        """Whether a column holds numbers that can all be squared, and so needs no check row by row."""
        return self._stores(name) and self.ends(name)[0] > -1e150 and self.ends(name)[1] < 1e150

    def labels_by_code(self, name: str) -> np.ndarray:
        """The label of each code that occurs, with None for a missing value."""
        if (name := self.find(name)) not in self._labels:
            examples = self._series[name].take(self.coding(name).examples)
            if name in self._labelled:
                codes, found = distinct_values(name, examples)
                self._labels[name] = np.array([*map(_label, found)], dtype=object)[codes]
            elif self._stores(name, "iu"):
                self._labels[name] = examples.to_numpy(object)
            else:
                self._labels[name] = self._as_column(name, examples).labels()
        return self._labels[name]

    def kind(self, name: str) -> Kind:
        if self.find(name) in self._labelled:
            return "label"
        if self._series[self.find(name)].dtype.kind == "b":  # even with no rows
            return "boolean"
        return "number" if self._stores(name) else super().kind(name)

    def missing(self, name: str) -> np.ndarray:
        if self.find(name) in self._labelled:
            absent = [label is None for label in self.labels_by_code(name)]
            return self.coding(name).per_row(absent) if any(absent) else np.zeros(len(self), bool)
        if not self._stores(name):
            return super().missing(name)
        whole = self._stores(name, "iu") or self.is_safe_to_square(name)
        return np.zeros(len(self), bool) if whole else np.isnan(self.numbers(name))

    def numbers(self, name: str) -> np.ndarray:
        """Unlike a `Table`'s, this may be a read-only view."""
        return (
            np.asarray(self._series[self.find(name)], float) if self._stores(name) else super().numbers(name)
        )

    def coded(self, name: str) -> tuple[np.ndarray, list[Label | None]]:
        labels = self.labels_by_code(name).tolist()
        return self.coding(name).per_row(np.arange(len(labels))), labels

    def labels(self, name: str) -> np.ndarray:
        return self.coding(name).per_row(self.labels_by_code(name))
