"""Comparing Monte Carlo estimates with known answers, and judging a fit's diagnostics.

The bound is 5 standard errors, a false-alarm rate of 6e-7 for each comparison.
"""

import numpy as np

from conjugo.results.convergence import convergence
from conjugo.results.findings import Kind

BOUND = 5
FEWEST_EFFECTIVE = 50  # with fewer, standard errors are so wide that a wrong answer would pass
BY_CHANCE = {Kind.HIGH_RHAT, Kind.LOW_ESS, Kind.EXPLANATION}


def findings(fit):
    """The variables of each kind of finding."""
    return {finding.kind: finding.variables for finding in fit.diagnostics.findings}


def assert_healthy(fit):
    """`diagnostics.ok`, less the failures that sound chains have by chance.

    Four chains with a true ESS of 600 exceed either limit in under 2e-6 of runs for each column, by the
    distributions in `results.diagnostics.limits`; more draws make it rarer. A fit that may repair itself
    must have no divergence. Any other may have them in one draw of 200, as sound chains have a few
    now and then.
    """
    found, options = fit.diagnostics, fit.options
    repaired = options.repair and options.rewrites
    assert findings(fit).keys() - {Kind.DIVERGENCES} <= BY_CHANCE, str(found)
    assert found.divergences <= (0 if repaired else options.chains * options.draws / 200), str(found)
    assert found.max_rhat < 1.04 and found.min_ess > 300, str(found)


def assert_usually_ok(fits):
    """All are healthy, and at least half are `ok`.

    If one fit in 100 fails by chance, this does so for two seeds once in 10,000.
    """
    for fit in fits:
        assert_healthy(fit)
    failures = [str(fit.diagnostics) for fit in fits if not fit.diagnostics.ok]
    assert len(fits) >= 2 and len(failures) <= len(fits) / 2, failures


def errors(marginal):
    """The standard errors of the mean and of the sd, which are all but zero for an exact marginal."""
    if marginal.elementwise is not None:
        return (1e-9 * np.asarray(marginal.sd()),) * 2
    found = convergence(marginal.draws.reshape(*marginal.draws.shape[:2], -1))
    constant = np.asarray(marginal.sd()) < 1e-14  # such as the diagonal of a correlation matrix
    assert not (found.ess_bulk < FEWEST_EFFECTIVE).any(), f"{marginal.name}: ESS {found.ess_bulk}"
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


def assert_same_quantiles(one, other):
    """As `assert_same_posterior`, for tails so heavy that moments have no standard error."""
    for name in other:
        draws = [fit[name].draws.reshape(*fit[name].draws.shape[:2], -1) for fit in (one, other)]
        for points in np.quantile(np.concatenate(draws), [0.05, 0.25, 0.5, 0.75, 0.95], axis=(0, 1)):
            below = [(part < points).astype(float) for part in draws]
            gaps = np.subtract(*(part.mean((0, 1)) for part in below))
            error = np.hypot(*(convergence(part).mcse_mean for part in below))
            assert error.max() < 0.05 and np.all(np.abs(gaps) < BOUND * error), f"{name}: {gaps} at {points}"


def assert_chances(marginal, points, chances):
    """P(X < point) for each point, which needs no moments."""
    below = (marginal.draws.reshape(*marginal.draws.shape[:2], -1)[..., :1] < np.array(points)).astype(float)
    effective = np.nan_to_num(convergence(below).ess_bulk, nan=below[..., 0].size)
    assert effective.min() >= FEWEST_EFFECTIVE, f"{marginal.name}: ESS {effective}"
    chances = np.array(chances)
    scores = (below.mean((0, 1)) - chances) / np.sqrt(chances * (1 - chances) / effective)
    assert np.abs(scores).max() < BOUND, f"{marginal.name}: {below.mean((0, 1))}, expected {chances}"
