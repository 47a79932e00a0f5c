"""Which model to integrate, and by which method."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.inference.discrete import has_many_values
from conjugo.inference.evidence.quadrature import by_quadrature
from conjugo.inference.evidence.requirements import check_normalised, weighting_problems
from conjugo.inference.evidence.result import METHOD_NAMES, Evidence
from conjugo.inference.evidence.sampling import by_bridge, fresh, has_draws_of
from conjugo.inference.evidence.target import EvidenceDensity
from conjugo.inference.options import entropy_of
from conjugo.inference.survey.exploring import has_few_unknowns, suited_to_curves
from conjugo.inference.survey.search import unfinished_search
from conjugo.model.partitioned import has_absent_rows, require_rows
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.geometry import Geometry, geometry_of
from conjugo.results import Posterior

_STREAM = 5  # a fit with the same seed must not share its random numbers
_MOST_OPERATIONS = 2e5  # in one evaluation; quadrature in two dimensions takes some 30,000 of them


def _plans(own: Plan, geometry: Geometry, latent: bool) -> Iterator[Plan]:
    """The most reduced model first. Keeping the continuous parameters may let the others be summed out."""
    model = own.compact if has_absent_rows(own.model) else own.model
    if not own.reduced.parameters:
        yield own
    else:
        thorough = not (geometry.curves and has_few_unknowns(model))
        plan = suited_to_curves(
            make_plan(model, thorough=thorough, compact=own.compact, latent=latent), geometry
        )
        # A plan in new coordinates has variables of its own, for which only the fit's plan has draws.
        moved = any(not step.removes for step in own.steps)
        yield own if moved and plan.sampled == own.sampled else plan
    continuous = [name for name, parameter in model.parameters.items() if not is_whole(parameter)]
    yield make_plan(model, keep=continuous, thorough=True, compact=own.compact)


def _plan_for(own: Plan, geometry: Geometry, method: str, latent: bool = True) -> Plan:
    tried = []
    for plan in _plans(own, geometry, latent):
        left = plan.reduced.parameters.values()
        if not any(map(is_whole, left)) and (left or method in ("auto", "exact")):
            return plan
        tried.append(plan)
    return tried[0]


def _check_discrete(plan: Plan, method: str) -> None:
    """A count can be bridged as a density with steps. Labels cannot, and may hide renumberings."""
    for parameter in filter(is_whole, plan.reduced.parameters.values()):
        if method in ("quadrature", "laplace") or not has_many_values(parameter):
            reason = plan.reasons.get(parameter.name, "it is not summed out")
            by = "" if method == "auto" else f" by {METHOD_NAMES[method]}"
            raise ConjugoError(
                f"The evidence is not available{by} while the discrete unknown {parameter.name} has to be "
                f"sampled: {reason}. Write the model with cj.Mixture or cj.HiddenMarkov, or compare by "
                "fit.loo()."
            )


def _by_laplace(plan: Plan) -> Evidence:
    from conjugo.inference.laplace import laplace_log_evidence

    problem = (
        "Laplace's method treats the posterior as one normal peak, and cannot tell how wrong that is. Other "
        "modes, such as a mixture's renumberings, are left out. Omit method for a result with an error."
    )
    return Evidence(laplace_log_evidence(plan), math.nan, "laplace", [problem])


def _by_ladder(plan: Plan, generator: np.random.Generator) -> Evidence | None:
    from conjugo.inference.latent.approximation import log_evidence
    from conjugo.native import one_blas_thread

    with one_blas_thread():
        found = log_evidence(plan, int(generator.integers(2**53)))
    return found and Evidence(*found, "bridge")


def _suits_quadrature(target: EvidenceDensity) -> bool:
    """Nested rules in two dimensions cannot follow jumps, or many peaks."""
    if not target.smooth or target.dimension != 2:
        return target.smooth and target.dimension == 1
    rough = target.geometry.discontinuous or (target.geometry.curves and len(target.search.regions) > 1)
    return not rough and target.operations <= _MOST_OPERATIONS


def _integrate(posterior: Posterior, method: str, generator: np.random.Generator) -> Evidence:
    geometry = geometry_of(posterior.model)
    plan = _plan_for(posterior.plan, geometry, method)
    names = ", ".join(plan.sampled)
    if not plan.reduced.parameters:
        return Evidence(float(plan.reduced.log_joint.value), 0.0, "exact")
    if method == "exact":
        raise ConjugoError(
            f"The evidence has no closed form, as no rule integrates out {names}. Omit method."
        )
    _check_discrete(plan, method)
    if method == "laplace":
        return _by_laplace(plan)
    if plan.latent is not None and method != "quadrature":
        if (laddered := _by_ladder(plan, generator)) is not None:
            return laddered
        plan = _plan_for(posterior.plan, geometry, method, latent=False)
    target = EvidenceDensity(plan, geometry, generator)
    if method == "quadrature" and target.dimension > 2:
        raise ConjugoError(
            f"Quadrature needs at most two unknown numbers, but {target.dimension} remain, in {names}. "
            "Use method='bridge'."
        )
    if not target.dimension:  # such as a simplex of one element
        return Evidence(float(target(np.empty((1, 0)))[0]), 0.0, "exact")
    if method == "bridge" or (method == "auto" and not _suits_quadrature(target)):
        found = by_bridge(posterior, plan, target, generator)
    else:
        # So short a run is never repaired, and so keeps the plan's coordinates.
        source = posterior if has_draws_of(posterior, plan) else fresh(plan, generator, 100)
        draws = target.points(source.values(plan.reduced.parameters), source.sample.count, generator)
        found = by_quadrature(target, draws)
    if not target.search.unfinished:
        return found
    problem = unfinished_search(target.search, geometry).text
    return replace(found, error=math.inf, problems=[*found.problems, problem])


def evidence(posterior: Posterior, method: str = "auto", seed: int | None = None) -> Evidence:
    """The log marginal likelihood. It belongs to the model, however that was fitted."""
    if method not in (methods := ("auto", *METHOD_NAMES)):
        raise unknown_name("evidence method", method, methods)
    entropy = posterior.sample.entropy if seed is None else entropy_of(seed)
    if has_absent_rows(posterior.plan.compact):
        require_rows(posterior.model, "With no summary, the evidence")
    check_normalised(posterior.model)
    problems = weighting_problems(posterior.model)
    if posterior.sample.holds_estimates:
        problems.append(
            "The hyperparameters are held at values chosen to suit these data, so this overstates the "
            "model's evidence. Use m.fit().evidence()."
        )
    if has_absent_rows(posterior.model):  # the summary has the same evidence
        posterior = copy(posterior)
        posterior.model = posterior.plan.compact
    found = _integrate(posterior, method, np.random.default_rng([entropy, _STREAM]))
    if not math.isfinite(found.log):
        raise ConjugoError(
            f"The log evidence came out as {found.log}. Check that the priors allow values that could give "
            "these data, and that no response lies where its density is infinite."
        )
    return replace(found, problems=[*found.problems, *problems])
