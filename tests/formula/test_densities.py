"""Likelihoods against SciPy, and default priors under changes of units, at fixed points."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, ndtr

import conjugo as cj
from conjugo import ir
from conjugo.model.structure import total

random = np.random.default_rng(0)
ROWS = 60
DATA = pd.DataFrame(
    {
        "x": random.normal(0.3, 1, ROWS),
        "z": random.uniform(1, 3, ROWS),
        "a": random.choice(list("pqr"), ROWS),
        "g": np.arange(ROWS) % 5,
        "t": random.gamma(2, 1, ROWS),
        "k": random.integers(0, 4, ROWS),
        "n": random.integers(3, 9, ROWS),
        "e": random.integers(0, 2, ROWS),
        "c": random.integers(-1, 2, ROWS),
        "u": random.uniform(size=ROWS),
    }
)
x, z, t, k, n, e, c, u = (DATA[name].to_numpy() for name in "xztknecu")
POINT = {"Intercept": 0.2, "x": -0.4, "sigma": 1.3, "nu": 5.0, "shape": 1.7, "dispersion": 2.5, "zi": 0.3}
POINT |= {"concentration": 6.0, "cutpoints": np.array([-1.0, 0.1, 0.9])}
eta = 0.2 - 0.4 * x
mean, p = np.exp(eta), expit(eta)
negative_binomial = stats.nbinom(2.5, 2.5 / (2.5 + mean))


def log_likelihood(model, point):
    return ir.evaluate([total(model.structure.observations)], point)[0]


def censored(law, sides):
    return np.select([sides < 0, sides > 0], [law.logcdf(t), law.logsf(t)], law.logpdf(t))


def inflated(law):
    return np.log(0.3 * (k == 0) + 0.7 * law.pmf(k))


def ordinal(cdf):
    edges = np.array([-np.inf, -1.0, 0.1, 0.9, np.inf])
    return np.log(cdf(edges[k + 1] + 0.4 * x) - cdf(edges[k] + 0.4 * x))


CASES = [
    ("t ~ x", "gaussian", stats.norm(eta, 1.3).logpdf(t)),
    ("t | weights(z) ~ x", "normal", z * stats.norm(eta, 1.3).logpdf(t)),
    ("t | se(z) ~ x", "normal", stats.norm(eta, z).logpdf(t)),
    ("t | cens(c) ~ x", "student", censored(stats.t(5, eta, 1.3), c)),
    ("t | cens(c) ~ x", "lognormal", censored(stats.lognorm(1.3, scale=mean), c)),
    ("t | cens(c) + weights(z) ~ x", "gamma", z * censored(stats.gamma(1.7, scale=mean / 1.7), c)),
    ("t | event(e) ~ x", "weibull", censored(stats.weibull_min(1.7, scale=mean), 1 - e)),
    ("Surv(t, e) ~ x", "exponential", censored(stats.expon(scale=mean), 1 - e)),
    ("u ~ x", "beta", stats.beta(6 * p, 6 * (1 - p)).logpdf(u)),
    ("e ~ x", "binomial", stats.bernoulli(p).logpmf(e)),
    ("e ~ x", "probit", stats.bernoulli(ndtr(eta)).logpmf(e)),
    ("k/n ~ x", "binomial", stats.binom(n, p).logpmf(k)),
    ("k | trials(n) ~ x", "binomial(probit)", stats.binom(n, ndtr(eta)).logpmf(k)),
    ("cbind(k, n - k) ~ x", "binomial(link='cloglog')", stats.binom(n, 1 - np.exp(-mean)).logpmf(k)),
    ("k/n ~ x", "beta-binomial", stats.betabinom(n, 6 * p, 6 * (1 - p)).logpmf(k)),
    ("k ~ x + offset(log(z))", "poisson", stats.poisson(z * mean).logpmf(k)),
    ("k ~ x", "negative_binomial", negative_binomial.logpmf(k)),
    ("k ~ x", "zero_inflated_poisson", inflated(stats.poisson(mean))),
    ("k ~ x", "zero_inflated_negative_binomial", inflated(negative_binomial)),
    ("k/n ~ x", "zero_inflated_binomial", inflated(stats.binom(n, p))),
    ("I(k + 1) ~ x", "ordinal", ordinal(expit)),
    ("k ~ x", "ordinal(probit)", ordinal(ndtr)),
]


@pytest.mark.parametrize(("formula", "family", "expected"), CASES, ids=[f"{c[1]}: {c[0]}" for c in CASES])
def test_the_likelihood_is_scipys(formula, family, expected):
    assert log_likelihood(cj.regress(formula, DATA, family), POINT) == pytest.approx(expected.sum(), 1e-10)


def test_responses_in_words():
    words = DATA.assign(
        e=np.where(e, "ill", "healthy"),
        k=np.array(["low", "mid", "high", "top"])[k],
        c=np.array(["left", "None", "right"])[c + 1],
    )
    for formula, plain, family in [
        ("e ~ x", "e ~ x", "bernoulli"),
        ("factor(k, levels=c('low', 'mid', 'high', 'top')) ~ x", "k ~ x", "ordinal"),
        ("t | cens(c) ~ x", "t | cens(c) ~ x", "normal"),
    ]:
        expected = log_likelihood(cj.regress(plain, DATA, family), POINT)
        assert log_likelihood(cj.regress(formula, words, family), POINT) == expected


@pytest.mark.parametrize("origin", [0, 2000])
def test_correlated_effects_mean_what_their_names_say(origin):
    model = cj.regress("t ~ x + (1 + x | g)", DATA.assign(x=x + origin))
    point = POINT | dict.fromkeys(["sd(Intercept|g)", "_sd(Intercept|g)"], 0.7) | {"sd(x|g)": 0.2}
    point |= {
        "_cor(Intercept,x|g)": np.array([[1, 0.4], [0.4, 1]]),
        "_effects(Intercept,x|g)": u[:10].reshape(5, 2),
    }
    names = ["Intercept|g", "x|g", "sd(Intercept|g)", "cor(Intercept,x|g)"]
    intercepts, slopes, sd, rho = ir.evaluate([model.structure.quantity(name) for name in names], point)
    fitted = 0.2 + intercepts[DATA.g] + (slopes[DATA.g] - 0.4) * (x + origin)
    assert log_likelihood(model, point) == pytest.approx(stats.norm(fitted, 1.3).logpdf(t).sum(), 1e-9)
    expected = stats.norm(0, 0.2).logpdf(slopes)
    expected += stats.norm(rho * sd / 0.2 * slopes, sd * np.sqrt(1 - rho**2)).logpdf(intercepts)
    prior = model.structure.parameters["_effects(Intercept,x|g)"].pointwise
    np.testing.assert_allclose(ir.evaluate([prior], point)[0], expected, 1e-7)


def prior_of_fitted_values(model, data):
    """The mean and covariance of the fixed part, from the quadratic form that the log prior is."""
    columns = model.encoder.parsed.terms[0].columns
    parameters = [model.structure.parameters[column.name] for column in columns]
    slopes = ir.gradient(total(parameters), [parameter.symbol for parameter in parameters])
    steps = np.array([parameter.distribution.terms["scale"].value for parameter in parameters])

    def slope(values):
        return steps * ir.evaluate(slopes, dict(zip((p.name for p in parameters), values, strict=True)))

    at_zero = slope(0 * steps)
    covariance = np.linalg.inv([at_zero - slope(step) for step in np.diag(steps)])
    matrix = model.encoder(data)["_predictors"]
    matrix = np.hstack([np.ones((ROWS, len(columns) - matrix.shape[1])), matrix]) * steps
    return matrix @ covariance @ at_zero, matrix @ covariance @ matrix.T


@pytest.mark.parametrize(
    "right",
    ["x + z + a", "x*z*a", "a/x", "0 + a + a:x", "0 + x + a", "x + I(x^2)", "ns(x, 3)*z", "poly(z, 2)"],
)
def test_default_priors_move_with_the_units_and_origin_of_every_column(right):
    moved = DATA.assign(t=1e4 * t - 3e4, x=x / 1000 + 0.004, z=7 - 50 * z)
    mean, covariance = prior_of_fitted_values(cj.regress(f"t ~ {right}", DATA), DATA)
    moved_mean, moved_covariance = prior_of_fitted_values(cj.regress(f"t ~ {right}", moved), moved)
    np.testing.assert_allclose((moved_mean + 3e4) / 1e4, mean, 1e-5)
    np.testing.assert_allclose(moved_covariance / 1e8, covariance, atol=1e-5 * covariance.max())
    np.testing.assert_allclose(mean, t.mean(), 1e-7)


@pytest.mark.parametrize("family", ["lognormal", "gamma", "weibull", "exponential"])
def test_default_priors_move_with_the_units_of_a_positive_response(family):
    one, other = (cj.regress("t ~ x", data, family).structure for data in (DATA, DATA.assign(t=t * 3600)))
    expected = ir.evaluate([one.log_joint], POINT)[0] - ROWS * np.log(3600)
    moved = POINT | {"Intercept": 0.2 + np.log(3600)}
    assert ir.evaluate([other.log_joint], moved)[0] == pytest.approx(expected, 1e-10)


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_weights_repeat_rows_and_missing_responses_add_nothing(family):
    point = POINT | {"z": 0.1, "x:z": 0.05}

    def joint(formula, data):
        return ir.evaluate([cj.regress(formula, data, family).structure.log_joint], point)[0]

    assert joint("k | weights(n) ~ x*z", DATA) == pytest.approx(
        joint("k ~ x*z", DATA.loc[DATA.index.repeat(n)])
    )
    assert joint("k ~ x*z", DATA.assign(k=DATA.k.where(e == 1))) == pytest.approx(
        joint("k ~ x*z", DATA[e == 1])
    )
