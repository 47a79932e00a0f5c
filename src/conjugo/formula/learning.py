"""What a formula takes from its data before any model is built: its rows, levels, knots and cells."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, listed
from conjugo.formula.all_rows import AllRows
from conjugo.formula.encoder import FormulaEncoder
from conjugo.formula.priors import Priors
from conjugo.formula.specification import Formula
from conjugo.formula.syntax import Node, parse
from conjugo.formula.terms import kind_of
from conjugo.formula.terms.curve import Curve
from conjugo.formula.variables import (
    FUNCTION_NAMES,
    check_functions,
    compared_text,
    is_factor,
    is_logical,
    unwrapped,
)
from conjugo.tables import Table, factorize

# What our reader, pandas, readr and Arrow call a column with no name, such as an export's row numbers.
_UNNAMED = re.compile(r"column \d+|Unnamed: \d+|\.\.\.\d+|__index_level_\d+__")
FEW_VALUES = 12


def _joined(given: Any, expected: str) -> str:
    """Text, or a list of its parts."""
    parts = given if isinstance(given, list | tuple) else [given]
    if not parts or not all(isinstance(part, str) for part in parts):
        raise ConjugoError(f"{expected}, or a list of them, not {type(given).__name__}.")
    return "; ".join(parts)


@dataclass(frozen=True)
class Request:
    """The arguments of `regress`, but for the data."""

    formula: str
    family: str
    link: str | None
    priors: Mapping[str, Any] | None
    nonlinear: bool
    objects: Mapping[str, Any]

    @classmethod
    def checked(
        cls,
        formula: str | Sequence[str],
        family: str | Sequence[str] = "normal",
        priors: Mapping[str, Any] | None = None,
        link: str | Sequence[str] | None = None,
        nonlinear: bool = False,
        objects: Mapping[str, Any] | None = None,
    ) -> "Request":
        text = _joined(formula, "The formula comes first, as text such as 'y ~ x'")
        family = _joined(family, "The family must be a name such as 'poisson'")
        link = None if link is None else _joined(link, "The link must be a name such as 'probit'")
        if not isinstance(objects, Mapping | None):
            raise ConjugoError("objects must map names to matrices or graphs, as in {'A': matrix}.")
        Priors(priors)
        return cls(text, family, link, priors, bool(nonlinear), objects or {})


def _check_not_nested(root: Node) -> None:
    for node in root.walk():
        if node.kind == "call" and kind_of(node) and node.value not in FUNCTION_NAMES:
            raise ConjugoError(
                f"{node.text} is a term of its own, and cannot be inside a function, a group term or a "
                "response. Add it with +."
            )


def start_encoder(request: Request, table: Table) -> FormulaEncoder:
    """An encoder that has learnt only the names of the columns, once every name is known to exist."""
    sides = [side for part in parse(request.formula, table.columns) for side in part]
    typed = {table.find(name): name for side in sides for name in side.names if name in table}
    unnamed = [name for name in table.columns if name not in typed and _UNNAMED.fullmatch(name)]
    columns = [typed.get(name, name) for name in table.columns if name not in unnamed]
    parsed = Formula(request.formula, request.family, request.link, columns, request.nonlinear)
    nodes = [*parsed.roots, *(node for one in parsed.predictors.values() for node in one.subtracted)]
    for node in nodes:
        _check_not_nested(node)
        check_functions(node)
    for term in parsed.terms:
        if isinstance(term, Curve):
            term.check_names(table)
    for name in (name for node in nodes for name in node.columns):
        table.find(name)
    parsed.notes += table.notes
    if unnamed and any(node.kind == "." for side in sides for node in side.walk()):
        parsed.notes.append(
            f"The dot leaves out columns with no name, which often hold row numbers: {listed(unnamed)}."
        )
    return FormulaEncoder(request.formula, parsed)


@dataclass(frozen=True)
class Losses:
    """Of `rows` rows, those that are `dropped` for lack of a predictor, and how many lack each."""

    rows: int
    dropped: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    first: str = ""

    def merged(self, other: "Losses") -> "Losses":
        return Losses(
            self.rows + other.rows,
            self.dropped + other.dropped,
            self.causes + other.causes,
            self.first or other.first,
        )


def find_losses(encoder: FormulaEncoder, table: Table) -> tuple[Losses, np.ndarray | None]:
    """With the rows that have every predictor, unless all do."""
    if not (missing := encoder.incomplete_rows(table)):
        return Losses(len(table)), None
    dropped = np.any(list(missing.values()), axis=0)
    causes = Counter({name: int(rows.sum()) for name, rows in missing.items()})
    return Losses(len(table), int(dropped.sum()), causes, table.where(int(dropped.argmax()))), ~dropped


def note_losses(encoder: FormulaEncoder, losses: Losses) -> None:
    if not losses.rows:
        raise ConjugoError("The data have no rows.")
    causes = listed([f"{name} ({count:,})" for name, count in losses.causes.items()])
    if losses.dropped == losses.rows:
        raise ConjugoError(f"Every row lacks a predictor: {causes}. Remove a column that is mostly empty.")
    if losses.dropped:
        encoder.notes.append(
            f"Dropped {losses.dropped:,} of {losses.rows:,} rows for missing values of {causes}. The first "
            f"is {losses.first}."
        )


def learn_variables(
    encoder: FormulaEncoder,
    table: Table,
    objects: Mapping[str, Any],
    priors: Priors | None = None,
    rows: AllRows[Table] | None = None,
) -> None:
    """Fill in the transforms, the levels, the state of each term and the description of the columns.

    If `rows` are given, `table` need have only a few of them, with every label and each column's extremes.
    """
    parsed, variables = encoder.parsed, encoder.variables
    for node in parsed.roots:
        variables.learn_transforms(node, table)
    for response in parsed.responses:
        response.learn(table)
    parsed.plan_predictors()
    for node in parsed.variables:
        if is_logical(node, table):
            variables.learn_logical(node, table)
        elif is_factor(node, table):
            variables.learn_levels(node, table)
            if len(levels := variables.levels[node.text]) < 2:
                raise ConjugoError(
                    f"{node.label} is {levels[0]!r} in every row used, so it has no effect to estimate. "
                    "Remove it from the formula."
                )
    for term in parsed.terms:
        term.learn(table, objects)
        term.learn_from_all(rows or AllRows(table))
    for predictor in parsed.predictors.values():
        predictor.fixed.choose_shrunk(priors or Priors(None))
    _describe_predictors(encoder, table)
    _note_lookalikes(encoder, table)


def _describe_predictors(encoder: FormulaEncoder, table: Table) -> None:
    parsed, variables = encoder.parsed, encoder.variables
    factors = [node for node in parsed.variables if node.text in variables.levels]
    kinds = dict.fromkeys(parsed.sources, "number")
    kinds |= {name: "group" for node in parsed.groupings for name in node.columns}
    kinds |= {name: "number" for node in parsed.variables for name in node.columns}
    timed = {name for term in parsed.terms for node in term.times for name in node.columns}
    kinds |= {name: "number" for node in parsed.numbers for name in node.columns if name in timed}
    labelled = [node for node in factors if not is_logical(unwrapped(node), table)]
    kinds |= {name: "factor" for node in labelled for name in node.columns}
    kinds |= {name: "factor" for node in factors for name in node.columns if table.kind(name) == "boolean"}
    encoder.predictors = {name: describe_column(name, kind, table) for name, kind in kinds.items()}
    for name in timed:
        encoder.predictors[name]["is_time"] = True
    for node in factors[::-1]:  # levels in the order of their coding, so that the reference is first
        facts = encoder.predictors[source.value] if (source := unwrapped(node)).kind == "name" else {}
        if set(facts.get("levels", ())) == set(variables.levels[node.text]):
            facts["levels"] = list(variables.levels[node.text])


def _note_lookalikes(encoder: FormulaEncoder, table: Table) -> None:
    """Where a column is read by its labels. As yes and no, "Yes" and "yes" are the same."""
    parsed = encoder.parsed
    compared = [pair[0] for root in parsed.roots for node in root.walk() if (pair := compared_text(node))]
    factors = [node for node in parsed.variables if is_factor(node, table)]
    by_label = {name for node in [*compared, *factors, *parsed.groupings] for name in node.columns}
    for name in (name for name in encoder.predictors if name in by_label):
        if alike := table.lookalikes(name):
            encoder.notes.append(f"{name} has labels that look alike but count as different: {alike[0]}.")


def describe_column(name: str, kind: str, table: Table) -> dict[str, Any]:
    if kind == "number" and table.kind(name) in ("number", "boolean"):
        values = np.sort(table.numbers(name)[~table.missing(name)])
        distinct = values[np.append(True, values[1:] > values[:-1])]
        facts = {
            "kind": kind,
            "typical": float(values[len(values) // 2]),  # a value that occurs
            "low": float(values[0]),
            "high": float(values[-1]),
            "whole": bool((distinct == distinct.round()).all()),
        }
        return facts | {"values": distinct.tolist()} if len(distinct) <= FEW_VALUES else facts
    counts = Counter(table.labels(name).tolist())
    levels = list(factorize(name, list(counts))[1])
    typical = max(levels, key=counts.__getitem__)
    kind = "group" if kind == "group" else "factor"
    if kind == "factor" and (declared := table.levels(name)):
        levels = [level for level in declared if level in counts]
    return {"kind": kind, "typical": typical, "levels": levels, "numeric": table.has_numeric_labels(name)}


def merge_descriptions(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """What `describe_column` says of two sets of rows together. The typical value stays."""
    merged = dict(old)
    if old["kind"] == "group" and not set(new["levels"]) <= set(old["levels"]):
        merged["levels"] = list(factorize(name, [*old["levels"], *new["levels"]])[1])
    if old["kind"] == new["kind"] == "number":
        merged |= {"low": min(old["low"], new["low"]), "high": max(old["high"], new["high"])}
        merged["whole"] = old.get("whole", False) and new["whole"]
        values = sorted({*merged.pop("values", []), *new.get("values", [])})
        if "values" in old and "values" in new and len(values) <= FEW_VALUES:
            merged["values"] = values
    return merged
