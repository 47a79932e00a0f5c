"""What a question can name: a response, and the columns that predict it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, listed, unknown_name
from conjugo.ir import Array
from conjugo.model import Observation, Structure
from conjugo.model.alignment import Alignment
from conjugo.model.encoding import Encoder
from conjugo.tables import read_table

Facts = Mapping[str, Any]  # as in `Encoder.predictors`
Predictors = Mapping[str, Facts]

_FEW_VALUES = 12


def describe_numbers(values: Array) -> dict[str, Any]:
    """As `Encoder.predictors` describes a column."""
    distinct = np.unique(values[~np.isnan(values)])
    facts = {
        "kind": "number",
        "typical": np.nanquantile(values, 0.5, method="higher"),  # a value that occurs
        "low": distinct[0],
        "high": distinct[-1],
        "whole": (distinct == distinct.round()).all(),
    }
    return facts | {"values": distinct.tolist()} if len(distinct) <= _FEW_VALUES else facts


def _describe_input(model: Structure, expr: ir.Expr) -> dict[str, Any]:
    values = expr.value
    if (dimension := expr.attr.dimension) is not None:
        labels = model.dimensions[dimension]
        return {
            "kind": "group",
            "typical": labels[np.bincount(values.astype(int).ravel()).argmax()],
            "levels": labels,
        }
    if expr.ndim > 1:
        return {"kind": "matrix", "typical": np.nanquantile(values, 0.5, axis=0, method="higher")}
    return describe_numbers(values)


def predictors_of(model: Structure, encoder: Encoder, term: Observation) -> Predictors:
    """A formula's columns, or else the named inputs that have a value for each of the response's rows."""
    if encoder.formula:
        return encoder.predictors
    alignment, used = Alignment(model), ir.leaves(term.distribution.inputs)
    rows = alignment.rows(term)
    return {
        name: _describe_input(model, expr)
        for name, expr in model.inputs.items()
        if name in used and rows is not None and alignment.of(expr)[:1] == (rows,)
    }


def columns_of(expr: ir.Expr) -> dict[str, Array]:
    """An input as named columns. Those of a matrix are X[0], X[1] and so on."""
    name, values = expr.attr.name, expr.value
    if expr.ndim == 2:
        return {f"{name}[{at}]": column for at, column in enumerate(values.T)}
    return {name: values} if expr.ndim == 1 else {}


def input_of(model: Structure, name: str) -> str:
    """The input that holds a column of a model written by hand."""
    return name if name in model.inputs else name.rpartition("[")[0]


def facts_of(model: Structure, encoder: Encoder, name: str) -> Facts | None:
    """A predictor as it was in the fitted rows, or None if nothing has this name."""
    if encoder.formula:
        return encoder.predictors.get(name)
    if (expr := model.inputs.get(input_of(model, name))) is None or not expr.shape:
        return None
    if name not in (columns := columns_of(expr)):
        raise ConjugoError(f"{expr.attr.name} has several columns. Name one, as in '{expr.attr.name}[0]'.")
    return _describe_input(model, expr) if expr.ndim == 1 else describe_numbers(columns[name])


def require_facts(model: Structure, encoder: Encoder, name: str) -> Facts:
    if not isinstance(name, str):
        raise ConjugoError(f"Name a predictor as text, such as 'dose', not {name!r}.")
    responses = ir.leaves([term.value for term in model.observations])
    if (facts := facts_of(model, encoder, name)) is None:
        inputs = (key for key, expr in model.inputs.items() if expr.shape and key not in responses)
        raise unknown_name("predictor", name, encoder.predictors if encoder.formula else inputs)
    return facts


def yes_or_no(levels: Sequence[Any]) -> list[Any] | None:
    """The label for no and then that for yes, if that is what these are."""
    if len(levels) != 2 or (table := read_table({"answer": list(levels)})).kind("answer") != "boolean":
        return None
    return [levels[at] for at in np.argsort(table.numbers("answer"))]


def chosen_response(model: Structure, name: str | None) -> Observation:
    responses = {term.name: term for term in model.responses}
    if not responses:
        raise ConjugoError("The model has no response. Declare one with m.observe.")
    if name is None and len(model.outcomes) != 1:
        raise ConjugoError(f"The model has several responses: {listed(responses)}. Name one with response=.")
    if name is not None and name not in responses:
        raise unknown_name("response", name, responses)
    return model.outcomes[0] if name is None else responses[name]


def trials_of(term: Observation) -> str | None:
    """The input that holds a binomial response's numbers of trials."""
    trials = term.distribution.terms["n"] if term.distribution.has_trials else None
    return trials.attr.name if trials is not None and trials.op == "data" else None


def counts_trials(term: Observation, predictor: str) -> bool:
    return trials_of(term) in (predictor, f"trials({predictor})")


def has_column(new: Any, name: str) -> bool:
    """`new` is a dict, a `Table` or a number of rows."""
    return not isinstance(new, int | np.integer) and name in new


def as_rows(new: Any, encoder: Encoder) -> Any:
    """New rows as a `Table`, unless they are a count, or a dict that may hold matrices."""
    is_plain = isinstance(new, Mapping) and not (encoder.formula and new)
    return new if is_plain or isinstance(new, int | np.integer) else read_table(new)


def with_values(new: Any, values: Mapping[str, Any]) -> Any:
    """The result of `as_rows`, with columns that have one value in every row."""
    if values and isinstance(new, int | np.integer):
        return {name: [value] * int(new) for name, value in values.items()}
    if isinstance(new, Mapping):
        return {**new, **values}
    for name, value in values.items():
        new = new.with_value(name, value)
    return new
