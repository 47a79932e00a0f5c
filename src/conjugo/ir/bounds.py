"""What can be proved of every element of an expression, by interval arithmetic."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from conjugo.ir.expr import Expr, is_absent, is_fixed, remembered, walk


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


def _is_leaf(expr: Expr) -> bool:
    return is_fixed(expr) or expr.op == "scan"


def _of_node(expr: Expr, of_argument: Callable[[Expr], Bounds]) -> Bounds:
    if expr.op == "scan":
        return Bounds()
    if expr.op == "variable":
        return Bounds(expr.attr.low, expr.attr.high, expr.attr.integer)
    with np.errstate(all="ignore"):
        if is_fixed(expr):
            return _of_fixed(expr)
        return expr.operation.bounds(expr, *map(of_argument, expr.args))


@remembered(stop=_is_leaf)
def bounds(expr: Expr) -> Bounds:
    """A closed interval that holds every element that is not NaN, and whether all are whole numbers."""
    return _of_node(expr, bounds)


def bounds_given(expr: Expr, given: Mapping[Expr, Bounds]) -> Bounds:
    """The same, where some nodes are taken to have the `given` bounds."""
    known = dict(given)
    for part in walk([expr], stop=lambda part: part in given or _is_leaf(part)):
        if part not in given:
            known[part] = _of_node(part, known.__getitem__)
    return known[expr]
