"""The columns that go with a response's rows: those that the fit holds, and those that a user brings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.model import Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.results.categories import categories_of
from conjugo.tables import Label, Table, factorize, read_table
from conjugo.tables.coded import CodedRows

_WIDEST_MATRIX = 20  # columns that are taken from one input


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


def _of_inputs(model: Structure, term: Observation) -> list[Column]:
    """Groups, and the numbers that the response's distribution reads. Others may be derived from it."""
    used, found = ir.leaves(term.distribution.inputs), []
    for name, expr in model.inputs.items():
        if expr.shape[:1] != term.counts.shape or expr is term.value or name.startswith("_"):
            continue
        if expr.attr.dimension is not None and expr.ndim == 1:
            found.append(Column(name, expr.value.astype(np.intp), model.dimensions[expr.attr.dimension]))
        elif name in used and expr.ndim == 1:
            found.append(Column(name, expr.value))
        elif name in used and expr.ndim == 2:
            found += [Column(f"{name}[:,{at}]", one) for at, one in enumerate(expr.value.T[:_WIDEST_MATRIX])]
    return found


def fitted_columns(model: Structure, encoder: Encoder, term: Observation) -> dict[str, Column]:
    """A formula's source columns, or else the model's named inputs."""
    if term.counts.ndim != 1:
        return {}
    rows = CodedRows.joined(encoder.sources) if encoder.sources else None
    if rows is None or rows.count != len(term.counts):
        return {column.name: column for column in _of_inputs(model, term)}
    labels = {name: tuple("NA" if one is None else one for one in own) for name, own in rows.labels.items()}
    return {name: Column(name, values, labels.get(name)) for name, values in rows.columns.items()}


def _fitted_rows(table: Table, model: Structure, encoder: Encoder, term: Observation) -> Table:
    """Without the rows that a formula dropped for a missing predictor."""
    count, names = len(term.counts), [name for name in encoder.predictors if name in table]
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
    own, found = fitted_columns(model, encoder, term) if wanted else {}, []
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
