"""Highest-density regions, modes and density curves from the draws of one quantity.

Everything starts by cutting the sorted draws at each valley of the density that is too deep to be noise. That
leaves groups with one mode each, which may differ in scale by any factor.
"""

import math
from itertools import pairwise

import numpy as np

from conjugo.errors import ConjugoError

_SMALLEST_WINDOW = 16  # draws from which a local density is estimated
_VALLEY_ERRORS = 3.0  # error bars this many standard errors long must part a valley from the peaks beside it
_FEW_VALUES = 12  # so few distinct integers may be unordered categories, and are only counted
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
    return _region(_groups(finite), count, low, high)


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
        smooth = mode(_spread(draws), low=values[0] - 0.5, high=values[-1] + 0.5)
        nearest = int(np.abs(values - smooth).argmin())
        # Smoothing settles only what the counts leave open.
        clear = counts.max() - counts[nearest] > 3 * math.sqrt(counts.max() + counts[nearest])
        return float(values[counts.argmax() if clear else nearest])
    curves = [(group, *_curve(group, low, high)) for group in _groups(draws)]
    group, grid, heights = max(curves, key=lambda curve: curve[2].max())
    # A Gaussian kernel's estimate h of draws per unit has variance h / (2 sqrt(pi) bandwidth); twice at an edge.
    level = heights.max() - 3 * math.sqrt(heights.max() / (math.sqrt(math.pi) * _bandwidth(group)))
    for end in sorted((0, -1), key=lambda end: -heights[end]):
        if grid[end] in (low, high) and heights[end] >= level and _crowds(group, grid[end]):
            return float(grid[end])
    return float(grid[heights.argmax()])


def density(
    draws: np.ndarray, *, low: float = -math.inf, high: float = math.inf
) -> tuple[np.ndarray, np.ndarray]:
    """An ascending, unevenly spaced grid and the density on it. Very long tails are left off the grid."""
    draws = _checked(draws)
    finite = draws[np.isfinite(draws)]
    if not len(finite):
        return np.empty(0), np.empty(0)
    curves = [_curve(group, low, high) for group in _groups(finite)]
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
    cuts, pending = [], [(0, len(values))]
    while pending:
        start, stop = pending.pop()
        if cut := _deepest_valley(values[start:stop], jumps[start:stop]):
            cuts.append(values[start + cut])
            pending += [(start, start + cut), (start + cut, stop)]
    ascending = np.sort(draws)
    return [group for group in np.split(ascending, np.searchsorted(ascending, sorted(cuts))) if len(group)]


def _deepest_valley(values: np.ndarray, jumps: np.ndarray) -> int:
    """The position after the widest gap in the clearest valley, or 0 if there is none.

    The log width of a window of k independent draws has variance 1 / k whatever the density, so sparse tails
    raise no more false alarms than the bulk. `jumps` is how many ranks the chain moved from each value: one
    that stays within a window with probability s inflates that variance by (1 + s) / (1 - s).
    """
    clearest, cut = 0.0, 0
    window = max(_SMALLEST_WINDOW, len(values) // 1000)
    while 3 * window < len(values):
        starts = np.linspace(0, len(values) - 1 - window, 4 * len(values) // window).astype(int)
        height = -np.log(np.maximum(values[starts + window] - values[starts], np.finfo(float).tiny))
        stays = np.concatenate([[0], np.cumsum(jumps <= window / 2)])
        stay = (stays[starts + window] - stays[starts]) / (window + 1)
        error = _VALLEY_ERRORS * np.sqrt((1 + stay) / (1 - stay) / window)
        peaks = np.minimum(
            np.maximum.accumulate(height - error), np.maximum.accumulate((height - error)[::-1])[::-1]
        )
        depth = peaks - height - error
        if depth.max() > clearest:
            clearest, start = depth.max(), starts[depth.argmax()]
            cut = int(start + 1 + np.diff(values[start : start + window + 1]).argmax())
        window *= 2
    return cut


def _shortest(group: np.ndarray, count: int) -> np.ndarray:
    """The `count` consecutive sorted draws that span the least."""
    start = int((group[count - 1 :] - group[: len(group) - count + 1]).argmin())
    return group[start : start + count]


def _count_above(group: np.ndarray, spacing: float) -> int:
    """How many draws lie where they are closer than `spacing`: those of the interval with most excess mass."""
    excess = np.arange(len(group)) * spacing - (group - group[len(group) // 2])
    stop = int((excess - np.minimum.accumulate(excess)).argmax())
    return stop - int(excess[: stop + 1].argmin()) + 1


def _share_out(groups: list[np.ndarray], count: int) -> tuple[np.ndarray, float]:
    """How many of `count` draws each group gives at a common density, and the spacing of draws at it."""
    gaps = np.diff(np.concatenate(groups))
    fewer, more = np.zeros(len(groups), dtype=int), np.array([len(group) for group in groups])
    if not gaps.any():
        return np.array([count]), math.inf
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
    return fewer + np.diff(steps * (count - fewer.sum()) // steps[-1], prepend=0), math.exp(wide)


def _is_sparse(ascending: np.ndarray, start: float, stop: float, spacing: float, errors: float) -> bool:
    """Whether clearly fewer draws lie strictly between two points than `spacing` would put there."""
    found = np.searchsorted(ascending, stop, "left") - np.searchsorted(ascending, start, "right")
    expected = float(stop - start) / spacing
    return bool(found < math.sqrt(expected) * (math.sqrt(expected) - errors)) and expected > 0


def _crowds(group: np.ndarray, edge: float) -> bool:
    """Whether the density next to an edge of the support is of the order of the group's highest."""
    nearest = min(_SMALLEST_WINDOW, (len(group) + 1) // 2)
    distances = np.sort(np.abs(group[_moves(group)] - edge))[:nearest]
    half = _shortest(group, len(group) // 2 + 1)
    share = np.count_nonzero(np.abs(group - edge) <= distances[-1]) / len(half)
    return bool(0.4 * distances[-1] <= share * (half[-1] - half[0]))


def _region(groups: list[np.ndarray], count: int, low: float, high: float) -> list[Piece]:
    ascending = np.concatenate(groups)
    counts, spacing = _share_out(groups, count)
    # Even a mode below the level has a few draws that are close by chance.
    slight = int(counts.argmin())
    others = len(ascending) - len(groups[slight])
    if len(groups) > 1 and counts[slight] < min(_SMALLEST_WINDOW, count / 10) and others >= count:
        return _region(groups[:slight] + groups[slight + 1 :], count, low, high)
    pairs = [(group, _shortest(group, max(1, size))) for group, size in zip(groups, counts, strict=True)]
    for position, ((left, before), (right, after)) in enumerate(pairwise(pairs)):
        if spacing < math.inf and not _is_sparse(ascending, before[-1], after[0], spacing, 2.0):
            joined = [*groups[:position], np.concatenate([left, right]), *groups[position + 2 :]]
            return _region(joined, count, low, high)
    pieces = []
    for group, kept in pairs:
        start, stop = kept[0], kept[-1]
        to_low = group is groups[0] and _reaches(group, low, start, spacing)
        to_high = group is groups[-1] and _reaches(group, high, stop, spacing)
        if to_low and to_high:
            to_low = group[len(kept) - 1] - low <= high - group[-len(kept)]
        if to_low:
            start, stop = low, high if to_high and len(kept) == len(group) else group[len(kept) - 1]
        elif to_high:
            start, stop = low if len(kept) == len(group) and _crowds(group, low) else group[-len(kept)], high
        pieces.append((float(start), float(stop)))
    return pieces


def _reaches(group: np.ndarray, edge: float, end: float, spacing: float) -> bool:
    """Whether only noise keeps a piece that ends at `end` from an edge of the support."""
    if not math.isfinite(edge) or not _crowds(group, edge):
        return False
    return not _is_sparse(group, min(edge, end), max(edge, end), spacing, 3.0)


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
    pieces = np.round(_region(_groups(_spread(draws)), count, values[0] - 0.499, values[-1] + 0.499))
    ends = np.searchsorted(values, pieces)
    spare = sum(counts[first : last + 1].sum() for first, last in _index_runs(ends)) - count
    for piece, side in sorted(np.ndindex(ends.shape), key=lambda end: counts[ends[end]]):
        end = ends[piece, side]
        if ends[piece, 0] < ends[piece, 1] and counts[end] <= spare:  # rounding took in whole cells
            spare -= counts[end]
            ends[piece, side] += -1 if side else 1
    return _runs(*values[ends.T])


def _index_runs(ends: np.ndarray) -> list[tuple[int, int]]:
    return [(int(first), int(last)) for first, last in _runs(*ends.T)]


def _runs(starts: np.ndarray, stops: np.ndarray) -> list[Piece]:
    """Ascending ranges of integers, with those that touch joined."""
    apart = starts[1:] > stops[:-1] + 1
    return list(zip(starts[np.r_[True, apart]].tolist(), stops[np.r_[apart, True]].tolist(), strict=True))


def _bandwidth(group: np.ndarray) -> float:
    """Silverman's rule, with the shortest half for a scale, since neither skew nor long tails inflate it."""
    half = _shortest(group, len(group) // 2 + 1)
    scale = (half[-1] - half[0]) / 1.349 or np.abs(group - half[0]).mean() or 1e-6 * (abs(half[0]) or 1.0)
    return max(0.9 * scale * np.count_nonzero(_moves(group)) ** -0.2, 64 * np.spacing(abs(half[0])))


def _curve(group: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Draws per unit by a binned Gaussian kernel, reflected at the edges of the support."""
    bandwidth, centre = _bandwidth(group), group[len(group) // 2]
    start = max(min(low, group[0]), group[0] - 4 * bandwidth, centre - _REACH * bandwidth)
    stop = min(max(high, group[-1]), group[-1] + 4 * bandwidth, centre + _REACH * bandwidth)
    if start == stop:
        start, stop = start - 4 * bandwidth, stop + 4 * bandwidth
    grid, step = np.linspace(start, stop, max(3, round(8 * (stop - start) / bandwidth)), retstep=True)
    cells = np.rint((group[(group >= start) & (group <= stop)] - start) / step).astype(int)
    counts = np.bincount(cells, minlength=len(grid)).astype(float)
    counts[[0, -1]] *= 2  # the end cells are half as wide
    kernel = np.exp(-0.5 * (np.arange(-32, 33) * step / bandwidth) ** 2)
    return grid, np.convolve(np.pad(counts, 32, "reflect"), kernel / (kernel.sum() * step), "valid")
