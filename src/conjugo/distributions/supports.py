"""The sets on which distributions live, and smooth maps onto them from unconstrained space."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions.conditions import (
    TOLERANCE,
    all_of,
    is_covariance,
    may_be_infinite,
    proved,
    throughout,
    unproved,
)
from conjugo.errors import ConjugoError
from conjugo.ir import Bounds, Expr, Shape


class Support:
    """A set of scalars, vectors or matrices. Shapes passed to it are full shapes, event axes last."""

    event_ndim = 0

    @property
    def description(self) -> str:
        """What a value must be, in words for an error message."""
        raise NotImplementedError

    def bounds(self) -> Bounds:
        """A loose numeric hull of the elements."""
        raise NotImplementedError

    def fixed(self) -> Support:
        """The same set with limits that depend on variables loosened to their hull."""
        return self

    def matches(self, other: Support) -> bool:
        """Whether the two are visibly the same set."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self) is type(other) and all(mine is theirs for mine, theirs in pairs)

    def free_shape(self, shape: Shape) -> Shape:
        return shape

    def constrain(self, free: Expr, shape: Shape) -> tuple[Expr, Expr]:
        """The value for unconstrained `free`, and the log Jacobian determinant of the whole map."""
        raise self._not_smooth()

    def unconstrain(self, value: Expr) -> Expr:
        raise self._not_smooth()

    def _not_smooth(self) -> ConjugoError:
        return ConjugoError(f"A value that must be {self.description} cannot be moved by a gradient.")

    def _element_tests(self, x: Expr) -> list[Expr]:
        return []

    def _event_tests(self, x: Expr) -> list[Expr]:
        return []

    def contains(self, x: Expr) -> Expr:
        """1 for each batch element in the set, edges included, and 0 for the others."""
        return throughout(all_of(self._element_tests(x)), self.event_ndim) * all_of(self._event_tests(x))

    def conditions(self, x: Expr) -> list[Expr]:
        """The parts of `contains` that neither the data nor the bounds of x prove."""
        return unproved(self._element_tests(x), self.event_ndim) + unproved(self._event_tests(x))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.description}>"


def _limit(value: Any, absent: float) -> Expr | None:
    if value is None:
        return None
    limit = ir.as_expr(value)
    return None if ir.is_fixed(limit) and limit.size and (limit.value == absent).all() else limit


class Interval(Support):
    """Numbers from `low` to `high`. None, or an infinite element, means no limit."""

    def __init__(
        self, low: Any = None, high: Any = None, integer: bool = False, *, event_ndim: int = 0
    ) -> None:
        self.low, self.high, self.integer = _limit(low, -math.inf), _limit(high, math.inf), integer
        self.event_ndim = event_ndim
        self.isolated = integer or (self.low is not None and self.low is self.high)  # holds separate points

    @property
    def limits(self) -> tuple[Expr, Expr]:
        """Both limits, with infinities for those that are absent."""
        low = ir.constant(-math.inf) if self.low is None else self.low
        return low, ir.constant(math.inf) if self.high is None else self.high

    @property
    def description(self) -> str:
        kind = "a whole number" if self.integer else "a number"
        if self.low is None:
            unlimited = kind if self.integer else "a finite number"
            return unlimited if self.high is None else f"{kind} of at most {self.high!r}"
        if self.high is None:
            return f"{kind} of at least {self.low!r}"
        return (
            f"exactly {self.low!r}" if self.low is self.high else f"{kind} from {self.low!r} to {self.high!r}"
        )

    def bounds(self) -> Bounds:
        low, high = self.limits
        return Bounds(ir.bounds(low).low, ir.bounds(high).high, self.integer)

    def fixed(self) -> Interval:
        low, high = self.limits
        if not (low.variables or high.variables):
            return self
        hull = self.bounds()
        return Interval(
            hull.low if low.variables else low, hull.high if high.variables else high, self.integer
        )

    def within(self, low: Expr, high: Expr) -> Interval:
        """The part of the set from `low` to `high`."""
        if self.integer:
            low = low if ir.bounds(low).integer else -ir.floor(-low)
            high = high if ir.bounds(high).integer else ir.floor(high)
        start, end = self.limits
        low = low if proved(start <= low) else start if proved(low <= start) else ir.maximum(start, low)
        high = high if proved(high <= end) else end if proved(end <= high) else ir.minimum(end, high)
        part = Interval(plain(low), plain(high), self.integer)
        part.isolated = self.isolated
        return part

    def _element_tests(self, x: Expr) -> list[Expr]:
        tests = [abs(x) < math.inf]
        tests += [] if self.low is None else [self.low <= x]
        tests += [] if self.high is None else [x <= self.high]
        return [*tests, ir.equal(x, ir.floor(x))] if self.integer else tests

    def _cases(self) -> tuple[Expr, Expr]:
        """Where each limit is finite: a plain 0 or 1 unless that varies between elements."""
        low, high = (
            ir.constant(0) if limit is None else abs(limit) < math.inf if may_be_infinite(limit) else None
            for limit in (self.low, self.high)
        )
        return ir.constant(1) if low is None else low, ir.constant(1) if high is None else high

    def _by_case(self, both: Expr, low_only: Expr, high_only: Expr, neither: Expr) -> Expr:
        has_low, has_high = self._cases()
        with_low, without = _choose(has_high, both, low_only), _choose(has_high, high_only, neither)
        return _choose(has_low, with_low, without)

    def constrain(self, free: Expr, shape: Shape) -> tuple[Expr, Expr]:
        if self.isolated:
            raise self._not_smooth()
        low, high = self.limits
        value = self._by_case(
            low + (high - low) * ir.expit(free), low + ir.exp(free), high - ir.exp(-free), free
        )
        between = ir.log(high - low) - ir.softplus(free) - ir.softplus(-free)
        slope = self._by_case(between, free, -free, ir.constant(0))
        return value, slope if slope.literal == 0 else slope.sum()

    def unconstrain(self, value: Expr) -> Expr:
        if self.isolated:
            raise self._not_smooth()
        low, high = self.limits
        above, below = ir.log(value - low), ir.log(high - value)
        return self._by_case(above - below, above, -below, value)


def _choose(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    if condition.literal is None:
        return ir.where(condition, chosen, otherwise)
    return chosen if condition.literal else otherwise


class Union(Interval):
    """Several sets of numbers together. It is mapped as their hull, unless it holds isolated points."""

    def __init__(self, parts: Sequence[Interval]) -> None:
        self.parts = tuple(parts)
        lows, highs = zip(*(part.limits for part in parts), strict=True)
        super().__init__(
            None if any(part.low is None for part in parts) else _extreme(ir.minimum, lows),
            None if any(part.high is None for part in parts) else _extreme(ir.maximum, highs),
            all(part.integer for part in parts),
        )
        self.isolated = any(part.isolated for part in parts)

    @property
    def description(self) -> str:
        return ", or ".join(dict.fromkeys(part.description for part in self.parts))

    def fixed(self) -> Interval:
        return Union([part.fixed() for part in self.parts])

    def _element_tests(self, x: Expr) -> list[Expr]:
        if any(not part.conditions(x) for part in self.parts):
            return [abs(x) < math.inf]
        return [functools.reduce(ir.maximum, dict.fromkeys(part.contains(x) for part in self.parts))]

    def within(self, low: Expr, high: Expr) -> Interval:
        return Union([part.within(low, high) for part in self.parts])


def _extreme(pick: Any, limits: Sequence[Expr]) -> Expr:
    return plain(functools.reduce(pick, dict.fromkeys(limits)))


def plain(limit: Expr) -> Expr:
    """A literal in place of arithmetic on literals, so that it simplifies and prints as a number."""
    return limit if limit.shape or ir.leaves([limit]) else ir.fold(limit)


def _edge(value: Expr, fill: float) -> Expr:
    """A column that can be joined to the last axis of `value`."""
    return ir.broadcast_to(fill, (*value.shape[:-1], 1))


class Simplex(Support):
    """Probability vectors, by stick breaking, under which a Dirichlet has independent coordinates."""

    event_ndim = 1
    description = "a vector of probabilities that sum to 1"

    def bounds(self) -> Bounds:
        return Bounds(0, 1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def _element_tests(self, x: Expr) -> list[Expr]:
        return [x >= 0]

    def _event_tests(self, x: Expr) -> list[Expr]:
        return [abs(x.sum(-1) - 1) <= TOLERANCE]

    @staticmethod
    def _centre(size: int) -> Expr:
        """Offsets that send 0 to equal probabilities."""
        return ir.constant(np.log(np.arange(size - 1, 0, -1)))

    def constrain(self, free: Expr, shape: Shape) -> tuple[Expr, Expr]:
        odds, zero = free - self._centre(shape[-1]), _edge(free, 0)
        used = ir.concatenate([zero, ir.cumsum(ir.softplus(odds), -1)], -1)
        logs = -(used + ir.concatenate([ir.softplus(-odds), zero], -1))
        return ir.exp(logs), logs.sum()

    def unconstrain(self, value: Expr) -> Expr:
        rest = ir.cumsum(value[..., 1:], -1, reverse=True)
        return ir.log(value[..., :-1]) - ir.log(rest) + self._centre(value.shape[-1])


class Ordered(Support):
    """Vectors that increase along the last axis, inside an interval that their elements share."""

    event_ndim = 1

    def __init__(self, interval: Interval) -> None:
        if not isinstance(interval, Interval) or interval.isolated:
            raise ConjugoError(f"Only continuous numbers can be ordered, not {interval.description}.")
        low, high = interval.limits
        self.interval = Interval(self._shared(low), self._shared(high))

    @staticmethod
    def _shared(limit: Expr) -> Expr:
        if limit.shape[-1:] in ((), (1,)) and not (limit.shape and may_be_infinite(limit)):
            return limit
        if ir.is_fixed(limit) and limit.value.min() == limit.value.max():
            return ir.constant(limit.value.min())
        raise ConjugoError(
            f"An ordered vector's elements must share their limits, but {limit!r} varies. Use one number."
        )

    @property
    def description(self) -> str:
        return f"an increasing vector, each element {self.interval.description}"

    def bounds(self) -> Bounds:
        return self.interval.bounds()

    def fixed(self) -> Ordered:
        return Ordered(self.interval.fixed())

    def _element_tests(self, x: Expr) -> list[Expr]:
        return self.interval._element_tests(x)

    def _event_tests(self, x: Expr) -> list[Expr]:
        return [throughout(x[..., :-1] <= x[..., 1:], 1)]

    def constrain(self, free: Expr, shape: Shape) -> tuple[Expr, Expr]:
        low, high = self.interval.low, self.interval.high
        if low is not None and high is not None:
            gaps, slope = Simplex().constrain(free, (*shape[:-1], shape[-1] + 1))
            width = ir.broadcast_to(ir.log(high - low), shape).sum()
            return low + (high - low) * ir.cumsum(gaps[..., :-1], -1), slope + width
        if low is not None:
            return low + ir.cumsum(ir.exp(free), -1), free.sum()
        if high is not None:
            return high - ir.cumsum(ir.exp(free), -1, reverse=True), free.sum()
        steps = ir.concatenate([free[..., :1], ir.exp(free[..., 1:])], -1)
        return ir.cumsum(steps, -1), free[..., 1:].sum()

    def unconstrain(self, value: Expr) -> Expr:
        low, high = self.interval.low, self.interval.high
        steps = value[..., 1:] - value[..., :-1]
        if low is None and high is None:
            return ir.concatenate([value[..., :1], ir.log(steps)], -1)
        first = [] if low is None else [value[..., :1] - low]
        last = [] if high is None else [high - value[..., -1:]]
        gaps = ir.concatenate([*first, steps, *last], -1)
        return Simplex().unconstrain(gaps) if first and last else ir.log(gaps)


class Counts(Support):
    """Vectors of whole numbers that sum to `total`, or to anything if that is None."""

    event_ndim = 1

    def __init__(self, total: Expr | None) -> None:
        self.total = total

    @property
    def description(self) -> str:
        return "a vector of counts" + ("" if self.total is None else f" that sum to {self.total!r}")

    def bounds(self) -> Bounds:
        return Bounds(0, math.inf if self.total is None else ir.bounds(self.total).high, True)

    def fixed(self) -> Counts:
        return self if self.total is None or ir.is_fixed(self.total) else Counts(None)

    def _element_tests(self, x: Expr) -> list[Expr]:
        return Interval(0, integer=True)._element_tests(x)

    def _event_tests(self, x: Expr) -> list[Expr]:
        return [] if self.total is None else [ir.equal(x.sum(-1), self.total)]


class MeanAndVariance(Support):
    """Pairs of a real number and a positive one."""

    event_ndim = 1
    description = "a pair (mean, variance) with a positive variance"

    def bounds(self) -> Bounds:
        return Bounds()

    def _element_tests(self, x: Expr) -> list[Expr]:
        return [abs(x) < math.inf]

    def _event_tests(self, x: Expr) -> list[Expr]:
        return [x[..., 1] >= 0]

    def constrain(self, free: Expr, shape: Shape) -> tuple[Expr, Expr]:
        return ir.concatenate([free[..., :1], ir.exp(free[..., 1:])], -1), free[..., 1].sum()

    def unconstrain(self, value: Expr) -> Expr:
        return ir.concatenate([value[..., :1], ir.log(value[..., 1:])], -1)


def _below_diagonal(values: Expr, size: int) -> Expr:
    """Matrices with `values` below the diagonal, row by row, and 0 elsewhere."""
    places = np.zeros((size, size))
    places[np.tril_indices(size, -1)] = 1 + np.arange(values.shape[-1])
    return ir.concatenate([_edge(values, 0), values], -1)[..., ir.constant(places)]


def _from_below_diagonal(matrix: Expr) -> Expr:
    rows, columns = np.tril_indices(matrix.shape[-1], -1)
    return matrix[..., rows, columns]


class CovarianceMatrix(Support):
    """Positive definite matrices. The factor is a diagonal of scales times a unit triangle."""

    event_ndim = 2
    description = "a symmetric, positive definite matrix"

    def bounds(self) -> Bounds:
        return Bounds()

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def _element_tests(self, x: Expr) -> list[Expr]:
        return [abs(x) < math.inf]

    def _event_tests(self, x: Expr) -> list[Expr]:
        return [is_covariance(x)]

    def constrain(self, free: Expr, shape: Shape) -> tuple[Expr, Expr]:
        size = shape[-1]
        logs = free[..., :size]
        factor = ir.exp(logs)[..., None] * (
            _below_diagonal(free[..., size:], size) + ir.constant(np.eye(size))
        )
        return ir.gram(factor), (size + 1) * logs.sum() + logs.size * math.log(2)

    def unconstrain(self, value: Expr) -> Expr:
        factor = ir.cholesky(value)
        scales = ir.diagonal(factor)
        return ir.concatenate([ir.log(scales), _from_below_diagonal(factor / scales[..., None])], -1)


class CorrelationMatrix(Support):
    """Correlation matrices, from partial correlations (Lewandowski, Kurowicka and Joe, 2009)."""

    event_ndim = 2
    description = "a correlation matrix: symmetric and positive definite, with 1 on the diagonal"

    def bounds(self) -> Bounds:
        return Bounds(-1, 1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def _element_tests(self, x: Expr) -> list[Expr]:
        return [abs(x) < math.inf]

    def _event_tests(self, x: Expr) -> list[Expr]:
        return [is_covariance(x), throughout(abs(ir.diagonal(x) - 1) <= TOLERANCE, 1)]

    def constrain(self, free: Expr, shape: Shape) -> tuple[Expr, Expr]:
        size = shape[-1]
        shrink = math.log(2) - free - ir.softplus(-2 * free)  # log sqrt(1 - tanh^2)
        logs = _below_diagonal(shrink, size)
        partial = _below_diagonal(ir.tanh(free), size) + ir.constant(np.eye(size))
        powers = ir.constant(size - np.tril_indices(size, -1)[1])
        return ir.gram(partial * ir.exp(ir.cumsum(logs, -1) - logs)), (powers * shrink).sum()

    def unconstrain(self, value: Expr) -> Expr:
        factor = ir.cholesky(value)
        partial = _from_below_diagonal(factor / ir.sqrt(ir.cumsum(ir.square(factor), -1, reverse=True)))
        return 0.5 * (ir.log1p(partial) - ir.log1p(-partial))
