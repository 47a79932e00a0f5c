"""One chain's updates of its whole-number unknowns, as a function that native code can call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from conjugo.engines.discrete.kernels import layout as at
from conjugo.native import load_library
from conjugo.numerics.targets import Instance

TUNING_SWEEPS = 250  # fewer than the shortest default warm-up
_FIRST_JUMP = 100.0


class Conditionals(Protocol):
    """`double f(const double* position, double* densities, void* context)`, which reads `held` in place."""

    def instance(self, held: np.ndarray) -> Instance: ...


@dataclass(frozen=True)
class Update:
    """How to redraw one variable: `blocks` independent runs of `length` elements, from `offset` in the state.

    `conditionals` writes the log density of each block, up to a constant, and is only ever evaluated with
    values from `low` to `high`. These are all tried if `enumerated`; otherwise a slice sampler moves among
    them. Elements in runs of `group` keep their total, and are moved by slices in pairs.
    """

    conditionals: Conditionals
    offset: int
    blocks: int
    length: int
    low: float
    high: float
    enumerated: bool
    group: int = 1


class Sweep:
    """A `Between` that applies each update in turn to `state`. The first calls tune the slices' widths."""

    def __init__(self, updates: Sequence[Update], state: np.ndarray, tuning: int = TUNING_SWEEPS) -> None:
        self.state = state
        self._library = load_library("conjugo.engines.discrete.kernels.updates")
        self._instances = [update.conditionals.instance(state) for update in updates]
        self._work = [np.full(at.ROWS + u.blocks * (at.ROW_COUNT + u.length), _FIRST_JUMP) for u in updates]
        table = [len(updates), state.ctypes.data, 0, tuning]
        for update, instance, work in zip(updates, self._instances, self._work, strict=True):
            work[[at.LOW, at.HIGH]] = update.low, update.high
            method = at.ENUMERATE if update.enumerated and update.group == 1 else at.SLICE
            table += [instance.address, instance.context, work.ctypes.data]
            table += [update.offset, update.blocks, update.length, update.group, method]
        self._table = np.array(table, np.int64)
        self.address, self.context = self._library.address("sweep"), int(self._table.ctypes.data)

    def __call__(self, position: np.ndarray, random: np.ndarray) -> None:
        """Sweep once from Python. `random` is the four words of a generator's state."""
        self._library.call("sweep", position, random, self._table)
