"""Setting up the latent sampler for a plan, and checking what it drew."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from conjugo.engines import Run
from conjugo.engines.latent.chain import StagedTarget
from conjugo.engines.latent.proposal import Proposal
from conjugo.engines.latent.sampling import LatentSampler, Refit, Settings
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.latent.start import Marginal, first_mode, modes_of
from conjugo.inference.latent.whitened import Whitened
from conjugo.inference.options import Options
from conjugo.inference.runs import sample_of
from conjugo.inference.survey.exploring import Survey
from conjugo.inference.survey.impropriety import improper_ray
from conjugo.inference.survey.rounding import lost_digits
from conjugo.inference.survey.starts import Starts
from conjugo.ir import Array
from conjugo.numerics import cost
from conjugo.numerics.modes import Mode
from conjugo.reduce import Plan
from conjugo.reduce.latent.rule import heavy_tailed_priors
from conjugo.results import Sample

_LEAST_SETTLED = 0.5  # of its prior's scale; a coefficient with a larger sd could have a second mode


def _warmed_up(
    marginal: Marginal, modes: list[Mode], starts: Starts, options: Options, refit: Refit | None = None
) -> LatentSampler | None:
    logs = Coordinates(starts.space.parameters).logs
    proposal = Proposal.over(modes, marginal.values, logs) if modes else None
    settings = Settings(
        options.chains,
        options.warmup,
        options.target_accept,
        options.threads,
        options.progress,
        options.mapper,
    )
    sampler = LatentSampler(marginal.target, proposal, settings, np.random.SeedSequence([options.seed, 0, 6]))
    if not sampler.warm_up(refit):
        return None
    gradient = (marginal.target.weigh or marginal.target.prepare).work
    return (
        sampler if cost.latent_sampler_pays(sampler.draws_apart, sampler.iteration_work, gradient) else None
    )


def _climbed(marginal: Marginal, first: Mode, starts: Starts) -> list[Mode]:
    count = cost.latent_climbs(marginal.target.prepare.work, marginal.size)
    return modes_of(marginal, first, itertools.islice(starts.scattered(), count)) if marginal.size else []


def sampler_of_marginal(survey: Survey, options: Options) -> LatentSampler | None:
    """For a density with no latents left in it."""
    starts = survey.starts
    marginal = Marginal(StagedTarget(survey.target.without_gradient, None, np.empty(0)), starts.generator)
    with np.errstate(all="ignore"):
        if survey.modes:
            modes = [marginal.with_normal_fit(mode) for mode in survey.modes]
        elif marginal(start := starts.from_data(starts.centre)) > -np.inf:
            modes = _climbed(marginal, marginal.climb(start), starts)
        else:
            return None
        return _warmed_up(marginal, modes, starts, options)


def _is_held_by_data(whitened: Whitened, positions: Array) -> bool:
    """Whether the data outweigh the negative curvature of heavy-tailed priors, so that there is one mode."""
    if not (priors := heavy_tailed_priors(whitened.system)):
        return True
    values = whitened.values(positions)
    spreads = (np.subtract(*one.distribution.interval(0.5)[::-1]) / 2 for one in priors)
    return all(
        (values[one.name].std(0) < _LEAST_SETTLED * spread).all()
        for one, spread in zip(priors, spreads, strict=True)
    )


@dataclass(frozen=True, eq=False)
class Start:
    """A model with its surrogate fitted at the first of the hyperparameters' `modes`."""

    whitened: Whitened
    marginal: Marginal
    starts: Starts
    modes: list[Mode]

    @classmethod
    def of(cls, plan: Plan, seed: int) -> "Start | None":
        assert plan.latent is not None
        generator, whitened = np.random.default_rng([seed, 0, 3]), Whitened(plan.reduced, plan.latent)
        marginal, starts = Marginal(whitened.target, generator), Starts(plan.model, whitened.space, generator)
        with np.errstate(all="ignore"):
            hypers = starts.from_data(starts.centre) if marginal.size else np.empty(0)
            first = first_mode(whitened, marginal, hypers, split=bool(plan.latent.split))
            return (
                None if first is None else cls(whitened, marginal, starts, _climbed(marginal, first, starts))
            )


@dataclass(frozen=True, eq=False)
class LatentFit:
    plan: Plan
    options: Options
    whitened: Whitened
    marginal: Marginal
    sampler: LatentSampler

    @classmethod
    def warmed_up(cls, plan: Plan, options: Options) -> "LatentFit | None":
        """None if the latents have no single mode, or are far from normal round it."""
        if (start := Start.of(plan, options.seed)) is None:
            return None
        with np.errstate(all="ignore"):
            sampler = _warmed_up(start.marginal, start.modes, start.starts, options, start.whitened.match)
        if sampler is None or not _is_held_by_data(start.whitened, sampler.last_draws):
            return None
        return cls(plan, options, start.whitened, start.marginal, sampler)

    def sample(self, run: Run) -> Sample:
        positions, space = run.positions.reshape(-1, run.positions.shape[2]), self.whitened.space
        sample = sample_of(run, self.whitened.values(positions), self.options)
        if not space.dimension:
            return sample
        hypers, density = positions[:, : space.dimension].astype(float), self.marginal.values
        findings = improper_ray(self.plan.model, space, density, hypers) + lost_digits(density, hypers)
        return replace(sample, findings=findings)
