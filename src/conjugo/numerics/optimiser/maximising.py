"""Climbing to a maximum, and saying what kind it is."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from conjugo.numerics.optimiser.arrow import Hessian
from conjugo.numerics.optimiser.ascent import EPSILON, Ascent, Function, Point
from conjugo.numerics.optimiser.axes import Axes
from conjugo.numerics.optimiser.large import Blocked, Unstructured
from conjugo.numerics.optimiser.spread import Spread
from conjugo.numerics.optimiser.unbounded_directions import find_ray, look_back, tidied

Metric = Axes | Blocked | Unstructured
Measure = Callable[[Point, Any], Metric]

_MOST_ROUNDS = 150
_MOST_PROBED = 100
_FAR = 1e3  # standard deviations


@dataclass(frozen=True, eq=False)
class Optimum:
    """The end of a climb. If `ray` is not zero, the supremum `value` lies infinitely far that way.

    `value` is infinite where the function is unbounded. Unless `converged`, the climb merely stopped.
    """

    position: np.ndarray
    value: float
    spread: Spread
    ray: np.ndarray
    converged: bool = True

    @classmethod
    def unexamined(cls, position: np.ndarray, value: float, converged: bool = False) -> Self:
        unknown = Spread.dense(np.full((int(len(position) > 0), len(position)), np.nan), log_volume=0.0)
        return cls(position, value, unknown, np.zeros_like(position), converged)

    @property
    def regular(self) -> bool:
        return bool(self.converged) and math.isfinite(self.value) and not len(self.spread.flat)

    @property
    def has_normal_fit(self) -> bool:
        return self.regular and math.isfinite(self.spread.log_volume)


def _spike(point: Point, metric: Metric, width: float = 30) -> np.ndarray:
    """The coordinates that are determined to their last digits."""
    return np.asarray(metric.scales < width * EPSILON * np.abs(point.position))


def _higher_probe(ascent: Ascent, point: Point) -> Point | None:
    """Measuring may have stepped off a saddle or a plateau."""
    best = ascent.best
    return best if best is not None and best.value > point.value + 1e4 * point.tolerance else None


def _climb(ascent: Ascent, point: Point, measure: Measure, metric: Metric) -> tuple[Point, Metric]:
    """`metric` is the one measured at `point`."""
    for _ in range(_MOST_ROUNDS):
        before = point
        if _spike(point, metric).any() and point.value > ascent.path[0].value:
            break
        point = ascent.quasi_newton(point, metric.solve, metric.steps)
        if ascent.runaway(point).any():
            break
        if point.value - before.value < 1e-9 + 10 * point.tolerance:
            if (higher := _higher_probe(ascent, point)) is None:
                break
            point = ascent.visit(higher)
        metric = measure(point, metric)
    return point, metric


def _polished(ascent: Ascent, point: Point, metric: Metric) -> Point:
    """The last steps gain less than the value's rounding, so the gradient judges them."""
    step = metric.polish(point.gradient)
    for _ in range(3):
        left, found = step @ point.gradient, ascent.at(point.position + step)
        if left < 1e-26 or found.value < point.value - 1e-7 - 1e3 * point.tolerance:
            break
        step = metric.polish(found.gradient)
        if not step @ found.gradient < left:
            break
        point = found
    return point


def maximise_rest(
    function: Function, position: np.ndarray, held: np.ndarray, logs: np.ndarray, hessian: Hessian | None
) -> Optimum:
    """Over the coordinates that are not `held`."""

    def restricted(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(np.where(held, position, point))
        return value, np.where(held, 0, gradient)

    rest = maximise(restricted, position, logs & ~held, hessian and hessian.within(~held))
    return replace(rest, position=np.where(held, position, rest.position))


def unbounded(
    function: Function,
    position: np.ndarray,
    ray: np.ndarray,
    held: np.ndarray,
    logs: np.ndarray,
    hessian: Hessian | None,
) -> Optimum:
    """The limit of a function that grows without bound along `ray`, at its best in what is not `held`."""
    rest = maximise_rest(function, position, held, logs, hessian)
    optimum = Optimum.unexamined(rest.position, math.inf, converged=True)
    return replace(optimum, ray=np.where(held | (ray != 0), ray, rest.ray))


def _keeps_gaining(ascent: Ascent, point: Point, ray: np.ndarray) -> bool:
    """After a wild start, a scale runs away only to excuse the misfit, and gains less with each step."""
    gain = ascent.at(point.position + ray).value - point.value
    return not math.isfinite(gain) or gain > max(0.0, 0.5 * float(point.gradient @ ray))


def _collapse(ascent: Ascent, point: Point, spike: np.ndarray, hessian: Hessian | None) -> Optimum:
    runaway, signs = ascent.runaway(point), np.sign(point.gradient)
    for at in np.flatnonzero(ascent.logs & ~spike & (np.abs(point.gradient) > 0.1))[:_MOST_PROBED]:
        further = ascent.at(point.position + 10 * signs[at] * np.eye(1, len(signs), at)[0])
        runaway[at] |= further.value - point.value > 9 * abs(point.gradient[at])
    if not runaway.any():  # the scale that has collapsed is the one that a slight misfit pulls on
        pull = ascent.at(point.position * (1 + 1e-11 * spike)).gradient
        runaway, signs = ~spike & (np.abs(pull) > 1e3 * (10 + np.abs(point.gradient))), -np.sign(pull)
        runaway &= ascent.logs if (runaway & ascent.logs).any() else True
    if not runaway.any():
        return Optimum.unexamined(point.position, point.value)
    ray = np.where(runaway, signs * np.where(ascent.logs, 10, np.abs(point.position)), 0.0)
    optimum = unbounded(ascent.function, point.position, ray, runaway | spike, ascent.logs, hessian)
    if spike.any():
        return optimum
    end = ascent.at(optimum.position)
    return optimum if _keeps_gaining(ascent, end, ray) else Optimum.unexamined(end.position, end.value)


def _settle(ascent: Ascent, point: Point, measure: Measure, hessian: Hessian | None) -> Optimum:
    metric, logs = measure(point, None), ascent.logs
    if logs.any() and (np.abs(point.gradient) * metric.scales > _FAR)[~logs].any():
        # Scales would grow to excuse the misfit, and lead into curved valleys. So locations move first.
        located = maximise_rest(ascent.function, point.position, logs, logs, hessian)
        if math.isfinite(located.value):
            point = ascent.visit(ascent.at(located.position))
            metric = measure(point, None)
    for _ in range(5):
        point, metric = _climb(ascent, point, measure, metric)
        if ascent.runaway(point).any() or _spike(point, metric).any():
            return _collapse(ascent, point, _spike(point, metric, 1e4), hessian)
        point = _polished(ascent, point, metric)
        spread, smooth = metric.examine(point)
        if not smooth and _spike(point, metric, 1e4).any():
            return _collapse(ascent, point, _spike(point, metric, 1e4), hessian)
        spread = tidied(spread, metric.scales)
        look_back(ascent, point, spread)
        if (higher := _higher_probe(ascent, point)) is None:
            break
        point = ascent.visit(higher)
        metric = measure(point, metric)
    ray = find_ray(ascent, point, spread)
    limit = ascent.at(point.position + ray).value if ray.any() else point.value
    return Optimum(point.position, max(limit, point.value), spread, ray, smooth)


def ascend(function: Function, start: np.ndarray, logs: np.ndarray, hessian: Hessian) -> np.ndarray:
    """Where the climb of `maximise` first comes to rest, for a caller that need not know what lies there."""
    ascent = Ascent(function, logs)
    with np.errstate(all="ignore"):
        point = ascent.visit(ascent.at(start))
        if point.value > -math.inf:
            point, _ = _climb(ascent, point, lambda at, _: Blocked(hessian, at), Blocked(hessian, point))
    return point.position


def maximise(
    function: Function, start: np.ndarray, logs: np.ndarray | None = None, hessian: Hessian | None = None
) -> Optimum:
    """The maximum that a climb from `start` reaches. `function` returns a value and its gradient.

    `logs` flags coordinates that are logarithms or logits. Without `hessian` the work grows as the cube of
    the dimension, which suits a few hundred.
    """
    start = np.array(start, dtype=float)
    ascent = Ascent(function, np.zeros(len(start), bool) if logs is None else logs)

    def measure(point: Point, last: Any) -> Metric:
        if hessian is None:
            return Axes.measure(ascent, point, last)
        return Blocked(hessian, point) if hessian.pattern else Unstructured(hessian, point)

    with np.errstate(all="ignore"):
        point = ascent.visit(ascent.at(start))
        if point.value == -math.inf or not len(start):
            return Optimum.unexamined(start, point.value, point.value > -math.inf)
        return _settle(ascent, point, measure, hessian)
