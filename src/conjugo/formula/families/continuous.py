"""Families for real numbers, positive ones and angles."""

import math

from conjugo import distributions, ir
from conjugo.distributions import Distribution
from conjugo.formula.families.base import (
    ANGLES,
    INVERSE_LINKS,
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
# The prior is from Juarez and Steel (2010). At 1 or below, the response would have no mean.
_NU_PRIOR = distributions.Truncated(distributions.Gamma(2, rate=0.1), low=1)
_NU = Parameter(lambda _: _NU_PRIOR, "logm1", lambda _: Scale(2.5, 0.6))
_ALPHA = Parameter(lambda _: distributions.Logistic(0, 4), "identity", lambda _: Scale(0.0, 2.0))
_OF_MEAN = ("identity", "log")


def _normal(predictor: Expr, link: str, sigma: Expr) -> Distribution:
    return distributions.Normal(INVERSE_LINKS[link](predictor), sigma)


def _student(predictor: Expr, link: str, sigma: Expr, nu: Expr) -> Distribution:
    return distributions.StudentT(nu, INVERSE_LINKS[link](predictor), sigma)


def _skew_normal(predictor: Expr, link: str, sigma: Expr, alpha: Expr) -> Distribution:
    return distributions.SkewNormal(mean=INVERSE_LINKS[link](predictor), sd=sigma, alpha=alpha)


def _exgaussian(predictor: Expr, link: str, sigma: Expr, beta: Expr) -> Distribution:
    return distributions.ExGaussian(INVERSE_LINKS[link](predictor) - beta, sigma, beta)


def _von_mises(predictor: Expr, link: str, kappa: Expr) -> Distribution:
    return distributions.VonMises(INVERSE_LINKS[link](predictor), kappa)


def _lognormal(predictor: Expr, link: str, sigma: Expr) -> Distribution:
    return distributions.LogNormal(predictor, sigma)


def _gamma(predictor: Expr, link: str, shape: Expr) -> Distribution:
    return distributions.Gamma(shape, rate=shape * ir.exp(-predictor))


def _weibull(predictor: Expr, link: str, shape: Expr) -> Distribution:
    return distributions.Weibull(shape, scale=ir.exp(predictor))


def _exponential(predictor: Expr, link: str) -> Distribution:
    return distributions.Exponential(rate=ir.exp(-predictor))


FAMILIES = {
    "normal": Family(REAL, _OF_MEAN, _normal, {"sigma": SIGMA}, ("gaussian",)),
    "student": Family(REAL, _OF_MEAN, _student, {"sigma": SIGMA, "nu": _NU}, ("t", "student_t")),
    "skew_normal": Family(REAL, _OF_MEAN, _skew_normal, {"sigma": SIGMA, "alpha": _ALPHA}),
    "exgaussian": Family(REAL, _OF_MEAN, _exgaussian, {"sigma": SIGMA, "beta": SIGMA}, ("exp_mod_normal",)),
    "von_mises": Family(
        ANGLES,
        ("tan_half",),
        _von_mises,
        {"kappa": positive_parameter(1, 5)},
        ("circular",),
        note="The mean direction is 2 atan(predictor). It cannot pass through pi, so measure the angles "
        "from an origin near most of them.",
    ),
    "lognormal": Family(POSITIVE, ("log",), _lognormal, {"sigma": SIGMA}),
    # A Weibull's shape goes as 1 / (relative spread), and a gamma's as its square.
    "gamma": Family(POSITIVE, ("log",), _gamma, {"shape": positive_parameter(0, 5)}),
    "weibull": Family(POSITIVE, ("log",), _weibull, {"shape": positive_parameter(0, 2.5)}),
    "exponential": Family(NON_NEGATIVE, ("log",), _exponential),
}
