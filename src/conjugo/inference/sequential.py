"""An update by one row, for a model with one conjugate unknown: the last posterior is the next prior.

The table is run once, on symbols, and each row then only evaluates the formula that it gave. The plan for all
the rows is made when something needs more than the posterior. A row that is in any way unusual is left to the
full update, which also gives the errors.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple
from uuid import uuid4
from weakref import WeakKeyDictionary

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Structure
from conjugo.reduce import Plan
from conjugo.reduce.conjugate import matching
from conjugo.reduce.conjugate.links import NotConjugateError
from conjugo.reduce.conjugate.rows import Rows
from conjugo.results import Marginal, Posterior, Sample

Row = dict[str, Any]
FullUpdate = Callable[[Posterior, Mapping[str, list[Any]]], Posterior]


class _History(NamedTuple):
    """Rows as a linked list, so that adding one copies none."""

    row: Row
    earlier: _History | None


def _columns(history: _History | None) -> dict[str, list[Any]]:
    rows = []
    while history is not None:
        rows.append(history.row)
        history = history.earlier
    return {name: [row[name] for row in reversed(rows)] for name in rows[0]}


def _single(values: Any) -> Any:
    """The Python value in a column of one row, or None."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    value = values[0] if isinstance(values, list | tuple) and len(values) == 1 else values
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (int, float, bool, str) else None


@dataclass(frozen=True)
class Recursion:
    """The posterior's arguments, and last the row's log density, from the earlier arguments and one row."""

    model: Structure
    inputs: Mapping[str, str]  # the variable that stands for each
    codes: Mapping[str, Mapping[tuple[type, Any], int]]  # of each group's labels
    earlier: tuple[str, ...]
    outputs: tuple[Expr, ...]

    def after(self, posterior: Distribution, row: Row) -> Distribution | None:
        values = dict(zip(self.earlier, (term.value for term in posterior.arguments.values()), strict=True))
        for name, value in row.items():
            number = self.codes[name].get((type(value), value)) if name in self.codes else value
            if not isinstance(number, int | float) or not abs(number) < 1e300:
                return None
            values[self.inputs[name]] = number
        results: list[Array] = ir.evaluate(self.outputs, values)
        if not all(np.isfinite(result).all() for result in results):
            return None
        return posterior.unchecked(**dict(zip(posterior.arguments, map(ir.constant, results), strict=False)))


def _row_inputs(model: Structure, term: Observation) -> dict[str, Expr] | None:
    """The inputs with a value for each row, if nothing combines rows and nothing else has such values."""
    inputs = {name: expr for name, expr in model.inputs.items() if expr.shape}
    elsewhere = [*model.derived.values(), *(e for one in model.parameters.values() for e in one.inputs)]
    if term.value.op != "data" or term.value.ndim != 1 or not inputs.keys().isdisjoint(ir.leaves(elsewhere)):
        return None
    if any(expr.shape != term.shape or any(model.input_dims[name]) for name, expr in inputs.items()):
        return None
    by_row = set(inputs.values())
    for node in ir.walk(term.distribution.inputs):
        if not by_row.isdisjoint(node.args):
            is_lookup = node.op == "take" and node.args[0] not in by_row
            is_grouped = is_lookup and all(arg.op == "data" and arg.attr.dimension for arg in node.args[1:])
            uses_codes = any(arg.op == "data" and arg.attr.dimension for arg in node.args)
            if not (is_grouped or (node.operation.elementwise and not uses_codes)):
                return None
            by_row.add(node)
    return inputs if inputs.keys() <= ir.leaves(term.inputs).keys() else None


def _symbol_for(model: Structure, expr: Expr) -> Expr:
    group = expr.attr.dimension
    return (
        ir.variable(None)
        if group is None
        else ir.variable(None, (), 0, len(model.dimensions[group]) - 1, True)
    )


def _recursion(posterior: Posterior) -> tuple[Recursion, Distribution] | None:
    """With the posterior to start from."""
    model = posterior.model
    if len(model.parameters) != 1 or len(model.observations) != 1 or model.factors:
        return None
    (parameter,), (term,) = model.parameters.values(), model.observations
    is_plain = term.weights is None and term.censored is None and not ir.is_absent(*term.inputs)
    if not is_plain or posterior.sample.from_point_estimate or (inputs := _row_inputs(model, term)) is None:
        return None
    exact = posterior.plan.closed_form(parameter.symbol)
    if exact is None or exact.event_ndim != parameter.distribution.event_ndim:
        return None
    if not matching.kernels_of(replace(parameter, distribution=exact)) or exact.event_ndim > 1:
        return None
    symbols = {expr: _symbol_for(model, expr) for expr in inputs.values()}
    row = term.distribution.map(lambda expr, _: ir.replace([expr], symbols)[0], check=False)
    if row.batch_shape or row.event_ndim:
        return None
    earlier = {name: ir.variable(None, parameter.shape) for name in exact.arguments}
    prior, rows = exact.unchecked(**earlier), Rows(term.name, term.name, row, symbols[term.value])
    try:
        later = matching.update(replace(parameter, distribution=prior), [rows], model)[0].posterior
    except NotConjugateError:
        return None
    if type(later) is not type(exact) or list(later.arguments) != list(earlier):
        return None
    typical = ir.constant(np.broadcast_to(exact.mean(), parameter.shape))
    (density,) = ir.replace([row.log_probability(rows.value)], {parameter.symbol: typical})
    codes = {
        name: {(type(label), label): at for at, label in enumerate(model.dimensions[expr.attr.dimension])}
        for name, expr in inputs.items()
        if expr.attr.dimension is not None
    }
    names = {name: symbols[expr].attr.name for name, expr in inputs.items()}
    before = tuple(symbol.attr.name for symbol in earlier.values())
    return Recursion(model, names, codes, before, (*later.arguments.values(), density)), exact


class SequentialPosterior(Posterior):
    """`start` updated by the rows of `history`. The unknown is `exact`, and the rest is put off."""

    def __init__(
        self,
        start: Posterior,
        history: _History,
        recursion: Recursion,
        exact: Distribution,
        in_full: FullUpdate,
    ) -> None:
        self.start, self.history, self.recursion, self.exact = start, history, recursion, exact
        self._in_full, self.origin = in_full, uuid4()
        self._values, self._marginals = {}, {}

    @cached_property
    def whole(self) -> Posterior:
        return self._in_full(self.start, _columns(self.history))

    @cached_property
    def plan(self) -> Plan:  # type: ignore[override]
        return self.whole.plan

    @cached_property
    def sample(self) -> Sample:  # type: ignore[override]
        return self.whole.sample

    @cached_property
    def model(self) -> Structure:  # type: ignore[override]
        return self.whole.model

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is an ordinary posterior, with the same draws."""
        return Posterior, (self.plan, self.sample), {"origin": self.origin, "_values": self._values}

    def marginal(self, name: str) -> Marginal:
        parameter = self.recursion.model.parameters.get(name)
        if parameter is None:
            return super().marginal(name)
        return Marginal(
            name,
            parameter.shape,
            lambda: self.evaluate(self.model.quantity(name)),
            exact=lambda: self.exact,
            labels=self.recursion.model.labels(parameter.dims),
            bounds=ir.bounds(parameter.symbol),
            origin=self.origin,
        )


_starts: WeakKeyDictionary[Posterior, tuple[Recursion, Distribution] | None] = WeakKeyDictionary()


def with_one_row(posterior: Posterior, new: Any, in_full: FullUpdate) -> Posterior | None:
    """The posterior given one more row, or None if that takes a full update."""
    row = {name: _single(values) for name, values in new.items()} if isinstance(new, dict) else {}
    if not row or None in row.values():
        return None
    history = None
    if isinstance(posterior, SequentialPosterior):
        found: tuple[Recursion, Distribution] | None = posterior.recursion, posterior.exact
        is_planned = "whole" in vars(posterior)
        start, history = (posterior.whole, None) if is_planned else (posterior.start, posterior.history)
    else:
        if posterior not in _starts:
            _starts[posterior] = _recursion(posterior)
        start, found = posterior, _starts[posterior]
    if found is None or row.keys() != found[0].inputs.keys():
        return None
    recursion, earlier = found
    exact = recursion.after(earlier, row)
    return (
        None
        if exact is None
        else SequentialPosterior(start, _History(row, history), recursion, exact, in_full)
    )
