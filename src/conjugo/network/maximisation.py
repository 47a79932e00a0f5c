"""EM for a network's tables, with SQUAREM on their square roots, where no leap can make a cell negative."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from conjugo.network.cells import Tables
from conjugo.network.expectation import IncompleteRows
from conjugo.numerics.squarem import Squarem


@dataclass
class FittedTables:
    """One run of EM: where it ended, and the objective before each M step and at the end."""

    tables: Tables
    log_likelihood: float
    trace: list[float]
    converged: bool


class _Step(NamedTuple):
    """From `chances` to `updated`. `move` is the largest change, weighted by its row's share of the data."""

    chances: np.ndarray
    updated: np.ndarray
    log_likelihood: float
    objective: float
    move: float


class Maximisation:
    """Of the likelihood or, with priors, the posterior density."""

    def __init__(self, rows: IncompleteRows, priors: Tables | None, max_iterations: int) -> None:
        self._rows, self._cells, self._most = rows, rows.cells, max_iterations
        self._extra = self._cells.joined(priors) - 1 if priors else np.zeros(self._cells.count)
        self._constant = sum(
            gammaln(one.sum(-1)).sum() - gammaln(one).sum() for one in (priors or {}).values()
        )
        self._firsts = list(self._cells.offsets.values())
        self._lengths = np.diff([*self._firsts, self._cells.count])

    def _step(self, chances: np.ndarray) -> _Step:
        counts, log_likelihood = self._rows.expect(chances)
        counts += self._extra
        updated = self._cells.proportions(counts)
        # The objective is flat to second order at its peak, so the tables must settle. Each row's move
        # is weighted by its share of the data: a row that hardly any case reaches may drift for ever.
        totals = np.repeat(np.maximum(np.add.reduceat(counts, self._firsts), 1), self._lengths)
        move = (np.abs(updated - chances) * self._cells.row_sums(counts) / totals).max()
        objective = log_likelihood + self._constant + xlogy(self._extra, chances).sum()
        return _Step(chances, updated, log_likelihood, float(objective), float(move))

    def _beyond(self, squarem: Squarem, before: _Step, last: _Step) -> np.ndarray:
        """Where to go after two plain steps."""
        reached = [last.updated]

        def attempt(roots: np.ndarray) -> bool:
            step = self._step(self._cells.proportions(roots**2))
            reached.extend([step.updated] if step.objective >= last.objective else [])
            return len(reached) > 1

        squarem.leap(np.sqrt(before.chances), np.sqrt(last.chances), np.sqrt(last.updated), attempt)
        return reached[-1]

    def climb(self, tables: Tables, trace: list[float], tolerance: float) -> FittedTables:
        """EM from some tables. It extends `trace`."""
        step, before, squarem = self._step(self._cells.joined(tables)), None, Squarem()
        while True:
            trace.append(step.objective)
            converged = step.move <= tolerance
            if (converged and len(trace) > 1) or len(trace) > self._most:
                return FittedTables(self._cells.split(step.chances), step.log_likelihood, trace, converged)
            if before is None:
                before, step = step, self._step(step.updated)
            else:
                step = self._step(self._beyond(squarem, before, step))
                before = None
