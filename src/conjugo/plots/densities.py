"""The prior against the posterior, with the highest-density region."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from conjugo import ir
from conjugo.distributions.points import listed_values
from conjugo.distributions.supports import Union
from conjugo.errors import ConjugoError
from conjugo.inference.draws import NUMBERS, generator, thinned
from conjugo.inference.questions.groups import ancestors
from conjugo.inference.simulation import draw_parameters
from conjugo.model import Structure
from conjugo.plots.layout import BLUE, GREY, ORANGE, SMALL, Plot, drawable, percent
from conjugo.plots.likelihood import LogLikelihood, draw_likelihood, likelihood_of, with_peak
from conjugo.plots.selection import element, elements, has_model, size_of
from conjugo.results import Marginal, Posterior
from conjugo.results.density import density

_MOST_PANELS = 24
_PRIOR_DRAWS = 20_000
_MOST_BARS = 150
_NEARBY = 4  # the view widens to hold a prior, but by no more than this factor


def prior_of(posterior: Posterior, name: str) -> Marginal | str:
    """The marginal prior as declared, averaged over any hyperparameters; or a remark that there is none."""
    model, expr = posterior.model, posterior.model.quantity(name)
    above = {parameter.name: parameter for parameter in ancestors(model, [expr])}
    if not all(parameter.distribution.proper for parameter in above.values()):
        return "improper prior" if has_model(model) else ""
    size = max(1, expr.size, sum(parameter.symbol.size for parameter in above.values()))
    count = max(200, min(_PRIOR_DRAWS, NUMBERS // size))

    def draws() -> np.ndarray:
        values = draw_parameters(Structure(parameters=above), count, generator(posterior))
        return ir.evaluate_draws([expr], values, count)[0][None]

    known = above[name].distribution if list(above) == [name] and not above[name].ordered else None
    prior = Marginal(name, expr.shape, draws, exact=lambda: known, bounds=ir.bounds(expr))
    try:
        return (
            prior if prior.elementwise is not None or not np.isnan(prior.draws).all() else "prior not drawn"
        )
    except ConjugoError:  # a very vague hyperprior overflows
        return "prior not drawn"


def limits(posterior: Marginal, prior: Marginal | None) -> tuple[float, float]:
    low, lower, upper, high = posterior.quantile([0.002, 0.025, 0.975, 0.998])
    reach = (upper - lower) / 2 or math.inf  # a long tail must not squeeze the bulk
    low, high = max(low, lower - reach), min(high, upper + reach)
    if prior is not None:
        start, end = prior.interval(0.98)
        if max(high, end) - min(low, start) < _NEARBY * (high - low + posterior.bounds.integer):
            low, high = min(low, start), max(high, end)
    margin = (high - low) * 0.08
    return max(low - margin, posterior.bounds.low), min(high + margin, posterior.bounds.high)


def spikes_of(prior: Marginal | None) -> np.ndarray:
    """The point masses that a prior has beside its density."""
    support = prior.elementwise.support if prior is not None and prior.elementwise is not None else None
    parts = map(listed_values, support.parts if isinstance(support, Union) else ())
    return np.unique(np.concatenate([[], *(values for values in parts if values is not None)]))


def curve(marginal: Marginal, grid: np.ndarray, spikes: np.ndarray) -> np.ndarray:
    """The density of the part that is not at the `spikes`."""
    if marginal.elementwise is not None:
        return np.asarray(marginal.elementwise.pdf(grid))
    rest = marginal.draws[~np.isin(marginal.draws, spikes)]
    points, heights = (
        density(rest, low=marginal.bounds.low, high=marginal.bounds.high) if rest.size else ((), ())
    )
    if not len(points):
        return np.zeros(len(grid))
    return np.interp(grid, points, heights, left=0, right=0) * rest.size / marginal.draws.size


def masses(marginal: Marginal, points: np.ndarray) -> np.ndarray:
    if marginal.elementwise is not None:
        return np.asarray(marginal.elementwise.pdf(points))
    ascending = np.sort(marginal.draws, axis=None)
    return (ascending.searchsorted(points, "right") - ascending.searchsorted(points)) / len(ascending)


def _inside(points: np.ndarray, pieces: Sequence[tuple[float, float]]) -> np.ndarray:
    return np.any([(low <= points) & (points <= high) for low, high in pieces], axis=0)


def atoms(marginal: Marginal, prior: Marginal | None, low: float, high: float) -> np.ndarray | None:
    """The values to draw as bars, or None for a curve."""
    for distribution in (marginal.elementwise, prior.elementwise if prior else None):
        listed = listed_values(distribution.support) if distribution is not None else None
        if listed is not None and not (marginal.bounds.integer and np.ptp(listed) < len(listed)):
            return listed if len(listed) <= _MOST_BARS else listed[(low <= listed) & (listed <= high)]
    if marginal.bounds.integer:
        return np.arange(math.floor(low), math.ceil(high) + 1.0) if high - low <= _MOST_BARS else None
    if marginal.elementwise is not None and not marginal.elementwise.discrete and low < high:
        return None
    values = np.unique(marginal.draws)
    few = len(values) <= min(_MOST_BARS, marginal.draws.size // 50)
    return values if marginal.discrete or low == high or few else None


def _bars(axes: Axes, marginal: Marginal, prior: Marginal | None, points: np.ndarray, p: float) -> None:
    heights, width = masses(marginal, points), 0.8 * (np.diff(points).min() if len(points) > 1 else 0.1)
    inside = _inside(points, marginal.hpd(p)) if len(points) > 1 else np.array([True])
    axes.bar(points, heights, width, color="none", edgecolor=BLUE, linewidth=min(0.8, 30 / len(points)))
    label = f"{percent(p)} HPD region"
    axes.bar(points[inside], heights[inside], width, color=BLUE, alpha=0.3, label=label)
    if prior is not None and (marginal.bounds.integer or len(points) > 1):
        size = min(6, 200 / len(points))
        axes.plot(
            points, masses(prior, points), ".--", color=GREY, linewidth=0.8, markersize=size, label="prior"
        )
    axes.set_ylabel("probability")
    if len(points) == 1:
        axes.set_xlim(points[0] - 4 * width, points[0] + 4 * width)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=marginal.bounds.integer, min_n_ticks=1))


def _curves(
    axes: Axes, marginal: Marginal, prior: Marginal | None, ends: tuple[float, float], p: float, label: str
) -> None:
    pieces = marginal.hpd(p)
    grid = np.union1d(np.linspace(*ends, 300), np.clip(np.ravel(pieces), *ends))
    grid = np.unique(grid.round()) if marginal.bounds.integer else grid
    spikes = spikes_of(prior)
    grid = np.setdiff1d(grid, spikes)
    for value, mass in zip(spikes, masses(marginal, spikes), strict=True):
        axes.axvline(value, color=ORANGE, label="point mass")
        place = axes.get_xaxis_transform()
        axes.text(
            value, 1, f" {mass:.0%} at {value:g}", color=ORANGE, va="top", transform=place, clip_on=True
        )
    heights = curve(marginal, grid, spikes)
    top = np.max(heights, where=np.isfinite(heights), initial=0)
    if prior is not None:
        before = curve(prior, grid, spikes)
        axes.plot(grid, before, "--", color=GREY, linewidth=1.1, label="prior")
        top = max(top, min(2 * top, np.max(before, where=np.isfinite(before), initial=0)))
    heights = np.minimum(heights, 2 * top)
    axes.plot(grid, heights, color=BLUE, label=label)
    label = f"{percent(p)} HPD region"
    axes.fill_between(
        grid, heights, where=_inside(grid, pieces).tolist(), color=BLUE, alpha=0.3, lw=0, label=label
    )
    axes.set(xlim=ends, ylim=(0, 1.06 * top or 1), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def density_panel(
    marginal: Marginal,
    prior: Marginal | None,
    remark: str,
    p: float,
    axes: Axes,
    *,
    likelihood: LogLikelihood | None = None,
    label: str = "posterior",
) -> None:
    axes.set_title(drawable(marginal.name, 30))
    remarks = ["" if marginal.elementwise is None else "exact", remark]
    axes.set_xlabel(", ".join(filter(None, remarks)) or " ", loc="right", color=GREY, fontsize=8)
    with np.errstate(all="ignore"):
        low, high = limits(marginal, prior)
        if likelihood is not None and math.isfinite(high - low) and not marginal.discrete:
            low, high = with_peak(likelihood, low, high, marginal.bounds)
    if not math.isfinite(high - low):
        axes.text(0.5, 0.5, "No density: some of\nits values are not finite.", ha="center", va="center")
        axes.set_axis_off()
    elif (points := atoms(marginal, prior, low, high)) is None:
        _curves(axes, marginal, prior, (low, high), p, label)
        if likelihood is not None and not marginal.bounds.integer and not spikes_of(prior).size:
            draw_likelihood(axes, likelihood, np.linspace(low, high, 300), is_density=True)
    else:
        _bars(axes, marginal, prior, points, p)
        if likelihood is not None and len(points) > 1:
            draw_likelihood(axes, likelihood, points, is_density=False)


def densities(posterior: Posterior, names: Sequence[str], *, p: float = 0.95) -> Plot:
    percent(p)
    chosen, note = elements(posterior, names, _MOST_PANELS)
    panels = []
    for name in dict.fromkeys(name for name, _ in chosen):
        marginal = thinned(posterior, size_of(posterior.marginal(name))).marginal(name)
        found = prior_of(posterior, name)
        prior, remark = (None, found) if isinstance(found, str) else (found, "")
        for at in (at for variable, at in chosen if variable == name):
            after, before = element(marginal, at), prior and element(prior, at)
            likelihood = likelihood_of(posterior, name, after, before)
            panels.append(partial(density_panel, after, before, remark, p, likelihood=likelihood))
    return Plot(panels, SMALL, 2 if len(panels) == 4 else 3, note)
