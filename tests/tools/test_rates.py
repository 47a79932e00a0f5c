"""Stochastic comparisons allow 5 standard errors, a false-alarm rate of 6e-7 each."""

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo.tools.rates import Totals, summaries
from conjugo.tools.rates.conditionals import RateConditionals, beta_below
from conjugo.tools.rates.hierarchy import hierarchy, hyperpriors
from support.checks import assert_healthy, assert_moments

ERROR = 5 / np.sqrt(2500)  # in sds, at the least effective sample size seen from the grid sampler


def fit(events, sizes, size="trials", **options):
    return cj.rates({"y": events, "n": sizes}, events="y", seed=1, **{size: "n"}, **options)


def on_a_grid(result):
    """Weights of populations on a grid, and each group's law given each of them, from SciPy alone."""
    y, n, binomial = result.totals.events[:, None], result.totals.sizes[:, None], result.totals.binomial
    draws = (special.logit if binomial else np.log)(result.mean.draws)
    axes = (
        np.linspace(draws.min() - 2 * draws.std(), draws.max() + 2 * draws.std(), 60),
        np.linspace(-6, 6, 80),
    )
    z, s = (axis.ravel() for axis in np.meshgrid(axes[0], np.exp(axes[1])))
    mean = special.expit(z) if binomial else np.exp(z)
    logs = result.priors["mean"].logpdf(mean) + np.log(mean * (1 - binomial * mean)) + np.log(s)
    logs += stats.lomax.logpdf(s, 3, scale=3)
    b = 1 / (s**2 * mean)
    if binomial:
        a = b * mean / (1 - mean)
        logs += (special.betaln(a + y, b + n - y) - special.betaln(a, b)).sum(0)
        conditionals = stats.beta(a + y, b + n - y)
    else:
        logs += stats.nbinom.logpmf(y, b * mean, b / (b + n)).sum(0)
        conditionals = stats.gamma(b * mean + y, scale=1 / (b + n))
    return special.softmax(logs), conditionals, s


def check_against_quadrature(result):
    weights, conditionals, spread = on_a_grid(result)
    columns, mean = result.columns, conditionals.mean() @ weights
    sd = np.sqrt((conditionals.var() + conditionals.mean() ** 2) @ weights - mean**2)
    assert_healthy(result.fit)
    assert_moments(result.spread, spread @ weights, mean_error=0.003)
    assert np.all(np.abs(columns["rate"] - mean) < ERROR * sd)
    for name, level in {"low": 0.025, "high": 0.975}.items():
        assert np.abs(conditionals.cdf(columns[name][:, None]) @ weights - level).max() < ERROR * np.sqrt(
            0.025
        )
    assert np.abs(conditionals.sf(result.threshold) @ weights - columns["p_above"]).max() < ERROR / 2


@pytest.mark.parametrize(
    ("file", "columns"),
    [
        ("rat_tumours", {"events": "tumours", "trials": "rats", "by": "experiment", "threshold": 0.2}),
        ("pumps", {"events": "failures", "exposure": "time", "by": "pump", "threshold": 1}),
        ("missouri_cancer", {"events": "deaths", "trials": "at_risk", "by": "city", "threshold": 0.001}),
    ],
)
def test_classic_data_against_quadrature(shared, file, columns):
    result = cj.rates(next(shared.rglob(f"{file}.csv")), seed=1, **columns)
    check_against_quadrature(result)
    if file == "rat_tumours":  # another weak hyperprior gives 0.211 (0.075)
        assert (result[71]["rate"], result[71]["sd"]) == pytest.approx((0.211, 0.075), abs=0.01)


@pytest.mark.parametrize("size", ["trials", "exposure"])
@pytest.mark.parametrize(
    ("events", "sizes"),
    [([0] * 4, [25] * 4), ([5] * 4, [50] * 4), ([3], [10]), ([3, 9], [3e7, 4e7]), ([4, 0, 9], [30, 0, 40])],
)
def test_awkward_data_against_quadrature(events, sizes, size):
    result = fit(events, sizes, size, threshold=(sum(events) + 1) / sum(sizes))
    check_against_quadrature(result)
    assert (result.columns["high"] > 1.5 * result.columns["low"]).all()


def test_units_and_the_coding_of_events_do_not_matter():
    events, sizes = np.array([5, 1, 0, 14]), np.array([94, 16, 63, 126])
    hours, years = fit(events, sizes, "exposure"), fit(events, sizes / 8766, "exposure")
    assert np.all(np.abs(years.columns["rate"] / 8766 - hours.columns["rate"]) < ERROR * hours.columns["sd"])
    assert years.priors["mean"].scale == pytest.approx(8766 * hours.priors["mean"].scale)
    deaths, survivals = fit(events, sizes), fit(sizes - events, sizes)
    assert np.all(
        np.abs(1 - survivals.columns["rate"] - deaths.columns["rate"]) < ERROR * deaths.columns["sd"]
    )


def test_rows_are_totalled_and_missing_ones_counted():
    totals = cj.rates({"y": [2, 1], "n": [3, 2], "g": ["b", "a"]}, events="y", trials="n", by="g", seed=2)
    rows = {"y": ["yes", "no", "yes", "yes", "no", None, "no"], "g": ["b", "a", "a", "b", "b", "a", None]}
    trials = cj.rates(rows, events="y", by="g", seed=2)
    assert trials.to_frame().equals(totals.to_frame())
    assert "2 rows with missing values" in trials.notes[0]


def test_ranks_match_those_of_the_fit():
    random = np.random.default_rng(0)
    result = fit(random.binomial(200, random.beta(4, 16, 12)), [200] * 12, level=0.8)
    ranks = result.fit["rate"].ranks().draws.reshape(-1, 12)
    for name, level in {"rank_low": 0.1, "rank": 0.5, "rank_high": 0.9}.items():
        assert np.all((ranks <= result.columns[name]).mean(0) > level - ERROR / 2)
        assert np.all((ranks < result.columns[name]).mean(0) < level + ERROR / 2)


@pytest.mark.parametrize("concentration", [20, 1e9])
def test_the_shortcuts_for_many_groups_keep_the_answer(concentration):
    random = np.random.default_rng(1)
    sizes = random.integers(1, 3000, 3000).astype(float)
    events = random.binomial(sizes.astype(int), random.beta(concentration, 9 * concentration, 3000))
    totals, few = (Totals("g", tuple(range(n)), events[:n], sizes[:n], True) for n in (3000, 3))
    posterior = hierarchy(totals, hyperpriors(totals, None)).fit(seed=1)
    draws = posterior["mean"].draws.ravel(), posterior["spread"].draws.ravel()
    full = summaries.rate_columns(few, *draws, 0.95, None)
    for name, values in summaries.rate_columns(totals, *draws, 0.95, None).items():
        assert np.all(np.abs(values[:3] - full[name]) < 0.1 * full["sd"])


@pytest.mark.parametrize("binomial", [True, False])
def test_quantiles_of_an_average_of_conditionals(binomial):
    a, b = np.random.default_rng(2).lognormal(2, 2, (2, 20, 6)) + 0.2
    for level in (0.005, 0.9):
        for row, found in enumerate(RateConditionals(binomial, a, b).quantile(level)):
            conditionals = stats.beta(a[row], b[row]) if binomial else stats.gamma(a[row], scale=1 / b[row])
            assert conditionals.cdf(found).mean() == pytest.approx(level, abs=0.02 * min(level, 1 - level))


@pytest.mark.parametrize(("a", "b"), [(1e3, 1e3), (1e3, 1e10), (1e7, 2e3), (999, 4)])
def test_the_quick_beta_distribution_function(a, b):
    x = a / (a + b) + stats.beta(a, b).std() * np.linspace(-4, 1.9, 30)
    levels = special.betainc(a, b, x)
    assert beta_below(np.full(30, a), np.full(30, b), x, 1 - x) == pytest.approx(levels, abs=1e-5)


def test_a_given_prior_is_used():
    result = fit([1, 20], [50, 50], priors={"spread": "HalfNormal(0.001)", "mean": cj.Beta(1, 1)})
    assert result[1]["rate"] == pytest.approx(22 / 102, abs=ERROR * 0.04)


@pytest.mark.parametrize(
    ("events", "sizes", "options", "message"),
    [
        ([1, 7], [5, 5], {}, "at most 'n'.*row 1"),
        ([1, 0.2], [5, 5], {}, "whole numbers"),
        ([1, -1], [5, 5], {}, "0 or more"),
        ([1, 1], [5, np.inf], {"size": "exposure"}, "finite"),
        ([1, 1], [5, 0], {"size": "exposure"}, "above 0 where there are events"),
        ([0, 0], [0, 0], {}, "no rate to estimate"),
        ([None], [1], {}, "No row has"),
        ([1], [5], {"threshold": 5}, "0.05 for 5%"),
        ([1], [5], {"level": 95}, "such as 0.95"),
        ([1], [5], {"exposure": "n"}, "not both"),
        ([1], [5], {"by": [1]}, "name of one column"),
        ([1], [5], {"priors": {"sprad": "HalfNormal(1)"}}, "Did you mean 'spread'"),
        ([1], [5], {"priors": {"mean": "Normal(0, 1)"}}, "from 0 to 1"),
    ],
)
def test_refusals(events, sizes, options, message):
    with pytest.raises(cj.ConjugoError, match=message):
        fit(events, sizes, **options)


def test_the_default_prior_yields_to_a_vast_spread():
    data = {"y": [5000, 200, 90_000] + [0] * 997, "t": [1e6] * 1000}
    found, free = (
        cj.rates(data, events="y", exposure="t", priors=priors, seed=1).spread
        for priors in (None, {"spread": cj.LogNormal(0, 10)})
    )
    low, high = found.interval(0.9)
    assert low < free.median() < high
