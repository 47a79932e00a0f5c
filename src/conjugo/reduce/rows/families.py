"""Sufficient statistics, written as a few weighted rows of the same family.

Each family has a row in `SUMMARIES`. The rows that it pools keep every term of the log likelihood that
involves a parameter. The rest, its `base`, is made up by a constant.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugo import distributions as families
from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.ir import Array, special
from conjugo.reduce.rows.cells import Cells
from conjugo.reduce.rows.table import Rows
from conjugo.reduce.rows.template import split_factor

_WIDEST_FACTOR = 1e100  # so that its square, and sums of it, cannot overflow
_PRECISION_POWERS = {"sd": -2, "var": -1, "precision": 1}


@dataclass(frozen=True)
class Summary:
    """`prepare` gives rows whose columns define a cell, or None if the statistics do not apply to them."""

    prepare: Callable[[Rows], Rows | None]
    pool: Callable[[Rows, Cells], Rows]
    base: Callable[[Rows], Any] = lambda _: 0.0
    censoring: bool = False
    words: str = "sufficient statistics"


def _as(family: type[Distribution], **arguments: Any) -> Distribution:
    return family.from_arguments(arguments, check=False)


def _each(rows: Rows, numbers: Any) -> Array:
    return np.broadcast_to(np.asarray(numbers, dtype=np.float64), len(rows))


def _total(rows: Rows, values: Any) -> float:
    return float((rows.weight * values).sum())


def _whole(values: Array) -> bool:
    return bool((values == np.floor(values)).all())


def _log_factorial(counts: Array) -> Array:
    if counts.size <= 1000:  # so that a small model need not import SciPy
        return np.array([math.lgamma(count + 1) for count in counts.tolist()])
    if (largest := counts.max(initial=0)) < counts.size:
        return np.asarray(special.lgamma(np.arange(largest + 1) + 1)[counts.astype(np.intp)])
    return np.asarray(special.lgamma(counts + 1))


def _repeated(rows: Rows, cells: Cells, value: Array, weight: Array, **others: Array) -> Rows:
    """Rows from arrays with an axis for the cell and one for its several rows."""
    times = value.shape[1]
    return rows.at(
        cells.examples.repeat(times),
        value=value.reshape(-1, *value.shape[2:]),
        weight=np.broadcast_to(weight, value.shape[:2]).ravel(),
        **{name: numbers.repeat(times) for name, numbers in others.items()},
    )


def _factored(rows: Rows, name: str, *, zeros: bool = False) -> Rows:
    """With the data that multiply one argument held apart."""
    arguments = rows.distribution.arguments
    rest, factor = split_factor(arguments[name])
    usable = (factor > 1 / _WIDEST_FACTOR) & (factor < _WIDEST_FACTOR)
    if zeros and not np.all(usable) and ir.bounds(rest).low >= 0:
        usable = usable | ((factor == 0) & (rows.weight * rows.value == 0))
    if not np.all(usable):
        rest, factor = arguments[name], 1.0
    distribution = _as(type(rows.distribution), **{**arguments, name: rest})
    return replace(rows, distribution=distribution, factor=_each(rows, factor), scaled=name)


def _factor(rows: Rows) -> Array:
    return _each(rows, 1 if rows.factor is None else rows.factor)


def _last_argument_factored(rows: Rows) -> Rows:
    return _factored(rows, list(rows.distribution.arguments)[-1])


# Successes in trials


def _prepare_trials(rows: Rows) -> Rows | None:
    arguments = dict(rows.distribution.arguments)
    trials = arguments.pop("n", ir.constant(1))
    if trials.variables:
        return None
    family = families.Multinomial if rows.value.ndim > 1 else families.Binomial
    return replace(rows, distribution=_as(family, n=1, **arguments), trials=_each(rows, trials.value))


def _outcomes(rows: Rows) -> list[Array]:
    return list(rows.value.T) if rows.value.ndim > 1 else [rows.value, _each(rows, rows.trials) - rows.value]


def _pool_trials(rows: Rows, cells: Cells) -> Rows:
    counts = np.stack([cells.sum(rows.weight * outcome) for outcome in _outcomes(rows)], axis=1)
    vector = rows.value.ndim > 1
    if _whole(counts):
        value = counts if vector else counts[:, 0]
        return rows.at(cells.examples, value=value, weight=np.ones(cells.count), trials=counts.sum(1))
    singles = np.eye(counts.shape[1]) if vector else np.array([1.0, 0.0])
    value = np.broadcast_to(singles, (cells.count, *singles.shape))
    return _repeated(rows, cells, value, counts, trials=np.ones(cells.count))


def _log_orderings(rows: Rows) -> Any:
    trials = _each(rows, rows.trials)
    return 0.0 if trials.max() <= 1 else _log_factorial(trials) - sum(map(_log_factorial, _outcomes(rows)))


# Counts


def _prepare_poisson(rows: Rows) -> Rows:
    distribution = _as(families.Poisson, rate=rows.distribution.terms["rate"])
    return _factored(replace(rows, distribution=distribution), "rate", zeros=True)


def _pool_poisson(rows: Rows, cells: Cells) -> Rows:
    events, exposure = cells.sum(rows.weight * rows.value), cells.sum(rows.weight * _factor(rows))
    value = np.ceil(events)
    weight = np.where(events > 0, events / value, 1.0)
    return rows.at(cells.examples, value=value, weight=weight, factor=exposure / weight)


def _poisson_base(rows: Rows) -> Array:
    return rows.value * np.log(np.where(rows.value > 0, _factor(rows), 1)) - _log_factorial(rows.value)


def _prepare_failures(rows: Rows) -> Rows | None:
    size = rows.distribution.terms["r"]
    return None if size.variables else rows


def _pool_failures(rows: Rows, cells: Cells) -> Rows:
    """The two whole numbers around the mean, weighted so as to keep the total."""
    weight, total = cells.sum(rows.weight), cells.sum(rows.weight * rows.value)
    below = np.floor(total / weight)
    above = np.clip(total - below * weight, 0, weight)
    return _repeated(rows, cells, below[:, None] + [0, 1], np.stack([weight - above, above], axis=1))


def _failures_base(rows: Rows) -> Array:
    size = rows.distribution.terms["r"]
    ways = special.log_rising(_each(rows, rows.columns.get(size, size.value)), rows.value)
    return np.asarray(ways - _log_factorial(rows.value))


# Positive values


def _standardised(rows: Rows) -> Rows:
    """The values rescaled in place of the rate, or of the scale."""
    rows = _last_argument_factored(rows)
    stretch = _factor(rows) if rows.scaled == "rate" else 1 / _factor(rows)
    jacobian = _total(rows, np.log(stretch) * (rows.censored == 0))
    return replace(rows, value=rows.value * stretch, factor=None, constant=jacobian)


def _prepare_times(rows: Rows) -> Rows | None:
    return None if (rows.censored < 0).any() else _standardised(rows)


def _pool_times(rows: Rows, cells: Cells) -> Rows:
    events, time = cells.sum(rows.weight * (rows.censored == 0)), cells.sum(rows.weight * rows.value)
    weight = np.where(events > 0, events, 1.0)
    return rows.at(cells.examples, value=time / weight, weight=weight, censored=1.0 * (events == 0))


def _prepare_gamma(rows: Rows) -> Rows | None:
    # The lower of the two pooled values can be near the square of the smallest.
    extreme = (rows.value < 1e-50) | (rows.value > 1e50)
    return None if extreme.any() else _standardised(rows)


def _pool_gamma(rows: Rows, cells: Cells) -> Rows:
    """The values mean * (1 +- e), where sqrt(1 - e^2) is the geometric mean over the mean."""
    weight = cells.sum(rows.weight)
    mean = cells.sum(rows.weight * rows.value) / weight
    ratio = rows.value / mean[cells.codes]
    gap = np.minimum(2 * cells.sum(rows.weight * (np.log(ratio) - (ratio - 1))) / weight, 0)
    upper = 1 + np.sqrt(-np.expm1(gap))
    value = mean[:, None] * np.stack([np.exp(gap) / upper, upper], axis=1)
    return _repeated(rows, cells, value, weight[:, None] / 2)


def _pool_half_normal(rows: Rows, cells: Cells) -> Rows:
    weight = cells.sum(rows.weight)
    return rows.at(
        cells.examples, value=np.sqrt(cells.sum(rows.weight * rows.value**2) / weight), weight=weight
    )


def _pool_extremes(rows: Rows, cells: Cells) -> Rows:
    value = np.stack([cells.extreme(which, rows.value) for which in (np.minimum, np.maximum)], axis=1)
    return _repeated(rows, cells, value, cells.sum(rows.weight)[:, None] / 2)


# Normal values


def _prepare_log_normal(rows: Rows) -> Rows | None:
    if (rows.value <= 0).any():
        return None
    terms, logs = rows.distribution.terms, np.log(rows.value)
    normal = _as(families.Normal, mean=terms["mu"], sd=terms["sigma"])
    return _last_argument_factored(
        replace(rows, distribution=normal, value=logs, constant=-_total(rows, logs))
    )


def _centred(values: Array, weight: Array, cells: Cells) -> tuple[Array, Array]:
    """Each cell's mean, and each row's offset from it. One of the cell's own values is subtracted first."""
    first = values[cells.examples]
    mean = first + (cells.sum((weight * (values - first[cells.codes]).T).T).T / cells.sum(weight)).T
    return mean, values - mean[cells.codes]


def _pool_normal(rows: Rows, cells: Cells) -> Rows:
    """Values either side of the mean, with weights that keep the first two moments.

    Far from zero, rounding moves those values. They are then set wider, and the mean takes the spare weight.
    """
    power = _PRECISION_POWERS[rows.scaled]
    precision = rows.weight * _factor(rows) ** power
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


def _normal_base(rows: Rows) -> Array:
    return _PRECISION_POWERS[rows.scaled] / 2 * np.log(_factor(rows))


def _pool_vectors(rows: Rows, cells: Cells) -> Rows:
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


def _pool_identical(rows: Rows, cells: Cells) -> Rows:
    return rows.at(cells.examples, weight=cells.sum(rows.weight))


def _unchanged(rows: Rows) -> Rows:
    return rows


_TRIALS = Summary(_prepare_trials, _pool_trials, _log_orderings)
_NORMAL = Summary(_last_argument_factored, _pool_normal, _normal_base)

# For any other family the value is part of the cell. For a Categorical, those counts are sufficient.
IDENTICAL = Summary(_unchanged, _pool_identical, censoring=True, words="counts of equal rows")

SUMMARIES: dict[type[Distribution], Summary] = {
    families.Bernoulli: _TRIALS,
    families.Binomial: _TRIALS,
    families.Multinomial: _TRIALS,
    families.Poisson: Summary(_prepare_poisson, _pool_poisson, _poisson_base),
    families.NegativeBinomial: Summary(_prepare_failures, _pool_failures, _failures_base),
    families.Exponential: Summary(_prepare_times, _pool_times, censoring=True),
    families.Gamma: Summary(_prepare_gamma, _pool_gamma),
    families.HalfNormal: Summary(_standardised, _pool_half_normal),
    families.Uniform: Summary(_unchanged, _pool_extremes),
    families.Normal: _NORMAL,
    families.LogNormal: replace(_NORMAL, prepare=_prepare_log_normal),
    families.MultivariateNormal: Summary(_unchanged, _pool_vectors),
}


def prepared(rows: Rows) -> tuple[Rows, Summary]:
    """The rows ready for pooling, and the best summary that applies to them."""
    summary = SUMMARIES.get(type(rows.distribution), IDENTICAL)
    ready = summary.prepare(rows) if summary.censoring or not rows.censored.any() else None
    return (rows, IDENTICAL) if ready is None else (ready, summary)


def pooled(rows: Rows, cells: Cells, summary: Summary) -> Rows:
    """The fewer rows, with the constant that keeps the log likelihood equal."""
    fewer = summary.pool(rows, cells).counted()
    dropped = _total(rows, summary.base(rows)) - _total(fewer, summary.base(fewer))
    return replace(fewer, constant=rows.constant + dropped)
