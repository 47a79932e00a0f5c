"""Restoring variables that are expressions of the others and of standard normal noise."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.model.space import split_columns
from conjugo.reduce.plan import Step

if TYPE_CHECKING:
    from conjugo.codegen import Program

_NOISE_WORTH_COMPILING = 100_000


class NoiseStep(Step):
    def __init__(self, values: Mapping[str, Expr], noise: Expr) -> None:
        self.values, self.noise = values, noise
        self.names = tuple(values)
        self.given = ir.variables_in(values.values()) - noise.variables

    def draw(
        self, draws: Mapping[str, Array], count: int, generator: np.random.Generator
    ) -> dict[str, Array]:
        if count * self.noise.size >= _NOISE_WORTH_COMPILING:
            return self._draw_natively(draws, count, generator)
        noise = {self.noise.attr.name: generator.standard_normal((count, *self.noise.shape))}
        drawn = ir.evaluate_draws(list(self.values.values()), {**draws, **noise}, count)
        return dict(zip(self.names, drawn, strict=True))

    @cached_property
    def _compiled(self) -> tuple["Program", list[str]]:
        from conjugo.codegen import Program

        outputs, given = list(self.values.values()), sorted(self.given)
        symbols = ir.leaves(outputs)
        return Program(
            [*(symbols[name] for name in given), self.noise], ir.constant(1), outputs, calls=1000
        ), given

    def _draw_natively(
        self, draws: Mapping[str, Array], count: int, generator: np.random.Generator
    ) -> dict[str, Array]:
        program, given = self._compiled
        noise = generator.standard_normal((count, self.noise.size))
        _, rows = program.instance().many(
            np.hstack([*(draws[name].reshape(count, -1) for name in given), noise])
        )
        return split_columns([ir.variable(name, value.shape) for name, value in self.values.items()], rows)
