"""Bayesian R² (Gelman, Goodrich, Gabry and Vehtari 2019), in the form that brms uses."""

import numpy as np

from conjugo import ir
from conjugo.distributions.univariate import Wrapper
from conjugo.errors import ConjugoError, unknown_name
from conjugo.inference.draws import Draws, with_draws
from conjugo.inference.refitting import affordable, observed_terms
from conjugo.inference.rowwise import BLOCK, Elements, at_rows, on_threads
from conjugo.ir import Array, Expr
from conjugo.model import Observation
from conjugo.model.encoding import Encoder
from conjugo.model.likelihood import filled
from conjugo.reduce.geometry import distributions_within
from conjugo.results import Marginal, Posterior
from conjugo.results.categories import Categories, categories_of, no_mean

_MOST_MEANS = 50_000_000  # rows times draws
_MOST_INTEGRALS = 20_000  # the same, where each mean takes a quadrature
_FEWEST_DRAWS = 100


def _sums(means: Array, values: Array, counts: Array, centre: float) -> Array:
    """For each draw: of the means and their squares, and of the residuals and theirs. It changes `means`."""
    means -= centre
    gaps = values - centre
    first, second, cross = means @ counts, np.square(means) @ counts, means @ (counts * gaps)
    return np.stack([first, second, counts @ gaps - first, counts @ gaps**2 - 2 * cross + second])


def _by_family(term: Observation, categories: Categories | None, draws: Draws, centre: float) -> Array:
    """From the family's own moments. Where rows are censored, its variance stands in for the residuals."""
    kept, numeric = term.counts > 0, term.distribution.at_draws(draws.values, draws.count, term.shape)
    values = filled(term.value).value
    if categories is None or categories.are_codes:
        means = numeric.mean()
    else:
        means = sum(number * numeric.pdf(code) for code, number in enumerate(categories.array))
        values = categories.decode(values)
    sums = _sums(means[:, kept], values[kept], term.counts[kept], centre)
    if term.censored is not None:
        sums[2], sums[3] = 0, numeric.var()[:, kept] @ term.counts[kept]
    return sums


def _closed_mean(term: Observation, categories: Categories | None) -> Expr | None:
    """Unless the family's own moments are needed. One with heavy tails has a centre, but may have no mean."""
    if term.censored is not None or (categories and not categories.are_codes):
        return None
    distribution = term.distribution
    is_heavy = any(part.heavy_tailed for part in distributions_within(distribution))
    return None if is_heavy and not distribution.mean_expression else distribution.closed_mean()


def _all_sums(term: Observation, categories: Categories | None, draws: Draws) -> Array:
    positions = np.flatnonzero(term.counts)
    counts, values = term.counts.ravel()[positions], term.value.value.ravel()[positions]
    centre = float(np.average(values, weights=counts))
    if (mean := _closed_mean(term, categories)) is not None:
        means = Elements(ir.broadcast_to(mean, term.shape))
        parts = means.in_blocks(positions, draws, lambda at, own: _sums(own, values[at], counts[at], centre))
    else:
        rows = np.arange(len(term.value))
        step = max(1, BLOCK // (draws.count * term.counts[:1].size))
        parts = on_threads(
            lambda block: _by_family(at_rows(term, rows[block]), categories, draws, centre),
            [slice(start, start + step) for start in range(0, len(rows), step)],
        )
    return np.asarray(np.sum(parts, axis=0) / counts.sum())


def r2(posterior: Posterior, encoder: Encoder, name: str | None) -> Marginal:
    """In each draw, the variance of the rows' means over that plus the variance of the residuals."""
    terms = {term.name: term for term in observed_terms(posterior.model, "R²", joint=False)}
    if name is None and len(outcomes := posterior.model.outcomes) == 1 and outcomes[0].name in terms:
        name = outcomes[0].name
    if name is None and len(terms) > 1:
        raise ConjugoError(f"The model has several responses. Name one, as in fit.r2({next(iter(terms))!r}).")
    if name is not None and name not in terms:
        raise unknown_name("response", name, terms)
    term = terms[name or next(iter(terms))]
    if term.distribution.event_ndim or term.counts.sum() < 2 or not term.counts.ndim:
        raise ConjugoError(f"R² needs several rows of one number each, and {term.name} is not that.")
    if (categories := categories_of(posterior.model, term, encoder)) is not None and not categories.has_mean:
        raise no_mean(term.name, categories)
    used = affordable(posterior)
    is_integral = isinstance(term.distribution, Wrapper) and _closed_mean(term, categories) is None
    most = _MOST_INTEGRALS if is_integral else _MOST_MEANS
    used = with_draws(used, min(used.sample.count, max(_FEWEST_DRAWS, most // term.counts.size)))
    first, second, third, fourth = _all_sums(term, categories, Draws.of(used, term.distribution.variables))
    if not np.isfinite(second + fourth).all():
        raise ConjugoError(f"{term.name} has no R², since its mean or variance is not finite at some draws.")
    explained, left = np.maximum(second - first**2, 0), np.maximum(fourth - third**2, 0)
    shares = np.divide(explained, explained + left, out=np.zeros_like(left), where=explained > 1e-14 * left)
    draws = shares.reshape(used.sample.chains, used.sample.length)
    return Marginal(f"R2({term.name})", (), lambda: draws, bounds=ir.Bounds(0, 1), origin=used.origin)
