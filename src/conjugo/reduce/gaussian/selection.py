"""Which variables are jointly normal given the others, and why the rest of the normal ones are not."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from conjugo import ir
from conjugo.distributions import Flat, MultivariateNormal, Normal
from conjugo.distributions.processes import GaussianProcess
from conjugo.ir import Expr
from conjugo.model import Factor, Observation, Parameter, Structure
from conjugo.model.structure import Term, linked_sets, variables_of
from conjugo.reduce.gaussian.design import is_normal
from conjugo.reduce.gaussian.linear import LONGEST_CUMSUM, linear_arguments, normalised
from conjugo.reduce.gaussian.recasting import MOST_SDS
from conjugo.reduce.plan import Reduction
from conjugo.reduce.scales import split_scale

_PRIORS = (Normal, MultivariateNormal, GaussianProcess, Flat)
_OBSTACLES = {
    None: "is not linear in it",
    "cumsum": f"is a running sum of more than {LONGEST_CUMSUM:,} elements, too many to factorise",
    "scan": "depends on it through a scan, which is not searched for linear terms",
}


@dataclass(frozen=True)
class GaussianBlock:
    """Normal variables that are linked, parents first, with the observations that they enter."""

    parameters: list[Parameter]
    observations: list[Observation]


def _nonlinear(mean: Expr, names: set[str], structure: Structure) -> tuple[set[str], str]:
    """Variables to give up so that the first node that is not linear becomes so, and what is in the way."""

    def active(expr: Expr) -> bool:
        return not names.isdisjoint(expr.variables)

    for expr in ir.walk([normalised(mean)], stop=lambda expr: not active(expr)):
        if expr.args and active(expr) and linear_arguments(expr, active) is None:
            sides = [names & arg.variables for arg in expr.args]
            if expr.op in ("multiply", "matmul"):  # either factor would do, so the larger one stays
                sizes = [sum(structure.parameters[name].symbol.size for name in side) for side in sides]
                return sides[sizes.index(min(sizes))], _OBSTACLES[None]
            given_up = sides[1] if expr.op == "divide" else names & expr.variables
            return given_up, _OBSTACLES.get(expr.op, _OBSTACLES[None])
    return set(), ""


def _objections(term: Term, names: set[str], structure: Structure) -> Iterator[tuple[set[str], str]]:
    """Sets of variables that this term rules out, each with the reason."""
    used = names & variables_of(term)
    if not used:
        return
    if isinstance(term, Factor):
        yield used, f"it enters the added term {term.name}"
    elif isinstance(term, Parameter) and term.name not in names:
        yield used, f"it enters the prior of {term.name}, which is not integrated out"
    elif isinstance(term, Observation) and type(term.distribution) is MultivariateNormal:
        yield (
            used,
            f"it enters the MultivariateNormal {term.name}; whole rows, with a known covariance or one "
            "unknown times it, would allow it",
        )
    elif isinstance(term, Observation) and not is_normal(term):
        kind = term.distribution.family if term.censored is None else f"censored {term.distribution.family}"
        yield (
            used,
            f"it enters the {kind} {term.name}, and only an uncensored Normal integrates it out",
        )
    else:
        mean, scale = term.distribution.terms.values()
        yield (
            names & scale.variables,
            f"it enters the spread of {term.name} as well as or instead of its mean",
        )
        bent, obstacle = _nonlinear(mean, names, structure)
        yield bent, f"the mean of {term.name} {obstacle}"
        if isinstance(term, Observation) and split_scale(scale) is None:
            yield (
                used,
                f"the sd of {term.name} has unknowns that vary by row; up to {MOST_SDS} sds times data "
                "would allow it",
            )


def is_candidate(parameter: Parameter, work: Reduction) -> bool:
    normal = type(parameter.distribution) in _PRIORS
    return normal and not parameter.ordered and parameter.name not in work.keep


def _candidates(work: Reduction, reasons: dict[str, str]) -> set[str]:
    structure = work.structure
    names = {name for name, parameter in structure.parameters.items() if is_candidate(parameter, work)}
    terms = structure.terms
    positions = {term: position for position, term in enumerate(terms)}
    waiting = list(range(len(terms)))  # a heap, so that the first term with an objection gives the reason
    while waiting:
        term = terms[heapq.heappop(waiting)]
        objections = (pair for pair in _objections(term, names, structure) if pair[0])
        given_up, reason = next(objections, (set(), ""))
        names -= given_up
        reasons |= dict.fromkeys(given_up, reason)
        for affected in {
            one for name in given_up for one in [structure.parameters[name], *structure.children(name)]
        }:
            heapq.heappush(waiting, positions[affected])
    return names


def find_blocks(work: Reduction) -> tuple[list[GaussianBlock], dict[str, str]]:
    """The blocks, and why each other normal variable is in none."""
    reasons: dict[str, str] = {}
    structure, names = work.structure, _candidates(work, reasons)
    priors = (variables_of(one) | {name} for name, one in structure.parameters.items())
    leaders = linked_sets(names & read for read in chain(priors, map(variables_of, structure.observations)))
    blocks: dict[str, GaussianBlock] = defaultdict(lambda: GaussianBlock([], []))
    for name, parameter in structure.parameters.items():
        if name in names:
            blocks[leaders[name]].parameters.append(parameter)
    for observation in structure.observations:
        if members := names & variables_of(observation):
            blocks[leaders[members.pop()]].observations.append(observation)
    return list(blocks.values()), reasons
