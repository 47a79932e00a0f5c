"""Reshaping, stretching and joining arrays. Axes are stored counted from the front."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import flat
from conjugo.ir.bounds import as_first, union
from conjugo.ir.evaluation import common_batch, with_rank
from conjugo.ir.expr import Expr, Shape, as_expr, broadcast_shapes, node, remembered
from conjugo.ir.operation import Linear, Lowering, Operation, Signed


def _lower_by_positions(lowering: Lowering, expr: Expr) -> Expr:
    """A gather, by what the operation does to an array of positions."""
    positions = expr.operation.value(expr, flat.positions_of(expr.args[0].shape)[None])
    return flat.take(lowering.flat(expr.args[0]), flat.constant(positions))


rearrangement = partial(
    Operation, lower=_lower_by_positions, bounds=as_first, linear=Linear.FIRST, rearranges=True
)
_stretching = partial(
    rearrangement,
    value=lambda expr, value, *_: np.broadcast_to(with_rank(value, expr.ndim), (len(value), *expr.shape)),
    lower=lambda lowering, expr: lowering.stretched(expr.args[0], expr.shape),
    derivative=lambda _, position, adjoint: None if position else adjoint,
    notation=None,
    core_ndim=0,
    broadcasts=True,
)
_reshaping = partial(
    rearrangement,
    value=lambda expr, value: value.reshape(len(value), *expr.shape),
    lower=lambda lowering, expr: lowering.flat(expr.args[0]),
    derivative=lambda result, _, adjoint: adjoint.reshape(result.args[0].shape),
    notation=None,
)


def checked_axis(value: Expr, axis: int, extra: int = 0) -> int:
    count = value.ndim + extra
    if not -count <= axis < count:
        raise ConjugoError(f"{value!r} has shape {value.shape}, so it has no axis {axis}.")
    return axis % count


def zeros(shape: Shape) -> Expr:
    return broadcast_to(0.0, shape)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(length in (1, wanted) for length, wanted in pairs)


def broadcast_to(value: Any, shape: Sequence[int]) -> Expr:
    """As numpy.broadcast_to, for expressions.

    Args:
        value: Numbers, an array or an expression.
        shape: The shape of the result.
    """
    value, shape = as_expr(value), tuple(shape)
    if value.shape == shape:
        return value
    if not broadcasts_to(value.shape, shape):
        raise ConjugoError(f"{value!r} has shape {value.shape}, which cannot be stretched to {shape}.")
    return node("broadcast_to", [value.args[0] if value.op == "broadcast_to" else value], shape, shape)


def broadcast_like(value: Expr, *others: Expr) -> Expr:
    """`value` stretched to the shape that it shares with `others`."""
    shape = broadcast_shapes(value, *others)
    return value if value.shape == shape else node("broadcast_like", [value, *others], None, shape)


def broadcast_arrays(*values: Expr) -> list[Expr]:
    """The values at one shape, written so that the shape follows the data when it is replaced."""
    shape = broadcast_shapes(*values)
    return [value if value.shape == shape else broadcast_like(value, *values) for value in values]


BROADCAST_TO = _stretching(
    "broadcast_to", build=lambda shape, x: broadcast_to(x, shape), attribute=tuple[int, ...]
)
BROADCAST_LIKE = _stretching("broadcast_like", build=lambda _, *values: broadcast_like(*values))


def reshape(value: Any, shape: int | Sequence[int]) -> Expr:
    """As numpy.reshape, for expressions.

    Args:
        value: Numbers, an array or an expression.
        shape: The shape of the result.
    """
    value, asked = as_expr(value), tuple(int(length) for length in np.atleast_1d(shape))
    try:
        resolved = np.broadcast_to(0, value.shape).reshape(asked).shape
    except ValueError:
        raise ConjugoError(f"{value!r} has shape {value.shape}, which cannot be made {asked}.") from None
    return value if resolved == value.shape else node("reshape", [value], asked, resolved)


def expand_dims(value: Any, axis: int) -> Expr:
    """As numpy.expand_dims, for expressions.

    Args:
        value: Numbers, an array or an expression.
        axis: The position of the new axis.
    """
    value = as_expr(value)
    axis = checked_axis(value, axis, extra=1)
    return node("expand_dims", [value], axis, (*value.shape[:axis], 1, *value.shape[axis:]))


RESHAPE = _reshaping("reshape", build=lambda shape, x: reshape(x, shape), attribute=tuple[Signed, ...])
EXPAND_DIMS = _reshaping("expand_dims", build=lambda axis, x: expand_dims(x, axis), attribute=int)


def transpose(value: Any, axes: Sequence[int] | None = None) -> Expr:
    """As numpy.transpose, for expressions.

    Args:
        value: Numbers, an array or an expression.
        axes: The new order of the axes. By default they are reversed.
    """
    value = as_expr(value)
    unchanged = tuple(range(value.ndim))
    order = unchanged[::-1] if axes is None else tuple(checked_axis(value, axis) for axis in axes)
    if tuple(sorted(order)) != unchanged:
        raise ConjugoError(f"{value!r} has shape {value.shape}; {order} does not name each axis once.")
    if value.op == "transpose":
        return transpose(value.args[0], [value.attr[axis] for axis in order])
    shape = tuple(value.shape[axis] for axis in order)
    return value if order == unchanged else node("transpose", [value], order, shape)


TRANSPOSE = rearrangement(
    "transpose",
    build=lambda axes, x: transpose(x, axes),
    attribute=tuple[int, ...],
    value=lambda expr, value: value.transpose(0, *(axis + 1 for axis in expr.attr)),
    derivative=lambda result, _, adjoint: transpose(adjoint, np.argsort(result.attr).tolist()),
)


def concatenate(values: Sequence[Any], axis: int = 0) -> Expr:
    """As numpy.concatenate, for expressions. A scalar counts as one element.

    Args:
        values: A list of arrays or expressions.
        axis: The axis of the result along which they lie.
    """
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


@remembered(stop=lambda _: True)
def _starts(joined: Expr) -> list[int]:
    return [0, *accumulate(part.shape[joined.attr] for part in joined.args)]


def _part_of_adjoint(result: Expr, position: int, adjoint: Expr) -> Expr:
    return adjoint[(slice(None),) * result.attr + (slice(*_starts(result)[position : position + 2]),)]


def _lower_concatenate(lowering: Lowering, expr: Expr) -> Expr:
    joined = flat.concatenate([(lowering.flat(part), part.size) for part in expr.args])
    starts = np.cumsum([0, *(part.size for part in expr.args)])
    places = [flat.positions_of(part.shape) + start for part, start in zip(expr.args, starts, strict=False)]
    return flat.take(joined, flat.constant(np.concatenate(places, expr.attr)))


CONCATENATE = Operation(
    "concatenate",
    build=lambda axis, *values: concatenate(values, axis),
    attribute=int,
    value=lambda expr, *values: np.concatenate(common_batch(values), expr.attr + 1),
    lower=_lower_concatenate,
    derivative=_part_of_adjoint,
    bounds=lambda _, *parts: union(*parts),
    linear=Linear.ALL,
    empty=None,
)


def stack(values: Sequence[Any], axis: int = 0) -> Expr:
    """As numpy.stack, for expressions, which are first broadcast to one shape.

    Args:
        values: A list of arrays or expressions.
        axis: The axis of the result along which they lie.
    """
    parts = [as_expr(value) for value in values]
    return concatenate([expand_dims(part, axis) for part in broadcast_arrays(*parts)], axis)
