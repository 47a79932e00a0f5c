"""Data sets drawn from the fitted model, and statistics that hold the real one against them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.distributions.recorded import upper_ends
from conjugo.errors import ConjugoError
from conjugo.inference.draws import generator, with_draws
from conjugo.inference.rowwise import at_rows
from conjugo.ir import Array
from conjugo.model import Observation
from conjugo.model.encoding import Encoder
from conjugo.results import Posterior
from conjugo.results.categories import Categories, categories_of
from conjugo.tables import Label

MOST_ROWS, _RUN = 10_000, 5
EXTREME = 0.002  # in either tail
_MOST_VALUES = 200_000
_NUMBERS = 2_000_000
_BLOCK = 1 << 20
_FEWEST, _MOST = 500, 1000  # replicates; with fewer, no statistic could be extreme


@dataclass(frozen=True)
class Replicates:
    """`observed` and `censored` have one entry a value, and the others a row of them for each replicate.

    In `completed`, each censored value is drawn from beyond its limit (Gelman et al. 2005). With no
    censoring it has one row. Categories are held as their codes.
    """

    term: Observation
    observed: Array
    censored: Array
    completed: Array
    draws: Array
    note: str
    categories: Categories | None

    @property
    def is_binary(self) -> bool:
        return self.term.distribution.support.bounds() == (0, 1, True)

    @property
    def success(self) -> Label:
        """What a binary response's 1 stands for."""
        return self.categories.labels[1] if self.categories else 1

    @property
    def share_name(self) -> str:
        return "share of ones" if self.success == 1 else f"share of {self.success}"


@dataclass(frozen=True)
class Statistic:
    """One number from the data, or from each completion of them, and from each replicate."""

    name: str
    observed: Array
    replicated: Array

    @property
    def _sides(self) -> Array:
        """1 for a replicate above the data, -1 below, and 0 where only rounding could tell them apart."""
        with np.errstate(invalid="ignore"):
            tied = np.isclose(self.replicated, self.observed, rtol=1e-13, atol=0)
            return np.where(tied, 0, np.nan_to_num(np.sign(self.replicated - self.observed)))

    @property
    def p_value(self) -> float:
        """The share of replicates above the data, with ties counted half."""
        return float(self._sides.mean() + 1) / 2

    @property
    def tail(self) -> float:
        """The smaller tail. Ties count for the model, so that a discrete statistic raises no more alarms."""
        return float(min(np.sum(self._sides <= 0), np.sum(self._sides >= 0)) + 1) / (len(self.replicated) + 1)

    @property
    def fails(self) -> bool:
        return self.tail <= EXTREME


def cases(term: Observation, random: np.random.Generator) -> tuple[Observation, np.ndarray | None, str]:
    """The response with a row for each time that one counts, or for a random sample of those.

    With it come the rows that were taken, or None for all, and a note. A sample is of runs of neighbours.
    """
    counts = term.counts
    if not counts.any():
        raise ConjugoError(f"{term.name} has no observed values to check the model against.")
    if (counts != counts.round()).any() or (counts.ndim != 1 and counts.max() > 1):
        raise ConjugoError(
            f"{term.name} has weights that are not counts of rows, so it cannot be replicated."
        )
    if not counts.ndim or (counts.max() <= 1 and term.value.size <= MOST_ROWS):
        return term, None, ""
    ends = np.cumsum(counts.reshape(len(counts), -1).max(axis=1))
    total, most = int(ends[-1]), max(_RUN, MOST_ROWS * len(counts) // term.value.size)
    chosen = np.arange(min(total, most))
    if total > most:
        runs = np.sort(random.choice(total // _RUN, most // _RUN, replace=False))
        chosen = (_RUN * runs[:, None] + np.arange(_RUN)).ravel()
    rows = ends.searchsorted(chosen, "right")
    part = at_rows(term, rows)
    note = f"The check uses {len(rows):,} of {total:,} rows, chosen at random." if total > most else ""
    return replace(part, weights=None if part.weights is None else ir.minimum(part.weights, 1)), rows, note


def _completed(
    distribution: Distribution, term: Observation, censored: Array, random: np.random.Generator
) -> Array:
    """By inverting the distribution function over the part that lies beyond each limit."""
    limits, count = term.value.value, distribution.batch_shape[0]
    result, where = np.repeat(limits[None], count, axis=0), (censored != 0) & ~np.isnan(limits)
    part, right, limit = distribution[(slice(None), *np.nonzero(where))], censored[where] > 0, limits[where]
    edge = part.cdf(limit - (right & distribution.discrete))
    ends = np.broadcast_to(upper_ends(term.distribution).value, limits.shape)[where]
    share, top = random.random((count, len(limit))), part.cdf(ends) if np.isfinite(ends).any() else 1
    drawn = part.quantile(
        np.clip(np.where(right, edge + share * (top - edge), share * edge), 1e-300, 1 - 1e-16)
    )
    result[:, where] = np.where(right, np.clip(drawn, limit, ends), np.minimum(drawn, limit))
    return result


def replicate(posterior: Posterior, term: Observation, encoder: Encoder | None = None) -> Replicates:
    random = generator(posterior)
    part, _, note = cases(term, random)
    if (size := part.value.size) > _MOST_VALUES:
        raise ConjugoError(
            f"{term.name} has {size:,} values that must be replicated together, and the limit is "
            f"{_MOST_VALUES:,}. Check a fit to part of the series."
        )
    distribution, spare = part.distribution, (1,) * part.distribution.event_ndim
    width = max(size, sum(posterior.model.parameters[name].symbol.size for name in distribution.variables))
    posterior = with_draws(posterior, int(np.clip(_NUMBERS // width, _FEWEST, _MOST)))
    values, count = posterior.values(distribution.variables), posterior.sample.count
    kept = ~np.isnan(part.value.value) & (part.counts > 0).reshape(part.counts.shape + spare)
    censored = np.broadcast_to(0.0 if part.censored is None else part.censored.value, part.shape)
    draws, completed, step = [], [], max(1, _BLOCK // size)
    for start in range(0, count, step):
        length = min(step, count - start)
        numeric = distribution.at_draws(
            {name: v[start : start + step] for name, v in values.items()}, length, part.shape
        )
        draws.append(numeric.draw(random, (length, *part.shape))[:, kept])
        if censored[kept].any():
            completed.append(_completed(numeric, part, censored, random)[:, kept])
    observed = part.value.value[kept]
    filled = np.concatenate(completed) if completed else observed[None]
    categories = categories_of(posterior.model, term, encoder)
    return Replicates(term, observed, censored[kept], filled, np.concatenate(draws), note, categories)


def _standardised(values: Array) -> Array:
    return (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)


def _skewness(values: Array) -> Array:
    scores = _standardised(values)
    return np.nan_to_num((scores * scores * scores).mean(axis=1))


def _autocorrelation(values: Array) -> Array:
    scores = _standardised(values)
    return np.nan_to_num((scores[:, 1:] * scores[:, :-1]).mean(axis=1))


def _share(value: float) -> Callable[[Array], Array]:
    return lambda values: (values == value).mean(axis=1)


def _measures(found: Replicates) -> dict[str, Callable[[Array], Array]]:
    distribution = found.term.distribution
    series = {"lag-1 autocorrelation": _autocorrelation} if distribution.is_series else {}
    if len(found.observed) == 1 and not found.categories:
        return {"value": lambda values: values[:, 0]}
    if found.is_binary:
        return {found.share_name: _share(1), **series}
    if found.categories:
        values, counts = np.unique(found.observed, return_counts=True)
        return {
            f"share of category {found.categories.labels[int(value)]}": _share(value)
            for value in np.sort(values[np.argsort(-counts)[:6]])
        }
    counted = distribution.support.bounds().integer and distribution.support.bounds().low == 0
    return {
        "mean": lambda values: values.mean(axis=1),
        "sd": lambda values: values.std(axis=1, ddof=1),
        **({"share of zeros": _share(0)} if counted else {"minimum": lambda values: values.min(axis=1)}),
        "maximum": lambda values: values.max(axis=1),
        **({"skewness": _skewness} if len(found.observed) > 2 else {}),
        **series,
    }


def statistics(found: Replicates) -> list[Statistic]:
    """Those that suit the family."""
    with np.errstate(all="ignore"):
        return [Statistic(name, f(found.completed), f(found.draws)) for name, f in _measures(found).items()]
