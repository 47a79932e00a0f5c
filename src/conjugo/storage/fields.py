"""Checked access to what a file holds. A value of the wrong kind is a `ValueError`, reported as damage."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from conjugo.ir import Array, Shape

Item = TypeVar("Item")
Record = dict[str, Any]

# The arrays that a model computes may be this large, or this many times all the numbers in its file.
MOST_ELEMENTS, MOST_GROWTH = 2**28, 64


def require(condition: object, expected: str) -> None:
    if not condition:
        raise ValueError(f"expected {expected}")


def whole(value: Any, least: float = 0, most: float = math.inf) -> int:
    require(type(value) is int and least <= value <= most, f"a whole number from {least} to {most}")
    return int(value)


def text(value: Any) -> str:
    require(isinstance(value, str), "text")
    return str(value)


def optional_text(value: Any) -> str | None:
    return None if value is None else text(value)


def texts(values: Any) -> list[str]:
    return [text(value) for value in values]


def flag(value: Any) -> bool:
    require(isinstance(value, bool), "true or false")
    return bool(value)


def item(items: Sequence[Item], position: Any) -> Item:
    return items[whole(position, 0, len(items) - 1)]


class NumberWriter:
    """Arrays laid end to end."""

    def __init__(self) -> None:
        self.parts: list[Array] = []
        self.size = 0

    def add(self, values: Array) -> Record:
        record = {"start": self.size, "shape": [int(length) for length in values.shape]}
        self.parts.append(values)
        self.size += values.size
        return record

    def joined(self) -> Array:
        return np.concatenate([np.empty(0), *self.parts], axis=None)


class NumberReader:
    """The arrays again, and the limit that their total puts on the size of anything computed from them."""

    def __init__(self, numbers: Array) -> None:
        self._numbers = numbers
        self.limit = max(MOST_ELEMENTS, MOST_GROWTH * numbers.size)

    def shape(self, lengths: Any) -> Shape:
        shape = tuple(whole(length) for length in lengths)
        size = math.prod(max(length, 1) for length in shape)
        require(size <= self.limit, f"an array of at most {self.limit:,} elements, not one of shape {shape}")
        return shape

    def read(self, record: Record) -> Array:
        start, shape = whole(record["start"]), self.shape(record["shape"])
        return self._numbers[start : start + math.prod(shape)].reshape(shape)
