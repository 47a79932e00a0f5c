"""Logarithms of probabilities and tails that come from a link, taken before anything can round to 0 or 1.

These read how an expression was built, so 1 - exp(-exp(eta)) written by hand is as exact as `cloglog=`.
"""

import math

from conjugo import ir
from conjugo.distributions.algebra import is_gathered, lgamma, log, per_group, times
from conjugo.ir import Expr

_LINKS = frozenset({"exp", "expm1", "expit", "ndtr"})
_ARITHMETIC = frozenset({"negative", "add", "subtract", "multiply", "divide", "power", "square"})
_ARRANGING = frozenset({"take", "where", "concatenate", "expand_dims"})
_DEEPEST = 10  # operations above the links. It bounds the work on a long recursion.
_NEGLIGIBLE = 1e-17  # beside 1
_TINY = 1e-100  # below this a leading term is exact, and above it second derivatives cannot overflow
_FAR = 1e5  # times the shape: where two terms of a gamma's upper tail are exact


def is_linked(value: Expr) -> bool:
    """Whether a few operations make it from exponentials or distribution functions, which round to an end."""
    level, found = {value}, False
    for _ in range(_DEEPEST):
        found = found or any(part.op in _LINKS for part in level)
        level = {arg for part in level if part.op in _ARITHMETIC | _ARRANGING for arg in part.args}
    return found and not level


def _non_negative(*values: Expr) -> bool:
    return all(ir.bounds(value).low >= 0 for value in values)


def _chances(*values: Expr) -> bool:
    return all(known.low >= 0 and known.high <= 1 for known in map(ir.bounds, values))


def _negated(value: Expr) -> Expr:
    """With the sign taken into a negative factor, so that the logarithm of the product splits."""
    if value.op in ("multiply", "divide"):
        left, right = value.args
        if ir.bounds(left).high <= 0:
            return ir.apply(value.op, _negated(left), right)
        if ir.bounds(right).high <= 0:
            return ir.apply(value.op, left, _negated(right))
    return -value


def _complemented(p: Expr) -> Expr | None:
    """The q for which p was written as 1 - q."""
    if p.op == "subtract" and p.args[0].literal == 1:
        return p.args[1]
    if p.op == "negative" and p.args[0].op == "expm1":
        return ir.exp(p.args[0].args[0])
    return None


def log_failure(hazard: Expr) -> Expr:
    """log(1 - exp(-hazard))."""
    plain = ir.log1mexp(-hazard)
    return ir.where(hazard < _NEGLIGIBLE, log_chance(hazard), plain) if is_linked(hazard) else plain


def log_between(cdf: str, lower: Expr, upper: Expr) -> Expr:
    """log(F(upper) - F(lower)) for F "expit" or "ndtr", from whichever tail the two lie in."""
    mirrored = upper > -lower
    near, far = (
        ir.log(ir.apply(cdf, ir.where(mirrored, -one, other)))
        for one, other in ((lower, upper), (upper, lower))
    )
    return near + ir.log(-ir.expm1(far - near))


def log_chance(p: Expr) -> Expr:
    """log(p), for a probability or any other number of at least 0."""
    if not is_linked(p):
        return log(p)
    if is_gathered(p):
        return per_group(log_chance, p)
    if (other := _complemented(p)) is not None:
        return log_complement(other)
    match p.op, p.args:
        case "concatenate" | "expand_dims", parts:
            return ir.rebuild(p, [log_chance(part) for part in parts])
        case "where", (condition, chosen, otherwise):
            return ir.where(condition, log_chance(chosen), log_chance(otherwise))
        case "multiply", (left, right) if _non_negative(left, right):
            return log_chance(left) + log_chance(right)
        case "divide", (left, right) if _non_negative(left, right):
            return log_chance(left) - log_chance(right)
        case "square", (base,) if _non_negative(base):
            return 2 * log_chance(base)
        case "power", (base, exponent) if _non_negative(base):
            return times(exponent, log_chance(base))
        case "add", (left, right) if is_linked(left) and is_linked(right) and _non_negative(left, right):
            return ir.logaddexp(log_chance(left), log_chance(right))
        case "subtract", (upper, lower) if upper.op == lower.op and upper.op in ("expit", "ndtr"):
            return log_between(upper.op, lower.args[0], upper.args[0])
    return ir.log(p)


def _weighted(term: Expr) -> list[tuple[Expr, Expr]]:
    """The ways to read a term as a weight times a probability."""
    ways = [(term, ir.constant(1))]
    if term.op == "multiply":
        left, right = term.args
        ways += [(left, right), (right, left)]
    return [way for way in ways if _chances(*way)]


def _sum_to_one(left: Expr, right: Expr) -> bool:
    if left.literal is not None and right.literal is not None:
        return left.literal + right.literal == 1
    return 1 - left is right or 1 - right is left


def _mixture_complement(left: Expr, right: Expr) -> Expr | None:
    """1 - (w a + (1 - w) b) = w (1 - a) + (1 - w) (1 - b), which covers a floor for guessing."""
    for weight, first in _weighted(left):
        for rest, second in _weighted(right):
            if _sum_to_one(weight, rest):
                pairs = ((weight, first), (rest, second))
                parts = [share * complement(chance) for share, chance in pairs if chance.literal != 1]
                return sum(parts, ir.constant(0))
    return None


def log_complement(p: Expr) -> Expr:
    """log(1 - p)."""
    if is_gathered(p):
        return per_group(log_complement, p)
    if not is_linked(p):
        return ir.log1p(-p)
    if (other := _complemented(p)) is not None:
        return log_chance(other)
    match p.op, p.args:
        case "exp", (exponent,):
            return log_failure(_negated(exponent))
        case "where", (condition, chosen, otherwise):
            return ir.where(condition, log_complement(chosen), log_complement(otherwise))
        case "multiply", (left, right) if _chances(left, right):
            for switch, chance in ((left, right), (right, left)):
                if ir.bounds(switch).integer:
                    return times(switch, log_complement(chance))
            return _unless_small(p, complement(left) + left * complement(right))
        case "square", (base,) if _chances(base):
            return _unless_small(p, complement(base) * (1 + base))
        case "power", (base, _) if _non_negative(base):
            return ir.log1mexp(log_chance(p))
        case "add", (left, right) if (rest := _mixture_complement(left, right)) is not None:
            return _unless_small(p, rest)
    return ir.log1p(-p)


def _unless_small(p: Expr, rest: Expr) -> Expr:
    """log(1 - p), given `rest` = 1 - p, from whichever of the two carries more digits."""
    return ir.where(p < 0.5, ir.log1p(-p), log_chance(rest))


def complement(p: Expr) -> Expr:
    """1 - p, with all its digits."""
    return ir.exp(log_complement(p)) if is_linked(p) and p.op not in ("expit", "ndtr") else 1 - p


def floored(shape: Expr) -> tuple[Expr, Expr]:
    """A shape parameter kept from underflow, and the logarithm of the factor by which it is smaller.

    For a tiny shape a, 1 / Gamma(a), rising factorials and the far tail of a beta are proportional to a.
    """
    if not is_linked(shape):
        return shape, ir.constant(0)
    return ir.maximum(shape, _TINY), ir.minimum(log_chance(shape) - math.log(_TINY), 0)


def _past_underflow(tail: Expr, x: Expr, leading: Expr, upper: bool) -> Expr:
    """A tail at x, mended by the lower tail's `leading` term where x is too small to compute with."""
    return ir.where(x < _TINY, ir.log1mexp(leading) if upper else leading, tail) if is_linked(x) else tail


def gamma_tail(shape: Expr, x: Expr, upper: bool) -> Expr:
    """The logarithm of a tail at x, for a rate of 1."""
    tail = (ir.log_gamma_upper if upper else ir.log_gamma_lower)(shape, x)
    if upper and is_linked(x):  # far out, the slope of the general form is lost to cancellation
        asymptote = (shape - 1) * log_chance(x) - x - lgamma(shape) + ir.log1p((shape - 1) / x)
        tail = ir.where((x > _FAR * (shape + 1)) * (x < math.inf), asymptote, tail)
    return _past_underflow(tail, x, shape * log_chance(x) - ir.lgamma(shape + 1), upper)


def beta_tail(a: Expr, b: Expr, x: Expr, y: Expr) -> Expr:
    """The logarithm of the lower tail at x, where y = 1 - x."""
    (a, _), (b, shortfall) = floored(a), floored(b)
    log_beta = ir.lgamma(a) - ir.log_rising(b, a)
    tail = ir.log_beta_lower(a, b, x, y)
    tail = _past_underflow(tail, x, a * log_chance(x) - ir.log(a) - log_beta, upper=False)
    return _past_underflow(tail, y, b * log_chance(y) - ir.log(b) - log_beta, upper=True) + shortfall
