"""The choice between two ways to integrate what the plain linear-Gaussian rule has left."""

from copy import copy

from conjugo.reduce.conjugate import integrate_conjugate
from conjugo.reduce.gaussian import integrate_recast
from conjugo.reduce.gaussian.selection import is_candidate
from conjugo.reduce.plan import Reduction


def _unknowns(work: Reduction) -> int:
    return sum(parameter.symbol.size for parameter in work.structure.parameters.values())


def integrate_rest(work: Reduction) -> None:
    """By the conjugate table, unless recasting responses as a linear-Gaussian block first removes more."""
    other = copy(work)
    other.steps, other.rules, other.reasons = list(work.steps), dict(work.rules), dict(work.reasons)
    integrate_conjugate(work)
    if not any(is_candidate(parameter, work) for parameter in work.structure.parameters.values()):
        return
    before = len(other.steps)
    integrate_recast(other)
    if len(other.steps) > before:
        integrate_conjugate(other)
        if _unknowns(other) < _unknowns(work):
            work.structure, work.steps = other.structure, other.steps
            work.rules, work.reasons = other.rules, other.reasons
    else:
        work.reasons |= other.reasons
