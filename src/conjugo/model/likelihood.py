"""The log likelihood of each row, where some are censored or have missing parts."""

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, MultivariateNormal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.distributions.markov_fields import MarkovField
from conjugo.distributions.recorded import log_at_least
from conjugo.ir import Expr


def filled(value: Expr) -> Expr:
    """The response with a value that occurs in place of each NaN, for rows that then count for nothing."""
    numbers = value.value
    missing = np.isnan(numbers)
    if not missing.any():
        return value
    return ir.constant(np.where(missing, 1.0 if missing.all() else numbers.flat[missing.argmin()], numbers))


def seen_covariance(distribution: Distribution, present: Expr) -> Expr:
    """The covariance with each missing element swapped for an independent standard normal."""
    kept = present[..., :, None] * distribution.terms["chol"]
    return kept @ ir.matrix_transpose(kept) + (1 - present)[..., None] * np.eye(present.shape[-1])


def _marginal_normal(distribution: Distribution, value: Expr) -> Expr:
    """The stand-ins for missing elements are put at 0, and their density is then undone."""
    present = ir.constant(~np.isnan(value.value))
    padded = MultivariateNormal(
        present * distribution.terms["loc"], cov=seen_covariance(distribution, present)
    )
    return padded.log_density(present * filled(value)) + (1 - present).sum(-1) * HALF_LOG_TWO_PI


def partly_missing(distribution: Distribution, numbers: ir.Array) -> np.ndarray:
    missing, event_axes = np.isnan(numbers), tuple(range(-distribution.event_ndim, 0))
    return np.asarray(missing.any(axis=event_axes) & ~missing.all(axis=event_axes))


def log_likelihood(distribution: Distribution, value: Expr, censored: Expr | None) -> Expr:
    if isinstance(distribution, HiddenMarkov):
        return distribution.log_probability(value)  # it passes over missing steps itself
    if isinstance(distribution, MarkovField) and partly_missing(distribution, value.value).any():
        return distribution.log_marginal(filled(value), np.isnan(value.value))
    if distribution.event_ndim and partly_missing(distribution, value.value).any():
        return _marginal_normal(distribution, value)
    shape, value = value.shape[: value.ndim - distribution.event_ndim], filled(value)
    density = distribution.log_probability(value)
    if censored is not None and (censored.value < 0).any():
        density = ir.where(censored < 0, distribution.log_cdf(value), density)
    if censored is not None and (censored.value > 0).any():
        density = ir.where(censored > 0, log_at_least(distribution, value), density)
    return ir.broadcast_to(density, shape)
