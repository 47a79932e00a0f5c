"""The density that is left to integrate, as a function of rows of real coordinates."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.codegen import Program, compile_density
from conjugo.inference.discrete import Unknowns
from conjugo.inference.survey.search import Search, find_modes
from conjugo.inference.survey.starts import Starts
from conjugo.ir import Array
from conjugo.numerics import cost
from conjugo.numerics.density import Density
from conjugo.reduce import Plan
from conjugo.reduce.geometry import Geometry


class EvidenceDensity:
    """The free coordinates come first, then the discrete unknowns.

    A whole number is spread evenly over the unit interval round it, which turns its sum into an integral.
    """

    def __init__(self, plan: Plan, geometry: Geometry, generator: np.random.Generator) -> None:
        self.plan, self.geometry = plan, geometry
        self.structure, self.unknowns = plan.reduced, Unknowns(plan.reduced, geometry.epochs)
        self.starts = Starts(plan.model, self.unknowns.space, generator)
        self.space, symbols = self.unknowns.space, self.unknowns.symbols
        self.smooth = not symbols
        self.dimension = self.space.dimension + sum(symbol.size for symbol in symbols)
        self.operations = ir.operations([self.unknowns.log_density]) + cost.CALL
        self._instance = Program([*self.space.free, *symbols], self.unknowns.log_density).instance()
        limits = [(symbol.attr.low, symbol.attr.high) for symbol in symbols for _ in range(symbol.size)]
        self._limits = np.reshape(limits, (-1, 2)).T

    def __call__(self, points: Array) -> Array:
        """The log density at each row, which is -inf where it is undefined."""
        valid = np.isfinite(points).all(axis=1)
        if not self.smooth:
            free, whole = np.hsplit(points, [self.space.dimension])
            whole = whole.round()
            valid &= ((whole >= self._limits[0]) & (whole <= self._limits[1])).all(axis=1)
            points = np.hstack([free, whole])
        logs = np.full(len(points), -np.inf)
        logs[valid] = self._instance.many(points[valid])[0]
        return np.where(logs < np.inf, logs, -np.inf)

    @cached_property
    def with_gradient(self) -> Program:
        return compile_density(self.unknowns.log_density, self.space.free)

    @cached_property
    def search(self) -> Search:
        if not self.smooth or (self.geometry.regular and not self.starts.noise_coordinates):
            return Search()
        program = self.with_gradient
        return find_modes(
            Density(program.instance(), self.dimension, program.work), self.starts, self.geometry
        )

    @cached_property
    def names(self) -> list[str]:
        """The parameter that each coordinate belongs to."""
        owners = [*self.space.parameters, *self.unknowns.discrete]
        symbols = [*self.space.free, *self.unknowns.symbols]
        return [one.name for one, symbol in zip(owners, symbols, strict=True) for _ in range(symbol.size)]

    def points(self, values: Mapping[str, ir.Array], count: int, generator: np.random.Generator) -> Array:
        """Rows of coordinates from draws of the parameters."""
        whole = [values[one.name].reshape(count, -1) for one in self.unknowns.discrete]
        spread = [part + generator.uniform(-0.5, 0.5, part.shape) for part in whole]
        return np.hstack([self.space.unconstrain(values, count), *spread])
