"""Finding the highest maximum of a density, from as many starts as its shape calls for."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.codegen.program import Instance
from conjugo.errors import check_count
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.singular import CollapseError, Covariances
from conjugo.inference.estimates.smoothing import climb_softened, constraints, kinks
from conjugo.inference.start_errors import start_error
from conjugo.inference.survey.rounding import vanished_scales
from conjugo.inference.survey.search import Search, find_modes
from conjugo.inference.survey.starts import Starts
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.partitioned import backend, has_absent_rows
from conjugo.numerics import cost
from conjugo.numerics.density import Density
from conjugo.numerics.hessian import Curvature, with_gradient
from conjugo.numerics.modes import Mode
from conjugo.numerics.optimiser import Function, Hessian, Optimum, Spread, maximise
from conjugo.numerics.targets import PythonTarget
from conjugo.reduce.geometry import Geometry, geometry_of, has_components

_MOST_DIFFERENCED = 60  # dimensions; beyond this, exact second derivatives are quicker
_MOST_DENSE = 300
_TRIES = 200  # for a point where the density is finite
_MIXTURE_STARTS, _OTHER_STARTS = 20, 8
_LOOSE, _FAR = 0.15, 5.0  # in the logarithm of a spread: a standard error, and a step
_TO_LIMIT = 10.0  # in the logarithm of a scale
_MOST_POLISHED, _MOST_SPIKES = 4, 2
_SAME_HEIGHT, _SAME_PLACE = 1e-3, 0.3  # the latter in standard errors


@dataclass(frozen=True, eq=False, kw_only=True)
class Maximum(Optimum):
    """A search's result. `sharp` flags coordinates at a kink or, if `constrained`, at a constraint."""

    sharp: np.ndarray | np.bool_ = np.False_
    constrained: bool = False
    notes: list[str] = field(default_factory=list)
    collapsed: list[str] = field(default_factory=list)  # scales that took other climbs to an unbounded spike
    singular: list[str] = field(default_factory=list)  # the parameters of a covariance that collapsed here
    unfinished: tuple[str, ...] = ()  # the parameters in which the search may have missed a higher maximum
    modes: list[Mode] = field(default_factory=list)  # all that a search for them found

    @classmethod
    def of(cls, optimum: Optimum, **more: Any) -> "Maximum":
        return cls(**vars(optimum), **more)

    @classmethod
    def spike(cls, position: Array, singular: list[str]) -> "Maximum":
        return replace(cls.unexamined(position, math.inf, converged=True), singular=singular)


class Objective:
    """A function of some coordinates. `density` is its expression, if it has one."""

    covariances: Covariances | None = None  # watched for a collapse
    remembers = False  # its maxima, which suits a function that is smooth and quick even far from them

    def __init__(
        self, space: Coordinates, density: Expr | None = None, function: Function | None = None
    ) -> None:
        self.space, self.density, self.hessian = space, density, None
        if density is not None and not space.dimension:
            function = lambda position: (float(density), position)  # noqa: E731
        elif density is not None:
            function, self.hessian = with_gradient(density, space.free), _hessian(density, space)
        assert function is not None
        self.function: Function = function
        self._known: list[Maximum] = []

    def searchable(self, model: Structure, geometry: Geometry) -> Density | None:
        """The function for the search of modes. One written in Python is worth that only for curves."""
        size = self.space.dimension
        if isinstance(self.function, Instance):
            return Density(self.function, size, self.function.program.work)
        if not geometry.curves:
            return None
        work = cost.PYTHON_STEP + cost.NESTED_ROW * _rows(model)
        return Density(PythonTarget.of(self.function, size).instance(), size, work)

    def _leads_to_known(self, start: Array) -> Maximum | None:
        """A maximum found before, if a quick climb ends at it. A full climb takes five times as long."""
        size = self.space.dimension
        density = Density(PythonTarget.of(self.function, size).instance(), size)
        with np.errstate(all="ignore"):
            end = density.climb(
                start, np.arange(1, 5, dtype=np.uint64), iterations=60, tolerance=1e-3
            ).position
        return next(
            (one for one in self._known if (np.abs(end - one.position) < _SAME_PLACE * one.spread.sd).all()),
            None,
        )

    def climb(self, start: Array) -> Maximum:
        if self._known and (known := self._leads_to_known(start)):
            return known
        maximum = self._watched_climb(start)
        if self.remembers and maximum.regular:
            self._known.append(maximum)
        return maximum

    def _watched_climb(self, start: Array) -> Maximum:
        if self.covariances is None:
            return self._climb(self.function, start)
        try:
            maximum = self._climb(self.covariances.watching(self.function), start)
            position = maximum.position
        except CollapseError as error:
            position = error.position
        if not (names := self.covariances.singular(position)):
            return maximum
        return Maximum.spike(position, names)

    def _climb(self, function: Function, start: Array) -> Maximum:
        if self.density is not None and kinks(self.density):
            maximum = self._softened(self.density, start, [])
        else:
            maximum = Maximum.of(maximise(function, start, self.space.logs, self.hessian))
        if self.density is not None and not maximum.converged and (barriers := constraints(self.density)):
            return self._softened(self.density, start, barriers)
        if self.density is not None and not maximum.converged and ir.holds_sparse_factor(self.density):
            return self._at_limit(maximum)
        return maximum

    def _at_limit(self, stopped: Maximum) -> Maximum:
        """A sparse factor loses its digits as a scale vanishes, so that is held where it still has them."""
        start, sides = vanished_scales(self.values, stopped.position, self.space.logs)
        if not sides.any():
            return stopped
        held = sides != 0
        rest = self.climb_at_corner(start, held)
        spread = Spread.dense(rest.spread.shared, np.vstack([rest.spread.flat, np.eye(len(start))[held]]))
        return replace(rest, spread=spread, ray=rest.ray + _TO_LIMIT * sides, sharp=np.False_)

    def _softened(self, density: Expr, start: Array, barriers: list[Expr]) -> Maximum:
        found, sharp = climb_softened(density, self.space, start, barriers)
        return Maximum.of(found, sharp=sharp, constrained=bool(barriers))

    def climb_at_corner(self, start: Array, held: np.ndarray) -> Maximum:
        """With the `held` coordinates left at a corner or a jump, where no curvature can be measured."""
        free = np.eye(len(start))[~held]

        def restricted(point: Array) -> tuple[float, Array]:
            value, gradient = self.function(start * held + point @ free)
            return value, gradient[~held]

        found = maximise(restricted, start[~held], self.space.logs[~held])
        spread = Spread.dense(found.spread.shared @ free, found.spread.flat @ free)
        position = start * held + found.position @ free
        return Maximum(position, found.value, spread, found.ray @ free, found.converged, sharp=held)

    def values(self, positions: Array) -> Array:
        return np.array([self.function(position)[0] for position in positions])

    def is_finite(self, position: Array) -> bool:
        with np.errstate(all="ignore"):
            value, gradient = self.function(position)
            return math.isfinite(value + gradient.sum())


def joint_objective(model: Structure, space: Coordinates, *, jacobian: bool = False) -> Objective:
    """The sum of a model's terms, wherever its rows are."""
    if has_absent_rows(model):
        return backend().row_objective(model, space, jacobian=jacobian)
    return Objective(space, space.density(model.terms, jacobian=jacobian))


def _hessian(density: Expr, space: Coordinates) -> Hessian | None:
    if space.dimension <= _MOST_DIFFERENCED or not ir.is_twice_differentiable(density):
        return None
    curvature = Curvature(density, space.free)
    dense = space.dimension <= _MOST_DENSE and 2 * len(curvature.dense) > space.dimension
    return None if dense else curvature.hessian(np.empty(0))


def _rows(model: Structure) -> int:
    return sum(term.value.size for term in model.observations) + 1


def _affordable(model: Structure, objective: Objective) -> float:
    """How many full climbs take a few seconds."""
    return cost.affordable_maximisations(_rows(model), objective.space.dimension)


def _start_count(model: Structure, objective: Objective) -> int:
    wanted, least = (_MIXTURE_STARTS, 4) if has_components(model) else (_OTHER_STARTS, 1)
    return int(np.clip(_affordable(model, objective), least, wanted))


def _far_sides(objective: Objective, optimum: Optimum) -> Iterator[Array]:
    """Starts well to either side of each spread that the groups determine only loosely."""
    logs = objective.space.logs
    if (ray := optimum.ray * logs).any():
        back = optimum.position - np.outer(np.arange(60), ray / np.abs(ray).max())
        # The first point at which the spread matters, and then some way beyond it.
        for at in np.flatnonzero(objective.values(back[:-5]) < optimum.value - 1)[:1]:
            yield from back[[at + 2, at + 5]]
    loose = logs & (optimum.spread.sd > _LOOSE) & (ray == 0)
    while loose.any():
        first = int(loose.argmax())
        together = logs * optimum.spread.times(np.eye(1, len(logs), first)[0])
        together /= np.abs(together).max()
        yield from optimum.position + np.outer([-_FAR, _FAR], together)
        loose &= np.abs(together) < 0.8
        loose[first] = False


def _highest_side(model: Structure, objective: Objective, best: Maximum) -> Maximum:
    """With few groups, a marginal likelihood may peak both at and away from complete pooling."""
    if not (best.converged and math.isfinite(best.value)):
        return best
    count = int(min(_affordable(model, objective) / 20, _OTHER_STARTS))
    for start in filter(objective.is_finite, itertools.islice(_far_sides(objective, best), count)):
        other = objective.climb(start)
        if other.converged and best.value + 1e-5 < other.value < math.inf:
            best = other
    return best


def feasible_starts(starts: Starts, objective: Objective) -> Iterator[Array]:
    """A sensible point first, then scattered ones, passing over those where the objective is not finite."""
    first, found = starts.from_data(starts.centre), False
    points = itertools.chain([first], starts.scattered())
    while (start := next(filter(objective.is_finite, itertools.islice(points, _TRIES)), None)) is not None:
        found = True
        yield start
    if not found:
        raise start_error(starts.model, objective.space.at(first))


def _rank(maximum: Maximum) -> tuple[bool, bool, float]:
    """A spike beats no finite maximum. Of two that are equally high, a regular one is the better."""
    finite = math.isfinite(maximum.value)
    return maximum.converged, finite, maximum.value + 1e-6 * maximum.regular if finite else 0.0


def _notes(heights: list[float], best: Maximum) -> list[str]:
    """`heights` has the end of each climb, which is not finite where it found no maximum."""
    top = best.value
    if len(heights) < 2 or not math.isfinite(top):
        return []
    lower = [height for height in heights if -math.inf < height < top - _SAME_HEIGHT]
    reached = sum(map(math.isfinite, heights)) - len(lower)
    text = f"The best of {len(heights)} starts, reached by {reached} of them."
    if lower:
        text += f" The next highest maximum is {top - max(lower):.3g} lower."
    if best.collapsed:
        text += f" Unbounded spikes, where {', '.join(best.collapsed)} collapsed, were set aside."
    return [text]


def _height(maximum: Maximum) -> float:
    return maximum.value if maximum.converged else math.nan


def _is_confirmed(maxima: list[Maximum]) -> bool:
    top = max(maxima, key=_rank).value
    return (
        not math.isfinite(top) or sum(abs(_height(maximum) - top) < _SAME_HEIGHT for maximum in maxima) != 1
    )


def _collapsed(space: Coordinates, maxima: list[Maximum]) -> list[str]:
    spikes = [maximum.ray != 0 for maximum in maxima if maximum.value == math.inf]
    singular = {name for maximum in maxima for name in maximum.singular}
    return [
        name
        for name in space.values
        if name in singular or any(spike[space.of([name])].any() for spike in spikes)
    ]


def _from_starts(
    starts: Starts, objective: Objective, count: int, *, insist: bool
) -> tuple[list[Maximum], bool]:
    """Climbs from `count` starts, and whether they suffice. To `insist`, more follow until two agree."""
    points = feasible_starts(starts, objective)
    maxima = [objective.climb(start) for start in itertools.islice(points, count)]
    if objective.space.dimension <= _MOST_DIFFERENCED and not any(maximum.converged for maximum in maxima):
        maxima += [objective.climb(start) for start in itertools.islice(points, 3)]
    for start in itertools.islice(points, 4 * count if insist else 0):
        if _is_confirmed(maxima):
            break
        maxima.append(objective.climb(start))
    return maxima, not insist or _is_confirmed(maxima)


def _polished(
    search: Search, objective: Objective, known: list[Maximum], curved: np.ndarray
) -> list[Maximum]:
    """Full climbs from those of a search's modes that may be the highest, and from one of its spikes."""
    maxima = list(known)
    for found in search.modes[:_MOST_POLISHED]:
        best = max(maxima, key=_rank)
        settled = best.converged and math.isfinite(best.value)
        if not settled or found.height > best.value + 1e-6:
            maxima.append(objective.climb(found.position))
            if curved.any() and not _height(maxima[-1]) > found.height - _SAME_HEIGHT:
                maxima.append(objective.climb_at_corner(found.position, curved))
    return [*maxima, *map(objective.climb, search.spikes[:_MOST_SPIKES])]


def find_maximum(
    model: Structure, objective: Objective, *, count: int | None = None, seed: int = 0, joint: bool = True
) -> Maximum:
    """The highest finite maximum. `model` guides the search, unless a `count` of plain starts is given."""
    if count is not None:
        check_count("starts", count)
    space, geometry = objective.space, geometry_of(model)
    starts = Starts(model, space, np.random.default_rng(seed))
    conflicts = starts.noise_coordinates and any(one.distribution.proper for one in space.parameters)
    wanted = (not geometry.regular or conflicts) if count is None else (geometry.curves and count > 1)
    density = objective.searchable(model, geometry) if wanted and space.dimension else None
    plain = count or (
        1 if density or geometry.regular or not space.dimension else _start_count(model, objective)
    )
    maxima, finished = _from_starts(starts, objective, plain, insist=count is None and plain > 1)
    heights, unfinished = list(map(_height, maxima)), () if finished else tuple(space.values)
    modes = list[Mode]()
    if density is not None:
        search = find_modes(density, starts, geometry, by_height=True)
        maxima = _polished(search, objective, maxima, space.of(geometry.curve_parameters))
        unfinished, modes = search.unfinished, search.modes
        if not geometry.regular:
            heights += [found.height for found in search.modes for _ in range(found.visits)]
            heights += [math.inf] * len(search.spikes)
    elif wanted:
        unfinished += tuple(geometry.narrow_parameters.intersection(space.values).difference(unfinished))
    best = max(maxima, key=_rank)
    if count is None and not joint and (higher := _highest_side(model, objective, best)) is not best:
        best = higher
        heights.append(_height(best))
    best = replace(best, collapsed=_collapsed(space, maxima), modes=modes)
    return replace(best, notes=_notes(heights, best), unfinished=unfinished if best.value < math.inf else ())
