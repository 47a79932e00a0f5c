"""Families of vectors."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import fisher, saddle, sufficient, variates
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, log, times
from conjugo.distributions.base import Distribution
from conjugo.distributions.bounded import Beta
from conjugo.distributions.categories import PointMass
from conjugo.distributions.counts import Binomial
from conjugo.distributions.domains import (
    COUNT,
    COVARIANCE,
    FACTOR,
    LOGITS,
    POSITIVE,
    POSITIVE_VECTOR,
    REAL,
    REAL_VECTOR,
    SIMPLEX,
)
from conjugo.distributions.markov_fields import SparseNormal
from conjugo.distributions.mixture import SideBySide
from conjugo.distributions.overdispersed import BetaBinomial
from conjugo.distributions.positive import InverseGamma
from conjugo.distributions.real import Normal, StudentT
from conjugo.distributions.supports import Counts, Interval, MeanAndVariance, Simplex, Support
from conjugo.distributions.univariate import Univariate
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape
from conjugo.ir.sparse_matrix import is_sparse


class Vector(Distribution):
    """A family of vectors, as long as the last axis of its last argument. Moments are its marginals'."""

    event_ndim = 1

    @property
    def event_shape(self) -> Shape:
        return list(self.arguments.values())[-1].shape[-1:]

    def _elementwise(self, family: type[Univariate], **arguments: Any) -> Univariate:
        folded = {name: ir.fold(ir.as_expr(value)) for name, value in arguments.items()}
        return family.from_arguments(folded, check=False)._stretched(self.batch_shape + self.event_shape)

    def _mean(self, *numbers: Any, **kwargs: Any) -> Any:
        return self.marginals().mean()

    def _var(self, *numbers: Any, **kwargs: Any) -> Any:
        return self.marginals().var()


def _others(alpha: Expr) -> Expr:
    """The sum of the other elements, without subtracting from a total that one element may swamp."""
    zero = ir.zeros((*alpha.shape[:-1], 1))
    before = ir.concatenate([zero, ir.cumsum(alpha[..., :-1], -1)], -1)
    return before + ir.concatenate([ir.cumsum(alpha[..., 1:], -1, reverse=True), zero], -1)


_SHARES = {"alpha": POSITIVE_VECTOR, "concentration": POSITIVE, "logit": REAL_VECTOR}


def _alpha(alpha: Any = None, concentration: Any = None, logit: Any = None) -> Expr:
    return concentration[..., None] * ir.softmax(logit) if alpha is None else alpha


class Dirichlet(Vector, stored_as="Dirichlet"):
    """Vectors of probabilities that sum to 1. Give `alpha`, or `concentration` and `logit`.

    Args:
        alpha: A positive number for each category, on the last axis. The mean is alpha / sum(alpha).
        concentration: sum(alpha).
        logit: The logarithms of the mean, up to a constant.
    """

    has_total = True
    domains: ClassVar = _SHARES
    support = Simplex()

    def __init__(self, alpha: Any = None, *, concentration: Any = None, logit: Any = None) -> None:
        super().__init__(**self._one_form({"alpha": alpha}, {"concentration": concentration, "logit": logit}))

    def _canonical(self, **shares: Expr) -> dict[str, Expr]:
        return {"alpha": _alpha(**shares)}

    def _log_density(self, x: Expr, alpha: Expr) -> Expr:
        return times(alpha - 1, ir.log(x)).sum(-1) + ir.lgamma(alpha.sum(-1)) - ir.lgamma(alpha).sum(-1)

    def _logpdf(self, x: Array, alpha: Array) -> Array:
        precise = saddle.log_dirichlet_kernel(alpha, x) - np.log(x).sum(-1)
        return np.where((alpha.sum(-1) > 20) & np.isfinite(precise), precise, super()._logpdf(x))

    def mean_expression(self, alpha: Expr) -> Expr:
        return alpha / alpha.sum(-1, keepdims=True)

    def marginals(self) -> Univariate:
        alpha = self.terms["alpha"]
        if self.event_shape == (1,):
            return self._elementwise(PointMass, value=1)
        return self._elementwise(Beta, a=alpha, b=_others(alpha))

    def _mode(self, alpha: Array) -> Array:
        excess = np.maximum(alpha - 1, 0)
        corner = np.arange(alpha.shape[-1]) == alpha.argmax(-1)[..., None]
        weights = np.where((alpha == 1).all(-1, keepdims=True), 1, corner)
        weights = np.where(excess.any(-1, keepdims=True), excess, weights)
        return weights / weights.sum(-1, keepdims=True)

    def _draw(self, generator: Generator, size: Shape, alpha: Array) -> Array:
        return variates.dirichlet(generator, alpha, size)


class Tally(Vector):
    """How many of `n` trials fall in each category."""

    categorical = True
    has_total = True
    discrete = True
    domains: ClassVar = {"n": COUNT, "p": SIMPLEX, **_SHARES, "logit": LOGITS}

    @property
    def support(self) -> Support:
        return Counts(self.terms["n"])

    @staticmethod
    def _log_orderings(x: Expr, n: Expr) -> Expr:
        return ir.lgamma(n + 1) - ir.lgamma(x + 1).sum(-1)


def _apportion(counts: Array, n: Array, priority: Any) -> Array:
    """Hand out the trials that remain one at a time, each where it raises the probability most."""
    while (short := (counts.sum(-1) < n)[..., None]).any():
        counts = counts + short * (np.arange(counts.shape[-1]) == priority(counts).argmax(-1)[..., None])
    return counts


class Multinomial(Tally, stored_as="Multinomial"):
    """Counts by category in `n` trials. Give `p` or `logit`.

    Args:
        n: The number of trials.
        p: The probabilities, on the last axis.
        logit: Their logarithms, up to a constant.
    """

    information_omits = ("n",)
    pooling = sufficient.TRIALS

    def __init__(self, n: Any, p: Any = None, *, logit: Any = None) -> None:
        super().__init__(n=n, **self._one_form({"p": p}, {"logit": logit}))

    def _canonical(self, n: Expr, p: Any = None, logit: Any = None) -> dict[str, Expr]:
        return {"n": n, "p": ir.softmax(logit) if p is None else p}

    def _log_density(self, x: Expr, n: Expr, p: Expr) -> Expr:
        return times(x, log(p)).sum(-1) + self._log_orderings(x, n)

    def _logpdf(self, x: Array, n: Array, p: Array) -> Array:
        return saddle.log_multinomial(x, p)

    def marginals(self) -> Univariate:
        return self._elementwise(Binomial, n=self.terms["n"][..., None], p=self.terms["p"])

    def _mode(self, n: Array, p: Array) -> Array:
        start = np.floor(n[..., None] * (p / p.sum(-1, keepdims=True)))
        return _apportion(start, n, lambda counts: p / (counts + 1))

    def _draw(self, generator: Generator, size: Shape, n: Array, p: Array) -> Any:
        return variates.multinomial(generator, n, p, size)

    def mean_expression(self, n: Expr, p: Expr) -> Expr:
        return n[..., None] * p

    def information(self, n: Expr, p: Expr) -> list[fisher.Entry]:
        return fisher.of_rate(p, n[..., None], axes=1)


class DirichletMultinomial(Tally, stored_as="DirichletMultinomial"):
    """Counts by category in `n` trials that share probabilities drawn from Dirichlet(alpha).

    Args:
        n: The number of trials.
        alpha: A positive number for each category, on the last axis.
        concentration: sum(alpha). With `logit`, it replaces `alpha`.
        logit: The logarithms of the mean probabilities, up to a constant.
    """

    def __init__(self, n: Any, alpha: Any = None, *, concentration: Any = None, logit: Any = None) -> None:
        shares = self._one_form({"alpha": alpha}, {"concentration": concentration, "logit": logit})
        super().__init__(n=n, **shares)

    def _canonical(self, n: Expr, **shares: Expr) -> dict[str, Expr]:
        return {"n": n, "alpha": _alpha(**shares)}

    def _log_density(self, x: Expr, n: Expr, alpha: Expr) -> Expr:
        return ir.log_rising(alpha, x).sum(-1) - ir.log_rising(alpha.sum(-1), n) + self._log_orderings(x, n)

    def mean_expression(self, n: Expr, alpha: Expr) -> Expr:
        return n[..., None] * alpha / alpha.sum(-1, keepdims=True)

    def _logpdf(self, x: Array, n: Array, alpha: Array) -> Array:
        p = (alpha + x) / (alpha + x).sum(-1, keepdims=True)  # likelihood times prior over posterior, at p
        posterior = saddle.log_dirichlet_kernel(alpha + x, p)
        return saddle.log_multinomial(x, p) + saddle.log_dirichlet_kernel(alpha, p) - posterior

    def marginals(self) -> Univariate:
        n, alpha = self.terms["n"][..., None], self.terms["alpha"]
        if self.event_shape == (1,):
            return self._elementwise(PointMass, value=n)
        return self._elementwise(BetaBinomial, n=n, a=alpha, b=_others(alpha))

    def _mode(self, n: Array, alpha: Array) -> Array:
        excess = np.maximum(alpha - 1, 0)
        corner = np.arange(alpha.shape[-1]) == alpha.argmax(-1)[..., None]
        shares = np.where(excess.any(-1, keepdims=True), excess / excess.sum(-1, keepdims=True), corner)
        return _apportion(np.floor(n[..., None] * shares), n, lambda counts: excess / (counts + 1))

    def _draw(self, generator: Generator, size: Shape, n: Array, alpha: Array) -> Any:
        return variates.multinomial(generator, n, variates.dirichlet(generator, alpha, size), size)


def log_diagonal(factor: Expr) -> Expr:
    """Half the log determinant of the matrix with this Cholesky factor."""
    return ir.log(ir.diagonal(factor)).sum(-1)


def _squared_distance(factor: Expr, residual: Expr) -> Expr:
    """|inverse(L) r|^2. Rows that share a factor are solved for together."""
    if factor.ndim == 2 and residual.ndim >= 2:
        return ir.square(ir.solve_triangular(factor, ir.matrix_transpose(residual))).sum(-2)
    return ir.square(ir.solve_triangular(factor, residual[..., None])).sum((-2, -1))


def _correlated(generator: Generator, size: Shape, factor: Any) -> Any:
    noise = generator.standard_normal(size)
    return noise @ factor.T if factor.ndim == 2 else np.einsum("...ij,...j->...i", factor, noise)


class Elliptical(Vector):
    """A family with a centre and, as its last argument, a matrix. A scalar centre serves every element."""

    support = Interval(event_ndim=1)

    def __init__(self, centre: str, **arguments: Any) -> None:
        given = {name: self._convert(name, value) for name, value in arguments.items()}
        length = list(given.values())[-1].shape[-1:]
        if given[centre].shape[-1:] in ((), (1,)):
            given[centre] = ir.broadcast_like(given[centre], ir.zeros(length))
        super().__init__(**given)

    def _check_structure(self) -> None:
        *_, (name, centre), (matrix_name, matrix) = self.arguments.items()
        if centre.shape[-1] != matrix.shape[-1]:
            raise ConjugoError(
                f"{self.family}'s {name} has shape {centre.shape}, but its {matrix_name} has shape "
                f"{matrix.shape}. The matrix needs a row and a column for each element of the {name}."
            )

    def location_term(self) -> Expr:
        return list(self.terms.values())[-2]

    def _mode(self, *numbers: Array) -> Array:
        return numbers[-2]


class MultivariateNormal(Elliptical, stored_as="MultivariateNormal"):
    """The multivariate normal distribution. Give one of `cov`, `chol` and `precision`.

    Args:
        mean: A vector, or one number for every element.
        cov: The covariance matrix.
        chol: Its lower Cholesky factor.
        precision: Its inverse. This may be a SciPy sparse matrix, or a sum of unknowns times such matrices.
    """

    domains: ClassVar = {"mean": REAL_VECTOR, "cov": COVARIANCE, "chol": FACTOR, "precision": COVARIANCE}
    information_omits = ("chol",)
    pooling = sufficient.MEAN_AND_COVARIANCE

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        if cls is MultivariateNormal and is_sparse(named.get("precision")):
            return SparseNormal(*arguments, **named)
        return super().__new__(cls)

    def __init__(self, mean: Any = 0, cov: Any = None, *, chol: Any = None, precision: Any = None) -> None:
        if is_sparse(cov) or is_sparse(chol):
            raise ConjugoError(
                "Only MultivariateNormal's precision= may be sparse. Use .toarray() on this one."
            )
        matrix = self._one_form({"cov": cov}, {"chol": chol}, {"precision": precision})
        super().__init__("mean", mean=mean, **matrix)

    def _printed_by_name(self) -> Any:
        return ("cov", "chol", "precision")

    def _canonical(
        self, mean: Expr, cov: Any = None, chol: Any = None, precision: Any = None
    ) -> dict[str, Expr]:
        if chol is None:
            chol = ir.cholesky(inverse_from_factor(ir.cholesky(precision)) if cov is None else cov)
        return {"loc": mean, "chol": chol}

    def _other_forms(self, loc: Expr, chol: Expr) -> dict[str, Expr]:
        return {"cov": ir.gram(chol), "precision": inverse_from_factor(chol)}

    def _log_density(self, x: Expr, loc: Expr, chol: Expr) -> Expr:
        constant = loc.shape[-1] * HALF_LOG_TWO_PI
        if "precision" not in self.arguments:
            return -0.5 * _squared_distance(chol, x - loc) - log_diagonal(chol) - constant
        root = ir.cholesky(self.arguments["precision"])
        scaled = (x - loc) @ root if root.ndim == 2 else ((x - loc)[..., None] * root).sum(-2)
        return -0.5 * ir.square(scaled).sum(-1) + log_diagonal(root) - constant

    def marginals(self) -> Univariate:
        loc, chol = self.terms.values()
        return self._elementwise(Normal, mean=loc, sd=ir.sqrt(ir.square(chol).sum(-1)))

    def _draw(self, generator: Generator, size: Shape, loc: Array, chol: Array) -> Array:
        return loc + _correlated(generator, size, chol)

    def mean_expression(self, loc: Expr, chol: Expr) -> Expr:
        return loc

    def information(self, loc: Expr, chol: Expr) -> list[fisher.Entry]:
        return fisher.diagonal(ir.solve_triangular(chol, loc[..., None])[..., 0], 1, axes=1)


def inverse_from_factor(factor: Expr) -> Expr:
    """The inverse of the matrix with this Cholesky factor."""
    undone = ir.solve_triangular(factor, ir.constant(np.eye(factor.shape[-1])))
    return ir.matrix_transpose(undone) @ undone


class MultivariateStudentT(Elliptical, stored_as="MultivariateStudentT"):
    """The multivariate t distribution.

    Args:
        df: The degrees of freedom.
        loc: The centre, a vector.
        scale: A matrix. The covariance is scale * df / (df - 2).
    """

    heavy_tailed = True
    domains: ClassVar = {"df": POSITIVE, "loc": REAL_VECTOR, "scale": COVARIANCE}

    def __init__(self, df: Any, loc: Any, scale: Any) -> None:
        super().__init__("loc", df=df, loc=loc, scale=scale)

    def _log_density(self, x: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
        size, factor = loc.shape[-1], ir.cholesky(scale)
        constant = ir.log_rising(0.5 * df, size / 2) - size / 2 * ir.log(math.pi * df) - log_diagonal(factor)
        return -0.5 * (df + size) * ir.log1p(_squared_distance(factor, x - loc) * (1 / df)) + constant

    def marginals(self) -> Univariate:
        df, loc, scale = self.terms.values()
        return self._elementwise(StudentT, df=df[..., None], loc=loc, scale=ir.sqrt(ir.diagonal(scale)))

    def _draw(self, generator: Generator, size: Shape, df: Array, loc: Array, scale: Array) -> Array:
        spread = np.sqrt(df / generator.chisquare(df, size[:-1]))
        return loc + spread[..., None] * _correlated(generator, size, np.linalg.cholesky(scale))


class NormalInverseGamma(Vector, stored_as="NormalInverseGamma"):
    """Pairs (m, v), where v is InverseGamma(shape, scale) and m is Normal(mean, var=v / n0).

    Args:
        mean: The centre of m.
        n0: The number of observations that the prior of m is worth.
        shape: The shape of v's distribution.
        scale: The scale of v's distribution.
    """

    domains: ClassVar = {"mean": REAL, "n0": POSITIVE, "shape": POSITIVE, "scale": POSITIVE}
    event_shape = (2,)
    support = MeanAndVariance()

    def __init__(self, mean: Any, n0: Any, shape: Any, scale: Any) -> None:
        super().__init__(mean=mean, n0=n0, shape=shape, scale=scale)

    def _log_density(self, x: Expr, mean: Expr, n0: Expr, shape: Expr, scale: Expr) -> Expr:
        variance = x[..., 1]
        kernel = (
            -(shape + 1.5) * ir.log(variance) - (scale + 0.5 * n0 * ir.square(x[..., 0] - mean)) / variance
        )
        constant = 0.5 * log(n0) + shape * log(scale) - ir.lgamma(shape) - HALF_LOG_TWO_PI
        return ir.where(variance > 0, kernel, -math.inf) + constant

    def _logpdf(self, x: Array, mean: Array, n0: Array, shape: Array, scale: Array) -> Array:
        variance = InverseGamma.unchecked(shape=shape, scale=scale).logpdf(x[..., 1])
        centre = Normal(0, 1)._logpdf(x[..., 0], mean, np.sqrt(x[..., 1] / n0))
        return np.where(x[..., 1] > 0, variance + centre, -math.inf)

    def marginals(self) -> Univariate:
        mean, n0, shape, scale = (term[..., None] if term.shape else term for term in self.terms.values())
        centre = self._elementwise(StudentT, df=2 * shape, loc=mean, scale=ir.sqrt(scale / (shape * n0)))
        return SideBySide(np.eye(2), [centre, self._elementwise(InverseGamma, shape=shape, scale=scale)])

    def _mode(self, mean: Array, n0: Array, shape: Array, scale: Array) -> Array:
        return np.stack(np.broadcast_arrays(mean, scale / (shape + 1.5)), -1)

    def _draw(
        self, generator: Generator, size: Shape, mean: Array, n0: Array, shape: Array, scale: Array
    ) -> Array:
        variance = scale / generator.standard_gamma(shape, size[:-1])
        return np.stack([mean + np.sqrt(variance / n0) * generator.standard_normal(size[:-1]), variance], -1)
