"""The metric as a linear map A from whitened space to the target's space.

A dense metric holds A and then its transpose, by rows. Otherwise A = diag(scale) + L'R, and the metric holds
the scale, then each row of L followed by that row of R.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from conjugo.engines.kernels.layout import DENSE
from conjugo.native.export import intrinsic, kernel, never_inline, shifted
from conjugo.numerics.kernels.vectors import add_scaled, dot


def _combiner(width: int) -> Any:
    """A kernel that sets `width` entries of target to the sum of source[row] * matrix[row], in registers."""
    vector = ir.VectorType(ir.DoubleType(), width)

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        matrix, source, target, size = values
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, size) as loop:
            row = builder.gep(matrix, [builder.mul(loop.index, size)])
            entries = builder.load(builder.bitcast(row, vector.as_pointer()), align=8)
            weight = builder.load(builder.gep(source, [loop.index]))
            weights = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
            weights = builder.shuffle_vector(weights, weights, ir.VectorType(ir.IntType(32), width)(None))
            product = builder.fmul(entries, weights, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        builder.store(builder.load(total), builder.bitcast(target, vector.as_pointer()), align=8)

    @intrinsic
    def combine(_context: Any, matrix: Any, source: Any, target: Any, size: Any) -> Any:
        return types.void(matrix, source, target, types.int64), generate

    return combine


_combine_16, _combine_4, _combine_1 = _combiner(16), _combiner(4), _combiner(1)


@kernel
def apply_metric(metric: Any, rank: int, transposed: int, source: Any, target: Any, size: int) -> None:
    """target = A source, or A' source when `transposed` is 1."""
    never_inline()
    if rank == DENSE:
        matrix = shifted(metric, (1 - transposed) * size * size)
        width = 16 if size >= 16 else 4 if size >= 4 else 1
        done = 0
        while done < size:
            first = min(done, size - width)  # the last block overlaps the one before, and needs no padding
            if width == 16:
                _combine_16(shifted(matrix, first), source, shifted(target, first), size)
            elif width == 4:
                _combine_4(shifted(matrix, first), source, shifted(target, first), size)
            else:
                _combine_1(shifted(matrix, first), source, shifted(target, first), size)
            done += width
        return
    for index in range(size):
        target[index] = metric[index] * source[index]
    for row in range(rank):
        along = dot(shifted(metric, (2 * row + 2 - transposed) * size), source, size)
        add_scaled(target, along, shifted(metric, (2 * row + 1 + transposed) * size), size)
