"""What a question averages in each row: a mean, the chances of categories, survival or a log hazard."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Mixture, Truncated
from conjugo.errors import ConjugoError
from conjugo.inference.predicted import chance_of
from conjugo.inference.questions.integration import Quadrature
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.results.answers import Axis
from conjugo.results.categories import Categories
from conjugo.results.prediction import checked_times


@dataclass(frozen=True, eq=False)
class Outcome:
    """`expressions` have a value for each row. Where there are several, `axis` labels them.

    A mean that has no closed form is found in numbers from the `distribution`, whose inputs these then are.
    The `quadrature` averages the expressions over new groups.
    """

    title: str
    expressions: tuple[Expr, ...]
    axis: Axis | None = None
    is_chance: bool = False
    distribution: Distribution | None = None
    quadrature: Quadrature = field(default_factory=Quadrature)

    @property
    def subject(self) -> str:
        """The title at the start of a sentence."""
        return self.title[0].upper() + self.title[1:]

    @property
    def size(self) -> int:
        return 1 if self.distribution is not None else len(self.expressions)

    def map(self, change: Callable[[Expr], Expr]) -> Outcome:
        distribution = self.distribution
        if distribution is not None:
            distribution = distribution.map(lambda expr, _: change(expr), check=False)
        return replace(self, expressions=tuple(map(change, self.expressions)), distribution=distribution)

    def numbers(self, values: Mapping[str, Array], count: int, rows: int) -> Array:
        """Shaped (draw, outcome, row)."""
        if self.distribution is None:
            stacked = ir.stack(self.expressions)
            return self.quadrature.mean(lambda *at: ir.evaluate_draws([stacked], *at)[0], values, count)
        return np.asarray(self.distribution.at_draws(values, count, (rows,)).mean())[:, None]


def trials_in(distribution: Distribution) -> Expr | None:
    """The known number of trials behind a count, looked for in the parts of a mixture too."""
    parts = distribution.arguments["components"] if isinstance(distribution, Mixture) else [distribution]
    found = {part.terms["n"] for part in parts if (part.has_trials or part.has_total) and "n" in part.terms}
    return found.pop() if len(found) == 1 and not ir.variables_in(found) else None


def _one_trial(distribution: Distribution) -> Distribution:
    arguments = dict(distribution.arguments)
    if isinstance(distribution, Mixture):
        arguments["components"] = tuple(map(_one_trial, arguments["components"]))
    elif "n" in arguments:
        arguments["n"] = 1
    return distribution.from_arguments(arguments, check=False)


def trial_columns(encoder: Encoder, term: Observation) -> list[str]:
    """The columns that give nothing but the number of trials, on which a chance does not depend."""
    if (trials := trials_in(term.distribution)) is None or trials.op != "data":
        return []
    if not encoder.formula:
        return (
            [] if trials.attr.name in ir.leaves(_one_trial(term.distribution).inputs) else [trials.attr.name]
        )

    def is_in(name: str, text: str) -> bool:
        return re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text) is not None

    right_sides = encoder.formula.partition("~")[2]
    return [
        name for name in encoder.predictors if is_in(name, trials.attr.name) and not is_in(name, right_sides)
    ]


def _over_rows(term: Observation, expressions: list[Expr]) -> tuple[Expr, ...]:
    if len(term.shape) != 1:
        raise ConjugoError(f"{term.name} has shape {term.shape}, and this needs one value in each row.")
    return tuple(ir.broadcast_to(expr, term.shape) for expr in expressions)


def _chances(term: Observation, categories: Categories) -> Outcome:
    name, labels = term.name, categories.labels
    if len(labels) == 2:
        title = f"the chance of {name}" if labels == (0, 1) else f"the chance that {name} is {labels[1]}"
        return Outcome(title, _over_rows(term, [chance_of(term.distribution, 1)]), is_chance=True)
    chances = _over_rows(term, [chance_of(term.distribution, code) for code in range(len(labels))])
    return Outcome(f"the chance of each {name}", chances, Axis(name, labels, of_response=True), True)


def expected(model: Structure, term: Observation, categories: Categories | None) -> Outcome:
    """The chance of each category, the chance in one trial, or else the mean."""
    if categories is not None and (len(term.shape) == 1 or len(categories.labels) > 2):
        return _chances(term, categories)
    has_trials = trials_in(term.distribution) is not None
    distribution = _one_trial(term.distribution) if has_trials else term.distribution
    low, high, _ = distribution.support.bounds()
    title, is_chance = f"the {'chance' if has_trials else 'mean'} of {term.name}", low >= 0 and high <= 1
    if (mean := distribution.closed_mean()) is None:
        _over_rows(term, [])
        return Outcome(title, distribution.inputs, None, is_chance, distribution)
    if len(term.shape) != 2:
        return Outcome(title, _over_rows(term, [mean]), None, is_chance)
    means, labels = ir.broadcast_to(mean, term.shape), model.labels(term.dims[1:])
    axis = Axis(term.name, (labels and labels[0]) or tuple(range(term.shape[1])), of_response=True)
    return Outcome(title, tuple(means[:, at] for at in range(term.shape[1])), axis, is_chance)


def _at_times(title: str, term: Observation, time: Any, function: Callable[[float], Expr]) -> Outcome:
    times = checked_times(term.name, time)
    expressions = _over_rows(term, [function(float(one)) for one in times])
    if not np.ndim(time):
        return Outcome(f"{title} {times[0]:g}", expressions)
    return Outcome(f"{title} each time", expressions, Axis.of_numbers("time", times, of_response=True))


def survival(term: Observation, time: Any) -> Outcome:
    title = f"the chance that {term.name} exceeds"
    return replace(
        _at_times(title, term, time, lambda t: ir.exp(term.distribution.log_survival(t))), is_chance=True
    )


def log_hazard(term: Observation, time: Any) -> Outcome:
    distribution = term.distribution
    if isinstance(distribution, Truncated) and "high" not in distribution.arguments:
        distribution = distribution.arguments["dist"]  # a lower limit leaves the hazard above it alone
    if distribution.discrete or distribution.support.bounds().low < 0:
        raise ConjugoError(
            f"A hazard ratio is for a continuous time to an event, and {term.name} is {distribution.family}. "
            'Use scale="ratio" or "odds ratio".'
        )
    title = f"the hazard of {term.name} at"
    return _at_times(title, term, time, lambda t: distribution.log_density(t) - distribution.log_survival(t))
