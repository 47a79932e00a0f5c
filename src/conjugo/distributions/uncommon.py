"""Families that programs in other languages use, and that have no public name here."""

import math
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import variates
from conjugo.distributions.algebra import log, log_choose, times
from conjugo.distributions.domains import COUNT, POSITIVE, REAL
from conjugo.distributions.positive import Gamma, Lomax, Positive, hazard
from conjugo.distributions.real import Symmetric
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import Discrete, Univariate
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape, special

_MOST_TERMS = 50_000_000  # in the normalising sums of a batch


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


class Burr(Positive, stored_as="Burr"):
    """With survival function (1 + (x / scale)^shape)^-a: a Weibull whose rate is gamma with shape a."""

    def _log_density(self, x: Expr, shape: Expr, a: Expr, scale: Expr) -> Expr:
        odds = shape * ir.log(x / scale)
        return ir.log(a * shape / scale) + times(shape - 1, ir.log(x / scale)) - (a + 1) * ir.softplus(odds)

    def _log_survival(self, x: Expr, shape: Expr, a: Expr, scale: Expr) -> Expr:
        return -a * ir.softplus(shape * ir.log(x / scale))

    def _quantile(self, below: Array, above: Array, shape: Array, a: Array, scale: Array) -> Array:
        return scale * np.expm1(hazard(below, above) / a) ** (1 / shape)

    @staticmethod
    def _log_moment(power: Array, a: Array) -> Array:
        """log E[Z^power] for Z ~ Lomax(a, 1)."""
        return np.where(a > power, special.lgamma(1 + power) - special.log_rising(a - power, power), np.inf)

    def _mean(self, shape: Array, a: Array, scale: Array) -> Array:
        return scale * np.exp(self._log_moment(1 / shape, a))

    def _var(self, shape: Array, a: Array, scale: Array) -> Array:
        first, second = self._log_moment(1 / shape, a), self._log_moment(2 / shape, a)
        return np.where(np.isinf(second), np.inf, (scale * np.exp(first)) ** 2 * np.expm1(second - 2 * first))

    def _mode(self, shape: Array, a: Array, scale: Array) -> Array:
        return scale * (np.maximum(shape - 1, 0) / (shape * a + 1)) ** (1 / shape)

    def _draw(self, generator: Generator, size: Shape, shape: Array, a: Array, scale: Array) -> Array:
        return scale * generator.pareto(a, size) ** (1 / shape)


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


class FlatPareto(Symmetric, stored_as="FlatPareto"):
    """Uniform(loc - x, loc + x) where x ~ Pareto(scale, shape): flat in the middle, with Pareto tails."""

    domains: ClassVar = {"shape": POSITIVE, "loc": REAL, "scale": POSITIVE}

    def _log_density(self, x: Expr, shape: Expr, loc: Expr, scale: Expr) -> Expr:
        beyond = ir.log(ir.maximum(abs(x - loc) / scale, 1))
        return ir.log(shape / (2 * (shape + 1) * scale)) - (shape + 1) * beyond

    def _standard_log_cdf(self, z: Expr, shape: Expr) -> Expr:
        inner, outer = ir.minimum(abs(z), 1), ir.maximum(abs(z), 1)
        tail = ir.log1p(shape * (1 - inner)) - shape * ir.log(outer) - ir.log(2 * (shape + 1))
        return ir.where(z < 0, tail, ir.log1mexp(tail))

    def _standard_quantile(self, tail: Array, shape: Array) -> Array:
        share = 2 * (shape + 1) * tail
        return np.where(share < 1, -(share ** (-1 / shape)), (share - 1) / shape - 1)

    def _mean(self, shape: Array, loc: Array, scale: Array) -> Array:
        return np.where(shape > 1, loc, np.nan)

    def _var(self, shape: Array, loc: Array, scale: Array) -> Array:
        return np.where(shape > 2, scale**2 * shape / (3 * (shape - 2)), np.inf)

    def _draw(self, generator: Generator, size: Shape, shape: Array, loc: Array, scale: Array) -> Array:
        return loc + scale * (1 + generator.pareto(shape, size)) * generator.uniform(-1, 1, size)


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

    def _draw(self, generator: Generator, size: Shape, n: Array, a: Array, b: Array) -> Array:
        successes, failures, taken = (one.astype(np.int64) for one in (a, b, n))
        return generator.hypergeometric(successes, failures, taken, size).astype(np.float64)


class GeneralisedGamma(Positive, stored_as="GeneralisedGamma"):
    """Stacy's family, in which (x / scale)^power is Gamma(shape, rate=1)."""

    domains: ClassVar = dict.fromkeys(("shape", "scale", "power"), POSITIVE)

    def _log_density(self, x: Expr, shape: Expr, scale: Expr, power: Expr) -> Expr:
        logs = ir.log(x) - log(scale)
        return (
            times(power * shape - 1, logs) - ir.exp(power * logs) + ir.log(power / scale) - ir.lgamma(shape)
        )

    def _log_cdf(self, x: Expr, shape: Expr, scale: Expr, power: Expr) -> Expr:
        return Gamma.unchecked(shape=shape, rate=1).log_cdf((x / scale) ** power)

    def _log_survival(self, x: Expr, shape: Expr, scale: Expr, power: Expr) -> Expr:
        return Gamma.unchecked(shape=shape, rate=1).log_survival((x / scale) ** power)

    def _draw(self, generator: Generator, size: Shape, shape: Array, scale: Array, power: Array) -> Array:
        return scale * generator.standard_gamma(shape, size) ** (1 / power)


class NoncentralHypergeometric(Discrete, stored_as="NoncentralHypergeometric"):
    """Fisher's: the hypergeometric probability of x successes times odds^x, normalised."""

    domains: ClassVar = {**Hypergeometric.domains, "odds": POSITIVE}

    @property
    def _central(self) -> Hypergeometric:
        return Hypergeometric.unchecked(**{name: self.terms[name] for name in Hypergeometric.domains})

    @property
    def support(self) -> Interval:
        return self._central.support

    def _table(self) -> tuple[Array, Expr]:
        """The values that any member can take, and their log weights on a last axis."""
        low, high, _ = self.support.bounds()
        if not 0 < (high - low + 1) * math.prod(self.batch_shape) <= _MOST_TERMS:
            raise ConjugoError(
                f"A hypergeometric distribution needs from 1 to {_MOST_TERMS:,} values in all."
            )
        values, central = np.arange(low, high + 1), self._central.map(lambda x, _: x[..., None], check=False)
        return values, ir.fold(central.log_probability(values)) + values * ir.log(self.terms["odds"])[
            ..., None
        ]

    def _log_density(self, x: Expr, n: Expr, a: Expr, b: Expr, odds: Expr) -> Expr:
        return self._central.log_density(x) + x * ir.log(odds) - ir.logsumexp(self._table()[1], -1)

    def _log_cdf(self, x: Expr, *_: Expr) -> Expr:
        values, logs = self._table()
        return ir.logsumexp(ir.where(values <= x[..., None], logs, -math.inf), -1) - ir.logsumexp(logs, -1)

    def _draw(self, generator: Generator, size: Shape, *_: Array) -> Array:
        values, logs = self._table()
        return values[variates.categorical(generator, ir.softmax(logs).value, size).astype(np.intp)]
