"""Priors that are meant to carry no opinion."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from conjugo import ir
from conjugo.distributions.domains import EXTENDED, REAL, check_order
from conjugo.distributions.positive import Positive
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import Univariate
from conjugo.errors import ConjugoError
from conjugo.ir import Expr


class PowerLaw(Positive, stored_as="PowerLaw"):
    """The improper density x ** exponent on the positive numbers.

    Args:
        exponent: -1 is flat in log x, and 0 is flat in x.
    """

    domains: ClassVar = {"exponent": REAL}
    proper = False

    def __init__(self, exponent: Any) -> None:
        super().__init__(exponent=exponent)

    def _log_density(self, x: Expr, exponent: Expr) -> Expr:
        return exponent * ir.log(x)


class Ranged(Univariate):
    """An improper prior whose limits, where it has them, are plain numbers."""

    domains: ClassVar = {"low": EXTENDED, "high": EXTENDED}
    proper = False

    def __init__(self, *, low: float | None = None, high: float | None = None) -> None:
        limits = {"low": low, "high": high}
        super().__init__(**{name: value for name, value in limits.items() if value is not None})

    def _check_structure(self) -> None:
        for name, value in self.arguments.items():
            if value.literal is None:
                raise ConjugoError(f"{self.family}'s {name} must be a single number, but is {value!r}.")
        low, high = self.arguments.get("low", -math.inf), self.arguments.get("high", math.inf)
        check_order(self.family, ir.as_expr(low), ir.as_expr(high), strict=True)

    @property
    def support(self) -> Interval:
        return Interval(self.terms.get("low"), self.terms.get("high"))


class FlatRange(Ranged, stored_as="FlatRange"):
    """The density 1 above `low` and below `high`."""

    flat = True

    def _log_density(self, x: Expr, *limits: Expr) -> Expr:
        return ir.constant(0)


class ObjectivePrior(Ranged):
    """A prior that is derived from the likelihood when the model is planned."""

    def _log_density(self, x: Expr, *limits: Expr) -> Expr:
        raise ConjugoError(
            f"{self!r} has no density of its own: it is derived from a model's likelihood. Pass it directly "
            "to m.param, with low= or high= to restrict it, and see m.plan() for the result."
        )


class Jeffreys(ObjectivePrior, stored_as="Jeffreys"):
    """The root determinant of the Fisher information. All parameters that have it get one joint prior.

    Args:
        low: A lower limit, to narrow the range that follows from the parameter's role in the likelihood.
        high: An upper limit, likewise.
    """


class Reference(ObjectivePrior, stored_as="Reference"):
    """Flat for a location, 1/x for an sd, variance or precision, and else its own Jeffreys prior.

    Args:
        low: A lower limit, to narrow the range that follows from the parameter's role in the likelihood.
        high: An upper limit, likewise.
    """
