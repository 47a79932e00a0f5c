"""Each stochastic bound is at least four standard errors, a false-alarm rate below 1e-4."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo.inference.checks.replicates import MOST_ROWS, replicate, statistics
from conjugo.plots.predictive import kaplan_meier
from support.pictured import coin, newcomb


def replicates(fit):
    return replicate(fit.posterior, fit.posterior.model.observations[-1])


def failures(fit):
    return {statistic.name for statistic in statistics(replicates(fit)) if statistic.fails}


def test_newcombs_minimum_fails_and_his_mean_does_not():
    assert "minimum" in failures(newcomb()) and failures(newcomb()).isdisjoint({"mean", "sd"})


def test_a_p_value_matches_the_closed_form():
    (statistic,) = statistics(replicates(coin()))
    law = stats.betabinom(10, 9, 5)
    assert statistic.p_value == pytest.approx(law.sf(7) + law.pmf(7) / 2, abs=4 * 0.5 / 1000**0.5)


def test_excess_zeros_fail_and_weights_count_rows():
    def fit(frequencies):
        m = cj.Model()
        m.observe("y", cj.Poisson(m.param("rate", cj.Gamma(1, rate=1))), np.arange(12), weights=frequencies)
        return m.fit(seed=1)

    frequencies = np.round(500 * stats.poisson.pmf(np.arange(12), 3))
    assert np.bincount(replicates(fit(frequencies)).observed.astype(int), minlength=12).tolist() == list(
        frequencies
    )
    assert not failures(fit(frequencies))
    assert "share of zeros" in failures(fit(frequencies + 60 * (np.arange(12) == 0)))
    with pytest.raises(cj.ConjugoError, match="not counts of rows"):
        fit(frequencies / 7).plot("predictive")


def test_a_sample_of_many_rows_keeps_each_with_its_own_inputs():
    x = np.arange(3.0 * MOST_ROWS)
    m = cj.Model()
    centred = m.data("x", x) - x.mean()
    m.observe("y", cj.Normal(m.param("b", cj.Normal(0, 1)) * centred, 0.01), x - x.mean())
    found = replicates(m.fit(seed=1))
    assert found.draws.shape[1] == MOST_ROWS and "10,000 of 30,000 rows" in found.note
    np.testing.assert_allclose(found.draws[0], found.observed, atol=0.1)


def test_censored_values_are_completed_from_beyond_their_limits():
    m = cj.Model()
    m.param("unused", cj.Normal(0, 1))
    m.observe("t", cj.Exponential(rate=2), [1.0, 3.0, np.nan, 0.5], censored=[0, 1, 0, -1])
    seen, right, left = replicates(m.fit(seed=1)).completed.T
    assert (seen == 1).all()
    assert stats.kstest(right, stats.expon(3, 0.5).cdf).pvalue > 1e-4
    assert stats.kstest(left, stats.truncexpon(1, scale=0.5).cdf).pvalue > 1e-4


def test_kaplan_meier_matches_scipy():
    random = np.random.default_rng(1)
    times, censored = random.integers(1, 20, 100).astype(float), random.random(100) < 0.3
    expected = stats.ecdf(stats.CensoredData.right_censored(times, censored)).sf
    np.testing.assert_allclose(kaplan_meier(times, censored), [expected.quantiles, expected.probabilities])


@pytest.mark.parametrize(
    ("law", "values", "options", "label"),
    [
        (lambda p: cj.Bernoulli(p), np.arange(60) % 2, {}, "share of ones"),
        (lambda p: cj.Poisson(p), np.arange(60) % 3, {}, "count, on a square-root scale"),
        (lambda p: cj.Exponential(rate=p), [1, 2, 3], {"censored": [0, 0, 1]}, "share above"),
        (lambda p: cj.Normal(p, 1), [1, 2, 3], {}, "y"),
    ],
)
def test_the_picture_suits_the_family(law, values, options, label):
    m = cj.Model()
    m.observe("y", law(m.param("p", cj.Beta(2, 2))), values, **options)
    assert m.fit(seed=1).plot("y").axes[0].get_ylabel() == label
