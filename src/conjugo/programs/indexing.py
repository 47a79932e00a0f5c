"""From indices to elements. Those that are data are checked here, and the others pick from a whole axis."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs import limits, moves
from conjugo.programs.types import INT, Type
from conjugo.programs.values import Lanes, Uneven, Value, an, apply, elementwise
from conjugo.programs.variables import Selection, Variable


class Span(NamedTuple):
    """A `tree.Range`, with its parts evaluated."""

    low: Value | None = None
    high: Value | None = None
    length: Value | None = None


Subscript = Value | Span


class _Axis(NamedTuple):
    """Positions from 0. Where an axis is ragged, they run end to end and `lengths` divides them."""

    picks: np.ndarray
    laned: bool
    kept: bool
    lengths: np.ndarray | None = None


def _check_range(variable: Variable, axis: int, picks: np.ndarray, length: np.ndarray | int) -> None:
    wrong = (picks < 1) | (picks > length)
    if wrong.any():
        pick, size = (np.broadcast_to(part, wrong.shape).flat[wrong.argmax()] for part in (picks, length))
        place = f" in dimension {axis + 1}" if variable.type.rank > 1 else ""
        raise ConjugoError(f"The index {pick} is out of range, as {variable.name} has size {size}{place}.")


def _end(value: Value | None) -> np.ndarray | None:
    if value is not None and value.type.rank:
        raise ConjugoError(f"The end of a range must be an int, but is {an(value.type)}.")
    return None if value is None else value.whole("The end of a range")


def _of_span(variable: Variable, axis: int, span: Span, length: np.ndarray | int) -> _Axis:
    low, high, count = map(_end, span)
    if count is not None and count.min() < 0:
        raise ConjugoError(f"The number of elements must be at least 0, but is {count.min()}.")
    high = np.asarray(length) if high is None else high
    if low is None:
        low = np.asarray(1 if count is None else high - count + 1)
    low, count = np.broadcast_arrays(low, np.maximum(high - low + 1, 0) if count is None else count)
    for end in (low, low + count - 1):
        _check_range(variable, axis, np.where(count > 0, end, 1), np.where(count > 0, length, 1))
    limits.check_size([count.sum()])
    if count.min() < count.max():
        return _Axis(np.repeat(low - 1, count) + moves.ordinals(count), True, True, count)
    return _Axis(low[..., None] - 1 + np.arange(count.max()), bool(low.ndim), True)


def _of_value(variable: Variable, axis: int, value: Value, length: np.ndarray | int) -> _Axis:
    picks = value.whole("An index")
    if value.type.rank > 1:
        raise ConjugoError(f"An index must be an int or an array of them, but is {an(value.type)}.")
    if isinstance(length, np.ndarray) and value.type.rank:
        length = length[:, None] if value.lengths is None else np.repeat(length, value.lengths)
    _check_range(variable, axis, picks, length)
    return _Axis(picks - 1, value.laned, bool(value.type.rank), value.lengths)


def _axes(variable: Variable, subscripts: Sequence[Subscript], lanes: Lanes) -> Iterator[_Axis]:
    if len(subscripts) > variable.type.rank:
        raise ConjugoError(f"{variable.name} is {an(variable.type)}, but has {len(subscripts)} indices here.")
    for axis, size in enumerate(variable.shape):
        length: np.ndarray | int = size
        if not axis and variable.lengths is not None:
            length = variable.lengths[lanes.numbers_in(variable.lanes)]
        subscript = subscripts[axis] if axis < len(subscripts) else Span()
        if isinstance(subscript, Span):
            yield _of_span(variable, axis, subscript, length)
        else:
            yield _of_value(variable, axis, subscript, length)


def _flattened(axes: list[_Axis], lanes: Lanes) -> tuple[list[_Axis], Lanes, np.ndarray | None]:
    """With a lane for each place along the first axis that is kept, if that is ragged."""
    kept = [axis for axis in axes if axis.kept]
    for axis in kept[1:]:
        if axis.lengths is not None:
            raise Uneven(axis.lengths)
    if not kept or (lengths := kept[0].lengths) is None:
        return axes, lanes, None
    owners = np.repeat(np.arange(lanes.count), lengths)
    spread = [
        _Axis(axis.picks, True, False)
        if axis is kept[0]
        else axis._replace(picks=axis.picks[owners] if axis.laned else axis.picks)
        for axis in axes
    ]
    return spread, Lanes(lanes, owners), lengths


def _single_offset(variable: Variable, subscripts: Sequence[Subscript]) -> int | None:
    """A short cut for one element that all lanes share, as in a loop that runs one iteration at a time."""
    if len(subscripts) != variable.type.rank or variable.lengths is not None:
        return None
    offset = 0
    for subscript, length in zip(subscripts, variable.shape, strict=True):
        if isinstance(subscript, Span) or subscript.type != INT or subscript.laned:
            return None
        if isinstance(subscript.data, Expr) or not 1 <= float(subscript.data) <= length:
            return None
        offset = offset * length + int(subscript.data) - 1
    return offset


def selection(variable: Variable, subscripts: Sequence[Subscript], lanes: Lanes) -> Selection:
    if (offset := _single_offset(variable, subscripts)) is not None:
        return Selection(np.array(offset), Type("int" if variable.type.integer else "real"), lanes)
    axes = list(_axes(variable, subscripts, lanes))
    kind = variable.type.indexed([axis.kept for axis in axes])
    axes, lanes, lengths = _flattened(axes, lanes)
    laned = any(axis.laned for axis in axes)
    shape = [axis.picks.shape[-1] for axis in axes if axis.kept]
    limits.check_size((lanes.count if laned else 1, *shape))
    offsets, place = np.zeros([1] * (laned + len(shape)), np.intp), 0
    for number, axis in enumerate(axes):
        own = [length if axis.kept and at == place else 1 for at, length in enumerate(shape)]
        picks = axis.picks.reshape([lanes.count if axis.laned else 1] * laned + own)
        offsets = offsets + picks * math.prod(variable.shape[number + 1 :])
        place += axis.kept
    return Selection(np.asarray(offsets), kind, lanes, laned, lengths)


def _opened(subscripts: Sequence[Subscript]) -> tuple[list[Subscript], dict[int, Value]]:
    """With whole axes for the indices that depend on parameters, and those by their axis in the result."""
    plain: list[Subscript] = []
    unknown, axis = {}, 0
    for subscript in subscripts:
        if isinstance(subscript, Value) and subscript.type.integer and subscript.known() is None:
            unknown[axis], subscript = subscript, Span()
        plain.append(subscript)
        axis += isinstance(subscript, Span) or subscript.type.rank > 0
    return plain, unknown


def _picked(table: Value, axis: int, index: Value) -> Value:
    """An index that is out of range gives NaN, which a sampler rejects."""
    length, rank = table.shape[axis], table.type.rank
    if index.type.rank > 1 or not length:
        raise ConjugoError("An index must be an int or an array of them, into something that has elements.")
    own = len(index.shape)

    def pick(source: Expr, picks: Expr) -> Expr:
        first, known = int(table.laned), ir.bounds(picks)
        safe = known.integer and known.low >= 1 and known.high <= length
        valid = (picks >= 1) * (picks <= length)
        below = picks.args[0] if picks.op == "add" and picks.args[1].literal == 1 else picks - 1
        places = below if safe else ir.clip(ir.floor(ir.where(valid, picks - 1, 0)), 0, length - 1)
        rest = [first + one for one in range(rank) if one != axis]
        source = ir.transpose(source, [*range(first), first + axis, *rest])
        lanes = [ir.constant(np.arange(len(source)).reshape(-1, *[1] * own))] if table.laned else []
        result = ir.gather(source, [*lanes, places])
        if not safe:
            result = ir.where(valid[(..., *[None] * len(rest))], result, math.nan)
        order = list(range(result.ndim))
        if own:
            order.insert(result.ndim - rank + axis, order.pop(result.ndim - rank))
        return ir.transpose(result, order)

    return apply(pick, table.type.indexed([*[True] * axis, bool(own)]), table, index)


def read(variable: Variable, subscripts: Sequence[Subscript], lanes: Lanes) -> Value:
    if not subscripts and (whole := variable.as_it_stands(lanes)) is not None:
        return whole
    plain, unknown = _opened(subscripts)
    value = variable.read(selection(variable, plain, lanes))
    if not subscripts:
        variable.remember(value, lanes)
    for axis in reversed(unknown):
        value = _picked(value, axis, unknown[axis])
    return value


def zeros(variable: Variable, subscripts: Sequence[Subscript], lanes: Lanes) -> Value:
    """Zeros of the type and size that `read` would give."""
    plain, unknown = _opened(subscripts)
    chosen = selection(variable, plain, lanes)
    if chosen.lengths is not None:
        raise Uneven(chosen.lengths)
    shape = chosen.offsets.shape[chosen.laned :]
    kept = [axis not in unknown for axis in range(len(shape))]
    return Value(np.zeros(np.compress(kept, shape)), chosen.type.indexed(kept))


def widened(
    variable: Variable, subscripts: Sequence[Subscript], value: Value, lanes: Lanes
) -> tuple[Selection, Value, Value | None]:
    """What an assignment writes to. Indices that depend on parameters become whole axes and a mask."""
    plain, unknown = _opened(subscripts)
    chosen, mask = selection(variable, plain, lanes), None
    if not unknown:
        return chosen, value, None
    if chosen.lengths is not None:
        raise Uneven(chosen.lengths)
    if any(index.type.rank for index in unknown.values()):
        raise ConjugoError("Assigning at an array of indices that depend on parameters is not supported.")
    shape = chosen.offsets.shape[chosen.laned :]
    narrow = tuple(1 if axis in unknown else length for axis, length in enumerate(shape))
    expected = chosen.type.indexed([axis not in unknown for axis in range(len(shape))])
    sizes = tuple(length for axis, length in enumerate(shape) if axis not in unknown)
    if not expected.accepts(value.type) or value.shape != sizes:
        raise ConjugoError(f"The left side is {an(expected)}, and the right side has another type or size.")

    def stretched(part: Expr) -> Expr:
        batch = part.shape[: part.ndim - len(sizes)]
        return ir.broadcast_to(part.reshape(batch + narrow), batch + shape)

    wide = apply(stretched, chosen.type, value)
    for axis, index in unknown.items():
        here = elementwise(ir.equal, INT, index, Value(np.indices(shape, float)[axis] + 1, chosen.type))
        mask = here if mask is None else elementwise(ir.multiply, INT, mask, here)
        wide = elementwise(_unless_outside, chosen.type, wide, index, Value(np.float64(shape[axis]), INT))
        mask = elementwise(_or_outside, INT, mask, index, Value(np.float64(shape[axis]), INT))
    return chosen, wide, mask


def _unless_outside(value: Expr, index: Expr, length: Expr) -> Expr:
    return ir.where((index >= 1) * (index <= length), value, math.nan)


def _or_outside(mask: Expr, index: Expr, length: Expr) -> Expr:
    return ir.where((index >= 1) * (index <= length), mask, 1)
