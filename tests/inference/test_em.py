import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo import ir
from conjugo.inference.em.completion import truncated_mean
from support.hidden_models import CASES


@pytest.fixture
def table(shared):
    return lambda name: pd.read_csv(next(shared.rglob(f"{name}.csv")))


def reached_by_em(estimate):
    """The trace never falls, and Newton's method found nothing to add."""
    assert estimate.ok
    assert (np.diff(estimate.trace) >= 0).all()
    assert estimate.trace[-1] == pytest.approx(estimate.objective, abs=1e-8)
    assert "Newton" not in repr(estimate)
    return estimate


def mixture(y, count=2, common=False, ordered=False):
    m = cj.Model()
    w = m.param("w", cj.Dirichlet(np.ones(count)))
    mu = m.param("mu", cj.Normal(0, 100), shape=count, ordered=ordered)
    sd = m.param("sd", cj.HalfNormal(10), shape=() if common else count)
    m.observe("y", cj.Mixture(w, [cj.Normal(mu[k], sd if common else sd[k]) for k in range(count)]), y)
    return m


def mixture_of_pairs(y):
    m = cj.Model()
    w, mu = m.param("w", cj.Dirichlet([1, 1])), m.param("mu", cj.Normal(0, 100), shape=(2, 2))
    cov = m.param("cov", cj.InverseWishart(4, np.eye(2)), shape=(2, 2, 2))
    m.observe("y", cj.Mixture(w, [cj.MultivariateNormal(mu[k], cov=cov[k]) for k in range(2)]), y)
    return m


def probit(x, y):
    m = cj.Model()
    m.observe("y", cj.Bernoulli(probit=x @ m.param("b", cj.Normal(0, 10), shape=x.shape[1])), y)
    return m


@pytest.mark.parametrize("priors", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_em_reaches_the_maximum_that_a_direct_climb_finds(name, priors):
    build, *numerical = CASES[name]
    m = build()
    found, direct = reached_by_em(m.em(map=priors, starts=4)), (m.map if priors else m.mle)(starts=6)
    assert found.objective == pytest.approx(direct.objective, abs=1e-7)
    assert set(found.methods.get("numerical ascent", [])) == numerical[priors]
    for one in found.maximised:  # sorted, since components may be numbered either way
        assert np.sort(found.se[one], None) == pytest.approx(
            np.sort(direct.se[one], None), rel=1e-3, abs=1e-7
        )


def test_the_latent_mean_in_the_tails():
    means = truncated_mean(ir.constant([-40, 40, 1, 1]), np.array([1, -1, 1, -1])).value
    assert means[:2] == pytest.approx([0.02496884720726, -0.02496884720726], abs=1e-12)
    assert means[2:] == pytest.approx([1.28760, -0.52514], abs=1e-5)


def test_spector(table):
    data = table("spector")
    x, y = np.column_stack([np.ones(32), data[["gpa", "tuce", "psi"]]]), data["grade"].to_numpy()
    m, side = probit(x, y), 2 * y - 1
    found = reached_by_em(m.em())
    assert found["b"] == pytest.approx([-7.4523, 1.6258, 0.05173, 1.4263], rel=1e-4)
    assert reached_by_em(m.em(map=True))["b"] == pytest.approx([-6.9905, 1.5378, 0.04517, 1.3808], rel=2e-4)
    ratio = stats.norm.pdf(x @ found["b"]) / stats.norm.cdf(side * (x @ found["b"]))
    information = x.T * (ratio * (ratio + side * (x @ found["b"]))) @ x
    assert found.se["b"] == pytest.approx(np.sqrt(np.linalg.inv(information).diagonal()), rel=1e-5)
    b, heights = np.zeros(4), []
    for _ in range(6):
        heights.append(stats.norm.logcdf(side * (x @ b)).sum())
        b = np.linalg.lstsq(x, x @ b + side * stats.norm.pdf(x @ b) / stats.norm.cdf(side * (x @ b)))[0]
    assert m.em(start={"b": 0}, accelerate=False).trace[:6] == pytest.approx(heights, abs=1e-10)


@pytest.mark.parametrize(
    ("column", "common", "expected", "height"),
    [
        ("waiting", False, [0.36089, 54.615, 80.091, 5.8712, 5.8677], -1034.002),
        ("waiting", True, [0.36085, 54.614, 80.090, 5.8691], -1034.002),
        ("eruptions", False, [0.34840, 2.0186, 4.2733, 0.23562, 0.43706], -276.360),
    ],
)
def test_old_faithful(table, column, common, expected, height):
    found = reached_by_em(mixture(table("faithful")[column], common=common, ordered=True).em())
    assert np.r_[found["w"][0], found["mu"], found["sd"]] == pytest.approx(expected, rel=5e-5)
    assert found.objective == pytest.approx(height, abs=1e-3)


def test_old_faithful_in_two_dimensions(table):
    found = reached_by_em(mixture_of_pairs(table("faithful")[["eruptions", "waiting"]]).em())
    assert np.sort(found["mu"], 0).ravel() == pytest.approx([2.0364, 54.479, 4.2897, 79.968], rel=5e-5)
    assert (found["w"].min(), found.objective) == pytest.approx((0.35587, -1130.264), abs=3e-4)


@pytest.mark.parametrize(
    ("family", "expected"),
    [("exponential", [2.1595, 1.5266, -108.524]), ("weibull", [2.2484, 1.2673, -106.5795])],
)
def test_leukaemia(table, family, expected):
    data = table("leukaemia").eval("drug = 1 * (treatment != 'control')")
    found = reached_by_em(cj.regress("weeks | event(relapsed) ~ drug", data, family=family).em())
    assert [found["Intercept"], found["drug"], found.objective] == pytest.approx(expected, abs=1e-4)


def test_plain_steps_on_a_mixture_are_the_textbook_ones():
    y, (w, mu, sd) = np.random.default_rng(0).gumbel(size=(50, 1)), np.array([[0.5, 0.5], [0, 1], [1, 2]])
    trace = mixture(y[:, 0]).em(start={"w": w, "mu": mu, "sd": sd}, accelerate=False).trace
    for height in trace[:8]:
        logs = np.log(w) + stats.norm.logpdf(y, mu, sd)
        assert height == pytest.approx(special.logsumexp(logs, 1).sum(), abs=1e-10)
        shares = special.softmax(logs, 1)
        w, mu = shares.mean(0), (shares * y).sum(0) / shares.sum(0)
        sd = np.sqrt((shares * (y - mu) ** 2).sum(0) / shares.sum(0))


def test_slow_em_does_not_stop_early():
    """With 3 events in 3,000 rows, each step covers a thousandth of the way."""
    m = cj.Model()
    m.observe(
        "t",
        cj.Exponential(rate=m.param("rate", cj.HalfFlat())),
        np.ones(3000),
        censored=1 * (np.arange(3000) > 2),
    )
    assert reached_by_em(m.em())["rate"] == pytest.approx(1e-3, rel=1e-7)
    cut = m.em(max_iterations=5, accelerate=False)
    assert cut["rate"] == pytest.approx(1e-3, rel=1e-7)
    assert "EM took 5 steps; Newton's method added" in repr(cut)


def test_collapses_and_separation_are_named():
    spike = mixture([1, 1, 1, 1, 2.2, 3.1, 4.5, 5, 6]).em(start={"mu": [1, 4], "sd": [0.1, 2]})
    y = np.r_[np.random.default_rng(0).normal(size=(30, 2)), [[9.1, 9], [10, 11.3]]]
    line = mixture_of_pairs(y).em(start={"mu": [[0, 0], [9, 10]], "cov": np.eye(2)})
    for found, name in ((spike, "sd"), (line, "cov")):
        assert (found.objective, found.boundary) == (np.inf, [name])
        assert "collapsed" in found.problems[0]
    assert mixture_of_pairs(y).em(map=True).ok
    assert "separation" in probit(np.c_[np.ones(6), np.arange(6)], [0, 0, 0, 1, 1, 1]).em().problems[0]


def test_a_probability_at_its_edge_is_no_collapse():
    m, y = cj.Model(), np.random.default_rng(0).normal(4 * (np.arange(200) // 10 % 2))
    initial, moves = (
        m.param("initial", cj.Dirichlet([1, 1])),
        m.param("moves", cj.Dirichlet([1, 1]), shape=(2, 2)),
    )
    m.observe("y", cj.HiddenMarkov(initial, moves, cj.Normal(m.param("mu", cj.Flat(), shape=2), 1)), y)
    found = m.em()
    assert (found.boundary, sorted(found["initial"])) == (["initial"], [0, 1])
    assert "collapsed" not in repr(found)


def test_a_block_too_large_for_its_hessian_is_still_maximised():
    generator, groups, m = np.random.default_rng(0), np.arange(210).repeat(6), cj.Model()
    times = generator.exponential(np.exp(generator.normal(size=210))[groups])
    censored = np.arange(len(groups)) % 3 == 0
    log_rate = m.param("log_rate", cj.Flat(), shape=210)
    m.observe("y", cj.Exponential(rate=cj.exp(log_rate[groups])), times, censored=censored.astype(int))
    found = reached_by_em(m.em())
    assert found.methods == {"numerical ascent": ["log_rate"]}
    assert np.exp(found["log_rate"]) == pytest.approx(4 / np.bincount(groups, times), rel=1e-6)


def test_a_model_with_nothing_hidden_is_maximised_directly():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 1)), 1), [1, np.nan, 3])
    assert (m.em()["mu"], m.em(map=True)["mu"]) == pytest.approx((2, 4 / 3))
    assert "Nothing is hidden" in repr(m.em())


def test_fixed_values_and_linked_labels():
    m, y = cj.Model(), np.random.default_rng(0).poisson(np.repeat([2, 9, 4], 8))
    first, second = m.param("first", cj.DiscreteUniform(1, 11)), m.param("second", cj.DiscreteUniform(12, 22))
    rate, time = m.param("rate", cj.Gamma(2, rate=1), shape=2), np.arange(24)
    last = m.param("last", cj.Gamma(2, rate=1))
    m.observe("y", cj.Poisson(cj.where(time < first, rate[0], cj.where(time < second, rate[1], last))), y)
    assert reached_by_em(m.em(fixed={"last": 4})).objective == pytest.approx(m.mle({"last": 4}).objective)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": [1, 2]}, "names and values"),
        ({"start": {"mus": [1, 2]}}, "Did you mean 'mu'"),
        ({"start": {"w": [0, 1]}}, "on an edge"),
        ({"map": "ml"}, "True"),
        ({"starts": 0}, "at least 1"),
        ({"tolerance": -1}, "small number"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(cj.ConjugoError, match=message):
        mixture([1, 2, 3, 7, 8, 9]).em(**options)
