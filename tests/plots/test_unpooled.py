import numpy as np
import pytest
from scipy.special import logit

import conjugo as cj
from conjugo.plots.unpooled import unpooled
from support.pictured import sleep, sleep_data


def test_correlated_effects_are_each_subjects_own_regression():
    fit = sleep()
    lines = np.array([np.polyfit(rows.Days, rows.Reaction, 1) for _, rows in sleep_data().groupby("Subject")])
    for name, expected in (("Days", lines[:, 0]), ("Intercept", lines[:, 1])):
        found = unpooled(fit.posterior, f"{name}|Subject")
        np.testing.assert_allclose(found.estimates + fit[name].mean(), expected, rtol=1e-8)
        np.testing.assert_allclose(found.pooled, fit[f"{name}|Subject"].mean())
        assert found.sizes.tolist() == [10] * 18


def test_a_non_centred_effect_gives_group_means_and_a_group_with_no_rows_none():
    m = cj.Model()
    g = m.group("g", list("aabbbcd"))
    effect = m.derive("effect", m.param("mu", cj.Normal(0, 5)) + 2 * m.param("z", cj.Normal(0, 1), dims="g"))
    m.observe("y", cj.Normal(effect[g], 1), [1, 2, 5, 6, 10, -3, np.nan])
    fit = m.fit(seed=1)
    np.testing.assert_allclose(unpooled(fit.posterior, "effect").estimates, [1.5, 7, -3, np.nan])
    assert "1 of 4 groups have no estimate" in fit.plot("shrinkage").get_supxlabel()


@pytest.mark.parametrize("scale", ["p", "logit"])
def test_rates_of_zero_and_one_reach_the_edge_or_infinity(scale):
    events, trials = np.array([0, 3, 20, 1, 700]), np.array([10, 12, 20, 400, 1000])
    m = cj.Model()
    rate = m.param("rate", cj.Beta(2, 3) if scale == "p" else cj.Normal(0, 2), shape=5)
    m.observe("events", cj.Binomial(trials, **{scale: rate}), events)
    fit = m.fit(seed=1)
    found = unpooled(fit.posterior, "rate")
    np.testing.assert_allclose(
        found.estimates, events / trials if scale == "p" else logit(events / trials), atol=1e-7
    )
    assert found.sizes.tolist() == trials.tolist()
    assert fit.plot("shrinkage", "rate").axes[0].get_xlabel() == "trials in the group"


def test_a_series_has_no_unpooled_estimates():
    m = cj.Model()
    m.observe("y", cj.Normal(cj.cumsum(m.param("steps", cj.Normal(0, 1), shape=4)), 1), [1, 2, 2, 4])
    with pytest.raises(cj.ConjugoError, match="more than one of its elements"):
        m.fit(seed=1).plot("shrinkage", "steps")
