"""Traces and rank plots: whether the chains agree."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from conjugo.errors import ConjugoError
from conjugo.model import element_names
from conjugo.plots.layout import COLOURS, GREY, INK, SMALL, Plot, drawable
from conjugo.plots.selection import element, elements
from conjugo.results import Marginal, Posterior
from conjugo.results.convergence import convergence

_MOST_PANELS = 12
_BINS = 20


def rank_counts(draws: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """For each chain, its draws in each bin of the pooled ranks (Vehtari et al. 2021). Ties go by lot."""
    order = np.lexsort((generator.random(draws.size), draws.ravel()))
    bins = (np.argsort(order) * _BINS // draws.size).reshape(draws.shape)
    return np.array([np.bincount(chain, minlength=_BINS) for chain in bins])


def _trace(posterior: Posterior, marginal: Marginal, axes: Axes) -> None:
    for at, chain in enumerate(marginal.draws):
        axes.plot(chain, color=COLOURS[at % len(COLOURS)], linewidth=0.4, alpha=0.7, rasterized=True)
    diverging = posterior.sample.stats.get("diverging")
    if diverging is not None and diverging.any():
        places, height = np.nonzero(diverging)[1], axes.get_xaxis_transform()
        axes.plot(
            places, 0 * places + 0.02, "|", color=INK, transform=height, label="divergence", rasterized=True
        )
    axes.set(title=drawable(marginal.name, 30), xlabel="draw")
    axes.margins(x=0)


def _ranks(posterior: Posterior, marginal: Marginal, axes: Axes) -> None:
    counts = rank_counts(marginal.draws, np.random.default_rng(posterior.sample.entropy))
    unit, edges = 0.9 / counts.max(), np.linspace(0, marginal.draws.size, _BINS + 1)
    for at, chain in enumerate(counts, 1):
        colour = COLOURS[(at - 1) % len(COLOURS)]
        axes.stairs(at + unit * chain, edges, baseline=at, fill=True, color=colour, alpha=0.7)
        axes.axhline(at + unit * chain.mean(), color=GREY, linestyle="--", linewidth=0.7, label="if mixed")
    axes.set(title=drawable(marginal.name, 30), xlabel="rank", ylabel="chain", xlim=(0, edges[-1]))
    axes.set_ylim(1, len(counts) + 0.95)
    axes.yaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))


def _chain_plot(
    panel: Callable[[Posterior, Marginal, Axes], None], posterior: Posterior, names: Sequence[str]
) -> Plot:
    names, remark = (names, "") if names else worst_mixing(posterior, _MOST_PANELS)
    chosen, note = elements(posterior, names, _MOST_PANELS)
    panels = [partial(panel, posterior, element(posterior.marginal(name), at)) for name, at in chosen]
    return Plot(panels, SMALL, 2 if len(panels) == 4 else 3, note or remark)


def _sampled(posterior: Posterior) -> list[str]:
    """Helpers, such as a formula's correlation matrix, give way to the scalars that are derived from them."""
    model, sampled = posterior.model, posterior.plan.sampled
    helpers = {name for name in sampled if name.startswith("_")}
    derived = [
        n for n, e in model.derived.items() if not e.shape and e.variables & helpers and n in model.reported
    ]
    return [*(name for name in sampled if name not in helpers), *derived] or sampled


def worst_mixing(posterior: Posterior, most: int) -> tuple[list[str], str]:
    """The sampled elements, or of too many those that mix worst; and a note of that choice."""
    if not posterior.plan.sampled:
        raise ConjugoError('Nothing was sampled, so there are no chains to draw. Try fit.plot("posterior").')
    marginals = [posterior.marginal(name) for name in _sampled(posterior)]
    names = [name for one in marginals for name in element_names(one.name, one.shape, one.labels)]
    if len(names) <= most:
        return names, ""
    sizes = [convergence(one.draws.reshape(*one.draws.shape[:2], -1)).ess_bulk for one in marginals]
    worst = np.sort(np.argsort(np.concatenate(sizes), kind="stable")[:most])
    return [names[at] for at in worst], f"Of {len(names):,} elements, these have the fewest effective draws."


def traces(posterior: Posterior, names: Sequence[str]) -> Plot:
    return _chain_plot(_trace, posterior, names)


def ranks(posterior: Posterior, names: Sequence[str]) -> Plot:
    return _chain_plot(_ranks, posterior, names)
