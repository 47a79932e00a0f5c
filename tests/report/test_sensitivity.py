"""Weighting against conjugate closed forms, to within five of the standard errors that it states."""

import math

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo.report.sensitivity import POWER, _top_priors, sensitivities


def by_prior(fit):
    return {one.prior: one for one in sensitivities(fit.posterior, list(fit))}


def assert_matches(found, posterior_at):
    low, middle, high = map(posterior_at, (1 / POWER, 1, POWER))
    doublings = math.log2(POWER**2)
    assert found.error < 0.02
    assert found.shifts[0] == pytest.approx(
        (high.mean() - low.mean()) / middle.std() / doublings, abs=5 * found.error
    )
    assert found.stretches[0] == pytest.approx(
        math.log(high.std() / low.std()) / doublings, abs=5 * found.error
    )


@pytest.mark.parametrize(("sd", "matters"), [(0.6, True), (1.0, True), (30.0, False)])
def test_a_normal_prior(sd, matters):
    y = np.array([1.0, 2.0, 1.5, 2.5])
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, sd)), 1), y)

    def posterior_at(power):
        precision = power / sd**2 + len(y)
        return stats.norm(y.sum() / precision, precision**-0.5)

    found = by_prior(m.fit(seed=1))["mu"]
    assert_matches(found, posterior_at)
    assert found.matters == matters


def test_a_beta_prior():
    m = cj.Model()
    m.observe("k", cj.Binomial(20, m.param("p", cj.Beta(3, 6))), 14)
    assert_matches(by_prior(m.fit(seed=1))["p"], lambda power: stats.beta(2 * power + 15, 5 * power + 7))


def test_only_top_level_priors_are_scaled_and_those_that_cannot_be_say_why():
    m = cj.Model()
    theta = m.param("theta", cj.Normal(m.param("mu", cj.Flat()), 1), shape=3)
    m.observe("y", cj.Normal(theta, 1), [1, 2, 3])
    m.observe("k", cj.Binomial(5, m.param("p", cj.Beta(4, 4), shape=500)), np.arange(500) % 6)
    found = by_prior(m.fit(seed=1))
    assert list(found) == ["mu", "p"] and not any(one.matters for one in found.values())
    assert found["mu"].excuse.startswith("flat") and "too few draws" in found["p"].excuse


def test_non_centred_effects_are_judged_through_their_hyperpriors():
    m = cj.Model()
    tau, z = m.param("tau", cj.HalfNormal(5)), m.param("z", cj.Normal(0, 1), shape=4)
    m.observe("y", cj.Normal(tau * z + m.param("b", cj.Normal(0, 1), shape=4), 1), [1, -2, 3, 0])
    assert [one.name for one in _top_priors(m.structure)] == ["tau", "b"]
