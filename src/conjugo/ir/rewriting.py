"""Rebuilding a graph with some of its nodes replaced, shapes and checks included."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from conjugo.ir.bounds import bounds
from conjugo.ir.expr import Expr, as_expr, is_fixed, variable, walk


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


def transform(outputs: Sequence[Expr], rule: Callable[[Expr, list[Expr]], Expr]) -> list[Expr]:
    """The outputs, where each node that has variables becomes `rule` of it and its new arguments."""
    built: dict[Expr, Expr] = {}
    for expr in walk(outputs, stop=is_fixed):
        built[expr] = expr if is_fixed(expr) else rule(expr, [built[arg] for arg in expr.args])
    return [built[output] for output in outputs]


def hoisted(outputs: Sequence[Expr], names: frozenset[str]) -> tuple[list[Expr], dict[Expr, Expr]]:
    """The outputs with a new variable for each largest part that none of these enters, and those parts.

    A part that only spreads a smaller one over more elements stays, as that is quicker than reading it.
    """

    def is_steady(expr: Expr) -> bool:
        moves = expr.operation.elementwise or expr.operation.rearranges
        spreads = moves and expr.size > max(arg.size for arg in expr.args if arg.variables)
        return names.isdisjoint(expr.variables) and not spreads and expr.op != "scan"

    nodes = walk(outputs, stop=lambda expr: not expr.variables or is_steady(expr))
    parts = sorted(
        (expr for expr in nodes if expr.variables and is_steady(expr)), key=lambda expr: -expr.size
    )
    symbols = {part: variable(None, part.shape, *bounds(part)) for part in parts}
    return replace(outputs, symbols), {symbol: part for part, symbol in symbols.items()}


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
