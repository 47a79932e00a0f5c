"""Each group's rate given the population, which is beta or gamma, and mixtures of those distributions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from conjugo.distributions import variates
from conjugo.ir import Array

_EDGE = 700.0  # of a rate's logarithm or log odds
_NEAR = 0.03  # in normal scores; one more Newton step leaves about its square
_LARGE = 1000  # shapes from which Paulson's approximation is within 1e-5


@np.errstate(all="ignore")
def beta_below(a: Array, b: Array, x: Array | float, rest: Array | float) -> Array:
    """The beta distribution function at x = 1 - rest. SciPy's slows as the shapes grow."""
    left, right = np.cbrt(x / a), np.cbrt(rest / b)
    scores = ((1 - 1 / (9 * b)) * left - (1 - 1 / (9 * a)) * right) / np.sqrt(
        right**2 / (9 * a) + left**2 / (9 * b)
    )
    below: Array = special.ndtr(scores)
    small = np.minimum(a, b) < _LARGE
    below[small] = special.betainc(a[small], b[small], np.broadcast_to(x, a.shape)[small])
    return below


@dataclass(frozen=True, eq=False)
class RateConditionals:
    """Beta(a, b), or Gamma(a, rate=b), with a row for each group and a column for each population drawn."""

    binomial: bool
    a: Array
    b: Array

    def rows(self, chosen: np.ndarray) -> "RateConditionals":
        return replace(self, a=self.a[chosen], b=self.b[chosen])

    def moments(self) -> tuple[Array, Array]:
        a, b = self.a, self.b
        means = a / (a + b) if self.binomial else a / b
        variances = means * (b / (a + b)) / (a + b + 1) if self.binomial else means / b
        return means.mean(1), variances.mean(1) + means.var(1)

    def above(self, rate: float) -> Array:
        if self.binomial:
            return beta_below(self.b, self.a, 1 - rate, rate).mean(1)
        return np.asarray(special.gammaincc(self.a, self.b * rate)).mean(1)

    def draw(self, generator: np.random.Generator) -> Array:
        """Numbers in the order of the rates: odds or rates, or their logarithms if those could underflow."""
        if min(self.a.min(), self.b.min()) >= 1:
            return generator.standard_gamma(self.a) / (
                generator.standard_gamma(self.b) if self.binomial else self.b
            )
        logs = variates.log_gamma(generator, self.a, self.a.shape)
        return logs - (
            variates.log_gamma(generator, self.b, self.b.shape) if self.binomial else np.log(self.b)
        )

    def _rate(self, z: Array) -> Array:
        return np.asarray(special.expit(z) if self.binomial else np.exp(z))

    def _below(self, z: Array) -> tuple[Array, Array]:
        """The distribution function and the density of z, the log odds or the logarithm."""
        a, b, z = self.a, self.b, z[:, None]
        if self.binomial:
            below = beta_below(a, b, special.expit(z), special.expit(-z))
            logs = a * special.log_expit(z) + b * special.log_expit(-z) - special.betaln(a, b)
        else:
            below = special.gammainc(a, b * np.exp(z))
            logs = a * (z + np.log(b)) - b * np.exp(z) - special.gammaln(a)
        return below.mean(1), np.exp(logs).mean(1)

    def _matched(self, level: float) -> Array:
        """The quantile of z under the single distribution with the mixture's mean and variance."""
        mean, variance = self.moments()
        if self.binomial:
            size = mean * (1 - mean) / variance - 1
            z = special.logit(special.betaincinv(mean * size, (1 - mean) * size, level))
        else:
            z = np.log(special.gammaincinv(mean**2 / variance, level) * variance / mean)
        return np.clip(np.nan_to_num(z), -_EDGE, _EDGE)

    @np.errstate(all="ignore")
    def quantile(self, level: float) -> Array:
        """By Newton's method on the normal score of the distribution function, kept inside a bracket.

        For 2,000 groups it takes 0.5 s, against 1.3 s with SciPy's `find_root`, which uses no derivative.
        """
        z, target = self._matched(level), special.ndtri(level)
        low, high, active = np.full(len(z), -_EDGE), np.full(len(z), _EDGE), np.arange(len(z))
        for _ in range(60):
            at = z[active]
            below, density = self.rows(active)._below(at)
            low[active], high[active] = np.where(below < level, [at, high[active]], [low[active], at])
            score = special.ndtri(below)
            moved = at - (score - target) * np.exp(-(score**2) / 2) / (np.sqrt(2 * np.pi) * density)
            inside = (moved >= low[active]) & (moved <= high[active])
            z[active] = np.where(inside, moved, (low[active] + high[active]) / 2)
            active = active[~(inside & (np.abs(score - target) < _NEAR))]
            if not len(active):
                break
        return self._rate(z)
