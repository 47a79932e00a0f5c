"""The evidence and the normal approximation of a latent Gaussian model, in its whitened coordinates."""

import math

import numpy as np

from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.engines.latent.ladder import log_integral
from conjugo.inference.latent.sampling import LatentFit, Start
from conjugo.inference.options import Options
from conjugo.ir import Array
from conjugo.numerics import cost
from conjugo.reduce import Plan

_CHAINS = 8  # so that the error rests on 40 batches


def log_evidence(plan: Plan, seed: int) -> tuple[float, float] | None:
    """With its standard error. None if the latent sampler does not suit the model."""
    if (fit := LatentFit.warmed_up(plan, Options(seed, chains=_CHAINS, progress=False))) is None:
        return None
    sampler = fit.sampler

    def length(rungs: int) -> int:
        return cost.ladder_iterations(rungs, sampler.draws_apart, sampler.iteration_work) // _CHAINS

    with np.errstate(all="ignore"):
        value, error = log_integral(sampler, length)
    return value + fit.whitened.system.size * HALF_LOG_TWO_PI, error


class NestedNormal:
    """Normal hyperparameters, and normal latents given those, each at its mode."""

    def __init__(self, start: Start) -> None:
        self.start, self.size = start, start.marginal.size
        self.normal = start.modes[0].normal if start.modes else None

    @property
    def log_evidence(self) -> float:
        marginal, normal = self.start.marginal, self.normal
        peak = marginal(np.empty(0)) if normal is None else marginal(normal.centre) + normal.log_volume
        return peak + (self.size + self.start.whitened.system.size) * HALF_LOG_TWO_PI

    def draw(self, count: int, generator: np.random.Generator) -> tuple[Array, Array]:
        """Positions, and their log importance ratios."""
        chain, steps = self.start.marginal.chain, generator.standard_normal((count, self.size))
        positions, ratios = np.empty((count, self.size + chain.latents)), (steps**2).sum(1) / 2
        positions[:, : self.size] = self.normal.place(steps) if self.normal else steps
        for row, position in enumerate(positions):
            chain.point[:] = np.concatenate([position[: self.size], generator.standard_normal(chain.noises)])
            height = chain.evaluate()
            ratios[row] += height if chain.is_inside else -math.inf
            position[self.size :] = chain.latent_values
        return positions, ratios
