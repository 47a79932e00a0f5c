"""Array expressions to the flat graph.

Whatever depends only on data is computed here, once. The rest is lowered as each operation's record says.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr, Shape, flat
from conjugo.native.routines import routine_address

_KERNELS = "conjugo.codegen.kernels.linear_algebra"
_MOST_ELEMENTS = 2**31 - 64  # positions are 32-bit


class Lowering:
    """The flat form of each node seen so far, in row-major order."""

    def __init__(self, inputs: Mapping[Expr, Expr]) -> None:
        self._flat = dict(inputs)
        self._whole = {symbol.attr.name for symbol in inputs if symbol.attr.integer}
        self._stretches: dict[tuple[Shape, Shape], Expr] = {}
        self._met: list[Expr] = []
        self.largest_routine = 0  # the operations in the largest call to BLAS or LAPACK
        self.kernel_work = 0  # those in kernels that do more than one for each element

    def lower(self, outputs: Sequence[Expr]) -> list[Expr]:
        order = ir.walk(outputs, stop=lambda expr: ir.is_fixed(expr) or expr in self._flat)
        order = [expr for expr in order if expr not in self._flat]
        if large := [expr for expr in order if expr.size > _MOST_ELEMENTS]:
            raise ConjugoError(
                f"{large[0]!r} has shape {large[0].shape}, over the limit of 2 billion elements. "
                "Check for a column and a row that broadcast against each other by mistake."
            )
        self._met += order
        fixed = [expr for expr in order if ir.is_fixed(expr)]
        self._flat.update(zip(fixed, map(flat.constant, ir.evaluate(fixed)), strict=True))
        for expr in order:
            if expr.variables:
                self._flat[expr] = self._operation(expr)
        return [self._flat[output] for output in outputs]

    def _operation(self, expr: Expr) -> Expr:
        if expr.op == "variable":
            ir.check_not_leaked(expr)
            raise ConjugoError(f"{expr!r} is not a variable of this model.")
        empty = expr.operation.empty
        if not expr.size or (empty is not None and not all(arg.size for arg in expr.args)):
            return ir.constant(empty or 0)
        lowered = expr.operation.lower(self, expr)
        if lowered.op == "kernel" and expr.operation.cost(expr) > 1:
            self.kernel_work += expr.size * expr.operation.cost(expr)
        return lowered

    def flat(self, expr: Expr) -> Expr:
        return self._flat[expr]

    def stretched(self, expr: Expr, shape: Shape) -> Expr:
        value = self._flat[expr]
        if not value.shape or expr.size == math.prod(shape):
            return value
        if (key := (expr.shape, shape)) not in self._stretches:
            self._stretches[key] = flat.constant(np.broadcast_to(flat.positions_of(expr.shape), shape))
        return flat.take(value, self._stretches[key])

    def buffer(self, expr: Expr, shape: Shape | None = None) -> Expr:
        shape = expr.shape if shape is None else shape
        return flat.stored(self.stretched(expr, shape), math.prod(shape))

    def alike(self, expr: Expr) -> list[Expr]:
        args = list(map(id, expr.args))
        return [one for one in self._met if one.op == expr.op and list(map(id, one.args)) == args]

    def is_whole(self, expr: Expr) -> bool:
        return expr.variables <= self._whole

    def kernel(self, name: str, buffers: Sequence[Expr], numbers: Sequence[int], size: int) -> Expr:
        return flat.kernel(_KERNELS, name, buffers, numbers, size)

    def routine(self, name: str, operations: int) -> int:
        if address := routine_address(name, operations):
            self.largest_routine = max(self.largest_routine, operations)
        return address

    def nested(self, inputs: Mapping[Expr, Expr]) -> "Lowering":
        return Lowering(inputs)
