"""Each Kolmogorov-Smirnov test has a false-alarm rate of about 1e-6, on draws thinned to independence."""

import numpy as np
import pytest
from scipy import special, stats

from conjugo.engines.grid import Grid
from conjugo.numerics.lattice import lattice_modes


@np.errstate(all="ignore")
def suitable_grid(function, dimension):
    def density(points):
        values = function(points)
        return np.where(np.isfinite(values), values, -np.inf)

    modes = lattice_modes(density, dimension)
    grid = Grid(density, modes) if modes else None
    return grid if grid and grid.suits(np.random.default_rng(0)) else None


@np.errstate(all="ignore")
def draws(density, dimension):
    run = suitable_grid(density, dimension).sample(chains=4, draws=15_000, seed=np.random.SeedSequence(1))
    return run.positions[:, ::3].reshape(-1, dimension).T


@pytest.mark.parametrize(
    "law",
    [
        stats.norm(3, 2),
        stats.norm(1e9, 1),
        stats.norm(1e-8, 1e-8),
        stats.norm(-1e8, 1e8),
        stats.cauchy(40),
        stats.loggamma(0.2),
        stats.gamma(3),
        stats.logistic(),
    ],
)
def test_one_dimension_in_any_units(law):
    assert stats.kstest(draws(lambda x: law.logpdf(x[:, 0]), 1)[0], law.cdf).pvalue > 1e-6


def test_a_narrow_ridge_far_from_zero():
    def whitened(x):
        return (x[0] - 5e3) / 100, (x[1] + 3 * x[0]) / 1e-3

    for z in whitened(draws(lambda x: -np.square(whitened(x.T)).sum(axis=0) / 2, 2)):
        assert stats.kstest(z, "norm").pvalue > 1e-6


def test_a_mean_and_its_log_sd():
    y = np.array([1.2, 0.4, 2.9, 2.1, 1.7, 0.3, 1.1, 3.0])
    mean, _ = draws(lambda x: stats.norm.logpdf(y, x[:, :1], np.exp(x[:, 1:])).sum(axis=1), 2)
    assert stats.kstest(mean, stats.t(7, y.mean(), stats.sem(y)).cdf).pvalue > 1e-6


@pytest.mark.parametrize("dimension", [1, 2])
def test_separate_peaks_get_their_own_weights(dimension):
    parts, weights = [stats.norm(-20, 1), stats.norm(300, 4)], np.array([0.8, 0.2])
    found = draws(
        lambda x: special.logsumexp([part.logpdf(x).sum(axis=1) for part in parts], 0, weights[:, None]),
        dimension,
    )
    assert stats.kstest(found[0], lambda x: weights @ [part.cdf(x) for part in parts]).pvalue > 1e-6


@pytest.mark.parametrize(
    ("density", "dimension"),
    [
        (lambda x: np.zeros(len(x)), 1),
        (lambda x: -np.log1p(x[:, 0] ** 2) / 2, 1),
        (lambda x: -np.logaddexp(0, x[:, 0]), 1),
        (lambda x: -(x.sum(axis=1) ** 2), 2),
        (lambda x: np.full(len(x), np.nan), 2),
    ],
)
def test_an_improper_density_is_left_to_the_chains(density, dimension):
    assert suitable_grid(density, dimension) is None
