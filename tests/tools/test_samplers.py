"""Samplers over Python functions."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo.results.findings import Kind
from support.checks import assert_healthy, assert_moments, findings

Y = np.array([1.2, 0.4, 2.9, 2.1, 1.7, 0.9, 1.4, 2.2, 3.1, 0.1, 1.8, 1.1])
MEAN, PRECISION = np.array([1.0, -2.0]), np.array([[2.0, 1.2], [1.2, 1.0]])
CONDITIONALS = {
    "mu": lambda now, generator: generator.normal(Y.mean(), (len(Y) * now["tau"]) ** -0.5),
    "tau": lambda now, generator: generator.gamma(len(Y) / 2, 2 / ((Y - now["mu"]) ** 2).sum()),
}


def normal(x):
    return -(x - MEAN) @ PRECISION @ (x - MEAN) / 2


def slope(x):
    return PRECISION @ (MEAN - x)


@pytest.mark.parametrize(
    ("sampler", "gradient"), [("nuts", [slope]), ("nuts", []), ("hmc", [slope]), ("metropolis", [])]
)
def test_a_correlated_normal(sampler, gradient):
    fit = getattr(cj, sampler)(normal, [0, 0], *gradient, seed=1, chains=2)
    assert_healthy(fit)
    assert list(fit.summary().index) == ["x[0]", "x[1]"]
    assert_moments(fit["x"], MEAN, np.diag(np.linalg.inv(PRECISION)) ** 0.5)


def test_named_values_keep_their_shapes():
    centre = np.arange(4.0).reshape(2, 2)
    fit = cj.nuts(
        lambda v: -(v["a"] ** 2 + ((v["b"] - centre) ** 2).sum()) / 2,
        lambda generator: {"a": generator.normal(), "b": np.zeros((2, 2))},
        lambda v: {"b": centre - v["b"], "a": -v["a"]},
        seed=1,
        draws=300,
    )
    assert fit["b"].draws.shape == (4, 300, 2, 2)
    assert_moments(fit["a"], 0, 1)
    assert_moments(fit["b"], centre, 1)


def test_a_number_with_a_wall():
    fit = cj.metropolis(lambda x: 2 * np.log(x) - x, 1, seed=1)
    assert_moments(fit["x"], 3, 3**0.5)


def test_an_independent_proposal_given_as_a_distribution():
    wide = cj.Exponential(scale=3)
    fit = cj.metropolis(lambda x: 2 * np.log(x) - x, 1, lambda x: wide, seed=1, chains=2, warmup=20)
    assert_moments(fit["x"], 3, 3**0.5)


def test_a_walk_on_whole_numbers():
    walk = (lambda k, generator: k + generator.choice([-2, -1, 1, 2]), None)
    fit = cj.metropolis(lambda k: 0 if 0 <= k <= 4 else -np.inf, 0, walk, seed=1, steps=2)
    assert_healthy(fit)
    assert_moments(fit["x"], 2, 2**0.5)


def test_a_chain_that_never_moves_is_not_ok():
    fit = cj.metropolis(lambda x: -1e9 * x**2, 0, (lambda x, _: x + 1, None), draws=100)
    assert findings(fit).get(Kind.STUCK) == ("x",)


def test_gibbs_for_an_unknown_mean_and_precision():
    fit, n, s = cj.gibbs(CONDITIONALS, {"mu": 0, "tau": 1}, seed=1, draws=3000), len(Y), Y.std(ddof=1)
    assert_healthy(fit)
    assert "Gibbs" in repr(fit)
    assert_moments(fit["mu"], Y.mean(), stats.t(n - 1, scale=s / n**0.5).std())
    assert_moments(fit["tau"], s**-2, s**-2 * (2 / (n - 1)) ** 0.5)


def test_a_conditional_may_return_a_distribution():
    laws = {"a": lambda v, _: cj.Normal(0.6 * v["b"], 0.8), "b": lambda v, _: cj.Normal(0.6 * v["a"], 0.8)}
    one, again = (cj.gibbs(laws, {"a": 0, "b": 0}, seed=1, draws=400, warmup=20) for _ in range(2))
    assert_moments(one["a"], 0, 1)
    assert np.array_equal(one["b"].draws, again["b"].draws)


@pytest.fixture(scope="module")
def plain():
    return cj.gibbs(CONDITIONALS, {"mu": 0, "tau": 1}, seed=1, draws=50, warmup=10)


def test_to_arviz(plain):
    pytest.importorskip("arviz")
    assert np.array_equal(plain.to_arviz().posterior["mu"].values, plain["mu"].draws)


@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fit.predict(),
        lambda fit: fit.update({}),
        lambda fit: fit.evidence(),
        lambda fit: fit.loo(),
        lambda fit: fit.graph,
        lambda fit: fit.to_arviz(log_likelihood=True),
    ],
)
def test_what_needs_a_model_says_so(plain, use):
    with pytest.raises(cj.ConjugoError, match="needs a model"):
        use(plain)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cj.nuts(np.log, -1), "log density is nan at the start"),
        (lambda: cj.nuts(normal, [0, np.nan]), "start of x is not finite"),
        (lambda: cj.nuts(normal, "a"), "start of x must be"),
        (lambda: cj.nuts(normal, []), "start must be"),
        (lambda: cj.nuts(normal, {}), "start must be"),
        (lambda: cj.nuts(3, 0), "log_density must be a function"),
        (lambda: cj.nuts(lambda x: -(x**2), [0, 0]), "Sum its terms"),
        (lambda: cj.nuts(lambda x: None, 0), "log density must be a real number"),
        (lambda: cj.hmc(normal, [0, 0], lambda x: x[:1]), r"gradient gave x the shape \(1,\)"),
        (lambda: cj.hmc(normal, [0, 0], lambda x: x / 0), "gradient is not finite"),
        (lambda: cj.nuts(normal, [0, 0], warm_up=3), "warmup"),
        (lambda: cj.gibbs(CONDITIONALS, {"mu": 0}), "function for each name"),
        (lambda: cj.gibbs({"x": lambda *_: [1, 2]}, {"x": 0}), r"gave x the shape \(2,\)"),
        (lambda: cj.gibbs({"x": lambda *_: np.nan}, {"x": 0}), "conditional of x gave nan"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(cj.ConjugoError, match=message):
        call()


def test_the_users_own_exception_comes_through():
    with pytest.raises(KeyError, match="nu"):
        cj.gibbs({"mu": lambda now, _: now["nu"]}, {"mu": 0})
