"""Comparisons of independent posteriors by quadrature between their knots."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.optimize import brentq

from conjugo.ir import Array
from conjugo.numerics.quadrature import Panels
from conjugo.tools.ab.posteriors import ArmPosterior, Mean

_NEGLIGIBLE = 1e-3  # the chance of a control below 0 at which a relative lift loses its meaning


def _between(knots: Array) -> Panels:
    return Panels(knots[:-1], knots[1:])


def _density(arm: ArmPosterior, panels: Panels) -> Array:
    logs = arm.log_density(panels.nodes)
    values = np.exp(logs - logs.max())
    return values / (values * panels.weights).sum()


def _tails(density: Array, panels: Panels) -> Array:
    """The chances below and above each node."""
    return np.clip(panels.running_integrals(density), 1e-300, 1)


def _shared_knots(posteriors: Sequence[ArmPosterior]) -> Array:
    """As few knots as leave no panel reaching past two of any one arm's own."""
    knots = np.concatenate([arm.knots for arm in posteriors])
    limits = np.concatenate([np.r_[arm.knots[1:], math.inf] for arm in posteriors])
    order = np.argsort(knots)
    knots, limits = knots[order], np.minimum.accumulate(limits[order][::-1])[::-1]
    kept = [knots[0]]
    while kept[-1] < knots[-1]:
        kept.append(min(limits[np.searchsorted(knots, kept[-1], "right")], knots[-1]))
    return np.array(kept)


def _span(arm: ArmPosterior, knots: Array) -> slice:
    """The panels that hold an arm's posterior."""
    return slice(np.searchsorted(knots, arm.knots[0], "right") - 1, np.searchsorted(knots, arm.knots[-1]))


@np.errstate(all="ignore")
def compare_arms(posteriors: Sequence[ArmPosterior], lower_is_better: bool) -> tuple[Array, Array]:
    """Each arm's chance of being best, and its expected shortfall from the best.

    With F the chance that an arm is worse than x, and G the product of the others' F, these are the
    integrals of f G and of F (1 - G). Neither subtracts large numbers.
    """
    knots = _shared_knots(posteriors)
    panels = _between(knots)

    def tabulated(arm: ArmPosterior) -> tuple[slice, Array, Array]:
        span = _span(arm, knots)
        own = _between(knots[span.start : span.stop + 1])
        density = _density(arm, own)
        below, above = _tails(density, own)
        worse, better = (above, below) if lower_is_better else (below, above)
        logs = np.zeros(panels.nodes.shape)
        logs[slice(span.stop, None) if lower_is_better else slice(span.start)] = math.log(1e-300)
        logs[span] = np.where(worse < 0.5, np.log(worse), np.log1p(-better))
        return span, density * own.weights, logs

    total = sum(tabulated(arm)[2] for arm in posteriors)
    widths = panels.weights * posteriors[0].slope(panels.nodes)
    chances, losses = np.empty((2, len(posteriors)))
    for at, (span, masses, logs) in enumerate(map(tabulated, posteriors)):
        others = np.minimum(total - logs, 0)
        chances[at] = (masses * np.exp(others[span])).sum()
        losses[at] = -(widths * np.exp(logs) * np.expm1(others)).sum()
    return np.minimum(chances, 1), np.abs(losses)


@np.errstate(all="ignore")
def _distribution_function(arm: ArmPosterior) -> CubicHermiteSpline:
    """Of z, between the outermost nodes."""
    panels = _between(arm.knots)
    density = _density(arm, panels)
    z, first = np.unique(panels.nodes[:, :-1], return_index=True)  # a panel ends where the next starts
    below = _tails(density, panels)[0]
    return CubicHermiteSpline(z, below[:, :-1].ravel()[first], density[:, :-1].ravel()[first])


def quantiles(arm: ArmPosterior, levels: Sequence[float]) -> Array:
    below = _distribution_function(arm)
    found = [below.solve(level, extrapolate=False)[0] for level in levels]
    return arm.x(np.array(found)) + arm.origin


class Contrast:
    """The distributions of the difference and of the ratio between an arm and the control."""

    def __init__(self, arm: ArmPosterior, control: ArmPosterior) -> None:
        self.arm, self.control, self._spline = arm, control, _distribution_function(arm)

    def _below(self, slope: float, shift: float) -> float:
        """The chance that the arm's x is below slope times the control's x, plus shift."""
        arm, control = self.arm, self.control
        bends = control.z((arm.x(arm.knots[::4]) - shift) / slope)
        bends = bends[(bends > control.knots[0]) & (bends < control.knots[-1])]
        panels = _between(np.union1d(np.r_[control.knots[::2], control.knots[-1]], bends))
        at = np.clip(arm.z(slope * control.x(panels.nodes) + shift), *self._spline.x[[0, -1]])
        return float((_density(control, panels) * panels.weights * self._spline(at)).sum())

    @np.errstate(all="ignore")
    def difference(self, level: float) -> float:
        arm, control = (one.x(_middle(one)) for one in (self.arm, self.control))
        width = max(np.ptp(arm) + np.ptp(control), np.spacing(abs(arm[0])))
        return _root(lambda shift: self._below(1, shift) - level, arm.mean() - control.mean(), width)

    @np.errstate(all="ignore")
    def lift(self, level: float) -> float:
        """A quantile of arm / control - 1, which is NaN unless the control is all but surely positive."""
        control, width = self.control.distribution, np.ptp(_middle(self.arm)) + np.ptp(_middle(self.control))
        if not isinstance(self.arm, Mean):
            log = _root(lambda log: self._below(np.exp(log), 0) - level, 0.0, min(width, 1))
            return float(np.expm1(log))
        if control.cdf(0) > min(_NEGLIGIBLE, level / 2, (1 - level) / 2):
            return math.nan
        origin = self.arm.origin
        return _root(lambda lift: self._below(1 + lift, lift * origin) - level, 0.0, width / control.median())


def _middle(arm: ArmPosterior) -> Array:
    """Two values of z about one sd to each side."""
    return np.quantile(arm.knots, [0.46, 0.54])


def _root(excess: Callable[[float], float], start: float, width: float) -> float:
    """Where a rising function crosses 0, searched for outwards from `start`."""
    sign, near, step = (1 if excess(start) < 0 else -1), start, width
    while sign * excess(start + sign * step) < 0:
        near, step = start + sign * step, 2 * step
        if not math.isfinite(step):
            return sign * math.inf
    return float(brentq(excess, near, start + sign * step, xtol=1e-10 * width, disp=False))
