"""Importance weights: normalised, counted and Pareto-smoothed (Vehtari and others 2024).

The tests hold these against arviz-stats, which takes a second to import and is slower for each call.
"""

import math

import numpy as np

PARETO_LIMIT = 0.7
_FACTORS = 16  # in one product


def log_sum(logs: np.ndarray) -> float:
    top = float(logs.max())
    return top + math.log(np.exp(logs - top).sum()) if math.isfinite(top) else top


def normalised(log_ratios: np.ndarray) -> np.ndarray:
    """Weights that sum to 1."""
    return np.asarray(np.exp(log_ratios - log_sum(log_ratios)))


def effective_size(log_ratios: np.ndarray) -> float:
    """The number of independent draws that would be as precise (Kong 1992)."""
    return float(1 / (normalised(log_ratios) ** 2).sum())


def fit_pareto(excess: np.ndarray) -> tuple[float, float]:
    """The shape and scale of a generalised Pareto sample, in ascending order (Zhang and Stephens 2009)."""
    count = len(excess)
    if (quartile := excess[int(count / 4 + 0.5) - 1]) < 1e-200:
        return math.inf, math.nan
    points = 30 + int(math.sqrt(count))
    rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    rates = rates[rates != 0]
    shapes = np.log1p(-np.outer(rates, excess)).mean(1)
    rate = rates @ normalised(count * (np.log(-rates / shapes) - shapes - 1))
    shape = np.log1p(-rate * excess).mean()
    return float(shape), float(-shape / rate)


def tail_length(size: int, efficiency: float = 1.0) -> int:
    return int(min(0.2 * size, 3 * math.sqrt(size / efficiency)))


def pareto_smoothed(log_ratios: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, float]:
    """The log ratios with their tail replaced by fitted quantiles, and that tail's shape k.

    `efficiency` is the effective draws per draw. k is minus infinity where the greatest ratio is a common
    one, so that there is no tail, and infinity where no tail can be fitted.
    """
    top, size = log_ratios.max(), len(log_ratios)
    if not math.isfinite(top):
        return log_ratios, math.inf
    count = tail_length(size, efficiency)
    order = np.argpartition(log_ratios, -count - 1)[-count - 1 :]
    order = order[np.argsort(log_ratios[order])]
    ratios = np.exp(log_ratios[order] - top)
    if ratios[0] > 1 - 1e-6 or ratios[-min(size // 100 + 5, count)] > 1 - 1e-12:
        return log_ratios, -math.inf
    shape, scale = fit_pareto(ratios[1:] - ratios[0])
    if not math.isfinite(shape):
        return log_ratios, math.inf
    shape = (count * shape + 5) / (count + 10)  # shrunk a little towards 0.5
    quantiles = scale * np.expm1(-shape * np.log1p(-(np.arange(count) + 0.5) / count)) / shape
    smoothed = log_ratios.copy()
    smoothed[order[1:]] = top + np.minimum(np.log(ratios[0] + quantiles), 0)
    return smoothed, shape


def pareto_k(log_ratios: np.ndarray) -> float:
    """Above `PARETO_LIMIT`, no practical number of draws makes the weighted estimates reliable."""
    return pareto_smoothed(log_ratios)[1]


def _fit_paretos(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`fit_pareto` for each column. Logs of products take the place of most of the logs."""
    count = len(excess)
    points, quartiles = 30 + int(math.sqrt(count)), excess[int(count / 4 + 0.5) - 1]
    rates = 1 / excess[-1] + np.outer(1 - np.sqrt(points / (np.arange(points) + 0.5)), 1 / (3 * quartiles))
    shapes, factor = np.zeros_like(rates), np.empty_like(rates)
    for start in range(0, count, _FACTORS):
        product = np.ones_like(rates)
        for row in excess[start : start + _FACTORS]:
            product *= np.subtract(1, np.multiply(rates, row, out=factor), out=factor)
        shapes += np.log(product) / count
    profile = np.where(np.isfinite(shapes), count * (np.log(-rates / shapes) - shapes - 1), np.nan)
    weights = np.exp(profile - profile.max(0))
    rate = (rates * weights).sum(0) / weights.sum(0)
    shape = np.log1p(-rate * excess).mean(0)
    return shape, -shape / rate


@np.errstate(all="ignore")
def smoothed_tails(ratios: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`pareto_smoothed` for many sets of `size` ratios at once, given as a column of the greatest of each.

    A column rises to 1 from the last ratio before the tail. k is NaN where this quick fit overflows.
    """
    count = len(ratios) - 1
    shapes, scales = _fit_paretos(ratios[1:] - ratios[0])
    shapes = (count * shapes + 5) / (count + 10)
    depths = -np.log1p(-(np.arange(count) + 0.5) / count)
    smoothed = np.minimum(ratios[0] + scales / shapes * np.expm1(np.outer(depths, shapes)), 1)
    no_tail = (ratios[0] > 1 - 1e-6) | (ratios[-min(size // 100 + 5, count)] > 1 - 1e-12)
    smoothed[:, no_tail], shapes[no_tail] = ratios[1:, no_tail], -math.inf
    return smoothed, shapes
