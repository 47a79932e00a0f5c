"""Updates of one row at a time, against one fit of all the rows."""

import pickle

import numpy as np
import pytest

import conjugo as cj
from conjugo.inference.sequential import SequentialPosterior

RANDOM = np.random.default_rng(0)
COUNTS, X = RANDOM.poisson(3, 9), RANDOM.uniform(0.5, 2, 9)
GROUPS = np.array(list("bacabcabc"))
GAMMA, NORMAL = cj.Gamma(2, rate=1), cj.Normal(1, 2)
MODELS = {
    "bernoulli": (cj.Uniform(0, 1), lambda p, x: cj.Bernoulli(1 - p), COUNTS > 2),
    "binomial": (cj.Flat(), lambda p, x: cj.Binomial(cj.floor(x) + 9, p), COUNTS),
    "poisson": (GAMMA, lambda rate, x: cj.Poisson(rate * x), COUNTS),
    "exponential": (cj.PowerLaw(-1), lambda mean, x: cj.Exponential(scale=mean * x), COUNTS + X),
    "mean": (NORMAL, lambda mean, x: cj.Normal(1 - mean * x, x), COUNTS - X),
    "variance": (cj.ScaledInverseChi2(5, var=2), lambda v, x: cj.Normal(x, var=v), COUNTS - X),
    "categories": (cj.Dirichlet([1, 2, 3]), lambda p, x: cj.Categorical(p), COUNTS % 3),
}


def columns(name, grouped, rows):
    table = {"y": MODELS[name][2]}
    table |= {} if name in ("bernoulli", "categories") else {"x": X}
    table |= {"g": GROUPS} if grouped else {}
    return {key: values[rows] for key, values in table.items()}


def fitted(name, data):
    (prior, response, _), m = MODELS[name], cj.Model()
    x = m.data("x", data["x"]) if "x" in data else None
    if "g" in data:
        group = m.group("g", data["g"])
        unknown = m.param("a", prior, dims=("g", *prior.event_shape))[group]
    else:
        unknown = m.param("a", prior)
    m.observe("y", response(unknown, x), data["y"])
    return m.fit(seed=1)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_row_at_a_time_gives_the_fit_of_all_the_rows(name, grouped):
    fit = fitted(name, columns(name, grouped, slice(6)))
    for row in range(6, 9):
        fit = fit.update(columns(name, grouped, [row]))
        assert isinstance(fit.posterior, SequentialPosterior)
        whole = fitted(name, columns(name, grouped, slice(row + 1)))
        assert fit["a"].mean() == pytest.approx(whole["a"].mean(), rel=1e-12)
        assert fit["a"].sd() == pytest.approx(whole["a"].sd(), rel=1e-12)
        assert "whole" not in vars(fit.posterior)
        if row == 6:
            assert repr(fit.plan)  # so that the later rows start from a planned posterior
    assert fit["a"].draws == pytest.approx(whole["a"].draws, rel=1e-9)
    assert fit.posterior.model.inputs["y"].value == pytest.approx(MODELS[name][2] * 1.0)
    assert fit["a"].labels == whole["a"].labels
    if MODELS[name][0].proper:
        assert fit.evidence().log == pytest.approx(whole.evidence().log, rel=1e-12)


def test_it_is_saved_and_pickled_as_any_other_fit(tmp_path):
    fit = fitted("poisson", columns("poisson", True, slice(6))).update({"y": 2, "x": 1.5, "g": "a"})
    fit.save(tmp_path / "fit.nc")
    for again in (cj.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert again["a"].draws == pytest.approx(fit["a"].draws)
        assert again.update({"y": 1, "x": 1, "g": "b"})["a"].mean()[0] == pytest.approx(fit["a"].mean()[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": -1}, "y is -1"),
        ({"y": 1.5}, "y is 1.5"),
        ({"y": "many"}, "many"),
        ({"x": np.nan}, "missing"),
        ({"x": -1}, "negative|at least 0|probability|impossible|density"),
        ({"x": None}, "x"),
    ],
)
def test_a_bad_row_is_refused_at_once(change, message):
    good = {"y": 2, "x": 1.5, "g": "a"}
    fit = fitted("poisson", columns("poisson", True, slice(6))).update(good)
    with pytest.raises(cj.ConjugoError, match=message):
        fit.update(good | change)


def test_a_missing_response_or_a_new_label_takes_the_full_update():
    fit = fitted("poisson", columns("poisson", True, slice(6))).update({"y": 2, "x": 1.5, "g": "a"})
    assert fit.update({"y": np.nan, "x": 1, "g": "a"})["a"].mean() == pytest.approx(fit["a"].mean())
    assert fit.update({"y": 4, "x": 1, "g": "new"})["a"]["new"].exact == cj.Gamma(6, rate=2)


def test_a_statistic_of_the_rows_stays_as_first_fitted():
    m = cj.Model()
    x = m.data("x", X)
    m.observe("y", cj.Poisson(m.param("a", GAMMA) * x / x.mean()), COUNTS)
    assert m.fit().update({"y": 1, "x": 3})["a"].exact.rate == pytest.approx(1 + 9 + 3 / X.mean())


@pytest.mark.parametrize("rows", [1, 3])
def test_an_unknown_for_each_row_gains_an_element(rows):
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("a", GAMMA, shape=rows)), COUNTS[:rows])
    assert m.fit().update({"y": [4]})["a"].mean() == pytest.approx((2 + np.append(COUNTS[:rows], 4)) / 2)
