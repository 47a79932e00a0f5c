"""Values inside a loop that wait for an assignment further down its body.

The first axis of each runs over lanes. When the loop ends, every read is matched with the write that it saw.
Those that then depend on themselves form a recurrence, and the others are computed in order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs import limits, moves
from conjugo.programs.ordering import postorder

if TYPE_CHECKING:
    from conjugo.programs.history import History

Data = Any  # numbers, an `Expr` that has variables, or a `Deferred`
# A source, with lanes of the reader and those that they read.
Link = tuple["Deferred", np.ndarray, np.ndarray]

clock = itertools.count(1)  # orders events as the interpreter meets them


class Deferred:
    def __init__(self, shape: ir.Shape) -> None:
        self.shape, self.size, self.created = shape, math.prod(shape), next(clock)
        self.count, self.lane_size = shape[0], math.prod(shape[1:])
        self.inputs: Sequence[Data] = ()
        self.value: Data = None
        self.awaits: History | None = None  # of the variable whose loop has yet to end

    @property
    def sources(self) -> list[Deferred]:
        return [one for one in self.inputs if isinstance(one, Deferred) and one.value is None]

    def links(self) -> Iterator[Link]:
        raise NotImplementedError

    def compute(self) -> Data:
        raise NotImplementedError


class Mapped(Deferred):
    """A function of each lane, which must work for any number of them."""

    def __init__(self, function: Callable[..., Expr], inputs: Sequence[Data], laned: Sequence[bool]) -> None:
        stand_ins = [ir.variable(None, one.shape) if isinstance(one, Deferred) else one for one in inputs]
        shape = function(*map(moves.as_expr, stand_ins)).shape
        limits.check_size(shape)
        super().__init__(shape)
        self.function, self.inputs, self.laned = function, inputs, laned

    def links(self) -> Iterator[Link]:
        lanes = np.arange(self.count)
        return ((source, lanes, lanes) for source in self.sources)

    def compute(self) -> Data:
        return mapped(self.function, self.inputs, self.laned)


class Gathered(Deferred):
    """Each element is at one of `positions` in the input that `which` names."""

    def fill(self, pieces: Sequence[Data], which: np.ndarray, positions: np.ndarray) -> Gathered:
        self.inputs, self.which, self.positions = _compacted(pieces, which, positions)
        self.awaits = None
        return self

    def links(self) -> Iterator[Link]:
        for number, piece in enumerate(self.inputs):
            if isinstance(piece, Deferred) and piece.value is None:
                own = np.flatnonzero(self.which == number)
                yield piece, own // self.lane_size, self.positions.reshape(-1)[own] // piece.lane_size

    def compute(self) -> Data:
        return gather(self.inputs, self.which, self.positions)


class Summed(Deferred):
    def __init__(self, source: Deferred, segments: np.ndarray, count: int) -> None:
        super().__init__((count,))
        self.inputs, self.segments = [source], segments

    def links(self) -> Iterator[Link]:
        return ((source, self.segments, np.arange(source.count)) for source in self.sources)

    def compute(self) -> Data:
        return segment_sum(self.inputs[0], self.segments, self.count)


def current(data: Data) -> Data:
    return data.value if isinstance(data, Deferred) and data.value is not None else data


def is_known(data: Data) -> bool:
    return isinstance(data, np.ndarray | np.floating)


def mapped(function: Callable[..., Expr], inputs: Sequence[Data], laned: Sequence[bool]) -> Data:
    """A function of expressions, applied now if it can be, and computed if it reads no parameter."""
    inputs = [current(one) for one in inputs]
    if any(isinstance(one, Deferred) for one in inputs):
        return Mapped(function, inputs, laned)
    result = function(*map(moves.as_expr, inputs))
    given = {one for one in inputs if isinstance(one, Expr)}
    steps = ir.walk([result], stop=given.__contains__)
    limits.check_size([max(step.size for step in steps)])
    if result.variables:
        return result
    if ir.operations([result], once=True) > limits.MOST_OPERATIONS:
        raise ConjugoError(f"This takes more than {limits.MOST_OPERATIONS:,} operations, which is the limit.")
    return np.asarray(result.value, order="C")


def _compacted(
    pieces: Sequence[Data], which: np.ndarray, positions: np.ndarray
) -> tuple[list[Data], np.ndarray, np.ndarray]:
    """Without the pieces that are not used, and with a copy of the known numbers in one piece."""
    kept: list[Data] = []
    renumbered, known = np.full(positions.shape, -1), np.zeros(positions.shape)
    for number in np.flatnonzero(np.bincount(which.reshape(-1), minlength=1)).tolist():
        piece, chosen = current(pieces[number]), which == number
        if is_known(piece):
            known[chosen] = moves.take(piece, positions[chosen])
        else:
            renumbered[chosen] = len(kept)
            kept.append(piece)
    numeric = renumbered < 0
    if numeric.any() or not kept:
        positions = np.array(positions)
        positions[numeric], renumbered[numeric] = np.arange(numeric.sum()), len(kept)
        kept.append(known[numeric])
    return kept, renumbered, positions


def gather(pieces: Sequence[Data], which: np.ndarray, positions: np.ndarray) -> Data:
    """Each element from its row-major position in one of several pieces."""
    pieces, which, positions = _compacted(pieces, np.asarray(which), np.asarray(positions))
    if any(isinstance(piece, Deferred) for piece in pieces):
        return Gathered(positions.shape).fill(pieces, which, positions)
    return _folded(moves.assemble(pieces, which, positions))


def take(data: Data, positions: np.ndarray) -> Data:
    data = current(data)
    if not isinstance(data, Deferred):
        return _folded(moves.take(data, np.asarray(positions)))
    return gather([data], np.zeros(positions.shape, np.intp), positions)


def _folded(data: Data) -> Data:
    return np.asarray(data.value, order="C") if isinstance(data, Expr) and not data.variables else data


def take_lanes(data: Data, lanes: np.ndarray) -> Data:
    shape = data.shape[1:]
    limits.check_size((len(lanes), *shape))
    return take(data, lanes.reshape(-1, *[1] * len(shape)) * math.prod(shape) + moves.positions_in(shape))


def segment_sum(data: Data, segments: np.ndarray, count: int) -> Data:
    data = current(data)
    if isinstance(data, Deferred):
        return Summed(data, segments, count)
    return moves.segment_sum(data, segments, count)


def beneath(data: Data) -> list[Deferred]:
    """The values that have yet to be computed for this one, itself last."""
    if not isinstance(current(data), Deferred):
        return []
    return postorder([data], lambda node: node.sources)


def depends_on_parameters(data: Data) -> bool:
    """For a value that waits, whether it may."""
    return isinstance(current(data), Expr) or any(
        node.awaits.unknown if node.awaits else any(isinstance(current(one), Expr) for one in node.inputs)
        for node in beneath(data)
    )
