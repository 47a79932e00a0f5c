"""The few numbers that default priors are made from. Those of two sets of rows merge into those of both."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from conjugo.formula.defaults.latent import is_shown, latent_rows
from conjugo.formula.geometry import unexplained
from conjugo.formula.predictor import Predictor
from conjugo.formula.terms.fixed import Fixed
from conjugo.ir import Array
from conjugo.numerics.scatter import merge_factors, triangular_factor


class Moments(NamedTuple):
    weight: float = 0.0
    mean: float = 0.0
    squares: float = 0.0  # about the mean

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Moments":
        if not (weight := float(weights.sum())):
            return cls()
        # Not @: a long dot product wakes BLAS's threads, which then spin for longer than a whole fit takes.
        mean = float((weights * values).sum() / weight)
        return cls(weight, mean, float((weights * (values - mean) ** 2).sum()))

    @property
    def sd(self) -> float:
        return math.sqrt(self.squares / self.weight) if self.weight else 0.0

    @property
    def is_constant(self) -> bool:
        return self.sd <= 1e-12 * abs(self.mean)

    def merged(self, other: "Moments") -> "Moments":
        """By the formulas of Chan, Golub and LeVeque (1983)."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        return Moments(
            weight, self.mean + step * share, self.squares + other.squares + step**2 * self.weight * share
        )


class Factors(NamedTuple):
    """Each is an R for which R'R has the sums of products of all of a predictor's fixed columns.

    In `plain` every row counts once. `within` is of what wide terms leave unexplained, if there are any.
    """

    weighted: Array
    plain: Array
    within: Array | None = None

    def merged(self, other: "Factors") -> "Factors":
        return Factors(merge_factors(self.weighted, other.weighted), merge_factors(self.plain, other.plain))


@dataclass(frozen=True)
class Measures:
    """Of one response. Rows count by their weights, as if repeated, and not at all if it is missing."""

    counts: dict[str, int]  # of rows: all, used, missing, left, right and interval
    heaviest: float
    moments: dict[str, Moments]
    factors: dict[str, Factors]  # by the predictor's prefix

    @property
    def weight(self) -> float:
        return self.moments["response"].weight

    def of(self, predictor: Predictor) -> "Measures":
        """With what the rows say of this predictor in place of what they say of the first."""
        own = {name: self.moments[predictor.input_name(name)] for name in ("latent", "exact", "side")}
        return replace(self, moments=self.moments | own)

    def merged(self, other: "Measures") -> "Measures":
        return Measures(
            {name: count + other.counts[name] for name, count in self.counts.items()},
            max(self.heaviest, other.heaviest),
            {name: one.merged(other.moments[name]) for name, one in self.moments.items()},
            {name: one.merged(other.factors[name]) for name, one in self.factors.items()},
        )


def _latent_moments(predictor: Predictor, inputs: dict[str, Array], weights: Array) -> dict[str, Moments]:
    latent = latent_rows(predictor, inputs, weights, split=0.0)
    return {
        "latent": Moments.of(latent.value, latent.weight),
        "exact": Moments.of(latent.value, latent.weight * (latent.side == 0)),
        "side": Moments.of(latent.side, latent.weight),
    }


def _response_moments(
    predictors: list[Predictor], inputs: dict[str, Array], weights: Array
) -> dict[str, Moments]:
    response = predictors[0].response
    found = {"response": Moments.of(np.nan_to_num(response.first_column(inputs)), weights)}
    for predictor in filter(is_shown, predictors):
        own = _latent_moments(predictor, inputs, weights)
        found = own | found | {predictor.input_name(name): one for name, one in own.items()}
    for option in ("trials", "se"):
        if option in response.additions:
            values = inputs[response.input_name(option)]
            found[option] = Moments.of(values, weights)
            if "weights" in response.additions:
                information = values if option == "trials" else values**-2.0
                used = (weights > 0) & (information > 0)
                found[f"weights/{option}"] = Moments.of(weights[used] / information[used], weights[used])
    return found


def _factors(fixed: Fixed, inputs: dict[str, Array], weights: Array) -> Factors:
    matrix, intercept = inputs[fixed.matrix_name], any(not column.term for column in fixed.all_columns)
    weighted = plain = triangular_factor(matrix, weights, intercept)
    if (weights != 1).any():
        plain = triangular_factor(matrix, np.ones(len(weights)), intercept)
    roots = np.sqrt(weights)
    gathers = [(index, roots * values) for term in fixed.wide for index, values in term.gathers(inputs)]
    if not gathers:
        return Factors(weighted, plain)
    design = roots[:, None] * np.hstack([np.ones((len(matrix), int(intercept))), matrix])
    return Factors(weighted, plain, triangular_factor(unexplained(design, gathers)))


def measure(predictors: list[Predictor], inputs: dict[str, Array], weights: Array) -> Measures:
    """For one response's predictors, with its mean first. No column of `inputs` has been dropped yet."""
    response, moments = predictors[0].response, _response_moments(predictors, inputs, weights)
    for name in (name for predictor in predictors for term in predictor.terms for name in term.measured):
        moments[name] = Moments.of(inputs[name], weights)
    sides = inputs.get(response.input_name("cens"), 0)
    spans = np.isfinite(inputs.get(response.input_name("upper"), np.inf))
    flags = {
        "used": weights,
        "missing": np.isnan(response.first_column(inputs)),
        "left": sides == -1,
        "right": (sides == 1) & ~spans,
        "interval": spans,
    }
    counts = {"all": len(weights)} | {name: int(np.count_nonzero(rows)) for name, rows in flags.items()}
    factors = {predictor.prefix: _factors(predictor.fixed, inputs, weights) for predictor in predictors}
    return Measures(counts, float(weights.max(initial=0)), moments, factors)
