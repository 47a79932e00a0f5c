"""The steps that restore a conjugate variable, and the closed forms that follow from them."""

from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.ir import Expr
from conjugo.reduce.conjugate.links import Link, NotConjugateError, trace
from conjugo.reduce.conjugate.matching import leftover, match
from conjugo.reduce.conjugate.rows import Rows
from conjugo.reduce.conjugate.table import Kernel
from conjugo.reduce.plan import Conditional, Plan


def _whole_link(expr: Expr, symbol: Expr, event_ndim: int) -> Link | None:
    """The link, if every entry reads the variable and no other unknown."""
    try:
        link = trace(expr, symbol, event_ndim)
    except NotConjugateError:
        return None
    return link if link.fixed and link.used.value.all() else None


def _picked(distribution: Distribution, link: Link) -> Distribution:
    return distribution.map(link.pick, check=False)


class Restored(Conditional):
    """A variable with a known distribution given those left after it, which its picked elements share."""

    def closed_form(self, expr: Expr, plan: Plan) -> Distribution | None:
        given = self._given_the_rest(expr)
        distribution = None if given is None else plan.predictive(given)
        if distribution is not None or not self.distribution.event_ndim or expr is self.symbol:
            return distribution
        # Single elements of a vector.
        link, whole = _whole_link(expr, self.symbol, 0), self.closed_form(self.symbol, plan)
        if link is None or not link.plain or whole is None or (elements := whole.marginals()) is None:
            return None
        return _picked(elements, link)

    def _given_the_rest(self, expr: Expr) -> Distribution | None:
        prior = self.distribution
        if expr is self.symbol and prior.batch_shape + prior.event_shape == expr.shape:
            return prior
        link = _whole_link(expr, self.symbol, prior.event_ndim)
        return _picked(prior, link) if link is not None and link.plain else None


class Conjugate(Restored):
    """A variable whose distribution is a conjugate update."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.parameter.symbol, kernel.posterior)
        self.kernel = kernel

    def _given_the_rest(self, expr: Expr) -> Distribution | None:
        if expr is self.symbol:
            return self.distribution
        link = _whole_link(expr, self.symbol, self.kernel.event_ndim)
        return None if link is None else self.kernel.conditional(link)

    def predictive(self, distribution: Distribution, plan: Plan) -> Distribution | None:
        value = ir.zeros(distribution.batch_shape + distribution.event_shape)
        return self._averaged(Rows("", "", distribution, value), plan)

    def _averaged(self, rows: Rows, plan: Plan) -> Distribution | None:
        """The predictive of the rows whose weight is 1. Each is averaged over the variables that it reads."""
        try:
            found = match(type(self.kernel), self.symbol, rows)
        except NotConjugateError:
            return None
        if not found.groups.fixed:
            return None
        mine, rest = found.groups.weights, leftover(type(self.kernel), self.symbol, found)
        if rest is not None and not mine.value.any():
            return _continued(rest, plan)
        if (averaged := self.kernel.predictive(found)) is None:
            return None
        own = _continued(replace(rows, distribution=averaged, weights=mine), plan)
        return own if rest is None else _spliced(mine, own, _continued(rest, plan))


def _continued(rows: Rows, plan: Plan) -> Distribution | None:
    """Go on to the first removed of the variables that the rows still read."""
    names = rows.distribution.variables
    step = plan.first_step(names)
    if isinstance(step, Conjugate):
        return step._averaged(rows, plan)
    return plan.predictive(rows.distribution) if not names or np.all(rows.weights.value) else None


def _spliced(chosen: Expr, one: Distribution | None, other: Distribution | None) -> Distribution | None:
    """`one` on the chosen rows and `other` on the rest, if they are written alike."""
    if one is None or other is None or type(one) is not type(other) or one.event_ndim > 1:
        return None
    if list(one.arguments) != list(other.arguments) or len(one.inputs) != len(one.arguments):
        return None
    arguments = {}
    for name, value in one.arguments.items():
        if not isinstance(value, Expr):
            return None
        mask = chosen.reshape(chosen.shape + (1,) * one.domains[name].event_ndim)
        arguments[name] = ir.fold(ir.where(mask, value, other.arguments[name]))
    return one.from_arguments(arguments, check=False)
