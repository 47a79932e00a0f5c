"""Sums and maxima along axes."""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from conjugo.ir import elementwise, flat
from conjugo.ir.arrays import broadcast_like, broadcast_to, checked_axis, expand_dims, reshape
from conjugo.ir.bounds import as_first, sum_of
from conjugo.ir.expr import LONGEST_CHAIN, Array, Expr, Shape, as_expr, constant, node
from conjugo.ir.operation import Linear, Lowering, Operation

Axes = int | Sequence[int] | None

_SHORT_AXIS = 8  # up to this length, reducing an axis is unrolled


def _checked_axes(value: Expr, axes: Axes) -> Shape:
    if axes is None:
        return tuple(range(value.ndim))
    return tuple(sorted({checked_axis(value, int(axis)) for axis in np.atleast_1d(axes)}))


def _reduce(op: str, value: Any, axis: Axes, keepdims: bool) -> Expr:
    result = value = as_expr(value)
    axes = _checked_axes(value, axis)
    if axes:
        shape = tuple(length for position, length in enumerate(value.shape) if position not in axes)
        result = node(op, [value], axes, shape)
    for position in axes if keepdims else ():
        result = expand_dims(result, position)
    return result


def _count(expr: Expr) -> int:
    """How many elements go into each one of the result."""
    return math.prod(expr.args[0].shape[axis] for axis in expr.attr)


def _restore_axes(result: Expr, value: Expr) -> Expr:
    for axis in result.attr:
        value = expand_dims(value, axis)
    return value


def _unrolled(lowering: Lowering, expr: Expr, op: str) -> Expr:
    source = expr.args[0]
    places = np.moveaxis(flat.positions_of(source.shape), expr.attr, range(len(expr.attr)))
    parts = [flat.take(lowering.flat(source), flat.constant(row)) for row in places.reshape(-1, expr.size)]
    return reduce(partial(flat.apply, op), parts)


def _along_axis(lowering: Lowering, expr: Expr, kernel: str, *options: int) -> Expr:
    shape, axis = expr.args[0].shape, expr.attr[0]
    sizes = [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]), *options]
    return lowering.kernel(kernel, [lowering.buffer(expr.args[0])], sizes, expr.size)


def sum(value: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """As numpy.sum, for expressions.

    Args:
        value: Numbers, an array or an expression.
        axis: The axis, or axes, to reduce. By default, all.
        keepdims: True keeps those axes, with length 1.
    """
    return _reduce("sum", value, axis, keepdims)


def _lower_sum(lowering: Lowering, expr: Expr) -> Expr:
    source, values = expr.args[0], lowering.flat(expr.args[0])
    if expr.size == 1 or not values.shape:
        return flat.total(values, _count(expr))
    if _count(expr) <= _SHORT_AXIS:
        return _unrolled(lowering, expr, "add")
    targets = np.broadcast_to(np.expand_dims(flat.positions_of(expr.shape), expr.attr), source.shape)
    return flat.scatter_add(values, flat.constant(targets), source.size, expr.size)


def _sum_derivative(result: Expr, _position: int, adjoint: Expr) -> Expr:
    return broadcast_to(_restore_axes(result, adjoint) if result.shape else adjoint, result.args[0].shape)


SUM = Operation(
    "sum",
    build=lambda axes, x: sum(x, axes),
    attribute=tuple[int, ...],
    value=lambda expr, value: value.sum(tuple(axis + 1 for axis in expr.attr)),
    lower=_lower_sum,
    derivative=_sum_derivative,
    bounds=lambda expr, x: sum_of(x, _count(expr), _count(expr)),
    linear=Linear.FIRST,
    reduces=True,
)


def max(value: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """As numpy.max, for expressions. The maximum of nothing is minus infinity.

    Args:
        value: Numbers, an array or an expression.
        axis: The axis, or axes, to reduce. By default, all.
        keepdims: True keeps those axes, with length 1.
    """
    result = value = as_expr(value)
    for position in reversed(_checked_axes(value, axis)):
        result = _reduce("max", result, position, keepdims)
    return result


def _lower_max(lowering: Lowering, expr: Expr) -> Expr:
    return (_unrolled if _count(expr) <= _SHORT_AXIS else _along_axis)(lowering, expr, "maximum")


def _max_derivative(result: Expr, _position: int, adjoint: Expr) -> Expr:
    peaks = elementwise.equal(result.args[0], _restore_axes(result, result))
    return elementwise.where(peaks, _restore_axes(result, adjoint / peaks.sum(result.attr)), 0)


MAX = Operation(
    "max",
    build=lambda axes, x: max(x, axes),
    attribute=tuple[int, ...],
    value=lambda expr, value: value.max(expr.attr[0] + 1, initial=-np.inf),
    lower=_lower_max,
    derivative=_max_derivative,
    bounds=as_first,
    empty=-math.inf,
    reduces=True,
    masks=True,
)


def cumsum(value: Any, axis: int | None = None, *, reverse: bool = False) -> Expr:
    """As numpy.cumsum, for expressions.

    Args:
        value: Numbers, an array or an expression.
        axis: The axis to sum along. By default the array is flattened.
        reverse: True sums from the far end.
    """
    value = as_expr(value)
    if axis is None:
        value, axis = reshape(value, -1), 0
    return node("cumsum", [value], (checked_axis(value, axis), reverse), value.shape)


def _cumsum_value(expr: Expr, value: Array) -> Array:
    axis, reverse = expr.attr[0] + 1, expr.attr[1]
    return np.flip(np.flip(value, axis).cumsum(axis), axis) if reverse else value.cumsum(axis)


CUMSUM = Operation(
    "cumsum",
    build=lambda attr, x: cumsum(x, attr[0], reverse=attr[1]),
    attribute=tuple[int, bool],
    value=_cumsum_value,
    lower=lambda lowering, expr: _along_axis(lowering, expr, "cumsum", expr.attr[1]),
    derivative=lambda result, _, adjoint: cumsum(adjoint, result.attr[0], reverse=not result.attr[1]),
    bounds=lambda expr, x: sum_of(x, 0, expr.args[0].size),
    linear=Linear.FIRST,
)


def add_all(terms: Iterable[Expr]) -> Expr:
    """The sum, as a shallow tree. Each node lists its variables, so one long chain takes quadratic memory."""
    parts = list(terms)
    while len(parts) > LONGEST_CHAIN:
        parts = [add_all(parts[at : at + LONGEST_CHAIN]) for at in range(0, len(parts), LONGEST_CHAIN)]
    return reduce(elementwise.add, parts, constant(0))


def mean(value: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """As numpy.mean, for expressions.

    Args:
        value: Numbers, an array or an expression.
        axis: The axis, or axes, to reduce. By default, all.
        keepdims: True keeps those axes, with length 1.
    """
    value = as_expr(value)
    return sum(value, axis, keepdims) / sum(broadcast_like(constant(1), value), axis, keepdims)


def min(value: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """As numpy.min, for expressions.

    Args:
        value: Numbers, an array or an expression.
        axis: The axis, or axes, to reduce. By default, all.
        keepdims: True keeps those axes, with length 1.
    """
    return -max(-as_expr(value), axis, keepdims)


def _finite_peak(value: Expr, axis: Axes, keepdims: bool) -> Expr:
    peak = elementwise.stop_gradient(max(value, axis, keepdims))
    return elementwise.where(abs(peak) < math.inf, peak, 0)


def logsumexp(value: Any, axis: Axes = None, keepdims: bool = False) -> Expr:
    """log(sum(exp(x))), without overflow.

    Args:
        value: Numbers, an array or an expression.
        axis: The axis, or axes, to reduce. By default, all.
        keepdims: True keeps those axes, with length 1.
    """
    value = as_expr(value)
    scaled = elementwise.exp(value - _finite_peak(value, axis, True))
    return elementwise.log(sum(scaled, axis, keepdims)) + _finite_peak(value, axis, keepdims)


def softmax(value: Any, axis: int = -1) -> Expr:
    """exp(x) scaled to sum to 1 along an axis.

    Args:
        value: Numbers, an array or an expression.
        axis: The axis along which the result sums to 1.
    """
    value = as_expr(value)
    return elementwise.exp(value - logsumexp(value, axis, keepdims=True))
