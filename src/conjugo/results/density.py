"""Highest-density regions, modes and density curves from the draws of one quantity.

Everything starts by cutting the sorted draws at each valley of the density that is too deep to be noise. That
leaves groups with one mode each, which may differ in scale by any factor.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError

_SMALLEST_PEAK = 16  # fewer draws than this make no mode
_MOST_GROUPS = 50
_CAUTION = 0.4  # standard errors added to the largest that chance gives among the windows of one size
_FEW_VALUES = 12  # so few distinct integers may be unordered categories, and are only counted
_PEAK_SMOOTHING = 3.0  # locating a peak needs a slope, and so a wider kernel than drawing it
_REACH = 200  # bandwidths that a curve extends from the centre of a group

Piece = tuple[float, float]


def hpd(
    draws: np.ndarray,
    probability: float,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    discrete: bool = False,
) -> list[Piece]:
    """The smallest region that holds `probability` of the draws, as ascending (low, high) pieces.

    Pass the draws in the order they were made, so that their autocorrelation can be allowed for.
    """
    if not 0 < probability <= 1:
        raise ConjugoError(f"The probability must be above 0 and at most 1, such as 0.95, not {probability}.")
    draws = _checked(draws)
    count = max(1, math.ceil(probability * len(draws) - 1e-9))
    if np.isnan(draws).any():
        return [(math.nan, math.nan)]
    finite = draws[np.isfinite(draws)]
    if len(finite) < count:
        return [_shortest_unbounded(np.sort(draws), count)]
    if discrete:
        return _integer_region(finite, count)
    return _region(finite, count, low, high)


def mode(
    draws: np.ndarray, *, low: float = -math.inf, high: float = math.inf, discrete: bool = False
) -> float:
    """The most probable value. It is `low` or `high` exactly where the density is highest at that edge."""
    draws = _checked(draws)
    if np.isnan(draws).any() or not np.isfinite(draws).any():
        return math.nan
    draws = draws[np.isfinite(draws)]
    values, counts = np.unique(draws, return_counts=True)
    if 2 * counts.max() > len(draws) or (discrete and len(values) <= _FEW_VALUES):
        return float(values[counts.argmax()])
    if discrete:
        smooth = _peak(_spread(draws), values[0] - 0.5, values[-1] + 0.5)
        nearest = int(np.abs(values - smooth).argmin())
        # Smoothing settles only what the counts leave open.
        clear = counts.max() - counts[nearest] > 3 * math.sqrt(counts.max() + counts[nearest])
        return float(values[counts.argmax() if clear else nearest])
    return _peak(draws, low, high)


def density(
    draws: np.ndarray, *, low: float = -math.inf, high: float = math.inf
) -> tuple[np.ndarray, np.ndarray]:
    """An ascending, unevenly spaced grid and the density on it. Very long tails are left off the grid."""
    draws = _checked(draws)
    finite = draws[np.isfinite(draws)]
    if not len(finite):
        return np.empty(0), np.empty(0)
    curves = [_curve(group, low, high, _bandwidth(group)) for group in _groups(finite)]
    grid = np.unique(np.concatenate([points for points, _ in curves]))
    heights = [np.interp(grid, points, values, left=0, right=0) for points, values in curves]
    return grid, np.sum(heights, axis=0) / len(draws)


def _checked(draws: np.ndarray) -> np.ndarray:
    draws = np.asarray(draws, dtype=float)
    if draws.ndim != 1 or not len(draws):
        raise ConjugoError(f"Expected a vector of at least one draw, not an array shaped {draws.shape}.")
    return draws


def _shortest_unbounded(ascending: np.ndarray, count: int) -> Piece:
    """For draws of which too many overflowed for any finite interval to hold `count`."""
    kept = ascending[-count:] if ascending[-1] == math.inf else ascending[:count]
    return float(kept[0]), float(kept[-1])


def _moves(draws: np.ndarray) -> np.ndarray:
    """Which draws differ from the one before. A rejected proposal is no new evidence about the shape."""
    return np.concatenate([[True], draws[1:] != draws[:-1]])


def _groups(draws: np.ndarray) -> list[np.ndarray]:
    """The sorted draws, cut at the valleys of their density."""
    moved = draws[_moves(draws)]
    order = np.argsort(moved)
    ranks = np.empty(len(moved))
    ranks[order] = np.arange(len(moved))
    values, jumps = moved[order], np.abs(np.diff(ranks, append=ranks[0]))[order]
    cuts: list[float] = []
    pending = [(0, len(values))]
    while pending and len(cuts) + 1 < _MOST_GROUPS:
        start, stop = pending.pop(0)
        if cut := _deepest_valley(values[start:stop], jumps[start:stop]):
            cuts.append(values[start + cut])
            pending += [(start, start + cut), (start + cut, stop)]
    ascending = np.sort(draws)
    return [group for group in np.split(ascending, np.searchsorted(ascending, sorted(cuts))) if len(group)]


def _deepest_valley(values: np.ndarray, jumps: np.ndarray) -> int:
    """The position after the widest gap in the clearest valley, or 0 if there is none.

    A valley is a window of draws whose density is surely below that of some window on each side of it.
    """
    size = len(values)
    if size <= 2 * _SMALLEST_PEAK:
        return 0
    windows = [1 << power for power in range((size // 3).bit_length()) if 1 << power > size // 8000]
    bounds = [(window, *_density_bounds(values, jumps, window)) for window in windows]
    before, after = np.full(size, -np.inf), np.full(size, -np.inf)
    for window, starts, least, _ in bounds:
        if window >= _SMALLEST_PEAK:
            np.maximum.at(before, starts + window, least)
            np.maximum.at(after, starts, least)
    before, after = np.maximum.accumulate(before), np.maximum.accumulate(after[::-1])[::-1]
    clearest, cut = 0.0, 0
    for window, starts, _, most in bounds:
        depth = np.minimum(before[starts], after[starts + window]) - most
        if depth.max() > clearest:
            clearest, start = depth.max(), starts[depth.argmax()]
            cut = int(start + 1 + np.diff(values[start : start + window + 1]).argmax())
    return cut


def _density_bounds(
    values: np.ndarray, jumps: np.ndarray, window: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Starts of overlapping windows of sorted draws, and bounds on the log density that hold for all at once.

    The mass under k gaps between independent draws is Gamma(k) whatever the density, so sparse tails raise no
    more false alarms than the bulk. Its cube root is nearly normal (Wilson and Hilferty). `jumps` is how many
    ranks the chain moved from each value; staying in a window with probability s divides k by (1+s) / (1-s).
    """
    size = len(values)
    starts = np.linspace(0, size - 1 - window, min(size - window, 4 * size // window)).astype(int)
    height = math.log(window) - np.log(np.maximum(values[starts + window] - values[starts], 1e-300))
    stays = np.concatenate([[0], np.cumsum(jumps <= window / 2)])
    stay = (stays[starts + window] - stays[starts]) / (window + 1)
    variance = np.minimum((1 + stay) / (1 - stay) / window, 1.0) / 9
    error = (math.sqrt(2 * math.log(math.e * size / window)) + _CAUTION) * np.sqrt(variance)
    least, most = np.maximum(1 - variance - error, 1e-300), 1 - variance + error
    return starts, height + 3 * np.log(least), height + 3 * np.log(most)


def _shortest(group: np.ndarray, count: int) -> np.ndarray:
    """The `count` consecutive sorted draws that span the least."""
    start = int((group[count - 1 :] - group[: len(group) - count + 1]).argmin())
    return group[start : start + count]


def _count_above(group: np.ndarray, spacing: float) -> int:
    """How many draws lie where they are closer than `spacing`: the interval with most excess mass."""
    excess = np.arange(len(group)) * spacing - (group - group[len(group) // 2])
    stop = int((excess - np.minimum.accumulate(excess)).argmax())
    return stop - int(excess[: stop + 1].argmin()) + 1


def _share_out(groups: list[np.ndarray], count: int) -> tuple[list[np.ndarray], float]:
    """The draws that each group gives to make `count` at a common density, and their spacing at it."""
    gaps = np.diff(np.concatenate(groups))
    fewer, more = np.zeros(len(groups), dtype=int), np.array([len(group) for group in groups])
    if not gaps.any():
        return [groups[0][:count]], math.inf
    narrow, wide = math.log(gaps[gaps > 0].min()) - math.log(len(gaps)), math.log(gaps.max())
    while wide - narrow > 1e-3:
        middle = (narrow + wide) / 2
        counts = np.array([_count_above(group, math.exp(middle)) for group in groups])
        if counts.sum() < count:
            narrow, fewer = middle, counts
        else:
            wide, more = middle, counts
    # Where the density is flat the total jumps past `count`, so each group gives part of its jump.
    steps = np.cumsum(more - fewer)
    counts = fewer + np.diff(steps * (count - fewer.sum()) // steps[-1], prepend=0)
    return list(map(_shortest, groups, np.maximum(counts, 1))), math.exp(wide)


def _length(pieces: list[np.ndarray]) -> float:
    return float(sum(piece[-1] - piece[0] for piece in pieces))


def _simpler(
    groups: list[np.ndarray], pieces: list[np.ndarray], spacing: float, count: int, repeats: float
) -> list[np.ndarray] | None:
    """The groups less one, if a piece or a gap is within noise. Counts vary `repeats` times as Poisson's."""
    if len(groups) == 1:
        return None
    # Even a mode below the level has a few draws that are close by chance.
    slight = int(np.argmin([len(piece) for piece in pieces]))
    others = groups[:slight] + groups[slight + 1 :]
    if len(pieces[slight]) < min(_SMALLEST_PEAK * repeats, count / 10) and sum(map(len, others)) >= count:
        return others
    gaps = [after[0] - before[-1] for before, after in pairwise(pieces)]
    left = int(np.argmin(gaps))
    joined = [*groups[:left], np.concatenate(groups[left : left + 2]), *groups[left + 2 :]]
    cost = _length(_share_out(joined, count)[0]) - _length(pieces)
    missing = min(gaps[left] / spacing, count)  # draws that would fill the gap up to the level
    return joined if cost / spacing < 2 * math.sqrt(repeats * missing) else None


def _region(draws: np.ndarray, count: int, low: float, high: float) -> list[Piece]:
    stays = np.bincount(np.cumsum(_moves(draws)))
    repeats = float(np.median(np.repeat(stays, stays)))
    groups = _groups(draws)
    pieces, spacing = _share_out(groups, count)
    while simpler := _simpler(groups, pieces, spacing, count, repeats):
        groups = simpler
        pieces, spacing = _share_out(groups, count)
    ends = []
    for group, piece in zip(groups, pieces, strict=True):
        size, start, stop = len(piece), piece[0], piece[-1]
        to_low = group is groups[0] and _reaches(group, low, start, spacing, repeats)
        to_high = group is groups[-1] and _reaches(group, high, stop, spacing, repeats)
        if to_low and to_high and size == len(group):
            start, stop = low, high
        elif to_low and not (to_high and high - group[-size] < group[size - 1] - low):
            start, stop = low, group[size - 1]
        elif to_high:
            start, stop = group[-size], high
        ends.append((float(start), float(stop)))
    return ends


def _reaches(group: np.ndarray, edge: float, end: float, spacing: float, repeats: float) -> bool:
    """Whether only noise keeps a piece that ends at `end` from an edge of the support."""
    if not math.isfinite(edge) or not _crowds(group, edge):
        return False
    expected = abs(float(end - edge)) / spacing
    found = np.count_nonzero(np.abs(group - edge) < abs(end - edge))
    return bool(found >= expected - 3 * math.sqrt(repeats * expected))


def _crowds(group: np.ndarray, edge: float) -> bool:
    """Whether the density next to an edge of the support is of the order of the group's highest."""
    nearest = min(_SMALLEST_PEAK, 1 + math.isqrt(len(group)) // 4)
    distance = np.sort(np.abs(group[_moves(group)] - edge))[:nearest][-1]
    half = _shortest(group, len(group) // 2 + 1)
    share = np.count_nonzero(np.abs(group - edge) <= distance) / len(half)
    return bool(0.3 * distance <= share * (half[-1] - half[0]))


def _spread(draws: np.ndarray) -> np.ndarray:
    """Integers spread evenly over their unit cells, in the same way every time. Repeats stay repeats."""
    return draws + np.random.default_rng(0).uniform(-0.499, 0.499, len(draws))[np.cumsum(_moves(draws)) - 1]


def _integer_region(draws: np.ndarray, count: int) -> list[Piece]:
    values, counts = np.unique(draws, return_counts=True)
    order = np.lexsort((np.abs(values - values[counts.argmax()]), -counts))
    chosen = np.sort(values[order[: np.searchsorted(np.cumsum(counts[order]), count) + 1]])
    runs = _runs(chosen, chosen)
    if len(runs) == 1 or len(values) <= _FEW_VALUES:
        return runs
    # Among many values, noise in the counts would riddle the region with holes.
    pieces = np.round(_region(_spread(draws), count, values[0] - 0.499, values[-1] + 0.499))
    ends = np.searchsorted(values, pieces)
    spare = sum(counts[first : last + 1].sum() for first, last in _runs(*ends.T)) - count
    for piece, side in sorted(np.ndindex(ends.shape), key=lambda end: counts[ends[end]]):
        end = ends[piece, side]
        if ends[piece, 0] < ends[piece, 1] and counts[end] <= spare:  # rounding took in whole cells
            spare -= counts[end]
            ends[piece, side] += -1 if side else 1
    return _runs(*values[ends.T])


def _runs(starts: np.ndarray, stops: np.ndarray) -> list[tuple[Any, Any]]:
    """Ascending ranges of integers, with those that touch joined."""
    apart = starts[1:] > stops[:-1] + 1
    return list(zip(starts[np.r_[True, apart]].tolist(), stops[np.r_[apart, True]].tolist(), strict=True))


def _bandwidth(group: np.ndarray) -> float:
    """Silverman's rule, with the shortest half for a scale, since neither skew nor long tails inflate it."""
    half = _shortest(group, len(group) // 2 + 1)
    scale = (half[-1] - half[0]) / 1.349 or np.abs(group - half[0]).mean() or 1e-6 * (abs(half[0]) or 1.0)
    return max(0.9 * scale * np.count_nonzero(_moves(group)) ** -0.2, 64 * np.spacing(abs(half[0])))


def _curve(
    group: np.ndarray, low: float, high: float, bandwidth: float, *, sharpen: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Draws per unit by a binned Gaussian kernel, reflected at the edges of the support.

    `sharpen` takes the fourth-order kernel, which moves a skewed peak less but can dip below zero.
    """
    centre = group[len(group) // 2]
    start = max(min(low, group[0]), group[0] - 4 * bandwidth, centre - _REACH * bandwidth)
    stop = min(max(high, group[-1]), group[-1] + 4 * bandwidth, centre + _REACH * bandwidth)
    if start == stop:
        start, stop = start - 4 * bandwidth, stop + 4 * bandwidth
    resolution = 32 if sharpen else 8
    points = max(3, round(resolution * (stop - start) / bandwidth))
    grid, step = np.linspace(start, stop, points, retstep=True)
    cells = np.rint((group[(group >= start) & (group <= stop)] - start) / step).astype(int)
    counts = np.bincount(cells, minlength=points).astype(float)
    counts[[0, -1]] *= 2  # the end cells are half as wide
    squares = (np.arange(-4 * resolution, 4 * resolution + 1) * step / bandwidth) ** 2
    kernel = np.exp(-0.5 * squares) * (3 - squares if sharpen else 1)
    padded = np.pad(counts, 4 * resolution, "reflect")
    return grid, np.convolve(padded, kernel / (kernel.sum() * step), "valid")


def _peak(draws: np.ndarray, low: float, high: float) -> float:
    return max(_group_peak(group, low, high) for group in _groups(draws))[1]


def _group_peak(group: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """The height of a group's mode, in draws per unit, and its place."""
    narrow = _bandwidth(group)
    wide = _PEAK_SMOOTHING * narrow
    grid, heights = _curve(group, low, high, wide, sharpen=True)
    # At an edge, this kernel's estimate h has a variance of about h / bandwidth.
    level = heights.max() - 2 * math.sqrt(heights.max()) / math.sqrt(wide)
    for end in sorted((0, -1), key=lambda end: -heights[end]):
        if grid[end] in (low, high) and heights[end] >= level and _crowds(group, grid[end]):
            return float(heights.max()), float(grid[end])
    # A kernel as wide as the steeper side of a skewed peak would push the peak away from it.
    flanks = group[[len(group) // 50, -1 - len(group) // 50]]
    steeper = np.abs(flanks - grid[heights.argmax()]).min()
    grid, heights = _curve(group, low, high, float(np.clip(steeper / 4, narrow, wide)), sharpen=True)
    return float(heights.max()), float(grid[heights.argmax()])
