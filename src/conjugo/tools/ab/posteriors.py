"""An arm's posterior, in a coordinate z on the whole line where its density is smooth."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import special

from conjugo.distributions import Beta, Distribution, Gamma, StudentT, saddle
from conjugo.ir import Array

# Knots are about these many sds from the centre. Beyond them, even a t(2) adds only 1e-16 to a mean.
_SCORES = np.arange(-12, 12.1, 0.25)
_FURTHEST = 450.0  # on the log scale


def _contours(drop: Callable[[Array], Array]) -> Array:
    """How far from its mode a log-concave density has dropped as much as the normal at `_SCORES`."""
    logs, step = np.full(len(_SCORES), np.log(_FURTHEST)), 32.0
    for _ in range(20):
        step /= 2
        logs -= step * (drop(np.sign(_SCORES) * np.exp(logs - step)) > _SCORES**2 / 2)
    return np.unique(np.sign(_SCORES) * np.exp(logs))


class ArmPosterior(ABC):
    """Between its `knots` the density of z is nearly a polynomial. The value is x(z) + `origin`."""

    distribution: Distribution
    knots: Array
    origin = 0.0

    @abstractmethod
    def log_density(self, z: Array) -> Array:
        """Up to a constant."""

    @abstractmethod
    def x(self, z: Array) -> Array: ...

    @abstractmethod
    def z(self, x: Array) -> Array: ...

    @abstractmethod
    def slope(self, z: Array) -> Array:
        """The derivative of x."""


class Proportion(ArmPosterior):
    """A beta distribution, in log odds."""

    def __init__(self, a: float, b: float) -> None:
        self.a, self.b, self.distribution = a, b, Beta(a, b)
        least, size = min(a, b), a + b
        steps = _contours(lambda step: size * np.log1p(least / size * np.expm1(step)) - least * step)
        self.knots = np.unique(np.log(a / b) + (steps if a <= b else -steps))

    def log_density(self, z: Array) -> Array:
        return saddle.log_beta_kernel(self.a, self.b, special.expit(z), special.expit(-z))

    def x(self, z: Array) -> Array:
        return np.asarray(special.expit(z))

    def z(self, x: Array) -> Array:
        return np.asarray(special.logit(np.clip(x, 0, 1)))

    def slope(self, z: Array) -> Array:
        return self.x(z) * self.x(-z)


class Rate(ArmPosterior):
    """A gamma distribution, in logarithms."""

    def __init__(self, shape: float, rate: float) -> None:
        self.shape, self.rate, self.distribution = shape, rate, Gamma(shape, rate=rate)
        self.knots = np.log(shape / rate) + _contours(lambda step: shape * (np.expm1(step) - step))

    def log_density(self, z: Array) -> Array:
        return saddle.log_gamma_kernel(self.shape, self.rate * np.exp(z))

    def x(self, z: Array) -> Array:
        return np.exp(z)

    def z(self, x: Array) -> Array:
        return np.log(np.maximum(x, 0))

    def slope(self, z: Array) -> Array:
        return np.exp(z)


class Mean(ArmPosterior):
    """A Student t, measured from an `origin` that all arms share, so that a large mean costs no digits."""

    def __init__(self, df: float, mean: float, error: float, origin: float) -> None:
        self.df, self.centre, self.error, self.origin = df, mean - origin, error, origin
        self.distribution = StudentT(df, mean, error)
        lower = StudentT(df, 0, 1).quantile(special.ndtr(_SCORES[_SCORES < 0]))
        self.knots = np.unique(self.centre + error * np.r_[lower, 0, -lower])

    def log_density(self, z: Array) -> Array:
        return -(self.df + 1) / 2 * np.log1p(((z - self.centre) / self.error) ** 2 / self.df)

    def x(self, z: Array) -> Array:
        return z

    def z(self, x: Array) -> Array:
        return x

    def slope(self, z: Array) -> Array:
        return np.ones_like(z)
