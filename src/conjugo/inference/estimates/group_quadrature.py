"""Adaptive quadrature over small independent groups (Liu and Pierce 1994; Pinheiro and Bates 1995)."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from conjugo import ir
from conjugo.codegen import Program
from conjugo.codegen.program import Instance
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.ir import Array
from conjugo.numerics.hessian import Curvature
from conjugo.numerics.optimiser import Arrow

MOST_HERMITE_NODES = 100
MOST_EFFECTS = 3  # in a group
_FURTHEST = 3000.0  # standard deviations
_AT_ONCE = 1 << 19


@lru_cache(4)
def _rule(nodes: int, axes: int) -> tuple[Array, Array]:
    """Points, and log weights for which the standard normal curve exp(-x'x / 2) sums to 1.

    What Gauss-Hermite cannot do has heavy tails or distant modes. So beyond it comes the trapezoid rule in
    arcsinh(x), which reaches far and still converges geometrically.
    """
    if nodes <= MOST_HERMITE_NODES:
        points, weights = np.polynomial.hermite_e.hermegauss(nodes)
        logs = np.log(weights) + points**2 / 2
    else:
        steps, width = np.linspace(-math.asinh(_FURTHEST), math.asinh(_FURTHEST), nodes, retstep=True)
        points, logs = np.sinh(steps), np.log(width * np.cosh(steps))
    picks = np.array(list(itertools.product(range(nodes), repeat=axes)))
    return points[picks], (logs - HALF_LOG_TWO_PI)[picks].sum(1)


class GroupQuadrature:
    """The blocks of a curvature's pattern are the groups. `integral` needs them to be `independent`."""

    def __init__(self, curvature: Curvature) -> None:
        assert curvature.pattern is not None
        self.curvature, self.pattern = curvature, curvature.pattern
        self.axes, self._single = self.pattern.slots, curvature.size == 1
        self.independent = self._single or (not len(self.pattern.border) and self.axes <= MOST_EFFECTS)
        self._group = np.zeros(1, int) if self._single else self.pattern.group
        self._owners = np.full(curvature.rows, 0 if self._single else -1)  # the group of each row, or -1
        for colour in curvature.colours:
            self._owners = np.maximum(self._owners, np.append(self._group, -1)[colour.owners])

    @cached_property
    def _by_row(self) -> Instance:
        return Program(self.curvature.inputs, self.curvature.rest, self.curvature.pieces).instance()

    @cached_property
    def _weighted_gradient(self) -> Instance:
        inputs, pieces = self.curvature.inputs, self.curvature.pieces
        shares = [ir.variable(None, piece.shape) for piece in pieces]
        rest = ir.variable(None, ())
        seeds = [*zip(pieces, shares, strict=True), (self.curvature.rest, rest)]
        slopes = ir.pull_back(seeds, inputs, masked_seeds=True)
        return Program([*inputs, *shares, rest], ir.constant(0), slopes).instance()

    def totals(self, points: Array) -> Array:
        """At each point, the log density of each group and then that of all the rest."""
        rest, rows = self._by_row.many(points)
        width = self.pattern.count + 1
        cells = np.arange(len(points))[:, None] * width + self._owners % width
        totals = (
            np.bincount(cells.ravel(), rows.ravel(), len(points) * width).astype(float).reshape(-1, width)
        )
        totals[:, -1] += rest
        return np.where(totals < math.inf, totals, -math.inf)

    def _shifted(self, point: Array, factors: Array, nodes: Array) -> Iterator[tuple[slice, Array]]:
        """The point with every group at each node, for some of the nodes at a time."""
        rows, step = factors[self._group, self.pattern.slot], max(1, _AT_ONCE // self.curvature.rows)
        for start in range(0, len(nodes), step):
            part = slice(start, start + step)
            points = np.tile(point, (len(nodes[part]), 1))
            points[:, : len(rows)] += nodes[part] @ rows.T
            yield part, points

    def integral(self, point: Array, arrow: Arrow, count: int) -> tuple[float, Array, Array]:
        """The log integral less its determinant and 2 pi, and its slopes in the point and the curvature."""
        pattern, (nodes, weights) = self.pattern, _rule(count, self.axes)
        roots = arrow.rest.rows[None] if self._single else arrow.blocks.rows
        factors, places = np.linalg.cholesky(roots.swapaxes(1, 2) @ roots), (self._group, pattern.slot)
        # A group with fewer effects is padded with standard normal ones.
        padding = np.ones((pattern.count, self.axes))
        padding[places] = 0
        totals = np.vstack([self.totals(points) for _, points in self._shifted(point, factors, nodes)])
        logs = totals[:, :-1] + weights[:, None] - nodes**2 @ padding.T / 2
        shares = np.exp(logs - logs.max(0))
        value = totals[len(nodes) // 2, -1] + (logs.max(0) + np.log(shares.sum(0))).sum()
        shares = np.column_stack([shares / shares.sum(0), np.full(len(nodes), 1 / len(nodes))])
        gradient, pulls, owners = np.zeros(len(point)), np.zeros_like(factors), np.append(self._owners, -1)
        for part, points in self._shifted(point, factors, nodes):
            slopes = self._weighted_gradient.many(np.hstack([points, shares[part][:, owners]]))[1]
            gradient += slopes.sum(0)
            pulls[places] += slopes[:, : pattern.size].T @ nodes[part]
        # Back through the Cholesky factor and the inverse (Murray 2016). The identity is the determinant's.
        unit = np.eye(self.axes)
        inner = (factors.swapaxes(1, 2) @ pulls + unit) * (np.tri(self.axes) - unit / 2)
        slopes = -factors @ (inner + inner.swapaxes(1, 2)) @ factors.swapaxes(1, 2) / 2
        entries = self._group[pattern.rows], pattern.slot[pattern.rows], pattern.slot[pattern.columns]
        return float(value), gradient, slopes[entries]
