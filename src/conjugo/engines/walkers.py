"""Running chains that make their own moves: native Gibbs sweeps, or a function written in Python."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Protocol

import numpy as np

from conjugo.engines.threads import Turns, run_in_turns
from conjugo.native import one_blas_thread


class Walker(Protocol):
    """A chain whose draws have `size` numbers."""

    @property
    def size(self) -> int: ...

    def advance(self, rows: np.ndarray, spacing: int, stop: np.ndarray) -> int:
        """Fill `rows` with draws `spacing` moves apart until `stop[0]` is set, and say how many were made."""


class PythonWalker:
    """`move` makes one transition and returns the state after it."""

    def __init__(self, move: Callable[[], np.ndarray], size: int) -> None:
        self.move, self.size = move, size

    def advance(self, rows: np.ndarray, spacing: int, stop: np.ndarray) -> int:
        for row in range(len(rows)):
            for _ in range(spacing):
                if stop[0]:
                    return row
                rows[row] = self.move()
        return len(rows)


class Walk:
    """Chains that take turns on threads."""

    def __init__(self, walkers: Sequence[Walker], threads: int, progress: bool | None) -> None:
        self.walkers, self.threads, self.progress = walkers, threads, progress

    def _run(self, rows: np.ndarray, spacing: int, done: list[int], total: int, text: str) -> None:
        """Make `total` draws in each chain. Where `rows` is shorter, they overwrite one another."""
        stop = np.zeros(1, np.int64)

        def job(chain: int) -> Iterator[None]:
            turns = Turns()
            while done[chain] < total and not stop[0]:
                first = done[chain] % rows.shape[1]
                with turns.take(min(total - done[chain], rows.shape[1] - first)) as count:
                    done[chain] += self.walkers[chain].advance(rows[chain, first:][:count], spacing, stop)
                yield

        jobs = [job(chain) for chain in range(len(done))]
        with nullcontext() if isinstance(self.walkers[0], PythonWalker) else one_blas_thread():
            run_in_turns(
                jobs, self.threads, stop, self.progress, lambda: (text, sum(done), total * len(done))
            )

    def _room(self, draws: int) -> np.ndarray:
        return np.empty((len(self.walkers), draws, self.walkers[0].size))

    def warm_up(self, draws: int, spacing: int, kept: int) -> np.ndarray:
        """The last `kept` of `draws` draws, shaped (chain, draw, size)."""
        rows = self._room(kept)
        self._run(rows, spacing, [0] * len(rows), draws, "Warming up")
        return np.roll(rows, -draws, axis=1)[:, kept - min(kept, draws) :]

    def sample(self, draws: int, spacing: int) -> tuple[np.ndarray, bool]:
        """The draws, and whether they are all there. Ctrl-C keeps those that the started chains share."""
        rows, done = self._room(draws), [0] * len(self.walkers)
        try:
            self._run(rows, spacing, done, draws, "Sampling")
        except KeyboardInterrupt:
            if not any(done):
                raise
        if min(done) == draws:
            return rows, True
        return rows[np.flatnonzero(done), : min(filter(None, done))], False
