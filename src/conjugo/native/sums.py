"""Sums that the kernels of several layers share."""

from typing import Any

from conjugo.native.export import summing_kernel


@summing_kernel
def dot(left: Any, right: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total
