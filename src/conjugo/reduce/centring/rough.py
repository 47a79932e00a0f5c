"""A rough fit, to learn how much the data say about each group effect.

Newton steps for the effects and the shared parameters alternate with MacKay's update of the effects'
variances. Nothing depends on its accuracy but the speed of sampling.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conjugo.ir import Array
from conjugo.numerics.optimiser import Arrow, Pattern
from conjugo.reduce.centring.likelihood import Likelihood

MOST_STEPS = 25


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
    `arrow` is the factorised posterior precision, in which only the last batch meets those.
    """

    point: Array
    value: float
    gradient: Array
    precision: Array
    dense: Array
    within: list[Array]
    across: list[Array]
    arrow: Arrow

    def marginal(self) -> tuple[Array, Array]:
        """The information and gradient of the dense elements, with the last batch integrated out."""
        dense, pull = self.arrow.pattern.border, self.precision * self.point
        gradient = self.arrow.eliminate(self.gradient - pull) + pull[dense]
        return self.arrow.schur - np.diag(self.precision[dense]), gradient


def separable(likelihood: Likelihood, batch: np.ndarray) -> bool:
    """Whether the likelihood links no two groups, so that scaling a group's move scales its pull."""
    generator, directions = np.random.default_rng(0), np.zeros((2, likelihood.size))
    factors = generator.uniform(1, 2, (len(batch), 1))
    directions[0, batch] = generator.uniform(1, 2, batch.shape[1])
    directions[1, batch] = directions[0, batch] * factors
    plain, scaled = likelihood.information(likelihood.start, directions)[:, batch]
    return bool(np.abs(plain * factors - scaled).max() <= 1e-8 * np.abs(scaled).max())


def _pattern(size: int, dense: np.ndarray, batches: Sequence[np.ndarray]) -> Pattern:
    """The diagonal; the dense matrix; each group's matrix; and the last batch by the dense elements."""
    group, places = np.full(size, -1), [(np.arange(size), np.arange(size)), (dense[:, None], dense)]
    for batch in batches:
        group[batch] = group.max() + 1 + np.arange(len(batch))[:, None]
        places.append((batch[:, :, None], batch[:, None, :]))
    places += [(batch[..., None], dense) for batch in batches[-1:]]
    rows, columns = np.hstack([np.reshape(np.broadcast_arrays(*pair), (2, -1)) for pair in places])
    return Pattern(rows, columns, group, dense)


def _unmirrored(matrices: Array) -> Array:
    """Each entry off the diagonal counts twice in a pattern that lists both triangles."""
    return np.asarray(matrices * (1 + np.eye(matrices.shape[-1])) / 2)


class RoughFit:
    """The last of the `batches` is solved jointly with the dense elements, and the others one at a time."""

    def __init__(
        self, likelihood: Likelihood, dense: np.ndarray, batches: Sequence[np.ndarray], pools: Sequence[Pool]
    ) -> None:
        self.likelihood, self.dense, self.batches, self.pools = likelihood, dense, batches, pools
        self._spread = np.zeros((1, likelihood.size))
        members = [column for batch in batches for column in batch.T]
        self._probes = np.zeros((len(dense) + len(members), likelihood.size))
        for probe, places in zip(self._probes, [*dense, *members], strict=True):
            probe[places] = 1
        self._pattern = _pattern(likelihood.size, dense, batches)

    def _quadratic(self, point: Array, precision: Array) -> Quadratic | None:
        information, start = self.likelihood.information(point, self._probes), len(self.dense)
        values, gradients = self.likelihood.with_gradient(point + self._spread)
        if not (np.isfinite(gradients).all() and np.isfinite(information).all()):
            return None
        full, within = information[:start], []
        for batch in self.batches:
            within.append(np.moveaxis(information[start : start + batch.shape[1]][:, batch], 0, -1))
            start += batch.shape[1]
        dense, across = full[:, self.dense], [np.moveaxis(full[:, batch], 0, -1) for batch in self.batches]
        entries = [precision, *map(_unmirrored, [dense, *within]), *across[-1:]]
        arrow = Arrow(self._pattern, np.concatenate([part.ravel() for part in entries]))
        return Quadratic(point, values.mean(), gradients.mean(0), precision, dense, within, across, arrow)

    def _advance(self, local: Quadratic) -> tuple[Array, float]:
        """A Newton step, halved until it gains a fair share of its promise, and that gain.

        The bolder search of `maximise` overshoots, since the variances and the spread lag behind the point.
        """
        slope = local.gradient - local.precision * local.point
        step, start = local.arrow.solve(slope), local.value - local.precision @ local.point**2 / 2
        for length in 0.5 ** np.arange(40) if slope @ step > 1e-3 else ():
            point = local.point + length * step
            gain = self.likelihood.value(point + self._spread).mean() - local.precision @ point**2 / 2 - start
            if gain > 0.2 * length * (slope @ step):
                return point, gain
        return local.point, 0.0

    def _offsets(self, roots: Array) -> Array:
        """Points that have the last batch's covariance in each group.

        Averaging over them aims at the mean and not the joint mode, which many effects would bias.
        """
        offsets = np.zeros_like(roots)
        offsets[:, self.batches[-1]] = roots[:, self.batches[-1]] * np.sqrt(len(roots))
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
        signs = np.random.default_rng(0).choice([-0.5, 0.5], self.likelihood.size)
        move = np.where(local.precision > 0, signs / np.sqrt(1 / variance + local.precision), 0)
        prior = local.precision @ move**2
        below, above = self.likelihood.with_gradient(local.point + np.outer([-1, 1], move))[1]
        promised = abs(self.likelihood.information(local.point, move[None])[0] @ move)
        return bool((below - above) @ move / 2 + prior < 4 * (promised + prior))

    def run(self) -> Quadratic | None:
        """None if the likelihood is not finite, or no quadratic describes it."""
        point, precision = self.likelihood.start, np.zeros(self.likelihood.size)
        for pool in self.pools:
            precision[pool.places] = 1 if pool.variance is None else 1 / pool.variance
        for count in range(MOST_STEPS):
            if (local := self._quadratic(point, precision)) is None:
                return None
            (point, gain), spread = self._advance(local), local.arrow.spread()
            precision = self._precisions(point, precision, spread.sd**2)
            if self.batches:
                self._spread = self._offsets(spread.local)
            if count and gain < 0.5 and np.allclose(precision, local.precision, rtol=0.3, atol=0):
                break
        return local if local and self._bends_as_promised(local, spread.sd**2) else None
