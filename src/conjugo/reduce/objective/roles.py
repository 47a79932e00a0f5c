"""The range of a parameter, found by undoing the functions between it and the arguments that it fills."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from conjugo import ir
from conjugo.distributions import Interval, Simplex, Support, domains
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model import Observation, Parameter

Range = tuple[float, float]

REAL, POSITIVE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)

_RANGES = {
    **dict.fromkeys((domains.POSITIVE, domains.NON_NEGATIVE), POSITIVE),
    **dict.fromkeys(
        (domains.PROBABILITY, domains.POSITIVE_PROBABILITY, domains.FRACTION, domains.SIMPLEX), UNIT
    ),
}
# Increasing functions: the lowest result, and the inverse.
_INVERSES = {
    "exp": (0, np.log),
    "expm1": (-1, np.log1p),
    "log": (-math.inf, np.exp),
    "log1p": (-math.inf, np.expm1),
    "sqrt": (0, np.square),
}


def positions(expr: Expr, name: str) -> np.ndarray | None:
    """For each element, the one element of a parameter that it depends on; None if there may be several."""
    found: dict[Expr, np.ndarray] = {}
    for node in ir.walk([expr], stop=lambda node: name not in node.variables):
        if name not in node.variables:
            continue
        if node.op == "variable":
            if node.size == 1:
                return np.broadcast_to(0.0, expr.shape)
            found[node] = np.arange(node.size, dtype=float).reshape(node.shape)
        elif node.operation.core_ndim == 0:
            first, *others = (np.broadcast_to(found[arg], node.shape) for arg in node.args if arg in found)
            if not all(np.array_equal(first, other) for other in others):
                return None
            found[node] = first
        elif node.operation.rearranges and all(map(ir.is_fixed, node.args[1:])):
            found[node] = ir.rebuild(node, [ir.constant(found[node.args[0]]), *node.args[1:]]).value
        else:
            return None
    return found[expr]


def unwrapped(expr: Expr) -> Expr:
    while expr.operation.rearranges:
        expr = expr.args[0]
    return expr


def _throughout(ends: Sequence[np.ndarray]) -> Range:
    """The range that suits every element, from the two ends of each element's own."""
    low, high = np.minimum(*ends), np.maximum(*ends)
    return float(np.fmax.reduce(low, None, initial=-math.inf)), float(
        np.fmin.reduce(high, None, initial=math.inf)
    )


def _with_known(op: str, position: int, known: ir.Array, limits: Range) -> Range:
    """The range of one operand, given the other's values and the range of the result."""
    known = known if op in ("add", "subtract") else known[known != 0]
    match op, position:
        case "add", _:
            return _throughout([end - known for end in limits])
        case "subtract", _:
            return _throughout([known - end if position else known + end for end in limits])
        case ("multiply", _) | ("divide", 0):
            return _throughout([end * known if op == "divide" else end / known for end in limits])
        case "divide", 1 if limits[0] >= 0:
            return _throughout([known / (end + 0.0) for end in limits])
        case "power", 0 if limits != REAL or (known % 1).any():
            return _throughout([np.float64(max(end, 0.0)) ** (1 / known) for end in limits])
    return REAL


def _is_component(expr: Expr) -> bool:
    return unwrapped(expr).op in ("variable", "square") or ir.bounds(expr).low >= 0


def _operand_range(expr: Expr, position: int, limits: Range) -> Range:
    if expr.op in _INVERSES:
        lowest, inverse = _INVERSES[expr.op]
        return float(inverse(max(limits[0], lowest))), float(inverse(max(limits[1], lowest)))
    if expr.operation.rearranges or expr.op == "concatenate" or (expr.op == "where" and position):
        return limits
    if expr.op == "negative":
        return -limits[1], -limits[0]
    if expr.op in ("square", "absolute") and limits != REAL:
        power = 0.5 if expr.op == "square" else 1
        return max(limits[0], 0.0) ** power, max(limits[1], 0.0) ** power
    if expr.op == "add" and limits == POSITIVE and all(map(_is_component, expr.args)):
        return POSITIVE  # a signal over a background, or one variance among several
    if len(expr.args) == 2 and ir.is_fixed(expr.args[1 - position]):
        return _with_known(expr.op, position, np.atleast_1d(expr.args[1 - position].value), limits)
    if expr.op in ("multiply", "divide") and limits[0] >= 0:
        return POSITIVE if _is_component(expr.args[1 - position]) or expr.op == "divide" else REAL
    return REAL


def _uses(argument: Expr, limits: Range, name: str) -> Iterator[Range]:
    """The range that each path from an argument down to the parameter asks of it."""
    pending, seen = [(argument, limits)], set()
    while pending:
        expr, limits = pending.pop()
        key = (id(expr), limits)
        if name in expr.variables and key not in seen:
            seen.add(key)
            if expr.op == "variable":
                yield limits
            pending += [
                (arg, _operand_range(expr, position, limits))
                for position, arg in enumerate(expr.args)
                if name in arg.variables
            ]


def role_support(parameter: Parameter, observations: Sequence[Observation]) -> Support:
    """The values that the likelihood allows, within the limits that the prior was given."""
    name, size = parameter.name, parameter.symbol.size
    lows, highs = np.full(size, parameter.symbol.attr.low), np.full(size, parameter.symbol.attr.high)
    used = np.zeros(size, dtype=bool)
    for distribution in (observation.distribution for observation in observations):
        for key, argument in distribution.arguments.items():
            if name not in argument.variables:
                continue
            if distribution.domains[key] is domains.SIMPLEX and unwrapped(argument).op == "variable":
                return _simplex(parameter, argument)
            places = positions(argument, name)
            touched = slice(None) if places is None else places.astype(np.int64)
            used[touched] = True
            with np.errstate(all="ignore"):
                for low, high in _uses(argument, _RANGES.get(distribution.domains[key], REAL), name):
                    lows[touched], highs[touched] = lows[touched].clip(low), highs[touched].clip(None, high)
    low, high = lows[used].max() + 0.0, highs[used].min() + 0.0
    if (lows[used] != low).any() or (highs[used] != high).any():
        raise ConjugoError(
            f"The elements of {name} play roles with different ranges, so {parameter.distribution!r} cannot "
            "give them one support. Declare a parameter for each role."
        )
    if not low < high:
        raise ConjugoError(
            f"No value of {name} suits both {parameter.distribution!r} and the likelihood. Check the limits, "
            "and the signs of what it is multiplied by."
        )
    return Interval(float(low), float(high))


def _simplex(parameter: Parameter, argument: Expr) -> Simplex:
    places, length = positions(argument, parameter.name), argument.shape[-1]
    whole = places is None or (places % length == np.arange(length)).all()
    if (
        parameter.shape[-1:] != (length,)
        or not whole
        or parameter.distribution.arguments
        or parameter.ordered
    ):
        raise ConjugoError(
            f"{parameter.name} is used as probabilities that sum to 1. For "
            f"{parameter.distribution.family}(), put the categories on its last axis, use them all, and give "
            "no limits or order."
        )
    return Simplex()
