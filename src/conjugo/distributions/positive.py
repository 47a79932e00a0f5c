"""Families on the positive numbers."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import eliciting, fisher, saddle, sufficient, variates
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, lgamma, log, log_beta, times
from conjugo.distributions.conditions import guarded, unproved
from conjugo.distributions.domains import POSITIVE, REAL
from conjugo.distributions.links import gamma_tail, log_failure
from conjugo.distributions.real import Normal
from conjugo.distributions.rows import RowTable
from conjugo.distributions.solving import first_true
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import SizeBiased, Univariate
from conjugo.ir import Array, Expr, Shape, special


class Positive(Univariate):
    """A family on the positive numbers whose parameters are positive too."""

    domains: ClassVar = dict.fromkeys(
        ("a", "b", "df", "minimum", "rate", "scale", "sd", "shape", "var"), POSITIVE
    )

    @property
    def support(self) -> Interval:
        return Interval(0)


def hazard(below: Array, above: Array) -> Array:
    """-log(above), from whichever tail carries more digits."""
    return np.where(below < above, -np.log1p(-below), -np.log(above))


def gamma_quantile(below: Array, above: Array, shape: Array) -> Array:
    """The quantile at rate 1. A Newton step mends SciPy's, which is inexact far out for a large shape."""
    from scipy.special import gammainccinv, gammaincinv

    lower = below < above
    x = np.where(lower, gammaincinv(shape, below), gammainccinv(shape, above))
    for _ in range(3 if np.max(shape, initial=0) > 1e4 else 0):
        tail = special.log_gamma_lower(shape, x)
        step = (tail - np.log(below)) * np.exp(tail - saddle.log_gamma_kernel(shape, x))
        x = np.where(lower & np.isfinite(step), x * np.exp(-step), x)
    return x


def _is_past_beta_quantile(x: Array, below: Array, above: Array, a: Array, b: Array) -> Any:
    from scipy.special import betainc, betaincc

    return np.where(below < above, betainc(a, b, x) >= below, betaincc(a, b, x) <= above)


def beta_quantile(below: Array, above: Array, a: Array, b: Array) -> Array:
    """The quantile of Beta(a, b). SciPy's is checked, as it is far out at some values, such as a = 1000."""
    from scipy.special import betainccinv, betaincinv

    lower = below < above
    x = np.where(lower, betaincinv(a, b, below), betainccinv(a, b, above))
    early, late = (
        _is_past_beta_quantile(np.minimum(x * by, 1), below, above, a, b) for by in (1 - 1e-11, 1 + 1e-11)
    )
    wrong = (early | ~late) & (below > 0) & (above > 0)
    if wrong.any():
        cases = [np.broadcast_to(values, x.shape)[wrong] for values in (below, above, a, b)]
        x[wrong] = first_true(lambda at: _is_past_beta_quantile(at, *cases), np.zeros(wrong.sum()), 1.0)
    # Near an end the tail is a power, and SciPy's inverse can give up.
    near_zero = np.exp((np.log(below) + np.log(a) + special.lgamma(a) - special.log_rising(b, a)) / a)
    near_one = np.exp((np.log(above) + np.log(b) + special.lgamma(b) - special.log_rising(a, b)) / b)
    x = np.where(near_one * (1 + a) < 1e-17, 1.0, x)
    return np.where(near_zero * (1 + b) < 1e-15, near_zero, x)


class Gamma(Positive, stored_as="Gamma"):
    """The gamma distribution. Give `rate` or `scale`, by name.

    Args:
        shape: The power of x in the density, plus 1.
        rate: The mean is shape / rate.
        scale: 1 / rate.

    Examples:
        >>> print(cj.Gamma(6, rate=2).mean(), cj.Gamma(6, scale=2).mean())
        3.0 12.0
    """

    pooling = sufficient.SUM_AND_SUM_OF_LOGS

    def __init__(self, shape: Any, *unnamed: Any, rate: Any = None, scale: Any = None) -> None:
        super().__init__(shape=shape, **self._one_form({"rate": rate}, {"scale": scale}, unnamed=unnamed))

    @classmethod
    def from_moments(cls, mean: Any, variance: Any) -> "Gamma":
        """The gamma distribution with this mean and variance.

        Args:
            mean: The mean.
            variance: The variance.
        """
        mean, variance = ir.as_expr(mean), ir.as_expr(variance)
        for name, value in {"mean": mean, "variance": variance}.items():
            if ir.is_fixed(value):
                POSITIVE.check("Gamma", name, value)
        return Gamma(ir.fold(mean**2 / variance), rate=ir.fold(mean / variance))

    @classmethod
    def from_quantiles(cls, quantiles: Mapping[float, float]) -> "Gamma":
        """The gamma distribution with two given quantiles, as in {0.05: 10, 0.95: 30}.

        Args:
            quantiles: Two probabilities, each with the value that has that much below it.
        """
        levels, (low, high) = eliciting.two_quantiles("Gamma", quantiles, 0, math.inf)

        def excess(shape: float) -> float:
            unit = Gamma(shape, rate=1)
            return levels[0] - unit.cdf(unit.quantile(levels[1]) * (low / high))

        shape = eliciting.positive_root(excess, "Gamma")
        return Gamma(shape, rate=Gamma(shape, rate=1).quantile(levels[1]) / high)

    def _canonical(self, shape: Expr, rate: Any = None, scale: Any = None) -> dict[str, Expr]:
        return {"shape": shape, "rate": 1 / scale if rate is None else rate}

    def _other_forms(self, shape: Expr, rate: Expr) -> dict[str, Expr]:
        return {"scale": 1 / rate}

    def _log_density(self, x: Expr, shape: Expr, rate: Expr) -> Expr:
        return times(shape - 1, ir.log(x)) - rate * x + shape * log(rate) - lgamma(shape)

    def _logpdf(self, x: Array, shape: Array, rate: Array) -> Array:
        precise = saddle.log_gamma_kernel(shape, rate * x) - np.log(x)
        return np.where((shape > 10) & np.isfinite(precise), precise, super()._logpdf(x))

    def _log_cdf(self, x: Expr, shape: Expr, rate: Expr) -> Expr:
        return gamma_tail(shape, rate * x, upper=False)

    def _log_survival(self, x: Expr, shape: Expr, rate: Expr) -> Expr:
        return gamma_tail(shape, rate * x, upper=True)

    def _quantile(self, below: Array, above: Array, shape: Array, rate: Array) -> Array:
        return gamma_quantile(below, above, shape) / rate

    def _mean(self, shape: Array, rate: Array) -> Array:
        return shape / rate

    mean_expression = _mean

    def _var(self, shape: Array, rate: Array) -> Array:
        return shape / rate / rate

    def size_biased(self, shape: Expr, rate: Expr) -> SizeBiased:
        return Gamma.unchecked(shape=shape + 1, rate=rate), lambda x: x

    def _moments_on(self, scale: Any) -> tuple[Array, Array] | None:
        shape, rate = self._numbers
        return (special.digamma(shape) - np.log(rate), special.trigamma(shape)) if scale == "log" else None

    def _mode(self, shape: Array, rate: Array) -> Array:
        return np.maximum(shape - 1, 0) / rate

    def _draw(self, generator: Generator, size: Shape, shape: Array, rate: Array) -> Array:
        draws = generator.standard_gamma(shape, size)
        draws /= rate
        return draws

    def information(self, shape: Expr, rate: Expr) -> list[fisher.Entry]:
        return fisher.pair(shape, ir.log(rate), (ir.trigamma(shape), shape), -1)


class ChiSquared(Gamma, stored_as="ChiSquared"):
    """The sum of `df` squared standard normal variables, which is Gamma(df / 2, rate=1 / 2).

    Args:
        df: The degrees of freedom, which need not be whole.
    """

    information = Gamma.information

    def __init__(self, df: Any) -> None:
        Positive.__init__(self, df=df)

    def _canonical(self, df: Expr) -> dict[str, Expr]:  # type: ignore[override]
        return {"shape": 0.5 * df, "rate": ir.constant(0.5)}

    mean_expression = Gamma._mean
    size_biased = Gamma.size_biased


class Exponential(Positive, stored_as="Exponential"):
    """The exponential distribution. Give `rate` or `scale`, by name.

    Args:
        rate: 1 over the mean.
        scale: The mean.
    """

    information = fisher.scale_only(1)
    pooling = sufficient.EVENTS_AND_TIME

    def __init__(self, *unnamed: Any, rate: Any = None, scale: Any = None) -> None:
        super().__init__(**self._one_form({"rate": rate}, {"scale": scale}, unnamed=unnamed))

    def _canonical(self, rate: Any = None, scale: Any = None) -> dict[str, Expr]:
        return {"rate": 1 / scale if rate is None else rate}

    def _other_forms(self, rate: Expr) -> dict[str, Expr]:
        return {"scale": 1 / rate}

    def _log_density(self, x: Expr, rate: Expr) -> Expr:
        return log(rate) - rate * x

    def _log_cdf(self, x: Expr, rate: Expr) -> Expr:
        return log_failure(rate * x)

    def _log_survival(self, x: Expr, rate: Expr) -> Expr:
        return -(rate * x)

    def _quantile(self, below: Array, above: Array, rate: Array) -> Array:
        return hazard(below, above) / rate

    def _mean(self, rate: Array) -> Array:
        return 1 / rate

    mean_expression = _mean

    def _var(self, rate: Array) -> Array:
        return rate**-2

    def size_biased(self, rate: Expr) -> SizeBiased:
        return Gamma.unchecked(shape=2, rate=rate), lambda x: x

    def _mode(self, rate: Array) -> float:
        return 0

    def _draw(self, generator: Generator, size: Shape, rate: Array) -> Array:
        return generator.exponential(1 / rate, size)


class InverseGamma(Positive, stored_as="InverseGamma"):
    """The distribution of 1 / Gamma(shape, rate=scale).

    Args:
        shape: The shape of that gamma distribution.
        scale: Its rate. It must be given by name.
    """

    information = Gamma.information

    def __init__(self, shape: Any, *unnamed: Any, scale: Any = None) -> None:
        super().__init__(shape=shape, **self._one_form({"scale": scale}, unnamed=unnamed))

    def _log_density(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return (
            _zero_at_origin(x, -(shape + 1) * ir.log(x) - scale * (1 / x))
            + shape * log(scale)
            - lgamma(shape)
        )

    def _logpdf(self, x: Array, shape: Array, scale: Array) -> Array:
        precise = saddle.log_gamma_kernel(shape, scale / x) - np.log(x)
        return np.where((shape > 10) & np.isfinite(precise), precise, super()._logpdf(x))

    def _log_cdf(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return gamma_tail(shape, scale * _reciprocal(x), upper=True)

    def _log_survival(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return gamma_tail(shape, scale * _reciprocal(x), upper=False)

    def _quantile(self, below: Array, above: Array, shape: Array, scale: Array) -> Array:
        return scale / gamma_quantile(above, below, shape)

    def _mean(self, shape: Array, scale: Array) -> Array:
        return np.where(shape > 1, scale / (shape - 1), np.inf)

    def _var(self, shape: Array, scale: Array) -> Array:
        return np.where(shape > 2, (scale / (shape - 1)) ** 2 / (shape - 2), np.inf)

    def _moments_on(self, scale: Any) -> tuple[Array, Array] | None:
        shape, rate = self._numbers
        return (np.log(rate) - special.digamma(shape), special.trigamma(shape)) if scale == "log" else None

    def _mode(self, shape: Array, scale: Array) -> Array:
        return scale / (shape + 1)

    def _draw(self, generator: Generator, size: Shape, shape: Array, scale: Array) -> Array:
        return scale / generator.standard_gamma(shape, size)


def _reciprocal(x: Expr) -> Expr:
    return ir.exp(-x.args[0]) if x.op == "exp" else 1 / x


def _zero_at_origin(x: Expr, kernel: Expr) -> Expr:
    """A kernel whose terms are opposite infinities at 0, where the density's limit is 0."""
    return guarded(kernel, unproved([x > 0]))


class ScaledInverseChi2(InverseGamma, stored_as="ScaledInverseChi2"):
    """The distribution of df * var / ChiSquared(df), which is InverseGamma(df / 2, scale=df * var / 2).

    Args:
        df: The degrees of freedom.
        var: The scale, as a variance. It must be given by name.
    """

    information = Gamma.information

    def __init__(self, df: Any, *unnamed: Any, var: Any = None) -> None:
        Positive.__init__(self, df=df, **self._one_form({"var": var}, unnamed=unnamed))

    def _canonical(self, df: Expr, var: Expr) -> dict[str, Expr]:
        return {"shape": 0.5 * df, "scale": 0.5 * df * var}


def _as_normal(rows: RowTable) -> RowTable | None:
    if (rows.value <= 0).any():
        return None
    (mu, sigma), logs = rows.distribution.terms.values(), np.log(rows.value)
    normal = Normal.unchecked(mean=mu, sd=sigma)
    return replace(rows, distribution=normal, value=logs, constant=-rows.total(logs)).factored()


class LogNormal(Positive, stored_as="LogNormal"):
    """The distribution of exp(Normal(mu, sigma)).

    Args:
        mu: The mean of the logarithm.
        sigma: The standard deviation of the logarithm.
    """

    domains: ClassVar = {"mu": REAL, "sigma": POSITIVE}
    information = Normal.information
    pooling = sufficient.MEAN_AND_VARIANCE._replace(prepare=_as_normal)

    def __init__(self, mu: Any, sigma: Any) -> None:
        super().__init__(mu=mu, sigma=sigma)

    def _log_density(self, x: Expr, mu: Expr, sigma: Expr) -> Expr:
        kernel = (-0.5 / ir.square(sigma)) * ir.square(ir.log(x) - mu) - ir.log(x)
        return _zero_at_origin(x, kernel) - log(sigma) - HALF_LOG_TWO_PI

    def _log_cdf(self, x: Expr, mu: Expr, sigma: Expr) -> Expr:
        return ir.log_ndtr((ir.log(x) - mu) / sigma)

    def _log_survival(self, x: Expr, mu: Expr, sigma: Expr) -> Expr:
        return ir.log_ndtr((mu - ir.log(x)) / sigma)

    def _quantile(self, below: Array, above: Array, mu: Array, sigma: Array) -> Array:
        return np.exp(Normal(0, 1)._quantile(below, above, mu, sigma))

    def _mean(self, mu: Array, sigma: Array) -> Array:
        return np.exp(mu + sigma**2 / 2)

    mean_expression = _mean

    def _var(self, mu: Array, sigma: Array) -> Array:
        return np.expm1(sigma**2) * np.exp(2 * mu + sigma**2)

    def size_biased(self, mu: Expr, sigma: Expr) -> SizeBiased:
        return LogNormal.unchecked(mu=mu + sigma**2, sigma=sigma), lambda x: x

    def _mode(self, mu: Array, sigma: Array) -> Array:
        return np.exp(mu - sigma**2)

    def _draw(self, generator: Generator, size: Shape, mu: Array, sigma: Array) -> Array:
        return generator.lognormal(mu, sigma, size)


class Weibull(Positive, stored_as="Weibull"):
    """The Weibull distribution, with survival function exp(-(x / scale)^shape).

    Args:
        shape: Above 1 the hazard rises with time, and below 1 it falls.
        scale: The time by which 63% have ended. It must be given by name.
    """

    def __init__(self, shape: Any, *unnamed: Any, scale: Any = None) -> None:
        super().__init__(shape=shape, **self._one_form({"scale": scale}, unnamed=unnamed))

    def _log_density(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        log_hazard = times(shape - 1, ir.log(x)) - shape * log(scale) + log(shape)
        return log_hazard + self._log_survival(x, shape, scale)

    def _log_survival(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return guarded(-ir.exp(shape * (ir.log(x) - log(scale))), unproved([x > 0]), 0)

    def _log_cdf(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return log_failure(ir.exp(shape * (ir.log(x) - log(scale))))

    def _quantile(self, below: Array, above: Array, shape: Array, scale: Array) -> Array:
        return scale * hazard(below, above) ** (1 / shape)

    def _mean(self, shape: Array, scale: Array) -> Array:
        return scale * np.exp(special.lgamma(1 + 1 / shape))

    def mean_expression(self, shape: Expr, scale: Expr) -> Expr:
        return scale * ir.exp(ir.lgamma(1 + 1 / shape))

    def _var(self, shape: Array, scale: Array) -> Array:
        excess = special.lgamma(1 + 2 / shape) - 2 * special.lgamma(1 + 1 / shape)
        return self._mean(shape, scale) ** 2 * np.expm1(excess)

    def size_biased(self, shape: Expr, scale: Expr) -> SizeBiased:
        return Gamma.unchecked(shape=1 + 1 / shape, rate=1), lambda x: (ir.maximum(x, 0) / scale) ** shape

    def _mode(self, shape: Array, scale: Array) -> Array:
        return scale * np.maximum(1 - 1 / shape, 0) ** (1 / shape)

    def _draw(self, generator: Generator, size: Shape, shape: Array, scale: Array) -> Array:
        return scale * generator.weibull(shape, size)

    def information(self, shape: Expr, scale: Expr) -> list[fisher.Entry]:
        weights = ((1 - np.euler_gamma) ** 2 + math.pi**2 / 6, shape**2)
        return fisher.pair(ir.log(shape), ir.log(scale), weights, (np.euler_gamma - 1) * shape)


class Pareto(Positive, stored_as="Pareto"):
    """The Pareto distribution, with survival function (minimum / x)^shape.

    Args:
        minimum: The smallest possible value.
        shape: The power at which the tail falls.
    """

    information_omits = ("minimum",)

    def __init__(self, minimum: Any, shape: Any) -> None:
        super().__init__(minimum=minimum, shape=shape)

    @property
    def support(self) -> Interval:
        return Interval(self.terms["minimum"])

    def _log_density(self, x: Expr, minimum: Expr, shape: Expr) -> Expr:
        return -(shape + 1) * ir.log(x) + shape * log(minimum) + log(shape)

    def _logpdf(self, x: Array, minimum: Array, shape: Array) -> Array:
        return np.log(shape / minimum) - (shape + 1) * np.log1p((x - minimum) / minimum)

    def _log_survival(self, x: Expr, minimum: Expr, shape: Expr) -> Expr:
        return -shape * ir.log1p((x - minimum) / minimum)

    def _quantile(self, below: Array, above: Array, minimum: Array, shape: Array) -> Array:
        return minimum * np.exp(hazard(below, above) / shape)

    def _mean(self, minimum: Array, shape: Array) -> Array:
        return np.where(shape > 1, minimum * shape / (shape - 1), np.inf)

    def _var(self, minimum: Array, shape: Array) -> Array:
        return _power_tail_variance(shape, minimum)

    def _mode(self, minimum: Array, shape: Array) -> Array:
        return minimum

    def _draw(self, generator: Generator, size: Shape, minimum: Array, shape: Array) -> Array:
        return minimum * (1 + generator.pareto(shape, size))

    def information(self, minimum: Expr, shape: Expr) -> list[fisher.Entry]:
        return fisher.diagonal(ir.log(shape), 1)


def _power_tail_variance(shape: Array, scale: Array) -> Array:
    return np.where(shape > 2, (scale / (shape - 1)) ** 2 * shape / (shape - 2), np.inf)


class Lomax(Positive, stored_as="Lomax"):
    """Survival function (1 + x / scale)^-shape: an exponential whose rate is Gamma(shape, rate=scale).

    Args:
        shape: The power at which the tail falls.
        scale: The scale.
    """

    def __init__(self, shape: Any, scale: Any) -> None:
        super().__init__(shape=shape, scale=scale)

    def _log_density(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return -(shape + 1) * ir.log1p(x * (1 / scale)) + log(shape) - log(scale)

    def _log_survival(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return -shape * ir.log1p(x * (1 / scale))

    def _quantile(self, below: Array, above: Array, shape: Array, scale: Array) -> Array:
        return scale * np.expm1(hazard(below, above) / shape)

    def _mean(self, shape: Array, scale: Array) -> Array:
        return np.where(shape > 1, scale / (shape - 1), np.inf)

    def _var(self, shape: Array, scale: Array) -> Array:
        return _power_tail_variance(shape, scale)

    def _mode(self, shape: Array, scale: Array) -> float:
        return 0

    def _draw(self, generator: Generator, size: Shape, shape: Array, scale: Array) -> Array:
        return scale * generator.pareto(shape, size)


class BetaPrime(Positive, stored_as="BetaPrime"):
    """`scale` times the odds of Beta(a, b): a Gamma(a) whose rate is Gamma(b, rate=scale).

    Args:
        a: The shape near zero.
        b: The shape of the right tail.
        scale: The scale.
    """

    def __init__(self, a: Any, b: Any, *unnamed: Any, scale: Any = 1) -> None:
        super().__init__(a=a, b=b, **self._one_form({"scale": scale}, unnamed=unnamed))

    def _log_density(self, x: Expr, a: Expr, b: Expr, scale: Expr) -> Expr:
        return times(a - 1, ir.log(x)) - (a + b) * ir.log1p(x * (1 / scale)) - a * log(scale) - log_beta(a, b)

    def _logpdf(self, x: Array, a: Array, b: Array, scale: Array) -> Array:
        precise = saddle.log_beta_kernel(a, b, x / (x + scale), scale / (x + scale)) - np.log(x)
        return np.where(np.isfinite(precise), precise, at_edge(a, np.log(b / scale)))

    def _log_cdf(self, x: Expr, a: Expr, b: Expr, scale: Expr) -> Expr:
        return ir.log_beta_lower(a, b, 1 / (1 + scale / x), scale / (x + scale))

    def _log_survival(self, x: Expr, a: Expr, b: Expr, scale: Expr) -> Expr:
        return ir.log_beta_lower(b, a, scale / (x + scale), 1 / (1 + scale / x))

    def _quantile(self, below: Array, above: Array, a: Array, b: Array, scale: Array) -> Array:
        return scale * beta_quantile(below, above, a, b) / beta_quantile(above, below, b, a)

    def _mean(self, a: Array, b: Array, scale: Array) -> Array:
        return np.where(b > 1, scale * a / (b - 1), np.inf)

    def _var(self, a: Array, b: Array, scale: Array) -> Array:
        return np.where(b > 2, (scale / (b - 1)) ** 2 * a * (a + b - 1) / (b - 2), np.inf)

    def _mode(self, a: Array, b: Array, scale: Array) -> Array:
        return scale * np.maximum(a - 1, 0) / (b + 1)

    def _draw(self, generator: Generator, size: Shape, a: Array, b: Array, scale: Array) -> Array:
        return scale * np.exp(variates.log_gamma(generator, a, size) - variates.log_gamma(generator, b, size))


def at_edge(power: Array, at_one: Array) -> Array:
    """The log density at an end where it behaves as x^(power - 1)."""
    return np.where(power == 1, at_one, np.where(power < 1, np.inf, -np.inf))
