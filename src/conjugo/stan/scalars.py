"""Stan's operators and functions that act on each number."""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from conjugo import ir
from conjugo.distributions import Beta, StudentT
from conjugo.distributions.algebra import log_beta
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs import deferred
from conjugo.programs.types import INT, REAL, Type
from conjugo.programs.values import Value, an, apply, elementwise, number
from conjugo.stan import numerical
from conjugo.stan.signatures import procedure

_ROOT_TWO = math.sqrt(2)


def _result(values: tuple[Value, ...]) -> Type:
    """That of the arguments which are not scalars."""
    kinds = [value.type for value in values if value.type.rank]
    for kind in kinds[1:]:
        if kind.real != kinds[0].real:
            raise ConjugoError(f"It cannot combine {an(kinds[0])} and {an(kind)}.")
    return kinds[0].real if kinds else REAL


def each(function: Callable[..., Expr], *values: Value) -> Value:
    return elementwise(function, _result(values), *values)


def _keeping_whole(function: Callable[..., Expr], *values: Value) -> Value:
    kind = _result(values)
    return elementwise(
        function, Type("int", kind.arrays) if all(one.type.integer for one in values) else kind, *values
    )


def _whole(function: Callable[..., Expr], *values: Value) -> Value:
    return elementwise(function, Type("int", _result(values).arrays), *values)


def _trunc(x: Expr) -> Expr:
    return ir.where(x < 0, -ir.floor(-x), ir.floor(x))


def _quotient(a: Expr, b: Expr) -> Expr:
    """Towards zero. The half keeps a whole quotient from being rounded just below itself."""
    return ir.sign(a) * ir.sign(b) * ir.floor((abs(a) + 0.5) / abs(b))


def _divide_whole(function: Callable[..., Expr], left: Value, right: Value) -> Value:
    if deferred.is_known(right.data) and not np.all(right.data):
        raise ConjugoError("An int is divided by zero.")
    return elementwise(function, INT, left, right)


def _asinh(x: Expr) -> Expr:
    def positive(size: Expr) -> Expr:
        near = ir.log1p(size + size * size / (1 + ir.sqrt(1 + size * size)))
        return ir.where(size < 1e100, near, ir.log(size) + math.log(2))

    return ir.where(x < 0, -positive(-x), positive(x))


def _atan2(y: Expr, x: Expr) -> Expr:
    turn = ir.where(y < 0, -math.pi, math.pi)
    steep = ir.where(ir.equal(y, 0), 0, turn / 2 - ir.atan(x / y))
    return ir.where(abs(y) < abs(x), ir.atan(y / x) + ir.where(x < 0, turn, 0), steep)


def normal_quantile(p: Expr) -> Expr:
    return _normal_quantile_of_tails(ir.log(p), ir.log1p(-p))


def _normal_quantile_of_tails(log_below: Expr, log_above: Expr) -> Expr:
    """Newton's method on the log scale, from formula 26.2.23 of Abramowitz and Stegun."""
    is_low = log_below < log_above
    logs = ir.where(is_low, log_below, log_above)
    t = ir.sqrt(-2 * logs)
    z = (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t
    for _ in range(3):
        z -= (ir.log_ndtr(z) - logs) / ir.mills(z)
    z = ir.where(ir.equal(logs, -math.inf), -math.inf, z)
    return ir.where(is_low, z, -z)


def _tgamma(x: Expr) -> Expr:
    return ir.exp(ir.lgamma(x)) * ir.where(x < 0, 1 - 2 * (ir.floor(x) % 2), 1)


def _lchoose(n: Expr, k: Expr) -> Expr:
    return ir.lgamma(n + 1) - ir.lgamma(k + 1) - ir.lgamma(n - k + 1)


def _rising(x: Expr, count: Expr) -> Expr:
    """x (x + 1) ... with this many factors, of which the first may be negative."""
    negatives = ir.clip(-ir.floor(x), 0, count)
    size = ir.log_rising(ir.where(negatives > 0, 1 - x - negatives, 1), negatives)
    size += ir.where(negatives < count, ir.log_rising(x + negatives, count - negatives), 0)
    return ir.where(
        ir.equal(x + negatives, 0) & (negatives < count), 0, ir.exp(size) * (1 - 2 * (negatives % 2))
    )


def _factorial(is_falling: bool, x: Value, count: Value) -> Value:
    def product(first: Expr, n: Expr) -> Expr:
        found = _rising(first - n + 1 if is_falling else first, n)
        return ir.floor(found + 0.5) if x.type.integer and count.type.integer else found

    return _keeping_whole(product, x, count)


def _log_difference(a: Expr, b: Expr) -> Expr:
    return ir.where(ir.equal(b, -math.inf), a, a + ir.log1mexp(b - a))


def _not_nan(pick: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    """As C's fmin and fmax, which pass over a NaN. One that comes from parameters is kept."""
    if ir.is_fixed(a) and np.isnan(a.value).any():
        a = ir.where(ir.equal(a, a), a, b)
    if ir.is_fixed(b) and np.isnan(b.value).any():
        b = ir.where(ir.equal(b, b), b, a)
    return pick(a, b)


def _sqrt(x: Expr) -> Expr:
    """Where an exponential has underflowed to 0, the slope is 0 and not infinite, as in Stan."""
    factors = ir.walk([x], stop=lambda node: not (node.op == "multiply" or node.operation.rearranges))
    if x.variables and x.shape and any(factor.op == "exp" for factor in factors):
        return ir.where(ir.equal(x, 0), 0, ir.sqrt(x))
    return ir.sqrt(x)


_OF_ONE: dict[str, Callable[..., Expr]] = {
    "exp": ir.exp,
    "expm1": ir.expm1,
    "exp2": lambda x: 2**x,
    "log": ir.log,
    "log1p": ir.log1p,
    "log1m": lambda x: ir.log1p(-x),
    "log2": lambda x: ir.log(x) / math.log(2),
    "log10": lambda x: ir.log(x) / math.log(10),
    "log1p_exp": ir.softplus,
    "log1m_exp": ir.log1mexp,
    "sqrt": _sqrt,
    "cbrt": lambda x: ir.sign(x) * abs(x) ** (1 / 3),
    "square": ir.square,
    "inv": lambda x: 1 / x,
    "inv_sqrt": lambda x: 1 / ir.sqrt(x),
    "inv_square": lambda x: 1 / ir.square(x),
    "fabs": ir.absolute,
    "floor": ir.floor,
    "ceil": lambda x: -ir.floor(-x),
    "round": lambda x: _trunc(x + 0.5 * ir.sign(x)),
    "trunc": _trunc,
    "step": lambda x: 1 - (x < 0),
    "sin": ir.sin,
    "cos": ir.cos,
    "tan": ir.tan,
    "asin": lambda x: 2 * ir.atan(x / (1 + ir.sqrt((1 - x) * (1 + x)))),
    "acos": lambda x: 2 * ir.atan(ir.sqrt((1 - x) / (1 + x))),
    "atan": ir.atan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": ir.tanh,
    "asinh": _asinh,
    "acosh": lambda x: ir.log1p(x - 1 + ir.sqrt(x - 1) * ir.sqrt(x + 1)),
    "atanh": lambda x: 0.5 * (ir.log1p(x) - ir.log1p(-x)),
    "logit": ir.logit,
    "inv_logit": ir.expit,
    "log_inv_logit": lambda x: -ir.softplus(-x),
    "log1m_inv_logit": lambda x: -ir.softplus(x),
    "inv_cloglog": lambda x: -ir.expm1(-ir.exp(x)),
    "Phi": ir.ndtr,
    "Phi_approx": lambda x: ir.expit(0.07056 * x**3 + 1.5976 * x),
    "inv_Phi std_normal_qf": normal_quantile,
    "std_normal_log_qf": lambda logs: _normal_quantile_of_tails(logs, ir.log1mexp(logs)),
    "erf": lambda x: ir.ndtr(_ROOT_TWO * x) - ir.ndtr(-_ROOT_TWO * x),
    "erfc": lambda x: 2 * ir.ndtr(-_ROOT_TWO * x),
    "inv_erfc": lambda x: -normal_quantile(x / 2) / _ROOT_TWO,
    "lgamma": ir.lgamma,
    "tgamma": _tgamma,
    "digamma": ir.digamma,
    "trigamma": ir.trigamma,
}
_OF_TWO: dict[str, Callable[..., Expr]] = {
    "pow .^": ir.power,
    "fmin": partial(_not_nan, ir.minimum),
    "fmax": partial(_not_nan, ir.maximum),
    "fdim": lambda a, b: ir.maximum(a - b, 0),
    "fmod": lambda a, b: a - b * _trunc(a / b),
    "hypot": lambda a, b: ir.sqrt(a * a + b * b),
    "atan2": _atan2,
    "ldexp": lambda a, b: a * 2**b,
    "lmultiply multiply_log": lambda a, b: ir.where(ir.equal(a, 0) & ir.equal(b, 0), 0, a * ir.log(b)),
    "log_diff_exp": _log_difference,
    "log_inv_logit_diff": lambda a, b: ir.log1mexp(b - a) - ir.softplus(-a) - ir.softplus(b),
    "binary_log_loss": lambda y, p: -ir.log(ir.where(y, p, 1 - p)),
    "lbeta": log_beta,
    "beta": lambda a, b: ir.exp(log_beta(a, b)),
    "lchoose binomial_coefficient_log": _lchoose,
    "gamma_p": lambda a, x: ir.exp(ir.log_gamma_lower(a, x)),
    "gamma_q": lambda a, x: ir.exp(ir.log_gamma_upper(a, x)),
    "log_rising_factorial": ir.log_rising,
    "log_falling_factorial": lambda x, n: ir.lgamma(x + 1) - ir.lgamma(x - n + 1),
}
_COMPARISONS: dict[str, Callable[..., Expr]] = {
    "< logical_lt": ir.less,
    "<= logical_lte": ir.less_equal,
    "== logical_eq": ir.equal,
    "logical_and": ir.logical_and,
    "logical_or": ir.logical_or,
}
_CONSTANTS = {
    "pi": math.pi,
    "e": math.e,
    "sqrt2": _ROOT_TWO,
    "log2": math.log(2),
    "log10": math.log(10),
    "not_a_number": math.nan,
    "positive_infinity": math.inf,
    "negative_infinity": -math.inf,
    "machine_precision": sys.float_info.epsilon,
}

for _names, _function in _OF_ONE.items():
    procedure(_names, "any")(partial(each, _function))
for _names, _function in _OF_TWO.items():
    procedure(_names, "any any")(partial(each, _function))
for _names, _function in _COMPARISONS.items():
    procedure(_names, "real real")(partial(elementwise, _function, INT))
for _names, _constant in _CONSTANTS.items():
    procedure(_names, "")(partial(number, _constant))

procedure("+ add", "any any")(partial(_keeping_whole, ir.add))
procedure("- subtract", "any any")(partial(_keeping_whole, ir.subtract))
procedure("negative minus", "any")(partial(_keeping_whole, ir.negative))
procedure("abs", "any")(partial(_keeping_whole, ir.absolute))
procedure("* multiply", "real any", "any real")(partial(_keeping_whole, ir.multiply))
procedure(".* elt_multiply", "any any")(partial(_keeping_whole, ir.multiply))
procedure("/ %/% ./ divide elt_divide", "int int")(partial(_divide_whole, _quotient))
procedure("./ elt_divide", "any any")(partial(each, ir.divide))
procedure("% modulus", "int int")(partial(_divide_whole, lambda a, b: a - b * _quotient(a, b)))
procedure("/ divide", "any real", "real any")(partial(each, ir.divide))
procedure("^", "any real", "real any")(partial(each, ir.power))
procedure("min", "real real")(partial(_keeping_whole, ir.minimum))
procedure("max", "real real")(partial(_keeping_whole, ir.maximum))
procedure("fma", "any any any")(partial(each, lambda a, b, c: a * b + c))
procedure("inc_beta", "real real real")(
    partial(each, lambda a, b, x: ir.exp(ir.log_beta_lower(a, b, x, 1 - x)))
)
procedure("inv_inc_beta", "real real real")(partial(each, lambda a, b, p: numerical.quantile(Beta(a, b), p)))
procedure("student_t_qf", "any any any any")(
    partial(each, lambda p, *arguments: numerical.quantile(StudentT(*arguments), p))
)
procedure("rising_factorial", "any any")(partial(_factorial, False))
procedure("falling_factorial", "any any")(partial(_factorial, True))
procedure("if_else", "real real real")(partial(each, ir.where))

procedure("> logical_gt", "real real")(lambda left, right: elementwise(ir.less, INT, right, left))
procedure(">= logical_gte", "real real")(lambda left, right: elementwise(ir.less_equal, INT, right, left))
procedure("int_step", "real")(lambda x: elementwise(ir.less, INT, number(0), x))
procedure("is_nan", "real")(lambda x: _is_unequal(x, x))
procedure("is_inf", "real")(partial(_whole, lambda x: ir.equal(abs(x), math.inf)))
procedure("to_int", "any")(partial(_whole, _trunc))
procedure("choose", "any any")(partial(_whole, lambda n, k: ir.floor(ir.exp(_lchoose(n, k)) + 0.5)))


@procedure("! logical_negation", "real")
def is_false(x: Value) -> Value:
    return elementwise(ir.equal, INT, x, number(0))


@procedure("!= logical_neq", "real real")
def _is_unequal(left: Value, right: Value) -> Value:
    return is_false(elementwise(ir.equal, INT, left, right))


@procedure("lmgamma", "int real")
def _lmgamma(order: Value, x: Value) -> Value:
    size = order.count("The order")
    constant = size * (size - 1) / 4 * math.log(math.pi)
    return apply(lambda at: ir.lgamma(at[..., None] - np.arange(size) / 2).sum(-1) + constant, REAL, x)
