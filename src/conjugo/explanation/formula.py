"""A formula as a tree that keeps its written form, and carries the expression that it stands for."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from conjugo import ir
from conjugo.ir import Expr
from conjugo.reduce.conjugate.links import trailing


@dataclass(frozen=True, eq=False)
class Formula:
    """`expr` is its value, if it has one, whose last `rank` axes make a vector or matrix.

    One that is `per_row` differs from row to row. A name's `args` hold its definition, if it has one.
    """

    op: str
    args: tuple[Formula, ...] = ()
    text: str = ""
    expr: Expr | None = None
    rank: int = 0
    per_row: bool = False

    @property
    def literal(self) -> float | None:
        return self.expr.literal if self.op == "number" and self.expr is not None else None

    def parts(self) -> Iterator[Formula]:
        """Itself and everything that is written inside it."""
        yield self
        for arg in self.args if self.op != "symbol" else ():
            yield from arg.parts()

    def __add__(self, other: Operand) -> Formula:
        other = number(other)
        if self.literal == 0 or other.literal == 0:
            return other if self.literal == 0 else self
        if other.op == "negative":
            return self - other.args[0]
        if (other.literal or 0) < 0:
            return self - -other
        if other.op in ("add", "subtract"):
            first, second = other.args
            return self + first + second if other.op == "add" else self + first - second
        return _arithmetic("add", operator.add, self, other)

    def __sub__(self, other: Operand) -> Formula:
        other = number(other)
        if self.literal == 0 or other.literal == 0:
            return -other if self.literal == 0 else self
        if other.op == "negative" or (other.literal or 0) < 0:
            return self + -other
        return _arithmetic("subtract", operator.sub, self, other)

    def __neg__(self) -> Formula:
        if self.op == "negative":
            return self.args[0]
        return _arithmetic("negative", lambda x: 0 - x, self)

    def __mul__(self, other: Operand) -> Formula:
        other = number(other)
        for one, rest in ((self, other), (other, self)):
            if one.literal == 0:
                return one
            if one.literal is not None and math.isclose(one.literal, 1, rel_tol=1e-15):
                return rest
            if one.op == "negative" or (one.literal or 0) < 0:
                return -(-self * other if one is self else self * -other)
            if one.literal == 0.5:
                return rest / 2
        if self.op == "divide":
            return self.args[0] * other / self.args[1]
        if other.op == "divide":
            return self * other.args[0] / other.args[1]
        return _arithmetic("multiply", operator.mul, self, other)

    def __truediv__(self, other: Operand) -> Formula:
        other = number(other)
        if other.literal == 1 or self.literal == 0:
            return self
        if self.op == "negative":
            return -(self.args[0] / other)
        if other.op == "divide":
            return self * other.args[1] / other.args[0]
        if self.op == "divide":
            below = self.args[1]
            return self.args[0] / (below * other if other.literal is None else other * below)
        return _arithmetic("divide", operator.truediv, self, other)

    def __pow__(self, other: Operand) -> Formula:
        power = number(other).literal
        if power == 1:
            return self
        if power is not None and power < 0:
            return 1 / self**-power
        if power is not None and self.op == "call" and self.text == "sqrt":
            return self.args[0] ** (power / 2)
        if power is not None and self.op == "divide" and self.args[0].literal == 1:
            return 1 / self.args[1] ** power
        return sqrt(self) if power == 0.5 else _arithmetic("power", operator.pow, self, number(other))

    def __radd__(self, other: float) -> Formula:
        return number(other) + self

    def __rsub__(self, other: float) -> Formula:
        return number(other) - self

    def __rmul__(self, other: float) -> Formula:
        return number(other) * self

    def __rtruediv__(self, other: float) -> Formula:
        return number(other) / self

    def __matmul__(self, other: Formula) -> Formula:
        """A matrix times a matrix or a vector, or a vector times either."""

        def product(left: Expr, right: Expr) -> Expr:
            if self.rank == other.rank == 2:
                return left @ right
            if self.rank == other.rank:
                return (left * right).sum(-1)
            if self.rank == 2:
                return (left * right[..., None, :]).sum(-1)
            return (left[..., None] * right).sum(-2)

        return applied("matmul", product, self, other, rank=self.rank + other.rank - 2)

    @property
    def T(self) -> Formula:
        return applied("transpose", ir.matrix_transpose if self.rank == 2 else operator.pos, self)


Operand = Formula | float


def number(value: Any, rank: int = 0) -> Formula:
    return value if isinstance(value, Formula) else Formula("number", expr=ir.constant(value), rank=rank)


def applied(
    op: str, function: Callable[..., Expr], *args: Formula, text: str = "", rank: int | None = None
) -> Formula:
    values = [arg.expr for arg in args if arg.expr is not None]
    expr = function(*values) if len(values) == len(args) else None
    rank = max(arg.rank for arg in args) if rank is None else rank
    return Formula(op, args, text, expr, rank, any(arg.per_row for arg in args))


def _arithmetic(op: str, function: Callable[..., Expr], *args: Formula) -> Formula:
    rank = max(arg.rank for arg in args)

    def aligned(*values: Expr) -> Expr:
        return function(*(trailing(value, rank - arg.rank) for value, arg in zip(values, args, strict=True)))

    found = applied(op, aligned, *args)
    if found.expr is not None and all(arg.literal is not None for arg in args):
        return number(found.expr.value)
    return found


def call(name: str, function: Callable[..., Expr], *args: Operand, rank: int | None = None) -> Formula:
    return applied("call", function, *map(number, args), text=name, rank=rank)


def log(x: Operand) -> Formula:
    x = number(x)
    if x.op == "divide" and x.args[0].literal == 1:
        return -log(x.args[1])
    return number(0) if x.literal == 1 else call("log", ir.log, x)


def sqrt(x: Formula) -> Formula:
    return call("sqrt", ir.sqrt, x)


def lgamma(x: Formula) -> Formula:
    return call("lgamma", ir.lgamma, x)


def inverse(matrix: Formula) -> Formula:
    is_inverse = matrix.op == "call" and matrix.text == "inv"
    return matrix.args[0] if is_inverse else call("inv", ir.inv, matrix)


def logdet(matrix: Formula) -> Formula:
    return call("logdet", lambda value: ir.slogdet(value)[1], matrix, rank=0)


def trace(matrix: Formula) -> Formula:
    return call("trace", lambda value: ir.diagonal(value).sum(-1), matrix, rank=0)


def outer(vector: Formula) -> Formula:
    return call("outer", lambda value: value[..., :, None] * value[..., None, :], vector, rank=2)


def total(vector: Formula) -> Formula:
    """The sum of a vector's elements."""
    return call("total", lambda value: value.sum(-1), vector, rank=0)


def summed(element: Formula, shape: ir.Shape) -> Formula:
    """The sum over the elements of an array, of a formula that is written for one of them."""
    return call("total", lambda value: ir.broadcast_to(value, shape).sum(), element)


def symbol(text: str, value: Formula | None = None, rank: int = 0) -> Formula:
    """One of the derivation's own names. Digits at its end are a subscript."""
    if value is None:
        return Formula("symbol", text=text, rank=rank)
    return replace(value, op="symbol", args=(value,), text=text)


def named(text: str, expr: Expr | None = None, rank: int = 0, per_row: bool = False) -> Formula:
    """One of the user's names, which is printed as it was written."""
    return Formula("name", (), text, expr, rank, per_row)


def written(op: str, *args: Formula, text: str = "") -> Formula:
    """Notation that has no value, such as a conditional bar or an integral."""
    return Formula(op, args, text)


def new(response: str) -> Formula:
    return written("call", named(response), text="new")


def listing(items: Sequence[Formula]) -> Formula:
    return items[0] if len(items) == 1 else written("commas", *items)


def given(subject: Formula, conditions: Sequence[Formula]) -> Formula:
    return written("given", subject, listing(conditions)) if conditions else subject


def density(subject: Formula, conditions: Sequence[Formula] = ()) -> Formula:
    return written("call", given(subject, conditions), text="p")


def distribution(family: str, /, *args: Formula, **keywords: Formula) -> Formula:
    by_name = (written("keyword", value, text=key) for key, value in keywords.items())
    return written("distribution", *args, *by_name, text=family)


def rewritten(formula: Formula, change: Callable[[Formula], Formula | None]) -> Formula:
    """With each largest part that `change` has an answer for replaced, and nothing simplified."""
    if (changed := change(formula)) is not None:
        return changed
    if formula.op == "symbol":
        return formula
    return replace(formula, args=tuple(rewritten(arg, change) for arg in formula.args))


PI = symbol("pi", number(math.pi))
LOG_TWO_PI = log(2 * PI)
