"""Families for successes and counts."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import fisher, saddle, sufficient, variates
from conjugo.distributions.algebra import is_gathered, log, log_choose, times
from conjugo.distributions.domains import (
    COUNT,
    EXTENDED,
    LOG_RATE,
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_PROBABILITY,
    PROBABILITY,
)
from conjugo.distributions.links import (
    beta_tail,
    complement,
    gamma_tail,
    is_linked,
    log_chance,
    log_complement,
    log_failure,
)
from conjugo.distributions.rows import Cells, RowTable
from conjugo.distributions.sufficient import log_factorial
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import Discrete, SizeBiased
from conjugo.ir import Array, Expr, Shape, special

_CHANCE = {"p": PROBABILITY, "logit": EXTENDED, "probit": EXTENDED, "cloglog": EXTENDED}


def _chance(p: Any = None, logit: Any = None, probit: Any = None, cloglog: Any = None) -> Expr:
    if logit is not None:
        return ir.expit(logit)
    if probit is not None:
        return ir.ndtr(probit)
    return p if cloglog is None else -ir.expm1(-ir.exp(cloglog))


class Bernoulli(Discrete, stored_as="Bernoulli"):
    """1 with probability `p`, and otherwise 0. Give one of the four forms.

    Args:
        p: The probability of 1.
        logit: Its log odds.
        probit: Its standard normal quantile.
        cloglog: log(-log(1 - p)).

    Examples:
        >>> print(cj.Bernoulli(logit=0).mean())
        0.5
    """

    categorical = True
    domains: ClassVar = _CHANCE
    pooling = sufficient.TRIALS._replace(prepare=lambda rows: sufficient.trials_apart(rows, Binomial))
    support = Interval(0, 1, integer=True)

    def __init__(self, p: Any = None, *, logit: Any = None, probit: Any = None, cloglog: Any = None) -> None:
        super().__init__(
            **self._one_form({"p": p}, {"logit": logit}, {"probit": probit}, {"cloglog": cloglog})
        )

    def _canonical(self, **chance: Expr) -> dict[str, Expr]:
        return {"p": _chance(**chance)}

    def _log_density(self, x: Expr, p: Expr) -> Expr:
        if p.size >= x.size and p.op == "expit":
            return -ir.softplus((1 - 2 * x) * p.args[0])
        if p.size >= x.size and p.op == "ndtr":
            return ir.log_ndtr((2 * x - 1) * p.args[0])
        shared = p.size < x.size or not p.shape or p.op == "variable" or ir.is_fixed(p) or is_gathered(p)
        if shared or is_linked(p):
            return times(x, log_chance(p)) + times(1 - x, log_complement(p))
        return ir.log(ir.where(x, p, 1 - p))

    def _log_cdf(self, x: Expr, p: Expr) -> Expr:
        return log_complement(p)

    def _log_survival(self, x: Expr, p: Expr) -> Expr:
        return log_chance(p)

    def _mean(self, p: Array) -> Array:
        return p

    mean_expression = _mean

    def _var(self, p: Array) -> Array:
        return p * complement(self.terms["p"]).value

    def _mode(self, p: Array) -> Any:
        return p > 0.5

    def _draw(self, generator: Generator, size: Shape, p: Array) -> Any:
        return generator.random(size) < p

    def information(self, p: Expr) -> list[fisher.Entry]:
        return fisher.of_chance(p)


class Binomial(Discrete, stored_as="Binomial"):
    """Successes in `n` independent trials. Give their probability in one of the four forms.

    Args:
        n: The number of trials.
        p: The probability of success.
        logit: Its log odds.
        probit: Its standard normal quantile.
        cloglog: log(-log(1 - p)).

    Examples:
        >>> print(f"{cj.Binomial(10, 0.5).pdf(7):.4f}")
        0.1172
    """

    categorical = True
    has_trials = True
    domains: ClassVar = {"n": COUNT, **_CHANCE}
    information_omits = ("n",)
    pooling = sufficient.TRIALS

    def __init__(
        self, n: Any, p: Any = None, *, logit: Any = None, probit: Any = None, cloglog: Any = None
    ) -> None:
        super().__init__(
            n=n, **self._one_form({"p": p}, {"logit": logit}, {"probit": probit}, {"cloglog": cloglog})
        )

    def _canonical(self, n: Expr, **chance: Expr) -> dict[str, Expr]:
        return {"n": n, "p": _chance(**chance)}

    @property
    def support(self) -> Interval:
        return Interval(0, self.terms["n"], integer=True)

    def _log_density(self, x: Expr, n: Expr, p: Expr) -> Expr:
        if p.op == "expit":
            # One softplus, on the side where it is small, so that nothing cancels and infinite odds work.
            odds = p.args[0]
            rising = odds > 0
            folded = ir.where(rising, -odds, odds)
            return times(ir.where(rising, n - x, x), folded) - n * ir.softplus(folded) + log_choose(n, x)
        return times(x, log_chance(p)) + times(n - x, log_complement(p)) + log_choose(n, x)

    def _logpdf(self, x: Array, n: Array, p: Array) -> Array:
        q = complement(self.terms["p"]).value
        precise = saddle.log_binomial(x, n - x, p, q)
        underflowed = np.minimum(p, q) < 1e-290
        return np.where(underflowed, super()._logpdf(x), precise) if underflowed.any() else precise

    def _log_cdf(self, x: Expr, n: Expr, p: Expr) -> Expr:
        return beta_tail(n - x, x + 1, complement(p), p)

    def _log_survival(self, x: Expr, n: Expr, p: Expr) -> Expr:
        return beta_tail(x + 1, n - x, p, complement(p))

    def _mean(self, n: Array, p: Array) -> Array:
        return n * p

    mean_expression = _mean

    def _var(self, n: Array, p: Array) -> Array:
        return n * p * complement(self.terms["p"]).value

    def _mode(self, n: Array, p: Array) -> Array:
        return np.maximum(np.ceil((n + 1) * p) - 1, 0)

    def _draw(self, generator: Generator, size: Shape, n: Array, p: Array) -> Any:
        return generator.binomial(n.astype(np.int64), p, size)

    def information(self, n: Expr, p: Expr) -> list[fisher.Entry]:
        return fisher.of_chance(p, n)


def _exposure_apart(rows: RowTable) -> RowTable:
    return replace(rows, distribution=Poisson.unchecked(rate=rows.distribution.terms["rate"])).factored(
        zeros=True
    )


def _pool_events(rows: RowTable, cells: Cells) -> RowTable:
    events, exposure = cells.sum(rows.weight * rows.value), cells.sum(rows.weight * rows.factors)
    value = np.ceil(events)
    weight = np.where(events > 0, events / value, 1.0)
    return rows.at(cells.examples, value=value, weight=weight, factor=exposure / weight)


def _poisson_base(rows: RowTable) -> Array:
    return rows.value * np.log(np.where(rows.value > 0, rows.factors, 1)) - log_factorial(rows.value)


class Poisson(Discrete, stored_as="Poisson"):
    """The Poisson distribution. Give `rate` or `log_rate`.

    Args:
        rate: The mean.
        log_rate: Its logarithm.

    Examples:
        >>> print(f"{cj.Poisson(3).pdf(0):.4f}")
        0.0498
    """

    domains: ClassVar = {"rate": NON_NEGATIVE, "log_rate": LOG_RATE}
    pooling = sufficient.Pooling(_pool_events, _exposure_apart, _poisson_base)

    def __init__(self, rate: Any = None, *, log_rate: Any = None) -> None:
        super().__init__(**self._one_form({"rate": rate}, {"log_rate": log_rate}))

    def _canonical(self, rate: Any = None, log_rate: Any = None) -> dict[str, Expr]:
        return {"rate": ir.exp(log_rate) if rate is None else rate}

    def _other_forms(self, rate: Expr) -> dict[str, Expr]:
        return {"log_rate": ir.log(rate)}

    def _log_density(self, x: Expr, rate: Expr) -> Expr:
        return times(x, log(rate)) - rate - ir.lgamma(x + 1)

    def _logpdf(self, x: Array, rate: Array) -> Array:
        precise = saddle.log_poisson(x, rate)
        return np.where((rate > 10) & np.isfinite(precise), precise, super()._logpdf(x))

    def _log_cdf(self, x: Expr, rate: Expr) -> Expr:
        return -rate if x.literal == 0 else gamma_tail(x + 1, rate, upper=True)

    def _log_survival(self, x: Expr, rate: Expr) -> Expr:
        return log_failure(rate) if x.literal == 0 else gamma_tail(x + 1, rate, upper=False)

    def _mean(self, rate: Array) -> Array:
        return rate

    mean_expression = _mean

    def _var(self, rate: Array) -> Array:
        return rate

    def size_biased(self, rate: Expr) -> SizeBiased:
        return self, lambda x: x - 1

    def _mode(self, rate: Array) -> Array:
        return np.maximum(np.ceil(rate) - 1, 0)

    def _draw(self, generator: Generator, size: Shape, rate: Array) -> Any:
        return variates.poisson(generator, rate, size)

    def information(self, rate: Expr) -> list[fisher.Entry]:
        return fisher.of_rate(rate)


def _with_known_size(rows: RowTable) -> RowTable | None:
    return None if rows.distribution.terms["r"].variables else rows


def _failures_base(rows: RowTable) -> Array:
    size = rows.distribution.terms["r"]
    ways = special.log_rising(rows.each(rows.columns.get(size, size.value)), rows.value)
    return np.asarray(ways - log_factorial(rows.value))


class NegativeBinomial(Discrete, stored_as="NegativeBinomial"):
    """The number of failures before success `r`. Give `r` and `p`, or `mean` and `dispersion`.

    Args:
        r: The number of successes to wait for. It need not be whole.
        p: The probability of success.
        mean: r (1 - p) / p.
        dispersion: r. The variance is mean + mean^2 / dispersion.
    """

    domains: ClassVar = {
        "r": POSITIVE,
        "p": POSITIVE_PROBABILITY,
        "mean": NON_NEGATIVE,
        "dispersion": POSITIVE,
    }
    information_omits = ("r",)
    pooling = sufficient.Pooling(sufficient.pool_whole_numbers, _with_known_size, _failures_base)

    def __init__(self, r: Any = None, p: Any = None, *, mean: Any = None, dispersion: Any = None) -> None:
        super().__init__(**self._one_form({"r": r, "p": p}, {"mean": mean, "dispersion": dispersion}))

    def _canonical(
        self, r: Any = None, p: Any = None, mean: Any = None, dispersion: Any = None
    ) -> dict[str, Expr]:
        return {"r": r, "p": p} if mean is None else {"r": dispersion, "p": dispersion / (dispersion + mean)}

    def _other_forms(self, r: Expr, p: Expr) -> dict[str, Expr]:
        return {"mean": r * self._failure / p, "dispersion": r}

    @cached_property
    def _failure(self) -> Expr:
        """1 - p, which the mean gives with more digits."""
        mean = self.arguments.get("mean")
        return complement(self.terms["p"]) if mean is None else mean / (self.terms["r"] + mean)

    def _log_density(self, x: Expr, r: Expr, p: Expr) -> Expr:
        ways = ir.log_rising(r, x) - ir.lgamma(x + 1)
        if (mean := self.arguments.get("mean")) is None:
            return times(x, log_complement(p)) + r * log_chance(p) + ways
        growth = ir.softplus(log(mean) - log(r)) if mean.op == "exp" else ir.log1p(mean * (1 / r))
        return times(x, log(mean)) - (r + x) * growth - x * log(r) + ways

    @cached_property
    def _chances(self) -> tuple[Expr, Expr]:
        """p and 1 - p, in a form whose logarithms can be read."""
        mean = self.arguments.get("mean")
        if mean is None or not is_linked(mean):
            return self.terms["p"], self._failure
        odds = log(self.terms["r"]) - log_chance(mean)
        return ir.expit(odds), ir.expit(-odds)

    def _logpdf(self, x: Array, r: Array, p: Array) -> Array:
        return saddle.log_binomial(r, x, p, self._failure.value) - np.log1p(x / r)

    def _log_cdf(self, x: Expr, r: Expr, p: Expr) -> Expr:
        return self._log_density(x, r, p) if x.literal == 0 else beta_tail(r, x + 1, *self._chances)

    def _log_survival(self, x: Expr, r: Expr, p: Expr) -> Expr:
        if x.literal == 0:
            return ir.log1mexp(self._log_density(x, r, p))
        return beta_tail(x + 1, r, *self._chances[::-1])

    def _mean(self, r: Array, p: Array) -> Array:
        return self.arguments["mean"].value if "mean" in self.arguments else r * self._failure.value / p

    def mean_expression(self, r: Expr, p: Expr) -> Expr:
        return self.arguments["mean"] if "mean" in self.arguments else r * self._failure / p

    def _var(self, r: Array, p: Array) -> Array:
        return self._mean(r, p) / p

    def size_biased(self, r: Expr, p: Expr) -> SizeBiased:
        return NegativeBinomial.unchecked(r=r + 1, p=p), lambda x: x - 1

    def _mode(self, r: Array, p: Array) -> Array:
        return np.maximum(np.ceil(self._mean(r, p) * (r - 1) / r) - 1, 0)

    def _draw(self, generator: Generator, size: Shape, r: Array, p: Array) -> Any:
        return variates.poisson(generator, generator.gamma(r, self._mean(r, p) / r, size), size)

    def information(self, r: Expr, p: Expr) -> list[fisher.Entry]:
        if "mean" in self.arguments:
            return fisher.of_rate(self.arguments["mean"], p)
        return fisher.diagonal(p, r / (p**2 * (1 - p)))
