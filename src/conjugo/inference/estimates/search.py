"""Finding the highest mode of a density, from as many starts as its shape calls for."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from conjugo.codegen.program import Instance
from conjugo.errors import check_count
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.singular import CollapseError, Covariances
from conjugo.inference.estimates.smoothing import climb_softened, constraints, kinks
from conjugo.inference.start_errors import start_error
from conjugo.inference.survey.geometry import Geometry, geometry_of, is_mixture
from conjugo.inference.survey.search import Search, find_modes
from conjugo.inference.survey.starts import Starts
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.partitioned import backend, has_absent_rows
from conjugo.numerics import cost
from conjugo.numerics.density import Density
from conjugo.numerics.hessian import Curvature, with_gradient
from conjugo.numerics.optimiser import Function, Hessian, Optimum, Spread, maximise
from conjugo.numerics.targets import PythonTarget

_MOST_DIFFERENCED = 60  # dimensions; beyond this, exact second derivatives are quicker
_MOST_DENSE = 300
_TRIES = 200  # for a point where the density is finite
_MIXTURE_STARTS, _OTHER_STARTS = 20, 8
_LOOSE, _FAR = 0.15, 5.0  # in the logarithm of a spread: a standard error, and a step
_CLIMB_WORK = 3300  # for each row and each dimension
_NESTED_WORK = 1000  # for each row, where an evaluation has an inner maximisation
_MOST_POLISHED, _MOST_SPIKES = 4, 2
_SAME_HEIGHT = 1e-3


@dataclass(frozen=True, eq=False)
class Mode:
    """The best optimum. `sharp` flags coordinates at a kink, or if `constrained`, at the data's limit."""

    optimum: Optimum
    sharp: np.ndarray
    constrained: bool = False
    notes: list[str] = field(default_factory=list)
    collapsed: list[str] = field(default_factory=list)  # scales that took other climbs to an unbounded spike
    singular: list[str] = field(default_factory=list)  # the parameters of a covariance that collapsed here
    unfinished: tuple[str, ...] = ()  # the parameters in which the search may have missed a higher maximum


class Objective:
    """A function of some coordinates. `density` is its expression, if it has one."""

    covariances: Covariances | None = None  # watched for a collapse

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

    def searchable(self, model: Structure, geometry: Geometry) -> Density | None:
        """The function for the search of modes. One written in Python is worth that only for curves."""
        size = self.space.dimension
        if isinstance(self.function, Instance):
            return Density(self.function, size, self.function.program.work)
        if not geometry.curves:
            return None
        work = cost.PYTHON_STEP + _NESTED_WORK * _rows(model)
        return Density(PythonTarget.of(self.function, size).instance(), size, work)

    def climb(self, start: Array) -> Mode:
        if self.covariances is None:
            return self._climb(self.function, start)
        try:
            mode = self._climb(self.covariances.watching(self.function), start)
            position = mode.optimum.position
        except CollapseError as error:
            position = error.position
        if not (names := self.covariances.singular(position)):
            return mode
        return Mode(Optimum.unexamined(position, math.inf, True), np.zeros(len(start), bool), singular=names)

    def _climb(self, function: Function, start: Array) -> Mode:
        if self.density is not None and kinks(self.density):
            mode = Mode(*climb_softened(self.density, self.space, start, []))
        else:
            mode = Mode(maximise(function, start, self.space.logs, self.hessian), np.zeros(len(start), bool))
        if (
            self.density is not None
            and not mode.optimum.converged
            and (barriers := constraints(self.density))
        ):
            return Mode(*climb_softened(self.density, self.space, start, barriers), constrained=True)
        return mode

    def climb_at_corner(self, start: Array, held: np.ndarray) -> Mode:
        """With the `held` coordinates left at a corner or a jump, where no curvature can be measured."""
        free = np.eye(len(start))[~held]

        def restricted(point: Array) -> tuple[float, Array]:
            value, gradient = self.function(start * held + point @ free)
            return value, gradient[~held]

        found = maximise(restricted, start[~held], self.space.logs[~held])
        spread = Spread.dense(found.spread.shared @ free, found.spread.flat @ free)
        position = start * held + found.position @ free
        return Mode(Optimum(position, found.value, spread, found.ray @ free, found.converged), held)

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
    if space.dimension <= _MOST_DIFFERENCED:
        return None
    curvature = Curvature(density, space.free)
    dense = space.dimension <= _MOST_DENSE and 2 * len(curvature.dense) > space.dimension
    return None if dense else curvature.hessian(np.empty(0))


def _rows(model: Structure) -> int:
    return sum(term.value.size for term in model.observations) + 1


def _affordable(model: Structure, objective: Objective) -> float:
    """How many full climbs take a few seconds."""
    return cost.FEW_SECONDS / (_CLIMB_WORK * _rows(model) * min(objective.space.dimension or 1, 100))


def _start_count(model: Structure, objective: Objective) -> int:
    wanted, least = (_MIXTURE_STARTS, 4) if is_mixture(model) else (_OTHER_STARTS, 1)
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
        together = logs * optimum.spread.times(np.eye(1, len(logs), first := int(loose.argmax()))[0])
        together /= np.abs(together).max()
        yield from optimum.position + np.outer([-_FAR, _FAR], together)
        loose &= np.abs(together) < 0.8
        loose[first] = False


def _highest_side(model: Structure, objective: Objective, best: Mode) -> Mode:
    """With few groups, a marginal likelihood may peak both at and away from complete pooling."""
    if not (best.optimum.converged and math.isfinite(best.optimum.value)):
        return best
    count = int(min(_affordable(model, objective) / 20, _OTHER_STARTS))
    for start in filter(objective.is_finite, itertools.islice(_far_sides(objective, best.optimum), count)):
        other = objective.climb(start)
        if other.optimum.converged and best.optimum.value + 1e-5 < other.optimum.value < math.inf:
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
        values = objective.space.constrain(first[None])
        raise start_error(starts.model, {name: rows[0] for name, rows in values.items()})


def _rank(mode: Mode) -> tuple[bool, bool, float]:
    """A spike beats no finite maximum. Of two that are equally high, a regular one is the better."""
    optimum = mode.optimum
    finite = math.isfinite(optimum.value)
    return optimum.converged, finite, optimum.value + 1e-6 * optimum.regular if finite else 0.0


def _notes(heights: list[float], best: Mode) -> list[str]:
    """`heights` has the end of each climb, which is not finite where it found no maximum."""
    if len(heights) < 2 or not math.isfinite(top := best.optimum.value):
        return []
    lower = [height for height in heights if -math.inf < height < top - _SAME_HEIGHT]
    reached = sum(map(math.isfinite, heights)) - len(lower)
    text = f"The best of {len(heights)} starts, reached by {reached} of them."
    if lower:
        text += f" The next highest maximum is {top - max(lower):.3g} lower."
    if best.collapsed:
        text += f" Unbounded spikes, where {', '.join(best.collapsed)} collapsed, were set aside."
    return [text]


def _height(mode: Mode) -> float:
    return mode.optimum.value if mode.optimum.converged else math.nan


def _is_confirmed(modes: list[Mode]) -> bool:
    top = max(modes, key=_rank).optimum.value
    return not math.isfinite(top) or sum(abs(_height(mode) - top) < _SAME_HEIGHT for mode in modes) != 1


def _collapsed(space: Coordinates, modes: list[Mode]) -> list[str]:
    spikes = [mode.optimum.ray != 0 for mode in modes if mode.optimum.value == math.inf]
    singular = {name for mode in modes for name in mode.singular}
    return [
        name
        for name in space.values
        if name in singular or any(spike[space.of([name])].any() for spike in spikes)
    ]


def _from_starts(
    starts: Starts, objective: Objective, count: int, *, insist: bool
) -> tuple[list[Mode], bool]:
    """Climbs from `count` starts, and whether they suffice. To `insist`, more follow until two agree."""
    points = feasible_starts(starts, objective)
    modes = [objective.climb(start) for start in itertools.islice(points, count)]
    if objective.space.dimension <= _MOST_DIFFERENCED and not any(mode.optimum.converged for mode in modes):
        modes += [objective.climb(start) for start in itertools.islice(points, 3)]
    for start in itertools.islice(points, 4 * count if insist else 0):
        if _is_confirmed(modes):
            break
        modes.append(objective.climb(start))
    return modes, not insist or _is_confirmed(modes)


def _polished(search: Search, objective: Objective, known: list[Mode], curved: np.ndarray) -> list[Mode]:
    """Full climbs from those of a search's modes that may be the highest, and from one of its spikes."""
    modes = list(known)
    for found in search.modes[:_MOST_POLISHED]:
        best = max(modes, key=_rank)
        settled = best.optimum.converged and math.isfinite(best.optimum.value)
        if not settled or found.height > best.optimum.value + 1e-6:
            modes.append(objective.climb(found.position))
            if curved.any() and not _height(modes[-1]) > found.height - _SAME_HEIGHT:
                modes.append(objective.climb_at_corner(found.position, curved))
    return [*modes, *map(objective.climb, search.spikes[:_MOST_SPIKES])]


def find_mode(
    model: Structure, objective: Objective, *, count: int | None = None, seed: int = 0, joint: bool = True
) -> Mode:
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
    modes, finished = _from_starts(starts, objective, plain, insist=count is None and plain > 1)
    heights, unfinished = list(map(_height, modes)), () if finished else tuple(space.values)
    if density is not None:
        search = find_modes(density, starts, geometry, by_height=True)
        modes, unfinished = (
            _polished(search, objective, modes, space.of(geometry.curve_parameters)),
            search.unfinished,
        )
        if not geometry.regular:
            heights += [mode.height for mode in search.modes for _ in range(mode.visits)] + [math.inf] * len(
                search.spikes
            )
    elif wanted:
        unfinished += tuple(geometry.narrow_parameters.intersection(space.values).difference(unfinished))
    best = max(modes, key=_rank)
    if count is None and not joint and (higher := _highest_side(model, objective, best)) is not best:
        heights.append(_height(best := higher))
    best = replace(
        best,
        collapsed=_collapsed(space, modes),
        unfinished=unfinished if best.optimum.value < math.inf else (),
    )
    return replace(best, notes=_notes(heights, best))
