"""A quadratic in place of each row's log density, which makes the latent unknowns jointly normal.

Whatever is built on it is corrected by the true density, so it affects only the speed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.reduce.latent.predictors import Rows

_FURTHEST = 1.5  # in the logarithm of the curvature, beyond which its trend is not followed
_DRAWS_FOR_A_TREND = 5  # for each coefficient of its regression
_SHAPES = 3

Weights = dict[tuple[int, int], Array]


def _without_negative_curvature(weights: Weights) -> Weights:
    if all(first == second for first, second in weights):
        return {pair: np.maximum(one, 0) for pair, one in weights.items()}
    count, length = 1 + max(map(max, weights)), max(map(len, weights.values()))
    matrices = np.zeros((length, count, count))
    for (first, second), one in weights.items():
        matrices[: len(one), second, first] = np.nan_to_num(one)
    sizes, axes = np.linalg.eigh(matrices)
    matrices = (axes * np.maximum(sizes, 0)[:, None]) @ axes.swapaxes(1, 2)
    return {pair: matrices[: len(one), *pair] for pair, one in weights.items()}


def _slopes_on(steps: Array, values: Array) -> Array:
    return np.asarray(np.linalg.lstsq(steps, values - values.mean(0))[0])


@dataclass(frozen=True, eq=False)
class Surrogate:
    """For one term's `rows`, where the hyperparameters are `steps` away from their mean.

    It is expanded round `centres`, with the rows' own slopes there plus `shifts`. As a group sd grows, the
    predictors spread and meet less curvature. So one factor on the `weights`, and a few `shapes` added to the
    slopes, follow the hyperparameters as they did in warm-up.
    """

    rows: Rows
    steps: Expr
    centres: list[Expr]
    shifts: list[Expr]
    weights: dict[tuple[int, int], Expr]
    shapes: Expr
    trends: Expr  # of the factor's logarithm, and of the shapes' coefficients

    @classmethod
    def of(cls, rows: Rows, steps: Expr) -> "Surrogate":
        centres, shifts = ([ir.variable(None, one.shape) for one in rows.symbols] for _ in range(2))
        weights = {pair: ir.variable(None, rows.symbols[pair[0]].shape) for pair in rows.weights}
        shapes = ir.variable(None, (_SHAPES, rows.symbols[0].size))
        return cls(
            rows, steps, centres, shifts, weights, shapes, ir.variable(None, (1 + _SHAPES, steps.size))
        )

    @property
    def _follows(self) -> bool:
        return len(self.centres) == 1 and self.steps.size > 0 and self.centres[0].size > 10 * _SHAPES

    @cached_property
    def _moves(self) -> list[Expr]:
        return [row @ self.steps for row in self.trends]

    @cached_property
    def factor(self) -> Expr:
        return ir.exp(ir.clip(self._moves[0], -_FURTHEST, _FURTHEST)) if self._follows else ir.constant(1)

    @property
    def terms(self) -> list[tuple[Expr, Expr]]:
        """Its log density, as a sum of factors that follow the hyperparameters times sums over the rows."""
        gaps = [one - centre for one, centre in zip(self.rows.predictors, self.centres, strict=True)]
        slopes = map(ir.add, self.rows.at(self.rows.slopes, self.centres), self.shifts)
        square = ir.add_all(
            (weight * gaps[first]) @ gaps[second] / (2 if first == second else 1)
            for (first, second), weight in self.weights.items()
        )
        shaped = zip(self._moves[1:], (shape @ gaps[0] for shape in self.shapes), strict=True)
        linear = ir.add_all(map(ir.matmul, slopes, gaps))
        return [(ir.constant(1), linear), (-self.factor, square), *(shaped if self._follows else ())]

    @cached_property
    def measures(self) -> list[Expr]:
        """The predictors, their slopes beyond the centres', their curvatures, and the first one's slopes."""
        rows = self.rows
        excess = map(ir.subtract, rows.at(rows.slopes), rows.at(rows.slopes, self.centres))
        found = [*rows.predictors, *excess, *rows.at([*rows.weights.values(), rows.slopes[0]])]
        likes = [*self.centres, *self.centres, *self.weights.values(), self.centres[0]]
        return [ir.broadcast_to(one, like.shape) for one, like in zip(found, likes, strict=True)]

    def match(self, measured: list[Array], centres: list[Array], steps: Array) -> dict[Expr, Array]:
        """The numbers that give each row's mean slope and curvature over draws. One gives Laplace's fit."""
        count = len(centres)
        predictors, excesses, curvatures = (
            measured[:count],
            measured[count : 2 * count],
            measured[2 * count : -1],
        )
        weights = _without_negative_curvature(
            {pair: one.mean(0) for pair, one in zip(self.weights, curvatures, strict=True)}
        )
        shifts = [one.mean(0) for one in excesses]
        gaps = [one.mean(0) - centre for one, centre in zip(predictors, centres, strict=True)]
        for (first, second), weight in weights.items():
            for own, other in {(first, second), (second, first)}:
                shifts[own] += weight * gaps[other]
        shapes, trends = np.zeros(self.shapes.shape), np.zeros(self.trends.shape)
        if self._follows and len(steps) >= _DRAWS_FOR_A_TREND * (1 + steps.shape[1]) and weights[0, 0].any():
            shapes, trends = _trends(measured, centres[0], weights[0, 0], steps)
        return {
            **dict(zip([*self.centres, *self.shifts], [*centres, *shifts], strict=True)),
            **{self.weights[pair]: value for pair, value in weights.items()},
            self.shapes: shapes,
            self.trends: trends,
        }


def _trends(measured: list[Array], centres: Array, weights: Array, steps: Array) -> tuple[Array, Array]:
    """The shapes are how slopes change when the predictors shift, stretch, or spread round their centres."""
    predictors, excesses, curvatures, own = measured
    fall = _slopes_on(steps, np.maximum(curvatures, 0).sum(1)) / weights.sum()
    slopes = excesses + np.exp((steps @ fall).clip(-_FURTHEST, _FURTHEST))[:, None] * weights * (
        predictors - centres
    )
    rates, scales = _slopes_on(steps, slopes), (weights + 0.1 * weights.mean()) ** -0.5
    shapes = np.stack([weights, weights * (centres - centres.mean()), own.mean(0)])
    return shapes, np.vstack([fall, np.linalg.lstsq((shapes * scales).T, (rates * scales).T)[0]])
