"""The normal approximation at the posterior mode, in unconstrained coordinates, and a check on it."""

import math
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.errors import ConjugoError, listed
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.search import Maximum, Objective, find_maximum, joint_objective
from conjugo.inference.options import Options
from conjugo.ir import Array
from conjugo.model.partitioned import has_absent_rows
from conjugo.numerics.importance import PARETO_LIMIT, normalised, pareto_k
from conjugo.numerics.optimiser import Optimum
from conjugo.numerics.scans import OFFSETS
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.discrete.positions import as_written
from conjugo.reduce.geometry import geometry_of, is_mixture
from conjugo.reduce.latent.rule import latent_route
from conjugo.reduce.plan import Reduction
from conjugo.results import Sample
from conjugo.results.findings import Finding, Kind

if TYPE_CHECKING:
    from conjugo.inference.latent.approximation import NestedNormal

_LEAST_CHECKED = 4000  # draws
_MOST_SCANNED = 50  # axes
_MOST_SHIFT, _MOST_STRETCH = 0.5, 1.5  # of a coordinate's mean, in sds, and of its sd
_APART, _MOST_ELSEWHERE = 4.0, 0.05  # in sds, and as a share of the mass


def _mode(plan: Plan, seed: int) -> tuple[Objective, Maximum]:
    """Of the reduced model's density in unconstrained coordinates, Jacobian included."""
    reduced = plan.reduced
    if whole := [name for name, parameter in reduced.parameters.items() if is_whole(parameter)]:
        raise ConjugoError(
            f'{as_written(whole[0])} is discrete, so it has no normal approximation. Use sampler="auto".'
        )
    space = geometry_of(plan.model).epochs.centred(Coordinates(reduced.parameters.values()))
    objective = joint_objective(reduced, space, jacobian=True)
    mode = find_maximum(plan.model, objective, seed=seed)
    if not mode.has_normal_fit or mode.sharp.any():
        odd = (mode.ray != 0) | mode.spread.flat.any(0) | mode.sharp
        names = [name for name in plan.model.parameters if odd[space.of([name])].any()] or plan.sampled
        cause = "on a thin ridge" if plan.model.surely_proper else "with an improper posterior"
        raise ConjugoError(
            f"There is no normal approximation: the density has no smooth peak in {listed(names)} whose "
            f'curvature could be measured. That is usual in a hierarchy, or {cause}. Use sampler="auto".'
        )
    return objective, mode


def _nested_normal(plan: Plan) -> "NestedNormal | None":
    """A hierarchy has no joint mode, so its latents are approximated given its hyperparameters."""
    from conjugo.inference.latent.approximation import NestedNormal
    from conjugo.inference.latent.sampling import Start

    if has_absent_rows(plan.reduced):
        return None
    route = plan.latent or latent_route(Reduction(plan.reduced, thorough=True))
    if route is None or route.split or len(route.system.values) == len(plan.reduced.parameters):
        return None
    start = Start.of(replace(plan, latent=route), 0)
    return None if start is None else NestedNormal(start)


def laplace_log_evidence(plan: Plan) -> float:
    """The log integral of the reduced model's density, by Laplace's method at its highest mode.

    It is the evidence only if every term is normalised, which the caller must check.
    """
    moved = any(not step.removes for step in plan.steps)  # for NUTS, which hides the latents
    if nested := _nested_normal(
        make_plan(plan.model, compact=plan.compact, thorough=True) if moved else plan
    ):
        return nested.log_evidence
    _, optimum = _mode(plan, seed=0)
    return optimum.value + optimum.spread.log_volume + len(optimum.position) * HALF_LOG_TWO_PI


def importance_draws(objective: Objective, optimum: Optimum, count: int, seed: int) -> tuple[Array, Array]:
    """Steps from the optimum under its normal fit, with their log importance ratios."""
    steps, squares = optimum.spread.draw(count, np.random.default_rng(seed))
    log_ratios = objective.values(optimum.position + steps) + squares / 2
    return steps, np.where(np.isfinite(log_ratios), log_ratios, -np.inf)


def _is_displaced(steps: Array, log_ratios: Array, sd: Array) -> bool:
    """Whether reweighting moves some mean or sd far. Tail indices miss an approximation that is too wide."""
    weights = normalised(log_ratios)
    shift = weights @ steps
    stretch = np.sqrt(np.maximum(weights @ steps**2 - shift**2, 0)) / sd
    return bool(
        (np.abs(shift) > _MOST_SHIFT * sd).any()
        or (np.abs(np.log(stretch + 1e-300)) > math.log(_MOST_STRETCH)).any()
    )


def _misfits_an_axis(objective: Objective, optimum: Optimum) -> bool:
    """The same test by the trapezoid rule along each axis, far into the tails that no normal draw visits."""
    log_widths = np.log(np.gradient(OFFSETS))
    for axis in islice(optimum.spread.axes(), _MOST_SCANNED):
        with np.errstate(all="ignore"):
            heights = objective.values(optimum.position + np.outer(OFFSETS, axis))
        log_masses = np.where(np.isfinite(heights), heights + log_widths, -np.inf)
        if _is_displaced(OFFSETS[:, None], log_masses, np.ones(1)):
            return True
    return False


def _has_other_modes(plan: Plan, optimum: Maximum) -> bool:
    """No draw from the approximation would show them. A mixture's renumberings, of equal height, are one."""
    modes = optimum.modes
    if optimum.unfinished or not modes:
        return bool(optimum.unfinished)
    mixture = is_mixture(plan.model)
    renumbered = [mixture and math.isclose(one.height, optimum.value, abs_tol=1e-3) for one in modes]
    apart = [(np.abs(one.position - optimum.position) > _APART * optimum.spread.sd).any() for one in modes]
    masses = normalised(np.array([one.log_mass for one in modes]))
    return bool(masses[np.array(apart) & ~np.array(renumbered)].sum() > _MOST_ELSEWHERE)


def laplace_sample(plan: Plan, options: Options) -> Sample:
    """Independent draws from the approximation, which is reported as a problem if it is poor."""
    count, nested = options.chains * options.draws, _nested_normal(plan)
    if nested is not None:
        positions, log_ratios = nested.draw(max(count, _LEAST_CHECKED), np.random.default_rng(options.seed))
        values, steps = nested.start.whitened.values(positions[:count]), positions - positions.mean(0)
        sd = steps.std(0)
    else:
        objective, optimum = _mode(plan, 0)
        steps, log_ratios = importance_draws(objective, optimum, max(count, _LEAST_CHECKED), options.seed)
        values, sd = objective.space.constrain(optimum.position + steps[:count]), optimum.spread.sd
    shape = pareto_k(log_ratios)
    problems = []
    if not shape <= PARETO_LIMIT:
        problems.append(f"its Pareto k is {shape:.2f}, above {PARETO_LIMIT}")
    elif _is_displaced(steps, log_ratios, sd):
        problems.append("reweighting its draws by the true density moves them a long way")
    elif nested is None and _misfits_an_axis(objective, optimum):
        problems.append("along one of its axes the true density has a very different mean or sd")
    if nested is None and _has_other_modes(plan, optimum):
        problems.append("it covers one mode, and others may hold much of the mass")
    size = f"Pareto k is {shape:.2f}" if shape > -math.inf else "it is exact, so Pareto k is not needed"
    return Sample(
        options.chains,
        options.draws,
        options.seed,
        "laplace",
        values,
        notes=(f"The draws come from a normal approximation at the mode; {size}.",),
        findings=tuple(
            Finding(Kind.APPROXIMATION, f'The normal approximation is poor: {why}. Use sampler="auto".')
            for why in problems
        ),
    )
