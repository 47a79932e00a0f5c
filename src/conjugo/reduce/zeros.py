"""Dropping products with data that are all 0, by which general programs switch parts of a model off."""

from conjugo import ir
from conjugo.ir import Expr
from conjugo.reduce.plan import Reduction


def _is_zero(expr: Expr) -> bool:
    if not ir.is_fixed(expr) or not expr.size or ir.is_absent(expr):
        return False
    return expr.value.flat[0] == 0 and not expr.value.any()


def _without_zero_product(expr: Expr, args: list[Expr]) -> Expr:
    vanishes = expr.op in ("multiply", "matmul") and any(map(_is_zero, args))
    return ir.zeros(expr.shape) if vanishes else ir.rebuild(expr, args)


def drop_zero_products(work: Reduction) -> None:
    """What is left may be linear, or may leave a parameter out of the likelihood."""
    observations = work.structure.observations
    old = [expr for term in observations for expr in term.inputs]
    new = dict(zip(old, ir.transform(old, _without_zero_product), strict=True))
    for term in observations:
        if any(new[expr] is not expr for expr in term.inputs):
            work.exchange([term], [term.map(new.__getitem__)], [], {})
