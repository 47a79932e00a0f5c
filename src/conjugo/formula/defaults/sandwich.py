"""The scale at which the loss of quantile regression gives a posterior as wide as the estimate's error.

With H the sum of f x x' over the rows, for the density f at each row's quantile, the posterior covariance is
sigma / H. That of the estimate is the sandwich p (1 - p) H^-1 X'X H^-1 (Koenker 2005, section 3.4).
"""

import math
from functools import partial
from statistics import NormalDist

import numpy as np

from conjugo.formula.defaults.pilot import newton_path
from conjugo.formula.predictor import Predictor
from conjugo.formula.terms.offset import OFFSET, Offset
from conjugo.ir import Array, special

_MOST_ROWS = 20_000
_LEAST_BEYOND = 3  # rows that are expected on each side of the quantile
_NARROWEST = 0.2  # of a row's range between two quantiles, over the usual one: fitted quantiles can cross


def _smoothed(
    design: Array, y: Array, weights: Array, level: float, width: float, point: Array
) -> tuple[float, Array, Array]:
    """Minus the loss, smoothed by a logistic kernel, with its gradient and information."""
    gap = (y - design @ point) / width
    below, share = special.expit(-gap), weights / weights.sum()
    curvature = share * (below * (1 - below) + 1e-6) / width**2
    value = -(share * (level * gap + special.softplus(-gap))).sum()
    return float(value), design.T @ (share * (level - below)) / width, (design.T * curvature) @ design


def _fitted(design: Array, y: Array, weights: Array, level: float) -> Array:
    """Each row's quantile. The smoothing shrinks with the residuals, until it is a small part of them."""
    point, width = np.zeros(design.shape[1]), float(np.abs(y).mean())
    for _ in range(20):
        point = newton_path(partial(_smoothed, design, y, weights, level, width), point)[-1][1]
        if (width := width / 4) < np.quantile(np.abs(y - design @ point), min(level, 1 - level)) / 20:
            break
    return np.asarray(design @ point)


def _densities(design: Array, y: Array, weights: Array, level: float) -> Array | None:
    """By the difference quotients of Hendricks and Koenker (1992), with Hall and Sheather's bandwidth."""
    z = NormalDist().inv_cdf(level)
    step = (1.96**2 * 1.5 * NormalDist().pdf(z) ** 2 / (2 * z * z + 1) / weights.sum()) ** (1 / 3)
    step = min(step, 0.8 * min(level, 1 - level))
    ranges = _fitted(design, y, weights, level + step) - _fitted(design, y, weights, level - step)
    if (usual := np.median(ranges)) <= 1e-6 * np.median(np.abs(y)):  # the rows are tied at the quantile
        return None
    return np.asarray(2 * step / np.maximum(ranges, _NARROWEST * usual))


def calibrated_scale(mean: Predictor, inputs: dict[str, Array], level: float) -> float | None:
    """The least sigma at which no coefficient is too sure. None if the fixed columns cannot tell."""
    response, fixed, weights = mean.response, mean.fixed, mean.response.row_weights(inputs)
    is_plain = not fixed.wide and all(term is fixed or isinstance(term, Offset) for term in mean.terms)
    if not is_plain or response.additions.keys() - {"weights"}:
        return None
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))[:_MOST_ROWS]
    y, weights = (inputs[response.name] - inputs.get(mean.input_name(OFFSET), 0))[rows], weights[rows]
    columns = inputs[fixed.matrix_name][rows]
    if any(not column.term for column in fixed.columns):
        columns = np.column_stack([np.ones(len(rows)), columns - columns.mean(axis=0)])
    lengths = np.linalg.norm(columns, axis=0)
    basis, sizes, turn = np.linalg.svd(columns / np.where(lengths > 0, lengths, 1), full_matrices=False)
    kept = sizes > 1e-8 * sizes.max(initial=0)
    basis, to_coefficients = basis[:, kept], turn[kept].T[lengths > 0] / sizes[kept]
    y = y - basis @ (basis.T @ y)
    is_enough = (weights.sum() - kept.sum()) * min(level, 1 - level) >= _LEAST_BEYOND
    if not (kept.any() and is_enough and y.any()) or (f := _densities(basis, y, weights, level)) is None:
        return None
    bread = to_coefficients @ np.linalg.inv((basis.T * (weights * f)) @ basis)
    sandwich = ((bread @ ((basis.T * weights) @ basis)) * bread).sum(axis=1)
    scale = level * (1 - level) * float((sandwich / (bread * to_coefficients).sum(axis=1)).max())
    return scale if math.isfinite(scale) else None
