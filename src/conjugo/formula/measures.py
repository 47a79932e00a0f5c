"""The few numbers that default priors are made from. Those of two sets of rows merge into those of both."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from conjugo.formula.encoder import OFFSET, PREDICTORS, FormulaEncoder
from conjugo.formula.latent import latent_rows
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


@dataclass(frozen=True)
class Measures:
    """Rows count by their weights, as if they were repeated, and not at all if the response is missing.

    `factor` is an R for which R'R has the weighted sums of products of all the fixed columns, and `plain` is
    the same with every row counted once.
    """

    counts: dict[str, int]  # of rows: all, used, missing, left and right
    heaviest: float
    moments: dict[str, Moments]
    factor: Array
    plain: Array

    @property
    def weight(self) -> float:
        return self.moments["response"].weight


def _response_moments(
    encoder: FormulaEncoder, inputs: dict[str, Array], weights: Array
) -> dict[str, Moments]:
    latent = latent_rows(encoder, inputs, weights, split=0.0)
    found = {
        "response": Moments.of(np.nan_to_num(inputs[encoder.response]), weights),
        "offset": Moments.of(inputs.get(OFFSET, np.zeros(len(weights))), weights),
        "latent": Moments.of(latent.value, latent.weight),
        "exact": Moments.of(latent.value, latent.weight * (latent.side == 0)),
        "side": Moments.of(latent.side, latent.weight),
    }
    for option in ("trials", "se"):
        if option in encoder.parsed.additions:
            values = inputs[encoder.addition_name(option)]
            found[option] = Moments.of(values, weights)
            if "weights" in encoder.parsed.additions:
                information = values if option == "trials" else values**-2.0
                used = (weights > 0) & (information > 0)
                found[f"weights/{option}"] = Moments.of(weights[used] / information[used], weights[used])
    return found


def row_weights(encoder: FormulaEncoder, inputs: dict[str, Array]) -> Array:
    """How many times each row counts."""
    given = inputs.get(encoder.addition_name("weights"), np.float64(1))
    return np.asarray(~np.isnan(inputs[encoder.response]) * given)


def measure(encoder: FormulaEncoder, inputs: dict[str, Array], weights: Array) -> Measures:
    """`inputs` are those of `encode_numbers`, before any column has been dropped."""
    moments = _response_moments(encoder, inputs, weights)
    for group, columns in encoder.group_columns:
        for name in (encoder.slope_name(group, column) for column in columns if column.term):
            moments[name] = Moments.of(inputs[name], weights)
    sides = inputs.get(encoder.addition_name("cens"), 0)
    flags = {
        "used": weights,
        "missing": np.isnan(inputs[encoder.response]),
        "left": sides == -1,
        "right": sides == 1,
    }
    counts = {"all": len(weights)} | {name: int(np.count_nonzero(rows)) for name, rows in flags.items()}
    intercept = any(not column.term for column in encoder.all_columns)
    factor = plain = triangular_factor(inputs[PREDICTORS], weights, intercept)
    if (weights != 1).any():
        plain = triangular_factor(inputs[PREDICTORS], np.ones(len(weights)), intercept)
    return Measures(counts, float(weights.max(initial=0)), moments, factor, plain)


def merge_measures(*parts: Measures) -> Measures:
    first = parts[0]
    return Measures(
        {name: sum(part.counts[name] for part in parts) for name in first.counts},
        max(part.heaviest for part in parts),
        {name: reduce(Moments.merged, (part.moments[name] for part in parts)) for name in first.moments},
        merge_factors(*(part.factor for part in parts)),
        merge_factors(*(part.plain for part in parts)),
    )
