"""The gamma function's family of elementwise operations."""

from conjugo.ir import special
from conjugo.ir.elementwise import Elementwise, apply, equal, exp, log, minimum, sqrt, where, xlogy
from conjugo.ir.expr import Expr

_STEP = 2.0**-17  # near the cube root of the rounding error, where a central difference is best


def _central_difference(result: Expr, position: int) -> Expr:
    """For the derivatives in a shape parameter, which have no closed form."""
    at = result.args[position]
    step = _STEP * minimum(at, sqrt(at))
    above, below = (
        apply(result.op, *result.args[:position], moved, *result.args[position + 1 :])
        for moved in (at + step, at - step)
    )
    return where(equal(above, below), 0, (above - below) / (2 * step))


def _stirling_slope(_result: Expr, x: Expr) -> Expr:
    series = (-1 / 12 + (1 / 120 - x**-2 / 252) * x**-2) * x**-2
    return where(x < 100, digamma(x) - log(x) + 0.5 / x, series)


def _gamma_slope(result: Expr, shape: Expr, x: Expr) -> Expr:
    return exp(xlogy(shape - 1, x) - x - lgamma(shape) - result)


def _beta_slope(result: Expr, a: Expr, b: Expr, x: Expr, complement: Expr) -> Expr:
    log_beta = lgamma(a) - log_rising(b, a)
    return exp(xlogy(a - 1, x) + xlogy(b - 1, complement) - log_beta - result)


def _in_first(result: Expr, *_args: Expr) -> Expr:
    return _central_difference(result, 0)


lgamma = Elementwise("lgamma", special.lgamma, [lambda _, x: digamma(x)])
digamma: Elementwise = Elementwise("digamma", special.digamma, [lambda _, x: trigamma(x)])
trigamma: Elementwise = Elementwise("trigamma", special.trigamma, [_in_first])
stirling_error = Elementwise("stirling_error", special.stirling_error, [_stirling_slope])
log_rising = Elementwise(
    "log_rising",
    special.log_rising,
    [lambda _, a, n: digamma_difference(a, n), lambda _, a, n: digamma(a + n)],
)
digamma_difference: Elementwise = Elementwise(
    "digamma_difference",
    special.digamma_difference,
    [lambda _, a, n: trigamma(a + n) - trigamma(a), lambda _, a, n: trigamma(a + n)],
)
log_gamma_lower = Elementwise("log_gamma_lower", special.log_gamma_lower, [_in_first, _gamma_slope])
log_gamma_upper = Elementwise(
    "log_gamma_upper", special.log_gamma_upper, [_in_first, lambda y, a, x: -_gamma_slope(y, a, x)]
)
# The last argument is 1 - x, so x carries the whole derivative.
log_beta_lower = Elementwise(
    "log_beta_lower",
    special.log_beta_lower,
    [_in_first, lambda y, *_: _central_difference(y, 1), _beta_slope, None],
)
