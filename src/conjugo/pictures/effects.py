"""How the response moves with one predictor, with bands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Array
from conjugo.model import Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.pictures import selection
from conjugo.pictures.canvas import COLOURS, GREY, WIDE, Picture, percent, plain
from conjugo.pictures.replicates import CATEGORIES
from conjugo.pictures.scenarios import Predictors, Scenario, counts_trials, predictors_of, scenario, shown
from conjugo.results import Posterior

_POINTS = 60
_MOST_LEVELS = 40
_MOST_DOTS = 1500


@dataclass(frozen=True)
class Effect:
    """`means` and `rows` are shaped (low, median or high; curve; value). `rows` is for a new observation."""

    name: str
    values: Sequence[Any]
    is_number: bool
    curves: Sequence[str]
    title: str
    means: Array
    rows: Array | None
    dots: tuple[Array, Array] | None


def _values(term: Observation, name: str, predictor: Mapping[str, Any], points: int, most: int) -> list[Any]:
    if predictor["kind"] == "matrix":
        raise ConjugoError(f"{name} has several columns. Declare the one to draw with an m.data of its own.")
    if "low" in predictor:
        grid = np.linspace(predictor["low"], predictor["high"], points)
        return np.unique(grid.round() if counts_trials(term, name) else grid).tolist()
    return list(predictor["levels"] if "levels" in predictor else predictor["values"].tolist())[:most]


def _dots(
    model: Structure, term: Observation, made: Scenario, grid: Sequence[Any]
) -> tuple[Array, Array] | None:
    """The data, if the model holds the predictor untransformed: as an input, or a column of one."""
    if term.distribution.support.bounds() == (0, 1, True) or term.censored is not None:
        return None
    for name, given in made.inputs.items():
        if name not in model.inputs or model.inputs[name].attr.dimension or not model.inputs[name].shape:
            continue
        for at, column in enumerate(np.reshape(given, (len(grid), -1)).T):
            if np.array_equal(column, grid):
                rows = np.flatnonzero(term.counts)
                rows = np.random.default_rng(0).permutation(rows)[:_MOST_DOTS]
                trials = np.broadcast_to(
                    term.distribution.terms["n"].value if made.per_trial else 1, term.shape
                )
                x = model.inputs[name].value[rows].reshape(len(rows), -1)[:, at]
                return x, term.value.value[rows] / np.maximum(trials[rows], 1)
    return None


def _bands(term: Observation, made: Scenario, p: float) -> tuple[str, Array, Array | None]:
    levels, law = [(1 - p) / 2, 0.5, (1 + p) / 2], term.distribution
    try:
        means = made.prediction.expected(term.name).quantile(levels)
    except ConjugoError:  # the family has no mean
        return f"a new {term.name}", made.prediction[term.name].quantile(levels), None
    if made.per_trial or law.support.bounds() == (0, 1, True):
        return f"chance of {term.name}", means, None
    if law.family in CATEGORIES:
        return f"mean category of {term.name}, counted from 0", means, None
    return term.name, means, made.prediction[term.name].quantile(levels)


def _panel(effect: Effect, p: float, axes: Axes) -> None:
    several = len(effect.curves) > 1
    if effect.dots is not None:
        axes.plot(
            *effect.dots, ".", color=GREY, alpha=0.35, markersize=4, mew=0, label="data", rasterized=True
        )
    for at, curve in enumerate(effect.curves):
        colour, (low, middle, high) = COLOURS[at], effect.means[:, at]
        shift = 0.6 * ((at + 0.5) / len(effect.curves) - 0.5)
        x = np.array(effect.values) if effect.is_number else np.arange(len(effect.values)) + shift
        band: Any = partial(axes.fill_between, lw=0) if effect.is_number else partial(axes.vlines, lw=7)
        if effect.rows is not None and not several:
            band(x, *effect.rows[::2, at], color=colour, alpha=0.12, label=f"{percent(p)} of new rows")
        band(x, low, high, color=colour, alpha=0.35, label=None if several else f"{percent(p)} interval")
        # Matplotlib leaves out of a legend any label that starts with an underscore.
        axes.plot(x, middle, "-" if effect.is_number else "o", color=colour, label=f" {curve}")
    if not effect.is_number:
        names = [plain(value, 16) for value in effect.values]
        axes.set_xticks(range(len(names)), names, rotation=90 * (sum(map(len, names)) + len(names) > 60))
        axes.set_xlim(-0.5, len(names) - 0.5)
    axes.set(xlabel=plain(effect.name), ylabel=plain(effect.title, 56))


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


def effect(
    posterior: Posterior,
    encoder: Encoder,
    names: Sequence[str],
    *,
    p: float = 0.95,
    at: Mapping[str, Any] | None = None,
    response: str | None = None,
) -> Picture:
    """The first name runs along the axis, and a second gives a curve for each of its values."""
    percent(p)
    if not isinstance(at, Mapping | None):
        raise ConjugoError(f'at must map predictors to values, as in at={{"age": 40}}, not {at!r}.')
    term, at = selection.response(posterior.model, response), dict(at or {})
    predictors = predictors_of(posterior.model, encoder, term)
    names = _checked_names(term, predictors, names, at)
    found = [predictors[name] for name in names]
    values = _values(term, names[0], found[0], _POINTS, _MOST_LEVELS)
    others = _values(term, names[1], found[1], 3, len(COLOURS)) if names[1:] else [None]
    varied = {names[0]: values * len(others)} | {n: [o for o in others for _ in values] for n in names[1:]}
    made = scenario(posterior, encoder, term, varied, at)
    title, means, rows = _bands(term, made, p)
    is_number, shape = found[0]["kind"] == "number", (3, len(others), len(values))
    curves = [f"{plain(n, 20)} = {plain(shown(other), 20)}" for n in names[1:] for other in others]
    dots = _dots(posterior.model, term, made, varied[names[0]]) if is_number and not curves else None
    bands = means.reshape(shape), None if rows is None else rows.reshape(shape)
    drawn = Effect(names[0], values, is_number, curves or ["median"], title, *bands, dots)
    notes = [f"With {', '.join(made.held[:8])}{', ...' * (len(made.held) > 8)}."] * bool(made.held)
    for name, predictor, kept in zip(names, found, (values, others), strict=False):
        if len(levels := predictor.get("levels", ())) > len(kept):
            notes.append(f"{len(kept)} of the {len(levels):,} levels of {name} are shown.")
    return Picture([partial(_panel, drawn, p)], WIDE, 1, " ".join(notes))
