"""The children of a variable as weighted rows, whether they are observed, latent or left by an update."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.ir import Expr, Shape
from conjugo.model import Dims, Factor, Observation, Parameter
from conjugo.model.likelihood import filled, log_likelihood, partly_missing
from conjugo.reduce.conjugate.links import ONE, leading


class Remnant(Distribution):
    """What integrating out a mean leaves of a likelihood: a function of the precision, not a density."""

    def _conditions(self) -> list[Expr]:
        return []

    def log_probability(self, x: Expr, *, inside: bool = False) -> Expr:
        return self.log_density(x)


@dataclass(frozen=True, eq=False)
class Rows:
    """Like an Observation, but weights and values may depend on unknowns. The plan calls it `label`."""

    name: str
    label: str
    distribution: Distribution
    value: Expr
    weights: Expr = ONE
    censored: Expr | None = None
    dims: Dims = ()

    @classmethod
    def of(cls, term: Observation | Parameter) -> Rows:
        name, distribution = term.name, term.distribution
        label = f"the {distribution.family} {name}"
        if isinstance(term, Parameter):
            return cls(name, label, distribution, term.symbol)
        weights = ONE if (term.counts == 1).all() else ir.constant(term.counts)
        return cls(name, label, distribution, term.value, weights, term.censored, term.dims)

    @property
    def shape(self) -> Shape:
        return leading(self.value.shape, self.distribution.event_ndim)

    @property
    def variables(self) -> frozenset[str]:
        return self.distribution.variables | self.weights.variables | self.value.variables

    @property
    def empty(self) -> bool:
        return not self.value.size or (ir.is_fixed(self.weights) and not np.any(self.weights.value))

    @property
    def partly_missing(self) -> bool:
        joint = self.distribution.event_ndim > 0 and ir.is_fixed(self.value)
        return joint and bool(partly_missing(self.distribution, self.value.value).any())

    @property
    def response(self) -> Expr:
        """The values, with no NaN among them."""
        return self.value if self.value.variables or self.weights is ONE else filled(self.value)

    def as_term(self) -> Observation | Factor:
        if isinstance(self.distribution, Remnant) or self.weights.variables:
            density = log_likelihood(self.distribution, self.value, self.censored)
            return Factor(self.name, ir.masked_multiply(self.weights, density))
        return Observation(self.name, self.distribution, self.value, self.dims, self.weights, self.censored)
