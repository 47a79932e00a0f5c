"""Effects and means against g-computation by hand and closed forms, draw by draw."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import conjugo as cj


def by_hand(fit, rows, response, weights=None, **changes):
    return np.average(fit.predict(rows.assign(**changes)).expected(response).draws, axis=-1, weights=weights)


def assert_same(answer, draws):
    assert_allclose(answer.draws, draws, rtol=1e-6, atol=1e-8)


def test_contrasts_are_weighted_g_computation(logistic, table):
    a, b, c = (by_hand(logistic, table, "ill", table.w, arm=level) for level in "abc")
    assert logistic.effect("arm").labels == (("b", "c"),)
    assert_same(logistic.effect("arm"), np.stack([b - a, c - a], -1))
    assert_same(logistic.effect("arm", scale="ratio")["c"], c / a)
    assert_same(logistic.effect("arm", scale="odds ratio")["b"], b / (1 - b) / (a / (1 - a)))
    assert_same(logistic.effect("arm", at={"arm": ["c", "a"]}), a - c)
    assert_same(logistic.means("arm").pairs()["b - c"], b - c)
    assert_same(logistic.means("arm").pairs(scale="ratio")["a / b"], a / b)
    yes, no = (by_hand(logistic, table, "ill", table.w, smokes=word) for word in ("yes", "no"))
    assert_same(logistic.effect("smokes"), yes - no)
    assert_same(logistic.effect("smokes")["yes"], yes - no)


def test_a_slope_goes_through_transforms_and_interactions(logistic, table):
    chance = logistic.predict().expected("ill").draws
    steeper = sum(logistic[f"log(x):arm[{a}]"].draws[..., None] * (table.arm == a).values for a in "bc")
    slopes = chance * (1 - chance) * (logistic["log(x)"].draws[..., None] + steeper) / table.x.values
    assert_allclose(logistic.effect("x").draws, np.average(slopes, -1, table.w), rtol=1e-4)
    within = np.average(slopes, -1, table.w * (table.arm == "c"))
    assert_allclose(logistic.effect("x", by="arm")["c"].draws, within, rtol=1e-4)


def test_by_takes_subgroups_and_at_sets_every_row(logistic, table):
    found, weights = logistic.effect("smokes", by="arm", at={"x": [1, 2.5]}), table.w * (table.arm == "b")
    yes, no = (by_hand(logistic, table, "ill", weights, x=2.5, smokes=word) for word in ("yes", "no"))
    assert found.labels == ((1, "2.5"), ("a", "b", "c"))
    assert_same(found[2.5, "b"], yes - no)
    assert_same(found.pairs("arm")["a - b", 1], (found[1, "a"] - found[1, "b"]).draws)
    assert_same(logistic.means("clinic")[3], by_hand(logistic, table, "ill", table.w, clinic=3))
    assert "extrapolates" in " ".join(logistic.means(at={"x": 9}).notes)


def test_post_stratification_divides_the_table(logistic):
    census = pd.DataFrame({"clinic": [0, 1, 99, 99], "region": list("nnss"), "people": [1, 3, 2, 6]})
    census = census.assign(x=[1, 2, 3, 2], arm=list("abca"), smokes="no")
    cells = logistic.predict(census, seed=1).expected("ill").draws
    found = logistic.means("region", census, "people")
    assert_same(found, np.stack([cells[..., :2] @ [0.25, 0.75], cells[..., 2:] @ [0.25, 0.75]], -1))
    standardised = logistic.means(["arm", "region"], census[:2].drop(columns="arm"), "people")
    assert_same(standardised["c", "n"], by_hand(logistic, census[:2], "ill", [1, 3], arm="c"))


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("t", "gamma"),
        ("t", "lognormal"),
        ("t", "weibull"),
        ("t", "exponential"),
        ("count", "negative_binomial"),
        ("count", "zero_inflated_poisson"),
    ],
)
def test_under_a_log_link_a_ratio_is_the_exponential_of_the_coefficient(fitted, table, response, family):
    fit = fitted(f"{response} ~ x + smokes", family)
    assert_allclose(fit.effect("x", scale="ratio").draws, np.exp(fit["x"].draws), rtol=1e-5)
    assert_same(fit.effect("smokes", scale="ratio"), np.exp(fit["smokes"].draws))
    (term,) = fit.posterior.model.observations
    numeric = term.distribution.at_draws(fit.posterior.values(term.distribution.variables), 200, term.shape)
    assert_allclose(fit.means().draws.ravel(), numeric.mean().mean(-1))


@pytest.mark.parametrize("family", ["binomial", "beta_binomial"])
def test_a_binomial_is_averaged_over_its_trials(fitted, table, family):
    fit = fitted("k/n ~ x", family)
    chances = special.expit(fit["Intercept"].draws[..., None] + fit["x"].draws[..., None] * table.x.values)
    assert_same(fit.means(), np.average(chances, -1, table.n))
    assert_same(fit.means(over={"x": table.x[:2]}), chances[..., :2].mean(-1))


def test_an_ordinal_response_is_by_category(fitted, table):
    fit = fitted("grade ~ x + smokes", "ordinal")
    yes, no = (fit.predict(table.assign(smokes=word)).probability("grade", 3).draws for word in ("yes", "no"))
    assert_same(fit.effect("smokes")[3], (yes - no).mean(-1))
    assert_allclose(fit.effect("x").draws.sum(-1), 0, atol=1e-9)
    assert fit.means("smokes").pairs().labels == (("no - yes",), (1, 2, 3))


def test_hazard_ratios_and_survival(fitted, table):
    fit = fitted("t | event(seen) ~ x + smokes", "weibull")
    shape, intercept, x, smokes = (fit[name].draws for name in ("shape", "Intercept", "x", "smokes"))
    assert_same(fit.effect("smokes", scale="hazard ratio"), np.exp(-shape * smokes))
    assert_allclose(fit.effect("x", scale="hazard ratio").draws, np.exp(-shape * x), rtol=1e-5)
    scales = np.exp(intercept[..., None] + x[..., None] * table.x.values)
    lasting = stats.weibull_min.sf(2, shape[..., None], scale=scales)
    assert_same(fit.means("smokes", time=[1, 2])["no", 2], lasting.mean(-1))
    curves = fit.predict(table[:3].assign(smokes="no")).survival("t", [0, 2])
    assert_same(curves[:, 2], lasting[..., :3])
    assert_allclose(np.asarray(curves), np.column_stack([np.ones(3), lasting[..., :3].mean((0, 1))]))


def test_a_slope_leaves_out_jumps_and_stays_in_the_domain(fitted, table):
    fit = fitted("y ~ n + I(n >= 4) + I(n > 6) + I(n == 8)")
    assert_same(fit.effect("n"), fit["n"].draws)
    x = np.geomspace(1e-7, 10, 60)
    fit = cj.regress("y ~ log(x)", {"x": x, "y": table.y[:60]}).fit(100, 2, seed=1)
    assert_allclose(fit.effect("x").draws, fit["log(x)"].draws * (1 / x).mean(), rtol=1e-3)
    with pytest.raises(cj.ConjugoError, match="only in steps"):
        fitted("y ~ I(x > 2)").effect("x")
    with pytest.raises(cj.ConjugoError, match="no slope where w is 0"):
        fitted("y ~ sqrt(w)").effect("w")


@pytest.mark.filterwarnings("ignore::conjugo.formula.DataWarning")
def test_what_an_empty_cell_hides_is_not_given(table):
    rows = table[(table.arm != "c") | (table.smokes != "yes")]
    fit = cj.regress("y ~ arm * smokes", rows).fit(100, 2, seed=1)
    for answer in (fit.means("arm"), fit.means("arm", weights="equal"), fit.effect("smokes", by="arm")):
        assert np.isnan(answer.mean()).tolist() == [False, False, True]
        assert np.isnan((answer > 0).mean()[2]) and "cannot determine" in repr(answer)
        assert np.isnan(answer.summary()["mean"].iloc[2])
    assert np.isnan(fit.means("arm").pairs().mean()).tolist() == [False, True, True]
    with pytest.raises(cj.ConjugoError, match="do not determine"):
        fit.effect("smokes")
    single = table.assign(x=np.where(table.arm == "c", 2.0, table.x))
    slopes = cj.regress("y ~ x * arm", single).fit(100, 2, seed=1).effect("x", by="arm")
    assert np.isnan(slopes.mean()).tolist() == [False, False, True]


def test_a_nested_unit_keeps_its_own_effect(table):
    rows = table.assign(plot=table.smokes + table.clinic.astype(str))
    fit = cj.regress("y ~ smokes + (1 | smokes:plot)", rows).fit(100, 2, seed=1)
    assert_same(fit.effect("smokes"), fit["smokes"].draws)


def test_answers_survive_an_update_a_file_and_a_pickle(table, tmp_path):
    fit = cj.regress("y ~ ns(x, 3) * smokes + (1 | clinic)", table[table.clinic > 1]).fit(100, 2, seed=1)
    fit = fit.update(table[table.clinic <= 1])
    means = fit.means("smokes")
    assert_same(means["yes"], by_hand(fit, table, "y", smokes="yes"))
    fit.save(tmp_path / "fit.nc")
    loaded = cj.load(tmp_path / "fit.nc")
    assert_same(loaded.effect("x", by="clinic"), fit.effect("x", by="clinic").draws)
    assert repr(pickle.loads(pickle.dumps(means))) == repr(means)
    loaded.encoder.sources = ()
    with pytest.raises(cj.ConjugoError, match="over="):
        loaded.effect("x")
    assert_same(loaded.effect("x", over=table), fit.effect("x").draws)


def test_inputs_of_a_model_written_by_hand(table):
    m = cj.Model()
    x, arm = m.data("x", table.x), m.group("arm", table.arm)
    matrix = m.data("X", table[["n", "seen"]])
    level, b = m.param("level", cj.Normal(0, 5), dims="arm"), m.param("b", cj.Normal(0, 1), shape=2)
    c = m.param("c", cj.Normal(0, 1))
    mean = level[arm] + c * (x - x.mean()) ** 2 + matrix @ b + c * table.w.values + cj.where(x > 2, c, 0)
    m.observe("y", cj.Normal(mean, 1), table.y)
    m.observe("other", cj.Normal(c, 1), [0.1, 0.2])
    fit = m.fit(100, 2, seed=1)
    assert_same(fit.effect("x", at={"x": 3}, response="y"), 2 * fit["c"].draws * (3 - table.x.mean()))
    assert_same(fit.effect("arm", response="y")["c"], (fit["level"]["c"] - fit["level"]["a"]).draws)
    assert_same(fit.effect("X[0]", by="arm", response="y")["b"], fit["b"][0].draws)
    assert_same(fit.effect("X[1]", response="y"), fit["b"][1].draws)
    with pytest.raises(cj.ConjugoError, match="response="):
        fit.effect("x")


def test_a_predictor_of_groups_or_of_a_latent_variable(table):
    m = cj.Model()
    clinic, x = m.group("clinic", table.clinic), m.data("x", table.x)
    size = m.data("size", np.arange(8.0), dims="clinic")
    a, b = m.param("a", cj.Normal(0, 1)), m.param("b", cj.Normal(0, 1))
    level = m.param("level", cj.Normal(a * size, 1), dims="clinic")
    latent = m.param("latent", cj.Normal(level[clinic] + b * x, 1))
    m.observe("y", cj.Normal(latent, 1), table.y)
    fit = m.fit(100, 2, seed=1)
    assert_same(fit.effect("size"), fit["a"].draws)
    assert_same(fit.effect("x", by="size")[2], fit["b"].draws)
    assert_same(fit.effect("size", over={"clinic": [1, 2], "x": 1, "size": [1, 2]}), fit["a"].draws)


def test_a_predictor_that_scales_a_prior_is_refused(table):
    m = cj.Model()
    x, b = m.data("x", table.x[:5]), m.param("b", cj.Normal(0, 1))
    m.observe("y", cj.Normal(b * x + m.param("noise", cj.Normal(0, x)), 1), table.y[:5])
    with pytest.raises(cj.ConjugoError, match="enters the prior of noise"):
        m.fit(100, 2, seed=1).effect("x")


def test_in_a_series_the_effect_carries_over(table):
    m = cj.Model()
    b = m.param("b", cj.Normal(0, 1))
    m.observe("y", cj.Normal(b * cj.cumsum(m.data("x", table.x[:9])), 1), table.y[:9])
    fit = m.fit(100, 2, seed=1)
    assert_same(fit.effect("x"), 5 * fit["b"].draws)


@pytest.mark.parametrize(
    ("family", "response"),
    [
        (lambda mean: cj.Truncated(cj.Normal(mean, 1), low=-1, high=20), "t"),
        (
            lambda mean: cj.Mixture(
                [0.3, 0.7], [cj.PointMass(0), cj.Truncated(cj.Poisson(log_rate=mean), 1)]
            ),
            "count",
        ),
        (lambda mean: cj.HalfNormal(cj.exp(mean)), "t"),
    ],
)
def test_other_families_give_their_own_means(table, family, response):
    m = cj.Model()
    rows = table[:12]
    m.observe("y", family(m.param("b", cj.Normal(0, 1)) * m.data("x", rows.x)), rows[response])
    fit = m.fit(20, 2, seed=1, repair=False)
    assert_same(
        fit.means(at={"x": [1, 2]}).pairs()[0], by_hand(fit, rows, "y", x=1) - by_hand(fit, rows, "y", x=2)
    )


def test_a_multinomial_is_by_category(table):
    m = cj.Model()
    m.dimension("kind", ["p", "q", "r"])
    b, x = m.param("b", cj.Normal(0, 1), dims="kind"), m.data("x", table.x[:10])
    counts = table[["n", "w", "k"]].values[:10]
    m.observe("y", cj.Multinomial(counts.sum(1), cj.softmax(x[:, None] * b)), counts, dims=(None, "kind"))
    fit = m.fit(50, 2, seed=1, repair=False)
    assert_same(fit.means(at={"x": 2})["q"], special.softmax(2 * fit["b"].draws, -1)[..., 1])


@pytest.mark.parametrize("family", ["normal", "bernoulli", "poisson"])
def test_sampling_rows_adds_less_than_the_monte_carlo_error(family):
    random, count = np.random.default_rng(2), 20_000
    rows = {"x": random.normal(size=count), "f": random.choice(list("abc"), count, p=[0.6, 0.399, 0.001])}
    rows["y"] = 1 * (random.random(count) < special.expit(rows["x"] - 1))
    fit = cj.regress("y ~ x + f", rows, family).fit(100, 2, seed=1, repair=False)
    inverse = {"normal": lambda eta: eta, "bernoulli": special.expit, "poisson": np.exp}[family]
    slope, levels = fit["x"].draws[..., None], [0, *(fit[f"f[{f}]"].draws[..., None] for f in "bc")]
    base = fit["Intercept"].draws[..., None] + slope * rows["x"]
    own = base + sum(level * (rows["f"] == f) for f, level in zip("abc", levels, strict=True))
    change = (inverse(own + 1e-5 * slope) - inverse(own - 1e-5 * slope)).mean(-1) / 2e-5
    a, b, c = (inverse(base + level).mean(-1) for level in levels)
    pairs = [
        (fit.effect("x"), change),
        (fit.effect("f"), np.stack([b - a, c - a], -1)),
        (fit.means("f").pairs(), np.stack([a - b, a - c, b - c], -1)),
    ]
    if family != "normal":
        pairs.append((fit.effect("x", scale="ratio"), np.exp(change / inverse(own).mean(-1))))
    errors = [np.sqrt(np.square(one.draws - exact).mean((0, 1))) / one.sd() for one, exact in pairs]
    assert all((error < 1 / np.sqrt(200)).all() for error in errors)  # five times what is aimed for
    assert (errors[0] > 1e-5) == (family != "normal")  # rows were sampled, unless the mean is linear


def test_rows_that_are_alike_are_merged():
    random, count = np.random.default_rng(3), 30_000
    rows = pd.DataFrame({"x": random.integers(5, size=count), "f": random.choice(list("ab"), count)})
    rows["y"] = random.poisson(np.exp(rows.x / 5))
    fit = cj.regress("y ~ x * f", rows, "poisson").fit(100, 2, seed=1)
    cells = rows.groupby("x", as_index=False).size()
    assert_allclose(fit.means("f")["b"].draws, by_hand(fit, cells, "y", cells["size"], f="b"), rtol=1e-12)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        (lambda fit: fit.effect("xx"), "Did you mean 'x'"),
        (lambda fit: fit.effect("x", scale="odds"), "no scale"),
        (lambda fit: fit.effect("x", scale="hazard ratio"), "time to an event"),
        (lambda fit: fit.effect("x", by="t"), "give the table with over="),
        (lambda fit: fit.effect("x", at={"arm": "z"}), "no level of arm"),
        (lambda fit: fit.effect("x", at={"x": np.nan}), "finite number"),
        (lambda fit: fit.effect("arm", at={"arm": "a"}), "two of its levels"),
        (lambda fit: fit.effect("clinic", groups="typical"), "cannot be compared"),
        (lambda fit: fit.means("x"), "many values"),
        (lambda fit: fit.means(at={"x": -1}), "must be finite"),
        (lambda fit: fit.means(weights=[1, 2]), "a number for each"),
        (lambda fit: fit.means(weights=-np.ones(120)), "at least 0"),
        (lambda fit: fit.means(over={"x": [1]}), "no column"),
        (lambda fit: fit.means(groups="new"), '"average" or "typical"'),
        (lambda fit: fit.means().pairs(), "nothing to pair"),
    ],
)
def test_bad_questions_are_refused(logistic, question, words):
    with pytest.raises(cj.ConjugoError, match=words):
        question(logistic)


def test_ratios_need_positive_means_and_odds_need_chances(fitted):
    with pytest.raises(cj.ConjugoError, match="above 0"):
        fitted("I(y - 5) ~ smokes").effect("smokes", scale="ratio")
    with pytest.raises(cj.ConjugoError, match="compares chances"):
        fitted("t ~ x + smokes", "gamma").effect("smokes", scale="odds ratio")


def test_the_reference_is_the_formulas_own_and_no_comes_before_yes(table):
    rows = table.assign(smokes=table.smokes.replace("yes", "Yes"))
    fit = cj.regress("y ~ relevel(arm, 'c') + smokes", rows).fit(100, 2, seed=1)
    assert_same(fit.effect("arm")["a"], fit["relevel(arm, 'c')[a]"].draws)
    assert_same(fit.effect("smokes"), fit["smokes"].draws)
    assert_same(fit.means(at={"smokes": [True, False]}).pairs()[0], fit["smokes"].draws)


def test_a_table_needs_no_trials_however_they_are_written(fitted):
    fit = fitted("cbind(k, n - k) ~ x", "zero_inflated_binomial")
    assert_same(fit.means(over={"x": [0]}), (special.expit(fit["Intercept"]) * (1 - fit["zi"])).draws)


def test_a_nonlinear_formula(table):
    priors = {"a_Intercept": "Normal(1, 1)", "b_Intercept": "Normal(0, 1)"}
    fit = cj.regress("t ~ a * x^b; a + b ~ 1", table, priors=priors, nonlinear=True).fit(
        100, 2, seed=1, repair=False
    )
    a, b = fit["a_Intercept"], fit["b_Intercept"]
    assert_allclose(fit.effect("x").draws, np.mean(a * b * table.x.values ** (b - 1)).draws, rtol=1e-5)
