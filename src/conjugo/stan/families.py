"""Stan's distributions, as conjugo's families, each with a way to draw from it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from conjugo import distributions as cj
from conjugo import ir
from conjugo.distributions import Distribution, uncommon
from conjugo.ir import Expr, variates
from conjugo.ir import matrix_transpose as flipped
from conjugo.ir.scan import scan


class Family(NamedTuple):
    """`signature` has a letter for the value and then for each argument.

    r is real, i whole, v a vector, m a matrix and c a vector of counts; any may come in an array. `draw`
    takes `noise` uniform draws of the value's shape, and then the arguments.
    """

    signature: str
    build: Callable[..., Distribution]
    draw: Callable[..., Expr] | None = None
    noise: int = 1
    first: int = 0  # the number of the first category
    implied: Callable[[Expr], object] | None = None  # an argument that a density reads off its value
    factor: bool = False  # the value is the Cholesky factor of the family's matrix
    periodic: bool = False  # the value is an angle, which Stan takes on any turn of the circle


# Draws, from uniform ones

_normal, _gamma = variates.normal, variates.gamma


def _beta(u: Expr, v: Expr, a: Expr, b: Expr) -> Expr:
    first = _gamma(u, a)
    return first / (first + _gamma(v, b))


def _overdispersed(u: Expr, v: Expr, mean: Expr, shape: Expr) -> Expr:
    return variates.poisson(u, mean * _gamma(v, shape) / shape)


def _laplace(u: Expr, loc: Expr, scale: Expr, below: Expr | float) -> Expr:
    """With probability `below` under its mode."""
    left, right = ir.log(u / below) / (1 - below), -ir.log((1 - u) / (1 - below)) / below
    return loc + scale / 2 * ir.where(u < below, left, right)


def _skew_normal(u: Expr, v: Expr, loc: Expr, scale: Expr, slant: Expr) -> Expr:
    return loc + scale * (slant * abs(_normal(u)) + _normal(v)) / ir.sqrt(1 + slant * slant)


def _category(u: Expr, p: Expr) -> Expr:
    return 1 + (ir.cumsum(p, -1)[..., :-1] < u[..., None]).sum(-1)


def _rank_among(latent: Expr, cutpoints: Expr) -> Expr:
    return 1 + (cutpoints < latent[..., None]).sum(-1)


def _shares(u: Expr, alpha: Expr) -> Expr:
    sizes = _gamma(u, alpha)
    return sizes / sizes.sum(-1, keepdims=True)


def _tally(u: Expr, p: Expr, n: Expr) -> Expr:
    """Each count is binomial, given those before it."""
    chances = ir.where(p > 0, ir.minimum(p / ir.cumsum(p, -1, reverse=True), 1), 0)
    u, chances = ir.broadcast_arrays(u, chances)

    def step(left: Expr, row: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        count = variates.binomial(row[0], left, row[1])
        return left - count, count

    return scan(step, ir.broadcast_to(n, u.shape[:-1]).T, (u.T, chances.T))[1].T


def _correlated(u: Expr, factor: Expr) -> Expr:
    return (factor * _normal(u)[..., None, :]).sum(-1)


def _multivariate_t(u: Expr, v: Expr, df: Expr, loc: Expr, factor: Expr) -> Expr:
    return loc + _correlated(u, factor) * ir.sqrt(df / 2 / _gamma(v[..., 0], df / 2))[..., None]


def _bartlett(u: Expr, df: Expr) -> Expr:
    """The Cholesky factor of a Wishart draw with the identity for scale."""
    size = u.shape[-1]
    diagonal = ir.sqrt(2 * _gamma(ir.diagonal(u), (df[..., None] - np.arange(size)) / 2))
    return _normal(u) * np.tri(size, k=-1) + diagonal[..., None] * np.eye(size)


def _inverse_wishart(u: Expr, df: Expr, factor: Expr) -> Expr:
    root = ir.solve_triangular(_bartlett(u, df), flipped(factor))
    return flipped(root) @ root


def _lkj_factor(u: Expr, eta: Expr) -> Expr:
    """The correlations of a Wishart draw have the LKJ distribution (Barnard, McCulloch and Meng, 2000)."""
    factor = _bartlett(u, 2 * eta + u.shape[-1] - 1)
    return factor / ir.sqrt(ir.square(factor).sum(-1, keepdims=True))


def _size(x: Expr) -> int:
    return x.shape[-1]


def _total(x: Expr) -> Expr:
    return ir.fold(x.sum(-1))


FAMILIES = {
    "normal": Family("rrr", cj.Normal, lambda u, loc, sd: loc + sd * _normal(u)),
    "std_normal": Family("r", lambda: cj.Normal(0, 1), _normal),
    "student_t": Family(
        "rrrr",
        cj.StudentT,
        lambda u, v, df, loc, s: loc + s * _normal(u) * ir.sqrt(df / 2 / _gamma(v, df / 2)),
        2,
    ),
    "cauchy": Family("rrr", cj.Cauchy, lambda u, loc, s: loc + s * ir.tan(math.pi * (u - 0.5))),
    "double_exponential": Family("rrr", cj.Laplace, lambda u, loc, s: _laplace(u, loc, s, 0.5)),
    "logistic": Family("rrr", cj.Logistic, lambda u, loc, s: loc + s * ir.logit(u)),
    "gumbel": Family(
        "rrr",
        lambda loc, s: uncommon.Gumbel(loc=loc, scale=s),
        lambda u, loc, s: loc - s * ir.log(-ir.log(u)),
    ),
    "skew_normal": Family("rrrr", cj.SkewNormal, _skew_normal, 2),
    "exp_mod_normal": Family(
        "rrrr",
        lambda loc, sd, rate: cj.ExGaussian(loc, sd, 1 / rate),
        lambda u, v, loc, sd, rate: loc + sd * _normal(u) - ir.log(v) / rate,
        2,
    ),
    "skew_double_exponential": Family(
        "rrrr", lambda loc, s, p: cj.AsymmetricLaplace(loc, s / 2, p), _laplace
    ),
    "von_mises": Family("rrr", cj.VonMises, periodic=True),
    "uniform": Family("rrr", cj.Uniform, lambda u, low, high: low + (high - low) * u),
    "beta": Family("rrr", cj.Beta, _beta, 2),
    "beta_proportion": Family(
        "rrr",
        lambda mean, total: cj.Beta(mean=mean, concentration=total),
        lambda u, v, mean, total: _beta(u, v, mean * total, (1 - mean) * total),
        2,
    ),
    "lognormal": Family("rrr", cj.LogNormal, lambda u, loc, sd: ir.exp(loc + sd * _normal(u))),
    "exponential": Family("rr", lambda rate: cj.Exponential(rate=rate), lambda u, rate: -ir.log(u) / rate),
    "gamma": Family("rrr", lambda a, rate: cj.Gamma(a, rate=rate), lambda u, a, rate: _gamma(u, a) / rate),
    "inv_gamma": Family("rrr", lambda a, s: cj.InverseGamma(a, scale=s), lambda u, a, s: s / _gamma(u, a)),
    "chi_square": Family("rr", lambda df: cj.Gamma(df / 2, rate=0.5), lambda u, df: 2 * _gamma(u, df / 2)),
    "inv_chi_square": Family(
        "rr", lambda df: cj.InverseGamma(df / 2, scale=0.5), lambda u, df: 0.5 / _gamma(u, df / 2)
    ),
    "scaled_inv_chi_square": Family(
        "rrr",
        lambda df, s: cj.ScaledInverseChi2(df, var=s * s),
        lambda u, df, s: df * s * s / 2 / _gamma(u, df / 2),
    ),
    "weibull": Family(
        "rrr", lambda a, s: cj.Weibull(a, scale=s), lambda u, a, s: s * (-ir.log(u)) ** (1 / a)
    ),
    "rayleigh": Family(
        "rr", lambda s: cj.Weibull(2, scale=math.sqrt(2) * s), lambda u, s: s * ir.sqrt(-2 * ir.log(u))
    ),
    "frechet": Family(
        "rrr", lambda a, s: uncommon.Frechet(shape=a, scale=s), lambda u, a, s: s * (-ir.log(u)) ** (-1 / a)
    ),
    "loglogistic": Family(
        "rrr",
        lambda s, b: uncommon.LogLogistic(scale=s, shape=b),
        lambda u, s, b: s * ir.exp(ir.logit(u) / b),
    ),
    "pareto": Family("rrr", cj.Pareto, lambda u, low, a: low * u ** (-1 / a)),
    "pareto_type_2": Family(
        "rrrr",
        lambda loc, s, a: uncommon.ShiftedLomax(loc=loc, scale=s, shape=a),
        lambda u, loc, s, a: loc + s * ir.expm1(-ir.log(u) / a),
    ),
    "bernoulli": Family("ir", cj.Bernoulli, lambda u, p: u < p),
    "bernoulli_logit": Family(
        "ir", lambda odds: cj.Bernoulli(logit=odds), lambda u, odds: u < ir.expit(odds)
    ),
    "binomial": Family("iir", cj.Binomial, variates.binomial),
    "binomial_logit": Family(
        "iir",
        lambda n, odds: cj.Binomial(n, logit=odds),
        lambda u, n, odds: variates.binomial(u, n, ir.expit(odds)),
    ),
    "beta_binomial": Family(
        "iirr", cj.BetaBinomial, lambda u, v, w, n, a, b: variates.binomial(u, n, _beta(v, w, a, b)), 3
    ),
    "hypergeometric": Family("iiii", lambda n, a, b: uncommon.Hypergeometric(n=n, a=a, b=b)),
    "discrete_range": Family(
        "iii", cj.DiscreteUniform, lambda u, low, high: low + ir.floor(u * (high - low + 1))
    ),
    "poisson": Family("ir", cj.Poisson, variates.poisson),
    "poisson_log": Family(
        "ir", lambda eta: cj.Poisson(log_rate=eta), lambda u, eta: variates.poisson(u, ir.exp(eta))
    ),
    "neg_binomial": Family(
        "irr",
        lambda a, rate: cj.NegativeBinomial(mean=a / rate, dispersion=a),
        lambda u, v, a, rate: _overdispersed(u, v, a / rate, a),
        2,
    ),
    "neg_binomial_2": Family(
        "irr", lambda mean, a: cj.NegativeBinomial(mean=mean, dispersion=a), _overdispersed, 2
    ),
    "neg_binomial_2_log": Family(
        "irr",
        lambda eta, a: cj.NegativeBinomial(mean=ir.exp(eta), dispersion=a),
        lambda u, v, eta, a: _overdispersed(u, v, ir.exp(eta), a),
        2,
    ),
    "beta_neg_binomial": Family(
        "irrr",
        cj.BetaNegativeBinomial,
        lambda u, v, w, x, r, a, b: variates.poisson(u, _gamma(v, r) * _gamma(w, b) / _gamma(x, a)),
        4,
    ),
    "categorical": Family("iv", cj.Categorical, _category, first=1),
    "categorical_logit": Family(
        "iv", lambda odds: cj.Categorical(logit=odds), lambda u, odds: _category(u, ir.softmax(odds)), first=1
    ),
    "ordered_logistic": Family(
        "irv", cj.OrderedLogistic, lambda u, eta, cuts: _rank_among(eta + ir.logit(u), cuts), first=1
    ),
    "ordered_probit": Family(
        "irv", cj.OrderedProbit, lambda u, eta, cuts: _rank_among(eta + _normal(u), cuts), first=1
    ),
    "multinomial": Family("cv", cj.Multinomial, _tally, implied=_total),
    "multinomial_logit": Family(
        "cv",
        lambda n, odds: cj.Multinomial(n, ir.softmax(odds)),
        lambda u, odds, n: _tally(u, ir.softmax(odds), n),
        implied=_total,
    ),
    "dirichlet_multinomial": Family(
        "cv",
        cj.DirichletMultinomial,
        lambda u, v, alpha, n: _tally(u, _shares(v, alpha), n),
        2,
        implied=_total,
    ),
    "dirichlet": Family("vv", cj.Dirichlet, _shares),
    "multi_normal": Family(
        "vvm", cj.MultivariateNormal, lambda u, loc, cov: loc + _correlated(u, ir.cholesky(cov))
    ),
    "multi_normal_cholesky": Family(
        "vvm",
        lambda loc, low: cj.MultivariateNormal(loc, chol=low),
        lambda u, loc, low: loc + _correlated(u, low),
    ),
    "multi_normal_prec": Family(
        "vvm",
        lambda loc, q: cj.MultivariateNormal(loc, precision=q),
        lambda u, loc, q: (
            loc + ir.solve_triangular(ir.cholesky(q), _normal(u)[..., None], transpose=True)[..., 0]
        ),
    ),
    "multi_student_t": Family(
        "vrvm",
        cj.MultivariateStudentT,
        lambda u, v, df, loc, s: _multivariate_t(u, v, df, loc, ir.cholesky(s)),
        2,
    ),
    "multi_student_t_cholesky": Family(
        "vrvm", lambda df, loc, low: cj.MultivariateStudentT(df, loc, ir.gram(low)), _multivariate_t, 2
    ),
    "lkj_corr": Family("mr", cj.LKJ, lambda u, eta: ir.gram(_lkj_factor(u, eta)), implied=_size),
    "lkj_corr_cholesky": Family("mr", cj.LKJ, _lkj_factor, implied=_size, factor=True),
    "wishart": Family("mrm", cj.Wishart, lambda u, df, s: ir.gram(ir.cholesky(s) @ _bartlett(u, df))),
    "wishart_cholesky": Family(
        "mrm",
        lambda df, low: cj.Wishart(df, ir.gram(low)),
        lambda u, df, low: low @ _bartlett(u, df),
        factor=True,
    ),
    "inv_wishart": Family("mrm", cj.InverseWishart, lambda u, df, s: _inverse_wishart(u, df, ir.cholesky(s))),
    "inv_wishart_cholesky": Family(
        "mrm",
        lambda df, low: cj.InverseWishart(df, ir.gram(low)),
        lambda u, df, low: ir.cholesky(_inverse_wishart(u, df, low)),
        factor=True,
    ),
}
