"""How a standard deviation depends on the unknowns."""

import numpy as np

from conjugo import ir
from conjugo.ir import Expr

_EXPONENTS = {"sqrt": 0.5, "square": 2.0}
_ADDITIVE = ("add", "subtract", "concatenate", "negative", "absolute", "sum", "cumsum")


def exponent_of(expr: Expr) -> float | None:
    """The number to which a node raises its first argument, if that is what it does."""
    return expr.args[1].literal if expr.op == "power" else _EXPONENTS.get(expr.op)


def is_positive_scalar(symbol: Expr) -> bool:
    return symbol.size == 1 and symbol.attr.low >= 0 and not symbol.attr.integer


def at_one(exprs: list[Expr], symbol: Expr) -> list[Expr]:
    return ir.replace(exprs, {symbol: ir.constant(np.ones(symbol.shape))})


def split_power(scale: Expr) -> tuple[Expr, Expr] | None:
    """As (a power of one positive unknown, data), if every element is such a product, however spelt."""
    if len(scale.variables) != 1:
        return None
    (name,) = scale.variables
    symbol = ir.leaves([scale])[name]
    if not is_positive_scalar(symbol) or not (power := degree(scale, name)):
        return None
    return symbol.reshape(()) ** power, at_one([scale], symbol)[0]


def split_scale(scale: Expr) -> tuple[Expr, Expr] | None:
    """A scale as (one scalar of the unknowns, positive data), if it is such a product."""
    one = ir.constant(1)
    if ir.is_fixed(scale):
        return (one, scale) if (scale.value > 0).all() else None
    if scale.op.startswith("broadcast"):
        return split_scale(scale.args[0])
    exponent = exponent_of(scale)
    if scale.op in ("multiply", "divide") or exponent is not None:
        first, second = split_scale(scale.args[0]), (one, one) if exponent else split_scale(scale.args[1])
        if first and second and exponent is None:
            return ir.apply(scale.op, first[0], second[0]), ir.apply(scale.op, first[1], second[1])
        if first and exponent:
            return (one if first[0] is one else first[0] ** exponent), first[1] ** exponent
    if scale.size == 1:
        return scale.reshape(()), one
    split = split_power(scale)
    return split if split and (split[1].value > 0).all() else None


def _degree_of_node(expr: Expr, parts: list[float]) -> float | None:
    if (exponent := 0.5 if expr.op == "cholesky" else exponent_of(expr)) is not None:
        return parts[0] * exponent
    match expr.op:
        case "variable":
            return 1.0
        case "multiply" | "matmul":
            return parts[0] + parts[1]
        case "divide":
            return parts[0] - parts[1]
        case "solve_triangular":
            return parts[1] - parts[0]
        case "where":
            return parts[1] if not parts[0] and parts[1] == parts[2] else None
    if expr.op in _ADDITIVE:
        return parts[0] if len(set(parts)) == 1 else None
    return parts[0] if expr.op in ir.REARRANGEMENTS else None


def degree(expr: Expr, name: str) -> float | None:
    """The k, if any, for which expr(s) = s**k * expr(1), where s is the positive scalar `name`."""
    found: dict[Expr, float] = {}
    for node in ir.walk([expr], stop=lambda node: name not in node.variables):
        power = _degree_of_node(node, [found[arg] for arg in node.args]) if name in node.variables else 0.0
        if power is None:
            return None
        found[node] = power
    return found[expr]
