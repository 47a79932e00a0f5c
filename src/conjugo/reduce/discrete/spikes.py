"""Spike-and-slab priors, rewritten in variables that have no spike for a sampler to miss or stick in."""

from itertools import count

import numpy as np

from conjugo import ir
from conjugo.distributions import Categorical, Distribution, Mixture, Normal, PointMass
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure
from conjugo.reduce.discrete.elimination import is_whole, replaced
from conjugo.reduce.discrete.positions import index_values, values_of
from conjugo.reduce.plan import Reduction, Substitution

_NARROW = 30  # the ratio of widths from which one step size cannot serve both


def has_points(parameter: Parameter) -> bool:
    """A mixture of whole numbers can be summed or sampled as it stands."""
    prior = parameter.distribution
    mixed = isinstance(prior, Mixture) and prior.has_atoms and not is_whole(parameter)
    return mixed or isinstance(prior, PointMass)


def _typical(expr: Expr, structure: Structure, top: bool = False) -> ir.Array:
    """The value with discrete unknowns at one end of their range, and the others as near 1 as they can be."""
    point = {}
    for name in expr.variables:
        symbol = structure.parameters[name].symbol
        level = (np.inf if top else -np.inf) if symbol.attr.integer else 1
        point[name] = np.full(symbol.shape, np.clip(level, symbol.attr.low, symbol.attr.high))
    return ir.evaluate([expr], point)[0]


def _unlike(widths: list[ir.Array]) -> bool:
    stacked = np.stack(np.broadcast_arrays(*widths))
    return bool((stacked.max(0) > _NARROW * stacked.min(0)).any())


def _has_spike_or_gap(prior: Distribution, structure: Structure) -> bool:
    if not isinstance(prior, Mixture) or prior.discrete:
        return False
    parts = prior.arguments["components"]
    ranges = [part.support.bounds() for part in parts]
    if max(one.low for one in ranges) > min(one.high for one in ranges):
        return True
    scales = [part.terms[role] for part in parts for role in ("sd", "scale") if role in part.terms]
    return len(scales) > 1 and _unlike([_typical(scale, structure) for scale in scales])


def _has_switched_width(prior: Distribution, structure: Structure) -> bool:
    """Whether finite unknowns choose between a narrow normal and a wide one (George and McCulloch 1993)."""
    if not isinstance(prior, Normal):
        return False
    _, sd = prior.terms.values()
    symbols = [structure.parameters[name].symbol for name in sd.variables]
    spans = [symbol.attr.high - symbol.attr.low for symbol in symbols if symbol.attr.integer]
    finite = bool(spans) and max(spans) < np.inf
    return finite and _unlike([_typical(sd, structure, top) for top in (False, True)])


class _Parts:
    """The new variables that stand in for one, each with its shape."""

    def __init__(self, whole: Parameter, structure: Structure) -> None:
        self.whole, self.structure = whole, structure
        self.parameters: dict[str, Parameter] = {}

    def declare(self, role: str, prior: Distribution) -> Expr:
        names = (f"{role}({self.whole.name})" + "'" * marks for marks in count())
        name = next(one for one in names if one not in self.structure.quantities | self.parameters)
        self.parameters[name] = Parameter.declare(name, prior, self.whole.shape, self.whole.dims)
        return self.parameters[name].symbol

    def choice(self, prior: Distribution) -> Expr:
        """A label's choice among one draw from each component (Kuo and Mallick 1998)."""
        if isinstance(prior, PointMass):
            return prior.terms["value"]
        if not isinstance(prior, Mixture):
            return self.declare("part", prior)
        label = self.declare("component", Categorical(prior.terms["weights"]))
        value, *others = map(self.choice, prior.arguments["components"])
        for at, other in enumerate(others, 1):
            value = ir.where(ir.equal(label, at), other, value)
        return value

    def replace(self, work: Reduction, value: Expr, log_jacobian: Expr, rule: str) -> None:
        name, value = self.whole.name, ir.broadcast_to(value, self.whole.shape)
        structure = replaced(self.structure, name, value, self.parameters.values())
        work.apply(structure, [Substitution({name: value}, log_jacobian)], {name: rule})


def split_spikes(work: Reduction) -> bool:
    """Whether anything was rewritten. Point masses and lists of values always are: no sampler moves them.

    Other spikes are rewritten only in variables that the integrating rules have declined.
    """
    before = len(work.steps)
    for name in list(work.structure.parameters):
        structure, parameter = work.structure, work.structure.parameters[name]
        prior, parts = parameter.distribution, _Parts(parameter, structure)
        if parameter.ordered or prior.event_ndim:
            continue
        if isinstance(prior, Mixture) and values_of(parameter) is not None:
            continue
        declined = name in work.reasons and name not in work.keep
        needed = work.thorough and name in work.keep  # by an estimate, which has no use for its parts
        if (has_points(parameter) and not needed) or (declined and _has_spike_or_gap(prior, structure)):
            chosen = "written as a choice among draws from its prior's components"
            rule = "fixed by its prior" if isinstance(prior, PointMass) else chosen
            parts.replace(work, parts.choice(prior), ir.constant(0), rule)
        elif declined and _has_switched_width(prior, structure):
            mean, sd = prior.terms.values()
            value = mean + sd * parts.declare("standard", Normal(0, 1))
            log_jacobian = ir.broadcast_to(ir.log(sd), parameter.shape).sum()
            parts.replace(work, value, log_jacobian, "non-centred, as its prior may be a spike")
    index_values(work)
    return len(work.steps) > before
