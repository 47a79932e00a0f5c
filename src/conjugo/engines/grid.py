"""Nearly independent draws in one or two dimensions, proposed from an adaptive grid.

The grid is only a proposal. Each draw is accepted or refused by the Metropolis-Hastings rule on the true
density, so the draws carry no error from the grid's coarseness.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from conjugo.engines.run import Run
from conjugo.numerics.lattice import LogDensity, lattice
from conjugo.numerics.modes import Mode

# Knots are 2 sinh(sinh(u)) standard deviations from a peak, for evenly spaced u.
_KNOTS = {
    1: 2 * np.sinh(np.sinh(np.linspace(-3.8, 3.8, 401))),
    2: 2 * np.sinh(np.sinh(np.linspace(-2.7, 2.7, 57))),
}
MOST_MODES = 4
_EVERYWHERE = 0.003  # the share of proposals spread evenly over the cells, whatever their weight
_EDGE_MASS = 1e-7
_TRIALS, _LEAST_ACCEPTANCE = 400, 0.75
_BURN_IN = 10


class Grid:
    """A density that is constant on each cell, in the coordinates of the heaviest peak."""

    def __init__(self, density: LogDensity, modes: Sequence[Mode]) -> None:
        peaks = [mode.normal for mode in modes if mode.normal]
        self.density, self.origin, self.axes = density, peaks[0].centre, peaks[0].root
        base = _KNOTS[len(self.origin)]
        centres = np.linalg.solve(self.axes, np.array([peak.centre - self.origin for peak in peaks]).T)
        spreads = np.linalg.norm(
            np.linalg.solve(self.axes, np.array([peak.root for peak in peaks])), axis=2
        ).T
        self.knots = [
            np.unique(c[:, None] + s[:, None] * base) for c, s in zip(centres, spreads, strict=True)
        ]
        heights = density(self._place(lattice(self.knots))).reshape([len(knots) for knots in self.knots])
        weights = np.exp(heights - heights.max())
        for axis in range(weights.ndim):
            weights = np.delete(weights, 0, axis) + np.delete(weights, -1, axis)
        self.volumes = reduce(np.multiply.outer, map(np.diff, self.knots))
        self.masses = weights * self.volumes / (weights * self.volumes).sum()

    def _place(self, coordinates: np.ndarray) -> np.ndarray:
        return self.origin + coordinates @ self.axes.T

    def _propose(self, generator: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points, and the log density with which they were proposed."""
        chances = ((1 - _EVERYWHERE) * self.masses + _EVERYWHERE / self.masses.size).ravel()
        cells = generator.choice(len(chances), count, p=chances)
        places = zip(self.knots, np.unravel_index(cells, self.masses.shape), strict=True)
        coordinates = np.column_stack([generator.uniform(knots[at], knots[at + 1]) for knots, at in places])
        return self._place(coordinates), np.log(chances[cells] / self.volumes.ravel()[cells])

    def suits(self, generator: np.random.Generator) -> bool:
        """Whether the cells hold all the mass, and most proposals would be accepted."""
        if not 1 - self.masses[(slice(1, -1),) * self.masses.ndim].sum() < _EDGE_MASS:
            return False
        points, logs = self._propose(generator, _TRIALS)
        path = _accepted(self.density(points) - logs, generator)
        return len(set(path)) >= _LEAST_ACCEPTANCE * _TRIALS

    def sample(self, *, chains: int, draws: int, seed: np.random.SeedSequence) -> Run:
        positions, values = np.empty((chains, draws, len(self.origin))), np.empty((chains, draws))
        for chain, stream in enumerate(np.random.SeedSequence(**seed.state).spawn(chains)):
            generator = np.random.default_rng(stream)
            points, logs = self._propose(generator, _BURN_IN + draws)
            heights = self.density(points)
            path = _accepted(heights - logs, generator)[_BURN_IN:]
            positions[chain], values[chain] = points[path], heights[path]
        stats = {"lp": values, "diverging": np.zeros(values.shape, bool)}
        return Run(
            positions,
            stats,
            "grid",
            chains * draws,
            lambda total, _: self.sample(chains=chains, draws=total, seed=seed),
        )


def _accepted(log_weights: np.ndarray, generator: np.random.Generator) -> list[int]:
    """Which proposal an independence chain holds after each one."""
    bars = log_weights + generator.exponential(size=len(log_weights))
    held, weight, path = 0, -np.inf, []
    for position, (bar, proposed) in enumerate(zip(bars.tolist(), log_weights.tolist(), strict=True)):
        if bar > weight:
            held, weight = position, proposed
        path.append(held)
    return path
