"""Symmetric families folded at 0, the usual priors for a scale."""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import fisher, sufficient
from conjugo.distributions.algebra import LOG_TWO
from conjugo.distributions.positive import BetaPrime, Positive
from conjugo.distributions.real import Cauchy, Normal, StudentT, Symmetric
from conjugo.ir import Array, Expr, Shape, special


class HalfFlat(Positive, stored_as="HalfFlat"):
    """The improper density 1 on the positive numbers."""

    flat = True
    proper = False

    def __init__(self) -> None:
        super().__init__()

    def _log_density(self, x: Expr) -> Expr:
        return ir.constant(0)


class Half(Positive):
    """The absolute value of a symmetric family centred on 0."""

    _centre: ClassVar[str] = "loc"
    _unfolded: ClassVar[type[Symmetric]]

    @cached_property
    def _whole(self) -> Symmetric:
        *shapes, scale = self.arguments.items()
        return self._unfolded.from_arguments(dict([*shapes, (self._centre, 0), scale]), check=False)

    def _log_density(self, x: Expr, *terms: Expr) -> Expr:
        return self._whole.log_density(x) + LOG_TWO

    def _logpdf(self, x: Array, *numbers: Array) -> Array:
        return self._whole._logpdf(x, *self._whole._numbers) + LOG_TWO

    def _log_survival(self, x: Expr, *terms: Expr) -> Expr:
        return self._whole.log_survival(x) + LOG_TWO

    def _mode(self, *numbers: Array) -> float:
        return 0

    def _draw(self, generator: Generator, size: Shape, *numbers: Array) -> Array:
        return np.abs(self._whole.draw(generator, size))


class HalfNormal(Half, stored_as="HalfNormal"):
    """The distribution of |Normal(0, sd)|.

    Args:
        sd: The standard deviation of the normal, before it is folded.
    """

    _centre, _unfolded = "mean", Normal
    information = fisher.scale_only(2)
    pooling = sufficient.SUM_OF_SQUARES

    def __init__(self, sd: Any) -> None:
        super().__init__(sd=sd)

    def _other_forms(self, sd: Expr) -> dict[str, Expr]:
        return {"scale": sd}

    def _log_cdf(self, x: Expr, sd: Expr) -> Expr:
        z = x / sd
        return ir.where(z < 1e-8, ir.log(z * math.sqrt(2 / math.pi)), ir.log_gamma_lower(0.5, 0.5 * z**2))

    def _quantile(self, below: Array, above: Array, sd: Array) -> Array:
        from scipy.special import erfcinv, erfinv

        return sd * math.sqrt(2) * np.where(below < above, erfinv(below), erfcinv(above))

    def _mean(self, sd: Array) -> Array:
        return sd * math.sqrt(2 / math.pi)

    def _var(self, sd: Array) -> Array:
        return sd**2 * (1 - 2 / math.pi)


class HalfCauchy(Half, stored_as="HalfCauchy"):
    """The distribution of |Cauchy(0, scale)|.

    Args:
        scale: The median.
    """

    heavy_tailed = True
    _unfolded = Cauchy
    information = fisher.scale_only(0.5)

    def __init__(self, scale: Any) -> None:
        super().__init__(scale=scale)

    def _log_cdf(self, x: Expr, scale: Expr) -> Expr:
        near = ir.log(ir.atan(x / scale) * (2 / math.pi))
        return ir.where(x < scale, near, ir.log1p(ir.atan(scale / x) * (-2 / math.pi)))

    def _quantile(self, below: Array, above: Array, scale: Array) -> Array:
        return scale * np.sin(math.pi / 2 * below) / np.sin(math.pi / 2 * above)

    def _mean(self, scale: Array) -> float:
        return math.inf

    def _var(self, scale: Array) -> float:
        return math.inf


class HalfStudentT(Half, stored_as="HalfStudentT"):
    """The distribution of |StudentT(df, 0, scale)|.

    Args:
        df: The degrees of freedom.
        scale: The scale.
    """

    heavy_tailed = True
    _unfolded = StudentT

    def __init__(self, df: Any, scale: Any = 1) -> None:
        super().__init__(df=df, scale=scale)

    def _log_cdf(self, x: Expr, df: Expr, scale: Expr) -> Expr:
        z = x / scale
        squared = BetaPrime.unchecked(a=0.5, b=0.5 * df, scale=df)
        return ir.where(z < 1e-8, ir.log(2 * z) + StudentT._log_peak(df), squared.log_cdf(z**2))

    def _quantile(self, below: Array, above: Array, df: Array, scale: Array) -> Array:
        near = np.sqrt(BetaPrime(1, 1)._quantile(below, above, np.array(0.5), df / 2, df))
        near = np.where(below < 1e-8, below * np.exp(-self._logpdf(np.array(0.0))) / scale, near)
        return scale * np.where(below < above, near, -self._whole._standard_quantile(above / 2, df))

    def _mean(self, df: Array, scale: Array) -> Array:
        return np.where(
            df > 1, scale * np.sqrt(df / math.pi) / np.exp(special.log_rising((df - 1) / 2, 0.5)), np.inf
        )

    def _var(self, df: Array, scale: Array) -> Array:
        return np.where(df > 2, scale**2 * df / (df - 2) - self._mean(df, scale) ** 2, np.inf)

    def information(self, df: Expr, scale: Expr) -> list[fisher.Entry]:
        return self._whole.information(df, ir.constant(0), scale)
