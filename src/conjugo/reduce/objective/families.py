"""The expected Fisher information of one observation from each family.

It is a quadratic form in coordinates that are functions of the family's terms. Logarithms and logits are used
where they keep the weights from overflowing.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.ir import Expr


class Entry(NamedTuple):
    """Adds weight * d(first) * d(second) to the form. `axes` counts event axes, which are summed over."""

    first: Expr
    second: Expr
    weight: Any
    axes: int = 0


class Family(NamedTuple):
    """`entries` takes the distribution and its terms. It gives no information about the terms in `known`."""

    entries: Callable[..., list[Entry]]
    known: tuple[str, ...] = ()


def _own(coordinate: Expr, weight: Any, axes: int = 0) -> Entry:
    return Entry(coordinate, coordinate, weight, axes)


def _pair(first: Expr, second: Expr, weights: tuple[Any, Any], cross: Any) -> list[Entry]:
    diagonal = [_own(first, weights[0]), _own(second, weights[1])]
    return [*diagonal, Entry(first, second, cross), Entry(second, first, cross)]


def _location_scale(location: float, spread: float) -> Family:
    return Family(lambda _, loc, scale: [_own(loc, location / scale**2), _own(ir.log(scale), spread)])


def _scale(spread: float) -> Family:
    return Family(lambda _, scale: [_own(ir.log(scale), spread)])


def _half_student(_: Distribution, df: Expr, scale: Expr) -> list[Entry]:
    exact = (ir.trigamma(df / 2) - ir.trigamma((df + 1) / 2)) / 4 - (df + 5) / (2 * df * (df + 1) * (df + 3))
    series = (3.5 + (-13 + (39.5 + (-119 + 363.5 / df) / df) / df) / df) / df**4  # where those terms cancel
    weights = (ir.where(df < 100, exact, series), 2 * df / (df + 3))
    return _pair(df, ir.log(scale), weights, -2 / ((df + 1) * (df + 3)))


def _student(law: Distribution, df: Expr, loc: Expr, scale: Expr) -> list[Entry]:
    return [_own(loc, (df + 1) / (df + 3) / scale**2), *_half_student(law, df, scale)]


def _gamma(_: Distribution, shape: Expr, rate: Expr) -> list[Entry]:
    return _pair(shape, ir.log(rate), (ir.trigamma(shape), shape), -1)


def _weibull(_: Distribution, shape: Expr, scale: Expr) -> list[Entry]:
    weights = ((1 - np.euler_gamma) ** 2 + math.pi**2 / 6, shape**2)
    return _pair(ir.log(shape), ir.log(scale), weights, (np.euler_gamma - 1) * shape)


def _beta(_: Distribution, a: Expr, b: Expr) -> list[Entry]:
    both = ir.trigamma(a + b)
    return _pair(a, b, (ir.trigamma(a) - both, ir.trigamma(b) - both), -both)


def _reciprocal(value: Expr) -> Expr:
    """A row whose rate or probability is fixed at 0, as by an exposure of 0, says nothing."""
    return ir.where(ir.equal(value, 0), 0, 1 / value)


def _binomial(_: Distribution, n: Any, p: Expr) -> list[Entry]:
    if p.op == "expit":
        return [_own(p.args[0], n * (p * (1 - p)))]
    if p.op == "ndtr":
        return [_own(p.args[0], n * (ir.mills(p.args[0]) * ir.mills(-p.args[0])))]
    return [_own(p, n * _reciprocal(p * (1 - p)))]


def _rate(rate: Expr, factor: Any = 1, axes: int = 0) -> list[Entry]:
    """factor * d(rate)^2 / rate."""
    if rate.op == "exp":
        return [_own(rate.args[0], factor * rate, axes)]
    return [_own(rate, factor * _reciprocal(rate), axes)]


def _negative_binomial(law: Distribution, r: Expr, p: Expr) -> list[Entry]:
    if "mean" in law.arguments:
        return _rate(law.arguments["mean"], p)
    return [_own(p, r / (p**2 * (1 - p)))]


def _multivariate_normal(_: Distribution, loc: Expr, chol: Expr) -> list[Entry]:
    return [_own(ir.solve_triangular(chol, loc[..., None])[..., 0], 1, axes=1)]


FAMILIES: dict[str, Family] = {
    "Normal": _location_scale(1, 2),
    "LogNormal": _location_scale(1, 2),
    "Cauchy": _location_scale(0.5, 0.5),
    "Laplace": _location_scale(1, 1),
    "Logistic": _location_scale(1 / 3, (3 + math.pi**2) / 9),
    "StudentT": Family(_student),
    "HalfNormal": _scale(2),
    "HalfCauchy": _scale(0.5),
    "HalfStudentT": Family(_half_student),
    "Exponential": _scale(1),
    "Gamma": Family(_gamma),
    "InverseGamma": Family(_gamma),
    "ScaledInverseChi2": Family(_gamma),
    "Weibull": Family(_weibull),
    "Pareto": Family(lambda _, minimum, shape: [_own(ir.log(shape), 1)], ("minimum",)),
    "Beta": Family(_beta),
    "Bernoulli": Family(lambda law, p: _binomial(law, 1, p)),
    "Binomial": Family(_binomial, ("n",)),
    "Poisson": Family(lambda _, rate: _rate(rate)),
    "NegativeBinomial": Family(_negative_binomial, ("r",)),
    "Categorical": Family(lambda _, p: _rate(p, axes=1)),
    "Multinomial": Family(lambda _, n, p: _rate(p, n[..., None], axes=1), ("n",)),
    "MultivariateNormal": Family(_multivariate_normal, ("chol",)),
}
