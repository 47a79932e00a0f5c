"""Distributions that stand alone, outside any fit."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError
from conjugo.model import element_names
from conjugo.plots.densities import atoms, curve, density_panel, limits, masses, spikes_of
from conjugo.plots.kinds import figure_of
from conjugo.plots.layout import COLOURS, SMALL, WIDE, Plot, drawable, percent
from conjugo.results import Marginal

_MOST_PANELS, _DRAWS = 12, 20_000


def _elements(distribution: Distribution) -> list[Marginal]:
    """The first few, each named after the distribution."""
    shape, text = distribution.batch_shape + distribution.event_shape, repr(distribution)
    distribution.sample(seed=0)  # one that is improper, or has unknowns, says so here
    count = max(200, min(_DRAWS, _DRAWS * 100 // max(1, math.prod(shape))))
    whole = Marginal(
        text,
        shape,
        lambda: np.asarray(distribution.sample(count, seed=0), dtype=float)[None],
        exact=lambda: distribution,
        bounds=distribution.support.bounds(),
        discrete=distribution.discrete,
    )
    if not shape:
        return [whole]
    found = [whole.at(*at) for at in islice(np.ndindex(shape), _MOST_PANELS)]
    for one, name in zip(
        found, element_names(distribution.family, shape, (None,) * len(shape)), strict=False
    ):
        one.name = name
    return found


def _alone(marginal: Marginal, p: float, axes: Axes) -> None:
    density_panel(marginal, None, "", p, axes, label="density")
    axes.set_title(drawable(marginal.name, 50))
    axes.set_xlabel("")


def _together(marginals: Sequence[Marginal], axes: Axes) -> None:
    ends = np.array([limits(one, None) for one in marginals])
    low, high = ends.min(), ends.max()
    for one, own, colour in zip(marginals, ends, COLOURS, strict=False):
        label = drawable(one.name)
        if (points := atoms(one, None, low, high)) is not None:
            axes.plot(
                points, masses(one, points), "o-", color=colour, linewidth=0.6, markersize=4, label=label
            )
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=one.bounds.integer))
        else:
            grid = np.union1d(np.linspace(low, high, 300), np.linspace(own[0], own[1], 200))
            grid = np.unique(grid.round()) if one.bounds.integer else np.setdiff1d(grid, spikes_of(one))
            axes.plot(grid, curve(one, grid, spikes_of(one)), color=colour, label=label)
    axes.set_ylim(0)
    axes.set_ylabel("probability" if all(one.discrete for one in marginals) else "density")


def plot_distributions(distributions: Sequence[Distribution], p: float) -> Figure:
    percent(p)
    for one in distributions:
        if not isinstance(one, Distribution):
            raise ConjugoError(f"Only distributions can be drawn together, as in a.plot(b), but got {one!r}.")
    marginals = [element for one in distributions for element in _elements(one)]
    if len(distributions) > 1:
        if len(marginals) > len(COLOURS):
            raise ConjugoError(
                f"At most {len(COLOURS)} curves fit on one picture. Draw fewer, or index them."
            )
        return figure_of(Plot([partial(_together, marginals)], WIDE))
    size = math.prod(distributions[0].batch_shape + distributions[0].event_shape)
    if not size:
        raise ConjugoError(f"{distributions[0]!r} has no elements to draw.")
    note = f"The first {len(marginals)} of {size:,} elements." if size > len(marginals) else ""
    return figure_of(Plot([partial(_alone, one, p) for one in marginals], SMALL, 3, note))
