import numpy as np
import pytest

import conjugo as cj
from conjugo.model.graph import model_graph

COUNTIES, FLOORS = ["a", "a", "b", "b", "b", "c"], [0, 0, 0, 0, 1, 0]


def radon():
    m = cj.Model()
    county, floor = m.group("county", COUNTIES), m.data("floor", FLOORS)
    mu, beta = m.param("mu", cj.Normal(0, 10)), m.param("beta", cj.Normal(0, 10))
    tau, sigma = m.param("tau", cj.HalfNormal(1)), m.param("sigma", cj.HalfNormal(1))
    alpha = m.param("alpha", cj.Normal(mu, tau), dims="county")
    m.observe("y", cj.Normal(m.derive("level", alpha[county] + beta * floor), sigma), np.arange(6.0))
    return m


def test_arcs_plates_and_roles():
    graph = model_graph(radon().structure, {"alpha": "integrated"})
    assert (
        graph.factorization() == "p(mu) p(beta) p(tau) p(sigma) p(alpha | mu, tau) p(y | beta, sigma, alpha)"
    )
    assert graph.d_separated("mu", "y", given="alpha")
    assert not graph.d_separated("mu", "sigma", given="y")
    assert vars(graph.nodes["alpha"]) == {
        "role": "integrated",
        "plates": ("county (3)",),
        "caption": "Normal(mu, tau)",
    }
    assert (graph.nodes["y"].role, graph.nodes["y"].plates) == ("observed", ("rows (6)",))


def test_responses_as_parents_and_added_terms():
    m = cj.Model()
    x, a, b = m.data("x", [1, 2]), m.param("a", cj.Normal(0, 1)), m.param("b", cj.Normal(0, 1))
    y = m.observe("y", cj.Normal(a * x, 1), [1, 2])
    m.observe("x", cj.Normal(b, 1), x)
    m.observe("z", cj.Normal(cj.log(y), 1), [1, 2])
    m.add_logp("tie", -((a - b) ** 2))
    graph = model_graph(m.structure)
    assert graph.parents == {"a": (), "b": (), "y": ("a", "x"), "x": ("b",), "z": ("y",), "tie": ("a", "b")}
    assert not graph.d_separated("a", "b")


def test_series_that_feed_each_other_claim_no_false_independence():
    m = cj.Model()
    u, v = m.data("u", [1, 2, 3]), m.data("v", [3, 1, 2])
    a, b = m.param("a", cj.Normal(0, 1)), m.param("b", cj.Normal(0, 1))
    m.observe("next_u", cj.Normal(a * v[:-1] + u[:-1], 1), u[1:])
    m.observe("next_v", cj.Normal(b * u[:-1], 1), v[1:])
    graph = model_graph(m.structure)
    assert not graph.d_separated("a", "next_v")
    assert not graph.d_separated("b", "next_u")


@pytest.mark.parametrize(
    ("name", "among", "holds", "words"),
    [
        ("y", None, False, "differs"),
        ("y", [0, 1], True, "given beta, sigma, alpha"),
        ("y", [3, 4], False, "floor differs"),
        ("y", [0, 1, 2], False, "different groups of alpha"),
        ("y", [0, 1, 2, 3], False, "different groups of alpha"),
        ("y", [0, 2, 5], True, "each with its own alpha"),
        ("y", np.array(COUNTIES) == "a", True, "These 2 rows"),
        ("county", None, True, "given mu, tau"),
        ("alpha", ["a", "c"], True, "These 2 groups"),
    ],
)
def test_exchangeability_in_a_hierarchy(name, among, holds, words):
    answer = radon().exchangeable(name, among)
    assert bool(answer) is holds
    assert words in answer.reason


@pytest.mark.parametrize(
    ("likelihood", "holds"),
    [
        (lambda m, t: cj.Normal(t, 2), True),
        (lambda m, t: cj.Normal(t, [2, 2, 2]), True),
        (lambda m, t: cj.Normal(t, [1, 2, 2]), False),
        (lambda m, t: cj.Normal(t - t.mean(), 1), True),
        (lambda m, t: cj.Normal(t - t[0], 1), False),
        (lambda m, t: cj.Normal(t - (t * [1, 2, 3]).sum(), 1), False),
        (lambda m, t: cj.Normal(t, m.param("s", cj.LogNormal(t[0], 1))), False),
        (lambda m, t: cj.Normal(cj.cumsum(t), 1), False),
        (lambda m, t: cj.Normal(np.ones((3, 3)) @ t, 1), True),
        (lambda m, t: cj.Normal(np.tri(3) @ t, 1), False),
        (lambda m, t: cj.Normal(t[m.param("z", cj.Categorical([0.2, 0.3, 0.5]), shape=3)], 1), True),
        (lambda m, t: cj.Mixture([0.5, 0.5], [cj.Normal(t[0], 1), cj.Normal(t[1], 1)]), True),
        (lambda m, t: cj.Normal(m.param("o", cj.Normal(0, 1), shape=3, ordered=True), 1), False),
        (lambda m, t: cj.Normal(m.param("d", cj.Dirichlet([2, 2, 2])), 1), True),
        (lambda m, t: cj.Normal(m.param("d", cj.Dirichlet([2, 2, 1])), 1), False),
        (lambda m, t: cj.Normal(m.observe("x", cj.Normal(t, 1), [4, 5, 6]), 1), True),
        (lambda m, t: cj.MultivariateNormal(t, np.eye(3) + 0.5), True),
        (lambda m, t: cj.MultivariateNormal(t, [[4, 2, 1], [2, 4, 2], [1, 2, 4]]), False),
        (lambda m, t: m.add_logp("smooth", -((t[1:] - t[:-1]) ** 2)) or cj.Normal(t, 1), False),
        (lambda m, t: m.add_logp("centred", -(t.sum() ** 2)) or cj.Normal(t, 1), True),
    ],
)
def test_exchangeable_rows(likelihood, holds):
    m = cj.Model()
    theta = m.param("theta", cj.Normal(m.param("mu", cj.Normal(0, 1)), 1), shape=3)
    m.observe("y", likelihood(m, theta), [1, 2, 3])
    assert bool(m.exchangeable("y")) is holds


def test_an_autoregression_is_not_exchangeable_even_where_its_values_repeat():
    m = cj.Model()
    y = m.data("series", [1, 1, 1, 1])
    m.observe("y", cj.Normal(m.param("rho", cj.Normal(0, 1)) * y[:-1], 1), y[1:])
    assert "order matters" in m.exchangeable("y").reason


def test_a_true_answer_agrees_with_the_covariance_of_random_linear_models():
    generator, proved = np.random.default_rng(1), 0
    for _ in range(300):
        first, second, x = (
            generator.integers(0, 4, 3),
            generator.integers(0, 4, 3),
            generator.choice([1, 1, 1, 2], 3),
        )
        m = cj.Model()
        theta = m.param("theta", cj.Normal(0, 1), shape=4)
        m.observe("y", cj.Normal(theta[first] + 3 * x * theta[second], 1), np.zeros(3))
        design = np.eye(4)[first] + 3 * x[:, None] * np.eye(4)[second]
        among = generator.choice(3, generator.integers(2, 4), replace=False)
        if m.exchangeable("y", among):
            proved += 1
            covariance = design[among] @ design[among].T
            assert np.ptp(covariance.diagonal()) == np.ptp(covariance[np.triu_indices(len(among), 1)]) == 0
    assert proved > 20


@pytest.mark.parametrize(
    ("name", "among", "message"),
    [
        ("count", None, "Did you mean"),
        ("mu", None, "single number"),
        ("y", [0, 9], "from 0 to 5"),
        ("y", [1], "two"),
        ("county", ["a", "z"], "'z'"),
    ],
)
def test_bad_questions(name, among, message):
    with pytest.raises(cj.ConjugoError, match=message):
        radon().exchangeable(name, among)
