"""Functions applied element by element, with the rewrites that keep logarithms accurate in the tails."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import special
from conjugo.ir.expr import Expr, Shape, as_expr, constant, node


def _as_float(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda left, right: compare(left, right).astype(np.float64)


NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("add", "subtract", "multiply", "divide", "negative", "power", "square", "absolute", "sqrt"),
            *("floor", "maximum", "minimum", "exp", "expm1", "log", "log1p", "sin", "cos", "atan", "tanh"),
        )
    },
    **{
        name: getattr(special, name)
        for name in (
            *("softplus", "expit", "lgamma", "digamma", "trigamma", "ndtr", "log_ndtr", "mills"),
            *("stirling_error", "log_rising", "digamma_difference"),
            *("log_gamma_lower", "log_gamma_upper", "log_beta_lower"),
        )
    },
    "less": _as_float(np.less),
    "less_equal": _as_float(np.less_equal),
    "equal": _as_float(np.equal),
    "where": lambda condition, chosen, otherwise: np.where(condition != 0, chosen, otherwise),
    "masked_multiply": lambda mask, value: np.where(mask == 0, 0.0, mask * value),
    "stop_gradient": lambda value: value,
}

_EXACT: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
}


def broadcast_shapes(*args: Expr) -> Shape:
    shapes = {arg.shape for arg in args if arg.shape}
    if len(shapes) <= 1:
        return next(iter(shapes), ())
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        found = " and ".join(f"{arg!r} with shape {arg.shape}" for arg in args if arg.shape)
        raise ConjugoError(
            f"Cannot combine {found}. Give them the same length, or index a group's values by the group, "
            "as in alpha[county]."
        ) from None


def _simplify_arithmetic(op: str, left: Expr, right: Expr) -> Expr | None:
    match op, left.literal, right.literal:
        case ("add" | "subtract", _, 0) | ("multiply" | "divide" | "power", _, 1):
            return left
        case ("add", 0, _) | ("multiply", 1, _):
            return right
        case ("subtract", 0, _) | ("multiply", -1, _):
            return -right
        case "multiply" | "divide", _, -1:
            return -left
        case "subtract", 1, _ if right.op in ("expit", "ndtr"):
            return apply(right.op, -right.args[0])
        case "divide", 1, _ if right.op == "add":
            for one, other in (right.args, right.args[::-1]):
                if one.literal == 1 and other.op == "exp":
                    return expit(-other.args[0])
        case "add" | "subtract", _, _ if right.op == "negative":
            return apply("add" if op == "subtract" else "subtract", left, right.args[0])
        case "multiply", _, _ if left is right:
            return square(left)
        case "power", _, 2:
            return square(left)
        case "power", _, 0.5:
            return sqrt(left)
        case "power", _, 3:
            return square(left) * left
        case "power", _, 4:
            return square(square(left))
        case "power", _, -0.5 | -1 | -2 as exponent:
            return 1 / left**-exponent
        case "masked_multiply", 0, _ if not right.shape:
            return left
        case "masked_multiply", float(mask), _ if mask != 0:
            return left * right
    return None


def _simplify_function(op: str, arg: Expr) -> Expr | None:
    match op, arg.op:
        case ("negative", "negative") | ("log", "exp"):
            return arg.args[0]
        case "absolute" | "square", "negative":
            return apply(op, arg.args[0])
        case "log", "expit":
            return -softplus(-arg.args[0])
        case "log", "ndtr":
            return log_ndtr(arg.args[0])
        case "log1p", "exp":
            return softplus(arg.args[0])
        case "log1p", "negative" if arg.args[0].op in ("expit", "ndtr"):
            return log(1 - arg.args[0])
    return None


def apply(op: str, *values: Any) -> Expr:
    """The elementwise operation `op`, simplified where that is exact or more accurate."""
    args = [as_expr(value) for value in values]
    shape = broadcast_shapes(*args)
    literals = [arg.literal for arg in args]
    if op in _EXACT and None not in literals:
        return constant(_EXACT[op](*literals))
    simpler = None
    if len(args) == 1:
        simpler = _simplify_function(op, args[0])
    elif len(args) == 2:
        simpler = _simplify_arithmetic(op, *args)
    elif op == "where" and literals[0] is not None:
        simpler = args[1 if literals[0] else 2]
    return simpler if simpler is not None and simpler.shape == shape else node(op, args, None, shape)


def _function(op: str, count: int, description: str | None = None) -> Callable[..., Expr]:
    def function(*values: Any) -> Expr:
        if len(values) != count:
            raise TypeError(f"{op} takes {count} argument{'s' * (count > 1)}, not {len(values)}")
        return apply(op, *values)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = description or f"As numpy.{op}, for expressions."
    return function


add, subtract = _function("add", 2), _function("subtract", 2)
multiply, divide, power = _function("multiply", 2), _function("divide", 2), _function("power", 2)
negative, absolute, floor = _function("negative", 1), _function("absolute", 1), _function("floor", 1)
square, sqrt = _function("square", 1), _function("sqrt", 1)
maximum, minimum = _function("maximum", 2), _function("minimum", 2)
exp, expm1, log, log1p = (
    _function("exp", 1),
    _function("expm1", 1),
    _function("log", 1),
    _function("log1p", 1),
)
sin, cos, atan, tanh = _function("sin", 1), _function("cos", 1), _function("atan", 1), _function("tanh", 1)
less, less_equal, equal = _function("less", 2), _function("less_equal", 2), _function("equal", 2)
where = _function(
    "where", 3, "As numpy.where. A NaN in the branch not taken harms neither value nor gradient."
)
masked_multiply = _function("masked_multiply", 2, "a * b, but 0 wherever a is 0, even if b is not finite.")
stop_gradient = _function("stop_gradient", 1, "The value, treated as a constant by derivatives.")
softplus = _function("softplus", 1, "log(1 + exp(x)).")
expit = _function("expit", 1, "The inverse logit, 1 / (1 + exp(-x)).")
lgamma = _function("lgamma", 1, "The logarithm of the gamma function's absolute value.")
digamma = _function("digamma", 1, "The derivative of lgamma.")
trigamma = _function("trigamma", 1, "The derivative of digamma.")
ndtr = _function("ndtr", 1, "The standard normal distribution function.")
log_ndtr = _function("log_ndtr", 1, "The logarithm of the standard normal distribution function.")
mills = _function("mills", 1, "The standard normal density over its distribution function.")
stirling_error = _function("stirling_error", 1, "lgamma(x) less Stirling's approximation to it.")
log_rising = _function("log_rising", 2, "lgamma(a + n) - lgamma(a), accurate for large a.")
digamma_difference = _function("digamma_difference", 2, "digamma(a + n) - digamma(a), accurate for large a.")
log_gamma_lower = _function("log_gamma_lower", 2, "log P(a, x), the regularised lower incomplete gamma.")
log_gamma_upper = _function("log_gamma_upper", 2, "log Q(a, x), the regularised upper incomplete gamma.")
log_beta_lower = _function("log_beta_lower", 4, "log I_x(a, b) from (a, b, x, 1 - x).")


def logit(probability: Any) -> Expr:
    """log(p / (1 - p))."""
    probability = as_expr(probability)
    return probability.args[0] if probability.op == "expit" else log(probability) - log1p(-probability)


def xlogy(weight: Any, value: Any) -> Expr:
    """weight * log(value), and 0 where the weight is 0."""
    return masked_multiply(weight, log(value))


def log1mexp(value: Any) -> Expr:
    """log(1 - exp(x)) for x <= 0 (Maechler 2012)."""
    value = as_expr(value)
    return where(value > -0.6931471805599453, log(-expm1(value)), log1p(-exp(value)))


def logaddexp(left: Any, right: Any) -> Expr:
    """log(exp(a) + exp(b)), without overflow."""
    left, right = as_expr(left), as_expr(right)
    larger = where(left < right, right, left)
    gap = where(left < right, left, right) - larger
    return where(equal(absolute(larger), np.inf), larger, larger + softplus(gap))


def clip(value: Any, low: Any = None, high: Any = None) -> Expr:
    """As numpy.clip, for expressions."""
    raised = as_expr(value) if low is None else maximum(value, low)
    return raised if high is None else minimum(raised, high)


def sign(value: Any) -> Expr:
    """As numpy.sign, for expressions."""
    return less(0, value) - less(value, 0)


def tan(value: Any) -> Expr:
    """As numpy.tan, for expressions."""
    return sin(value) / cos(value)


def floor_divide(left: Any, right: Any) -> Expr:
    return floor(divide(left, right))


def remainder(left: Any, right: Any) -> Expr:
    return left - floor_divide(left, right) * right


def logical_not(value: Any) -> Expr:
    return equal(value, 0)


def not_equal(left: Any, right: Any) -> Expr:
    return logical_not(equal(left, right))


def _truth(value: Any) -> Expr:
    value = as_expr(value)
    return value if value.op in ("less", "less_equal", "equal") else not_equal(value, 0)


def logical_and(left: Any, right: Any) -> Expr:
    return where(left, _truth(right), 0)


def logical_or(left: Any, right: Any) -> Expr:
    return where(left, 1, _truth(right))
