"""The operations that a file may name. Each is rebuilt by the constructor that checks shapes and indices."""

from collections.abc import Callable
from functools import partial
from typing import Any

from conjugo import ir
from conjugo.ir import Expr, markov
from conjugo.ir.indexing import sliced
from conjugo.ir.recurrence import scan_output
from conjugo.storage.fields import flag, require, whole

# These names, and the meaning of each attribute, are part of the format: add to them, but change none.
ARITIES = {
    **dict.fromkeys(("negative", "square", "absolute", "sqrt", "floor", "exp", "expm1", "log", "log1p"), 1),
    **dict.fromkeys(("sin", "cos", "atan", "tanh", "softplus", "expit", "ndtr", "log_ndtr", "mills"), 1),
    **dict.fromkeys(("lgamma", "digamma", "trigamma", "stirling_error", "stop_gradient"), 1),
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "power", "maximum", "minimum"), 2),
    **dict.fromkeys(("less", "less_equal", "equal", "masked_multiply"), 2),
    **dict.fromkeys(("log_rising", "digamma_difference", "log_gamma_lower", "log_gamma_upper"), 2),
    "where": 3,
    "log_beta_lower": 4,
}


def _lengths(values: Any, least: int = 0) -> ir.Shape:
    return tuple(whole(value, least) for value in values)


def _elementwise(op: str, _attr: None, *args: Expr) -> Expr:
    require(len(args) == ARITIES[op], f"{ARITIES[op]} arguments for {op}")
    return ir.apply(op, *args)


def _slice(attr: Any, value: Expr) -> Expr:
    axis, (start, stop, step) = attr
    limits = tuple(None if limit is None else whole(limit, -(2**63), 2**63) for limit in (start, stop, step))
    return sliced(value, whole(axis, 0, value.ndim - 1), limits)


def _take(axis: Any, value: Expr, first: Expr, *others: Expr) -> Expr:
    return ir.gather(value, [first, *others], whole(axis))


def _scatter_add(attr: Any, values: Expr, first: Expr, *others: Expr) -> Expr:
    return ir.scatter_add(values, [first, *others], _lengths(attr[1]), whole(attr[0]))


def _matmul(mark: Any, left: Expr, right: Expr) -> Expr:
    if mark is None:
        return ir.matmul(left, right)
    require(mark == "gram" and left.ndim >= 2 and left.shape[-1] == left.shape[-2], "a square factor")
    return ir.gram(left)


def _markov(op: str, _attr: None, initial: Expr, transition: Expr, emission: Expr) -> Expr:
    require(min(transition.ndim, emission.ndim) >= 2 and initial.shape[-1], "the arrays of a Markov chain")
    return markov.operation(op, initial, transition, emission)


BUILDERS: dict[str, Callable[..., Expr]] = {
    **{op: partial(_elementwise, op) for op in ARITIES},
    "reshape": lambda shape, value: ir.reshape(value, _lengths(shape, -1)),
    "expand_dims": lambda axis, value: ir.expand_dims(value, whole(axis)),
    "broadcast_to": lambda shape, value: ir.broadcast_to(value, _lengths(shape)),
    "broadcast_like": lambda _, *values: ir.broadcast_like(*values),
    "transpose": lambda axes, value: ir.transpose(value, _lengths(axes)),
    "slice": _slice,
    "concatenate": lambda axis, *values: ir.concatenate(values, whole(axis)),
    "sum": lambda axes, value: ir.sum(value, _lengths(axes)),
    "max": lambda axes, value: ir.max(value, _lengths(axes)),
    "cumsum": lambda attr, value: ir.cumsum(value, whole(attr[0]), reverse=flag(attr[1])),
    "take": _take,
    "scatter_add": _scatter_add,
    "matmul": _matmul,
    "cholesky": lambda _, matrix: ir.cholesky(matrix),
    "solve_triangular": lambda attr, lower, right: ir.solve_triangular(lower, right, transpose=flag(attr)),
    "scan_output": lambda position, loop: scan_output(loop, whole(position)),
    **{op: partial(_markov, op) for op in ("markov_likelihood", "markov_counts", "markov_states")},
}
