"""A model for no group in particular: its group effects are typical ones, or stand for the population."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from conjugo import ir
from conjugo.distributions import Distribution, LogNormal, MultivariateNormal, Normal
from conjugo.errors import ConjugoError, listed
from conjugo.inference.questions.integration import deviation
from conjugo.inference.questions.predictors import has_column, with_values
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure
from conjugo.model.alignment import Alignment
from conjugo.model.encoding import Encoder
from conjugo.model.lifting import Lifter
from conjugo.model.structure import variables_of
from conjugo.results import Posterior

_WORDS = {
    "typical": "For a typical {}, whose effects are at the centre of their population.",
    "average": "Averaged over the population of {} effects.",
}

Rule = Callable[[Parameter, Distribution, Lifter], Expr]  # an effect at each row, from its prior there


def ancestors(model: Structure, outputs: Iterable[Expr]) -> list[Parameter]:
    """The parameters under these expressions and under their priors, parents first."""
    names = set(ir.variables_in(outputs))
    for parameter in reversed(list(model.parameters.values())):
        names |= parameter.distribution.variables if parameter.name in names else set()
    return [parameter for name, parameter in model.parameters.items() if name in names]


def _is_standard(prior: Distribution) -> bool:
    literals = [term.literal for term in prior.terms.values()]
    return prior.location_term() is not None and literals[-2:] == [0, 1]


def _centre(parameter: Parameter, prior: Distribution) -> Expr:
    if (mean := prior.closed_mean()) is None:
        raise ConjugoError(
            f"The mean of {parameter.name}'s prior, {parameter.distribution!r}, has no closed form. Leave "
            "groups= out, and predict for a label that the fit has not met."
        )
    return mean


class Groups:
    """The `pooled` dimensions, whose labels are exchangeable, and those that are `kept` as they are."""

    def __init__(self, posterior: Posterior, encoder: Encoder, how: str, new: Any = None) -> None:
        if not isinstance(how, str) or how not in _WORDS:
            raise ConjugoError(f'groups must be "average" or "typical", not {how!r}.')
        self.how, self._posterior, self._encoder = how, posterior, encoder
        self._model = model = posterior.model
        self._alignment, self._added = Alignment(model), dict[str, Parameter]()
        outputs = [expr for term in model.observations for expr in term.distribution.inputs]
        self._parameters = ancestors(model, outputs)
        self._outputs = [*outputs, *(expr for parameter in self._parameters for expr in parameter.inputs)]
        indices = [
            one for one in ir.leaves(self._outputs).values() if one.op == "data" and one.attr.dimension
        ]
        dimensions = [one for one in dict.fromkeys(i.attr.dimension for i in indices) if self._effects(one)]
        wanted = dimensions if encoder.formula else list(filter(self._is_hierarchical, dimensions))
        if not wanted and new is not None:
            given = {index.attr.dimension for index in indices if has_column(new, index.attr.name)}
            wanted = [one for one in dimensions if one not in given]
        self._zeroed = self._centred_on_zero()
        self.pooled = [one for one in wanted if one in self._zeroed or self._is_exchangeable(one)]
        self.kept = [one for one in dimensions if one not in self.pooled]
        if self.kept and not self.pooled:
            raise ConjugoError(
                f"The effects of {listed(self.kept)} are not independent draws from a fitted population, so "
                f"there is no {how} one. Leave groups= out, and give the labels."
            )

    def _centred_on_zero(self) -> set[str]:
        """The typical effect of a formula's group is zero, even if its labels are related to each other."""
        names = self._encoder.group_inputs() if self.how == "typical" else ()
        dimensions = {self._model.inputs[name].attr.dimension for name in names}
        return {one for one in dimensions if all(p.distribution.proper for p in self._effects(one))}

    def _effects(self, dimension: str) -> list[Parameter]:
        axis = self._alignment.of_dimension(dimension)
        return [one for one in self._parameters if axis in self._alignment.of(one.symbol)]

    def _is_hierarchical(self, dimension: str) -> bool:
        """Whether a prior has unknowns, or is a standard one that an unknown scale multiplies."""
        effects = self._effects(dimension)
        standard = {one.name for one in effects if _is_standard(one.distribution)}
        products = (expr for expr in ir.walk(self._outputs) if expr.op in ("multiply", "matmul"))
        return any(one.distribution.variables for one in effects) or any(
            standard & expr.variables and all(arg.variables for arg in expr.args) for expr in products
        )

    def _is_exchangeable(self, dimension: str) -> bool:
        axes, effects = {self._alignment.of_dimension(dimension)}, self._effects(dimension)
        owners: list[Any] = [*self._alignment.walk(self._outputs, axes), *effects]
        constrained = variables_of(*self._model.factors)
        return not any(self._alignment.links(owner, axes) for owner in owners) and all(
            one.distribution.proper and one.name not in constrained for one in effects
        )

    @property
    def notes(self) -> list[str]:
        pooled = [_WORDS[self.how].format(" and ".join(self.pooled))] if self.pooled else []
        return pooled + [f"Each {name} keeps its own effects." for name in self.kept]

    @cached_property
    def columns(self) -> dict[str, Any]:
        """A label for each column of a formula that only names pooled groups, and so may be absent."""
        pooled, kept = set[str](), set[str]()
        for name, group in self._encoder.group_inputs().items():
            (pooled if self._model.inputs[name].attr.dimension in self.pooled else kept).update(group.columns)
        return {
            name: facts["typical"]
            for name, facts in self._encoder.predictors.items()
            if facts["kind"] == "group" and name in pooled - kept
        }

    def completed(self, new: Any) -> Any:
        return with_values(new, self.columns)

    def _add(self, parameter: Parameter) -> Expr:
        self._added[parameter.name] = parameter
        return parameter.symbol

    def _typical(self, parameter: Parameter, prior: Distribution, lifter: Lifter) -> Expr:
        return ir.exp(prior.terms["mu"]) if type(prior) is LogNormal else _centre(parameter, prior)

    def _drawn(self, parameter: Parameter, prior: Distribution, lifter: Lifter) -> Expr:
        name = f"_new({parameter.name}, {len(self._added)})"
        return self._add(Parameter.declare(name, prior, lifter.shape(parameter.symbol)))

    def _deviating(self, parameter: Parameter, prior: Distribution, lifter: Lifter) -> Expr:
        at, terms = lifter.position(parameter.symbol), list(prior.terms.values())
        is_joint = type(prior) is MultivariateNormal and terms[1].ndim == 2 and len(parameter.shape) == 2
        is_normal = is_joint or type(prior) in (Normal, LogNormal)
        shape = parameter.shape[:at] + parameter.shape[at + 1 :]
        symbol = self._add(deviation(parameter.name, len(self._added), shape, is_normal))
        symbol = ir.expand_dims(symbol, at) if at else symbol
        if not is_normal:
            return _centre(parameter, prior) + symbol
        value = terms[0] + (terms[1] @ symbol if is_joint else terms[1] * symbol)
        return ir.exp(value) if type(prior) is LogNormal else value

    def _rewritten(self, rule: Rule) -> Posterior:
        model, self._added = self._model, {}

        def effect(symbol: Expr, lifter: Lifter) -> Expr:
            parameter = model.parameters[symbol.attr.name]
            value = rule(parameter, lifter.distribution(parameter.distribution), lifter)
            return ir.broadcast_to(value, lifter.shape(symbol))

        lift = Lifter(self._alignment, lambda _, dimension: dimension in self.pooled, effect, self._zeroed)
        terms = tuple(
            replace(one, distribution=lift.distribution(one.distribution)) for one in model.observations
        )
        rows = {axis for term in model.observations if (axis := self._alignment.rows(term)) is not None}
        derived = {n: lift(e) if self._alignment.lies_on(e, rows) else e for n, e in model.derived.items()}
        outputs = [*(expr for term in terms for expr in term.distribution.inputs), *derived.values()]
        used = ancestors(Structure(parameters=self._added), outputs)
        needed = ir.leaves([*outputs, *(expr for one in used for expr in one.inputs)])
        inputs = {
            name: expr
            for name, expr in {**model.inputs, **lift.inputs}.items()
            if expr.attr.dimension not in self.pooled or name in needed
        }
        dims = {
            name: one for name, one in model.input_dims.items() if name in inputs and name not in lift.inputs
        }
        twin = copy.copy(self._posterior)
        twin.model = replace(model, inputs=inputs, input_dims=dims, observations=terms, derived=derived)
        twin.model = twin.model.adding(*used)
        return twin

    def for_draws(self) -> Posterior:
        """For the average group, each row has a new group of its own."""
        return self._rewritten(self._typical if self.how == "typical" else self._drawn)

    def for_means(self) -> Posterior:
        """For the average group, the effects are written in deviations that a `Quadrature` averages over."""
        return self._rewritten(self._typical if self.how == "typical" else self._deviating)
