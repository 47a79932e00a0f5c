"""Applying what a formula learnt to any table: the rows it was learnt from, new rows, or one partition."""

import warnings
from copy import deepcopy
from dataclasses import asdict
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.design import Column, fill_columns, group_labels, plan_columns
from conjugo.formula.estimability import Alias
from conjugo.formula.families import find_family
from conjugo.formula.response import category_labels, read_addition, read_response
from conjugo.formula.terms import GroupTerm, read_formula, term_name
from conjugo.formula.variables import Variables, rows_text, unwrapped
from conjugo.model.encoding import Encoder
from conjugo.tables import Label, Table, read_table

PREDICTORS, OFFSET = "_predictors", "_offset"
_OF_THE_RESPONSE = {"weights": 1.0, "cens": 0.0, "event": 0.0}  # with the value where the response is missing
_LEARNT = ("dropped", "given", "notes", "priors", "order", "predictors")
_CELLS_UNKNOWN = (
    "This fit dropped coefficients, and its file does not say which cells had rows. It knows nothing of a "
    "cell that had none, and treats it as if it were another. Fit the model again to have such rows checked."
)


class DataWarning(UserWarning):
    """Something was left out of a regression, or looks wrong. The result's `notes` say it too."""


class Inputs(dict[str, np.ndarray]):
    """New rows as a model's inputs, with `notes` for the prediction or the update to pass on."""

    notes: list[str]


class FormulaEncoder(Encoder):
    """`columns` are the names in the first table.

    `dropped` lists redundant columns by position, and `aliases` what each was equal to, if that is known.
    Where any were dropped, `given` has the user's priors for the fixed terms, as text by parameter.
    """

    notes: list[str]

    def __init__(self, formula: str, family: str, link: str | None, columns: list[str]) -> None:
        self.formula, self.columns = formula, columns
        self.parsed = read_formula(formula, columns)
        self.family = find_family(family, link, "trials" in self.parsed.additions)
        self.heading = f"{' '.join(formula.split())}, {self.family.name} family, {self.family.link} link"
        response = self.parsed.response
        self.response = (response if unwrapped(response) is response else response.parts[0]).label
        self.variables = Variables()
        self.dropped: list[int] = []
        self.aliases: list[Alias] | None = []
        self.given: dict[str, str] = {}
        self.notes, self.priors, self.order, self.predictors = [], {}, [], {}

    def to_state(self) -> dict[str, Any]:
        state = {"formula": self.formula, "family": self.family.name, "link": self.family.link}
        learnt = {name: getattr(self, name) for name in ("columns", *_LEARNT)}
        aliases = None if self.aliases is None else [asdict(alias) for alias in self.aliases]
        return state | deepcopy(learnt) | asdict(self.variables) | {"aliases": aliases}

    @cached_property
    def all_columns(self) -> list[Column]:
        """An ordinal model's cutpoints span an intercept, whether or not the formula asks for one."""
        terms = self.parsed.fixed
        if self.family.has_cutpoints and () not in terms:
            terms = [(), *terms]
        return plan_columns(terms, self.variables)

    @property
    def fixed_columns(self) -> list[Column]:
        dropped = set(self.dropped)
        return [column for at, column in enumerate(self.all_columns) if at not in dropped]

    @property
    def slope_positions(self) -> list[int]:
        """Where the columns of the predictors' matrix are among `all_columns`."""
        dropped = set(self.dropped)
        return [at for at, column in enumerate(self.all_columns) if column.term and at not in dropped]

    @cached_property
    def group_columns(self) -> list[tuple[GroupTerm, list[Column]]]:
        return [(group, plan_columns(group.terms, self.variables)) for group in self.parsed.groups]

    def categories(self, response: str) -> list[Label]:
        return category_labels(self.parsed.response, self.variables)

    def index_name(self, group: GroupTerm) -> str:
        """The input that holds a group's labels. It has the group's name unless that may be taken."""
        name = term_name(group.group)
        taken = {self.response, "Intercept", "cutpoints", *self.family.parameters}
        return f"_group({name})" if name in taken | {column.name for column in self.all_columns} else name

    def addition_name(self, option: str) -> str:
        """The input for trials, se, weights or cens, spelt so that a message about it names the columns."""
        additions = self.parsed.additions
        if option in ("cens", "event") and "event" in additions:
            return f"cens(1 - {additions['event'].text})"
        return f"{option}({additions[option].text})" if option in additions else ""

    @staticmethod
    def slope_name(group: GroupTerm, column: Column) -> str:
        return f"_slope({column.name}|{term_name(group.group)})"

    def _has(self, table: Table, columns: list[str]) -> bool:
        return all(name in table for name in columns)

    def incomplete_rows(self, table: Table) -> dict[str, np.ndarray]:
        """For each column that makes some rows unusable by being missing, those rows."""
        missing = {name: table.missing(name) for name in self.parsed.predictors}
        response = self.parsed.response.columns
        if self._has(table, response):
            observed = ~np.any([table.missing(name) for name in response], axis=0)
            for option, node in self.parsed.additions.items():
                if option in _OF_THE_RESPONSE and self._has(table, node.columns):
                    missing = {name: table.missing(name) & observed for name in node.columns} | missing
        return {name: rows for name, rows in missing.items() if rows.any()}

    def _with_known_labels(self, table: Table) -> Table:
        """New rows spelt as the fitted ones were, which may have shown that NA or None is a label."""
        known = {name: facts.get("levels") for name, facts in self.predictors.items()}
        if (response := unwrapped(self.parsed.response)).kind == "name":
            known[response.value] = self.variables.levels.get(self.parsed.response.text)
        for name, levels in known.items():
            if levels and name in table:
                table = table.keeping(
                    name, levels, numeric=self.predictors.get(name, {}).get("numeric", False)
                )
        return table

    def takes_rows(self, new: Any) -> bool:
        """Whether `new` is a table, and not None or a count of rows."""
        return new is not None and not (isinstance(new, Integral) and not self.parsed.predictors)

    def read_rows(self, new: Any) -> Table:
        table = self._with_known_labels(read_table(new))
        for name, rows in self.incomplete_rows(table).items():
            raise ConjugoError(
                f"{name} is missing on {rows_text(table, rows)}. Fill it in or remove the row."
            )
        return table

    def _failed_aliases(self, table: Table) -> np.ndarray:
        """For each row and each dropped column, whether the row breaks what held in the fitted ones."""
        if not self.aliases:
            return np.zeros((len(table), 0), dtype=bool)
        design = fill_columns(self.all_columns, self.variables, table)
        pairs = zip(self.dropped, self.aliases, strict=True)
        return ~np.column_stack([alias.holds(design, at) for at, alias in pairs])

    def estimable(self, new: Any) -> np.ndarray:
        return np.asarray(~self._failed_aliases(self.read_rows(new)).any(axis=1))

    def _check_estimable(self, table: Table) -> None:
        failed = self._failed_aliases(table)
        rows = np.asarray(failed.any(axis=1))
        if not rows.any():
            return
        assert self.aliases is not None
        row = int(rows.argmax())
        first = int(failed[row].argmax())
        involved = [self.all_columns[at] for at in [self.dropped[first], *self.aliases[first].sources]]
        names = dict.fromkeys(name for column in involved for node in column.term for name in node.columns)
        cell = ", ".join(f"{name} = {table.labels(name)[row]}" for name in names)
        raise ConjugoError(
            f"The fitted rows do not determine a prediction for {cell}, on {rows_text(table, rows)}: they "
            f"have none like it to estimate {involved[0].name} from. Leave it out, add such rows with "
            f"update, or fit again with a proper prior for {term_name(involved[0].term)}."
        )

    def __call__(self, new: Any) -> Any:
        """The inputs of rows to predict."""
        if not self.takes_rows(new):
            return new
        table = self.read_rows(new)
        self._check_estimable(table)
        return self.encode(table)

    def encode(self, table: Table) -> Inputs:
        """The model's inputs by name. The response, weights and censoring are there if `table` has them."""
        inputs = Inputs(self.encode_numbers(table) | self.encode_groups(table))
        inputs.notes = [
            note for node in self.parsed.variables if (note := self.variables.extrapolation(node, table))
        ]
        if self.aliases is None:
            inputs.notes.append(_CELLS_UNKNOWN)
        for note in inputs.notes:
            warnings.warn(note, DataWarning, stacklevel=4)
        return inputs

    def encode_groups(self, table: Table) -> dict[str, np.ndarray]:
        return {
            self.index_name(group): group_labels(group.group, self.variables, table)
            for group in self.parsed.groups
        }

    def encode_numbers(self, table: Table) -> dict[str, np.ndarray]:
        """Every input but the groups' labels."""
        variables, inputs = self.variables, self._encode_response(table)
        # Even with no columns, the matrix says how many rows there are.
        inputs[PREDICTORS] = fill_columns([c for c in self.fixed_columns if c.term], variables, table)
        for group, columns in self.group_columns:
            slopes = [column for column in columns if column.term]
            for column, values in zip(slopes, fill_columns(slopes, variables, table).T, strict=True):
                inputs[self.slope_name(group, column)] = values
        return inputs

    def without_dropped(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Inputs that were encoded before it was known which columns to drop, as they would be now."""
        places = [at for at, column in enumerate(self.all_columns) if column.term]
        kept = ~np.isin(places, self.dropped)
        return inputs | {PREDICTORS: inputs[PREDICTORS][:, kept]} if self.dropped else inputs

    def _encode_response(self, table: Table) -> dict[str, np.ndarray]:
        """With the offset, and whatever else the left side of the formula names."""
        parsed, variables = self.parsed, self.variables
        inputs: dict[str, np.ndarray] = {}
        if parsed.offsets:
            inputs[OFFSET] = np.sum([variables.numbers(node, table) for node in parsed.offsets], axis=0)
        for option, node in parsed.additions.items():
            if option not in _OF_THE_RESPONSE or self._has(table, node.columns):
                values = read_addition(option, node, variables, table)
                inputs[self.addition_name(option)] = np.nan_to_num(
                    values, nan=_OF_THE_RESPONSE.get(option, np.nan)
                )
        if self._has(table, parsed.response.columns):
            trials = inputs.get(self.addition_name("trials"))
            inputs[self.response] = read_response(parsed, self.family, variables, table, trials)
        return inputs


def encoder_from_state(state: dict[str, Any]) -> FormulaEncoder:
    """The encoder whose `to_state()` gave this."""
    try:
        state = deepcopy(state)
        encoder = FormulaEncoder(state["formula"], state["family"], state["link"], state["columns"])
        encoder.variables = Variables(state["transforms"], state["levels"], state["logicals"])
        vars(encoder).update({name: state[name] for name in _LEARNT})
        encoder.aliases = state["aliases"] and [Alias(**alias) for alias in state["aliases"]]
    except (KeyError, TypeError) as error:
        raise ConjugoError(f"The saved formula is damaged ({error}). Fit the model again.") from None
    return encoder
