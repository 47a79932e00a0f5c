"""Which parameters are group effects and which are hyperparameters, however the model is written."""

from collections.abc import Iterator
from dataclasses import dataclass

from conjugo import ir
from conjugo.distributions import Simplex
from conjugo.distributions.structured import Structured
from conjugo.inference.estimates.coordinates import location_and_scale
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure
from conjugo.reduce.discrete.elimination import is_whole


def parents(parameter: Parameter) -> frozenset[str]:
    return frozenset() if parameter.top_level else parameter.distribution.variables


@dataclass(frozen=True, eq=False)
class NonCentred:
    """A `node` that scales or shifts the standard effects in `side` by the unknowns in `other`."""

    effect: Parameter
    node: Expr
    side: Expr
    other: Expr

    @property
    def scales(self) -> bool:
        return self.node.op not in ("add", "subtract")

    @property
    def whole(self) -> bool:
        """Whether the node has one element for each effect, and so is the effect in its centred form."""
        moved = any(
            part.op in ("take", "slice", "sum") and self.effect.name in part.variables
            for part in ir.walk([self.side])
        )
        return self.node.size == self.side.size == self.effect.symbol.size and not moved


def _is_non_centred(found: NonCentred, structure: Structure) -> bool:
    location, scale = (term.value for term in location_and_scale(found.effect) or ())
    if location.any():
        return False
    if not found.scales:
        return found.whole and not any(part.op == "data" for part in ir.walk([found.side]))
    nodes = ir.walk([found.other])
    if any(isinstance(structure.parameters[name].support, Simplex) for name in found.other.variables):
        return False
    positive = ir.bounds(found.other).low >= 0 or any(part.op == "cholesky" for part in nodes)
    standard = bool(found.effect.distribution.event_ndim) or (scale == 1).all()
    return positive or (standard and found.other.size == 1)


def non_centred_forms(structure: Structure) -> Iterator[NonCentred]:
    """The places where an array with a fixed, centred prior is scaled or shifted, as in mu + tau * z."""
    standard = {
        name: parameter
        for name, parameter in structure.parameters.items()
        if parameter.symbol.size > 1
        and not parameter.distribution.variables
        and location_and_scale(parameter)
    }
    inputs = [expr for term in structure.terms for expr in term.inputs] if standard else []
    for node in ir.walk(inputs, stop=lambda expr: standard.keys().isdisjoint(expr.variables)):
        if node.op in ("multiply", "matmul", "divide", "add", "subtract"):
            for side, other in (node.args,) if node.op == "divide" else (node.args, node.args[::-1]):
                effect = standard.get(min(side.variables)) if len(side.variables) == 1 else None
                if effect and other.variables and effect.name not in other.variables:
                    found = NonCentred(effect, node, side, other)
                    if _is_non_centred(found, structure):
                        yield found


def _is_structured(structure: Structure, parameter: Parameter) -> bool:
    """Whether it is a series or a map, or a hidden vector such as a horseshoe's `_local(beta)`."""
    name, prior = parameter.name, parameter.distribution
    hidden = name.startswith("_") and name.partition("(")[2][:-1] in structure.quantities
    return isinstance(prior, Structured) or (hidden and parameter.symbol.size > 1 and not prior.event_ndim)


def default_hyper(structure: Structure) -> list[str]:
    """The continuous parameters that have no parents in the centred form."""
    effects = {found.effect.name for found in non_centred_forms(structure)}
    effects |= {name for name, one in structure.parameters.items() if _is_structured(structure, one)}
    return [
        name
        for name, parameter in structure.parameters.items()
        if not (parents(parameter) or is_whole(parameter) or name in effects)
    ]


def shifts(structure: Structure, node: Expr) -> Iterator[tuple[Expr, Expr]]:
    """The sums and products of the same shape that are built on a node, each with what it brings in."""
    for user in ir.walk(expr for term in structure.terms for expr in term.inputs):
        if user.op in ("add", "subtract", "multiply", "transpose") and user.size == node.size:
            others = [arg for arg in user.args if arg is not node]
            if len(others) == len(user.args) - 1:
                yield user, others[0] if others else ir.constant(0)


def governing(structure: Structure) -> list[str]:
    """The top-level parameters on which the prior of some group effect depends, in the centred form."""
    names = {name for one in structure.parameters.values() if not is_whole(one) for name in parents(one)}
    for found in non_centred_forms(structure):
        pending = [(found.node, found.other)]
        while pending:
            node, other = pending.pop()
            names |= other.variables
            pending += shifts(structure, node) if found.whole else []
    return [name for name in default_hyper(structure) if name in names]
