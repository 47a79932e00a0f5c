"""The log likelihood over one flat vector, with its gradient and its curvature in any direction.

NumPy evaluates it, as compiling would take longer than most plans do. Only a large curvature is compiled.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.model.evaluating import WORTH_COMPILING, Evaluator
from conjugo.model.space import split_columns

_USUAL_STEPS = 3  # of a rough fit, counted low since NumPy shares the work at the point among the directions


def _flat(parts: Sequence[Array]) -> Array:
    return np.hstack([part.reshape(len(part), -1) for part in parts])


class Likelihood:
    """`start` has the deviations at 0, and the others at 0 too unless the density is not finite there."""

    def __init__(self, log_density: Expr, deviations: Sequence[Expr], others: Sequence[Expr]) -> None:
        self.symbols = symbols = [*deviations, *others]
        stops = np.cumsum([symbol.size for symbol in symbols])
        self.size = int(stops[-1])
        self.places = {
            symbol: np.arange(stop - symbol.size, stop).reshape(symbol.shape)
            for symbol, stop in zip(symbols, stops, strict=True)
        }
        fixed = [expr for expr in ir.walk([log_density], stop=ir.is_fixed) if ir.is_fixed(expr) and expr.args]
        (self._value,) = ir.replace([log_density], {expr: ir.fold(expr) for expr in fixed})
        self._gradient = ir.gradient(self._value, symbols)
        self._directions = [ir.variable(None, symbol.shape) for symbol in symbols]
        self._bends = ir.pull_back(list(zip(self._gradient, self._directions, strict=True)), symbols)
        self._work = ir.operations(self._bends)
        starts = np.outer([0, 1, 0.5], np.arange(self.size) >= stops[len(deviations) - 1])
        self.start = starts[np.isfinite(self.value(starts)).argmax()]

    @cached_property
    def _compiled(self) -> Evaluator:
        return Evaluator(self._bends, math.inf)

    def _named(self, point: Array) -> dict[str, Array]:
        return {symbol.attr.name: point[places] for symbol, places in self.places.items()}

    def value(self, points: Array) -> Array:
        """At each row of points."""
        return ir.evaluate_draws([self._value], split_columns(self.symbols, points), len(points))[0]

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        """At each row of points."""
        columns = split_columns(self.symbols, points)
        values, *parts = ir.evaluate_draws([self._value, *self._gradient], columns, len(points))
        return values, _flat(parts)

    def information(self, point: Array, directions: Array) -> Array:
        """Minus the Hessian times each row of `directions`."""
        if len(directions) * self._work > WORTH_COMPILING / _USUAL_STEPS:
            points = split_columns(self.symbols, np.broadcast_to(point, directions.shape))
            return -_flat(
                self._compiled(points | split_columns(self._directions, directions), len(directions))
            )
        bends = ir.substitute(self._bends, self._named(point))
        parts = ir.evaluate_draws(bends, split_columns(self._directions, directions), len(directions))
        return -_flat(parts)

    def pull(self, point: Array, moves: dict[Expr, Expr], symbol: Expr) -> Expr:
        """The change in one variable's gradient when others move from `point`, to first order."""
        steps = {
            direction.attr.name: moves.get(moved, ir.zeros(moved.shape))
            for moved, direction in zip(self.symbols, self._directions, strict=True)
        }
        bends = dict(zip(self.symbols, self._bends, strict=True))
        return ir.substitute([bends[symbol]], self._named(point) | steps)[0]
