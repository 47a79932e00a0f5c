"""The rows of a response in one form, whatever its shape and parameterisation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions.base import Distribution
from conjugo.ir import Array, Expr

DEEPEST = 150  # levels of a graph that are looked into, well within Python's limit on recursion
_WIDEST_FACTOR = 1e100  # so that its square, and sums of it, cannot overflow
_PER_ROW = ("value", "weight", "censored", "trials", "factor")


@dataclass(frozen=True)
class Cells:
    """The cell of each row, and one row of each cell."""

    codes: np.ndarray
    examples: np.ndarray

    @property
    def count(self) -> int:
        return len(self.examples)

    def sum(self, values: Array) -> Array:
        if values.ndim > 1:
            return np.stack([self.sum(column) for column in values.T], axis=-1)
        return np.asarray(np.bincount(self.codes, values, self.count), dtype=np.float64)

    def extreme(self, which: Any, values: Array) -> Array:
        """The `np.minimum` or `np.maximum` in each cell."""
        result = values[self.examples]
        which.at(result, self.codes, values)
        return result


@dataclass(frozen=True, eq=False)
class RowTable:
    """The log likelihood `constant` + sum(weight * log p(value)).

    The distribution is a function of `columns`, whose numbers for these rows stand beside them. Two of its
    parts may be held apart, since rows can be pooled where they differ: n is `trials`, and the argument
    named `scaled` is multiplied by `factor`.
    """

    distribution: Distribution
    value: Array
    weight: Array
    censored: Array
    trials: Array | None = None
    factor: Array | None = None
    scaled: str = ""
    constant: float = 0.0
    columns: dict[Expr, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.value)

    def _per_row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PER_ROW if getattr(self, name) is not None}

    def at(self, rows: np.ndarray, **changes: Any) -> RowTable:
        """Some of the rows, with new numbers for them."""
        picked = {name: values[rows] for name, values in self._per_row().items() if name not in changes}
        columns = {column: values[rows] for column, values in self.columns.items()}
        return replace(self, columns=columns, **picked, **changes)

    def counted(self) -> RowTable:
        """Without the rows that count for nothing."""
        return self if self.weight.all() else self.at(np.flatnonzero(self.weight))

    def each(self, numbers: Any) -> Array:
        return np.broadcast_to(np.asarray(numbers, dtype=np.float64), len(self))

    def total(self, values: Any) -> float:
        return float((self.weight * values).sum())

    @property
    def factors(self) -> Array:
        return self.each(1 if self.factor is None else self.factor)

    def factored(self, *, zeros: bool = False) -> RowTable:
        """With the data that multiply the last argument held apart."""
        *_, (name, whole) = self.distribution.arguments.items()
        rest, factor = _split_factor(whole)
        usable = (factor > 1 / _WIDEST_FACTOR) & (factor < _WIDEST_FACTOR)
        if zeros and not np.all(usable) and ir.bounds(rest).low >= 0:
            usable = usable | ((factor == 0) & (self.weight * self.value == 0))
        if not np.all(usable):
            rest, factor = whole, 1.0
        distribution = self.distribution.unchecked(**{**self.distribution.arguments, name: rest})
        return replace(self, distribution=distribution, factor=self.each(factor), scaled=name)


def stacked(parts: Sequence[RowTable]) -> RowTable:
    """Rows one after another, whose distributions differ only in the numbers in their columns."""
    first = parts[0]
    if len(parts) == 1:
        return first
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in first._per_row()
    }
    columns = map(np.concatenate, zip(*(part.columns.values() for part in parts), strict=True))
    return replace(
        first,
        columns=dict(zip(first.columns, columns, strict=True)),
        constant=sum(part.constant for part in parts),
        **joined,
    )


def _split_sum(expr: Expr, depth: int) -> tuple[Expr, Any]:
    if ir.is_fixed(expr):
        return ir.constant(0), expr.value
    if expr.op not in ("add", "subtract") or depth > DEEPEST:
        return expr, 0.0
    (left, first), (right, second) = (_split_sum(arg, depth + 1) for arg in expr.args)
    return ir.apply(expr.op, left, right), ir.elementwise_operation(expr.op).function(first, second)


def _split_factor(expr: Expr, depth: int = 0) -> tuple[Expr, Any]:
    """An expression and numbers whose product is `expr`, such as a rate and its exposures."""
    if ir.is_fixed(expr):
        return ir.constant(1), expr.value
    if expr.op == "exp":
        rest, offset = _split_sum(expr.args[0], depth)
        return ir.exp(rest), np.exp(np.clip(offset, -700, 700))
    if expr.op not in ("multiply", "divide") or depth > DEEPEST:
        return expr, 1.0
    (left, first), (right, second) = (_split_factor(arg, depth + 1) for arg in expr.args)
    return ir.apply(expr.op, left, right), ir.elementwise_operation(expr.op).function(first, second)
