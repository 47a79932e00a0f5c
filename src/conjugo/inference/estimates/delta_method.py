"""An expression at a mode: its value or limit, and its standard error by the delta method."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.search import Maximum
from conjugo.inference.estimates.support import element_limits
from conjugo.ir import Array, Expr
from conjugo.numerics.dependence import joined
from conjugo.numerics.hessian import tags_read
from conjugo.numerics.optimiser import Function

_INVOLVED = 0.02  # standard errors
_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Gauge:
    """A choice among equally good points: move along `directions` until `contrasts @ position` is zero."""

    directions: Array
    contrasts: Array

    def apply(self, rows: Array) -> Array:
        return np.asarray(rows - rows @ self.contrasts.T @ self.directions)


def smallest_effects(
    maximum: Maximum, space: Coordinates, names: Collection[str], function: Function
) -> Gauge | None:
    """Where unpooled effects can absorb other parameters, the split with the least sum of squared effects.

    That is the limit of the pooled estimates as their prior widens.
    """
    flat, effects = maximum.spread.flat, space.of(names) & ~space.logs
    if not flat.any() or not effects.any():
        return None
    others = ~effects & (maximum.ray == 0)
    sizes = np.abs(flat).max(0)[others]
    mixing, strengths, _ = np.linalg.svd(flat[:, others] / np.where(sizes > 0, sizes, 1))
    rank = int((strengths > 1e-4).sum())
    shared, own = np.split(mixing.T @ flat, [rank])
    loose = (np.abs(own) > 1e-6 * np.abs(flat).max(0)).any(0) | (maximum.ray != 0)
    mixing, strengths, turned = np.linalg.svd(shared * (effects & ~loose), full_matrices=False)
    kept = strengths > 1e-6 * np.abs(flat[:, effects]).max()
    gauge = Gauge((mixing.T @ shared)[kept] / strengths[kept, None], turned[kept])
    level = kept.any() and function(gauge.apply(maximum.position))[0] > maximum.value - 1e-5
    return gauge if level else None


@dataclass(frozen=True, eq=False)
class Measured:
    """Arrays of one shape. At a limit the standard error is NaN, and where `unidentified` it is infinite."""

    value: Array
    se: Array
    at_limit: np.ndarray
    unidentified: np.ndarray


class DeltaMethod:
    """`given` has the values of any variables that lie outside the space."""

    def __init__(
        self,
        space: Coordinates,
        maximum: Maximum,
        gauge: Gauge | None = None,
        given: Mapping[str, Array] | None = None,
    ) -> None:
        self._given = given or {}
        if gauge is not None:
            flat = gauge.apply(maximum.spread.flat)
            flat = np.where(np.abs(flat) < 1e-5 * np.abs(maximum.spread.flat).max(0), 0, flat)
            maximum = replace(
                maximum, position=gauge.apply(maximum.position), spread=replace(maximum.spread, flat=flat)
            )
        self.space, self.maximum, self.gauge = space, maximum, gauge
        self._measured: dict[Expr, Measured] = {}

    @cached_property
    def point(self) -> dict[str, Array]:
        """The parameters at the end of the climb, which is short of any limit."""
        return self.space.at(self.maximum.position)

    def value(self, expr: Expr) -> Array:
        return self.measure(expr).value if self.maximum.ray.any() else ir.evaluate([expr], self.point)[0]

    def measure(self, expr: Expr) -> Measured:
        if expr not in self._measured:
            with np.errstate(all="ignore"):
                self._measured[expr] = self._measure(expr)
        return self._measured[expr]

    def _measure(self, expr: Expr) -> Measured:
        (free,) = ir.substitute(self.space.express(expr.reshape(-1)), self._given)
        linear = _Linearised(self.space, free, self.maximum.position)
        se, maximum = np.sqrt(self._variance(linear)), self.maximum
        low, high = element_limits({one.name: one for one in self.space.parameters}, expr, self._given)
        value, at_limit = self._limit(linear, se, low.ravel(), high.ravel())
        least = _INVOLVED * np.nan_to_num(se) + 1e-11 * np.abs(value)
        unidentified = (np.abs(linear.along(maximum.spread.flat)) > least).any(0) & ~at_limit
        sharp = linear.along((self.maximum.sharp * np.linspace(1, 2, len(maximum.position)))[None])[0] != 0
        at_limit |= sharp & self.maximum.constrained
        se = np.where(at_limit | sharp, np.nan, np.where(unidentified, np.inf, se))
        return Measured(*(part.reshape(expr.shape) for part in (value, se, at_limit, unidentified)))

    def _variance(self, linear: "_Linearised") -> Array:
        spread = self.maximum.spread
        variance = (linear.along(spread.shared) ** 2).sum(0)
        if len(spread.local) and linear.reads_one_of(spread.groups, np.asarray(spread.local.any(0))):
            variance += (linear.along(spread.local) ** 2).sum(0)
        elif len(spread.local):
            step = max(1, _AT_ONCE // len(spread.groups))
            for first in range(0, len(variance), step):
                for at, slope in enumerate(linear.gradients(first, step), first):
                    variance[at] += sum(
                        (np.bincount(spread.groups, row * slope) ** 2).sum() for row in spread.local
                    )
        if self.gauge is not None:
            moves, contrasts = linear.along(self.gauge.directions), self.gauge.contrasts
            covariances = np.array([spread.times(contrast) for contrast in contrasts])
            variance += (moves * (covariances @ contrasts.T @ moves - 2 * linear.along(covariances))).sum(0)
        return np.asarray(np.maximum(variance, 0))

    def _limit(self, linear: "_Linearised", se: Array, low: Array, high: Array) -> tuple[Array, np.ndarray]:
        """Further along the ray, a value settles, closes in on an edge, or keeps going."""
        ray = self.maximum.ray
        here, nearer, nearest = linear.at(self.maximum.position + np.outer([0, 1, 2], ray))
        edges = np.where(np.abs(here - low) < np.abs(here - high), low, high)
        # A derived correlation may be on the same edge at both ends, so the way back is read in steps.
        behind = linear.at(self.maximum.position - np.outer(np.arange(1, 9) / 4, ray))
        gaps = np.abs(np.vstack([nearest, here, behind]) - edges)
        on_edge = (
            np.isfinite(edges)
            & (gaps[0] <= 0.1 * gaps[1] + 4e-16 * np.abs(edges))
            & (gaps[2:] > 10 * gaps[1] + 1e-15 * np.abs(edges)).any(0)
        )
        moves = np.abs(nearer - here) > _INVOLVED * np.nan_to_num(se) + 1e-7 * np.abs(here)
        diverges = moves & ~on_edge & ~(np.abs(nearest - nearer) < 0.5 * np.abs(nearer - here))
        value = np.where(moves & np.isfinite(nearest), nearest, here)
        value = np.where(on_edge, edges, np.where(diverges, np.copysign(math.inf, nearer - here), value))
        return value, on_edge | diverges

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, Array]:
        """From the normal approximation in the free coordinates."""
        steps = self.maximum.spread.draw(count, generator)[0]
        positions = self.space.stepped(
            self.maximum.position, self.gauge.apply(steps) if self.gauge else steps
        )
        given = {name: np.broadcast_to(one, (count, *one.shape)) for name, one in self._given.items()}
        return given | self.space.constrain(positions, given)


class _Linearised:
    """A flat expression of the coordinates, near one position."""

    def __init__(self, space: Coordinates, expr: Expr, position: Array) -> None:
        self._whole, (self._expr,) = joined(space.free, [expr])
        self._seed, self._here = ir.variable(None, self._expr.shape), {self._whole: ir.constant(position)}
        (self._pulled,) = ir.pull_back([(self._expr, self._seed)], [self._whole])

    @staticmethod
    def _rows(expr: Expr, symbol: Expr, rows: Array) -> Array:
        return ir.evaluate_draws([expr], {symbol.attr.name: rows}, len(rows))[0]

    def at(self, positions: Array) -> Array:
        return self._rows(self._expr, self._whole, positions)

    @cached_property
    def _pushed(self) -> Expr:
        """Reverse mode twice over is forward mode."""
        (pushed,) = ir.pull_back([(self._pulled, self._whole_step)], [self._seed])
        return ir.replace([pushed], self._here | {self._seed: ir.broadcast_to(1, self._seed.shape)})[0]

    @cached_property
    def _whole_step(self) -> Expr:
        return ir.variable(None, self._whole.shape)

    def along(self, directions: Array) -> Array:
        if not directions.any():
            return np.zeros((len(directions), self._expr.size))
        return self._rows(self._pushed, self._whole_step, directions)

    def gradients(self, first: int, count: int) -> Array:
        seeds = np.eye(min(count, self._expr.size - first), self._expr.size, first)
        return self._rows(ir.replace([self._pulled], self._here)[0], self._seed, seeds)

    def reads_one_of(self, groups: np.ndarray, members: np.ndarray) -> bool:
        tags = np.where(members, groups, -1)
        return ir.is_fixed(self._expr) or tags_read([self._expr], self._whole, tags) is not None
