"""Ordered categories that are described one step at a time (Tutz 1990; Agresti 2010, chapter 4)."""

from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import variates
from conjugo.distributions.algebra import pad, pick, times
from conjugo.distributions.categories import Tabulated
from conjugo.distributions.domains import REAL_VECTOR
from conjugo.distributions.links import log_failure
from conjugo.distributions.supports import Interval
from conjugo.ir import Array, Expr, Shape


class Stepwise(Tabulated):
    """Categories from 0 to the number of steps, which are on the last axis of its one argument."""

    domains: ClassVar = dict.fromkeys(("logit", "probit", "cloglog"), REAL_VECTOR)

    @property
    def support(self) -> Interval:
        return Interval(0, self.inputs[0].shape[-1], integer=True)

    def _log_table(self, steps: Expr) -> Expr:
        raise NotImplementedError

    def _log_among(self, chosen: Expr, steps: Expr) -> Expr:
        return ir.logsumexp(ir.where(chosen, self._log_table(steps), -np.inf), -1)

    def _log_cdf(self, x: Expr, steps: Expr) -> Expr:
        return self._log_among(x[..., None] >= np.arange(steps.shape[-1] + 1), steps)

    def _log_survival(self, x: Expr, steps: Expr) -> Expr:
        return self._log_among(x[..., None] < np.arange(steps.shape[-1] + 1), steps)

    def _table(self, steps: Array) -> Array:
        return np.exp(self._log_table(ir.constant(steps)).value)

    def _draw(self, generator: Generator, size: Shape, steps: Array) -> Any:
        return variates.categorical(generator, self._table(steps), size)


class Sequential(Stepwise):
    """At each step the count either stops or goes on."""

    _links_stopping: ClassVar[bool]

    def __init__(self, *, logit: Any = None, probit: Any = None, cloglog: Any = None) -> None:
        super().__init__(**self._one_form({"logit": logit}, {"probit": probit}, {"cloglog": cloglog}))

    @property
    def _key(self) -> tuple[Any, ...]:
        return *super()._key, *self.arguments

    def _log_chances(self, steps: Expr) -> tuple[Expr, Expr]:
        """Of stopping and of going on."""
        if "cloglog" in self.arguments:
            linked, other = log_failure(ir.exp(steps)), -ir.exp(steps)
        else:
            cdf = ir.expit if "logit" in self.arguments else ir.ndtr
            linked, other = ir.log(cdf(steps)), ir.log(cdf(-steps))
        return (linked, other) if self._links_stopping else (other, linked)

    def _log_table(self, steps: Expr) -> Expr:
        stops, goes = self._log_chances(steps)
        return pad(stops, last=0) + pad(ir.cumsum(goes, -1), first=0)

    def _log_density(self, x: Expr, steps: Expr) -> Expr:
        (stops, goes), places = self._log_chances(steps), np.arange(steps.shape[-1])
        return (times(ir.equal(x[..., None], places), stops) + times(x[..., None] > places, goes)).sum(-1)


class StoppingRatio(Sequential, stored_as="StoppingRatio"):
    """Categories 0, 1, ..., by each P(X = k | X >= k) as `logit=`, `probit=` or `cloglog=`.

    Args:
        logit: The log odds of each of those probabilities, along the last axis.
        probit: Their normal quantiles.
        cloglog: Their complementary log-logs.
    """

    _links_stopping = True


class ContinuationRatio(Sequential, stored_as="ContinuationRatio"):
    """Categories 0, 1, ..., by each P(X > k | X >= k) as `logit=`, `probit=` or `cloglog=`.

    Args:
        logit: The log odds of each of those probabilities, along the last axis.
        probit: Their normal quantiles.
        cloglog: Their complementary log-logs.
    """

    _links_stopping = False


class AdjacentCategory(Stepwise, stored_as="AdjacentCategory"):
    """Categories 0, 1, ..., by the logarithm of each P(X = k + 1) / P(X = k), as `logit=`.

    Args:
        logit: Those logarithms, along the last axis.
    """

    def __init__(self, *, logit: Any) -> None:
        super().__init__(logit=logit)

    @staticmethod
    def _log_odds(steps: Expr) -> Expr:
        return pad(ir.cumsum(steps, -1), first=0)

    def _log_table(self, steps: Expr) -> Expr:
        return self._log_odds(steps) - ir.logsumexp(self._log_odds(steps), -1)[..., None]

    def _log_density(self, x: Expr, steps: Expr) -> Expr:
        return pick(self._log_odds(steps), x) - ir.logsumexp(self._log_odds(steps), -1)
