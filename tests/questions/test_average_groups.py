"""Predictions for the typical and the average group, against closed forms and adaptive quadrature."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special

import conjugo as cj


def normal_average(function, mean, sd):
    return integrate.quad_vec(lambda z: function(mean + sd * z) * np.exp(-z * z / 2), -12, 12)[0] / np.sqrt(
        2 * np.pi
    )


def test_crossed_effects_are_set_to_zero_or_integrated_out(fitted):
    fit, new = fitted("ill ~ x + (1 | clinic) + (1 | n)", "bernoulli"), {"x": [1.0, 3.0, 1.0]}
    centre = fit["Intercept"].draws[..., None] + fit["x"].draws[..., None] * new["x"]
    sd = np.hypot(fit["sd(Intercept|clinic)"].draws, fit["sd(Intercept|n)"].draws)[..., None]
    assert_allclose(fit.predict(new, groups="typical").expected("ill").draws, special.expit(centre))
    average, chances = (
        fit.predict(new | {"clinic": [None, 3, 99]}, groups="average"),
        normal_average(special.expit, centre, sd),
    )
    assert_allclose(average.expected("ill").draws, chances, atol=1e-3)
    assert_allclose(average.probabilities("ill")[1], chances.mean((0, 1)), atol=2e-5)
    assert_allclose(average.expected("ill").interval()[0], np.quantile(chances, 0.025, (0, 1)), atol=1e-4)
    assert_allclose(fit.means(at={"x": 3}, groups="average").draws, chances[..., 1], atol=1e-3)
    assert not average.unseen


def test_correlated_slopes_under_a_log_link(fitted, table):
    fit, x = fitted("count ~ share + (share | clinic)", "poisson"), table.share.values
    a, b, r = (
        fit[name].draws[..., None]
        for name in ("sd(Intercept|clinic)", "sd(share|clinic)", "cor(Intercept,share|clinic)")
    )
    centre = fit["Intercept"].draws[..., None] + fit["share"].draws[..., None] * x
    means = np.exp(centre + (a**2 + 2 * r * a * b * x + (b * x) ** 2) / 2)
    assert_allclose(fit.predict(groups="average").expected("count").draws, means, rtol=1e-4)
    assert_allclose(fit.predict(groups="typical").expected("count").draws, np.exp(centre))


def test_each_row_of_the_average_group_has_a_group_of_its_own(fitted):
    fit = fitted("y ~ 1 + (1 | clinic)")
    draws = fit.predict(100, seed=1, groups="average")["y"].draws
    scores = (draws - fit["Intercept"].draws[..., None]) / np.hypot(
        fit["sigma"].draws, fit["sd(Intercept|clinic)"].draws
    )[..., None]
    # Four standard errors each: a false alarm once in 8,000 runs.
    assert abs(scores.var() - 1) < 4 * np.sqrt(2 / scores.size)
    assert abs(100 * scores.mean(-1).var() - 1) < 4 * np.sqrt(2 / 200)


def test_ordinal_chances_and_survival_are_averaged(fitted):
    fit = fitted("grade ~ x + (1 | clinic)", "ordinal")
    centre, sd = 2 * fit["x"].draws - fit["cutpoints"].draws[..., 1], fit["sd(Intercept|clinic)"].draws
    top = fit.predict({"x": [2]}, groups="average").probability("grade", 3)
    assert_allclose(top.draws[..., 0], normal_average(special.expit, centre, sd), atol=1e-3)
    fit = fitted("t ~ 1 + (1 | clinic)", "lognormal")
    spread = np.hypot(fit["sigma"].draws, fit["sd(Intercept|clinic)"].draws)
    found = fit.predict(1, groups="average").survival("t", [1, 2])[0, 2]
    assert_allclose(found.draws, special.ndtr((fit["Intercept"].draws - np.log(2)) / spread), atol=1e-3)


def test_nested_and_non_centred_groups_written_by_hand(table):
    m = cj.Model()
    arm, clinic = m.group("arm", table.arm), m.group("clinic", table.clinic)
    m.dimension("area", ["n", "s"])
    level, tau = m.param("level", cj.Normal(0, 1), dims="arm"), m.param("tau", cj.HalfNormal(0.5))
    size, b = m.data("size", np.arange(8.0), dims="clinic"), m.param("b", cj.Normal(0, 0.1))
    region = m.group("region", list("nnnsssnn"), dimension="area")
    z = m.param("z", cj.Normal(0, 1), dims="area")
    alpha = m.param("alpha", cj.Normal(tau * z[region] + b * size, 0.3), dims="clinic")
    m.observe("count", cj.Poisson(log_rate=level[arm] + alpha[clinic]), table["count"])
    fit, new = m.fit(100, 2, seed=1, repair=False), {"arm": ["b"], "size": [2.5]}
    centre = fit["level"]["b"].draws + 2.5 * fit["b"].draws
    assert_allclose(fit.predict(new, groups="typical").expected("count")[0].draws, np.exp(centre))
    average = fit.predict(new, groups="average")
    assert_allclose(
        average.expected("count")[0].draws, np.exp(centre + (fit["tau"].draws ** 2 + 0.09) / 2), rtol=1e-5
    )
    assert average["count"].draws.shape == (2, 100, 1) and "Each arm keeps" in " ".join(average.notes)
    assert_allclose(
        fit.effect("size", scale="ratio", groups="average").draws, np.exp(fit["b"].draws), rtol=1e-5
    )


def test_two_predictors_that_share_their_effects(table):
    m = cj.Model()
    clinic, n = m.group("clinic", table.clinic), m.group("n", table.n)
    mu = m.param("mu", cj.Normal(0, 1))
    u, v = m.param("u", cj.Normal(mu, 0.5), dims=("clinic", 2)), m.param("v", cj.Normal(mu, 0.3), dims="n")
    rate = cj.exp(u[clinic, 0] + v[n]) * cj.exp(u[clinic, 1] - u[clinic, 0] / 2)
    m.observe("count", cj.Poisson(rate), table["count"])
    fit = m.fit(50, 2, seed=1, repair=False)
    mean = np.exp(2.5 * fit["mu"].draws + (0.25**2 + 0.5**2 + 0.3**2) / 2)
    assert_allclose(fit.predict(1, groups="average").expected("count")[0].draws, mean, rtol=1e-5)


def test_effects_that_are_not_normal(table):
    def fit(chance):
        m = cj.Model()
        clinic = m.group("clinic", table.clinic)
        p = m.param("p", cj.Beta(m.param("a", cj.Gamma(2, rate=1)), 2), dims="clinic")
        m.observe("ill", cj.Bernoulli(chance(p[clinic])), table.ill)
        return m.fit(50, 2, seed=1, repair=False)

    linear = fit(lambda p: p)
    a = linear["a"].draws
    assert_allclose(linear.predict(1, groups="average").expected("ill")[0].draws, a / (a + 2))
    with pytest.raises(cj.ConjugoError, match="p is not normal"):
        fit(cj.sqrt).predict(1, groups="average").expected("ill")


def test_fixed_effects_have_no_average_group(table):
    m = cj.Model()
    arm = m.group("arm", table.arm)
    m.observe("y", cj.Normal(m.param("level", cj.Normal(0, 10), dims="arm")[arm], 1), table.y)
    with pytest.raises(cj.ConjugoError, match="no average one"):
        m.fit(seed=1).predict({"arm": ["a"]}, groups="average")


def test_a_group_effect_on_sigma_is_averaged_too(fitted):
    fit = fitted("t ~ x + (1 | clinic); sigma ~ 1 + (1 | n)", "lognormal")
    sd, spread = fit["sd(Intercept|clinic)"].draws, fit["sd(sigma_Intercept|n)"].draws
    gap = fit["Intercept"].draws + 2 * fit["x"].draws - np.log(3)
    lasting = normal_average(
        lambda s: special.ndtr(gap / np.hypot(sd, np.exp(s))), fit["sigma_Intercept"].draws, spread
    )
    assert_allclose(fit.means(at={"x": 2}, time=3, groups="average").draws, lasting, atol=1e-3)


def test_related_groups_have_a_typical_member_and_no_average_one(table):
    kinship = pd.DataFrame(0.5 + 0.5 * np.eye(8), range(8), range(8))
    fit = cj.regress("y ~ (1 | gr(clinic, cov=A))", table, objects={"A": kinship}).fit(
        100, 2, seed=1, repair=False
    )
    assert_allclose(fit.predict(1, groups="typical").expected("y")[0].draws, fit["Intercept"].draws)
    with pytest.raises(cj.ConjugoError, match="no average one"):
        fit.predict(1, groups="average")


def test_the_posterior_of_an_estimate_has_groups_too(table):
    fit = cj.regress("y ~ x + (1 | clinic)", table).empirical_bayes().posterior
    assert_allclose(fit.means(at={"x": 0}, groups="average").draws, fit["Intercept"].draws)
