"""Vector arithmetic, and the metric as a linear map A from whitened space to the target's space.

A dense metric holds A and then its transpose, by rows. Otherwise A = diag(scale) + L'R, and the metric holds
the scale, then each row of L followed by that row of R.
"""

from typing import Any

from conjugo.engines.kernels.layout import DENSE
from conjugo.native.export import kernel, shifted, summing_kernel


@kernel
def copy(source: Any, target: Any, size: int) -> None:
    for index in range(size):
        target[index] = source[index]


@summing_kernel
def dot(first: Any, second: Any, size: int) -> float:
    total = 0.0
    for index in range(size):
        total += first[index] * second[index]
    return total


@kernel
def add_scaled(target: Any, factor: float, source: Any, size: int) -> None:
    for index in range(size):
        target[index] += factor * source[index]


@kernel
def apply_metric(metric: Any, rank: int, transposed: int, source: Any, target: Any, size: int) -> None:
    """target = A source, or A' source when `transposed` is 1."""
    if rank == DENSE:
        for row in range(size):
            target[row] = dot(shifted(metric, (transposed * size + row) * size), source, size)
        return
    for index in range(size):
        target[index] = metric[index] * source[index]
    for row in range(rank):
        along = dot(shifted(metric, (2 * row + 2 - transposed) * size), source, size)
        add_scaled(target, along, shifted(metric, (2 * row + 1 + transposed) * size), size)
