"""A posterior given more rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch
from typing import Any, NamedTuple

from conjugo.errors import ConjugoError
from conjugo.inference.fitting import fit_plan
from conjugo.inference.options import Options
from conjugo.inference.sequential import with_one_row
from conjugo.ir import Expr
from conjugo.model import Structure, checks
from conjugo.model.alignment import expressions
from conjugo.model.encoding import Encoder
from conjugo.model.growth import Growth
from conjugo.model.new_rows import NewRows
from conjugo.model.partitioned import has_absent_rows, require_rows
from conjugo.model.serial import as_fitted
from conjugo.model.series import without_gaps
from conjugo.model.structure import Term
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.objective.priors import with_prior_rules
from conjugo.results import Posterior
from conjugo.results.posterior import POINT_ESTIMATE


class Addition(NamedTuple):
    """New rows as `inputs`, with the encoder and the model of the old rows that can take them."""

    encoder: Encoder
    model: Structure
    inputs: Any


@singledispatch
def prepare_addition(encoder: Encoder, model: Structure, new: Any) -> Addition:
    """A model written by hand takes new rows as it is. A formula's may need more coefficients."""
    return Addition(encoder, model, encoder(new))


def _new_terms(growth: Growth) -> list[Term]:
    """What the new rows add to the log density, checked as a declaration is."""
    structure, alignment = growth.rows.structure, growth.alignment
    nodes = alignment.walk(expressions(structure), growth.axes)
    terms: list[Term] = []
    for axis in (axis for axis, count in growth.added.items() if count):
        part = growth.part(axis)
        for expr in nodes:
            if expr.op == "take" and axis in alignment.of(expr):
                part(expr)  # which checks its index
        for parameter in structure.parameters.values():
            if axis in alignment.of(parameter.symbol):
                part.distribution(parameter.distribution)
        for term in structure.observations:
            if axis in alignment.of(term.value):
                new = replace(term.map(part), distribution=part.distribution(term.distribution))
                checks.check_observation(new)
                pairs = zip(alignment.of(term.value), term.dims, strict=False)
                terms.append(replace(new, dims=tuple(None if own == axis else name for own, name in pairs)))
        terms += [factor.map(part) for factor in structure.factors if axis in alignment.of(factor.pointwise)]
    return terms


def _all_rows(growth: Growth) -> Structure:
    structure, whole = growth.rows.structure, growth.whole
    used = set(growth.rows.needed(growth.axes))
    # An input that only a frozen statistic read has no new values, and no part in the model any more.
    inputs = {
        name: whole(expr)
        for name, expr in structure.inputs.items()
        if expr in used or not growth.alignment.lies_on(expr, growth.axes)
    }
    return replace(
        structure,
        dimensions=growth.dimensions,
        inputs=inputs,
        input_dims={name: dims for name, dims in structure.input_dims.items() if name in inputs},
        parameters={
            name: rebuilt(whole, term) if whole(term.symbol) is term.symbol else growth.parameter(name)
            for name, term in structure.parameters.items()
        },
        observations=tuple(rebuilt(whole, term) for term in structure.observations),
        factors=tuple(rebuilt(whole, term) for term in structure.factors),
        derived={name: whole(expr) for name, expr in structure.derived.items()},
    )


def rebuilt(change: Callable[[Expr], Expr], term: Any) -> Any:
    """The same object, if none of its inputs changes."""
    return term if all(change(expr) is expr for expr in term.inputs) else term.map(change)


def check_rows(structure: Structure) -> None:
    """As each observation was checked when it was declared."""
    for term in structure.observations:
        checks.check_inputs(term.name, term.distribution.inputs, structure)
        term.distribution.map(lambda expr, _: expr)
        checks.check_observation(term)


def _is_summarised(plan: Plan) -> bool:
    return plan.compact.observations != plan.model.observations or plan.compact.factors != plan.model.factors


def _extended(plan: Plan, growth: Growth) -> tuple[Structure, Structure | None]:
    """The model with all rows and, where the old ones have a summary that still holds, a compact twin."""
    if not growth.separable:
        whole = as_fitted(without_gaps(_all_rows(growth)))
        check_rows(whole)
        return whole, None
    terms, whole = _new_terms(growth), as_fitted(without_gaps(_all_rows(growth)))
    if not _is_summarised(plan):
        return whole, None
    compact = growth.carry(plan.compact, whole.parameters.values()).adding(*terms)
    return whole, replace(compact, inputs=whole.inputs, input_dims=whole.input_dims, derived=whole.derived)


def update(posterior: Posterior, encoder: Encoder, new: Any, options: Options) -> tuple[Posterior, Encoder]:
    """The posterior given the old rows and `new` together, and its encoder."""

    def in_full(earlier: Posterior, rows: Any) -> Posterior:
        return _replanned(earlier, encoder, rows, options)[0]

    quick = with_one_row(posterior, new, in_full) if type(encoder) is Encoder and options.rewrites else None
    return _replanned(posterior, encoder, new, options) if quick is None else (quick, encoder)


def _replanned(
    posterior: Posterior, encoder: Encoder, new: Any, options: Options
) -> tuple[Posterior, Encoder]:
    if new is None:
        raise ConjugoError("update needs new rows: a dict, a data frame or a path.")
    if has_absent_rows(posterior.plan.compact):
        require_rows(posterior.model, "With no summary, an update", "Add to the table, and fit again.")
    encoder, model, inputs = prepare_addition(encoder, posterior.model, new)
    earlier = posterior.plan if model is posterior.model else Plan(model, model, model)
    rows = NewRows(model, inputs, updating=True)
    growth, notes = Growth(rows), rows.notes
    try:
        whole, compact = _extended(earlier, growth)
    except ConjugoError as error:
        place = "the new rows" if growth.separable else "the old and new rows, counted together"
        raise ConjugoError(f"In {place}: {error}") from None
    if not growth.separable:
        notes.append("The model links its rows or groups, so it was fitted again with the new rows last.")
    if posterior.sample.holds_estimates:
        notes += [POINT_ESTIMATE, "The hyperparameters keep their estimates from the old rows."]
    plan = make_plan(whole, reduce=options.rewrites, compact=compact)
    updated = fit_plan(replace(plan, rules=with_prior_rules(plan.rules, posterior.plan.rules)), options)
    sample = replace(
        updated.sample,
        notes=(*updated.sample.notes, *notes),
        from_point_estimate=posterior.sample.holds_estimates,
    )
    return Posterior(updated.plan, sample), encoder
