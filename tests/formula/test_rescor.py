"""Several responses with correlated residuals, against SciPy and multivariate least squares."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from conjugo.cli import main
from conjugo.model.structure import total
from support.checks import assert_healthy

ROWS = 150
random = np.random.default_rng(2)
R = np.array([[1, 0.7, -0.2], [0.7, 1, 0], [-0.2, 0, 1]])
x, noise = random.normal(size=ROWS), random.multivariate_normal(np.zeros(3), R, ROWS)
DATA = pd.DataFrame(np.outer(x, [1, -1, 0]) + noise * [1, 2, 0.5], columns=list("abc"))
DATA = DATA.assign(x=x, w=np.arange(ROWS) % 3, g=np.arange(ROWS) % 6)
GAPS = DATA.assign(**{name: DATA[name].mask(random.random(ROWS) < 0.3) for name in "abc"})


@pytest.mark.parametrize("rows", [DATA, GAPS], ids=["whole", "gaps"])
@pytest.mark.parametrize("family", ["normal", "student"])
@pytest.mark.parametrize("varies", [False, True])
def test_the_likelihood_is_that_of_the_values_seen(rows, family, varies):
    formula = "mvbind(a, b) | weights(w) ~ x; c | weights(w) ~ 1" + "; sigma ~ x" * varies
    model = cj.regress(formula, rows, family).structure
    point = {"a_Intercept": 0.1, "a_x": 1.0, "b_Intercept": 0.0, "b_x": -1.0, "c_Intercept": 0.2, "nu": 5.0}
    point |= {"sigma_a": 1.0, "sigma_b": 2.0, "sigma_c": 1.0, "sigma_c_Intercept": 0.0, "sigma_c_x": 0.2}
    expected = 0
    for *y, at, weight, _ in rows.to_numpy():
        seen, sds = ~np.isnan(y), np.array([1, 2, np.exp(0.2 * at * varies)])
        if seen.any():
            centre, scale = np.array([0.1 + at, -at, 0.2])[seen], (R * np.outer(sds, sds))[seen][:, seen]
            law = stats.multivariate_t(centre, scale, df=5 if family == "student" else np.inf)
            expected += weight * law.logpdf(np.array(y)[seen])
    assert ir.evaluate([total(model.observations)], point | {"_rescor": R})[0] == pytest.approx(
        expected, 1e-10
    )


def test_the_maximum_is_multivariate_least_squares():
    best, design = cj.regress("mvbind(a, b, c) ~ x", DATA).mle(), np.column_stack([np.ones(ROWS), x])
    slopes = np.linalg.lstsq(design, DATA[list("abc")])[0]
    residuals = DATA[list("abc")] - design @ slopes
    assert [best[f"{name}_x"] for name in "abc"] == pytest.approx(slopes[1], abs=1e-6)
    assert best["sigma_b"] == pytest.approx(residuals.b.std(ddof=0), 1e-6)
    assert best["rescor(a,c)"] == pytest.approx(residuals.a.corr(residuals.c), abs=1e-6)


def test_one_response_fills_in_for_another_as_in_the_factored_likelihood():
    """Anderson (1957): where b is missing when a is large, its mean is found by regression on a."""
    rows = DATA.assign(b=(DATA.b + 3 * x).mask(DATA.a > 0.5))
    slope, intercept = np.polyfit(*rows.dropna()[["a", "b"]].T.to_numpy(), 1)
    best = cj.regress("mvbind(a, b) ~ 1", rows).mle()
    assert best["b_Intercept"] == pytest.approx(intercept + slope * rows.a.mean(), abs=1e-6)


@pytest.mark.parametrize("family", ["normal", "student"])
def test_a_missing_response_is_predicted_given_the_other(family):
    rows = DATA.assign(a=DATA.a.mask(DATA.index == 0, 6), b=DATA.b.mask(DATA.index == 0))
    fit = cj.regress(
        "mvbind(a, b) ~ x", rows, family, {"nu": "Gamma(40, rate=10)"} if family != "normal" else {}
    )
    fit = fit.fit(seed=1)
    a, b = (fit[f"{name}_Intercept"].draws + x[0] * fit[f"{name}_x"].draws for name in "ab")
    score, r, sd = (6 - a) / fit["sigma_a"].draws, fit["rescor(a,b)"].draws, fit["sigma_b"].draws
    found = (fit.predict(seed=1)["b"].draws[..., 0] - b - r * sd * score) / (sd * np.sqrt(1 - r**2))
    if family == "student":
        nu = fit["nu"].draws
        found = stats.norm.ppf(stats.t.cdf(found * np.sqrt((nu + 1) / (nu + score**2)), nu + 1))
    assert stats.kstest(found.ravel(), "norm").pvalue > 0.001


def test_the_life_of_a_fit(tmp_path):
    formula = "mvbind(a, b) ~ x + (1 | g)"
    cj.regress(formula, GAPS[:120]).fit(draws=100, seed=1).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc").update(GAPS[120:])
    whole = cj.regress(formula, GAPS).structure
    point = {name: values[0] for name, values in fit.posterior.values(whole.parameters).items()}
    assert (
        np.ptp(ir.evaluate([total(one.observations) for one in (whole, fit.posterior.model)], point)) < 1e-9
    )
    assert list(fit.predict({"x": [0]}, groups="average")) == ["a", "b"]
    np.testing.assert_allclose(fit.effect("x", response="b").draws, fit["b_x"].draws, 1e-6)
    assert len(fit.loo(refits=0).pointwise) == GAPS[["a", "b"]].notna().any(axis=1).sum()
    assert set(fit.check().to_frame().response) == {"a", "b"} and 0.3 < fit.r2("a").mean() < 0.7
    assert fit.plot("effect", "x", response="a").axes


def test_new_rows_are_drawn_together():
    model = cj.regress("a ~ x; b ~ x", DATA)
    fit = model.fit(seed=1)
    assert_healthy(fit)
    found = fit.predict({"x": [0.0]}, seed=1)
    # A correlation of 4,000 pairs has a standard error of 0.01 here.
    correlation = np.corrcoef(found["a"].draws.ravel(), found["b"].draws.ravel())[0, 1]
    assert correlation == pytest.approx(fit["rescor(a,b)"].mean(), abs=0.04)
    assert model.prior_predictive(10, seed=1)["b"].draws.shape == (1, 10, ROWS)


@pytest.mark.parametrize(
    ("formula", "family", "reason"),
    [
        ("a ~ x; w ~ x", ["normal", "poisson"], "not all normal"),
        ("a ~ x; b ~ x + a", "normal", "a is also a predictor"),
        ("a | cens(1 - w) ~ x; b ~ x", "normal", "a is censored"),
        ("a | weights(w) ~ x; b ~ x", "normal", "weights differ"),
        ("mvbind(a, b) ~ x; nu ~ x", "student", "formula for nu"),
    ],
)
def test_where_residuals_cannot_be_correlated_the_reason_is_given(formula, family, reason):
    model = cj.regress(formula, DATA, family)
    assert "_rescor" not in model.structure.parameters and reason in model.encoder.notes[-1]
    with pytest.raises(cj.ConjugoError, match=reason):
        cj.regress(f"{formula}; set_rescor(TRUE)", DATA, family)


@pytest.mark.parametrize("joint", [";", " +"])
def test_they_can_be_independent(joint):
    model = cj.regress(f"mvbind(a, b) ~ x - 1{joint} set_rescor(FALSE)", DATA)
    assert model.encoder.order == ["a_x", "sigma_a", "b_x", "sigma_b"]


@pytest.mark.parametrize("formula", ["set_rescor(TRUE)", "a ~ x:set_rescor(TRUE)", "a ~ x; set_rescor(3)"])
def test_a_stray_setting_is_refused(formula):
    with pytest.raises(cj.ConjugoError, match="Write set_rescor once"):
        cj.regress(formula, DATA)


def test_the_shell_fits_and_predicts_them(tmp_path, capsys):
    data, saved = str(tmp_path / "rows.csv"), str(tmp_path / "fit.nc")
    GAPS.to_csv(data, index=False)
    fit = ["fit", data, "mvbind(a, b) ~ x", "--prior", "rescor=LKJ(eta=2)", "--seed", "1", "--out", saved]
    for command, names in [(fit, {"rescor(a,b)"}), (["predict", saved, data], {"a[0]", "b[149]"})]:
        with pytest.raises(SystemExit, match="0"):
            main([*command, "--json"])
        assert names <= json.loads(capsys.readouterr().out)["parameters"].keys()
