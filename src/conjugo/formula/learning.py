"""Everything that a formula takes from its data: its rows, levels, knots and columns."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, listed
from conjugo.formula.design import Column
from conjugo.formula.encoder import FormulaEncoder
from conjugo.formula.estimability import learn_aliases
from conjugo.formula.geometry import Centring, centre_columns, made_from, redundant_columns
from conjugo.formula.measures import Measures
from conjugo.formula.priors import Priors
from conjugo.formula.response import learn_categories
from conjugo.formula.syntax import parse
from conjugo.formula.terms import read_formula, term_name
from conjugo.formula.variables import check_functions, compared_text, is_factor, is_logical, unwrapped
from conjugo.ir import Array
from conjugo.tables import Table, factorize

# What our reader, pandas, readr and Arrow call a column with no name, such as an export's row numbers.
_UNNAMED = re.compile(r"column \d+|Unnamed: \d+|\.\.\.\d+|__index_level_\d+__")
FEW_VALUES = 12


def start_encoder(formula: str, family: str, link: str | None, table: Table) -> FormulaEncoder:
    """An encoder that has learnt only the names of the columns, once every name is known to exist."""
    left, right = parse(formula, table.columns)
    parsed = read_formula(formula, table.columns)
    for node in (right, parsed.response, *parsed.additions.values()):
        check_functions(node)
    if not parsed.response.columns:
        raise ConjugoError(f"The response {parsed.response.text} names no column. Put a name in back quotes.")
    typed = {table.find(name): name for name in left.columns + right.columns}
    unnamed = [name for name in table.columns if name not in typed and _UNNAMED.fullmatch(name)]
    columns = [typed.get(name, name) for name in table.columns if name not in unnamed]
    encoder = FormulaEncoder(formula, family, link, columns)
    encoder.notes += table.notes
    if unnamed and any(node.kind == "." for node in right.walk()):
        encoder.notes.append(
            f"The dot leaves out columns with no name, which often hold row numbers: {listed(unnamed)}."
        )
    return encoder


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


def learn_variables(encoder: FormulaEncoder, table: Table) -> None:
    """Fill in the encoder's transforms, levels and description of the predictors."""
    parsed, variables = encoder.parsed, encoder.variables
    for node in parsed.roots:
        variables.learn_transforms(node, table)
    learn_categories(parsed.response, encoder.family, variables, table)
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
    _describe_predictors(encoder, table)
    _note_lookalikes(encoder, table)


def _describe_predictors(encoder: FormulaEncoder, table: Table) -> None:
    parsed, variables = encoder.parsed, encoder.variables
    factors = [node for node in parsed.variables if node.text in variables.levels]
    kinds = dict.fromkeys(parsed.predictors, "number")
    kinds |= {name: "group" for node in parsed.groupings for name in node.columns}
    kinds |= {name: "number" for node in parsed.variables for name in node.columns}
    labelled = [node for node in factors if not is_logical(unwrapped(node), table)]
    kinds |= {name: "factor" for node in labelled for name in node.columns}
    kinds |= {name: "factor" for node in factors for name in node.columns if table.kind(name) == "boolean"}
    encoder.predictors = {name: describe_column(name, kind, table) for name, kind in kinds.items()}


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
        values = np.sort(table.numbers(name))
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


def _redundancy(columns: list[Column], factor: Array, at: int, redundant: list[int]) -> ConjugoError:
    name, sources = columns[at].name, [columns[other].name for other in made_from(factor, at, redundant)]
    if at - redundant.index(at) >= len(factor):
        widest, count = Counter(term_name(column.term) for column in columns[::-1]).most_common(1)[0]
        return ConjugoError(
            f"There are more coefficients ({len(columns):,}) than rows to estimate them from. Remove terms "
            f"such as {widest}, which has {count:,}, or give 'coefficients' a proper prior."
        )
    if sources in ([], ["Intercept"]):
        problem = f"{name} is constant in the rows used, so it has no effect to estimate"
    else:
        problem = f"{name} is collinear with {listed(sources)}, so the data cannot tell their effects apart"
    return ConjugoError(f"{problem}. Remove {term_name(columns[at].term)}, or give {name} a proper prior.")


def dropped_note(encoder: FormulaEncoder) -> str:
    names = listed([encoder.all_columns[at].name for at in encoder.dropped])
    return f"Dropped {names}: in these rows they add nothing to the other columns."


def _given_priors(encoder: FormulaEncoder, priors: Priors) -> dict[str, str]:
    intercept = "cutpoints" if encoder.family.has_cutpoints else "Intercept"
    keys = [
        (column.name, term_name(column.term), "coefficients") if column.term else (intercept,)
        for column in encoder.all_columns
    ]
    return {names[0]: repr(prior) for names in keys if (prior := priors.find(*names)) is not None}


def learn_columns(encoder: FormulaEncoder, measures: Measures, priors: Priors) -> Centring:
    """Drop the columns that empty cells make redundant. Others that are redundant need a prior to stay."""
    columns, counts = encoder.all_columns, measures.counts
    factors = [measures.factor / math.sqrt(measures.weight), measures.plain / math.sqrt(counts["all"])]
    for factor in factors[: 1 + (counts["used"] < counts["all"])]:
        centring = centre_columns(columns, factor)
        if not (redundant := redundant_columns(factor, centring.spreads)):
            if factor is not factors[0]:
                encoder.notes.append("Some coefficients rest on their priors: their rows have no response.")
            return centring
    for at in redundant:
        if not priors.is_proper(columns[at].name, term_name(columns[at].term), "coefficients"):
            if not columns[at].crosses_factor:
                raise _redundancy(columns, factor, at, redundant)
            encoder.dropped.append(at)
    if encoder.dropped:
        encoder.aliases = learn_aliases(measures.plain, encoder.dropped, redundant)
        encoder.given = _given_priors(encoder, priors)
        encoder.notes.append(dropped_note(encoder))
    return centre_columns(encoder.fixed_columns, np.delete(factor, encoder.dropped, axis=1))


def coding_notes(encoder: FormulaEncoder, counts: dict[str, int]) -> list[str]:
    """How the response was understood, where that may not be obvious."""
    name, notes = encoder.response, []
    levels = encoder.variables.levels.get(encoder.parsed.response.text, [])
    if levels != list(range(len(levels))):
        if encoder.family.has_cutpoints:
            notes.append(f"The categories of {name} are, in order: {listed(list(map(str, levels)))}.")
        else:
            notes.append(f"The model gives the chance that {name} is {levels[1]}, not {levels[0]}.")
    if count := counts["missing"]:
        notes.append(f"{name} is missing in {count:,} of the rows, which add nothing but can be predicted.")
    for side in ("left", "right"):
        if count := counts[side]:
            notes.append(f"{name} is censored on the {side} in {count:,} of {counts['all']:,} rows.")
    return notes
