"""From a table, or from its totals, to shrunken rates."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.progress import showing
from conjugo.tools.listing import check_level
from conjugo.tools.rates.hierarchy import hierarchy, hyperpriors
from conjugo.tools.rates.result import Rates
from conjugo.tools.rates.summaries import rank_columns, rate_columns
from conjugo.tools.rates.totals import Totals, total_any_rows


def _check(totals: Totals, threshold: Any) -> None:
    if not totals.sizes.any():
        raise ConjugoError(f"Every group has 0 for its {totals.size_name}, so there is no rate to estimate.")
    if threshold is not None and not (
        isinstance(threshold, Real) and 0 <= float(threshold) <= (1 if totals.binomial else 1e300)
    ):
        scale = "from 0 to 1, such as 0.05 for 5%" if totals.binomial else "in events per unit of exposure"
        raise ConjugoError(f"The threshold must be a rate {scale}, but it is {threshold!r}.")


def _cautions(totals: Totals) -> list[str]:
    empty = int((totals.sizes == 0).sum())
    notes = []
    if empty:
        groups = "1 group has" if empty == 1 else f"{empty:,} groups have"
        notes.append(f"{groups} no {totals.size_name}. The rate shown for it is that of a new group.")
    if not totals.events.any() or (totals.binomial and (totals.events == totals.sizes).all()):
        outcome = "Every trial is an event" if totals.events.any() else "There are no events"
        notes.append(f"{outcome}, so the data only bound the rates. The estimates rest on the priors.")
    elif len(totals.labels) - empty < 3 or (totals.binomial and totals.sizes.max() == 1):
        notes.append("These data say little about the spread between groups, so its prior matters.")
    return notes


def shrink(
    totals: Totals,
    *,
    threshold: float | None = None,
    level: float = 0.95,
    priors: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Rates:
    """`rates` for rows that have been totalled already."""
    check_level(level)
    _check(totals, threshold)
    chosen = hyperpriors(totals, priors)
    fit = hierarchy(totals, chosen).fit(seed=seed)
    mean, spread = (fit[name].draws.ravel() for name in chosen)
    generator = np.random.default_rng([fit.options.seed, 2])
    columns: dict[str, np.ndarray] = {
        "events": totals.events.astype(np.int64),
        totals.size_name: totals.sizes.astype(np.int64) if totals.binomial else totals.sizes,
        "raw": totals.events / np.where(totals.sizes > 0, totals.sizes, math.nan),
        **rate_columns(totals, mean, spread, level, threshold),
        **rank_columns(totals, mean, spread, level, generator),
    }
    return Rates(totals, columns, fit, chosen, level, threshold, (*totals.notes, *_cautions(totals)))


@showing("Shrinking the rates")
def rates(
    data: Any,
    *,
    events: str,
    trials: str | None = None,
    exposure: str | None = None,
    by: str | None = None,
    threshold: float | None = None,
    level: float = 0.95,
    priors: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Rates:
    """Shrink the rates of many groups towards each other, and rank them.

    Args:
        data: A data frame, a dict or a path.
        events: The column of events.
        trials: The column of trials. With neither this nor `exposure`, each row is one trial.
        exposure: The column of time, or other exposure, over which events were counted.
        by: The column of groups. Rows with the same label are summed. By default each row is a group.
        threshold: A rate. Each group's chance of exceeding it is reported.
        level: The probability of each interval.
        priors: Priors for the population's "mean" and "spread", in place of the defaults.
        seed: Makes the draws repeatable.

    Returns:
        Each group's rate and rank, with intervals.

    Examples:
        >>> rows = {"ward": list("abcd"), "deaths": [0, 18, 8, 46], "patients": [3, 148, 219, 810]}
        >>> result = cj.rates(rows, events="deaths", trials="patients", by="ward", seed=1)
        >>> result["a"]["raw"] == 0 and result["a"]["rate"] > 0.04
        True
    """
    totals = total_any_rows(data, events, trials, exposure, by)
    return shrink(totals, threshold=threshold, level=level, priors=priors, seed=seed)
