"""Families for real and positive numbers."""

import math

from conjugo import distributions, ir
from conjugo.distributions import Distribution
from conjugo.formula.families.base import (
    NON_NEGATIVE,
    POSITIVE,
    REAL,
    Family,
    Parameter,
    Scale,
    positive_parameter,
    scale_prior,
)
from conjugo.ir import Expr

SIGMA = Parameter(lambda of: scale_prior(of.spread), "log", lambda of: Scale(math.log(of.spread), 1.0))
# The prior is from Juarez and Steel (2010).
_NU = Parameter(lambda _: distributions.Gamma(2, rate=0.1), "logm1", lambda _: Scale(2.5, 0.6))


def _normal(predictor: Expr, link: str, sigma: Expr) -> Distribution:
    return distributions.Normal(predictor, sigma)


def _student(predictor: Expr, link: str, sigma: Expr, nu: Expr) -> Distribution:
    return distributions.StudentT(nu, predictor, sigma)


def _lognormal(predictor: Expr, link: str, sigma: Expr) -> Distribution:
    return distributions.LogNormal(predictor, sigma)


def _gamma(predictor: Expr, link: str, shape: Expr) -> Distribution:
    return distributions.Gamma(shape, rate=shape * ir.exp(-predictor))


def _weibull(predictor: Expr, link: str, shape: Expr) -> Distribution:
    return distributions.Weibull(shape, scale=ir.exp(predictor))


def _exponential(predictor: Expr, link: str) -> Distribution:
    return distributions.Exponential(rate=ir.exp(-predictor))


FAMILIES = {
    "normal": Family(REAL, ("identity",), _normal, {"sigma": SIGMA}, ("gaussian",)),
    "student": Family(REAL, ("identity",), _student, {"sigma": SIGMA, "nu": _NU}, ("t", "student_t")),
    "lognormal": Family(POSITIVE, ("log",), _lognormal, {"sigma": SIGMA}),
    # A Weibull's shape goes as 1 / (relative spread), and a gamma's as its square.
    "gamma": Family(POSITIVE, ("log",), _gamma, {"shape": positive_parameter(0, 5)}),
    "weibull": Family(POSITIVE, ("log",), _weibull, {"shape": positive_parameter(0, 2.5)}),
    "exponential": Family(NON_NEGATIVE, ("log",), _exponential),
}
