"""Maxima at a kink, as under a Laplace prior, or against a constraint, as the upper limit of a Uniform.

Both are approached through smooth functions: |x| becomes sqrt(x^2 + e^2), a constraint becomes a
logarithmic barrier of weight e, and e falls towards zero.
"""

import math
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.ir import Array, Expr
from conjugo.numerics.hessian import Curvature, with_gradient
from conjugo.numerics.optimiser import Optimum, maximise

_TESTS = ("less", "less_equal", "equal")
_SOFTNESS = 10.0 ** -np.arange(1, 10)


def kinks(density: Expr) -> list[Expr]:
    nodes = ir.walk([density], stop=lambda expr: expr.op in _TESTS or ir.is_fixed(expr))
    return [node for node in nodes if node.op == "absolute" and node.variables]


def constraints(density: Expr) -> list[Expr]:
    """Expressions that must not be negative for the density to be finite."""
    guards = [
        node.args[0]
        for node in ir.walk([density])
        if node.op == "where" and node.args[2].literal == -math.inf
    ]
    tests = ir.walk(guards, stop=lambda expr: expr.op != "multiply")
    return [
        test.args[1] - test.args[0]
        for test in tests
        if test.op in _TESTS[:2]
        and test.variables
        and all(arg.variables or np.isfinite(arg.value).all() for arg in test.args)
    ]


def climb_softened(
    density: Expr, space: Coordinates, start: Array, barriers: list[Expr]
) -> tuple[Optimum, np.ndarray]:
    """The maximum, and flags for the coordinates whose curvature there depends on the softening."""
    corners = kinks(density)
    widths, current = ir.variable(None, (len(corners) + 1,)), np.zeros(len(corners) + 1)
    rounded = {node: ir.sqrt(node.args[0] ** 2 + widths[at] ** 2) for at, node in enumerate(corners)}
    soft = ir.replace([density], rounded)[0] + widths[-1] * sum(ir.log(gap).sum() for gap in barriers)
    function = with_gradient(soft, space.free, [widths], current)
    hessian = Curvature(soft, space.free, [widths]).hessian(current)
    optima, sizes = [Optimum.unexamined(start, -math.inf)], np.zeros(len(corners))
    for softness in _SOFTNESS:
        position = optima[-1].position
        typical = np.array([value.mean() for value in ir.evaluate(corners, space.split(position))])
        sizes = np.maximum(typical, 0.3 * sizes)
        current[:] = softness * np.append(np.where(sizes > 0, sizes, 1), 1)
        optima.append(maximise(function, position, space.logs, hessian))
        if not math.isfinite(optima[-1].value):
            return optima[-1], np.zeros(space.dimension, bool)
    optimum = optima[-1]
    with np.errstate(all="ignore"):
        ratios = optimum.spread.sd / optima[-3].spread.sd
    vanishing = (
        (ratios < 0.7) & (np.abs(optimum.position) < 0.05 * np.abs(optima[-3].position)) & (not barriers)
    )
    position = np.where(vanishing, 0, optimum.position)
    value = float(ir.evaluate([density], space.split(position))[0])
    return replace(optimum, position=position, value=value), (ratios < 0.7) | (ratios > 1.5)
