"""Densities that resemble a posterior, and whose constants are known."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from conjugo.ir import Array
from conjugo.numerics.mixture import StudentMixture
from conjugo.numerics.modes import Mode

_SCORES = np.array([-2.4, -1.6, -0.8, 0, 0.8, 1.6, 2.4])  # where a warp bends
_MOST_DENSE = 1500  # coordinates
_DEGREES = 5.0


@dataclass(frozen=True, eq=False)
class Warp:
    """A piecewise linear map of each coordinate, which takes `knots`, one row for each, to `_SCORES`."""

    knots: Array

    @classmethod
    def straight(cls, draws: Array) -> "Warp":
        return cls(draws.mean(axis=0) + np.outer(_SCORES[[0, -1]], draws.std(axis=0)))

    @classmethod
    def through_quantiles(cls, draws: Array) -> "Warp":
        levels = [(1 + math.erf(score / math.sqrt(2))) / 2 for score in _SCORES]
        return cls(0.99 * np.quantile(draws, levels, axis=0) + 0.01 * np.outer(_SCORES, draws.std(axis=0)))

    def _map(self, values: Array, inverse: bool) -> tuple[Array, Array]:
        scores = np.linspace(_SCORES[0], _SCORES[-1], len(self.knots))[:, None] + 0 * self.knots
        source, image = (scores, self.knots) if inverse else (self.knots, scores)
        slopes = np.diff(image, axis=0) / np.diff(source, axis=0)
        mapped, logs = (
            image[0] + (values - source[0]) * slopes[0],
            np.full(len(values), np.log(slopes[0]).sum()),
        )
        for knot, before, after in zip(source[1:-1], slopes[:-1], slopes[1:], strict=True):
            beyond = np.maximum(values - knot, 0)
            mapped += beyond * (after - before)
            logs += np.einsum("ij,j->i", beyond > 0, np.log(after / before))
        return mapped, logs

    def forward(self, points: Array) -> tuple[Array, Array]:
        """The scores, and the log Jacobian of each row."""
        return self._map(points, False)

    def back(self, scores: Array) -> tuple[Array, Array]:
        return self._map(scores, True)


@dataclass(frozen=True, eq=False)
class Proposal:
    """A normal or Student t in warped coordinates, with variance 1 except along the orthonormal `axes`."""

    warp: Warp
    mean: Array
    axes: Array
    scales: Array
    degrees: float = math.inf

    @property
    def dimension(self) -> int:
        return len(self.mean)

    def _stretched(self, rows: Array, power: int) -> Array:
        return rows + ((rows @ self.axes) * (self.scales**power - 1)) @ self.axes.T

    def _log_standard(self, rows: Array) -> Array:
        size, degrees, squares = rows.shape[1], self.degrees, np.einsum("ij,ij->i", rows, rows)
        if degrees == math.inf:
            logs = -(squares + size * math.log(2 * math.pi)) / 2
        else:
            logs = math.lgamma((degrees + size) / 2) - math.lgamma(degrees / 2)
            logs -= size / 2 * math.log(degrees * math.pi) + (degrees + size) / 2 * np.log1p(
                squares / degrees
            )
        return logs - np.log(self.scales).sum()

    def log_density(self, points: Array) -> Array:
        scores, log_jacobian = self.warp.forward(points)
        return self._log_standard(self._stretched(scores - self.mean, -1)) + log_jacobian

    def draw(self, count: int, generator: np.random.Generator) -> tuple[Array, Array]:
        """Points, and the log density at each."""
        rows = generator.standard_normal((count, len(self.mean)))
        if self.degrees < math.inf:
            rows *= np.sqrt(self.degrees / generator.chisquare(self.degrees, (count, 1)))
        points, log_jacobian = self.warp.back(self.mean + self._stretched(rows, 1))
        return points, self._log_standard(rows) - log_jacobian


def _from_moments(warp: Warp, draws: Array) -> Iterator[Proposal]:
    """With no correlations, with those that stand out from noise, and with all."""
    scores = warp.forward(draws)[0]
    (count, size), mean = scores.shape, scores.mean(axis=0)
    yield Proposal(warp, mean, np.empty((size, 0)), np.empty(0))
    if size > _MOST_DENSE or count < 2 * size:
        return
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scores.T)))
    scales = np.sqrt(np.maximum(variances, 1e-24))
    clear = abs(np.log(scales)) > 1.5 * math.sqrt(size / count)  # past the Marchenko-Pastur range
    yield Proposal(warp, mean, axes[:, clear], scales[clear])
    yield (full := Proposal(warp, mean, axes, scales))
    yield replace(full, scales=scales * math.sqrt(1 - 2 / _DEGREES), degrees=_DEGREES)


def _from_gradients(warp: Warp, draws: Array, gradients: Array) -> Iterator[Proposal]:
    """The normal fit nearest in Fisher divergence, which is free of noise if the posterior is normal.

    Its covariance C solves C cov(gradient) C = cov(draws).
    """
    count, size = draws.shape
    if size > _MOST_DENSE or count < 1.2 * size or not (abs(gradients) < 1e100).all():
        return
    scores, slopes = warp.forward(draws)[0], gradients * draws.std(axis=0)
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(slopes.T)))
    if values.min() <= 1e-14 * values.max():
        return
    root, inverse_root = ((vectors * values**power) @ vectors.T for power in (0.5, -0.5))
    values, vectors = np.linalg.eigh(root @ np.atleast_2d(np.cov(scores.T)) @ root)
    covariance = inverse_root @ (vectors * np.sqrt(abs(values))) @ vectors.T @ inverse_root
    variances, axes = np.linalg.eigh(covariance)
    mean = scores.mean(axis=0) + covariance @ slopes.mean(axis=0)
    yield Proposal(warp, mean, axes, np.sqrt(np.maximum(variances, 1e-24)))


def fit_proposal(draws: Array, gradients: Array | None) -> Proposal:
    """The kind of proposal that best predicts the last quarter of the draws, fitted again to all of them."""
    families = [
        lambda rows: _from_moments(Warp.straight(draws[rows]), draws[rows]),
        lambda rows: _from_moments(Warp.through_quantiles(draws[rows]), draws[rows]),
    ]
    if gradients is not None:
        families.append(
            lambda rows: _from_gradients(Warp.straight(draws[rows]), draws[rows], gradients[rows])
        )
    cut = 3 * len(draws) // 4
    trials = [(family, at, one) for family in families for at, one in enumerate(family(slice(cut)))]
    family, at, best = max(
        trials, key=lambda trial: np.nan_to_num(trial[2].log_density(draws[cut:]).mean(), nan=-np.inf)
    )
    return next(islice(family(slice(None)), at, None), best)


def fit_mixture(modes: list[Mode], draws: Array, generator: np.random.Generator) -> StudentMixture:
    """A component for each mode, and more where the draws are least well covered."""
    mixture, draws = StudentMixture.over(modes), generator.permutation(draws)[:4000]
    for _ in range(6):
        logs = mixture.log_density(draws)
        mixture = mixture.grown(draws, draws[logs <= np.quantile(logs, 0.2)], generator)
    return mixture
