"""Predictions that are made a few rows at a time, against NumPy on all their draws."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from conjugo.inference import kfold, predicted_rows, predictor, rowwise
from conjugo.inference.draws import Draws
from conjugo.results.prediction import PredictedByRows
from conjugo.results.quantiles import quantiles

ROWS, GROUPS = 330, 30


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(1)
    g, x = np.arange(ROWS) % GROUPS, random.normal(size=ROWS)
    y = random.normal(x + random.normal(size=GROUPS)[g])
    return {"x": x, "g": g, "y": y, "won": y > 0, "grade": np.digitize(y, [-1, 1])}


@pytest.fixture(scope="module")
def mixed(rows):
    return cj.regress("y ~ x + (1 | g)", rows).fit(100, 2, seed=1)


def in_small_blocks(monkeypatch):
    for name, value in {"FEWEST_NUMBERS": 100, "BLOCK": 200 * 12, "_ACROSS_ROWS": ROWS * 70}.items():
        monkeypatch.setattr(predicted_rows, name, value)


def assert_summaries_are_of_its_draws(marginal):
    assert isinstance(marginal, PredictedByRows)
    table, ends, one, sd = marginal.summary(), marginal.interval(0.8), marginal.at(-2).draws, marginal.sd()
    mean, total = marginal.mean(), np.sum(marginal).draws
    assert "draws" not in vars(marginal)
    draws, how = marginal.draws, "inverted_cdf" if marginal.discrete else "linear"
    whole = cj.Marginal("y", marginal.shape, lambda: draws, discrete=marginal.discrete)
    pairs = [
        (table, whole.summary()),
        (ends, np.quantile(draws, [0.1, 0.9], axis=(0, 1), method=how)),
        (one, draws[..., -2]),
        (sd, draws.std((0, 1), ddof=1)),
        (mean, draws.mean((0, 1))),
        (total, draws.sum(-1)),
    ]
    np.testing.assert_allclose(*(np.array(one)[:, :6] for one in pairs[0]), rtol=1e-7, atol=1e-10)
    np.testing.assert_allclose(*pairs[0], rtol=0.02, atol=1e-10)  # rounding can reorder the folded ranks
    for found, expected in pairs[1:]:
        np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("new", [False, True])
def test_a_response_has_the_same_draws_by_rows_as_by_draws(mixed, rows, monkeypatch, new):
    asked = {"x": rows["x"], "g": rows["g"] + 3} if new else None
    means = mixed.predict(asked, seed=2).expected("y").draws
    in_small_blocks(monkeypatch)
    predicted = mixed.predict(asked, seed=2)
    assert_summaries_are_of_its_draws(predicted["y"])
    assert_summaries_are_of_its_draws(predicted.expected("y"))
    np.testing.assert_allclose(predicted.expected("y").draws, means, atol=1e-12)
    noise = ((predicted["y"].draws - means) / mixed["sigma"].draws[..., None]).ravel()
    assert len(np.unique(noise.round(12))) > 0.999 * noise.size  # no two tiles share a stream
    assert stats.kstest(noise, "norm").pvalue > 1e-6


@pytest.mark.parametrize(("name", "family"), [("won", "bernoulli"), ("grade", "ordinal"), ("y", "student")])
def test_other_families_keep_their_means_and_chances(rows, monkeypatch, name, family):
    fit = cj.regress(f"{name} ~ x", rows, family).fit(100, 2, seed=1)
    plain = fit.predict(seed=1)
    means, chances = plain.expected(name).mean(), plain.chances and plain.probabilities(name)
    in_small_blocks(monkeypatch)
    predicted = fit.predict(seed=1)
    assert_summaries_are_of_its_draws(predicted[name])
    assert isinstance(predicted.expected(name), PredictedByRows)
    np.testing.assert_allclose(predicted.expected(name).mean(), means, atol=1e-12)
    if plain.chances:
        np.testing.assert_allclose(predicted.probabilities(name), chances, atol=1e-12)


def test_the_mean_of_student_rows_is_their_centre_only_if_they_have_one(rows):
    def expected(df):
        m = cj.Model()
        m.observe("y", cj.StudentT(df, m.param("a", cj.Normal(0, 1)) * m.data("x", rows["x"]), 1), rows["y"])
        fit = m.fit(100, 2, seed=1)
        return fit.predict().expected("y").draws - fit["a"].draws[..., None] * rows["x"]

    np.testing.assert_allclose(expected(4), 0, atol=1e-12)
    with pytest.raises(cj.ConjugoError, match="no expected value"):
        expected(1)


def test_the_mean_of_a_linear_predictor_needs_no_draws_of_the_rows(mixed, monkeypatch):
    monkeypatch.setattr(predictor, "BLOCK", 5000)
    expected = mixed.predict().expected("y")
    mean = expected.mean()
    assert "draws" not in vars(expected)
    np.testing.assert_allclose(mean, expected.draws.mean((0, 1)), atol=1e-12)


def test_rows_that_depend_on_each_other_are_not_cut(rows, monkeypatch):
    m = cj.Model()
    level = cj.cumsum(cj.tanh(m.param("a", cj.Normal(0, 1)) * m.data("x", rows["x"])))
    m.observe("y", cj.Normal(level, 50), rows["y"])
    in_small_blocks(monkeypatch)
    assert not isinstance(m.fit(100, 2, seed=1).predict()["y"], PredictedByRows)


def test_held_out_rows_scored_from_few_draws_agree_with_all_the_draws(monkeypatch):
    random = np.random.default_rng(4)
    x = random.normal(size=8000)
    fit = cj.regress("y ~ x", {"x": x, "y": np.r_[20, random.normal(x[1:])]}).fit(seed=1)
    quick = fit.kfold(2)
    monkeypatch.setattr(kfold, "slight_scores", lambda *_: None)
    plain = fit.kfold(2)
    # Each fold's total has a variance of about 2 p / draws, with 3 parameters and over 500 draws.
    assert 0 < abs(quick.elpd - plain.elpd) < 5 * np.sqrt(2 * 2 * 3 / 500)
    assert quick.pointwise[0] == pytest.approx(plain.pointwise[0], abs=1e-9)  # an outlier gets every draw
    np.testing.assert_allclose(quick.pointwise, plain.pointwise, atol=0.05)


def test_an_effect_is_right_without_reading_the_groups_again(rows):
    fit = cj.regress("y ~ x * won + (1 + x || g) + (1 | g:won)", rows).fit(50, 1, seed=1, repair=False)
    assert fit.encoder.idle_columns(["x"]) == {"g"} and not fit.encoder.idle_columns(["won"])
    low, high = (fit.predict(rows | {"x": np.full(ROWS, x)}).expected("y").draws for x in (0.0, 1.0))
    np.testing.assert_allclose(fit.effect("x").draws, (high - low).mean(-1), atol=1e-9)


def test_a_block_reads_only_its_own_groups():
    random = np.random.default_rng(2)
    z, sd, groups = ir.variable("z", (500, 2)), ir.variable("sd", (2,)), random.integers(500, size=900)
    expr = (z * sd)[:, 0][groups] + z[groups, groups % 2] + ir.cumsum(sd)[1]
    values = {"z": random.normal(size=(7, 500, 2)), "sd": random.normal(size=(7, 2))}
    elements, positions = rowwise.Elements(expr), np.arange(20, 60)
    assert "z" not in rowwise.narrowed([elements.at(positions)])[0][0].variables
    whole = ir.evaluate_draws([expr], values, 7)[0]
    np.testing.assert_allclose(elements.evaluate(positions, Draws(values, 7)), whole[:, positions])


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("levels", [0.5, [0, 0.025, 0.25, 1 / 3, 0.975, 1]])
def test_quantiles_of_many_columns_are_numpys(discrete, levels):
    draws = np.random.default_rng(3).normal(size=(1000, 50, 6))
    draws[5, 3, 2], method = np.nan, "inverted_cdf" if discrete else "linear"
    for values in (draws, np.nan_to_num(3 * draws).astype(int)):
        found, expected = (
            quantiles(values, np.array(levels), discrete=discrete),
            np.quantile(values, levels, axis=0, method=method),
        )
        np.testing.assert_allclose(found, expected, atol=1e-12)
        assert found.dtype == expected.dtype
