"""Draws against known answers, in Monte Carlo standard errors."""

import numpy as np
import pytest
from scipy import special, stats

from conjugo.engines import sample

METHODS = ["nuts", "hmc", "metropolis"]


def chained(size, correlation):
    return correlation ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1, 3, 7, 18])
def test_badly_scaled_correlated_normal(densities, assert_mean, method, size):
    sd = np.logspace(-8, 8, size)
    mean, correlation = 1e6 * sd, chained(size, 0.9999)
    run = sample(densities.normal(mean, sd, correlation), method=method, draws=5000, seed=1)
    white = (run.positions - mean) / sd @ np.linalg.inv(np.linalg.cholesky(correlation)).T
    assert_mean(white, 0, 0.03)
    assert_mean(white**2, 1, 0.04)
    assert run.complete and not run.stats["diverging"].any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("max_depth", [2, 10])
def test_heavy_tails(densities, assert_mean, method, max_depth):
    run = sample(densities.student(3, 3), method=method, draws=40_000, max_depth=max_depth, seed=2)
    for level in (0.02, 0.25, 0.5, 0.9):
        assert_mean(run.positions < stats.t.ppf(level, 3), level, 0.005)


@pytest.mark.parametrize("method", METHODS)
def test_hard_walls(densities, assert_mean, method):
    run = sample(densities.walled(), method=method, draws=30_000, seed=3)
    assert_mean(run.positions, [np.sqrt(2 / np.pi), 1, 0.5], 0.06)
    assert run.positions.min() > 0 and run.positions[..., 2].max() < 1


@pytest.mark.parametrize(
    ("scales", "correlation", "offset", "intercept", "noise"),
    [
        ([1e-8, 1, 1e8], 0.9999, 100, 1e9, 1),
        ([1], 0, 1e6, 1e6, 1e-2),
        ([1, 1], 0.9, 100, 1e-6, 1e-8),
        ([1e-8, 1e8], 0.9, 100, 1e9, 1e8),
        (np.logspace(-4, 4, 25), 0.999, 30, 1e6, 1),
        (np.logspace(-2, 2, 45), 0.99, 10, 1e6, 1),
    ],
)
def test_uncentred_regression(densities, assert_mean, scales, correlation, offset, intercept, noise):
    generator, rows = np.random.default_rng(4), 100
    columns = np.sqrt(correlation) * generator.normal(size=(rows, 1)) + offset
    columns = columns + np.sqrt(1 - correlation) * generator.normal(size=(rows, len(scales)))
    response = intercept + noise * (columns.sum(axis=1) + generator.normal(size=rows))
    design, units = np.column_stack([np.ones(rows), columns]), np.r_[1, scales]
    run = sample(densities.regression(design * units, response), seed=4)

    basis, triangle = np.linalg.qr(design)
    fitted = basis.T @ (response - intercept)
    squares, df = np.sum((response - intercept - basis @ fitted) ** 2), rows - len(units)
    coefficients = run.positions[..., :-1] * units - intercept * np.eye(len(units))[0]
    white = (coefficients @ triangle.T - fitted) / np.sqrt(squares / (df - 2))
    assert_mean(white, 0, 0.04)
    assert_mean(white**2, 1, 0.08)
    assert_mean(run.positions[..., -1], (np.log(squares / 2) - special.digamma(df / 2)) / 2, 0.005)
    assert run.stats["n_steps"].mean() < 20 and not run.stats["diverging"].any()


@pytest.mark.parametrize(
    ("groups", "centre", "spread", "sd", "centred"),
    [(8, 0, 2, 2, False), (100, 1e6, 1, 0.2, False), (1000, 3, 1.4, 1, False), (100, 1e6, 1100, 500, True)],
)
def test_hierarchy(densities, assert_mean, groups, centre, spread, sd, centred):
    means = np.random.default_rng(5).normal(centre, spread, groups)
    run = sample(densities.hierarchy(means, sd, centred, prior_sd=2 * spread), seed=5)
    log_tau, log_tau_sd = densities.hierarchy_log_tau(means, sd, prior_sd=2 * spread)
    assert_mean(run.positions[..., 0], means.mean(), 0.06 * spread / np.sqrt(groups / 2))
    assert_mean(run.positions[..., 1], log_tau, 0.06 * log_tau_sd)


@pytest.mark.parametrize("variance", [1e-4, 1e4])
def test_one_odd_direction_in_many_gets_a_low_rank_metric(densities, assert_mean, variance):
    scale = np.logspace(-4, 4, 500)
    run = sample(densities.spiked(scale, variance), draws=500, seed=6)
    along = (run.positions / scale).sum(axis=-1) / np.sqrt(500 * variance)
    assert_mean(along**2, 1, 0.1)
    assert run.metric == "low-rank" and run.stats["n_steps"].mean() < 32


@pytest.mark.parametrize("size", [100, 500])
def test_independent_coordinates_keep_a_diagonal_metric(densities, size):
    assert sample(densities.spiked(np.logspace(-4, 4, size), 1), draws=10, seed=7).metric == "diagonal"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("target_accept", [0.6, 0.8, 0.95])
def test_acceptance_is_near_its_target(densities, method, target_accept):
    run = sample(
        densities.student(10, 20), method=method, chains=16, draws=300, target_accept=target_accept, seed=8
    )
    assert run.stats["acceptance_rate"].mean() == pytest.approx(target_accept, abs=0.05)


def test_a_fixed_path_of_one_period_still_mixes(densities, assert_mean):
    target = densities.normal(np.zeros(2), np.ones(2), np.eye(2))
    for steps in range(2, 9):
        run = sample(target, method="hmc", steps=steps, seed=9)
        assert (run.stats["n_steps"] == steps).all()
        assert_mean(run.positions**2, 1, 0.1)
