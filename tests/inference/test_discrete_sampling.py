"""Discrete unknowns that are sampled, and mixtures from start to finish."""

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo.inference.discrete import Unknowns
from conjugo.results import Marginal
from support.checks import BOUND, assert_healthy, assert_moments, assert_same_posterior, errors
from support.discrete_models import all_states, change_point, random_model
from support.posteriordb import Fields, assert_matches_reference


def assert_weighted(marginal, values, logs):
    """The mean and sd agree with those of listed values."""
    weights = special.softmax(logs)
    mean = np.tensordot(weights, values, 1)
    sd = np.sqrt(np.tensordot(weights, (values - mean) ** 2, 1))
    # An element that seldom moves shows too small a standard error, so allow that of independent draws.
    floor = np.sqrt(np.maximum(sd**2, 1e-3) / 4000)
    fourth = np.tensordot(weights, (values - mean) ** 4, 1)
    sd_floor = np.sqrt((fourth + 1e-3) / 4000) / (2 * np.maximum(sd, 0.03))
    marginal_errors = [np.nan_to_num(error) for error in errors(marginal)]
    assert np.all(abs(marginal.mean() - mean) < BOUND * np.maximum(marginal_errors[0], floor))
    assert np.all(abs(marginal.sd() - sd) < BOUND * np.maximum(marginal_errors[1], sd_floor))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("reduce", [True, False])
def test_draws_of_random_models_match_the_listed_states(seed, reduce):
    model = random_model(seed, continuous=False)
    fit = model.fit(seed=seed, reduce=reduce)
    states, logs = all_states(model.structure)
    for name, values in states.items():
        assert_weighted(Marginal(name, fit[name].shape, lambda name=name: fit[name].draws), values, logs)


@pytest.mark.parametrize("sampler", ["nuts", "hmc", "metropolis"])
def test_a_named_sampler_finds_the_change_point(sampler):
    model = change_point(np.arange(1900, 1940), np.random.default_rng(1).poisson(np.repeat([4, 1.5], 20)))
    fit = model.fit(seed=1, sampler=sampler)
    assert fit.plan.sampled == ["k", "early", "late"]
    assert_healthy(fit)
    assert_same_posterior(fit, model.fit(seed=1))


def unknown_count(counts):
    m = cj.Model()
    m.observe("y", cj.Binomial(m.param("N", cj.Poisson(100)), m.param("p", cj.Beta(2, 2))), counts)
    return m


@pytest.mark.parametrize("reduce", [True, False])
def test_an_unknown_count_with_an_unknown_chance(reduce):
    counts, sizes = np.array([53, 57, 66, 67, 72]), np.arange(72, 400)
    logs = stats.poisson.logpmf(sizes, 100) + np.log(special.comb(sizes[:, None], counts)).sum(1)
    fit = unknown_count(counts).fit(seed=1, reduce=reduce)
    assert_healthy(fit)
    assert_weighted(fit["N"], sizes, logs + special.betaln(2 + counts.sum(), 2 + 5 * sizes - counts.sum()))


@pytest.mark.parametrize("mean", [2, 1e3, 1e6, 1e12])
def test_counts_of_any_scale_mix_well(mean):
    """The part of a Poisson count that was not seen is Poisson."""
    m = cj.Model()
    m.observe("seen", cj.Binomial(m.param("N", cj.Poisson(mean)), 0.25), seen := round(mean / 4))
    fit = m.fit(seed=1)
    assert fit.diagnostics.min_ess > 1000
    assert_moments(fit["N"], seen + 0.75 * mean, np.sqrt(0.75 * mean))


def test_a_thousand_counts_start_above_their_data_and_move_in_one_pass():
    seen, m = np.random.default_rng(1).poisson(30, 1000), cj.Model()
    m.observe("seen", cj.Binomial(m.param("N", cj.Poisson(4), shape=1000), 0.5), seen)
    (update,) = Unknowns(m.structure).updates
    assert (update.blocks, update.length) == (1000, 1)
    unseen = m.fit(200, 2, seed=1, warmup=100)["N"].draws[:, ::20] - seen
    frequencies = np.bincount(np.minimum(unseen.ravel(), 7))
    expected = np.append(stats.poisson.pmf(range(7), 2), stats.poisson.sf(6, 2)) * unseen.size
    assert stats.chisquare(frequencies, expected).pvalue > 1e-6


def test_a_range_that_depends_on_a_count_keeps_its_jacobian():
    m, sizes = cj.Model(), np.arange(1, 60)
    size = m.param("N", cj.Truncated(cj.Poisson(4), low=1))
    m.observe("y", cj.Normal(m.param("x", cj.Uniform(0, size)), 1), 3.0)
    mass = (stats.norm.cdf(sizes - 3) - stats.norm.cdf(-3)) / sizes
    assert_weighted(m.fit(seed=1)["N"], sizes, stats.poisson.logpmf(sizes, 4) + np.log(mass))


def test_a_count_within_another():
    m = cj.Model()
    caught = m.param("caught", cj.Binomial(m.param("N", cj.Poisson(10)), 0.5))
    m.observe("marked", cj.Binomial(caught, 0.4), 25)
    fit = m.fit(seed=1)
    assert_moments(fit["caught"], 28, 3**0.5)
    assert_moments(fit["N"], 33, 8**0.5)


def test_counts_with_a_total_move_in_pairs():
    m = cj.Model()
    counts = m.param("counts", cj.Multinomial(6, [0.2, 0.3, 0.5]))
    m.observe("y", cj.Binomial(counts, 0.5), [2, 0, 1])
    states, logs = all_states(m.structure)
    assert_weighted(m.fit(seed=1, reduce=False)["counts"], states["counts"], logs)


def test_indicators_sampled_and_summed_agree():
    random, m = np.random.default_rng(1), cj.Model()
    design = random.normal(size=(30, 4))
    effects = m.param("z", cj.Bernoulli(0.3), shape=4) * m.param("b", cj.Normal(0, 1), shape=4)
    noise = m.param("sd", cj.HalfNormal(2))
    m.observe("y", cj.Normal(design @ effects, noise), design @ [0.5, 0.3, 0, 0] + random.normal(size=30))
    fit = m.fit(seed=1)
    assert "z" in fit.plan.integrated
    assert_same_posterior(m.fit(seed=2, reduce=False), fit)


def test_no_feasible_count_is_an_error_that_names_it():
    m = cj.Model()
    size = m.param("N", cj.DiscreteUniform(0, 50))
    m.observe("y", cj.Binomial(cj.stack([size, 50 - size]), logit=m.param("odds", cj.Normal(0, 1))), [30, 30])
    for reduce in (True, False):
        with pytest.raises(cj.ConjugoError, match="every value of N"):
            m.fit(seed=1, reduce=reduce)


def test_a_start_that_needs_a_continuous_parameter_to_be_large():
    m, y = cj.Model(), np.array([300, 500, 120])
    limit = m.param("x", cj.Exponential(rate=0.01)) * (1 + m.param("z", cj.Bernoulli(0.5), shape=3))
    m.observe("y", cj.Uniform(0, limit), y)
    fit = m.fit(100, seed=1, sampler="metropolis")
    assert (fit["x"].draws[..., None] * (1 + fit["z"].draws) >= y).all()


def test_draws_do_not_depend_on_the_threads():
    model = unknown_count([53, 57, 66])
    one, three = (model.fit(200, seed=5, reduce=False, threads=threads) for threads in (1, 3))
    assert all((one[name].draws == three[name].draws).all() for name in one)


def two_normals(y, *, labels, ordered=True, scale=2):
    m = cj.Model()
    mu = m.param("mu", cj.Normal(0, scale), shape=2, ordered=ordered)
    sigma, theta = m.param("sigma", cj.HalfNormal(scale), shape=2), m.param("theta", cj.Beta(5, 5))
    if labels:
        z = m.param("z", cj.Categorical([theta, 1 - theta]), shape=len(y))
        m.observe("y", cj.Normal(mu[z], sigma[z]), y)
    else:
        m.observe("y", cj.Mixture([theta, 1 - theta], [cj.Normal(mu[k], sigma[k]) for k in range(2)]), y)
    return m


@pytest.mark.parametrize(
    ("labels", "reduce", "seeds"), [(False, True, 12), (True, True, 12), (True, False, 1)]
)
def test_the_reference_mixture(shared, labels, reduce, seeds):
    folder = shared / "posteriors/low_dim_gauss_mix-low_dim_gauss_mix"
    model = two_normals(Fields(folder).y, labels=labels)
    for seed in range(seeds):
        fit = model.fit(seed=seed, reduce=reduce)
        assert_healthy(fit)
        assert_matches_reference(fit, folder)


def test_no_chain_starts_in_an_empty_component_or_on_tied_rows(shared):
    waiting = np.loadtxt(shared / "data/faithful.csv", delimiter=",", skiprows=1)[:, 1]
    model = two_normals(waiting, labels=False, scale=100)
    for seed in range(30):
        means = model.fit(50, seed=seed)["mu"].draws.mean(1)
        assert means == pytest.approx(np.tile([54.615, 80.091], (4, 1)), abs=2)


@pytest.mark.parametrize("labels", [False, True])
def test_an_unordered_mixture_is_numbered_as_the_ordered_one(labels):
    y = np.random.default_rng(1).normal(np.repeat([-3, 3], 60))
    ordered = two_normals(y, labels=labels, ordered=True).fit(seed=5, sampler="nuts")["mu"]
    for seed in range(3):
        fit = two_normals(y, labels=labels, ordered=False).fit(seed=seed)
        assert fit.diagnostics.max_rhat < 1.05
        assert_moments(fit["mu"], ordered.mean(), ordered.sd(), *errors(ordered))


def test_zero_inflation_by_a_mixture_and_by_labels():
    random = np.random.default_rng(1)
    y = random.poisson(2, 80) * (random.random(80) < 0.6)
    rate, present = np.meshgrid(np.linspace(0.01, 6, 80), np.linspace(0.001, 0.999, 80))
    rows = present[..., None] * stats.poisson.pmf(y, rate[..., None]) + (1 - present[..., None]) * (y == 0)
    logs = (np.log(rows).sum(-1) - rate).ravel()
    for labels in (False, True):
        m = cj.Model()
        mean, share = m.param("rate", cj.Exponential(rate=1)), m.param("present", cj.Beta(1, 1))
        if labels:
            m.observe("y", cj.Poisson(mean * m.param("z", cj.Bernoulli(share), shape=80)), y)
        else:
            m.observe("y", cj.Mixture([1 - share, share], [cj.PointMass(0), cj.Poisson(mean)]), y)
        fit = m.fit(seed=1)
        assert_healthy(fit)
        assert_weighted(fit["rate"], rate.ravel(), logs)
        assert_weighted(fit["present"], present.ravel(), logs)
    assert (fit["z"].draws[..., y > 0] == 1).all()
