"""Scoring a row that sways the fit, by fitting the model without it."""

import math

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.draws import Draws
from conjugo.inference.loo.linked import is_linked
from conjugo.inference.options import Options
from conjugo.inference.refitting import affordable, refit
from conjugo.inference.rowwise import Elements, at_rows
from conjugo.ir import Array
from conjugo.model import Observation
from conjugo.model.likelihood import log_likelihood
from conjugo.numerics import cost
from conjugo.numerics.importance import log_sum
from conjugo.results import Posterior

MOST_REFITS, MOST_ROWS = 10, 5000  # unless the user sets a number
_LATENT_STEPS = 16  # the gradients that an iteration is worth, where it factorises a sparse precision
_LEAST_OVERLAP = 10  # draws that either posterior could have given


def default_refits(posterior: Posterior) -> int:
    """As many as take a few seconds, if the data are small."""
    if sum(np.count_nonzero(term.counts) for term in posterior.model.observations) > MOST_ROWS:
        return 0
    sample = posterior.sample
    steps = _LATENT_STEPS if posterior.plan.latent else max(1.0, np.mean(sample.stats.get("n_steps", 1)))
    gradient = 3 * ir.operations([posterior.plan.reduced.log_joint]) + cost.LEAPFROG
    work = 2 * sample.count * sample.spacing * steps * gradient
    return min(MOST_REFITS, int(cost.FEW_SECONDS / work))


def bridged(without: Array, with_it: Array) -> tuple[float, float]:
    """The log ratio of two normalising constants (Meng and Wong 1996), and how many draws inform it.

    The arguments are the log ratio of the densities, at draws from the lower one and from the upper.
    """
    logs, offset = np.concatenate([without, with_it]), math.log(len(with_it) / len(without))
    finite = logs[np.isfinite(logs)]
    low, high = finite.min(initial=0) - 30, finite.max(initial=0) + 30
    for _ in range(80):
        middle = (low + high) / 2
        chances = (1 + np.tanh((logs + offset - middle) / 2)) / 2  # that a draw came from the upper one
        low, high = (middle, high) if chances.sum() > len(with_it) else (low, middle)
    return float(middle), float(chances @ (1 - chances))


def _closed_form(without: Posterior, term: Observation, position: int) -> float | None:
    if term.counts.ndim != 1 or is_linked(term):
        return None
    row = at_rows(term, np.array([position]))
    exact = without.plan.predictive(row.distribution)
    if exact is None or exact.event_ndim != row.distribution.event_ndim:
        return None
    return float(log_likelihood(exact, row.value, row.censored).value.sum())


def refitted_score(
    posterior: Posterior, options: Options, term: Observation, density: Elements, position: int
) -> float | None:
    """The log density of a row given the others, or None if a refit cannot tell it either."""
    held_out = np.zeros(density.expr.size)
    held_out[position] = share = 1 if is_linked(term) else min(1, term.counts.ravel()[position])
    try:
        without = affordable(refit(posterior, options, {term: held_out}, position))
        if (exact := _closed_form(without, term, position)) is not None:
            return exact
    except ConjugoError:  # such as a posterior that is improper without the row
        return None
    before, after = (
        density.evaluate(np.array([position]), Draws.of(one, density.expr.variables))[:, 0]
        for one in (without, posterior)
    )
    score, overlap = bridged(share * before, share * after)
    if share < 1:  # from the part of the row that was there, to a whole one
        score += log_sum((1 - share) * after) - math.log(len(after))
    return score if without.diagnostics.ok and overlap >= _LEAST_OVERLAP else None
