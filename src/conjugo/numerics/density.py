"""A log density that native code can call: its values and gradients at many points, and climbs on it."""

from dataclasses import dataclass

import numpy as np

from conjugo.native import load_library
from conjugo.numerics.kernels import layout as at
from conjugo.numerics.targets import Instance, PythonInstance, StoppedError

LARGEST_DENSE = 400  # up to here the Hessian's gradients and eigenvectors cost less than a warm-up
_WORK_BETWEEN_INTERRUPTS = 1 << 26


@dataclass(frozen=True, eq=False)
class Climb:
    """Where a climb ended, with each coordinate's conditional sd there as its `scale`.

    The typical point is the one on the way with most mass round it. After it, the density may have run away
    into a `spike`, such as the neck of a funnel.
    """

    position: np.ndarray
    scale: np.ndarray
    typical_position: np.ndarray
    typical_scale: np.ndarray
    spike: bool


class Density:
    """For one thread. `work` is the cost of an evaluation, and setting `stop[0]` ends a call early."""

    def __init__(
        self, instance: Instance, dimension: int, work: float = 1.0, stop: np.ndarray | None = None
    ) -> None:
        self.instance, self.dimension, self.work = instance, dimension, work
        self._stop = np.zeros(1, np.int64) if stop is None else stop
        if isinstance(instance, PythonInstance):
            instance.stop = self._stop
        self._library = load_library("conjugo.numerics.kernels.lbfgs")
        self._table = np.zeros(at.TABLE_SIZE, np.int64)
        self._table[: at.EVALUATIONS] = instance.address, instance.context, self._stop.ctypes.data, dimension

    @property
    def evaluations(self) -> int:
        return int(self._table[at.EVALUATIONS])

    def check(self) -> None:
        """Raise what could not cross native code."""
        if isinstance(self.instance, PythonInstance) and (error := self.instance.error):
            self.instance.error = None
            raise error
        if self._stop[0]:
            raise StoppedError

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density at each row, which is -inf where it is not finite, and its gradient."""
        positions = np.ascontiguousarray(positions, dtype=float)
        values, gradients = np.empty(len(positions)), np.empty_like(positions)
        step = max(1, int(_WORK_BETWEEN_INTERRUPTS / self.work))
        for start in range(0, len(positions), step):
            parts = [array[start : start + step] for array in (positions, values, gradients)]
            self._library.call("evaluate", self._table, *parts, len(parts[0]))
            self.check()
        return np.where(np.isfinite(values), values, -np.inf), gradients

    def values(self, positions: np.ndarray) -> np.ndarray:
        return self.evaluate(positions)[0]

    def climb(
        self,
        start: np.ndarray,
        random: np.ndarray,
        *,
        scale: np.ndarray | None = None,
        iterations: int = 200,
        stall: float = 0.1,
        tolerance: float = 1e-9,
    ) -> Climb:
        """L-BFGS from a start with a finite density. `random` is the four words of a generator's state.

        `scale` is a first guess, and holds the coordinates where it is 0. The climb ends when 20 steps gain
        less than `stall`, or the next step promises less than `tolerance`.
        """
        size = self.dimension
        memory = min(2 * size, 60) if size <= LARGEST_DENSE else 10
        work = np.zeros((at.CLIMB_ROWS + 2 * memory) * size + memory)
        rows = work[: at.CLIMB_ROWS * size].reshape(-1, size)
        rows[[at.CLIMB_POSITION, at.BEST_POSITION]] = start
        rows[[at.CLIMB_SCALE, at.BEST_SCALE]] = 1.0 if scale is None else scale
        rise = self._library.call("climb", self._table, work, random, memory, iterations, stall, tolerance)
        self.check()
        position, scale, typical_position, typical_scale = rows[: at.CLIMB_GRADIENT].copy()
        return Climb(position, scale, typical_position, typical_scale, spike=rise > size + 10)
