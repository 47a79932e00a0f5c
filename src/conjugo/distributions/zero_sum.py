"""Vectors whose elements sum to zero, as a whole or in sets."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, log
from conjugo.distributions.conditions import TOLERANCE, throughout
from conjugo.distributions.domains import POSITIVE, REAL_VECTOR
from conjugo.distributions.structured import AnyLength
from conjugo.distributions.supports import Support
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Bounds, Expr, Shape


class ZeroSum(Support):
    """`components` has, for each element, the number of the set that sums to zero with it, or -1 for none.

    The map from free coordinates is a Householder reflection in each set, which takes the set's last axis to
    its diagonal. It keeps lengths, so densities are with respect to Lebesgue measure on the subspace.
    """

    event_ndim = 1

    def __init__(self, components: Any) -> None:
        self.components = np.asarray(components).astype(np.int64)
        length, count = self.components.size, self.components.max(initial=-1) + 1
        constrained = self.components >= 0
        if self.components.ndim != 1 or count != len(np.unique(self.components[constrained])):
            raise ValueError("the sets must be numbered from 0 along one axis")
        self._sets = np.where(constrained, self.components, count)  # the last holds the unconstrained
        self._sizes = np.append(np.bincount(self.components[constrained]), math.inf)
        self._lasts = np.zeros(count + 1, np.int64)
        np.maximum.at(self._lasts, self._sets, np.arange(length))
        self._free = np.delete(np.arange(length), self._lasts[:-1])

    @property
    def description(self) -> str:
        return "a vector that sums to 0" + (" in each connected part" if self.components.any() else "")

    def bounds(self) -> Bounds:
        return Bounds()

    def matches(self, other: Support) -> bool:
        return isinstance(other, ZeroSum) and np.array_equal(self.components, other.components)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], len(self._free))

    def totals(self, x: Expr) -> Expr:
        """For each element, the sum over its set."""
        if not self.components.any():
            return x.sum(-1, keepdims=True)
        sets = ir.constant(self._sets)
        return ir.scatter_add(x, [sets], (*x.shape[:-1], len(self._sizes)), x.ndim - 1)[..., sets]

    def centred(self, x: Expr) -> Expr:
        """The nearest vector in the set."""
        return x - self.totals(x) * self.shares

    @property
    def shares(self) -> Array:
        """One over the size of each element's set, or 0 if it is in none."""
        return 1 / self._sizes[self._sets]

    def _element_tests(self, x: Expr) -> list[Expr]:
        return [abs(x) < math.inf]

    def _event_tests(self, x: Expr) -> list[Expr]:
        return [
            throughout(abs(self.totals(x)) * (self.components >= 0) <= TOLERANCE * self.totals(abs(x)), 1)
        ]

    def constrain(self, free: Expr, shape: Shape) -> tuple[Expr, Expr]:
        padded = ir.scatter_add(free, [ir.constant(self._free)], shape, len(shape) - 1)
        weights = 1 / (self._sizes + np.sqrt(self._sizes))[self._sets]
        weights[self._lasts[:-1]] = 1 / np.sqrt(self._sizes[:-1])
        return padded - self.totals(padded) * weights, ir.constant(0)

    def unconstrain(self, value: Expr) -> Expr:
        sets = self._sets[self._free]
        return value[..., self._free] - value[..., self._lasts[sets]] * (1 / (1 + np.sqrt(self._sizes[sets])))


class SumToZeroNormal(AnyLength, stored_as="SumToZeroNormal"):
    """Independent Normal(0, sd) effects, given that all n sum to 0. Each has variance sd^2 (1 - 1 / n).

    Args:
        sd: The standard deviation of each effect, before the constraint.
        length: The number of elements. It is needed only outside a model.
    """

    domains: ClassVar = {"sd": POSITIVE, "elements": REAL_VECTOR}

    def __init__(self, sd: Any, *, length: int | None = None) -> None:
        super().__init__(length, sd=sd)

    def _check_structure(self) -> None:
        if self.is_sized and self.event_shape[0] < 2:
            raise ConjugoError("SumToZeroNormal needs at least two elements, as one alone could only be 0.")

    @property
    def support(self) -> ZeroSum:
        return ZeroSum(np.zeros(self.event_shape))

    def _log_density(self, x: Expr, sd: Expr, _: Expr) -> Expr:
        return -0.5 * ir.square(x).sum(-1) / ir.square(sd) - (x.shape[-1] - 1) * (log(sd) + HALF_LOG_TWO_PI)

    def _mean(self, *_: Array) -> float:
        return 0.0

    def _var(self, sd: Array, *_: Array) -> Array:
        return sd[..., None] ** 2 * (1 - 1 / self.event_shape[0])

    def _draw(self, generator: Generator, size: Shape, sd: Array, _: Array) -> Array:
        free = generator.standard_normal(size)
        return sd[..., None] * (free - free.mean(-1, keepdims=True))

    def __repr__(self) -> str:
        return f"SumToZeroNormal({self.arguments['sd']!r})"
