"""Bridge sampling with the optimal bridge (Meng and Wong 1996) and its error (Fruehwirth-Schnatter 2004)."""

import math
from collections.abc import Callable

import numpy as np

from conjugo.engines.population import MOST_DIMENSIONS
from conjugo.inference.evidence.proposals import Proposal, fit_mixture, fit_proposal
from conjugo.inference.evidence.target import EvidenceDensity
from conjugo.ir import Array
from conjugo.numerics import cost
from conjugo.numerics.mixture import StudentMixture
from conjugo.numerics.modes import Mode
from conjugo.results.convergence import convergence

AIM = 0.004  # the error at which no more proposals are drawn
_FIRST_PROPOSALS, _LEAST_PROPOSALS, _MOST_PROPOSALS = 8000, 1000, 1 << 20
_BLOCK = 1 << 18  # numbers


def mean_error(series: Array) -> float:
    """The standard error of the mean of values shaped (chain, draw), never less than if independent."""
    independent = float(series.std() / math.sqrt(series.size))
    return float(
        np.fmax(convergence(series[:, :, None] / series.mean()).mcse_mean[0] * series.mean(), independent)
    )


def _logistic(values: Array) -> Array:
    return np.exp(-np.logaddexp(0, -values))


def solve(own: Array, proposed: Array) -> tuple[float, float]:
    """The log constant and its standard error, from log ratios of target to proposal.

    `own` is at the posterior draws, shaped (chain, draw), and `proposed` at independent proposals.
    """
    effective = np.fmin(convergence(own[:, :, None]).ess_bulk[0], own.size)
    odds, log = math.log(effective / len(proposed)), float(np.median(own))
    with np.errstate(all="ignore"):
        for _ in range(200):
            above, below = _logistic(proposed - log + odds), _logistic(log - own - odds)
            step = float(np.log(above.mean() / below.mean())) - odds
            if not math.isfinite(step):
                return log, math.inf
            log += step
            if abs(step) < 1e-7:
                spread = above.std() / math.sqrt(len(above)) / above.mean()
                return log, math.hypot(spread, mean_error(below) / below.mean())
    return log, math.inf


def _proposed_ratios(
    density: Callable[[Array], Array],
    proposal: Proposal | StudentMixture,
    count: int,
    generator: np.random.Generator,
) -> Array:
    block = max(256, _BLOCK // proposal.dimension)
    drawn = (proposal.draw(min(block, count - start), generator) for start in range(0, count, block))
    return np.concatenate([density(points) - logs for points, logs in drawn])


def bridge(
    target: EvidenceDensity,
    density: Callable[[Array], Array],
    draws: Array,
    modes: list[Mode],
    generator: np.random.Generator,
) -> tuple[float, float]:
    """The log integral of `density`, which is `target` on all or part of its range, and its standard error.

    `draws` are shaped (chain, draw, coordinate). The first half of each chain only shapes the proposal, as
    a proposal that has seen a draw overrates it.
    """
    size = target.dimension
    affordable = int(
        np.clip(cost.bridge_proposals(target.operations, size), _LEAST_PROPOSALS, _MOST_PROPOSALS)
    )
    first, second = np.array_split(draws, 2, axis=1)
    first, second = first.reshape(-1, size), second[:, :: 1 + second[:, :, 0].size // (affordable + 1)]
    with np.errstate(all="ignore"):
        worthwhile = target.smooth and 4 * len(first) < affordable
        proposal: Proposal | StudentMixture = fit_proposal(
            first, target.with_gradient.instance().many(first)[1] if worthwhile else None
        )
        if len(modes) > 1 and size <= MOST_DIMENSIONS:
            proposal = max(
                proposal,
                fit_mixture(modes, first, generator),
                key=lambda one: one.log_density(first[::4]).mean(),
            )
        points = second.reshape(-1, size)
        own = (density(points) - proposal.log_density(points)).reshape(second.shape[:2])
        proposed, wanted = np.empty(0), min(_FIRST_PROPOSALS, affordable)
        while True:
            proposed = np.r_[proposed, _proposed_ratios(density, proposal, wanted - len(proposed), generator)]
            log, error = solve(own, proposed)
            if error <= AIM or wanted == affordable:
                return log, error
            wanted = int(min(affordable, wanted * np.clip((error / AIM) ** 2, 2, 16)))
