"""The sine and cosine as vector code. Arguments too large for it go to the C library."""

import math

from conjugo.codegen.builder import Value
from conjugo.codegen.vector_math.elementary import ROUNDER
from conjugo.codegen.vector_math.polynomials import horner
from conjugo.codegen.vector_math.reflection import lane_by_lane

# Pi in parts (Cody and Waite 1980). All but the last have 30 bits, so their products below are exact.
_PI = (3.141592651605606, 1.9841871583270443e-09, 1.03403659577805e-18, 5.807711947958721e-28)
_LARGEST = 2.0**22
_TAYLOR = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 11)]  # to 1e-18 within a quarter turn


def _sine(x: Value, name: str, offset: float) -> Value:
    """sin(x + offset pi), as plus or minus the sine of its distance from a multiple of pi."""
    rounded = x.multiply_add(1 / math.pi, offset) + ROUNDER
    turns, r = rounded - ROUNDER - offset, x
    for part in _PI:
        r = turns.multiply_add(-part, r)
    square = r * r
    size = (r * square).multiply_add(horner(square, _TAYLOR), r)
    odd = (rounded.convert("bitcast", "i64") << 63).convert("bitcast", "double")
    slot = x.builder.variable(size.intrinsic("copysign", r) * x.like(1).intrinsic("copysign", odd))
    with x.builder.when((abs(x) > _LARGEST).any()):
        slot.store((abs(x) > _LARGEST).select(lane_by_lane(name, [x]), slot.load("double", x.width)))
    return slot.load("double", x.width)


def sin(x: Value) -> Value:
    return x.equals(0).select(x, _sine(x, "sin", 0.0))


def cos(x: Value) -> Value:
    return _sine(x, "cos", 0.5)
