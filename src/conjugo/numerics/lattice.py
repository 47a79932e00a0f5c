"""The modes of a density in one or two dimensions, found from its values alone and in any units.

This spares the smallest models the compiling of a gradient, which would double the time of their fit.
"""

import itertools
from collections.abc import Callable

import numpy as np

from conjugo.numerics.modes import Mode, of_weight
from conjugo.numerics.normal import NormalFit

LogDensity = Callable[[np.ndarray], np.ndarray]  # from rows of points, with -inf wherever it is undefined

_SCAN_POINTS, _SCAN_REACH = {1: 301, 2: 33}, {1: 1e9, 2: 1e4}
_MOST_PEAKS = 8
_ITERATIONS = 80
_STEP = 0.25  # of the differences, in the current estimate of a standard deviation
_STRIDES = np.array([1, 0.5, 2, 0.2, 4, 16, 0.03, 1e-3])


def lattice(knots: list[np.ndarray]) -> np.ndarray:
    """Every combination of the knots, as rows."""
    return np.stack(np.meshgrid(*knots, indexing="ij"), axis=-1).reshape(-1, len(knots))


def _starts(density: LogDensity, dimension: int, hints: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The highest local maxima of a scan whose spacing grows with the distance from zero."""
    scan = np.sinh(np.linspace(-1, 1, _SCAN_POINTS[dimension]) * np.arcsinh(_SCAN_REACH[dimension])) + 0.0123
    extra = np.empty((dimension, 0)) if hints is None else hints.T
    knots = [np.union1d(scan, row[np.isfinite(row)]) for row in extra]
    points = lattice(knots)
    table = density(points).reshape([len(row) for row in knots])
    around, values = np.pad(table, 1, constant_values=-np.inf), table.ravel()
    for _ in range(table.ndim):
        around = np.maximum(np.maximum(around[:-2], around[1:-1]), around[2:]).T
    tops = np.flatnonzero((values >= around.ravel()) & (values > -np.inf))
    best = tops[np.argsort(-values[tops], kind="stable")[:_MOST_PEAKS]]
    return points[best], values[best]


def _quadratic_fit(stencil: np.ndarray) -> np.ndarray:
    """The matrix that takes values on the stencil to a gradient and then a flattened Hessian."""
    squares = (stencil[:, :, None] * stencil[:, None, :]).reshape(len(stencil), -1) / 2
    return np.linalg.pinv(np.hstack([np.ones((len(stencil), 1)), stencil, squares]))[1:].T


def _climb(density: LogDensity, points: np.ndarray, heights: np.ndarray) -> list[Mode]:
    """Newton's method from every start at once, in coordinates that it rescales as it goes."""
    dimension, peaks = points.shape[1], list[Mode]()
    stencil = _STEP * np.array(list(itertools.product((-1.0, 0.0, 1.0), repeat=dimension)))
    fit, axes = _quadratic_fit(stencil), np.eye(dimension) * np.maximum(0.1 * np.abs(points), 0.5)[:, None]
    for _ in range(_ITERATIONS):
        near = points[:, None] + stencil @ axes.transpose(0, 2, 1)
        around = density(near.reshape(-1, dimension)).reshape(len(points), -1)
        smooth = np.isfinite(around).all(axis=1) & (np.ptp(around.clip(-1e300), axis=1) < 1e100)
        shape = np.where(smooth[:, None], around - heights[:, None], 0) @ fit
        curvatures, turns = np.linalg.eigh(-shape[:, dimension:].reshape(-1, dimension, dimension))
        spreads = np.where(smooth[:, None], np.abs(curvatures).clip(1e-2, 1e6) ** -0.5, 0.1)
        slopes = (shape[:, None, :dimension] @ turns)[:, 0] * spreads
        axes = axes @ turns * spreads[:, None]
        ahead = points[:, None] + _STRIDES[:, None] * (axes @ slopes[:, :, None]).transpose(0, 2, 1)
        values = np.hstack([density(ahead.reshape(-1, dimension)).reshape(len(points), -1), around])
        best = (np.arange(len(points)), values.argmax(axis=1))
        points, gains, heights = np.hstack([ahead, near])[best], values[best] - heights, values[best]
        done = smooth & (np.abs(curvatures - 1.25) < 0.75).all(axis=1) & (gains < 1e-2)
        peaks += [_mode(points[k], axes[k], heights[k]) for k in np.flatnonzero(done)]
        # A climb that stalls far below a known peak is on a plateau of no weight.
        lost = (gains < 1e-2) & (heights < max((peak.height for peak in peaks), default=-np.inf) - 50)
        points, heights, axes = (array[~(done | lost)] for array in (points, heights, axes))
        if not len(points):
            return peaks
    return []


def lattice_modes(density: LogDensity, dimension: int, hints: np.ndarray | None = None) -> list[Mode]:
    """The distinct modes that carry any weight, heaviest first; none if some climb finds no smooth peak.

    `hints` are rows of points where the density may be high. The search takes in their coordinates.
    """
    points, heights = _starts(density, dimension, hints)
    with np.errstate(all="ignore"):
        found = _climb(density, points, heights) if len(points) else []
    distinct: list[Mode] = []
    for mode in of_weight(found):
        if all(other.distance(mode.position) > 1 for other in distinct):
            distinct.append(mode)
    return distinct


def _mode(position: np.ndarray, axes: np.ndarray, height: float) -> Mode:
    normal = NormalFit.of(position, axes)
    return Mode(position, float(height), 1 / np.linalg.norm(normal.inverse, axis=0), normal)
