"""The picture of a ladder."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from conjugo.inference.draws import evenly_spaced
from conjugo.ir import Array

_COLOURS = ("#8c8c8c", "#e69f00", "#56b4e9", "#009e73", "#1f2d5c")
_MOST_LINES, _MOST_INTERVALS = 300, 10


def _spaced(order: np.ndarray, most: int) -> np.ndarray:
    return order[np.unique(evenly_spaced(len(order), most))]


def _paths(axes: Any, estimates: Array, ticks: list[str]) -> None:
    steps = np.arange(len(ticks))
    axes.plot(steps, estimates.T, color="#8c8c8c", linewidth=0.7, alpha=min(0.7, 4 / len(estimates) ** 0.5))
    for step, colour in zip(steps, _COLOURS, strict=True):
        axes.plot(np.full(len(estimates), step), estimates[:, step], "o", color=colour, markersize=3.5)
    axes.set_xticks(steps, ticks)
    axes.set_xlim(-0.4, len(ticks) - 0.6)


def _intervals(axes: Any, table: Array, labels: Sequence[str], titles: Sequence[str]) -> None:
    for step, (title, colour) in enumerate(zip(titles, _COLOURS, strict=True)):
        if np.isfinite(table[:, step, 0]).any():
            rows = np.arange(len(table)) - 0.15 * (step - 2)
            axes.hlines(rows, table[:, step, 1], table[:, step, 2], color=colour, linewidth=1.5)
            axes.plot(table[:, step, 0], rows, "o", color=colour, markersize=3.5, label=title)
    axes.set_yticks(range(len(table)), labels, parse_math=False)
    axes.figure.legend(loc="outside lower center", ncols=len(titles), frameon=False)


def shrinkage_figure(
    name: str,
    narrower: Mapping[str, float],
    table: Array,
    labels: Sequence[str],
    titles: Mapping[str, str],
    p: float,
) -> Any:
    """Each element's path across the levels, beside the intervals of a few. See `Ladder.tables`."""
    from matplotlib import pyplot

    from conjugo.results.figure import NotebookFigure

    table = np.where(np.isfinite(table), table, np.nan)
    order = np.lexsort(table[:, :, 0].T)
    figure, (left, right) = pyplot.subplots(
        1, 2, figsize=(12, 5.5), layout="constrained", width_ratios=(1.15, 1), FigureClass=NotebookFigure
    )
    ticks = [
        f"{title}\n{1 - narrower[level]:.0%} as wide"
        if level != "full" and np.isfinite(narrower[level])
        else title
        for level, title in titles.items()
    ]
    _paths(left, table[_spaced(order, _MOST_LINES), :, 0], ticks)
    left.set_title(f"{name} at each level", parse_math=False)
    chosen = _spaced(order, _MOST_INTERVALS)
    _intervals(right, table[chosen], [labels[at] for at in chosen], list(titles.values()))
    some = f", for {len(chosen)} of {len(table):,}" if len(chosen) < len(table) else ""
    right.set_title(f"{100 * p:g}% intervals{some}")
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    return figure
