"""Proportional hazards, with a baseline hazard that is free in each of many short periods.

With a period for each event this is the likelihood that Breslow (1974) maximised. Here their number grows as
the root of the number of events, which leaves the coefficients very near to his.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Normal
from conjugo.distributions.hazards import Cox
from conjugo.errors import ConjugoError
from conjugo.formula.all_rows import Arrays, count_of, taken
from conjugo.formula.families.base import TIMES, WIDTH, Baseline, Family
from conjugo.ir import Array, Expr

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor

STRATUM = "stratum"  # the input that strata() gives
_FEW_EVENTS, _MOST_PERIODS = 10, 100
_MOST_EVENTS = 1_000_000  # that place the periods

_Hazard = Callable[[Expr], Distribution]  # the distribution at a predictor


def _period_starts(event_times: Array) -> Array:
    """Each period ends at an event. They are shortest at both ends, where a hazard changes fastest."""
    seen = np.sort(event_times)
    count = min(max(math.ceil(2 * math.sqrt(len(seen))), _FEW_EVENTS), _MOST_PERIODS)
    if len(np.unique(seen)) > count:
        shares = (1 - np.cos(np.pi * np.arange(1, count) / count)) / 2
        # With one event in a period, leaving that row out would need a new fit.
        pairs = np.clip(np.round(shares * len(seen) / 2), 1, len(seen) // 2 - 1).astype(int)
        seen = seen[np.append(2 * pairs, len(seen)) - 1]
    return np.unique(np.append(0, np.unique(seen)[:-1]))


def _events_and_exposure(starts: Array, times: Array, events: Array, weights: Array) -> Array:
    """In each period, the events and the time at risk."""
    period, count = np.searchsorted(starts[1:], times), len(starts)
    beyond = np.cumsum(np.bincount(period, weights, count)[::-1])[::-1][1:]
    exposure = np.bincount(period, weights * (times - starts[period]), count)
    exposure = exposure + np.append(beyond * np.diff(starts), 0)
    return np.stack([np.bincount(period, events, count), exposure])


def _check_events(name: str, events: int, strata: int) -> None:
    """The gap from the partial likelihood, in standard errors, grows as sqrt(strata / events in each^3)."""
    if not events:
        raise ConjugoError(f"Every value of {name} is censored, so there is no hazard to estimate.")
    if strata > 1 and (events / strata) ** 3 < 3 * strata:
        raise ConjugoError(
            f"{strata:,} strata share {events:,} events, which are too few for a baseline hazard in each. "
            "Merge strata, or write (1 | g) in place of strata(g)."
        )


def _follow_up(predictor: "Predictor", inputs: Arrays) -> Arrays:
    """Of the rows that have any weight."""
    response = predictor.response
    times, weights = inputs[response.name], response.row_weights(inputs)
    events = weights * (inputs.get(response.input_name("cens"), 0) != 1)
    if (upper := inputs.get(response.input_name("upper"))) is not None:  # the event is by the interval's end
        closed = np.isfinite(upper)
        times, events = np.where(closed, upper, times), np.where(closed, weights, events)
    strata = inputs.get(predictor.input_name(STRATUM), np.zeros(len(times)))
    return taken({"times": times, "events": events, "weights": weights, "strata": strata}, weights > 0)


def _events(predictor: "Predictor", inputs: Arrays) -> Arrays:
    rows = _follow_up(predictor, inputs)
    return taken({name: rows[name] for name in ("times", "strata")}, rows["events"] > 0)


def _by_stratum(rows: Arrays, count: int) -> list[Arrays]:
    codes = rows["strata"].astype(int)
    places = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes, minlength=count))[:-1])
    return [taken(rows, own) for own in places]


def _period_totals(predictor: "Predictor", starts: list[Array], inputs: Arrays) -> Array:
    pairs = zip(starts, _by_stratum(_follow_up(predictor, inputs), len(starts)), strict=True)
    return np.hstack(
        [_events_and_exposure(one, own["times"], own["events"], own["weights"]) for one, own in pairs]
    )


def _learn_periods(builder: "Builder", predictor: "Predictor") -> tuple[list[Array], Array]:
    """The starts of each stratum's periods, and the crude log rates of them all."""
    strata = int(np.max(builder.inputs.get(predictor.input_name(STRATUM), 0))) + 1
    events = builder.rows.sample(partial(_events, predictor), _MOST_EVENTS)
    _check_events(predictor.response.name, count_of(events), strata)
    starts = [_period_starts(own["times"]) for own in _by_stratum(events, strata)]
    seen, exposure = builder.rows.total(partial(_period_totals, predictor, starts))
    return starts, np.log(np.where(seen > 0, seen, 0.5) / np.where(exposure > 0, exposure, 1))


def _longest(name: str, inputs: Arrays) -> float:
    return float(np.nanmax(inputs[name], initial=0))


def _tables(starts: list[Array]) -> tuple[np.ndarray, Array]:
    """The position of each rate among them all, and its start. A short row repeats its last rate."""
    places, lengths = np.arange(max(map(len, starts))), np.array([len(one) for one in starts])[:, None]
    own = np.minimum(places, lengths - 1)
    positions = own + np.cumsum(lengths, axis=0) - lengths
    padding = (places - own) * max(1.0, *(one[-1] for one in starts))
    return positions, np.concatenate(starts)[positions] + padding


def _baseline(builder: "Builder", predictor: "Predictor", shift: Expr | None) -> _Hazard:
    """Its log rates are those at the mean of the predictors."""
    starts, crude = _learn_periods(builder, predictor)
    name, scales = f"{predictor.prefix}baseline", builder.scales[predictor.prefix]
    offset = scales.measures.moments.get(predictor.input_name("offset"))
    usual, spread = (offset.mean, offset.sd) if offset else (0.0, 0.0)
    width = 2 * WIDTH * max(scales.sizes[0], spread)
    given, centres = builder.priors.find(name), crude - usual
    logs = builder.model.param(f"_{name}", given or Normal(centres, width), shape=len(centres))
    prior = repr(given) if given else f"Normal(its crude value, {width:.3g})"
    builder.described[name] = f"{prior} for the log hazard in each of {len(centres):,} periods"
    (positions, table), strata = _tables(starts), predictor.input_name(STRATUM)
    stratum = builder.data(strata) if strata in builder.inputs else 0
    longest = builder.rows.fold(partial(_longest, predictor.response.name), lambda *parts: max(parts))
    horizon, level = max(longest, *(one[-1] for one in starts)), 0 if shift is None else shift
    return lambda log_ratio: Cox(ir.exp(logs[positions]), table, log_ratio - level, stratum, horizon)


def _cox(predictor: Expr, link: str, baseline: _Hazard) -> Distribution:
    return baseline(predictor)


FAMILIES = {
    "cox": Family(
        TIMES,
        ("log",),
        _cox,
        aliases=("coxph", "proportional_hazards"),
        baseline=Baseline("baseline", _baseline),
        note="Coefficients are log hazard ratios. Expected values, effects and means are of the time up to "
        "the longest one that was first fitted: the restricted mean.",
    )
}
