"""Between the flat vectors that samplers move and the named values that users' functions see."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import Array, Shape


def numbers(value: Any, what: str) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise ConjugoError(f"{what} must be a real number or an array of them, but it is {value!r}.")
    return array.astype(float)


def one_number(value: Any, what: str) -> float:
    if isinstance(value, float):
        return value
    if (array := numbers(value, f"The {what}")).size != 1:
        raise ConjugoError(f"The {what} must be one number, but it has shape {array.shape}. Sum its terms.")
    return float(array.item())


class NamedLayout:
    """Named arrays laid end to end. If `bare`, there is one, and users see it without a dict."""

    def __init__(self, shapes: Mapping[str, Shape], bare: bool = False) -> None:
        self.shapes, self.bare = shapes, bare
        stops = list(accumulate(map(math.prod, shapes.values()), initial=0))
        self.size, self.spans = stops[-1], dict(zip(shapes, map(slice, stops, stops[1:]), strict=True))

    def split(self, point: Array) -> dict[str, Any]:
        """Copies, so that a function which changes its argument cannot change the chain."""
        return {
            name: point[self.spans[name]].reshape(shape).copy()[()] for name, shape in self.shapes.items()
        }

    def unpack(self, point: Array) -> Any:
        values = self.split(point)
        return next(iter(values.values())) if self.bare else values

    def named(self, given: Any, source: str) -> dict[str, Any]:
        """A dict with every name. Where there is only one, its value alone will do."""
        if not isinstance(given, Mapping) and len(self.shapes) == 1:
            return dict.fromkeys(self.shapes, given)
        if not isinstance(given, Mapping) or given.keys() != self.shapes.keys():
            found = f"the names {', '.join(map(str, given))}" if isinstance(given, Mapping) else repr(given)
            raise ConjugoError(f"{source} must give a dict with {', '.join(self.shapes)}, but gave {found}.")
        return dict(given)

    def checked(self, name: str, value: Any, source: str) -> Array:
        array = numbers(value, f"{source}'s value for {name}")
        if array.shape != self.shapes[name]:
            raise ConjugoError(
                f"{source} gave {name} the shape {array.shape}, but it must have shape {self.shapes[name]}."
            )
        return array.ravel()

    def pack(self, given: Any, source: str) -> Array:
        values = self.named(given, source)
        return np.concatenate([self.checked(name, values[name], source) for name in self.shapes])

    def columns(self, rows: Array) -> dict[str, Array]:
        """Draws of each name, shaped (chain * draw, ...), from points shaped (chain, draw, size)."""
        count = len(rows) * rows.shape[1]
        return {
            name: rows[..., self.spans[name]].reshape(count, *shape) for name, shape in self.shapes.items()
        }
