"""Adaptive quadrature of many log integrands at once, along one line.

A scan finds the peaks, which become the ends of panels. Each panel has a Clenshaw-Curtis rule, whose nodes
include the ends, so that a peak or an edge cannot hide between one panel and the next.
"""

from collections.abc import Callable

import numpy as np

from conjugo.ir import Array

Integrand = Callable[[np.ndarray, Array], Array]  # from problem numbers and places, to logs

_NEGLIGIBLE = 36.0  # a fall in a logarithm
_RESOLVED = 2.0  # a peak that falls by less to the points beside it is wide enough for the panels to find
_MOST_ZOOMS = 22
_MOST_ROUNDS = 60


def _clenshaw_curtis(count: int) -> tuple[Array, Array]:
    """Nodes and weights on (0, 1)."""
    nodes = -np.cos(np.linspace(0, np.pi, count))
    moments = np.eye(count)[0]  # of the Legendre polynomials
    return (nodes + 1) / 2, np.linalg.solve(np.polynomial.legendre.legvander(nodes, count - 1).T, moments)


_NODES, _WEIGHTS = _clenshaw_curtis(17)
_DIFFERENCE = _WEIGHTS.copy()
_DIFFERENCE[::2] -= _clenshaw_curtis(9)[1]


def _table(integrand: Integrand, problems: np.ndarray, places: Array) -> Array:
    if not places.size:
        return np.empty(places.shape)
    return integrand(np.repeat(problems, places.shape[1]), places.ravel()).reshape(places.shape)


def _is_sharp(logs: Array, floor: float) -> np.ndarray:
    """Whether the middle of three values stands well above the others. Far below `floor`, little matters."""
    falls = logs[:, 1:2] - logs[:, ::2]
    fall = np.where(np.isinf(falls).all(axis=1), np.inf, np.where(np.isinf(falls), 0, falls).max(axis=1))
    return fall > np.maximum(_RESOLVED, (floor - logs[:, 1]) / 4)


def _peaks(integrand: Integrand, scan: Array, logs: Array, floor: float) -> tuple[np.ndarray, Array, Array]:
    """The problem, place and height of each local maximum of a scan, closed in on until it is resolved."""
    problems, at = np.nonzero((logs[:, 1:-1] > logs[:, :-2]) & (logs[:, 1:-1] >= logs[:, 2:]))
    around = at[:, None] + np.arange(3)
    places, heights = scan[around], logs[problems[:, None], around]
    for _ in range(_MOST_ZOOMS):
        if not len(sharp := np.flatnonzero(_is_sharp(heights, floor))):
            break
        left, middle, right = places[sharp].T
        grid = np.vstack([np.linspace(left, middle, 5)[:-1], np.linspace(middle, right, 5)]).T
        values, fresh = np.empty(grid.shape), [1, 2, 3, 5, 6, 7]
        values[:, ::4], values[:, fresh] = heights[sharp], _table(integrand, problems[sharp], grid[:, fresh])
        best = values[:, 1:-1].argmax(axis=1)[:, None] + np.arange(3)
        places[sharp], heights[sharp] = (np.take_along_axis(part, best, 1) for part in (grid, values))
    return problems, places[:, 1], heights[:, 1]


def _first_panels(
    integrand: Integrand, count: int, scan: Array, knots: np.ndarray, floor: float
) -> tuple[np.ndarray, Array, Array]:
    """The problem and the ends of each panel that may hold mass, and the greatest height of each problem."""
    logs = _table(integrand, np.arange(count), np.broadcast_to(scan, (count, len(scan))))
    base = np.repeat(np.arange(count), knots.sum()), np.tile(scan[knots], count), logs[:, knots].ravel()
    problems, places, heights = map(
        np.concatenate, zip(base, _peaks(integrand, scan, logs, floor), strict=True)
    )
    order = np.lexsort([places, problems])
    problems, places, heights = problems[order], places[order], heights[order]
    top = np.full(count, -np.inf)
    np.maximum.at(top, problems, heights)
    # Every peak is an end, so a panel is no higher than its ends. The margin allows for a narrow top.
    high = np.maximum(heights[:-1], heights[1:]) > np.maximum(top - _NEGLIGIBLE, floor)[problems[:-1]]
    kept = np.flatnonzero(high & (problems[:-1] == problems[1:]) & (places[:-1] < places[1:]))
    return problems[kept], np.column_stack([places[kept], places[kept + 1]]), top


def _rule(integrand: Integrand, problems: np.ndarray, ends: Array) -> Array:
    """The logs of each panel's integral and of its error."""
    widths = ends[:, 1] - ends[:, 0]
    logs = _table(integrand, problems, ends[:, :1] + widths[:, None] * _NODES)
    top = logs.max(axis=1, initial=-1e300)
    values = np.exp(logs - top[:, None])
    sums = np.column_stack([values @ _WEIGHTS, abs(values @ _DIFFERENCE)])
    return np.log(sums * widths[:, None]) + top[:, None]


def integrate(
    integrand: Integrand,
    count: int,
    scan: Array,
    knots: np.ndarray,
    *,
    floor: float,
    tolerance: float,
    most_panels: int,
) -> tuple[Array, Array]:
    """The logs of `count` integrals over the range of `scan`, and the logs of their errors.

    `knots` flags the points of the scan at which panels start. Of an integrand that stays below `floor`,
    only the greatest height is returned, which is enough to lead a search towards the mass.
    """
    with np.errstate(all="ignore"):
        problems, ends, top = _first_panels(integrand, count, scan, knots, floor)
        found = _rule(integrand, problems, ends)
        for _ in range(_MOST_ROUNDS):
            totals = np.full((count, 2), -np.inf)
            np.logaddexp.at(totals, problems, found)
            allowed = totals[:, 0] + np.log(tolerance + 1e-15 * abs(totals[:, 0]))
            panels = np.bincount(problems, minlength=count)
            unsettled = (totals[:, 1] > allowed) & (panels < most_panels)
            split = unsettled[problems] & (found[:, 1] > (allowed - np.log(panels))[problems])
            if not split.any():
                break
            (left, right), halved = ends[split].T, np.tile(problems[split], 2)
            middle = (left + right) / 2
            halves = np.column_stack([np.r_[left, middle], np.r_[middle, right]])
            problems, ends = np.r_[problems[~split], halved], np.vstack([ends[~split], halves])
            found = np.vstack([found[~split], _rule(integrand, halved, halves)])
    return np.where(panels > 0, totals[:, 0], top), totals[:, 1]
