"""Which elements of an array each part of a log density depends on, proved from the graph.

A *span* is an array with a leading axis of two: the highest tag that an element depends on, and minus the
lowest. Joining spans is then a maximum, and an element has one tag where the two agree.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from conjugo import ir
from conjugo.ir import Expr

NO_TAG = np.iinfo(np.int32).min
_LONGEST_CHAIN = 13  # links that `connected` follows


def span_of(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    return np.stack([highest, -lowest]).astype(np.int32)


def _stretched(span: np.ndarray, shape: ir.Shape) -> np.ndarray:
    padded = span.reshape(2, *(1,) * (len(shape) + 1 - span.ndim), *span.shape[1:])
    return np.broadcast_to(padded, (2, *shape))


def _over(span: np.ndarray, axes: Iterable[int], keepdims: bool = True) -> np.ndarray:
    axes = tuple(axis + 1 if axis >= 0 else axis for axis in axes)
    return np.asarray(span.max(axes, keepdims=keepdims, initial=NO_TAG))


def _joined(spans: Iterable[np.ndarray | None], shape: ir.Shape) -> np.ndarray:
    return reduce(np.maximum, [_stretched(span, shape) for span in spans if span is not None])


def _of_take(expr: Expr, source: np.ndarray | None, picks: list[np.ndarray | None]) -> np.ndarray:
    indices = expr.args[1:]
    trailing = (1,) * (expr.args[0].ndim - expr.attr - len(indices))
    spans = [span.reshape(span.shape + trailing) for span in picks if span is not None]
    if source is not None:  # an unknown index may pick anything along its axis
        source = _over(source, [expr.attr + at for at, index in enumerate(indices) if index.variables])
        known = [np.zeros(index.shape) if index.variables else index.value for index in indices]
        spans.append(ir.apply_operation(expr, [source, *(index[None] for index in known)]))
    return _joined(spans, expr.shape)


def _of_scatter(expr: Expr, source: np.ndarray) -> np.ndarray:
    positions = ir.flat_positions(expr.shape, expr.args[1:], expr.attr[0]).value.astype(np.intp)
    spans = np.full((2, expr.size), NO_TAG, np.int32)
    for target, values in zip(spans, source, strict=True):
        np.maximum.at(target, np.broadcast_to(positions, values.shape).ravel(), values.ravel())
    return spans.reshape(2, *expr.shape)


def _of_solution(expr: Expr, values: np.ndarray | None, rows: list[np.ndarray | None]) -> np.ndarray:
    """A state of a differential equation depends on its own system's values, and on its own time."""
    spans = [span.reshape(2, -1, *(1,) * (expr.ndim - 1)) for span in rows if span is not None]
    if values is not None:
        systems = _over(values, [-1])
        for group in expr.args[2:]:
            systems = _over(systems, [0]) if group.variables else systems[:, group.value.astype(np.intp)]
        spans.append(systems)
    return _joined(spans, expr.shape)


def _of_operation(expr: Expr, parts: list) -> np.ndarray:
    first = parts[0]
    match expr.op:
        case _ if expr.operation.core_ndim == 0:
            return _joined(parts, expr.shape)
        case "take":
            return _of_take(expr, first, parts[1:])
        case op if expr.operation.rearranges or op == "concatenate":
            blanks = (np.full((1, *arg.shape), NO_TAG, np.int32) for arg in expr.args)
            filled: list = [
                blank if part is None else part for part, blank in zip(parts, blanks, strict=True)
            ]
            return ir.apply_operation(expr, filled)
        case "sum" | "max":
            return _over(first, expr.attr, keepdims=False)
        case "cumsum":
            return _stretched(_over(first, expr.attr[:1]), expr.shape)
        case "scatter_add" if not any(index.variables for index in expr.args[1:]):
            return _of_scatter(expr, first)
        case "ode":
            return _of_solution(expr, first, parts[1:])
        case "matmul":
            left, right = (arg.ndim > 1 for arg in expr.args)
            rows = None if first is None else _over(first, [-1], keepdims=right)
            columns = None if parts[1] is None else _over(parts[1], [-1 - right], keepdims=left)
            return _joined([rows, columns], expr.shape)
        case _ if expr.operation.core_ndim == 2:  # each column on the right is solved for by itself
            pairs = zip(parts, ([-2, -1], [-2]), strict=False)
            return _joined([_over(part, axes) for part, axes in pairs if part is not None], expr.shape)
    return _joined([part.reshape(2, -1).max(1) for part in parts if part is not None], expr.shape)


def spans_in(outputs: list[Expr], name: str, spans: Mapping[Expr, np.ndarray]) -> list[np.ndarray]:
    """Every path from the outputs to the variable `name` must meet a node in `spans`."""
    known = dict(spans)
    for expr in ir.walk(outputs, stop=lambda expr: expr in spans or name not in expr.variables):
        if name in expr.variables and expr not in spans:
            known[expr] = _of_operation(expr, [known.get(arg) for arg in expr.args])
    return [known[output] for output in outputs]


def single_tags(outputs: list[Expr], name: str, spans: Mapping[Expr, np.ndarray]) -> list[np.ndarray] | None:
    """The one tag of each element (0 if it has none), or None if some element has several."""
    found = spans_in(outputs, name, spans)
    if any(((span[:1] != NO_TAG) & (span[:1] != -span[1:])).any() for span in found):
        return None
    return [np.maximum(span[0], 0) for span in found]


def split_sum(total: Expr, name: str) -> tuple[list[Expr], Expr]:
    """Arrays that involve a variable, and a scalar that does not. Together they add up to `total.sum()`."""
    pieces, rest = [], ir.constant(0)
    pending = [(ir.constant(1), total)]
    while pending:
        factor, expr = pending.pop()
        scales = [arg for arg in expr.args if not arg.shape and arg.literal is not None]
        if name not in expr.variables:
            rest += factor * expr.sum()
        elif expr.op in ("sum", "negative"):
            pending.append((factor if expr.op == "sum" else -factor, expr.args[0]))
        elif expr.op in ("add", "subtract") and not expr.shape:
            pending += [(factor if expr.op == "add" else -factor, expr.args[1]), (factor, expr.args[0])]
        elif expr.op == "multiply" and scales and scales[0].literal:
            pending.append((factor * scales[0], expr.args[expr.args[0] is scales[0]]))
        elif expr.size:
            pieces.append(factor * expr)
    return pieces, rest


def connected(size: int, links: Sequence[np.ndarray]) -> np.ndarray | None:
    """The least node joined to each node, where each column of a link is joined; None for long chains."""
    labels = np.arange(size + 1)  # the last is for the absent node, -1
    for _ in range(_LONGEST_CHAIN):
        before = labels.copy()
        for link in links:
            least = labels[link].min(axis=0, initial=size)
            for nodes in link:
                np.minimum.at(labels, nodes, least)
            labels[-1] = size
        if (labels == before).all():
            return labels[:-1]
    return None


@dataclass(frozen=True, eq=False)
class Blocks:
    """An array cut along its leading axes into blocks that are independent, given all else.

    `pieces` are the parts of the log density that involve it, and `owners` has the block of each element.
    """

    symbol: Expr
    axes: int
    pieces: list[Expr]
    owners: list[np.ndarray]

    @classmethod
    def finest(cls, symbol: Expr, pieces: list[Expr]) -> "Blocks":
        for axes in range(symbol.ndim, 0, -1):
            tags = (np.arange(symbol.size) // math.prod(symbol.shape[axes:])).reshape(symbol.shape)
            owners = single_tags(pieces, symbol.attr.name, {symbol: span_of(tags, tags)})
            if owners is not None:
                return cls(symbol, axes, pieces, owners)
        return cls(symbol, 0, pieces, [np.zeros(())] * len(pieces))

    @property
    def count(self) -> int:
        return math.prod(self.symbol.shape[: self.axes])

    @property
    def length(self) -> int:
        """The number of elements in a block."""
        return self.symbol.size // self.count

    def totals(self, pieces: Iterable[Expr] | None = None) -> Expr:
        """For each block, the sum of its part of the pieces, or of arrays shaped like them."""
        total, count = ir.constant(0), self.count
        for piece, owners in zip(self.pieces if pieces is None else pieces, self.owners, strict=True):
            if count == 1:
                total += piece.sum()
            elif piece.size == count and (owners.ravel() == np.arange(count)).all():
                total += piece.reshape(count)
            elif piece.shape[:1] == (count,) and (np.arange(count) == owners.T).all():
                total += piece.sum(tuple(range(1, piece.ndim)))
            else:
                total += ir.scatter_add(piece, [ir.constant(owners)], (count,))
        return ir.broadcast_to(total, (count,))


def joined(symbols: Sequence[Expr], expressions: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """One flat variable in place of several, and the expressions written in it."""
    stops = np.cumsum([0, *(symbol.size for symbol in symbols)]).tolist()
    whole = ir.variable(None, (stops[-1],))
    parts = {
        symbol: whole[start:stop].reshape(symbol.shape)
        for symbol, start, stop in zip(symbols, stops, stops[1:], strict=False)
    }
    return whole, ir.replace(expressions, parts)
