"""The columns that go with a response's rows: those that the fit holds, and those that a user brings."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.questions.predictors import input_of
from conjugo.inference.questions.rows import fitted_columns
from conjugo.model import Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.results.categories import categories_of
from conjugo.tables import Label, Table, factorize, read_table


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers, or positions among `labels`. Labels that are dates are `ordered`."""

    name: str
    values: np.ndarray
    labels: tuple[Label, ...] | None = None
    ordered: bool = False

    def __getitem__(self, rows: np.ndarray) -> "Column":
        return Column(self.name, self.values[rows], self.labels, self.ordered)

    @property
    def is_number(self) -> bool:
        return self.labels is None

    def as_groups(self) -> "Column":
        """With its labels sorted, so that equal columns have equal codes."""
        if self.labels is None:
            return Column(self.name, *factorize(self.name, self.values))
        codes, labels = factorize(self.name, list(self.labels))
        return Column(self.name, codes[self.values], labels)


def reads(encoder: Encoder, term: Observation, name: str) -> bool:
    """Whether a column enters a response's distribution. In a formula, it is changed to see what follows."""
    used = ir.leaves(term.distribution.inputs)
    if name not in encoder.predictors:
        return name in used

    def extremes(facts: Mapping[str, Any]) -> list[Any]:
        values = facts["levels"] if "levels" in facts else [facts["low"], facts["high"]]
        return [values[0], values[-1]]

    rows = {other: extremes(facts)[-1:] * 3 for other, facts in encoder.predictors.items()}
    rows[name] = [*extremes(encoder.predictors[name]), encoder.predictors[name]["typical"]]
    try:
        with warnings.catch_warnings(action="ignore"):
            inputs = encoder(rows)
    except ConjugoError:  # such rows cannot be predicted
        return True
    return any(np.any(values[1:] != values[:1]) for key, values in inputs.items() if key in used)


def held_columns(model: Structure, encoder: Encoder, term: Observation) -> dict[str, Column]:
    """Groups, and the numbers that the model's distributions read. Others may be made from the response."""
    if term.counts.ndim != 1:
        return {}
    try:
        rows = fitted_columns(model, encoder, term)
    except ConjugoError:  # an older file has a formula's inputs, but not its columns
        rows = fitted_columns(model, Encoder(), term)
    priors = (expr for parameter in model.parameters.values() for expr in parameter.inputs)
    used = ir.leaves([*term.distribution.inputs, *priors])
    found, responses = {}, {one.name for one in model.responses}
    for name, values in rows.columns.items():
        source = model.inputs.get(input_of(model, name))
        is_read = source is not term.value and (name in rows.labels or input_of(model, name) in used)
        if name in responses and (name == term.name or not reads(encoder, term, name)):
            continue  # it may well depend on this response's noise
        if name in encoder.predictors or (is_read and not name.startswith("_")):
            labels = tuple("NA" if one is None else one for one in rows.labels.get(name, ()))
            found[name] = Column(name, values, labels or None)
    return found


def _fitted_rows(table: Table, model: Structure, encoder: Encoder, term: Observation) -> Table:
    """Without the rows that a formula dropped for a missing predictor."""
    optional = {name for name, inputs in encoder.uncertain_inputs().items() if inputs.may_lack}
    count, names = len(term.counts), [n for n in encoder.predictors if n in table and n not in optional]
    if len(table) > count and names:
        table = table.take(~np.any([table.missing(name) for name in names], axis=0))
    if len(table) != count:
        raise ConjugoError(
            f"The fit has {count:,} rows of {term.name}, but the data have {len(table):,}. Pass the table "
            "that was fitted, with its rows in the same order."
        )
    plain = term.value.ndim == 1 and categories_of(model, term, encoder) is None
    if plain and term.name in table and table.kind(term.name) == "number":
        given, fitted = table.numbers(term.name), term.value.value
        if not np.allclose(given, fitted, equal_nan=True) and np.allclose(
            np.sort(given), np.sort(fitted), equal_nan=True
        ):
            raise ConjugoError(f"The data have {term.name} in another order than the fit. Sort both alike.")
    return table


def _read(table: Table, name: str) -> Column:
    if table.missing(name).any():
        raise ConjugoError(
            f"{name} is missing on {table.where(int(table.missing(name).argmax()))}. Fill it in, or give "
            "such rows a label of their own."
        )
    if table.kind(name) == "number":
        return Column(name, table.numbers(name))
    return Column(name, *factorize(name, table.labels(name)), ordered=table.kind(name) == "date")


def _as_mapping(chosen: Any, option: str) -> dict[str, Any]:
    """Each column by name, with its values or else None."""
    if chosen is None or isinstance(chosen, str):
        return {} if chosen is None else {chosen: None}
    if isinstance(chosen, Mapping) or hasattr(chosen, "columns"):
        return {str(name): chosen[name] for name in chosen}
    if np.ndim(chosen) != 1:
        raise ConjugoError(f"{option}= takes a column's name, or a value for each row, but is {chosen!r}.")
    return {str(getattr(chosen, "name", None) or option): chosen}


def chosen_columns(
    model: Structure, encoder: Encoder, term: Observation, chosen: Any, data: Any, option: str
) -> list[Column]:
    """From a name, a list of names, a value for each row, or a mapping of names to such values."""
    are_names = isinstance(chosen, list | tuple) and all(isinstance(one, str) for one in chosen)
    are_names = are_names and (len(chosen) != term.counts.size or not chosen)
    wanted = dict.fromkeys(chosen) if are_names else _as_mapping(chosen, option)
    if wanted and term.counts.ndim != 1:
        raise ConjugoError(f"{term.name} is not one column of rows, so {option}= cannot apply to it.")
    own, found = held_columns(model, encoder, term) if wanted else {}, []
    for name, values in wanted.items():
        if values is None and name in own:
            found.append(own[name])
        elif values is None and data is None:
            raise ConjugoError(
                f"The fit has no column {name!r} in the rows of {term.name}. It has "
                f"{', '.join(own) or 'none'}. For another column, pass the fitted table as the data too."
            )
        else:
            table = read_table(data if values is None else {name: values})
            found.append(_read(_fitted_rows(table, model, encoder, term), name))
    return found
