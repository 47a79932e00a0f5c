"""Evaluating polynomials on LLVM values. Coefficients come lowest power first."""

from collections.abc import Sequence

from conjugo.codegen.builder import Operand, Value


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """The fewest instructions, in one chain."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.multiply_add(x, coefficient)
    return total


def estrin(x: Value, square: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme: a tree of logarithmic depth, for a few more multiplications than Horner's."""

    def pair(power: Value, terms: Sequence[Operand]) -> list[Operand]:
        pairs = [power.multiply_add(terms[k + 1], terms[k]) for k in range(0, len(terms) - 1, 2)]
        return [*pairs, *terms[2 * len(pairs) :]]

    terms = pair(square, pair(x, coefficients))
    while len(terms) > 1:
        square = square * square
        terms = pair(square, terms)
    return x.like(terms[0])


def fraction(x: Value, coefficients: Sequence[Sequence[float]]) -> tuple[Value, Value]:
    """The numerator and denominator of a rational function, so that callers can share one division."""
    return horner(x, coefficients[0]), horner(x, coefficients[1])


def divided_difference(u: Value, v: Value, coefficients: Sequence[float]) -> Value:
    """(p(u) - p(v)) / (u - v) for p(x) = x * (the polynomial), with no cancellation."""
    value = slope = u.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = value.multiply_add(u, coefficient)
        slope = slope.multiply_add(v, value)
    return slope
