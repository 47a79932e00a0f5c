"""Marginals that were computed from a fit: effects, means, survival curves and the results of arithmetic."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Array
from conjugo.plots.densities import density_panel
from conjugo.plots.effects import Effect, effect_panel
from conjugo.plots.forest import array_panel
from conjugo.plots.layout import COLOURS, GREY, WIDE, Panel, Plot, drawable, percent
from conjugo.results import Marginal
from conjugo.results.answers import Answer, Axis
from conjugo.results.categories import CategoryMarginal
from conjugo.results.prediction import Survival

_MOST_PANELS = 12
_MOST_LABELLED = 40


def curves_panel(name: str, axes: Sequence[Axis], along: int, ends: Array, p: float) -> Panel:
    """A curve for each entry of the other axes. `ends` has the low end, the median and the high end first."""
    others = [axis for at, axis in enumerate(axes) if at != along]
    entries = itertools.product(
        *([f"{one.name} = {one.text(label)}" for label in one.labels] for one in others)
    )
    curves = [drawable(", ".join(entry)) or "median" for entry in entries]
    places = np.array([float(label) for label in axes[along].labels])
    order = np.argsort(places)
    ends = np.moveaxis(ends, 1 + along, -1).reshape(3, len(curves), -1)[..., order]
    frame = partial(Effect, axes[along].name, places[order].tolist(), True, len(places) <= 12)
    shown = slice(len(COLOURS))
    return partial(effect_panel, frame(curves[shown], name, ends[:, shown]), p)


def _ends(marginal: Marginal, p: float) -> Array:
    return np.asarray(marginal.quantile([(1 - p) / 2, 0.5, (1 + p) / 2]))


def _with_neutral(panel: Panel, value: float, is_curve: bool, axes: Axes) -> None:
    panel(axes)
    (axes.axhline if is_curve else axes.axvline)(value, color=GREY, linewidth=0.6)


def _answer(answer: Answer, p: float) -> tuple[Panel, float]:
    """Curves along a number with several values, if there are few enough of them, and else intervals."""
    numbers = [at for at, axis in enumerate(answer.axes) if axis.is_number and len(axis.labels) > 2]
    along = max(numbers, key=lambda at: answer.shape[at], default=None)
    is_curve = along is not None and math.prod(answer.shape) <= answer.shape[along] * len(COLOURS)
    if along is not None and is_curve:
        panel, height = curves_panel(answer.name, answer.axes, along, _ends(answer, p), p), WIDE[1]
    else:
        panel, height = _plain(answer, p)
    if answer.neutral is not None:
        panel = partial(_with_neutral, panel, answer.neutral, is_curve)
    return panel, height


def _plain(marginal: Marginal, p: float) -> tuple[Panel, float]:
    """With the height that it needs."""
    if not marginal.shape:
        return partial(density_panel, marginal, None, "", p), 2.6
    size = math.prod(marginal.shape)
    return array_panel(marginal, p, None), WIDE[1] if size > _MOST_LABELLED else 1.1 + 0.2 * size


def _panel(marginal: Marginal, p: float) -> tuple[Panel, float, str]:
    if isinstance(marginal, Answer):
        return *_answer(marginal, p), " ".join([marginal.heading, *marginal.notes])
    if isinstance(marginal, Survival) and marginal.has_times and len(marginal.shape) == 2:
        count, times = marginal.shape[0], marginal.labels[1] or ()
        axes = [Axis("row", marginal.labels[0] or tuple(range(count))), Axis("time", times, True)]
        note = f"The first {len(COLOURS)} of {count:,} rows are shown." if count > len(COLOURS) else ""
        return curves_panel(marginal.name, axes, 1, _ends(marginal, p), p), WIDE[1], note
    return *_plain(marginal, p), ""


def marginals_plot(marginals: Sequence[Any], options: Mapping[str, Any]) -> Plot:
    """A panel for each."""
    for option in options.keys() - {"p"}:
        raise unknown_name("option of a marginal's plot called", option, ["p"])
    percent(p := options.get("p", 0.95))
    if any(not isinstance(one, Marginal) or isinstance(one, CategoryMarginal) for one in marginals):
        raise ConjugoError('Give marginals of numbers and nothing else, as in fit.plot(fit["a"] - fit["b"]).')
    panels, heights, notes = zip(*(_panel(one, p) for one in marginals[:_MOST_PANELS]), strict=True)
    return Plot(panels, (WIDE[0], max(heights)), 2, " ".join(dict.fromkeys(notes)).strip())
