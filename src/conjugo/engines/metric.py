"""The metric, as a linear map that whitens the target, and its estimation from draws and gradients.

The estimates minimise the Fisher divergence to a standard normal, as nutpie's do (Seyboldt, Carlson and
Carpenter): the geometric mean of the draws' covariance and the inverse of the gradients' covariance.
"""

from dataclasses import dataclass

import numpy as np

from conjugo.engines.kernels import layout

LARGEST_RANK = 24
WORTHWHILE_STRETCH = 1.7  # a direction nearer than this to the right length does not repay its cost per step


@dataclass(frozen=True)
class LowRankMetric:
    """The map diag(scale) (I + U' diag(stretch - 1) U), where the rows of U are orthonormal `directions`."""

    scale: np.ndarray
    directions: np.ndarray
    stretch: np.ndarray

    @property
    def rank(self) -> int:
        return len(self.stretch)

    @property
    def name(self) -> str:
        return "low-rank" if self.rank else "diagonal"

    def packed(self) -> np.ndarray:
        rows = np.empty((1 + 2 * self.rank, len(self.scale)))
        rows[0] = self.scale
        rows[1::2] = self.directions * self.scale * (self.stretch - 1)[:, None]
        rows[2::2] = self.directions
        return rows

    def updated(self, positions: np.ndarray, gradients: np.ndarray | None) -> tuple["Metric", float]:
        """The metric that these draws suggest, and by what factor a typical scale moved."""
        moves = _centred(positions) / self.scale
        forces = None if gradients is None else _centred(gradients) * self.scale
        if forces is None or len(moves) < 10:
            factor = _diagonal_factor(moves, forces)
            return diagonal(self.scale * factor), _largest_change(factor)
        # The diagonal and the directions each distort the other's estimate, so they are found in turns.
        factor, directions, stretch = np.ones(len(self.scale)), self.directions, self.stretch
        for _ in range(2):
            step = _diagonal_factor(
                moves + (moves @ directions.T * (1 / stretch - 1)) @ directions,
                forces + (forces @ directions.T * (stretch - 1)) @ directions,
            )
            moves /= step
            forces *= step
            factor *= step
            directions, stretch = _outlying_directions(moves, forces)
            if not len(stretch) and not self.rank:
                break
        # A wide direction is seen only as far as the chain wandered, so growth suggests more to come.
        growth = stretch.max(initial=2.5) / self.stretch.max(initial=2.5)
        return LowRankMetric(self.scale * factor, directions, stretch), max(
            _largest_change(factor), growth**2
        )


@dataclass(frozen=True)
class DenseMetric:
    """The map `matrix`. Its inverse is carried along, since inverting would lose badly scaled directions."""

    matrix: np.ndarray
    inverse: np.ndarray
    rank = layout.DENSE
    name = "dense"

    def packed(self) -> np.ndarray:
        return np.concatenate([self.matrix, self.matrix.T], axis=None)

    def stretched(self, axes: np.ndarray, lengths: np.ndarray) -> "DenseMetric":
        """This map after stretching whitened space along the orthonormal columns of `axes`."""
        return DenseMetric(self.matrix @ (axes * lengths) @ axes.T, (axes / lengths) @ axes.T @ self.inverse)

    def updated(self, positions: np.ndarray, gradients: np.ndarray | None) -> tuple["Metric", float]:
        """The metric that these draws suggest, and by what factor the worst direction moved."""
        moves = _centred(positions) @ self.inverse.T
        forces = None if gradients is None else _centred(gradients) @ self.matrix
        factor = _diagonal_factor(moves, forces)
        rescaled = DenseMetric(self.matrix * factor, self.inverse / factor[:, None])
        # Correlations in the present whitened space are shrunk by this many imaginary uncorrelated draws.
        prior = 1 + len(factor) / 4
        if forces is None or not forces.any(axis=0).all():
            variances, axes = np.linalg.eigh(_scatter(moves / factor, 4 * prior) / (len(moves) + 4 * prior))
            lengths = np.sqrt(variances) if forces is None else np.sqrt(variances / variances.mean())
        else:
            axes, lengths = _geometric_mean(_scatter(moves / factor, prior), _scatter(forces * factor, prior))
        return rescaled.stretched(axes, lengths), max(_largest_change(factor), _largest_change(lengths))


Metric = LowRankMetric | DenseMetric


def diagonal(scale: np.ndarray) -> LowRankMetric:
    return LowRankMetric(scale, np.empty((0, len(scale))), np.empty(0))


def dense(scale: np.ndarray) -> DenseMetric:
    return DenseMetric(np.diag(scale), np.diag(1 / scale))


def _centred(rows: np.ndarray) -> np.ndarray:
    shifted = rows - rows[0]  # so that a constant column becomes exactly zero
    shifted -= shifted.sum(axis=0) / len(rows)
    return shifted


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", rows, rows)


def _largest_change(factors: np.ndarray) -> float:
    return float(max(factors.max(), 1 / factors.min()))


def _diagonal_factor(moves: np.ndarray, forces: np.ndarray | None) -> np.ndarray:
    """(var(draws) / var(gradients))^(1/4), or the draws' own sd where the gradient never changed."""
    spread = _squares(moves)
    variance = spread / (len(moves) - 1)
    if forces is not None:
        felt = _squares(forces)
        variance = np.where(felt > 0, np.sqrt(spread / felt), variance)
    return np.where((variance > 0) & (variance < np.inf), np.sqrt(variance), 1.0)


def _scatter(rows: np.ndarray, prior: float) -> np.ndarray:
    scatter = rows.T @ rows
    variances = scatter.diagonal() / len(rows)
    scatter.flat[:: len(scatter) + 1] += prior * np.where(variances > 0, variances, 1.0)
    return scatter


def _geometric_mean(spread: np.ndarray, felt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The axes and root eigenvalues of the covariance C that solves C felt C = spread."""
    root = np.linalg.cholesky(spread)
    values, vectors = np.linalg.eigh(root.T @ felt @ root)
    half = root @ vectors * np.maximum(values, 1e-14 * values[-1]) ** -0.25
    variances, axes = np.linalg.eigh(half @ half.T)
    return axes, np.sqrt(np.maximum(variances, 1e-14 * variances[-1]))


def _leading_components(rows: np.ndarray) -> np.ndarray:
    """Principal components that stand well above the rest, as orthonormal rows."""
    values, vectors = np.linalg.eigh(rows @ rows.T)
    floor = max(2 * values[-min(rows.shape) // 2], 1e-10 * values[-1], 1e-6)
    keep = np.flatnonzero(values > floor)[-LARGEST_RANK:]
    return (vectors[:, keep] / np.sqrt(values[keep])).T @ rows


def _outlying_directions(moves: np.ndarray, forces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Directions far too wide or narrow for the diagonal, and their stretch, at a cost linear in dimension.

    With fewer draws than dimensions some direction always looks extreme, so directions come from the first
    part of the window and are measured on the rest.
    """
    split = 2 * len(moves) // 3
    # Along a direction that is already white the gradient is minus the position, so the sum drops it.
    basis = _leading_components(moves[:split] + forces[:split])
    if not len(basis):
        return basis, np.empty(0)
    moves, forces = moves @ basis.T, forces @ basis.T
    axes, _ = _geometric_mean(_scatter(moves, 1e-3), _scatter(forces, 1e-3))
    stretch = _diagonal_factor(moves[split:] @ axes, forces[split:] @ axes)
    keep = np.abs(np.log(stretch)) > np.log(WORTHWHILE_STRETCH)
    return axes[:, keep].T @ basis, stretch[keep]
