"""One Gibbs chain: its state, and the table that tells native code how to sweep it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from conjugo.engines.discrete import Sweep, Update
from conjugo.engines.gibbs.kernels import layout as at
from conjugo.native import load_library
from conjugo.numerics.targets import Instance

_FIRST_JUMP = 0.3


class Function(Protocol):
    """`double f(const double* state, double* outputs, void* context)`."""

    @property
    def output_size(self) -> int: ...

    def instance(self) -> Instance: ...


@dataclass(frozen=True)
class Stage:
    """Redraws `blocks` independent runs of `length` elements, from `offset` in the state.

    A discrete stage has `updates` in place of a function. Their position is the state before `offset`.
    """

    kind: at.Kind
    offset: int
    blocks: int
    length: int = 1
    function: Function | None = None
    updates: Sequence[Update] = ()


class GibbsChain:
    """The first `recorded` elements of `state` make a draw. The first `tuning` sweeps tune slices' widths."""

    def __init__(
        self,
        stages: Sequence[Stage],
        state: np.ndarray,
        recorded: int,
        tuning: int,
        seed: np.random.SeedSequence,
    ) -> None:
        self.state, self.size = np.array(state, np.float64), recorded
        self._random = np.random.default_rng(seed).bit_generator.random_raw(4)
        self._library = load_library("conjugo.engines.gibbs.kernels.sweeps", "drive")
        self._callees = [self._callee(stage, tuning) for stage in stages]
        self._work = [np.full(_work_size(stage), _FIRST_JUMP) for stage in stages]
        table = [len(stages), recorded, 0, 0, tuning]
        for stage, callee, work in zip(stages, self._callees, self._work, strict=True):
            table += [stage.kind, *((callee.address, callee.context) if callee else (0, 0))]
            table += [work.ctypes.data, stage.offset, stage.blocks, stage.length, 0]
        self._table = np.array(table, np.int64)

    def _callee(self, stage: Stage, tuning: int) -> Instance | None:
        if stage.updates:
            return Sweep(stage.updates, self.state[stage.offset :][: stage.blocks * stage.length], tuning)
        return None if stage.function is None else stage.function.instance()

    @property
    def failures(self) -> np.ndarray:
        """For each stage, how often a block stayed put for want of finite numbers. It can be reset."""
        return self._table[at.RECORDS + at.FAILURES :: at.RECORD_SIZE]

    def advance(self, rows: np.ndarray, spacing: int, stop: np.ndarray) -> int:
        self._table[at.STOP] = stop.ctypes.data
        arguments = self._table, self.state, self._random, rows, len(rows), spacing
        return int(self._library.call("drive", *arguments))


def _work_size(stage: Stage) -> int:
    if stage.kind == at.SLICE:
        return stage.blocks * (at.ROW_COUNT + stage.length)
    return 0 if stage.function is None else stage.function.output_size
