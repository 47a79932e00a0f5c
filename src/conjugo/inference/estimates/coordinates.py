"""The coordinates in which a mode is sought."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    CovarianceMatrix,
    Interval,
    MeanAndVariance,
    MultivariateNormal,
    Normal,
    Ordered,
    algebra,
)
from conjugo.distributions.real import Symmetric
from conjugo.ir import Expr
from conjugo.model import Parameter, Space


def location_and_scale(parameter: Parameter) -> tuple[Expr, Expr] | None:
    """Of a prior from a location-scale family. A multivariate scale is a Cholesky factor."""
    if parameter.ordered or not isinstance(parameter.distribution, Symmetric | MultivariateNormal):
        return None
    *_, location, scale = parameter.distribution.terms.values()
    return location, scale


def _logs(parameter: Parameter, shape: ir.Shape) -> np.ndarray:
    support = parameter.support
    if isinstance(support, Interval):
        low, high = (True if limit.variables else np.isfinite(limit.value) for limit in support.limits)
        return np.broadcast_to(low | high, shape)
    places = np.broadcast_to(np.arange(shape[-1]), shape)
    if isinstance(support, CovarianceMatrix):
        return places < parameter.shape[-1]
    unlimited = (
        isinstance(support, Ordered) and support.interval.low is None and support.interval.high is None
    )
    return places >= int(unlimited or isinstance(support, MeanAndVariance))


class Coordinates(Space):
    """A space in which the parameters named in `standardised` are location + scale * coordinate.

    A mode is the same in any coordinates, and in these a scale of zero is no special case.
    """

    def __init__(self, parameters: Iterable[Parameter], standardised: Collection[str] = ()) -> None:
        super().__init__(parameters)
        moved: dict[str, Expr] = {}
        for at, (parameter, free) in enumerate(zip(self.parameters, self.free, strict=True)):
            if parameter.name in standardised and (terms := location_and_scale(parameter)):
                location, scale = ir.substitute(self.express(*terms), moved)
                joint = parameter.distribution.event_ndim
                moved[free.attr.name] = location + algebra.rescaled(free, scale, joint)
                self._inverses[at] = algebra.standardised(parameter.symbol - terms[0], terms[1], joint)
        *values, self.log_jacobian = ir.substitute([*self.values.values(), self.log_jacobian], moved)
        self.values = dict(zip(self.values, values, strict=True))
        pairs = list(zip(self.parameters, self.free, strict=True))
        self.standardised = {parameter.name: free for parameter, free in pairs if free.attr.name in moved}
        self.logs = np.concatenate(
            [np.empty(0, bool), *(_logs(one, free.shape).ravel() for one, free in pairs)]
        )

    def log_prior(self, parameter: Parameter, *, jacobian: bool) -> Expr:
        """Of a standardised parameter, from its coordinate, so that nothing cancels at a tiny scale."""
        prior, free = parameter.distribution, self.standardised[parameter.name]
        *shapes, _, scale = prior.terms.values()
        family: Any = type(prior)
        if prior.event_ndim:
            unit = Normal(0, 1)
            scale = ir.diagonal(scale)
        else:
            unit = family(*shapes, 0, 1)
        sizes = ir.broadcast_to(ir.log(scale), free.shape).sum()
        valid = ir.where(scale > 0, 0, -np.inf).sum() if ir.bounds(scale).low < 0 else 0
        return self.express(unit.log_density(free).sum() + valid - (0 if jacobian else sizes))[0]

    def density(self, terms: Iterable[Any], *, jacobian: bool = False) -> Expr:
        """The sum of a model's terms in these coordinates."""
        own, others = ir.constant(0), ir.constant(0)
        for term in terms:
            if isinstance(term, Parameter) and term.name in self.standardised:
                own += self.log_prior(term, jacobian=jacobian)
            else:
                others += term.pointwise.sum()
        return self.express(others)[0] + own + (self.log_jacobian if jacobian else 0)
