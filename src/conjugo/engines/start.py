"""Where a chain begins: a finite point, a climb from it, and a normal approximation if one fits."""

from collections.abc import Iterator

import numpy as np

from conjugo.engines.chain import Chain
from conjugo.engines.kernels import layout as at
from conjugo.engines.metric import DenseMetric, Metric, dense, diagonal
from conjugo.numerics.density import LARGEST_DENSE
from conjugo.numerics.normal import NormalFit, Probe, as_proposal, fit_normal, probe
from conjugo.numerics.targets import StartError

ALWAYS_DENSE = 32  # up to here a dense step costs little more than a diagonal one
NEARLY_NORMAL = 0.1  # mean squared miss of a whitened gradient, where each has variance 1
_RETRY_WIDTHS = (2.0, 0.5, 0.01, 10.0, 1e-4, 100.0, 1e-8, 1e4, 1e6, 1e9)


def _candidates(chain: Chain, guess: np.ndarray) -> Iterator[np.ndarray]:
    yield np.zeros(chain.dimension)
    for _ in range(5):
        for width in _RETRY_WIDTHS:
            offset = chain.generator.uniform(-width, width, chain.dimension)
            yield from (guess + offset, offset, np.abs(offset), np.sort(offset))


def find_starts(chains: list[Chain], guesses: np.ndarray | None) -> None:
    """Put each chain at a point with a finite density and gradient; one that finds none borrows one."""
    if guesses is None:
        guesses = np.array([chain.generator.uniform(-2, 2, chain.dimension) for chain in chains])
    found = [
        chain.move_to(guess) or any(map(chain.move_to, _candidates(chain, guess)))
        for chain, guess in zip(chains, guesses, strict=True)
    ]
    lenders = [chain for chain, placed in zip(chains, found, strict=True) if placed]
    for chain, guess, placed in zip(chains, guesses, found, strict=True):
        if not (placed or any(chain.move_to(lender.position) for lender in lenders)):
            raise StartError(guess)


def approach(chain: Chain) -> bool:
    """Move the chain near its typical set and give it a first metric. True if the target is nearly normal."""
    size, density = chain.dimension, chain.density
    first = density.climb(chain.position, chain.random, iterations=1)
    # Only the Hessian needs the mode itself; a larger target needs just the level of its typical set.
    stall = 1e-3 if size <= LARGEST_DENSE else 0.02 * size
    climb = density.climb(first.position, chain.random, scale=first.scale, iterations=1000, stall=stall)
    simple = dense if size <= ALWAYS_DENSE else diagonal
    if climb.spike:  # even its best point may be on the way down
        chain.use_metric(simple(first.scale))
        return False
    chain.move_to(climb.typical_position)
    chain.use_metric(simple(climb.typical_scale))
    if size > LARGEST_DENSE or (fit := fit_normal(density, climb.position, climb.scale)) is None:
        return False
    found, metric = probe(density, fit, chain.generator), DenseMetric(fit.root, fit.inverse)
    if (
        found.misfit < NEARLY_NORMAL
        and chain.settings.independent
        and propose_independently(chain, fit, found)
    ):
        return True
    if found.misfit < 5 * NEARLY_NORMAL:
        chain.move_to(fit.place(found.whitened[0]))
        chain.use_metric(_cheapest(metric))
    elif size <= ALWAYS_DENSE and found.misfit < 1e3:
        chain.move_to(fit.centre)
        chain.use_metric(metric)
    return bool(found.misfit < NEARLY_NORMAL)


def propose_independently(chain: Chain, fit: NormalFit, found: Probe) -> bool:
    """Make a normal fit the chain's proposal, if it is close enough. A draw then costs one evaluation."""
    proposal = as_proposal(chain.density, fit, found)
    if proposal is None or not chain.move_to(proposal.centre):
        return False
    chain.use_metric(DenseMetric(fit.root, fit.inverse))
    chain.real[at.CURRENT + at.POSITION + 2 * chain.dimension :][: chain.dimension] = proposal.centre
    chain.real[at.START_ENERGY] = -chain.real[at.CURRENT + at.LOG_DENSITY]
    chain.count[at.METHOD] = at.INDEPENDENT
    return True


def _cheapest(metric: DenseMetric) -> Metric:
    """A diagonal in place of a large dense metric that has no correlation worth removing."""
    if len(metric.matrix) <= ALWAYS_DENSE:
        return metric
    scale = np.linalg.norm(metric.matrix, axis=1)
    lengths = np.linalg.svd(metric.matrix / scale[:, None], compute_uv=False)
    # A diagonal needs about this ratio more steps; a dense step costs about dimension / 25 diagonal ones.
    return diagonal(scale) if lengths[0] / lengths[-1] < 2 + len(scale) / 25 else metric
