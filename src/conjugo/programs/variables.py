"""Variables. Each element records where its value is, so an assignment costs only what it writes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.programs import deferred, limits, moves
from conjugo.programs.deferred import Data
from conjugo.programs.history import Access, History, Sources, Write
from conjugo.programs.recurrences import settle
from conjugo.programs.types import Type
from conjugo.programs.values import Lanes, Uneven, Value, an, each_element, size_text


class Selection(NamedTuple):
    """Elements of a variable, by their offsets in one lane's part of it.

    A ragged selection has `lengths`, and `lanes` of its own, one for each place along its first axis.
    """

    offsets: np.ndarray
    type: Type
    lanes: Lanes
    laned: bool = False
    lengths: np.ndarray | None = None


class _Elements:
    """Numbers, which start as NaN, and positions in the pieces that are not numbers."""

    def __init__(self, size: int) -> None:
        self.numbers = np.full(size, math.nan)
        self.pieces: list[Data] = [self.numbers]
        self._which = self._positions = np.zeros(0, np.intp)

    def put(self, addresses: np.ndarray, data: Data, positions: np.ndarray) -> None:
        data = deferred.current(data)
        if deferred.is_known(data):
            self.numbers[addresses] = moves.take(data, positions)
            if len(self.pieces) > 1:
                self._which[addresses], self._positions[addresses] = 0, addresses
            return
        if len(self.pieces) == 1:
            self._which, self._positions = np.zeros(len(self.numbers), np.intp), np.arange(len(self.numbers))
        self._which[addresses], self._positions[addresses] = len(self.pieces), positions
        self.pieces.append(data)

    def sources(self, addresses: np.ndarray) -> Sources:
        if len(self.pieces) == 1:
            return self.pieces, np.zeros(addresses.shape, np.intp), addresses
        return self.pieces, self._which[addresses], self._positions[addresses]

    def get(self, addresses: np.ndarray) -> Data:
        return self.numbers[addresses] if len(self.pieces) == 1 else deferred.gather(*self.sources(addresses))


class Variable:
    """It has a copy in each of the `lanes` where it was declared.

    While a loop that assigns to it runs, it has a `history`; if the loop only adds to it, `increments`.
    """

    def __init__(self, name: str, kind: Type, lanes: Lanes) -> None:
        self.name, self.type, self.lanes = name, kind, lanes
        self.fixed: str | None = None  # what it is, if it cannot be assigned to
        self.history: History | None = None
        self.increments: list[Write] | None = None
        self.is_sized = False
        self._whole: Value | None = None
        self._stored: _Elements | None = None

    @classmethod
    def holding(cls, name: str, value: Value, lanes: Lanes) -> Variable:
        variable = cls(name, value.type, lanes)
        variable.size_like(value)
        variable.replace(value)
        return variable

    def resize(self, shape: ir.Shape, lengths: np.ndarray | None = None) -> None:
        """With `lengths`, the first axis differs between lanes, and its entry in `shape` is not read."""
        self.shape, self.lengths, self.is_sized = shape, lengths, True
        if lengths is None:
            limits.check_size((self.lanes.count, *shape))
            self.size = self.lanes.count * math.prod(shape)
        else:
            limits.check_size((lengths.sum(), *shape[1:]))
            self.size = int(lengths.sum()) * math.prod(shape[1:])

    def size_like(self, value: Value) -> None:
        self.resize(value.shape if value.lengths is None else value.data.shape, value.lengths)

    @property
    def unknown(self) -> bool:
        """Whether any part may depend on parameters."""
        if self.history is not None:
            return self.history.unknown
        pieces = [self._whole.data] if self._whole else self._stored.pieces if self._stored else []
        return any(map(deferred.depends_on_parameters, pieces))

    @property
    def _elements(self) -> _Elements:
        if self._stored is None:
            self._stored = _Elements(self.size)
            if self._whole is not None and self.size:
                addresses = np.arange(self.size)
                self._stored.put(addresses, self._whole.data, addresses % self._whole.data.size)
        return self._stored

    def sources(self, addresses: np.ndarray) -> Sources:
        return self._elements.sources(addresses)

    def _addresses(self, selection: Selection) -> np.ndarray:
        """With a first axis of lanes, inside any loop."""
        offsets, lanes = selection.offsets, selection.lanes
        if not lanes.loops:
            return offsets
        rows, shape = lanes.numbers_in(self.lanes), offsets.shape[selection.laned :]
        limits.check_size((lanes.count, *shape))
        if self.lengths is None:
            starts = rows * math.prod(self.shape)
        else:
            starts = (np.cumsum(self.lengths) - self.lengths)[rows] * math.prod(self.shape[1:])
        return starts.reshape(-1, *[1] * len(shape)) + offsets

    def as_it_stands(self, lanes: Lanes) -> Value | None:
        """The whole value, if it needs no gathering."""
        if self._whole is None or self.history is not None:
            return None
        return self._whole if not self._whole.laned or lanes.within(self.lanes) is None else None

    def read(self, selection: Selection) -> Value:
        whole, laned = self._whole, selection.laned
        if self.history is None and whole is not None and not whole.laned:
            data = deferred.take(whole.data, selection.offsets)
        elif self.history is None and not self.lanes.loops:
            data = self._read_at(selection.offsets, selection.lanes)
        else:
            data, laned = self._read_at(self._addresses(selection), selection.lanes), True
        if selection.lengths is not None and not laned:
            raise Uneven(selection.lengths)
        return Value(data, selection.type, laned, selection.lengths)

    def _read_at(self, addresses: np.ndarray, lanes: Lanes) -> Data:
        if self.history is not None:
            return self.history.read(addresses, lanes)
        if self._whole is not None and self._whole.laned:
            return deferred.take(self._whole.data, addresses)
        return self._elements.get(addresses)

    def remember(self, value: Value, lanes: Lanes) -> None:
        """Keep what was read of the whole, until the next assignment."""
        if self.history is None and (not value.laned or lanes.within(self.lanes) is None):
            self._whole = value

    def _check_type(self, kind: Type, value: Value) -> None:
        if not kind.accepts(value.type):
            raise ConjugoError(f"The left side is {an(kind)}, but the right side is {an(value.type)}.")

    @staticmethod
    def _check_shape(shape: ir.Shape, value: Value) -> None:
        if value.shape != shape and (0 not in shape or 0 not in value.shape):
            raise ConjugoError(
                f"The left side has size {size_text(shape)}, but the right side has {size_text(value.shape)}."
            )

    def replace(self, value: Value) -> None:
        """Assign to the whole, in all its lanes."""
        self._check_type(self.type, value)
        if self.lengths is None:
            self._check_shape(self.shape, value)
        else:
            self._check_shape(self.shape[1:], each_element(value, self.lengths, rank=-1))
        if self.size:
            self._whole, self._stored = value.typed(self.type), None

    def check(self, selection: Selection, value: Value) -> Value:
        """The value, with the lanes of a selection that it must fit."""
        self._check_type(selection.type, value)
        if selection.lengths is not None:
            value = each_element(value, selection.lengths, rank=-1)
        self._check_shape(selection.offsets.shape[selection.laned :], value)
        return value

    def _checked_write(self, selection: Selection, value: Value) -> Write | None:
        value, addresses = self.check(selection, value), self._addresses(selection)
        if not addresses.size:
            return None
        positions = moves.positions_in(value.data.shape)
        if positions.shape != addresses.shape:
            positions = np.broadcast_to(positions, addresses.shape)
        return Write(Access(addresses, selection.lanes, next(deferred.clock)), value.data, positions)

    def write(self, selection: Selection, value: Value) -> None:
        write = self._checked_write(selection, value)
        if write is not None:
            self._record(write)

    def _record(self, write: Write) -> None:
        if self.history is not None:
            self.history.writes.append(write)
        else:
            self._elements.put(write.access.addresses, write.data, write.positions)
            self._whole = None

    def add(self, selection: Selection, value: Value) -> None:
        write = self._checked_write(selection, value)
        if write is not None and self.increments is not None:
            self.increments.append(write)

    def close_history(self) -> None:
        """Its reads must have been matched, and those of the loop's other variables too."""
        assert self.history is not None
        for addresses, data, positions in self.history.last_writes():
            self._elements.put(addresses, settle(data), positions)
            self._whole = None
        self.history = None

    def close_increments(self, outer: Lanes) -> None:
        """Add each element's total, once in each of the lanes that the loop ran in."""
        increments, self.increments = self.increments, None
        if not increments:
            return
        keys = [self._keys(write.access, outer) for write in increments]
        distinct, segments = np.unique(np.concatenate(keys), return_inverse=True)
        rows, addresses = np.divmod(distinct, self.size)
        lanes = Lanes(outer, rows)
        terms = [self._read_at(addresses, lanes)]
        parts = np.split(segments, np.cumsum([len(key) for key in keys])[:-1])
        for write, part in zip(increments, parts, strict=True):
            elements = deferred.take(settle(write.data), write.positions.reshape(-1))
            terms.append(deferred.segment_sum(elements, part, len(distinct)))
        known = sum((term for term in terms if deferred.is_known(term)), np.zeros(len(distinct)))
        terms = [term for term in terms if not deferred.is_known(term)]
        terms += [known] if known.any() or not terms else []
        total = deferred.mapped(lambda *parts: ir.add_all(parts), terms, [True] * len(terms))
        self._record(Write(Access(addresses, lanes, next(deferred.clock)), total, np.arange(len(distinct))))

    def _keys(self, access: Access, outer: Lanes) -> np.ndarray:
        rows = access.lanes.numbers_in(outer)
        return (rows[:, None] * self.size + access.addresses.reshape(len(rows), -1)).reshape(-1)
