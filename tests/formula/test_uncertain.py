"""mi() and me(), against closed forms, twins written by hand and g-computation."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import conjugo as cj
from conjugo import ir
from conjugo.cli import main
from conjugo.formula import DataWarning
from conjugo.model.structure import total
from support.checks import assert_healthy

ROWS = 200
random = np.random.default_rng(6)
z, s = random.normal(size=ROWS), random.uniform(0.3, 1, ROWS)
true = random.normal(1 + 0.7 * z)
y = random.normal(1 + 2 * true - z)
x, u = np.where(random.random(ROWS) < expit(0.5 * y - 2), np.nan, true), random.normal(true, s)
k, f = 1 * (random.random(ROWS) < expit(true - z - 1)), np.resize(list("ab"), ROWS)
DATA = pd.DataFrame({"y": y, "k": k, "z": z, "x": x, "u": u, "s": s, "f": f, "g": np.arange(ROWS) % 8})
MI, ME = "y ~ mi(x) + z; x | mi() ~ z", "y ~ me(u, s) + z"
SEEN, LATENT = ~np.isnan(x), random.normal(size=ROWS)


def log_density(model, point, *latent):
    """Of the responses and the latent values."""
    terms = [*model.observations, *(model.parameters[f"_latent({name})"] for name in latent)]
    return ir.evaluate([total(terms)], point)[0]


def test_the_maximum_with_missing_values_is_that_of_the_factored_likelihood():
    """Anderson (1957): regress y on z in all rows, and x on both where it was seen."""

    def regression(response, columns):
        design = np.column_stack([np.ones(len(response)), *columns])
        slopes, squares = np.linalg.lstsq(design, response)[:2]
        return slopes, squares[0] / len(response)

    (_, of_y), (slopes, of_x) = regression(y, [z]), regression(x[SEEN], [z[SEEN], y[SEEN]])
    variance = of_x + slopes[2] ** 2 * of_y
    best = cj.regress(MI, DATA).mle()
    assert [best["y_mi(x)"], best["sigma_x"] ** 2] == pytest.approx(
        [slopes[2] * of_y / variance, variance], 1e-5
    )


@pytest.mark.parametrize("formula", ["y ~ me(u, 0.6) + z", "y ~ mi(u) + z; u | mi(0.6) ~ z"])
def test_the_maximum_with_a_known_error_is_the_correction_for_attenuation(formula):
    covariance = np.cov([u, z, y], bias=True)
    expected = np.linalg.solve(covariance[:2, :2] - np.diag([0.36, 0]), covariance[:2, 2])
    model = cj.regress(formula, DATA)
    best = model.mle()
    assert [best[name] for name in model.encoder.order[1:3]] == pytest.approx(expected, 1e-5)


def test_interactions_and_other_parameters_read_the_true_value():
    formula = "y ~ mi(x) * f + mi(x):me(u, s); sigma ~ mi(x); x | mi() ~ z"
    model = cj.regress(formula, DATA, ["normal", "student"]).structure
    point = {"y_Intercept": 1, "y_mi(x)": 2, "y_f[b]": 3, "y_mi(x):f[b]": -1, "y_mi(x):me(u, s)": 0.5}
    point |= {"sigma_y_Intercept": 0.3, "sigma_y_mi(x)": 0.1, "x_Intercept": 1, "x_z": 0.5, "sigma_x": 2}
    point |= {"nu_x": 4, "meanme_u": 1, "sdme_u": 1.5, "_slope(me(u, s), x)": 0.4}
    point |= {"_slopes(me(u, s))": np.array([0.2]), "_latent(x)": LATENT, "_latent(u)": LATENT[::-1]}
    whole, second, b = np.where(SEEN, x, LATENT), LATENT[::-1], f == "b"
    mean = 1 + (2 - b + 0.5 * second) * whole + 3 * b
    centre = np.where(SEEN, x, np.sort(x)[SEEN.sum() // 2]).mean()
    population, law = 1 + 0.2 * (b - b.mean()) + 0.4 * (whole - centre), stats.t(4, 1 + 0.5 * z, 2)
    parts = [stats.norm.logpdf(y, mean, np.exp(0.3 + 0.1 * whole)), law.logpdf(x)[SEEN], law.logpdf(LATENT)]
    parts += [stats.norm.logpdf(second, population, 1.5), stats.norm.logpdf(u, second, s)]
    assert log_density(model, point, "x", "u") == pytest.approx(sum(part.sum() for part in parts), 1e-10)


def test_a_missing_yes_or_no_is_summed_over():
    rows = DATA.assign(b=pd.Series(true > 1, dtype="boolean").where(SEEN))
    best = cj.regress("y ~ mi(b); b | mi() ~ z", rows, ["normal", "bernoulli"]).mle()
    chance = expit(best["b_Intercept"] + best["b_z"] * z)
    no, yes = (
        stats.bernoulli.pmf(b, chance)
        * stats.norm.pdf(y, best["y_Intercept"] + b * best["y_mi(b)"], best["sigma_y"])
        for b in (0, 1)
    )
    assert best.objective == pytest.approx(
        np.log(np.where(SEEN, np.where(true > 1, yes, no), no + yes)).sum()
    )


def test_the_posterior_is_that_of_a_twin_written_by_hand():
    priors = {"coefficients": cj.Normal(0, 3), "Intercept": cj.Normal(0, 3), "meanme_u": cj.Normal(0, 3)}
    fit = cj.regress("k ~ me(u, s)", DATA, "bernoulli", priors | {"sdme_u": cj.HalfNormal(2)}).fit(seed=1)
    m = cj.Model()
    a, b, mean = (m.param(name, cj.Normal(0, 3)) for name in ("Intercept", "me(u, s)", "meanme_u"))
    values = m.param("_true(u)", cj.Normal(mean, m.param("sdme_u", cj.HalfNormal(2))), shape=ROWS)
    m.observe("u", cj.Normal(values, s), u)
    m.observe("k", cj.Bernoulli(logit=a + b * values), k)
    twin = m.fit(seed=2)
    assert_healthy(fit)
    for name in [*fit, "_true(u)"]:  # with 800 effective draws each, 0.25 sds is five standard errors
        assert np.abs((fit[name].mean() - twin[name].mean()) / twin[name].sd()).max() < 0.25, name


@pytest.mark.parametrize(
    ("formula", "column"), [("k ~ mi(x) * z; x | mi() ~ z", "x"), ("k ~ me(u, s) * z", "u")], ids=["mi", "me"]
)
def test_effects_are_of_the_true_value_and_hold_it_still(formula, column):
    model = cj.regress(formula, DATA, ["bernoulli", "normal"][: 1 + (column == "x")])
    fit = model.fit(draws=50, seed=1, repair=False)
    a, b, c, d = (fit[name].draws[..., None] for name in model.encoder.order[:4])
    values = fit[f"_true({column})"].draws
    chance = expit(a + b * values + (c + d * values) * z)
    for name, slope in {column: b + d * z, "z": c + d * values}.items():
        np.testing.assert_allclose(fit.effect(name).draws, (slope * chance * (1 - chance)).mean(-1), 1e-5)
    expected = expit(a + 2 * b + (c + 2 * d) * z).mean(-1)
    for over in (None, DATA):  # an average may be taken from a sample of the rows
        np.testing.assert_allclose(fit.means(at={column: 2}, over=over).draws, expected, atol=0.01)
    assert np.isfinite(fit.effect(column, over=DATA[:20]).mean() + fit.means(weights="equal").mean())


def test_new_rows_draw_what_is_unknown_of_them():
    """Each check of 4,000 scores has a false-alarm rate of 0.1%."""
    fit = cj.regress(MI, DATA).fit(seed=1)
    a, b, c, d, e, sd, _ = (fit[name].draws for name in fit)
    means = fit.predict({"x": [2, None], "z": [1, 1]}, seed=1).expected("y").draws
    np.testing.assert_allclose(means[..., 0], a + 2 * b + c)
    assert stats.kstest((((means[..., 1] - a - c) / b - d - e) / sd).ravel(), "norm").pvalue > 0.001

    fit = cj.regress("y ~ me(u, s)", DATA).fit(seed=1)
    a, b, mean, sd, _ = (fit[name].draws for name in fit)
    np.testing.assert_allclose(fit.predict({"u": [3]}).expected("y").draws[..., 0], a + 3 * b)
    drawn = (fit.predict({"u": [3], "s": [2]}, seed=1).expected("y").draws[..., 0] - a) / b
    share = sd**2 / (sd**2 + 4)
    assert (
        stats.kstest(((drawn - mean - share * (3 - mean)) / (2 * share**0.5)).ravel(), "norm").pvalue > 0.001
    )


@pytest.mark.parametrize(("formula", "column"), [(MI, "x"), ("y ~ me(u, s)", "u")], ids=["mi", "me"])
def test_a_saved_fit_is_updated_as_all_the_rows_would_be(tmp_path, formula, column):
    rows = DATA.assign(x=DATA.x.where(DATA.index < 190))
    cj.regress(formula, rows[:190]).fit(draws=100, seed=1).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc").update(rows[190:])
    whole = cj.regress(formula, rows).structure
    point = {name: values[0] for name, values in fit.posterior.values(whole.parameters).items()}
    assert log_density(fit.posterior.model, point, column) == pytest.approx(log_density(whole, point, column))
    np.testing.assert_allclose(fit.effect(column).draws, fit[list(fit)[1]].draws, 1e-6)
    assert fit.check().rows() and fit.r2().mean() > 0.5 and fit.plot("effect", column).axes
    if column == "u":
        with pytest.raises(cj.ConjugoError, match="no column 's'"):
            fit.update(rows[:3].drop(columns="s"))


def test_leaving_out_a_row_keeps_its_measurement():
    fit = cj.regress("y ~ me(u, s)", DATA).fit(seed=1)
    a, b, mean, sd, sigma = (fit[name].draws.reshape(-1, 1) for name in fit)
    share = sd**2 / (sd**2 + s**2)
    densities = stats.norm.pdf(
        y, a + b * (mean + share * (u - mean)), np.sqrt(sigma**2 + b**2 * share * s**2)
    )
    assert fit.loo().elpd == pytest.approx(-np.log((1 / densities).mean(0)).sum(), abs=0.5)
    found = cj.compare({"me": fit, "naive": cj.regress("y ~ u", DATA).fit(seed=1)})
    assert found.loo.keys() == {"me", "naive"} and "Compare these by elpd" in found.problems[0]


def test_a_column_that_is_also_used_as_it_stands_loses_its_rows():
    with pytest.warns(DataWarning, match=f"Dropped {(~SEEN).sum()} of"):
        cj.regress("y ~ mi(x) + x:z; x | mi() ~ 1", DATA)


def test_a_mixed_model_is_drawn_and_names_its_point_estimate():
    model = cj.regress("y ~ me(u, s) + (1 | g)", DATA)
    assert model.fit(draws=100, seed=1, repair=False).plot("effect", "u").axes
    with pytest.raises(cj.ConjugoError, match=r"Use empirical_bayes\(\)"):
        model.mle()


def test_the_shell_keeps_rows_with_missing_values(tmp_path, capsys):
    data, saved = str(tmp_path / "rows.csv"), str(tmp_path / "fit.nc")
    DATA.to_csv(data, index=False)
    commands = {
        "y_mi(x)": ["fit", data, MI, "--seed", "1", "--out", saved],
        "y[199]": ["predict", saved, data],
    }
    for name, command in commands.items():
        with pytest.raises(SystemExit, match="0"):
            main([*command, "--json"])
        assert name in json.loads(capsys.readouterr().out)["parameters"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ mi(x) + z + f", r"Add a part such as 'x \| mi\(\) ~ z \+ f'"),
        ("y ~ mi(log(x))", "name of a column"),
        ("y ~ I(mi(x)^2); x | mi() ~ 1", "cannot be inside"),
        ("y ~ (mi(x) | g); x | mi() ~ 1", "cannot be inside"),
        ("y ~ mi(x); x | mi() ~ y", "each predict the other"),
        ("x | mi() ~ mi(x)", "both sides"),
        ("y ~ mi(x); x | mi() ~ mi(u); u | mi() ~ mi(z); z | mi() ~ mi(x)", "depends on x itself"),
        ("y ~ mi(x); x | cens(k) ~ 1", "no options but"),
        ("y ~ mi(x); x | mi() ~ ar()", r"cannot have ar\(\)"),
        ("y | weights(s) ~ me(u, s)", "no weights"),
        ("y ~ me(u, z)", "must be at least 0"),
        ("y ~ me(u, absent)", "no column 'absent'"),
        ("y ~ me(u, s, gr=g)", r"me\(x, sdx\)"),
        ("y ~ me(u, s) + me(u, 1)", "disagree"),
        ("y ~ me(u, s); u ~ z", r"write mi\(u\)"),
        ("y | mi(s) + trunc(lb=-99) ~ z", "only in the normal family"),
    ],
)
def test_misuse_is_explained(formula, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.regress(formula, DATA)
