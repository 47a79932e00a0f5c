"""The pieces from which a family writes the expected Fisher information of one observation.

It is a quadratic form in coordinates that are functions of the family's terms. Logarithms and logits are used
where they keep the weights from overflowing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from conjugo import ir
from conjugo.ir import Expr


class Entry(NamedTuple):
    """Adds weight * d(first) * d(second) to the form. `axes` counts event axes, which are summed over."""

    first: Expr
    second: Expr
    weight: Any
    axes: int = 0


def diagonal(coordinate: Expr, weight: Any, axes: int = 0) -> list[Entry]:
    return [Entry(coordinate, coordinate, weight, axes)]


def pair(first: Expr, second: Expr, weights: tuple[Any, Any], cross: Any) -> list[Entry]:
    mixed = [Entry(first, second, cross), Entry(second, first, cross)]
    return diagonal(first, weights[0]) + diagonal(second, weights[1]) + mixed


def location_scale(location: float, spread: float) -> Callable[..., list[Entry]]:
    """The hook of a symmetric family, from the information in its location and its scale at scale 1."""
    return lambda _, loc, scale: diagonal(loc, location / scale**2) + diagonal(ir.log(scale), spread)


def scale_only(spread: float) -> Callable[..., list[Entry]]:
    """The hook of a family whose one term is a scale or a rate, from the information in its logarithm."""
    return lambda _, scale: diagonal(ir.log(scale), spread)


def _reciprocal(value: Expr) -> Expr:
    """A row whose rate or probability is fixed at 0, as by an exposure of 0, says nothing."""
    return ir.where(ir.equal(value, 0), 0, 1 / value)


def of_chance(p: Expr, trials: Any = 1) -> list[Entry]:
    """trials * d(p)^2 / (p (1 - p))."""
    if p.op == "expit":
        return diagonal(p.args[0], trials * (p * (1 - p)))
    if p.op == "ndtr":
        return diagonal(p.args[0], trials * (ir.mills(p.args[0]) * ir.mills(-p.args[0])))
    return diagonal(p, trials * _reciprocal(p * (1 - p)))


def of_rate(rate: Expr, factor: Any = 1, axes: int = 0) -> list[Entry]:
    """factor * d(rate)^2 / rate."""
    if rate.op == "exp":
        return diagonal(rate.args[0], factor * rate, axes)
    return diagonal(rate, factor * _reciprocal(rate), axes)
