"""Gathers and sums at known positions, each written as the plainest expression that does it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.ir import Expr


def positions_in(shape: ir.Shape) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def ordinals(counts: np.ndarray) -> np.ndarray:
    """0, 1, ... for each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _moved_from(expr: Expr, positions: np.ndarray) -> tuple[Expr, np.ndarray]:
    while expr.operation.rearranges and (expr.operation.broadcasts or all(map(ir.is_fixed, expr.args[1:]))):
        source = expr.args[0]
        if expr.op not in ("reshape", "expand_dims"):
            others = [] if expr.operation.broadcasts else [arg.value[None] for arg in expr.args[1:]]
            moved = ir.apply_operation(expr, [positions_in(source.shape)[None], *others])
            positions = moved.reshape(-1)[positions]
        expr = source
    return expr, np.asarray(positions)


def _in_parts(joined: Expr, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of a concatenation that each position is in, and its position there."""
    numbers = [np.full(part.shape, at) for at, part in enumerate(joined.args)]
    places = [positions_in(part.shape) for part in joined.args]
    return take(np.concatenate(numbers, joined.attr), positions), take(
        np.concatenate(places, joined.attr), positions
    )


def origin(expr: Expr, positions: np.ndarray | None = None) -> tuple[Expr, np.ndarray]:
    """The last expression beneath that holds all these elements unchanged, and where they are in it."""
    expr, positions = _moved_from(expr, positions_in(expr.shape) if positions is None else positions)
    while expr.op == "concatenate" and positions.size:
        parts, places = _in_parts(expr, positions)
        if parts.min() < parts.max():
            break
        expr, positions = _moved_from(expr.args[int(parts.min())], places)
    return expr, positions


def origins(expr: Expr, rows: np.ndarray) -> Iterator[tuple[Expr, np.ndarray, np.ndarray]]:
    """The same for rows of positions, which may have several origins. Each comes with its rows."""
    expr, rows = origin(expr, rows)
    if expr.op == "concatenate":
        parts, places = _in_parts(expr, rows)
        parts = parts.reshape(len(rows), -1)
        if (parts == parts[:, :1]).all():
            for part in np.unique(parts):
                chosen = np.flatnonzero(parts[:, 0] == part)
                for source, positions, numbers in origins(expr.args[part], places[chosen]):
                    yield source, positions, chosen[numbers]
            return
    yield expr, rows, np.arange(len(rows))


def are_whole_rows(positions: np.ndarray, shape: ir.Shape, axes: int) -> bool:
    """Whether the last axes of the positions are those of an array of this shape, whole and in order."""
    size = math.prod(shape[-axes:])
    if len(shape) < axes or positions.shape[-axes:] != shape[-axes:]:
        return False
    rows = positions.reshape(-1, size)
    return not (rows[:, 0] % size).any() and bool((rows == rows[:, :1] + np.arange(size)).all())


def _is_run(positions: np.ndarray) -> bool:
    return bool((np.diff(positions.reshape(-1)) == 1).all())


def _rows(source: Expr, rows: np.ndarray) -> Expr:
    if rows.size > 1 and _is_run(rows):
        first = int(rows.flat[0])
        part = source if rows.size == len(source) else source[first : first + rows.size]
        return part.reshape((*rows.shape, *source.shape[1:]))
    if rows.size > 1 and (rows == rows.flat[0]).all():
        return ir.broadcast_to(source[int(rows.flat[0])], (*rows.shape, *source.shape[1:]))
    return ir.gather(source, [ir.constant(rows)])


def take(source: Any, positions: np.ndarray) -> Any:
    """The elements at these row-major positions, of an array or an expression."""
    if not isinstance(source, Expr):
        return np.reshape(source, -1)[positions]
    if not positions.size:
        return np.zeros(positions.shape)
    if positions.size == source.size and _is_run(positions):
        return source.reshape(positions.shape)
    source, positions = origin(source, positions)
    if positions.size == source.size and _is_run(positions):
        return source.reshape(positions.shape)
    if source.size == 1:
        return ir.broadcast_to(source.reshape(()), positions.shape)
    for axes in range(min(source.ndim, positions.ndim), 0, -1):
        if are_whole_rows(positions, source.shape, axes):
            last = source.shape[-axes:]
            size = math.prod(last)
            if size == source.size:
                return ir.broadcast_to(source.reshape(last), positions.shape)
            rows = np.asarray(positions.reshape((*positions.shape[:-axes], size))[..., 0] // size)
            return _rows(source.reshape((source.size // size, *last)), rows)
    if source.op in ("add", "subtract") and all(part.size < source.size for part in source.args):
        # A table of sums that is filled by columns and read by rows stays a sum of its two margins.
        margins = (origin(ir.broadcast_to(part, source.shape), positions) for part in source.args)
        parts = (as_expr(take(part, without_repeats(places, places.ndim))) for part, places in margins)
        return ir.broadcast_to(ir.apply(source.op, *parts), positions.shape)
    return _rows(source.reshape(source.size), positions)


def without_repeats(positions: np.ndarray, axes: int) -> np.ndarray:
    """With a length of 1 on each of the first axes along which they do not change."""
    for axis in range(axes):
        if (positions == (first := positions.take([0], axis))).all():
            positions = first
    return positions


def assemble(pieces: Sequence[Any], which: np.ndarray, positions: np.ndarray) -> Any:
    """Each element from its position in one of several arrays or expressions."""
    if len(pieces) == 1:
        return take(pieces[0], positions)
    parts, places, start = [], np.zeros(positions.shape, np.intp), 0
    for number, piece in enumerate(pieces):
        chosen = which == number
        used, inverse = np.unique(positions[chosen], return_inverse=True)
        parts += [take(piece, used)] if len(used) else []
        places[chosen], start = start + inverse, start + len(used)
    if not any(isinstance(part, Expr) for part in parts):
        return np.concatenate([*parts, []])[places]
    return take(ir.concatenate([as_expr(part) for part in parts]), places)


def as_expr(data: Any) -> Expr:
    return data if isinstance(data, Expr) else ir.constant(data)


def segment_sum(values: Any, segments: np.ndarray, count: int) -> Any:
    """The sum of a vector's elements in each of `count` segments."""
    if not isinstance(values, Expr):
        return np.bincount(segments, values, count).astype(np.float64)
    sizes = np.bincount(segments, minlength=count)
    widest = int(sizes.max())
    if sizes.min() < widest:
        return ir.scatter_add(values, [ir.constant(segments)], (count,))
    order = np.argsort(segments, kind="stable")
    if widest == 1:
        return take(values, order)
    table = order.reshape(count, widest)
    return take(values, table.T).sum(0) if _is_run(table.T) else take(values, table).sum(1)
