"""Searching a density along one line."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Mismatch = Callable[[np.ndarray, np.ndarray], np.ndarray]  # 1 - correlation, between pairs of knots

LARGEST_MISMATCH = 0.4  # a peak midway between two such knots shows at least 80% of its height
UNRESOLVED = 1e-3  # the prior mass that a scan may leave too thinly covered
_ENOUGH_KNOTS, _MOST_KNOTS = 5000, 200_000
_LEAST_MASS = 1e-9

# Distances from a draw, in conditional standard deviations.
OFFSETS = 2 * np.sinh(np.linspace(-11.2, 11.2, 65))
_MOST_PEAKS, _ZOOMS = 5, 6


@dataclass(frozen=True, eq=False)
class Cover:
    """Sorted `knots`, with the mismatch and the prior mass of each gap between them."""

    knots: np.ndarray
    mismatches: np.ndarray
    masses: np.ndarray
    unresolved: float
    evaluations: int

    @property
    def lengths(self) -> np.ndarray:
        """Of the gaps, in units of the widest that is allowed."""
        return np.sqrt(self.mismatches.clip(0, 1) / LARGEST_MISMATCH)

    def spaced(self, levels: np.ndarray) -> np.ndarray:
        """Quantiles of an even mixture of the prior and the length, which therefore suit both."""
        shares = np.cumsum([0, *(self.masses / self.masses.sum() + self.lengths / (self.lengths.sum() or 1))])
        return np.interp(levels * shares[-1], shares, self.knots)


def cover(mismatch: Mismatch, knots: np.ndarray, masses: np.ndarray, most: float) -> Cover:
    """Halve gaps, heaviest first, until the curves at neighbouring knots are alike or there are `most`.

    The spacing then follows the narrowest peak that any data could give, as in a bank of templates for
    matched filtering (Owen 1996).
    """
    left, right = knots[:-1], knots[1:]
    mismatches = mismatch(left, right)
    coarse, evaluations = mismatches > LARGEST_MISMATCH, len(left)
    while coarse.any() and len(left) < min(most, _MOST_KNOTS):
        if masses[coarse].sum() < UNRESOLVED and len(left) > _ENOUGH_KNOTS:
            break
        split = coarse & (masses > masses[coarse].max() / 4)
        middle = (left[split] + right[split]) / 2
        lows, highs = np.r_[left[split], middle], np.r_[middle, right[split]]
        halves, half_masses = mismatch(lows, highs), np.tile(masses[split] / 2, 2)
        # At a jump one half keeps all the mismatch, however often it is halved.
        jump = (np.roll(halves, len(middle)) < 1e-6) & (halves != 1)
        still = (halves > LARGEST_MISMATCH) & ~jump & (half_masses > _LEAST_MASS)
        pairs = (left, lows), (right, highs), (mismatches, halves), (masses, half_masses), (coarse, still)
        left, right, mismatches, masses, coarse = (np.r_[old[~split], new] for old, new in pairs)
        evaluations += len(lows)
    order = np.argsort(left)
    knots = np.append(left[order], right.max())
    return Cover(knots, mismatches[order], masses[order], float(masses[coarse].sum()), evaluations)


def peaks(heights: np.ndarray) -> np.ndarray:
    """The places of the local maxima, ends included, highest first."""
    padded = np.r_[-np.inf, heights, -np.inf]
    places = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
    return places[np.argsort(-heights[places], kind="stable")]


@dataclass(frozen=True)
class Rival:
    """Another mode along a line, measured from the one at hand."""

    distance: float
    rise: float  # in log density
    barrier: float  # the deepest fall on the way
    share: float  # of the line's mass


def rivals(line: Callable[[np.ndarray], np.ndarray], offsets: np.ndarray) -> list[Rival]:
    """The modes of a log density along a line, other than that whose slope the offset 0 is on."""

    def inner_peaks() -> np.ndarray:
        places = peaks(heights)
        return np.sort(places[(places > 0) & (places < len(knots) - 1)][:_MOST_PEAKS])

    knots = np.unique(offsets)
    heights = line(knots)
    for _ in range(_ZOOMS):
        if len(tops := inner_peaks()) < 2:
            return []
        sharp = tops[heights[tops] - np.minimum(heights[tops - 1], heights[tops + 1]) > 0.1]
        if not len(sharp):
            break
        added = np.linspace(knots[sharp - 1], knots[sharp + 1], 12)[1:-1].ravel()
        knots, first = np.unique(np.append(knots, added), return_index=True)
        heights = np.append(heights, line(added))[first]
    tops = inner_peaks()
    valleys = [low + heights[low:high].argmin() for low, high in itertools.pairwise(tops)]
    masses = np.exp((heights[1:] + heights[:-1]) / 2 - heights.max()) * np.diff(knots)
    shares = np.add.reduceat(masses, [0, *valleys]) / masses.sum()
    own = tops[np.searchsorted(knots[valleys], 0)]
    rises = heights - heights[own]
    return [
        Rival(knots[top] - knots[own], rises[top], -rises[min(top, own) : max(top, own)].min(), share)
        for top, share in zip(tops, shares, strict=True)
        if top != own
    ]
