"""Results come back from process pools by pickle, before or after they have been read."""

import pickle

import numpy as np
import pytest

import conjugo as cj

RANDOM = np.random.default_rng(1)
GROUP = np.arange(90) % 6
Y = RANDOM.normal(np.linspace(-1.5, 1.5, 6)[GROUP])
DATA = {"y": Y, "up": Y > 0, "x": RANDOM.normal(size=90), "g": np.array(list("abcdef"))[GROUP]}
NORMAL, BINARY = ("y ~ x + (1 | g)", DATA), ("up ~ x + (1 | g)", DATA, "bernoulli")


def sent(result):
    return pickle.loads(pickle.dumps(result))


@pytest.mark.parametrize(
    ("arguments", "method", "options"),
    [
        (NORMAL, "mle", {}),
        (NORMAL, "empirical_bayes", {}),
        (BINARY, "map2", {}),
        (BINARY, "empirical_bayes", {"method": "quadrature", "nodes": 5}),
    ],
)
def test_an_estimate_travels(arguments, method, options):
    estimate = getattr(cj.regress(*arguments), method)(**options)
    unread = sent(estimate)
    expected, mean = estimate.summary(), estimate.posterior["x"].mean()
    for copy in (unread, sent(estimate)):
        np.testing.assert_allclose(copy.summary(), expected, rtol=1e-7)
        assert copy.posterior["x"].mean() == pytest.approx(mean)
    assert sent(estimate["Intercept|g"])["b"] == estimate["Intercept|g"]["b"]


@pytest.mark.parametrize("arguments", [NORMAL, BINARY])
def test_a_fit_and_its_parts_travel(arguments, tmp_path):
    fit, new = cj.regress(*arguments).fit(seed=1), {"x": [0.5], "g": ["b"]}
    unread = sent(fit)
    fit.save(tmp_path / "fit.nc")
    text, prediction = repr(fit), fit.predict(new, seed=1)
    for copy in (unread, sent(fit), sent(cj.load(tmp_path / "fit.nc"))):
        assert repr(copy) == text and repr(copy.predict(new, seed=1)) == repr(prediction)
    assert repr(sent(prediction)) == repr(prediction)
    np.testing.assert_array_equal(sent(fit["Intercept|g"])["b"].draws, fit["Intercept|g"]["b"].draws)


def test_an_exact_marginal_stays_exact():
    m = cj.Model()
    m.observe("y", cj.Binomial(10, m.param("p", cj.Beta(1, 1))), [3])
    assert sent(m.fit(seed=1)["p"]).exact == cj.Beta(4, 8)
