"""Climbing to a maximum, and saying what kind it is."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugo.numerics.optimiser.arrow import Hessian
from conjugo.numerics.optimiser.axes import Axes
from conjugo.numerics.optimiser.large import Blocked, Unstructured
from conjugo.numerics.optimiser.spread import Spread
from conjugo.numerics.optimiser.surface import EPSILON, Function, Point, Surface
from conjugo.numerics.optimiser.unbounded_directions import find_escape, look_back, tidied

Metric = Axes | Blocked | Unstructured
Measure = Callable[[Point, Any], Metric]

_MOST_ROUNDS = 150
_MOST_PROBED = 100
_FAR = 1e3  # standard deviations


@dataclass(frozen=True, eq=False)
class Summit:
    """The end of a climb. If `escape` is not zero, the supremum `value` lies infinitely far that way.

    `value` is infinite where the function is unbounded. Unless `converged`, the climb merely stopped.
    """

    position: np.ndarray
    value: float
    spread: Spread
    escape: np.ndarray
    converged: bool = True

    @classmethod
    def unexamined(cls, position: np.ndarray, value: float, converged: bool = False) -> "Summit":
        unknown = Spread.dense(np.full((int(len(position) > 0), len(position)), np.nan), log_volume=0.0)
        return cls(position, value, unknown, np.zeros_like(position), converged)

    @property
    def regular(self) -> bool:
        return bool(self.converged) and math.isfinite(self.value) and not len(self.spread.flat)


def _spike(point: Point, metric: Metric, width: float = 30) -> np.ndarray:
    """The coordinates that are determined to their last digits."""
    return np.asarray(metric.reaches < width * EPSILON * np.abs(point.position))


def _higher_probe(surface: Surface, point: Point) -> Point | None:
    """Measuring may have stepped off a saddle or a plateau."""
    best = surface.best
    return best if best is not None and best.value > point.value + 1e4 * point.tolerance else None


def _climb(surface: Surface, point: Point, measure: Measure, metric: Metric) -> tuple[Point, Metric]:
    """`metric` is the one measured at `point`."""
    for _ in range(_MOST_ROUNDS):
        before = point
        if _spike(point, metric).any() and point.value > surface.path[0].value:
            break
        point = surface.ascend(point, metric.solve, metric.steps)
        if surface.runaway(point).any():
            break
        if point.value - before.value < 1e-9 + 10 * point.tolerance:
            if (higher := _higher_probe(surface, point)) is None:
                break
            surface.path.append(point := higher)
        metric = measure(point, metric)
    return point, metric


def _polished(surface: Surface, point: Point, metric: Metric) -> Point:
    """The last steps gain less than the value's rounding, so the gradient judges them."""
    step = metric.polish(point.gradient)
    for _ in range(3):
        left, found = step @ point.gradient, surface.at(point.position + step)
        if left < 1e-26 or found.value < point.value - 1e-7 - 1e3 * point.tolerance:
            break
        if not (step := metric.polish(found.gradient)) @ found.gradient < left:
            break
        point = found
    return point


def _maximise_rest(
    function: Function, position: np.ndarray, held: np.ndarray, logs: np.ndarray, hessian: Hessian | None
) -> Summit:
    """Over the coordinates that are not `held`."""

    def restricted(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(np.where(held, position, point))
        return value, np.where(held, 0, gradient)

    rest = maximise(restricted, position, logs & ~held, hessian and hessian.within(~held))
    return replace(rest, position=np.where(held, position, rest.position))


def unbounded(
    function: Function,
    position: np.ndarray,
    escape: np.ndarray,
    held: np.ndarray,
    logs: np.ndarray,
    hessian: Hessian | None,
) -> Summit:
    """The limit of a function that grows without bound along `escape`, at its best in what is not `held`."""
    rest = _maximise_rest(function, position, held, logs, hessian)
    summit = Summit.unexamined(rest.position, math.inf, converged=True)
    return replace(summit, escape=np.where(held | (escape != 0), escape, rest.escape))


def _keeps_gaining(surface: Surface, point: Point, escape: np.ndarray) -> bool:
    """After a wild start, a scale runs away only to excuse the misfit, and gains less with each step."""
    gain = surface.at(point.position + escape).value - point.value
    return not math.isfinite(gain) or gain > max(0.0, 0.5 * float(point.gradient @ escape))


def _collapse(surface: Surface, point: Point, spike: np.ndarray, hessian: Hessian | None) -> Summit:
    runaway, signs = surface.runaway(point), np.sign(point.gradient)
    for at in np.flatnonzero(surface.logs & ~spike & (np.abs(point.gradient) > 0.1))[:_MOST_PROBED]:
        further = surface.at(point.position + 10 * signs[at] * np.eye(1, len(signs), at)[0])
        runaway[at] |= further.value - point.value > 9 * abs(point.gradient[at])
    if not runaway.any():  # the scale that has collapsed is the one that a slight misfit pulls on
        pull = surface.at(point.position * (1 + 1e-11 * spike)).gradient
        runaway, signs = ~spike & (np.abs(pull) > 1e3 * (10 + np.abs(point.gradient))), -np.sign(pull)
        runaway &= surface.logs if (runaway & surface.logs).any() else True
    if not runaway.any():
        return Summit.unexamined(point.position, point.value)
    escape = np.where(runaway, signs * np.where(surface.logs, 10, np.abs(point.position)), 0.0)
    summit = unbounded(surface.function, point.position, escape, runaway | spike, surface.logs, hessian)
    if spike.any() or _keeps_gaining(surface, end := surface.at(summit.position), escape):
        return summit
    return Summit.unexamined(end.position, end.value)


def _settle(surface: Surface, point: Point, measure: Measure, hessian: Hessian | None) -> Summit:
    metric, logs = measure(point, None), surface.logs
    if logs.any() and (np.abs(point.gradient) * metric.reaches > _FAR)[~logs].any():
        # Scales would grow to excuse the misfit, and lead into curved valleys. So locations move first.
        located = _maximise_rest(surface.function, point.position, logs, logs, hessian)
        if math.isfinite(located.value):
            surface.path.append(point := surface.at(located.position))
            metric = measure(point, None)
    for _ in range(5):
        point, metric = _climb(surface, point, measure, metric)
        if surface.runaway(point).any() or _spike(point, metric).any():
            return _collapse(surface, point, _spike(point, metric, 1e4), hessian)
        point = _polished(surface, point, metric)
        spread, smooth = metric.examine(point)
        if not smooth and _spike(point, metric, 1e4).any():
            return _collapse(surface, point, _spike(point, metric, 1e4), hessian)
        spread = tidied(spread, metric.reaches)
        look_back(surface, point, spread)
        if (higher := _higher_probe(surface, point)) is None:
            break
        surface.path.append(point := higher)
        metric = measure(point, metric)
    escape = find_escape(surface, point, spread)
    limit = surface.at(point.position + escape).value if escape.any() else point.value
    return Summit(point.position, max(limit, point.value), spread, escape, smooth)


def ascend(function: Function, start: np.ndarray, logs: np.ndarray, hessian: Hessian) -> np.ndarray:
    """Where the climb of `maximise` first comes to rest, for a caller that need not know what lies there."""
    surface = Surface(function, logs)
    with np.errstate(all="ignore"):
        surface.path.append(point := surface.at(start))
        if point.value > -math.inf:
            point, _ = _climb(surface, point, lambda at, _: Blocked(hessian, at), Blocked(hessian, point))
    return point.position


def maximise(
    function: Function, start: np.ndarray, logs: np.ndarray | None = None, hessian: Hessian | None = None
) -> Summit:
    """The maximum that a climb from `start` reaches. `function` returns a value and its gradient.

    `logs` flags coordinates that are logarithms or logits. Without `hessian` the work grows as the cube of
    the dimension, which suits a few hundred.
    """
    start = np.array(start, dtype=float)
    surface = Surface(function, np.zeros(len(start), bool) if logs is None else logs)

    def measure(point: Point, last: Any) -> Metric:
        if hessian is None:
            return Axes.measure(surface, point, last)
        return Blocked(hessian, point) if hessian.pattern else Unstructured(hessian, point)

    with np.errstate(all="ignore"):
        surface.path.append(point := surface.at(start))
        if point.value == -math.inf or not len(start):
            return Summit.unexamined(start, point.value, point.value > -math.inf)
        return _settle(surface, point, measure, hessian)
