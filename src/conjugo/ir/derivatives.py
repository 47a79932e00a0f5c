"""Reverse-mode derivatives, from graph to graph."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from conjugo.ir import arrays, indexing, loops, markov
from conjugo.ir import elementwise as el
from conjugo.ir.expr import Expr, constant, variable, walk
from conjugo.ir.linear_algebra import matrix_transpose, solve_triangular
from conjugo.ir.recurrence import loop_variable, scan_output
from conjugo.ir.rewriting import replace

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
_MASKING = frozenset(
    {"where", "masked_multiply", "maximum", "minimum", "take", "slice", "max", "scan", *markov.OPERATIONS}
)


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


def _markov_likelihood(result: Expr, position: int, adjoint: Expr) -> Expr:
    expected = markov.operation("markov_counts" if position == 1 else "markov_states", *result.args)
    part = el.masked_multiply(adjoint[..., None, None] if adjoint.shape else adjoint, expected)
    return part if position else part[..., :1, :].sum(-2)


def _markov_expectation(result: Expr, position: int, adjoint: Expr) -> Expr:
    """These are first derivatives of the likelihood, so theirs are its second."""
    logs = [variable(None, shape) for shape in markov.Layout.of(*result.args).arguments]
    slopes = gradient(markov.likelihood_by_scan(*logs), [logs[markov.OPERATIONS.index(result.op)]])
    second = pull_back([(slopes[0], adjoint)], [logs[position]])
    whole = {log: arrays.broadcast_to(arg, log.shape) for log, arg in zip(logs, result.args, strict=True)}
    return replace(second, whole)[0]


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
    "markov_likelihood": _markov_likelihood,
    "markov_counts": _markov_expectation,
    "markov_states": _markov_expectation,
}


def _summed_to(adjoint: Expr, arg: Expr) -> Expr:
    """An adjoint summed over the axes along which `arg` was broadcast."""
    adjoint = adjoint.sum(tuple(range(adjoint.ndim - arg.ndim)))
    stretched = tuple(axis for axis, length in enumerate(arg.shape) if length != adjoint.shape[axis])
    return adjoint.sum(stretched, keepdims=True)


def _moving(loop: Expr, names: set[str]) -> set[Expr]:
    """The variables of a scan's step that depend on any of `names`."""
    step = loop.attr
    moving = {symbol for symbol, arg in zip(step.variables, loop.args, strict=True) if names & arg.variables}
    for _ in step.carries:
        reached = {symbol.attr.name for symbol in moving}
        moving |= {
            c for c, after in zip(step.carries, step.following, strict=True) if reached & after.variables
        }
    return moving


def _scan(loop: Expr, adjoints: Mapping[Expr, Expr], names: set[str]) -> Iterator[tuple[Expr, Expr]]:
    """A scan the other way, carrying the carries' adjoints and a running total for each captured value."""
    step, moving, count = loop.attr, _moving(loop, names), len(loop.attr.carries)
    parts = [scan_output(loop, position) for position in range(len(step.results))]
    carries, items, seeds = {}, {}, []
    for position, (result, part) in enumerate(zip(step.results, parts, strict=True)):
        seed = loop_variable("adjoint", result.shape)
        if position < count and step.carries[position] in moving:
            carries[seed] = adjoints[part] if part in adjoints else arrays.zeros(part.shape)
        elif position >= count and part in adjoints:
            items[seed] = adjoints[part]
        else:
            continue
        seeds.append((result, seed))
    carried, stacked, totalled = ([s for s in group if s in moving] for group in step.split(step.variables))
    inputs = [*carried, *totalled, *stacked]
    slopes = dict(zip(inputs, pull_back(seeds, inputs, masked_seeds=True), strict=True))
    for symbol in totalled:
        total = loop_variable("adjoint", symbol.shape)
        carries[total], slopes[symbol] = arrays.zeros(symbol.shape), total + slopes[symbol]
    args = dict(zip(step.variables, loop.args, strict=True))
    histories = dict(zip(step.carries, parts[count:], strict=False))
    rows = {symbol: loops.reopened(symbol, symbol.shape) for symbol in (*step.carries, *step.items)}
    items |= {row: (args | histories)[symbol] for symbol, row in rows.items()}
    body, kept = replace(list(slopes.values()), args | rows), len(carries)
    back = loops.close(carries, items, body[:kept], body[kept:], step.length, not step.reverse)
    for position, symbol in enumerate(inputs):
        if names & args[symbol].variables:
            yield args[symbol], scan_output(back, position if position < kept else position + kept)


def _contributions(result: Expr, adjoint: Expr, names: set[str], masked: bool) -> Iterator[tuple[Expr, Expr]]:
    for position, arg in enumerate(result.args):
        if names.isdisjoint(arg.variables):
            continue
        if result.op in _STRUCTURAL:
            part = _STRUCTURAL[result.op](result, position, adjoint)
        else:
            part = _elementwise(result, position, adjoint, masked)
        if part is not None:
            yield arg, _summed_to(part, arg)


def pull_back(
    seeds: Sequence[tuple[Expr, Expr]], inputs: Sequence[Expr], *, masked_seeds: bool = False
) -> list[Expr]:
    """The gradient of sum(output * adjoint) in each variable of `inputs`, for (output, adjoint) pairs.

    With `masked_seeds`, an output counts for nothing where its adjoint is 0, even if it is not finite.
    """
    names = {expr.attr.name for expr in inputs}
    adjoints: dict[Expr, Expr] = {}
    masked = {output for output, _ in seeds if masked_seeds}
    for output, seed in seeds:
        adjoints[output] = adjoints[output] + seed if output in adjoints else seed
    for result in reversed(walk(list(adjoints), stop=lambda expr: names.isdisjoint(expr.variables))):
        if result not in adjoints or names.isdisjoint(result.variables):
            continue
        if result.op == "scan_output":
            adjoints[result.args[0]] = constant(0)  # the scan collects its outputs' adjoints in its turn
            continue
        if result.op == "scan":
            parts = _scan(result, adjoints, names)
        else:
            parts = _contributions(result, adjoints[result], names, result in masked)
        for arg, part in parts:
            adjoints[arg] = adjoints[arg] + part if arg in adjoints else part
            if result in masked or result.op in _MASKING:
                masked.add(arg)
    return [adjoints[expr] if expr in adjoints else arrays.zeros(expr.shape) for expr in inputs]


def gradient(output: Expr, inputs: Sequence[Expr]) -> list[Expr]:
    """The gradient of the sum of `output` in each variable of `inputs`."""
    return pull_back([(output.sum(), constant(1))], inputs)
