"""Nearly independent draws in one or two dimensions, proposed from an adaptive grid.

The grid is only a proposal. Each draw is accepted or refused by the Metropolis-Hastings rule on the true
density, so the draws carry no error from the grid's coarseness.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from conjugo.engines.peaks import MOST_PEAKS, LogDensity, Peak, find_peaks, lattice, with_neighbours

# Knots are 2 sinh(sinh(u)) standard deviations from a peak, for evenly spaced u.
_KNOTS = {
    1: 2 * np.sinh(np.sinh(np.linspace(-3.8, 3.8, 401))),
    2: 2 * np.sinh(np.sinh(np.linspace(-2.7, 2.7, 57))),
}
_EVERYWHERE = 0.003  # the share of proposals spread evenly over the cells, whatever their weight
_EDGE_MASS = 1e-7
_LEAST_ACCEPTANCE = 0.75
_BURN_IN = 10


@dataclass(frozen=True, eq=False)
class GridRun:
    positions: np.ndarray  # (chain, draw, dimension)
    log_density: np.ndarray  # (chain, draw)


class _Grid:
    """A density that is constant on each cell, in the coordinates of the heaviest peak."""

    def __init__(self, density: LogDensity, peaks: list[Peak]) -> None:
        self.origin, self.axes = peaks[0].position, peaks[0].axes
        base = _KNOTS[len(self.origin)]
        centres = np.linalg.solve(self.axes, np.array([peak.position - self.origin for peak in peaks]).T)
        spreads = np.linalg.norm(
            np.linalg.solve(self.axes, np.array([peak.axes for peak in peaks])), axis=2
        ).T
        self.knots = [
            np.unique(c[:, None] + s[:, None] * base) for c, s in zip(centres, spreads, strict=True)
        ]
        self.corners = self.place(lattice(self.knots))
        self.heights = density(self.corners).reshape([len(knots) for knots in self.knots])
        weights = np.exp(self.heights - self.heights.max())
        for axis in range(weights.ndim):
            weights = np.delete(weights, 0, axis) + np.delete(weights, -1, axis)
        self.volumes = reduce(np.multiply.outer, map(np.diff, self.knots))
        self.masses = weights * self.volumes / (weights * self.volumes).sum()

    def place(self, coordinates: np.ndarray) -> np.ndarray:
        return self.origin + coordinates @ self.axes.T

    @property
    def holds_the_mass(self) -> bool:
        return bool(1 - self.masses[(slice(1, -1),) * self.masses.ndim].sum() < _EDGE_MASS)

    def propose(self, generator: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points, and the log density with which they were proposed."""
        chances = ((1 - _EVERYWHERE) * self.masses + _EVERYWHERE / self.masses.size).ravel()
        cells = generator.choice(len(chances), count, p=chances)
        places = zip(self.knots, np.unravel_index(cells, self.masses.shape), strict=True)
        coordinates = np.column_stack([generator.uniform(knots[at], knots[at + 1]) for knots, at in places])
        return self.place(coordinates), np.log(chances[cells] / self.volumes.ravel()[cells])


def _accepted(log_weights: np.ndarray, generator: np.random.Generator) -> list[int]:
    """Which proposal an independence chain holds after each one."""
    bars = log_weights + generator.exponential(size=len(log_weights))
    held, weight, path = 0, -np.inf, []
    for position, (bar, proposed) in enumerate(zip(bars.tolist(), log_weights.tolist(), strict=True)):
        if bar > weight:
            held, weight = position, proposed
        path.append(held)
    return path


def sample_from_grid(
    log_density: Callable[[np.ndarray], np.ndarray],
    dimension: int,
    chains: int,
    draws: int,
    seed: int,
    hints: np.ndarray | None = None,
) -> GridRun | list[Peak]:
    """Draws; or, where a grid does not suit the density, the peaks that were found, if any."""

    def density(points: np.ndarray) -> np.ndarray:
        values = log_density(points)
        return np.where(np.isfinite(values), values, -np.inf)

    if (peaks := find_peaks(density, dimension, hints)) is None:
        return []
    while len(peaks) < MOST_PEAKS:
        grid = _Grid(density, peaks)
        if len(wider := with_neighbours(density, peaks, grid.corners, grid.heights)) <= len(peaks):
            break
        peaks = wider
    else:  # there may be more, which the grid would pass over
        return peaks
    if not grid.holds_the_mass:
        return peaks
    positions, values = np.empty((chains, draws, dimension)), np.empty((chains, draws))
    moves = 0
    for chain, generator in enumerate(np.random.default_rng(seed).spawn(chains)):
        points, proposal = grid.propose(generator, _BURN_IN + draws)
        target = density(points)
        path = np.array(_accepted(target - proposal, generator))
        moves += int(np.count_nonzero(path == np.arange(len(path))))
        positions[chain], values[chain] = points[path[_BURN_IN:]], target[path[_BURN_IN:]]
    suits = moves >= _LEAST_ACCEPTANCE * chains * (_BURN_IN + draws) and np.isfinite(values).all()
    return GridRun(positions, values) if suits else peaks
