"""A model's log density as the workers' sum over the rows, plus the other terms once."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from conjugo.cluster.binding import row_terms
from conjugo.cluster.density.share import CompiledTerms
from conjugo.cluster.density.team import WorkerTeam
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.search import Maximum, Objective
from conjugo.ir import Array
from conjugo.model import Structure
from conjugo.numerics.hessian import LARGEST_BORDER
from conjugo.numerics.optimiser import Hessian, Optimum, Pattern, maximise, maximise_rest
from conjugo.reduce.geometry import Geometry

_BATCH = 64  # points in one round trip
_LARGEST_BLOCK = 8
_MOST_DIFFERENCED = 300  # dimensions
_LATER_CLIMBS, _LEAST_ALLOWED = 10, 300  # gradients: so many times the highest peak's, and at least these


class _SpentError(Exception):
    """A climb has used up its gradients."""


def _groups(space: Coordinates, links: Any) -> np.ndarray:
    """Each coordinate's block of the Hessian, or -1. Arrays join, largest first, while blocks stay small."""
    from scipy.sparse.csgraph import connected_components

    group = np.full(space.dimension, -1)
    sizes = np.bincount(space.owners)
    for owner in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 1)]:
        members = np.flatnonzero((group >= 0) | (space.owners == owner))
        labels = connected_components(links[members][:, members], directed=False)[1]
        if np.bincount(labels).max() <= _LARGEST_BLOCK:
            group[members] = labels
    return group


class RowDensity:
    def __init__(self, structure: Structure, space: Coordinates, jacobian: bool) -> None:
        others = structure.without(row_terms(structure)).terms
        self.space, self.team = space, WorkerTeam(structure, space)
        self._others = CompiledTerms(space.density(others, jacobian=jacobian), space.free)
        self.calls = 0

    def _total(self, method: Callable[..., Any], *arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return self.team.total(method, *arguments) + method(self._others, *arguments)

    def many(self, points: Array) -> tuple[Array, Array]:
        """The value and the gradient at each row."""
        batches = (points[start : start + _BATCH] for start in range(0, len(points), _BATCH))
        found = np.vstack([self._total(CompiledTerms.gradients, batch) for batch in batches])
        return found[:, 0], found[:, 1:]

    def __call__(self, position: Array) -> tuple[float, Array]:
        self.calls += 1
        values, gradients = self.many(position[None])
        return float(values[0]), gradients[0]

    def _pattern(self) -> Pattern | None:
        if self._total(CompiledTerms.oversized):
            return None
        links = self._total(CompiledTerms.curvature, None)
        links.sort_indices()
        group = _groups(self.space, links)
        rows, columns = (places.astype(int) for places in links.nonzero())
        return None if (group < 0).sum() > LARGEST_BORDER else Pattern(rows, columns, group)

    def hessian(self) -> Hessian:
        def entries(position: Array) -> Array:
            assert pattern is not None
            return np.asarray(self._total(CompiledTerms.curvature, position)[pattern.rows, pattern.columns])

        pattern = self._pattern()
        return Hessian(
            lambda position, vector: self._total(CompiledTerms.times, position, vector), entries, pattern
        )


class RowObjective(Objective):
    """Newton's method on exact Hessians needs few round trips, so it is tried first in any dimension."""

    def __init__(self, structure: Structure, space: Coordinates, *, jacobian: bool = False) -> None:
        self.rows = RowDensity(structure, space, jacobian)
        self._highest, self._allowed = -math.inf, math.inf
        super().__init__(space, function=self.rows)

    @cached_property
    def _exact(self) -> Hessian | None:
        return self.rows.hessian() if self.space.dimension else None

    def searchable(self, model: Structure, geometry: Geometry) -> None:
        """A search by single points would take thousands of round trips."""

    def values(self, positions: Array) -> Array:
        return self.rows.many(positions)[0]

    def newton(self, start: Array, most: float = math.inf) -> Optimum:
        return self._maximise(start, self._exact, most)

    def _maximise(self, start: Array, hessian: Hessian | None, most: float) -> Optimum:
        """A climb that is given up after `most` gradients."""
        last = self.rows.calls + most

        def counted(position: Array) -> tuple[float, Array]:
            if self.rows.calls >= last:
                raise _SpentError
            return self.function(position)

        try:
            return maximise(counted, start, self.space.logs, hessian)
        except _SpentError:
            return Optimum.unexamined(start, -math.inf)

    def newton_rest(self, start: Array, held: np.ndarray) -> Array:
        return maximise_rest(self.function, start, held, self.space.logs, self._exact).position

    def _is_peak(self, optimum: Optimum) -> bool:
        """Whether the density falls by about a half in one standard deviation, each way along each axis."""
        axes = np.vstack([optimum.spread.shared, -optimum.spread.shared])
        if not (optimum.regular and np.isfinite(axes).all()):
            return False
        drops = optimum.value - self.values(optimum.position + axes) if len(axes) else np.empty(0)
        return bool(((drops > 0.2) & (drops < 2)).all())

    def climb(self, start: Array) -> Maximum:
        """Once there is a peak, a start so wild that it would cost thousands of round trips is given up."""
        before = self.rows.calls
        optimum = self.newton(start, self._allowed)
        if 0 < len(start) <= _MOST_DIFFERENCED and not self._is_peak(optimum):
            left = math.inf if optimum.value > self._highest else before + self._allowed - self.rows.calls
            optimum = self._maximise(start, None, left)  # differences tell ridges from rays
        elif optimum.regular and optimum.value > self._highest:
            self._highest = optimum.value
            self._allowed = max(_LATER_CLIMBS * (self.rows.calls - before), _LEAST_ALLOWED)
        return Maximum.of(optimum)
