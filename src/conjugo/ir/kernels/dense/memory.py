"""Small operations on runs of numbers."""

import math
from typing import Any

from numba import types

from conjugo.native.export import intrinsic, kernel


@intrinsic
def address_of(_context: Any, pointer: Any) -> Any:
    """A pointer as an integer, so that `pointer_at` can give work space another type."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], context.get_value_type(types.int64))

    return types.int64(pointer), generate


@kernel
def fill(out: Any, count: int, value: float) -> None:
    for k in range(count):
        out[k] = value


@kernel
def copy(out: Any, source: Any, count: int) -> None:
    for k in range(count):
        out[k] = source[k]


@kernel
def all_finite(values: Any, count: int) -> bool:
    finite = True
    for k in range(count):
        finite &= abs(values[k]) < math.inf
    return finite
