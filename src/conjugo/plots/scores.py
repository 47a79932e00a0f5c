"""The scores of cross-validation: by row for one model, and against the best for several."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from conjugo.errors import ConjugoError
from conjugo.inference.kfold import KFold
from conjugo.inference.loo import Loo
from conjugo.ir import Array
from conjugo.numerics.importance import PARETO_LIMIT
from conjugo.plots.layout import BLUE, COLOURS, GREY, INK, ORANGE, WIDE, Plot, drawable

_MOST_DOTS = 5000


def _by_row(values: Array, kinds: Mapping[str, np.ndarray], title: str, axes: Axes) -> None:
    """Of very many rows, an even sample and the extremes."""
    order = np.argsort(values)
    shown = np.zeros(len(values), bool)
    shown[:: 1 + len(values) // _MOST_DOTS] = shown[order[:100]] = shown[order[-100:]] = True
    for colour, (label, flags) in zip((BLUE, COLOURS[2], ORANGE), kinds.items(), strict=False):
        if len(rows := np.flatnonzero(flags & shown)):
            axes.plot(rows, values[rows], ".", color=colour, markersize=4, label=label, rasterized=True)
    axes.set(xlabel="row", ylabel=title)


def _shapes(found: Loo, kinds: Mapping[str, np.ndarray], axes: Axes) -> None:
    _by_row(np.minimum(found.pareto_k, 2), kinds, "Pareto k, up to 2", axes)
    axes.axhline(PARETO_LIMIT, color=GREY, linestyle="--", linewidth=0.8)


def row_scores(found: Loo | KFold) -> Plot:
    each, title = found.pointwise / found.counts, "log density, when held out"
    if isinstance(found, KFold):
        return Plot([partial(_by_row, each, {"by refitting": np.ones(len(each), bool)}, title)])
    kinds = {
        "by weighting": ~found.integrated & ~found.refitted,
        "own effect integrated out": found.integrated & ~found.refitted,
        "by refitting": found.refitted,
    }
    return Plot([partial(_by_row, each, kinds, title), partial(_shapes, found, kinds)], (4.4, 3.0), 2)


def _differences(rows: Mapping[str, Mapping[str, Any]], axes: Axes) -> None:
    places = np.arange(len(rows))
    gaps, errors = np.array([(row["elpd_diff"], row["se_diff"]) for row in rows.values()]).T
    axes.axvline(0, color=GREY, linewidth=0.6)
    for times, alpha, label in ((2, 0.4, "two standard errors"), (1, 1, "one")):
        ends = gaps - times * errors, gaps + times * errors
        axes.hlines(places, *ends, color=BLUE, alpha=alpha, linewidth=2.5, label=label)
    axes.plot(gaps, places, "o", color=INK, markersize=4)
    axes.set_yticks(places, [drawable(name, 28) for name in rows])
    axes.set(xlabel="elpd, less that of the best model", ylim=(len(rows) - 0.4, -0.6))


def differences(rows: Mapping[str, Mapping[str, Any]]) -> Plot:
    scored = {name: row for name, row in rows.items() if not math.isnan(row["elpd_diff"])}
    if not scored:
        raise ConjugoError("These models have no elpd that can be compared. See the comparison's problems.")
    best_first = dict(sorted(scored.items(), key=lambda pair: -pair[1]["elpd_diff"]))
    return Plot([partial(_differences, best_first)], (WIDE[0], 1.2 + 0.3 * len(scored)))
