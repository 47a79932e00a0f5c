"""Expressions at many draws, by NumPy or, where there is enough to do, by native code."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.model.space import split_columns

if TYPE_CHECKING:
    from conjugo.codegen import Program

WORTH_COMPILING = 3e7  # operations, which take NumPy about as long as compiling does
_PER_NODE = 250_000  # the same for each node of a large graph


class Evaluator:
    """As `ir.evaluate_draws`, for about `calls` draws in all. Several threads may use it at once."""

    def __init__(self, outputs: Sequence[Expr], calls: float) -> None:
        self.outputs, self._calls = list(outputs), calls
        nodes = ir.walk(outputs, stop=ir.is_fixed)
        self._inputs = [expr for expr in nodes if expr.op == "variable"]
        compiling = max(WORTH_COMPILING, _PER_NODE * len(nodes))
        self.is_native = bool(self._inputs) and calls * ir.operations(outputs) >= compiling

    @cached_property
    def _program(self) -> "Program":
        from conjugo.codegen import Program

        return Program(self._inputs, ir.constant(0), self.outputs, calls=self._calls)

    def __call__(self, values: Mapping[str, Array], count: int) -> list[Array]:
        if not self.is_native:
            return ir.evaluate_draws(self.outputs, values, count)
        points = np.hstack([np.reshape(values[one.attr.name], (count, -1)) for one in self._inputs])
        places = [ir.variable(None, output.shape) for output in self.outputs]
        return list(split_columns(places, self._program.instance().many(points)[1]).values())
