"""Covariance functions for `GaussianProcess`. They can be added, multiplied, and scaled by a variance."""

from conjugo.distributions.covariances import (
    Constant,
    Exponential,
    Kernel,
    Linear,
    Matern32,
    Matern52,
    Periodic,
    RationalQuadratic,
    SquaredExponential,
    WhiteNoise,
)

__all__ = [
    "Constant",
    "Exponential",
    "Kernel",
    "Linear",
    "Matern32",
    "Matern52",
    "Periodic",
    "RationalQuadratic",
    "SquaredExponential",
    "WhiteNoise",
]
