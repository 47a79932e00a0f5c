"""Where each row falls in its distribution given the other rows: the leave-one-out PIT."""

import math

import numpy as np

from conjugo import ir
from conjugo.distributions.recorded import upper_of
from conjugo.errors import ConjugoError
from conjugo.inference.draws import Draws, generator
from conjugo.inference.loo.integrals import integrated
from conjugo.inference.loo.linked import by_element, is_linked
from conjugo.inference.loo.own_effects import own_effects
from conjugo.inference.refitting import affordable
from conjugo.inference.rowwise import Elements, log_likelihoods
from conjugo.ir import Array
from conjugo.model import Observation
from conjugo.model.likelihood import filled
from conjugo.results import Posterior

MOST_ROWS = 2000
_NUMBERS, _FEWEST_DRAWS = 100_000, 400
_INFLUENTIAL = 0.25  # the variance of a row's log likelihood


def _cases(counts: Array, random: np.random.Generator) -> np.ndarray:
    """A position for each time that a row counts, or a sample of those."""
    if counts.sum() <= MOST_ROWS and (counts == counts.round()).all():
        return np.repeat(np.arange(len(counts)), counts.astype(int))
    size = min(MOST_ROWS, math.ceil(counts.sum()))
    return np.cumsum(counts).searchsorted((np.arange(size) + random.random()) * counts.sum() / size, "right")


def loo_pit(posterior: Posterior, term: Observation) -> Array:
    """Uniform under a right model. A discrete or censored value is given a random place within its range."""
    is_declared, term = not is_linked(term), by_element(posterior, term)
    if term.distribution.event_ndim or not term.counts.any():
        raise ConjugoError(f"The PIT needs observed rows of one number each, and {term.name} has none.")
    distribution, value, random = term.distribution, filled(term.value), generator(posterior)
    positions, codes = np.unique(_cases(term.counts.ravel(), random), return_inverse=True)
    ends = [value, ir.constant(np.nextafter(value.value, -np.inf))][: 1 + distribution.has_atoms]
    ends += [] if (upper := upper_of(distribution)) is None else [ir.broadcast_to(upper, term.shape)]
    parts = [log_likelihoods(term), *(Elements(distribution.log_cdf(end)) for end in ends)]
    used, count = affordable(posterior), max(_FEWEST_DRAWS, _NUMBERS // len(positions))
    draws = Draws.of(used, distribution.variables).at_most(count)
    logs = np.stack([part.evaluate(positions, draws) for part in parts])
    with np.errstate(all="ignore"):
        waiting = positions[~(logs[0].var(0) < _INFLUENTIAL)]
        for whole in own_effects(used.model, term, parts[0]) if is_declared and len(waiting) else ():
            if len((effect := whole.within(waiting)).positions):
                draws = effect.draws(used, count)
                found = np.stack([integrated(effect, part, draws) for part in parts])
                rows, known = positions.searchsorted(effect.positions), np.isfinite(found[0]).all(0)
                logs[:, :, rows] = np.where(known & ~np.isnan(found), found, logs[:, :, rows])
                waiting = np.setdiff1d(waiting, effect.positions[known])
        weights = np.exp((logs[0].min(0) - logs[0]) * np.minimum(term.counts.ravel()[positions], 1))
        weights = np.minimum(weights, weights.mean(0) * math.sqrt(len(weights)))  # Ionides 2008
        chances = ((weights * np.exp(logs[1:])).sum(1) / weights.sum(0))[:, codes]
    censored = 0 if term.censored is None else np.broadcast_to(term.censored.value, term.shape)
    sides = np.broadcast_to(censored, term.shape).ravel()[positions][codes]
    below, top = chances[int(distribution.has_atoms)], 1 if upper is None else chances[-1]
    low, high = np.where(sides < 0, 0, below), np.where(sides > 0, top, chances[0])
    return np.asarray(np.clip(low + random.random(len(codes)) * (high - low), 0, 1))
