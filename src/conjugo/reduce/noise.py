"""Restoring variables that are expressions of the others and of standard normal noise."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.model.evaluating import Evaluator
from conjugo.reduce.plan import USUAL_DRAWS, Step


class NoiseStep(Step):
    def __init__(self, values: Mapping[str, Expr], noise: Expr) -> None:
        self.values, self.noise = values, noise
        self.names = tuple(values)
        self.given = ir.variables_in(values.values()) - noise.variables

    @cached_property
    def _evaluate(self) -> Evaluator:
        return Evaluator(list(self.values.values()), USUAL_DRAWS)

    def draw(
        self, draws: Mapping[str, Array], count: int, generator: np.random.Generator
    ) -> dict[str, Array]:
        noise = {self.noise.attr.name: generator.standard_normal((count, *self.noise.shape))}
        return dict(zip(self.names, self._evaluate({**draws, **noise}, count), strict=True))
