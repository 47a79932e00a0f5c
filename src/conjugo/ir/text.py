"""Expressions as short text, for plans and messages."""

import math
from collections.abc import Callable
from typing import NamedTuple

from conjugo.ir.expr import Array, Expr

Show = Callable[[Expr, float], str]  # an argument, in brackets if it binds less tightly than this


class Notation(NamedTuple):
    write: Callable[[Expr, Show], str]
    precedence: float = math.inf


CALL = Notation(lambda expr, show: f"{expr.op}({', '.join(show(arg, 0) for arg in expr.args[:4])})")


def infix(sign: str, precedence: float) -> Notation:
    def write(expr: Expr, show: Show) -> str:
        return show(expr.args[0], precedence) + sign + show(expr.args[1], precedence + 0.5)

    return Notation(write, precedence)


def describe_numbers(values: Array) -> str:
    if not values.ndim:
        whole = abs(values) < 1e15 and values == values.round()
        return f"{float(values):.{15 if whole else 6}g}"
    if values.size <= 6:
        return "[" + ", ".join(describe_numbers(row) for row in values) + "]"
    return f"<{' x '.join(map(str, values.shape))} values>"


def describe(expr: Expr, depth: int = 6, binding: float = 0) -> str:
    """The expression as it might be typed, cut short below `depth` levels."""
    if expr.op in ("variable", "data"):
        name = str(expr.attr.name)  # one made here starts with a null, and may end with a label
        return "..." if name.rfind("\0") == 0 else name.rpartition("\0")[2]
    if expr.op == "constant":
        return describe_numbers(expr.value)
    notation = expr.operation.notation
    if notation is None:
        return describe(expr.args[0], depth, binding)
    if not depth or not expr.args:
        return "..."
    text = notation.write(expr, lambda arg, strength: describe(arg, depth - 1, strength))
    return f"({text})" if notation.precedence < binding else text
