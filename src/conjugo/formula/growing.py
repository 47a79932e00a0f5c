"""A formula's model made ready for more rows, which may fill cells whose coefficients were dropped.

In the old rows the dropped columns D equal K A, where K has the kept ones. So the first fit's coefficients
are b + A c, where b and c are those of K and D in the larger model. Its default priors stay on b + A c, and
a prior that the user gave stays on b, which is what is reported.
"""

import itertools
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.formula.building import Builder
from conjugo.formula.defaults.measures import measure
from conjugo.formula.defaults.scales import scales_of_mean
from conjugo.formula.encoder import FormulaEncoder
from conjugo.formula.learning import describe_column, merge_descriptions
from conjugo.formula.priors import Priors, read_prior
from conjugo.formula.terms.fixed import Fixed
from conjugo.inference.updating import Addition, prepare_addition
from conjugo.ir import Array, Expr
from conjugo.model import Parameter, Structure
from conjugo.model.partitioned import require_rows
from conjugo.programs.ordering import postorder
from conjugo.tables import Table

_AS_FIRST_CODED = ", as coded before a cell was filled"


class _DefaultPriors(Priors):
    """No priors, but only a column that the first fit dropped may be dropped again."""

    def __init__(self, dropped: set[str]) -> None:
        super().__init__(None)
        self._dropped = dropped

    def is_proper(self, *names: str) -> bool:
        return names[0] not in self._dropped


def _product(fixed: Fixed, outputs: list[Expr]) -> Expr:
    """The node that multiplies the columns by their coefficients."""
    products = (node for node in ir.walk(outputs) if node.op == "matmul" and node.args[0].op == "data")
    return next(node for node in products if node.args[0].attr.name == fixed.matrix_name)


def _coefficients(fixed: Fixed, product: Expr) -> dict[int, Expr]:
    """The coefficient of each kept column but the intercept, by the column's position among them all."""
    vector = product.args[1]
    parts = vector.args if vector.op == "concatenate" else (vector,)
    if all(part.op == "expand_dims" for part in parts):
        return dict(zip(fixed.slope_positions, (part.args[0] for part in parts), strict=True))
    return dict(zip(fixed.slope_positions, vector, strict=True))  # some are held at fixed values


def _old_design(fixed: Fixed, model: Structure) -> Array:
    """Every column in the old rows, the dropped ones included."""
    kept = model.inputs[fixed.matrix_name].value
    design = np.ones((len(kept), len(fixed.all_columns)), order="F")
    design[:, fixed.slope_positions] = kept
    for at, alias in fixed.aliases.items():
        design[:, at] = alias.values(design)
    return design


def _fit_to_all(fixed: Fixed, model: Structure, design: Array, table: Table) -> tuple[Builder, Expr]:
    """Give `fixed` the columns that all the rows would, and declare it alone with their default priors."""
    mean = fixed.predictor
    priors = _DefaultPriors({fixed.name_of(fixed.all_columns[at]) for at in fixed.dropped})
    given = fixed.state["given"]
    fixed.state |= {"dropped": [], "aliases": []}
    old = {name: expr.value for name, expr in model.inputs.items()}
    old[fixed.matrix_name] = design[:, fixed.slope_positions]
    new = mean.response.encode(table)
    for term in mean.terms:
        new |= term.encode(table)
    rows = {name: np.concatenate([old[name], values]) for name, values in new.items()}
    scales = scales_of_mean(mean, measure([mean], rows, mean.response.row_weights(rows)), priors, rows)
    fixed.state["given"] = given
    builder = Builder({mean.prefix: scales}, fixed.without_dropped(rows), priors)
    return builder, _product(fixed, [fixed.declare(builder)])


def _restored_parameters(
    fixed: Fixed, theirs: dict[int, Expr], reference: Structure, symbols: dict[int, Expr]
) -> dict[int, Parameter]:
    """Those of `reference` that have no symbol yet, with the user's priors or else in terms of `symbols`."""
    restored = {at: reference.parameters[theirs[at].attr.name] for at in theirs if at not in symbols}
    for at, parameter in restored.items():
        if given := fixed.state["given"].get(parameter.name):
            restored[at] = Parameter.declare(parameter.name, read_prior(parameter.name, given), ())
    ours = symbols | {at: parameter.symbol for at, parameter in restored.items()}
    swaps = {theirs[at]: ours[at] for at in theirs}
    return {at: one.map(lambda expr: ir.replace([expr], swaps)[0]) for at, one in restored.items()}


def _shifts(first: Fixed, model: Structure, restored: dict[int, Parameter]) -> dict[str, Expr]:
    """By name, what the first fit's parameters are beyond those of the larger model: A c."""
    columns = first.all_columns
    shifts: dict[str, Expr] = {}
    for at, alias in first.aliases.items():
        for source, share in zip(alias.sources, alias.shares, strict=True) if at in restored else ():
            name = first.prior_keys(columns[source])[0]
            # The prior of a cell that stands for the intercept depends on the slopes, and not they on it.
            is_circular = columns[at].is_intercept and not columns[source].is_intercept
            if name in model.parameters and not is_circular:
                sign = -1 if first.baseline and source == 0 else 1
                shifts[name] = shifts.get(name, 0) + sign * share * restored[at].symbol
    return shifts


def _with_shifted_priors(fixed: Fixed, model: Structure, shifts: dict[str, Expr]) -> Structure:
    first = {name: model.parameters[name].symbol + shift for name, shift in shifts.items()}
    parameters = dict(replace(model, observations=()).substitute(first).parameters)
    for name in (name for name in shifts if name not in fixed.state["given"]):
        prior = parameters[name].distribution
        location = next(key for key in ("mean", "loc") if key in prior.arguments)
        moved = prior.from_arguments({**prior.arguments, location: prior.arguments[location] - shifts[name]})
        parameters[name] = replace(parameters[name], distribution=moved, top_level=True)
    return replace(model, parameters=parameters)


def _parents_first(parameters: dict[str, Parameter]) -> dict[str, Parameter]:
    parents = {name: sorted(ir.variables_in(one.inputs)) for name, one in parameters.items()}
    return {name: parameters[name] for name in postorder(parameters, parents.__getitem__)}


def _report(encoder: FormulaEncoder, fixed: Fixed, defaults: dict[str, str], shifts: dict[str, Expr]) -> None:
    """The restored coefficients take the places that they have in a fit to all the rows."""
    given = fixed.state["given"]
    described = {name: given.get(name, text) for name, text in defaults.items()} | dict(encoder.priors)
    for name in shifts.keys() - given.keys():
        described[name] = described[name].removesuffix(_AS_FIRST_CODED) + _AS_FIRST_CODED
    earlier = list(itertools.takewhile(lambda name: name not in defaults, encoder.priors))
    encoder.priors = {name: described[name] for name in [*earlier, *described]}
    encoder.order = list(
        dict.fromkeys([*(n for n in earlier if n in encoder.order), *defaults, *encoder.order])
    )


def _restore_columns(encoder: FormulaEncoder, fixed: Fixed, model: Structure, table: Table) -> Structure:
    """The model of the old rows with the columns that `table` needs. The encoder is changed to match."""
    require_rows(model, "An update that fills an empty cell", "Add to the table, and fit again.")
    is_alone = fixed.predictor.is_mean and not (fixed.wide or fixed.shrunk)
    if not is_alone or fixed.matrix_name not in model.inputs or model.factors:
        raise ConjugoError(
            "The new rows fill a cell that had none, and this model's priors cannot take the coefficient "
            "that it needs. Fit all the rows together."
        )
    first, design = copy(fixed), _old_design(fixed, model)
    first.state = dict(fixed.state)
    product = _product(fixed, [expr for term in model.observations for expr in term.distribution.inputs])
    symbols = _coefficients(fixed, product)
    encoder.notes[:] = [note for note in encoder.notes if note != fixed.dropped_note]
    reference, theirs = _fit_to_all(fixed, model, design, table)
    encoder.notes[:] = dict.fromkeys(encoder.notes)
    restored = _restored_parameters(fixed, _coefficients(fixed, theirs), reference.model.structure, symbols)
    symbols |= {at: parameter.symbol for at, parameter in restored.items()}
    matrix = ir.data(fixed.matrix_name, design[:, fixed.slope_positions])
    swap = {product: matrix @ ir.stack([symbols[at] for at in fixed.slope_positions])}
    shifts = _shifts(first, model, restored)
    larger = _with_shifted_priors(fixed, model, shifts).adding(*restored.values())
    _report(encoder, fixed, reference.described, shifts)
    return replace(
        larger,
        inputs={**model.inputs, fixed.matrix_name: matrix},
        parameters=_parents_first(dict(larger.parameters)),
        observations=tuple(term.map(lambda expr: ir.replace([expr], swap)[0]) for term in model.observations),
    )


@prepare_addition.register
def _prepare(encoder: FormulaEncoder, model: Structure, new: Any) -> Addition:
    if not encoder.takes_rows(new):
        return Addition(encoder, model, new)
    # These two are large, and are replaced but never changed.
    shared = {id(part): part for part in (encoder.sources, encoder.predictors)}
    table, encoder = encoder.read_rows(new), deepcopy(encoder, shared)
    if len(table):
        encoder.keep_sources(table)
        encoder.predictors = {
            name: known
            if table.missing(name).all()
            else merge_descriptions(name, known, describe_column(name, known["kind"], table))
            for name, known in encoder.predictors.items()
        }
    for term in encoder.parsed.terms:
        model = term.extend(model, table)
    for predictor in encoder.parsed.predictors.values():
        response = predictor.response
        for name in response.additions["mi"].columns if "mi" in response.additions else ():
            table.find(name)  # in a prediction, rows without their errors are exact
        # Rows that lack a response or its weights are refused later, by that name.
        is_whole = all(
            n in table for node in (response.node, *response.additions.values()) for n in node.columns
        )
        if is_whole and predictor.fixed.undetermined(table):
            model = _restore_columns(encoder, predictor.fixed, model, table)
    return Addition(encoder, model, encoder.encode(table))
