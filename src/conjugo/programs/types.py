"""The types of values: arrays of numbers, vectors or matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_AXES = {"int": 0, "real": 0, "vector": 1, "row_vector": 1, "matrix": 2}
_OF_MATRIX = {
    (True, True): "matrix",
    (True, False): "vector",
    (False, True): "row_vector",
    (False, False): "real",
}


class Type(NamedTuple):
    element: str
    arrays: int = 0  # the axes before the element's own

    @property
    def rank(self) -> int:
        return self.arrays + _AXES[self.element]

    @property
    def integer(self) -> bool:
        return self.element == "int"

    @property
    def real(self) -> Type:
        """With whole numbers promoted."""
        return Type("real", self.arrays) if self.integer else self

    def accepts(self, other: Type) -> bool:
        return self in (other, other.real)

    def indexed(self, kept: Sequence[bool]) -> Type:
        """The type that is left when the first axes are each kept or picked from."""
        kept = [*kept, *[True] * (self.rank - len(kept))]
        arrays, own = sum(kept[: self.arrays]), kept[self.arrays :]
        if self.element == "matrix":
            return Type(_OF_MATRIX[own[0], own[1]], arrays)
        return Type(self.element if all(own) else "real", arrays)

    def __str__(self) -> str:
        return f"array[{',' * (self.arrays - 1)}] {self.element}" if self.arrays else self.element


INT, REAL, VECTOR, ROW_VECTOR, MATRIX = map(Type, _AXES)
