"""Reshaping, joining and reducing arrays. Axes are stored counted from the front."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import elementwise
from conjugo.ir.expr import Expr, Shape, as_expr, constant, node

Axes = int | Sequence[int] | None


def checked_axis(value: Expr, axis: int, extra: int = 0) -> int:
    count = value.ndim + extra
    if not -count <= axis < count:
        raise ConjugoError(f"{value!r} has shape {value.shape}, so it has no axis {axis}.")
    return axis % count


def _checked_axes(value: Expr, axes: Axes) -> Shape:
    if axes is None:
        return tuple(range(value.ndim))
    return tuple(sorted({checked_axis(value, int(axis)) for axis in np.atleast_1d(axes)}))


def zeros(shape: Shape) -> Expr:
    return broadcast_to(0.0, shape)


def broadcast_to(value: Any, shape: Sequence[int]) -> Expr:
    """As numpy.broadcast_to, for expressions."""
    value, shape = as_expr(value), tuple(shape)
    if value.shape == shape:
        return value
    if not broadcasts_to(value.shape, shape):
        raise ConjugoError(f"{value!r} has shape {value.shape}, which cannot be stretched to {shape}.")
    return node("broadcast_to", [value.args[0] if value.op == "broadcast_to" else value], shape, shape)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(length in (1, wanted) for length, wanted in pairs)


def reshape(value: Any, shape: int | Sequence[int]) -> Expr:
    """As numpy.reshape, for expressions."""
    value, asked = as_expr(value), tuple(int(length) for length in np.atleast_1d(shape))
    try:
        resolved = np.broadcast_to(0, value.shape).reshape(asked).shape
    except ValueError:
        raise ConjugoError(f"{value!r} has shape {value.shape}, which cannot be made {asked}.") from None
    return value if resolved == value.shape else node("reshape", [value], asked, resolved)


def expand_dims(value: Any, axis: int) -> Expr:
    """As numpy.expand_dims, for expressions."""
    value = as_expr(value)
    axis = checked_axis(value, axis, extra=1)
    return node("expand_dims", [value], axis, (*value.shape[:axis], 1, *value.shape[axis:]))


def transpose(value: Any, axes: Sequence[int] | None = None) -> Expr:
    """As numpy.transpose, for expressions."""
    value = as_expr(value)
    unchanged = tuple(range(value.ndim))
    order = unchanged[::-1] if axes is None else tuple(checked_axis(value, axis) for axis in axes)
    if tuple(sorted(order)) != unchanged:
        raise ConjugoError(f"{value!r} has shape {value.shape}; {order} does not name each axis once.")
    if value.op == "transpose":
        return transpose(value.args[0], [value.attr[axis] for axis in order])
    shape = tuple(value.shape[axis] for axis in order)
    return value if order == unchanged else node("transpose", [value], order, shape)


def concatenate(values: Sequence[Any], axis: int = 0) -> Expr:
    """As numpy.concatenate, for expressions. A scalar counts as one element."""
    parts = [part if part.shape else expand_dims(part, 0) for part in map(as_expr, values)]
    if not parts:
        raise ConjugoError("There is nothing to join: the list is empty.")
    axis = checked_axis(parts[0], axis)
    if len({(part.ndim, *part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ConjugoError(f"Cannot join shapes {shapes} along axis {axis}: the other axes must agree.")
    length = int(np.sum([part.shape[axis] for part in parts]))
    shape = (*parts[0].shape[:axis], length, *parts[0].shape[axis + 1 :])
    return parts[0] if len(parts) == 1 else node("concatenate", parts, axis, shape)


def stack(values: Sequence[Any], axis: int = 0) -> Expr:
    """As numpy.stack, for expressions, which are first broadcast to one shape."""
    parts = [as_expr(value) for value in values]
    return concatenate([expand_dims(part, axis) for part in broadcast_arrays(*parts)], axis)


def broadcast_arrays(*values: Expr) -> list[Expr]:
    """The values at one shape, written so that the shape follows the data when it is replaced."""
    shape = elementwise.broadcast_shapes(*values)
    return [value if value.shape == shape else broadcast_like(value, *values) for value in values]


def broadcast_like(value: Expr, *others: Expr) -> Expr:
    """`value` stretched to the shape that it shares with `others`."""
    shape = elementwise.broadcast_shapes(value, *others)
    return value if value.shape == shape else node("broadcast_like", [value, *others], None, shape)


def _reduce(op: str, value: Any, axis: Axes, keepdims: bool) -> Expr:
    result = value = as_expr(value)
    axes = _checked_axes(value, axis)
    if axes:
        shape = tuple(length for position, length in enumerate(value.shape) if position not in axes)
        result = node(op, [value], axes, shape)
    for position in axes if keepdims else ():
        result = expand_dims(result, position)
    return result


def sum(value: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """As numpy.sum, for expressions."""
    return _reduce("sum", value, axis, keepdims)


def mean(value: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """As numpy.mean, for expressions."""
    value = as_expr(value)
    return sum(value, axis, keepdims) / sum(broadcast_like(constant(1), value), axis, keepdims)


def max(value: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """As numpy.max, for expressions. The maximum of nothing is minus infinity."""
    result = value = as_expr(value)
    for position in reversed(_checked_axes(value, axis)):
        result = _reduce("max", result, position, keepdims)
    return result


def min(value: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """As numpy.min, for expressions."""
    return -max(-as_expr(value), axis, keepdims)


def cumsum(value: Any, axis: int | None = None, *, reverse: bool = False) -> Expr:
    """As numpy.cumsum, for expressions; `reverse` sums from the far end."""
    value = as_expr(value)
    if axis is None:
        value, axis = reshape(value, -1), 0
    return node("cumsum", [value], (checked_axis(value, axis), reverse), value.shape)


def _finite_peak(value: Expr, axis: Axes, keepdims: bool) -> Expr:
    peak = elementwise.stop_gradient(max(value, axis, keepdims))
    return elementwise.where(abs(peak) < math.inf, peak, 0)


def logsumexp(value: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """log(sum(exp(x))), without overflow."""
    value = as_expr(value)
    scaled = elementwise.exp(value - _finite_peak(value, axis, True))
    return elementwise.log(sum(scaled, axis, keepdims)) + _finite_peak(value, axis, keepdims)


def softmax(value: Any, axis: int = -1) -> Expr:
    """exp(x) scaled to sum to 1 along an axis."""
    value = as_expr(value)
    return elementwise.exp(value - logsumexp(value, axis, keepdims=True))
