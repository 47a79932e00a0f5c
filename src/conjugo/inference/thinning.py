"""Long runs cut down to the number of draws that was asked for."""

import math
from dataclasses import replace

import numpy as np

from conjugo.engines import Run
from conjugo.results.convergence import convergence

_MOST_JUDGED = 64  # columns of each kind


def thinned(run: Run, draws: int) -> Run:
    """`draws` evenly spaced draws. One counts as diverging if any iteration since the last did."""
    chains, length, _ = run.positions.shape
    if (spacing := length // draws) <= 1:
        return run
    kept = np.s_[:, spacing - 1 :: spacing]
    stats = {name: values[kept].copy() for name, values in run.stats.items()}
    stats["diverging"] = run.stats["diverging"].reshape(chains, draws, spacing).max(2)
    held = None if run.held is None else run.held[kept].copy()
    return replace(run, positions=run.positions[kept].copy(), held=held, stats=stats)


def effective_draws(run: Run) -> float:
    """The smallest ESS among a spread of the run's coordinates and discrete values."""
    parts = [part for part in (run.positions, run.held) if part is not None]
    found = convergence(
        np.concatenate([part[:, :, :: 1 + part.shape[2] // _MOST_JUDGED] for part in parts], 2)
    )
    return float(np.fmin.reduce(np.fmin(found.ess_bulk, found.ess_tail), initial=math.inf))
