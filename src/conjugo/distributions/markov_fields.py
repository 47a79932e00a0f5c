"""Normal vectors with a sparse precision, whose missing elements can be integrated out in linear time."""

import math
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, log
from conjugo.distributions.conditions import TOLERANCE, columns, guarded
from conjugo.distributions.domains import REAL_VECTOR
from conjugo.distributions.structured import Structured, by_draw, noise
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape
from conjugo.ir.sparse_matrix import SparseMatrix

Entries = tuple[np.ndarray, np.ndarray, Expr]  # rows, columns and values, as `ir.Sparsity` takes them


def sparsity_of(rows: np.ndarray, columns: np.ndarray, size: int) -> ir.Sparsity:
    """Remembered, since every rewrite of a model builds its distributions again."""
    return _sparsity(rows.astype(np.int32).tobytes(), columns.astype(np.int32).tobytes(), size)


@lru_cache(8)
def _sparsity(rows: bytes, columns: bytes, size: int) -> ir.Sparsity:
    return ir.Sparsity(np.frombuffer(rows, np.int32), np.frombuffer(columns, np.int32), size)


def positions(family: str, values: Expr, size: int) -> np.ndarray:
    """An argument that holds positions, which in a damaged file may hold anything."""
    valid = ir.is_fixed(values) and values.ndim == 1
    if not valid or not ((values.value >= 0) & (values.value < size) & (values.value % 1 == 0)).all():
        raise ConjugoError(f"{family} needs positions from 0 to {size - 1}, but has {values!r}.")
    return values.value.astype(np.int64)


class MarkovField(Structured):
    """A normal vector whose precision is sparse."""

    def _precision_among(self, missing: np.ndarray) -> Entries:
        """The precision of the elements where a mask holds, which are numbered in row-major order."""
        raise NotImplementedError

    def _given_the_rest(self, x: Expr, missing: np.ndarray) -> tuple[ir.SparseCholesky, Expr]:
        """The factor of the missing elements' precision, and their whitened slopes at x."""
        rows, columns, values = self._precision_among(missing)
        factor = ir.SparseCholesky(sparsity_of(rows, columns, int(missing.sum())), values)
        symbol = ir.variable(None, missing.shape)
        (slopes,) = ir.replace(ir.gradient(self.log_density(symbol), [symbol]), {symbol: x})
        return factor, factor.whiten(slopes.reshape(-1)[np.flatnonzero(missing)])

    def log_marginal(self, x: Expr, missing: np.ndarray) -> Expr:
        """The log density of the elements that are not `missing`. Any finite numbers stand in for those."""
        if not missing.any():
            return self.log_probability(x)
        factor, slopes = self._given_the_rest(x, missing)
        each = 0.5 * ir.square(slopes) - ir.log(factor.pivots) + HALF_LOG_TWO_PI
        owners = np.flatnonzero(missing)[factor.sparsity.order] // missing.shape[-1]
        integrals = ir.scatter_add(each, [ir.constant(owners)], (math.prod(missing.shape[:-1]),))
        return guarded(self.log_density(x) + integrals.reshape(missing.shape[:-1]), self._conditions())

    def complete(self, values: Array, generator: Generator | None) -> Array:
        missing = np.isnan(values)
        completed = np.where(missing, values.flat[missing.argmin()] if not missing.all() else 0.0, values)
        if missing.any():
            factor, slopes = self._given_the_rest(ir.constant(completed), missing)
            completed[missing] += factor.colour(slopes + noise(generator, slopes.shape)).value
        return completed


class ListedField(MarkovField):
    """One whose precision is a list of entries, which depend on a few coefficients."""

    @property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of one triangle."""
        raise NotImplementedError

    @property
    def _coefficients(self) -> Expr:
        """On a last axis."""
        raise NotImplementedError

    def _entries(self, coefficients: Expr) -> Expr:
        raise NotImplementedError

    def _factor(self, coefficients: Expr) -> ir.SparseCholesky:
        return ir.SparseCholesky(sparsity_of(*self._places, self.event_shape[0]), self._entries(coefficients))

    def _log_root(self, coefficients: Expr) -> Expr:
        """Half the log determinant, for each batch member."""
        if coefficients.ndim == 1:
            return self._factor(coefficients).log_root
        return ir.stack([self._log_root(member) for member in coefficients])

    def _precision_among(self, missing: np.ndarray) -> Entries:
        flat = missing.reshape(-1, missing.shape[-1])
        (rows, columns), numbers = self._places, np.cumsum(flat).reshape(flat.shape) - 1
        ever = np.asarray(flat.any(0))
        some = np.flatnonzero(ever[rows] & ever[columns])
        members, picks = np.nonzero(flat[:, rows[some]] & flat[:, columns[some]])
        values = ir.broadcast_to(
            self._entries(self._coefficients)[..., some], (*missing.shape[:-1], len(some))
        )
        picked = values.reshape(len(flat), -1)[members, picks]
        return numbers[members, rows[some][picks]], numbers[members, columns[some][picks]], picked

    def _mean(self, *_: Array) -> Any:
        return self.terms["mean"].value if "mean" in self.terms else 0.0

    def _var(self, *_: Array) -> Array:
        shape = self.batch_shape + self.event_shape
        return by_draw(lambda each: self._factor(each).variances, shape, (self._coefficients, 1))

    def _draw(self, generator: Generator, size: Shape, *_: Array) -> Array:
        arguments = (self._coefficients, 1), (ir.constant(noise(generator, size)), 1)
        return self._mean() + by_draw(lambda each, free: self._factor(each).colour(free), size, *arguments)


class SparseNormal(ListedField, stored_as="SparseNormal"):
    """What `MultivariateNormal` gives for a sparse precision, which is a weighted sum of fixed matrices.

    Their lower triangles are listed together, and `parts` says which matrix each entry is from.
    """

    domains: ClassVar = dict.fromkeys(("mean", "weights", "rows", "columns", "values", "parts"), REAL_VECTOR)

    def __init__(self, mean: Any = 0, cov: Any = None, *, chol: Any = None, precision: Any = None) -> None:
        from scipy.sparse import tril

        self._one_form({"cov": cov}, {"chol": chol}, {"precision": precision})
        matrix, mean = SparseMatrix.of(precision), self._convert("mean", mean)
        size = matrix.shape[0]
        if matrix.shape != (size, size) or mean.shape[-1:] not in ((), (1,), (size,)):
            raise ConjugoError(
                f"MultivariateNormal's mean has shape {mean.shape}, but its precision has shape "
                f"{matrix.shape}. The matrix needs a row and a column for each element of the mean."
            )
        for _, part in matrix.parts:
            _check_symmetric(part)
        _check_regular(matrix)
        lower = [tril(part, format="coo") for _, part in matrix.parts]
        super().__init__(
            mean=ir.broadcast_like(mean, ir.zeros((size,))),
            weights=ir.stack([weight for weight, _ in matrix.parts]),
            rows=np.concatenate([part.row for part in lower]),
            columns=np.concatenate([part.col for part in lower]),
            values=np.concatenate([part.data for part in lower]),
            parts=np.repeat(np.arange(len(lower)), [part.nnz for part in lower]),
        )

    @property
    def family(self) -> str:
        return "MultivariateNormal"

    @property
    def event_shape(self) -> Shape:
        return self.arguments["mean"].shape[-1:]

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = (
            positions(self.family, self.terms[one], *self.event_shape) for one in ("rows", "columns")
        )
        return rows, columns

    @cached_property
    def _parts(self) -> np.ndarray:
        return positions(self.family, self.terms["parts"], self._coefficients.shape[-1])

    @property
    def _coefficients(self) -> Expr:
        return self.terms["weights"]

    def _entries(self, coefficients: Expr) -> Expr:
        return coefficients[..., self._parts] * self.terms["values"]

    @cached_property
    def _half_log_determinant(self) -> Expr:
        weight, *others = columns(self._coefficients)
        if others:
            return self._log_root(self._coefficients)
        sign = np.sign(self.terms["values"].value[np.equal(*self._places)].sum())
        return ir.fold(self._log_root(ir.constant([sign]))) + 0.5 * self.event_shape[0] * log(sign * weight)

    def _check_values(self) -> None:
        super()._check_values()
        matrix_is_known = ir.is_fixed(self._coefficients) or self._coefficients.shape[-1] == 1
        known = [node for node in ir.walk([self._half_log_determinant], ir.is_fixed) if ir.is_fixed(node)]
        if matrix_is_known and any(np.isnan(node.value).any() for node in known):
            raise ConjugoError(
                "MultivariateNormal's precision must be positive definite, but this sparse matrix is not. "
                "Check the signs of its entries, or add a number to its diagonal."
            )

    def _conditions(self) -> list[Expr]:
        determinant = self._half_log_determinant
        return super()._conditions() + ([determinant > -math.inf] if determinant.variables else [])

    def _log_density(self, x: Expr, mean: Expr, weights: Expr, *_: Expr) -> Expr:
        gaps, (rows, across), form = x - mean, self._places, ir.constant(0)
        halves = self.terms["values"].value * np.where(rows == across, 0.5, 1)
        for part, weight in enumerate(columns(weights)):
            own = self._parts == part
            form += weight * (halves[own] * gaps[..., rows[own]] * gaps[..., across[own]]).sum(-1)
        return self._half_log_determinant - form - x.shape[-1] * HALF_LOG_TWO_PI

    def mean_expression(self, mean: Expr, *_: Expr) -> Expr:
        return mean

    def __repr__(self) -> str:
        weights, size = self._coefficients, self.event_shape[0]
        unknowns = f" in {', '.join(sorted(weights.variables))}" if weights.variables else ""
        return f"MultivariateNormal({self.arguments['mean']!r}, precision=<sparse {size} x {size}{unknowns}>)"


def _check_symmetric(matrix: Any) -> None:
    if not np.isfinite(matrix.data).all():
        raise ConjugoError("MultivariateNormal's precision must be finite. Check how it was computed.")
    excess = (abs(matrix - matrix.T) - TOLERANCE * abs(matrix)).tocoo()
    if (excess.data > 0).any():
        row, column = excess.row[excess.data.argmax()], excess.col[excess.data.argmax()]
        raise ConjugoError(
            "MultivariateNormal's precision must be symmetric, but a matrix in it has "
            f"{matrix[row, column]:g} at ({row}, {column}) and {matrix[column, row]:g} at ({column}, {row}). "
            "Give both triangles."
        )


def _check_regular(matrix: SparseMatrix) -> None:
    """A sum that is singular at arbitrary values of its unknown weights is so at all of them."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    generator, size = np.random.default_rng(0), matrix.shape[0]
    arbitrary = {weight: generator.uniform(0.5, 1) for weight, _ in matrix.parts if weight.variables}
    total: Any = sum((arbitrary.get(weight) or float(weight)) * part for weight, part in matrix.parts)
    lengths = abs(total).sum(1)
    try:
        scale = diags_array(1 / np.sqrt(lengths + (lengths == 0)))
        pivots = splu((scale @ total @ scale).tocsc(), permc_spec="MMD_AT_PLUS_A").U.diagonal()
    except RuntimeError:
        pivots = np.zeros(1)
    if abs(pivots).min() < 10 * size * np.finfo(float).eps:
        raise ConjugoError(
            "MultivariateNormal's precision is singular, so it defines no distribution. For an intrinsic "
            "prior use cj.ICAR or cj.RandomWalk, or else add a small number to the diagonal."
        )
