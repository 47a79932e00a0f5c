"""A scan as a native loop. Scalar carries stay in registers, and arrays reuse one buffer at every step."""

from collections.abc import Callable, Sequence

from conjugo.codegen.builder import Value
from conjugo.codegen.frame import Frame
from conjugo.codegen.operations import as_double
from conjugo.ir import Expr


def _enter(inner: Frame, symbol: Expr, place: Value) -> None:
    if symbol.shape:
        inner.place(symbol, place)
    else:
        inner.define(symbol, place.load())


def _assign(frame: Frame, place: Value, value: Expr) -> None:
    if value.shape:
        frame.write(place, [value])
    else:
        place.store(as_double(frame.scalar(value)))  # no pointer arithmetic, so a slot becomes a register


def emit_scan(
    frame: Frame, loop: Expr, wanted: Sequence[Expr], emit_graph: Callable[[Frame, Sequence[Expr]], None]
) -> None:
    """Run a flat `scan` node and fill in the `scan_output` nodes that are `wanted`."""
    builder, memory, step = frame.builder, frame.memory, loop.attr
    firsts, sequences, captured = step.split(loop.args)
    inner = Frame(builder, memory)
    for symbol, value in zip(step.captured, captured, strict=True):
        if symbol.shape:
            inner.place(symbol, frame.buffer(value))
        else:
            inner.define(symbol, frame.scalar(value))
    slots = [
        memory.scratch(c.size) if c.shape else builder.variable(builder.literal(0)) for c in step.carries
    ]
    for slot, first in zip(slots, firsts, strict=True):
        _assign(frame, slot, first)
    sources = [frame.buffer(sequence) for sequence in sequences]
    stacked = {part: frame.buffer(part) for part in wanted if part.attr >= len(slots)}
    length = memory.size(step.length)
    with builder.loop(length) as count:
        row = length - 1 - count if step.reverse else count
        for symbol, slot in zip(step.carries, slots, strict=True):
            _enter(inner, symbol, slot)
        for symbol, source in zip(step.items, sources, strict=True):
            _enter(inner, symbol, source.offset(row * memory.size(symbol.size)))
        emit_graph(inner, [*step.following, *(step.results[part.attr] for part in stacked)])
        for part, target in stacked.items():
            value = step.results[part.attr]
            _assign(inner, target.offset(row * memory.size(value.size)), value)
        for slot, value in zip(slots, step.following, strict=True):
            _assign(inner, slot, value)
    for part in wanted:
        if part in stacked:
            frame.filled(part)
        else:
            _enter(frame, part, slots[part.attr])
