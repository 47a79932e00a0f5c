"""The improper limits that lecture notes write as Gamma(0, 0), Beta(0, 0) or Normal(0, inf).

Only plain numbers are read that way. A 0 that comes from data or from an expression is still an error.
"""

import math
from typing import Any, ClassVar

from conjugo import ir
from conjugo.distributions.algebra import times
from conjugo.distributions.base import IMPROPER_LIMITS, Distribution
from conjugo.distributions.bounded import Beta, Uniform
from conjugo.distributions.domains import NON_NEGATIVE, NON_NEGATIVE_VECTOR
from conjugo.distributions.halves import HalfFlat
from conjugo.distributions.objective import FlatRange, PowerLaw
from conjugo.distributions.positive import Gamma, InverseGamma, ScaledInverseChi2
from conjugo.distributions.real import Flat, Normal
from conjugo.distributions.supports import Interval, Simplex
from conjugo.distributions.univariate import Univariate
from conjugo.distributions.vectors import Dirichlet, Vector
from conjugo.ir import Expr


class ImproperBeta(Univariate, stored_as="ImproperBeta"):
    """x^(a - 1) (1 - x)^(b - 1), where a or b is 0. With both 0 it is Haldane's prior."""

    domains: ClassVar = {"a": NON_NEGATIVE, "b": NON_NEGATIVE}
    family = "Beta"
    proper = False
    support = Interval(0, 1)

    def _log_density(self, x: Expr, a: Expr, b: Expr) -> Expr:
        return times(a - 1, ir.log(x)) + times(b - 1, ir.log1p(-x))


class ImproperDirichlet(Vector, stored_as="ImproperDirichlet"):
    """The product of x^(alpha - 1), where some alpha is 0."""

    domains: ClassVar = {"alpha": NON_NEGATIVE_VECTOR}
    family = "Dirichlet"
    has_total = True
    proper = False
    support = Simplex()

    def _log_density(self, x: Expr, alpha: Expr) -> Expr:
        return times(alpha - 1, ir.log(x)).sum(-1)


def _is(value: Any, number: float) -> bool:
    return isinstance(value, int | float) and value == number


def _are_finite(*values: Any, least: float = -math.inf) -> bool:
    return all(isinstance(value, int | float) and math.isfinite(value) and value >= least for value in values)


def _power_law(exponent: float) -> Distribution:
    return PowerLaw(exponent) if exponent else HalfFlat()


def _gamma(shape: Any, rate: Any = None, *, scale: Any = None) -> Distribution | None:
    vanishes = _is(rate, 0) if scale is None else rate is None and _is(scale, math.inf)
    return _power_law(shape - 1) if vanishes and _are_finite(shape, least=0) else None


def _inverse_gamma(shape: Any, scale: Any) -> Distribution | None:
    return _power_law(-shape - 1) if _is(scale, 0) and _are_finite(shape, least=-1) else None


def _inverse_chi2(df: Any, var: Any) -> Distribution | None:
    return _inverse_gamma(df / 2, df * var / 2) if _are_finite(df) and _are_finite(var, least=0) else None


def _beta(a: Any, b: Any) -> Distribution | None:
    return ImproperBeta(a=a, b=b) if _are_finite(a, b, least=0) and not (a and b) else None


def _dirichlet(alpha: Any) -> Distribution | None:
    values = alpha.tolist() if hasattr(alpha, "tolist") else alpha
    is_zero = isinstance(values, list | tuple) and len(values) > 1 and all(_is(value, 0) for value in values)
    return ImproperDirichlet(alpha=values) if is_zero else None


def _normal(mean: Any, sd: Any = None, *, var: Any = None, precision: Any = None) -> Distribution | None:
    if (sd is None) + (var is None) + (precision is None) != 2:
        return None
    is_flat = _is(sd, math.inf) or _is(var, math.inf) or _is(precision, 0)
    return Flat() if is_flat and _are_finite(mean) else None


def _uniform(low: Any, high: Any) -> Distribution | None:
    if _is(high, math.inf) and _are_finite(low):
        return FlatRange(low=low) if low else HalfFlat()
    if not _is(low, -math.inf):
        return None
    return Flat() if _is(high, math.inf) else FlatRange(high=high) if _are_finite(high) else None


IMPROPER_LIMITS |= {
    Gamma: _gamma,
    InverseGamma: _inverse_gamma,
    ScaledInverseChi2: _inverse_chi2,
    Beta: _beta,
    Dirichlet: _dirichlet,
    Normal: _normal,
    Uniform: _uniform,
}
