"""Families on the whole real line that lean to one side."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, LOG_TWO, log, log_average
from conjugo.distributions.domains import FRACTION, POSITIVE, REAL
from conjugo.distributions.solving import first_true
from conjugo.distributions.univariate import Univariate
from conjugo.ir import Array, Expr, Shape, special

_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)
_MOST_STEPS = 100


class LogConcave(Univariate):
    """Its log tails are concave too, so Newton's method finds a quantile from any start."""

    def _bracket(self, log_below: Array, log_above: Array) -> tuple[Array, Array]:
        reach = self.sd() * (2 - np.minimum(log_below, log_above))  # Lovasz and Vempala (2007), lemma 5.7
        return self.mean() - reach, self.mean() + reach

    def _quantile(self, below: Array, above: Array, *numbers: Array) -> Array:
        upper, target = above < below, np.log(np.minimum(below, above))
        x, sd = self.mean() + np.zeros(target.shape), self.sd()
        for _ in range(_MOST_STEPS):
            lower = not upper.all() and self._tail(x, False)
            tail = np.where(upper, upper.any() and self._tail(x, True), lower)
            step = np.where(upper, -1, 1) * (target - tail) * np.exp(tail - self.logpdf(x))
            x = x + step
            if not (np.abs(step) > 1e-10 * sd + 1e-15 * np.abs(x)).any():
                break
        return np.asarray(x)


def _log_skew_density(z: Expr, alpha: Expr) -> Expr:
    return -0.5 * ir.square(z) + ir.log_ndtr(alpha * z) + (LOG_TWO - HALF_LOG_TWO_PI)


def _log_skew_cdf(z: Expr, alpha: Expr) -> Expr:
    """From the thin tail, by F(z; a) = 1 - F(-z; -a) = 2 Phi(z) - F(z; -a) (Azzalini 1985)."""
    left = z < 0
    depth, lean = ir.where(left, -z, z), ir.where(left, alpha, -alpha)
    size = ir.where(lean < 0, -lean, lean)
    # In that tail the log density curves by at least 0.63 (1 + a^2), so it falls by 37 over this range.
    end = ir.sqrt(ir.square(depth) + 120 / (1 + ir.square(size)))
    thin = log_average(lambda u: _log_skew_density(-u, size[..., None]), depth, end) + ir.log(end - depth)
    both = LOG_TWO + ir.log_ndtr(-depth)
    tail = ir.where(lean < 0, both + ir.log1p(-ir.exp(thin - both)), thin)
    tail = ir.where(depth < end, tail, ir.where(lean < 0, both, -math.inf))
    return ir.where(left, tail, ir.log1mexp(tail))


def _standard_mean(alpha: Any) -> Any:
    return _HALF_NORMAL_MEAN * alpha / (1 + alpha**2) ** 0.5


class SkewNormal(LogConcave, stored_as="SkewNormal"):
    """Density 2 phi(z) Phi(alpha z) / scale at z = (x - loc) / scale; or by `mean=`, `sd=` and `alpha=`.

    Args:
        loc: The location, which is not the mean unless `alpha` is 0.
        scale: The scale.
        alpha: The skew: to the right if positive.
        mean: The mean, in place of `loc`.
        sd: The standard deviation, in place of `scale`.
    """

    domains: ClassVar = {"loc": REAL, "scale": POSITIVE, "mean": REAL, "sd": POSITIVE, "alpha": REAL}

    def __init__(
        self, loc: Any = None, scale: Any = None, alpha: Any = None, *, mean: Any = None, sd: Any = None
    ) -> None:
        super().__init__(
            **self._one_form({"loc": loc, "scale": scale}, {"mean": mean, "sd": sd}), alpha=alpha
        )

    def _printed_by_name(self) -> Any:
        return ("mean", "sd", "alpha")

    def _canonical(
        self, alpha: Expr, loc: Any = None, scale: Any = None, mean: Any = None, sd: Any = None
    ) -> dict[str, Expr]:
        if mean is not None:
            scale = sd / ir.sqrt(1 - ir.square(_standard_mean(alpha)))
            loc = mean - scale * _standard_mean(alpha)
        return {"loc": loc, "scale": scale, "alpha": alpha}

    def _log_density(self, x: Expr, loc: Expr, scale: Expr, alpha: Expr) -> Expr:
        return _log_skew_density((x - loc) * (1 / scale), alpha) - log(scale)

    def _log_cdf(self, x: Expr, loc: Expr, scale: Expr, alpha: Expr) -> Expr:
        return _log_skew_cdf((x - loc) / scale, alpha)

    def _log_survival(self, x: Expr, loc: Expr, scale: Expr, alpha: Expr) -> Expr:
        return _log_skew_cdf((loc - x) / scale, -alpha)

    def _mean(self, loc: Array, scale: Array, alpha: Array) -> Any:
        return loc + scale * _standard_mean(alpha)

    def mean_expression(self, loc: Expr, scale: Expr, alpha: Expr) -> Any:
        return self.arguments.get("mean", loc + scale * _standard_mean(alpha))

    def _var(self, loc: Array, scale: Array, alpha: Array) -> Any:
        return scale**2 * (1 - _standard_mean(alpha) ** 2)

    def _mode(self, loc: Array, scale: Array, alpha: Array) -> Array:
        ends = np.ones(alpha.shape)
        return loc + scale * first_true(lambda z: alpha * special.mills(alpha * z) <= z, -ends, ends)

    def _draw(self, generator: Generator, size: Shape, loc: Array, scale: Array, alpha: Array) -> Array:
        mixed = alpha * np.abs(generator.standard_normal(size)) + generator.standard_normal(size)
        return np.asarray(loc + scale * mixed / np.hypot(1, alpha))


def _log_carried(z: Expr, ratio: Expr) -> Expr:
    """log P(Z <= z < Z + E), for a standard normal Z and an exponential E whose rate is `ratio`."""
    gap = z - ratio
    nearly_normal = -0.5 * ir.square(z) - HALF_LOG_TWO_PI - ir.log(ir.mills(gap))  # where the other cancels
    return ir.where(gap < -5, nearly_normal, ratio * (0.5 * ratio - z) + ir.log_ndtr(gap))


class ExGaussian(LogConcave, stored_as="ExGaussian"):
    """The sum of Normal(loc, sigma) and an exponential whose mean is `beta`.

    Args:
        loc: The mean of the normal part.
        sigma: The standard deviation of the normal part.
        beta: The mean of the exponential part.
    """

    domains: ClassVar = {"loc": REAL, "sigma": POSITIVE, "beta": POSITIVE}

    def __init__(self, loc: Any, sigma: Any, beta: Any) -> None:
        super().__init__(loc=loc, sigma=sigma, beta=beta)

    def _log_density(self, x: Expr, loc: Expr, sigma: Expr, beta: Expr) -> Expr:
        return _log_carried((x - loc) * (1 / sigma), sigma / beta) - log(beta)

    def _log_cdf(self, x: Expr, loc: Expr, sigma: Expr, beta: Expr) -> Expr:
        z = (x - loc) / sigma
        return ir.log_ndtr(z) + ir.log1mexp(ir.minimum(_log_carried(z, sigma / beta) - ir.log_ndtr(z), 0))

    def _log_survival(self, x: Expr, loc: Expr, sigma: Expr, beta: Expr) -> Expr:
        z = (x - loc) / sigma
        return ir.logaddexp(ir.log_ndtr(-z), _log_carried(z, sigma / beta))

    def _mean(self, loc: Array, sigma: Array, beta: Array) -> Array:
        return loc + beta

    mean_expression = _mean

    def _var(self, loc: Array, sigma: Array, beta: Array) -> Array:
        return sigma**2 + beta**2

    def _mode(self, loc: Array, sigma: Array, beta: Array) -> Array:
        ratio = sigma / beta
        return loc + sigma * first_true(lambda z: special.mills(z - ratio) <= ratio, 0 * ratio, 1 / ratio)

    def _draw(self, generator: Generator, size: Shape, loc: Array, sigma: Array, beta: Array) -> Array:
        return loc + sigma * generator.standard_normal(size) + beta * generator.standard_exponential(size)


class AsymmetricLaplace(Univariate, stored_as="AsymmetricLaplace"):
    """The density whose logarithm is the loss of quantile regression. P(X <= loc) is `p`.

    Args:
        loc: The quantile of order `p`, which is also the mode.
        scale: The scale.
        p: The order of the quantile, between 0 and 1.
    """

    domains: ClassVar = {"loc": REAL, "scale": POSITIVE, "p": FRACTION}

    def __init__(self, loc: Any, scale: Any, p: Any) -> None:
        super().__init__(loc=loc, scale=scale, p=p)

    def _log_density(self, x: Expr, loc: Expr, scale: Expr, p: Expr) -> Expr:
        loss = 0.5 * abs(x - loc) + (p - 0.5) * (x - loc)
        return loss * (-1 / scale) + ir.log(p * (1 - p)) - log(scale)

    @staticmethod
    def _standard_log_cdf(z: Expr, below: Expr, above: Expr) -> Expr:
        return ir.where(z < 0, ir.log(below) + above * z, ir.log1p(-above * ir.exp(-below * z)))

    def _log_cdf(self, x: Expr, loc: Expr, scale: Expr, p: Expr) -> Expr:
        return self._standard_log_cdf((x - loc) / scale, p, 1 - p)

    def _log_survival(self, x: Expr, loc: Expr, scale: Expr, p: Expr) -> Expr:
        return self._standard_log_cdf((loc - x) / scale, 1 - p, p)

    def _quantile(self, below: Array, above: Array, loc: Array, scale: Array, p: Array) -> Array:
        return loc + scale * np.where(below < p, np.log(below / p) / (1 - p), np.log((1 - p) / above) / p)

    def _mean(self, loc: Array, scale: Array, p: Array) -> Array:
        return loc + scale * (1 / p - 1 / (1 - p))

    mean_expression = _mean

    def _var(self, loc: Array, scale: Array, p: Array) -> Array:
        return scale**2 * (p**-2 + (1 - p) ** -2)

    def _mode(self, loc: Array, scale: Array, p: Array) -> Array:
        return loc

    def _draw(self, generator: Generator, size: Shape, loc: Array, scale: Array, p: Array) -> Array:
        up, down = generator.standard_exponential((2, *size))
        return np.asarray(loc + scale * (up / p - down / (1 - p)))


class QuantileLoss(AsymmetricLaplace, stored_as="QuantileLoss"):
    """As a working likelihood. Only its quantile describes the rows, so that is what is expected."""

    reports_r2 = False

    def mean_expression(self, loc: Any, scale: Any, p: Any) -> Any:
        return loc

    def truncated_mean(self, truncated: Univariate) -> Expr:
        """The quantile of the same order. Each of its tails is a weighted mean of those at the limits."""
        (loc, scale, p), (low, high) = self.terms.values(), truncated.terms.values()
        below, above = (
            ir.logaddexp(ir.log1p(-p) + tail(low), ir.log(p) + tail(high))
            for tail in (self.log_cdf, self.log_survival)
        )
        left, right = (below - ir.log(p)) / (1 - p), (ir.log1p(-p) - above) / p
        return loc + scale * ir.where(left < 0, left, right)
