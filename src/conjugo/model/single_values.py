"""Turning what was declared as a single value into one value a row."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model.alignment import Alignment, expressions
from conjugo.model.structure import Factor, Observation, Parameter, Structure


def _repeated(structure: Structure, lengths: Mapping[str, int]) -> Structure:
    """With these inputs repeated along a new first axis, at no cost in memory."""
    inputs, dims = dict(structure.inputs), dict(structure.input_dims)
    for name, length in lengths.items():
        old = inputs[name]
        inputs[name] = ir.data(name, np.broadcast_to(old.value, (length, *old.shape)))
        dims[name] = (None, *dims.get(name, ()))
    changed = structure.substitute({name: inputs[name] for name in lengths})
    observations = tuple(
        replace(term, dims=(None,) * (term.value.ndim - len(term.dims)) + term.dims)
        for term in changed.observations
    )
    return replace(changed, inputs=inputs, input_dims=dims, observations=observations)


def is_series(observation: Observation) -> bool:
    """Whether the response is one joint draw, whose elements may well be what the user calls rows."""
    joint = observation.distribution.event_ndim and not observation.distribution.has_total
    return bool(joint) and observation.value.ndim == observation.distribution.event_ndim


def _can_be_a_row(observation: Observation, structure: Structure) -> bool:
    """Not a series, nor a value that other terms read."""
    own, others = ir.leaves([observation.value]), [t for t in structure.terms if t is not observation]
    used = ir.leaves(observation.distribution.inputs)
    elementwise = all(not expr.args or expr.operation.elementwise for expr in ir.walk([observation.value]))
    return (
        elementwise
        and not is_series(observation)
        and not any(expr.op == "data" and expr.shape for expr in used.values())
        and own.keys().isdisjoint({*used, *ir.leaves([expr for term in others for expr in term.inputs])})
    )


def with_rows(structure: Structure, observations: Iterable[Observation]) -> Structure:
    """With each of these responses, if it was declared as a single draw, as a table of one row."""
    single = [term for term in observations if term.value.ndim == term.distribution.event_ndim]
    values = [term.value for term in single if _can_be_a_row(term, structure)]
    return _repeated(structure, dict.fromkeys(ir.leaves(values), 1)) if values else structure


def with_value_per_row(structure: Structure, alignment: Alignment, name: str, rows: Expr) -> Structure:
    """With a scalar input as a column beside `rows`, provided that it only ever meets rows."""
    scalars, table = {structure.inputs[name]}, alignment.of(rows)[:1]
    fits = rows.ndim > 0 and not structure.inputs[name].shape
    for expr in ir.walk(expressions(structure)):
        if not scalars.isdisjoint(expr.args):
            fits &= expr.operation.elementwise and alignment.of(expr)[-1:] in ((), table)
            scalars |= set() if expr.shape else {expr}
    for term in structure.terms:
        if isinstance(term, Factor):
            fits &= term.pointwise not in scalars
        elif not scalars.isdisjoint(term.inputs):
            axes = alignment.of(term.symbol if isinstance(term, Parameter) else term.value)
            fits &= axes[: len(axes) - term.distribution.event_ndim][-1:] == table
    if not fits:
        raise ConjugoError(
            f"{name} was declared with one value for all rows, and cannot differ between them where it is "
            "used. Leave it out, or declare it with m.data with a value for each row."
        )
    return _repeated(structure, {name: rows.shape[0]})
