"""The standard normal distribution function and its relatives, as branch-free vector code."""

import math

from conjugo.codegen.builder import Value
from conjugo.codegen.vector_math.coefficients import NORMAL_TAIL
from conjugo.codegen.vector_math.elementary import at_most, exp_negative, log_normal
from conjugo.codegen.vector_math.polynomials import fraction

# From here on, mills(-t) rounds to t and log_ndtr(-t) to -t^2 / 2.
_FAR = 1e10


def _tail(x: Value) -> tuple[Value, Value, Value]:
    """Phi(-|x|) as bell * numerator / denominator, where bell = exp(-x^2 / 2)."""
    t = at_most(abs(x), _FAR)
    square = t * t
    bell = exp_negative(square * -0.5)
    # exp magnifies the rounding of t^2. A 26-bit head, whose square is exact, recovers what was lost.
    head = (t.convert("bitcast", "i64") & -(2**27)).convert("bitcast", "double")
    lost = (t - head).multiply_add(t + head, head.multiply_add(head, -square))
    bell = (lost * -0.5).multiply_add(bell, bell)
    return bell, *fraction(t, NORMAL_TAIL)


def ndtr(x: Value) -> Value:
    bell, numerator, denominator = _tail(x)
    tail = bell * (numerator / denominator)
    return (x < 0).select(tail, 1 - tail)


def log_ndtr(x: Value) -> Value:
    bell, numerator, denominator = _tail(x)
    scaled = numerator / denominator
    tail = bell * scaled
    body, left = 1 - tail, x < 0
    # On the right, what 1 - tail rounded away is added back. A NaN passes through this term too.
    rest = left.select(x * -0.5 * x, (1 - body) - tail)
    return log_normal(left.select(scaled, body), rest)


def mills(x: Value) -> Value:
    bell, numerator, denominator = _tail(x)
    left = x < 0
    above = denominator * (1 / math.sqrt(2 * math.pi)) * left.select(1, bell)
    below = left.select(numerator, (-bell).multiply_add(numerator, denominator))
    return (x < -_FAR).select(-x, above / below)
