"""How a standard deviation depends on the unknowns."""

from conjugo import ir
from conjugo.ir import Expr

_EXPONENTS = {"sqrt": 0.5, "square": 2.0}


def _exponent(expr: Expr) -> float | None:
    return expr.args[1].literal if expr.op == "power" else _EXPONENTS.get(expr.op)


def split_scale(scale: Expr) -> tuple[Expr, Expr] | None:
    """A scale as (one scalar of the unknowns, positive data), if it is such a product."""
    one = ir.constant(1)
    if ir.is_fixed(scale):
        return (one, scale) if (scale.value > 0).all() else None
    if scale.op.startswith("broadcast"):
        return split_scale(scale.args[0])
    exponent = _exponent(scale)
    if scale.op in ("multiply", "divide") or exponent is not None:
        first, second = split_scale(scale.args[0]), (one, one) if exponent else split_scale(scale.args[1])
        if first and second and exponent is None:
            return ir.apply(scale.op, first[0], second[0]), ir.apply(scale.op, first[1], second[1])
        if first and exponent:
            return (one if first[0] is one else first[0] ** exponent), first[1] ** exponent
    return (scale.reshape(()), one) if scale.size == 1 else None


def degree(expr: Expr, name: str) -> float | None:
    """The k, if any, for which expr(s) = s**k * expr(1), where s is the positive scalar `name`."""
    if name not in expr.variables:
        return 0.0
    if expr.op == "variable":
        return 1.0
    found = [degree(arg, name) for arg in expr.args]
    parts = [part for part in found if part is not None]
    if len(parts) < len(found):
        return None
    if (exponent := 0.5 if expr.op == "cholesky" else _exponent(expr)) is not None:
        return parts[0] * exponent
    match expr.op:
        case "multiply" | "matmul":
            return parts[0] + parts[1]
        case "divide":
            return parts[0] - parts[1]
        case "solve_triangular":
            return parts[1] - parts[0]
        case "add" | "subtract" | "concatenate" | "negative" | "absolute" | "sum":
            return parts[0] if len(set(parts)) == 1 else None
    return parts[0] if expr.op in ir.REARRANGEMENTS else None
