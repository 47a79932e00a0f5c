"""What can be proved of every element of an expression, by interval arithmetic."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from conjugo.ir.expr import Expr, is_absent, is_fixed, walk


class Bounds(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    integer: bool = False


def hull(ends: list[float], integer: bool = False) -> Bounds:
    if any(map(math.isnan, ends)):
        return Bounds(integer=integer)
    return Bounds(float(min(ends)), float(max(ends)), integer)


def interval_product(left: Bounds, right: Bounds) -> Bounds:
    ends = [a * b if a and b else 0.0 for a in left[:2] for b in right[:2]]
    return hull(ends, left.integer and right.integer)


def union(*parts: Bounds) -> Bounds:
    return hull([end for part in parts for end in part[:2]], all(part.integer for part in parts))


def sum_of(part: Bounds, fewest: int, most: int) -> Bounds:
    """Of a sum of between `fewest` and `most` elements."""
    return interval_product(part, Bounds(fewest, most, True))


def as_first(_expr: Expr, first: Bounds, *_others: Bounds) -> Bounds:
    return first


def _of_fixed(expr: Expr) -> Bounds:
    if is_absent(expr):
        return Bounds()
    values = expr.value
    if not values.size:
        return Bounds(0, 0, True)
    whole = all((part == np.floor(part)).all() for part in (values.flat[:64], values))  # most fail at once
    return hull([values.min(), values.max()], whole)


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
                known[current] = current.operation.bounds(current, *(known[arg] for arg in current.args))
    return known[expr]
