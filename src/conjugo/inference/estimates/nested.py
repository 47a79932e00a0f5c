"""Integrating out what a plan could not: by Laplace's method, or by adaptive Gauss-Hermite quadrature.

Both give the exact gradient of the approximation, through the inner mode and its curvature (as in TMB:
Kristensen and others, 2016).
"""

import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.codegen import Program
from conjugo.errors import ConjugoError
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.findings import as_reported, listed
from conjugo.inference.estimates.smoothing import kinks
from conjugo.ir import Array
from conjugo.model import Structure
from conjugo.numerics.hessian import LARGEST_BORDER, Curvature, with_gradient
from conjugo.numerics.optimiser import Arrow, Summit
from conjugo.reduce.gaussian.selection import find_blocks
from conjugo.reduce.plan import Reduction

_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_MOST_STEPS = 200
_SETTLED, _CONTRACTION = 1e-21, 0.05  # of the squared distance to the mode, in standard deviations
_NODES = {1: 25, 2: 11, 3: 7}  # along each axis, by the number of effects in a group


class Laplace:
    """The log marginal density of the `outer` coordinates, with the other parameters integrated out."""

    def __init__(self, reduced: Structure, outer: Coordinates) -> None:
        self._arguments: tuple[Any, ...] = reduced, outer
        latents = [one for name, one in reduced.parameters.items() if name not in outer.values]
        self.space, self.outer = Coordinates(latents, [one.name for one in latents]), outer
        (density,) = outer.express(self.space.density(reduced.terms, jacobian=True))
        self.names = listed(as_reported(reduced, [one.name for one in latents]))
        if any(node.variables - {free.attr.name for free in outer.free} for node in kinks(density)):
            raise ConjugoError(
                f"{self.names} cannot be integrated out by its curvature, as an absolute value or a Laplace "
                "law puts corners in its density. Use a Normal or StudentT law, or fit()."
            )
        self.curvature = Curvature(density, self.space.free, outer.free)
        if self.curvature.pattern is None:
            raise ConjugoError(
                f"Too many elements of {self.names} are linked to integrate them out: the limit is "
                f"{LARGEST_BORDER:,} beyond the largest grouping factor. Use fit()."
            )
        self.pattern, self.size = self.curvature.pattern, self.space.dimension
        self._joint = with_gradient(self.curvature.density, self.curvature.inputs)
        self._start, self._best = np.zeros(self.size), -math.inf
        self._nearby: Arrow | None = None
        self._last: tuple[Array, Arrow] | None = None
        blocks = find_blocks(Reduction(reduced, frozenset(outer.values)))[0]
        self.exact = sum(len(block.parameters) for block in blocks) == len(latents)  # all are linear-Gaussian

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process compiles its own code, and starts from the best inner mode so far."""
        return type(self), self._arguments, {"_start": self._start, "_best": self._best}

    def _step(self, point: Array, value: float, step: Array) -> tuple[Array, float, Array] | None:
        length = min(1.0, 5 / np.abs(step[: self.size]).max(where=self.space.logs, initial=1e-9))
        while not (found := self._joint(point + length * step))[0] >= value - 1e-12 * abs(value) - 1e-9:
            if (length := length / 4) < 1e-15:
                return None
        return (point + length * step, *found) if math.isfinite(found[1].sum()) else None

    def _factorised(self, point: Array) -> Arrow | None:
        """A normal model's curvature does not move with the point, so one factorisation serves."""
        if not np.isfinite(entries := self.curvature.entries(point)).all():
            return None
        if self._last is None or not np.array_equal(entries, self._last[0]):
            self._last = entries, Arrow(self.pattern, entries)
        return self._last[1]

    def _newton(self, point: Array, arrow: Arrow | None) -> tuple[Array, Arrow] | None:
        """Newton's method, which keeps an old factorisation for as long as it converges quickly."""
        (value, gradient), size, last = self._joint(point), self.size, math.inf
        if not math.isfinite(value + gradient.sum()):
            return None
        for _ in range(_MOST_STEPS):
            left = math.inf if arrow is None else float(arrow.solve(gradient[:size]) @ gradient[:size])
            if arrow is None or not _SETTLED < left < _CONTRACTION * last:
                if (arrow := self._factorised(point)) is None:
                    return None
                left = float(arrow.solve(gradient[:size]) @ gradient[:size])
                if left < 10 * _SETTLED or 0.25 * last < left < 1e-12:  # the second is rounding
                    return (point, arrow) if arrow.positive else None
            step = np.append(arrow.solve(gradient[:size]), np.zeros(len(point) - size))
            if (moved := self._step(point, value, step)) is None:
                return None
            (point, value, gradient), last = moved, left
        return None

    def mode(self, position: Array) -> tuple[Array, Arrow] | None:
        """The inner mode followed by the position, and the curvature there. None if none was found."""
        found = self._newton(np.concatenate([self._start, position]), self._nearby)
        if found is None and self._start.any():
            found = self._newton(np.concatenate([np.zeros(self.size), position]), None)
        return found

    def summit(self, position: Array) -> Summit | None:
        if (found := self.mode(position)) is None:
            return None
        return Summit(found[0][: self.size], 0.0, found[1].spread(), np.zeros(self.size))

    def _integral(self, point: Array, arrow: Arrow) -> tuple[float, Array, Array]:
        """The log integral less its determinant and 2 pi, and its slopes in the point and the entries."""
        value, gradient = self._joint(point)
        return value, gradient, -arrow.inverse_entries() / 2

    def __call__(self, position: Array) -> tuple[float, Array]:
        if (found := self.mode(position)) is None:
            return -math.inf, np.zeros(len(position))
        (point, arrow), size = found, self.size
        value, gradient, slopes = self._integral(point, arrow)
        gradient = gradient + self.curvature.gradient_of_entries(point, slopes * (2 - self.pattern.diagonal))
        through_mode = self.curvature.times(point, arrow.solve(gradient[:size]))
        value += size * _HALF_LOG_TWO_PI - arrow.log_root
        if value > self._best:
            self._start, self._nearby, self._best = point[:size], arrow, value
        return value, (gradient - through_mode)[size:]


class Quadrature(Laplace):
    """For effects that fall into small independent groups (Liu and Pierce 1994; Pinheiro and Bates 1995)."""

    def __init__(self, reduced: Structure, outer: Coordinates, nodes: int | None) -> None:
        super().__init__(reduced, outer)
        self._arguments += (nodes,)
        pattern, curvature = self.pattern, self.curvature
        if self.size == 1:
            self._group, self._slot, self._owners = (
                np.zeros(1, int),
                np.zeros(1, int),
                np.zeros(curvature.rows, int),
            )
        elif len(pattern.border) or pattern.slots not in _NODES:
            raise ConjugoError(
                f"Quadrature needs one grouping factor with at most {max(_NODES)} effects in each group, "
                f'but the groups of {self.names} are linked or larger. Use method="laplace".'
            )
        else:
            read = np.max([colour.owners for colour in curvature.colours], axis=0)
            self._group, self._slot, self._owners = (
                pattern.group,
                pattern.slot,
                np.append(pattern.group, -1)[read],
            )
        self.nodes = nodes or _NODES[pattern.slots]
        points, weights = np.polynomial.hermite_e.hermegauss(self.nodes)
        logs = np.log(weights) + points**2 / 2 - _HALF_LOG_TWO_PI
        picks = np.array(list(itertools.product(range(self.nodes), repeat=pattern.slots)))
        self._points, self._logs = points[picks], logs[picks].sum(1)
        # A group with fewer effects is padded with standard normal ones, which the rule integrates exactly.
        self._padding = np.ones((pattern.count, pattern.slots))
        self._padding[self._group, self._slot] = 0

    @cached_property
    def _programs(self) -> tuple:
        curvature = self.curvature
        shares = [ir.variable(None, piece.shape) for piece in (*curvature.pieces, curvature.rest)]
        seeds = list(zip([*curvature.pieces, curvature.rest], shares, strict=True))
        slopes = ir.pull_back(seeds, curvature.inputs, masked_seeds=True)
        return (
            Program(curvature.inputs, curvature.rest, curvature.pieces).instance(),
            Program([*curvature.inputs, *shares], ir.constant(0), slopes).instance(),
        )

    def _factors(self, arrow: Arrow) -> Array:
        """The Cholesky factor of each group's covariance."""
        rows = arrow.rest.rows[None] if self.size == 1 else arrow.blocks.rows
        return np.asarray(np.linalg.cholesky(rows.swapaxes(1, 2) @ rows))

    def _integral(self, point: Array, arrow: Arrow) -> tuple[float, Array, Array]:
        (by_row, weighted), size, count = self._programs, self.size, self.pattern.count
        factors, places = self._factors(arrow), (self._group, self._slot)
        shifted = [np.append(point[:size] + (factors @ node)[places], point[size:]) for node in self._points]
        totals = np.empty((len(shifted), count + 1))  # the first column is for the rows of no group
        for total, moved in zip(totals, shifted, strict=True):
            rest, rows = by_row(moved)
            total[:] = np.bincount(self._owners + 1, np.where(np.isnan(rows), -np.inf, rows), count + 1)
        logs = totals[:, 1:] + self._logs[:, None] - self._points**2 @ self._padding.T / 2
        integrals = np.logaddexp.reduce(logs, 0)
        gradient, pulls, even = np.zeros(len(point)), np.zeros_like(factors), 1 / len(shifted)
        for moved, node, shares in zip(shifted, self._points, np.exp(logs - integrals), strict=True):
            slope = weighted(np.concatenate([moved, np.append(shares, even)[self._owners], [even]]))[1]
            gradient += slope
            pulls[places] += np.outer(slope[:size], node)
        # Back through the Cholesky factor and the inverse (Murray 2016). The identity is the determinant's.
        unit = np.eye(factors.shape[-1])
        inner = (factors.swapaxes(1, 2) @ pulls + unit) * (np.tri(len(unit)) - unit / 2)
        slopes = -factors @ (inner + inner.swapaxes(1, 2)) @ factors.swapaxes(1, 2) / 2
        rows, columns = self.pattern.rows, self.pattern.columns
        value = float(rest + totals[0, 0] + integrals.sum())
        return value, gradient, slopes[self._group[rows], self._slot[rows], self._slot[columns]]
