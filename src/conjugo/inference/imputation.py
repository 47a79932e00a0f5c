"""The missing parts of a vector or a sequence, drawn given the parts that were seen."""

from collections.abc import Mapping

import numpy as np

from conjugo import ir
from conjugo.distributions import MultivariateNormal
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.distributions.structured import Structured
from conjugo.ir import Array, markov
from conjugo.model import Observation
from conjugo.model.likelihood import filled, partly_missing, scale_factor, seen_covariance, seen_distance


def has_missing_parts(term: Observation) -> bool:
    return bool(term.distribution.event_ndim and partly_missing(term.distribution, term.value.value).any())


def _given_the_rest_normal(term: Observation, values: Mapping[str, Array], replicate: Array) -> Array:
    """Matheron's rule: a free draw, moved by the regression on what was seen."""
    free, present = ir.variable(None, term.shape), ir.constant(~np.isnan(term.value.value))
    factor = ir.cholesky(seen_covariance(term.distribution, present))
    gap = ir.solve_triangular(factor, (present * (filled(term.value) - free))[..., None])
    shift = ir.gram(scale_factor(term.distribution)) @ ir.solve_triangular(factor, gap, transpose=True)
    return ir.evaluate_draws([free + shift[..., 0]], {**values, free.attr.name: replicate}, len(replicate))[0]


def _normal_given_scale(
    term: Observation, values: Mapping[str, Array], count: int, generator: np.random.Generator
) -> Array:
    """A multivariate t is a normal whose precision has a gamma factor, drawn here given what was seen."""
    distribution, noise = term.distribution, ir.variable(None, term.shape)
    df, rows = distribution.terms["df"], term.shape[:-1]
    parts = [df + (~np.isnan(term.value.value)).sum(-1), df + seen_distance(distribution, term.value)[0]]
    shape, rate = ir.evaluate_draws([ir.broadcast_to(part, rows) for part in parts], values, count)
    scores = generator.standard_normal((count, *term.shape))
    scores *= np.sqrt(rate / generator.chisquare(shape))[..., None]
    free = distribution.terms["loc"] + (scale_factor(distribution) * noise[..., None, :]).sum(-1)
    return ir.evaluate_draws([free], {**values, noise.attr.name: scores}, count)[0]


def complete(
    term: Observation, values: Mapping[str, Array], replicate: Array, generator: np.random.Generator
) -> Array:
    """Replicates of a response, in which each missing element is instead drawn given the seen ones."""
    distribution, count = term.distribution, len(replicate)
    if isinstance(distribution, HiddenMarkov):
        logs = distribution.log_factors(term.value)
        shapes = markov.Layout.of(*logs).arguments
        whole = [ir.broadcast_to(log, shape) for log, shape in zip(logs, shapes, strict=True)]
        paths = markov.paths(*ir.evaluate_draws(whole, values, count), generator=generator)
        drawn = distribution.at_draws(values, count, term.shape).emit(generator, paths, replicate.shape)
    elif isinstance(distribution, Structured):
        seen = np.broadcast_to(term.value.value, replicate.shape)
        drawn = distribution.at_draws(values, count, term.shape).complete(seen, generator)
    else:
        is_normal = isinstance(distribution, MultivariateNormal)
        free = replicate if is_normal else _normal_given_scale(term, values, count, generator)
        drawn = _given_the_rest_normal(term, values, free)
    return np.where(np.isnan(term.value.value), drawn, replicate)
