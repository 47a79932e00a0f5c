"""Roots of a covariance matrix that is a sum of known matrices, each times an unknown.

One rotation makes any two such matrices diagonal, and then no evaluation needs a factorisation. That is the
case for a kinship or a fixed kernel with noise (Kang and others 2008).
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions.vectors import log_diagonal
from conjugo.ir import Array, Expr
from conjugo.reduce.scales import split_scalar

Component = tuple[Expr, Array]  # a scalar, and the known matrix that it multiplies

_ROUNDING = 1e-10  # of the largest entry or eigenvalue
_WORST_CONDITION = 1e8


def as_component(matrix: Expr) -> Component | None:
    split = split_scalar(matrix)
    return None if split is None else (split[0], np.broadcast_to(split[1].value, matrix.shape))


def components_of(covariance: Expr) -> list[Component] | None:
    if (whole := as_component(covariance)) or covariance.op != "add":
        return [whole] if whole else None
    first, second = (components_of(one) if one.shape == covariance.shape else None for one in covariance.args)
    return first + second if first and second else None


@dataclass(frozen=True, eq=False)
class Triangular:
    """The root L of L @ L.T."""

    factor: Expr

    @property
    def log_determinant(self) -> Expr:
        return log_diagonal(self.factor)

    def solve(self, values: Expr, *, transpose: bool = False) -> Expr:
        return ir.solve_triangular(self.factor, values, transpose=transpose)


@dataclass(frozen=True, eq=False)
class Rotated:
    """The root inverse(rotation) @ diag(sd), where the rotation is known."""

    rotation: Array
    sd: Expr
    log_jacobian: float

    @classmethod
    def of(cls, components: Iterable[Component]) -> "Rotated | None":
        """None unless there are two scalars, neither negative, and one's matrix is positive definite."""
        merged = defaultdict[Expr, Array](lambda: np.zeros(()))
        for scalar, matrix in components:
            merged[scalar] = merged[scalar] + matrix
        if len(merged) != 2 or any(ir.bounds(scalar).low < 0 for scalar in merged):
            return None
        if not all(np.abs(one - one.T).max() <= _ROUNDING * np.abs(one).max() for one in merged.values()):
            return None
        # The sparser is tried first, as it is likely to be the noise.
        pairs = sorted(merged.items(), key=lambda pair: np.count_nonzero(pair[1]))
        return cls._against(*pairs) or cls._against(*reversed(pairs))

    @classmethod
    def _against(cls, base: Component, other: Component) -> "Rotated | None":
        from scipy import linalg

        try:
            pivots = np.diag(np.linalg.cholesky(base[1]))
            values, vectors = linalg.eigh(other[1], base[1])
        except np.linalg.LinAlgError:
            return None
        if (np.diag(base[1]) > _WORST_CONDITION * pivots**2).any() or values[0] < -_ROUNDING * values[-1]:
            return None
        return cls(vectors.T, ir.sqrt(base[0] + other[0] * values.clip(0)), -float(np.log(pivots).sum()))

    @property
    def log_determinant(self) -> Expr:
        return ir.log(self.sd).sum() - self.log_jacobian

    def solve(self, values: Expr, *, transpose: bool = False) -> Expr:
        sd = self.sd if values.ndim == 1 else self.sd[:, None]
        if transpose:
            return ir.constant(self.rotation.T) @ (values / sd)
        return ir.fold(ir.constant(self.rotation) @ values) / sd
