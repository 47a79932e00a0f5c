"""Every named sampler against exact answers, and Metropolis-Hastings with the user's proposal."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from support.checks import assert_healthy, assert_moments

SAMPLERS = ["nuts", "hmc", "metropolis", "gibbs"]
Y = np.array([1.2, 0.4, 2.9, 2.1, 1.7])


def mean_and_precision():
    m = cj.Model()
    tau = m.param("tau", cj.Gamma(3, rate=2))
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, precision=2 * tau)), precision=tau), Y)
    return m


def assert_mean_and_precision(fit):
    rate = 2 + 5 * Y.var() / 2 + 2 * 5 * Y.mean() ** 2 / (2 * 7)
    assert fit.plan.sampled == ["tau", "mu"]
    assert_moments(fit["tau"], 5.5 / rate, 5.5**0.5 / rate)
    assert_moments(fit["mu"], Y.sum() / 7, stats.t(11, scale=(rate / (5.5 * 7)) ** 0.5).std())


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_normal_with_unknown_mean_and_precision(sampler):
    fit = mean_and_precision().fit(sampler=sampler, seed=1, draws=4000)
    assert_healthy(fit)
    assert fit.posterior.sample.method == sampler
    assert_mean_and_precision(fit)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_beta_gamma_and_dirichlet(sampler):
    m = cj.Model()
    m.observe("heads", cj.Binomial(10, m.param("p", cj.Beta(2, 3))), [7, 4])
    m.observe("calls", cj.Poisson(m.param("rate", cj.Gamma(2, rate=1))), [3, 0, 5])
    m.observe("faces", cj.Categorical(m.param("w", cj.Dirichlet([1, 1, 2]))), [0, 0, 2, 1, 0])
    fit, shares = m.fit(sampler=sampler, seed=1, draws=4000), stats.dirichlet([4, 2, 3])
    assert_moments(fit["p"], 13 / 25, stats.beta(13, 12).std())
    assert_moments(fit["rate"], 2.5, 10**0.5 / 4)
    assert_moments(fit["w"], shares.mean(), shares.var() ** 0.5)


def test_an_asymmetric_proposal_as_a_draw_and_its_density():
    def draw(now, generator):
        return {"tau": now["tau"] * generator.lognormal(0.2, 0.6), "mu": generator.normal(now["mu"], 0.6)}

    def log_density(new, old):
        return -np.log(new["tau"]) - (np.log(new["tau"] / old["tau"]) - 0.2) ** 2 / 0.72

    fit = mean_and_precision().fit(sampler="metropolis", proposal=(draw, log_density), seed=1, draws=4000)
    assert_mean_and_precision(fit)
    assert "accepted" in repr(fit)


def test_a_proposal_as_distributions_may_leave_the_support():
    def proposal(now):
        return {"tau": cj.Normal(now["tau"], 0.2 + now["tau"] / 2), "mu": cj.Normal(1, 0.6)}

    assert_mean_and_precision(
        mean_and_precision().fit(sampler="metropolis", proposal=proposal, seed=1, warmup=50, draws=400)
    )


def test_a_proposal_moves_whole_numbers_and_respects_limits():
    m = cj.Model()
    k = m.param("k", cj.DiscreteUniform(0, 2))
    m.observe("y", cj.Normal(cj.take(np.array([0.0, 1, 3]), k), 1), [1.0])
    m.param("x", cj.Uniform(0, k + 1))

    def draw(now, generator):
        return {"k": now["k"] + generator.choice([-1, 0, 0.5, -0.5, 1]), "x": generator.normal(now["x"])}

    fit = m.fit(sampler="metropolis", proposal=(draw, None), seed=1, draws=4000)
    weights = stats.norm.pdf([0, 1, 3], 1)
    mean = np.average([0, 1, 2], weights=weights)
    assert set(fit["k"].draws.ravel()) == {0, 1, 2}
    assert_moments(fit["k"], mean)
    assert_moments(fit["x"], (mean + 1) / 2)


@pytest.mark.parametrize(
    ("proposal", "message"),
    [
        (0.5, "proposal must be"),
        (lambda now: now, "proposal must be"),
        (lambda now: {"mu": cj.Normal(0, 1)}, "dict with tau, mu"),
        ((lambda now, _: {"mu": [1, 2], "tau": 1}, None), r"mu the shape \(2,\)"),
        ((lambda now, _: {"mu": 1, "tau": 1}, lambda new, old: -np.inf), "move that it made"),
    ],
)
def test_bad_proposals(proposal, message):
    with pytest.raises(cj.ConjugoError, match=message):
        mean_and_precision().fit(sampler="metropolis", proposal=proposal, seed=1)


def test_a_proposal_needs_its_sampler():
    with pytest.raises(cj.ConjugoError, match='sampler="metropolis"'):
        mean_and_precision().fit(proposal=lambda now: now)
