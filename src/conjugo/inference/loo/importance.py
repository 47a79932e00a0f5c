"""Each row's density given the others, by weighting the draws (Vehtari, Gelman and Gabry 2017).

A row that hardly moves the posterior has nearly equal weights, and a few draws score it. Among many rows
most are such, so only the others get every draw and Pareto smoothing.
"""

import math
from dataclasses import dataclass

import numpy as np

from conjugo.inference.draws import FEWEST_DRAWS, Draws
from conjugo.inference.rowwise import Elements
from conjugo.ir import Array
from conjugo.numerics.importance import log_sum, pareto_smoothed, smoothed_tails, tail_length

_ALWAYS_SMOOTHED = 1000  # rows
_LEAST_THINNED, _MOST_THINNED = 1 << 21, 1 << 24  # rows times draws
_FEWEST_DRAWS, _PILOT_DRAWS, _PILOT_ROWS = 16, 32, 1000
_SLIGHT = 0.05  # the variance of a row's log likelihood, up to which three cumulants give its score
_ERROR, _SHARE_OF_ERROR = 0.3, 0.01  # the Monte Carlo error to aim for: this, or this share of se
_TRANSPOSED = 64  # rows at a time, whose draws stay in the cache


@dataclass(eq=False)
class Scores:
    """For each row, the log density of one copy given the other rows and given all, and how it was found.

    `variance` is what using fewer draws adds to that of the total.
    """

    left_out: Array
    fitted: Array
    pareto_k: Array
    draws: Array
    variance: float = 0.0

    @classmethod
    def empty(cls, count: int) -> "Scores":
        return cls(np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(count))

    def __getitem__(self, rows: np.ndarray) -> "Scores":
        arrays = (self.left_out, self.fitted, self.pareto_k, self.draws)
        left_out, fitted, pareto_k, draws = (array[rows] for array in arrays)
        return Scores(left_out, fitted, pareto_k, draws, self.variance)

    def __setitem__(self, rows: np.ndarray, other: "Scores") -> None:
        self.left_out[rows], self.fitted[rows] = other.left_out, other.fitted
        self.pareto_k[rows], self.draws[rows] = other.pareto_k, other.draws


def sum_error(pointwise: Array, counts: Array, groups: np.ndarray | None = None) -> float:
    """The standard error of a sum over rows, each of which is the total of `counts` equal ones.

    With `groups`, it is they that are independent, and not the rows.
    """
    if counts.sum() <= 1:
        return math.nan
    with np.errstate(invalid="ignore"):
        if groups is not None:
            gaps = np.bincount(groups, pointwise - counts * pointwise.sum() / counts.sum())
            return math.sqrt(gaps @ gaps)
        return math.sqrt(counts @ (pointwise / counts - pointwise.sum() / counts.sum()) ** 2)


@np.errstate(all="ignore")
def leave_out(logs: Array, share: float, efficiency: float) -> tuple[float, float, float]:
    """One row's scores and Pareto k, where `share` of a copy is left out. The plain twin of `smoothed`."""
    fitted = log_sum(logs) - math.log(len(logs))
    if not np.isfinite(logs).all():
        return -math.inf, fitted, math.inf
    weights, shape = pareto_smoothed(-share * logs, efficiency)
    return log_sum(weights + logs) - log_sum(weights), fitted, shape


@np.errstate(all="ignore")
def smoothed(logs: Array, shares: Array, efficiency: float) -> Scores:
    """From log likelihoods shaped (draw, row)."""
    size, count = logs.shape
    body = size - tail_length(size, efficiency)
    lowest, tails, sums = logs.min(0), np.empty((size - body + 1, count)), np.empty((2, count))
    for start in range(0, count, _TRANSPOSED):
        rows = slice(start, start + _TRANSPOSED)
        ratios = np.exp(lowest[rows] - logs[:, rows]).T.copy()
        ratios.partition(body - 1)
        tails[:, rows] = np.sort(ratios[:, body - 1 :]).T
        sums[:, rows] = ratios[:, :body].sum(1), np.reciprocal(ratios).sum(1)
    weights, shapes = smoothed_tails(tails, size)
    left_out = lowest + np.log((body + (weights / tails[1:]).sum(0)) / (sums[0] + weights.sum(0)))
    fitted = lowest + np.log(sums[1] / size)
    for row in np.flatnonzero(~np.isfinite(left_out + fitted) | np.isnan(shapes) | (shares < 1)):
        left_out[row], fitted[row], shapes[row] = leave_out(logs[:, row].copy(), shares[row], efficiency)
    return Scores(left_out, fitted, np.where(shapes == -math.inf, 0, shapes), np.full(count, float(size)))


def _draws_needed(density: Elements, positions: np.ndarray, counts: Array, draws: Draws) -> int:
    """With p effective parameters, the Monte Carlo variance of the total is about 2 p / draws."""
    rows = np.sort(np.random.default_rng(0).choice(len(positions), min(len(positions), _PILOT_ROWS), False))
    logs = density.evaluate(positions[rows], draws.at_most(_PILOT_DRAWS))
    weights = counts[rows] * len(positions) / len(rows)
    parameters = weights @ np.fmin(logs.var(0), 1)
    error = np.fmax(_ERROR, _SHARE_OF_ERROR * sum_error(weights * logs.mean(0), weights))
    work = np.clip(2 * parameters / error**2 * len(positions), _LEAST_THINNED, _MOST_THINNED)
    return max(_FEWEST_DRAWS, int(work / len(positions)))


def _by_cumulants(
    density: Elements, positions: np.ndarray, counts: Array, shares: Array, draws: Draws, size: int
) -> tuple[Scores, np.ndarray]:
    """Scores from `size` draws, and flags for the rows whose influence is too great for them.

    With K the cumulant function of a row's log likelihood, its score is K(1 - share) - K(-share). Rows are
    flagged by other draws than those that score them, so that the choice does not bias the scores.
    """
    pilot = min(size // 2, _PILOT_DRAWS)
    draws = draws.at_most(size + pilot)[np.random.default_rng(0).permutation(size + pilot)]
    scores, slight = Scores.empty(len(positions)), np.empty(len(positions), bool)

    def score(rows: slice, logs: Array) -> Array:
        """It returns each draw's part in the total."""
        logs, judged, share = logs[:size], logs[size:], shares[rows]
        mean = logs.mean(0)
        logs -= mean
        squares = logs * logs
        second = squares.sum(0) / (size - 1)
        third = np.einsum("ij,ij->j", squares, logs) * (size / (size - 1) / (size - 2))
        slight[rows] = kept = (judged.var(0, ddof=1) < _SLIGHT) & (second < 10 * _SLIGHT)
        scores.left_out[rows] = mean + (0.5 - share) * second + (1 / 6 - share * (1 - share) / 2) * third
        scores.fitted[rows] = mean + second / 2 + third / 6
        logs[:, ~kept] = squares[:, ~kept] = 0
        return logs @ counts[rows] + squares @ (counts[rows] * (0.5 - share))

    totals = np.sum(density.in_blocks(positions, draws, score), axis=0)
    scores.draws[:], scores.variance = size, float(totals.var(ddof=1) / size)
    return scores, ~slight


@np.errstate(all="ignore")
def slight_scores(
    density: Elements, positions: np.ndarray, counts: Array, shares: Array, draws: Draws
) -> tuple[Scores, np.ndarray] | None:
    """Scores from few draws, and the places of the rows that need more. None if that would save little."""
    if len(positions) <= _ALWAYS_SMOOTHED:
        return None
    if 2 * (size := _draws_needed(density, positions, counts, draws)) > draws.count:
        return None
    scores, influential = _by_cumulants(density, positions, counts, shares, draws, size)
    return scores, np.flatnonzero(influential)


@np.errstate(all="ignore")
def importance_scores(
    density: Elements, positions: np.ndarray, counts: Array, draws: Draws, efficiency: float, *, thin: bool
) -> Scores:
    """For the rows at `positions`, which count `counts` times. Identical rows are scored once."""
    shares = np.minimum(counts, 1)
    cells = density.cells(positions, shares)
    positions, shares, counts = positions[cells.examples], shares[cells.examples], cells.sum(counts)
    scores, rest = Scores.empty(cells.count), np.arange(cells.count)
    if thin and (found := slight_scores(density, positions, counts, shares, draws)):
        scores, rest = found
        draws = draws.at_most(max(FEWEST_DRAWS, _MOST_THINNED // max(1, len(rest))))

    def score(rows: slice, logs: Array) -> None:
        scores[rest[rows]] = smoothed(logs, shares[rest[rows]], efficiency)

    density.in_blocks(positions[rest], draws, score)
    return scores[cells.codes]
