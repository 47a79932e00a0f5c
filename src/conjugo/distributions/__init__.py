"""Probability distributions: immutable values whose parameters are numbers or model expressions."""

from conjugo.distributions import (  # they register their families
    areas,
    finite,
    hidden_markov,
    improper,
    objective,
    processes,
    recorded,
    series,
    uncommon,
)
from conjugo.distributions.base import Distribution
from conjugo.distributions.bounded import Beta, Uniform
from conjugo.distributions.categories import (
    Categorical,
    DiscreteUniform,
    OrderedLogistic,
    OrderedProbit,
    PointMass,
)
from conjugo.distributions.circular import VonMises
from conjugo.distributions.counts import Bernoulli, Binomial, NegativeBinomial, Poisson
from conjugo.distributions.geometric import Geometric
from conjugo.distributions.halves import HalfCauchy, HalfFlat, HalfNormal, HalfStudentT
from conjugo.distributions.hazards import PiecewiseExponential
from conjugo.distributions.matrices import LKJ, InverseWishart, Wishart
from conjugo.distributions.mixture import Mixture
from conjugo.distributions.overdispersed import BetaBinomial, BetaNegativeBinomial
from conjugo.distributions.positive import (
    BetaPrime,
    ChiSquared,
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
from conjugo.distributions.sequential import AdjacentCategory, ContinuationRatio, StoppingRatio
from conjugo.distributions.skewed import AsymmetricLaplace, ExGaussian, SkewNormal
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
from conjugo.distributions.transformed import Transformed
from conjugo.distributions.truncated import Truncated
from conjugo.distributions.univariate import Univariate
from conjugo.distributions.vectors import (
    Dirichlet,
    DirichletMultinomial,
    Multinomial,
    MultivariateNormal,
    MultivariateStudentT,
    NormalInverseGamma,
)
from conjugo.distributions.zero_sum import ZeroSum
