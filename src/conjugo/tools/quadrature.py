"""Adaptive quadrature of many log densities at once, however sharp their peaks or long their tails.

A range is mapped onto a line on which power tails decay exponentially. Panels grow outwards from each peak
and are halved until they agree. What lies past the last point that floats can reach is extrapolated.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conjugo.ir import Array

# From the number of each problem and points on the line, to log densities and their relative doubt.
Integrand = Callable[[np.ndarray, Array], tuple[Array, Array]]

NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)
FLATTEST = 1e-6  # a tail that decays more slowly than this has no integral
_LADDER = 4.0 ** np.arange(-24, 5)
_TOLERANCE = 1e-11
_NEGLIGIBLE = 750  # the fall in a log density past which a float cannot tell it from 0


@dataclass(frozen=True)
class Line:
    """A range mapped onto the real line by a logit, a logarithm or an inverse hyperbolic sine."""

    low: float
    high: float
    reach: float = 100.0

    def forward(self, x: Array) -> Array:
        if math.isinf(self.low) and math.isinf(self.high):
            return np.arcsinh(x)
        above = np.log(x - self.low) if self.low > -math.inf else 0
        return np.asarray(above - (np.log(self.high - x) if self.high < math.inf else 0))

    def back(self, at: Array) -> Array:
        if math.isinf(self.low):
            return np.sinh(at) if math.isinf(self.high) else self.high - np.exp(-at)
        if math.isinf(self.high):
            return self.low + np.exp(at)
        gap = (self.high - self.low) / (1 + np.exp(np.abs(at)))
        return np.where(at < 0, self.low + gap, self.high - gap)

    def log_jacobian(self, x: Array) -> Array:
        """From x as it was rounded, so that it agrees with the density next to a limit."""
        gaps = [np.log(np.abs(x - end)) for end in (self.low, self.high) if math.isfinite(end)]
        if len(gaps) == 2:
            return gaps[0] + gaps[1] - math.log(self.high - self.low)
        return gaps[0] if gaps else np.log(np.hypot(1, x))

    def scan(self, count: int) -> Array:
        """Points along the whole line, which stop short of where a limit would swallow their digits."""
        ends = []
        for sign, end in ((-1, self.low), (1, self.high)):
            gap = min(1e-10 * abs(end), 1e-4 * (self.high - self.low))
            ends.append(
                float(self.forward(np.array(end - sign * gap)))
                if 0 < abs(end) < math.inf
                else sign * self.reach
            )
        return np.sinh(np.linspace(math.asinh(ends[0]), math.asinh(ends[1]), count))


def climb(
    function: Callable[[np.ndarray, Array], Array], grid: Array, heights: Array, most: int
) -> tuple[np.ndarray, Array, Array]:
    """The owner, place and height of up to `most` peaks of each row of `heights`, refined from the grid."""
    padded = np.pad(heights, ((0, 0), (1, 1)), constant_values=-math.inf)
    summits = np.where((heights > padded[:, :-2]) & (heights >= padded[:, 2:]), heights, -math.inf)
    best = np.argsort(-summits, axis=1)[:, :most]
    owners, rank = np.nonzero((np.take_along_axis(summits, best, 1) > -math.inf) | (np.arange(most) == 0))
    low, high = (grid[np.clip(best[owners, rank] + side, 0, len(grid) - 1)] for side in (-1, 1))
    steps, rows = np.linspace(0, 1, 13), np.arange(len(owners))
    for _ in range(18):
        tried = low[:, None] + (high - low)[:, None] * steps
        values = function(owners[:, None], tried)
        top = values.argmax(1)
        low, high = (tried[rows, np.clip(top + side, 0, 12)] for side in (-1, 1))
    return owners, tried[rows, top], values[rows, top]


@dataclass(frozen=True, eq=False)
class Panels:
    """Stretches of the line, each with its problem's number and the integrand at its nodes."""

    owners: np.ndarray
    starts: Array
    stops: Array
    logs: Array
    doubts: Array

    @classmethod
    def of(cls, integrand: Integrand, owners: np.ndarray, starts: Array, stops: Array) -> "Panels":
        return cls(owners, starts, stops, *integrand(owners[:, None], nodes(starts, stops)))

    def __getitem__(self, key: np.ndarray) -> "Panels":
        return Panels(*(part[key] for part in vars(self).values()))

    def masses(self, peaks: Array) -> Array:
        """Of each node, relative to its problem's peak."""
        relative = np.minimum(self.logs - peaks[self.owners, None], 50)  # rounding can beat the peak
        return np.exp(relative) * WEIGHTS * (self.stops - self.starts)[:, None] / 2


def nodes(starts: Array, stops: Array) -> Array:
    return starts[..., None] + (stops - starts)[..., None] * (NODES + 1) / 2


@dataclass(frozen=True, eq=False)
class Integrals:
    """`doubt` is the relative error from rounding, or about 1 where the integral diverges.

    `ends`, `slopes` and `tails` have two columns: where panels stop, the decay there, the share beyond.
    """

    logs: Array
    doubt: Array
    panels: Panels
    ends: Array
    slopes: Array
    tails: Array


def _first_panels(
    integrand: Integrand, owners: np.ndarray, places: Array, heights: Array, ends: Array, fixed: Array
) -> Panels:
    """Panels that widen fourfold away from each peak, from its first fall until nothing is left."""
    ladders = np.clip(places[:, None, None] + np.outer([-1, 1], _LADDER), *ends[owners].T[..., None, None])
    falls = heights[:, None, None] - integrand(owners[:, None, None], ladders)[0]
    alive = np.logical_or.accumulate(~(falls > _NEGLIGIBLE)[..., ::-1], -1)[..., ::-1]
    wanted = np.logical_or.accumulate(~(falls < 0.1), -1) & np.roll(alive, 1, -1)
    count = len(ends)
    everyone = np.repeat(np.arange(count), len(fixed))
    which = np.concatenate([owners, owners[np.nonzero(wanted)[0]], everyone])
    edges = np.concatenate([places, ladders[wanted], np.tile(fixed, count)])
    edges = np.clip(edges, *ends[which].T)
    order = np.lexsort((edges, which))
    which, edges = which[order], edges[order]
    real = (which[1:] == which[:-1]) & (edges[1:] > edges[:-1])
    return Panels.of(integrand, which[1:][real], edges[:-1][real], edges[1:][real])


def _refined(integrand: Integrand, panels: Panels, peaks: Array) -> Panels:
    totals = np.bincount(panels.owners, panels.masses(peaks).sum(1), len(peaks))
    done = []
    for _ in range(16):
        masses = panels.masses(peaks)
        matters = masses.sum(1) > 1e-20 * totals[panels.owners]
        done.append(panels[~matters])
        panels, masses = panels[matters], masses[matters]
        if not matters.any():
            break
        middles = (panels.starts + panels.stops) / 2
        limits = np.ravel([panels.starts, middles], "F"), np.ravel([middles, panels.stops], "F")
        halves = Panels.of(integrand, np.repeat(panels.owners, 2), *limits)
        gaps = np.abs(halves.masses(peaks).reshape(len(masses), -1).sum(1) - masses.sum(1))
        allowed = _TOLERANCE * totals[panels.owners] + 4 * (masses * panels.doubts).sum(1)
        unsettled = np.repeat((gaps > allowed) & (panels.doubts.min(1) < 0.1), 2)
        done.append(halves[~unsettled])
        panels = halves[unsettled]
    return Panels(*map(np.concatenate, zip(*(vars(part).values() for part in [*done, panels]), strict=True)))


def integrals(integrand: Integrand, line: Line, count: int, *, thorough: bool) -> Integrals:
    """The log integrals of `count` problems. `thorough` finds more peaks, and covers the tails."""
    grid, rows = line.scan(201 if thorough else 61), np.arange(count)[:, None]
    heights = integrand(rows, np.broadcast_to(grid, (count, len(grid))))[0]
    finite = heights > -math.inf
    last = np.stack([finite.argmax(1), len(grid) - 1 - finite[:, ::-1].argmax(1)], 1)
    ends = grid[last]
    owners, places, tops = climb(lambda *at: integrand(*at)[0], grid, heights, 8 if thorough else 2)
    peaks = np.full(count, -np.finfo(float).max)
    np.maximum.at(peaks, owners, tops)
    fixed = np.linspace(grid[0], grid[-1], 51 if thorough else 2)
    panels = _refined(integrand, _first_panels(integrand, owners, places, tops, ends, fixed), peaks)
    slopes = integrand(rows, ends + np.array([0.5, -0.5]))[0] * 2 - 2 * heights[rows, last]
    diverges = ~(slopes > FLATTEST)
    tails = np.exp(np.minimum(heights[rows, last] - peaks[:, None], 0)) / np.where(diverges, 1e-100, slopes)
    masses = panels.masses(peaks)
    totals = np.bincount(panels.owners, masses.sum(1), count) + tails.sum(1)
    unsure = diverges | (last != [0, len(grid) - 1])  # the density stops being a number before the range ends
    doubt = np.bincount(panels.owners, (masses * panels.doubts).sum(1), count) + (tails * unsure).sum(1)
    shares = tails / totals[:, None]
    return Integrals(
        peaks + np.log(totals), np.nan_to_num(doubt / totals, nan=1), panels, ends, slopes, shares
    )
