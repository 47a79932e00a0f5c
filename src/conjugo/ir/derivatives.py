"""Reverse-mode derivatives, from graph to graph."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from conjugo.ir import arrays, indexing
from conjugo.ir import elementwise as el
from conjugo.ir.expr import Expr, constant, walk
from conjugo.ir.linear_algebra import matrix_transpose, solve_triangular

_STEP = 2.0**-17  # near the cube root of the rounding error, where a central difference is best


def _central_difference(result: Expr, position: int) -> Expr:
    """For the derivatives in a shape parameter, which have no closed form."""
    at = result.args[position]
    step = _STEP * el.minimum(at, el.sqrt(at))
    above, below = (
        el.apply(result.op, *result.args[:position], moved, *result.args[position + 1 :])
        for moved in (at + step, at - step)
    )
    return el.where(el.equal(above, below), 0, (above - below) / (2 * step))


def _gamma_tail(result: Expr, position: int, shape: Expr, x: Expr) -> Expr:
    if position == 0:
        return _central_difference(result, 0)
    slope = el.exp(el.xlogy(shape - 1, x) - x - el.lgamma(shape) - result)
    return slope if result.op == "log_gamma_lower" else -slope


def _beta_tail(result: Expr, position: int, a: Expr, b: Expr, x: Expr, complement: Expr) -> Expr | None:
    if position < 2:
        return _central_difference(result, position)
    if position == 3:
        return None  # the complement is 1 - x, so x carries the whole derivative
    log_beta = el.lgamma(a) - el.log_rising(b, a)
    return el.exp(el.xlogy(a - 1, x) + el.xlogy(b - 1, complement) - log_beta - result)


# Each entry maps (result, position of an argument, *arguments) to the partial derivative.
_PARTIALS: dict[str, Callable[..., Expr | float | None]] = {
    **dict.fromkeys(("less", "less_equal", "equal", "floor", "stop_gradient"), lambda *_: None),
    "add": lambda *_: 1,
    "subtract": lambda _, position, *__: -1 if position else 1,
    "negative": lambda *_: -1,
    "multiply": lambda _, position, *args: args[1 - position],
    "masked_multiply": lambda _, position, *args: args[1 - position],
    "divide": lambda result, position, _, right: -(result * (1 / right)) if position else 1 / right,
    "power": lambda result, position, base, exponent: (
        el.xlogy(result, base) if position else el.masked_multiply(exponent, base ** (exponent - 1))
    ),
    "square": lambda _, __, x: 2 * x,
    "sqrt": lambda result, *_: 0.5 / result,
    "absolute": lambda _, __, x: el.sign(x),
    "exp": lambda result, *_: result,
    "expm1": lambda _, __, x: el.exp(x),
    "log": lambda _, __, x: 1 / x,
    "log1p": lambda _, __, x: 1 / (1 + x),
    "sin": lambda _, __, x: el.cos(x),
    "cos": lambda _, __, x: -el.sin(x),
    "atan": lambda _, __, x: 1 / (1 + x * x),
    "tanh": lambda _, __, x: 4 * el.expit(2 * x) * el.expit(-2 * x),
    "softplus": lambda _, __, x: el.expit(x),
    "expit": lambda result, _, x: result * el.expit(-x),
    "lgamma": lambda _, __, x: el.digamma(x),
    "digamma": lambda _, __, x: el.trigamma(x),
    "trigamma": lambda result, *_: _central_difference(result, 0),
    "ndtr": lambda _, __, x: el.exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi)),
    "log_ndtr": lambda _, __, x: el.mills(x),
    "mills": lambda result, _, x: -result * (x + result),
    "stirling_error": lambda _, __, x: el.where(
        x < 100, el.digamma(x) - el.log(x) + 0.5 / x, (-1 / 12 + (1 / 120 - x**-2 / 252) * x**-2) * x**-2
    ),
    "log_rising": lambda _, position, a, n: el.digamma(a + n) if position else el.digamma_difference(a, n),
    "digamma_difference": lambda _, position, a, n: el.trigamma(a + n) - (0 if position else el.trigamma(a)),
    "log_gamma_lower": _gamma_tail,
    "log_gamma_upper": _gamma_tail,
    "log_beta_lower": _beta_tail,
}

# After these an adjoint can be exactly 0 where the value is NaN or infinite, and must then stay 0.
_MASKING = frozenset({"where", "masked_multiply", "maximum", "minimum", "take", "slice", "max"})


def _elementwise(result: Expr, position: int, adjoint: Expr, masked: bool) -> Expr | None:
    first = result.args[0]
    if result.op in ("where", "maximum", "minimum"):
        if result.op == "where" and position == 0:
            return None
        condition = first if result.op == "where" else el.equal(result, first)
        chosen = position == int(result.op == "where")
        return el.where(condition, adjoint, 0) if chosen else el.where(condition, 0, adjoint)
    partial = _PARTIALS[result.op](result, position, *result.args)
    if partial is None:
        return None
    safe = not masked or isinstance(partial, int) or getattr(partial, "literal", None) is not None
    return adjoint * partial if safe else el.masked_multiply(adjoint, partial)


def _restore_axes(result: Expr, value: Expr) -> Expr:
    for axis in result.attr:
        value = arrays.expand_dims(value, axis)
    return value


def _max(result: Expr, _position: int, adjoint: Expr) -> Expr:
    peaks = el.equal(result.args[0], _restore_axes(result, result))
    return el.where(peaks, _restore_axes(result, adjoint / peaks.sum(result.attr)), 0)


def _slice(result: Expr, _position: int, adjoint: Expr) -> Expr:
    (axis, limits), shape = result.attr, result.args[0].shape
    return indexing.scatter_add(adjoint, [constant(np.arange(shape[axis])[slice(*limits)])], shape, axis)


def _concatenate(result: Expr, position: int, adjoint: Expr) -> Expr:
    start = sum(part.shape[result.attr] for part in result.args[:position])
    return indexing.sliced(adjoint, result.attr, (start, start + result.args[position].shape[result.attr]))


def _matmul(result: Expr, position: int, adjoint: Expr) -> Expr:
    left, right = result.args
    if right.ndim == 1:
        return adjoint @ left if position else adjoint[:, None] * right
    if left.ndim == 1:
        return left[:, None] * adjoint if position else right @ adjoint
    return matrix_transpose(left) @ adjoint if position else adjoint @ matrix_transpose(right)


def _cholesky(factor: Expr, _position: int, adjoint: Expr) -> Expr:
    """Murray (2016), "Differentiation of the Cholesky decomposition", on the lower triangle."""
    size = factor.shape[-1]
    half_lower = constant(np.tri(size) - 0.5 * np.eye(size))
    inner = (matrix_transpose(factor) @ adjoint) * half_lower
    inner = solve_triangular(factor, inner + matrix_transpose(inner), transpose=True)
    return solve_triangular(factor, matrix_transpose(inner), transpose=True) * half_lower


def _solve_triangular(result: Expr, position: int, adjoint: Expr) -> Expr:
    lower = result.args[0]
    back = solve_triangular(lower, adjoint, transpose=not result.attr)
    if position:
        return back
    product = result @ matrix_transpose(back) if result.attr else back @ matrix_transpose(result)
    return product * constant(-np.tri(lower.shape[-1]))


def _reshape(result: Expr, _position: int, adjoint: Expr) -> Expr:
    return adjoint.reshape(result.args[0].shape)


# Each entry takes the result, the position of an argument and the result's adjoint.
_STRUCTURAL: dict[str, Callable[[Expr, int, Expr], Expr | None]] = {
    "reshape": _reshape,
    "expand_dims": _reshape,
    "broadcast_to": lambda _, __, adjoint: adjoint,
    "broadcast_like": lambda _, position, adjoint: None if position else adjoint,
    "transpose": lambda result, _, adjoint: arrays.transpose(adjoint, np.argsort(result.attr).tolist()),
    "slice": _slice,
    "concatenate": _concatenate,
    "sum": lambda result, _, adjoint: arrays.broadcast_to(
        _restore_axes(result, adjoint) if result.shape else adjoint, result.args[0].shape
    ),
    "max": _max,
    "cumsum": lambda result, _, adjoint: arrays.cumsum(adjoint, result.attr[0], reverse=not result.attr[1]),
    "take": lambda result, position, adjoint: (
        None
        if position
        else indexing.scatter_add(adjoint, result.args[1:], result.args[0].shape, result.attr)
    ),
    "scatter_add": lambda result, position, adjoint: (
        None if position else indexing.gather(adjoint, result.args[1:], result.attr[0])
    ),
    "matmul": _matmul,
    "cholesky": _cholesky,
    "solve_triangular": _solve_triangular,
}


def _summed_to(adjoint: Expr, arg: Expr) -> Expr:
    """An adjoint summed over the axes along which `arg` was broadcast."""
    adjoint = adjoint.sum(tuple(range(adjoint.ndim - arg.ndim)))
    stretched = tuple(axis for axis, length in enumerate(arg.shape) if length != adjoint.shape[axis])
    return adjoint.sum(stretched, keepdims=True)


def pull_back(seeds: Sequence[tuple[Expr, Expr]], inputs: Sequence[Expr]) -> list[Expr]:
    """The gradient of sum(output * adjoint) in each variable of `inputs`, for (output, adjoint) pairs."""
    names = {expr.attr.name for expr in inputs}
    adjoints: dict[Expr, Expr] = {}
    masked: set[Expr] = set()
    for output, seed in seeds:
        adjoints[output] = adjoints[output] + seed if output in adjoints else seed
    for result in reversed(walk(list(adjoints), stop=lambda expr: names.isdisjoint(expr.variables))):
        if result not in adjoints:
            continue
        for position, arg in enumerate(result.args):
            if names.isdisjoint(arg.variables):
                continue
            if result.op in _STRUCTURAL:
                part = _STRUCTURAL[result.op](result, position, adjoints[result])
            else:
                part = _elementwise(result, position, adjoints[result], result in masked)
            if part is not None:
                part = _summed_to(part, arg)
                adjoints[arg] = adjoints[arg] + part if arg in adjoints else part
                if result in masked or result.op in _MASKING:
                    masked.add(arg)
    return [adjoints[expr] if expr in adjoints else arrays.zeros(expr.shape) for expr in inputs]


def gradient(output: Expr, inputs: Sequence[Expr]) -> list[Expr]:
    """The gradient of the sum of `output` in each variable of `inputs`."""
    return pull_back([(output.sum(), constant(1))], inputs)
