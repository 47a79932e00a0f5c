"""Vector arithmetic on raw pointers."""

from typing import Any

from conjugo.native.export import kernel, never_inline, summing_kernel


@kernel
def copy(source: Any, target: Any, size: int) -> None:
    never_inline()
    for index in range(size):
        target[index] = source[index]


@summing_kernel
def dot(first: Any, second: Any, size: int) -> float:
    never_inline()
    total = 0.0
    for index in range(size):
        total += first[index] * second[index]
    return total


@kernel
def add_scaled(target: Any, factor: float, source: Any, size: int) -> None:
    never_inline()
    for index in range(size):
        target[index] += factor * source[index]
