"""Survival curves for each value of a predictor, standardised to the fitted rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from conjugo.distributions.recorded import entry_of, upper_ends
from conjugo.errors import ConjugoError
from conjugo.inference.draws import generator
from conjugo.inference.questions.asking import Request, means
from conjugo.inference.questions.predictors import Facts, chosen_response, require_facts
from conjugo.inference.questions.rows import fitted_columns
from conjugo.ir import Array
from conjugo.model import Observation
from conjugo.model.encoding import Encoder
from conjugo.model.partitioned import require_rows
from conjugo.plots.answers import curves_panel
from conjugo.plots.layout import COLOURS, WIDE, Panel, Plot, drawable, percent
from conjugo.plots.predictive import kaplan_meier
from conjugo.results import Posterior
from conjugo.tables.coded import CodedRows

_TIMES = 30
_MOST_ROWS = 2000  # that the curves are averaged over
_MOST_VALUES = 4

Steps = tuple[Array, Array] | None


def _values(name: str, facts: Facts, columns: CodedRows) -> list[Any]:
    """A factor's levels, a number's values if they are few, or else three of its quantiles."""
    if "levels" in facts or len(facts.get("values", ())) in range(1, _MOST_VALUES + 1):
        return list(facts.get("levels") or facts["values"])[: len(COLOURS)]
    values = np.nanquantile(columns.columns[name], [0.1, 0.5, 0.9], method="nearest")
    if (gap := np.ptp(values)) and not facts.get("values"):
        values = np.round(values, max(0, 1 - int(np.floor(np.log10(gap)))))  # they are read in a legend
    return list(np.unique(values))


def _observed(term: Observation, rows: np.ndarray) -> Steps:
    """The Kaplan-Meier curve, which is for unweighted rows that are censored on the right or not at all."""
    censored = np.broadcast_to(0 if term.censored is None else term.censored.value, term.shape)
    rows = rows & (term.counts > 0)
    if not rows.any() or (term.counts[rows] != 1).any() or not np.isin(censored[rows], (0, 1)).all():
        return None
    if np.isfinite(upper_ends(term.distribution).value).any():
        return None
    times, entry = term.value.value, entry_of(term.distribution)
    if entry is None:
        return kaplan_meier(times[rows], censored[rows])
    rows &= entry.value < times
    return kaplan_meier(times[rows], censored[rows], entry.value[rows])


def _panel(curves: Panel, observed: Sequence[Steps], name: str, axes: Axes) -> None:
    curves(axes)
    for colour, steps in zip(COLOURS, observed, strict=False):
        if steps is not None:
            axes.step([0, *steps[0]], [1, *steps[1]], where="post", color=colour, linewidth=0.7)
    axes.set(xlabel=drawable(name), ylim=(0, 1.02))


def survival_curves(
    posterior: Posterior,
    encoder: Encoder,
    names: Sequence[str],
    *,
    p: float = 0.95,
    at: Mapping[str, Any] | None = None,
    groups: str | None = None,
    response: str | None = None,
) -> Plot:
    """With no name, one curve for all the rows. A list in `at` chooses a predictor's values."""
    percent(p)
    model, held = posterior.model, Request(at=at).held
    require_rows(model, "A survival curve")
    term = chosen_response(model, response)
    if len(names) > 1 or len(term.shape) != 1 or np.nanmin(term.value.value) < 0:
        raise ConjugoError(
            "A survival plot needs one time in each row, none negative, and at most one predictor."
        )
    members = [np.ones(term.shape, bool)]
    for name in names:
        facts, columns = require_facts(model, encoder, name), fitted_columns(model, encoder, term)
        held = {name: held.pop(name, None) or _values(name, facts, columns)} | held
        own = (
            np.array(columns.labels[name], object)[columns.columns[name]]
            if "levels" in facts
            else columns.columns[name]
        )
        members = (
            [own == value for value in np.array(held[name], object).ravel()]
            if "levels" in facts or "values" in facts
            else []
        )
    weights, notes = np.array(term.counts), [f"Medians, with {percent(p)} intervals."]
    if (count := np.count_nonzero(weights)) > _MOST_ROWS:
        weights[generator(posterior).permutation(np.flatnonzero(weights))[_MOST_ROWS:]] = 0
        notes.append(f"Those rows were chosen at random from {count:,}.")
    times = np.linspace(0, 1, _TIMES) ** 1.5 * np.nanmax(term.value.value)  # closer where curves fall fastest
    times[0] = times[1] / 1000
    answer = means(posterior, encoder, Request(None, held, None, weights, groups, times, response))
    ends = answer.quantile([(1 - p) / 2, 0.5, (1 + p) / 2])
    curves = curves_panel("chance of lasting longer", answer.axes, len(answer.axes) - 1, ends, p)
    observed = [_observed(term, rows) for rows in members] if len(answer.axes) == len(names) + 1 else []
    notes += ["Steps are Kaplan-Meier curves, which adjust for nothing."] if any(observed) else []
    return Plot(
        [partial(_panel, curves, observed, term.name)],
        WIDE,
        1,
        " ".join([answer.heading, *notes, *answer.notes]),
    )
