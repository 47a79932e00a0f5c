"""Repeating an EM step until it converges, with the extrapolation SQUAREM."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conjugo.ir import Array
from conjugo.numerics.squarem import Squarem


def still_to_come(last: float, before: float) -> float:
    """The sum of a geometric series from `last` on (Aitken). Slow EM's is far more than one step."""
    return 0.0 if last == 0 else last / (1 - last / before) if last < before else math.inf


@dataclass(frozen=True)
class EMSettings:
    max_iterations: int
    tolerance: float
    accelerate: bool


class EMRun:
    """The climb from one start. `trace` has the objective there, and after each step that was kept."""

    def __init__(
        self, step: Callable[[Array], Array], objective: Callable[[Array], float], start: Array
    ) -> None:
        self._step, self._objective = step, objective
        self.position, self.trace = start, [objective(start)]
        self.collapsed = False
        self._squarem = Squarem()

    def _advance(self, position: Array) -> bool:
        """Step from a position, and keep the result unless it is lower than the best so far."""
        moved = self._step(position)
        value = self._objective(moved)
        rises = self.trace[-1] <= value < math.inf
        if rises:
            self.position = moved
            self.trace.append(value)
        return rises

    def _advance_from_leap(self, leap: Array) -> bool:
        return math.isfinite(self._objective(leap)) and self._advance(leap)

    @np.errstate(all="ignore")
    def iterate(self, settings: EMSettings, collapsing: Callable[[Array], bool]) -> None:
        path = [self.position]
        while len(self.trace) <= settings.max_iterations:
            if len(path) == 3 and settings.accelerate:
                self._squarem.leap(path[0], path[1], self.position, self._advance_from_leap)
                path = [self.position]
                continue
            if not self._advance(self.position):
                return
            path = [*path[-2:], self.position]
            gains = np.diff(self.trace[-3:])
            self.collapsed = gains[-1] > 1 and collapsing(self.position)
            if self.collapsed or (len(path) == 3 and still_to_come(gains[1], gains[0]) < settings.tolerance):
                return
