"""Restoring the variables of a linear-Gaussian block, and their closed forms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    Distribution,
    InverseGamma,
    LogNormal,
    MultivariateNormal,
    MultivariateStudentT,
    Normal,
    ScaledInverseChi2,
    StudentT,
)
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter
from conjugo.model.structure import Term
from conjugo.numerics.scatter import triangular_factor
from conjugo.reduce.gaussian.linear import ONE, Linearisation, TooLarge, effects_form, entries
from conjugo.reduce.gaussian.system import System
from conjugo.reduce.noise import NoiseStep
from conjugo.reduce.plan import Plan, Step
from conjugo.reduce.scales import at_one, degree

_LARGEST_JOINT = 200


@dataclass(frozen=True)
class CommonScale:
    """Every sd in the block is proportional to symbol**power, and its system was solved where that is 1."""

    symbol: Expr
    power: float

    @property
    def name(self) -> str:
        return str(self.symbol.attr.name)

    @property
    def unit(self) -> Expr:
        return self.symbol.reshape(()) ** self.power


class Solution:
    """A solved block as a linear function of standard normal noise."""

    def __init__(
        self,
        system: System,
        common: CommonScale | None,
        rows: Sequence[Observation] = (),
        left: Sequence[Term] = (),
    ) -> None:
        self.system, self.latents, self.common = system, system.latents, common
        self.rows, self.left = rows, left  # the terms that it replaced, and those of its marginal likelihood
        self.unit = common.unit if common else ONE
        self.coordinates = ir.variable(None, (system.dense.size,))
        self.dense_noise = ir.variable(None, (system.dense.size,))
        self.group_noise = ir.variable(None, (system.grouping.latents.slots, system.layout.groups))
        self._scalar_forms = Linearisation()  # shared, since a model built in a loop has hundreds of scalars

    def _at_unit_scale(self, expr: Expr) -> Expr:
        return at_one([expr], self.common.symbol)[0] if self.common else expr

    def _rescaled(self, values: Mapping[Expr, Expr], power: int) -> dict[Expr, Expr]:
        """A proper latent at the common scale is its value at unit scale over that scale."""
        factor = self.unit**power if self.common else ONE
        return {z: value if z in self.latents.flat else value * factor for z, value in values.items()}

    def steps(self) -> list[Step]:
        """The groups, which may be many, come back separately from the few variables that they depend on."""
        drawn = self._rescaled(self.system.draw(self.coordinates, self.unit * self.group_noise), -1)
        values = dict(
            zip(self.latents.values, ir.replace(list(self.latents.values.values()), drawn), strict=True)
        )
        grouped = {
            name: value for name, value in values.items() if self.group_noise.attr.name in value.variables
        }
        dense = {self.coordinates.attr.name: self.coordinates} | {
            n: v for n, v in values.items() if n not in grouped
        }
        coordinates = self.system.dense.draw(self.unit * self.dense_noise)
        dense = dict(
            zip(dense, ir.replace(list(dense.values()), {self.coordinates: coordinates}), strict=True)
        )
        first = [NormalStep(self, grouped, self.group_noise, partial(ir.constant, 0))] if grouped else []
        return [*first, NormalStep(self, dense, self.dense_noise, self._log_conditional)]

    def _log_conditional(self) -> Expr:
        """Of the whole block."""
        values, log_jacobian = self.latents.standardised()
        density = self.system.log_conditional(self._rescaled(values, 1))
        if self.common:  # at unit scale the quadratic part is unit^2 times too large
            origin = self.system.draw(
                self.system.dense.draw(ir.zeros(self.dense_noise.shape)), ir.zeros(self.group_noise.shape)
            )
            peak = self.system.log_conditional(origin)
            density = peak + (density - peak) / self.unit**2 - self.system.flat * ir.log(self.unit)
        return density + log_jacobian

    @cached_property
    def _in_noise(self) -> dict[Expr, Expr]:
        return self.system.draw(self.system.dense.draw(self.dense_noise), self.group_noise)

    def _moments(self, expr: Expr) -> tuple[Array, np.ndarray, np.ndarray, Array] | None:
        """The mean at unit scale, and the element, noise number and size of each coefficient."""
        shared = self._scalar_forms if expr.op == "variable" and expr.size == 1 else None
        (expr,) = ir.substitute([expr], self.latents.values)
        if self.common and not self.latents.scale_degree(expr, self.common.name) <= {self.common.power}:
            return None
        firsts = {ONE: 0, self.dense_noise: 1, self.group_noise: 1 + self.dense_noise.size}
        width = 1 + self.dense_noise.size + self.group_noise.size
        try:
            (in_noise,) = ir.replace([self._at_unit_scale(expr)], self._in_noise)
            form = effects_form(in_noise, shared)
        except TooLarge:
            return None
        if any(term.leaf not in firsts for term in form):
            return None
        parts = [(entries(term, expr.shape), firsts[term.leaf]) for term in form]
        keys = np.concatenate([part[0] * width + part[1] + first for part, first in parts])
        keys, places = np.unique(keys, return_inverse=True)
        values = np.bincount(places, np.concatenate([part[2] for part, _ in parts]), len(keys)).astype(float)
        elements, noises = np.divmod(keys, width)
        mean = np.bincount(elements, values * (noises == 0), expr.size).reshape(expr.shape).astype(float)
        return mean, elements[noises > 0], noises[noises > 0], values[noises > 0]

    def closed_form(self, expr: Expr, plan: Plan, noise: Expr | None = None) -> Distribution | None:
        """Of a linear expression plus independent normal noise of the given sd: normal or Student's t."""
        variance = plan.closed_form(self.unit**2) if self.common else None
        if self.common and (variance is None or type(variance) not in (InverseGamma, ScaledInverseChi2)):
            return None
        if (moments := self._moments(expr)) is None:
            return None
        mean, elements, noises, values = moments
        shape, rate = (float(term) for term in variance.terms.values()) if variance else (1.0, 1.0)
        values = values * np.sqrt(rate / shape)
        if (
            expr.op == "variable"
            and noise is None
            and (factor := _joint_factor(expr, elements, noises, values)) is not None
        ):
            if variance:
                return MultivariateStudentT.from_arguments(
                    {"df": 2 * shape, "loc": mean, "scale": ir.gram(ir.constant(factor))}, False
                )
            return MultivariateNormal(mean, chol=factor)
        extra = 0 if noise is None else self._at_unit_scale(noise).value ** 2 * rate / shape
        sd = np.sqrt(np.bincount(elements, values**2, expr.size).reshape(expr.shape) + extra)
        if not (sd > 0).all():
            return None
        return StudentT(2 * shape, mean, sd) if variance else Normal(mean, sd)

    def predictive(self, distribution: Distribution, plan: Plan) -> Distribution | None:
        if type(distribution) not in (Normal, LogNormal):
            return None
        mean, scale = distribution.terms.values()
        if scale.variables != self.unit.variables or (
            self.common and degree(scale, self.common.name) != self.common.power
        ):
            return None
        exact = self.closed_form(mean, plan, scale)
        if exact is None or type(distribution) is Normal:
            return exact
        return LogNormal(*exact.terms.values()) if type(exact) is Normal else None


def _joint_factor(symbol: Expr, elements: np.ndarray, noises: np.ndarray, values: Array) -> Array | None:
    """The Cholesky factor of a short vector's covariance, unless its elements are independent."""
    distinct, columns = np.unique(noises, return_inverse=True)
    if (
        symbol.ndim != 1
        or not 1 < symbol.size <= min(_LARGEST_JOINT, len(distinct))
        or len(distinct) == len(noises)
    ):
        return None
    matrix = np.zeros((len(distinct), symbol.size))
    matrix[columns, elements] = values
    factor = triangular_factor(matrix).T
    return factor * np.sign(np.diag(factor)) if np.diag(factor).all() else None


class NormalStep(NoiseStep):
    def __init__(
        self, solution: Solution, values: Mapping[str, Expr], noise: Expr, log_density: Callable[[], Expr]
    ) -> None:
        super().__init__(values, noise)
        self.solution, self._log_density = solution, log_density

    @property
    def log_density(self) -> Expr:
        return self._log_density()

    def closed_form(self, expr: Expr, plan: Plan) -> Distribution | None:
        return self.solution.closed_form(expr, plan)

    def update(self, parameter: Parameter, plan: Plan) -> str | None:
        exact = plan.closed_form(parameter.symbol)
        return None if exact is None else f"{parameter.distribution!r} to {exact!r}"

    def predictive(self, distribution: Distribution, plan: Plan) -> Distribution | None:
        return self.solution.predictive(distribution, plan)
