"""Families on a few values."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import fisher, variates
from conjugo.distributions.algebra import is_gathered, log, pad, pick
from conjugo.distributions.conditions import unproved
from conjugo.distributions.domains import INCREASING, LOGITS, REAL, SIMPLEX, WHOLE, check_order
from conjugo.distributions.links import is_linked, log_between, log_chance
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import Discrete
from conjugo.ir import Array, Expr, Shape

_BEYOND = 1e50


class Tabulated(Discrete):
    """A family on the categories 0, 1, ... whose probabilities can be listed."""

    categorical = True
    _unimodal = False

    def _table(self, *args: Any, **kwargs: Any) -> Array:
        raise NotImplementedError

    def _mean(self, *numbers: Array) -> Array:
        table = self._table(*numbers)
        return table @ np.arange(table.shape[-1])

    def _var(self, *numbers: Array) -> Array:
        table = self._table(*numbers)
        return (table * (np.arange(table.shape[-1]) - self._mean(*numbers)[..., None]) ** 2).sum(-1)

    def _mode(self, *numbers: Array) -> Any:
        return self._table(*numbers).argmax(-1)


class Categorical(Tabulated, stored_as="Categorical"):
    """One of the categories 0, 1 and so on. Give `p` or `logit`.

    Args:
        p: The probabilities, on the last axis.
        logit: Their logarithms, up to a constant.
    """

    domains: ClassVar = {"p": SIMPLEX, "logit": LOGITS}

    def __init__(self, p: Any = None, *, logit: Any = None) -> None:
        super().__init__(**self._one_form({"p": p}, {"logit": logit}))

    def _canonical(self, p: Any = None, logit: Any = None) -> dict[str, Expr]:
        return {"p": ir.softmax(logit) if p is None else p}

    @property
    def support(self) -> Interval:
        return Interval(0, self.terms["p"].shape[-1] - 1, integer=True)

    def _log_density(self, x: Expr, p: Expr) -> Expr:
        if (logit := self.arguments.get("logit")) is not None and logit.ndim > 1:
            if is_gathered(logit) and logit.attr + len(logit.args) <= logit.args[0].ndim:
                return pick(ir.rebuild(logit, [ir.log(ir.softmax(logit.args[0])), *logit.args[1:]]), x)
            return pick(logit, x) - ir.logsumexp(logit, -1)
        shared = p.ndim == 1 or p.op in ("exp", "variable") or is_gathered(p)
        if p.op == "concatenate" and is_linked(p):
            return pick(log_chance(p), x)
        return pick(log(p), x) if shared else ir.log(pick(p, x))

    def _log_cdf(self, x: Expr, p: Expr) -> Expr:
        return ir.log(pick(ir.cumsum(p, -1), x))

    def _log_survival(self, x: Expr, p: Expr) -> Expr:
        return ir.log(pick(pad(ir.cumsum(p, -1, reverse=True), last=0), x + 1))

    def _table(self, p: Array) -> Array:
        return p

    def _draw(self, generator: Generator, size: Shape, p: Array) -> Any:
        return variates.categorical(generator, p, size)

    def information(self, p: Expr) -> list[fisher.Entry]:
        return fisher.of_rate(p, axes=1)


class Cumulative(Tabulated):
    """Ordered categories 0 to len(cutpoints), with P(X <= k) = F(cutpoints[k] - predictor)."""

    domains: ClassVar = {"predictor": REAL, "cutpoints": INCREASING}
    _cdf: ClassVar[str]  # the operation F, which is symmetric about 0

    def __init__(self, predictor: Any, cutpoints: Any) -> None:
        super().__init__(predictor=predictor, cutpoints=cutpoints)

    @property
    def support(self) -> Interval:
        return Interval(0, self.terms["cutpoints"].shape[-1], integer=True)

    def _log_cdf(self, x: Expr, predictor: Expr, cutpoints: Expr) -> Expr:
        return ir.log(ir.apply(self._cdf, pick(cutpoints, x) - predictor))

    def _log_survival(self, x: Expr, predictor: Expr, cutpoints: Expr) -> Expr:
        return ir.log(ir.apply(self._cdf, predictor - pick(cutpoints, x)))

    def _table(self, predictor: Array, cutpoints: Array) -> Array:
        categories = np.arange(cutpoints.shape[-1] + 1.0).reshape(-1, *(1,) * len(self.batch_shape))
        return np.moveaxis(self.pdf(categories), 0, -1)

    def _latent(self, generator: Generator, size: Shape, predictor: Array) -> Array:
        raise NotImplementedError

    def _draw(self, generator: Generator, size: Shape, predictor: Array, cutpoints: Array) -> Any:
        latent = self._latent(generator, size, predictor)
        return sum(latent > cutpoint for cutpoint in np.moveaxis(cutpoints, -1, 0))


class OrderedLogistic(Cumulative, stored_as="OrderedLogistic"):
    """Ordered categories 0 to len(cutpoints), with P(X <= k) = expit(cutpoints[k] - predictor).

    Args:
        predictor: The linear predictor. A larger one favours later categories.
        cutpoints: Increasing thresholds, on the last axis.
    """

    _cdf = "expit"

    def _log_density(self, x: Expr, predictor: Expr, cutpoints: Expr) -> Expr:
        # expit(u) - expit(l) = expit(u) expit(-l) (1 - exp(l - u)), and the last factor is per category.
        lower, upper = pad(cutpoints, first=-math.inf), pad(cutpoints, last=math.inf)
        tails = ir.softplus(predictor - pick(upper, x)) + ir.softplus(pick(lower, x) - predictor)
        return pick(ir.log(-ir.expm1(lower - upper)), x) - tails

    def _latent(self, generator: Generator, size: Shape, predictor: Array) -> Array:
        return generator.logistic(predictor, 1, size)


class OrderedProbit(Cumulative, stored_as="OrderedProbit"):
    """Ordered categories 0 to len(cutpoints), with P(X <= k) = Phi(cutpoints[k] - predictor).

    Args:
        predictor: The linear predictor. A larger one favours later categories.
        cutpoints: Increasing thresholds, on the last axis.
    """

    _cdf = "ndtr"

    def _log_density(self, x: Expr, predictor: Expr, cutpoints: Expr) -> Expr:
        # Finite outer cutpoints, since an infinite one would give a slope of 0 times infinity.
        lower, upper = pad(cutpoints, first=-_BEYOND), pad(cutpoints, last=_BEYOND)
        return log_between("ndtr", pick(lower, x) - predictor, pick(upper, x) - predictor)

    def _latent(self, generator: Generator, size: Shape, predictor: Array) -> Array:
        return generator.normal(predictor, 1, size)


class DiscreteUniform(Discrete, stored_as="DiscreteUniform"):
    """Equal probability on the whole numbers from `low` to `high`, both included.

    Args:
        low: The smallest value.
        high: The largest value.
    """

    domains: ClassVar = {"low": WHOLE, "high": WHOLE}

    def __init__(self, low: Any, high: Any) -> None:
        super().__init__(low=low, high=high)

    def _check_values(self) -> None:
        super()._check_values()
        check_order(self.family, *self.arguments.values(), strict=False)

    def _conditions(self) -> list[Expr]:
        return super()._conditions() + unproved([ir.less_equal(*self.terms.values())])

    @property
    def support(self) -> Interval:
        return Interval(self.terms["low"], self.terms["high"], integer=True)

    def _log_density(self, x: Expr, low: Expr, high: Expr) -> Expr:
        return -log(high - low + 1)

    def _log_cdf(self, x: Expr, low: Expr, high: Expr) -> Expr:
        return ir.log((x - low + 1) / (high - low + 1))

    def _log_survival(self, x: Expr, low: Expr, high: Expr) -> Expr:
        return ir.log((high - x) / (high - low + 1))

    def _mean(self, low: Array, high: Array) -> Array:
        return (low + high) / 2

    def _var(self, low: Array, high: Array) -> Array:
        return (high - low) * (high - low + 2) / 12

    def _mode(self, low: Array, high: Array) -> Array:
        return np.floor((low + high) / 2)

    def _draw(self, generator: Generator, size: Shape, low: Array, high: Array) -> Any:
        return generator.integers(low.astype(np.int64), high.astype(np.int64), size, endpoint=True)


class PointMass(Discrete, stored_as="PointMass"):
    """Always `value`. In a Mixture it gives zero inflation or a hurdle.

    Args:
        value: The one possible value.
    """

    domains: ClassVar = {"value": REAL}

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)

    @property
    def support(self) -> Interval:
        value = self.terms["value"]
        return Interval(value, value, integer=ir.bounds(value).integer)

    def _log_density(self, x: Expr, value: Expr) -> Expr:
        return ir.constant(0)

    def _log_cdf(self, x: Expr, value: Expr) -> Expr:
        return ir.constant(0)

    def _log_survival(self, x: Expr, value: Expr) -> Expr:
        return ir.constant(-math.inf)

    def _bracket(self, log_below: Array, log_above: Array) -> tuple[Array, Array]:
        return self._ends

    def _mean(self, value: Array) -> Array:
        return value

    mean_expression = _mean

    def _var(self, value: Array) -> float:
        return 0

    def _mode(self, value: Array) -> Array:
        return value

    def _draw(self, generator: Generator, size: Shape, value: Array) -> Array:
        return value
