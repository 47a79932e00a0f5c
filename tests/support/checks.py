"""Comparing Monte Carlo estimates with known answers.

The bound is 5 standard errors, a false-alarm rate of 6e-7 for each comparison.
"""

import numpy as np

from conjugo.results.convergence import convergence

BOUND = 5


def errors(marginal):
    """The standard errors of the mean and of the sd, which are all but zero for an exact marginal."""
    if marginal.elementwise is not None:
        return (1e-9 * np.asarray(marginal.sd()),) * 2
    found = convergence(marginal.draws.reshape(*marginal.draws.shape[:2], -1))
    constant = np.asarray(marginal.sd()) < 1e-14  # such as the diagonal of a correlation matrix
    return [
        np.where(constant, 1e-12, error.reshape(marginal.shape)) for error in (found.mcse_mean, found.mcse_sd)
    ]


def assert_moments(marginal, mean, sd=None, mean_error=0.0, sd_error=0.0):
    """`mean_error` and `sd_error` are the reference's own standard errors, or its rounding."""
    own = errors(marginal)
    scores = np.abs(marginal.mean() - np.asarray(mean)) / np.hypot(own[0], mean_error)
    assert np.all(scores < BOUND), (
        f"{marginal.name}: mean {marginal.mean()}, expected {mean}, z {np.max(scores):.1f}"
    )
    if sd is not None:
        scores = np.abs(marginal.sd() - np.asarray(sd)) / np.hypot(own[1], sd_error)
        assert np.all(scores < BOUND), (
            f"{marginal.name}: sd {marginal.sd()}, expected {sd}, z {np.max(scores):.1f}"
        )


def assert_same_posterior(one, other):
    """Two fits of one model agree in every mean and sd."""
    for name in other:
        assert_moments(one[name], other[name].mean(), other[name].sd(), *errors(other[name]))


def assert_chances(marginal, points, chances):
    """P(X < point) for each point, which needs no moments."""
    below = (marginal.draws.reshape(*marginal.draws.shape[:2], -1)[..., :1] < np.array(points)).astype(float)
    effective = np.nan_to_num(convergence(below).ess_bulk, nan=below[..., 0].size)
    chances = np.array(chances)
    scores = (below.mean((0, 1)) - chances) / np.sqrt(chances * (1 - chances) / effective)
    assert np.abs(scores).max() < BOUND, f"{marginal.name}: {below.mean((0, 1))}, expected {chances}"
