"""Operations on vectors whose value and lowering are one and the same precompiled kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conjugo.ir import flat
from conjugo.ir.expr import Array, Expr, node
from conjugo.ir.operation import Lowering, Operation


def native_operation(name: str, module: str, size: Callable[[Any], int], **record: Any) -> Operation:
    """The kernel is called as name(out, *arguments, *numbers), where `out` has `room` after the result.

    The node's attribute gives the `numbers()` and the `room`, and keeps alive whatever those point to.
    """

    def build(attribute: Any, *args: Expr) -> Expr:
        return node(name, args, attribute, (size(attribute),))

    def value(expr: Expr, *values: Array) -> Array:
        from conjugo.native import load_library

        library, numbers = load_library(module), _numbers(expr)
        result, out = np.empty((max(map(len, values)), expr.size)), np.empty(expr.size + expr.attr.room)
        for draw, row in enumerate(result):
            arguments = (np.ascontiguousarray(one[draw % len(one)], np.float64) for one in values)
            library.call(name, out, *arguments, *numbers)
            row[:] = out[: expr.size]
        return result

    def lower(lowering: Lowering, expr: Expr) -> Expr:
        lowering.routine("matmul", expr.attr.largest_product)  # so that BLAS is held to one thread
        buffers = [lowering.buffer(arg) for arg in expr.args]
        return flat.kernel(module, name, buffers, _numbers(expr), expr.size, expr.attr.room)

    return Operation(name, build=build, value=value, lower=lower, storable=False, **record)


def _numbers(expr: Expr) -> Sequence[int]:
    return [one.ctypes.data if isinstance(one, np.ndarray) else one for one in expr.attr.numbers()]
