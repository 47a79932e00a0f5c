"""The table that a question is averaged over: the fitted rows, or one that the user gives."""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, listed, unknown_name
from conjugo.inference.prediction import predict
from conjugo.inference.questions.integration import Values
from conjugo.inference.questions.outcomes import trial_columns, trials_in
from conjugo.inference.questions.predictors import (
    as_rows,
    chosen_response,
    columns_of,
    facts_of,
    has_column,
    input_of,
    with_values,
)
from conjugo.ir import Array
from conjugo.model import Observation, Structure
from conjugo.model.alignment import Alignment
from conjugo.model.encoding import Encoder
from conjugo.model.partitioned import require_rows
from conjugo.results import Posterior
from conjugo.results.answers import Axis
from conjugo.tables import Table, as_numbers, factorize, read_table
from conjugo.tables.coded import CodedRows

_MOST_VALUES = 200  # of a number that defines subgroups
_MOST_COMBINATIONS = 1_000_000


class NoWeightError(ConjugoError):
    def __init__(self, message: str = "Every weight is 0, so there are no rows to average over.") -> None:
        super().__init__(message)


@dataclass(frozen=True, eq=False)
class Rows:
    """A response at some rows, with the `model` and the draws that go with them.

    `subgroups` gives a column's distinct values and each row's position among them.
    """

    model: Structure
    term: Observation
    values: Values
    weights: Array
    sources: CodedRows | None  # of a formula
    subgroups: Callable[[str], tuple[Axis, np.ndarray]]
    description: str
    notes: Sequence[str] = ()
    is_filled: bool = False  # whether a column had to be made up, so that rows have no group of their own


def _subgroups(name: str, rows: CodedRows, order: Sequence[Any] = ()) -> tuple[Axis, np.ndarray]:
    """Labels go in this order, and then in their own."""
    values = rows.columns[name]
    if name not in rows.labels:
        distinct, codes = np.unique(values, return_inverse=True)
        if len(distinct) > _MOST_VALUES or np.isnan(distinct).any():
            raise ConjugoError(
                f"{name} has too many values to define subgroups, or missing ones. Choose some, as in "
                f"at={{{name!r}: [1, 2]}}."
            )
        return Axis.of_numbers(name, distinct), codes
    used, own = np.flatnonzero(np.bincount(values)), rows.labels[name]
    if None in (present := [own[code] for code in used.tolist()]):
        raise ConjugoError(f"{name} is missing in some rows, so they are in no subgroup. Give them a label.")
    found = set(present)
    labels = tuple(label for label in dict.fromkeys([*order, *factorize(name, present)[1]]) if label in found)
    places = {label: at for at, label in enumerate(labels)}
    return Axis(name, labels), np.array([places.get(label, 0) for label in own])[values]


def _checked_weights(given: Any, count: int) -> Array:
    weights = as_numbers("weights", given)
    if weights.shape != (count,):
        raise ConjugoError(
            f"weights needs a number for each of the {count:,} rows, but has shape {weights.shape}."
        )
    if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise ConjugoError(
            f"The weight in row {wrong.argmax()} (counting from 0) is {weights[wrong.argmax()]:g}, but "
            "must be a number of at least 0."
        )
    if not weights.any():
        raise NoWeightError
    return weights


def _own_columns(model: Structure, term: Observation) -> CodedRows:
    """The inputs of a model written by hand that have a value in each row, or in each of a row's group."""
    alignment, count = Alignment(model), term.shape[0]
    reached: dict[int | None, Any] = {alignment.rows(term): slice(None)}
    columns, labels = dict[str, np.ndarray](), {}
    for _ in range(3):  # rows, their groups, and the groups of those
        for expr in (
            expr for expr in model.inputs.values() if expr.shape and alignment.of(expr)[0] in reached
        ):
            for name, values in columns_of(expr).items():
                if len(values := values[reached[alignment.of(expr)[0]]]) != count:
                    continue
                columns[name] = values if expr.attr.dimension is None else values.astype(np.int64)
                if expr.attr.dimension is not None:
                    labels[name] = model.dimensions[expr.attr.dimension]
                    reached.setdefault(alignment.of_dimension(expr.attr.dimension), columns[name])
    return CodedRows(count, columns, labels)


def fitted_sources(encoder: Encoder, count: int) -> CodedRows | None:
    """A formula's columns in its fitted rows, if it has kept them all."""
    is_whole = sum(part.count for part in encoder.sources) == count
    return CodedRows.joined(encoder.sources) if encoder.sources and is_whole else None


def fitted_columns(model: Structure, encoder: Encoder, term: Observation) -> CodedRows:
    """The predictors in a response's fitted rows."""
    if (
        found := fitted_sources(encoder, term.shape[0]) if encoder.formula else _own_columns(model, term)
    ) is None:
        raise ConjugoError(
            "This fit was saved without the columns that its rows came from. Give those rows with over=, or "
            "fit the model again."
        )
    return found


def describe_fitted(count: int) -> str:
    return f"the {count:,} fitted rows"


def fitted_rows(
    posterior: Posterior, original: Structure, encoder: Encoder, response: str, weights: Any
) -> Rows:
    """A row counts as often as its weight and its trials say, and not at all if its response is missing."""
    term = chosen_response(posterior.model, response)
    require_rows(original, "An average over the fitted rows", "Give a table to average over, with over=.")
    count, sources = term.shape[0], fitted_columns(original, encoder, term) if encoder.formula else None

    def columns(name: str) -> CodedRows:
        found = sources or fitted_columns(original, encoder, chosen_response(original, response))
        if name not in found.columns:
            hint = unknown_name("predictor", name, found.columns)
            raise ConjugoError(f"{hint} For a column that the model does not use, give the table with over=.")
        return found

    def subgroups(name: str) -> tuple[Axis, np.ndarray]:
        found = columns(name)
        return _subgroups(
            name, found, encoder.predictors.get(name, {}).get("levels", found.labels.get(name, ()))
        )

    if weights is None:
        trials = trials_in(term.distribution)
        weights = (term.counts * (1 if trials is None else trials.value)).reshape(count, -1).sum(1)
    weights = _checked_weights(
        columns(weights).columns[weights] if isinstance(weights, str) else weights, count
    )
    description = describe_fitted(int(np.count_nonzero(weights)))
    return Rows(posterior.model, term, posterior.values, weights, sources, subgroups, description)


def balanced_table(encoder: Encoder, term: Observation, without: Sequence[str]) -> dict[str, Any]:
    """Every combination of a formula's factors once, with each number at its mean."""
    if (sources := fitted_sources(encoder, term.shape[0])) is None:
        raise ConjugoError(
            'weights="equal" needs a formula and its fitted rows. Give the combinations with over=.'
        )
    without = [*without, *trial_columns(encoder, term)]
    weights = term.counts.reshape(sources.count, -1).sum(1)
    choices = {
        name: facts["levels"]
        if "levels" in facts
        else [facts["typical"]]  # the mean time may be between two steps
        if facts.get("is_time")
        else [np.ma.average(np.ma.masked_invalid(sources.columns[name]), weights=weights)]
        for name, facts in encoder.predictors.items()
        if name not in without
    }
    if (size := math.prod(map(len, choices.values()))) > _MOST_COMBINATIONS:
        raise ConjugoError(
            f'The factors have {size:,} combinations, too many for weights="equal". Leave it out.'
        )
    return dict(zip(choices, map(list, zip(*itertools.product(*choices.values()), strict=True)), strict=True))


def _with_fitted_labels(table: Table, name: str, facts: Mapping[str, Any]) -> Table:
    return (
        table.keeping(name, facts["levels"], numeric=facts.get("numeric", False))
        if "levels" in facts
        else table
    )


def _encoded(encoder: Encoder, table: Table) -> tuple[CodedRows, Any]:
    """A formula's columns and its inputs.

    In the inputs, a row that the fit cannot determine is replaced by one that it can. It is found out later.
    """
    for name, facts in encoder.predictors.items():
        table = _with_fitted_labels(table, name, facts)
    known = np.broadcast_to(encoder.estimable(table), len(table))
    sources = encoder.coded_sources(table)
    rows = np.where(known, np.arange(len(table)), known.argmax())
    with warnings.catch_warnings(action="ignore"):  # they are in the notes
        return sources, encoder(table.take(rows) if encoder.predictors else table)


def given_rows(
    posterior: Posterior,
    encoder: Encoder,
    response: str,
    over: Any,
    weights: Any,
    replaced: Mapping[str, Any],
    optional: Mapping[str, Any],
) -> Rows:
    """The table need not have the columns in `replaced` or `optional`, nor a binomial's trials."""
    model, given = posterior.model, as_rows(over, encoder)
    fitted = chosen_response(model, response)
    trials = {n: encoder.predictors.get(n, {}).get("typical", 1) for n in trial_columns(encoder, fitted)}
    absent = {name: value for name, value in {**trials, **optional}.items() if not has_column(given, name)}
    filled = {
        n: v
        for n, v in {**absent, **replaced}.items()
        if encoder.formula or not has_column(given, input_of(model, n))
    }
    new, sources = with_values(given, filled), None
    if encoder.formula:
        sources, new = _encoded(encoder, read_table(new) if new else read_table({"": [0]}))
    prediction = predict(posterior, new, posterior.sample.entropy, encoder)
    if response not in prediction.conditionals:
        raise ConjugoError(f"The table in over has none of the inputs of {response}.")
    conditional = prediction.conditionals[response]
    count = conditional.term.shape[0]

    def column(name: str) -> Table:
        if not has_column(given, name):
            raise unknown_name("column of over called", name, getattr(given, "columns", given))
        table = read_table({name: given[name]}) if isinstance(given, Mapping) else given
        return table.take(np.zeros(count, int)) if len(table) == 1 else table

    def subgroups(name: str) -> tuple[Axis, np.ndarray]:
        facts, table = facts_of(model, encoder, name) or {}, column(name)
        labelled = "levels" in facts or not facts
        found = CodedRows.read(_with_fitted_labels(table, name, facts), {name: labelled})
        return _subgroups(name, found, facts.get("levels") or table.levels(name) or ())

    numbers = column(weights).numbers(weights) if isinstance(weights, str) else weights
    weights = np.ones(count) if weights is None else _checked_weights(numbers, count)
    is_filled = not all(has_column(given, name) for name in [*optional, *replaced])
    notes = [*getattr(new, "notes", ())]
    for name, labels in prediction.unseen.items():
        notes.append(f"{name} {listed(map(str, labels))}: never fitted, so drawn from the population.")
    description = f"the {count:,} rows given" if count > 1 else "the one row given"
    return Rows(
        conditional.model(),
        conditional.term,
        conditional.values,
        weights,
        sources,
        subgroups,
        description,
        notes,
        is_filled,
    )
