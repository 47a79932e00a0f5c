"""Rows that are the sum or mean of other rows, told from data by how unlikely the agreement is.

A cell agrees if it equals the sum or mean to within rounding. The chance that a value of data comes as close
is the width of that window times the column's density there, estimated from the nearest neighbours. The
chances of the best columns are multiplied together, and then by the number of rows and of sets of columns
that could have agreed (Bonferroni). So 1, 2, 3, a column of zeros and a design's centre point are data.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

_FALSE_ALARM = 1e-3
_END_ROWS = 500  # rows are tried this far from either end, and wherever a column is largest
_FOOT_ROWS = 5  # a block of sums, means, standard deviations and the like
_BEST_COLUMNS = 3  # columns are correlated, so more of them would overstate the evidence
_RARER = 10  # the odds against a summary inside a table, and again against a mean there
_LAST_SUM = 50  # how much less it takes for a sum in the last row, the usual place and the most harmful
_PRECISION = 1.2e-7  # of a 32-bit float, which much data has been stored as
_MOST_DECIMALS = 12
_LARGEST = 1e100
_LABEL = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|(ins)?gesamt|mean|average):?", re.IGNORECASE
)


@dataclass(frozen=True)
class Total:
    row: int
    statistic: str  # "sum" or "mean"
    scope: str  # such as "the rows above it"
    chance: float


def find_total(numbers: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> Total | None:
    """A row that sums or averages others, given the columns of numbers and the cells of the rest."""
    numbers = [column for column in numbers if np.count_nonzero(np.abs(column) < _LARGEST) > 2]
    if not numbers:
        return None
    size = len(numbers[0])
    largest = [np.nanargmax(np.abs(column)) for column in numbers]
    rows = np.unique(np.r_[: min(size, _END_ROWS), max(size - _END_ROWS, 0) : size, largest])
    columns = [_Column(column, rows) for column in numbers]
    measured = [column for column in columns if not column.is_progression]
    if not measured:
        return None
    search = _Search(measured, rows, _rarity(columns, [cells[rows] for cells in labels]))
    found = min(search.candidates(), key=lambda total: total.chance)
    return found if found.chance < _FALSE_ALARM else None


def summary_label(numbers: Sequence[np.ndarray], columns: Sequence[np.ndarray]) -> str | None:
    """The label of a last row that calls itself a summary, unless its numbers show that it is none.

    A total stops adding up when rows are deleted or rounded, so arithmetic alone would let it through.
    """
    for cells in columns:
        label = cells[-1]
        is_named = len(cells) > 2 and isinstance(label, str) and _LABEL.fullmatch(label)
        if is_named and np.count_nonzero(cells == label) == 1 and _could_summarise(numbers):
            return str(label)
    return None


def _could_summarise(numbers: Sequence[np.ndarray]) -> bool:
    """Whether a last number could be a sum, or each of them a mean that has unknown weights."""
    are_means = True
    for column in numbers:
        last, others = column[-1], column[:-1][np.abs(column[:-1]) < _LARGEST]
        if np.isnan(last) or len(others) < 2:
            continue
        if last >= others.max() or others.min() < 0:
            return True
        are_means &= abs(last - others.mean()) <= others.std(ddof=1)
    return bool(are_means)


class _Column:
    """What it takes to judge a column's cells in the rows that are tried.

    A tally has three rows: the count of values, the count of those that are not zero, and their sum.
    """

    def __init__(self, numbers: np.ndarray, rows: np.ndarray) -> None:
        present = np.abs(numbers) < _LARGEST
        filled = np.where(present, numbers, 0)
        self.present, self.values = present[rows], filled[rows]
        tally = present, filled != 0, filled
        self.own = np.stack([one[rows] for one in tally])
        runs = np.stack([np.add.reduceat(one, rows, dtype=float) for one in tally])  # rows start at 0
        self.above = np.cumsum(np.c_[np.zeros(3), runs[:, :-1]], axis=1)
        self.below = runs.sum(axis=1, keepdims=True) - self.above - self.own
        # What is constant within a group equals the group's mean.
        same = numbers[1:] == numbers[:-1]
        self.is_repeat = (np.r_[False, same] | np.r_[same, False])[rows]
        self.noise = 1e-13 * np.abs(filled).sum()
        self.units = _last_digits(self.values)
        self.unit = np.sort(self.units[self.present])[self.present.sum() // 4]
        # The values may be multiples of more than their last digit, as 100, 250 and 300 are of 50.
        steps = np.round(np.clip(self.values / self.unit, -(2**53), 2**53)).astype(np.int64)
        self.spacing = max(np.gcd.reduce(steps[self.units >= self.unit]), 1) * self.unit
        resolution = np.where(self.units < self.unit, self.units, self.spacing)
        self.window = np.maximum(resolution, np.maximum(self.noise, _PRECISION * np.abs(self.values)))
        ordered = np.sort(numbers[present])
        self.density, self.ties = _density(ordered, self.values)
        # A counter or a dilution series says nothing either way, and a symmetric design has a centre.
        self.is_progression = _is_progression(numbers[present])
        self.is_symmetric = np.ptp(ordered + ordered[::-1]) <= self.noise

    def chances(self, tally: np.ndarray, statistic: str) -> np.ndarray:
        """That each cell is so near this statistic of the tallied rows, or NaN where it disagrees."""
        count, nonzero, total = np.maximum(tally[0], 1), tally[1], tally[2]
        divisor = count if statistic == "mean" else 1
        gap = np.abs(self.values - total / divisor)
        # The other rows may be rounded as displayed too: three standard deviations of their summed errors.
        rounding = self.spacing * np.minimum(count / 2, 3 * np.sqrt(count / 12))
        agrees = self.present & (gap <= self.units / 2 + (rounding + self.noise) / divisor)
        chance = np.clip(self.density * np.maximum(self.window, 4 * gap), self.ties, 1)
        is_trivial = (count < 2) | self.is_symmetric | self.is_repeat if statistic == "mean" else nonzero < 2
        return np.where(agrees, np.where(is_trivial, 1, chance), np.nan)


def _last_digits(values: np.ndarray) -> np.ndarray:
    """The place value of each number's last decimal."""
    scales = 10.0 ** np.arange(_MOST_DECIMALS + 1)
    scaled = values[:, None] * scales
    is_whole = np.abs(scaled - np.round(scaled)) <= _PRECISION * np.abs(scaled)
    is_whole[:, -1] = True
    return 1 / scales[is_whole.argmax(axis=1)]


def _density(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each of a column's values, the density of the others and the share of them that equal it."""
    size, tiny = len(ordered), 1 / _LARGEST
    left, right = np.searchsorted(ordered, values, "left"), np.searchsorted(ordered, values, "right")
    reach = max(1, math.isqrt(size) // 2)
    low, high = np.maximum(left - reach, 0), np.minimum(right - 1 + reach, size - 1)
    density = np.maximum(high - low, 1) / size / np.maximum(ordered[high] - ordered[low], tiny)
    # Beyond all the others, the tail is taken to be as heavy as Cauchy's.
    next_largest = np.sort(np.abs(np.r_[ordered[:2], ordered[max(size - 2, 2) :]]))[-2]
    excess = np.abs(values) - next_largest
    tail = np.maximum(next_largest, np.abs(values) / size) / size / np.maximum(np.abs(values) * excess, tiny)
    return np.where(excess > 0, np.minimum(tail, density), density), np.maximum(right - left - 1, 0) / size


def _is_progression(values: np.ndarray) -> bool:
    steps, log_ratios = np.diff(values), np.diff(np.log(np.maximum(np.abs(values), 1 / _LARGEST)))
    return bool(np.ptp(steps) <= 1e-9 * abs(steps[0]) or (len(values) > 3 and np.ptp(log_ratios) < 1e-9))


def _rarity(columns: Sequence[_Column], labels: Sequence[np.ndarray]) -> np.ndarray:
    """For each row, the least share of rows that are odd as it is: a blank, more decimals, a lone label."""
    oddities = [~column.present for column in columns]
    oddities += [column.units < column.unit for column in columns]
    for cells in labels:
        texts = cells.astype(np.dtypes.StringDType())
        _, codes, counts = np.unique(texts, return_inverse=True, return_counts=True)
        oddities += [texts == "", counts[codes] == 1]
    return np.min([np.where(odd, odd.mean(), 1) for odd in oddities], axis=0)


@dataclass(frozen=True)
class _Search:
    columns: Sequence[_Column]
    rows: np.ndarray
    rarity: np.ndarray

    def candidates(self) -> Iterator[Total]:
        """The likeliest summary of all other rows, of those above it and of those below it."""
        rows, last = self.rows, self.rows[-1]
        above, below = [one.above for one in self.columns], [one.below for one in self.columns]
        others = [one.above + one.below for one in self.columns]
        yield self._best(others, "the other rows", (rows == 0) | (rows == last), 1)
        yield self._best(others, "the other rows", rows >= 0, _RARER * len(rows), is_inside=True)
        for tallies, side, beyond in ((above, "above", last - rows), (below, "below", rows)):
            scope = f"the rows {side} it"
            yield self._best(tallies, scope, (beyond < _FOOT_ROWS) & (2 * beyond < last), _FOOT_ROWS)
            yield self._subtotal(tallies, scope, beyond)

    def _subtotal(self, tallies: Sequence[np.ndarray], scope: str, beyond: np.ndarray) -> Total:
        """The first of two or more, after each of which the sums start again."""
        found: list[Total] = []
        tried = beyond > 2
        for _ in range(3):
            found.append(self._best(tallies, scope, tried, len(self.rows), is_inside=True))
            at = np.searchsorted(self.rows, found[-1].row)
            tallies = [
                one - (one + column.own)[:, [at]] for column, one in zip(self.columns, tallies, strict=True)
            ]
            tried = beyond < beyond[at]
            if len(found) == 2 and beyond[at] < _FOOT_ROWS:
                break
        # One coincidence, however close, does not make two. Subtotals that stop midway are doubtful.
        first, second = (max(total.chance, _FALSE_ALARM / _RARER) for total in found[:2])
        doubt = np.clip(found[2].chance, 1, 1 / _FALSE_ALARM) if len(found) == 3 else 1
        return replace(found[0], chance=_RARER * first * second * doubt)

    def _are_exact_sums(self, tallies: Sequence[np.ndarray]) -> bool:
        """Whether every number in the last row is its tally's sum, with no allowance for rounding."""
        pairs = zip(self.columns, tallies, strict=True)
        return all(abs(one.values[-1] - tally[2, -1]) <= one.noise for one, tally in pairs if one.present[-1])

    def _best(
        self, tallies: Sequence[np.ndarray], scope: str, tried: np.ndarray, odds: int, is_inside: bool = False
    ) -> Total:
        """Of the rows tried, the nearest to its tally. `odds` are those against a summary in any one."""
        pairs = list(zip(self.columns, tallies, strict=True))
        sums = np.array([column.chances(tally, "sum") for column, tally in pairs])
        means = np.array([column.chances(tally, "mean") for column, tally in pairs])
        is_sum = np.nan_to_num(sums, nan=1).min(axis=0) ** 2 < np.nan_to_num(means, nan=1).min(axis=0)
        filled = np.sum([column.present for column in self.columns], axis=0)
        chances, share = _joint_chances(np.fmin(sums, means), filled)
        # A row of sums may also hold rates and years. A lone mean among other values was put in for a gap.
        is_enough = share >= np.where(is_sum, 1 / 2 if is_inside else 0, 2 / 3)
        chances = np.where(tried & is_enough & (chances < 0.1), chances * self.rarity * odds, np.inf)
        if is_inside:
            chances[~is_sum] *= _RARER
        elif is_sum[-1] and self._are_exact_sums(tallies):
            chances[-1] /= _LAST_SUM
        at = np.argmin(chances)
        return Total(int(self.rows[at]), "sum" if is_sum[at] else "mean", scope, float(chances[at]))


def _joint_chances(chances: np.ndarray, filled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the chances by column and row, each row's chance and the share of its cells that agree."""
    agreeing = np.count_nonzero(~np.isnan(chances), axis=0)
    credited = np.minimum(agreeing, 2 * _BEST_COLUMNS)  # of very many columns, some agree well by chance
    least, product = np.ones(len(filled)), np.ones(len(filled))
    for taken, chance in enumerate(np.sort(chances, axis=0)[:_BEST_COLUMNS]):  # NaN sorts last
        product = product * chance * (filled - taken) / np.maximum(credited - taken, 1)
        least = np.fmin(least, product)
    return least * np.where(agreeing < filled, 2, 1), agreeing / np.maximum(filled, 1)
