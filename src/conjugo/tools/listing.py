"""A result with a row of numbers for each label."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.tables import Label, label_key
from conjugo.tables.matching import match_label

if TYPE_CHECKING:
    import pandas


def check_level(level: Any) -> None:
    if not (isinstance(level, Real) and 0.01 <= float(level) <= 0.9999):
        raise ConjugoError(f"level must be a probability from 0.01 to 0.9999, such as 0.95, not {level!r}.")


def format_chance(chance: float) -> str:
    """A percentage that never rounds to certainty."""
    return ">99.9%" if chance > 0.999 else "<0.1%" if chance < 0.001 else f"{chance:.1%}"


class Listing:
    """`result[label]` is one row, as a dict. `columns` has an array for each column, in order of `labels`."""

    def __init__(self, by: str, labels: tuple[Label, ...], columns: Mapping[str, np.ndarray]) -> None:
        self.by, self.labels, self.columns = by, labels, dict(columns)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {label_key(label): at for at, label in enumerate(self.labels)}

    def __getitem__(self, label: Any) -> dict[str, Any]:
        if label_key(label) not in self._positions:
            label = match_label(label, self.labels)
        at = self._positions.get(label_key(label))
        if at is None:
            raise unknown_name(self.by, label, self.labels)
        return {name: column[at].item() for name, column in self.columns.items()}

    def __iter__(self) -> Iterator[Label]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def to_frame(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.columns, index=pandas.Index(list(self.labels), name=self.by))
