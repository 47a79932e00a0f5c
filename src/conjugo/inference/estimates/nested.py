"""Integrating out what a plan could not: by Laplace's method, or by quadrature around the same mode.

Both give the exact gradient of the approximation, through the inner mode and its curvature (as in TMB:
Kristensen and others, 2016).
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.errors import ConjugoError, listed
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.delta_method import DeltaMethod
from conjugo.inference.estimates.group_quadrature import GroupQuadrature
from conjugo.inference.estimates.irregularities import as_reported
from conjugo.inference.estimates.search import Maximum
from conjugo.inference.estimates.smoothing import kinks
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.numerics.hessian import LARGEST_BORDER, Curvature, with_gradient
from conjugo.numerics.optimiser import Arrow, ascend
from conjugo.reduce.epochs import AS_WRITTEN, Epochs
from conjugo.reduce.gaussian.selection import find_blocks
from conjugo.reduce.plan import Reduction

_MOST_STEPS = 25
_SETTLED, _ROUNDING = 1e-21, 1e-8  # squared distances to the mode, in standard deviations
_CONTRACTION = 0.05
_SCATTER = (0.3, 1.0, 3.0, 30.0)  # distances from the mode, in the prior's scale
_RIVAL_GAP = 5.0  # a mode whose log density is further down than this has no weight


class NestedLaplace:
    """The log marginal density of the `outer` coordinates, with the other parameters integrated out.

    With more `nodes` than one, which needs independent groups, the integral is by quadrature.
    """

    def __init__(self, reduced: Structure, outer: Coordinates, epochs: Epochs = AS_WRITTEN) -> None:
        self._arguments, self.nodes = (reduced, outer, epochs), 1
        latents = [one for name, one in reduced.parameters.items() if name not in outer.values]
        self.space = epochs.centred(Coordinates(latents, [one.name for one in latents]), outer.values)
        self.outer = outer
        (density,) = outer.express(self.space.density(reduced.terms, jacobian=True))
        self.names = listed(as_reported(reduced, [one.name for one in latents]))
        if any(node.variables - {free.attr.name for free in outer.free} for node in kinks(density)):
            raise ConjugoError(
                f"{self.names} cannot be integrated out by its curvature, as an absolute value or a Laplace "
                "distribution puts corners in its density. Use a Normal or a StudentT, or fit()."
            )
        self.curvature = Curvature(density, self.space.free, outer.free)
        if self.curvature.pattern is None:
            raise ConjugoError(
                f"Too many elements of {self.names} are linked to integrate them out: the limit is "
                f"{LARGEST_BORDER:,} beyond the largest grouping factor. Use fit()."
            )
        self.pattern, self.size = self.curvature.pattern, self.space.dimension
        self.joint = with_gradient(self.curvature.density, self.curvature.inputs)
        self._start, self._best = np.zeros(self.size), -math.inf
        self._nearby: Arrow | None = None
        self._measured: tuple[Array, DeltaMethod | None] = np.full(1, np.nan), None
        self._last: tuple[Array, Arrow] | None = None
        blocks = find_blocks(Reduction(reduced, frozenset(outer.values)))[0]
        self.exact = sum(len(block.parameters) for block in blocks) == len(latents)  # all are linear-Gaussian

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process compiles its own code, and starts from the best inner mode so far."""
        return (
            NestedLaplace,
            self._arguments,
            {"_start": self._start, "_best": self._best, "nodes": self.nodes},
        )

    @cached_property
    def groups(self) -> GroupQuadrature:
        return GroupQuadrature(self.curvature)

    def start_at(self, latents: Array, position: Array) -> None:
        """Follow the inner mode that is next to `latents` at this position."""
        self._start = latents
        self(position)

    def use_nodes(self, nodes: int) -> None:
        self.nodes, self._best = nodes, -math.inf

    def _factorised(self, point: Array) -> Arrow | None:
        """A normal model's curvature does not move with the point, so one factorisation serves."""
        entries = self.curvature.entries(point)
        if not np.isfinite(entries).all():
            return None
        if self._last is None or not np.array_equal(entries, self._last[0]):
            self._last = entries, Arrow(self.pattern, entries)
        return self._last[1]

    def _follow(self, point: Array, arrow: Arrow | None) -> tuple[Array, Arrow] | None:
        """Full Newton steps, with an old factorisation while it converges quickly. None if one fails.

        From the mode at a nearby position this takes about two factorisations, where `ascend` takes eight.
        """
        point, size, last, height = point.copy(), self.size, math.inf, -math.inf
        for _ in range(_MOST_STEPS):
            value, gradient = self.joint(point)
            if not math.isfinite(value + gradient.sum()) or (value < height and last > 1e-3):
                return None
            left = math.inf if arrow is None else float((arrow.whiten(gradient[:size]) ** 2).sum())
            if arrow is None or not _SETTLED < left < _CONTRACTION * last:
                arrow = self._factorised(point)
                if arrow is None or not arrow.positive:
                    return None
                left = float((arrow.whiten(gradient[:size]) ** 2).sum())
                if left < 10 * _SETTLED or 0.25 * last < left < _ROUNDING:
                    return point, arrow
            point[:size] += arrow.solve(gradient[:size])
            last, height = left, value
        return None

    def _climb(self, start: Array, position: Array) -> tuple[Array, Arrow] | None:
        def density(latents: Array) -> tuple[float, Array]:
            value, gradient = self.joint(np.concatenate([latents, position]))
            return value, gradient[: self.size]

        end = ascend(density, start, self.space.logs, self.curvature.hessian(position))
        return self._follow(np.concatenate([end, position]), None)

    def mode(self, position: Array) -> tuple[Array, Arrow] | None:
        """The inner mode followed by the position, and the curvature there. None if none was found."""
        point = np.concatenate([self._start, position])
        found = (self._nearby and self._follow(point, self._nearby)) or self._follow(point, None)
        if found is None:
            starts = [self._start, np.zeros(self.size)]
            heights = [self.joint(np.concatenate([start, position]))[0] for start in starts]
            found = self._climb(starts[not heights[0] >= heights[1]], position)
        return found

    def _scattered(self, point: Array) -> Iterator[Array]:
        generator = np.random.default_rng(0)
        for distance in _SCATTER:
            for _ in range(self.pattern.slots):
                step = distance * generator.choice([-1, 1], self.size)
                yield from (point[: self.size] + step, point[: self.size] - step)

    def has_rival_mode(self, position: Array) -> bool:
        """Whether the integrand, or that of one group, has a second mode of some weight."""
        if (found := self.mode(position)) is None:
            return False
        (point, arrow), size = found, self.size
        starts, diagonal = list(self._scattered(point)), self.pattern.diagonal
        bends = (self.curvature.entries(np.concatenate([start, position]))[diagonal] for start in starts)
        if not any((bend < -1e-9 * np.abs(bend).max()).any() for bend in bends):
            return False  # every row is concave in every effect
        sd, heights = arrow.spread().sd, self.groups.totals(point[None])[0]
        for other, _ in filter(None, (self._climb(start, position) for start in starts)):
            moved = np.abs(other - point)[:size] > sd
            if moved.any() and self.joint(other)[0] > self.joint(point)[0] - _RIVAL_GAP:
                return True
            # Groups that fell into poor modes would hide the others, so each is also judged alone.
            other[self.pattern.border] = point[self.pattern.border]
            gains = self.groups.totals(other[None])[0] - heights
            if (gains[self.pattern.group[moved & (self.pattern.group >= 0)]] > -_RIVAL_GAP).any():
                return True
        return False

    def conditional(self, expr: Expr, position: Array) -> tuple[Array, Array] | None:
        """The value and sd at the inner mode, of an expression of the unknowns."""
        if not np.array_equal(position, self._measured[0]):
            self._measured = position, None
            if found := self.mode(position):
                maximum = Maximum(found[0][: self.size], 0.0, found[1].spread(), np.zeros(self.size))
                self._measured = position, DeltaMethod(self.space, maximum, given=self.outer.at(position))
        if (delta := self._measured[1]) is None:
            return None
        measured = delta.measure(expr)
        return measured.value, measured.se

    def outer_gradient(self, point: Array, arrow: Arrow, gradient: Array, slopes: Array) -> Array:
        """The total derivative of a function with these slopes in the mode's point and in its curvature."""
        gradient = gradient + self.curvature.gradient_of_entries(point, slopes * (2 - self.pattern.diagonal))
        return (gradient - self.curvature.times(point, arrow.solve(gradient[: self.size])))[self.size :]

    def integrate(self, position: Array, nodes: int) -> tuple[float, Array]:
        if (found := self.mode(position)) is None:
            return -math.inf, np.zeros(len(position))
        point, arrow = found
        if nodes == 1:
            (value, gradient), slopes = self.joint(point), -arrow.inverse_entries() / 2
        else:
            value, gradient, slopes = self.groups.integral(point, arrow, nodes)
        value += self.size * HALF_LOG_TWO_PI - arrow.log_root
        if value > self._best and nodes == self.nodes:
            self._start, self._nearby, self._best = point[: self.size], arrow, value
        return value, self.outer_gradient(point, arrow, gradient, slopes)

    def __call__(self, position: Array) -> tuple[float, Array]:
        return self.integrate(position, self.nodes)
