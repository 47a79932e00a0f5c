"""Maps from free coordinates to group effects, which follow the effects' posterior as their scale changes.

Let the data add r'd - d'Hd/2 to the log density of the deviations d = Sz, where z is standard normal. Then z
has precision P = I + S'HS and mean inverse(P) S'r, and z = mean + inverse(root(P)') e makes e standard normal
at every S. This is non-centring where S'HS is small, and centring where it is large. See Kleppe (2019),
"Dynamically rescaled Hamiltonian Monte Carlo for Bayesian hierarchical models", and Tan (2021), "Use of model
reparametrization to improve variational Bayes".
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.ir import Array, Expr
from conjugo.reduce.centring.effects import GroupEffects
from conjugo.reduce.unrolled import Matrix, cholesky, dot, solve_lower, solve_transposed, transposed


def _times(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


@dataclass(frozen=True)
class Message:
    """What the data say about deviations near `point`. `pull` is the gradient's change as others move."""

    point: Array
    gradient: Array
    information: Array
    pull: Expr

    def spectrum(self) -> tuple[Array, Array, Expr]:
        """The eigenvalues and vectors of H, and r. A floor keeps the peak near where the data are flat."""
        values, vectors = np.linalg.eigh(self.information)
        back = vectors.swapaxes(-1, -2)
        values = np.maximum(values, _times(back, self.gradient) ** 2 / 9)
        at_zero = self.gradient + _times(vectors, values * _times(back, self.point))
        return values, vectors, self.pull + ir.constant(at_zero)


def _independent(free: Expr, scale: Expr, information: Array, slope: Expr) -> tuple[Expr, Expr]:
    precision = 1 + ir.square(scale) * ir.constant(information)
    spread = 1 / ir.sqrt(precision)
    return spread * (free + spread * scale * slope), -0.5 * ir.log(precision).sum()


def rotated(effects: GroupEffects, free: Expr, message: Message) -> tuple[Expr, Expr]:
    """The standard variable and the log Jacobian, for one scalar scale and a full matrix of information."""
    values, vectors, slope = message.spectrum()
    axes, free = ir.constant(vectors), free.reshape(-1)
    # Only a normal prior looks the same from every direction.
    turned = free if isinstance(effects.standard, Normal) else free @ axes
    standard, log_jacobian = _independent(turned, effects.scale, values, slope @ axes)
    return (axes @ standard).reshape(effects.shape), log_jacobian


def opened(effects: GroupEffects, standard: Expr, message: Message, sides: Array) -> tuple[Expr, Expr]:
    """Stretch the effects that the data bound on one side only, as with a group that has no successes.

    `sides` is the sign of each one's open side, or 0. At a large scale such an effect is half-normal, and
    softplus(1.8 t + 1) / 2 is near the half-normal quantile at a normal score t.
    """
    at, flat, scale = np.flatnonzero(sides), standard.reshape(-1), effects.scale
    own = message.information.diagonal()[at]
    # Each score leaves out the other open effects, which keeps the Jacobian triangular.
    rows = np.where(sides == 0, message.information[at], 0)
    rows[np.arange(len(at)), at] = own
    excess = ir.constant(rows) @ (scale * flat - message.point) - (message.pull + message.gradient)[at]
    position = excess * (1.8 * sides[at] / np.sqrt(own)) + 1
    growth = 0.5 * (1 - 1 / ir.sqrt(1 + ir.square(scale) * own))
    stretch = ir.sign(scale) * sides[at] * growth * ir.softplus(position)
    slope = abs(scale) * (1.8 * np.sqrt(own)) * growth * ir.expit(position)
    moved = flat + ir.scatter_add(stretch, [ir.constant(at)], flat.shape)
    return moved.reshape(effects.shape), ir.log1p(slope).sum()


def _scale_rows(batch: Sequence[GroupEffects]) -> Matrix:
    """The elements of S, which has a block for each of several effects on the same groups."""
    width, start = sum(effects.shape[1] for effects in batch), 0
    rows = [[ir.constant(0)] * width for _ in range(width)]
    for effects in batch:
        scale = effects.scale
        for row, column in np.ndindex(effects.shape[1], effects.shape[1]):
            whole = scale[..., row, column] if effects.correlated else scale.reshape(scale.shape[:1])
            rows[start + row][start + column] = whole
        start += effects.shape[1]
    return rows


def _unrolled(free: list[Expr], scale: Matrix, information: Array, slope: Expr) -> tuple[Expr, Expr]:
    """The same for all groups at once, with the Cholesky factor of P written out element by element."""
    members, columns = range(len(free)), transposed(scale)
    entries = [[ir.constant(information[:, row, at].copy()) for at in members] for row in members]
    weighted = [[dot(row, column) for row in entries] for column in columns]
    factor = cholesky([[dot(columns[a], weighted[b]) + float(a == b) for b in members] for a in members])
    means = solve_lower(factor, [dot(column, [slope[:, at] for at in members]) for column in columns])
    solved = solve_transposed(factor, [one + mean for one, mean in zip(free, means, strict=True)])
    return ir.stack(solved, -1), -ir.add_all(ir.log(factor[at][at]).sum() for at in members)


def _factorised(free: Expr, scale: Expr, information: Array, slope: Expr) -> tuple[Expr, Expr]:
    """The same by matrix kernels, for groups with many members."""
    back = ir.matrix_transpose(scale)
    factor = ir.cholesky(back @ ir.constant(information) @ scale + np.eye(free.shape[-1]))
    shifted = free[..., None] + ir.solve_triangular(factor, back @ slope[..., None])
    return ir.solve_triangular(factor, shifted, transpose=True)[..., 0], -ir.log(ir.diagonal(factor)).sum()


def grouped(batch: Sequence[GroupEffects], free: Sequence[Expr], message: Message) -> tuple[list[Expr], Expr]:
    """Each standard variable and the log Jacobian, for a matrix of information within each group.

    P is factorised from its last member back. The map to the deviations is then the Cholesky factor of their
    covariance, which strong data fix. In the other order it would turn with the correlations.
    """
    values, vectors, slope = message.spectrum()
    first, width = batch[0], values.shape[1]
    information = (vectors * values[:, None, :]) @ vectors.swapaxes(1, 2)
    if width == 1 and not first.correlated:
        standard, log_jacobian = _independent(free[0], first.scale, values, slope)
    elif width > 4 and len(batch) == 1:
        standard, log_jacobian = _factorised(free[0][:, ::-1], first.scale[..., ::-1], information, slope)
        standard = standard[:, ::-1]
    else:
        columns = [part[:, at] for part in free for at in range(part.shape[1])]
        scale = [row[::-1] for row in _scale_rows(batch)]
        standard, log_jacobian = _unrolled(columns[::-1], scale, information, slope)
        standard = standard[:, ::-1]
    stops = np.cumsum([effects.shape[1] for effects in batch])
    parts = [standard[:, stop - effects.shape[1] : stop] for effects, stop in zip(batch, stops, strict=True)]
    return [standard] if len(batch) == 1 else parts, log_jacobian
