"""Rows made up to show one predictor's effect, with every other input held at a typical value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.prediction import predict
from conjugo.model import Observation, Structure
from conjugo.model.alignment import Alignment
from conjugo.model.encoding import Encoder
from conjugo.pictures.selection import affordable
from conjugo.reduce import Plan
from conjugo.results import Posterior
from conjugo.results.prediction import Prediction

Predictors = Mapping[str, Mapping[str, Any]]  # as in `Encoder.predictors`

_UNSEEN = "(a new group)"
_FEW_VALUES = 12


@dataclass(frozen=True)
class Scenario:
    """`inputs` are what the model was given, and `held` says in words what did not vary."""

    prediction: Prediction
    inputs: Mapping[str, Any]
    held: list[str]
    per_trial: bool


def _describe_input(model: Structure, expr: ir.Expr) -> dict[str, Any]:
    values = expr.value
    if (dimension := expr.attr.dimension) is not None:
        labels = model.dimensions[dimension]
        return {
            "kind": "group",
            "typical": labels[np.bincount(values.astype(int).ravel()).argmax()],
            "levels": labels,
        }
    typical = np.nanquantile(values, 0.5, axis=0, method="higher")  # a value that occurs
    if expr.ndim > 1:
        return {"kind": "matrix", "typical": typical}
    if len(distinct := np.unique(values)) <= _FEW_VALUES and (distinct == distinct.round()).all():
        return {"kind": "number", "typical": typical, "values": distinct}  # it may be an index or a count
    return {"kind": "number", "typical": typical, "low": np.nanmin(values), "high": np.nanmax(values)}


def predictors_of(model: Structure, encoder: Encoder, term: Observation) -> Predictors:
    """A formula's columns, or else the named inputs that have a value for each of the response's rows."""
    if encoder.formula:
        return encoder.predictors
    alignment, used = Alignment(model), ir.leaves(term.distribution.inputs)
    rows = alignment.rows(term)
    return {
        name: _describe_input(model, expr)
        for name, expr in model.inputs.items()
        if name in used and rows is not None and alignment.of(expr)[:1] == (rows,)
    }


def trials_of(term: Observation) -> str | None:
    """The input that holds a binomial response's numbers of trials."""
    trials = (
        term.distribution.terms["n"] if term.distribution.family in ("Binomial", "BetaBinomial") else None
    )
    return trials.attr.name if trials is not None and trials.op == "data" else None


def counts_trials(term: Observation, predictor: str) -> bool:
    return trials_of(term) in (predictor, f"trials({predictor})")


def _without_effects(posterior: Posterior, term: Observation, dimensions: set[str]) -> Posterior:
    """With a formula's effects along these dimensions at zero, so that they are never restored."""
    model, count = posterior.model, posterior.sample.count
    zeros = {
        name: np.broadcast_to(0.0, (count, *parameter.shape))
        for name, parameter in model.parameters.items()
        if dimensions.intersection(parameter.dims)
    }
    values = posterior.values(term.distribution.variables - zeros.keys()) | zeros
    return Posterior(Plan(model, model, model), replace(posterior.sample, values=values))


def _of_formula(
    posterior: Posterior, term: Observation, inputs: dict[str, Any], pooled: Sequence[str]
) -> Posterior:
    """Group terms that involve a `pooled` column are left out, and `inputs` gets a fitted label for them."""
    model, dimensions = posterior.model, set()
    for name, expr in model.inputs.items():
        dimension = expr.attr.dimension
        if dimension is not None and not {dimension, *dimension.split(":")}.isdisjoint(pooled):
            dimensions.add(dimension)
            inputs[name] = [model.dimensions[dimension][0]] * len(inputs[name])
    return _without_effects(posterior, term, dimensions) if dimensions else posterior


def shown(value: Any) -> str:
    return "its medians" if np.ndim(value) else f"{value:.4g}" if isinstance(value, float) else str(value)


def scenario(
    posterior: Posterior,
    encoder: Encoder,
    term: Observation,
    varied: Mapping[str, Sequence[Any]],
    at: Mapping[str, Any],
) -> Scenario:
    """A group that is not named has no effects in a formula. Otherwise it is new, or else the largest."""
    model, count = posterior.model, len(next(iter(varied.values())))
    predictors = predictors_of(model, encoder, term)
    fixed = {name: one["typical"] for name, one in predictors.items() if name not in varied} | dict(at)
    groups = [name for name in fixed if predictors[name]["kind"] == "group" and name not in at]
    trials = trials_of(term)
    per_trial = trials is not None and trials not in {*varied, *at}
    posterior = affordable(
        posterior, sum(model.parameters[n].symbol.size for n in term.distribution.variables)
    )

    def attempt(values: dict[str, Any]) -> Scenario:
        inputs = dict(encoder({name: [value] * count for name, value in values.items()} | dict(varied)))
        words = {n: f"a new {n}" if v is _UNSEEN else f"{n} = {shown(v)}" for n, v in values.items()}
        if per_trial:
            inputs[trials] = np.ones(count)
            words = {name: text for name, text in words.items() if not counts_trials(term, name)}
        if encoder.formula:
            words |= {name: f"{name} effects at zero" for name in groups}
        source = _of_formula(posterior, term, inputs, groups) if encoder.formula else posterior
        return Scenario(
            predict(source, inputs, posterior.sample.entropy), inputs, [*words.values()], per_trial
        )

    if groups and not encoder.formula:
        try:
            return attempt(fixed | dict.fromkeys(groups, _UNSEEN))
        except ConjugoError:
            pass  # there is no population to draw from, or a new group needs inputs of its own
    return attempt(fixed)
