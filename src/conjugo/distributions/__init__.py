"""Probability distributions: immutable values whose parameters are numbers or model expressions."""

from conjugo.distributions.base import Distribution
from conjugo.distributions.bounded import Beta, Uniform
from conjugo.distributions.categories import Categorical, DiscreteUniform, OrderedLogistic, PointMass
from conjugo.distributions.counts import Bernoulli, Binomial, NegativeBinomial, Poisson
from conjugo.distributions.halves import HalfCauchy, HalfFlat, HalfNormal, HalfStudentT
from conjugo.distributions.overdispersed import BetaBinomial, BetaNegativeBinomial
from conjugo.distributions.positive import (
    BetaPrime,
    Exponential,
    Gamma,
    InverseGamma,
    LogNormal,
    Lomax,
    Pareto,
    ScaledInverseChi2,
    Weibull,
)
from conjugo.distributions.real import Cauchy, Flat, Laplace, Logistic, Normal, StudentT
from conjugo.distributions.supports import (
    CorrelationMatrix,
    Counts,
    CovarianceMatrix,
    Interval,
    MeanAndVariance,
    Ordered,
    Simplex,
    Support,
)
from conjugo.distributions.univariate import Univariate

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "BetaNegativeBinomial",
    "BetaPrime",
    "Binomial",
    "Categorical",
    "Cauchy",
    "DiscreteUniform",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Lomax",
    "NegativeBinomial",
    "Normal",
    "OrderedLogistic",
    "Pareto",
    "PointMass",
    "Poisson",
    "ScaledInverseChi2",
    "StudentT",
    "Uniform",
    "Weibull",
]
