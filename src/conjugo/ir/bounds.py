"""What can be proved of every element of an expression, by interval arithmetic."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from conjugo.ir.elementwise import NUMPY_FUNCTIONS
from conjugo.ir.expr import Expr, is_absent, is_fixed, walk


class Bounds(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    integer: bool = False


REARRANGEMENTS = frozenset(
    {"reshape", "expand_dims", "transpose", "slice", "take", "broadcast_to", "broadcast_like"}
)
_INCREASING = {
    **dict.fromkeys(("exp", "expm1", "atan", "tanh", "softplus", "expit", "ndtr", "log_ndtr"), -math.inf),
    "sqrt": 0,
    "log": 0,
    "log1p": -1,
    "floor": -math.inf,
}


def _hull(ends: list[float], integer: bool = False) -> Bounds:
    if any(map(math.isnan, ends)):
        return Bounds(integer=integer)
    return Bounds(float(min(ends)), float(max(ends)), integer)


def _product(left: Bounds, right: Bounds) -> Bounds:
    ends = [a * b if a and b else 0.0 for a in left[:2] for b in right[:2]]
    return _hull(ends, left.integer and right.integer)


def _of_fixed(expr: Expr) -> Bounds:
    if is_absent(expr):
        return Bounds()
    values = expr.value
    if not values.size:
        return Bounds(0, 0, True)
    whole = all((part == np.floor(part)).all() for part in (values.flat[:64], values))  # most fail at once
    return _hull([values.min(), values.max()], whole)


def _of_operation(expr: Expr, parts: list[Bounds]) -> Bounds:
    first, last = parts[0], parts[-1]
    integer = all(part.integer for part in parts)
    match expr.op:
        case op if op in REARRANGEMENTS or op in ("max", "stop_gradient"):
            return first
        case op if op in _INCREASING:
            ends = [NUMPY_FUNCTIONS[op](np.float64(max(end, _INCREASING[op]))) for end in first[:2]]
            return _hull(ends, op == "floor")
        case "add":
            return _hull([first.low + last.low, first.high + last.high], integer)
        case "subtract":
            return _hull([first.low - last.high, first.high - last.low], integer)
        case "negative":
            return Bounds(-first.high, -first.low, integer)
        case "multiply" | "masked_multiply":
            return _product(first, last)
        case "divide" if last.low >= 0 and last.high > 0:
            return _product(first, Bounds(1 / last.high, 1 / last.low if last.low else math.inf))
        case "absolute" | "square":
            size = Bounds(max(first.low, -first.high, 0), max(-first.low, first.high), integer)
            return size if expr.op == "absolute" else _product(size, size)
        case "power" if first.low >= 0:
            return Bounds(0)
        case "maximum" | "minimum":
            pick = max if expr.op == "maximum" else min
            return Bounds(pick(first.low, last.low), pick(first.high, last.high), integer)
        case "less" | "less_equal" | "equal":
            return Bounds(0, 1, True)
        case "sin" | "cos":
            return Bounds(-1, 1)
        case "where" | "concatenate":
            options = parts[expr.op == "where" :]
            return _hull([end for part in options for end in part[:2]], all(part.integer for part in options))
        case "sum":
            count = expr.args[0].size // max(expr.size, 1)
            return _product(first, Bounds(count, count, True))
        case "cumsum" | "scatter_add":
            return _product(first, Bounds(0, expr.args[0].size, True))
        case "scan_output":
            step = expr.args[0].attr
            return bounds((*step.carries, *step.outputs)[expr.attr])
        case "matmul":
            count = expr.args[0].shape[-1]
            return _product(_product(first, last), Bounds(count, count, True))
    return Bounds()


def bounds(expr: Expr, given: Mapping[Expr, Bounds] | None = None) -> Bounds:
    """A closed interval that holds every element that is not NaN, and whether all are whole numbers.

    The nodes in `given` are taken to have those bounds.
    """
    known = dict(given or {})
    with np.errstate(all="ignore"):
        for current in walk([expr], stop=lambda part: is_fixed(part) or part in known or part.op == "scan"):
            if current in known:
                continue
            if current.op == "scan":
                known[current] = Bounds()
            elif is_fixed(current):
                known[current] = _of_fixed(current)
            elif current.op == "variable":
                known[current] = Bounds(current.attr.low, current.attr.high, current.attr.integer)
            else:
                known[current] = _of_operation(current, [known[arg] for arg in current.args])
    return known[expr]
