"""Each family's likelihood against its definition, and its fit through files, updates and questions."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logsumexp, ndtr, softmax

import conjugo as cj
from conjugo import ir
from conjugo.cli import main
from conjugo.formula import DataWarning
from conjugo.model.structure import total
from support.checks import assert_healthy

random, ROWS = np.random.default_rng(3), 150
x, zero = random.normal(size=ROWS), random.random(ROWS) < 0.3
eta = 0.2 + 0.5 * x
shares = softmax(np.column_stack([0 * x, eta, -x]), axis=1)
share, times, limits = random.beta(3, 2, ROWS), random.exponential(np.exp(-eta)), random.uniform(0, 3, ROWS)
DATA = pd.DataFrame(
    {
        "x": x,
        "f": np.resize(["p", "q"], ROWS),
        "c": [random.choice(list("ABC"), p=row) for row in shares],
        "o": np.digitize(eta + random.logistic(size=ROWS), [-1, 0.5, 2]) + 1,
        "k": np.where(zero, 0, 1 + random.poisson(1.5, ROWS)),
        "size": np.where(zero, 0, random.gamma(2, 1, ROWS)),
        "low": np.where(zero, 0, share),
        "high": np.where(zero, 1, share),
        "ends": np.where(zero, x > 0.5, share),
        "y": np.exp(eta) + random.gumbel(size=ROWS),
        "angle": random.vonmises(2 * np.arctan(eta), 3),
        "b": (random.random(ROWS) < np.exp(eta - 2)) * 1,
        "t": np.minimum(times, limits),
        "d": (times < limits) * 1,
        "n": 8,
    }
)
COUNTS, PARTS = random.multinomial(8, shares), np.array([random.dirichlet(2 + 9 * row) for row in shares])
DATA[["k1", "k2", "k3"]], DATA[["s1", "s2", "s3"]] = COUNTS, PARTS
LINE, CUTS = {"Intercept": 0.2, "x": 0.5}, np.array([-0.3, 0.9, 0.4])
STEPS, BETA = {"x": 0.5, "cutpoints": CUTS}, stats.beta(5 * expit(eta), 5 * expit(-eta))
CASES = {}


def case(family, formula, point, expected):
    CASES[family] = formula, point, expected


def two_predictors(second, third):
    return {
        f"mu{second}_Intercept": 0.2,
        f"mu{second}_x": 0.5,
        f"mu{third}_Intercept": 0.0,
        f"mu{third}_x": -1.0,
    }


def by_steps(stop):
    table = np.column_stack([stop, np.ones(ROWS)]) * np.cumprod(np.column_stack([np.ones(ROWS), 1 - stop]), 1)
    return np.log(table[np.arange(ROWS), DATA.o - 1])


def hurdle(rest, chance=0.3):
    return np.where(zero, np.log(chance), np.log1p(-chance) + rest)


def above_zero(law):
    return law.logpmf(DATA.k) - law.logsf(0)


codes = DATA.c.map("ABC".index).to_numpy()
case("categorical", "c ~ x", two_predictors("B", "C"), np.log(shares[np.arange(ROWS), codes]))
left = "cbind(k1, k2, k3) | trials(n)"
case("multinomial", f"{left} ~ x", two_predictors("k2", "k3"), stats.multinomial.logpmf(COUNTS, 8, shares))
point = two_predictors("k2", "k3") | {"concentration": 5.0}
case("dirichlet_multinomial", f"{left} ~ x", point, stats.dirichlet_multinomial.logpmf(COUNTS, 5 * shares, 8))
expected = [stats.dirichlet.logpdf(row, 5 * mean) for row, mean in zip(PARTS, shares, strict=True)]
case("dirichlet", "cbind(s1, s2, s3) ~ x", two_predictors("s2", "s3") | {"concentration": 5.0}, expected)

point = LINE | {"hu_Intercept": -1.0, "hu_x": 0.4}
expected = hurdle(above_zero(stats.poisson(np.exp(eta))), expit(0.4 * x - 1))
case("hurdle_poisson", "k ~ x; hu ~ x", point, expected)
expected = hurdle(above_zero(stats.nbinom(2, 2 / (2 + np.exp(eta)))))
case("hurdle_negbinomial", "k ~ x", LINE | {"hu": 0.3, "dispersion": 2.0}, expected)
expected = hurdle(stats.gamma(2, 0, np.exp(eta) / 2).logpdf(DATA["size"]))
case("hurdle_gamma", "size ~ x", LINE | {"hu": 0.3, "shape": 2.0}, expected)
expected = hurdle(stats.lognorm(2, 0, np.exp(eta)).logpdf(DATA["size"]))
case("hurdle_lognormal", "size ~ x", LINE | {"hu": 0.3, "sigma": 2.0}, expected)
point, expected = LINE | {"concentration": 5.0}, hurdle(BETA.logpdf(share))
case("zero_inflated_beta", "low ~ x", point | {"zi": 0.3}, expected)
case("one_inflated_beta", "high ~ x", point | {"oi": 0.3}, expected)
expected = expected + zero * np.log(np.where(x > 0.5, 0.2, 0.8))
case("zero_one_inflated_beta", "ends ~ x", point | {"zoi": 0.3, "coi": 0.2}, expected)

gaps = 0.5 * x[:, None] - CUTS
case("sratio(probit)", "o ~ x", STEPS, by_steps(ndtr(-gaps)))
case("cratio(cloglog)", "o ~ x", STEPS, by_steps(np.exp(-np.exp(gaps))))
odds = np.cumsum(np.column_stack([0 * x, gaps]), axis=1)
case("acat", "o ~ x", STEPS, odds[np.arange(ROWS), DATA.o - 1] - logsumexp(odds, axis=1))

standard = stats.skewnorm(3)
scale = 2 / standard.std()
expected = stats.skewnorm(3, eta - scale * standard.mean(), scale).logpdf(DATA.y)
case("skew_normal", "y ~ x", LINE | {"sigma": 2.0, "alpha": 3.0}, expected)
expected = stats.exponnorm(0.75, eta - 1.5, 2).logpdf(DATA.y)
case("exgaussian", "y ~ x", LINE | {"sigma": 2.0, "beta": 1.5}, expected)
expected = stats.laplace_asymmetric(3, eta, 2 / 0.3).logpdf(DATA.y)
case("asym_laplace(quantile=0.9)", "y ~ x; sigma ~ 1", LINE | {"sigma_Intercept": np.log(2)}, expected)
case(
    "von_mises", "angle ~ x", LINE | {"kappa": 3.0}, stats.vonmises(3, 2 * np.arctan(eta)).logpdf(DATA.angle)
)
case("gaussian(log)", "y ~ x", LINE | {"sigma": 2.0}, stats.norm(np.exp(eta), 2).logpdf(DATA.y))
case(
    "binomial(log)", "b ~ x", {"Intercept": -3.0, "x": 0.5}, stats.bernoulli(np.exp(x / 2 - 3)).logpmf(DATA.b)
)

FORMULAS = {family: formula for family, (formula, *_) in CASES.items()} | {
    "asym_laplace(quantile=0.9)": "y ~ x",
    "cox": "t | event(d) ~ x + strata(f)",
}


def log_likelihood(structure, point):
    return ir.evaluate([total(structure.observations)], point)[0]


@pytest.mark.filterwarnings("ignore:The intervals for this quantile")
@pytest.mark.parametrize("family", CASES)
def test_the_likelihood_is_that_of_brms(family):
    formula, point, expected = CASES[family]
    structure = cj.regress(formula, DATA, family).structure
    assert structure.parameters.keys() == point.keys()
    assert log_likelihood(structure, point) == pytest.approx(np.sum(expected), 1e-10)


@pytest.mark.parametrize("family", FORMULAS)
def test_a_saved_fit_predicts_answers_and_takes_more_rows(tmp_path, family):
    first = cj.regress(FORMULAS[family], DATA, family).fit(draws=250, seed=1)
    first.save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    new, (name,) = fit.predict(DATA[["x", "f", "n"]], seed=1), fit.predict()
    assert new[name].draws.shape[2] == ROWS
    if family != "categorical":
        assert_allclose(new.expected(name).mean(), first.predict().expected(name).mean())
    assert np.isfinite(fit.effect("x").draws).all() and np.isfinite(fit.loo(refits=0).elpd)

    model = fit.posterior.model
    point = {key: values[0] for key, values in fit.posterior.values(model.parameters).items()}
    twice = fit.update(DATA).posterior.model
    assert log_likelihood(twice, point) == pytest.approx(2 * log_likelihood(model, point), 1e-10)


def test_unordered_categories_keep_their_labels_and_have_no_mean():
    fit = cj.regress("o ~ x; mu3 ~ 1", DATA, "categorical").fit(seed=1)
    assert list(fit) == ["mu2_Intercept", "mu2_x", "mu3_Intercept", "mu4_Intercept", "mu4_x"]
    predicted = fit.predict({"x": [0]}, seed=1)
    assert set(predicted["o"].draws.ravel()) == set(predicted.probabilities("o").columns) == {1, 2, 3, 4}
    with pytest.raises(cj.ConjugoError, match="not in any order"):
        predicted["o"].mean()
    assert_allclose(fit.effect("x").draws.sum(-1), 0, atol=1e-6)


def test_counts_by_category_are_their_rows_one_at_a_time():
    long = pd.DataFrame(
        {"x": np.repeat(x, 8), "c": np.repeat(np.tile(["k1", "k2", "k3"], ROWS), COUNTS.ravel())}
    )
    counted = cj.regress("cbind(k1, k2, k3) ~ x", DATA, "multinomial")
    one, other = counted.mle(), cj.regress("c ~ x", long, "categorical").mle()
    assert (one["muk3_x"], one.se["muk3_x"]) == pytest.approx((other["muk3_x"], other.se["muk3_x"]), 1e-5)
    assert counted.fit(draws=100, seed=1).predict(DATA[:2])["cbind(k1, k2, k3)"].labels[1] == (
        "k1",
        "k2",
        "k3",
    )


def test_a_parameter_answers_to_its_name_in_brms():
    fit = cj.regress("low ~ x", DATA, "zero_inflated_beta").fit(draws=100, seed=1)
    assert fit["phi"].mean() == fit["concentration"].mean()


def breslow(rows):
    """The maximum of the partial likelihood, and its standard error."""
    t, f, start = (rows[name].to_numpy() for name in ("t", "f", "start"))
    at_risk = (start < t[:, None]) & (t >= t[:, None]) & (f == f[:, None])

    def loss(slope):
        return rows.d @ (np.log(at_risk @ np.exp(slope * rows.x.values)) - slope * rows.x.values)

    best = optimize.minimize_scalar(loss, tol=1e-12).x
    return best, 1e-3 / np.sqrt(loss(best + 1e-3) - 2 * loss(best) + loss(best - 1e-3))


def test_cox_with_strata_and_tied_times_is_breslows_fit_exactly():
    rows = DATA.assign(t=np.minimum(np.ceil(3 * DATA.t), 5), start=0)
    best = cj.regress("Surv(t, d) ~ x + strata(f)", rows, "cox").mle()
    assert (best["x"], best.se["x"]) == pytest.approx(breslow(rows), 1e-5)


def test_cox_with_delayed_entry_is_near_breslows_fit():
    rows = DATA.assign(start=np.resize([0, 0.1, 0.3], ROWS)).query("t > start")
    best, (slope, error) = cj.regress("Surv(start, t, d) ~ x + strata(f)", rows, "cox").mle(), breslow(rows)
    assert best["x"] == pytest.approx(slope, abs=0.2 * error)
    assert best.se["x"] == pytest.approx(error, 0.03)


def test_cox_gives_hazard_ratios_and_the_survival_that_was_seen():
    fit = cj.regress("t | event(d) ~ x + strata(f)", DATA, "cox").fit(seed=1)
    assert_healthy(fit)
    assert_allclose(fit.effect("x", scale="hazard ratio").draws, np.exp(fit["x"].draws), rtol=1e-5)
    seen = stats.ecdf(stats.CensoredData.right_censored(DATA.t, DATA.d == 0)).sf.evaluate([0.3, 1])
    assert_allclose(fit.predict().survival("t", [0.3, 1]).mean().mean(0), seen, atol=0.04)
    assert fit.means().quantile(0.999) < DATA.t.max()


@pytest.mark.parametrize(("level", "spread"), [(0.5, 0.0), (0.9, 0.0), (0.25, 0.8)])
def test_a_quantiles_intervals_are_as_wide_as_its_sampling_error(level, spread):
    """Against the sandwich at the true densities. A free sigma gives 0.6 to 0.8 of it."""
    generator = np.random.default_rng(1)
    u = generator.uniform(-1, 1, 4000)
    y = u + (1 + spread * u) * generator.normal(size=len(u))
    fit = cj.regress("y ~ u", {"y": y, "u": u}, f"quantile({level})").fit(seed=1)
    design, z = np.column_stack([np.ones(len(u)), u]), stats.norm.ppf(level)
    bread = np.linalg.inv((design.T * stats.norm.pdf(z) / (1 + spread * u)) @ design)
    errors = np.sqrt(level * (1 - level) * np.diag(bread @ design.T @ design @ bread))
    assert all(0.8 < ratio < 1.5 for ratio in [fit["Intercept"].sd(), fit["u"].sd()] / errors)
    assert np.mean(y < fit.predict().expected("y").mean()) == pytest.approx(level, abs=0.005)


def test_a_quantile_that_cannot_be_calibrated_says_so():
    with pytest.warns(DataWarning, match="half as wide"):
        model = cj.regress("y ~ x + (1 | o)", DATA, "quantile(0.8)")
    assert "sigma" in model.structure.parameters


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("c ~ x; muA ~ 1", "categorical", "first category, A, has none"),
        ("c ~ x", "dirichlet", "choose the categorical family"),
        ("cbind(k1, k2, k3) ~ x", "binomial", "multinomial or dirichlet"),
        ("cbind(k1, k2) | trials(n) ~ x", "multinomial", "add up to .* not to 8"),
        ("cbind(s1, s2) ~ x", "dirichlet", "add up to .* not to 1"),
        ("cbind(k1, k2, k3) | cens(d) ~ x", "multinomial", "one number in each row"),
        ("ends ~ x", "zero_inflated_beta", "strictly between 0 and 1, or 0"),
        ("I(90 * angle) ~ x", "von_mises", "For degrees"),
        ("t ~ x + strata(f)", "weibull", "for the cox family"),
        ("t ~ strata(floor(30 * x))", "cox", "too few for a baseline"),
        ("t | event(0 * d) ~ x", "cox", "no hazard to estimate"),
        ("t ~ x + frailty(f)", "cox", r"write \(1 \| g\)"),
        ("y ~ x", "quantile(90)", "between 0 and 1"),
        ("y ~ x; quantile ~ x", "quantile", r"quantile\(0.9\)"),
    ],
)
def test_a_mistake_is_named(formula, family, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.regress(formula, DATA, family)


def test_the_shell_fits_a_quantile(tmp_path, capsys):
    DATA.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(
            ["fit", str(tmp_path / "rows.csv"), "y ~ x", "--family", "quantile(0.8)", "--seed", "1", "--json"]
        )
    assert json.loads(capsys.readouterr().out)["parameters"].keys() == {"Intercept", "x"}


def test_a_few_student_rows_still_have_an_expected_value():
    fit = cj.regress("y ~ 1", {"y": [0.1, -0.2, 0.05, 0.3, 9.0, -0.1]}, "student").fit(seed=1)
    assert fit["nu"].draws.min() > 1
    assert fit.predict(1).expected("y").mean() == pytest.approx(fit["Intercept"].mean())
