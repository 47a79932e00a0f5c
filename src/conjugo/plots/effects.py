"""How the response moves with one predictor, with bands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from conjugo import ir
from conjugo.errors import ConjugoError, unknown_name
from conjugo.inference.columns import reads
from conjugo.inference.questions.predictors import Predictors, counts_trials, describe_numbers, predictors_of
from conjugo.inference.questions.rows import fitted_sources
from conjugo.ir import Array
from conjugo.model import Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.plots import selection
from conjugo.plots.layout import COLOURS, GREY, WIDE, Plot, drawable, name_ticks, percent
from conjugo.plots.reference_grid import ReferenceGrid, fitted_column, format_value, reference_grid
from conjugo.results import Marginal, Posterior
from conjugo.results.prediction import Chances

_POINTS = 60
_MOST_LEVELS = 40
_MOST_DOTS = 1500
_MOST_CURVES = 4  # of a second predictor that is a number
_MOST_TICKS, _MOST_RESPONSES = 7, 6
_MOST_BINS, _ROWS_IN_A_BIN = 20, 25
_NEW_ROW = "a new {}"


@dataclass(frozen=True)
class Effect:
    """`means` and `rows` are shaped (low, median or high; curve; value), with NaN where nothing is known.

    `rows` is for a new observation. A number that has few values is `separate`, and is marked at each.
    """

    name: str
    values: Sequence[Any]
    is_number: bool
    separate: bool
    curves: Sequence[str]
    title: str
    means: Array
    rows: Array | None = None
    dots: tuple[Array, Array] | None = None
    shares: tuple[Array, Array] | None = None  # of a binary response, in bins of rows
    dot_curves: Array | None = None  # the curve that each dot belongs to, where there are several
    heading: str = ""
    of_new_rows: bool = False  # in place of a mean that the family lacks


def _values(name: str, predictor: Mapping[str, Any], points: int, most: int) -> list[Any]:
    """Only values that the predictor can take: its own if they are few, and whole numbers for a count."""
    if predictor["kind"] == "matrix":
        raise ConjugoError(f"{name} has several columns. Declare the one to draw with an m.data of its own.")
    if "levels" in predictor:
        return list(predictor["levels"])[:most]
    if values := predictor.get("values") or predictor.get("times"):
        count = len(values) if len(values) <= max(points, _MOST_CURVES) else points
        return [values[round(at)] for at in np.linspace(0, len(values) - 1, count)]
    grid = np.linspace(predictor["low"], predictor["high"], points)
    return np.unique(grid.round() if predictor.get("whole") else grid).tolist()


def _described(
    posterior: Posterior, encoder: Encoder, term: Observation, name: str, predictor: Mapping[str, Any]
) -> Mapping[str, Any]:
    """A number from a version-1 file has only its range, so its values are looked for in the model."""
    if predictor.get("is_time") and "low" in predictor and (rows := fitted_sources(encoder, term.shape[0])):
        return {**predictor, "times": np.unique(rows.columns[name]).tolist()}
    if predictor["kind"] != "number" or "whole" in predictor:
        return predictor
    ends = [predictor["low"], predictor["typical"], predictor["high"]]
    made = reference_grid(posterior, encoder, term, {name: ends}, {})
    column = fitted_column(posterior.model, made.inputs, list(compress(ends, made.kept)))
    if column is not None:
        return describe_numbers(column)
    return {**predictor, "whole": all(end == round(end) for end in ends)}


def _fitted_places(
    model: Structure, encoder: Encoder, term: Observation, made: ReferenceGrid, frame: Effect
) -> Array | None:
    """Each fitted row's place along the axis, or NaN if its level is not drawn."""
    if (sources := fitted_sources(encoder, term.shape[0])) is None:
        grid = list(compress(frame.values, made.kept))
        return fitted_column(model, made.inputs, grid) if frame.is_number else None
    column, places = sources.columns[frame.name], {value: at for at, value in enumerate(frame.values)}
    labels = sources.labels.get(frame.name)
    return column if labels is None else np.array([places.get(label, np.nan) for label in labels])[column]


def _shares(x: Array, y: Array, counts: Array) -> tuple[Array, Array]:
    """The mean of a binary response at each value of a predictor, or in bins of about equally many rows."""
    distinct, bins = np.unique(x, return_inverse=True)
    if len(distinct) > _MOST_LEVELS:
        edges = np.quantile(x, np.linspace(0, 1, int(np.clip(len(x) // _ROWS_IN_A_BIN, 2, _MOST_BINS)) + 1))
        bins = np.unique(np.searchsorted(edges[1:-1], x), return_inverse=True)[1]
    sizes = np.bincount(bins, counts)
    return np.bincount(bins, counts * x) / sizes, np.bincount(bins, counts * y) / sizes


def _with_data(
    model: Structure,
    encoder: Encoder,
    term: Observation,
    made: ReferenceGrid,
    frame: Effect,
    curves: Array | None = None,
) -> Effect:
    """`curves` has each row's curve, if there are several."""
    if term.censored is not None or ir.is_absent(term.value):
        return frame
    if (x := _fitted_places(model, encoder, term, made, frame)) is None or x.shape != term.shape:
        return frame
    generator, rows = np.random.default_rng(0), np.flatnonzero((term.counts > 0) & ~np.isnan(x))
    if term.distribution.support.bounds() == (0, 1, True):
        if curves is not None:
            return frame
        return replace(frame, shares=_shares(x[rows], term.value.value[rows], term.counts[rows]))
    rows = generator.permutation(rows)[:_MOST_DOTS]
    frame = replace(frame, dot_curves=None if curves is None else curves[rows])
    x, y = (
        x[rows] + (0 if frame.is_number else generator.uniform(-0.2, 0.2, len(rows))),
        term.value.value[rows],
    )
    if chances := made.typical.chances.get(term.name):
        return replace(frame, dots=(x, chances.categories.decode(y)))
    trials = np.broadcast_to(term.distribution.terms["n"].value if made.per_trial else 1, term.shape)
    return replace(frame, dots=(x, y / np.maximum(trials[rows], 1)))


def _ends(marginal: Marginal, kept: np.ndarray, p: float) -> Array:
    ends = np.full((3, len(kept)), np.nan)
    ends[:, kept] = marginal.quantile([(1 - p) / 2, 0.5, (1 + p) / 2])
    return ends


def _bands(
    term: Observation, made: ReferenceGrid, p: float, *, rows: bool
) -> tuple[str, Array, Array | None]:
    """A title, the band for what it names and, if `rows` asks and that adds anything, that for a new row."""
    name, chances = term.name, made.typical.chances.get(term.name)
    if chances and len(chances.categories.labels) == 2:
        labels = chances.categories.labels
        title = f"chance of {name}" if labels == (0, 1) else f"chance that {name} is {labels[1]}"
        return title, _ends(chances.marginal(1), made.kept, p), None
    try:
        means = _ends(made.typical.expected(name), made.kept, p)
    except ConjugoError:  # the family has no mean
        return _NEW_ROW.format(name), _ends(made.new_rows[name], made.kept, p), None
    if made.per_trial:
        return f"chance of {name}", means, None
    if chances or not rows:
        return f"mean of {name}", means, None
    return name, means, _ends(made.new_rows[name], made.kept, p)


def effect_panel(effect: Effect, p: float, axes: Axes) -> None:
    several, joined = len(effect.curves) > 1, effect.is_number and len(effect.values) > 2
    places = np.array(effect.values) if effect.is_number else np.arange(len(effect.values))
    gap = np.ptp(places) or 1.0 if effect.is_number else 1.0
    if effect.dots is not None:
        alpha, size = (0.8, 6) if len(effect.dots[0]) < 400 else (0.35, 4)
        dots = partial(axes.plot, alpha=alpha, markersize=size, mew=0, rasterized=True)
        if effect.dot_curves is None:
            dots(*effect.dots, ".", color=GREY, label="data")
        for at in range(len(effect.curves) if effect.dot_curves is not None else 0):
            dots(*(one[effect.dot_curves == at] for one in effect.dots), ".", color=COLOURS[at])
    if effect.shares is not None:
        axes.plot(*effect.shares, "x", color=GREY, markersize=5, label="observed share", zorder=3)
    for at, curve in enumerate(effect.curves):
        colour, (low, middle, high) = COLOURS[at], effect.means[:, at]
        # Levels stand side by side, but a number's place on the axis is its value.
        x = places if effect.is_number else places + 0.6 * ((at + 0.5) / len(effect.curves) - 0.5)
        band: Any = partial(axes.fill_between, lw=0) if joined else partial(axes.vlines, lw=7)
        if effect.rows is not None:
            band(x, *effect.rows[::2, at], color=colour, alpha=0.12, label=f"{percent(p)} of new rows")
        band(x, low, high, color=colour, alpha=0.35, label=None if several else f"{percent(p)} interval")
        style = "o" if not joined else ".-" if effect.separate else "-"
        # Matplotlib leaves out of a legend any label that starts with an underscore.
        axes.plot(x, middle, style, color=colour, label=f" {curve}")
    if not effect.is_number:
        name_ticks(axes, effect.values)
    elif effect.separate and np.diff(places).min(initial=gap) >= gap / _MOST_TICKS:
        axes.set_xticks(places, [format_value(value) for value in effect.values])
    elif (places == places.round()).all():
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    if effect.is_number and not joined:
        axes.set_xlim(places[0] - gap / 2, places[-1] + gap / 2)
    axes.set(xlabel=drawable(effect.name), ylabel=drawable(effect.title, 56), title=effect.heading)


def _checked_names(
    term: Observation, predictors: Predictors, names: Sequence[str], at: Mapping[str, Any]
) -> Sequence[str]:
    """With none given, the first number or factor."""
    if term.value.ndim != 1 or term.distribution.event_ndim:
        raise ConjugoError(f"{term.name} is not one number a row, so an effect on it is not one curve.")
    if not predictors:
        raise ConjugoError(f"{term.name} has no named predictor. Declare one with m.data, or in the formula.")
    for name in [*names, *at]:
        if name not in predictors:
            raise unknown_name("predictor", name, predictors)
    several = any(np.ndim(value) and predictors[name]["kind"] != "matrix" for name, value in at.items())

    def is_second_best(name: str) -> bool:
        return name in at or predictors[name]["kind"] in ("group", "matrix") or counts_trials(term, name)

    names = names or [min(predictors, key=is_second_best)]
    if len(names) > 2 or several or not at.keys().isdisjoint(names):
        raise ConjugoError("Name one predictor or two, and give at= a single value for any of the others.")
    return names


def _notes(made: ReferenceGrid, drawn: Effect, p: float) -> Iterator[str]:
    effects = "a new {}" if drawn.of_new_rows else "{} effects at zero"
    if held := [*made.held, *map(effects.format, made.pooled)]:
        yield f"With {', '.join(held[:8])}{', ...' if len(held) > 8 else ''}."
    if drawn.rows is not None:
        yield f"The darker interval and its median are for the mean of {drawn.title}."
    if made.pooled and drawn.rows is not None:
        yield f"New rows are from a new {' and a new '.join(made.pooled)}, with its own effects."
    if len(drawn.curves) > 1:
        yield f"Medians, with {percent(p)} intervals."
    if not made.kept.all():
        yield "Points that the fitted rows cannot determine, such as cells with no rows, are left out."


def _by_category(
    chances: Chances, made: ReferenceGrid, frame: Effect, p: float
) -> tuple[list[Effect], list[str]]:
    """A curve for each category, and so a panel for each value of a second predictor."""
    labels = chances.categories.labels
    curves = [drawable(label, 20) for label in labels[: len(COLOURS)]]
    ends = np.stack([_ends(chances.marginal(code), made.kept, p) for code in range(len(curves))], axis=1)
    headings = frame.curves if len(frame.curves) > 1 else [""]
    panels = [
        replace(frame, curves=curves, title=f"chance of each {frame.title}", means=part, heading=heading)
        for heading, part in zip(headings, np.split(ends, len(headings), axis=2), strict=True)
    ]
    cut = len(curves) < len(labels)
    return panels, [f"{len(curves)} of the {len(labels):,} categories are shown."] if cut else []


def _by_mean(term: Observation, made: ReferenceGrid, frame: Effect, p: float) -> Effect:
    alone, shape = len(frame.curves) == 1, (3, len(frame.curves), len(frame.values))
    title, means, rows = _bands(term, made, p, rows=alone)
    rows = None if rows is None else rows.reshape(shape)
    drawn = replace(frame, title=title, means=means.reshape(shape), rows=rows)
    return replace(drawn, of_new_rows=title == _NEW_ROW.format(term.name))


def effect(
    posterior: Posterior,
    encoder: Encoder,
    names: Sequence[str],
    *,
    p: float = 0.95,
    at: Mapping[str, Any] | None = None,
    response: str | None = None,
) -> Plot:
    """The first name runs along the axis, and a second gives a curve for each of its values.

    With no `response`, each one that the predictors bear on has a panel.
    """
    percent(p)
    if not isinstance(at, Mapping | None):
        raise ConjugoError(f'at must map predictors to values, as in at={{"age": 40}}, not {at!r}.')
    terms = _responses(posterior.model, encoder, names, response)
    plots = [
        _effect_on(posterior, encoder, term, names, p, dict(at or {})) for term in terms[:_MOST_RESPONSES]
    ]
    if len(plots) == 1:
        return plots[0]
    notes = [sentence for one in plots for sentence in re.split(r"(?<=\.) (?=[A-Z])", one.note)]
    if len(terms) > len(plots):
        notes.append(f"{len(plots)} of the {len(terms):,} responses are shown; response= picks another.")
    return Plot(
        [panel for one in plots for panel in one.panels], (4.0, 3.0), 2, " ".join(dict.fromkeys(notes))
    )


def _responses(
    model: Structure, encoder: Encoder, names: Sequence[str], response: str | None
) -> list[Observation]:
    last = selection.response(model, response)
    outcomes = {term.name: term for term in model.outcomes} if response is None else {}
    if len(outcomes) < 2:
        return [last]

    def has_them(term: Observation) -> bool:
        if term.value.ndim != 1 or term.distribution.event_ndim:
            return False
        known = predictors_of(model, encoder, term)
        return bool(known) and all(name in known and reads(encoder, term, name) for name in names)

    return [term for term in outcomes.values() if has_them(term)] or [last]


def _effect_on(
    posterior: Posterior,
    encoder: Encoder,
    term: Observation,
    names: Sequence[str],
    p: float,
    at: Mapping[str, Any],
) -> Plot:
    predictors = predictors_of(posterior.model, encoder, term)
    names = _checked_names(term, predictors, names, at)
    found = [_described(posterior, encoder, term, name, predictors[name]) for name in names]
    values = _values(names[0], found[0], _POINTS, _MOST_LEVELS)
    others = _values(names[1], found[1], 3, len(COLOURS)) if names[1:] else [None]
    varied = {names[0]: values * len(others)} | {n: [o for o in others for _ in values] for n in names[1:]}
    made = reference_grid(posterior, encoder, term, varied, at)
    curves = [
        f"{drawable(n, 20)} = {drawable(format_value(other), 20)}" for n in names[1:] for other in others
    ]
    is_number, separate = found[0]["kind"] == "number", "values" in found[0] or len(values) <= 2
    frame = Effect(names[0], values, is_number, separate, curves or ["median"], term.name, np.empty(0))
    chances = made.typical.chances.get(term.name)
    if chances and not chances.categories.has_mean and len(chances.categories.labels) > 2:
        drawn, notes = _by_category(chances, made, frame, p)
    else:
        if not names[1:]:
            frame = _with_data(posterior.model, encoder, term, made, frame)
        elif is_number and found[1]["kind"] == "factor" and fitted_sources(encoder, term.shape[0]):
            levels = replace(frame, name=names[1], values=others, is_number=False)
            own = _fitted_places(posterior.model, encoder, term, made, levels)
            frame = _with_data(posterior.model, encoder, term, made, frame, own)
        drawn, notes = [_by_mean(term, made, frame, p)], []
    for name, predictor, kept in zip(names, found, (values, others), strict=False):
        levels = predictor.get("levels", ())
        if len(levels) > len(kept):
            notes.append(f"{len(kept)} of the {len(levels):,} levels of {name} are shown.")
    size = WIDE if len(drawn) == 1 else (4.0, 3.0)
    return Plot(
        [partial(effect_panel, one, p) for one in drawn],
        size,
        2,
        " ".join([*_notes(made, drawn[0], p), *notes]),
    )
