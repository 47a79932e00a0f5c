"""The forest plot of a meta-analysis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from conjugo.errors import ConjugoError
from conjugo.inference.columns import held_columns
from conjugo.inference.draws import thinned
from conjugo.inference.studies import Studies, studies_of
from conjugo.ir import Array
from conjugo.model import Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.plots import selection
from conjugo.plots.layout import BLUE, GREY, INK, ORANGE, Plot, drawable, percent
from conjugo.results import Posterior
from conjugo.results.summary import format_number

_MOST_STUDIES = 80


@dataclass(frozen=True)
class Forest:
    """Each array has a low end, a middle and a high end on its first axis."""

    labels: Sequence[str]
    observed: Array
    shrunk: Array | None
    pooled: Array
    new_study: Array | None
    name: str
    level: str


def _labels(model: Structure, encoder: Encoder, term: Observation) -> list[str]:
    """From the column of labels that tells most rows apart."""
    named = [column for column in held_columns(model, encoder, term).values() if column.labels]
    if column := max(named, key=lambda one: len(np.unique(one.values)), default=None):
        return [str((column.labels or ())[at]) for at in column.values]
    return [*map(str, model.labels(term.dims or (None,))[0] or range(len(term.counts)))]


def _studies(found: Forest, axes: Axes) -> None:
    rows, (low, middle, high) = np.arange(len(found.labels)), found.observed
    precisions = (high - low) ** -2.0
    axes.hlines(rows, low, high, color=INK, linewidth=1)
    sizes = 8 + 45 * np.sqrt(precisions / precisions.max())
    axes.scatter(middle, rows, sizes, INK, marker="s", linewidths=0, label="as reported")
    if found.shrunk is not None:
        axes.hlines(rows + 0.33, *found.shrunk[::2], color=BLUE, alpha=0.6, linewidth=1)
        axes.plot(found.shrunk[1], rows + 0.33, ".", color=BLUE, markersize=4, label="given all the studies")


def _panel(found: Forest, axes: Axes) -> None:
    _studies(found, axes)
    place, (low, middle, high) = len(found.labels) + 0.5, found.pooled
    axes.axvline(middle, color=BLUE, linestyle="--", linewidth=0.6)
    axes.fill([low, middle, high, middle], place + np.array([0, 0.4, 0, -0.4]), color=BLUE, linewidth=0)
    places, labels = [*range(len(found.labels)), place], [*found.labels, "pooled effect"]
    ends = [*found.observed.T, found.pooled]
    if found.new_study is not None:
        axes.hlines(place + 1, *found.new_study[::2], color=ORANGE, linewidth=3)
        places, labels, ends = (
            [*places, place + 1],
            [*labels, "prediction interval"],
            [*ends, found.new_study],
        )
    if np.min(ends) < 0 < np.max(ends):
        axes.axvline(0, color=GREY, linewidth=0.6)
    axes.set_yticks(places, [drawable(label, 28) for label in labels])
    numbers = [[format_number(end, 10 * (high - low) / 4) for end in row] for row in ends]
    right = axes.secondary_yaxis("right")
    right.set_yticks(places, [f"{middle} [{low}, {high}]" for low, middle, high in numbers])
    for side in (axes, right):
        side.tick_params(axis="y", length=0)
        side.spines[["left", "right"]].set_visible(False)
    axes.set(xlabel=f"{drawable(found.name)}, with {found.level} intervals", ylim=(places[-1] + 0.8, -0.8))


def _forest(posterior: Posterior, encoder: Encoder, studies: Studies, p: float) -> tuple[Forest, str]:
    from scipy.special import ndtri

    term, levels = studies.term, np.array([(1 - p) / 2, 0.5, (1 + p) / 2])
    rows = present = np.flatnonzero(term.counts)
    own, common, new = studies.draws(thinned(posterior, term.value.size))
    pooled, notes = common[:, rows].mean(1), []
    if np.ptp(common[:, rows], axis=1).max() > 1e-9 * pooled.std():
        notes.append("The pooled effect is averaged over the studies' moderators.")
    if studies.effects:
        notes.append("The prediction interval is for the true effect in a new study.")
    if len(rows) > _MOST_STUDIES:
        rows = np.sort(rows[np.argsort(studies.errors[rows], kind="stable")[:_MOST_STUDIES]])
        notes.append(f"The {len(rows)} most precise of {len(present):,} studies are shown.")
    labels = _labels(posterior.model, encoder, term)
    found = Forest(
        [labels[row] for row in rows],
        term.value.value[rows] + np.outer(ndtri(levels), studies.errors[rows]),
        np.quantile(own[:, rows], levels, axis=0) if studies.effects else None,
        np.quantile(pooled, levels),
        np.quantile(pooled[:, None] + (new - common)[:, rows], levels) if studies.effects else None,
        term.name,
        percent(p),
    )
    return found, " ".join(notes)


def meta_analyses(model: Structure) -> list[str]:
    """The responses that are such."""
    return [term.name for term in model.responses if studies_of(model, term)]


def studies_plot(posterior: Posterior, encoder: Encoder, names: Sequence[str], *, p: float = 0.95) -> Plot:
    percent(p)
    term = selection.response(posterior.model, next(iter([*names, *meta_analyses(posterior.model)]), None))
    if (studies := studies_of(posterior.model, term)) is None:
        raise ConjugoError(
            f"{term.name} is not a meta-analysis, whose estimates have known standard errors and a common "
            "mean, as in y | se(s) ~ 1 + (1 | study)."
        )
    found, note = _forest(posterior, encoder, studies, p)
    return Plot([partial(_panel, found)], (6.4, 1.3 + 0.23 * len(found.labels)), 1, note)
