"""One fused vector loop: streams computed lane by lane, and the sums, scatters and stores they feed."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import reduce
from typing import Any

import numpy as np

from conjugo import native
from conjugo.codegen.builder import Value
from conjugo.codegen.frame import Frame
from conjugo.codegen.operations import as_double, as_position, emit_operation, is_costly
from conjugo.codegen.schedule import Loop
from conjugo.ir import Expr

_INLINE_FROM = 200  # in a shorter loop, a call costs less than the time to compile an inline function
_RUNS_FROM, _REGULAR_SHARE = 400, 0.5  # elements and blocks, from which a test for runs repays its branches
_UNROLLED_COLUMNS = 8
_CHAINS = 4  # columns in one turn of a loop, each with a running sum, as a multiply-add takes four cycles
# A matrix that outgrows the cache is fetched this many elements ahead, so that reading overlaps arithmetic.
_PREFETCH_FROM, _PREFETCH_AHEAD = 1 << 17, {"row_dot": 1024, "column_dot": 2048}


def _common_step(index: Expr, width: int) -> tuple[int, np.ndarray] | None:
    """0 or 1, if most blocks of fixed positions rise by that, as in a broadcast or in sorted groups.

    With it comes each block's first position, or -1 for a block that does not.
    """
    if index.op != "constant" or index.size < _RUNS_FROM:
        return None
    blocks = index.value[: index.size // width * width].reshape(-1, width)
    rises = np.diff(blocks)
    for step in (0, 1):
        if (regular := (rises == step).all(1)).mean() >= _REGULAR_SHARE:
            return step, np.append(np.where(regular, blocks[:, 0], -1), -1)
    return None


class LoopEmitter:
    def __init__(self, frame: Frame, loop: Loop) -> None:
        self.frame, self.builder, self.memory, self.loop = frame, frame.builder, frame.memory, loop
        self.inline = loop.length >= _INLINE_FROM
        self.width = native.vector_width()
        if self.inline and any(is_costly(value.op) for value in loop.streams):
            self.width *= 2  # two registers a value, so that long chains of dependent instructions overlap
        self._before = self.builder.mark()
        self._hoisted: dict[Any, Value] = {}
        self._lanes: dict[Expr, Value] = {}
        self._steps: dict[Expr, tuple[int, np.ndarray] | None] = {}
        self._positions: dict[tuple[Expr, int], list[Value]] = {}

    def emit(self) -> None:
        length, repeats = self.memory.size(self.loop.length), self.loop.length > self.width
        with self.builder.loop(length, self.width) if repeats else nullcontext(length.like(0)) as self.start:
            self.inside = self.builder.lanes(self.width) < (length - self.start).splat(self.width)
            for value in self.loop.streams:
                self._lanes[value] = self._compute(value)
            for value in dict.fromkeys(self.loop.kept):
                self._write(value, value)
            finishers = [_SINKS[sink.op](self, sink) for sink in self.loop.sinks]
        for finish in filter(None, finishers):
            finish()

    def _once(self, key: Any, make: Callable[[], Value]) -> Value:
        """A value computed before the loop."""
        if key not in self._hoisted:
            with self.builder.at(self._before):
                self._hoisted[key] = make()
        return self._hoisted[key]

    def _buffer(self, value: Expr) -> Value:
        return self._once(("buffer", value), lambda: self.frame.buffer(value))

    def _read(self, value: Expr) -> Value:
        if not value.shape:
            return self._once(value, lambda: self.frame.scalar(value).splat(self.width))
        if value not in self._lanes:
            self._lanes[value] = self._buffer(value).offset(self.start).load("double", self.width)
        return self._lanes[value]

    def _masked(self, value: Expr) -> Value:
        """The value, with zeros in the lanes past the end."""
        return self.inside.select(as_double(self._read(value)), 0.0)

    def _write(self, target: Expr, value: Expr) -> None:
        self._buffer(target).offset(self.start).store(as_double(self._read(value)))

    def _lane_positions(self, index: Expr, size: int) -> list[Value]:
        key = (index, 0 if index.op == "constant" else size)
        if key not in self._positions:
            if index.op == "constant":
                found = self._fixed_positions(index)
            else:
                clamped = as_position(self._read(index), self.memory.size(size))
                found = [clamped.lane(lane) for lane in range(self.width)]
            self._positions[key] = found
        return self._positions[key]

    def _fixed_positions(self, index: Expr) -> list[Value]:
        here = self._once(("index", index), lambda: self.memory.array(index.value, np.int32)).offset(
            self.start, "i32"
        )
        return [here.offset(lane, "i32").load("i32") for lane in range(self.width)]

    def _runs(self, index: Expr) -> tuple[int, Value] | None:
        """The step that most blocks of lanes have between positions, and this block's first, or -1."""
        if index not in self._steps:
            self._steps[index] = _common_step(index, self.width)
        if (found := self._steps[index]) is None:
            return None
        table = self._once(("runs", index), lambda: self.memory.array(found[1], np.int32))
        return found[0], table.offset(self.start >> int(math.log2(self.width)), "i32").load("i32")

    def _take(self, value: Expr) -> Value:
        source, index, builder = self._buffer(value.args[0]), value.args[1], self.builder
        if (runs := self._runs(index)) is None:
            return builder.pack(
                [source.offset(at).load() for at in self._lane_positions(index, value.args[0].size)]
            )
        (step, first), lanes = runs, builder.variable(builder.literal(0, "double", self.width))
        with builder.when(first >= 0):
            place = source.offset(first)
            lanes.store(place.load("double", self.width) if step else place.load().splat(self.width))
        with builder.when(first < 0):
            lanes.store(builder.pack([source.offset(at).load() for at in self._fixed_positions(index)]))
        return lanes.load("double", self.width)

    def _compute(self, value: Expr) -> Value:
        if value.op == "take":
            return self._take(value)
        if value.op == "window":
            first = self._buffer(value.args[0]).offset(self.memory.size(value.attr))
            return first.offset(self.start).load("double", self.width)
        if value.op == "row_dot":
            return self._row_dot(value)
        return emit_operation(value.op, [self._read(arg) for arg in value.args], inline=self.inline)

    def _each_column(self, product: Expr) -> Iterator[Value | int]:
        count = min(product.attr[0])
        if count <= _UNROLLED_COLUMNS:
            yield from range(count)
            return
        whole = self.memory.size(count - count % _CHAINS)
        with self.builder.loop(whole, _CHAINS) as first:
            yield from (first + step for step in range(_CHAINS))
        yield from (whole + step for step in range(count % _CHAINS))

    def _columns(self, product: Expr) -> Iterator[tuple[Value | int, Value]]:
        """Each column's number, and its lanes in the current block of rows."""
        matrix, (shape, wide) = product.args[1], product.attr
        values = matrix.value.reshape(shape)
        storage = self._once(
            (matrix, wide), lambda: self.memory.blocked_matrix(values.T if wide else values, self.width)
        )
        block = storage.offset(self.start * self.memory.size(min(shape)))
        for column in self._each_column(product):
            place = block.offset(column * self.width)
            if values.size >= _PREFETCH_FROM:
                self._prefetch(place.offset(_PREFETCH_AHEAD[product.op]))
            yield column, place.load("double", self.width)

    def _prefetch(self, place: Value) -> None:
        """A hint, which may point past the end, for reading into every level of the cache."""
        options = [self.builder.literal(option, "i32") for option in (0, 3, 1)]
        for line in range(0, self.width, 8):
            self.builder.call("llvm.prefetch.p0", [place.offset(line), *options], "void")

    def _row_dot(self, product: Expr) -> Value:
        coefficients, zero = self._buffer(product.args[0]), self.builder.literal(0, "double", self.width)
        chains = _CHAINS if min(product.attr[0]) > _UNROLLED_COLUMNS else 1
        sums = [self.builder.variable(zero) for _ in range(chains)]
        for (column, lanes), running in zip(self._columns(product), itertools.cycle(sums), strict=False):
            coefficient = coefficients.offset(column).load().splat(self.width)
            running.store(lanes.multiply_add(coefficient, running.load("double", self.width)))
        return reduce(operator.add, (running.load("double", self.width) for running in sums))

    def _accumulator(self, key: Any) -> Value:
        return self._once(key, lambda: self.builder.variable(self.builder.literal(0, "double", self.width)))

    def _column_dot(self, sink: Expr) -> Callable[[], None]:
        weights, width = self._masked(sink.args[0]), self.width
        room = sink.size * width

        def slot(column: Value | int) -> Value:
            if isinstance(column, int):
                return self._accumulator((sink, column))
            partial = self._once(
                ("partial", sink), lambda: self.frame.zeroed(self.memory.scratch(room), room)
            )
            return partial.offset(column * width)

        for column, lanes in self._columns(sink):
            running = slot(column)
            running.store(lanes.multiply_add(weights, running.load("double", width)))

        def finish() -> None:
            result = self.frame.buffer(sink)
            for column in self._each_column(sink):
                result.offset(column).store(slot(column).load("double", width).total())
            self.frame.filled(sink)

        return finish

    def _sum(self, sink: Expr) -> Callable[[], None]:
        running = self._accumulator(("sum", sink))
        running.store(running.load("double", self.width) + self._masked(sink.args[0]))
        return lambda: self.frame.define(sink, running.load("double", self.width).total())

    def _scatter_add(self, sink: Expr) -> None:
        target = self._once(("zeroed", sink), lambda: self.frame.zeroed(self.frame.buffer(sink), sink.size))
        values, index = self._masked(sink.args[0]), sink.args[1]

        def add_lanes(positions: list[Value]) -> None:
            for lane, position in enumerate(positions):
                place = target.offset(position)
                place.store(place.load() + values.lane(lane))

        if (runs := self._runs(index)) is None:
            return add_lanes(self._lane_positions(index, sink.size))
        step, first = runs
        with self.builder.when(first >= 0):
            place, added = target.offset(first), values if step else values.total()
            place.store(place.load("double", added.width) + added)
        with self.builder.when(first < 0):
            return add_lanes(self._fixed_positions(index))

    def _store(self, sink: Expr) -> None:
        self._write(sink, sink.args[0])


# A sink may return what is left to do after the loop.
_SINKS: dict[str, Callable[[LoopEmitter, Expr], Callable[[], None] | None]] = {
    "sum": LoopEmitter._sum,
    "scatter_add": LoopEmitter._scatter_add,
    "column_dot": LoopEmitter._column_dot,
    "store": LoopEmitter._store,
}
