"""The log likelihood of each row, where some are censored or have missing parts."""

import math

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, MultivariateNormal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.distributions.markov_fields import MarkovField
from conjugo.distributions.recorded import log_at_least
from conjugo.distributions.vectors import log_diagonal
from conjugo.ir import Expr


def filled(value: Expr) -> Expr:
    """The response with a value that occurs in place of each NaN, for rows that then count for nothing."""
    numbers = value.value
    missing = np.isnan(numbers)
    if not missing.any():
        return value
    return ir.constant(np.where(missing, 1.0 if missing.all() else numbers.flat[missing.argmin()], numbers))


def scale_factor(distribution: Distribution) -> Expr:
    """The Cholesky factor of a multivariate normal's covariance, or of a multivariate t's scale."""
    terms = distribution.terms
    return terms["chol"] if "chol" in terms else ir.cholesky(terms["scale"])


def seen_covariance(distribution: Distribution, present: Expr) -> Expr:
    """The covariance with each missing element swapped for an independent standard normal."""
    kept = present[..., :, None] * scale_factor(distribution)
    return kept @ ir.matrix_transpose(kept) + (1 - present)[..., None] * np.eye(present.shape[-1])


def seen_distance(distribution: Distribution, value: Expr) -> tuple[Expr, Expr]:
    """The squared Mahalanobis distance of the elements that were seen, and half their log determinant.

    Rows that share a matrix need one factor for each pattern of missing elements.
    """
    present = ~np.isnan(value.value)
    residuals = ir.constant(present) * (filled(value) - distribution.terms["loc"])
    if value.ndim != 2 or scale_factor(distribution).ndim != 2:
        factor = ir.cholesky(seen_covariance(distribution, ir.constant(present)))
        return ir.square(ir.solve_triangular(factor, residuals[..., None])).sum((-2, -1)), log_diagonal(
            factor
        )
    patterns, codes = np.unique(present, axis=0, return_inverse=True)
    factor, rows = (
        ir.cholesky(seen_covariance(distribution, ir.constant(patterns))),
        ir.constant(codes.ravel()),
    )
    inverse = ir.solve_triangular(factor, np.eye(value.shape[-1]))
    return ir.square((inverse[rows] * residuals[:, None, :]).sum(-1)).sum(-1), log_diagonal(factor)[rows]


def _marginal_elliptical(distribution: Distribution, value: Expr) -> Expr:
    """The elements that were seen have the same family."""
    (distance, half_log), size = seen_distance(distribution, value), (~np.isnan(value.value)).sum(-1)
    if isinstance(distribution, MultivariateNormal):
        return -0.5 * distance - half_log - size * HALF_LOG_TWO_PI
    df, sizes = distribution.terms["df"], np.arange(value.shape[-1] + 1)
    rising = ir.log_rising(df / 2, size / 2) if df.shape else ir.log_rising(df / 2, sizes / 2)[size]
    return rising - size / 2 * ir.log(math.pi * df) - half_log - (df + size) / 2 * ir.log1p(distance / df)


def partly_missing(distribution: Distribution, numbers: ir.Array) -> np.ndarray:
    missing, event_axes = np.isnan(numbers), tuple(range(-distribution.event_ndim, 0))
    return np.asarray(missing.any(axis=event_axes) & ~missing.all(axis=event_axes))


def log_likelihood(distribution: Distribution, value: Expr, censored: Expr | None) -> Expr:
    if isinstance(distribution, HiddenMarkov):
        return distribution.log_probability(value)  # it passes over missing steps itself
    if isinstance(distribution, MarkovField) and partly_missing(distribution, value.value).any():
        return distribution.log_marginal(filled(value), np.isnan(value.value))
    if distribution.event_ndim and partly_missing(distribution, value.value).any():
        return _marginal_elliptical(distribution, value)
    shape, value = value.shape[: value.ndim - distribution.event_ndim], filled(value)
    density = distribution.log_probability(value)
    if censored is not None and (censored.value < 0).any():
        density = ir.where(censored < 0, distribution.log_cdf(value), density)
    if censored is not None and (censored.value > 0).any():
        density = ir.where(censored > 0, log_at_least(distribution, value), density)
    return ir.broadcast_to(density, shape)
