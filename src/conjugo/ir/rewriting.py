"""Rebuilding a graph with some of its nodes replaced, shapes and checks included."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from conjugo.ir import arrays, elementwise, indexing, linear_algebra, markov
from conjugo.ir.expr import Expr, as_expr, walk
from conjugo.ir.recurrence import Recurrence, scan_output


def _scan(step: Recurrence, *args: Expr) -> Expr:
    from conjugo.ir.loops import reclose  # which is built on this module

    return reclose(step, *args)


def _markov(op: str, _attr: None, *args: Expr) -> Expr:
    return markov.operation(op, *args)


_BUILDERS: dict[str, Callable[..., Expr]] = {
    "reshape": lambda shape, value: arrays.reshape(value, shape),
    "expand_dims": lambda axis, value: arrays.expand_dims(value, axis),
    "broadcast_to": lambda shape, value: arrays.broadcast_to(value, shape),
    "broadcast_like": lambda _, *values: arrays.broadcast_like(*values),
    "transpose": lambda axes, value: arrays.transpose(value, axes),
    "slice": lambda attr, value: indexing.sliced(value, *attr),
    "concatenate": lambda axis, *values: arrays.concatenate(values, axis),
    "sum": lambda axes, value: arrays.sum(value, axes),
    "max": lambda axes, value: arrays.max(value, axes),
    "cumsum": lambda attr, value: arrays.cumsum(value, attr[0], reverse=attr[1]),
    "take": lambda axis, value, *indices: indexing.gather(value, indices, axis),
    "scatter_add": lambda attr, values, *indices: indexing.scatter_add(values, indices, attr[1], attr[0]),
    "matmul": lambda mark, left, right: linear_algebra.gram(left) if mark else left @ right,
    "cholesky": lambda _, matrix: linear_algebra.cholesky(matrix),
    "solve_triangular": lambda flag, *args: linear_algebra.solve_triangular(*args, transpose=flag),
    "scan": _scan,
    "scan_output": lambda position, loop: scan_output(loop, position),
    **{op: partial(_markov, op) for op in markov.OPERATIONS},
}


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The operation of `expr` on other arguments."""
    if all(new is old for new, old in zip(args, expr.args, strict=True)):
        return expr
    if expr.op in _BUILDERS:
        return _BUILDERS[expr.op](expr.attr, *args)
    return elementwise.apply(expr.op, *args)


def replace(outputs: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """The outputs with some nodes replaced. The replacements themselves are not searched."""
    built = dict(replacements)
    for expr in walk(outputs, stop=replacements.__contains__):
        if expr not in built:
            built[expr] = rebuild(expr, [built[arg] for arg in expr.args])
    return [built[output] for output in outputs]


def leaves(outputs: Sequence[Expr]) -> dict[str, Expr]:
    """The variables and named inputs under the outputs, by name."""
    return {expr.attr.name: expr for expr in walk(outputs) if expr.op in ("variable", "data")}


def substitute(outputs: Sequence[Expr], values: Mapping[str, Any]) -> list[Expr]:
    """The outputs with variables and named inputs replaced by name. Shapes may change."""
    named = [expr for expr in walk(outputs) if expr.op in ("variable", "data")]
    return replace(
        outputs, {expr: as_expr(values[expr.attr.name]) for expr in named if expr.attr.name in values}
    )
