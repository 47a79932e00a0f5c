"""Rebuilding a graph with some of its nodes replaced, shapes and checks included."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from conjugo.ir.expr import Expr, as_expr, walk


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The operation of `expr` on other arguments."""
    if all(new is old for new, old in zip(args, expr.args, strict=True)):
        return expr
    return expr.operation.build(expr.attr, *args)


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


def variables_in(expressions: Iterable[Expr]) -> frozenset[str]:
    return frozenset().union(*(expr.variables for expr in expressions))


def substitute(outputs: Sequence[Expr], values: Mapping[str, Any]) -> list[Expr]:
    """The outputs with variables and named inputs replaced by name. Shapes may change."""
    named = [expr for expr in walk(outputs) if expr.op in ("variable", "data")]
    return replace(
        outputs, {expr: as_expr(values[expr.attr.name]) for expr in named if expr.attr.name in values}
    )
