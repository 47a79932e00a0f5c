"""Series along a dimension: the steps of its labels, and a hidden grid where those skip some."""

from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions.series import Series
from conjugo.ir import Expr
from conjugo.model.alignment import Alignment, expressions
from conjugo.model.structure import Observation, Parameter, Structure


def steps_name(dimension: str) -> str:
    """Of the input with the step of each label. Its new values come from the labels, never from the user."""
    return f"_steps({dimension})"


def with_steps(structure: Structure, alignment: Alignment) -> Structure:
    """With steps for every series that lies along a dimension, so that new labels can be given theirs."""
    inputs, dims = dict(structure.inputs), dict(structure.input_dims)
    changed: dict[Parameter | Observation, Series] = {}
    terms: list[Parameter | Observation] = [*structure.parameters.values(), *structure.observations]
    for term in terms:
        series, value = term.distribution, term.symbol if isinstance(term, Parameter) else term.value
        if not isinstance(series, Series) or "steps" in series.arguments:
            continue
        for dimension in alignment.dimensions(alignment.of(value)[-1])[:1]:
            name, steps = steps_name(dimension), np.arange(value.shape[-1])
            if name in inputs and not np.array_equal(inputs[name].value, steps):
                name += "'"  # this series takes no notice of the gaps that another has
            inputs[name], dims[name] = inputs.get(name, ir.data(name, steps)), (dimension,)
            changed[term] = series.with_arguments(steps=inputs[name])
    if not changed:
        return structure
    observations = tuple(
        replace(o, distribution=changed.get(o, o.distribution)) for o in structure.observations
    )
    parameters = [
        replace(p, distribution=series) for p, series in changed.items() if isinstance(p, Parameter)
    ]
    return replace(structure, inputs=inputs, input_dims=dims, observations=observations).adding(*parameters)


def is_steps(expr: Expr) -> bool:
    return expr.op == "data" and str(expr.attr.name).startswith("_steps(")


def _on_grid(structure: Structure, parameter: Parameter, series: Series) -> Structure:
    """The density of a series with gaps is not sparse, but that of all its steps is."""
    prior = series.on_grid()
    is_centred = series.centre.shape[-1:] == (1,)
    prior = prior.with_arguments(mean=series.centre) if is_centred else prior
    shape, dims = parameter.shape[:-1] + prior.event_shape, (*parameter.dims[:-1], None)
    grid = Parameter.declare(f"_grid({parameter.name})", prior, shape, dims)
    value = grid.symbol[..., series.arguments["steps"]] + (0 if is_centred else series.centre)
    structure = structure.substitute({parameter.name: value})
    parameters = (grid if name == parameter.name else one for name, one in structure.parameters.items())
    return replace(
        structure,
        parameters={one.name: one for one in parameters},
        derived={parameter.name: value, **structure.derived},
    )


def without_gaps(structure: Structure) -> Structure:
    """With each unknown series on consecutive steps. One that skips some is picked from a hidden one."""
    for name in list(structure.parameters):
        parameter = structure.parameters[name]
        if isinstance(series := parameter.distribution, Series) and series.skips:
            structure = _on_grid(structure, parameter, series)
        elif isinstance(series, Series) and "steps" in series.arguments:
            structure = structure.adding(replace(parameter, distribution=series.with_arguments(steps=None)))
    if not any(map(is_steps, structure.inputs.values())):
        return structure
    used = ir.leaves(expressions(structure))
    inputs = {name: expr for name, expr in structure.inputs.items() if name in used or not is_steps(expr)}
    dims = {name: axes for name, axes in structure.input_dims.items() if name in inputs}
    return replace(structure, inputs=inputs, input_dims=dims)
