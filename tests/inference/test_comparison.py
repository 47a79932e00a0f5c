"""Comparing and averaging models."""

import math

import numpy as np
import pytest
from scipy import stats

import conjugo as cj

X = np.linspace(-1, 1, 12)
Y = np.array([2.0, 1, 3, 2, 1, 4, 2, 3, 2, 4, 3, 3])
LOGS = {
    "level": stats.multivariate_normal.logpdf(Y, cov=np.eye(12) + 9),
    "line": stats.multivariate_normal.logpdf(Y, cov=np.eye(12) + 9 + np.outer(X, X)),
}


def level(y=Y, prior=None, name="y", **options):
    m = cj.Model()
    m.observe(name, cj.Normal(m.param("a", prior or cj.Normal(0, 3)), 1), y, **options)
    return m.fit(seed=1)


@pytest.fixture(scope="module")
def fits():
    m = cj.Model()
    mean = m.param("a", cj.Normal(0, 3)) + m.param("b", cj.Normal(0, 1)) * m.data("x", X)
    m.observe("height", cj.Normal(mean, 1), Y)
    return {"level": level(), "line": m.fit(seed=1)}


def test_factors_probabilities_and_the_table(fits):
    factor = math.exp(LOGS["line"] - LOGS["level"])
    for prior in ({"line": 1, "level": 3}, [0.75, 0.25]):
        found = cj.compare(fits, prior)
        assert found.bayes_factor("line", "level") == pytest.approx(factor)
        assert found.probabilities == pytest.approx(
            {"level": 3 / (3 + factor), "line": factor / (3 + factor)}
        )
    frame, differences = found.to_frame(), fits["level"].loo().pointwise - fits["line"].loo().pointwise
    assert frame["log_evidence"].to_dict() == pytest.approx(LOGS)
    assert frame["elpd_diff"].tolist() == pytest.approx([differences.sum(), 0])
    assert frame["se_diff"].tolist() == pytest.approx([math.sqrt(12 * differences.var()), 0])
    assert f"{LOGS['line']:.3f}" in repr(found)
    with pytest.raises(cj.ConjugoError, match="Did you mean 'line'"):
        found.bayes_factor("lines", "level")


def test_averaged_predictions(fits):
    found, new = cj.compare(fits), {"x": [0.0, 8.0]}
    weights = np.array(list(found.probabilities.values()))
    parts = fits["level"].predict(new)["y"], fits["line"].predict(new)["height"]
    means, variances = (np.array([getattr(part, what)() for part in parts]) for what in ("mean", "var"))
    variance = weights @ (variances + means**2) - (weights @ means) ** 2
    blended = found.predict(new, seed=3)["y"]
    assert blended.mean() == pytest.approx(weights @ means) and blended.var() == pytest.approx(variance)
    assert (abs(blended.draws.mean((0, 1)) - weights @ means) < 5 * np.sqrt(variance / 4000)).all()
    assert np.array_equal(blended.draws, found.predict(new, seed=3)["y"].draws)
    assert found.predict(new).expected("y").mean() == pytest.approx(weights @ means)
    assert found.predict().summary().shape[0] == 12


def test_loo_stands_where_the_evidence_is_refused(fits):
    found = cj.compare({**fits, "flat": level(prior=cj.Flat())})
    frame = found.to_frame()
    assert frame["elpd"].notna().all() and frame["probability"].isna().all()
    assert "flat: The evidence is undefined with an improper prior: a" in repr(found)
    assert found.bayes_factor("line", "level") == pytest.approx(math.exp(LOGS["line"] - LOGS["level"]))
    for ask in (lambda: found.probabilities, found.predict, lambda: found.bayes_factor("flat", "line")):
        with pytest.raises(cj.ConjugoError, match="'flat'"):
            ask()


def conjugate(prior, law, y):
    m = cj.Model()
    m.observe("y", law(m.param("p", prior)), y)
    return m.fit(seed=1)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: level(np.log(Y)), "LogNormal"),
        (lambda: level(Y[:-1]), "12 values and the other 11"),
        (lambda: level(np.r_[np.nan, Y[1:]]), "row 0, counting from 0, is missing"),
        (lambda: level(Y[::-1]), "different orders"),
        (lambda: level(censored=(Y == 4) * 1), "censoring"),
        (lambda: level(weights=Y), "weight"),
        (lambda: conjugate(cj.Gamma(1, rate=1), cj.Poisson, Y), "probability mass"),
    ],
)
def test_different_responses_are_refused(fits, other, words):
    with pytest.raises(cj.ConjugoError, match=words):
        cj.compare({"first": fits["level"], "second": other()})


def test_a_total_is_not_its_trials():
    total = conjugate(cj.Beta(1, 1), lambda p: cj.Binomial(12, p), 3)
    with pytest.raises(cj.ConjugoError, match="totals"):
        cj.compare({"total": total, "trials": conjugate(cj.Beta(1, 1), cj.Bernoulli, [1] * 3 + [0] * 9)})


def test_the_same_data_declared_otherwise(fits):
    def arms(**parts):
        m = cj.Model()
        a = m.param("a", cj.Normal(0, 3))
        for name, part in parts.items():
            m.observe(name, cj.Normal(a, 1), part)
        return m.fit(seed=1)

    swapped = cj.compare({"one": arms(u=Y[:5], v=Y[5:]), "two": arms(p=Y[5:], q=Y[:5])})
    assert swapped.to_frame()["se_diff"].max() < 1e-9
    for other in (level(np.r_[Y, np.nan]), arms(u=Y[:5], v=Y[5:]), arms(u=Y[::2], v=Y[1::2])):
        found = cj.compare({"whole": fits["level"], "other": other})
        assert found.bayes_factor("whole", "other") == pytest.approx(1)
    assert "no standard error" in repr(found)
    joint = conjugate(
        cj.Normal(0, 3), lambda a: cj.MultivariateNormal(a * np.ones(2), cov=np.eye(2)), Y.reshape(6, 2)
    )
    found = cj.compare({"rows": fits["level"], "pairs": joint})
    assert found.bayes_factor("rows", "pairs") == pytest.approx(1)
    assert found.to_frame()["elpd_diff"].isna().all()


@pytest.mark.parametrize("prior", [[1], [0, 0], [1, -1], [1, math.nan], {"level": 1}, {"lien": 1}, "ab", 0.5])
def test_bad_prior_weights(fits, prior):
    with pytest.raises(cj.ConjugoError):
        cj.compare(fits, prior)


def test_bad_fits(fits):
    for bad in (list(fits.values()), {}, {"model": cj.Model()}):
        with pytest.raises(cj.ConjugoError, match="fit"):
            cj.compare(bad)
