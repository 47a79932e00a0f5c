"""Families on the whole real line."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import eliciting, fisher, sufficient
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, LOG_TWO, log, per_group
from conjugo.distributions.domains import POSITIVE, REAL
from conjugo.distributions.univariate import Univariate
from conjugo.ir import Array, Expr, Shape
from conjugo.ir.special import log_rising


class Flat(Univariate, stored_as="Flat"):
    """The improper density 1 on the real line."""

    flat = True
    proper = False

    def __init__(self) -> None:
        super().__init__()

    def _log_density(self, x: Expr) -> Expr:
        return ir.constant(0)


class Symmetric(Univariate):
    """loc + scale * Z, for Z symmetric about 0. Any shape parameters come first among the terms."""

    domains: ClassVar = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}

    def _standard_log_cdf(self, *args: Any, **kwargs: Any) -> Expr:
        raise NotImplementedError

    def _standard_quantile(self, *args: Any, **kwargs: Any) -> Array:
        """The quantile of Z at a probability of at most one half."""
        raise NotImplementedError

    def _log_cdf(self, x: Expr, *terms: Expr) -> Expr:
        *shapes, loc, scale = terms
        return self._standard_log_cdf((x - loc) / scale, *shapes)

    def _log_survival(self, x: Expr, *terms: Expr) -> Expr:
        *shapes, loc, scale = terms
        return self._standard_log_cdf((loc - x) / scale, *shapes)

    def _quantile(self, below: Array, above: Array, *numbers: Array) -> Array:
        *shapes, loc, scale = numbers
        return loc + scale * np.sign(above - below) * self._standard_quantile(
            np.minimum(below, above), *shapes
        )

    def location_term(self) -> Expr:
        return list(self.terms.values())[-2]

    def _mean(self, *numbers: Any, **kwargs: Any) -> Any:
        return numbers[-2]

    def _mode(self, *numbers: Array) -> Array:
        return numbers[-2]


class Normal(Symmetric, stored_as="Normal"):
    """The normal distribution. Give one of `sd`, `var` and `precision`.

    Args:
        mean: The mean.
        sd: The standard deviation.
        var: The variance.
        precision: 1 over the variance.

    Examples:
        >>> print(f"{cj.Normal(100, var=225).quantile(0.975):.1f}")
        129.4
    """

    domains: ClassVar = {"mean": REAL, "sd": POSITIVE, "var": POSITIVE, "precision": POSITIVE}
    information = fisher.location_scale(1, 2)
    pooling = sufficient.MEAN_AND_VARIANCE
    mean_expression = Symmetric._mean

    def __init__(self, mean: Any, sd: Any = None, *, var: Any = None, precision: Any = None) -> None:
        super().__init__(mean=mean, **self._one_form({"sd": sd}, {"var": var}, {"precision": precision}))

    @classmethod
    def from_moments(cls, mean: Any, variance: Any) -> Self:
        """The normal with this mean and variance.

        Args:
            mean: The mean.
            variance: The variance.
        """
        return cls(mean, cls(mean, var=variance).scale)

    @classmethod
    def from_quantiles(cls, quantiles: Mapping[float, float]) -> Self:
        """The normal with two given quantiles, as in {0.05: 10, 0.95: 30}.

        Args:
            quantiles: Two probabilities, each with the value that has that much below it.
        """
        levels, (low, high) = eliciting.two_quantiles("Normal", quantiles, -math.inf, math.inf)
        first, second = cls(0, 1).quantile(levels)
        return cls((low * second - high * first) / (second - first), (high - low) / (second - first))

    def _canonical(
        self, mean: Expr, sd: Any = None, var: Any = None, precision: Any = None
    ) -> dict[str, Expr]:
        if sd is None:
            sd = 1 / ir.sqrt(precision) if var is None else ir.sqrt(var)
        return {"loc": mean, "scale": sd}

    def _other_forms(self, loc: Expr, scale: Expr) -> dict[str, Expr]:
        return {"sd": scale, "var": scale**2, "precision": scale**-2}

    def _log_density(self, x: Expr, loc: Expr, scale: Expr) -> Expr:
        if "precision" in self.arguments:
            precision = self.arguments["precision"]
            weight, log_scale = -0.5 * precision, -0.5 * log(precision)
        elif "var" in self.arguments:
            weight, log_scale = per_group(lambda var: -0.5 / var, self.arguments["var"]), log(scale)
        else:
            weight, log_scale = per_group(lambda sd: -0.5 / ir.square(sd), scale), log(scale)
        return weight * ir.square(x - loc) - log_scale - HALF_LOG_TWO_PI

    def _logpdf(self, x: Array, loc: Array, scale: Array) -> Array:
        return -0.5 * ((x - loc) / scale) ** 2 - np.log(scale) - HALF_LOG_TWO_PI

    def _standard_log_cdf(self, z: Expr) -> Expr:
        return ir.log_ndtr(z)

    def _standard_quantile(self, tail: Array) -> Array:
        from scipy.special import ndtri

        return ndtri(tail)

    def _quantile_of_logs(self, log_below: Array, log_above: Array) -> Array:
        from scipy.special import ndtri_exp

        loc, scale = self._numbers
        return loc + scale * np.sign(log_above - log_below) * ndtri_exp(np.minimum(log_below, log_above))

    def truncated_mean(self, truncated: Univariate) -> Expr:
        mean, sd = self.terms.values()
        limits = zip((1, -1), truncated.terms.values(), strict=True)
        ends = [(sign, end) for sign, end in limits if end.literal != -sign * math.inf]
        return mean + sd**2 * ir.add_all(sign * ir.exp(truncated.log_density(end)) for sign, end in ends)

    def _var(self, loc: Array, scale: Array) -> Array:
        return scale**2

    def _draw(self, generator: Generator, size: Shape, loc: Array, scale: Array) -> Array:
        return shifted(generator.standard_normal(size), loc, scale)


def shifted(draws: Array, loc: Any, scale: Any) -> Array:
    """loc + scale * draws, in place."""
    draws *= scale
    draws += loc
    return draws


def log1p_square(z: Array) -> Array:
    """log(1 + z^2), also where the square overflows."""
    return np.where(np.abs(z) < 1e100, np.log1p(z * z), 2 * np.log(np.abs(z)))


class StudentT(Symmetric, stored_as="StudentT"):
    """Student's t distribution.

    Args:
        df: The degrees of freedom.
        loc: The centre.
        scale: The scale, which is not the standard deviation.
    """

    heavy_tailed = True

    def __init__(self, df: Any, loc: Any = 0, scale: Any = 1) -> None:
        super().__init__(df=df, loc=loc, scale=scale)

    @staticmethod
    def _log_peak(df: Expr) -> Expr:
        return ir.log_rising(0.5 * df, 0.5) - 0.5 * ir.log(math.pi * df)

    def _log_density(self, x: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
        spread = ir.log1p(ir.square(x - loc) * (1 / (df * ir.square(scale))))
        return -0.5 * (df + 1) * spread + per_group(self._log_peak, df) - log(scale)

    def _logpdf(self, x: Array, df: Array, loc: Array, scale: Array) -> Array:
        spread = log1p_square((x - loc) / scale / np.sqrt(df))
        return (
            -0.5 * (df + 1) * spread + log_rising(0.5 * df, 0.5) - 0.5 * np.log(math.pi * df) - np.log(scale)
        )

    def _standard_log_cdf(self, z: Expr, df: Expr) -> Expr:
        ratio, peak = ir.square(z) / df, self._log_peak(df)
        tail = ir.log_beta_lower(0.5 * df, 0.5, 1 / (1 + ratio), 1 / (1 + 1 / ratio)) - LOG_TWO
        tail = ir.where(ratio < 1e200, tail, peak + 0.5 * (df - 1) * ir.log(df) - df * ir.log(abs(z)))
        central = ir.log(0.5 + z * ir.exp(peak))  # the slope through z^2 is 0 times infinity at 0
        return ir.where(abs(z) < 1e-8, central, ir.where(z < 0, tail, ir.log1p(-ir.exp(tail))))

    def _standard_quantile(self, tail: Array, df: Array) -> Array:
        from scipy.special import stdtrit

        # Far out the tail is a power of z, and SciPy's inverse gives up.
        peak = log_rising(0.5 * df, 0.5) - 0.5 * np.log(math.pi * df)
        remote = np.exp((peak + 0.5 * (df - 1) * np.log(df) - np.log(tail)) / df)
        return np.where(remote > 1e9 * np.sqrt(df), -remote, stdtrit(df, tail))

    def _mean(self, df: Array, loc: Array, scale: Array) -> Array:
        return np.where(df > 1, loc, np.nan)

    def _var(self, df: Array, loc: Array, scale: Array) -> Array:
        return np.where(df > 2, scale**2 * df / (df - 2), np.where(df > 1, np.inf, np.nan))

    def _draw(self, generator: Generator, size: Shape, df: Array, loc: Array, scale: Array) -> Array:
        return shifted(generator.standard_t(df, size), loc, scale)

    def information(self, df: Expr, loc: Expr, scale: Expr) -> list[fisher.Entry]:
        exact = (ir.trigamma(df / 2) - ir.trigamma((df + 1) / 2)) / 4
        exact -= (df + 5) / (2 * df * (df + 1) * (df + 3))
        series = (3.5 + (-13 + (39.5 + (-119 + 363.5 / df) / df) / df) / df) / df**4  # where those cancel
        weights = (ir.where(df < 100, exact, series), 2 * df / (df + 3))
        spread = fisher.pair(df, ir.log(scale), weights, -2 / ((df + 1) * (df + 3)))
        return fisher.diagonal(loc, (df + 1) / (df + 3) / scale**2) + spread


class Cauchy(Symmetric, stored_as="Cauchy"):
    """The Cauchy distribution, which has no mean.

    Args:
        loc: The centre.
        scale: The scale.
    """

    heavy_tailed = True
    information = fisher.location_scale(0.5, 0.5)

    def __init__(self, loc: Any = 0, scale: Any = 1) -> None:
        super().__init__(loc=loc, scale=scale)

    def _log_density(self, x: Expr, loc: Expr, scale: Expr) -> Expr:
        return -ir.log1p(ir.square((x - loc) * (1 / scale))) - log(scale) - math.log(math.pi)

    def _logpdf(self, x: Array, loc: Array, scale: Array) -> Array:
        return -log1p_square((x - loc) / scale) - np.log(math.pi * scale)

    def _standard_log_cdf(self, z: Expr) -> Expr:
        tail = ir.atan(1 / abs(z)) / math.pi
        outer = ir.where(z < 0, ir.log(tail), ir.log1p(-tail))
        return ir.where(abs(z) < 1, ir.log(0.5 + ir.atan(z) / math.pi), outer)

    def _standard_quantile(self, tail: Array) -> Array:
        return np.where(tail < 0.25, -1 / np.tan(math.pi * tail), np.tan(math.pi * (tail - 0.5)))

    def _mean(self, loc: Array, scale: Array) -> float:
        return math.nan

    def _var(self, loc: Array, scale: Array) -> float:
        return math.nan

    def _draw(self, generator: Generator, size: Shape, loc: Array, scale: Array) -> Array:
        return shifted(generator.standard_cauchy(size), loc, scale)


class Laplace(Symmetric, stored_as="Laplace"):
    """The double exponential distribution, with density exp(-|x - loc| / scale) / (2 scale).

    Args:
        loc: The centre.
        scale: The scale.
    """

    information = fisher.location_scale(1, 1)

    def __init__(self, loc: Any = 0, scale: Any = 1) -> None:
        super().__init__(loc=loc, scale=scale)

    def _log_density(self, x: Expr, loc: Expr, scale: Expr) -> Expr:
        return abs(x - loc) * (-1 / scale) - log(scale) - LOG_TWO

    def _standard_log_cdf(self, z: Expr) -> Expr:
        return ir.where(z < 0, z - LOG_TWO, ir.log1p(-0.5 * ir.exp(-z)))

    def _standard_quantile(self, tail: Array) -> Array:
        return np.log(2 * tail)

    def _var(self, loc: Array, scale: Array) -> Array:
        return 2 * scale**2

    def _draw(self, generator: Generator, size: Shape, loc: Array, scale: Array) -> Array:
        return generator.laplace(loc, scale, size)


class Logistic(Symmetric, stored_as="Logistic"):
    """The logistic distribution, whose distribution function is expit((x - loc) / scale).

    Args:
        loc: The centre.
        scale: The scale.
    """

    information = fisher.location_scale(1 / 3, (3 + math.pi**2) / 9)

    def __init__(self, loc: Any = 0, scale: Any = 1) -> None:
        super().__init__(loc=loc, scale=scale)

    def _log_density(self, x: Expr, loc: Expr, scale: Expr) -> Expr:
        z = (x - loc) * (1 / scale)
        return z - 2 * ir.softplus(z) - log(scale)

    def _standard_log_cdf(self, z: Expr) -> Expr:
        return -ir.softplus(-z)

    def _standard_quantile(self, tail: Array) -> Array:
        return np.log(tail) - np.log1p(-tail)

    def _var(self, loc: Array, scale: Array) -> Array:
        return (math.pi * scale) ** 2 / 3

    def _draw(self, generator: Generator, size: Shape, loc: Array, scale: Array) -> Array:
        return generator.logistic(loc, scale, size)
