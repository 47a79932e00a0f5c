"""A small graph written out one number at a time, so that it runs in registers and its zeros cost nothing."""

from collections.abc import Iterable, Sequence

import numpy as np

from conjugo.ir.elementwise import apply
from conjugo.ir.evaluation import apply_operation, fold
from conjugo.ir.expr import Expr, Shape, constant, is_fixed, variable, walk
from conjugo.ir.indexing import flat_positions

_MOST_OPERATIONS, _LARGEST_ARRAY = 8000, 1000
_ZERO = constant(0)


def _applied(op: str, *args: Expr) -> Expr:
    literals = [arg.literal for arg in args]
    if op == "masked_multiply" and (literals[0] is not None or literals[1] is not None):
        op = "multiply"
    vanishes = {"multiply": 0 in literals, "divide": literals[0] == 0, "where": literals[1:] == [0, 0]}
    return _ZERO if vanishes.get(op) else fold(apply(op, *args))


def _can_unroll(expr: Expr) -> bool:
    if expr.operation.core_ndim == 0 or expr.op in ("variable", "concatenate", "sum", "matmul"):
        return True
    return (expr.operation.rearranges or expr.op == "scatter_add") and all(map(is_fixed, expr.args[1:]))


def _operations(expr: Expr) -> int:
    if expr.op == "matmul":
        return 2 * expr.size * expr.args[0].shape[-1]
    return expr.size if expr.operation.elementwise else 0


class _Scalars:
    """An array of single numbers is held as their positions in a list."""

    def __init__(self) -> None:
        self.items: list[Expr] = []

    def add(self, items: Iterable[Expr], shape: Shape) -> np.ndarray:
        start = len(self.items)
        self.items += list(items)
        return np.arange(start, len(self.items)).reshape(shape)

    def _each(self, op: str, parts: Sequence[np.ndarray]) -> np.ndarray:
        parts = np.broadcast_arrays(*parts)
        rows = zip(*(part.flat for part in parts), strict=True)
        return self.add((_applied(op, *(self.items[at] for at in row)) for row in rows), parts[0].shape)

    def _totals(self, terms: np.ndarray, targets: np.ndarray, shape: Shape) -> np.ndarray:
        totals = [_ZERO] * int(np.prod(shape))
        for term, target in np.broadcast(terms, targets):
            totals[target] = totals[target] + self.items[term]
        return self.add(totals, shape)

    def _summed(self, terms: np.ndarray, axes: Shape, shape: Shape) -> np.ndarray:
        kept = np.delete(terms.shape, axes)
        return self._totals(terms, np.expand_dims(np.arange(kept.prod()).reshape(kept), axes), shape)

    def of(self, expr: Expr, parts: list[np.ndarray]) -> np.ndarray:
        if expr.operation.elementwise:
            return self._each(expr.op, parts)
        if expr.op == "sum":
            return self._summed(parts[0], expr.attr, expr.shape)
        if expr.op == "matmul":
            left, right = np.atleast_2d(parts[0]), parts[1] if parts[1].ndim > 1 else parts[1][:, None]
            return self._summed(
                self._each("multiply", [left[..., None], right[..., None, :, :]]), (-2,), expr.shape
            )
        if expr.op == "scatter_add":
            targets = flat_positions(expr.shape, expr.args[1:], expr.attr[0]).value.astype(int)
            return self._totals(parts[0], targets, expr.shape)
        if expr.op == "take":
            parts = [parts[0], *(index.value for index in expr.args[1:])]
        return np.asarray(apply_operation(expr, [part[None] for part in parts])[0])


def unrolled(output: Expr, symbol: Expr) -> tuple[list[Expr], list[Expr]]:
    """The inputs and outputs of a program: single numbers where that is possible and the graph is small."""
    nodes = walk([output], stop=is_fixed)
    computed = [expr for expr in nodes if expr.variables]
    small = max(expr.size for expr in [symbol, *nodes]) <= _LARGEST_ARRAY
    if not (small and all(map(_can_unroll, computed))) or sum(map(_operations, computed)) > _MOST_OPERATIONS:
        return [symbol], [output]
    scalars, inputs = _Scalars(), [variable(None) for _ in range(symbol.size)]
    known = {symbol: scalars.add(inputs, symbol.shape)}
    for expr in nodes:
        if is_fixed(expr):
            known[expr] = scalars.add(map(constant, expr.value.flat), expr.shape)
        elif expr is not symbol:
            known[expr] = scalars.of(expr, [known[arg] for arg in expr.args])
    return inputs, [scalars.items[at] for at in known[output].flat]
