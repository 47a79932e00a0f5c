"""The gamma functions at negative arguments, from Gamma(x) Gamma(1 - x) = pi / sin(pi x)."""

import math
from collections.abc import Callable, Sequence

from conjugo.codegen.builder import Value
from conjugo.codegen.vector_math import gamma
from conjugo.codegen.vector_math.elementary import log


def lane_by_lane(function: str, arguments: Sequence[Value]) -> Value:
    """Call a scalar C function on each lane."""
    builder, lanes = arguments[0].builder, range(arguments[0].width)
    return builder.pack([builder.call(function, [x.lane(k) for x in arguments], "double") for k in lanes])


def _reflected(
    x: Value, positive: Callable[[Value], Value], reflect: Callable[[Value, Value], Value]
) -> Value:
    """`reflect` is given the function at 1 - x, and x less the nearest whole number."""
    negative = x < 0
    value = positive(negative.select(1 - x, x))
    result = x.builder.variable(value)
    with x.builder.when(negative.any()):
        offset = x - lane_by_lane("rint", [x])
        result.store(negative.select(reflect(value, offset), value))
    return result.load("double", x.width)


def lgamma(x: Value) -> Value:
    def reflect(mirror: Value, offset: Value) -> Value:
        # sin(pi d) / pi is d for tiny d, where pi d would lose digits as a denormal.
        sine = (abs(offset) < 1e-10).select(offset, lane_by_lane("sin", [offset * math.pi]) / math.pi)
        return (x <= -(2.0**52)).select(math.inf, -log(abs(sine)) - mirror)

    return _reflected(x, gamma.lgamma, reflect)


def digamma(x: Value) -> Value:
    def reflect(mirror: Value, offset: Value) -> Value:
        return offset.equals(0).select(math.nan, mirror - math.pi / lane_by_lane("tan", [offset * math.pi]))

    return _reflected(x, gamma.digamma, reflect)


def trigamma(x: Value) -> Value:
    def reflect(mirror: Value, offset: Value) -> Value:
        cosecant = math.pi / lane_by_lane("sin", [offset * math.pi])
        return cosecant * cosecant - mirror

    return _reflected(x, gamma.trigamma, reflect)
