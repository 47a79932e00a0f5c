"""Continuous families between two limits."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import eliciting, fisher, saddle, sufficient
from conjugo.distributions.algebra import lgamma, log, times
from conjugo.distributions.conditions import unproved
from conjugo.distributions.domains import FRACTION, POSITIVE, REAL, check_order, first_failure, position, show
from conjugo.distributions.links import beta_tail, complement, floored
from conjugo.distributions.positive import at_edge, beta_quantile
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import SizeBiased, Univariate
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape, special


class Uniform(Univariate, stored_as="Uniform"):
    """Equal density from `low` to `high`.

    Args:
        low: The lower limit.
        high: The upper limit.
    """

    flat = True
    domains: ClassVar = {"low": REAL, "high": REAL}
    pooling = sufficient.EXTREMES

    def __init__(self, low: Any, high: Any) -> None:
        super().__init__(low=low, high=high)

    def _check_values(self) -> None:
        super()._check_values()
        check_order(self.family, *self.arguments.values(), strict=True)

    def _conditions(self) -> list[Expr]:
        return super()._conditions() + unproved([ir.less(*self.terms.values())])

    @property
    def support(self) -> Interval:
        return Interval(self.terms["low"], self.terms["high"])

    def _log_density(self, x: Expr, low: Expr, high: Expr) -> Expr:
        return -log(high - low)

    def _log_cdf(self, x: Expr, low: Expr, high: Expr) -> Expr:
        return ir.log((x - low) / (high - low))

    def _log_survival(self, x: Expr, low: Expr, high: Expr) -> Expr:
        return ir.log((high - x) / (high - low))

    def _quantile(self, below: Array, above: Array, low: Array, high: Array) -> Array:
        return np.where(below < above, low + below * (high - low), high - above * (high - low))

    def _mean(self, low: Array, high: Array) -> Array:
        return (low + high) / 2

    def _var(self, low: Array, high: Array) -> Array:
        return (high - low) ** 2 / 12

    def _mode(self, low: Array, high: Array) -> Array:
        return (low + high) / 2

    def _draw(self, generator: Generator, size: Shape, low: Array, high: Array) -> Array:
        return generator.uniform(low, high, size)


class Beta(Univariate, stored_as="Beta"):
    """The beta distribution. Give `a` and `b`, or `mean` and `concentration`.

    Args:
        a: The power of x in the density, plus 1.
        b: The power of 1 - x in the density, plus 1.
        mean: a / (a + b).
        concentration: a + b.

    Examples:
        >>> print(cj.Beta(mean=0.25, concentration=8).a)
        2.0
    """

    domains: ClassVar = {"a": POSITIVE, "b": POSITIVE, "mean": FRACTION, "concentration": POSITIVE}
    support = Interval(0, 1)

    def __init__(self, a: Any = None, b: Any = None, *, mean: Any = None, concentration: Any = None) -> None:
        super().__init__(**self._one_form({"a": a, "b": b}, {"mean": mean, "concentration": concentration}))

    @classmethod
    def from_moments(cls, mean: Any, variance: Any) -> Self:
        """The beta distribution with this mean and variance.

        Args:
            mean: The mean.
            variance: The variance.
        """
        mean, variance = ir.as_expr(mean), ir.as_expr(variance)
        concentration = mean * (1 - mean) / variance - 1
        if ir.is_fixed(concentration):
            FRACTION.check("Beta", "mean", mean)
            POSITIVE.check("Beta", "variance", variance)
            if not (concentration.value > 0).all():
                at = first_failure(concentration.value > 0)
                centre, spread = (part[at] for part in np.broadcast_arrays(mean.value, variance.value))
                raise ConjugoError(
                    f"A Beta with mean {show(centre)} has a variance below {centre * (1 - centre):g}, but "
                    f"the variance is {show(spread)}{position(at)}. Lower it; it is the square of the sd."
                )
        return cls(ir.fold(mean * concentration), ir.fold((1 - mean) * concentration))

    @classmethod
    def from_quantiles(cls, quantiles: Mapping[float, float]) -> Self:
        """The beta distribution with two given quantiles, as in {0.05: 0.1, 0.95: 0.4}.

        Args:
            quantiles: Two probabilities, each with the value that has that much below it.
        """
        from scipy.special import betainc

        levels, (low, high) = eliciting.two_quantiles("Beta", quantiles, 0, 1)

        def partner(a: float) -> float:
            return eliciting.positive_root(lambda b: betainc(a, b, low) - levels[0], "Beta")

        a = eliciting.positive_root(lambda a: betainc(a, partner(a), high) - levels[1], "Beta")
        return cls(a, partner(a))

    def _canonical(
        self, a: Any = None, b: Any = None, mean: Any = None, concentration: Any = None
    ) -> dict[str, Expr]:
        return (
            {"a": a, "b": b}
            if mean is None
            else {"a": mean * concentration, "b": complement(mean) * concentration}
        )

    def _other_forms(self, a: Expr, b: Expr) -> dict[str, Expr]:
        return {"mean": a / (a + b), "concentration": a + b}

    @property
    def _unimodal(self) -> bool:
        return bool((np.maximum(*self._numbers) >= 1).all())

    def _log_density(self, x: Expr, a: Expr, b: Expr) -> Expr:
        total = self.arguments.get("concentration", a + b)
        kernel = times(a - 1, ir.log(x)) + times(b - 1, ir.log1p(-x))
        (a, a_shortfall), (b, b_shortfall) = floored(a), floored(b)
        return kernel - lgamma(a) - lgamma(b) + lgamma(total) + a_shortfall + b_shortfall

    def _logpdf(self, x: Array, a: Array, b: Array) -> Array:
        inner = saddle.log_beta_kernel(a, b, x, 1 - x) - np.log(x) - np.log1p(-x)
        inner = np.where((a + b > 20) & np.isfinite(inner), inner, super()._logpdf(x))
        return np.where(x == 0, at_edge(a, np.log(b)), np.where(x == 1, at_edge(b, np.log(a)), inner))

    def _log_cdf(self, x: Expr, a: Expr, b: Expr) -> Expr:
        return beta_tail(a, b, x, 1 - x)

    def _log_survival(self, x: Expr, a: Expr, b: Expr) -> Expr:
        return beta_tail(b, a, 1 - x, x)

    def _quantile(self, below: Array, above: Array, a: Array, b: Array) -> Array:
        return beta_quantile(below, above, a, b)

    def _mean(self, a: Array, b: Array) -> Array:
        return a / (a + b)

    mean_expression = _mean

    def _var(self, a: Array, b: Array) -> Array:
        return a / (a + b) * (b / (a + b)) / (a + b + 1)

    def size_biased(self, a: Expr, b: Expr) -> SizeBiased:
        return Beta.unchecked(a=a + 1, b=b), lambda x: x

    def _moments_on(self, scale: Any) -> tuple[Array, Array] | None:
        if scale != "logit":
            return None
        a, b = self._numbers
        return special.digamma(a) - special.digamma(b), special.trigamma(a) + special.trigamma(b)

    def _mode(self, a: Array, b: Array) -> Array:
        edge = np.where((a == 1) & (b == 1), 0.5, a > b)
        return np.where((a > 1) & (b > 1), (a - 1) / (a + b - 2), edge)

    def _draw(self, generator: Generator, size: Shape, a: Array, b: Array) -> Array:
        return generator.beta(a, b, size)

    def information(self, a: Expr, b: Expr) -> list[fisher.Entry]:
        both = ir.trigamma(a + b)
        return fisher.pair(a, b, (ir.trigamma(a) - both, ir.trigamma(b) - both), -both)
