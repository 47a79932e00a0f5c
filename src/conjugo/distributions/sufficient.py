"""Sufficient statistics, written as a few weighted rows of the same family."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from conjugo import ir
from conjugo.distributions.base import Distribution
from conjugo.distributions.rows import Cells, RowTable
from conjugo.ir import Array, special

_PRECISION_POWERS = {"sd": -2, "var": -1, "precision": 1}


class Pooling(NamedTuple):
    """How a family's rows merge.

    `prepare` gives rows whose columns define a cell, or None if the statistics do not apply to them. `pool`
    gives a few rows for each cell that keep every term of the log likelihood that involves a parameter.
    `base` is the rest of a row's log density, which a constant makes up.
    """

    pool: Callable[[RowTable, Cells], RowTable]
    prepare: Callable[[RowTable], RowTable | None] = lambda rows: rows
    base: Callable[[RowTable], Any] = lambda _: 0.0
    censoring: bool = False
    words: str = "sufficient statistics"

    def merge(self, rows: RowTable, cells: Cells) -> RowTable:
        fewer = self.pool(rows, cells).counted()
        dropped = rows.total(self.base(rows)) - fewer.total(self.base(fewer))
        return replace(fewer, constant=rows.constant + dropped)


def log_factorial(counts: Array) -> Array:
    if counts.size <= 1000:  # so that a small model need not import SciPy
        return np.array([math.lgamma(count + 1) for count in counts.tolist()])
    largest = counts.max(initial=0)
    if largest < counts.size:
        return np.asarray(special.lgamma(np.arange(largest + 1) + 1)[counts.astype(np.intp)])
    return np.asarray(special.lgamma(counts + 1))


def _repeated(rows: RowTable, cells: Cells, value: Array, weight: Array, **others: Array) -> RowTable:
    """Rows from arrays with an axis for the cell and one for its several rows."""
    times = value.shape[1]
    return rows.at(
        cells.examples.repeat(times),
        value=value.reshape(-1, *value.shape[2:]),
        weight=np.broadcast_to(weight, value.shape[:2]).ravel(),
        **{name: numbers.repeat(times) for name, numbers in others.items()},
    )


# Counts


def trials_apart(rows: RowTable, family: type[Distribution] | None = None) -> RowTable | None:
    arguments = dict(rows.distribution.arguments)
    trials = arguments.pop("n", ir.constant(1))
    if trials.variables:
        return None
    single = (family or rows.distribution).unchecked(n=1, **arguments)
    return replace(rows, distribution=single, trials=rows.each(trials.value))


def _outcomes(rows: RowTable) -> list[Array]:
    return list(rows.value.T) if rows.value.ndim > 1 else [rows.value, rows.each(rows.trials) - rows.value]


def _pool_trials(rows: RowTable, cells: Cells) -> RowTable:
    counts = np.stack([cells.sum(rows.weight * outcome) for outcome in _outcomes(rows)], axis=1)
    vector = rows.value.ndim > 1
    if (counts == np.floor(counts)).all():
        value = counts if vector else counts[:, 0]
        return rows.at(cells.examples, value=value, weight=np.ones(cells.count), trials=counts.sum(1))
    singles = np.eye(counts.shape[1]) if vector else np.array([1.0, 0.0])
    value = np.broadcast_to(singles, (cells.count, *singles.shape))
    return _repeated(rows, cells, value, counts, trials=np.ones(cells.count))


def _log_orderings(rows: RowTable) -> Any:
    trials = rows.each(rows.trials)
    return 0.0 if trials.max() <= 1 else log_factorial(trials) - sum(map(log_factorial, _outcomes(rows)))


def pool_whole_numbers(rows: RowTable, cells: Cells) -> RowTable:
    """The two whole numbers around the mean, weighted so as to keep the total."""
    weight, total = cells.sum(rows.weight), cells.sum(rows.weight * rows.value)
    below = np.floor(total / weight)
    above = np.clip(total - below * weight, 0, weight)
    return _repeated(rows, cells, below[:, None] + [0, 1], np.stack([weight - above, above], axis=1))


# Positive values


def _standardised(rows: RowTable) -> RowTable:
    """The values rescaled in place of the rate, or of the scale."""
    rows = rows.factored()
    stretch = rows.factors if rows.scaled == "rate" else 1 / rows.factors
    jacobian = rows.total(np.log(stretch) * (rows.censored == 0))
    return replace(rows, value=rows.value * stretch, factor=None, constant=jacobian)


def _prepare_times(rows: RowTable) -> RowTable | None:
    return None if (rows.censored < 0).any() else _standardised(rows)


def _pool_times(rows: RowTable, cells: Cells) -> RowTable:
    events, time = cells.sum(rows.weight * (rows.censored == 0)), cells.sum(rows.weight * rows.value)
    weight = np.where(events > 0, events, 1.0)
    return rows.at(cells.examples, value=time / weight, weight=weight, censored=1.0 * (events == 0))


def _prepare_gamma(rows: RowTable) -> RowTable | None:
    # The lower of the two pooled values can be near the square of the smallest.
    extreme = (rows.value < 1e-50) | (rows.value > 1e50)
    return None if extreme.any() else _standardised(rows)


def _pool_gamma(rows: RowTable, cells: Cells) -> RowTable:
    """The values mean * (1 +- e), where sqrt(1 - e^2) is the geometric mean over the mean."""
    weight = cells.sum(rows.weight)
    mean = cells.sum(rows.weight * rows.value) / weight
    ratio = rows.value / mean[cells.codes]
    gap = np.minimum(2 * cells.sum(rows.weight * (np.log(ratio) - (ratio - 1))) / weight, 0)
    upper = 1 + np.sqrt(-np.expm1(gap))
    value = mean[:, None] * np.stack([np.exp(gap) / upper, upper], axis=1)
    return _repeated(rows, cells, value, weight[:, None] / 2)


def _pool_squares(rows: RowTable, cells: Cells) -> RowTable:
    weight = cells.sum(rows.weight)
    return rows.at(
        cells.examples, value=np.sqrt(cells.sum(rows.weight * rows.value**2) / weight), weight=weight
    )


def _pool_extremes(rows: RowTable, cells: Cells) -> RowTable:
    value = np.stack([cells.extreme(which, rows.value) for which in (np.minimum, np.maximum)], axis=1)
    return _repeated(rows, cells, value, cells.sum(rows.weight)[:, None] / 2)


# Normal values


def _centred(values: Array, weight: Array, cells: Cells) -> tuple[Array, Array]:
    """Each cell's mean, and each row's offset from it. One of the cell's own values is subtracted first."""
    first = values[cells.examples]
    mean = first + (cells.sum((weight * (values - first[cells.codes]).T).T).T / cells.sum(weight)).T
    return mean, values - mean[cells.codes]


def _pool_normal(rows: RowTable, cells: Cells) -> RowTable:
    """Values either side of the mean, with weights that keep the first two moments.

    Far from zero, rounding moves those values. They are then set wider, and the mean takes the spare weight.
    """
    power = _PRECISION_POWERS[rows.scaled]
    precision = rows.weight * rows.factors**power
    weight, total = cells.sum(rows.weight), cells.sum(precision)
    mean, offsets = _centred(rows.value, precision, cells)
    first, second = cells.sum(precision * offsets) / total, cells.sum(precision * offsets**2) / total
    spread = np.sqrt(second)
    far = np.abs(mean) > 1e3 * spread
    reach = np.maximum(spread * (1 + far), np.spacing(np.abs(mean)))
    value = mean[:, None] + reach[:, None] * [-1, 0, 1]
    down, up = mean - value[:, 0], value[:, 2] - mean
    shares = np.stack([(second - up * first) / down, 0 * up, (second + down * first) / up], axis=1)
    shares = np.where(far[:, None], np.maximum(shares / (down + up)[:, None], 0), [0.5, 0, 0.5])
    shares[spread == 0] = 0
    shares[:, 1] = np.maximum(1 - shares.sum(1), 0)
    return _repeated(rows, cells, value, shares * weight[:, None], factor=(total / weight) ** (1 / power))


def _normal_base(rows: RowTable) -> Array:
    return _PRECISION_POWERS[rows.scaled] / 2 * np.log(rows.factors)


def _pool_vectors(rows: RowTable, cells: Cells) -> RowTable:
    """The corners of a simplex that has the cell's mean and covariance."""
    weight, size = cells.sum(rows.weight), rows.value.shape[1]
    mean, offsets = _centred(rows.value, rows.weight, cells)
    scatter = np.stack([cells.sum((rows.weight * column)[:, None] * offsets) for column in offsets.T], axis=1)
    spread = np.sqrt(np.diagonal(scatter, axis1=1, axis2=2))
    spread = np.where(spread > 0, spread, 1.0)
    lengths, axes = np.linalg.eigh(scatter / spread[:, :, None] / spread[:, None, :])
    root = spread[:, :, None] * axes * np.sqrt(np.maximum(lengths, 0) / weight[:, None])[:, None, :]
    corners = np.linalg.qr(np.ones((size + 1, 1)), mode="complete")[0][:, 1:] * np.sqrt(size + 1)
    return _repeated(rows, cells, mean[:, None] + corners @ root.swapaxes(1, 2), weight[:, None] / (size + 1))


def _pool_identical(rows: RowTable, cells: Cells) -> RowTable:
    return rows.at(cells.examples, weight=cells.sum(rows.weight))


# For a family that declares none, the value is part of the cell. For a Categorical, those counts suffice.
IDENTICAL = Pooling(_pool_identical, censoring=True, words="counts of equal rows")
TRIALS = Pooling(_pool_trials, trials_apart, _log_orderings)
EXTREMES = Pooling(_pool_extremes)
MEAN_AND_COVARIANCE = Pooling(_pool_vectors)
# These take the family's last argument for its scale, or for its rate if it has that name.
MEAN_AND_VARIANCE = Pooling(_pool_normal, RowTable.factored, _normal_base)
EVENTS_AND_TIME = Pooling(_pool_times, _prepare_times, censoring=True)
SUM_AND_SUM_OF_LOGS = Pooling(_pool_gamma, _prepare_gamma)
SUM_OF_SQUARES = Pooling(_pool_squares, _standardised)
