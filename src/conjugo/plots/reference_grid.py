"""Rows made up to show one predictor's effect, with every other input held at a typical value."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.prediction import predict
from conjugo.inference.questions.groups import ancestors
from conjugo.inference.questions.predictors import counts_trials, predictors_of, trials_of
from conjugo.inference.serial import for_questions
from conjugo.ir import Array
from conjugo.model import Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.plots.selection import thinned
from conjugo.reduce import Plan
from conjugo.results import Posterior
from conjugo.results.prediction import Prediction

_UNSEEN = "(a new group)"
_MOST_CELLS = 500


@dataclass(frozen=True)
class ReferenceGrid:
    """Predictions at the rows that the fit determines, which `kept` flags.

    A formula's `pooled` groups have no effects in `typical`, and are new groups in `new_rows`. `inputs` are
    what the model was given, and `held` says in words what else did not vary.
    """

    typical: Prediction
    new_rows: Prediction
    kept: np.ndarray
    inputs: Mapping[str, Any]
    held: list[str]
    pooled: list[str]
    per_trial: bool


def fitted_column(model: Structure, inputs: Mapping[str, Any], values: Sequence[Any]) -> Array | None:
    """A predictor in the fitted rows, if the model holds it untransformed. `inputs` encode these `values`."""
    for name, given in inputs.items():
        expr = model.inputs.get(name)
        if expr is None or expr.attr.dimension or not expr.shape or ir.is_absent(expr):
            continue
        for at, column in enumerate(np.reshape(given, (len(values), -1)).T):
            if np.array_equal(column, values):
                return expr.value.reshape(expr.shape[0], -1)[:, at]
    return None


def _without_effects(posterior: Posterior, term: Observation, dimensions: set[str]) -> Posterior:
    """With a formula's effects along these dimensions at zero, so that they are never restored."""
    model, count = posterior.model, posterior.sample.count
    zeros = {
        name: np.broadcast_to(0.0, (count, *parameter.shape))
        for name, parameter in model.parameters.items()
        if dimensions.intersection(parameter.dims)
    }
    # A new row may draw a latent value.
    names = {one.name for one in ancestors(model, term.distribution.inputs)}
    values = posterior.values(names - zeros.keys()) | zeros
    return Posterior(Plan(model, model, model), replace(posterior.sample, values=values))


def _pooled_indices(model: Structure, encoder: Encoder, groups: Sequence[str]) -> dict[str, str]:
    """The input and dimension of each of a formula's group terms that involves one of these columns."""
    pooled = [name for name, one in encoder.group_inputs().items() if not set(one.columns).isdisjoint(groups)]
    return {name: model.inputs[name].attr.dimension for name in pooled}


def _table(held: Mapping[str, Any], varied: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    count = len(next(iter(varied.values())))
    return {name: [value] * count for name, value in held.items()} | dict(varied)


def _estimable(
    encoder: Encoder, typical: dict[str, Any], at: Mapping[str, Any], varied: Mapping[str, Sequence[Any]]
) -> tuple[dict[str, Any], np.ndarray]:
    """Values to hold, and the rows that the fit determines there. The commonest levels may never meet."""
    count = len(next(iter(varied.values())))
    factors = {n: one for n, one in encoder.predictors.items() if n in typical and one["kind"] == "factor"}
    choices = [dict.fromkeys([one["typical"], *one["levels"]]) for one in factors.values()]
    for levels in itertools.islice(itertools.product(*choices), _MOST_CELLS):
        held = typical | dict(zip(factors, levels, strict=True)) | dict(at)
        if (kept := np.broadcast_to(encoder.estimable(_table(held, varied)), count)).any():
            return held, kept
    raise ConjugoError(
        f"The fitted rows determine no prediction along {' and '.join(varied)} at the values held. "
        "Choose levels that occur together, with at=."
    )


def format_value(value: Any) -> str:
    return "its medians" if np.ndim(value) else f"{value:.4g}" if isinstance(value, float) else str(value)


def _predictions(
    posterior: Posterior, encoder: Encoder, term: Observation, inputs: dict[str, Any], indices: dict[str, str]
) -> tuple[Prediction, Prediction]:
    """With the effects of these indices at zero, and with those of new groups."""
    entropy, dimensions = posterior.sample.entropy, posterior.model.dimensions
    groups = encoder.group_inputs()
    unseen = {name: [_UNSEEN] * len(inputs[name]) for name in indices if groups[name].takes_new}
    new_rows = predict(posterior, inputs | unseen, entropy, encoder)
    if not indices:
        return new_rows, new_rows
    fitted = {name: [dimensions[dimension][0]] * len(inputs[name]) for name, dimension in indices.items()}
    without = _without_effects(posterior, term, set(indices.values()))
    return predict(without, inputs | fitted, entropy, encoder), new_rows


def reference_grid(
    posterior: Posterior,
    encoder: Encoder,
    term: Observation,
    varied: Mapping[str, Sequence[Any]],
    at: Mapping[str, Any],
) -> ReferenceGrid:
    """A group that is not named is pooled in a formula. Otherwise it is new, or else the largest."""
    model, predictors = posterior.model, predictors_of(posterior.model, encoder, term)
    typical = {name: one["typical"] for name, one in predictors.items() if name not in {*varied, *at}}
    held, kept = _estimable(encoder, typical, at, varied)
    varied = {name: list(itertools.compress(values, kept)) for name, values in varied.items()}
    groups = [name for name in typical if predictors[name]["kind"] == "group"]
    pooled = [name for name in groups if _pooled_indices(model, encoder, [name])]
    per_trial = trials_of(term) is not None and trials_of(term) not in {*varied, *at}
    posterior = thinned(posterior, sum(model.parameters[n].symbol.size for n in term.distribution.variables))
    posterior = for_questions(posterior)

    def attempt(values: dict[str, Any]) -> ReferenceGrid:
        inputs = dict(encoder(_table(values, varied)))
        for unknown, stand_in, _ in encoder.uncertain_inputs().values():  # the curve is of true values
            inputs[unknown] = inputs[stand_in] = np.zeros(kept.sum())
        words = {n: f"a new {n}" if v is _UNSEEN else f"{n} = {format_value(v)}" for n, v in values.items()}
        words = {name: text for name, text in words.items() if name not in pooled}
        if per_trial:
            inputs[str(trials_of(term))] = np.ones(kept.sum())
            words = {name: text for name, text in words.items() if not counts_trials(term, name)}
        predictions = _predictions(posterior, encoder, term, inputs, _pooled_indices(model, encoder, pooled))
        return ReferenceGrid(*predictions, kept, inputs, [*words.values()], pooled, per_trial)

    if groups and not encoder.formula:
        # There may be no population to draw from, or a new group may need inputs of its own.
        with suppress(ConjugoError):
            return attempt(held | dict.fromkeys(groups, _UNSEEN))
    return attempt(held)
