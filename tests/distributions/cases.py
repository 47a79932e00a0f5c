"""The table behind the shared battery: every family and spelling, with an independent reference."""

import math
from typing import NamedTuple

import mpmath
import numpy as np
from scipy import special, stats

from conjugo import distributions as cj
from conjugo.distributions.geometric import BetaGeometric
from conjugo.distributions.uncommon import Burr, FlatPareto


class Case(NamedTuple):
    law: cj.Distribution
    reference: object  # has SciPy's logpdf or logpmf, and for scalars cdf and sf


class Masses:
    """A discrete law from its masses on 0, 1, ..."""

    def __init__(self, masses):
        self.masses = np.asarray(masses) / np.sum(masses)

    def logpmf(self, k):
        return np.log(self.masses[np.asarray(k, dtype=int)])

    def cdf(self, k):
        return np.array([self.masses[: int(at) + 1].sum() for at in k])

    def sf(self, k):
        return np.array([self.masses[int(at) + 1 :].sum() for at in k])


class Cut:
    """A continuous SciPy law between limits that are not far into a tail."""

    def __init__(self, law, low, high):
        self.law, self.low, self.high, self.mass = law, low, high, law.cdf(high) - law.cdf(low)

    def logpdf(self, x):
        return self.law.logpdf(x) - math.log(self.mass)

    def cdf(self, x):
        return (self.law.cdf(x) - self.law.cdf(self.low)) / self.mass

    def sf(self, x):
        return (self.law.sf(x) - self.law.sf(self.high)) / self.mass


class Blend:
    def __init__(self, weights, laws):
        self.parts = list(zip(weights, laws, strict=True))

    def logpdf(self, x):
        return special.logsumexp([math.log(weight) + law.logpdf(x) for weight, law in self.parts], 0)

    def cdf(self, x):
        return sum(weight * law.cdf(x) for weight, law in self.parts)

    def sf(self, x):
        return sum(weight * law.sf(x) for weight, law in self.parts)


class Mirrored:
    def __init__(self, law):
        self.logpdf = lambda x: law.logpdf(-x)
        self.cdf, self.sf = lambda x: law.sf(-x), lambda x: law.cdf(-x)


class BetaNegativeBinomial:
    """In mpmath, since SciPy's takes only a whole r."""

    def __init__(self, r, a, b):
        self.r, self.a, self.b = r, a, b

    def mass(self, k):
        ways = mpmath.binomial(k + self.r - 1, k)
        return ways * mpmath.beta(self.a + self.r, self.b + k) / mpmath.beta(self.a, self.b)

    def logpmf(self, k):
        return np.array([float(mpmath.log(self.mass(at))) for at in k])

    def cdf(self, k):
        return 1 - self.sf(k)

    def sf(self, k):
        with mpmath.workdps(40):
            return np.array([float(1 - mpmath.fsum(map(self.mass, range(int(at) + 1)))) for at in k])


class Density:
    def __init__(self, logpdf):
        self.logpdf = logpdf


def cut_masses(law, low, high):
    counts = np.arange(600)
    return Masses(law.pmf(counts) * (counts >= low) * (counts <= high))


def half(law):
    return Cut(law, 0, np.inf)


def stopped(chances):
    """From the chance of stopping at each step."""
    return Masses(np.append(chances, 1) * np.cumprod(np.append(1, 1 - chances)))


class Hazards:
    """From a cumulative hazard that is linear between its starts."""

    def __init__(self, rates, starts):
        self.rates, self.starts, self.lengths = np.array(rates), np.array(starts), np.diff([*starts, np.inf])

    def cumulative(self, x):
        return np.clip(np.asarray(x)[..., None] - self.starts, 0, self.lengths) @ self.rates

    def logpdf(self, x):
        return np.log(self.rates[np.searchsorted(self.starts[1:], x)]) - self.cumulative(x)

    def cdf(self, x):
        return -np.expm1(-self.cumulative(x))

    def sf(self, x):
        return np.exp(-self.cumulative(x))


STEPS = np.array([-1, 0.5, -0.2])

SCALARS = [
    Case(cj.SkewNormal(1, 2, 3), stats.skewnorm(3, 1, 2)),
    Case(
        cj.SkewNormal(mean=-2 / math.sqrt(math.pi), sd=2 * math.sqrt(1 - 1 / math.pi), alpha=-1),
        stats.skewnorm(-1, 0, 2),
    ),
    Case(cj.ExGaussian(1, 2, 3), stats.exponnorm(1.5, 1, 2)),
    Case(cj.AsymmetricLaplace(1, 0.6, 0.9), stats.laplace_asymmetric(3, 1, 2)),
    Case(cj.VonMises(0, 2.5), Cut(stats.vonmises(2.5), -math.pi, math.pi)),
    Case(
        cj.PiecewiseExponential([1, 0.4, 0.25], [0, 0.2, 1], math.log(2)), Hazards([2, 0.8, 0.5], [0, 0.2, 1])
    ),
    Case(cj.StoppingRatio(logit=STEPS), stopped(special.expit(STEPS))),
    Case(cj.StoppingRatio(cloglog=STEPS), stopped(1 - np.exp(-np.exp(STEPS)))),
    Case(cj.ContinuationRatio(probit=STEPS), stopped(special.ndtr(-STEPS))),
    Case(cj.ContinuationRatio(cloglog=STEPS), stopped(np.exp(-np.exp(STEPS)))),
    Case(cj.AdjacentCategory(logit=STEPS), Masses(np.exp([0, -1, -0.5, -0.7]))),
    Case(cj.Normal(1.5, 2), stats.norm(1.5, 2)),
    Case(cj.Normal(-1, var=9), stats.norm(-1, 3)),
    Case(cj.Normal(0.5, precision=4), stats.norm(0.5, 0.5)),
    Case(cj.StudentT(5.5, 1, 2), stats.t(5.5, 1, 2)),
    Case(cj.Cauchy(1, 2), stats.cauchy(1, 2)),
    Case(cj.Laplace(1, 2), stats.laplace(1, 2)),
    Case(cj.Logistic(1, 2), stats.logistic(1, 2)),
    Case(cj.HalfNormal(2), stats.halfnorm(0, 2)),
    Case(cj.HalfCauchy(2), stats.halfcauchy(0, 2)),
    Case(cj.HalfStudentT(4.5, 2), half(stats.t(4.5, 0, 2))),
    Case(cj.LogNormal(0.3, 0.6), stats.lognorm(0.6, 0, math.exp(0.3))),
    Case(cj.Gamma(2.5, rate=3), stats.gamma(2.5, 0, 1 / 3)),
    Case(cj.Gamma(0.6, scale=3), stats.gamma(0.6, 0, 3)),
    Case(cj.Gamma(45, rate=2), stats.gamma(45, 0, 0.5)),
    Case(cj.Exponential(rate=3), stats.expon(0, 1 / 3)),
    Case(cj.Exponential(scale=3), stats.expon(0, 3)),
    Case(cj.InverseGamma(14.5, scale=3), stats.invgamma(14.5, 0, 3)),
    Case(cj.ChiSquared(3.5), stats.chi2(3.5)),
    Case(cj.Geometric(0.3), stats.geom(0.3, -1)),
    Case(cj.Geometric(0.02, minimum=1), stats.geom(0.02)),
    Case(BetaGeometric(24, 30), BetaNegativeBinomial(1, 24, 30)),
    Case(
        FlatPareto(shape=4, loc=0, scale=2),
        Blend(
            [0.8, 0.1, 0.1],
            [stats.uniform(-2, 4), stats.pareto(4, 0, 2), Mirrored(stats.pareto(4, 0, 2))],
        ),
    ),
    Case(Burr(shape=2.5, a=4, scale=3), stats.burr12(2.5, 4, 0, 3)),
    Case(cj.ScaledInverseChi2(9, var=2), stats.invgamma(4.5, 0, 9)),
    Case(cj.Pareto(2, 4.5), stats.pareto(4.5, 0, 2)),
    Case(cj.Weibull(1.7, scale=2), stats.weibull_min(1.7, 0, 2)),
    Case(cj.Lomax(4.5, 2), stats.lomax(4.5, 0, 2)),
    Case(cj.BetaPrime(2.5, 5, scale=2), stats.betaprime(2.5, 5, 0, 2)),
    Case(cj.Uniform(-1, 3), stats.uniform(-1, 4)),
    Case(cj.Beta(2.5, 4), stats.beta(2.5, 4)),
    Case(cj.Beta(0.7, 0.9), stats.beta(0.7, 0.9)),
    Case(cj.Beta(mean=0.3, concentration=40), stats.beta(12, 28)),
    Case(cj.Bernoulli(0.3), stats.bernoulli(0.3)),
    Case(cj.Bernoulli(logit=0.7), stats.bernoulli(special.expit(0.7))),
    Case(cj.Bernoulli(probit=-0.4), stats.bernoulli(special.ndtr(-0.4))),
    Case(cj.Binomial(40, 0.3), stats.binom(40, 0.3)),
    Case(cj.Binomial(12, logit=0.7), stats.binom(12, special.expit(0.7))),
    Case(cj.Binomial(12, logit=0), stats.binom(12, 0.5)),
    Case(cj.Binomial(12, probit=-0.4), stats.binom(12, special.ndtr(-0.4))),
    Case(cj.Poisson(3.5), stats.poisson(3.5)),
    Case(cj.Poisson(log_rate=4), stats.poisson(math.exp(4))),
    Case(cj.NegativeBinomial(2.5, 0.3), stats.nbinom(2.5, 0.3)),
    Case(cj.NegativeBinomial(mean=6, dispersion=0.75), stats.nbinom(0.75, 0.75 / 6.75)),
    Case(cj.BetaBinomial(15, 2.5, 4), Masses(stats.betabinom(15, 2.5, 4).pmf(range(16)))),
    Case(cj.BetaBinomial(9, 0.4, 0.6), Masses(stats.betabinom(9, 0.4, 0.6).pmf(range(10)))),
    Case(cj.BetaNegativeBinomial(2.5, 24, 30), BetaNegativeBinomial(2.5, 24, 30)),
    Case(cj.Categorical([0.4, 0.1, 0.5]), Masses([4, 1, 5])),
    Case(cj.Categorical(logit=[1, -1, 0.5, 2]), Masses(np.exp([1, -1, 0.5, 2]))),
    Case(
        cj.OrderedLogistic(0.4, [-1, 0.5, 2]),
        Masses(np.diff(special.expit(np.array([-np.inf, -1, 0.5, 2, np.inf]) - 0.4))),
    ),
    Case(
        cj.OrderedProbit(0.4, [-1, 0.5, 2]),
        Masses(np.diff(special.ndtr(np.array([-np.inf, -1, 0.5, 2, np.inf]) - 0.4))),
    ),
    Case(cj.Binomial(9, cloglog=-0.5), stats.binom(9, 1 - np.exp(-np.exp(-0.5)))),
    Case(cj.DiscreteUniform(-2, 4), stats.randint(-2, 5)),
    Case(cj.PointMass(3), Masses([0, 0, 0, 1])),
    Case(cj.Truncated(cj.Normal(1, 2), -1, 2), stats.truncnorm(-1, 0.5, 1, 2)),
    Case(cj.Truncated(cj.Normal(1, 2), low=21), stats.truncnorm(10, np.inf, 1, 2)),
    Case(cj.Truncated(cj.Normal(1, 2), -81, -79), stats.truncnorm(-41, -40, 1, 2)),
    Case(cj.Truncated(cj.StudentT(6, 0, 2), low=0), half(stats.t(6, 0, 2))),
    Case(cj.Truncated(cj.Gamma(3, rate=2), high=2), Cut(stats.gamma(3, 0, 0.5), 0, 2)),
    Case(cj.Truncated(cj.Poisson(2.5), low=1), cut_masses(stats.poisson(2.5), 1, np.inf)),
    Case(cj.Truncated(cj.Poisson(2.5), 29.5, 35), cut_masses(stats.poisson(2.5), 30, 35)),
    Case(cj.Truncated(cj.NegativeBinomial(2, 0.3), 1, 8), cut_masses(stats.nbinom(2, 0.3), 1, 8)),
    Case(cj.Truncated(cj.BetaBinomial(15, 2.5, 4), 2, 9), cut_masses(stats.betabinom(15, 2.5, 4), 2, 9)),
    Case(
        cj.Mixture([0.3, 0.7], [cj.Normal(-2, 1), cj.Gamma(9, rate=2)]),
        Blend([0.3, 0.7], [stats.norm(-2, 1), stats.gamma(9, 0, 0.5)]),
    ),
    Case(
        cj.Mixture([0.3, 0.7], [cj.PointMass(0), cj.Poisson(6)]),
        Masses(0.3 * (np.arange(300) == 0) + 0.7 * stats.poisson(6).pmf(range(300))),
    ),
    Case(
        cj.Truncated(cj.Mixture([0.4, 0.6], [cj.Normal(-3, 1), cj.Normal(3, 1)]), -4, 6),
        Cut(Blend([0.4, 0.6], [stats.norm(-3, 1), stats.norm(3, 1)]), -4, 6),
    ),
    Case(cj.Beta(1, 1).transformed("logit"), stats.logistic()),
    Case(cj.Gamma(2.5, rate=2).transformed("log"), stats.loggamma(2.5, -math.log(2))),
    Case(cj.Normal(0.3, 0.6).transformed("exp"), stats.lognorm(0.6, 0, math.exp(0.3))),
    Case(cj.Logistic(0, 1).transformed("expit"), stats.uniform()),
    Case(cj.Gamma(1.5, rate=0.5).transformed("sqrt"), stats.chi(3)),
    Case(cj.HalfNormal(1).transformed("square"), stats.chi2(1)),
    Case(cj.Gamma(6, rate=2).transformed("reciprocal"), stats.invgamma(6, 0, 2)),
    Case(
        cj.Exponential(rate=1).transformed(lambda x: -2 * np.log(x), lambda y: np.exp(-y / 2)),
        stats.gumbel_r(0, 2),
    ),
]

MATRIX = np.array([[2, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1.5]])
CENTRE = np.array([1, -2, 0.5])

JOINT = [
    Case(cj.Dirichlet(concentration=16, logit=np.log([1, 2, 5])), stats.dirichlet([2, 4, 10])),
    Case(cj.Multinomial(7, logit=np.log([1, 2, 5])), stats.multinomial(7, [0.125, 0.25, 0.625])),
    Case(
        cj.DirichletMultinomial(7, concentration=8, logit=np.log([1, 2, 5])),
        stats.dirichlet_multinomial([1, 2, 5], 7),
    ),
    Case(cj.Dirichlet([2, 0.8, 4]), stats.dirichlet([2, 0.8, 4])),
    Case(cj.Dirichlet([20, 30, 4]), stats.dirichlet([20, 30, 4])),
    Case(cj.Multinomial(9, [0.2, 0.5, 0.3]), stats.multinomial(9, [0.2, 0.5, 0.3])),
    Case(cj.DirichletMultinomial(9, [2, 0.8, 4]), stats.dirichlet_multinomial([2, 0.8, 4], 9)),
    Case(cj.MultivariateNormal(CENTRE, cov=MATRIX), stats.multivariate_normal(CENTRE, MATRIX)),
    Case(
        cj.MultivariateNormal(1, chol=np.linalg.cholesky(MATRIX)), stats.multivariate_normal([1] * 3, MATRIX)
    ),
    Case(
        cj.MultivariateNormal(CENTRE, precision=MATRIX),
        stats.multivariate_normal(CENTRE, np.linalg.inv(MATRIX)),
    ),
    Case(cj.MultivariateStudentT(12, CENTRE, MATRIX), stats.multivariate_t(CENTRE, MATRIX, 12)),
    Case(
        cj.NormalInverseGamma(1, 2, 12, 3),
        Density(
            lambda x: stats.invgamma(12, 0, 3).logpdf(x[1]) + stats.norm(1, (x[1] / 2) ** 0.5).logpdf(x[0])
        ),
    ),
    Case(cj.LKJ(2, 2.5), Density(lambda x: stats.beta(2.5, 2.5, -1, 2).logpdf(x[1, 0]))),
    # The 3 x 3 correlation matrices fill a volume of pi^2 / 2.
    Case(cj.LKJ(3, 1), Density(lambda x: -math.log(math.pi**2 / 2))),
    Case(cj.Wishart(6.5, MATRIX), stats.wishart(6.5, MATRIX)),
    Case(cj.InverseWishart(25, MATRIX), stats.invwishart(25, MATRIX)),
    Case(
        cj.Mixture(
            [0.4, 0.6], [cj.MultivariateNormal(0, cov=MATRIX), cj.MultivariateStudentT(12, CENTRE, MATRIX)]
        ),
        Blend(
            [0.4, 0.6], [stats.multivariate_normal(None, MATRIX), stats.multivariate_t(CENTRE, MATRIX, 12)]
        ),
    ),
]
