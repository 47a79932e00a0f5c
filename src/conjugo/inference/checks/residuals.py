"""Residuals on the probability scale, in each draw, for the data and for a replicate of them.

Given the true parameters, the rows' values of their distribution functions are independent and uniform. A
posterior draw serves as well as the truth (Johnson 2007), whatever the family and the effects.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conjugo.distributions.recorded import upper_ends
from conjugo.distributions.univariate import Univariate, Wrapper
from conjugo.errors import ConjugoError
from conjugo.inference.checks.replicates import cases
from conjugo.inference.draws import generator, with_draws
from conjugo.ir import Array
from conjugo.model import Observation
from conjugo.model.likelihood import filled
from conjugo.results import Posterior

_NUMBERS = 100_000  # rows times draws
_FEWEST_DRAWS, _MOST_DRAWS = 50, 1000
_FEWEST_ROWS = 8


@dataclass(frozen=True, eq=False)
class Ranges:
    """The distribution function just below each value and at it, or at the ends of a censored range."""

    low: Array
    high: Array

    def component(self, degree: int) -> Array:
        """The mean over each range of a Legendre polynomial, which is 0 on average (Neyman 1937).

        Degrees 1 to 4 measure location, spread, skewness and the weight of the tails.
        """
        middle = self.low + self.high - 1
        if degree == 1:
            return middle
        square, width = middle * middle, np.square(self.high - self.low)
        if degree == 2:
            return (3 * square + width - 1) / 2
        if degree == 3:
            return middle * (5 * (square + width) - 3) / 2
        return (35 * square * (square + 2 * width) + 7 * width * width - 30 * square - 10 * width + 3) / 8


@dataclass(frozen=True, eq=False)
class Residuals:
    """Arrays are shaped (draw, row). `rows` are positions in the response, which repeat if it has weights."""

    term: Observation
    rows: np.ndarray
    observed: Ranges
    replicated: Ranges
    fitted: Array
    note: str

    @property
    def is_binary(self) -> bool:
        return self.term.distribution.support.bounds() == (0, 1, True)

    def components(self, degree: int) -> Array:
        """Of the data and of the replicates, on a first axis."""
        return np.stack([self.observed.component(degree), self.replicated.component(degree)])

    @cached_property
    def locations(self) -> Array:
        return self.components(1)

    @cached_property
    def spreads(self) -> Array:
        return self.components(2)

    @cached_property
    def normal_scores(self) -> Array:
        """One randomised quantile residual for each row (Dunn and Smyth 1996), for pictures."""
        from scipy.special import ndtri

        low, high = self.observed.low.mean(0), self.observed.high.mean(0)
        chances = low + np.random.default_rng(0).random(len(low)) * (high - low)
        return np.asarray(ndtri(np.clip(chances, 1e-15, 1 - 1e-15)))


def _ranges(distribution: Univariate, values: Array) -> Ranges:
    with np.errstate(all="ignore"):
        high = np.exp(distribution._tail(values, upper=False))  # `cdf` would also compute the other tail
    if distribution.discrete:
        return Ranges(np.maximum(high - distribution.pdf(values), 0), high)
    return Ranges(distribution.cdf(np.nextafter(values, -np.inf)) if distribution.has_atoms else high, high)


def _censor(ranges: Ranges, limits: Ranges, sides: Array) -> Ranges:
    """A replicate is censored at the same limits. Those of the rows that were seen are not known."""
    right, left = (sides > 0) & (ranges.low >= limits.low), (sides < 0) & (ranges.high <= limits.high)
    low = np.where(left, 0, np.where(right, limits.low, ranges.low))
    return Ranges(low, np.where(right, 1, np.where(left, limits.high, ranges.high)))


def _within_intervals(
    seen: Ranges, made: Ranges, ends: Array, spans: np.ndarray, random: np.random.Generator
) -> tuple[Ranges, Ranges]:
    """The intervals that a replicate could have fallen in are not known, so the data are filled in instead.

    Both then have a point of the uniform distribution.
    """
    inside = seen.low + random.random(made.low.shape) * (ends - seen.low)
    replicate = made.low + random.random(made.low.shape) * (made.high - made.low)
    return (
        Ranges(np.where(spans, inside, seen.low), np.where(spans, inside, seen.high)),
        Ranges(np.where(spans, replicate, made.low), np.where(spans, replicate, made.high)),
    )


def _centres(distribution: Univariate) -> Array:
    """The mean, or else the median. That of a truncated or transformed family is taken before the change."""
    while isinstance(distribution, Wrapper):
        (distribution,) = (one for one in distribution.arguments.values() if isinstance(one, Univariate))
    means = distribution.mean()
    return np.asarray(means if np.isfinite(means).all() else distribution.median())


def residuals(posterior: Posterior, term: Observation) -> Residuals:
    if not isinstance(term.distribution, Univariate):
        raise ConjugoError(f"{term.name} is not one number a row, so it has no residuals.")
    random = generator(posterior)
    part, taken, note = cases(term, random)
    kept, width = part.counts > 0, part.counts[:1].size if part.counts.ndim else 1
    if (size := int(kept.sum())) < _FEWEST_ROWS:
        raise ConjugoError(f"Residuals need {_FEWEST_ROWS} rows, and {term.name} has {size}.")
    posterior = with_draws(posterior, int(np.clip(_NUMBERS // size, _FEWEST_DRAWS, _MOST_DRAWS)))
    if (count := posterior.sample.count) < _FEWEST_DRAWS:
        raise ConjugoError(f"Residuals need {_FEWEST_DRAWS} draws, and the fit has {count}.")
    shape = (count, *part.shape)
    numeric = part.distribution.at_draws(posterior.values(part.distribution.variables), count, part.shape)
    assert isinstance(numeric, Univariate)
    seen, uniform = _ranges(numeric, filled(part.value).value), random.random(shape)
    made = _ranges(numeric, numeric.draw(random, shape)) if numeric.has_atoms else Ranges(uniform, uniform)
    if part.censored is not None:
        ends, sides = upper_ends(part.distribution).value, part.censored.value
        spans = np.isfinite(ends) & (sides > 0)
        seen, made = (_censor(one, seen, sides * ~spans) for one in (seen, made))
        if spans.any():
            seen, made = _within_intervals(seen, made, numeric.cdf(ends), spans, random)
    seen, made = (Ranges(one.low[:, kept], one.high[:, kept]) for one in (seen, made))
    if np.isnan(seen.low + seen.high).any():
        raise ConjugoError(f"The distribution function of {term.name} is not a number at some draws.")
    places = np.flatnonzero(kept)
    rows = places if taken is None else taken[places // width] * width + places % width
    return Residuals(term, rows, seen, made, np.broadcast_to(_centres(numeric), shape)[:, kept], note)
