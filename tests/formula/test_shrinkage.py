"""Horseshoe and R2D2 priors for coefficients, against their definitions and with more columns than rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from conjugo.cli import main
from conjugo.formula.defaults import measures
from conjugo.model.structure import total


def wide(rows, columns, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, columns))
    y = 5 + 3 * x[:, 0] - 2 * x[:, 1] + 0.5 * generator.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


DATA = wide(30, 4).assign(x2=lambda rows: 100 * rows.x2 + 1000)
X = DATA.drop(columns="y").to_numpy()
BETA, LOCAL = np.array([3, -2, 0.001, 0.1]), np.array([9, 4, 0.5, 0.2])


def prior_at(model, name, point):
    return model.structure.parameters[name].distribution.map(lambda expr, _: ir.substitute([expr], point)[0])


def test_a_horseshoe_with_no_scale_is_that_of_piironen_and_vehtari():
    model = cj.regress("y ~ .", DATA, priors={"coefficients": "horseshoe(par_ratio=0.2)"})
    point = {"sigma": 0.5, "scale(coefficients)": 0.1, "_local(_shrunk(coefficients))": LOCAL}
    tau, slab = 0.5 * 0.1, 2.5 * DATA.y.std(ddof=0)
    expected = np.sqrt(slab**2 * LOCAL**2 / (slab**2 + tau**2 * LOCAL**2)) * tau / X.std(axis=0)
    np.testing.assert_allclose(prior_at(model, "_shrunk(coefficients)", point).sd(), expected)
    assert prior_at(model, "scale(coefficients)", {}).median() == pytest.approx(0.2 / np.sqrt(30))
    centre = prior_at(model, "Intercept", {"_shrunk(coefficients)": BETA}).mean()
    assert centre == pytest.approx(DATA.y.mean() - X.mean(axis=0) @ BETA)


def test_a_scale_that_is_given_is_for_the_coefficients_as_reported():
    model = cj.regress("y ~ .", DATA, priors={"coefficients": cj.Horseshoe(0.1)})
    found = prior_at(model, "_shrunk(coefficients)", {"_local(_shrunk(coefficients))": LOCAL})
    np.testing.assert_allclose(found.sd(), 0.1 * LOCAL)


def test_r2d2_gives_the_explained_variance_its_beta_prior():
    model = cj.regress("y ~ .", DATA, priors={"coefficients": "R2D2(mean_R2=0.3, prec_R2=10, cons_D2=2)"})
    drawn = model.prior_predictive(2000, seed=1)
    explained, sigma = (drawn[name].draws.ravel() for name in ("R2(coefficients)", "sigma"))
    shares = stats.dirichlet([2] * 4).rvs(2000, random_state=1)[:, 0]
    expected = np.sqrt(shares * stats.betaprime(3, 7).rvs(2000, random_state=2))
    expected *= stats.norm.rvs(size=2000, random_state=3)
    assert stats.kstest(explained, stats.beta(3, 7).cdf).pvalue > 0.001
    assert stats.ks_2samp(drawn["x2"].draws.ravel() * X[:, 2].std() / sigma, expected).pvalue > 0.001


def test_each_name_is_a_block_and_other_priors_stay_apart():
    priors = {"coefficients": cj.R2D2(), "x1": cj.Normal(0, 5), "f": cj.Horseshoe()}
    rows = DATA.assign(f=np.resize(list("abc"), 30))
    model = cj.regress("y ~ x0 + f + x1 + x2", rows, priors=priors)
    assert model.encoder.order[:6] == ["Intercept", "x0", "f[b]", "f[c]", "x1", "x2"]
    point = {"Intercept": 1.0, "x1": 2.0, "sigma": 3.0}
    point |= {"_shrunk(coefficients)": np.array([0.5, 0.01]), "_shrunk(f)": np.array([-1.0, 4])}
    mean = 1 + X[:, :3] @ [0.5, 2, 0.01] + np.resize([0, -1, 4], 30)
    found = ir.evaluate([total(model.structure.observations), model.structure.quantity("f[c]")], point)
    assert found == pytest.approx([stats.norm(mean, 3).logpdf(rows.y).sum(), 4])


def test_a_factor_with_many_levels_is_a_block():
    rows = wide(330, 2).assign(f=np.arange(330) % 110)
    model = cj.regress("y ~ x0 + x1 + factor(f)", rows, priors={"coefficients": cj.Horseshoe()})
    assert model.structure.parameters["_local(factor(f))"].shape == (109,)


def test_no_shrunk_column_is_refused_or_factorised(monkeypatch):
    widths, factorise = [], measures.triangular_factor
    monkeypatch.setattr(
        measures,
        "triangular_factor",
        lambda matrix, *rest: widths.append(matrix.shape[1]) or factorise(matrix, *rest),
    )
    rows = wide(20, 2100).assign(copy=lambda rows: rows.x0, constant=1.0, y=lambda rows: rows.y > 5)
    model = cj.regress("y ~ .", rows, "bernoulli", {"coefficients": cj.Horseshoe()})
    assert model.structure.parameters["_shrunk(coefficients)"].shape == (2102,) and widths == [0]
    with pytest.raises(cj.ConjugoError, match="50,000 with a Horseshoe"):
        cj.regress("y ~ .", rows, "bernoulli")


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"coefficients": "horseshoe(1)"}, "first number is df"),
        ({"sigma": "Horseshoe(1)"}, "is for coefficients"),
        ({"Intercept": "R2D2()"}, "is for coefficients"),
        ({"coefficients": "Horseshoe([1, 2])"}, "single numbers"),
        ({"coefficients": "R2D2(2)"}, "between 0 and 1"),
    ],
)
def test_misuse_is_explained(priors, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.regress("y ~ .", DATA, priors=priors)


def test_the_only_point_estimate_ignores_the_prior():
    model = cj.regress("y ~ .", DATA, priors={"coefficients": cj.Horseshoe()})
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(30)]), DATA.y)[0]
    assert model.mle()["x1"] == pytest.approx(expected[1], 1e-6)
    for method in (model.map, model.empirical_bayes, model.map2):
        with pytest.raises(cj.ConjugoError, match=r"Use fit\(\)"):
            method()


@pytest.mark.parametrize("prior", ["Horseshoe()", "R2D2()"])
def test_the_life_of_a_fit_with_more_columns_than_rows(tmp_path, capsys, prior):
    rows, data, saved = wide(24, 25), tmp_path / "rows.csv", tmp_path / "fit.nc"
    rows[:20].to_csv(data, index=False)
    options = ["--prior", f"coefficients={prior}", "--seed", "1", "--out", str(saved), "--json"]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(data), "y ~ .", *options])
    found = json.loads(capsys.readouterr().out)["parameters"]
    assert abs(found["x0"]["mean"] - 3) < 4 * found["x0"]["sd"] < 3
    fit = cj.load(saved)
    slopes = np.stack([fit[name].draws for name in rows.columns[:-1]], axis=-1)
    expected = fit["Intercept"].draws[..., None] + slopes @ rows[20:].drop(columns="y").to_numpy().T
    np.testing.assert_allclose(fit.predict(rows[20:]).expected("y").draws, expected)
    np.testing.assert_allclose(fit.effect("x1").draws, fit["x1"].draws, 1e-5)
    assert np.isfinite(fit.loo(refits=0).elpd)
    assert fit.update(rows[20:])["sigma"].sd() < fit["sigma"].sd()
