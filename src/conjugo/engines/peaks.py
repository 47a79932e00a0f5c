"""The peaks of a density in one or two dimensions, found from its values alone and in any units."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

LogDensity = Callable[[np.ndarray], np.ndarray]  # from rows of points, with -inf wherever it is undefined

_SCAN_POINTS, _SCAN_REACH = {1: 301, 2: 33}, {1: 1e9, 2: 1e4}
MOST_PEAKS = 8
_ITERATIONS = 80
_STEP = 0.25  # of the differences, in the current estimate of a standard deviation
_STRIDES = np.array([1, 0.5, 2, 0.2, 4, 16, 0.03, 1e-3])
_NEGLIGIBLE = 14.0  # in log mass


@dataclass(frozen=True, eq=False)
class Peak:
    """Near a peak the density is about that of `position + axes @ z`, for standard normal z."""

    position: np.ndarray
    axes: np.ndarray
    height: float

    @property
    def log_mass(self) -> float:
        return self.height + float(np.linalg.slogdet(self.axes)[1])


def lattice(knots: list[np.ndarray]) -> np.ndarray:
    """Every combination of the knots, as rows."""
    return np.stack(np.meshgrid(*knots, indexing="ij"), axis=-1).reshape(-1, len(knots))


def _starts(density: LogDensity, dimension: int, hints: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The highest local maxima of a scan whose spacing grows with the distance from zero."""
    scan = np.sinh(np.linspace(-1, 1, _SCAN_POINTS[dimension]) * np.arcsinh(_SCAN_REACH[dimension])) + 0.0123
    extra = np.empty((dimension, 0)) if hints is None else hints.T
    knots = [np.union1d(scan, row[np.isfinite(row)]) for row in extra]
    points = lattice(knots)
    return _tops(points, density(points).reshape([len(row) for row in knots]))


def _tops(points: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The highest local maxima among the points of a lattice, whose values are in `table`."""
    around, values = np.pad(table, 1, constant_values=-np.inf), table.ravel()
    for _ in range(table.ndim):
        around = np.maximum(np.maximum(around[:-2], around[1:-1]), around[2:]).T
    tops = np.flatnonzero((values >= around.ravel()) & (values > -np.inf))
    best = tops[np.argsort(-values[tops], kind="stable")[:MOST_PEAKS]]
    return points[best], values[best]


def _quadratic_fit(stencil: np.ndarray) -> np.ndarray:
    """The matrix that takes values on the stencil to a gradient and then a flattened Hessian."""
    squares = (stencil[:, :, None] * stencil[:, None, :]).reshape(len(stencil), -1) / 2
    return np.linalg.pinv(np.hstack([np.ones((len(stencil), 1)), stencil, squares]))[1:].T


def _climb(
    density: LogDensity, points: np.ndarray, heights: np.ndarray, known: Sequence[Peak] = ()
) -> list[Peak] | None:
    """Newton's method from every start at once, in coordinates that it rescales as it goes."""
    dimension, peaks = points.shape[1], list(known)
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
        peaks += [Peak(points[k], axes[k], float(heights[k])) for k in np.flatnonzero(done)]
        # A climb that stalls far below a known peak is on a plateau of no weight.
        lost = (gains < 1e-2) & (heights < max((peak.height for peak in peaks), default=-np.inf) - 50)
        points, heights, axes = (array[~(done | lost)] for array in (points, heights, axes))
        if not len(points):
            return peaks
    return None


def find_peaks(density: LogDensity, dimension: int, hints: np.ndarray | None = None) -> list[Peak] | None:
    """The distinct peaks that carry any weight, heaviest first; None if some climb finds no smooth peak.

    `hints` are rows of points where the density may be high. The search takes in their coordinates.
    """
    points, heights = _starts(density, dimension, hints)
    with np.errstate(all="ignore"):
        found = _climb(density, points, heights) if len(points) else None
    return _distinct(found) if found else None


def with_neighbours(
    density: LogDensity, peaks: list[Peak], points: np.ndarray, table: np.ndarray
) -> list[Peak]:
    """`peaks`, and any others that show on a lattice around them but were too close for the first scan."""
    tops, heights = _tops(points, table)
    apart = np.all([np.abs(np.linalg.solve(p.axes, (tops - p.position).T)).max(0) > 3 for p in peaks], axis=0)
    with np.errstate(all="ignore"):
        found = _climb(density, tops[apart], heights[apart], peaks) if apart.any() else None
    return _distinct(found) if found else peaks


def _distinct(found: list[Peak]) -> list[Peak]:
    peaks: list[Peak] = []
    for peak in sorted(found, key=lambda peak: -peak.log_mass):
        distances = [
            np.linalg.norm(np.linalg.solve(other.axes, peak.position - other.position)) for other in peaks
        ]
        if min(distances, default=np.inf) > 1 and (
            not peaks or peak.log_mass > peaks[0].log_mass - _NEGLIGIBLE
        ):
            peaks.append(peak)
    return peaks
