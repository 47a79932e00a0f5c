"""Spacing out the draws of chains that move slowly because they update their unknowns in turn."""

import math
from dataclasses import replace

import numpy as np

from conjugo.engines import Run
from conjugo.results.convergence import convergence

_ENOUGH, _AIM = 0.25, 0.5  # effective draws per draw
_LEAST_GAIN = 1.2
_MOST_OPERATIONS = 1e10  # a few seconds
_ITERATION_OPERATIONS = 5000  # what an iteration costs beyond the densities
_MOST_STORED = 2**25
_MOST_JUDGED = 64  # columns of each kind


def _efficiency(run: Run, spacing: int) -> float:
    parts = [part for part in (run.positions, run.held) if part is not None]
    columns = [part[:, spacing - 1 :: spacing, :: 1 + part.shape[2] // _MOST_JUDGED] for part in parts]
    draws = np.concatenate(columns, axis=2)
    found = convergence(draws)
    least = np.fmin.reduce(np.fmin(found.ess_bulk, found.ess_tail), initial=math.inf)
    return float(least / (draws.shape[0] * draws.shape[1]))


def thinned(run: Run, operations: float) -> tuple[Run, int]:
    """As many draws as `run` has, from chains run on until they are nearly independent, and their spacing.

    `operations` is the cost of an iteration. It limits the spacing, so that the clock plays no part.
    """
    (chains, draws, dimension), spacing = run.positions.shape, 1
    if run.held is None or not run.complete or draws < 100:
        return run, 1
    affordable = _MOST_OPERATIONS / (operations + _ITERATION_OPERATIONS)
    widest = int(min(affordable, _MOST_STORED / (dimension + run.held.shape[2] + 16)) / (chains * draws))
    efficiency = 0.0
    # Chains that gain nothing from a wider spacing are in different modes, and more of it would not help.
    while spacing < widest and _LEAST_GAIN * efficiency < (efficiency := _efficiency(run, spacing)) < _ENOUGH:
        wider = min(widest, math.ceil(spacing * min(_AIM / max(efficiency, 1e-9), 20)))
        longer = run.extend((wider - spacing) * draws)
        if not longer.complete:  # after Ctrl-C, the draws so far are whole
            break
        run, spacing = longer, wider
    if spacing == 1 or run.held is None:
        return run, 1
    kept = np.s_[:, spacing - 1 :: spacing]
    stats = {name: values[kept].copy() for name, values in run.stats.items()}
    stats["diverging"] = run.stats["diverging"].reshape(chains, draws, spacing).max(2)
    return replace(
        run, positions=run.positions[kept].copy(), held=run.held[kept].copy(), stats=stats
    ), spacing
