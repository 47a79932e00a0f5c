"""Residuals against fitted values, predictors, groups and time, and the leave-one-out PIT."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from conjugo.errors import ConjugoError
from conjugo.inference.checks.battery import Examination, with_residuals
from conjugo.inference.checks.patterns import ROW_ORDER, autocorrelations, bins_of
from conjugo.inference.checks.residuals import Residuals
from conjugo.inference.columns import Column
from conjugo.inference.loo.pit import loo_pit
from conjugo.ir import Array
from conjugo.model.encoding import Encoder
from conjugo.plots import selection
from conjugo.plots.layout import BLUE, GREY, INK, ORANGE, WIDE, Panel, Plot, drawable, name_ticks
from conjugo.plots.predictive import overlays, predictive
from conjugo.results import Posterior

PANEL = (4.0, 2.8)  # inches
NOTE = (
    "Under a right model, residuals are standard normal everywhere: the lines through their 10%, 50% and 90% "
    "points follow the dashed ones, and 95% of the other marks lie in their bands. Where nearly every row "
    "has an effect of its own, as in a series or a map, the fit follows the rows, so residuals are smaller "
    "and rise with the fitted value."
)
_DECILE = 1.2816
_FEWEST_FOR_LINES = 30  # rows; the 10% point of a handful is noise
_MOST_DOTS, _MOST_LAGS, _MOST_NAMED, _MOST_COLUMNS = 2000, 24, 25, 5
_EXPECTED = "95% under the model"


def _scatter(scores: Array, column: Column, axes: Axes) -> None:
    x, some = column.values, slice(None, None, 1 + len(scores) // _MOST_DOTS)
    alpha = 0.6 if len(scores) < 300 else 0.3
    style: Any = {"color": GREY, "alpha": alpha, "markersize": 5}
    if len(scores) < _FEWEST_FOR_LINES:
        style = {"color": INK, "markersize": 8}
    axes.plot(x[some], scores[some], ".", mew=0, rasterized=True, **style)
    codes, has_lines = bins_of(x), len(scores) >= _FEWEST_FOR_LINES
    bins = [codes == code for code in np.unique(codes)]
    ends = np.array([np.quantile(scores[rows], [0.1, 0.5, 0.9]) for rows in bins]).T
    for level, line in zip((-_DECILE, 0, _DECILE), ends, strict=True):
        axes.axhline(level, color=BLUE, linestyle="--", linewidth=0.8)
        if has_lines:
            axes.plot([np.median(x[rows]) for rows in bins], line, ".-", color=INK, linewidth=1)
    if column.labels:
        ticks = np.linspace(x.min(), x.max(), 4).round().astype(int)
        axes.set_xticks(ticks, [drawable(column.labels[at], 12) for at in ticks])
    axes.set(xlabel=drawable(column.name), ylabel="quantile residual")


def _with_room(axes: Axes, reach: float) -> None:
    """A band about 0 that filled the panel would look like its background."""
    if np.isfinite(reach) and reach > 0:
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, -1.4 * reach), max(high, 1.4 * reach))


def _by_group(scores: Array, column: Column, axes: Axes) -> None:
    used, codes, sizes = np.unique(column.values, return_inverse=True, return_counts=True)
    means, named = np.bincount(codes, scores) / sizes, len(used) <= _MOST_NAMED
    order = np.arange(len(used)) if named else np.argsort(sizes, kind="stable")
    places, reach = np.arange(len(used)), 1.96 / np.sqrt(sizes[order])
    starts = np.flatnonzero(np.diff(reach, prepend=0))
    edges, reach = np.append(starts, len(used)) - 0.5, reach[starts]
    axes.stairs(reach, edges, baseline=-reach, fill=True, color=BLUE, alpha=0.25, label=_EXPECTED)
    axes.plot(places, means[order], "o", color=INK, markersize=4 if named else 2, rasterized=not named)
    axes.set(xlabel=drawable(column.name), ylabel="mean quantile residual")
    _with_room(axes, reach.max())
    if named:
        name_ticks(axes, [(column.labels or ())[at] for at in used], room=50)
    else:
        axes.set_xlabel(f"{drawable(column.name)}, from the smallest group to the largest")


def _against(found: Residuals, column: Column | None) -> Panel:
    column = column or Column(f"fitted value of {found.term.name}", np.median(found.fitted, axis=0))
    return partial(_scatter if column.is_number or column.ordered else _by_group, found.normal_scores, column)


def _autocorrelation(found: Residuals, name: str, order: np.ndarray, axes: Axes) -> None:
    lags = range(1, int(np.clip(len(order) // 4, 2, _MOST_LAGS)) + 1)
    values = autocorrelations(found, order, lags)
    seen, centre, reach = np.median(values[:, 0], axis=1), values[:, 1].mean(), 1.96 * values[:, 1].std()
    axes.axhspan(centre - reach, centre + reach, color=BLUE, alpha=0.25, linewidth=0, label=_EXPECTED)
    axes.vlines(lags, 0, seen, color=INK, linewidth=1)
    axes.plot(lags, seen, "o", color=INK, markersize=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _with_room(axes, abs(centre) + reach)
    axes.set(xlabel=f"lag, in {drawable(name)}", ylabel="autocorrelation of residuals")


def _pit(name: str, values: Array, axes: Axes) -> None:
    from scipy.stats import binom

    count = int(np.clip(len(values) // 15, 4, 20))
    heights, edges = np.histogram(values, count, (0, 1))
    low, high = binom.ppf([0.025, 0.975], len(values), 1 / count)
    axes.axhspan(low, high, color=BLUE, alpha=0.25, linewidth=0, label=_EXPECTED)
    axes.stairs(heights, edges, color=INK, linewidth=1.2)
    axes.set(xlabel=f"leave-one-out PIT of {drawable(name)}", ylabel="rows", xlim=(0, 1), ylim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _titled(panel: Panel, failed: Sequence[str], axes: Axes) -> None:
    panel(axes)
    if failed:
        axes.set_title(drawable(f"fails: {', '.join(failed)}", 52), color=ORANGE, fontsize=9)


def residual_panels(posterior: Posterior, examination: Examination) -> Iterator[Panel]:
    """Of the columns, those that failed a check come first."""
    if (found := examination.residuals) is None:
        return

    def failed(subject: str, *starts: str) -> list[str]:
        checks = (check for check in examination.checks if check.fails and check.subject == subject)
        return [start for check in checks for start in starts if check.name.startswith(start)]

    def of_column(column: Column) -> list[str]:
        return failed(column.name, "trend" if column.is_number or column.ordered else "differences", "spread")

    if np.ptp(np.median(found.fitted, axis=0)):
        yield partial(_titled, _against(found, None), failed("", "trend", "calibration", "spread"))
    for column in sorted(examination.columns, key=lambda one: not of_column(one))[:_MOST_COLUMNS]:
        if np.ptp(column.values) and (column.is_number or len(np.unique(column.values)) < len(found.rows)):
            yield partial(_titled, _against(found, column), of_column(column))
    for name, order in examination.orders.items():
        yield partial(_titled, partial(_autocorrelation, found, name, order), failed(name, "autocorrelation"))
    if not found.is_binary:
        with suppress(ConjugoError):
            pit = partial(_pit, found.term.name, loo_pit(posterior, found.term))
            yield partial(_titled, pit, failed("", "dispersion", "shape"))


def overview(posterior: Posterior, examinations: Sequence[Examination]) -> Plot:
    panels: list[Panel] = []
    for examination in examinations[:3]:
        panels += residual_panels(posterior, examination)
        panels += overlays([examination.replicates]).panels if examination.replicates else []
    return Plot(panels, PANEL, 3 if len(panels) > 4 else 2, NOTE)


def _examined(posterior: Posterior, encoder: Encoder, name: str | None, **columns: Any) -> Examination:
    examination = with_residuals(posterior, encoder, selection.response(posterior.model, name), **columns)
    if examination.residuals is None:
        raise ConjugoError(examination.skipped[0])
    return examination


def residual_plot(
    posterior: Posterior,
    encoder: Encoder,
    names: Sequence[str],
    *,
    data: Any = None,
    response: str | None = None,
) -> Plot:
    """Against the named columns, or else against the fitted value."""
    examination = _examined(posterior, encoder, response, data=data, by=list(names))
    assert examination.residuals is not None
    columns = [next(one for one in examination.columns if one.name == name) for name in names]
    found = examination.residuals
    panels = [_against(found, column) for column in columns] or [_against(found, None)]
    return Plot(panels, WIDE if len(panels) == 1 else PANEL, 2, NOTE)


def autocorrelation_plot(
    posterior: Posterior,
    encoder: Encoder,
    names: Sequence[str],
    *,
    data: Any = None,
    response: str | None = None,
) -> Plot:
    """Of the residuals, in the order of the named columns, or else in the orders that the checks use."""
    examination = _examined(posterior, encoder, response, data=data, time=list(names))
    found = examination.residuals
    assert found is not None
    orders = examination.orders or {ROW_ORDER: np.arange(len(found.rows))}
    return Plot([partial(_autocorrelation, found, *pair) for pair in orders.items()], WIDE, 2)


def calibration(posterior: Posterior, encoder: Encoder, names: Sequence[str]) -> Plot:
    """For binary responses, the observed share against the predicted chance. For others, the PIT."""
    names = names or [selection.response(posterior.model, None).name]
    supports = [selection.response(posterior.model, name).distribution.support for name in names]
    is_binary = all(support.bounds() == (0, 1, True) for support in supports)
    return predictive(posterior, encoder, names) if is_binary else pit_plot(posterior, names)


def pit_plot(posterior: Posterior, names: Sequence[str]) -> Plot:
    terms = [selection.response(posterior.model, name) for name in names]
    terms = terms or [selection.response(posterior.model, None)]
    note = "Level under a right model. A U means predictions that are too narrow, and a hump too wide."
    return Plot([partial(_pit, term.name, loo_pit(posterior, term)) for term in terms], WIDE, 2, note)
