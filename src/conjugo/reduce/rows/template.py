"""The parameters of a response as one function, applied to each row of some columns of data."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.distributions.rows import DEEPEST, Cells
from conjugo.ir import Array, Expr, Shape
from conjugo.reduce.rows.cells import find_cells

_ALONG_AXES = frozenset({"sum", "max", "cumsum", "slice", "concatenate", "expand_dims", "take"})

# Where each row reads one axis: a position for each row, one position for all, or None for the row's number.
Place = np.ndarray | int | None
Places = tuple[Place, ...]


class Lifter:
    """Rewrites expressions so that all that differs between rows is in `columns`, with rows on axis 0.

    What cannot be looked into is indexed by the row's position, which is always right and merges nothing.
    With `deep`, an index is pushed down to the variables, so that forms can be compared.
    """

    def __init__(self, batch: Shape, *, deep: bool) -> None:
        self.batch, self.count, self.deep = batch, int(np.prod(batch)), deep
        self.columns: set[Expr] = set()
        self._varying: set[Expr] = set()
        self._done: dict[Hashable, tuple[Expr, Places]] = {}
        self._places: Places = (None,) if len(batch) == 1 else tuple(map(np.ravel, np.indices(batch)))

    def lift(self, expr: Expr, event_ndim: int) -> Expr:
        return self._aligned(expr, self._places, self.batch, len(self.batch) + event_ndim, 0)

    def numbers(self, expr: Expr, event_ndim: int = 0) -> Array:
        """The values of data, with one row for each of the response's."""
        event = expr.shape[expr.ndim - event_ndim :]
        return np.broadcast_to(expr.value, self.batch + event).reshape(self.count, *event)

    def _column(self, values: Any) -> Expr:
        column = ir.constant(values)
        self.columns.add(column)
        self._varying.add(column)
        return column

    def _aligned(self, expr: Expr, places: Places, lengths: Shape, rank: int, depth: int) -> Expr:
        """An operand that is broadcast to `rank` axes, the first of which have these places and lengths."""
        skipped = rank - expr.ndim
        own = zip(places[skipped:], lengths[skipped:], expr.shape, strict=False)
        return self._pick(expr, tuple(at if full == length else 0 for at, full, length in own), depth)

    def _read(self, values: np.ndarray, places: Places) -> Any:
        if len(places) == 1 and places[0] is None:
            return values
        key = (np.arange(self.count) if at is None else np.asarray(at, dtype=np.intp) for at in places)
        return values[tuple(key)]

    def _pick(self, expr: Expr, places: Places, depth: int) -> Expr:
        """The part of `expr` that each row reads along its first axes."""
        if not places:
            return expr
        varies = not all(isinstance(at, int) for at in places)
        if ir.is_fixed(expr):
            return (self._column if varies else ir.constant)(self._read(expr.value, places))
        key = (id(expr), *(at if isinstance(at, int) else str(id(at)) for at in places))
        if key not in self._done:
            inner = self._entered(expr, places, depth + 1) if varies and depth < DEEPEST else None
            self._done[key] = self._indexed(expr, places) if inner is None else inner, places
        return self._done[key][0]

    def _built(self, result: Expr, args: Sequence[Expr]) -> Expr:
        if not self._varying.isdisjoint(args):
            self._varying.add(result)
        return result

    def _indexed(self, expr: Expr, places: Places) -> Expr:
        indices = [
            ir.constant(at)
            if isinstance(at, int)
            else self._column(np.arange(self.count) if at is None else at)
            for at in places
        ]
        shape = ir.broadcast_shapes(*indices) + expr.shape[len(places) :]
        return self._built(ir.node("take", [expr, *indices], 0, shape), indices)

    def _entered(self, expr: Expr, places: Places, depth: int) -> Expr | None:
        rank, op = len(places), expr.op
        if expr.operation.core_ndim == 0:
            used = expr.args if expr.operation.elementwise else expr.args[:1]
            args = [self._aligned(arg, places, expr.shape, expr.ndim, depth) for arg in used]
            if expr.operation.elementwise:
                return self._built(ir.apply(op, *args), args)
            return self._built(ir.broadcast_like(args[0], ir.zeros(expr.shape[rank:])), args)
        if op == "matmul" and rank == 1 and expr.args[0].ndim == 2 and expr.args[1].ndim <= 2:
            left = self._pick(expr.args[0], places, depth)
            return self._built(left @ expr.args[1], [left])
        if op not in _ALONG_AXES:
            return None
        axis = expr.attr if isinstance(expr.attr, int) else expr.attr[0]
        if axis >= rank:
            return self._within_rows(expr, places, depth)
        if op == "expand_dims":
            return self._pick(expr.args[0], places[:axis] + places[axis + 1 :], depth)
        if op == "slice" and self.deep:
            found = self._read(
                np.arange(expr.args[0].shape[axis])[slice(*expr.attr[1])], places[axis : axis + 1]
            )
            return self._pick(
                expr.args[0],
                (*places[:axis], found if np.ndim(found) else int(found), *places[axis + 1 :]),
                depth,
            )
        return self._gathered(expr, places, depth) if op == "take" else None

    def _gathered(self, expr: Expr, places: Places, depth: int) -> Expr | None:
        source, *indices = expr.args
        lengths = ir.broadcast_shapes(*indices)
        start, stop = expr.attr, expr.attr + len(lengths)
        if stop > len(places) or any(index.variables for index in indices):
            return None
        read: list[Place] = []
        for index, length in zip(indices, source.shape[start:], strict=False):
            values = (
                index.value % length if index.op == "constant" and (index.value < 0).any() else index.value
            )
            spread = values if values.shape == lengths else np.broadcast_to(values, lengths)
            found = self._read(spread, places[start:stop]) if index.shape else values
            read.append(found if np.ndim(found) else int(found))
        inner = (*places[:start], *read, *places[stop:])
        # Work done once for each group stays so, unless it is only more indexing.
        if self.deep or source.op == "take":
            return self._pick(source, inner, depth)
        return self._indexed(source, inner)

    def _for_each_row(self, expr: Expr) -> Expr:
        if ir.is_fixed(expr):
            return self._column(np.broadcast_to(expr.value, (self.count, *expr.shape)))
        rows = self._column(np.broadcast_to(0.0, (self.count,) + (1,) * expr.ndim))
        return self._built(ir.broadcast_like(expr, rows), [rows])

    def _within_rows(self, expr: Expr, places: Places, depth: int) -> Expr:
        """An operation along axes that come after those of the rows."""
        count = len(expr.args) if expr.op == "concatenate" else 1
        args = [self._pick(arg, places, depth) for arg in expr.args[:count]]
        varies = not self._varying.isdisjoint(args)
        if varies and count > 1:
            args = [arg if arg in self._varying else self._for_each_row(arg) for arg in args]
        shift, attr = int(varies) - len(places), expr.attr
        if expr.operation.reduces:
            attr = tuple(axis + shift for axis in attr)
        else:
            attr = attr + shift if isinstance(attr, int) else (attr[0] + shift, *attr[1:])
        shape = (self.count,) * varies + expr.shape[len(places) :]
        return self._built(ir.node(expr.op, [*args, *expr.args[count:]], attr, shape), args)


def _form(value: Any) -> Hashable:
    if isinstance(value, Distribution):
        return type(value), *((name, _form(part)) for name, part in value.arguments.items())
    return tuple(map(_form, value)) if isinstance(value, tuple) else None


def describe(distribution: Distribution, columns: set[Expr]) -> tuple[Hashable, list[Expr]]:
    """What two distributions share if they differ only in their columns, and those columns in order."""
    numbers: dict[Expr, int] = {}
    parts: list[Hashable] = [_form(distribution)]
    for expr in ir.walk(distribution.inputs):
        numbers[expr] = len(numbers)
        if expr in columns:
            parts.append(expr.shape[1:])
        elif expr.args:
            parts.append((expr.op, expr.attr, *(numbers[arg] for arg in expr.args)))
        else:
            parts.append(expr.attr.name if expr.variables else (expr.shape, expr.value.tobytes()))
    parts += [numbers[expr] for expr in distribution.inputs]
    return tuple(parts), [expr for expr in numbers if expr in columns]


def on_other_rows(outputs: Sequence[Expr], values: Mapping[Expr, Array]) -> list[Expr]:
    """With these values in the columns. Equal ones are shared, and an index that does nothing is dropped."""
    shared: dict[Hashable, Expr] = {}
    built = {
        column: shared.setdefault((numbers.shape, numbers.tobytes()), ir.constant(numbers))
        for column, numbers in values.items()
    }
    for expr in ir.walk(outputs):
        if expr not in built:
            args = [built[arg] for arg in expr.args]
            simple = expr.op == "take" and len(args) == 2 and expr.args[1] in values
            whole = simple and np.array_equal(args[1].value, np.arange(len(args[0])))
            built[expr] = args[0] if whole else ir.rebuild(expr, args)
    return [built[output] for output in outputs]


def distinct_rows(expr: Expr, *, deep: bool) -> tuple[Expr, Cells]:
    """One of each set of elements that are the same function of the same data."""
    lifter = Lifter(expr.shape or (1,), deep=deep)
    rows = lifter.lift(expr, 0)
    columns = [one for one in ir.walk([rows]) if one in lifter.columns]
    cells = find_cells([one.value for one in columns], lifter.count)
    (distinct,) = on_other_rows([rows], {one: one.value[cells.examples] for one in columns})
    return ir.broadcast_to(distinct, (cells.count,)), cells


def with_columns(distribution: Distribution, values: Mapping[Expr, Array]) -> Distribution:
    built = dict(zip(distribution.inputs, on_other_rows(distribution.inputs, values), strict=True))
    return distribution.map(lambda expr, _: built[expr], check=False)
