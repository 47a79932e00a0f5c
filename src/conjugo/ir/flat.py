"""The flat graph that loops are emitted from: every node is a scalar or a vector.

A scalar may stand for a vector of equal elements. A vector is either *streamed*, which means computed a few
lanes at a time inside whichever loop needs it, or a *buffer* in memory.
"""

import math
from collections.abc import Sequence

import numpy as np

from conjugo.ir.expr import OPERATIONS, Array, Expr, Shape, broadcast_shapes, node
from conjugo.ir.expr import constant as literal

SINKS = frozenset({"sum", "scatter_add", "column_dot", "store"})  # these end a loop over their first argument
_BUFFERS = SINKS | {"constant", "input", "concatenate", "kernel", "bound", "scan_output"}
ZERO, ONE = literal(0), literal(1)


def positions_of(shape: Shape) -> Array:
    return np.arange(math.prod(shape), dtype=np.float64).reshape(shape)


def shape_of(size: int) -> Shape:
    return () if size == 1 else (size,)


def is_streamed(value: Expr) -> bool:
    return bool(value.shape) and value.op not in _BUFFERS


def constant(values: Array) -> Expr:
    if not values.size:
        return ZERO
    first = values.flat[0]
    uniform = first == values.flat[-1] and (values == first).all()
    return literal(first if uniform or values.size == 1 else values.reshape(-1))


def apply(op: str, *args: Expr) -> Expr:
    result = node(op, args, None, broadcast_shapes(*args))
    foldable = op in OPERATIONS and all(arg.op == "constant" for arg in args)
    return constant(result.value) if foldable else result


def filled(value: Expr, size: int) -> Expr:
    """A vector with an element in every lane, even if `value` is one number."""
    return value if value.size == size else node("fill", [value], None, (size,))


def stored(value: Expr, size: int) -> Expr:
    """The value in memory."""
    value = filled(value, size)
    return node("store", [value], None, value.shape) if is_streamed(value) else value


def total(value: Expr, size: int) -> Expr:
    if not value.shape:
        return apply("multiply", value, literal(size)) if size > 1 else value
    if value.op == "constant":
        return literal(value.value.sum())
    if value.op == "negative":
        return apply("negative", total(value.args[0], size))
    if value.op == "multiply":
        factor, rest = sorted(value.args, key=lambda arg: arg.ndim)
        if not factor.shape:
            return apply("multiply", factor, total(rest, size))
    return node("sum", [value], None, ())


def _run_start(positions: Expr, count: int) -> int | None:
    """The first position, if the positions are fixed and consecutive."""
    if positions.op != "constant" or positions.size != count:
        return None
    values = positions.value.reshape(-1)
    consecutive = values[-1] - values[0] == count - 1 and (np.diff(values) == 1).all()
    return int(values[0]) if consecutive else None


def take(source: Expr, positions: Expr) -> Expr:
    if not source.shape:
        return source
    start = _run_start(positions, positions.size)
    if start == 0 and positions.size == source.size:
        return source
    if positions.op == "constant":
        if source.op == "constant":
            return constant(source.value[positions.value.astype(np.intp)])
        if source.op == "take" and source.args[1].op == "constant":
            return take(source.args[0], take(source.args[1], positions))
    if start is None:
        return node("take", [stored(source, source.size), positions], None, positions.shape)
    if source.op == "concatenate":
        offset = 0
        for part in source.args:
            if offset <= start and start + positions.size <= offset + part.size:
                return take(part, constant(positions.value - offset))
            offset += part.size
    return window(stored(source, source.size), start, positions.size)


def window(source: Expr, start: int, size: int) -> Expr:
    """A run of a buffer's elements."""
    return node("window", [source], start, shape_of(size))


def concatenate(parts: Sequence[tuple[Expr, int]]) -> Expr:
    """The join of (value, size) pairs."""
    parts = [(part, size) for part, size in parts if size]
    if len(parts) == 1:
        return parts[0][0]
    buffers = [stored(part, size) for part, size in parts]
    return node("concatenate", buffers, None, (sum(size for _, size in parts),))


def scatter_add(values: Expr, positions: Expr, count: int, size: int) -> Expr:
    """`count` values added into `size` zeros."""
    if size == 1:
        return total(values, count)
    if count > 1 and not positions.shape:
        values, count = total(values, count), 1
    if (start := _run_start(positions, count)) is not None:
        return concatenate([(ZERO, start), (values, count), (ZERO, size - start - count)])
    if count == 1:
        return apply("where", apply("equal", constant(np.arange(float(size))), positions), values, ZERO)
    if values.op == positions.op == "constant":
        weights = np.broadcast_to(values.value, count)
        return constant(np.bincount(positions.value.astype(np.intp), weights, size).astype(np.float64))
    return node("scatter_add", [filled(values, count), positions], None, (size,))


def kernel(
    module: str, name: str, buffers: Sequence[Expr], numbers: Sequence[int], size: int, room: int = 0
) -> Expr:
    """The result of a precompiled kernel, called as name(result, *buffers, *numbers).

    It may use `room` more elements after its result.
    """
    return node("kernel", buffers, (module, name, tuple(map(int, numbers)), room), shape_of(size))
