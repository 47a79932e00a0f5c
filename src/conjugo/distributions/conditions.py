"""Conditions on expressions: joining them, and leaving out those that can be proved."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from conjugo import ir
from conjugo.ir import Expr

# How far a sum of probabilities may be from 1, or a matrix from symmetry. Single precision passes.
TOLERANCE = 1e-6


def all_of(conditions: Iterable[Expr]) -> Expr:
    """1 where every condition holds. Each must be 0 or 1."""
    return functools.reduce(ir.multiply, conditions, ir.constant(1))


def throughout(condition: Expr, axes: int) -> Expr:
    """1 where the condition holds along all of its last `axes` axes."""
    return ir.equal(ir.sum(1 - condition, tuple(range(-axes, 0))), 0) if axes else condition


@ir.remembered(stop=ir.is_fixed)
def may_be_infinite(expr: Expr) -> bool:
    """Whether an infinity was written into the expression, as in a limit that is absent for some rows."""
    return bool(np.isinf(expr.value).any()) if ir.is_fixed(expr) else any(map(may_be_infinite, expr.args))


def proved(condition: Expr) -> bool:
    """Whether a condition always holds. A continuous unknown is taken never to sit on its own bound."""
    if ir.is_fixed(condition):
        return bool(condition.value.all())
    if condition.op == "equal" and condition.args[1] is ir.floor(condition.args[0]):
        return ir.bounds(condition.args[0]).integer
    if condition.op not in ("less", "less_equal"):
        return False
    left, right = map(ir.bounds, condition.args)
    if condition.op == "less_equal" or left.high != right.low:
        return left.high <= right.low
    unknown = [arg for arg in condition.args if arg.variables]
    if math.isinf(left.high):
        return not any(map(may_be_infinite, unknown))
    return not any(ir.bounds(arg).integer for arg in unknown)


def unproved(conditions: Iterable[Expr], axes: int = 0) -> list[Expr]:
    """The conditions that need testing, each reduced over its last `axes` axes."""
    return [throughout(condition, axes) for condition in conditions if not proved(condition)]


def guarded(value: Expr, conditions: list[Expr], otherwise: float = -math.inf) -> Expr:
    return ir.where(all_of(dict.fromkeys(conditions)), value, otherwise) if conditions else value


def is_symmetric(matrix: Expr) -> Expr:
    spread = ir.sqrt(abs(ir.diagonal(matrix)))
    allowed = TOLERANCE * spread[..., :, None] * spread[..., None, :]
    return throughout(abs(matrix - ir.matrix_transpose(matrix)) <= allowed, 2)


def is_covariance(matrix: Expr) -> Expr:
    if matrix.op == "matmul" and matrix.attr == "gram":
        return throughout(ir.diagonal(matrix.args[0]) > 0, 1)
    return is_symmetric(matrix) * throughout(ir.diagonal(ir.cholesky(matrix)) > 0, 1)


def columns(vectors: Expr) -> list[Expr]:
    """The elements along the last axis. A stack gives back what went into it."""
    stacked = vectors.op == "concatenate" and vectors.attr == vectors.ndim - 1
    if stacked and all(part.op == "expand_dims" and part.attr == vectors.attr for part in vectors.args):
        return [part.args[0] for part in vectors.args]
    return [vectors[..., at] for at in range(vectors.shape[-1])]
