"""Posteriors with spikes, steps or forced values, against enumeration and quadrature.

Each estimate is allowed 5 standard errors, so the file raises a false alarm about once in 10,000 runs.
"""

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from support.checks import assert_healthy, assert_moments, assert_same_posterior

COUNTS = np.array([2, 1, 3, 2, 1])
HALF = [0.5, 0.5]


def assert_mean(fit, name, expected):
    assert_healthy(fit)
    error = fit[name].sd() / np.sqrt(min(fit.diagnostics.min_ess, 4000))
    assert (abs(fit[name].mean() - expected) <= 5 * error + 1e-9).all()


@pytest.mark.parametrize("sampler", ["gibbs", "nuts", "metropolis"])
def test_a_node_that_its_parents_force_does_not_pin_them(sampler):
    m = cj.Model()
    first, second = m.param("first", cj.Bernoulli(0.01)), m.param("second", cj.Bernoulli(0.05), shape=3)
    either = m.param("either", cj.Bernoulli(cj.maximum(first, second)))
    shown = m.param("shown", cj.Bernoulli(either))
    m.observe("test", cj.Bernoulli(cj.where(shown, 0.98, 0.05)), [1, 0, 1])
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 1)), 1), 0.5)
    on, off = np.array([0.98, 0.02, 0.98]), np.array([0.05, 0.95, 0.05])
    healthy = 0.05 * on + 0.95 * off
    chance = 0.01 * on.prod() / (0.01 * on.prod() + 0.99 * healthy.prod())
    fit = m.fit(sampler=sampler, seed=1)
    assert_mean(fit, "first", chance)
    assert_mean(fit, "shown", chance + (1 - chance) * 0.05 * on / healthy)


def test_counts_move_while_the_indicator_that_they_force_is_summed_out():
    m = cj.Model()
    size = m.param("size", cj.Poisson(4))
    large = m.param("large", cj.Bernoulli(size > 5))
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(large, 1)), 1), 1.5)
    sizes = np.arange(60)
    weights = stats.poisson.pmf(sizes, 4) * stats.norm.pdf(1.5, sizes > 5, 2**0.5)
    assert_mean(m.fit(sampler="gibbs", seed=1), "size", weights @ sizes / weights.sum())


def spike_and_slab(kind):
    m = cj.Model()
    if kind == "switched":
        prior = cj.Normal(0, cj.where(m.param("z", cj.Bernoulli(0.5)), 2, 1e-4))
    else:
        prior = cj.Mixture(
            HALF, [cj.PointMass(0) if kind == "point" else cj.Normal(0, 1e-4), cj.Normal(0, 2)]
        )
    m.observe("y", cj.Poisson(log_rate=m.param("b", prior)), COUNTS)
    return m


@pytest.mark.parametrize(
    ("kind", "sampler"), [("point", "auto"), ("point", "gibbs"), ("narrow", "auto"), ("switched", "auto")]
)
def test_spike_and_slab(kind, sampler):
    grid, step = np.linspace(-8, 8, 2001, retstep=True)
    slab = step * stats.norm.pdf(grid, 0, 2) * stats.poisson.pmf(COUNTS[:, None], np.exp(grid)).prod(0)
    total = slab.sum() + stats.poisson.pmf(COUNTS, 1).prod()
    fit = spike_and_slab(kind).fit(sampler=sampler, seed=1)
    assert_mean(fit, "b", slab @ grid / total)
    if sampler == "auto":
        assert fit.evidence().log == pytest.approx(np.log(total / 2), abs=1e-4)


def test_a_point_mass_is_refused_where_it_cannot_be_moved():
    with pytest.raises(cj.ConjugoError):
        spike_and_slab("point").map()


def test_a_point_mass_runs_under_a_named_sampler_and_has_a_leave_one_out_score():
    model = spike_and_slab("point")
    fit = model.fit(seed=1)
    assert_same_posterior(model.fit(seed=2, sampler="nuts"), fit)
    assert np.isfinite(fit.loo().elpd)


def test_many_narrow_spikes():
    y, m = np.array([0.1, 2, -1.5, 3, 0.4]), cj.Model()
    b = m.param("b", cj.Mixture(HALF, [cj.Normal(0, 1e-4), cj.Normal(0, 2)]), shape=5)
    m.observe("y", cj.Normal(b, m.param("sd", cj.PointMass(1))), y)  # a known sd would make it conjugate
    included = special.expit(stats.norm.logpdf(y, 0, 5**0.5) - stats.norm.logpdf(y))
    assert_mean(m.fit(seed=1), "b", included * 0.8 * y)


def test_a_prior_with_a_gap():
    m = cj.Model()
    p = m.param("p", cj.Mixture(HALF, [cj.Uniform(0, 0.2), cj.Uniform(0.6, 1)]))
    m.add_logp("one success", cj.log(p))  # which, as a response, would be conjugate
    assert_mean(m.fit(seed=1), "p", (0.2**2 / 3 + (1 - 0.6**3) / 1.2) / (0.1 + 0.8))


def test_a_parameter_fixed_by_its_prior():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 1)), m.param("sd", cj.PointMass(1.5))), 0.5)
    assert_mean(m.fit(seed=1), "mu", 0.5 / 3.25)


@pytest.mark.parametrize("origin", [0, 1.7e12])
@pytest.mark.parametrize("before", [lambda t, k: t < k, lambda t, k: k / 7 - t / 7 >= 0])
def test_a_continuous_change_point(before, origin):
    steps = np.arange(40)
    y, m = np.random.default_rng(3).poisson(np.where(steps < 15, 3, 1.5)), cj.Model()
    change = m.param("change", cj.Normal(origin + 2e4, 2e4))
    early, late = (m.param(name, cj.Gamma(1, rate=1)) for name in ("early", "late"))
    m.observe("y", cj.Poisson(cj.where(before(origin + 1e3 * steps, change), early, late)), y)

    def evidence(part):
        total = 1 + part.sum()
        return np.exp(
            special.gammaln(total) - total * np.log(1 + len(part)) - special.gammaln(part + 1).sum()
        )

    edges = (np.r_[-np.inf, steps, np.inf] - 20) / 20
    likelihoods = np.array([evidence(y[:at]) * evidence(y[at:]) for at in range(41)])
    total = likelihoods @ np.diff(stats.norm.cdf(edges))
    fit = m.fit(seed=1)
    assert fit.evidence().log == pytest.approx(np.log(total), abs=1e-6)
    assert_mean(fit, "change", origin + 2e4 - 2e4 * likelihoods @ np.diff(stats.norm.pdf(edges)) / total)


@pytest.mark.parametrize("sampler", ["gibbs", "nuts"])
def test_indicators_with_a_known_total(sampler):
    chances, m = np.array([0.9, 0.1, 0.3]), cj.Model()
    m.observe("one", cj.Bernoulli(m.param("z", cj.Bernoulli(chances)).sum() == 1), 1)
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 1)), 1), 0)
    odds = chances / (1 - chances)
    assert_mean(m.fit(sampler=sampler, seed=1), "z", odds / odds.sum())


def test_counts_with_a_known_total():
    rates, m = np.array([1, 2, 6]), cj.Model()
    m.observe("total", cj.PointMass(m.param("counts", cj.Poisson(rates)).sum()), 12)
    assert_mean(m.fit(seed=1), "counts", 12 * rates / 9)


def test_a_threshold_may_pass_through_any_affine_operation():
    x, m = np.arange(12.0), cj.Model()
    tau, y = m.param("tau", cj.Uniform(0, 12)), np.where(x < 5, 0.3, 1.4)
    m.observe("y", cj.Normal(cj.where(x < cj.where(x % 2 == 0, tau, 0.5 * tau + 3), 0, 2), 1), y)
    fit, grid = m.fit(seed=1), np.arange(0.0005, 12, 0.001)[:, None]
    weights = np.exp(-0.5 * ((y - 2 * (x >= np.where(x % 2 == 0, grid, 0.5 * grid + 3))) ** 2).sum(1))
    assert "stretches" in fit.plan.explain("tau")
    assert_moments(fit["tau"], np.average(grid[:, 0], weights=weights))
