"""Rows that are the sum or mean of other rows, told from data by how unlikely the agreement is.

A cell agrees if it equals the sum or mean to within rounding. The chance that a value of data comes as close
is the width of that window times the column's density there, estimated from the nearest neighbours. The
chances of the best columns are multiplied together, and then by the number of rows and of sets of columns
that could have agreed (Bonferroni). So 1, 2, 3, a column of zeros and a design's centre point are data.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

_FALSE_ALARM = 1e-3
_END_ROWS = 500  # rows are tried this far from either end, and wherever a column is largest
_FOOT_ROWS = 5  # a block of sums, means, standard deviations and the like
_BEST_COLUMNS = 3  # columns are correlated, so more of them would overstate the evidence
_MOST_DECIMALS = 10
_INSIDE = 10  # how much rarer a summary is inside a table than at its end


@dataclass(frozen=True)
class Total:
    row: int
    statistic: str  # "sum" or "mean"
    scope: str  # such as "the rows above it"
    chance: float


def _units(values: np.ndarray) -> np.ndarray:
    """The place value of each number's last digit."""
    scales = 10.0 ** np.arange(_MOST_DECIMALS + 1)
    scaled = values[:, None] * scales
    whole = np.abs(scaled - np.round(scaled)) <= 1e-14 * np.abs(scaled)
    whole[:, -1] = True
    return 1 / scales[whole.argmax(axis=1)]


class _Column:
    """The running sums of a column, and what it takes to judge the cells of the rows that are tried."""

    def __init__(self, numbers: np.ndarray, rows: np.ndarray) -> None:
        present = np.abs(numbers) < 1e100
        filled = np.where(present, numbers, 0)
        self.present, self.values = present[rows], filled[rows]
        running = np.stack([present, filled != 0, filled]).astype(float).cumsum(axis=1)
        self.whole, self.through = running[:, -1:], running[:, rows]
        self.own = np.stack([self.present, self.values != 0, self.values])
        self.units = _units(self.values)
        usual = np.sort(self.units[self.present])
        self.unit = usual[len(usual) // 4] if len(usual) else 1.0
        self.noise = 1e-13 * np.abs(filled).sum()
        ordered = np.sort(numbers[present])
        self.density, self.ties = _density(ordered, self.values)
        self.step = self._step()
        # A counter or a dilution series says nothing either way, and a symmetric design has a centre.
        self.is_designed = _is_progression(numbers[present])
        self.is_symmetric = np.ptp(ordered + ordered[::-1]) <= self.noise

    def _step(self) -> np.ndarray:
        """The spacing of the values that the column can take, such as 50 for 100, 250 and 300."""
        finest = np.minimum(self.units, self.unit)
        steps = np.round(self.values / self.unit)
        if np.abs(steps).max() > 2**53:
            return finest
        return np.where(self.units < self.unit, finest, max(np.gcd.reduce(steps.astype(int)), 1) * self.unit)

    def chances(self, others: np.ndarray, statistic: str) -> np.ndarray:
        """NaN where a cell disagrees. `others` has the count, the count of nonzeros and the sum."""
        count, nonzero, total = np.maximum(others[0], 1), others[1], others[2]
        divisor = count if statistic == "mean" else 1
        gap = np.abs(self.values - total / divisor)
        # The rows may be rounded as displayed too: three standard deviations of their errors' sum.
        rounding = self.unit * np.minimum(count / 2, 3 * np.sqrt(count / 12))
        agrees = gap <= np.minimum(self.units, 1) / 2 + (rounding + self.noise) / divisor
        chance = np.maximum(self.ties, self.density * np.maximum(self.step, 4 * gap))
        is_trivial = (nonzero < (1 if statistic == "mean" else 2)) | (others[0] < 2)
        if statistic == "mean" and self.is_symmetric:
            is_trivial[:] = True
        return np.where(agrees & self.present, np.where(is_trivial, 1, np.minimum(chance, 1)), np.nan)


def _density(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each of a column's values, the density of the others and the share of them that equal it."""
    size = len(ordered)
    left, right = np.searchsorted(ordered, values, "left"), np.searchsorted(ordered, values, "right")
    reach = max(1, math.isqrt(size) // 2)
    low, high = np.maximum(left - reach, 0), np.minimum(right - 1 + reach, size - 1)
    width = np.maximum(ordered[high] - ordered[np.minimum(low, size - 1)], 1e-100)
    density = np.maximum(high - low, 1) / size / width
    # Beyond all the others, the tail is taken to be as heavy as Cauchy's.
    largest = max(np.sort(np.abs(np.r_[ordered[:2], ordered[max(size - 2, 2) :]]))[-2], 1e-100)
    beyond = np.abs(values) > largest
    tail = largest / size / np.maximum(np.abs(values) * (np.abs(values) - largest), 1e-100)
    ties = np.maximum(right - left - 1, 0) / size
    return np.where(beyond, np.minimum(tail, density), density), ties


def _is_progression(values: np.ndarray) -> bool:
    steps, ratios = np.diff(values), np.diff(np.log(np.maximum(np.abs(values), 1e-100)))
    return bool(np.ptp(steps) <= 1e-9 * abs(steps[0]) or (len(values) > 3 and np.ptp(ratios) < 1e-9))


def _row_chances(columns: Sequence[_Column], others: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the chance of agreeing so well with these other rows, and whether it is as a sum."""
    pairs = list(zip(columns, others, strict=True))
    sums = np.array([column.chances(other, "sum") for column, other in pairs])
    means = np.array([column.chances(other, "mean") for column, other in pairs])
    filled = np.sum([column.present for column in columns], axis=0)
    chances = np.sort(np.fmin(sums, means), axis=0)  # NaN sorts last
    agreeing = (~np.isnan(chances)).sum(axis=0)
    result, product = np.ones(len(filled)), np.ones(len(filled))
    for taken, chance in enumerate(chances[:_BEST_COLUMNS]):
        product = product * chance * (filled - taken) / np.maximum(agreeing - taken, 1)
        result = np.fmin(result, product)
    # A row of sums may also hold rates and years. A lone mean among other values was put in for a gap.
    is_sum = np.fmin.reduce(sums, axis=0, initial=np.inf) <= chances[0] ** 0.5
    is_mean = 3 * agreeing >= 2 * filled
    penalty = np.where(agreeing < filled, np.where(is_sum, 2, _INSIDE), 1)
    return np.where(is_sum | is_mean, result * penalty, 1), is_sum


def _rarity(labels: Sequence[np.ndarray], columns: Sequence[_Column], rows: np.ndarray) -> np.ndarray:
    """The least share of rows that look as each does in some column: blank, a lone label, more decimals."""
    shares = [np.ones(len(rows))]
    for column in columns:
        for odd in (~column.present, column.present & (column.units < column.unit)):
            shares.append(np.where(odd, odd.mean(), 1))
    for cells in labels:
        texts = cells[rows].astype(np.dtypes.StringDType())
        _, codes, counts = np.unique(texts, return_inverse=True, return_counts=True)
        for odd in (texts == "", counts[codes] == 1):
            shares.append(np.where(odd, odd.mean(), 1))
    return np.min(shares, axis=0)


def _candidates(columns: list[_Column], rows: np.ndarray, rarity: np.ndarray) -> Iterator[Total]:
    """The best row of each kind. After a subtotal the sums start again, and the next adds its evidence."""
    size = rows[-1] + 1

    def best(others: list[np.ndarray], tries: np.ndarray, scope: str) -> tuple[int, Total]:
        chances, is_sum = _row_chances(columns, others)
        chances = np.where(chances < 0.1, chances * rarity, 1) * np.where(
            tries > 1, np.where(is_sum, 1, 30), 1
        )
        at = int(np.argmin(chances * tries))
        return at, Total(int(rows[at]), "sum" if is_sum[at] else "mean", scope, chances[at] * tries[at])

    tries = np.where((rows == 0) | (rows == size - 1), 1, _INSIDE * size)
    yield best([column.whole - column.own for column in columns], tries, "the other rows")[1]
    above = [column.through - column.own for column in columns]
    below = [column.whole - column.through for column in columns]
    for others, scope, left in (
        (above, "the rows above it", size - 1 - rows),
        (below, "the rows below it", rows),
    ):
        is_foot = (left < _FOOT_ROWS) & (2 * left < size - 2)
        at, first = best(others, np.where(is_foot, _INSIDE, _INSIDE * size), scope)
        yield first
        rest = [
            np.where(left < left[at], other - (other + column.own)[:, [at]], 0)
            for column, other in zip(columns, others, strict=True)
        ]
        second = best(rest, np.full(len(rows), size), scope)[1]
        yield Total(first.row, first.statistic, scope, first.chance * max(second.chance, _FALSE_ALARM))


def find_total(numbers: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> Total | None:
    """A row that sums or averages others, given the columns of numbers and the cells of the rest."""
    numbers = [column for column in numbers if np.count_nonzero(np.abs(column) < 1e100) > 2]
    if not numbers:
        return None
    size = len(numbers[0])
    largest = np.array([np.nanargmax(np.abs(column)) for column in numbers], dtype=int)
    rows = np.unique(np.r_[: min(size, _END_ROWS), max(size - _END_ROWS, 0) : size, largest])
    columns = [_Column(column, rows) for column in numbers]
    measured = [column for column in columns if not column.is_designed]
    if not measured:
        return None
    found = min(_candidates(measured, rows, _rarity(labels, columns, rows)), key=lambda total: total.chance)
    return found if found.chance < _FALSE_ALARM else None
