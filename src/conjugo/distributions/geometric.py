"""The wait for a first success."""

from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions import fisher, variates
from conjugo.distributions.algebra import times
from conjugo.distributions.domains import POSITIVE, POSITIVE_PROBABILITY, WHOLE
from conjugo.distributions.links import log_chance, log_complement
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import Discrete
from conjugo.ir import Array, Expr, Shape


class Waiting(Discrete):
    """Failures before a success, plus `minimum`, which is the last term."""

    domains: ClassVar = {"p": POSITIVE_PROBABILITY, "a": POSITIVE, "b": POSITIVE, "minimum": WHOLE}

    @property
    def support(self) -> Interval:
        return Interval(self.terms["minimum"], integer=True)

    def _mode(self, *numbers: Array) -> Array:
        return numbers[-1]


def _failures(generator: Generator, size: Shape, hazard: Array) -> Array:
    """By inversion, since NumPy's draws overflow at a small probability. The hazard is -log(1 - p)."""
    return np.floor(generator.standard_exponential(size) / hazard)


class Geometric(Waiting, stored_as="Geometric"):
    """The number of failures before the first success, as in R; or of trials up to it, as in SciPy and PyMC.

    Args:
        p: The probability of success in each trial.
        minimum: 0 to count the failures, or 1 to count the trials, the success included.
    """

    information_omits = ("minimum",)

    def __init__(self, p: Any, *, minimum: Any = 0) -> None:
        super().__init__(p=p, minimum=minimum)

    def _log_density(self, x: Expr, p: Expr, minimum: Expr) -> Expr:
        return times(x - minimum, log_complement(p)) + log_chance(p)

    def _log_survival(self, x: Expr, p: Expr, minimum: Expr) -> Expr:
        return times(x - minimum + 1, log_complement(p))

    def _mean(self, p: Array, minimum: Array) -> Array:
        return minimum + (1 - p) / p

    mean_expression = _mean

    def _var(self, p: Array, minimum: Array) -> Array:
        return (1 - p) / p / p

    def _draw(self, generator: Generator, size: Shape, p: Array, minimum: Array) -> Array:
        return minimum + _failures(generator, size, -np.log1p(-p))

    def information(self, p: Expr, minimum: Expr) -> list[fisher.Entry]:
        return fisher.diagonal(p, 1 / (p**2 * (1 - p)))


class BetaGeometric(Waiting, stored_as="BetaGeometric"):
    """A Geometric whose probability is drawn from Beta(a, b)."""

    def __init__(self, a: Any, b: Any, *, minimum: Any = 0) -> None:
        super().__init__(a=a, b=b, minimum=minimum)

    def _log_density(self, x: Expr, a: Expr, b: Expr, minimum: Expr) -> Expr:
        return self._log_survival(x - 1, a, b, minimum) + ir.log(a) - ir.log(a + b + (x - minimum))

    def _log_survival(self, x: Expr, a: Expr, b: Expr, minimum: Expr) -> Expr:
        """log E[(1 - p)^k], which is symmetric in a and k. Rising by the smaller keeps the most digits."""
        count = x - minimum + 1
        fewer, more = ir.minimum(a, count), ir.maximum(a, count)
        return ir.log_rising(b, fewer) - ir.log_rising(b + more, fewer)

    def _mean(self, a: Array, b: Array, minimum: Array) -> Array:
        return np.where(a > 1, minimum + b / (a - 1), np.inf)

    def _var(self, a: Array, b: Array, minimum: Array) -> Array:
        return np.where(a > 2, a * b * (a + b - 1) / ((a - 2) * (a - 1) ** 2), np.inf)

    def _draw(self, generator: Generator, size: Shape, a: Array, b: Array, minimum: Array) -> Array:
        log_odds = variates.log_gamma(generator, a, size) - variates.log_gamma(generator, b, size)
        return minimum + _failures(generator, size, np.logaddexp(0, log_odds))
