"""A formula's model made ready for more rows, which may fill cells whose coefficients were dropped.

In the old rows the dropped columns D equal K A, where K has the kept ones. So the first fit's coefficients
are b + A c, where b and c are those of K and D in the larger model. Its default priors stay on b + A c, and
a prior that the user gave stays on b, which is what is reported.
"""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.formula.building import Builder
from conjugo.formula.encoder import PREDICTORS, FormulaEncoder, Inputs
from conjugo.formula.learning import describe_column, dropped_note, merge_descriptions
from conjugo.formula.measures import measure, row_weights
from conjugo.formula.priors import Priors, read_prior
from conjugo.formula.scales import learn_scales
from conjugo.inference.updating import Addition, prepare_addition
from conjugo.ir import Array, Expr
from conjugo.model import Parameter, Structure
from conjugo.model.partitioned import require_rows
from conjugo.tables import Table

_AS_FIRST_CODED = ", as coded before a cell was filled"


class _DefaultPriors(Priors):
    """No priors, but only a column that the first fit dropped may be dropped again."""

    def __init__(self, dropped: set[str]) -> None:
        super().__init__(None)
        self._dropped = dropped

    def is_proper(self, *names: str) -> bool:
        return names[0] not in self._dropped


def _product(model: Structure) -> Expr:
    """The node that multiplies the predictors by their coefficients."""
    nodes = ir.walk(model.observations[0].distribution.inputs)
    return next(node for node in nodes if node.op == "matmul" and node.args[0] is model.inputs[PREDICTORS])


def coefficients(encoder: FormulaEncoder, model: Structure) -> dict[int, Expr]:
    """The coefficient of each kept column but the intercept, by the column's position among them all."""
    vector = _product(model).args[1]
    parts = vector.args if vector.op == "concatenate" else (vector,)
    if all(part.op == "expand_dims" for part in parts):
        return dict(zip(encoder.slope_positions, (part.args[0] for part in parts), strict=True))
    return dict(zip(encoder.slope_positions, vector, strict=True))  # some are held at fixed values


def _old_design(encoder: FormulaEncoder, model: Structure) -> Array:
    """Every column in the old rows, the dropped ones included."""
    kept = model.inputs[PREDICTORS].value
    design = np.ones((len(kept), len(encoder.all_columns)), order="F")
    design[:, encoder.slope_positions] = kept
    for at, alias in zip(encoder.dropped, encoder.aliases or [], strict=True):
        design[:, at] = alias.values(design)
    return design


def _fit_to_all(
    encoder: FormulaEncoder, model: Structure, design: Array, table: Table
) -> tuple[FormulaEncoder, Structure]:
    """The fixed terms with the columns and the default priors that all the rows would give them."""
    fresh = copy(encoder)
    fresh.parsed, fresh.group_columns = replace(encoder.parsed, groups=[]), []
    fresh.dropped, fresh.aliases, fresh.notes = [], [], []
    old = {name: expr.value for name, expr in model.inputs.items() if name != PREDICTORS}
    old[PREDICTORS] = design[:, fresh.slope_positions]
    rows = {name: np.concatenate([old[name], values]) for name, values in fresh.encode_numbers(table).items()}
    priors = _DefaultPriors({encoder.all_columns[at].name for at in encoder.dropped})
    measures = measure(fresh, rows, row_weights(fresh, rows))
    scales = learn_scales(fresh, measures, priors, lambda sums: sums(fresh.without_dropped(rows)))
    return fresh, Builder(fresh, scales, fresh.without_dropped(rows), priors).build().structure


def _restored_parameters(
    encoder: FormulaEncoder, fresh: FormulaEncoder, reference: Structure, symbols: dict[int, Expr]
) -> dict[int, Parameter]:
    """Those of `reference` that have no symbol yet, with the user's priors or else in terms of `symbols`."""
    theirs = coefficients(fresh, reference)
    restored = {at: reference.parameters[theirs[at].attr.name] for at in theirs if at not in symbols}
    for at, parameter in restored.items():
        if given := encoder.given.get(encoder.all_columns[at].name):
            restored[at] = Parameter.declare(parameter.name, read_prior(parameter.name, given), ())
    ours = symbols | {at: parameter.symbol for at, parameter in restored.items()}
    swaps = {theirs[at]: ours[at] for at in theirs}
    return {at: one.map(lambda expr: ir.replace([expr], swaps)[0]) for at, one in restored.items()}


def _shifts(encoder: FormulaEncoder, model: Structure, restored: dict[int, Parameter]) -> dict[str, Expr]:
    """By name, what the first fit's parameters are beyond those of the larger model: A c."""
    columns, has_cutpoints = encoder.all_columns, encoder.family.has_cutpoints
    names = {at: symbol.attr.name for at, symbol in coefficients(encoder, model).items() if not symbol.args}
    if not columns[0].term:
        names[0] = "cutpoints" if has_cutpoints else "Intercept"
    shifts: dict[str, Expr] = {}
    for at, alias in zip(encoder.dropped, encoder.aliases or [], strict=True):
        for source, share in zip(alias.sources, alias.shares, strict=True) if at in restored else ():
            # The prior of a cell that stands for the intercept depends on the slopes, and not they on it.
            is_circular = columns[at].is_intercept and not columns[source].is_intercept
            if names.get(source) in model.parameters and not is_circular:
                sign = -1 if has_cutpoints and source == 0 else 1
                shifts[names[source]] = shifts.get(names[source], 0) + sign * share * restored[at].symbol
    return shifts


def _with_shifted_priors(encoder: FormulaEncoder, model: Structure, shifts: dict[str, Expr]) -> Structure:
    first = {name: model.parameters[name].symbol + shift for name, shift in shifts.items()}
    parameters = dict(replace(model, observations=()).substitute(first).parameters)
    for name in (name for name in shifts if name not in encoder.given):
        prior = parameters[name].distribution
        location = next(key for key in ("mean", "loc") if key in prior.arguments)
        moved = prior.from_arguments({**prior.arguments, location: prior.arguments[location] - shifts[name]})
        parameters[name] = replace(parameters[name], distribution=moved, top_level=True)
    return replace(model, parameters=parameters)


def _parents_first(parameters: dict[str, Parameter]) -> dict[str, Parameter]:
    parents = {name: {n for expr in one.inputs for n in expr.variables} for name, one in parameters.items()}
    ordered: dict[str, Parameter] = {}

    def add(name: str) -> None:
        if name not in ordered:
            for parent in sorted(parents[name] - {name}):
                add(parent)
            ordered[name] = parameters[name]

    for name in parameters:
        add(name)
    return ordered


def _report(encoder: FormulaEncoder, fresh: FormulaEncoder, restored: list[str], shifted: list[str]) -> None:
    """The restored coefficients take the places that they have in a fit to all the rows."""
    described = {**encoder.priors, **{name: encoder.given.get(name, fresh.priors[name]) for name in restored}}
    described |= {name: described[name].removesuffix(_AS_FIRST_CODED) + _AS_FIRST_CODED for name in shifted}
    fixed = list(fresh.priors)[: len(fresh.fixed_columns)]
    encoder.priors = {name: described[name] for name in [*fixed, *described]}
    encoder.order = list(dict.fromkeys([*fixed, *encoder.order]))


def _restore_columns(encoder: FormulaEncoder, model: Structure, table: Table) -> Structure:
    """The model of the old rows with the columns that `table` needs. The encoder is changed to match."""
    design, symbols = _old_design(encoder, model), coefficients(encoder, model)
    fresh, reference = _fit_to_all(encoder, model, design, table)
    restored = _restored_parameters(encoder, fresh, reference, symbols)
    symbols |= {at: parameter.symbol for at, parameter in restored.items()}
    matrix = ir.data(PREDICTORS, design[:, fresh.slope_positions])
    product = {_product(model): matrix @ ir.stack([symbols[at] for at in fresh.slope_positions])}
    observations = tuple(term.map(lambda expr: ir.replace([expr], product)[0]) for term in model.observations)
    shifts = _shifts(encoder, model, restored)
    larger = _with_shifted_priors(encoder, model, shifts).adding(*restored.values())

    stale = dropped_note(encoder)
    encoder.notes = list(dict.fromkeys([note for note in encoder.notes if note != stale] + fresh.notes))
    encoder.dropped, encoder.aliases = fresh.dropped, fresh.aliases
    shifted = [name for name in shifts if name not in encoder.given]
    _report(encoder, fresh, [parameter.name for parameter in restored.values()], shifted)
    return replace(
        larger,
        inputs={**model.inputs, PREDICTORS: matrix},
        parameters=_parents_first(dict(larger.parameters)),
        observations=observations,
    )


@prepare_addition.register
def _prepare(encoder: FormulaEncoder, model: Structure, new: Any) -> Addition:
    if not encoder.takes_rows(new):
        return Addition(encoder, model, new)
    table, encoder = encoder.read_rows(new), copy(encoder)
    inputs: Inputs = encoder.encode(table)
    if len(table):
        encoder.keep_sources(table)
        encoder.predictors = {
            name: merge_descriptions(name, known, describe_column(name, known["kind"], table))
            for name, known in encoder.predictors.items()
        }
    # Rows that lack an input are refused later, by its name.
    if encoder.estimable(table).all() or model.inputs.keys() - inputs.keys():
        return Addition(encoder, model, inputs)
    require_rows(model, "An update that fills an empty cell", "Add to the table, and fit again.")
    if PREDICTORS not in model.inputs or model.factors:
        raise ConjugoError(
            "The new rows fill a cell that had none, and this model's priors cannot take the coefficient "
            "that it needs. Fit all the rows together."
        )
    model = _restore_columns(encoder, model, table)
    inputs |= encoder.encode_numbers(table)
    return Addition(encoder, model, inputs)
