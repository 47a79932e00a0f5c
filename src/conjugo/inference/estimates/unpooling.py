"""The model that maximum likelihood sees: no priors, and so no hyperparameters."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.distributions import DiscreteUniform, Flat
from conjugo.distributions.finite import Finite
from conjugo.inference.estimates.hierarchy import NonCentred, non_centred_forms, parents, shifts
from conjugo.inference.estimates.rewriting import leaving_out, without_priors
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure
from conjugo.model.structure import variables_of
from conjugo.reduce.discrete.elimination import MOST_STATES, is_whole, value_count


@dataclass(frozen=True, eq=False)
class UnpooledModel:
    model: Structure
    effects: list[str]  # those that a hierarchy had pooled


def _likelihood_variables(structure: Structure) -> frozenset[str]:
    discrete = filter(is_whole, structure.parameters.values())
    return variables_of(*structure.observations, *structure.factors, *discrete)


def _with_effect(structure: Structure, effect: Parameter, nodes: dict[Expr, Expr]) -> Structure | None:
    """With a free effect in place of some nodes, if the likelihood reads their parts no other way."""
    model = structure.rewritten(lambda old: ir.replace(old, nodes)).adding(effect)
    absorbed = ir.variables_in(nodes)
    if absorbed & _likelihood_variables(model):
        return None
    return replace(model, derived={name: expr for name, expr in model.derived.items() if name != effect.name})


def _centre_whole(structure: Structure, node: Expr) -> tuple[Structure, str] | None:
    """The largest expression such as mu + tau * z becomes a parameter, under any derived name it has."""
    names = [name for name, expr in structure.derived.items() if expr is node]
    for larger, _ in () if names else shifts(structure, node):
        if found := _centre_whole(structure, larger):
            return found
    effect = Parameter.declare(names[0] if names else repr(node), Flat(), node.shape, structure.dims_of(node))
    model = _with_effect(structure, effect, {node: effect.symbol})
    return None if model is None else (model, effect.name)


def _centre_rows(structure: Structure, uses: list[NonCentred]) -> tuple[Structure, str] | None:
    """The effect in tau * z[group] is tau * z."""
    z, scale, op = uses[0].effect, uses[0].other, uses[0].node.op
    if (
        scale.size > 1
        or not uses[0].scales
        or any(use.other is not scale or use.node.op != op for use in uses)
    ):
        return None
    product = z.symbol / scale if op == "divide" else scale * z.symbol
    effect = Parameter.declare(repr(product), Flat(), z.shape, z.dims)
    nodes = {use.node: ir.replace([use.side], {z.symbol: effect.symbol})[0] for use in uses}
    model = _with_effect(structure, effect, nodes | dict.fromkeys([product, z.symbol * scale], effect.symbol))
    return None if model is None else (model, effect.name)


def _centred(structure: Structure) -> tuple[Structure, list[str]]:
    effects = []
    for name in dict.fromkeys(found.effect.name for found in non_centred_forms(structure)):
        if uses := [found for found in non_centred_forms(structure) if found.effect.name == name]:
            done = _centre_whole(structure, uses[0].node) if uses[0].whole else _centre_rows(structure, uses)
            structure, effect = done or (structure, name)
            effects.append(effect)
    return structure, effects


def _equally_likely(parameter: Parameter) -> Parameter:
    """With the same probability for each whole number that its prior allows."""
    low, high, _ = ir.bounds(parameter.symbol)
    values = np.arange(low, high + 1)
    allowed = values[parameter.distribution.logpdf(values) > -np.inf]
    prior = DiscreteUniform(low, high) if len(allowed) == len(values) else Finite(allowed)
    return replace(parameter, distribution=prior)


def unpooled(structure: Structure, held: Collection[str]) -> UnpooledModel:
    """The distribution of discrete labels stays, as it is part of the likelihood once they are summed out.

    A single discrete unknown whose prior is known has no such role, and keeps only its possible values.
    """
    priors = [term for term in structure.observations if term.name in held and not term.distribution.discrete]
    model, effects = _centred(structure.without(priors))
    effects += [name for name, one in model.parameters.items() if parents(one) and one.symbol.size > 1]
    continuous = [name for name, parameter in model.parameters.items() if not is_whole(parameter)]
    model = without_priors(model, continuous)
    used = _likelihood_variables(model)
    unused = [
        name
        for name in model.parameters
        if name not in used and (name in continuous or structure.children(name))
    ]
    model = leaving_out(model, unused)
    single = [
        one
        for name, one in model.parameters.items()
        if name in used and is_whole(one) and not (one.shape or one.distribution.variables)
    ]
    few = (one for one in single if value_count(one.symbol) <= MOST_STATES)
    return UnpooledModel(model.adding(*map(_equally_likely, few)), effects)
