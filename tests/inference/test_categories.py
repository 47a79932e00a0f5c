"""Binary, ordinal and Categorical responses are predicted on the scale of their data."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import special

import conjugo as cj

VERSION_1 = Path(__file__).parents[1] / "storage" / "version_1" / "responses"
X = np.tile([0.0, 1.0, 2.0], 20)
CODES = np.digitize(X + np.random.default_rng(1).logistic(size=60), [0.3, 1.7])
WORDS = ["low", "mid", "high"]
NEW = {"x": [0.0, 2.5]}


def ordinal(y, left="y", family="ordinal"):
    return cj.regress(f"{left} ~ x", pd.DataFrame({"y": y, "x": X}), family=family)


def by_hand(fit, x, cdf=special.expit):
    """The chance of each category, shaped (draw, row, category)."""
    cuts = fit["cutpoints"].draws.reshape(-1, 1, fit["cutpoints"].shape[0])
    below = cdf(cuts - fit["x"].draws.reshape(-1, 1, 1) * np.array(x)[:, None])
    return np.diff(below, axis=-1, prepend=0, append=1)


@pytest.mark.parametrize(
    ("values", "left", "link"),
    [
        ([1, 2, 3], "y", "logit"),
        ([0, 10, 25], "y", "probit"),
        ([-2.5, -0.5, 10.5], "y", "logit"),
        ([5, 3, 1], "factor(y, levels=c(5, 3, 1))", "logit"),
    ],
)
def test_ordinal_numbers_keep_their_scale(values, left, link, tmp_path):
    y = np.array(values)[CODES]
    m = ordinal(y, left, f"ordinal({link})")
    m.fit(seed=1, draws=250).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    predicted, chances = (
        fit.predict(NEW, seed=1),
        by_hand(fit, NEW["x"], getattr(special, {"logit": "expit", "probit": "ndtr"}[link])),
    )
    table = predicted.probabilities("y")
    assert list(table) == values and table.to_numpy() == pytest.approx(chances.mean(0))
    assert predicted.expected("y").draws.reshape(-1, 2) == pytest.approx(chances @ values)
    assert predicted.probability("y", values[1]).draws.reshape(-1, 2) == pytest.approx(chances[..., 1])
    shares = (predicted["y"].draws[..., None] == values).mean((0, 1))
    assert shares == pytest.approx(chances.mean(0), abs=5 * 0.5 / np.sqrt(1000))  # 5 standard errors
    assert np.isin(predicted.summary()[["2.5%", "50%", "97.5%"]], values).all()
    assert set(np.unique(m.prior_predictive(50, seed=1)["y"].draws)) == set(values)
    assert np.array_equal(fit.to_arviz()["observed_data"]["y"], y)
    with xarray.open_dataset(tmp_path / "fit.nc", group="observed_data", engine="h5netcdf") as stored:
        assert np.array_equal(stored["y"], y)


@pytest.mark.parametrize(
    ("y", "left"),
    [
        (pd.Categorical(np.array([2, 3, 5])[CODES], [1, 2, 3, 4, 5, 6], ordered=True), "y"),
        (pd.Categorical(np.array([2, 3, 5])[CODES], [1, 2, 3, 4, 5, 6]), "y"),
        (np.array([2, 3, 5])[CODES], "factor(y, levels=c(1, 2, 3, 4, 5, 6))"),
    ],
)
def test_declared_levels_that_nobody_chose_stay(y, left):
    fit = ordinal(y, left).fit(seed=1, draws=250)
    chances = fit.predict().probabilities("y").mean()
    assert list(chances.index) == [1, 2, 3, 4, 5, 6]
    assert chances[[2, 3, 5]].to_numpy() == pytest.approx(np.bincount(CODES) / 60, abs=0.04)
    assert chances[[1, 4, 6]].between(1e-3, 0.04).all()
    later = fit.update({"x": [1.0] * 20, "y": [4] * 20})
    assert later.predict().probabilities("y")[4].mean() == pytest.approx(0.25, abs=0.04)


def test_ordered_words_have_quantiles_and_no_mean():
    y = pd.Categorical.from_codes(CODES, WORDS, ordered=True)
    fit = ordinal(y).fit(seed=1, draws=250)
    predicted, chances = fit.predict(NEW, seed=1), by_hand(fit, NEW["x"]).mean(0)
    assert predicted.probabilities("y")[WORDS].to_numpy() == pytest.approx(chances)
    assert set(predicted["y"].draws.ravel()) == set(WORDS)
    assert list(predicted["y"].mode()) == [WORDS[at] for at in chances.argmax(1)]
    assert predicted["y"][1].median() == "high" and predicted["y"][0].interval(0.99) == ("low", "high")
    assert np.array_equal(pickle.loads(pickle.dumps(predicted["y"])).draws, predicted["y"].draws)
    assert predicted.summary().loc["P(y=mid)[1]", "mean"] == pytest.approx(chances[1, 1])
    assert "P(y=high)[0]" in repr(predicted)
    assert list(fit.to_arviz()["observed_data"]["y"].values) == list(y)
    for ask in (predicted["y"].mean, predicted["y"][0].sd, lambda: predicted.expected("y")):
        with pytest.raises(cj.ConjugoError, match=r"are words, so it has no .*probabilities\('y'\)"):
            ask()


@pytest.mark.parametrize(
    ("labels", "left", "values"),
    [
        ([0, 1], "y", [0, 1]),
        ([1, 2], "factor(y)", [1, 2]),
        (["churned", "stayed"], "y", [0, 1]),
        (["No", "Yes"], "y", [0, 1]),
        ([False, True], "y", [0, 1]),
    ],
)
def test_binary_chances_are_given_by_label(labels, left, values):
    fit = ordinal(np.array(labels)[1 * (CODES > 0)], left, "bernoulli").fit(seed=1, draws=250)
    chance = special.expit(fit["Intercept"].draws[..., None] + fit["x"].draws[..., None] * NEW["x"])
    predicted = fit.predict(NEW, seed=1)
    table = predicted.probabilities("y")
    assert list(table) == labels and table[labels[1]].to_numpy() == pytest.approx(chance.mean((0, 1)))
    assert predicted.probability("y", labels[0]).draws == pytest.approx(1 - chance)
    assert predicted.expected("y").draws == pytest.approx(values[0] + chance)
    assert list(np.unique(predicted["y"].draws)) == values


def test_an_unordered_category_has_exact_chances_and_no_mean():
    m = cj.Model()
    m.dimension("colour", ["red", "green", "blue"])
    m.observe("y", cj.Categorical(m.param("p", cj.Dirichlet([1, 1, 1]), dims="colour")), [0, 2, 2, 2])
    predicted = m.fit(seed=1).predict(1, seed=1)
    assert predicted.probabilities("y").iloc[0].to_dict() == pytest.approx(
        {"red": 2 / 7, "green": 1 / 7, "blue": 4 / 7}
    )
    assert predicted.probability("y", "blue")[0].exact == cj.Beta(4, 3)
    assert predicted["y"][0].mode() == 2
    for ask in (predicted["y"].mean, predicted["y"].median, lambda: predicted.expected("y")):
        with pytest.raises(cj.ConjugoError, match=r"not in any order, so it has no .*probabilities"):
            ask()
    with pytest.raises(cj.ConjugoError, match="category of y called 'pink'"):
        predicted.probability("y", "pink")


def test_a_response_that_is_a_group_is_predicted_as_its_labels():
    m = cj.Model()
    seen = m.group("fruit", ["pear", "fig", "pear"])
    m.observe("y", cj.Categorical(m.param("p", cj.Dirichlet([1, 1]))), seen)
    predicted = m.fit(seed=1).predict(seed=1)
    assert set(predicted["y"].draws.ravel()) == {"fig", "pear"}
    assert predicted.probabilities("y")["pear"].to_numpy() == pytest.approx([0.6] * 3)


def test_a_number_has_no_categories():
    predicted = ordinal(CODES, family="poisson").fit(seed=1, draws=100).predict()
    with pytest.raises(cj.ConjugoError, match="no categories"):
        predicted.probabilities("y")


@pytest.mark.parametrize(
    ("name", "labels", "mean_codes"),
    [  # the means are those that the release which wrote the files gave, counting categories from 0
        ("numbers", [1, 2, 4, 5], [0.9937396886568273, 1.917720414101401]),
        ("words", ["none", "mild", "bad", "worst"], [0.9399867787709175, 1.912215744649869]),
        ("one_two", [1, 2], [0.3568675430328645, 0.6488570328494744]),
        ("yes_no", [0, 1], [0.3568675430328645, 0.6488570328494744]),
    ],
)
def test_version_1_files_keep_their_model_and_gain_their_scale(name, labels, mean_codes):
    """In `numbers`, 3 was declared and never chosen, so the model that was fitted lacks it."""
    fit = cj.load(VERSION_1 / f"{name}.nc")
    predicted = fit.predict({"x": [1, 2]}, seed=1)
    table = predicted.probabilities("y")
    assert list(table) == labels and set(predicted["y"].draws.ravel()) == set(labels)
    assert table.to_numpy() @ np.arange(len(labels)) == pytest.approx(mean_codes)
    assert list(fit.update({"x": [1], "y": labels[-1:]}).predict().probabilities("y")) == labels


def test_models_are_compared_on_the_scale_of_their_data():
    def fitted(*arguments, **options):
        return ordinal(*arguments, **options).fit(seed=1, draws=100)

    counts = cj.compare({"ordinal": fitted(CODES + 1), "counts": fitted(CODES + 1, family="poisson")})
    assert counts.bayes_factor("ordinal", "counts") > 1
    y = 1 * (CODES > 0)
    recoded = cj.compare({"a": fitted(y, family="bernoulli"), "b": fitted(y + 1, "factor(y)", "bernoulli")})
    assert recoded.bayes_factor("a", "b") == pytest.approx(1)
    with pytest.raises(cj.ConjugoError, match="cannot be averaged"):
        recoded.predict()
