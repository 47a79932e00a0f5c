"""Recognising a meta-analysis: estimates with known standard errors, of effects that have a common mean."""

from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions.real import Symmetric
from conjugo.inference.draws import generator
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter, Structure
from conjugo.numerics.hessian import tags_read
from conjugo.results import Posterior


def _is_random_effect(parameter: Parameter, mean: Expr) -> bool:
    """Whether each row reads one of its elements, and their spread is an unknown, centred or not."""
    symbol = parameter.symbol
    if symbol.size < 2 or parameter.name not in mean.variables:
        return False
    if not isinstance(parameter.distribution, Symmetric):
        return False
    is_pooled = parameter.distribution.variables or ir.gradient(mean, [symbol])[0].variables
    tags = np.arange(symbol.size).reshape(symbol.shape)
    return bool(is_pooled) and tags_read([mean], symbol, tags) is not None


@dataclass(frozen=True, eq=False)
class Studies:
    """`common` is each row's mean with the random `effects` at their centres."""

    term: Observation
    effects: list[Parameter]
    common: Expr

    @property
    def errors(self) -> Array:
        return np.broadcast_to(self.term.distribution.terms["scale"].value, self.term.shape)

    def draws(self, posterior: Posterior) -> tuple[Array, Array, Array]:
        """Of each study's own effect, of its common mean, and of the effect in a new study like it."""
        own = ir.broadcast_to(self.term.distribution.terms["loc"], self.term.shape)
        count = posterior.sample.count
        values = posterior.values(ir.variables_in([own, *(e for one in self.effects for e in one.inputs)]))
        fitted, common = ir.evaluate_draws([own, self.common], values, count)
        random = generator(posterior)
        for effect in self.effects:
            numeric = effect.distribution.at_draws(values, count, effect.shape)
            values[effect.name] = numeric.draw(random, (count, *effect.shape))
        return fitted, common, ir.evaluate_draws([own], values, count)[0]


def studies_of(model: Structure, term: Observation) -> Studies | None:
    """None for other models, such as a regression whose errors are known."""
    if not isinstance(term.distribution, Symmetric) or term.value.ndim != 1 or ir.is_absent(*term.inputs):
        return None
    mean, scale = term.distribution.terms["loc"], term.distribution.terms["scale"]
    if scale.variables or not scale.shape or term.censored is not None or np.count_nonzero(term.counts) < 2:
        return None
    common, effects = ir.broadcast_to(mean, term.shape), list[Parameter]()
    for parameter in reversed(list(model.parameters.values())):
        if _is_random_effect(parameter, common):
            centre = ir.broadcast_to(parameter.distribution.terms["loc"], parameter.shape)
            (common,), effects = ir.replace([common], {parameter.symbol: centre}), [parameter, *effects]
    return Studies(term, effects, common) if common.variables and (effects or not mean.shape) else None
