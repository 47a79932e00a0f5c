"""A response's distribution as a prediction uses it: at new rows, as a mean, or as a table of chances."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Categorical, Distribution
from conjugo.distributions.finite import Finite
from conjugo.distributions.recorded import entry_of, recorded
from conjugo.errors import ConjugoError
from conjugo.ir import Array
from conjugo.model import Observation, Structure
from conjugo.results.categories import Categories


def as_predicted(model: Structure, new: Any) -> Structure:
    """New rows are not censored, and enter at the start unless they say otherwise."""

    def predicted(term: Observation) -> Observation:
        entry = entry_of(term.distribution)
        is_given = entry is not None and isinstance(new, Mapping) and entry.attr.name in new
        found = recorded(term.distribution, entry if is_given else None)
        return term if found is term.distribution else replace(term, distribution=found)

    return replace(model, observations=tuple(map(predicted, model.observations)))


def family_mean(term: Observation, values: dict[str, Array], count: int) -> Array:
    return numeric_mean(term, term.distribution.at_draws(values, count, term.shape))


def numeric_mean(term: Observation, numeric: Distribution) -> Array:
    means = np.asarray(numeric.mean())
    if np.isnan(means).any():
        raise ConjugoError(
            f"{term.name} has no expected value, since {term.distribution!r} has no mean at some or all "
            "draws. Use the median of the prediction."
        )
    return np.broadcast_to(means, numeric.batch_shape + numeric.event_shape)


def category_mean(term: Observation, numbers: Array, values: dict[str, Array], count: int) -> Array:
    numeric = term.distribution.at_draws(values, count, term.shape)
    return np.asarray(sum(number * numeric.pdf(code) for code, number in enumerate(numbers)))


def chance_of(distribution: Distribution, code: int) -> ir.Expr:
    if isinstance(distribution, Categorical):
        return distribution.terms["p"][..., code]
    if distribution.support.bounds().high == code == 1 and (mean := distribution.closed_mean()) is not None:
        return mean
    return ir.exp(distribution.log_probability(code))


def chance_table(distribution: Distribution, count: int) -> Array:
    return np.stack([distribution.pdf(code) for code in range(count)], axis=-1)


def on_values(coded: Distribution | None, categories: Categories) -> Distribution | None:
    return None if coded is None else Finite(categories.array, chance_table(coded, len(categories.values)))
