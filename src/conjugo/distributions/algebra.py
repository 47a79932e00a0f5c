"""Pieces of log densities, written for few transcendental calls per row."""

import math
from collections.abc import Callable

import numpy as np

from conjugo import ir
from conjugo.ir import Expr

LOG_TWO = math.log(2)
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_NODES = 32


def is_gathered(value: Expr) -> bool:
    """Whether it repeats the elements of a smaller array, as alpha[county] does."""
    return value.op == "take" and value.args[0].size <= value.size


def per_group(function: Callable[[Expr], Expr], value: Expr) -> Expr:
    """An elementwise function, applied before a gather so that it runs once per group."""
    if is_gathered(value):
        return ir.rebuild(value, [per_group(function, value.args[0]), *value.args[1:]])
    return function(value)


def _has_cheap_log(value: Expr) -> bool:
    if value.op in ("multiply", "divide"):
        return all(map(_has_cheap_log, value.args))
    return value.op == "exp" or is_gathered(value) or ir.is_fixed(value) or not value.shape


def log(value: Expr) -> Expr:
    """The logarithm, taken factor by factor where that spares a call per row, as in exposure * exp(eta)."""
    if value.op == "sqrt":
        return 0.5 * log(value.args[0])
    splits = value.op in ("multiply", "divide") and value.variables and _has_cheap_log(value)
    if splits and all(ir.bounds(factor).low >= 0 for factor in value.args):
        left, right = map(log, value.args)
        return left + right if value.op == "multiply" else left - right
    if is_gathered(value):
        return per_group(log, value)
    return ir.constant(0) if value.literal == 1 else ir.log(value)


def times(weight: Expr | float, logarithm: Expr) -> Expr:
    """weight * logarithm, which is 0 where the weight is, even at the logarithm of 0."""
    return ir.masked_multiply(weight, logarithm)


def lgamma(value: Expr) -> Expr:
    return per_group(ir.lgamma, value)


def log_beta(a: Expr, b: Expr) -> Expr:
    return lgamma(a) + lgamma(b) - ir.lgamma(a + b)


def log_choose(n: Expr, k: Expr) -> Expr:
    fewer = ir.minimum(k, n - k)
    return ir.log_rising(n - fewer + 1, fewer) - ir.lgamma(fewer + 1)


def rescaled(standard: Expr, scale: Expr, event_ndim: int) -> Expr:
    """A standard variable times its scale, which for a vector is a Cholesky factor."""
    if not event_ndim:
        return scale * standard
    factor = ir.fold(scale * np.tri(scale.shape[-1]))
    return standard @ factor.T if factor.ndim == 2 else (factor @ standard[..., None])[..., 0]


def standardised(gap: Expr, scale: Expr, event_ndim: int) -> Expr:
    """The inverse of `rescaled`."""
    return ir.solve_triangular(scale, gap[..., None])[..., 0] if event_ndim else gap / scale


def pick(table: Expr, category: Expr) -> Expr:
    """The entry of each row of `table` at `category`. A category out of range gives some other entry."""
    size, known = table.shape[-1], ir.bounds(category)
    if not (known.integer and known.low >= 0 and known.high < size):
        category = ir.clip(ir.floor(ir.where(category >= 0, category, 0)), 0, size - 1)
    if table.op == "take" and table.attr == 0 and len(table.args) == table.args[0].ndim:
        return ir.gather(table.args[0], [*table.args[1:], category])
    batch = table.shape[:-1]
    if batch and ir.broadcasts_to(category.shape, batch):  # no row numbers, so the rows can be replaced
        return ir.where(ir.equal(category[..., None], ir.constant(np.arange(size))), table, 0).sum(-1)
    return ir.gather(table, [*map(ir.constant, np.indices(batch, sparse=True)), category])


def pad(vector: Expr, first: float | None = None, last: float | None = None) -> Expr:
    """A vector with a number put before or after it along the last axis."""
    column = vector.sum(-1, keepdims=True) if vector.ndim > 1 else ir.zeros((1,))
    before, after = (
        [] if end is None else [ir.broadcast_like(ir.constant(end), column)] for end in (first, last)
    )
    return ir.concatenate([*before, vector, *after], -1)


def log_average(log_integrand: Callable[[Expr], Expr], low: Expr, high: Expr) -> Expr:
    """Of a smooth function over a range, by Gauss-Legendre. It is given the points on a new last axis."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    points = low[..., None] + (high - low)[..., None] * ((nodes + 1) / 2)
    return ir.logsumexp(log_integrand(points) + np.log(weights / 2), -1)
