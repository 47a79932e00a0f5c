"""How a scale depends on the unknowns: its factor of data, and its power of one variable."""

import numpy as np

from conjugo import ir
from conjugo.ir import Expr

_ONE = ir.constant(1)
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
    """As (a power of one positive unknown, data), if every element is such a product, however written."""
    if len(scale.variables) != 1:
        return None
    (name,) = scale.variables
    symbol = ir.leaves([scale])[name]
    if not is_positive_scalar(symbol) or not (power := degree(scale, name)):
        return None
    return symbol.reshape(()) ** power, at_one([scale], symbol)[0]


def split_product(expr: Expr) -> tuple[Expr, Expr]:
    """An expression as a factor of data alone, times the rest."""
    if ir.is_fixed(expr):
        return expr, _ONE
    if expr.op in ("multiply", "divide") or (expr.op == "masked_multiply" and ir.is_fixed(expr.args[0])):
        (data, rest), (more_data, more) = map(split_product, expr.args)
        if expr.op == "divide":
            return data / more_data, rest / more
        return data * more_data, rest * more
    if expr.op == "negative":
        data, rest = split_product(expr.args[0])
        return -data, rest
    if (exponent := exponent_of(expr)) is not None:
        data, rest = split_product(expr.args[0])
        if data is not _ONE and (expr.op == "square" or (data.value > 0).all()):
            return data**exponent, rest**exponent
    return _ONE, expr


def split_scale(scale: Expr) -> tuple[Expr, Expr] | None:
    """A scale as (one scalar of the unknowns, positive data), if it is such a product."""
    if scale.operation.broadcasts:
        return split_scale(scale.args[0])
    data, rest = split_product(scale)
    if rest.size > 1 and (split := split_scale(rest) if rest.operation.broadcasts else split_power(rest)):
        data, rest = data * split[1], split[0]
    if rest.size == 1 and (data.value > 0).all():
        return rest.reshape(()), data
    return (scale.reshape(()), _ONE) if scale.size == 1 and scale.variables else None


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
    return parts[0] if expr.operation.rearranges else None


def degree(expr: Expr, name: str) -> float | None:
    """The k, if any, for which expr(s) = s**k * expr(1), where s is the positive scalar `name`."""
    found: dict[Expr, float] = {}
    for node in ir.walk([expr], stop=lambda node: name not in node.variables):
        power = _degree_of_node(node, [found[arg] for arg in node.args]) if name in node.variables else 0.0
        if power is None:
            return None
        found[node] = power
    return found[expr]
