"""Applying what a formula learnt to any table: the rows it was learnt from, new rows, or one partition."""

import warnings
from collections.abc import Collection
from copy import deepcopy
from dataclasses import asdict
from numbers import Integral
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.predictor import Role
from conjugo.formula.specification import Formula
from conjugo.formula.terms.base import Undetermined
from conjugo.formula.terms.groups import Group
from conjugo.formula.terms.uncertain import Uncertain
from conjugo.formula.variables import Variables, rows_text, unwrapped
from conjugo.model.encoding import Encoder, GroupInput, UncertainInputs
from conjugo.tables import Label, Table, read_table

_LEARNT = ("notes", "priors", "order", "predictors")


class DataWarning(UserWarning):
    """Something was left out of a regression, or looks wrong. The result's `notes` say it too."""


class Inputs(dict[str, np.ndarray]):
    """New rows as a model's inputs, with `notes` for the prediction or the update to pass on."""

    notes: list[str]


def _heading(text: str, parsed: Formula) -> str:
    parts = [" ".join(text.split())]
    alike = len({(response.family.name, response.family.link) for response in parsed.responses}) == 1
    for response in parsed.responses:
        family, whose = response.family, "" if alike else f" for {response.tag}"
        parts.append(f"{family.name} family{whose}, {family.link} link")
        for predictor in parsed.of(response):
            if predictor.role is Role.OWN:
                link = family.parameters[predictor.parameter].link
                parts.append(f"{link} link for {predictor.prefix.removesuffix('_')}")
    return ", ".join([*dict.fromkeys(parts), *(["correlated residuals"] if parsed.rescor else [])])


class FormulaEncoder(Encoder):
    """`parsed` has the responses and terms, each with what it learnt."""

    notes: list[str]

    def __init__(self, text: str, parsed: Formula) -> None:
        self.formula, self.parsed, self.heading = text, parsed, _heading(text, parsed)
        self.variables, self.notes = parsed.learnt, parsed.notes
        self.priors, self.order, self.predictors = {}, [], {}

    def to_state(self) -> dict[str, Any]:
        parsed = self.parsed
        state = {
            "formula": self.formula,
            "family": "; ".join(response.family.name for response in parsed.responses),
            "link": "; ".join(response.family.link for response in parsed.responses),
            "nonlinear": parsed.nonlinear,
            "objects": [name for term in parsed.terms for name in term.objects],
            "columns": parsed.columns,
            "most_dense": parsed.most_dense,
            "terms": [term.state for term in parsed.terms],
        }
        return deepcopy(state | {name: getattr(self, name) for name in _LEARNT}) | asdict(self.variables)

    def categories(self, response: str) -> list[Label]:
        return next((one.categories for one in self.parsed.responses if one.name == response), [])

    def name_of(self, spelling: str) -> str:
        names = (one.family.parameter_called(spelling) for one in self.parsed.responses)
        known = (name for name in names if name and name in self.order)
        return spelling if spelling in self.order else next(known, spelling)

    def group_inputs(self) -> dict[str, GroupInput]:
        return {
            name: GroupInput([column for node in member for column in node.columns], not term.grouping.cov)
            for term in self.parsed.terms
            if isinstance(term, Group)
            for name, member in term.indices.items()
        }

    def idle_columns(self, changed: Collection[str]) -> set[str]:
        parsed, inputs = self.parsed, self.group_inputs().values()
        nodes = [
            *parsed.variables,
            *parsed.numbers,
            *(node for one in parsed.responses for node in one.known),
        ]
        nodes += [node for term in parsed.terms if not isinstance(term, Group) for node in term.groupings]
        nodes += [node for node in parsed.groupings if node.kind != "name"]
        busy = {name for node in nodes for name in node.columns}
        for columns, takes_new in inputs:
            busy.update(columns if not takes_new or any(name in changed for name in columns) else ())
        return {name for one in inputs for name in one.columns} - busy

    def uncertain_inputs(self) -> dict[str, UncertainInputs]:
        terms = (term for term in self.parsed.terms if isinstance(term, Uncertain))
        return {source.column: source.inputs for term in terms for source in term.sources}

    def incomplete_rows(self, table: Table) -> dict[str, np.ndarray]:
        """For each column that makes some rows unusable by being missing, those rows."""
        missing = {name: table.missing(name) for name in self.parsed.required}
        for response in self.parsed.responses:
            for name, rows in response.lacking(table).items():
                missing[name] = rows | missing.get(name, False)
        return {name: rows for name, rows in missing.items() if rows.any()}

    def _with_known_labels(self, table: Table) -> Table:
        """New rows spelt as the fitted ones were, which may have shown that NA or None is a label."""
        known = {name: facts.get("levels") for name, facts in self.predictors.items()}
        for response in self.parsed.responses:
            if (source := unwrapped(response.node)).kind == "name" and response.categories:
                known[source.value] = response.categories
        for name, levels in known.items():
            if levels and name in table:
                numeric = self.predictors.get(name, {}).get("numeric", False)
                table = table.keeping(name, levels, numeric=numeric)
        return table

    def takes_rows(self, new: Any) -> bool:
        """Whether `new` is a table, and not None or a count of rows."""
        return new is not None and not (isinstance(new, Integral) and not self.parsed.sources)

    def read_rows(self, new: Any) -> Table:
        table = self._with_known_labels(read_table(new))
        for name, rows in self.incomplete_rows(table).items():
            raise ConjugoError(
                f"{name} is missing on {rows_text(table, rows)}. Fill it in or remove the row."
            )
        return table

    @property
    def has_gaps(self) -> bool:
        return any(term.has_gaps for term in self.parsed.terms)

    def _undetermined(self, table: Table) -> list[Undetermined]:
        return [found for term in self.parsed.terms if (found := term.undetermined(table))]

    def estimable(self, new: Any) -> np.ndarray:
        table = self.read_rows(new)
        return np.asarray(
            ~np.any([np.zeros(len(table)), *(one.rows for one in self._undetermined(table))], 0)
        )

    def __call__(self, new: Any) -> Any:
        """The inputs of rows to predict."""
        if not self.takes_rows(new):
            return new
        table = self.read_rows(new)
        for found in self._undetermined(table):
            raise ConjugoError(found.reason)
        return self.encode(table)

    def encode(self, table: Table) -> Inputs:
        """The model's inputs by name. A response, weights and censoring are there if `table` has them."""
        inputs = Inputs(self.encode_numbers(table) | self.encode_labels(table))
        notes = [self.variables.extrapolation(node, table) for node in self.parsed.variables]
        notes += [note for term in self.parsed.terms for note in term.cautions(table)]
        inputs.notes = list(filter(None, notes))
        for note in inputs.notes:
            warnings.warn(note, DataWarning, stacklevel=4)
        return inputs

    def encode_labels(self, table: Table) -> dict[str, np.ndarray]:
        return {name: one for term in self.parsed.terms for name, one in term.encode_labels(table).items()}

    def encode_numbers(self, table: Table) -> dict[str, np.ndarray]:
        """Every input but the groups' labels."""
        inputs: dict[str, np.ndarray] = {}
        for response in self.parsed.responses:
            inputs |= response.encode(table)
        for term in self.parsed.terms:
            inputs |= term.encode(table)
        return inputs

    def without_dropped(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Inputs that were encoded before it was known which columns to drop, as they would be now."""
        for predictor in self.parsed.predictors.values():
            inputs = predictor.fixed.without_dropped(inputs)
        return inputs


def encoder_from_state(state: dict[str, Any]) -> FormulaEncoder:
    """The encoder whose `to_state()` gave this."""
    try:
        state = deepcopy(state)
        variables = Variables(state["transforms"], state["levels"], state["logicals"])
        parsed = Formula(
            state["formula"], state["family"], state["link"], state["columns"], state["nonlinear"], variables
        )
        parsed.most_dense, parsed.notes = state["most_dense"], state["notes"]
        for term, learnt in zip(parsed.terms, state["terms"], strict=True):
            term.state = learnt
        encoder = FormulaEncoder(state["formula"], parsed)
        vars(encoder).update({name: state[name] for name in _LEARNT})
    except (KeyError, TypeError) as error:
        raise ConjugoError(f"The saved formula is damaged ({error}). Fit the model again.") from None
    return encoder
