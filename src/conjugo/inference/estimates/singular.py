"""Noticing a covariance that collapses onto rows in a line or a plane, where a likelihood has no bound."""

import math

import numpy as np

from conjugo import ir
from conjugo.distributions import CorrelationMatrix, CovarianceMatrix
from conjugo.distributions.vectors import Elliptical
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.numerics.optimiser import Function
from conjugo.reduce.geometry import distributions_within

_SINGULAR = 1e-10  # 1 - r^2 of a column on those before it; beyond this, rounding makes false maxima


class CollapseError(Exception):
    def __init__(self, position: Array) -> None:
        super().__init__()
        self.position = position


def _factors(model: Structure, space: Coordinates) -> list[Expr]:
    """The Cholesky factors of the responses' covariances or, where a label picks one, of all the choices."""
    found = []
    for term in model.observations:
        for part in distributions_within(term.distribution):
            if not isinstance(part, Elliptical):
                continue
            matrix = part.terms["chol"] if "chol" in part.terms else ir.cholesky(part.terms["scale"])
            if matrix.variables <= space.values.keys():
                found += [matrix] if matrix.variables else []
                continue
            found += [
                ir.cholesky(one.symbol)
                for one in space.parameters
                if one.name in matrix.variables
                and isinstance(one.support, CovarianceMatrix | CorrelationMatrix)
            ]
    return found


class Covariances:
    def __init__(self, model: Structure, space: Coordinates) -> None:
        factors = _factors(model, space)
        self._space, self._names = space, [factor.variables for factor in factors]
        self._factors = space.express(*factors)

    def singular(self, position: Array) -> list[str]:
        """The parameters of the covariances that are singular to rounding."""
        names: set[str] = set()
        with np.errstate(all="ignore"):
            factors = ir.evaluate(self._factors, self._space.split(position)) if self._factors else []
            for factor, sources in zip(factors, self._names, strict=True):
                squares = np.tril(factor) ** 2
                if not (squares.diagonal(0, -2, -1) >= _SINGULAR * squares.sum(-1)).all():
                    names |= sources
        return [name for name in self._space.values if name in names]

    def watching(self, function: Function) -> Function:
        """The function, which raises `CollapseError` once a singular covariance keeps on paying."""
        height, was_singular = -math.inf, False

        def watched(position: Array) -> tuple[float, Array]:
            nonlocal height, was_singular
            value, gradient = function(position)
            if height + 0.5 < value < math.inf:
                height, before, was_singular = value, was_singular, bool(self.singular(position))
                if before and was_singular:
                    raise CollapseError(position.copy())
            return value, gradient

        return watched if self._factors else function
