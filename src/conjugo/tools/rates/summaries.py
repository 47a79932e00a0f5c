"""The table of groups, in memory and time that are bounded for each group.

Means, intervals and chances average the exact conditionals over draws of the population, so groups with
the same totals get the same answer. Ranks need joint draws.
"""

import math

import numpy as np

from conjugo.inference.rowwise import on_threads
from conjugo.ir import Array
from conjugo.tools.rates.conditionals import RateConditionals
from conjugo.tools.rates.hierarchy import population
from conjugo.tools.rates.totals import Totals

_BLOCK = 1 << 18
_MOST_CONDITIONALS = 1_000_000
_FEWEST_POPULATIONS = 25  # the more groups, the less the populations drawn differ
_RANKS, _FEWEST_RANKINGS = 30_000_000, 200


def _given(binomial: bool, events: Array, sizes: Array, mean: Array, spread: Array) -> RateConditionals:
    a, b = population(binomial, mean, spread)
    return RateConditionals(binomial, a + events[:, None], b + (sizes - binomial * events)[:, None])


def _representatives(mean: Array, spread: Array, count: int) -> tuple[Array, Array]:
    """One draw from each of `count` equal strata of the spread, at evenly scattered ranks of the mean."""
    if 2 * count > len(mean):
        return mean, spread
    places = np.argsort(np.argsort(np.arange(count) * (np.sqrt(5) - 1) / 2 % 1))
    chosen = [
        stratum[np.argsort(mean[stratum])[int((place + 0.5) / count * len(stratum))]]
        for stratum, place in zip(np.array_split(np.argsort(spread), count), places, strict=True)
    ]
    return mean[chosen], spread[chosen]


def _distinct(totals: Totals) -> tuple[Array, np.ndarray, np.ndarray]:
    """The distinct pairs of totals, the first group that has each, and which pair each group has."""
    pairs = np.column_stack([totals.events, totals.sizes])
    distinct, first, which = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
    return distinct, first, which.ravel()


def rate_columns(
    totals: Totals, mean: Array, spread: Array, level: float, threshold: float | None
) -> dict[str, Array]:
    distinct, _, which = _distinct(totals)
    mean, spread = _representatives(
        mean, spread, max(_MOST_CONDITIONALS // len(distinct), _FEWEST_POPULATIONS)
    )
    step = max(1, _BLOCK // 4 // len(mean))

    def summarised(rows: slice) -> list[Array]:
        conditionals = _given(totals.binomial, distinct[rows, 0], distinct[rows, 1], mean, spread)
        centre, variance = conditionals.moments()
        ends = [conditionals.quantile((1 - level) / 2), conditionals.quantile((1 + level) / 2)]
        above = [] if threshold is None else [conditionals.above(threshold)]
        return [centre, np.sqrt(variance), *ends, *above]

    blocks = on_threads(summarised, [slice(start, start + step) for start in range(0, len(distinct), step)])
    columns = np.concatenate(blocks, axis=1)[:, which]
    return dict(zip(("rate", "sd", "low", "high", "p_above"), columns, strict=False))


def rank_columns(
    totals: Totals, mean: Array, spread: Array, level: float, generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """The median and the central interval of each rank, from 1 for the lowest rate."""
    groups = len(totals.labels)
    count = min(len(mean), max(_RANKS // groups, _FEWEST_RANKINGS))
    ranks = np.empty((count, groups), dtype=np.int32)
    picks, step = np.linspace(0, len(mean) - 1, count).astype(int), max(1, _BLOCK // groups)
    generators = generator.spawn(math.ceil(count / step))

    def rank(block: slice) -> None:
        given = _given(totals.binomial, totals.events, totals.sizes, mean[picks[block]], spread[picks[block]])
        order = np.argsort(given.draw(generators[block.start // step]).T.copy())
        np.put_along_axis(ranks[block], order, np.arange(1, groups + 1), axis=1)

    on_threads(rank, [slice(start, start + step) for start in range(0, count, step)])
    outside = max(int((1 - level) / 2 * (count + 1)) - 1, 0)
    _, first, which = _distinct(totals)
    ordered = ranks.T[first]
    ordered.sort()
    places = {"rank": count // 2, "rank_low": outside, "rank_high": -1 - outside}
    return {name: ordered[which, place].astype(np.int64) for name, place in places.items()}
