"""The evidence from posterior draws, and whether those draws deserve trust."""

import math

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.inference.evidence.bridge import bridge
from conjugo.inference.evidence.relabelling import Region, one_numbering
from conjugo.inference.evidence.result import Evidence
from conjugo.inference.evidence.target import EvidenceDensity
from conjugo.inference.fitting import fit_plan
from conjugo.inference.options import Options
from conjugo.inference.survey.rivals import unreached, unvisited_mode
from conjugo.ir import Array
from conjugo.numerics import cost
from conjugo.reduce import Plan
from conjugo.results import Diagnostics, Posterior
from conjugo.results.convergence import convergence
from conjugo.results.diagnostics import diagnose
from conjugo.results.findings import Kind

_LEAST_DRAWS = 20  # in a chain
_WANTED = 0.01  # above this error, more posterior draws are made if they are affordable
_MEASURABLE = 0.2  # a larger error rests on so few draws that it may itself be far out
_APART = 1.05  # the R-hat past which no error is stated
_MOST_NUMBERS = 1 << 24


def has_draws_of(posterior: Posterior, plan: Plan) -> bool:
    """Whether a fit holds draws of what another plan leaves. A rewrite may have named new variables."""
    known = posterior.model.parameters
    enough = posterior.sample.length >= _LEAST_DRAWS
    return enough and (
        plan is posterior.plan
        or all(
            name in known and known[name].shape == one.shape and plan.step_of(name) is None
            for name, one in plan.reduced.parameters.items()
        )
    )


def fresh(plan: Plan, generator: np.random.Generator, draws: int = 1000) -> Posterior:
    """Draws of what a plan leaves. The fit may find that another plan samples better, and return that."""
    options = Options(int(generator.integers(2**53)), draws, progress=False, target_accept=0.9)
    posterior = fit_plan(plan, options)
    if not posterior.sample.complete:
        raise KeyboardInterrupt  # the sampler caught it, to keep the draws
    return posterior


def _draws(
    target: EvidenceDensity, values: dict[str, Array], chains: int, generator: np.random.Generator
) -> Array:
    points = target.points(values, len(next(iter(values.values()))), generator)
    draws = points.reshape(chains, -1, target.dimension)
    with np.errstate(invalid="ignore"):
        moving = np.ptp(draws[:, : draws.shape[1] // 3], axis=(0, 1)) > 0
    if not (usable := moving & np.isfinite(points).all(axis=0)).all():
        raise ConjugoError(
            f"The evidence cannot be estimated: the draws of {target.names[usable.argmin()]} do not move, or "
            "reach the very edge of its range. See fit.diagnostics, and give it a prior that avoids extremes."
        )
    return draws


def _verdict(
    posterior: Posterior, target: EvidenceDensity, draws: Array, region: Region | None
) -> Diagnostics:
    """Chains that differ only in how they number the components are judged after renumbering."""
    if region is None or posterior.diagnostics.ok:
        return posterior.diagnostics
    sample = posterior.sample
    found = diagnose(target.names, draws, convergence(draws), stats={}, max_depth=None, complete=True)
    diverged = [one for one in posterior.diagnostics.findings if one.kind is Kind.DIVERGENCES]
    return Diagnostics.of([*diverged, *found.findings, *sample.findings], found.max_rhat, found.min_ess)


def _estimate(
    posterior: Posterior, target: EvidenceDensity, generator: np.random.Generator
) -> tuple[Evidence, bool]:
    """The estimate, and whether the draws were sound, so that more of them would improve it."""
    if not has_draws_of(posterior, target.plan):
        target = EvidenceDensity(posterior.plan, target.geometry, generator)
    values, chains = posterior.values(target.structure.parameters), posterior.sample.chains
    region = one_numbering(posterior.model, target.structure, values, chains) if target.smooth else None
    draws = _draws(target, *((dict(region.values), region.chains) if region else (values, chains)), generator)

    def density(points: Array) -> Array:
        inside = True if region is None else region.contains(target.space.constrain(points))
        return np.where(inside, target(points), -np.inf)

    modes = [mode for mode in target.search.reliable if density(mode.position[None])[0] > -np.inf]
    log, error = bridge(target, density, draws, target.search.regions, generator)
    if region is not None:
        log, error = log + region.log_factor, math.hypot(error, region.error)
    verdict, rows = _verdict(posterior, target, draws, region), draws.reshape(-1, target.dimension)
    problems = [f"The draws failed their diagnostics. {problem}" for problem in verdict.problems[:1]]
    problems += verdict.problems[1:]
    # Draws from a fitted mixture started in every mode, and weighed each better than Laplace's method does.
    weighed = posterior.sample.method == "mixture"
    flags = unreached(target, [] if weighed else modes, rows)[: target.space.dimension]
    missed = unvisited_mode(target.space, flags, posterior.model.parameters)
    problems += [f"{finding.text} Its mass is left out." for finding in missed]
    if error > _MEASURABLE:
        problems.append(
            f"The posterior, in {target.dimension:,} dimensions, is too far from normal for bridge "
            "sampling with so few draws. Fit with many more, or compare the models by fit.loo()."
        )
    measured = not missed and error <= _MEASURABLE and (verdict.ok or verdict.max_rhat <= _APART)
    estimate = Evidence(float(log), float(error) if measured else math.inf, "bridge", problems)
    return estimate, verdict.ok and not missed


def _affordable_draws(posterior: Posterior, target: EvidenceDensity) -> int:
    """How many draws a chain can make afresh in a few seconds."""
    steps = float(np.mean(posterior.sample.stats.get("n_steps", 15))) * posterior.sample.spacing
    affordable = cost.fresh_draws(target.operations, target.dimension, steps)
    return int(min(affordable, _MOST_NUMBERS / target.dimension, 40_000) / 4)


def by_bridge(
    posterior: Posterior, plan: Plan, target: EvidenceDensity, generator: np.random.Generator
) -> Evidence:
    sample = posterior.sample
    if not sample.complete:
        raise ConjugoError(
            "The evidence of this model rests on posterior draws, and the sampling was cut short. Fit again "
            "and let it finish."
        )
    if posterior.plan.sampled and sample.length < _LEAST_DRAWS:
        raise ConjugoError(
            f"The evidence of this model rests on posterior draws, and {sample.length} in a chain are too "
            "few. Fit again with m.fit(draws=1000)."
        )
    smaller = set(plan.sampled) < set(posterior.plan.sampled)
    unprobed = sample.approximate or (
        sample.method == "gibbs" and target.smooth and not target.geometry.regular
    )
    trusted = posterior.diagnostics.ok and not unprobed
    if trusted and plan.sampled == posterior.plan.sampled and not has_draws_of(posterior, plan):
        plan = posterior.plan  # a repair found that other coordinates sample better
        target = EvidenceDensity(plan, target.geometry, generator)
    if unprobed or not has_draws_of(posterior, plan) or (smaller and not posterior.diagnostics.ok):
        posterior = fresh(plan, generator)
    (found, sound), more = _estimate(posterior, target, generator), _affordable_draws(posterior, target)
    affordable = posterior.sample.method != "mixture"  # whose cost is mostly in its search and warm-up
    if found.error > _WANTED and sound and affordable and 4 * more >= 2 * posterior.sample.count:
        longer, _ = _estimate(fresh(plan, generator, more), target, generator)
        return longer if longer.error < found.error or longer.problems else found
    return found
