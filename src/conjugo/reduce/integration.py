"""The choices among the ways to integrate out normal and conjugate unknowns."""

from conjugo.reduce.conjugate import integrate_conjugate, remove_replicates
from conjugo.reduce.gaussian.rule import integrate_gaussian, integrate_recast
from conjugo.reduce.gaussian.selection import find_blocks, is_candidate
from conjugo.reduce.latent.rule import apply_marginal, latent_route, long_vectors, marginalised
from conjugo.reduce.plan import Reduction

_MOST_LEFT = 60  # numbers; more are for the conjugate table, which may remove them all


def _unknowns(work: Reduction) -> int:
    return sum(parameter.symbol.size for parameter in work.structure.parameters.values())


def _leave_to_latent_sampler(work: Reduction) -> None:
    if work.may_leave_latents and long_vectors(work) and (route := latent_route(work)):
        work.latent = route
        rule = f"latent Gaussian: one of {route.system.size:,} numbers that move together, by a sparse factor"
        work.reasons = {name: why for name, why in work.reasons.items() if name not in route.system.values}
        work.apply(work.structure, [], dict.fromkeys(route.system.values, rule))


def _solved_group_by_group(work: Reduction) -> bool:
    """Whether the table removed every unknown, as it does if each group has a rate, or a mean and a variance.

    A sparse factor would take the means alone, or leave everything to its sampler.
    """
    parameters = work.structure.parameters.values()
    means = [one for one in parameters if is_candidate(one, work)]
    others = [one for one in parameters if not is_candidate(one, work)]
    if not others or not all(one.symbol.size > 1 and not one.distribution.variables for one in others):
        return False
    if not all(one.distribution.flat or one.distribution.variables for one in means):
        return False
    if len({one.shape for one in parameters}) > 1:
        return False
    trial = work.branch()
    integrate_conjugate(trial)
    if not trial.structure.parameters:
        work.adopt(trial)
    return not trial.structure.parameters


def integrate_normal(work: Reduction) -> None:
    """By dense algebra, which gives closed forms, unless that would take only a part of a sparse system."""
    if long_vectors(work) and work.structure.observations:
        remove_replicates(work)  # which would enlarge the system, or if discrete, rule it out
    if (vectors := long_vectors(work)) and _solved_group_by_group(work):
        return
    dense = {one.name for block in find_blocks(work)[0] for one in block.parameters} if vectors else set()
    if vectors - dense:
        solved = marginalised(work)
        if (
            solved
            and solved.system.values.keys() & (vectors - dense)
            and _unknowns(work) - solved.system.size <= _MOST_LEFT
        ):
            apply_marginal(work, solved)
        else:
            _leave_to_latent_sampler(work)
    if work.latent is None:
        integrate_gaussian(work)
    if vectors <= dense:
        _leave_to_latent_sampler(work)


def integrate_rest(work: Reduction) -> None:
    """By the conjugate table, unless recasting responses as a linear-Gaussian block first removes more."""
    other = work.branch()
    integrate_conjugate(work)
    if not any(is_candidate(parameter, work) for parameter in work.structure.parameters.values()):
        return
    before = len(other.steps)
    integrate_recast(other)
    if len(other.steps) > before:
        integrate_conjugate(other)
        if _unknowns(other) < _unknowns(work):
            work.adopt(other)
    else:
        work.reasons |= other.reasons
