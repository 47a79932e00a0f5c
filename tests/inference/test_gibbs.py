"""Gibbs sampling against closed forms, quadrature, enumeration and the default fit."""

import _thread
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo.engines.gibbs import GibbsChain
from conjugo.results.findings import Kind
from support import posteriordb
from support.checks import assert_healthy, assert_moments, assert_same_posterior, findings


def gibbs(model, **options):
    fit = model.fit(sampler="gibbs", seed=1, **options)
    assert_healthy(fit)
    return fit


def assert_weighted(marginal, values, weights):
    mean = np.average(values, weights=weights)
    assert_moments(marginal, mean, np.average((values - mean) ** 2, weights=weights) ** 0.5)


def pumps_model(failures=(5, 1, 5, 14, 3), time=(94, 16, 63, 126, 5)):
    m = cj.Model()
    alpha, beta = m.param("alpha", cj.Exponential(rate=1)), m.param("beta", cj.Gamma(0.1, rate=1))
    theta = m.param("theta", cj.Gamma(alpha, rate=beta), shape=len(time))
    m.observe("failures", cj.Poisson(theta * np.array(time)), failures)
    return m


def test_the_plan_prints_each_conditional():
    m = pumps_model()
    plan = m.plan(sampler="gibbs")
    assert plan.sampled == ["alpha", "beta", "theta"]
    assert plan.explain("beta") == "Gamma(0.1 + 5 * alpha, rate=1 + sum(theta))"
    assert plan.explain("alpha").startswith("slice steps given beta, theta")
    assert repr(gibbs(m).plan) == repr(plan)


def test_pumps(shared):
    data = pd.read_csv(shared / "data/pumps.csv")
    fit = gibbs(pumps_model(data["failures"], data["time"]), draws=4000)
    assert_moments(fit["alpha"], 0.69717, 0.27078)
    assert_moments(fit["beta"], 0.92681, 0.54282)
    assert_moments(fit["theta"][9], 1.9898, 0.42499)


def test_newcomb_under_the_reference_prior(shared):
    y = pd.read_csv(shared / "data/newcomb.csv")["deviation"].to_numpy()
    m, n, s = cj.Model(), len(y), y.std(ddof=1)
    m.observe("y", cj.Normal(m.param("mu", cj.Flat()), precision=m.param("tau", cj.PowerLaw(-1))), y)
    fit = gibbs(m, draws=5000)
    assert fit.plan.explain("tau").startswith("Gamma(33,")
    assert_moments(fit["mu"], y.mean(), stats.t(n - 1, scale=s / n**0.5).std())
    assert_moments(fit["tau"], s**-2, s**-2 * (2 / (n - 1)) ** 0.5)


@pytest.mark.parametrize("sampler", ["gibbs", "nuts"])
def test_spector_probit(shared, sampler):
    data, m = pd.read_csv(shared / "data/spector.csv"), cj.Model()
    predictor = m.param("Intercept", cj.Normal(0, 10))
    for name in ("gpa", "tuce", "psi"):
        predictor += m.param(name, cj.Normal(0, 10)) * data[name]
    m.observe("grade", cj.Bernoulli(probit=predictor), data["grade"])
    fit = m.fit(sampler=sampler, seed=1, draws=2000)
    assert_healthy(fit)
    assert ("truncated-normal latent" in fit.plan.explain("psi")) == (sampler == "gibbs")
    known = {
        "Intercept": (-7.819, 2.5),
        "gpa": (1.708, 0.697),
        "tuce": (0.0532, 0.084),
        "psi": (1.517, 0.604),
    }
    for name, (mean, sd) in known.items():
        assert_moments(fit[name], mean, sd, 0.003 * sd, 0.003 * sd)


def test_coal_change_point(shared):
    data, m = pd.read_csv(shared / "data/coal.csv"), cj.Model()
    early, late = m.param("early", cj.Gamma(1, rate=1)), m.param("late", cj.Gamma(1, rate=1))
    k = m.param("k", cj.DiscreteUniform(1851, 1961))
    m.observe("y", cj.Poisson(cj.where(data["year"].to_numpy() <= k, early, late)), data["disasters"])
    fit = gibbs(m, draws=3000)
    assert "enumeration" in fit.plan.explain("k") and fit.plan.explain("early").startswith("Gamma")
    assert_moments(fit["k"], 1890.071, 2.4452, 5e-4)
    assert_moments(fit["early"], 3.0642, 0.28455)
    assert_moments(fit["late"], 0.92237, 0.11622)


@pytest.mark.parametrize(
    ("low", "high"),
    [(-1, 1), (-0.5, 9), (0, np.inf), (0.5, 0.9), (3, 4), (40, np.inf), (-np.inf, -30), (-9.01, -9)],
)
def test_truncated_normal_variates(low, high):
    m = cj.Model()
    m.param("x", cj.Truncated(cj.Normal(2, 3), low=2 + 3 * low, high=2 + 3 * high))
    fit = gibbs(m, draws=5000)
    assert "truncated to" in fit.plan.explain("x")
    assert stats.kstest(fit["x"].draws.ravel(), stats.truncnorm(low, high, 2, 3).cdf).pvalue > 1e-6


def test_a_limit_a_billion_sds_from_the_mean():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("x", cj.HalfFlat()), 1), [-1e9])
    assert stats.kstest(gibbs(m)["x"].draws.ravel(), stats.expon(scale=1e-9).cdf).pvalue > 1e-6


def test_draws_that_underflow_still_inform_their_hyperparameter():
    m = cj.Model()
    shape = m.param("shape", cj.Uniform(0.0005, 0.002))
    m.param("rate", cj.Gamma(shape, rate=1))
    m.param("p", cj.Beta(shape, shape))
    assert_moments(gibbs(m)["shape"], 0.00125, 0.0015 / 12**0.5)


def test_a_flat_sd_is_a_power_of_a_gamma():
    m, y = cj.Model(), np.array([1.2, -0.4, 2.9, -2.1, 1.7, 0.3, -1, 0.8, 2, -0.2])
    m.observe("y", cj.Normal(0, m.param("sd", cj.HalfFlat())), y)
    fit = gibbs(m)
    assert fit.plan.explain("sd").startswith("sd**2 is InverseGamma(4.5,")
    assert stats.kstest(fit["sd"].draws.ravel() ** 2, stats.invgamma(4.5, scale=y @ y / 2).cdf).pvalue > 1e-6


@pytest.mark.parametrize(("centre", "unit"), [(0, 1e-9), (0, 1e9), (1e7, 1e-2)])
def test_slices_need_no_particular_units(centre, unit):
    m, y = cj.Model(), np.array([0.3, 1.1, 2.4, 0.9, -0.6])
    m.observe("y", cj.Logistic(m.param("mu", cj.Flat()), unit), centre + unit * y)
    grid = np.linspace(-12, 14, 5001)
    assert_weighted(gibbs(m)["mu"], centre + unit * grid, stats.logistic.pdf(y[:, None], grid).prod(0))


def test_probit_with_missing_rows_and_a_far_tail():
    m, x, y = cj.Model(), np.array([1, 2, -1, 3, 0.5, 9]), np.array([1, 0, 0, np.nan, 1, 0])
    m.observe("y", cj.Bernoulli(probit=m.param("b", cj.Normal(4, 0.1)) * x), y)
    grid, seen = np.linspace(0, 5, 5001), ~np.isnan(y)
    logs = special.log_ndtr(np.outer(grid, ((2 * y - 1) * x)[seen])).sum(1) - 50 * (grid - 4) ** 2
    assert_weighted(gibbs(m)["b"], grid, special.softmax(logs))


def test_a_range_that_a_label_moves_does_not_pin_the_label():
    m = cj.Model()
    k = m.param("k", cj.DiscreteUniform(0, 3))
    m.observe("y", cj.Normal(m.param("x", cj.Uniform(k, k + 1)), 1), [1.2])
    assert_weighted(gibbs(m)["k"], np.arange(4), np.diff(stats.norm.cdf(np.arange(5), 1.2)))


def hierarchy(m, random):
    group, x = random.integers(12, size=150), random.normal(size=150)
    y = random.normal(random.normal(size=12)[group] + x, 0.7)
    prior = cj.Normal(m.param("mu", cj.Normal(0, 5)), m.param("tau", cj.HalfNormal(2)))
    mean = m.param("alpha", prior, shape=12)[group] + m.param("beta", cj.Flat()) * x
    m.observe("y", cj.Normal(mean, precision=m.param("precision", cj.Gamma(1, rate=1))), y)


def scaled_prior(m, random):
    x, var = random.normal(size=(15, 3)), m.param("var", cj.InverseGamma(3, scale=2))
    mean = x @ m.param("beta", cj.Normal(0, var=4 * var), shape=3)
    m.observe("y", cj.Normal(mean, var=var), random.normal(x.sum(1)))


def probit_groups(m, random):
    group, x = random.integers(8, size=120), random.normal(size=120)
    y = random.normal(random.normal(size=8)[group] + x) > 0
    effect = m.param("tau", cj.HalfNormal(1)) * m.param("z", cj.Normal(0, 1), shape=8)
    predictor = m.param("mu", cj.Normal(0, 2)) + effect[group] + m.param("beta", cj.Normal(0, 2)) * x
    m.observe("y", cj.Bernoulli(probit=predictor), y)


def uneven_noise(m, random):
    x = random.normal(size=40)
    mean = m.param("a", cj.Normal(0, 3)) + m.param("b", cj.Normal(0, 3)) * x
    y = random.normal(x, np.exp(0.5 * x))
    y[3] = np.nan
    m.observe("y", cj.Normal(mean, cj.exp(m.param("c", cj.Normal(0, 1)) * x)), y)


def censored_and_added(m, random):
    mu = m.param("mu", cj.Normal(0, 3))
    m.observe("y", cj.Normal(mu, 1), [0.2, 1.0, 1.0, -0.7], censored=[0, 1, 1, 0])
    m.add_logp("pull", -((m.param("nu", cj.Normal(0, 3)) - mu) ** 4))


def correlation(m, random):
    y = random.multivariate_normal([0, 0, 0], 0.5 + 0.5 * np.eye(3), 12)
    m.observe("y", cj.MultivariateNormal(np.zeros(3), cov=m.param("r", cj.LKJ(3, 2))), y)


def mean_and_variance_pair(m, random):
    pair = m.param("pair", cj.NormalInverseGamma(0, 2, 3, 2))
    m.observe("y", cj.Normal(pair[0], var=pair[1]), random.normal(1, 1, 12))


def labelled_mixture(m, random):
    y = random.normal(np.repeat([-2, 2], 15))
    mu, w = m.param("mu", cj.Normal([-2, 2], 1)), m.param("w", cj.Dirichlet([2, 2]))
    precision, z = (
        m.param("precision", cj.Gamma(6, rate=6), shape=2),
        m.param("_z", cj.Categorical(w), shape=30),
    )
    m.observe("y", cj.Normal(mu[z], precision=precision[z]), y)


def cutpoints(m, random):
    x, cuts = random.normal(size=40), m.param("cuts", cj.Normal(0, 2), shape=3, ordered=True)
    y = np.digitize(x + random.logistic(size=40), [-1, 0, 1])
    m.observe("y", cj.OrderedLogistic(m.param("b", cj.Normal(0, 2)) * x, cuts), y)


def only_discrete(m, random):
    rain = m.param("rain", cj.Bernoulli(0.3))
    m.observe(
        "wet", cj.Bernoulli(0.2 + 0.4 * rain + 0.3 * m.param("hose", cj.Bernoulli(0.5 - 0.3 * rain))), [1]
    )


MODELS = [hierarchy, scaled_prior, probit_groups, uneven_noise, censored_and_added, correlation]
MODELS += [mean_and_variance_pair, labelled_mixture, cutpoints, only_discrete]


@pytest.mark.parametrize("build", MODELS)
def test_agrees_with_the_default_fit(build):
    build(m := cj.Model(), np.random.default_rng(0))
    assert_same_posterior(gibbs(m, draws=2000), m.fit(seed=2, draws=2000))


@pytest.mark.parametrize(
    "name", ["arK-arK", "eight_schools-eight_schools_noncentered", "gp_pois_regr-gp_regr"]
)
def test_reference_posteriors(shared, name):
    folder = shared / "posteriors" / name
    posteriordb.assert_matches_reference(gibbs(posteriordb.MODELS[name](posteriordb.Fields(folder))), folder)


def test_summarised_rows_agree_with_all_rows():
    hierarchy(m := cj.Model(), np.random.default_rng(0))
    summarised, whole = gibbs(m), gibbs(m, reduce=False, draws=1500)
    assert "sufficient" in repr(summarised.plan) and "sufficient" not in repr(whole.plan)
    assert_same_posterior(summarised, whole)


def test_a_seed_gives_the_same_draws_at_any_thread_count():
    one, many = (gibbs(pumps_model(), threads=threads)["theta"].draws for threads in (1, 3))
    assert np.array_equal(one, many) and not np.array_equal(one[0], one[1])


def test_steps_are_the_sweeps_between_draws():
    every, third = (
        pumps_model().fit(sampler="gibbs", seed=1, warmup=0, steps=steps, draws=30 // steps)
        for steps in (1, 3)
    )
    assert np.array_equal(every["beta"].draws[:, 2::3], third["beta"].draws)


def test_interrupt_keeps_the_draws_so_far(monkeypatch):
    advance, calls = GibbsChain.advance, []

    def interrupting(self, rows, spacing, stop):
        calls.append(self)
        if len(calls) == 6:
            _thread.interrupt_main()
            while not stop[0]:
                threading.Event().wait(0.01)
        return advance(self, rows, spacing, stop)

    monkeypatch.setattr(GibbsChain, "advance", interrupting)
    fit = pumps_model().fit(sampler="gibbs", seed=1, warmup=0, threads=1)
    assert not fit.complete and Kind.INCOMPLETE in findings(fit)
    assert fit["beta"].draws.shape == (4, 4) and (fit["beta"].draws > 0).all()


def test_a_conditional_that_floats_cannot_hold_is_reported():
    m = cj.Model()
    m.param("var", cj.InverseGamma(0.001, scale=0.001))
    assert findings(m.fit(sampler="gibbs", seed=1)).get(Kind.NOT_FINITE) == ("var",)


def test_an_improper_posterior_is_refused_or_reported():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("a", cj.Flat()) + m.param("b", cj.Flat()), 1), [1, 2])
    with pytest.raises(cj.ConjugoError, match="improper"):
        m.fit(sampler="gibbs")
    m = cj.Model()
    m.observe("y", cj.Bernoulli(logit=m.param("a", cj.Flat())), [1, 1])
    assert findings(m.fit(sampler="gibbs", seed=1)).get(Kind.IMPROPER) == ("a",)


def test_impossible_data_name_the_response():
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("a", cj.Normal(0, 1)) ** 2 * np.array([1, 0])), [1, 2])
    with pytest.raises(cj.ConjugoError, match="log density of y"):
        m.fit(sampler="gibbs")


@pytest.mark.parametrize("setting", [{"steps": 0}, {"warmup": -1}, {"threads": 0.5}, {"target_accept": 0.9}])
def test_bad_settings(setting):
    with pytest.raises(cj.ConjugoError, match=next(iter(setting))):
        pumps_model().fit(sampler="gibbs", **setting)
