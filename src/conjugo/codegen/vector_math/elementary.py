"""Exponentials and logarithms as branch-free vector code."""

import math
import struct
import sys

from conjugo.codegen.builder import Value
from conjugo.codegen.vector_math.coefficients import EXP, LOG, LOG1P_UNIT
from conjugo.codegen.vector_math.polynomials import estrin, fraction

# Adding this rounds a double to a whole number, which then stands in the low bits.
ROUNDER = 1.5 * 2**52
# The first part has 32 bits, so its product with an exponent is exact even without fused multiply-add.
_LOG_TWO_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LOG_TWO_LOW = 1.9082149292705877e-10
_EXPONENT_BIAS = 1023
# Enough to lift every denormal into the normal range.
_LIFT = 54


def _bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def _whole(x: Value) -> Value:
    return x.convert("bitcast", "i64")


def _real(bits: Value) -> Value:
    return bits.convert("bitcast", "double")


def at_least(x: Value, bound: float) -> Value:
    """max(x, bound), keeping a NaN."""
    return (x < bound).select(bound, x)


def at_most(x: Value, bound: float) -> Value:
    """min(x, bound), keeping a NaN."""
    return (x > bound).select(bound, x)


def _reduce(x: Value, bias: int) -> tuple[Value, Value]:
    """Split x into k log 2 + r. Gives r, and an integer whose low bits are k + bias."""
    rounded = x.multiply_add(1 / math.log(2), ROUNDER + bias)
    k = rounded - (ROUNDER + bias)
    return k.multiply_add(-_LOG_TWO_LOW, k.multiply_add(-_LOG_TWO_HIGH, x)), _whole(rounded)


def _expm1_reduced(r: Value) -> Value:
    square = r * r
    return square.multiply_add(estrin(r, square, EXP), r)


def exp_negative(x: Value) -> Value:
    """exp(x) for x <= 0."""
    r, exponent = _reduce(at_least(x, -746), _EXPONENT_BIAS + _LIFT)
    # 2^k is lifted and the polynomial lowered, so a denormal result costs no extra instruction.
    lowered = [math.ldexp(coefficient, -_LIFT) for coefficient in (1, 1, *EXP)]
    return estrin(r, r * r, lowered) * _real(exponent << 52)


def exp(x: Value) -> Value:
    r, exponent = _reduce(at_most(at_least(x, -746), 710), 2 * _EXPONENT_BIAS)
    half = exponent >> 1  # 2^k in two factors, neither of which overflows or underflows
    first, second = _real(half << 52), _real((exponent - half) << 52)
    return _expm1_reduced(r).multiply_add(first, first) * second


def expm1(x: Value) -> Value:
    r, exponent = _reduce(at_most(at_least(x, -40), 710), _EXPONENT_BIAS - 1)
    half_scale = _real(exponent << 52)  # 2^k itself overflows just before the result does
    half = _expm1_reduced(r).multiply_add(half_scale, half_scale - 0.5)
    return (abs(x) < 1e-17).select(x, half + half)


def tanh(x: Value) -> Value:
    grown = expm1(at_most(abs(x), 20) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log1p_unit(x: Value) -> Value:
    """log(1 + x) for 0 <= x <= 1."""
    numerator, denominator = fraction(x, LOG1P_UNIT)
    return (x * x).multiply_add(numerator / denominator, x)


def _exponent(x: Value) -> tuple[Value, Value]:
    """k 2^52 as an integer, and k as a double, such that x / 2^k lies between sqrt(1/2) and sqrt(2)."""
    shifted = (_whole(x) - _bits(math.sqrt(0.5))) & -(2**52)
    # Only AVX-512 and Arm convert vectors of i64, but all convert i32.
    return shifted, (shifted >> 32).convert("trunc", "i32").convert("sitofp", "double")


def _log_reduced(f: Value, rest: Value) -> Value:
    """log(1 + f) + rest, from log(1 + f) = 2 atanh(s) and 2 s = f - s f, where s = f / (2 + f)."""
    s = f / (f + 2)
    z = s * s
    return s.multiply_add(z.multiply_add(estrin(z, z * z, LOG), -f), f) + rest


def log_normal(x: Value, rest: Value) -> Value:
    """log(x) + rest, for x positive, finite and not denormal."""
    shifted, k = _exponent(x)
    return _log_reduced(_real(_whole(x) - shifted) - 1, k.multiply_add(math.log(2) / 2**20, rest))


def log_positive(x: Value, rest: Value) -> Value:
    """log(x) + rest, for x positive and finite."""
    tiny = x < sys.float_info.min
    return log_normal(tiny.select(x * 2.0**_LIFT, x), tiny.select(rest - _LIFT * math.log(2), rest))


def _log_edges(x: Value) -> Value:
    """log(x) where that is not finite, and 0 elsewhere. As a term to add, it is off the critical path."""
    edge = (x < math.inf).select(x.equals(0).select(-math.inf, 0), x)
    return (x < 0).select(math.nan, edge)


def log(x: Value) -> Value:
    return log_positive(x, _log_edges(x))


def log1p(x: Value) -> Value:
    whole = x + 1
    shifted, k = _exponent(whole)
    # f = x / 2^k + (1 / 2^k - 1) keeps the digits that 1 + x lost. The factor 4 keeps 1 / 2^k in range.
    f = _real(_whole(x) - shifted) + _real(_bits(4) - shifted).multiply_add(0.25, -1)
    result = _log_reduced(f, k * (math.log(2) / 2**20))
    edge = (x < -1).select(math.nan, x.equals(-1).select(-math.inf, x))
    return ((x > -1) & (x < math.inf) & x.differs(0)).select(result, edge)
