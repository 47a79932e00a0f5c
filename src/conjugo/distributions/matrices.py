"""Families of correlation and covariance matrices."""

import math
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import variates
from conjugo.distributions.algebra import LOG_TWO, times
from conjugo.distributions.base import Distribution
from conjugo.distributions.bounded import Beta
from conjugo.distributions.categories import PointMass
from conjugo.distributions.conditions import unproved
from conjugo.distributions.domains import COVARIANCE, POSITIVE, Domain
from conjugo.distributions.mixture import SideBySide
from conjugo.distributions.supports import CorrelationMatrix, CovarianceMatrix
from conjugo.distributions.univariate import Univariate
from conjugo.distributions.vectors import log_diagonal
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape


def _to_correlation(fraction: Expr) -> Expr:
    return 2 * fraction - 1


def _to_fraction(correlation: Expr) -> Expr:
    return (correlation + 1) / 2


class LKJ(Distribution, stored_as="LKJ"):
    """Correlation matrices with density proportional to det^(eta - 1) (Lewandowski, Kurowicka and Joe 2009).

    Args:
        n: The number of rows and of columns.
        eta: 1 is uniform, and a larger value favours the identity.
    """

    event_ndim = 2
    domains: ClassVar = {"eta": POSITIVE}
    support = CorrelationMatrix()

    def __init__(self, n: Any, eta: Any = 1) -> None:
        if not isinstance(n, Real) or not (float(n) >= 1 and float(n).is_integer()):
            raise ConjugoError(
                f"LKJ's n must be a whole number, at least 1, but is {n!r}. Pass the matrix's size."
            )
        super().__init__(n=int(float(n)), eta=eta)

    @property
    def event_shape(self) -> Shape:
        return (self.arguments["n"],) * 2

    def _log_density(self, x: Expr, eta: Expr) -> Expr:
        # The partial correlations are independent, and `count` of them are Beta(b, b) on (-1, 1).
        count = ir.constant(np.arange(1, x.shape[-1]))
        peaks = ir.log_rising(eta[..., None] + 0.5 * (count - 1), 0.5) - 0.5 * math.log(math.pi)
        return times(2 * (eta - 1), log_diagonal(ir.cholesky(x))) + (count * peaks).sum(-1)

    def marginals(self) -> Univariate:
        size, eta = self.arguments["n"], self.terms["eta"]
        shape = ir.fold((eta[..., None, None] if eta.shape else eta) + max(size / 2 - 1, 0))
        correlation = Beta(shape, shape).transformed(_to_correlation, _to_fraction)
        chosen = np.stack([np.eye(size), 1 - np.eye(size)], -1)
        return SideBySide(chosen, [PointMass(1), correlation])._stretched(self.batch_shape + self.event_shape)

    def _mean(self, eta: Array) -> Array:
        return np.eye(self.n)

    def _var(self, eta: Array) -> Array:
        return (1 - np.eye(self.n)) / (2 * eta[..., None, None] + self.n - 1)

    def _mode(self, eta: Array) -> Array:
        return np.where(eta[..., None, None] >= 1, np.eye(self.n), np.nan)

    def _draw(self, generator: Generator, size: Shape, eta: Array) -> Array:
        shape = eta[..., None] + (self.n - 2 - np.tril_indices(self.n, -1)[1]) / 2
        first, second = (
            variates.log_gamma(generator, shape, self.support.free_shape(size)) for _ in range(2)
        )
        matrices = self.support.constrain(ir.constant((first - second) / 2), size)[0].value
        return np.where(np.eye(self.n), 1, np.clip(matrices, -1, 1))


class WishartFamily(Distribution):
    """A family of covariance matrices with degrees of freedom and a scale matrix."""

    event_ndim = 2
    domains: ClassVar = {"df": POSITIVE, "scale": COVARIANCE}
    support = CovarianceMatrix()

    def __init__(self, df: Any, scale: Any) -> None:
        super().__init__(df=df, scale=scale)

    @property
    def event_shape(self) -> Shape:
        return self.arguments["scale"].shape[-2:]

    def _check_values(self) -> None:
        super()._check_values()
        least = self.event_shape[0] - 1
        df = self.arguments["df"]
        if ir.is_fixed(df):
            expected = f"above {least} for a matrix of {least + 1} rows"
            Domain(expected, "Raise it.", lambda value: (value > least,)).check(self.family, "df", df)

    def _conditions(self) -> list[Expr]:
        return super()._conditions() + unproved([self.terms["df"] > self.event_shape[0] - 1])

    def _log_normaliser(self, df: Expr) -> Expr:
        size = self.event_shape[0]
        gammas = ir.lgamma(0.5 * (df[..., None] - ir.constant(np.arange(size)))).sum(-1)
        return df * (size / 2 * LOG_TWO) + gammas + size * (size - 1) / 4 * math.log(math.pi)

    @staticmethod
    def _bartlett(generator: Generator, size: Shape, df: Array) -> Array:
        """Cholesky factors of Wishart draws with the identity for scale."""
        places = np.arange(size[-1])
        factors = np.tril(generator.standard_normal(size), -1)
        factors[..., places, places] = np.sqrt(generator.chisquare(df[..., None] - places, size[:-1]))
        return factors


def _trace_of_ratio(below: Expr, above: Expr) -> Expr:
    """trace(inverse(B) A), from the Cholesky factors of B and A."""
    return ir.square(ir.solve_triangular(below, above)).sum((-2, -1))


def _outer_diagonal(matrix: Array) -> Array:
    diagonal = np.diagonal(matrix, axis1=-2, axis2=-1)
    return diagonal[..., :, None] * diagonal[..., None, :]


class Wishart(WishartFamily, stored_as="Wishart"):
    """The sum of `df` outer products of normal vectors with covariance `scale`. Its mean is df * scale.

    Args:
        df: The degrees of freedom.
        scale: A positive definite matrix.
    """

    def _log_density(self, x: Expr, df: Expr, scale: Expr) -> Expr:
        value, spread = ir.cholesky(x), ir.cholesky(scale)
        kernel = (df - (x.shape[-1] + 1)) * log_diagonal(value) - 0.5 * _trace_of_ratio(spread, value)
        return kernel - df * log_diagonal(spread) - self._log_normaliser(df)

    def _mean(self, df: Array, scale: Array) -> Array:
        return df[..., None, None] * scale

    def _var(self, df: Array, scale: Array) -> Array:
        return df[..., None, None] * (scale**2 + _outer_diagonal(scale))

    def _mode(self, df: Array, scale: Array) -> Array:
        excess = df[..., None, None] - scale.shape[-1] - 1
        return np.where(excess >= 0, excess * scale, np.nan)

    def _draw(self, generator: Generator, size: Shape, df: Array, scale: Array) -> Array:
        factors = np.linalg.cholesky(scale) @ self._bartlett(generator, size, df)
        return factors @ factors.mT


class InverseWishart(WishartFamily, stored_as="InverseWishart"):
    """The inverse of Wishart(df, inverse(scale)). For n x n matrices its mean is scale / (df - n - 1).

    Args:
        df: The degrees of freedom.
        scale: A positive definite matrix.
    """

    def _log_density(self, x: Expr, df: Expr, scale: Expr) -> Expr:
        value, spread = ir.cholesky(x), ir.cholesky(scale)
        kernel = -(df + (x.shape[-1] + 1)) * log_diagonal(value) - 0.5 * _trace_of_ratio(value, spread)
        return kernel + df * log_diagonal(spread) - self._log_normaliser(df)

    def _mean(self, df: Array, scale: Array) -> Array:
        spare = df[..., None, None] - scale.shape[-1]
        return np.where(spare > 1, scale / (spare - 1), np.where(np.eye(scale.shape[-1]), np.inf, np.nan))

    def _var(self, df: Array, scale: Array) -> Array:
        spare = df[..., None, None] - scale.shape[-1]
        spread = (spare + 1) * scale**2 + (spare - 1) * _outer_diagonal(scale)
        return np.where(spare > 3, spread / (spare * (spare - 1) ** 2 * (spare - 3)), np.inf)

    def _mode(self, df: Array, scale: Array) -> Array:
        return scale / (df[..., None, None] + scale.shape[-1] + 1)

    def _draw(self, generator: Generator, size: Shape, df: Array, scale: Array) -> Array:
        bartlett = ir.constant(self._bartlett(generator, size, df))
        roots = ir.solve_triangular(bartlett, ir.constant(np.linalg.cholesky(scale).mT)).value
        return roots.mT @ roots
