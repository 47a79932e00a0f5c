"""Each group's own estimate, joined to the one that partial pooling gives it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from conjugo.errors import ConjugoError
from conjugo.model import Structure
from conjugo.plots.layout import BLUE, GREY, ORANGE, WIDE, Plot, drawable
from conjugo.plots.unpooled import Unpooled, effects_behind, unpooled
from conjugo.results import Posterior

_MOST_GROUPS = 250
_MOST_NAMED = 30
_MOST_PANELS = 6


def group_effects(model: Structure, names: Sequence[str]) -> list[str]:
    """Those that are pooled: a vector whose prior, or whose definition, has a part that all groups share."""

    def is_pooled(name: str) -> bool:
        effects = effects_behind(model, name)
        shared = model.quantity(name).variables - {effect.name for effect in effects}
        return bool(effects) and (bool(shared) or any(effect.distribution.variables for effect in effects))

    return [name for name in names if is_pooled(name)]


def _along_sizes(axes: Axes, sizes: np.ndarray, unit: str) -> np.ndarray:
    """Groups of one size are fanned out sideways, over less than the gap to the next size."""
    _, codes, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    turn = np.argsort(np.argsort(codes, kind="stable")) - (np.cumsum(counts) - counts)[codes]
    reach = np.minimum(0.7 / (sizes + 1), 0.06 * np.log(sizes.max() / sizes.min()))
    axes.set(xscale="log", xlabel=f"{unit} in the group")
    ratio = sizes.max() / sizes.min()
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if ratio > 2000 else (1, 2, 5) if ratio > 8 else "all"))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return np.asarray(sizes * np.exp(reach * ((turn + 0.5) / counts[codes] - 0.5)))


def _panel(name: str, labels: Sequence[object], found: Unpooled, shown: np.ndarray, axes: Axes) -> None:
    own, pooled, sizes = found.estimates[shown], found.pooled[shown], found.sizes[shown]
    finite = np.concatenate([own[np.isfinite(own)], pooled])
    margin = 0.15 * np.ptp(finite) or 1.0
    drawn = np.clip(own, finite.min() - margin, finite.max() + margin)
    if sizes.max() > 2 * sizes.min():
        places = _along_sizes(axes, sizes, found.unit)
    else:
        order = np.argsort(np.argsort(own, kind="stable"))
        places = order + 1
        axes.set_xlabel("groups, in the order of their unpooled estimates")
        if len(shown) <= _MOST_NAMED:
            names = [drawable(labels[at], 14) for at in shown]
            axes.set_xticks(places, names, rotation=90 if len(" ".join(names)) >= 50 else 0)
    size = 4.5 if len(shown) < 100 else 3
    axes.axhline(found.pooled.mean(), color=GREY, linestyle="--", linewidth=0.8, label="mean of the groups")
    axes.vlines(places, drawn, pooled, color="#bbbbbb", linewidth=0.7, zorder=1)
    for which, marker in ((np.isfinite(own), "o"), (own == np.inf, "^"), (own == -np.inf, "v")):
        label = "unpooled" if marker == "o" else "unpooled, infinite"
        if which.any():
            axes.plot(places[which], drawn[which], marker, color=ORANGE, mfc="white", ms=size, label=label)
    axes.plot(places, pooled, "o", color=BLUE, markersize=size, label="partially pooled")
    axes.set_title(drawable(name))


def shrinkage(posterior: Posterior, names: Sequence[str]) -> Plot:
    if not names:
        raise ConjugoError(
            "The model has no pooled group effects. Add a term such as (1 | g), or name a vector parameter."
        )
    panels, notes = [], []
    for name in names[:_MOST_PANELS]:
        found = unpooled(posterior, name)
        count, usable = len(found.sizes), np.flatnonzero(~np.isnan(found.estimates) & (found.sizes > 0))
        by_size = usable[np.argsort(found.sizes[usable], kind="stable")]
        places = np.linspace(0, len(usable) - 1, min(len(usable), _MOST_GROUPS)).round().astype(int)
        labels = posterior.marginal(name).labels[0] or range(count)
        panels.append(partial(_panel, name, labels, found, np.sort(by_size[places])))
        if len(usable) < count:
            notes.append(f"{count - len(usable):,} of {count:,} groups have no estimate from their own rows.")
        if len(places) < len(usable):
            notes.append(f"{len(places)} of {len(usable):,} groups are shown, evenly spaced by size.")
    if len(names) > _MOST_PANELS:
        notes.append(f"{_MOST_PANELS} of {len(names)} effects are shown.")
    size = (WIDE[0] if len(panels) == 1 else 5.0, 3.6)
    return Plot(panels, size, 2, " ".join(dict.fromkeys(notes)))
