"""Predictions against closed forms. Draws are allowed 5 standard errors (false alarms: 6e-7 each)."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import conjugo as cj
from support.checks import assert_moments

MEANS_18 = [7.480132450, 5.960264901, 4.980132450]
VARIANCES_18 = [1.665562914, 2.662251656, 1.665562914]


def hierarchy(labels=("c", "a", "b"), **size):
    m = cj.Model()
    g = m.group("g", labels)
    mu = m.param("mu", cj.Normal(0, 10))
    theta = m.param("theta", cj.Normal(mu, 1), **(size or {"dims": "g"}))
    m.observe("y", cj.Normal(m.derive("level", theta[g]), 1), [4, 5, 9])
    return m


def line(x=(1, 2, 3), y=(2, 3, 7)):
    m = cj.Model()
    b = m.param("b", cj.Normal(0, 1))
    m.observe("y", cj.Normal(m.data("x", x) * b, m.data("sd", 1)), y)
    return m


def assert_draws(draws, mean, variance):
    """For independent, roughly normal draws."""
    draws = draws.reshape(-1, *draws.shape[2:])
    assert np.all(np.abs(draws.mean(0) - mean) < 5 * np.sqrt(np.divide(variance, len(draws))))
    assert np.all(np.abs(draws.var(0) / variance - 1) < 5 * np.sqrt(2 / len(draws)))


@pytest.mark.parametrize("size", [{"dims": "g"}, {"shape": 3}])
@pytest.mark.parametrize(
    "container",
    [dict, pd.DataFrame, lambda new: pd.DataFrame({"g": pd.Categorical(new["g"], ["new", "c", "b", "z"])})],
)
def test_known_and_unseen_groups_have_their_exact_predictive(size, container):
    predicted = hierarchy(**size).fit(seed=1).predict(container({"g": ["b", "new", "c"]}), seed=2)
    assert predicted["y"].exact is not None
    np.testing.assert_allclose(predicted["y"].mean(), MEANS_18, atol=1e-9)
    np.testing.assert_allclose(predicted["y"].var(), VARIANCES_18, atol=1e-9)
    np.testing.assert_allclose(predicted.expected("y").var(), np.subtract(VARIANCES_18, 1), atol=1e-9)
    assert_draws(predicted["y"].draws, MEANS_18, VARIANCES_18)
    assert predicted.unseen == {"g": ("new",)}
    assert "1 unseen label ('new')" in repr(predicted)


def test_a_sampled_fit_predicts_the_same():
    predicted = hierarchy().fit(seed=1, reduce=False).predict({"g": ["b", "new", "c"]}, seed=1)
    assert predicted["y"].exact is None
    assert_moments(predicted["y"], MEANS_18, np.sqrt(VARIANCES_18))


def test_rows_of_one_new_group_share_its_effect():
    predicted = hierarchy().fit(seed=1).predict({"g": ["p", "q", "p", "a"]}, seed=1)
    level = predicted["level"].draws
    assert np.array_equal(level[..., 0], level[..., 2])
    assert np.array_equal(level[..., 1], predicted["theta"]["q"].draws)
    assert_draws(level[..., 0] - level[..., 1], 0, 2)
    assert_draws(predicted["y"].draws - level, 0, 1)
    assert list(predicted) == ["y"]


def test_labels_go_by_their_canonical_text():
    fit = hierarchy([14, "007", 2]).fit(seed=1)
    predicted = fit.predict({"g": ["14", 14.0, "007", 7]})
    assert predicted.unseen == {"g": (7,)}
    np.testing.assert_allclose(predicted["y"].mean()[:2], MEANS_18[2], atol=1e-9)


def test_every_container_gives_the_same_draws(tmp_path):
    fit, path = line().fit(seed=1), tmp_path / "new.csv"
    path.write_text("other,x\nfoo,4\nbar,-1\n")
    draws = fit.predict({"x": [4, -1]}, seed=3)["y"].draws
    assert draws.shape == (4, 1000, 2)
    for new in (path, str(path), cj.read_table(path), pd.DataFrame({"x": [4, -1], "notes": ["a", "b"]})):
        assert np.array_equal(fit.predict(new, seed=3)["y"].draws, draws)
    assert not np.array_equal(fit.predict({"x": [4, -1]}, seed=4)["y"].draws, draws)
    assert_draws(draws, np.array([4, -1]) * 29 / 15, np.array([16, 1]) / 15 + 1)


def test_the_seed_of_the_fit_does_not_tie_the_noise_to_the_parameters():
    fit = line().fit(seed=1)
    noise = fit.predict({"x": [0]}, seed=1)["y"].draws.ravel()
    assert abs(np.corrcoef(noise, fit["b"].draws.ravel())[0, 1]) < 5 / np.sqrt(noise.size)


def test_a_scalar_input_may_be_overridden_once_or_by_row():
    fit = line().fit(seed=1)
    assert_moments(fit.predict({"x": [0, 0], "sd": 3}, seed=1)["y"], 0, [3, 3])
    assert_moments(fit.predict({"x": 0, "sd": [2, 5]}, seed=1)["y"], 0, [2, 5])


def test_fitted_rows_include_missing_ones():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 1)), 1), [1, np.nan, 3])
    predicted = m.fit(seed=1).predict(seed=1)
    assert_moments(predicted["y"], [4 / 3] * 3, [np.sqrt(4 / 3)] * 3)
    assert list(predicted.summary().index) == ["y[0]", "y[1]", "y[2]"]


def test_unknown_mean_and_variance_give_a_student_t():
    m = cj.Model()
    variance = m.param("variance", cj.InverseGamma(3, scale=2))
    mu = m.param("mu", cj.Normal(0, var=variance / 2))
    m.observe("y", cj.Normal(mu, var=variance), [1, 2, 3, 6])
    y = m.fit(seed=1).predict(2)["y"]
    np.testing.assert_allclose(y.var(), [4.375] * 2, rtol=1e-9)
    np.testing.assert_allclose(y[0].interval(0.9), stats.t(10, 2, np.sqrt(3.5)).interval(0.9), rtol=1e-9)


def test_a_single_count_is_predicted_for_other_numbers_of_trials():
    m = cj.Model()
    m.observe("k", cj.Binomial(m.data("n", 10), m.param("p", cj.Beta(1, 1))), 7)
    fit = m.fit(seed=1)
    for trials in (20, [5, 30]):
        k, truth = fit.predict({"n": trials}, seed=1)["k"], stats.betabinom(trials, 8, 4)
        assert k.shape == np.shape(trials)
        assert k.draws.dtype == np.int64
        assert_moments(k, truth.mean(), truth.std())


def test_statistics_of_the_rows_stay_as_fitted():
    m = cj.Model()
    x = m.data("X", [[1, 10], [2, 30], [3, 20]])
    b = m.param("b", cj.Normal(0, 1), shape=2)
    m.observe("y", cj.Normal((x - x.mean(0)) @ b + (x[:, 0] - x[0, 0]), 1), [2, 3, 7])
    fit = m.fit(seed=1)
    expected = fit.predict({"X": [[5, 20], [7, 21]]}).expected("y").draws
    np.testing.assert_allclose(expected, fit["b"].draws @ np.array([[3, 0], [5, 1]]).T + [4, 6])


def schools():
    m = cj.Model()
    m.dimension("school", ["c", "a", "b"])
    theta = m.param("theta", cj.Normal(m.param("mu", cj.Normal(0, 10)), 1), dims="school")
    m.observe("y", cj.Normal(theta, m.data("sd", [1, 1, 1])), [4, 5, 9])
    return m


def test_parameters_of_rows_are_drawn_afresh_unless_the_rows_are_labelled():
    fit = schools().fit(seed=1)
    y = fit.predict({"sd": [1, 1, 1]}, seed=1)["y"]
    assert_draws(y.draws, MEANS_18[1], VARIANCES_18[1])
    np.testing.assert_allclose(y.var(), [VARIANCES_18[1]] * 3, atol=1e-9)
    y = fit.predict({"sd": 1, "school": ["b", "new", "c"]}, seed=1)["y"]
    assert y.labels == (("b", "new", "c"),)
    assert_draws(y.draws, MEANS_18, VARIANCES_18)
    np.testing.assert_allclose(y.mean(), MEANS_18, atol=1e-9)


@pytest.fixture(scope="module")
def nested():
    m = cj.Model()
    town = m.group("town", ["a", "b", "c", "a"])
    state = m.group("state", ["north", "north", "south"])
    height = m.data("height", {"a": 1, "b": 2, "c": 4}, dims="town")
    top = m.param("top", cj.Normal(3, 2), dims="state")
    effect = m.param("effect", cj.Normal(top[state] + height, 1), dims="town")
    m.observe("y", cj.Normal(effect[town], 1), [1, 2, 3, 4])
    return m.fit(seed=1)


@pytest.mark.parametrize(
    "new",
    [
        pd.DataFrame({"town": ["z", "a", "d"], "state": ["west", "north", "south"], "height": [7, 1, 5]}),
        {
            "town": ["z", "a", "d"],
            "state": {"d": "south", "z": "west"},
            "height": pd.Series({"d": 5, "z": 7}),
        },
    ],
)
def test_nested_groups_take_values_for_their_new_labels(nested, new):
    predicted = nested.predict(new, seed=1)
    assert predicted.unseen == {"town": ("d", "z"), "state": ("west",)}
    south, known = nested["top"]["south"], nested["effect"]["a"]
    means, variances = [10, known.mean(), south.mean() + 5], [6, known.var() + 1, south.var() + 2]
    assert_draws(predicted["y"].draws, means, variances)
    assert_moments(predicted["y"], means, np.sqrt(variances))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"town": ["z"], "height": [1]}, "state has no value for the unseen town 'z'"),
        ({"town": ["z"], "state": ["north"]}, "height has no value for the unseen town 'z'"),
        ({"town": ["z", "z"], "state": "north", "height": [1, 2]}, "give 'z' a second"),
        ({"town": ["a", "z"], "state": "south", "height": 1}, "give 'a' a second"),
        ({"town": ["a", None]}, "no label in row 1"),
    ],
)
def test_values_for_groups_must_be_complete_and_agree(nested, new, message):
    with pytest.raises(cj.ConjugoError, match=message):
        nested.predict(new)


def test_responses_on_other_tables_are_left_out_and_earlier_ones_are_drawn():
    m = cj.Model()
    b = m.param("b", cj.Normal(0, 1))
    first = m.observe("first", cj.Normal(b * m.data("x", [1, 2, 3]), 1), [2, 3, 7])
    m.observe("second", cj.Normal(2 * first, 1), [4, 6, 14])
    m.observe("apart", cj.Normal(m.data("z", [0, 1, 2]), 1), [0, 0, 0])
    fit = m.fit(seed=1)
    predicted = fit.predict({"x": [1, 2]}, seed=1)
    assert list(predicted) == ["first", "second"]
    assert "apart is not predicted" in predicted.notes[0]
    assert_draws(predicted["second"].draws - 2 * predicted["first"].draws, 0, 1)
    assert_moments(fit.predict({"x": [1], "first": [10]}, seed=1)["second"], 20, 1)
    assert list(fit.predict({"z": [5]})) == ["apart"]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"z": [1, 2, 3]}, "lack 'x'.*m.data"),
        ({"y": [1, 2, 3]}, "lack 'x'"),
        (3, "lack 'x'"),
        ({"x": [1, np.nan]}, r"x is missing \(NaN\) at row 1"),
        ({"x": [[1], [2]]}, r"shape \(2, 1\)"),
        ({"x": [1, 2], "sd": [1, 2, 3]}, "differ in number"),
        ({"x": [1, 2], "sd": [1, -2]}, "-2"),
        ({"x": []}, "no rows"),
        (0, "at least 1"),
    ],
)
def test_bad_new_rows_are_refused(new, message):
    with pytest.raises(cj.ConjugoError, match=message):
        line().fit(seed=1).predict(new)


def test_a_constant_goes_by_structure_and_not_by_length():
    def fit(constant):
        m = cj.Model()
        b = m.param("b", cj.Normal(0, 1), shape=3)
        x = m.data("X", np.eye(3))
        m.observe("y", cj.Normal(constant(x, b, np.array([1.0, 2, 3])), 1), [2, 3, 7])
        return m.fit(seed=1)

    with pytest.raises(cj.ConjugoError, match=r"plain array.*m\.data"):
        fit(lambda x, b, c: (x @ b) * c).predict({"X": np.eye(3)})
    assert fit(lambda x, b, c: x @ (b * c)).predict({"X": np.ones((5, 3))})["y"].draws.shape == (4, 1000, 5)


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        (lambda b, x: b * x[::-1], "at a fixed length"),
        (lambda b, x: b * x - (b * x).mean(), "combines them all"),
        (lambda b, x: b * cj.concatenate([x[1:], 0.0]), "later rows"),
        (lambda b, x: b * cj.cumsum(x, reverse=True), "later rows"),
    ],
)
def test_rows_that_depend_on_each_other_are_refused(mean, message):
    m = cj.Model()
    m.observe("y", cj.Normal(mean(m.param("b", cj.Normal(0, 1)), m.data("x", [1, 2, 3])), 1), [2, 3, 7])
    fit = m.fit(seed=1, draws=50)
    assert fit.predict()["y"].draws.shape == (4, 50, 3)
    with pytest.raises(cj.ConjugoError, match=message):
        fit.predict({"x": [4, 5, 6]})


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda m: m.param("a", cj.Flat(), dims="g"), "improper prior"),
        (lambda m: m.param("a", cj.Normal(0, 1), dims="g", ordered=True), "labels of g"),
        (lambda m: m.param("a", cj.MultivariateNormal(np.zeros(2), cov=np.eye(2))), "labels of g"),
        (lambda m: m.param("a", cj.Normal([0, 1], 1)), r"m.data\(name, values, dims='g'\)"),
        (lambda m: (a := m.param("a", cj.Normal(0, 1), dims="g")) - a.mean(), "combines them all"),
        (lambda m: [a := m.param("a", cj.Normal(0, 1), dims="g"), m.add_logp("pull", -(a**2))][0], "pull"),
    ],
)
def test_a_new_group_needs_a_population(declare, message):
    m = cj.Model()
    g = m.group("g", ["u", "v", "u"])
    m.observe("y", cj.Normal(declare(m)[g], 1), [1, 2, 3])
    fit = m.fit(seed=1, draws=50)
    assert fit.predict({"g": ["v"]})["y"].draws.shape == (4, 50, 1)
    with pytest.raises(cj.ConjugoError, match=message):
        fit.predict({"g": ["w"]})


def test_an_index_is_checked_against_its_bounds():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("a", cj.Normal(0, 1), shape=2)[m.data("i", [0, 1])], 1), [1, 2])
    with pytest.raises(cj.ConjugoError, match="i is 2 at row 1"):
        m.fit(seed=1).predict({"i": [0, 2]})


def test_the_expected_response_needs_a_mean():
    m = cj.Model()
    mu = m.param("mu", cj.Normal(0, 1))
    m.observe("size", cj.LogNormal(mu, 0.5), [1, 2])
    m.observe("wild", cj.Cauchy(mu, 1), [1, 2])
    fit = m.fit(seed=1, draws=50)
    predicted = fit.predict(1)
    np.testing.assert_allclose(predicted.expected("size").draws[..., 0], np.exp(fit["mu"].draws + 0.125))
    with pytest.raises(cj.ConjugoError, match="no expected value"):
        predicted.expected("wild")


def test_streamed_moments_are_those_of_the_draws():
    """These are too many draws to keep unless they are asked for."""
    y = hierarchy().fit(seed=1, reduce=False).predict({"g": ["a", "new"] * 4200}, seed=1)["y"]
    mean, sd = y.mean(), y.sd()
    assert "draws" not in vars(y)
    some = y.draws[..., ::99]
    np.testing.assert_allclose(
        [mean[::99], sd[::99]], [some.mean((0, 1)), some.std((0, 1), ddof=1)], rtol=1e-12
    )
    assert len(np.unique(some)) == some.size
