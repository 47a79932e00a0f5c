"""R-hat, effective sample sizes and Monte Carlo errors for many columns of draws at once."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from conjugo.errors import ConjugoError

if TYPE_CHECKING:
    from conjugo.native import Library

APART = 1.1  # an R-hat that a longer run is unlikely to mend
_BLOCK_VALUES = 1 << 17  # a megabyte of draws at a time stays in cache
_DIRECT_LAGS = 512  # beyond this many autocovariances, an FFT is quicker than summing each
_VALUES_PER_THREAD = 1 << 18
_VALUES_PER_TASK = 1 << 22  # short enough that Ctrl-C need not wait
# A row from the kernel: the ESS of each series below, then the R-hat of each, then the scales of two errors.
_BULK, _LOWER, _UPPER, _MEAN, _SQUARES, _FOLDED = range(6)
_SERIES = 6
_ROW = 2 * _SERIES + 2


@dataclass(frozen=True, eq=False)
class Convergence:
    """One value per column, NaN where it is undefined."""

    rhat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    mcse_mean: np.ndarray
    mcse_sd: np.ndarray


def convergence(draws: np.ndarray) -> Convergence:
    """Rank-normalised split R-hat, bulk and tail ESS, and MCSE of draws shaped (chain, draw, column)."""
    draws = np.asarray(draws)
    if draws.ndim != 3:
        raise ConjugoError(f"Draws must be shaped (chain, draw, column), not {draws.shape}.")
    chains, length, columns = draws.shape
    rows = np.full((columns, _ROW), np.nan)
    if draws.size and length >= 4:
        _measure_on_threads(draws, rows)
    ess, rhat, scales = rows[:, :_SERIES].T, rows[:, _SERIES:-2].T, rows[:, -2:].T
    tail = np.fmin(ess[_LOWER], ess[_UPPER])
    # As in ArviZ, a tail that ties leave empty counts as independent draws.
    one_tail = np.isnan(ess[_LOWER] + ess[_UPPER])
    return Convergence(
        rhat=np.fmax(rhat[_BULK], rhat[_FOLDED]),
        ess_bulk=ess[_BULK].copy(),
        ess_tail=np.where(one_tail, np.minimum(tail, chains * (length // 2 * 2)), tail),
        mcse_mean=scales[0] / np.sqrt(ess[_MEAN]),
        mcse_sd=scales[1] / np.sqrt(ess[_SQUARES]),
    )


def _measure_on_threads(draws: np.ndarray, rows: np.ndarray) -> None:
    from conjugo.native import load_library

    kernels = load_library("conjugo.results.kernels.mixing", "measure", "normal_scores")

    def measure(share: np.ndarray, out: np.ndarray) -> None:
        _Workspace(kernels, *draws.shape[:2]).measure(share, out)

    threads = min(os.cpu_count() or 1, 16, len(rows), draws.size // _VALUES_PER_THREAD)
    if threads <= 1:
        measure(draws, rows)
        return
    from concurrent.futures import ThreadPoolExecutor

    tasks = min(len(rows), max(threads, draws.size // _VALUES_PER_TASK))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(measure, np.array_split(draws, tasks, axis=2), np.array_split(rows, tasks)))


class _Workspace:
    """The buffers with which one thread measures columns."""

    def __init__(self, kernels: "Library", chains: int, draws: int) -> None:
        self._kernels = kernels
        self._halves, self._length, self._total = 2 * chains, draws // 2, chains * draws
        self._size = self._halves * self._length
        self._scores = np.empty(2 * self._size - 1)
        self._kernels.call("normal_scores", self._scores, self._size)
        self._unknown = np.full((_SERIES, self._length), np.nan)
        self._work = np.empty((8, self._total))
        self._places = np.empty((2, self._total), dtype=np.int64)

    def measure(self, draws: np.ndarray, rows: np.ndarray) -> None:
        width = max(1, _BLOCK_VALUES // self._total)
        for start in range(0, len(rows), width):
            values, out = self._split(draws[:, :, start : start + width]), rows[start : start + width]
            orders = np.argsort(values, axis=1).astype(np.int64, copy=False)
            self._run(values, orders, self._unknown, _DIRECT_LAGS, out)
            for slow in np.flatnonzero((out[:, :_FOLDED] < 0).any(axis=1)):
                one = slice(slow, slow + 1)
                self._run(values[one], orders[one], self._unknown, 0, out[one])
                self._run(values[one], orders[one], self._autocovariances(), self._length, out[one])

    def _split(self, block: np.ndarray) -> np.ndarray:
        """A row per column: its half chains, then the middle draws of odd chains."""
        block = np.ascontiguousarray(block, dtype=float)  # transposing from far-apart rows is slow
        length, width = self._length, block.shape[2]
        if self._size < self._total:
            parts = block[:, :length], block[:, -length:], block[:, length]
            block = np.concatenate([part.reshape(-1, width) for part in parts])
        return np.ascontiguousarray(block.reshape(-1, width).T)

    def _run(
        self, values: np.ndarray, orders: np.ndarray, covariances: np.ndarray, lags: int, out: np.ndarray
    ) -> None:
        sizes = len(values), self._total, self._halves, self._length, lags
        buffers = self._scores, covariances, self._work, self._places, out
        self._kernels.call("measure", values, orders, *sizes, *buffers)

    def _autocovariances(self) -> np.ndarray:
        """At every lag, for each series of the column measured last."""
        padded = 1 << (2 * self._length - 1).bit_length()
        covariances = self._unknown.copy()
        for series in range(_FOLDED):
            spectrum = np.fft.rfft(self._work[series, : self._size].reshape(self._halves, -1), padded)
            power = (spectrum.real**2 + spectrum.imag**2).sum(axis=0)
            covariances[series] = np.fft.irfft(power, padded)[: self._length] / self._size
        return covariances
