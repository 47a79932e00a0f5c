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


def _split_power(expr: Expr) -> tuple[Expr, Expr] | None:
    if len(expr.variables) != 1:
        return None
    (name,) = expr.variables
    symbol = ir.leaves([expr])[name]
    if not is_positive_scalar(symbol) or not (power := degree(expr, name)):
        return None
    return symbol.reshape(()) ** power, at_one([expr], symbol)[0]


def _split_cholesky(factor: Expr) -> tuple[Expr, Expr] | None:
    """cholesky(s * K) = sqrt(s) * cholesky(K), so that a known matrix is factorised once."""
    split = split_scalar(factor.args[0]) if factor.op == "cholesky" else None
    if split is None or ir.bounds(split[0]).low < 0:
        return None
    return ir.sqrt(split[0]), ir.cholesky(ir.broadcast_to(split[1], factor.shape))


def split_scalar(expr: Expr) -> tuple[Expr, Expr] | None:
    """As (one scalar of the unknowns, data that broadcast to its shape), if it is such a product."""
    if expr.operation.broadcasts:
        return split_scalar(expr.args[0])
    data, rest = split_product(expr)
    if rest.size == 1:
        return rest.reshape(()), data
    split = split_scalar(rest) if rest.operation.broadcasts else _split_power(rest) or _split_cholesky(rest)
    return None if split is None else (split[0], data * split[1])


def split_scale(scale: Expr) -> tuple[Expr, Expr] | None:
    """The same, where the data must be positive."""
    while scale.operation.broadcasts:
        scale = scale.args[0]
    if (split := split_scalar(scale)) and (split[1].value > 0).all():
        return split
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
