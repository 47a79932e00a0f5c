"""Families that programs in other languages use, and that have no public name here."""

from typing import ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.algebra import log_choose
from conjugo.distributions.domains import COUNT, POSITIVE, REAL
from conjugo.distributions.positive import Lomax, Positive, hazard
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import Discrete, Univariate
from conjugo.ir import Array, Expr, Shape


class Gumbel(Univariate, stored_as="Gumbel"):
    """With distribution function exp(-exp((loc - x) / scale))."""

    domains: ClassVar = {"loc": REAL, "scale": POSITIVE}

    def _log_density(self, x: Expr, loc: Expr, scale: Expr) -> Expr:
        return (loc - x) / scale + self._log_cdf(x, loc, scale) - ir.log(scale)

    def _log_cdf(self, x: Expr, loc: Expr, scale: Expr) -> Expr:
        return -ir.exp((loc - x) / scale)

    def _quantile(self, below: Array, above: Array, loc: Array, scale: Array) -> Array:
        return loc - scale * np.log(hazard(above, below))

    def _draw(self, generator: Generator, size: Shape, loc: Array, scale: Array) -> Array:
        return generator.gumbel(loc, scale, size)


class Frechet(Positive, stored_as="Frechet"):
    """With distribution function exp(-(scale / x)^shape)."""

    def _log_density(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return ir.log(shape / x) + shape * ir.log(scale / x) + self._log_cdf(x, shape, scale)

    def _log_cdf(self, x: Expr, shape: Expr, scale: Expr) -> Expr:
        return -((scale / x) ** shape)

    def _quantile(self, below: Array, above: Array, shape: Array, scale: Array) -> Array:
        return scale * hazard(above, below) ** (-1 / shape)

    def _draw(self, generator: Generator, size: Shape, shape: Array, scale: Array) -> Array:
        return scale / generator.weibull(shape, size)


class LogLogistic(Positive, stored_as="LogLogistic"):
    """With odds (x / scale)^shape of being at most x."""

    def _log_density(self, x: Expr, scale: Expr, shape: Expr) -> Expr:
        odds = shape * ir.log(x / scale)
        return ir.log(shape / x) + odds - 2 * ir.softplus(odds)

    def _log_cdf(self, x: Expr, scale: Expr, shape: Expr) -> Expr:
        return -ir.softplus(-shape * ir.log(x / scale))

    def _quantile(self, below: Array, above: Array, scale: Array, shape: Array) -> Array:
        return scale * (below / above) ** (1 / shape)

    def _draw(self, generator: Generator, size: Shape, scale: Array, shape: Array) -> Array:
        return scale * np.exp(generator.logistic(size=size) / shape)


class ShiftedLomax(Univariate, stored_as="ShiftedLomax"):
    """loc + Lomax(shape, scale), which is also called Pareto of type 2."""

    domains: ClassVar = {"loc": REAL, "scale": POSITIVE, "shape": POSITIVE}

    @property
    def support(self) -> Interval:
        return Interval(self.terms["loc"])

    def _log_density(self, x: Expr, loc: Expr, scale: Expr, shape: Expr) -> Expr:
        return Lomax.unchecked(shape=shape, scale=scale).log_density(x - loc)

    def _log_survival(self, x: Expr, loc: Expr, scale: Expr, shape: Expr) -> Expr:
        return -shape * ir.log1p((x - loc) / scale)

    def _quantile(self, below: Array, above: Array, loc: Array, scale: Array, shape: Array) -> Array:
        return loc + scale * np.expm1(hazard(below, above) / shape)

    def _draw(self, generator: Generator, size: Shape, loc: Array, scale: Array, shape: Array) -> Array:
        return loc + scale * generator.pareto(shape, size)


class Hypergeometric(Discrete, stored_as="Hypergeometric"):
    """Successes in `n` draws without replacement, from `a` successes and `b` failures."""

    domains: ClassVar = dict.fromkeys(("n", "a", "b"), COUNT)

    @property
    def support(self) -> Interval:
        n, a, b = self.terms.values()
        return Interval(ir.maximum(n - b, 0), ir.minimum(n, a), integer=True)

    def _log_density(self, x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
        return log_choose(a, x) + log_choose(b, n - x) - log_choose(a + b, n)

    def _log_tail(self, x: Expr, upper: bool) -> Expr:
        raise self._no_cdf()

    def _draw(self, generator: Generator, size: Shape, n: Array, a: Array, b: Array) -> Array:
        successes, failures, taken = (one.astype(np.int64) for one in (a, b, n))
        return generator.hypergeometric(successes, failures, taken, size).astype(np.float64)
