"""Operators and NumPy's functions of marginals, against the same on their draws and against closed forms."""

import operator
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo.results import prediction


def line(seed=1):
    """An exact fit whose intercept and slope are strongly correlated."""
    m = cj.Model()
    x, group = m.data("x", [4.0, 5.0, 6.0, 7.0]), m.group("g", ["p", "q", "r", "q"])
    a, b = m.param("a", cj.Normal(0, 10)), m.param("b", cj.Normal(0, 10))
    u = m.param("u", cj.Normal(0, 0.5), dims="g")
    m.derive("sum", a + 5 * b)
    m.observe("y", cj.Normal(a + b * x + u[group], 1), [1.0, 2.5, 2.0, 4.0])
    return m.fit(seed=seed)


@pytest.fixture(scope="module")
def fit():
    return line()


def test_the_draws_of_an_exact_fit_are_joint(fit):
    total, exact = fit["a"] + 5 * fit["b"], fit["sum"].exact
    chance = exact.survival(2.0)
    # Four standard errors: a false alarm once in 16,000 runs.
    assert abs((total > 2).mean() - chance) < 4 * np.sqrt(chance * (1 - chance) / 4000)
    assert abs(total.sd() / exact.sd() - 1) < 4 / np.sqrt(8000)
    assert total.sd() < fit["a"].sd() / 3


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne", "mod"])
def test_operators_broadcast_within_each_draw(fit, name):
    function, a, u, row = getattr(operator, name), fit["a"], fit["u"], np.array([[1.0], [-2.0]])
    np.testing.assert_allclose(function(a, u).draws, function(a.draws[..., None], u.draws))
    np.testing.assert_allclose(function(0.5, a).draws, function(0.5, a.draws))
    np.testing.assert_allclose(function(row, u).draws, function(row, u.draws[:, :, None]))
    assert function(a, u).labels == (("p", "q", "r"),)


def test_numpy_functions_work_within_each_draw(fit):
    a, u = fit["a"], fit["u"]
    pairs = [
        (special.expit(a), special.expit(a.draws)),
        (np.mean(u), u.draws.mean(-1)),
        (np.argmax(u), u.draws.argmax(-1)),
        (np.diff(u), np.diff(u.draws)),
        (u @ [1, -1, 0], u.draws[..., 0] - u.draws[..., 1]),
        (np.where(u > 0, u, a), np.where(u.draws > 0, u.draws, a.draws[..., None])),
        (np.stack([a, u["q"]]), np.stack([a.draws, u.draws[..., 1]], -1)),
        (~(a > 0) | (a > 1) & (u["p"] < 0), (a.draws <= 0) | (a.draws > 1) & (u.draws[..., 0] < 0)),
        ((a > 0) + (a > 1), 1 * (a.draws > 0) + (a.draws > 1)),
        (sum(u), u.draws.sum(-1)),
        (pd.Series([1, 2, 3], ["p", "q", "r"]) * u, u.draws * [1, 2, 3]),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(found.draws, expected, atol=1e-12)
    assert np.sum(u * np.ones((2, 1)), axis=0).labels == u.labels
    assert np.shape(u) == (3,)


def test_lists_and_masks_pick_elements(fit):
    u = fit["u"]
    assert u[["r", "p"]].labels == (("r", "p"),)
    np.testing.assert_array_equal(u[["r", "p"]].draws, u.draws[..., [2, 0]])
    np.testing.assert_array_equal(u[np.array([False, True, True])].draws, u.draws[..., 1:])
    np.testing.assert_array_equal((u * np.ones((2, 1)))[..., "q"].draws[..., 0], u.draws[..., 1])


def test_cdf_is_exact_or_from_the_draws(fit):
    a, u = fit["a"], fit["u"]
    assert a.cdf(0.3) == pytest.approx(stats.norm.cdf(0.3, a.mean(), a.sd()))
    np.testing.assert_allclose(u.cdf(0), stats.norm.cdf(0, u.mean(), u.sd()))
    np.testing.assert_allclose((a * 1).cdf([0, 1]), [(a.draws <= 0).mean(), (a.draws <= 1).mean()])


def test_mistakes_are_refused(fit):
    a, u = fit["a"], fit["u"]
    for mistake, words in [
        (lambda: a - line()["a"], "different fits"),
        (lambda: 0 < a < 1, "neither true nor false"),
        (lambda: np.mean(a > 0), "its own .mean"),
        (lambda: u + np.ones(2), "cannot be computed"),
        (lambda: u - u[["r", "q", "p"]], "different orders"),
        (lambda: u * pd.Series([1, 2, 3], ["q", "p", "r"]), "different orders"),
        (lambda: u[u > 0], "cannot be an index"),
    ]:
        with pytest.raises(cj.ConjugoError, match=words):
            mistake()


def test_a_comparison_with_an_unknown_value_is_unknown(fit):
    partly = fit["u"] * [1, np.nan, 1]
    assert np.isnan((partly > 0).mean()).tolist() == [False, True, False]
    assert np.isnan(np.argmax(partly).mean())
    assert np.isnan(np.where(partly > 0, 1, 2).mean()).tolist() == [False, True, False]


def test_predictions_and_pickles_stay_joint_with_their_fit(fit):
    expected = fit.predict({"x": [5], "g": ["p"]}).expected("y")[0]
    gap = expected - pickle.loads(pickle.dumps(fit["sum"])) - fit["u"]["p"]
    np.testing.assert_allclose(gap.draws, 0, atol=1e-12)


def test_large_predictions_are_combined_without_keeping_their_draws(fit, monkeypatch):
    kept = fit.predict(seed=2)["y"].draws
    monkeypatch.setattr(prediction, "_MOST_KEPT_UNASKED", 100)
    monkeypatch.setattr(prediction, "_MOST_KEPT", 4000)
    y = fit.predict(seed=2)["y"]
    np.testing.assert_allclose((y > fit["sum"]).mean(), (kept > fit["sum"].draws[..., None]).mean((0, 1)))
    np.testing.assert_allclose(np.sum(y).draws, kept.sum(-1))
    np.testing.assert_array_equal(y[2].draws, kept[..., 2])


def test_ordered_words_compare_by_their_order():
    rows = {"y": ["low", "mid", "high", "mid", "high", "low"]}
    fit = cj.regress("factor(y, levels=c('low', 'mid', 'high')) ~ 1", rows, "ordinal").fit(200, 2, seed=1)
    y = fit.predict(1, seed=1)["y"][0]
    assert (y >= "mid").mean() == np.isin(y.draws, ["mid", "high"]).mean()
    assert y.cdf("low") == (y == "low").mean() == (y.draws == "low").mean()
    with pytest.raises(cj.ConjugoError, match="are words"):
        y + 1


def test_results_print_as_tables(fit):
    assert repr(fit["a"] - fit["b"] > 0).startswith("(a - b) > 0: probability 0.")
    assert "exp(u)[q]" in repr(np.exp(fit["u"]))
    assert "u &lt; 0" in (fit["u"] < 0)._repr_html_()
    assert list((2 * fit["u"]).summary().index) == ["2 * u[p]", "2 * u[q]", "2 * u[r]"]
