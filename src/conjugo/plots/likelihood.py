"""The likelihood of one number, to draw between its prior and its posterior."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from conjugo import ir
from conjugo.ir import Array
from conjugo.model.structure import total, variables_of
from conjugo.plots.layout import COLOURS
from conjugo.results import Marginal, Posterior

LogLikelihood = Callable[[Array], Array]

_MOST_OPERATIONS = 100_000  # in one evaluation, of some hundreds


def likelihood_of(
    posterior: Posterior, name: str, after: Marginal, before: Marginal | None
) -> LogLikelihood | None:
    """With other unknowns integrated out, it is posterior over prior, which draws give too roughly."""
    model = posterior.plan.compact
    if not model.observations or posterior.sample.from_point_estimate:
        return None
    exact, prior = after.elementwise, None if before is None else before.elementwise
    if exact is not None and prior is not None and exact.discrete == prior.discrete:
        return lambda points: exact.logpdf(points) - prior.logpdf(points)
    if list(model.parameters) != [name] or model.parameters[name].shape or variables_of(*model.factors):
        return None
    density = total(model.observations)
    if ir.is_absent(density) or ir.operations([density]) > _MOST_OPERATIONS:
        return None
    return lambda points: ir.evaluate_draws([density], {name: points}, len(points))[0]


def _relative(likelihood: LogLikelihood, points: Array) -> Array:
    """As a share of its largest value. It is NaN where neither prior nor posterior has any mass."""
    with np.errstate(all="ignore"):
        logs = np.asarray(likelihood(points), dtype=float)
        logs = np.where(logs == np.inf, np.nan, logs)
        return np.exp(logs - np.max(logs, where=np.isfinite(logs), initial=-np.inf))


def with_peak(likelihood: LogLikelihood, low: float, high: float, bounds: ir.Bounds) -> tuple[float, float]:
    """The view, widened to hold the bulk of a likelihood whose peak is near it."""
    width = high - low
    points = np.linspace(max(low - 2 * width, bounds.low), min(high + 2 * width, bounds.high), 200)
    heights = np.nan_to_num(_relative(likelihood, points))
    ends = [at for at, limit in ((0, bounds.low), (-1, bounds.high)) if points[at] != limit]
    if not heights.any() or (heights[ends] > 0.9).any():
        return low, high
    bulk, peak = points[heights > 0.05], points[heights.argmax()]
    reach = width / 2  # a long tail must not squeeze the posterior
    return min(low, max(bulk[0], peak - reach)), max(high, min(bulk[-1], peak + reach))


def draw_likelihood(axes: Axes, likelihood: LogLikelihood, points: Array, *, is_density: bool) -> None:
    """It has no scale of its own, so it is given an area, or a sum, of 1 in the view."""
    heights = _relative(likelihood, points)
    size = np.nansum(heights) * (points[1] - points[0] if is_density else 1)
    if not size > 0:
        return
    style = ":" if is_density else ".:"
    axes.plot(points, heights / size, style, color=COLOURS[2], linewidth=1.5, label="likelihood")
