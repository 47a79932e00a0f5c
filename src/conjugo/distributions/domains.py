"""The values a parameter may take. Each test is written once, and runs on numbers and on expressions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions.algebra import is_gathered
from conjugo.distributions.conditions import TOLERANCE, columns, is_covariance, throughout, unproved
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr


@dataclass(frozen=True)
class Domain:
    """`elements` gives the tests of each number; `whole` tests each vector or matrix, as an expression."""

    expected: str
    remedy: str
    elements: Callable[[Any], tuple[Any, ...]]
    event_ndim: int = 0
    whole: Callable[[Expr], Expr] | None = None
    square: bool = True

    def conditions(self, value: Expr) -> list[Expr]:
        """What must be tested of a parameter that depends on variables, per batch element."""
        if (
            self.event_ndim
            and is_gathered(value)
            and value.attr + len(value.args) - 1 <= value.args[0].ndim - self.event_ndim
        ):
            source, batch = value.args[0], value.args[0].shape[: -self.event_ndim]
            tests = (ir.broadcast_to(test, batch) for test in self.conditions(source))
            return [ir.rebuild(value, [test, *value.args[1:]]) for test in tests]
        whole = unproved([self.whole(value)]) if self.whole else []
        return unproved(self.elements(value), self.event_ndim) + whole

    def check_shape(self, family: str, name: str, value: Expr) -> None:
        event = value.shape[-self.event_ndim :]
        if len(event) < self.event_ndim or (self.square and len(set(event)) > 1) or not all(event):
            kind = "a vector (its last axis)" if self.event_ndim == 1 else "a square matrix"
            raise ConjugoError(
                f"{family}'s {name} must be {kind}, but {value!r} has shape {value.shape}. "
                "Pass a list or an array, or build one with cj.stack."
            )

    def check(self, family: str, name: str, value: Expr) -> None:
        """Refuse numbers outside the domain."""
        if value.literal is not None and all(self.elements(value.literal)):
            return
        values = value.value
        valid = np.logical_and.reduce(self.elements(values))
        if self.whole and valid.all():
            valid = self.whole(ir.constant(values)).value != 0
        if not valid.all():
            at = first_failure(valid)
            source = f"{value!r} " if value.op == "data" else ""
            remedy = "Fill in or drop missing values." if np.isnan(values[at]).any() else self.remedy
            raise ConjugoError(
                f"{family}'s {name} must be {self.expected}, but {source}is "
                f"{show(values[at])}{position(at)}. {remedy}"
            )


def show(values: Any) -> str:
    """Numbers for a message, with enough digits to see why 1.0000001 is not a probability."""
    return ir.describe_numbers(values) if np.ndim(values) else f"{float(values):.15g}"


def first_failure(valid: Any) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmin(valid), np.shape(valid))))


def position(at: tuple[int, ...]) -> str:
    return f" at position {at[0] if len(at) == 1 else at} (counting from 0)" if at else ""


def check_order(family: str, low: Expr, high: Expr, *, strict: bool) -> None:
    """Refuse fixed limits that leave nothing between them."""
    if low.variables or high.variables:
        return
    valid = low.value < high.value if strict else low.value <= high.value
    if not valid.all():
        at = first_failure(valid)
        lowest, highest = (limit[at] for limit in np.broadcast_arrays(low.value, high.value))
        raise ConjugoError(
            f"{family}'s low must be {'below' if strict else 'at most'} its high, but low is {show(lowest)} "
            f"and high is {show(highest)}{position(at)}. Swap or widen the limits."
        )


def _finite(value: Any) -> tuple[Any, ...]:
    return (abs(value) < math.inf,)


def _positive(value: Any) -> tuple[Any, ...]:
    return value > 0, value < math.inf


def _non_negative(value: Any) -> tuple[Any, ...]:
    return value >= 0, value < math.inf


def _not_missing(value: Any) -> tuple[Any, ...]:
    return (value <= math.inf,)


def _sums_to_one(value: Expr) -> Expr:
    if value.op == "exp" and value.args[0].op == "subtract" and value is ir.softmax(value.args[0].args[0]):
        return ir.constant(1)
    if value.op != "concatenate":
        return abs(value.sum(-1) - 1) <= TOLERANCE
    first, *others = columns(value)
    if len(others) == 1 and (1 - first is others[0] or 1 - others[0] is first):
        return ir.constant(1)
    return abs(sum(others, first) - 1) <= TOLERANCE


def _is_factor(value: Expr) -> Expr:
    if value.op == "cholesky":
        return throughout(ir.diagonal(value) > 0, 1)
    above = ir.constant(1 - np.tri(value.shape[-1]))
    return throughout(ir.equal(value * above, 0), 2) * throughout(ir.diagonal(value) > 0, 1)


_RESCALE = "Check how it was computed."
_ON_LOG_SCALE = "Give a value above 0, or model its logarithm and pass cj.exp of that."

REAL = Domain("a finite number", _RESCALE, _finite)
EXTENDED = Domain("a number", _RESCALE, _not_missing)
POSITIVE = Domain("positive and finite", _ON_LOG_SCALE, _positive)
NON_NEGATIVE = Domain("finite and at least 0", _ON_LOG_SCALE, _non_negative)
LOG_RATE = Domain("below infinity", _RESCALE, lambda value: (value < math.inf,))
PROBABILITY = Domain(
    "from 0 to 1",
    "Divide a percentage by 100, or pass log odds as logit=.",
    lambda value: (value >= 0, value <= 1),
)
POSITIVE_PROBABILITY = Domain(
    "above 0 and at most 1", "Divide a percentage by 100.", lambda value: (value > 0, value <= 1)
)
FRACTION = Domain(
    "between 0 and 1, both excluded", "Divide a percentage by 100.", lambda value: (value > 0, value < 1)
)
WHOLE = Domain("a whole number", "Round it.", lambda value: (*_finite(value), value == np.floor(value)))
COUNT = Domain(
    "a whole number, at least 0",
    "Pass the number of trials.",
    lambda value: (*_non_negative(value), value == np.floor(value)),
)
REAL_VECTOR = Domain("finite", _RESCALE, _finite, 1)
POINTS = Domain("finite", _RESCALE, _finite, 2, square=False)
POSITIVE_VECTOR = Domain("positive and finite", _ON_LOG_SCALE, _positive, 1)
NON_NEGATIVE_VECTOR = Domain("finite and at least 0", _ON_LOG_SCALE, _non_negative, 1)
LOGITS = Domain(
    "below infinity, and finite for at least one category",
    _RESCALE,
    LOG_RATE.elements,
    1,
    lambda value: ir.max(value, -1) > -math.inf,
)
SIMPLEX = Domain(
    "probabilities that sum to 1",
    "Divide weights of at least 0 by their sum.",
    lambda value: (value >= 0,),
    1,
    _sums_to_one,
)
INCREASING = Domain(
    "finite and increasing",
    "Sort them, or declare the parameter with ordered=True.",
    _finite,
    1,
    lambda value: throughout(value[..., :-1] < value[..., 1:], 1),
)
COVARIANCE = Domain(
    "symmetric and positive definite",
    "Remove redundant rows and columns, or add a small number to the diagonal.",
    _finite,
    2,
    is_covariance,
)
FACTOR = Domain(
    "lower triangular with a positive diagonal",
    "Pass cj.cholesky of the covariance; transpose an upper factor.",
    _finite,
    2,
    _is_factor,
)


def probabilities(name: str, values: Any) -> Array:
    """Numbers from 0 to 1, or an error."""
    array = ir.as_expr(values).value
    valid = (array >= 0) & (array <= 1)
    if not valid.all():
        at = first_failure(valid)
        raise ConjugoError(
            f"{name} takes a probability from 0 to 1, but got {show(array[at])}{position(at)}. "
            "Write 95% as 0.95."
        )
    return array
