"""Group means, and the triangular factor of what is left about them, in two sweeps over the rows."""

# Numba's type stubs know neither its private options nor how intrinsics are called.
# mypy: disable-error-code="call-arg, call-overload, var-annotated, arg-type"

import math
from typing import Any

import numba

from conjugo.native.export import export, kernel, pointer_at, shifted
from conjugo.native.sums import dot


@kernel
def _absorb(factor: Any, width: int, block: Any, stride: int, count: int) -> None:
    """The R of `factor` stacked on `count` rows, by a Householder reflection for each column."""
    for j in range(width):
        column, top = shifted(block, j * stride), factor[j * width + j]
        below = dot(column, column, count)
        if below == 0:
            continue
        length = -math.copysign(math.sqrt(top * top + below), top)
        head = top - length
        for k in range(j + 1, width):
            other = shifted(block, k * stride)
            share = (head * factor[j * width + k] + dot(column, other, count)) / length / head
            factor[j * width + k] += share * head
            for i in range(count):
                other[i] += share * column[i]
        factor[j * width + j] = length


@export("void", "int64", "int64*", "float64*", "int64", "float64*", "float64*", "float64*")
def add_by_group(
    count: int, codes: Any, weights: Any, weighted: int, values: Any, origins: Any, sums: Any
) -> None:
    """Sums about an origin in each group, which lose no digits to a mean that is far from zero."""
    for i in range(count):
        step = values[i] - origins[codes[i]]
        sums[codes[i]] += weights[i] * step if weighted else step


@export("void", "int64", "int64*", "int64*", "int64*")
def tally(count: int, codes: Any, sizes: Any, last: Any) -> None:
    """The number of rows with each code, and the last of them."""
    for i in range(count):
        sizes[codes[i]] += 1
        last[codes[i]] = i


@export(
    "void",
    "int64",
    "int64*",
    "float64*",
    "int64",
    "int64",
    "int64*",
    "float64*",
    "float64*",
    "float64*",
    "int64",
)
def factor_within(
    count: int,
    codes: Any,
    roots: Any,
    weighted: int,
    width: int,
    addresses: Any,
    means: Any,
    factor: Any,
    block: Any,
    stride: int,
) -> None:
    """`addresses` are those of the columns, and `means` has a row for each group."""
    for start in range(0, count, stride):
        length, groups = min(stride, count - start), shifted(codes, start)
        for j in range(width):
            values = shifted(pointer_at(addresses[j], numba.float64), start)
            left = shifted(block, j * stride)
            for i in range(length):
                left[i] = values[i] - means[groups[i] * width + j]
            if weighted:
                for i in range(length):
                    left[i] *= roots[start + i]
        _absorb(factor, width, block, stride, length)
