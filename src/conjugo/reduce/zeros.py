"""Dropping products with data that are all 0, by which general programs switch parts of a model off."""

from conjugo import ir
from conjugo.ir import Expr
from conjugo.reduce.plan import Reduction


def _is_zero(expr: Expr) -> bool:
    if not ir.is_fixed(expr) or not expr.size or ir.is_absent(expr):
        return False
    return expr.value.flat[0] == 0 and not expr.value.any()


def _without_zero_products(outputs: list[Expr]) -> list[Expr]:
    built: dict[Expr, Expr] = {}
    for expr in ir.walk(outputs, stop=ir.is_fixed):
        args = [built.get(arg, arg) for arg in expr.args] if expr.variables else []
        if expr.op in ("multiply", "matmul") and any(map(_is_zero, args)):
            built[expr] = ir.zeros(expr.shape)
        elif args:
            built[expr] = ir.rebuild(expr, args)
    return [built.get(output, output) for output in outputs]


def drop_zero_products(work: Reduction) -> None:
    """What is left may be linear, or may leave a parameter out of the likelihood."""
    for term in work.structure.observations:
        new = dict(zip(term.inputs, _without_zero_products(list(term.inputs)), strict=True))
        if any(value is not old for old, value in new.items()):
            work.exchange([term], [term.map(new.__getitem__)], [], {})
