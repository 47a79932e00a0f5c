"""Quadrature of many integrands at once, along one line.

`log_integrate` is the adaptive method. A scan finds the peaks, which become the ends of panels. Each panel
has a Clenshaw-Curtis rule, whose nodes include the ends, so that a peak or an edge cannot hide between one
panel and the next. Panels are halved until the rule agrees with its embedded rule of half the order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

Array = NDArray[np.float64]
# From a column of problem numbers and a row of places for each, to the logs of the integrands there.
LogFunction = Callable[[np.ndarray, Array], Array]
# The same, and the relative error of each value, which no number of panels can reduce.
Integrand = Callable[[np.ndarray, Array], tuple[Array, Any]]

FLATTEST = 1e-6  # a tail that decays more slowly than this has no integral
_MOST_ZOOMS = 24
_MOST_ROUNDS = 60
_BLOCK = 1 << 18
_LOG_FURTHEST = -600.0  # the last tail probability at which a quantile is evaluated


def _clenshaw_curtis(count: int) -> tuple[Array, Array]:
    """Nodes on (-1, 1), and the matrix from values at them to Legendre coefficients."""
    places = -np.cos(np.linspace(0, np.pi, count))
    return places, np.asarray(np.linalg.inv(legendre.legvander(places, count - 1)))


_NODES, _TO_COEFFICIENTS = _clenshaw_curtis(17)
_WEIGHTS = _TO_COEFFICIENTS[0]  # they sum to 1
_DIFFERENCE = _WEIGHTS.copy()
_DIFFERENCE[::2] -= _clenshaw_curtis(9)[1][0]
_RUNNING = legendre.legval(_NODES, legendre.legint(_TO_COEFFICIENTS, lbnd=-1)) / 2


@dataclass(frozen=True, eq=False)
class Panels:
    """Stretches of the line. Values at their nodes have a row for each panel."""

    starts: Array
    stops: Array

    def __getitem__(self, key: Any) -> "Panels":
        return Panels(self.starts[key], self.stops[key])

    @property
    def widths(self) -> Array:
        return (self.stops - self.starts)[:, None]

    @property
    def nodes(self) -> Array:
        return self.starts[:, None] + self.widths * (_NODES + 1) / 2

    @property
    def weights(self) -> Array:
        return self.widths * _WEIGHTS

    def interpolate(self, values: Array, places: Array) -> Array:
        """The polynomial through each panel's values, at that panel's row of places."""
        within = 2 * (places - self.starts[:, None]) / self.widths - 1
        return np.asarray(legendre.legval(within.T, _TO_COEFFICIENTS @ values.T, tensor=False).T, np.float64)

    def running_integrals(self, values: Array) -> tuple[Array, Array]:
        """Below and above each node, over sorted panels. Each is summed from its own end, for accuracy."""
        masses = (values * self.weights).sum(1, keepdims=True)
        before = np.vstack([0, np.cumsum(masses, 0)[:-1]])
        after = np.vstack([np.cumsum(masses[::-1], 0)[::-1][1:], 0])
        return before + self.widths * (values @ _RUNNING), after + self.widths * (
            values @ _RUNNING[::-1, ::-1]
        )


@dataclass(frozen=True, eq=False)
class Integrals:
    """A log integral for each problem, with its relative errors: the rule's, and the integrand's own."""

    logs: Array
    errors: Array
    noise: Array
    scanned: Array  # each problem's log integrand along the scan
    panels: Panels  # of all the problems, in no order
    log_values: Array  # at the panels' nodes


def find_peaks(
    function: LogFunction, scan: Array, scanned: Array, floor: Any, resolved: float
) -> tuple[np.ndarray, Array, Array]:
    """The problem, place and height of each local maximum within a scan.

    The search closes in until a peak stands at most `resolved` above the points beside it, or has no
    prospect of reaching `floor`.
    """
    problems, at = np.nonzero((scanned[:, 1:-1] > scanned[:, :-2]) & (scanned[:, 1:-1] >= scanned[:, 2:]))
    around = at[:, None] + np.arange(3)
    places, heights = scan[around], scanned[problems[:, None], around]
    floors = np.broadcast_to(floor, len(scanned))[problems]
    for _ in range(_MOST_ZOOMS):
        falls = heights[:, 1:2] - heights[:, ::2]
        fall = np.where(np.isinf(falls).all(axis=1), np.inf, np.where(np.isinf(falls), 0, falls).max(axis=1))
        sharp = np.flatnonzero(fall > np.maximum(resolved, (floors - heights[:, 1]) / 4))
        if not len(sharp):
            break
        left, middle, right = places[sharp].T
        grid = np.vstack([np.linspace(left, middle, 5)[:-1], np.linspace(middle, right, 5)]).T
        values, fresh = np.empty(grid.shape), [1, 2, 3, 5, 6, 7]
        values[:, ::4] = heights[sharp]
        values[:, fresh] = function(problems[sharp, None], grid[:, fresh])
        best = values[:, 1:-1].argmax(axis=1)[:, None] + np.arange(3)
        places[sharp], heights[sharp] = np.take_along_axis(grid, best, 1), np.take_along_axis(values, best, 1)
    return problems, places[:, 1], heights[:, 1]


def _first_panels(
    function: LogFunction, scan: Array, scanned: Array, knots: np.ndarray, floor: float, depth: float
) -> tuple[np.ndarray, Panels, Array]:
    """The problem of each panel that may hold mass, those panels, and each problem's greatest height."""
    count = len(scanned)
    fixed = np.repeat(np.arange(count), knots.sum()), np.tile(scan[knots], count), scanned[:, knots].ravel()
    peaks = find_peaks(function, scan, scanned, floor, resolved=2.0)
    problems, places, heights = map(np.concatenate, zip(fixed, peaks, strict=True))
    order = np.lexsort([places, problems])
    problems, places, heights = problems[order], places[order], heights[order]
    top = np.full(count, -np.inf)
    np.maximum.at(top, problems, heights)
    # Every peak is an end, so a panel is no higher than its ends.
    high = np.maximum(heights[:-1], heights[1:]) > np.maximum(top - depth, floor)[problems[:-1]]
    kept = np.flatnonzero(high & (problems[:-1] == problems[1:]) & (places[:-1] < places[1:]))
    return problems[kept], Panels(places[kept], places[kept + 1]), top


def _apply_rule(integrand: Integrand, problems: np.ndarray, panels: Panels) -> tuple[Array, Array]:
    """The logs at the nodes, and the logs of three columns: each panel's integral, error and noise."""
    logs, noise = integrand(problems[:, None], panels.nodes) if len(problems) else (panels.nodes, 0.0)
    top = logs.max(axis=1, keepdims=True, initial=-np.finfo(float).max)
    values = np.exp(logs - top)
    sums = np.column_stack([values @ _WEIGHTS, abs(values @ _DIFFERENCE), (values * noise) @ _WEIGHTS])
    return logs, np.log(sums * panels.widths) + top


@np.errstate(all="ignore")
def log_integrate(
    integrand: Integrand,
    count: int,
    scan: Array,
    knots: np.ndarray,
    *,
    tolerance: float,
    most_panels: int,
    floor: float = -math.inf,
    depth: float = 36.0,
) -> Integrals:
    """`count` integrals over the range of `scan`, each to a relative `tolerance` if `most_panels` allow.

    `knots` flags the points of the scan at which panels start. Stretches more than `depth` below the highest
    peak are left out. Of an integrand that stays below `floor`, only the greatest height is returned, which
    is enough to lead a search towards the mass.
    """
    scanned = integrand(np.arange(count)[:, None], np.broadcast_to(scan, (count, len(scan))))[0]
    problems, panels, top = _first_panels(lambda *at: integrand(*at)[0], scan, scanned, knots, floor, depth)
    logs, sums = _apply_rule(integrand, problems, panels)
    for rounds in range(_MOST_ROUNDS + 1):
        totals = np.full((count, 3), -np.inf)
        np.logaddexp.at(totals, problems, sums)
        total, error, noise = totals.T
        allowed = np.logaddexp(total + np.log(tolerance + 1e-15 * abs(total)), noise)
        counts = np.bincount(problems, minlength=count)
        unsettled = (error > allowed) & (counts < most_panels)
        split = unsettled[problems] & (sums[:, 1] > (allowed - np.log(counts))[problems])
        if rounds == _MOST_ROUNDS or not split.any():
            break
        starts, stops, kept = panels.starts[split], panels.stops[split], panels[~split]
        middles = (starts + stops) / 2
        halved, halves = np.tile(problems[split], 2), Panels(np.r_[starts, middles], np.r_[middles, stops])
        new_logs, new_sums = _apply_rule(integrand, halved, halves)
        problems = np.r_[problems[~split], halved]
        panels = Panels(np.r_[kept.starts, halves.starts], np.r_[kept.stops, halves.stops])
        logs, sums = np.vstack([logs[~split], new_logs]), np.vstack([sums[~split], new_sums])
    found = np.where(counts > 0, total, top)
    errors, noises = np.nan_to_num(np.exp([error - found, noise - found]))
    return Integrals(found, errors, noises, scanned, panels, logs)


def blocks(count: int, shape: tuple[int, ...]) -> list[slice]:
    """Runs of rows, each of this shape, short enough to keep memory in bounds."""
    step = max(1, _BLOCK // max(math.prod(shape), 1))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def integrate_quantiles(function: Callable[[Array, Array], Array], batch_shape: tuple[int, ...]) -> Array:
    """The integral over u in (0, 1) of function(log u, log(1 - u)), by the tanh-sinh rule.

    Beyond u = exp(-600) the integrand is continued as a power of u, which also shows when it diverges.
    Fixed nodes serve a whole batch in one call: the means of 1,000 truncated normals take 0.024 s, against
    2.2 s one by one with `log_integrate`.
    """
    step = 1 / 24
    times = (np.arange(18 / step) + 0.5) * step
    odds = math.pi * np.sinh(times).reshape(-1, *(1,) * len(batch_shape))
    near, far = -np.logaddexp(0, odds), -np.logaddexp(0, -odds)
    log_weights = near + far + np.log(step * np.hypot(math.pi, odds))
    count = int((near > _LOG_FURTHEST).sum())
    total = np.zeros(batch_shape)
    for below, above in ((near, far), (far, near)):
        for rows in blocks(count, batch_shape):
            total = total + (np.exp(log_weights[rows]) * function(below[rows], above[rows])).sum(0)
        previous, final = function(below[count - 2 : count], above[count - 2 : count])
        growth = np.log(np.abs(final / previous)) / (near[count - 2] - near[count - 1])
        power = np.nan_to_num(growth, posinf=0, neginf=0)
        exponents = zip(log_weights[count:], near[count - 1] - near[count:], strict=True)
        beyond = sum(np.exp(weight + np.log(np.abs(final)) + power * gap) for weight, gap in exponents)
        total = total + np.sign(final) * np.where(power > 1 - FLATTEST, math.inf, beyond)
    return total
