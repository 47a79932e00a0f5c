"""R-hat, effective sizes and Monte Carlo errors of columns that NumPy has already argsorted.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), as ArviZ computes them.
A column holds `halves` half chains of `length` draws, then the middle draws that odd chains leave over.
"""

import math
from typing import Any

from conjugo.native.export import export, kernel, shifted, summing_kernel
from conjugo.native.sums import dot


@summing_kernel
def _sum_about(values: Any, origin: float, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i] - origin
    return total


@kernel
def _subtract_mean(values: Any, count: int) -> float:
    """Summing about the first value leaves exact zeros when all are equal."""
    mean = values[0] + _sum_about(values, values[0], count) / count
    for i in range(count):
        values[i] -= mean
    return mean


@kernel
def _centre(series: Any, halves: int, length: int) -> tuple[float, float]:
    """Centre each half chain. Returns the variance within them (divisor `length`) and that of their means."""
    mean = squares = 0.0
    for half in range(halves):
        step = _subtract_mean(shifted(series, half * length), length) - mean
        mean += step / (half + 1)
        squares += step * step * half / (half + 1)
    return dot(series, series, halves * length) / (halves * length), squares / (halves - 1)


@kernel
def _score_ranks(ascending: Any, places: Any, size: int, scores: Any, series: Any) -> None:
    """Write each value's normal score at its place. Ties share the score of their average rank."""
    first = 0
    while first < size:
        last = first
        while last + 1 < size and ascending[last + 1] == ascending[first]:
            last += 1
        score = scores[first + last]
        while first <= last:
            series[places[first]] = score
            first += 1


@kernel
def _fold(ascending: Any, places: Any, size: int, distances: Any, folded_places: Any) -> None:
    """Sort the distances from the median, by merging inwards from both ends."""
    median = 0.5 * ascending[size // 2 - 1] + 0.5 * ascending[size // 2]
    low, high = 0, size - 1
    for rank in range(size - 1, -1, -1):
        below, above = median - ascending[low], ascending[high] - median
        from_below = below > above
        distances[rank] = below if from_below else above
        folded_places[rank] = places[low if from_below else high]
        low += from_below
        high -= 1 - from_below


@kernel
def _effective_size(
    series: Any, halves: int, length: int, covariances: Any, lags: int
) -> tuple[float, float]:
    """ESS by Geyer's initial monotone sequence, and R-hat. The ESS is -1 if it needs more than `lags` lags.

    Autocovariances that are NaN in `covariances` are summed here, as far as they are needed.
    """
    size = halves * length
    within, between = _centre(series, halves, length)
    unbiased = within * length / (length - 1)
    if within + between == 0.0:
        return math.nan, math.nan
    rhat = math.sqrt((within + between) / unbiased)
    total, smallest, even, odd, lag = 0.0, math.inf, 1.0, 1.0, 1
    while lag < lags:
        covariance = covariances[lag]
        if covariance != covariance:
            covariance = 0.0
            for half in range(halves):
                start = shifted(series, half * length)
                covariance += dot(start, shifted(start, lag), length - lag) / size
        even, odd = odd, 1.0 - (unbiased - covariance) / (within + between)
        if lag % 2:
            if lag >= length - 3 or even + odd <= 0.0:
                time = 2.0 * total - 1.0 + (even if even > 0.0 or even + odd >= 0.0 else 0.0)
                floor = math.log(10.0) / math.log(size)
                return size / (time if time > floor else floor), rhat
            smallest = even + odd if even + odd < smallest else smallest
            total += smallest
        lag += 1
    return -1.0, rhat


@kernel
def _rank_series(column: Any, order: Any, size: int, total: int, scores: Any, work: Any, places: Any) -> None:
    """Series 0 and 5: the normal scores of the draws, and of their distances from the median."""
    ascending, distances = shifted(work, 6 * total), shifted(work, 7 * total)
    kept = 0
    for rank in range(total):
        ascending[kept], places[kept] = column[order[rank]], order[rank]
        kept += order[rank] < size
    _score_ranks(ascending, places, size, scores, work)
    _fold(ascending, places, size, distances, shifted(places, total))
    _score_ranks(distances, shifted(places, total), size, scores, shifted(work, 5 * total))


@kernel
def _value_series(column: Any, order: Any, total: int, work: Any) -> tuple[float, float]:
    """Series 1 to 4: both tail indicators, the draws, their squares. Returns the scales of both errors."""
    lower, upper = column[order[(total - 1) // 20]], column[order[(total - 1) * 19 // 20]]
    # In units of the range, so that fourth powers neither overflow nor vanish.
    unit = 0.5 * column[order[total - 1]] - 0.5 * column[order[0]] + 1e-300
    values, squares, inverse = shifted(work, 3 * total), shifted(work, 4 * total), 1.0 / unit
    for i in range(total):
        work[total + i] = column[i] <= lower
        work[2 * total + i] = column[i] <= upper
        values[i] = (column[i] - lower) * inverse
    _subtract_mean(values, total)
    for i in range(total):
        squares[i] = values[i] * values[i]
    variance = _subtract_mean(squares, total)
    sd = math.sqrt(variance * total / (total - 1))
    return unit * sd, unit * math.sqrt(dot(squares, squares, total) / total / variance / 4.0)


@export(
    "void", "float64*", "int64*", *["int64"] * 5, "float64*", "float64*", "float64*", "int64*", "float64*"
)
def measure(
    values: Any,
    orders: Any,
    columns: int,
    total: int,
    halves: int,
    length: int,
    lags: int,
    scores: Any,
    covariances: Any,
    work: Any,
    places: Any,
    out: Any,
) -> None:
    """Fill a row of `out` for each finite column: the ESS of 6 series, their 6 R-hats, then 2 scales.

    `work` is (8, total) and is left holding the last column's centred series. `places` is (2, total), and
    `covariances` is (6, length).
    """
    for position in range(columns):
        column, order = shifted(values, position * total), shifted(orders, position * total)
        # NaN sorts last.
        if not -math.inf < column[order[0]] < column[order[total - 1]] < math.inf:
            continue
        row = shifted(out, 14 * position)
        _rank_series(column, order, halves * length, total, scores, work, places)
        row[12], row[13] = _value_series(column, order, total, work)
        for series in range(6):
            row[series], row[6 + series] = _effective_size(
                shifted(work, series * total),
                halves,
                length,
                shifted(covariances, series * length),
                lags if series < 5 else 0,
            )


@export("void", "float64*", "int64")
def normal_scores(scores: Any, size: int) -> None:
    """Blom's scores of the ranks 1, 1.5, ..., size, by Newton's method from each one's neighbour."""
    score = 0.0
    for position in range(size - 1, -1, -1):
        probability = (0.5 * position + 0.625) / (size + 0.25)
        step = 1.0
        while abs(step) > 1e-8:
            excess = 0.5 * math.erfc(-score * math.sqrt(0.5)) - probability
            step = excess * math.sqrt(2.0 * math.pi) * math.exp(0.5 * score * score)
            score -= step
        scores[position], scores[2 * size - 2 - position] = score, -score
