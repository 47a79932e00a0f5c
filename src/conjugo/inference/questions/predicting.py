"""Predictions for the average or the typical group, and quick marginals of any function of the rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.predicted import chance_of
from conjugo.inference.prediction import predict
from conjugo.inference.questions.averages import evaluator
from conjugo.inference.questions.groups import Groups
from conjugo.inference.questions.integration import deviations, prepared
from conjugo.inference.questions.outcomes import Outcome
from conjugo.inference.questions.population import Population
from conjugo.inference.questions.predictors import as_rows
from conjugo.inference.serial import for_forecasts, for_questions
from conjugo.ir import Array, Expr
from conjugo.model.encoding import Encoder
from conjugo.model.partitioned import require_rows
from conjugo.model.serial import serial_responses
from conjugo.results import Marginal, Posterior
from conjugo.results.categories import Categories, no_mean
from conjugo.results.marginal import Labels
from conjugo.results.prediction import Chances, Conditional, Prediction, Repeated

_BLOCK = 1 << 22  # numbers in a block of draws


def _marginal(posterior: Posterior, given: Conditional, name: str, expr: Expr, labels: Labels) -> Marginal:
    """Of an expression whose first axis runs over the rows. Rows that are alike are computed once."""
    sample, shape, bounds = posterior.sample, expr.shape, ir.bounds(expr)._replace(integer=False)
    (expr,), quadrature = prepared([expr], given.values)
    sets = None
    if given.term.shape:
        population = Population(given.model(), given.term, Outcome(name, (expr,)))
        rows, sets = population.distinct(np.arange(population.count))
        (expr,) = population.at(rows, {}).expressions
    draws, step = (
        given.values(expr.variables.difference(quadrature.names)),
        max(1, _BLOCK // max(expr.size, 1)),
    )
    evaluate = evaluator([expr], sample.count * len(quadrature.nodes))

    def blocks() -> Iterator[Array]:
        for start in range(0, sample.count, step):
            count = min(step, sample.count - start)
            part = {key: own[start : start + count] for key, own in draws.items()}
            yield quadrature.mean(evaluate, part, count).reshape(count, *expr.shape)

    layout = sample.chains, sample.length
    return Repeated(name, shape, layout, blocks, sets, labels=labels, bounds=bounds, origin=posterior.origin)


def _expected(given: Conditional, categories: Categories | None, plain: Callable[[], Marginal]) -> Marginal:
    term = given.term
    if not deviations(term.distribution.inputs):
        return plain()
    if categories is None:
        mean = term.distribution.closed_mean()
    elif categories.has_mean:
        pairs = enumerate(categories.array.tolist())
        mean = ir.add_all(value * chance_of(term.distribution, code) for code, value in pairs if value)
    else:
        raise no_mean(term.name, categories)
    if mean is None:
        raise ConjugoError(
            f"The mean of {term.name} has no closed form, so it cannot be averaged over new groups. Use "
            f'predicted[{term.name!r}].mean(), or groups="typical".'
        )
    return given.marginal(f"mean({term.name})", ir.broadcast_to(mean, term.shape), given.labels)


def _chances(given: Conditional, categories: Categories) -> Chances:
    term = given.term

    def marginal(code: int) -> Marginal:
        chance = ir.broadcast_to(chance_of(term.distribution, code), term.shape)
        found = given.marginal(f"P({term.name}={categories.labels[code]})", chance, given.labels)
        found.bounds = ir.Bounds(0, 1)
        return found

    def table() -> Array:
        return np.stack([marginal(code).mean() for code in range(len(categories.labels))], axis=-1)

    return Chances(categories, table, marginal)


def predict_inputs(posterior: Posterior, inputs: Any, entropy: int, encoder: Encoder) -> Prediction:
    """As `predict`, with survival curves that merge rows, integrate over groups and use the compiler."""
    serial = [term for term in posterior.model.observations if term.name in serial_responses(posterior.model)]
    if inputs is None and not all(term.counts.all() for term in serial):  # later rows bear on a missing one
        inputs = _own_inputs(posterior)
    prediction = predict(posterior if inputs is None else for_forecasts(posterior), inputs, entropy, encoder)
    for name, given in prediction.conditionals.items():
        prediction.conditionals[name] = replace(given, marginal=partial(_marginal, posterior, given))
    return prediction


def _averaged(drawn: Prediction, means: Prediction) -> Prediction:
    """The responses of new groups, one for each row, with means and chances that average over groups."""
    chances = {
        name: _chances(means.conditionals[name], own.categories) for name, own in drawn.chances.items()
    }
    expected: dict[str, Callable[[], Marginal]] = {
        name: partial(
            _expected,
            given,
            chances[name].categories if name in chances else None,
            partial(means.expected, name),
        )
        for name, given in means.conditionals.items()
    }
    return drawn.with_means(expected, chances, means.conditionals)


def predict_for(posterior: Posterior, new: Any, entropy: int, encoder: Encoder, how: str) -> Prediction:
    """For the average or the typical group, at rows that are not yet encoded."""
    new = None if new is None else as_rows(new, encoder)
    groups = Groups(for_questions(posterior), encoder, how, new)
    inputs = None if new is None else encoder(groups.completed(new))
    twin = groups.for_draws()
    if how == "typical" or not groups.pooled:
        found = predict_inputs(twin, inputs, entropy, encoder)
    else:
        means = predict_inputs(groups.for_means(), inputs, entropy, encoder)
        found = _averaged(
            predict(twin, _own_inputs(twin) if inputs is None else inputs, entropy, encoder), means
        )
    found.notes += tuple(groups.notes)
    return found


def _own_inputs(posterior: Posterior) -> dict[str, Any]:
    """The fitted rows as if they were new, so that they can be given new groups."""
    model = posterior.model
    require_rows(model, "Prediction at the fitted rows", "Pass the rows to predict as new=.")
    return {
        name: expr.value
        if (dimension := expr.attr.dimension) is None
        else np.array(model.dimensions[dimension], dtype=object)[expr.value.astype(np.intp)]
        for name, expr in model.inputs.items()
    }
