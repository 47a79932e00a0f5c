"""Indexing as NumPy does it, with every index checked here so that native code stays in bounds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import flat
from conjugo.ir.arrays import checked_axis, expand_dims, rearrangement, transpose
from conjugo.ir.bounds import bounds, sum_of
from conjugo.ir.evaluation import common_batch, with_rank
from conjugo.ir.expr import Array, Expr, Shape, as_expr, broadcast_shapes, constant, is_absent, node
from conjugo.ir.operation import Linear, Lowering, Operation, Signed
from conjugo.ir.recurrence import is_open
from conjugo.ir.text import Notation, Show


def check_index(source: object, length: int, index: Expr, *, wraps: bool) -> None:
    if is_open(index) or (not index.variables and is_absent(index)):  # checked where the rows are
        return
    expected = f"An index into {source!r} must be a whole number from 0 to {length - 1}"
    if index.variables:
        known = bounds(index)
        if not (known.integer and known.low >= 0 and known.high < length):
            found = f"runs from {known.low:g} to {known.high:g}" if known.integer else "is continuous"
            raise ConjugoError(f"{expected}, but {index!r} {found}. Use a Categorical or DiscreteUniform.")
        return
    values = index.value.ravel()
    wrong = ~((values >= (-length if wraps else 0)) & (values < length) & (values == np.floor(values)))
    if wrong.any():
        row = int(wrong.argmax())
        name = repr(index) if index.op == "data" else "the index"
        raise ConjugoError(
            f"{expected}, but {name} is {values[row]:g}{f' at row {row}' if index.shape else ''}. "
            "Counting starts at 0; m.group(name, labels) turns labels into an index."
        )


def gather(value: Expr, indices: Sequence[Expr], axis: int = 0) -> Expr:
    """`value` with the axes from `axis` on picked by `indices`, which broadcast together."""
    for position, index in enumerate(indices):
        check_index(value, value.shape[axis + position], index, wraps=index.op == "constant")
    shape = (*value.shape[:axis], *broadcast_shapes(*indices), *value.shape[axis + len(indices) :])
    return node("take", [value, *indices], axis, shape)


def _positions(shape: Shape, axis: int, indices: Sequence[Array]) -> Any:
    """The flat position in `shape` of each picked element, as (batch, elements)."""
    rank = max(index.ndim for index in indices) - 1
    key = (slice(None),) * axis + tuple(with_rank(index, rank).astype(np.intp) for index in indices)
    picked = np.moveaxis(np.arange(math.prod(shape)).reshape(shape)[key], axis, 0)
    return picked.reshape(len(picked), -1)


def _take_value(expr: Expr, value: Array, *indices: Array) -> Array:
    if len(indices) == len(indices[0]) == 1 and value.flags.c_contiguous:  # it reads one draw at a time
        return value.take(indices[0][0].astype(np.intp), expr.attr + 1)
    if all(len(index) == 1 for index in indices):
        return value[(slice(None),) * (expr.attr + 1) + tuple(index[0].astype(np.intp) for index in indices)]
    positions = _positions(expr.args[0].shape, expr.attr, indices)
    return np.take_along_axis(value.reshape(len(value), -1), positions, 1).reshape(-1, *expr.shape)


def _lower_take(lowering: Lowering, expr: Expr) -> Expr:
    (positions,) = lowering.lower([flat_positions(expr.args[0].shape, expr.args[1:], expr.attr)])
    return flat.take(lowering.flat(expr.args[0]), positions)


def _take_derivative(result: Expr, position: int, adjoint: Expr) -> Expr | None:
    return None if position else scatter_add(adjoint, result.args[1:], result.args[0].shape, result.attr)


def _take_text(expr: Expr, show: Show) -> str:
    key = [":"] * expr.attr + [show(index, 0) for index in expr.args[1:]]
    return f"{show(expr.args[0], 5)}[{', '.join(key)}]"


TAKE = rearrangement(
    "take",
    build=lambda axis, x, first, *others: gather(x, [first, *others], axis),
    attribute=int,
    value=_take_value,
    lower=_lower_take,
    derivative=_take_derivative,
    notation=Notation(_take_text),
    masks=True,
)


def take(value: Any, index: Any, axis: int = 0) -> Expr:
    """The elements of `value` at `index`. Unlike brackets, it lets a variable index a NumPy array.

    Args:
        value: Numbers, an array or an expression.
        index: Positions, counted from 0. They may be unknowns.
        axis: The axis to pick along.
    """
    value = as_expr(value)
    return value[(slice(None),) * checked_axis(value, axis) + (index,)]


def scatter_add(values: Expr, indices: Sequence[Expr], shape: Shape, axis: int = 0) -> Expr:
    """The transpose of `gather`: zeros of `shape`, with each of `values` added where it would be read."""
    for position, index in enumerate(indices):
        check_index(shape, shape[axis + position], index, wraps=index.op == "constant")
    expected = (*shape[:axis], *broadcast_shapes(*indices), *shape[axis + len(indices) :])
    if values.shape != expected:
        raise ConjugoError(f"Cannot add values of shape {values.shape} at indices of shape {expected}.")
    return node("scatter_add", [values, *indices], (axis, shape), shape)


def _scatter_value(expr: Expr, values: Array, *indices: Array) -> Array:
    values, positions = common_batch([values, _positions(expr.shape, expr.attr[0], indices)])
    batch = len(values)
    positions = positions + expr.size * np.arange(batch)[:, None]
    totals = np.bincount(positions.ravel(), values.ravel(), minlength=batch * expr.size)
    return totals.astype(np.float64, copy=False).reshape(batch, *expr.shape)


def _lower_scatter(lowering: Lowering, expr: Expr) -> Expr:
    (positions,) = lowering.lower([flat_positions(expr.shape, expr.args[1:], expr.attr[0])])
    return flat.scatter_add(lowering.flat(expr.args[0]), positions, expr.args[0].size, expr.size)


SCATTER_ADD = Operation(
    "scatter_add",
    build=lambda attr, x, first, *others: scatter_add(x, [first, *others], attr[1], attr[0]),
    attribute=tuple[int, tuple[int, ...]],
    value=_scatter_value,
    lower=_lower_scatter,
    derivative=lambda y, position, adjoint: None if position else gather(adjoint, y.args[1:], y.attr[0]),
    bounds=lambda expr, x, *_: sum_of(x, 0, expr.args[0].size),
    linear=Linear.FIRST,
)


def sliced(value: Expr, axis: int, limits: tuple[int | None, ...]) -> Expr:
    length = len(range(*slice(*limits).indices(value.shape[axis])))
    return node("slice", [value], (axis, limits), (*value.shape[:axis], length, *value.shape[axis + 1 :]))


def _slice_derivative(result: Expr, _position: int, adjoint: Expr) -> Expr:
    (axis, limits), shape = result.attr, result.args[0].shape
    return scatter_add(adjoint, [constant(np.arange(shape[axis])[slice(*limits)])], shape, axis)


def _slice_text(expr: Expr, show: Show) -> str:
    limits = ":".join("" if limit is None else str(limit) for limit in expr.attr[1]).removesuffix(":")
    return f"{show(expr.args[0], 5)}[{':, ' * expr.attr[0]}{limits}]"


SLICE = rearrangement(
    "slice",
    build=lambda attr, x: sliced(x, *attr),
    attribute=tuple[int, tuple[Signed | None, Signed | None, Signed | None]],
    value=lambda expr, value: value[(slice(None),) * (expr.attr[0] + 1) + (slice(*expr.attr[1]),)],
    derivative=_slice_derivative,
    notation=Notation(_slice_text),
    masks=True,
)


def _as_indices(value: Expr, item: Any) -> list[Any]:
    """One entry of a key as entries that each use at most one axis."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return [item]
    if isinstance(item, Expr):
        if not item.operation.compares or item.variables or not item.shape:
            return [item]
        item = item.value != 0
    elif isinstance(item, list) and any(isinstance(part, Expr) for part in item):
        return [as_expr(item)]
    array = np.asarray(item)
    if array.dtype == bool:
        return [
            _Mask(constant(picks), length) for picks, length in zip(array.nonzero(), array.shape, strict=True)
        ]
    if array.dtype.kind not in "iuf":
        raise ConjugoError(f"{value!r} is indexed by numbers, not labels. Use m.group(name, labels) first.")
    index = constant(array.astype(np.float64))
    if array.ndim and not isinstance(item, list | tuple | range) and (array < 0).any():
        # In a column of codes, -1 means a missing label far more often than it means the last group.
        check_index(value, max(value.shape, default=0), index, wraps=False)
    return [index]


class _Mask:
    """The positions that a boolean array picks along an axis of the given length."""

    def __init__(self, picks: Expr, length: int) -> None:
        self.picks, self.length = picks, length


def _expanded_key(value: Expr, key: Any) -> list[Any]:
    items = [
        part for item in (key if isinstance(key, tuple) else (key,)) for part in _as_indices(value, item)
    ]
    spare = value.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0:
        raise ConjugoError(
            f"{value!r} has shape {value.shape}, too few axes for this index. "
            "Give a parameter dims= or shape= to make it an array."
        )
    return [part for item in items for part in ([slice(None)] * spare if item is Ellipsis else [item])]


def index(value: Any, key: Any) -> Expr:
    """value[key]."""
    value = as_expr(value)
    picked: dict[int, Expr] = {}
    for axis, item in enumerate(_expanded_key(value, key)):
        if item is None:
            value = expand_dims(value, axis)
        elif isinstance(item, slice):
            limits = tuple(
                None if limit is None else int(limit) for limit in (item.start, item.stop, item.step)
            )
            value = value if limits == (None, None, None) else sliced(value, axis, limits)
        elif isinstance(item, _Mask):
            if item.length != value.shape[axis]:
                raise ConjugoError(
                    f"{value!r} has shape {value.shape}, but the mask has length {item.length}."
                )
            picked[axis] = item.picks
        else:
            picked[axis] = item
    if not picked:
        return value
    first = min(picked)
    if max(picked) - first >= len(picked):  # NumPy puts the result of separated indices first
        value, first = transpose(value, [*picked, *(a for a in range(value.ndim) if a not in picked)]), 0
    return gather(value, list(picked.values()), first)


def flat_positions(shape: Shape, indices: Sequence[Expr], axis: int) -> Expr:
    """Where in the flattened array of `shape` each element of a `gather` comes from."""
    stop = axis + len(indices)
    inner = math.prod(shape[stop:])
    positions = constant(0)
    for length, picks in zip(shape[axis:stop], indices, strict=True):
        if picks.op == "constant" and (picks.value < 0).any():
            picks = constant(picks.value % length)
        positions = positions * length + picks
    if axis:
        starts = np.arange(math.prod(shape[:axis])) * math.prod(shape[axis:stop])
        positions = positions + constant(starts.reshape(shape[:axis] + (1,) * positions.ndim))
    if stop < len(shape):
        positions = (positions * inner).reshape(positions.shape + (1,) * (len(shape) - stop))
        positions = positions + constant(np.arange(inner).reshape(shape[stop:]))
    return positions
