"""Medians and intervals of many quantities on one scale."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from conjugo.errors import ConjugoError
from conjugo.model import element_names
from conjugo.plots.layout import BLUE, GREY, INK, WIDE, Panel, Plot, drawable, percent
from conjugo.plots.selection import element, locate, size_of, thinned
from conjugo.results import Marginal, Posterior

_MOST_LABELLED = 40
_MOST_PANELS = 12
_NAMED_EXTREMES = 3


def _quantiles(marginal: Marginal, p: float) -> np.ndarray:
    """Five rows: the median, between the ends of the 50% interval, between those of the wider one."""
    return np.reshape(marginal.quantile([(1 - p) / 2, 0.25, 0.5, 0.75, (1 + p) / 2]), (5, -1))


def _labelled(title: str, labels: Sequence[str], ends: np.ndarray, p: float, axes: Axes) -> None:
    rows = np.arange(len(labels))
    if ends.min() < 0 < ends.max():
        axes.axvline(0, color=GREY, linewidth=0.6)
    axes.hlines(rows, ends[0], ends[4], color=BLUE, alpha=0.4, linewidth=2.5, label=f"{percent(p)} interval")
    axes.hlines(rows, ends[1], ends[3], color=BLUE, linewidth=2.5, label="50% interval")
    axes.plot(ends[2], rows, "o", color=INK, markersize=3.5, label="median")
    axes.set_yticks(rows, [drawable(label, 28) for label in labels])
    axes.set(title=drawable(title), ylim=(len(labels) - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)


def _crowded(title: str, labels: Sequence[str], ends: np.ndarray, p: float, sort: bool, axes: Axes) -> None:
    """Too many to name, so they stand side by side, and only the extremes are named."""
    count = len(labels)
    places, width = np.arange(count) + sort, float(np.clip(250 / count, 0.2, 2.5))
    for low, high, alpha, label in ((0, 4, 0.4, percent(p)), (1, 3, 1, "50%")):
        colour = 1 - alpha * (1 - np.array(to_rgb(BLUE)))  # opaque, as the lines may overlap
        axes.vlines(places, ends[low], ends[high], colour[None], linewidth=width, rasterized=True)
        axes.plot([], [], color=colour, linewidth=2.5, label=f"{label} interval")
    axes.plot(places, ends[2], "o", color=INK, markersize=max(width, 1), label="median", rasterized=True)
    axes.set_title(drawable(title))
    axes.margins(x=0.01)
    if not sort:
        ticks = np.linspace(0, count - 1, 6).round().astype(int)
        axes.set_xticks(ticks, [drawable(labels[at], 14) for at in ticks])
        return
    lowest, highest = (
        ", ".join(drawable(label, 20) for label in side[:_NAMED_EXTREMES]) for side in (labels, labels[::-1])
    )
    axes.set_xlabel(
        f"{count:,} elements, in the order of their medians\nlowest: {lowest}\nhighest: {highest}"
    )


def array_panel(marginal: Marginal, p: float, sort: bool | None) -> Panel:
    labels = [name[1:-1] for name in element_names("", marginal.shape, marginal.labels)]
    ends, crowded = _quantiles(marginal, p), size_of(marginal) > _MOST_LABELLED
    if sort is None:  # positions mean something where there are no labels, as in a series
        sort = crowded and len(marginal.shape) == 1 and marginal.labels[0] is not None
    if sort:
        order = np.argsort(ends[2], kind="stable")
        labels, ends = [labels[at] for at in order], ends[:, order]
    if crowded:
        return partial(_crowded, marginal.name, labels, ends, p, sort)
    return partial(_labelled, marginal.name, labels, ends, p)


def forest(posterior: Posterior, names: Sequence[str], *, p: float = 0.95, sort: bool | None = None) -> Plot:
    """Scalars share a panel, and each array has its own."""
    percent(p)
    scalars, arrays = [], []
    for name, at in (locate(posterior.model, name) for name in names):
        marginal = thinned(posterior, posterior.model.quantity(name).size).marginal(name)
        if at is not None or not marginal.shape:
            scalars.append(element(marginal, at or 0))
        elif size_of(marginal):
            arrays.append(marginal)
    if not (scalars or arrays):
        raise ConjugoError("There is no parameter or derived quantity to draw. Declare one with m.param.")
    groups = [scalars[at : at + _MOST_LABELLED] for at in range(0, len(scalars), _MOST_LABELLED)]
    total, groups = len(groups) + len(arrays), groups[:_MOST_PANELS]
    arrays = arrays[: _MOST_PANELS - len(groups)]
    panels: list[Panel] = [
        partial(_labelled, "", [m.name for m in group], np.hstack([_quantiles(m, p) for m in group]), p)
        for group in groups
    ]
    panels += [array_panel(marginal, p, sort) for marginal in arrays]
    lengths = [*map(len, groups), *map(size_of, arrays)]
    height = max(WIDE[1] if length > _MOST_LABELLED else 0.9 + 0.17 * length for length in lengths)
    note = f"{len(panels)} of {total:,} panels are shown." if len(panels) < total else ""
    return Plot(panels, (WIDE[0] if len(panels) == 1 else 5.0, height), 2, note)
