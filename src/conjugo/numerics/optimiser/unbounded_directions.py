"""Telling a function that levels off towards infinity from one that has a ridge."""

import math
from dataclasses import replace

import numpy as np

from conjugo.numerics.optimiser.ascent import Ascent, Point
from conjugo.numerics.optimiser.spread import Spread

_CLEAR_DROP = 1e-4
_INVOLVED = 0.02  # standard deviations
_LONGEST = 100.0
_LOG_PROBE = 12.0


def tidied(spread: Spread, scales: np.ndarray) -> Spread:
    """With flat directions of moderate length, and exactly 0 in the coordinates that they barely move."""
    sd = spread.sd
    lengths = (np.abs(spread.flat) / np.maximum(sd, scales)).max(1, keepdims=True, initial=1e-300)
    flat = spread.flat * np.minimum(1, _LONGEST / lengths)
    small = np.abs(flat) < np.maximum(
        _INVOLVED * sd, 1e-4 * np.minimum(lengths, 1) * scales * (scales < 1e29)
    )
    return replace(spread, flat=np.where(small, 0, flat))


def _no_drop(point: Point, value: float) -> bool:
    return value > point.value - 1e-7 - 1e3 * point.tolerance


def _levels_off(ascent: Ascent, point: Point, direction: np.ndarray) -> bool:
    """Whether the function falls behind the point, and does not fall ahead."""
    ahead = (ascent.at(point.position + share * direction) for share in (1, 0.25, 0.06))
    if not _no_drop(point, next((found.value for found in ahead if found.value > -math.inf), -math.inf)):
        return False
    behind = (ascent.at(point.position - share * direction).value for share in (1, 2, 5))
    return any(value < point.value - _CLEAR_DROP for value in behind)


def _straightened(ascent: Ascent, point: Point, spread: Spread, direction: np.ndarray) -> np.ndarray:
    """Corrected so that the coordinates that are determined stay at their best."""
    moved = direction != 0
    for _ in range(2):
        if (found := ascent.at(point.position + direction)).value > -math.inf:
            direction = (direction + spread.times(found.gradient)) * moved
    least = np.maximum(2 * _INVOLVED * spread.sd, np.where(ascent.logs, 0.5, 1e-3 * np.abs(point.position)))
    return np.where(np.abs(direction) > least, direction, 0)


def _joint_ray(ascent: Ascent, point: Point, spread: Spread, involved: np.ndarray) -> np.ndarray:
    """The last stretch of the climb is the best guess. Failing that, the flat directions themselves."""
    stages = (
        next((past for past in ascent.path if past.value > point.value - gap), point)
        for gap in (1e-4, 0.1, math.inf)
    )
    guesses = [(point.position - past.position) * involved for past in stages]
    for guess in [*guesses, *spread.flat[:8] * involved, *-spread.flat[:8] * involved]:
        if guess.any():
            guess = _straightened(
                ascent, point, spread, guess * min(1, _LOG_PROBE / ascent.log_length(guess))
            )
            if guess.any() and _levels_off(ascent, point, guess):
                return guess
    return np.zeros_like(point.position)


def find_ray(ascent: Ascent, point: Point, spread: Spread) -> np.ndarray:
    """A direction along which the function rises to its limit, or zeros if there is none."""
    ray, involved = np.zeros_like(point.position), np.asarray(spread.flat.any(0))
    travelled = point.position - ascent.path[0].position
    for at in np.flatnonzero(involved):
        for length in (_LOG_PROBE, -_LOG_PROBE) if ascent.logs[at] else (travelled[at],):
            direction = np.zeros_like(ray)
            direction[at] = length
            if length and _levels_off(ascent, point, direction):
                ray[at] = length
                break
    if not (moving := involved & (ray == 0)).any():
        return ray
    # The rest are judged once these no longer matter.
    beyond = ascent.at(point.position + np.where(ascent.logs, 2, 20) * ray)
    return ray + _joint_ray(ascent, beyond if _no_drop(point, beyond.value) else point, spread, moving)


def look_back(ascent: Ascent, point: Point, spread: Spread) -> None:
    """Sample each flat direction, since a level stretch may end in a low hill that no gradient shows."""
    for direction in spread.flat[:8]:
        for share in np.linspace(-1, 1, 24):
            ascent.at(point.position + share * direction)
