"""The fitted rows, read only in ways that also suit rows in partitions."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from conjugo.ir import Array

Form = TypeVar("Form")
Result = TypeVar("Result")
Arrays = dict[str, Array]


def sampled_positions(count: int, most: int) -> np.ndarray:
    """In rising order. They depend on the count alone, and so not on where a table is cut."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def count_of(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def taken(arrays: Arrays, rows: np.ndarray) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


class AllRows(Generic[Form]):
    """As a table, as a model's inputs, or as one column. `cluster` has the subclass for partitions."""

    def __init__(self, whole: Form) -> None:
        self._whole = whole

    def fold(self, function: Callable[[Form], Result], merge: Callable[..., Result]) -> Result:
        """`function` of all the rows, which `merge` can make from its values for parts of them."""
        return function(self._whole)

    def total(self, function: Callable[[Form], Any]) -> Any:
        return self.fold(function, lambda *parts: np.sum(parts, axis=0))

    def sample(self, select: Callable[[Form], Arrays], most: int) -> Arrays:
        """The rows of the arrays that `select` gives, or `most` of them at random, in their order."""
        arrays = select(self._whole)
        return (
            arrays if count_of(arrays) <= most else taken(arrays, sampled_positions(count_of(arrays), most))
        )
