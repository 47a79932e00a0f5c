"""Sums over rows and groups, with as much as possible worked out from the data beforehand."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr, Shape
from conjugo.reduce.conjugate.links import ONE, ZERO, everywhere, trailing
from conjugo.reduce.scales import split_product


def _masked(weights: Array, values: Array) -> Array:
    """weights * values, which is 0 wherever the weight is."""
    if not weights.ndim and weights == 1:
        return values
    with np.errstate(all="ignore"):
        product = weights * values
    return product if np.isfinite(product).all() else np.where(weights == 0, 0.0, product)


def weighted(weights: Array, expr: Expr) -> Expr:
    if expr.shape == weights.shape and (weights == 1).all():
        return expr
    return (ir.multiply if weights.all() else ir.masked_multiply)(ir.constant(weights), expr)


def _split_sum(expr: Expr) -> tuple[Expr, Expr]:
    if ir.is_fixed(expr):
        return expr, ZERO
    if expr.op not in ("add", "subtract"):
        return ZERO, expr
    (data, rest), (more_data, more) = map(_split_sum, expr.args)
    return ir.apply(expr.op, data, more_data), ir.apply(expr.op, rest, more)


def _origin(expr: Expr) -> tuple[Expr, np.ndarray]:
    """The array that data alone rearrange into `expr`, and each entry's flat position in it."""
    chain = []
    while expr.operation.rearranges and (expr.op != "take" or all(map(ir.is_fixed, expr.args[1:]))):
        chain.append(expr)
        expr = expr.args[0]
    positions: np.ndarray = np.arange(expr.size).reshape(1, *expr.shape)
    for node in reversed(chain):
        indices = [index.value[None] for index in node.args[1:]] if node.op == "take" else []
        positions = ir.apply_operation(node, [positions, *indices])
    return expr, positions[0]


class _Entries:
    """An elementwise expression over `shape`, whose entries are equal wherever all their `keys` are."""

    def __init__(self, expr: Expr, shape: Shape) -> None:
        def is_leaf(node: Expr) -> bool:
            return not node.shape or ir.is_fixed(node) or not node.operation.elementwise

        self.expr, self.sources, self.keys = expr, dict[Expr, Expr](), dict[Expr, np.ndarray]()
        for leaf in ir.walk([expr], stop=is_leaf):
            if leaf.shape and is_leaf(leaf):
                self.sources[leaf], key = (leaf, leaf.value) if ir.is_fixed(leaf) else _origin(leaf)
                self.keys[leaf] = np.broadcast_to(key, shape).ravel()

    def at(self, rows: np.ndarray, wanted: np.ndarray) -> Expr:
        """The entries at these flat positions. Those that are not `wanted` may be any others."""
        picked = {}
        for leaf, source in self.sources.items():
            key = self.keys[leaf][rows]
            if ir.is_fixed(leaf):
                picked[leaf] = ir.constant(key)
            elif not source.shape or (
                source.shape == rows.shape
                and everywhere(key == np.arange(rows.size).reshape(rows.shape), wanted)
            ):
                picked[leaf] = source
            else:
                picked[leaf] = ir.gather(source.reshape(-1), [ir.constant(key)])
        return ir.replace([self.expr], picked)[0]


class Groups:
    """Weighted rows, each of which belongs to one element of an array of `shape`."""

    def __init__(self, index: Expr, weights: Expr, rows: Shape, shape: Shape) -> None:
        self.index, self.weights, self.rows, self.shape = index, weights, rows, shape
        self.size = math.prod(shape)
        self.fixed = ir.is_fixed(index) and ir.is_fixed(weights)

    @cached_property
    def live(self) -> np.ndarray:
        """The rows that may count."""
        return np.asarray(self.weights.value != 0 if ir.is_fixed(self.weights) else True)

    @cached_property
    def _codes(self) -> np.ndarray:
        return np.broadcast_to(self.index.value, self.rows).astype(np.intp).ravel()

    def _count(self, values: Array) -> Array:
        values = np.broadcast_to(values, self.rows)
        if self.size == 1:
            return np.full(self.shape, values.sum())
        totals = np.bincount(self._codes, values.ravel(), self.size)
        return totals.astype(np.float64, copy=False).reshape(self.shape)

    @cached_property
    def _examples(self) -> np.ndarray:
        """A live row of each element, or -1."""
        rows = np.flatnonzero(np.broadcast_to(self.live, self.rows))
        examples = np.full(self.size, -1)
        examples[self._codes[rows]] = rows
        return examples

    @property
    def touched(self) -> np.ndarray:
        """The elements that have a live row."""
        return (self._examples >= 0).reshape(self.shape)

    def per_element(self, expr: Expr) -> Expr | None:
        """One value for each element, if all of its rows share it."""
        if not expr.shape:
            return expr
        if not self.fixed or not self.touched.any():
            return None
        entries, examples = _Entries(expr, self.rows), self._examples
        live = np.broadcast_to(self.live, self.rows).ravel()
        if not all(everywhere(key == key[examples][self._codes], live) for key in entries.keys.values()):
            return None
        return entries.at(np.where(examples < 0, examples.max(), examples).reshape(self.shape), self.touched)

    def total(self, expr: Expr) -> Expr:
        """The weighted sum over each element's rows."""
        if not self.fixed:
            return self.scattered(expr)
        return ir.fold(ir.broadcast_to(self._total(expr, self.weights.value, False), self.shape))

    def grand_total(self, expr: Expr) -> Expr:
        """The weighted sum over all rows."""
        if expr is ZERO:
            return ZERO
        if ir.is_fixed(self.weights):
            return ir.fold(self._total(expr, self.weights.value, True))
        return ir.broadcast_to(ir.masked_multiply(self.weights, expr), self.rows).sum()

    def scattered(self, expr: Expr, event: Shape = (), weights: Expr | None = None) -> Expr:
        """`total` the plain way, row by row. The rows may be vectors or matrices of shape `event`."""
        weights = trailing(self.weights if weights is None else weights, len(event))
        terms = ir.broadcast_to(ir.masked_multiply(weights, expr), self.rows + event)
        if self.size == 1:
            return ir.fold(terms.sum(tuple(range(len(self.rows)))).reshape(self.shape + event))
        totals = ir.scatter_add(terms, [ir.broadcast_to(self.index, self.rows)], (self.size, *event))
        return ir.fold(totals.reshape(self.shape + event))

    def _total(self, expr: Expr, weights: Array, grand: bool) -> Expr:
        data, rest = split_product(expr)
        weights = weights if data is ONE else _masked(weights, data.value)
        if grand and not rest.shape:
            return weighted(np.asarray(np.broadcast_to(weights, self.rows).sum()), rest)
        if rest is ONE:
            return ir.constant(self._count(weights))
        if rest.shape and rest.op in ("add", "subtract"):
            return ir.apply(rest.op, *(self._total(arg, weights, grand) for arg in rest.args))
        if (totals := self._by_element(rest, weights)) is not None:
            return totals.sum() if grand else totals
        if grand:
            return ir.broadcast_to(weighted(weights, rest), self.rows).sum()
        return self.scattered(rest, weights=ir.constant(weights))

    def _by_element(self, expr: Expr, weights: Array) -> Expr | None:
        if not self.fixed:
            return None
        if (shared := self.per_element(expr)) is not None:
            return weighted(self._count(weights), shared)
        if expr.op == "square" and (weights >= 0).all():
            return self._squares(expr.args[0], weights)
        for one, other in (expr.args, expr.args[::-1]) if expr.op == "multiply" else ():
            if (shared := self.per_element(one)) is not None:
                return shared * self._total(other, weights, False)
        return None

    def _squares(self, residual: Expr, weights: Array) -> Expr | None:
        """sum w (y + c t)^2 for one unknown t in each element, about the t that makes it least."""
        data, unknown = _split_sum(residual)
        factor, rest = split_product(unknown)
        if (shared := self.per_element(rest)) is None:
            return None
        offset, slope = data.value, factor.value
        curvature = self._count(_masked(weights, slope**2))
        best = -self._count(_masked(weights, slope * offset)) / np.where(curvature > 0, curvature, 1)
        least = self._count(
            _masked(weights, (offset + slope * best.ravel()[self._codes].reshape(self.rows)) ** 2)
        )
        return ir.constant(least) + weighted(curvature, ir.square(shared - ir.constant(best)))

    def largest(self, expr: Expr) -> Expr | None:
        """The maximum over each element's live rows, or 0 if it has none."""
        values = ir.broadcast_to(ir.where(self.weights, expr, 0), self.rows)
        if self.size == 1:
            return ir.fold(ir.maximum(ir.max(values), 0).reshape(self.shape))
        if values.variables or not self.fixed:
            return None
        peaks = np.zeros(self.size)
        np.maximum.at(peaks, self._codes, values.value.ravel())
        return ir.constant(peaks.reshape(self.shape))


def merged(expr: Expr, shape: Shape, multiplier: Expr = ONE) -> Expr:
    """Terms that sum to multiplier * expr over `shape`, with `expr` computed once for each distinct entry."""
    size = math.prod(shape)
    if ir.is_fixed(expr) or size == 1:
        return ir.broadcast_to(multiplier * expr, shape)
    entries, codes, first = _Entries(expr, shape), np.zeros(size, np.intp), np.zeros(1, np.intp)
    for key in entries.keys.values():
        values, within = np.unique(key, return_inverse=True)
        _, first, codes = np.unique(codes * len(values) + within, return_index=True, return_inverse=True)
        if len(first) == size:
            return ir.broadcast_to(multiplier * expr, shape)
    classes = Groups(ir.constant(codes.reshape(shape)), ONE, shape, first.shape)
    return classes.total(multiplier) * entries.at(first, np.asarray(True))
