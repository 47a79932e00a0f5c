"""Maximum likelihood and posterior modes, against closed forms and published fits."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import conjugo as cj

SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def binomial(successes, trials, prior=None):
    m = cj.Model()
    p = m.param("p", prior or cj.Beta(1, 1), shape=np.shape(successes))
    m.derive("odds", p / (1 - p))
    m.observe("y", cj.Binomial(trials, p), successes)
    return m


def regression(matrix, y, logistic=False, prior=None):
    m = cj.Model()
    mean = matrix @ m.param("b", prior or cj.Normal(0, 10), shape=matrix.shape[1])
    m.observe(
        "y", cj.Bernoulli(logit=mean) if logistic else cj.Normal(mean, m.param("s", cj.HalfNormal(1))), y
    )
    return m


def schools(centred=True, scale_prior=None):
    m = cj.Model()
    m.dimension("school", list("ABCDEFGH"))
    mu, tau = m.param("mu", cj.Normal(0, 5)), m.param("tau", scale_prior or cj.HalfCauchy(5))
    if centred:
        theta = m.param("theta", cj.Normal(mu, tau), dims="school")
    else:
        theta = m.derive("theta", mu + tau * m.param("z", cj.Normal(0, 1), dims="school"))
    m.observe("y", cj.Normal(theta, SCHOOL_ERRORS), SCHOOL_EFFECTS)
    return m


def mixture(y, labels=False):
    m = cj.Model()
    w = m.param("w", cj.Dirichlet([1, 1]))
    mu, s = m.param("mu", cj.Normal(0, 100), shape=2, ordered=True), m.param("s", cj.HalfNormal(10), shape=2)
    if labels:
        z = m.param("z", cj.Categorical(w), shape=len(y))
        m.observe("y", cj.Normal(mu[z], s[z]), y)
    else:
        m.observe("y", cj.Mixture(w, [cj.Normal(mu[k], s[k]) for k in range(2)]), y)
    return m


@pytest.mark.parametrize("method", ["mle", "map"])
def test_modes_have_no_jacobian(method):
    est = getattr(binomial(7, 10), method)()
    assert est["p"] == pytest.approx(0.7, rel=1e-12)
    assert est.se["p"] == pytest.approx(0.1449137674619, rel=1e-9)
    assert est.se["odds"] == pytest.approx(0.1449137674619 / 0.09, rel=1e-9)
    assert est.objective == pytest.approx(stats.binom.logpmf(7, 10, 0.7), rel=1e-12)
    assert est.ok and est.boundary == [] and isinstance(est["p"], float)


def test_map_keeps_the_prior_and_mle_drops_it():
    m = binomial(7, 10, cj.Beta(4, 6))
    assert m.mle()["p"] == pytest.approx(0.7)
    assert m.map()["p"] == pytest.approx(10 / 18)
    assert m.map().objective == pytest.approx(
        stats.binom.logpmf(7, 10, 10 / 18) + stats.beta.logpdf(10 / 18, 4, 6)
    )
    assert binomial(7, 10, cj.Jeffreys()).mle()["p"] == pytest.approx(0.7)
    assert binomial(7, 10, cj.Jeffreys()).map()["p"] == pytest.approx(6.5 / 9)


@pytest.mark.parametrize("seed", range(25))
def test_least_squares_in_any_units(seed):
    random = np.random.default_rng(seed)
    rows = random.choice([20, 200])
    units, response = 10.0 ** random.uniform(-8, 8, 2), 10.0 ** random.uniform(-8, 8)
    x = (random.normal(size=(rows, 2)) + random.choice([0, 2000], 2)) * units
    y = (random.normal(size=rows) + x @ (1 / units) + random.choice([0, 1000])) * response
    est = regression(np.c_[np.ones(rows), x], y).mle()
    centred = (x - x.mean(0)) / units
    slopes, (square,), *_ = np.linalg.lstsq(centred, y - y.mean())
    sd = math.sqrt(square / rows)
    assert est.ok
    assert est["b"][1:] == pytest.approx(slopes / units, rel=1e-9, abs=0)
    assert est["s"] == pytest.approx(sd, rel=1e-9, abs=0)
    errors = sd * np.sqrt(np.diag(np.linalg.inv(centred.T @ centred))) / units
    assert est.se["b"][1:] == pytest.approx(errors, rel=1e-6, abs=0)


def newton_logistic(matrix, y):
    b = np.zeros(matrix.shape[1])
    for _ in range(30):
        p = special.expit(matrix @ b)
        information = matrix.T @ (matrix * (p * (1 - p))[:, None])
        b += np.linalg.solve(information, matrix.T @ (y - p))
    return b, np.sqrt(np.diag(np.linalg.inv(information)))


@pytest.mark.parametrize(
    "unit, offset, columns", [(1e-8, 0, 2), (1e8, 0, 2), (1, 1e6, 2), (1e5, 1e3, 80), (1, 0, 320)]
)
def test_logistic_regression_in_any_units(unit, offset, columns):
    random = np.random.default_rng(1)
    matrix = np.c_[np.ones(1500), random.normal(size=(1500, columns))]
    y = random.random(1500) < special.expit(matrix[:, 1])
    b, errors = newton_logistic(matrix, y)
    matrix[:, 1] = (matrix[:, 1] + offset) * unit
    est = regression(matrix, y, logistic=True).mle()
    assert est.ok
    assert est["b"][1] * unit == pytest.approx(b[1], rel=1e-9)
    assert est.se["b"][2:] == pytest.approx(errors[2:], rel=1e-6)


def test_ten_thousand_groups():
    random = np.random.default_rng(2)
    group = np.repeat(np.arange(10_000), 4)
    y = random.normal(random.normal(500, 30, 10_000)[group], 2)
    m = cj.Model()
    alpha = m.param("alpha", cj.Normal(0, 1), shape=10_000)
    m.derive("average", alpha.mean())
    m.observe("y", cj.Normal(alpha[group], m.param("s", cj.HalfNormal(1))), y)
    est, means = m.mle(), y.reshape(-1, 4).mean(1)
    sd = (y - means[group]).std()
    assert est.ok and est["s"] == pytest.approx(sd, rel=1e-9)
    np.testing.assert_allclose(est["alpha"], means, rtol=1e-10)
    np.testing.assert_allclose(est.se["alpha"], sd / 2, rtol=1e-8)
    assert est.se["average"] == pytest.approx(sd / 200, rel=1e-8)


def test_more_linked_parameters_than_can_be_factorised():
    random = np.random.default_rng(3)
    matrix, y = random.normal(size=(30, 6000)), random.normal(size=30)
    m = cj.Model()
    m.observe("y", cj.Normal(matrix @ m.param("b", cj.Normal(0, 0.1), shape=6000), 1), y)
    est = m.map()
    np.testing.assert_allclose(
        est["b"], matrix.T @ np.linalg.solve(matrix @ matrix.T + 100 * np.eye(30), y), atol=1e-11
    )
    assert np.isnan(est.se["b"]).all() and "standard errors" in str(est)


@pytest.mark.parametrize("groups", [12, 3000])
def test_rates_at_the_edges_are_exact_and_have_no_interval(groups):
    successes = np.arange(groups) % 6
    est, p = binomial(successes, 5).mle(), successes / 5
    edge = (p == 0) | (p == 1)
    assert est.boundary == ["p", "odds"] and not est.ok and est.unidentified == []
    assert (est["p"][edge] == p[edge]).all() and (est["odds"][p == 1] == math.inf).all()
    np.testing.assert_allclose(est["p"], p, rtol=1e-9)
    np.testing.assert_allclose(est.se["p"], np.where(edge, np.nan, np.sqrt(p * (1 - p) / 5)), rtol=1e-6)
    assert np.isnan(est.interval("p")[0][edge]).all()
    assert est.objective == pytest.approx(stats.binom.logpmf(successes, 5, p).sum(), abs=1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_complete_separation(unit):
    x = np.arange(10.0)
    m = regression(np.c_[np.ones(10), x * unit], x > 4.5, logistic=True)
    est = m.mle()
    assert est["b"].tolist() == [-math.inf, math.inf] and est.boundary == ["b"]
    assert est.objective == pytest.approx(0, abs=1e-9) and "separation" in str(est)
    assert m.map().ok


@pytest.mark.parametrize("reference", [False, True])
def test_partial_separation_leaves_the_other_coefficients_right(reference):
    random = np.random.default_rng(4)
    x, sure = random.normal(size=80), np.arange(80) < 8
    y = (random.random(80) < special.expit(x)) | sure
    est = regression(np.c_[np.ones(80), x, sure ^ reference], y, logistic=True).mle()
    b, errors = newton_logistic(np.c_[np.ones(80), x][~sure], y[~sure])
    assert est["b"] == pytest.approx([math.inf, b[1], -math.inf] if reference else [*b, math.inf], rel=1e-7)
    assert est.se["b"][1] == pytest.approx(errors[1], rel=1e-5)


def test_collinear_predictors_are_named():
    random = np.random.default_rng(5)
    x, z, noise = random.normal(size=(3, 60))
    est = regression(np.c_[np.ones(60), x, 2 * x, z], x + noise).mle()
    reduced = regression(np.c_[np.ones(60), x, z], x + noise).mle()
    assert est.unidentified == ["b"] and "Not identified: b[1], b[2]." in str(est) and not est.ok
    assert est.se["b"] == pytest.approx(
        [reduced.se["b"][0], math.inf, math.inf, reduced.se["b"][2]], rel=1e-5
    )
    assert est["b"][1] + 2 * est["b"][2] == pytest.approx(reduced["b"][1], rel=1e-8)


@pytest.mark.parametrize("prior", [cj.Normal(1, 1), cj.HalfNormal(1)])
def test_a_curved_ridge_leaves_its_product_identified(prior):
    y, m = np.random.default_rng(6).normal(3, 1, 30), cj.Model()
    m.observe("y", cj.Normal(m.derive("product", m.param("a", prior) * m.param("b", prior)), 1), y)
    est = m.mle()
    assert est.unidentified == ["a", "b"] and est.boundary == []
    assert (est["product"], est.se["product"]) == pytest.approx((y.mean(), 30**-0.5), rel=1e-4)


@pytest.mark.parametrize("y", [[0.0] * 4, [0.1] * 7, [3e8] * 50])
def test_an_exact_fit_is_unbounded(y):
    est = regression(np.ones((len(y), 1)), y).mle()
    assert (est.objective, est["s"], est.boundary) == (math.inf, 0, ["s"])
    assert est["b"] == pytest.approx(y[:1])


@pytest.mark.parametrize("labels", [False, True])
def test_old_faithful(shared, labels):
    est = mixture(pd.read_csv(shared / "data/faithful.csv").waiting, labels).mle()
    assert est.ok and est.objective == pytest.approx(-1034.00175, abs=1e-5)
    assert [*est["mu"], *est["s"], est["w"][0]] == pytest.approx(
        [54.61486, 80.09107, 5.87122, 5.867734, 0.3608861], rel=1e-6
    )
    assert est.integrated == ["z"] * labels


def test_a_collapsing_component_is_named():
    est = mixture([1.0, 1, 1, 1, 5, 6, 7.5]).mle()
    assert not est.ok and est.boundary and "s collapsed onto a few rows" in est.problems[-1]
    spike = mixture([1.0, 1, 1, 1, 5, 6, 7.5]).mle({"w": [0.5, 0.5], "mu": [1, 6]})
    assert (spike.objective, spike["s"][0], spike.boundary) == (math.inf, 0, ["s"])
    assert "component has collapsed" in spike.problems[0]


def test_the_highest_of_several_modes_is_found():
    y, m = np.array([-40.0, -39.5, 0.5, 60, 60.3, 60.4]), cj.Model()
    m.observe("y", cj.Cauchy(m.param("centre", cj.Flat()), 0.2), y)
    best = optimize.minimize_scalar(
        lambda c: -stats.cauchy.logpdf(y, c, 0.2).sum(), (60.1, 60.3, 60.5), tol=1e-12
    )
    assert m.mle()["centre"] == pytest.approx(best.x, rel=1e-7)


def test_the_joint_mode_of_a_hierarchy_is_unbounded():
    est, weights = schools().map(), SCHOOL_ERRORS**-2
    assert (est.objective, est["tau"], est.boundary) == (math.inf, 0, ["tau"]) and "fixed=" in est.problems[0]
    assert est["theta"] == pytest.approx([weights @ SCHOOL_EFFECTS / (weights.sum() + 1 / 25)] * 8, rel=1e-6)
    assert schools(scale_prior=cj.InverseGamma(3, scale=10)).map().ok


def test_a_local_mode_does_not_hide_the_unbounded_one(shared):
    est = cj.regress("log_radon ~ floor + (1 | county)", shared / "data/radon_mn.csv").map()
    assert est.objective == math.inf and est.boundary == ["sd(Intercept|county)"]


def test_map_with_fixed_hyperparameters():
    est, precision = schools().map(fixed={"mu": 4, "tau": 3}), SCHOOL_ERRORS**-2 + 1 / 9
    theta = (SCHOOL_EFFECTS / SCHOOL_ERRORS**2 + 4 / 9) / precision
    assert est["theta"] == pytest.approx(theta, rel=1e-10) and est["tau"] == 3 and est.fixed == ["mu", "tau"]
    assert est.se["theta"] == pytest.approx(precision**-0.5, rel=1e-8)
    assert est["theta"]["G"] == est["theta"][6] and est.se["theta"]["A"] == est.se["theta"][0]
    density = stats.norm.logpdf(SCHOOL_EFFECTS, theta, SCHOOL_ERRORS) + stats.norm.logpdf(theta, 4, 3)
    assert est.objective == pytest.approx(density.sum(), rel=1e-12)
    assert est.summary().loc["theta[A]", "97.5%"] == pytest.approx(
        theta[0] + 1.959963985 / precision[0] ** 0.5
    )
    # Five standard errors of 4,000 independent draws.
    assert (np.abs(est.posterior["theta"].mean() - theta) < 5 / np.sqrt(4000 * precision)).all()


@pytest.mark.parametrize("centred", [True, False])
def test_mle_is_unpooled_however_it_is_spelt(centred):
    est = schools(centred).mle()
    assert (
        est.ok
        and est["theta"] == pytest.approx(SCHOOL_EFFECTS)
        and est.se["theta"] == pytest.approx(SCHOOL_ERRORS)
    )
    assert est["theta"]["B"] == pytest.approx(8) and est.left_out[:2] == ["mu", "tau"]
    with pytest.raises(cj.ConjugoError, match="tau has no maximum likelihood estimate"):
        est["tau"]


@pytest.mark.parametrize("groups", [6, 400])
@pytest.mark.parametrize("formula", [True, False])
def test_unpooled_effects_beside_an_intercept_sum_to_zero(groups, formula):
    group = np.repeat(np.arange(groups), 5)
    y = np.random.default_rng(7).normal(10 + group % 3)
    m, name = cj.regress("y ~ 1 + (1 | g)", {"y": y, "g": group}), "Intercept|g"
    if not formula:
        m, name = cj.Model(), "tau * z"
        effects = m.param("tau", cj.HalfNormal(1)) * m.param("z", cj.Normal(0, 1), shape=groups)[group]
        m.observe(
            "y", cj.Normal(m.param("Intercept", cj.Flat()) + effects, m.param("sigma", cj.HalfFlat())), y
        )
    est, means = m.mle(), y.reshape(-1, 5).mean(1)
    sd = (y - means[group]).std()
    assert "only in combination" in est.problems[0]
    assert est[name] == pytest.approx(means - means.mean(), abs=1e-8)
    assert est.se[name] == pytest.approx([sd * math.sqrt((1 - 1 / groups) / 5)] * groups, rel=1e-6)
    assert (est["Intercept"], est.se["Intercept"]) == pytest.approx((y.mean(), sd / len(y) ** 0.5), rel=1e-6)


def test_limits_that_the_rows_set():
    y, m = [1003.0, 1008, 1005.5], cj.Model()
    m.observe("y", cj.Uniform(m.param("low", cj.Flat()), m.param("high", cj.HalfFlat())), y)
    est = m.mle()
    assert (est["low"], est["high"], est.objective) == pytest.approx((1003, 1008, -3 * math.log(5)), rel=1e-8)
    assert est.boundary == ["low", "high"] and math.isnan(est.se["high"])


def test_a_laplace_prior_thresholds():
    y, m = np.array([-3.0, -0.5, 0.2, 1.4]), cj.Model()
    m.observe("y", cj.Normal(m.param("b", cj.Laplace(0, 1), shape=4), 1), y)
    est = m.map()
    assert est["b"] == pytest.approx([-2, 0, 0, 0.4], abs=1e-8)
    assert est.se["b"] == pytest.approx([1, math.nan, math.nan, 1], nan_ok=True)


def test_published_regressions(shared):
    wells = cj.regress("switched ~ I(dist / 100) + arsenic", shared / "data/wells.csv", "bernoulli").mle()
    assert wells.summary()["estimate"].tolist() == pytest.approx([0.00275, -0.89664, 0.46077], abs=6e-6)
    assert wells.objective == pytest.approx(-1965.334, abs=6e-4)
    priors = dict.fromkeys(["Intercept", "coefficients"], cj.Normal(0, 10))
    spector = cj.regress("grade ~ gpa + tuce + psi", shared / "data/spector.csv", "bernoulli(probit)", priors)
    assert spector.mle().summary()["estimate"].tolist() == pytest.approx(
        [-7.4523, 1.6258, 0.05173, 1.4263], rel=1e-4
    )
    assert spector.map().summary()["estimate"].tolist() == pytest.approx(
        [-6.9905, 1.5378, 0.04517, 1.3808], rel=1e-4
    )


@pytest.mark.parametrize(
    "fixed, answer",
    [(None, [2.2484, 1.2673, 1 / 0.73219, -106.5795]), ({"shape": 1}, [2.1595, 1.5266, 1, -108.524])],
)
def test_censored_survival_times(shared, fixed, answer):
    data, m = pd.read_csv(shared / "data/leukaemia.csv"), cj.Model()
    b = m.param("b", cj.Flat(), shape=2)
    law = cj.Weibull(m.param("shape", cj.HalfFlat()), scale=cj.exp(b[0] + b[1] * (data.treatment == "6-MP")))
    m.observe("weeks", law, data.weeks, censored=1 - data.relapsed)
    est = m.mle(fixed)
    assert [*est["b"], est["shape"], est.objective] == pytest.approx(answer, rel=5e-5)


@pytest.mark.parametrize(
    "fixed, message",
    [
        ({"tua": 1}, "Did you mean 'tau'"),
        ({"tau": -1}, "tau cannot be fixed at -1"),
        ({"tau": 0}, "With tau fixed, theta is undefined"),
        ({"theta": [1, 2]}, r"shape \(8,\)"),
        ({"theta": {"A": 1}}, "no value of theta for 'B'"),
        ({"mu": math.nan}, "mu cannot be fixed"),
        (["tau"], "names and values"),
    ],
)
def test_bad_fixed_values(fixed, message):
    with pytest.raises(cj.ConjugoError, match=message):
        schools().map(fixed=fixed)


def test_everything_fixed_gives_the_likelihood_there():
    assert binomial(7, 10).mle({"p": 0.5}).objective == pytest.approx(stats.binom.logpmf(7, 10, 0.5))


def test_an_unknown_that_cannot_be_summed_is_named():
    m = cj.Model()
    m.observe("y", cj.Binomial(m.param("n", cj.Poisson(20)), m.param("p", cj.Beta(1, 1))), [7, 9])
    with pytest.raises(cj.ConjugoError, match="n cannot be summed out"):
        m.mle()
    assert m.mle({"n": 20})["p"] == pytest.approx(0.4)


@pytest.mark.parametrize("groups", [15, 600])
def test_separated_groups_beside_an_intercept(groups):
    successes = np.arange(groups) % 5
    data = {"k": successes, "n": [4] * groups, "g": np.arange(groups)}
    est, logits = cj.regress("k/n ~ 1 + (1 | g)", data, "binomial").mle(), special.logit(successes / 4)
    assert est.boundary == ["Intercept|g"] and est.unidentified == []
    assert est["Intercept"] == pytest.approx(0, abs=1e-7) and est["Intercept|g"] == pytest.approx(
        logits, abs=1e-7
    )


def on_a_line(count, noise=0.0):
    random = np.random.default_rng(1)
    steps = random.normal(size=count)
    return np.c_[5 + steps, 5 + 2 * steps + noise * random.normal(size=count)]


def bivariate(m, tag=""):
    scales, correlation = m.param(f"s{tag}", cj.HalfNormal(2), shape=2), m.param(f"R{tag}", cj.LKJ(2, 1))
    mean = m.param(f"mu{tag}", cj.Normal(0, 10), shape=2)
    return cj.MultivariateNormal(mean, cov=scales[:, None] * correlation * scales)


@pytest.mark.parametrize("method", ["mle", "map"])
def test_a_component_on_a_line_is_never_the_optimum(method):
    m, y = cj.Model(), np.vstack([on_a_line(10), np.random.default_rng(2).normal(size=(20, 2))])
    m.observe("y", cj.Mixture(m.param("w", cj.Dirichlet([1, 1])), [bivariate(m, 0), bivariate(m, 1)]), y)
    estimate = getattr(m, method)(starts=8)
    if estimate.objective < np.inf:
        assert max(abs(estimate[f"R{k}"][0, 1]) for k in np.flatnonzero(estimate["w"])) < 0.999
        assert "collapsed, were set aside" in repr(estimate)
    else:
        assert "becomes singular" in estimate.problems[0]


def test_a_singular_covariance_is_named_and_a_narrow_one_is_found():
    def estimate(y):
        m = cj.Model()
        cov = m.param("S", cj.InverseWishart(4, np.eye(2)))
        m.observe("y", cj.MultivariateNormal(m.param("mu", cj.Flat(), shape=2), cov=cov), y)
        return m.mle()

    singular = estimate(on_a_line(10))
    assert singular.objective == np.inf and singular.boundary == ["S"]
    assert "S becomes singular" in singular.problems[0]
    narrow = estimate(y := on_a_line(10, 1e-2))
    assert narrow.ok
    np.testing.assert_allclose(narrow["S"], np.cov(y.T, ddof=0), rtol=1e-5)


def test_a_wild_start_is_not_taken_for_a_spike():
    random = np.random.default_rng(1)
    x, z = random.normal(100, 20, 2000), random.normal(size=2000)
    rows = {"y": random.gamma(3, np.exp(0.01 * x + 0.2 * z) / 3), "x": x, "z": z}
    estimate = cj.regress("y ~ x + z", rows, family="gamma").mle()
    assert estimate.ok and "spike" not in str(estimate)
