"""Finding the highest mode of a density, from as many starts as its shape calls for."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.guesses import is_mixture, may_have_several_modes, starts
from conjugo.inference.estimates.singular import CollapseError, Covariances
from conjugo.inference.estimates.smoothing import climb_softened, kinks, walls
from conjugo.inference.options import check_count
from conjugo.inference.starts import start_error
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.model.partitioned import cluster, has_absent_rows
from conjugo.numerics.hessian import Curvature, with_gradient
from conjugo.numerics.optimiser import Function, Hessian, Summit, maximise

_MOST_DIFFERENCED = 60  # dimensions; beyond this, exact second derivatives are quicker
_MOST_DENSE = 300
_TRIES = 200  # for a point where the density is finite
_MIXTURE_STARTS, _OTHER_STARTS = 20, 8
_LOOSE, _FAR = 0.15, 5.0  # in the logarithm of a spread: a standard error, and a step
_EFFORT = 3e8  # for all starts, in elements of the largest array times the dimension times 1,000


@dataclass(frozen=True, eq=False)
class Mode:
    """The best summit. `sharp` flags coordinates at a kink, or with `walled`, at a limit that data set."""

    summit: Summit
    sharp: np.ndarray
    walled: bool = False
    notes: list[str] = field(default_factory=list)
    collapsed: list[str] = field(default_factory=list)  # scales that took other climbs to an unbounded spike
    singular: list[str] = field(default_factory=list)  # the parameters of a covariance that collapsed here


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

    def climb(self, start: Array) -> Mode:
        if self.covariances is None:
            return self._climb(self.function, start)
        try:
            mode = self._climb(self.covariances.watching(self.function), start)
            position = mode.summit.position
        except CollapseError as error:
            position = error.position
        if not (names := self.covariances.singular(position)):
            return mode
        return Mode(Summit.unexamined(position, math.inf, True), np.zeros(len(start), bool), singular=names)

    def _climb(self, function: Function, start: Array) -> Mode:
        if self.density is not None and kinks(self.density):
            mode = Mode(*climb_softened(self.density, self.space, start, []))
        else:
            mode = Mode(maximise(function, start, self.space.logs, self.hessian), np.zeros(len(start), bool))
        if self.density is not None and not mode.summit.converged and (barriers := walls(self.density)):
            return Mode(*climb_softened(self.density, self.space, start, barriers), walled=True)
        return mode

    def values(self, positions: Array) -> Array:
        return np.array([self.function(position)[0] for position in positions])

    def is_finite(self, position: Array) -> bool:
        with np.errstate(all="ignore"):
            value, gradient = self.function(position)
            return math.isfinite(value + gradient.sum())


def joint_objective(model: Structure, space: Coordinates, *, jacobian: bool = False) -> Objective:
    """The sum of a model's terms, wherever its rows are."""
    if has_absent_rows(model):
        return cluster().RowObjective(model, space, jacobian=jacobian)
    return Objective(space, space.density(model.terms, jacobian=jacobian))


def _hessian(density: Expr, space: Coordinates) -> Hessian | None:
    if space.dimension <= _MOST_DIFFERENCED:
        return None
    curvature = Curvature(density, space.free)
    dense = space.dimension <= _MOST_DENSE and 2 * len(curvature.dense) > space.dimension
    return None if dense else curvature.hessian(np.empty(0))


def _affordable(model: Structure, objective: Objective) -> float:
    rows = sum(term.value.size for term in model.observations) + 1
    return _EFFORT / (rows * min(objective.space.dimension or 1, 100) * 100)


def _start_count(model: Structure, objective: Objective, joint: bool) -> int:
    if not objective.space.dimension or not may_have_several_modes(model, joint=joint):
        return 1
    wanted, least = (_MIXTURE_STARTS, 4) if is_mixture(model) else (_OTHER_STARTS, 1)
    return int(np.clip(_affordable(model, objective), least, wanted))


def _far_sides(objective: Objective, summit: Summit) -> Iterator[Array]:
    """Starts well to either side of each spread that the groups determine only loosely."""
    logs = objective.space.logs
    if (escape := summit.escape * logs).any():
        back = summit.position - np.outer(np.arange(60), escape / np.abs(escape).max())
        # The first point at which the spread matters, and then some way beyond it.
        for at in np.flatnonzero(objective.values(back[:-5]) < summit.value - 1)[:1]:
            yield from back[[at + 2, at + 5]]
    loose = logs & (summit.spread.sd > _LOOSE) & (escape == 0)
    while loose.any():
        together = logs * summit.spread.times(np.eye(1, len(logs), first := int(loose.argmax()))[0])
        together /= np.abs(together).max()
        yield from summit.position + np.outer([-_FAR, _FAR], together)
        loose &= np.abs(together) < 0.8
        loose[first] = False


def _highest_side(model: Structure, objective: Objective, best: Mode) -> Mode:
    """With few groups, a marginal likelihood may peak both at and away from complete pooling."""
    if not (best.summit.converged and math.isfinite(best.summit.value)):
        return best
    count = int(min(_affordable(model, objective) / 20, _OTHER_STARTS))
    for start in filter(objective.is_finite, itertools.islice(_far_sides(objective, best.summit), count)):
        other = objective.climb(start)
        if other.summit.converged and best.summit.value + 1e-5 < other.summit.value < math.inf:
            best = other
    return best


def _feasible(model: Structure, objective: Objective, seed: int) -> Iterator[Array]:
    points = starts(model, objective.space, seed)
    first, found = next(points), False
    for position in itertools.chain([first], points):
        for attempt in itertools.chain([position], itertools.islice(points, _TRIES)):
            if objective.is_finite(attempt):
                found = True
                yield attempt
                break
        else:
            if found:
                return
            raise start_error(
                model, {name: rows[0] for name, rows in objective.space.constrain(first[None]).items()}
            )


def _rank(mode: Mode) -> tuple[bool, bool, float]:
    """A spike beats no finite maximum. Of two that are equally high, a regular one is the better."""
    summit = mode.summit
    finite = math.isfinite(summit.value)
    return summit.converged, finite, summit.value + 1e-6 * summit.regular if finite else 0.0


def _notes(modes: list[Mode], best: Mode) -> list[str]:
    values = np.array([mode.summit.value for mode in modes if mode.summit.converged])
    if len(modes) < 2 or not math.isfinite(best.summit.value) or not len(values):
        return []
    finite = values[np.isfinite(values)]
    lower = finite[finite < best.summit.value - 1e-4]
    text = f"The best of {len(modes)} starts, reached by {len(finite) - len(lower)} of them."
    text += f" The next highest maximum is {best.summit.value - lower.max():.3g} lower." if len(lower) else ""
    if best.collapsed:
        text += f" Unbounded spikes, where {', '.join(best.collapsed)} collapsed, were set aside."
    return [text]


def find_mode(
    model: Structure, objective: Objective, *, count: int | None = None, seed: int = 0, joint: bool = True
) -> Mode:
    """The highest finite maximum that `count` climbs reach. `model` suggests the starts and their number."""
    sideways = count is None and not joint
    count = _start_count(model, objective, joint) if count is None else count
    check_count("starts", count)
    points = _feasible(model, objective, seed)
    modes = [objective.climb(start) for start in itertools.islice(points, count)]
    if objective.space.dimension <= _MOST_DIFFERENCED and not any(mode.summit.converged for mode in modes):
        modes += [objective.climb(start) for start in itertools.islice(points, 3)]
    best = max(modes, key=_rank)
    if sideways and (higher := _highest_side(model, objective, best)) is not best:
        modes.append(best := higher)
    spikes = [mode.summit.escape != 0 for mode in modes if mode.summit.value == math.inf]
    space = objective.space
    names = [name for name in space.values if any(spike[space.of([name])].any() for spike in spikes)]
    names += [
        name for name in space.values if name not in names and any(name in one.singular for one in modes)
    ]
    best = replace(best, collapsed=names)
    return replace(best, notes=_notes(modes, best))
