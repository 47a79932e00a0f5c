"""What is known about a posterior, and where its distribution functions are cut."""

from dataclasses import dataclass, field

import numpy as np

# The accuracy claimed for every truth. `--truths` checks it by halving the step.
CHANCE_ERROR = 0.002
LOG_ERROR = 0.01

LEVELS = (0.02, 0.15, 0.5, 0.85, 0.98)
OUTSIDE = 1e-13  # the mass beyond each of a quantity's limits


@dataclass
class Truth:
    log_evidence: float
    cuts: dict = field(default_factory=dict)  # by quantity
    chances: dict = field(default_factory=dict)  # of lying below each cut
    limits: dict = field(default_factory=dict)  # no draw should lie outside them
    modes: int = 1  # the most that one quantity has, counting those with 1% of the mass
    maximum: float | None = None  # a log likelihood that is attained
    maximum_is_global: bool = False  # whether the search for it covered the whole support


def valleys(points, below):
    """Points between modes that each hold 1% of the mass, given the distribution function at `points`."""
    density = np.diff(below) / np.diff(points)
    found, start, peak, lowest = [], 0.0, 0.0, 0
    for cell, height in enumerate(density):
        is_deep = 4 * density[lowest] < min(peak, height)
        if is_deep and below[lowest] - start > 0.01 and below[lowest] < 0.99:
            found.append((points[lowest] + points[lowest + 1]) / 2)
            start, peak = below[lowest], 0.0
        if height > peak:
            peak, lowest = height, cell
        elif height < density[lowest]:
            lowest = cell
    return found


def choose_cuts(points, below):
    """Quantiles, and up to six valleys."""
    between = valleys(points, below)
    spaced = between[:: len(between) // 7 + 1]
    return sorted({*np.interp(LEVELS, below, points).tolist(), *map(float, spaced)})


def cumulative(masses):
    return np.concatenate([[0.0], np.cumsum(masses)]) / np.sum(masses)


def limits(edges, masses):
    """The range that holds all but `OUTSIDE` of the mass on each side, with a cell to spare."""
    first = np.searchsorted(cumulative(masses), OUTSIDE) - 2
    last = len(masses) - np.searchsorted(cumulative(masses[::-1]), OUTSIDE) + 2
    return [
        float(edges[first]) if first > 0 else -np.inf,
        float(edges[last]) if last < len(masses) else np.inf,
    ]
