"""Values over lanes. A lane is one iteration of the loops around a statement, and all of them run at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.ir.scan import scan
from conjugo.programs import deferred, limits
from conjugo.programs.deferred import Data, Deferred
from conjugo.programs.recurrences import settle
from conjugo.programs.types import INT, REAL, Type


class Uneven(Exception):
    """Sizes differ between lanes. The statement is run again for each set of lanes with the same `key`."""

    def __init__(self, key: np.ndarray) -> None:
        self.key = key


class Carried(Exception):
    """An index, size or condition needs data from earlier iterations, of the outermost of these loops."""

    def __init__(self, nodes: Sequence[Deferred]) -> None:
        histories = [node.awaits for node in nodes if node.awaits]
        self.loop = min((history.loop for history in histories), key=lambda lanes: len(lanes.loops))
        self.names = {history.name for history in histories if history.loop is self.loop}


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """If it is `laned`, the data's first axis runs over the lanes. Otherwise all lanes share it.

    A ragged value has `lengths`, those of its first axis in each lane, and the data has these end to end.
    """

    data: Data
    type: Type
    laned: bool = False
    lengths: np.ndarray | None = None

    @property
    def shape(self) -> ir.Shape:
        if self.lengths is not None:
            raise Uneven(self.lengths)
        return tuple(self.data.shape[self.laned :])

    def typed(self, kind: Type) -> Value:
        return Value(self.data, kind, self.laned, self.lengths)

    def known(self) -> Any:
        """The numbers, or None if they depend on parameters."""
        if deferred.is_known(self.data):
            return self.data
        data = settle(self.data)
        if isinstance(data, Deferred) and not deferred.depends_on_parameters(data):
            raise Carried(deferred.beneath(data))
        return data if deferred.is_known(data) else None

    def whole(self, role: str) -> np.ndarray:
        """The numbers, which must be whole and known before sampling."""
        if not self.type.integer:
            raise ConjugoError(f"{role} must be an int, but is {an(self.type)}.")
        numbers = self.known()
        if numbers is None:
            raise ConjugoError(f"{role} depends on parameters or on random draws, which is not supported.")
        if not (np.abs(numbers) < 2.0**53).all():
            raise ConjugoError(f"{role} has not been given a value, or has overflowed.")
        return np.asarray(numbers).astype(np.intp)

    def count(self, role: str = "A size") -> int:
        """A number of at least 0 that all lanes share."""
        if self.type.rank:
            raise ConjugoError(f"{role} must be an int, but is {an(self.type)}.")
        numbers = self.whole(role)
        if numbers.min() < 0:
            raise ConjugoError(f"{role} must be at least 0, but is {numbers.min()}.")
        if numbers.min() < numbers.max():
            raise Uneven(numbers)
        limits.check_size([numbers.max()])
        return int(numbers.max())

    def at_lanes(self, lanes: np.ndarray | None) -> Value:
        if lanes is None or not self.laned:
            return self
        return Value(deferred.take_lanes(self.data, lanes), self.type, True)


def an(kind: Type) -> str:
    return f"an {kind}" if str(kind)[0] in "ai" else f"a {kind}"


def number(value: float, kind: Type = REAL) -> Value:
    return Value(np.float64(value), kind)


class Lanes:
    """Lanes that each stand in one of a `parent`'s: a loop's iterations, or those where a condition holds.

    A condition that depends on parameters keeps every lane, and is their `guard`.
    """

    def __init__(
        self,
        parent: Lanes | None = None,
        rows: np.ndarray | None = None,
        *,
        guard: Value | None = None,
        loop: bool = False,
    ) -> None:
        self.parent, self.rows, self.guard, self.created = parent, rows, guard, next(deferred.clock)
        self.count: int = len(rows) if rows is not None else parent.count if parent else 1
        self.loops: tuple[Lanes, ...] = (*(parent.loops if parent else ()), *([self] if loop else []))

    def within(self, ancestor: Lanes) -> np.ndarray | None:
        """Each lane's number among the ancestor's, or None if they are the same lanes."""
        lanes, rows = self, None
        while lanes is not ancestor and lanes.parent is not None:
            if lanes.rows is not None:
                rows = lanes.rows if rows is None else lanes.rows[rows]
            lanes = lanes.parent
        return rows

    def numbers_in(self, ancestor: Lanes) -> np.ndarray:
        rows = self.within(ancestor)
        return np.arange(self.count) if rows is None else rows

    def where(self, chosen: np.ndarray) -> Lanes:
        return self if chosen.all() else Lanes(self, np.flatnonzero(chosen))

    def guard_since(self, ancestor: Lanes | None) -> Value | None:
        """Where all the conditions on parameters hold that lie between the two."""
        lanes: Lanes | None = self
        found = None
        while lanes is not ancestor and lanes is not None:
            if lanes.guard is not None:
                guard = lanes.guard.at_lanes(self.within(lanes))
                found = guard if found is None else elementwise(ir.logical_and, INT, found, guard)
            lanes = lanes.parent
        return found


def apply(function: Callable[..., Expr], kind: Type, *values: Value) -> Value:
    """A function of expressions. Some may have a first axis of lanes, so it counts axes from the end."""
    for value in values:
        if value.lengths is not None:
            raise Uneven(value.lengths)
    laned = [value.laned for value in values]
    return Value(deferred.mapped(function, [value.data for value in values], laned), kind, any(laned))


def apply_together(function: Callable[..., Expr], kind: Type, *values: Value) -> Value:
    """The same, where either all the arguments have the axis of lanes or none has."""

    def stretched(*arguments: Expr) -> Expr:
        pairs = list(zip(arguments, values, strict=True))
        lanes = next((one.shape[:1] for one, value in pairs if value.laned), ())
        return function(*(ir.broadcast_to(one, lanes + value.shape) for one, value in pairs))

    return apply(stretched, kind, *values)


def apply_to_each(function: Callable[..., Expr], kind: Type, *values: Value) -> Value:
    """The same, for a function that takes one lane at a time."""
    laned = [at for at, value in enumerate(values) if value.laned]

    def looped(*arguments: Expr) -> Expr:
        def step(_: None, own: tuple[Expr, ...]) -> tuple[None, Expr]:
            given = dict(enumerate(arguments)) | dict(zip(laned, own, strict=True))
            return None, function(*given.values())

        return scan(step, None, tuple(arguments[at] for at in laned))[1]

    return apply(looped if laned else function, kind, *values)


def ragged_lengths(values: Sequence[Value]) -> np.ndarray | None:
    return next((value.lengths for value in values if value.lengths is not None), None)


def each_element(value: Value, lengths: np.ndarray, rank: int = 0) -> Value:
    """A ragged value with a lane for each element. Any other must have `rank` axes, and is repeated."""
    if value.lengths is None and value.type.rank == rank:
        return value.at_lanes(np.repeat(np.arange(len(lengths)), lengths))
    if value.lengths is None:
        raise Uneven(lengths)
    if not np.array_equal(value.lengths, lengths):
        lane = (value.lengths != lengths).argmax()
        raise ConjugoError(f"The sizes must match, but are {lengths[lane]} and {value.lengths[lane]}.")
    return Value(value.data, value.type.indexed([False]), True)


def lane_totals(elements: Value, lengths: np.ndarray) -> Value:
    """The sum in each lane, of scalars that have a lane for each element."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return Value(deferred.segment_sum(elements.data, owners, len(lengths)), elements.type, True)


def common_shape(shapes: Sequence[ir.Shape]) -> ir.Shape:
    """That of the values which are not scalars."""
    distinct = list(dict.fromkeys(shape for shape in shapes if shape))
    if len(distinct) > 1:
        raise ConjugoError(
            f"The sizes must match, but are {size_text(distinct[0])} and {size_text(distinct[1])}."
        )
    return distinct[0] if distinct else ()


def size_text(shape: ir.Shape) -> str:
    return " by ".join(map(str, shape)) or "a single number"


def elementwise(function: Callable[..., Expr], kind: Type, *values: Value) -> Value:
    """A function of each element, of values that have one shape or are scalars."""
    lengths = ragged_lengths(values)
    if lengths is not None:
        elements = [each_element(value, lengths) for value in values]
        return Value(elementwise(function, kind, *elements).data, kind, True, lengths)
    shapes = [value.shape for value in values]
    shape = common_shape(shapes)
    short = [bool(shape) and value.laned and not own for value, own in zip(values, shapes, strict=True)]
    if any(short):
        key = (..., *[None] * len(shape))

        def aligned(*arguments: Expr) -> Expr:
            return function(*(one[key] if flag else one for one, flag in zip(arguments, short, strict=True)))

        return apply(aligned, kind, *values)
    if isinstance(function, ir.Elementwise) and all(deferred.is_known(value.data) for value in values):
        result = function.function(*(value.data for value in values))
        return Value(np.asarray(result), kind, any(value.laned for value in values))
    return apply(function, kind, *values)


def _where(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    """What both branches of a condition replace is left out."""
    if otherwise.op == "where" and condition is ir.logical_not(otherwise.args[0]):
        return ir.where(otherwise.args[0], otherwise.args[1], chosen)
    return ir.where(condition, chosen, otherwise)


def select(condition: Value, chosen: Value, otherwise: Value) -> Value:
    kind = chosen.type if otherwise.type.integer else chosen.type.real
    return elementwise(_where, kind, condition, chosen, otherwise)
