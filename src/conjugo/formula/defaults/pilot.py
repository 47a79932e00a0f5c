"""A rough fit that finds how large the effects are where the response does not show it.

Censored values, zero counts and binary outcomes only bound the linear predictor, so their moments say little
about it. The rows are fitted as a censored regression with logistic errors, which is logistic regression for
a binary response. Its log likelihood is concave in 1 / scale and coefficients / scale (Olsen 1978).

Each Newton step is one sum over the rows, so partitioned rows give the same fit as any others.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from conjugo.formula.defaults.latent import latent_rows
from conjugo.formula.defaults.measures import Measures
from conjugo.formula.predictor import Predictor
from conjugo.ir import Array, special

# The sum, over all parts of the table, of a function of one part's numeric inputs.
Total = Callable[[Callable[[dict[str, Array]], Array]], Array]

_BLOCK_ROWS = 4096  # so that a block stays in the cache
_MOST_PASSES = 60
_TOLERANCE = 1e-6  # of the log likelihood. A looser one stops at the plateau that a far-out row makes.
_LOGISTIC_SD = math.pi / math.sqrt(3)
_LEAST_SCALE = 1e-3  # in sds of the recorded values: the prior that keeps an exact fit finite


@dataclass(frozen=True)
class Pilot:
    """On the link's scale. `noise` is the sd of the errors, or 0 if the family fixes their scale."""

    intercept: float
    slopes: Array
    noise: float


@dataclass(frozen=True)
class _Problem:
    """A point is (intercept, slopes, 1) / scale, for a response less `origin` and over `unit`.

    The intercept and slopes multiply [1, predictors] @ `basis`.
    """

    mean: Predictor
    basis: Array
    origin: float
    unit: float
    split: float

    def sums(self, point: Array, inputs: dict[str, Array]) -> Array:
        """The information, bordered by the gradient, with the log likelihood in the corner.

        The last row starts with the weight of the exact values.
        """
        found = np.zeros((len(point) + 1, len(point) + 1))
        matrix = self.mean.fixed.matrix_name
        for start in range(0, len(inputs[matrix]), _BLOCK_ROWS):
            block = {name: values[start : start + _BLOCK_ROWS] for name, values in inputs.items()}
            value, side, weight = latent_rows(
                self.mean, block, self.mean.response.row_weights(block), self.split
            )
            columns = np.empty((len(point), len(value)))
            columns[:-1] = self.basis[1:].T @ block[matrix].T + self.basis[0, :, None]
            columns[-1] = (self.origin - value) / self.unit
            # The logistic density is the product of its two tails, so an exact value counts as both.
            above, both = weight * (side >= 0), weight * (2 - np.abs(side))
            gap = point @ columns
            log_below = -special.softplus(gap)
            below = np.exp(log_below)
            found[:-1, :-1] += (columns * (both * below * (1 - below))) @ columns.T
            found[:-1, -1] += columns @ (above - both * (1 - below))
            found[-1, -1] += (above * gap + both * log_below).sum()
            found[-1, 0] += weight[side == 0].sum()
        return found


def newton_path(
    evaluate: Callable[[Array], tuple[float, Array, Array]], start: Array
) -> list[tuple[float, Array]]:
    """The rising values of a concave function, with their points. Separated rows have no last one."""
    path: list[tuple[float, Array]] = []
    point, step = start, np.zeros_like(start)
    for _ in range(_MOST_PASSES):
        value, gradient, information = evaluate(point + step)
        if path and not value >= path[-1][0]:
            step = step / 4
            continue
        point = point + step
        path.append((value, point))
        ridge = np.diag(1e-10 * np.diag(information) + 1e-30)
        step = np.asarray(np.linalg.solve(information + ridge, gradient))
        if step @ gradient < _TOLERANCE * (1 + abs(value)):
            break
    return path


def _with_fixed_scale(problem: _Problem, total: Total, point: Array) -> tuple[float, Array, Array]:
    sums = total(partial(problem.sums, np.append(point, 1.0)))
    return float(sums[-1, -1]), sums[:-2, -1], sums[:-2, :-2]


def _with_free_scale(problem: _Problem, total: Total, point: Array) -> tuple[float, Array, Array]:
    """Each exact value adds log(1 / scale), and the prior adds one more."""
    if (inverse := point[-1]) <= 0:
        return -math.inf, point, point
    sums = total(partial(problem.sums, point))
    count = sums[-1, 0] + 1
    sums[-2, -2] += count / inverse**2
    sums[-2, -1] += count / inverse - _LEAST_SCALE
    return sums[-1, -1] + count * math.log(inverse) - _LEAST_SCALE * inverse, sums[:-1, -1], sums[:-1, :-1]


def fit_pilot(mean: Predictor, measures: Measures, basis: Array, total: Total) -> Pilot:
    """`basis` turns [1, predictors] into a constant and then columns of unit size."""
    moments, family = measures.moments, mean.response.family
    recorded, sides = moments["latent"], moments["side"]
    has_scale = mean.is_mean and family.has_scale
    unit = (recorded.sd or 1.0) if has_scale else family.unit if mean.is_mean else 1.0
    split = moments["response"].mean + (moments["response"].sd if family.is_log_of_real else 0)
    problem = _Problem(mean, basis, recorded.mean, unit, split)
    start = np.zeros(basis.shape[1])
    if not family.baseline:
        start[0] = 2 * math.atanh(sides.mean * sides.weight / (sides.weight + 1))
    if has_scale:
        path = newton_path(partial(_with_free_scale, problem, total), np.append(start, 1.0))
    else:
        path = newton_path(partial(_with_fixed_scale, problem, total), start)
    # The truth lies about half a unit for each parameter below the maximum. Going no further than that
    # leaves effects finite under separation, and no larger than the data ask for.
    point = next(point for value, point in path if value >= path[-1][0] - len(point) / 2)
    scale = unit / point[-1] if has_scale else unit
    intercept, slopes = recorded.mean + scale * point[0], scale * point[1 : len(start)]
    if family.is_chance and family.link == "log":  # from log odds
        intercept = -special.softplus(np.array(-intercept))
    return Pilot(float(intercept), slopes, float(scale * _LOGISTIC_SD) if has_scale else 0.0)
