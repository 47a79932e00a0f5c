"""Predictors that reach the response through the prior of a latent variable, or through a group.

Where `alpha ~ Normal(a + b * u, tau)`, a change in `u` moves `alpha` by the change in its prior's centre, and
each unit keeps its own departure from that centre.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.inference.questions.groups import ancestors
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Structure
from conjugo.model.alignment import Alignment
from conjugo.model.encoding import Encoder
from conjugo.model.lifting import Lifter
from conjugo.tables.coded import CodedRows


def _data_in(outputs: Collection[Expr]) -> dict[str, Expr]:
    return {name: expr for name, expr in ir.leaves(list(outputs)).items() if expr.op == "data"}


def alone(model: Structure, term: Observation, outputs: Collection[Expr] = ()) -> Structure:
    """One response, with only the inputs that it reads and some `outputs` made from them."""
    inputs = _data_in([*term.distribution.inputs, *outputs])
    derived = {str(at): output for at, output in enumerate(outputs)}
    return Structure(model.dimensions, inputs, observations=(replace(term, dims=()),), derived=derived)


def _shifted(
    model: Structure, term: Observation, names: Collection[str]
) -> tuple[Observation, dict[str, str]]:
    moved: dict[Expr, Expr] = {}
    blocked: dict[str, str] = {}
    for parameter in ancestors(model, term.distribution.inputs):
        for expr in parameter.inputs:
            (now,) = ir.replace([expr], moved)
            read = _data_in([now]).keys() & set(names)
            if read and expr is not parameter.distribution.location_term():
                blocked |= dict.fromkeys(read, parameter.name)
            elif read:
                data = [one for name, one in _data_in([expr]).items() if name in names]
                (before,) = ir.replace([expr], {one: _frozen(one, one.value) for one in data})
                moved[parameter.symbol] = parameter.symbol + (now - before)
    distribution = term.distribution.map(lambda expr, _: ir.replace([expr], moved)[0], check=False)
    return replace(term, distribution=distribution), blocked


def _frozen(data: Expr, values: Array) -> Expr:
    """Under a name that no question changes."""
    return ir.data(f"\0{data.attr.name}", values, data.attr.dimension)


def with_true_values(
    model: Structure, term: Observation, encoder: Encoder, replaced: Collection[str]
) -> tuple[Structure, Observation]:
    """The true value of an mi() or me() predictor stays as it is, but for a step in its own column.

    If that is one of the `replaced` columns, the value that it is given is the true one.
    """
    data, swaps = _data_in(term.distribution.inputs), {}
    for column, (unknown, stand_in, _) in encoder.uncertain_inputs().items():
        for expr in (data[name] for name in (unknown, stand_in) if name in data):
            swaps[expr] = _frozen(expr, np.zeros(expr.shape) if column in replaced else expr.value)
    if not swaps:
        return model, term
    users = (node for node in ir.walk(term.distribution.inputs) if node.op == "multiply")
    latent = ir.variables_in(node for node in users if not swaps.keys().isdisjoint(node.args))
    distribution = term.distribution.map(lambda expr, _: ir.replace([expr], swaps)[0], check=False)
    return model.without(model.parameters[name] for name in latent), replace(term, distribution=distribution)


def filled_sources(sources: CodedRows | None, encoder: Encoder) -> CodedRows | None:
    """With the stand-in for each missing value of an mi() predictor, from which a step can be taken."""
    if sources is None:
        return None
    typical = {name: encoder.predictors[name]["typical"] for name in encoder.uncertain_inputs()}
    filled = {name: np.nan_to_num(sources.columns[name], nan=value) for name, value in typical.items()}
    return replace(sources, columns={**sources.columns, **filled})


def exposed(
    model: Structure, term: Observation, names: Collection[str]
) -> tuple[Observation, dict[str, str]]:
    """The response with the inputs in `names` written into it, each with a value in every row.

    With it comes, for each that cannot be changed, the parameter whose prior is in the way.
    """
    term, blocked = _shifted(model, term, names)
    if _data_in(term.distribution.inputs).keys().isdisjoint(names):
        return term, blocked
    alignment = Alignment(alone(model, term))

    def is_chosen(source: Expr, dimension: str) -> bool:
        axes = {alignment.of_dimension(dimension)}
        nodes = alignment.walk([source], axes)
        is_wanted = any(
            one.op == "data" and one.attr.name in names and alignment.lies_on(one, axes) for one in nodes
        )
        return is_wanted and not any(alignment.links(one, axes) for one in nodes)

    lift = Lifter(alignment, is_chosen, lambda symbol, lifter: lifter.picked(symbol))
    return replace(term, distribution=lift.distribution(term.distribution)), blocked
