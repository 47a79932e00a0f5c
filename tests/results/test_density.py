"""Regions, modes and curves from draws, against the distributions that the draws came from."""

import math

import numpy as np
import pytest
from scipy import signal, stats

from conjugo.errors import ConjugoError
from conjugo.results.density import density, hpd, mode

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ONE_MODE = {
    "normal": stats.norm(),
    "lognormal": stats.lognorm(1),
    "wild": stats.lognorm(3),
    "cauchy": stats.cauchy(),
    "exponential": stats.expon(),
    "uniform": stats.uniform(),
}


def sample(distribution, seed=0, size=4000, kind="independent"):
    rng = np.random.default_rng(seed)
    correlation = {"independent": 0, "slow": 0.9, "rejecting": 0.7}[kind]
    scores = signal.lfilter([math.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=size))
    if kind == "rejecting":
        scores = scores[np.maximum.accumulate(np.arange(size) * (rng.random(size) < 0.3))]
    return distribution.ppf(stats.norm.cdf(scores))


def edges(distribution):
    return dict(zip(("low", "high"), distribution.support(), strict=True))


def mixture(weight, first, second, size=40_000):
    rng = np.random.default_rng(0)
    return np.where(rng.random(size) < weight, rng.normal(*first, size), rng.normal(*second, size))


def mass(draws, pieces):
    return sum(np.mean((draws >= low) & (draws <= high)) for low, high in pieces)


@pytest.mark.parametrize("kind", ["independent", "slow", "rejecting"])
@pytest.mark.parametrize("name", ONE_MODE)
def test_one_mode_gives_one_piece(name, kind):
    # About 1 uniform sample in 100 has a false valley, so that case fails 2% of seeds; the others under 0.1%.
    split = 0
    for seed in range(20):
        draws, probability = sample(ONE_MODE[name], seed, kind=kind), (0.5, 0.95, 0.99)[seed % 3]
        pieces = hpd(draws, probability, **edges(ONE_MODE[name]))
        assert probability <= mass(draws, pieces) + 1e-12 < probability + 0.01
        split += len(pieces) > 1
    assert split <= 1


@pytest.mark.parametrize("probability", [0.5, 0.95])
@pytest.mark.parametrize(
    "distribution", [stats.beta(1, 21), stats.expon(), stats.halfnorm(), stats.gamma(0.3)]
)
def test_regions_and_modes_reach_the_edge(distribution, probability):
    draws = sample(distribution)
    ((low, high),) = hpd(draws, probability, **edges(distribution))
    assert low == 0 == mode(draws, **edges(distribution))
    error = math.sqrt(probability * (1 - probability) / len(draws))
    assert distribution.cdf(high) == pytest.approx(probability, abs=4 * error)
    assert hpd(-draws, probability, high=0) == [(-high, 0)]


@pytest.mark.parametrize(
    ("distribution", "region", "peak"),
    [(stats.gamma(2), (0.04236, 4.76517), 1), (stats.lognorm(1), (0.02609, 5.18695), math.exp(-1))],
)
def test_an_edge_where_the_density_vanishes_is_left_alone(distribution, region, peak):
    draws = sample(distribution, size=100_000)
    ((low, high),) = hpd(draws, 0.95, low=0)
    assert low == pytest.approx(region[0], abs=0.015) and high == pytest.approx(region[1], abs=0.15)
    assert mode(draws, low=0) == pytest.approx(peak, rel=0.1)


def test_separate_modes():
    pieces = hpd(mixture(0.5, (-10, 1), (10, 1)), 0.95)
    np.testing.assert_allclose(pieces, np.add.outer([-10, 10], [-1.959964, 1.959964]), atol=0.15)


@pytest.mark.parametrize("kind", ["independent", "slow", "rejecting"])
def test_both_edges(kind):
    draws = sample(stats.beta(0.5, 0.5), kind=kind)
    (low, before), (after, high) = hpd(draws, 0.8, low=0, high=1)
    assert (low, high) == (0, 1)
    assert after - before == pytest.approx(math.sin(0.1 * math.pi), abs=0.08)


@pytest.mark.parametrize(
    ("weight", "first", "second", "count"),
    [
        (0.3, (0, 0.01), (10, 2), 2),
        (0.9, (0, 1), (8, 1), 2),
        (0.99, (0, 1), (8, 1), 1),
        (0.5, (0, 1), (3, 1), 1),
        (0.5, (0, 1), (5, 1), 2),
        (0.5, (0, 0.1), (0, 3), 1),
    ],
)
def test_mixtures_match_their_level_sets(weight, first, second, count):
    grid = np.linspace(-15, 25, 400_001)
    heights = weight * stats.norm.pdf(grid, *first) + (1 - weight) * stats.norm.pdf(grid, *second)
    descending = np.sort(heights)[::-1]
    exact = heights >= descending[np.searchsorted(np.cumsum(descending), 0.95 * heights.sum())]
    pieces = hpd(mixture(weight, first, second), 0.95)
    found = np.any([(grid >= low) & (grid <= high) for low, high in pieces], axis=0)
    assert len(pieces) == count
    assert heights[found != exact].sum() / heights.sum() < 0.015


def test_chains_that_each_keep_to_one_mode():
    draws = sample(stats.norm(), kind="slow") + 20 * (np.arange(4000) >= 3000)
    assert len(hpd(draws, 0.95)) == 2


@pytest.mark.parametrize("unit", [1e-8, 1e8, 1e-200, 1e200])
def test_units(unit):
    for draws, low in ((mixture(0.3, (0, 0.01), (10, 2), 4000), -math.inf), (sample(stats.expon()), 0)):
        np.testing.assert_allclose(np.divide(hpd(draws * unit, 0.9, low=low), unit), hpd(draws, 0.9, low=low))
        assert mode(draws * unit, low=low) / unit == pytest.approx(mode(draws, low=low))
        (grid, heights), (scaled_grid, scaled) = density(draws, low=low), density(draws * unit, low=low)
        np.testing.assert_allclose(scaled_grid / unit, grid, atol=1e-9)
        np.testing.assert_allclose(scaled * unit, heights, atol=1e-9)


def test_categories():
    draws = np.repeat([0, 1, 2, 3, 7], [30, 2, 40, 20, 8])
    assert hpd(draws, 0.9, discrete=True) == [(0, 0), (2, 3)]
    assert hpd(draws, 0.95, discrete=True) == [(0, 0), (2, 3), (7, 7)]
    assert hpd(draws, 0.4, discrete=True) == [(2, 2)]
    assert mode(draws, discrete=True) == 2


@pytest.mark.parametrize(
    "counts", [stats.poisson(30), stats.poisson(5000), stats.geom(0.01), stats.geom(0.2)]
)
def test_many_integers_give_one_run(counts):
    for seed in range(5):
        draws = sample(counts, seed)
        ((low, high),) = hpd(draws, 0.95, discrete=True)
        assert low % 1 == high % 1 == 0
        assert mass(draws, [(low, high)]) >= 0.95 > mass(draws, [(low + 1, high - 1)])
        assert counts.pmf(mode(draws, discrete=True)) > 0.9 * counts.pmf(draws).max()


def test_extra_zeros_are_a_piece_of_their_own():
    draws = sample(stats.poisson(200)) * (np.random.default_rng(1).random(4000) < 0.8)
    zeros, (low, high) = hpd(draws, 0.95, discrete=True)
    assert zeros == (0, 0) and 165 < low < 182 and 218 < high < 235
    assert mode(draws, discrete=True) == 0


@pytest.mark.parametrize("distribution", [stats.norm(), stats.expon(), stats.uniform(), stats.cauchy()])
def test_curves_follow_the_density(distribution):
    grid, heights = density(sample(distribution, size=40_000), **edges(distribution))
    assert grid[0] >= distribution.support()[0] and grid[-1] <= distribution.support()[1]
    assert np.trapezoid(heights, grid) == pytest.approx(
        np.diff(distribution.cdf(grid[[0, -1]]))[0], abs=0.005
    )
    assert np.trapezoid(np.abs(heights - distribution.pdf(grid)), grid) < 0.06


@pytest.mark.parametrize("seed", range(150))
def test_any_draws_give_an_ordered_region_with_enough_mass(seed):
    rng = np.random.default_rng(seed)
    size, discrete = rng.choice([1, 2, 3, 10, 100, 2000]), seed % 3 == 0
    centres = rng.normal(size=rng.choice([1, 2, 5, 80])) * 10.0 ** rng.integers(0, 9)
    draws = np.abs(rng.choice(centres, size) + rng.standard_t(2, size) * rng.choice([0, 1e-9, 1, 30]))
    draws = np.round(draws) if discrete else draws * (rng.random(size) < rng.choice([0.5, 1]))
    probability = rng.choice([1e-4, 0.5, 0.95, 1])
    pieces = hpd(draws, probability, low=0, discrete=discrete)
    assert (np.diff(np.ravel(pieces)) >= 0).all() and pieces[0][0] >= 0
    assert probability - 1e-12 <= mass(draws, pieces) <= 1 + 1e-12
    assert 0 <= mode(draws, low=0, discrete=discrete) <= draws.max() * 1.001
    grid, heights = density(draws, low=0)
    assert (np.diff(grid) > 0).all() and np.isfinite(heights).all() and (heights >= 0).all()


def test_constant_and_non_finite_draws():
    assert hpd(np.full(100, 2.5), 0.9, low=0) == [(2.5, 2.5)]
    assert mode(np.full(100, 2.5)) == 2.5
    assert np.isnan(hpd([1, 2, np.nan], 0.5)).all() and math.isnan(mode([1, 2, np.nan]))
    assert hpd([1, 2, 4, np.inf], 0.5) == [(1, 2)]
    assert hpd([1, 2, np.inf, np.inf], 0.9) == [(1, np.inf)]


@pytest.mark.parametrize(("draws", "probability"), [([], 0.9), ([[1, 2]], 0.9), ([1, 2], 95), ([1, 2], 0)])
def test_bad_input(draws, probability):
    with pytest.raises(ConjugoError):
        hpd(draws, probability)
