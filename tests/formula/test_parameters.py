"""Formulas for a family's other parameters, and for several responses, against SciPy and closed forms."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import conjugo as cj
from conjugo import ir
from conjugo.model.structure import total

random, ROWS = np.random.default_rng(0), 80
x, z, t, u = (
    random.normal(size=ROWS),
    random.uniform(1, 3, ROWS),
    random.gamma(2, 1, ROWS),
    random.random(ROWS),
)
k, a = random.integers(0, 4, ROWS), np.resize(list("pq"), ROWS)
DATA = pd.DataFrame({"x": x, "z": z, "t": t, "u": u, "k": k, "a": a, "n": 5, "g": np.arange(ROWS) % 5})
eta, other = 0.2 - 0.4 * x, -0.3 + 0.5 * z
mean, p, positive = np.exp(eta), expit(eta), np.exp(other)
negative_binomial = stats.nbinom(positive, positive / (positive + mean))


def log_likelihood(model, point):
    return ir.evaluate([total(model.structure.observations)], point)[0]


def inflated(law):
    return np.log(expit(other) * (k == 0) + expit(-other) * law.pmf(k))


@pytest.mark.parametrize(
    ("left", "family", "name", "expected"),
    [
        ("t", "normal", "sigma", stats.norm(eta, positive).logpdf(t)),
        ("t", "student", "nu", stats.t(1 + positive, eta, 1.3).logpdf(t)),
        ("t", "lognormal", "sigma", stats.lognorm(positive, scale=mean).logpdf(t)),
        ("t", "gamma", "shape", stats.gamma(positive, scale=mean / positive).logpdf(t)),
        ("t | cens(1)", "weibull", "shape", stats.weibull_min(positive, scale=mean).logsf(t)),
        ("u", "beta", "phi", stats.beta(positive * p, positive * (1 - p)).logpdf(u)),
        (
            "k/n",
            "beta_binomial",
            "concentration",
            stats.betabinom(5, positive * p, positive * (1 - p)).logpmf(k),
        ),
        ("k", "negbinomial", "shape", negative_binomial.logpmf(k)),
        ("k", "negative_binomial", "dispersion", negative_binomial.logpmf(k)),
        ("k", "zero_inflated_poisson", "zi", inflated(stats.poisson(mean))),
        ("k/n", "zero_inflated_binomial", "zi", inflated(stats.binom(5, p))),
    ],
)
def test_the_likelihood_is_scipys(left, family, name, expected):
    point = {"Intercept": 0.2, "x": -0.4, "sigma": 1.3, f"{name}_Intercept": -0.3, f"{name}_z": 0.5}
    for formula in (f"{left} ~ x; {name} ~ z", [f"{left} ~ x", f"{name} ~ z;"]):
        assert log_likelihood(cj.regress(formula, DATA, family), point) == pytest.approx(
            expected.sum(), 1e-10
        )


def test_an_sd_for_each_level_is_that_of_its_rows():
    found = cj.regress("t ~ a; sigma ~ 0 + a", DATA).mle()
    for level, sd in DATA.groupby("a").t.std(ddof=0).items():
        assert found[f"sigma_a[{level}]"] == pytest.approx(np.log(sd), abs=1e-6)
        assert found.se[f"sigma_a[{level}]"] == pytest.approx(ROWS**-0.5, 1e-4)


def test_default_priors_move_with_the_units_and_the_offset():
    formula = "t ~ x; sigma ~ z + offset(o)"
    one = cj.regress(formula, DATA.assign(o=0.0)).structure
    other = cj.regress(formula, DATA.assign(t=1000 * t, z=z + 2000, o=7.0)).structure
    point = {"Intercept": 2.0, "x": 0.1, "sigma_Intercept": -0.3, "sigma_z": 0.5}
    moved = point | {"Intercept": 2000.0, "x": 100.0, "sigma_Intercept": -0.3 + np.log(1000) - 1000 - 7}
    expected = ir.evaluate([one.log_joint], point)[0] - (ROWS + 2) * np.log(1000)
    assert ir.evaluate([other.log_joint], moved)[0] == pytest.approx(expected, 1e-9)


def test_the_most_specific_prior_wins():
    priors = {"coefficients": "Normal(0, 1)", "sigma_coefficients": "Normal(0, 2)", "sigma_a": "Normal(0, 3)"}
    priors |= {"sd": "HalfNormal(4)", "sigma_sd": "HalfNormal(5)", "sigma_Intercept": "Normal(0, 6)"}
    model = cj.regress("t ~ x + (1 | g); sigma ~ z + a + (1 | g)", DATA, priors=priors)
    names = ["x", "sigma_z", "sigma_a[q]", "sd(Intercept|g)", "sd(sigma_Intercept|g)", "sigma_Intercept"]
    assert [model.encoder.priors[name][-2] for name in names] == list("123456")
    model = cj.regress("k ~ x", DATA, "negbinomial", {"shape": "Exponential(rate=2)"})
    assert model.structure.parameters["dispersion"].distribution == cj.Exponential(rate=2)


def test_a_column_does_not_take_the_name_of_another_parameters_coefficient():
    model = cj.regress("t ~ sigma_z; sigma ~ z", DATA.assign(sigma_z=x))
    assert model.encoder.order == ["Intercept", "`sigma_z`", "sigma_Intercept", "sigma_z"]


def test_several_responses_are_the_separate_models_together():
    both = cj.regress("t ~ x; sigma ~ z; k ~ a", DATA, ["normal", "poisson"]).map()
    first, second = cj.regress("t ~ x; sigma ~ z", DATA).map(), cj.regress("k ~ a", DATA, "poisson").map()
    expected = {"t_x": first["x"], "sigma_t_z": first["sigma_z"], "k_a[q]": second["a[q]"]}
    assert {name: both[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    order = cj.regress("mvbind(t, u) ~ x", DATA).encoder.order
    assert order == ["t_Intercept", "t_x", "sigma_t", "u_Intercept", "u_x", "sigma_u", "rescor(t,u)"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("t ~ x; sigm ~ z", {}, "Did you mean 'sigma'"),
        ("k ~ x; zi ~ z", {"family": "poisson"}, "zero_inflated_poisson"),
        ("t ~ x; sigma ~ z; sigma ~ x", {}, "two formulas"),
        ("k ~ x; shape + dispersion ~ z", {"family": "negbin"}, "two formulas"),
        ("t ~ x; t ~ z", {}, "two formulas"),
        ("t ~ x sigma ~ z", {}, "an operator"),
        ("t ~ x + sigma ~ z", {}, "a ; between"),
        ("t | se(z) ~ x; sigma ~ x", {}, "se() stands in"),
        ("t ~ x; sigma ~ t", {}, "both sides"),
        ("t ~ x; sigma ~ n", {}, "sigma_n is constant"),
        ("t ~ x; sigma ~ z", {"priors": {"sigma": "HalfNormal(1)"}}, "sigma_Intercept, which is on the log"),
        ("t ~ x; k ~ x", {"family": ["normal"] * 3}, "one for each response"),
        ([], {}, "The formula comes first"),
    ],
)
def test_the_message_names_the_cause(formula, options, message):
    with pytest.raises(cj.ConjugoError, match=re.escape(message)):
        cj.regress(formula, DATA, **options)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        *(("t ~ x", name) for name in ("wiener", "gen_extreme_value", "inverse.gaussian", "quasipoisson")),
        *(("t ~ x", name) for name in ("discrete_weibul", "nbinom1", "mixture(gaussian, gaussian)")),
        *((f"t ~ {term}", "normal") for term in ("unstr(x, g)", "sar(M)", "(1 | gr(g, by=a))")),
        ("t ~ (mmc(x, z) | mm(g, k))", "normal"),
        ("t | subset(k) ~ x", "normal"),
        ("t ~ x; ndt ~ z", "normal"),
    ],
)
def test_what_other_packages_have_is_not_taken_for_a_slip(formula, family):
    with pytest.raises(cj.ConjugoError, match="is not supported") as refusal:
        cj.regress(formula, DATA, family)
    assert "Did you mean" not in str(refusal.value)
