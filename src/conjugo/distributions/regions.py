"""Highest-density regions and modes of a single distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.distributions.solving import first_true
from conjugo.errors import ConjugoError
from conjugo.ir import Array

if TYPE_CHECKING:
    from conjugo.distributions.univariate import Univariate

Pieces = list[tuple[Any, Any]]

_MOST_VALUES = 20_000_000
_ROUNDING = 1e-13  # a set this close to the wanted probability holds it


def highest_density(dist: Univariate, p: float) -> Pieces:
    if p == 0:
        return [(dist.mode(), dist.mode())]
    if p == 1 and dist._unimodal:
        return [dist.interval(1)]
    if dist.discrete:
        return [_shortest_run(dist, p)] if dist._unimodal else _likeliest_values(dist, p)
    return [_shortest_interval(dist, p)] if dist._unimodal else _level_set(dist, p)


def whole_numbers(dist: Univariate, lows: Any, highs: Any) -> Array:
    low, high = np.min(lows), np.max(highs)
    if not high - low < _MOST_VALUES:
        raise ConjugoError(
            f"{dist!r} spreads over more than {_MOST_VALUES:,} values, too many to list for this summary. "
            "Use interval() or estimate it from sample()."
        )
    return np.arange(low, high + 1)


def _shortest_interval(dist: Univariate, p: float) -> tuple[Any, Any]:
    """Share the outside probability between the tails so that the density is the same at both ends."""
    from scipy.optimize import brentq

    def ends(odds: float) -> Array:
        below, above = (1 - p) / (1 + np.exp([-odds, odds]))
        return dist._between([below, below + p], [above + p, above])

    def imbalance(odds: float) -> float:
        left, right = dist.logpdf(ends(odds))
        return 0 if left == right else float(np.clip(left - right, -1e3, 1e3))

    central = imbalance(0)
    if abs(central) < 1e-14:
        return dist.interval(p)
    far = -math.copysign(200, central)
    if imbalance(far) * central >= 0:
        return tuple(ends(far * math.inf))
    return tuple(ends(brentq(imbalance, far, 0, xtol=1e-13)))


def _shortest_run(dist: Univariate, p: float) -> tuple[Any, Any]:
    """The fewest neighbouring values that hold p, placed where they hold the most."""
    mode, (lowest, highest) = dist.mode(), dist._ends

    def start(span: Array) -> Array:
        first, last = np.maximum(mode - span, lowest), np.minimum(mode, highest - span)
        return first_true(
            lambda at: dist.logpdf(at + span + 1) <= dist.logpdf(at) + _ROUNDING, first, last, whole=True
        )

    def enough(span: Array) -> Any:
        first = start(span)
        return (
            dist.cdf(first - 1) + dist.survival(first + span) <= (1 - p) + _ROUNDING * min(p, 1 - p) + 1e-16
        )

    low, high = dist.interval(p)
    span = first_true(enough, 0, high - low, whole=True)
    return start(span), start(span) + span


def _likeliest_values(dist: Univariate, p: float) -> Pieces:
    values = dist._atoms()
    masses = dist.pdf(values)
    order = np.argsort(-masses, kind="stable")[: np.count_nonzero(masses)]
    count = np.searchsorted(np.cumsum(masses[order]), p - _ROUNDING) + 1 if p < 1 else len(order)
    chosen = np.sort(values[order[:count]])
    breaks = np.flatnonzero((np.diff(chosen) != 1) | (chosen[1:] % 1 != 0)) + 1
    return [(run[0], run[-1]) for run in np.split(chosen, breaks)]


def _profile(dist: Univariate) -> tuple[Array, Callable[[Array], Array]]:
    """Points between which the density is monotone, and that density, blind to atoms."""
    atoms = dist._atoms()

    def density(x: Array) -> Array:
        if atoms.size:
            x = np.where(np.isin(x, atoms), np.nextafter(x, np.where(x < dist._ends[1], np.inf, -np.inf)), x)
        return np.nan_to_num(dist.logpdf(x), nan=-1e300, neginf=-1e300, posinf=1e300)

    grid = np.unique(dist._landmarks())
    grid = grid[np.isfinite(grid)]
    grid = np.unique([*grid, *(grid[:-1] / 2 + grid[1:] / 2)])
    slopes = np.sign(np.diff(density(grid)))
    turns = np.flatnonzero(slopes[1:] != slopes[:-1])
    low, high, sign = grid[turns], grid[turns + 2], np.sign(slopes[turns] - slopes[turns + 1])
    steps = np.linspace(0, 1, 33)[:, None]
    for _ in range(12):
        tried = low + (high - low) * steps
        best = (sign * density(tried)).argmax(0)
        low, high = (np.take_along_axis(tried, np.clip(best + side, 0, 32)[None], 0)[0] for side in (-1, 1))
    return np.unique([*grid, *low, *high]), density


def highest_point(dist: Univariate) -> float:
    """The mode by search. An atom outranks any density."""
    if dist.has_atoms:
        atoms = dist._atoms()
        return float(atoms[dist.logpdf(atoms).argmax()])
    grid, density = _profile(dist)
    heights = density(grid)
    best = int(np.argmax(heights >= heights.max() - 1e-14))
    # Heights place a smooth peak to half the digits; the sign of the slope gives the rest.
    lower = np.flatnonzero(heights < heights[best] - 1e-8)
    low, high = grid[lower[lower < best].max(initial=0)], grid[lower[lower > best].min(initial=len(grid) - 1)]

    def falling(x: Array) -> Any:
        point = ir.variable("x", x.shape)
        return ir.evaluate(ir.gradient(dist.log_density(point), [point]), {"x": x})[0] <= 0

    peak = first_true(falling, low, high)
    return float(peak if low < peak < high and density(peak) >= heights[best] - 1e-12 else grid[best])


def _crossings(density: Callable[[Array], Array], level: float, inside: Array, outside: Array) -> Array:
    """The last point on the way from each of `inside` to `outside` where the density reaches the level."""
    steps = np.linspace(0, 1, 257)[:, None]
    for _ in range(6):
        tried = inside + (outside - inside) * steps
        tried[-1] = outside
        leaves = np.argmax(density(tried) < level, 0)[None]
        inside, outside = (np.take_along_axis(tried, np.maximum(leaves - back, 0), 0)[0] for back in (1, 0))
    return inside


def _level_set(dist: Univariate, p: float) -> Pieces:
    """Atoms, likeliest first, and then the points where the density is above a level found by search."""
    from scipy.optimize import brentq

    atoms = dist._atoms()
    masses = dist.pdf(atoms)
    if atoms.size and masses.sum() >= p - _ROUNDING:
        return _likeliest_values(dist, p)
    atoms, masses = atoms[masses > 0], masses[masses > 0]
    grid, density = _profile(dist)
    heights = density(grid)

    def region(level: float) -> Array:
        flags = np.diff(np.concatenate([[0], heights >= level, [0]]))
        first, last = np.flatnonzero(flags > 0), np.flatnonzero(flags < 0) - 1
        outside = np.clip(np.concatenate([first - 1, last + 1]), 0, len(grid) - 1)
        return _crossings(density, level, grid[np.concatenate([first, last])], grid[outside]).reshape(2, -1)

    def surplus(ends: Array) -> float:
        lows, highs = dist.cdf(ends)
        counted = ((atoms[:, None] > ends[0]) & (atoms[:, None] <= ends[1])).any(1)
        return float((highs - lows).sum() + masses[~counted].sum() - p)

    finite = heights[np.abs(heights) < 1e300]
    bottom, top = finite.min() - 1, finite.max() + 1
    ends = region(top)
    if p == 1 or surplus(region(bottom)) <= 0:
        ends = region(bottom)
        ends[0, 0], ends[1, -1] = dist._ends
    elif surplus(ends) < 0:
        level = brentq(lambda level: surplus(region(level)), bottom, top, xtol=1e-13, maxiter=2000)
        ends = region(level)
        if abs(surplus(ends)) > 1e-10:
            ends = _part_of_plateau(region(level + 1e-11), region(level - 1e-11), surplus)
    return _merged([*zip(*ends, strict=True), *zip(atoms, atoms, strict=True)])


def _part_of_plateau(inner: Array, outer: Array, surplus: Callable[[Array], float]) -> Array:
    """Where the density is flat at the level, any part will do: grow the inner region towards the outer."""
    from scipy.optimize import brentq

    bare = [low / 2 + high / 2 for low, high in outer.T if not ((inner[0] >= low) & (inner[0] <= high)).any()]
    seeds = np.concatenate([inner, [bare, bare]], 1)
    targets = outer[:, np.maximum(np.searchsorted(outer[0], seeds[0], side="right") - 1, 0)]

    def grown(share: float) -> Array:
        return np.array(_merged(list(zip(*(seeds + share * (targets - seeds)), strict=True)))).T

    if surplus(grown(0)) >= 0 or surplus(grown(1)) <= 0:
        return outer
    return grown(brentq(lambda share: surplus(grown(share)), 0, 1, xtol=1e-14))


def _merged(pieces: Pieces) -> Pieces:
    merged: Pieces = []
    for low, high in sorted(pieces):
        if merged and low <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged
