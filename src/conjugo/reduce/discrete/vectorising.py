"""An expression at every state of a variable at once, along a new first axis."""

from collections.abc import Sequence

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.numerics.dependence import NO_TAG, single_tags, span_of


class NotVectorisedError(Exception):
    """Why an expression cannot take a state axis."""


def _ranked(value: Expr, rank: int) -> Expr:
    """A value with a state axis, given `rank` axes after it."""
    return value.reshape(len(value), *(1,) * (rank + 1 - value.ndim), *value.shape[1:])


def _aligned(args: Sequence[Expr], lifted: Sequence[Expr | None], rank: int) -> list[Expr]:
    return [arg if new is None else _ranked(new, rank) for arg, new in zip(args, lifted, strict=True)]


def _take(expr: Expr, lifted: list[Expr | None], count: int) -> Expr:
    (source, *indices), axis = expr.args, expr.attr
    if lifted[0] is not None and all(index is None for index in lifted[1:]):
        return ir.gather(lifted[0], indices, axis + 1)
    rank = max(index.ndim for index in indices)
    picks = _aligned(indices, lifted[1:], rank)
    if lifted[0] is not None:
        order = [*range(1, axis + 1), 0, *range(axis + 1, source.ndim + 1)]
        source, picks = ir.transpose(lifted[0], order), [_ranked(ir.constant(np.arange(count)), rank), *picks]
    picked = ir.gather(source, picks, axis)
    return ir.transpose(picked, [axis, *range(axis), *range(axis + 1, picked.ndim)])


def _scatter_add(expr: Expr, lifted: list[Expr | None], count: int) -> Expr:
    (values, *indices), axis = expr.args, expr.attr[0]
    values = ir.broadcast_to(values, (count, *values.shape)) if lifted[0] is None else lifted[0]
    if all(index is None for index in lifted[1:]):
        return ir.scatter_add(values, indices, (count, *expr.shape), axis + 1)
    rank = max(index.ndim for index in indices)
    picks = [_ranked(ir.constant(np.arange(count)), rank), *_aligned(indices, lifted[1:], rank)]
    values = ir.transpose(values, [*range(1, axis + 1), 0, *range(axis + 1, values.ndim)])
    added = ir.scatter_add(values, picks, (*expr.shape[:axis], count, *expr.shape[axis:]), axis)
    return ir.transpose(added, [axis, *range(axis), *range(axis + 1, added.ndim)])


def _matmul(expr: Expr, left: Expr | None, right: Expr | None) -> Expr:
    first, second = expr.args
    if expr.attr and left is not None:
        return ir.gram(left)
    if left is None and right is not None and (first.ndim, second.ndim) == (2, 1):
        return right @ first.T
    if right is None and left is not None and (first.ndim, second.ndim) == (1, 2):
        return left @ second
    rank = max(first.ndim, second.ndim, 2)
    rows = first if left is None else left
    columns = second if right is None else right
    rows = rows if first.ndim > 1 else ir.expand_dims(rows, -2)
    columns = columns if second.ndim > 1 else ir.expand_dims(columns, -1)
    product = (rows if left is None else _ranked(rows, rank)) @ (
        columns if right is None else _ranked(columns, rank)
    )
    return product.reshape(len(product), *expr.shape)


def _lift(expr: Expr, lifted: list, count: int) -> Expr:
    first, shape = lifted[0], (count, *expr.shape)
    match expr.op:
        case _ if expr.operation.core_ndim is not None and not expr.operation.broadcasts:
            return ir.rebuild(expr, _aligned(expr.args, lifted, expr.ndim))
        case "reshape" | "expand_dims":
            return first.reshape(shape)
        case "broadcast_to" | "broadcast_like":
            return ir.broadcast_to(_aligned(expr.args[:1], lifted[:1], expr.ndim)[0], shape)
        case "transpose":
            return ir.transpose(first, [0, *(axis + 1 for axis in expr.attr)])
        case "slice":
            return first[(slice(None),) * (expr.attr[0] + 1) + (slice(*expr.attr[1]),)]
        case "concatenate":
            pairs = zip(expr.args, lifted, strict=True)
            parts = [ir.broadcast_to(arg if new is None else new, (count, *arg.shape)) for arg, new in pairs]
            return ir.concatenate(parts, expr.attr + 1)
        case "sum" | "max":
            return (ir.sum if expr.op == "sum" else ir.max)(first, [axis + 1 for axis in expr.attr])
        case "cumsum":
            return ir.cumsum(first, expr.attr[0] + 1, reverse=expr.attr[1])
        case "take":
            return _take(expr, lifted, count)
        case "scatter_add":
            return _scatter_add(expr, lifted, count)
        case "matmul":
            return _matmul(expr, *lifted)
    raise NotVectorisedError(f"it has too many states to repeat a {expr.op} for each")


def _turning_points(test: Expr, name: str, states: Array) -> np.ndarray | None:
    """For a comparison of data with a monotone function of a scalar, the state where each element turns."""
    if test.op not in ("less", "less_equal") or test.variables != {name}:
        return None
    flipped = bool(test.args[0].variables)
    data, moving = test.args[::-1] if flipped else test.args
    if data.variables or moving.shape:
        return None
    (levels,), values = ir.evaluate_draws([moving], {name: states}, len(states)), data.value
    ties_turn = (test.op == "less_equal") != flipped  # the test is data <= level, or its opposite
    if levels[-1] < levels[0]:
        levels, values, ties_turn = -levels, -values, not ties_turn
    if not (np.diff(levels) >= 0).all():
        return None
    turns = np.asarray(np.searchsorted(levels, values, "left" if ties_turn else "right"))
    return np.where((turns > 0) & (turns < len(states)), span_of(turns, turns), NO_TAG).astype(np.int32)


def _running_totals(total: Expr, symbol: Expr, states: Array) -> Expr | None:
    """A sum over rows that each change once as a change point passes them, in time states + rows."""
    name, count, rows = symbol.attr.name, len(states), total.args[0]
    spans = {symbol: span_of(np.array(0), np.array(count))}
    for expr in ir.walk([rows], stop=lambda expr: name not in expr.variables):
        if (span := _turning_points(expr, name, states)) is not None:
            spans[expr] = span
    if len(spans) == 1 or (turns := single_tags([rows], name, spans)) is None:
        return None
    targets = np.expand_dims(np.arange(total.size).reshape(total.shape), total.attr)
    places = [ir.constant(turns[0] * total.size + targets)]
    before, after = (
        ir.scatter_add(
            ir.substitute([rows], {name: float(state)})[0], places, ((count + 1) * total.size,)
        ).reshape(count + 1, *total.shape)
        for state in (states[0], states[-1])
    )
    return ir.cumsum(after, 0)[:-1] + ir.cumsum(before, 0, reverse=True)[1:]


def over_states(output: Expr, symbol: Expr, states: Array, largest: float = np.inf) -> Expr:
    """`output` at each of `states`, which broadcast to `symbol`, in arrays of up to `largest` elements."""
    name, count = symbol.attr.name, len(states)
    lifted = {symbol: ir.broadcast_to(_ranked(ir.constant(states), symbol.ndim), (count, *symbol.shape))}

    def finished(expr: Expr) -> bool:
        summed = name in expr.variables and expr.op == "sum" and not symbol.shape
        if summed and (totals := _running_totals(expr, symbol, states)) is not None:
            lifted[expr] = totals
        return expr in lifted or name not in expr.variables

    for expr in ir.walk([output], stop=finished):
        if name in expr.variables and expr not in lifted:
            if count * expr.size > largest:
                raise NotVectorisedError(
                    f"a table of its {count:,} states by {expr.size:,} rows is too large"
                )
            result = _lift(expr, [lifted.get(arg) for arg in expr.args], count)
            lifted[expr] = ir.broadcast_to(result, (count, *expr.shape))
    return lifted.get(output, ir.broadcast_to(output, (count, *output.shape)))
