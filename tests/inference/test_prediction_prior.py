"""Prior draws against closed forms, within 5 standard errors (false alarms: 6e-7 each)."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo.inference.simulation import simulate, with_responses
from support.checks import assert_moments


def chain():
    m = cj.Model()
    g = m.group("g", ["a", "b", "a"])
    y = m.data("y", [1, np.nan, 3])
    z = m.data("z", [4, 5, 9])
    theta = m.param("theta", cj.Normal(m.param("mu", cj.Normal(z.mean(), 2)), 1), dims="g")
    m.observe("z", cj.Normal(theta[g], 1), z)
    m.observe("y", cj.Normal(2 * z, 1), y)
    m.derive("residual", z - theta[g])
    return m


def test_draws_run_from_priors_through_responses():
    prior = chain().prior_predictive(4000, seed=1)
    assert list(prior) == ["mu", "theta", "residual", "z", "y"]
    assert prior["y"].draws.shape == (1, 4000, 3)
    assert_moments(prior["theta"]["b"], 6, np.sqrt(5))
    assert_moments(prior["z"], 6, np.sqrt(6))
    assert_moments(prior["y"], 12, 5)
    assert_moments(prior["residual"], 0, 1)
    assert np.array_equal(prior.expected("y").draws, 2 * prior["z"].draws)
    assert np.array_equal(prior["y"].draws, chain().prior_predictive(4000, seed=1)["y"].draws)


def test_simulated_responses_keep_the_priors_and_the_missing_rows():
    structure = chain().structure
    one = {name: draws[0] for name, draws in simulate(structure, 1, np.random.default_rng(1)).items()}
    replaced = with_responses(structure, one)
    mu, theta, z, y = (one[name] for name in ("mu", "theta", "z", "y"))
    errors = [*(theta - mu), *(z - theta[[0, 1, 0]]), *(y - 2 * z)[[0, 2]]]
    expected = stats.norm(6, 2).logpdf(mu) + stats.norm.logpdf(errors).sum()
    assert cj.ir.evaluate([replaced.log_joint], one)[0] == pytest.approx(expected, rel=1e-12)


def test_like_ordered_elements_are_order_statistics():
    m = cj.Model()
    m.param("u", cj.Uniform(np.zeros(12), 1), ordered=True)
    law = stats.beta(np.arange(1, 13), np.arange(12, 0, -1))
    assert_moments(m.prior_predictive(4000, seed=1)["u"], law.mean(), law.std())


def test_unlike_ordered_elements_are_conditioned_with_their_parents():
    m = cj.Model()
    gap = m.param("gap", cj.Normal(0, 1))
    m.derive("step", m.param("cuts", cj.Normal(gap * np.array([0, 1]), 1), ordered=True) @ np.array([-1, 1]))
    prior = m.prior_predictive(4000, seed=1)
    half = stats.halfnorm(scale=np.sqrt(3))
    assert_moments(prior["step"], half.mean(), half.std())
    assert_moments(prior["gap"], half.mean() / 3)


def autoregression(m):
    y = m.data("y", [1, 2, 3])
    m.observe("next", cj.Normal(m.param("rho", cj.Normal(0, 1)) * y[:-1], 1), y[1:])


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda m: m.param("a", cj.Flat()), "a has the improper prior"),
        (lambda m: m.add_logp("pull", -(m.param("a", cj.Normal(0, 1)) ** 2)), "pull was added"),
        (lambda m: m.param("a", cj.Normal([50, 0], 1), ordered=True), "increasing vector in only 0"),
        (autoregression, "reads the observed values"),
    ],
)
def test_models_with_no_draws_are_refused(declare, message):
    m = cj.Model()
    declare(m)
    with pytest.raises(cj.ConjugoError, match=message):
        m.prior_predictive(seed=1)
