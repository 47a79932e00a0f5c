"""A rough fit, to learn how much the data say about each group effect.

Newton steps for the effects and the shared parameters alternate with MacKay's update of the effects'
variances. Nothing depends on its accuracy but the speed of sampling.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conjugo.ir import Array
from conjugo.reduce.centring.surface import Surface

MOST_STEPS = 25
_FLOOR = 1e-12  # on the eigenvalues of a matrix with a unit diagonal


@dataclass(frozen=True)
class Pool:
    """Elements of the flat vector that have one prior variance, which is estimated unless it is given."""

    places: np.ndarray
    variance: Array | None = None


@dataclass(frozen=True)
class Quadratic:
    """The log likelihood near `point`, and the precision of the effects' normal prior.

    Information is held in full for the `dense` elements. Each batch of other elements is shaped (group,
    member), and has a matrix `within` each group and its information `across` to the dense elements.
    """

    point: Array
    gradient: Array
    precision: Array
    dense: Array
    within: list[Array]
    across: list[Array]


def inverse(matrix: Array) -> Array:
    """The inverse of symmetric matrices, made positive definite first."""
    diagonal = np.abs(np.diagonal(matrix, axis1=-2, axis2=-1))
    unit = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    scaling = unit[..., :, None] * unit[..., None, :]
    if matrix.shape[-1] == 1:
        return np.asarray(scaling)
    values, vectors = np.linalg.eigh(matrix * scaling)
    weights = np.where(np.abs(values) > _FLOOR, 1 / np.abs(values), 0)
    return np.asarray((vectors * weights[..., None, :]) @ vectors.swapaxes(-1, -2) * scaling)


def group_covariance(within: Array, precision: Array) -> Array:
    return inverse(within + precision[..., None] * np.eye(within.shape[-1]))


def times(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def separable(surface: Surface, batch: np.ndarray) -> bool:
    """Whether the likelihood links no two groups, so that scaling a group's move scales its pull."""
    generator, directions = np.random.default_rng(0), np.zeros((2, surface.size))
    factors = generator.uniform(1, 2, (len(batch), 1))
    directions[0, batch] = generator.uniform(1, 2, batch.shape[1])
    directions[1, batch] = directions[0, batch] * factors
    plain, scaled = surface.information(surface.start, directions)[:, batch]
    return bool(np.abs(plain * factors - scaled).max() <= 1e-8 * np.abs(scaled).max())


class RoughFit:
    """The last of the `batches` is solved jointly with the dense elements, and the others one at a time."""

    def __init__(
        self, surface: Surface, dense: np.ndarray, batches: Sequence[np.ndarray], pools: Sequence[Pool]
    ) -> None:
        self.surface, self.dense, self.batches, self.pools = surface, dense, batches, pools
        self._spread = np.zeros((1, surface.size))
        members = [column for batch in batches for column in batch.T]
        self._probes = np.zeros((len(dense) + len(members), surface.size))
        for probe, places in zip(self._probes, [*dense, *members], strict=True):
            probe[places] = 1

    def _quadratic(self, point: Array, precision: Array) -> Quadratic:
        information, start = self.surface.information(point, self._probes), len(self.dense)
        full, within = information[:start], []
        for batch in self.batches:
            within.append(np.moveaxis(information[start : start + batch.shape[1]][:, batch], 0, -1))
            start += batch.shape[1]
        across = [np.moveaxis(full[:, batch], 0, -1) for batch in self.batches]
        gradient = self.surface.gradient(point + self._spread).mean(0)
        return Quadratic(point, gradient, precision, full[:, self.dense], within, across)

    def marginal(self, local: Quadratic) -> tuple[Array, Array]:
        """The information and gradient of the dense elements, with the last batch integrated out."""
        if not self.batches:
            return local.dense, local.gradient[self.dense]
        batch, across = self.batches[-1], local.across[-1]
        response = group_covariance(local.within[-1], local.precision[batch]) @ across
        slope = (local.gradient - local.precision * local.point)[batch]
        return (
            local.dense - np.tensordot(across, response, ([0, 1], [0, 1])),
            local.gradient[self.dense] - np.tensordot(slope, response),
        )

    def _newton(self, local: Quadratic) -> tuple[Array, Array]:
        """A step towards the mode, and each element's posterior variance."""
        slope, dense = local.gradient - local.precision * local.point, self.dense
        step, variance = np.zeros((2, self.surface.size))
        information, gradient = self.marginal(local)
        covariance = inverse(information + np.diag(local.precision[dense]))
        step[dense] = covariance @ (gradient - (local.precision * local.point)[dense])
        variance[dense] = covariance.diagonal()
        for batch, within, across in zip(self.batches, local.within, local.across, strict=True):
            own = group_covariance(within, local.precision[batch])
            response = own @ across * (batch is self.batches[-1])
            step[batch] = times(own, slope[batch]) - response @ step[dense]
            variance[batch] = np.diagonal(own, axis1=1, axis2=2) + (response @ covariance * response).sum(-1)
        return step, variance

    def _advance(self, local: Quadratic, step: Array) -> tuple[Array, float]:
        """A point that is better by a fair share of what the step promised, and how much better."""

        def objective(point: Array) -> float:
            return float(self.surface.value(point + self._spread).mean() - 0.5 * local.precision @ point**2)

        start, promise = objective(local.point), (local.gradient - local.precision * local.point) @ step
        for length in 0.5 ** np.arange(40) if promise > 1e-3 else ():
            if (gain := objective(point := local.point + length * step) - start) > 0.2 * length * promise:
                return point, gain
        return local.point, 0.0

    def _offsets(self, local: Quadratic) -> Array:
        """Points that have the last batch's covariance in each group.

        Averaging over them aims at the mean and not the joint mode, which many effects would bias.
        """
        batch = self.batches[-1]
        values, vectors = np.linalg.eigh(group_covariance(local.within[-1], local.precision[batch]))
        offsets = np.zeros((batch.shape[1], self.surface.size))
        offsets[:, batch] = np.moveaxis(vectors * np.sqrt(np.abs(values) * batch.shape[1])[:, None], -1, 0)
        return np.vstack([offsets, -offsets])

    def _precisions(self, point: Array, precision: Array, variance: Array) -> Array:
        """The squares of the effects over their effective number. One variance more keeps it from zero."""
        updated = precision.copy()
        for pool in self.pools:
            old, spread = precision[pool.places[0]], variance[pool.places]
            effective = np.maximum(1 - old * spread, 0).sum()
            if pool.variance is None and effective > 1e-9:
                new = effective / ((point[pool.places] ** 2).sum() + min(spread.mean(), 1 / old))
                updated[pool.places] = np.clip(new, old / 100, old * 100)
        return updated

    def _bends_as_promised(self, local: Quadratic, variance: Array) -> bool:
        """False where the curvature at a point misleads, as it does for a sum of absolute values."""
        signs = np.random.default_rng(0).choice([-0.5, 0.5], self.surface.size)
        move = np.where(local.precision > 0, signs / np.sqrt(1 / variance + local.precision), 0)
        prior = local.precision @ move**2
        below, above = self.surface.gradient(local.point + np.outer([-1, 1], move))
        promised = abs(self.surface.information(local.point, move[None])[0] @ move)
        return bool((below - above) @ move / 2 + prior < 4 * (promised + prior))

    def run(self) -> Quadratic | None:
        """None if the likelihood is not finite and smooth around the path."""
        point, precision = self.surface.start, np.zeros(self.surface.size)
        for pool in self.pools:
            precision[pool.places] = 1 if pool.variance is None else 1 / pool.variance
        for count in range(MOST_STEPS):
            local = self._quadratic(point, precision)
            if not all(np.isfinite(part).all() for part in (local.gradient, local.dense, *local.within)):
                return None
            step, variance = self._newton(local)
            point, gain = self._advance(local, step)
            precision = self._precisions(point, precision, variance)
            if self.batches:
                self._spread = self._offsets(local)
            if count and gain < 0.5 and np.allclose(precision, local.precision, rtol=0.3, atol=0):
                break
        return local if self._bends_as_promised(local, variance) else None
