"""Integrating out the latents that the largest factor leaves, by one small Cholesky factorisation.

Columns are ordered: latents with fixed coefficients ("plain"), effects that unknowns multiply, effects of
other variables ("offsets"), and the response.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr

_MOST_PRODUCTS = 2_000_000  # kept for each pair of rows; beyond this they are formed on every evaluation
_RANK_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Weighted:
    """Blocks of rows whose cross-product is the sum of rows[i]' diag(weights[i][j][classes]) rows[j]."""

    rows: Sequence[Array]
    weights: Sequence[Sequence[Expr]]
    classes: np.ndarray
    typical: Sequence[Array | float]  # about the root of each block's weight, for conditioning only


def keeps_products(rows: int, classes: int, columns: int) -> bool:
    return classes * columns**2 <= _MOST_PRODUCTS and rows * columns**2 <= 20 * _MOST_PRODUCTS


def _by_row(weight: Expr, classes: np.ndarray) -> Expr:
    return weight[classes] if weight.shape else weight


def _weighted_product(left: Array, right: Array, weight: Expr, classes: np.ndarray) -> Expr:
    """left' diag(weight[classes]) right."""
    size = left.shape[1]
    if not weight.shape:
        return weight * ir.constant(left.T @ right)
    if ir.is_fixed(weight):
        return ir.constant(left.T @ (weight.value[classes, None] * right))
    if not keeps_products(len(left), weight.size, size):
        return ir.constant(left.T) @ (weight[classes][:, None] * ir.constant(right))
    order = np.argsort(classes, kind="stable")
    products = (left[order, :, None] * right[order, None, :]).reshape(len(left), -1)
    sums = np.add.reduceat(products, np.searchsorted(classes[order], np.arange(weight.size)))
    return (weight @ ir.constant(sums)).reshape(size, size)


def _gram(parts: Sequence[Weighted], size: int) -> Expr:
    total = ir.constant(0)
    for part in parts:
        for i, j in itertools.combinations_with_replacement(range(len(part.rows)), 2):
            product = _weighted_product(
                part.rows[i][:, :size], part.rows[j][:, :size], part.weights[i][j], part.classes
            )
            total += product if i == j else product + product.T
    return ir.fold(ir.broadcast_to(total, (size, size)))


class Dense:
    """The marginal and the conditional of the dense latents.

    `loading` maps the latents that are not plain to their effects: a matrix, or a vector for a diagonal one.
    The first `flat` plain latents have no prior, and `undetermined(k)` is the error if the rows do not fix
    the kth.
    """

    def __init__(
        self,
        parts: list[Weighted],
        plain: int,
        flat: int,
        loading: Expr,
        offsets: Expr,
        undetermined: Callable[[int], Exception],
    ) -> None:
        self.plain, self.loading, self.offsets = plain, loading, offsets
        self.effects, self.size = plain + loading.shape[0], plain + loading.shape[-1]
        width = self.effects + offsets.size + 1
        prior = Weighted([np.eye(plain, width)[flat:]], [[ir.constant(1)]], np.empty(0, dtype=int), [1.0])
        self.parts = self._orthogonalised([*parts, prior], flat, undetermined)
        self._factorise()

    def _factorise(self) -> None:
        """Set the precision's Cholesky `factor`, `solved` by it, and what they add to the marginal."""
        gram, linear, self.square = self._quadratic()
        if self.size:
            prior_precision = np.diag(np.arange(self.size) >= self.plain).astype(float)
            self.factor = ir.fold(ir.cholesky(self._to_latents(self._to_latents(gram).T) + prior_precision))
            self.solved = ir.solve_triangular(self.factor, self._to_latents(linear[:, None]))[:, 0]
            self.log_root += ir.log(ir.diagonal(self.factor)).sum()
            self.square -= (self.solved**2).sum()

    def _rotation(self, directions: Array, first_rows: int) -> Array:
        return np.eye(self.plain)

    def _orthogonalised(
        self, parts: list[Weighted], flat: int, undetermined: Callable[[int], Exception]
    ) -> list[Weighted]:
        """The rows in a basis where the plain columns are about orthonormal, and orthogonal to the others.

        Cross-products formed afterwards lose nothing to a predictor or a response that is far from zero.
        """
        blocks = [
            rows * np.reshape(size, (-1, 1))
            for part in parts
            for rows, size in zip(part.rows, part.typical, strict=True)
        ]
        stacked, plain = np.vstack([*blocks, np.zeros((self.plain, blocks[0].shape[1]))]), self.plain
        directions, triangle = np.linalg.qr(stacked[:, :plain])
        lengths = np.linalg.norm(stacked[:, :flat], axis=0)
        if (lost := np.abs(np.diag(triangle))[:flat] <= _RANK_TOLERANCE * lengths).any():
            raise undetermined(int(lost.argmax()))
        self.response_length = float(np.linalg.norm(stacked[:, -1]))
        self.log_root = ir.constant(np.log(np.abs(np.diag(triangle))).sum())
        rotation, projected = self._rotation(directions, len(blocks[0])), directions.T @ stacked[:, plain:]
        self.basis = rotation.T @ np.hstack([triangle, projected])
        self.inverse = np.linalg.solve(triangle, rotation)
        self.fitted = np.linalg.solve(triangle, projected)

        def changed(rows: Array) -> Array:
            return np.hstack(
                [rows[:, :plain] @ self.inverse, rows[:, plain:] - rows[:, :plain] @ self.fitted]
            )

        return [replace(part, rows=[changed(rows) for rows in part.rows]) for part in parts]

    def _gaps(self, rows: Array) -> Expr:
        """The response less the offsets, which are taken off before squaring so that nothing cancels."""
        return ir.constant(rows[:, -1]) - ir.constant(rows[:, self.effects : -1]) @ self.offsets

    def _quadratic(self) -> tuple[Expr, Expr, Expr]:
        """G, g and c, for which the weighted sum of squares is e' G e - 2 g' e + c in the effects e."""
        size = self.effects
        if not self.offsets.size:
            whole = _gram(self.parts, size + 1)
            return whole[:size, :size], whole[:size, size], whole[size, size]
        linear, square = ir.zeros((size,)), ir.constant(0)
        for part in (part for part in self.parts if len(part.rows[0])):
            gaps = [self._gaps(rows) for rows in part.rows]
            for rows, gap, weights in zip(part.rows, gaps, part.weights, strict=True):
                pairs = zip(weights, gaps, strict=True)
                weighted = sum(
                    (_by_row(weight, part.classes) * other for weight, other in pairs), ir.constant(0)
                )
                linear, square = linear + weighted @ ir.constant(rows[:, :size]), square + weighted @ gap
        return _gram(self.parts, size), linear, square

    def _to_latents(self, matrix: Expr) -> Expr:
        """The transpose of the map from latents to effects, applied to a matrix."""
        if not self.loading.size:
            return matrix
        if self.loading.ndim == 1:
            return ir.concatenate([np.ones(self.plain), self.loading])[:, None] * matrix
        return ir.concatenate([matrix[: self.plain], self.loading.T @ matrix[self.plain :]])

    def _other_effects(self, scaled: Expr) -> Expr:
        """The columns after the plain ones, with -1 for the response."""
        effects = self.loading * scaled if self.loading.ndim == 1 else self.loading @ scaled
        return ir.concatenate([part for part in (effects, self.offsets, ir.constant([-1.0])) if part.size])

    def draw(self, noise: Expr) -> Expr:
        """The latents in the new basis, from standard normal noise."""
        if not self.size:
            return noise
        if ir.is_fixed(self.factor):
            return (self.solved + noise) @ ir.fold(ir.solve_triangular(self.factor, np.eye(self.size)))
        return ir.solve_triangular(self.factor, self.solved + noise, transpose=True)

    def original(self, coordinates: Expr) -> Expr:
        """The latents, from their coordinates in the new basis."""
        scaled = coordinates[self.plain :]
        plain = ir.constant(self.inverse) @ coordinates[: self.plain] - ir.constant(
            self.fitted
        ) @ self._other_effects(scaled)
        return ir.concatenate([plain, scaled]) if scaled.size else plain

    def coordinates(self, latents: Expr) -> Expr:
        scaled = latents[self.plain :]
        plain = ir.constant(self.basis) @ ir.concatenate([latents[: self.plain], self._other_effects(scaled)])
        return ir.concatenate([plain, scaled])

    def residuals(self, part: int, coordinates: Expr) -> list[Expr]:
        """The response less the dense effects, in each block of one part."""
        others = self._other_effects(coordinates[self.plain :])
        return [
            -(
                ir.constant(rows[:, : self.plain]) @ coordinates[: self.plain]
                + ir.constant(rows[:, self.plain :]) @ others
            )
            for rows in self.parts[part].rows
        ]

    def _whitened(self, coordinates: Expr) -> Expr:
        return coordinates @ self.factor - self.solved if self.size else coordinates

    def log_conditional(self, coordinates: Expr) -> Expr:
        """The log density of the latents, less its 2 pi terms."""
        return self.log_root - (self._whitened(coordinates) ** 2).sum() / 2


class Diagonal(Dense):
    """A regression: plain latents, and rows with one unknown scale.

    One rotation makes the cross-products of the rows and of the prior both diagonal, so that an evaluation is
    linear in the number of coefficients.
    """

    def _rotation(self, directions: Array, first_rows: int) -> Array:
        # The two cross-products add up to the identity, so they share their eigenvectors.
        return np.linalg.eigh(directions[:first_rows].T @ directions[:first_rows])[1]

    def _factorise(self) -> None:
        precision = linear = square = ir.constant(0)
        for part in self.parts:
            weight, columns, gaps = (
                part.weights[0][0],
                part.rows[0][:, : self.plain],
                self._gaps(part.rows[0]),
            )
            precision += weight * ir.constant((columns**2).sum(axis=0))
            linear += weight * ir.fold(gaps @ ir.constant(columns))
            square += weight * ir.fold(gaps @ gaps)
        self.factor = ir.sqrt(precision)
        self.solved = linear / self.factor
        self.log_root += ir.log(self.factor).sum()
        self.square = square - (self.solved**2).sum()

    def draw(self, noise: Expr) -> Expr:
        return (self.solved + noise) / self.factor

    def _whitened(self, coordinates: Expr) -> Expr:
        return coordinates * self.factor - self.solved
