"""Everything that a formula takes from its data: levels, knots, and the scales of default priors."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.design import Column, fill_columns
from conjugo.formula.encoder import OFFSET, FormulaEncoder
from conjugo.formula.families import moments, typical_predictor
from conjugo.formula.geometry import Centring, centre_columns, made_from, redundant_columns, triangular_factor
from conjugo.formula.priors import Priors
from conjugo.formula.response import learn_categories
from conjugo.formula.syntax import parse
from conjugo.formula.terms import read_formula, term_name
from conjugo.formula.variables import check_functions, is_factor, rows_text
from conjugo.ir import Array
from conjugo.tables import Table, factorize


@dataclass(frozen=True)
class Scales:
    """What default priors are made from. `slopes` has the mean and sd of each input that is a slope."""

    centre: float
    spread: float
    fixed: Centring
    slopes: dict[str, tuple[float, float]]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)


def start_encoder(formula: str, family: str, link: str | None, table: Table) -> FormulaEncoder:
    """An encoder that has learnt only the names of the columns, once every name is known to exist."""
    left, right = parse(formula, table.columns)
    parsed = read_formula(formula, table.columns)
    for node in (right, parsed.response, *parsed.additions.values()):
        check_functions(node)
    if not parsed.response.columns:
        raise ConjugoError(f"The response {parsed.response.text} names no column. Put a name in back quotes.")
    typed = {table.find(name): name for name in left.columns + right.columns}
    encoder = FormulaEncoder(formula, family, link, [typed.get(name, name) for name in table.columns])
    encoder.notes += table.notes
    return encoder


def complete_rows(encoder: FormulaEncoder, table: Table) -> Table:
    """The rows that have every predictor. The others are counted in a note."""
    if not len(table):
        raise ConjugoError("The data have no rows.")
    if not (missing := encoder.incomplete_rows(table)):
        return table
    dropped = np.any(list(missing.values()), axis=0)
    causes = _listed([f"{name} ({rows.sum():,})" for name, rows in missing.items()])
    if dropped.all():
        raise ConjugoError(f"Every row lacks a predictor: {causes}. Remove a column that is mostly empty.")
    encoder.notes.append(
        f"Dropped {dropped.sum():,} of {len(table):,} rows for missing values of {causes}. The first is "
        f"{table.where(int(dropped.argmax()))}."
    )
    return table.take(~dropped)


def learn_variables(encoder: FormulaEncoder, table: Table) -> None:
    """Fill in the encoder's transforms, levels and description of the predictors."""
    parsed, variables = encoder.parsed, encoder.variables
    for node in (
        parsed.response,
        *parsed.additions.values(),
        *parsed.variables,
        *parsed.offsets,
        *parsed.groupings,
    ):
        variables.learn_transforms(node, table)
    learn_categories(parsed.response, encoder.family, variables, table)
    for node in parsed.variables:
        if is_factor(node, table):
            variables.learn_levels(node, table)
            if len(levels := variables.levels[node.text]) < 2:
                raise ConjugoError(
                    f"{node.label} is {levels[0]!r} in every row used, so it has no effect to estimate. "
                    "Remove it from the formula."
                )
    kinds = dict.fromkeys(parsed.predictors, "number")
    kinds |= {name: "group" for node in parsed.groupings for name in node.columns}
    for node in sorted(parsed.variables, key=lambda node: node.text in variables.levels):
        kinds |= dict.fromkeys(node.columns, "factor" if node.text in variables.levels else "number")
    encoder.predictors = {name: _describe(name, kind, table) for name, kind in kinds.items()}
    for name in kinds:
        if table.kind(name) == "label" and (alike := table.lookalikes(name)):
            encoder.notes.append(f"{name} has labels that look alike but count as different: {alike[0]}.")


def _describe(name: str, kind: str, table: Table) -> dict[str, Any]:
    if kind == "number" and table.kind(name) in ("number", "boolean"):
        values = table.numbers(name)
        middle = float(np.partition(values, len(values) // 2)[len(values) // 2])  # a value that occurs
        return {"kind": kind, "typical": middle, "low": float(values.min()), "high": float(values.max())}
    counts = Counter(table.labels(name).tolist())
    levels = list(factorize(name, list(counts))[1])
    typical = max(levels, key=counts.__getitem__)
    return {"kind": "group" if kind == "group" else "factor", "typical": typical, "levels": levels}


def row_weights(encoder: FormulaEncoder, inputs: dict[str, Array]) -> Array:
    """How many times each row counts."""
    weights = ~np.isnan(inputs[encoder.response]) * inputs.get(
        encoder.addition_name("weights"), np.float64(1)
    )
    if not weights.any():
        raise ConjugoError(f"{encoder.response} is missing, or has no weight, in every row used.")
    return np.asarray(weights)


def _redundancy(columns: list[Column], factor: Array, at: int, redundant: list[int]) -> ConjugoError:
    name, sources = columns[at].name, [columns[other].name for other in made_from(factor, at, redundant)]
    if at - redundant.index(at) >= len(factor):
        problem = f"There are more coefficients ({len(columns):,}) than rows to estimate them from"
    elif sources in ([], ["Intercept"]):
        problem = f"{name} is constant in the rows used, so it has no effect to estimate"
    else:
        problem = f"{name} is collinear with {_listed(sources)}, so the data cannot tell their effects apart"
    return ConjugoError(f"{problem}. Remove {term_name(columns[at].term)}, or give {name} a proper prior.")


def _learn_columns(encoder: FormulaEncoder, table: Table, weights: Array, priors: Priors) -> Centring:
    """Drop the columns that empty cells make redundant. Others that are redundant need a prior to stay."""
    columns = encoder.all_columns
    matrix = fill_columns(columns, encoder.variables, table)
    for counted in (weights, np.ones(len(table)))[: 1 + (not weights.all())]:
        factor = triangular_factor(matrix, counted)
        centring = centre_columns(columns, factor)
        if not (redundant := redundant_columns(factor, centring.spreads)):
            if counted is not weights:
                encoder.notes.append("Some coefficients rest on their priors: their rows have no response.")
            return centring
    for at in redundant:
        if not priors.is_proper(columns[at].name, term_name(columns[at].term), "coefficients"):
            if not columns[at].crosses_factor:
                raise _redundancy(columns, factor, at, redundant)
            encoder.dropped.append(at)
    if encoder.dropped:
        names = _listed([columns[at].name for at in encoder.dropped])
        encoder.notes.append(f"Dropped {names}: in these rows they add nothing to the other columns.")
    return centre_columns(encoder.fixed_columns, np.delete(factor, encoder.dropped, axis=1))


def _typical_response(
    encoder: FormulaEncoder, table: Table, inputs: dict[str, Array], priors: Priors
) -> tuple[float, float]:
    weights, y = row_weights(encoder, inputs), inputs[encoder.response]
    if (huge := np.abs(y) > 1e150).any():
        raise ConjugoError(
            f"{encoder.response} is too large to square on {rows_text(table, huge)}. Rescale it."
        )
    trials, offset = (
        inputs.get(encoder.addition_name("trials"), np.ones(len(y))),
        inputs.get(OFFSET, np.zeros(len(y))),
    )
    used = weights > 0
    centre, spread = typical_predictor(encoder.family, y[used], trials[used], offset[used], weights[used])
    if encoder.addition_name("se") in inputs:
        return centre, max(spread, moments(inputs[encoder.addition_name("se")], weights)[0])
    if spread > 1e-14 * abs(centre):
        return centre, spread
    if not priors.is_proper("sigma"):
        raise ConjugoError(
            f"{encoder.response} is the same in every row used, so there is no variation to model. "
            "Check the column, or give sigma a prior."
        )
    return centre, abs(centre) or 1.0


def learn_scales(encoder: FormulaEncoder, table: Table, inputs: dict[str, Array], priors: Priors) -> Scales:
    """`inputs` are those of `encode_response`. Rows count by their weights, as if they were repeated."""
    weights = row_weights(encoder, inputs)
    centre, spread = _typical_response(encoder, table, inputs, priors)
    slopes = {}
    for group, columns in encoder.group_columns:
        own = [column for column in columns if column.term]
        for column, values in zip(own, fill_columns(own, encoder.variables, table).T, strict=True):
            slopes[encoder.slope_name(group, column)] = moments(values, weights)
    return Scales(centre, spread, _learn_columns(encoder, table, weights, priors), slopes)


def coding_notes(encoder: FormulaEncoder, inputs: dict[str, Array]) -> list[str]:
    """How the response was understood, where that may not be obvious."""
    name, notes = encoder.response, []
    levels = encoder.variables.levels.get(encoder.parsed.response.text, [])
    if levels != list(range(len(levels))):
        notes.append(f"{name} is coded {_listed([f'{level} = {at}' for at, level in enumerate(levels)])}.")
    if count := np.isnan(inputs[name]).sum():
        notes.append(f"{name} is missing in {count:,} of the rows, which add nothing but can be predicted.")
    for side, word in ((-1, "left"), (1, "right")):
        if count := np.sum(inputs.get(encoder.addition_name("cens"), 0) == side):
            notes.append(f"{name} is censored on the {word} in {count:,} of {len(inputs[name]):,} rows.")
    return notes
