"""The data against replicates from the fitted model, in the form that suits the family."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from conjugo.distributions.recorded import Recorded
from conjugo.inference.checks.replicates import Replicates, Statistic, replicate, statistics
from conjugo.ir import Array
from conjugo.model.encoding import Encoder
from conjugo.plots.layout import BLUE, INK, ORANGE, SMALL, WIDE, Plot, drawable, name_ticks, percent
from conjugo.plots.selection import response
from conjugo.results import Posterior

_MOST_BARS = 40
_FEW_VALUES = 30
_MOST_RESPONSES = 6


def _ends(values: Array, p: float) -> Array:
    return np.quantile(values, [(1 - p) / 2, 0.5, (1 + p) / 2], axis=0, method="inverted_cdf")


def _edges(observed: Array, replicated: Array, whole: bool) -> Array:
    """Bins that hold all of the data, and as much of the replicates as lies near."""
    low, high = np.quantile(replicated, [0.002, 0.998], method="inverted_cdf")
    first, last = observed.min(), observed.max()
    reach = (last - first) / 2 or np.ptp(np.quantile(replicated, [0.02, 0.98], method="inverted_cdf")) + whole
    low, high = np.clip(low, first - reach, first), np.clip(high, last, last + reach)
    if whole:
        width = np.ceil((high - low + 1) / _MOST_BARS)
        return np.arange(np.floor(low) - 0.5, high + width, width)
    count = int(np.clip(2.5 * max(observed.shape[-1], 1) ** (1 / 3), 15, _MOST_BARS)) if last > first else 30
    slack = 1e-13 * abs(high) + 0.5 * (low == high)  # so that the edges differ
    return np.linspace(low - slack, high + slack, count + 1)


def _histogram(found: Replicates, p: float, axes: Axes) -> None:
    distribution = found.term.distribution
    whole = distribution.support.bounds().integer
    typical = found.completed[0] if len(found.completed) == 1 else np.median(found.completed, axis=0)
    labels = found.categories.labels if found.categories else ()
    edges = np.arange(len(labels) + 1) - 0.5 if labels else _edges(typical, found.draws[:50], whole)
    seen, made = (
        np.array([np.histogram(row, len(edges) - 1, (edges[0], edges[-1]))[0] for row in rows])
        for rows in (found.completed, found.draws)
    )
    low, middle, high = _ends(made, p)
    label = f"{percent(p)} of replicates"
    axes.stairs(high, edges, baseline=low, fill=True, color=BLUE, alpha=0.3, label=label)
    axes.stairs(middle, edges, baseline=None, color=BLUE, label="their median")
    centres = (edges[1:] + edges[:-1]) / 2
    label = "observed, censored values filled in" if found.censored.any() else "observed"
    axes.plot(centres, seen.mean(axis=0), "o", color=INK, markersize=4, label=label, clip_on=False)
    # On this scale a count's noise is the same size everywhere, so the tails can be read (Tukey's rootogram).
    axes.set_yscale("function", functions=(lambda count: np.sqrt(np.maximum(count, 0)), np.square))
    top = max(high.max(), seen.max())
    roots = MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]).tick_values(0, np.sqrt(top))
    axes.set(yticks=np.square(roots), ylim=(0, 1.1 * top), ylabel="count, on a square-root scale")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=whole, steps=[1, 2, 5, 10]))
    axes.set_xlabel(drawable(found.term.name))
    if labels:
        name_ticks(axes, labels)


def _rows(found: Replicates, p: float, axes: Axes) -> None:
    """Too few values for a histogram, so each stands against its own replicates."""
    places, (low, middle, high) = np.arange(len(found.observed)), _ends(found.draws, p)
    axes.vlines(places, low, high, color=BLUE, alpha=0.3, linewidth=7, label=f"{percent(p)} of replicates")
    axes.plot(places, middle, "_", color=BLUE, markersize=7, label="their median")
    axes.plot(places, found.observed, "o", color=INK, markersize=4, label="observed")
    axes.set(xlabel="observed values, in order", ylabel=drawable(found.term.name))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _calibration(found: Replicates, p: float, axes: Axes) -> None:
    """Rows are binned by one half of the replicates and judged by the other, so the bins fit no noise."""
    chances, others = found.draws[::2].mean(axis=0), found.draws[1::2]
    count = int(np.clip(len(chances) // 15, 1, 10))
    bins = np.array_split(np.argsort(chances, kind="stable"), count)
    made = np.column_stack([others[:, rows].mean(axis=1) for rows in bins])
    low, _, high = _ends(made, p)
    centres = made.mean(axis=0)
    axes.vlines(centres, low, high, color=BLUE, alpha=0.3, linewidth=7, label=f"{percent(p)} of replicates")
    axes.axline((centres[0], centres[0]), slope=1, color=BLUE, linewidth=0.8)
    axes.plot(centres, [found.observed[rows].mean() for rows in bins], "o", color=INK, ms=4, label="observed")
    event = f"{drawable(found.term.name)} is {drawable(found.success, 20)}"
    axes.set(xlabel=f"predicted chance that {event}, in bins of rows", ylabel=drawable(found.share_name))


def kaplan_meier(times: Array, censored: Array, entries: Array | None = None) -> tuple[Array, Array]:
    """The distinct times, and the estimated chance of lasting beyond each."""
    distinct, codes, counts = np.unique(times, return_inverse=True, return_counts=True)
    at_risk = len(times) - np.cumsum(counts) + counts
    if entries is not None:
        at_risk -= len(times) - np.sort(entries).searchsorted(distinct)
    return distinct, np.cumprod(1 - np.bincount(codes, censored == 0) / at_risk)


def _survival(found: Replicates, p: float, axes: Axes) -> None:
    times, lasting = kaplan_meier(found.observed, found.censored)
    start = min(times[0], np.quantile(found.draws[:50], 0.001))
    grid = np.linspace(start, times[-1], 200)
    beyond = 1 - np.array([np.sort(row).searchsorted(grid, "right") for row in found.draws]) / len(
        found.observed
    )
    low, middle, high = _ends(beyond, p)
    axes.fill_between(grid, low, high, color=BLUE, alpha=0.3, lw=0, label=f"{percent(p)} of replicates")
    axes.plot(grid, middle, color=BLUE, linewidth=1, label="their median")
    axes.step([start, *times], [1, *lasting], color=INK, where="post", label="observed (Kaplan-Meier)")
    axes.set(xlabel=drawable(found.term.name), ylabel="share above", ylim=(0, 1.02))


def _statistic(name: str, statistic: Statistic, axes: Axes) -> None:
    made, seen = statistic.replicated[np.isfinite(statistic.replicated)], np.median(statistic.observed)
    if len(made):
        whole, values = bool((made == made.round()).all()), np.unique(made.round(12))
        edges = _edges(np.quantile(made, [0.05, 0.95]), made, whole)
        if 1 < len(values) <= _MOST_BARS and not whole:
            gap = max(np.diff(values).min(), np.ptp(values) / 200)
            edges = np.arange(values[0] - gap / 2, values[-1] + gap, gap)
        counts = np.histogram(made, edges)[0]
        axes.stairs(counts, edges, fill=True, color=BLUE, alpha=0.3, label="replicates")
    colour, label = (ORANGE, "observed, extreme") if statistic.fails else (INK, "observed")
    axes.axvline(seen, color=colour, label=label)
    axes.set(
        title=f"p = {statistic.p_value:.3f}",
        xlabel=f"{drawable(statistic.name)} of {drawable(name, 20)}",
        yticks=[],
    )
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _overlay(found: Replicates, p: float, axes: Axes) -> None:
    if len(found.observed) == 1 or len(found.draws) < 2:
        _statistic(found.term.name, statistics(found)[0], axes)
    elif found.censored.any():
        unsuited = found.term.distribution.discrete or isinstance(found.term.distribution, Recorded)
        (_histogram if unsuited or (found.censored < 0).any() else _survival)(found, p, axes)
    elif found.is_binary:
        _calibration(found, p, axes)
    else:
        few = len(found.observed) <= _FEW_VALUES and not found.categories
        (_rows if few else _histogram)(found, p, axes)


def overlays(checks: Sequence[Replicates], p: float = 0.95) -> Plot:
    notes = " ".join(dict.fromkeys(found.note for found in checks if found.note))
    size = (WIDE[0] if len(checks) == 1 else 5.0, 3.4)
    return Plot([partial(_overlay, found, p) for found in checks], size, 2, notes)


def predictive(posterior: Posterior, encoder: Encoder, names: Sequence[str], *, p: float = 0.95) -> Plot:
    percent(p)
    model = posterior.model
    observed = [term for term in model.responses if term.counts.any()][:_MOST_RESPONSES]
    terms = [response(model, name) for name in names] or observed or [response(model, None)]
    return overlays([replicate(posterior, term, encoder) for term in terms], p)


def checks(posterior: Posterior, encoder: Encoder, names: Sequence[str]) -> Plot:
    """Test statistics of each named response, or of the last."""
    terms = [response(posterior.model, name) for name in names] or [response(posterior.model, None)]
    found = [replicate(posterior, term, encoder) for term in terms]
    panels = [partial(_statistic, one.term.name, each) for one in found for each in statistics(one)]
    notes = [one.note for one in found if one.note]
    if any(one.censored.any() for one in found):
        notes.append("In the observed statistics, censored values are filled in from the model.")
    return Plot(panels, SMALL, 3, " ".join(dict.fromkeys(notes)))
