"""The integral of the latent sampler's density, by bridges between its powers (Meng and Wong 1996).

The ladder runs from the density itself down to the proposal times a standard normal, whose integral is 1. One
bridge would not do, as the variance of the log ratio between the two grows with the number of latents.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import logsumexp

from conjugo.engines.latent.chain import LatentChain
from conjugo.engines.latent.sampling import LatentSampler

_GAP = 1.0  # between rungs, in standard deviations of the log ratio
_BURN_IN, _BATCHES = 10, 5  # iterations on each rung, and batches in each chain
_MOST_RUNGS = 60
_AT_ONCE = 1 << 20  # numbers


def _climbed(sampler: LatentSampler, power: float, length: int) -> np.ndarray:
    """Log ratios of the density to the reference, drawn at this power of the ratio, a row for each chain."""
    proposal, width = sampler.tuning.proposal, sampler.hypers + sampler.latents
    ratios = np.empty((len(sampler.chains), length + _BURN_IN))
    hypers = np.empty((*ratios.shape, sampler.hypers))

    def job(number: int, chain: LatentChain) -> Iterator[None]:
        chain.tune(sampler.tuning, power=power)
        rows = np.empty((min(ratios.shape[1], max(1, _AT_ONCE // width)), width))
        for start in range(0, ratios.shape[1], len(rows)):
            part = ratios[number, start : start + len(rows)]
            yield from chain.fill(rows, part)
            hypers[number, start : start + len(part)] = rows[: len(part), : sampler.hypers]

    sampler.run_jobs([job(*pair) for pair in enumerate(sampler.chains)], "Integrating", ratios.shape[1])
    if proposal is not None:
        ratios -= proposal.log_density(hypers.reshape(-1, sampler.hypers)).reshape(ratios.shape)
    return ratios[:, _BURN_IN:]


def _from_reference(sampler: LatentSampler, shape: tuple[int, ...]) -> np.ndarray:
    """The same at the power 0, where the draws are independent and may have no density."""
    chain, proposal, count = sampler.chains[0], sampler.tuning.proposal, math.prod(shape)
    hypers = np.empty((count, 0)) if proposal is None else proposal.draw(count, sampler.generator)
    ratios, before = np.full(count, -np.inf), chain.point.copy()
    for row in np.flatnonzero(np.isfinite(hypers).all(1)):
        chain.point[:] = np.concatenate([hypers[row], sampler.generator.standard_normal(chain.noises)])
        height = chain.evaluate()
        ratios[row] = height if chain.is_inside else -np.inf
    if proposal is not None:
        ratios[ratios > -np.inf] -= proposal.log_density(hypers[ratios > -np.inf])
    chain.point[:] = before
    chain.evaluate()
    return ratios.reshape(shape)


def _shares(logs: np.ndarray) -> tuple[float, np.ndarray]:
    """The log of the mean of exp(logs), and each batch's own mean over that."""
    total = float(logsumexp(logs) - math.log(logs.size))
    return total, np.exp(logs - total).reshape(len(logs) * _BATCHES, -1).mean(1)


def log_integral(sampler: LatentSampler, length: Callable[[int], int]) -> tuple[float, float]:
    """With its standard error, for a sampler that is warm. Noise counts with its standard normal density.

    `length` gives the iterations of each chain on a rung, from about how many rungs there will be.
    """
    rungs = 1 + math.ceil(_climbed(sampler, 1.0, 10 * _BATCHES).std() / _GAP)
    count = _BATCHES * math.ceil(length(rungs) / _BATCHES)
    power, total, ratios = 1.0, 0.0, _climbed(sampler, 1.0, count)
    errors = np.zeros(len(ratios) * _BATCHES)
    while power > 0:
        gap = min(power, max(_GAP / ratios.std(), 1 / _MOST_RUNGS)) if ratios.std() else power
        power -= gap
        lower = _climbed(sampler, power, count) if power > 0 else _from_reference(sampler, ratios.shape)
        (up, above), (down, below) = _shares(gap / 2 * lower), _shares(-gap / 2 * ratios)
        total, errors, ratios = total + up - down, errors + above - below, lower
    return total, float(errors.std(ddof=1) / math.sqrt(len(errors)))
