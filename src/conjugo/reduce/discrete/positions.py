"""An unknown with a list of values, rewritten as its position in the list, which is a whole number."""

import re
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Categorical, Distribution
from conjugo.distributions.finite import Finite
from conjugo.distributions.points import listed_values
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure
from conjugo.reduce.discrete.elimination import replaced
from conjugo.reduce.plan import Plan, Reduction, Substitution


def values_of(parameter: Parameter) -> Expr | None:
    values = listed_values(parameter.distribution.support)
    return None if values is None else ir.constant(values)


def as_written(name: str) -> str:
    """The user's name for an unknown that may have been rewritten as its position."""
    found = re.fullmatch(r"_position\((.*)\)'*", name, re.DOTALL)
    return found[1] if found else name


def _position_of(parameter: Parameter, values: Expr, structure: Structure) -> Parameter:
    prior, name = parameter.distribution, f"_position({parameter.name})"
    while name in structure.quantities:
        name += "'"
    if isinstance(prior, Finite):
        chances = Categorical(prior.terms["p"])
    else:
        by_value = prior.map(lambda expr, event_ndim: expr[(..., None, *[slice(None)] * event_ndim)], False)
        chances = Categorical(logit=by_value.log_probability(values))
    return Parameter.declare(name, chances, parameter.shape, parameter.dims)


def by_positions(structure: Structure) -> Structure:
    """The same model, in which each unknown with a list of values is derived from its position."""
    for name in list(structure.parameters):
        parameter = structure.parameters[name]
        if (values := values_of(parameter)) is not None:
            position = _position_of(parameter, values, structure)
            structure = replaced(structure, name, values[position.symbol], [position])
            structure = replace(structure, derived={name: values[position.symbol], **structure.derived})
    return structure


class _Positioned(Substitution):
    def __init__(self, symbol: Expr, values: Expr, position: Expr) -> None:
        super().__init__({symbol.attr.name: values[position]}, ir.constant(0))
        self._symbol, self._listed, self._position = symbol, values, position

    def _rewritten(self, expr: Expr) -> Expr:
        return ir.substitute([expr], self.values)[0]

    def closed_form(self, expr: Expr, plan: Plan) -> Distribution | None:
        if expr is not self._symbol:
            return plan.closed_form(self._rewritten(expr))
        if (found := plan.closed_form(self._position)) is None:
            return None
        if isinstance(found, Finite):  # its values are all the positions
            return Finite(self._listed, found.terms["p"])
        positions = np.arange(self._listed.size).reshape(-1, *(1,) * len(found.batch_shape))
        return Finite(self._listed, np.moveaxis(found.pdf(positions), 0, -1))

    def predictive(self, distribution: Distribution, plan: Plan) -> Distribution | None:
        return plan.predictive(distribution.map(lambda expr, _: self._rewritten(expr), check=False))


def index_values(work: Reduction) -> None:
    """Sums and samplers run over whole numbers, so this is done even when rewrites are off."""
    for name in list(work.structure.parameters):
        structure, parameter = work.structure, work.structure.parameters[name]
        if (values := values_of(parameter)) is not None:
            position = _position_of(parameter, values, structure)
            work.apply(
                replaced(structure, name, values[position.symbol], [position]),
                [_Positioned(parameter.symbol, values, position.symbol)],
                {name: f"a choice among its prior's {values.size:,} values"},
            )
