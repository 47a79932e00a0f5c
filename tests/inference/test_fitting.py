import _thread
import threading

import numpy as np
import pytest
from scipy import integrate, stats

import conjugo as cj
from conjugo.results.findings import Kind
from support.checks import assert_moments, findings


def logistic(rows=200):
    random, m = np.random.default_rng(0), cj.Model()
    g = m.group("g", random.choice(["north", "south", "west"], rows))
    a = m.param("a", cj.Normal(0, m.param("tau", cj.LogNormal(0, 0.3))), dims="g")
    m.derive("odds", cj.exp(a))
    m.observe(
        "y",
        cj.Bernoulli(logit=a[g] + m.param("b", cj.Normal(0, 1)) * random.normal(size=rows)),
        random.integers(2, size=rows),
    )
    return m


def location_and_scale():
    m = cj.Model()
    m.observe("y", cj.StudentT(4, m.param("mu", cj.Normal(0, 5)), m.param("s", cj.HalfNormal(2))), [1, 2, 4])
    return m


@pytest.mark.parametrize("build", [logistic, location_and_scale])
def test_a_seed_gives_the_same_draws_at_any_thread_count(build):
    model = build()
    name = next(iter(model.structure.parameters))
    first, *again, other = (
        model.fit(seed=seed, threads=threads)[name].draws
        for seed, threads in [(1, 1), (1, 2), (1, 4), (2, 2)]
    )
    assert first.shape[:2] == (4, 1000)
    assert all(np.array_equal(first, draws) for draws in again)
    assert len({chain.tobytes() for chain in (*first, *other)}) == 8


def test_results_go_by_label():
    fit = logistic().fit(seed=1)
    summary, south = fit.summary(), fit["a"]["south"]
    assert list(summary.index) == [
        "tau",
        "a[north]",
        "a[south]",
        "a[west]",
        "b",
        "odds[north]",
        "odds[south]",
        "odds[west]",
    ]
    assert summary.loc["a[south]", "mean"] == pytest.approx(fit["a"].draws[..., 1].mean()) == south.mean()
    assert tuple(summary.loc["a[south]", ["2.5%", "97.5%"]]) == pytest.approx(south.interval(0.95))
    np.testing.assert_allclose(fit["odds"]["south"].draws, np.exp(south.draws))
    assert fit["a"].ranks().mean().sum() == pytest.approx(6)
    assert "a[south]" in str(fit) and "Diagnostics ok" in str(fit)
    exported = fit.to_arviz(log_likelihood=True)
    assert np.array_equal(exported.posterior["a"].sel(g="south"), south.draws)
    assert exported.log_likelihood["y"].shape == (4, 1000, 200)
    with pytest.raises(cj.ConjugoError, match="Did you mean 'south'"):
        fit["a"]["suoth"]
    with pytest.raises(KeyError, match="Did you mean 'tau'"):
        fit["Tau"]


@pytest.mark.parametrize("reduce", [True, False])
def test_ordering_and_dependent_limits_match_closed_forms(reduce):
    m = cj.Model()
    m.param("u", cj.Uniform(0, 1), shape=3, ordered=True)
    m.param("inner", cj.Uniform(0, m.param("outer", cj.Uniform(1, 3))))
    fit = m.fit(seed=1, reduce=reduce)
    assert_moments(fit["u"], [0.25, 0.5, 0.75], stats.beta([1, 2, 3], [3, 2, 1]).std())
    assert_moments(fit["outer"], 2, 3**-0.5)
    assert_moments(fit["inner"], 1, (13 / 9 - 1) ** 0.5)


@pytest.mark.parametrize("reduce", [True, False])
def test_truncated_and_censored_rows_match_quadrature(reduce):
    m = cj.Model()
    mu = m.param("mu", cj.Normal(0, 2))
    m.observe("cut", cj.Truncated(cj.Normal(mu, 1), low=1), [1.2, 2.5, np.nan])
    m.observe("seen", cj.Normal(mu, 1), [0.3, 1, -1], censored=[0, 1, -1])

    def density(x, power):
        law = stats.norm(x)
        return x**power * stats.norm(0, 2).pdf(x) * law.pdf([1.2, 2.5, 0.3]).prod() * law.cdf(-1) / law.sf(1)

    mass, first, second = (integrate.quad(density, -8, 8, args=power)[0] for power in range(3))
    assert_moments(
        m.fit(seed=1, reduce=reduce)["mu"], first / mass, (second / mass - (first / mass) ** 2) ** 0.5
    )


def test_a_failed_start_names_the_variable_and_row():
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("rate", cj.HalfCauchy(1)) * np.r_[np.ones(70), 0]), np.full(71, 2))
    with pytest.raises(cj.ConjugoError, match=r"y is -inf at row 70.*the value is 2, rate is 0"):
        m.fit(seed=1)


def test_ctrl_c_keeps_the_draws_made_so_far():
    model = logistic()
    model.fit(seed=1, draws=10)
    timer = threading.Timer(2, _thread.interrupt_main)
    timer.start()
    fit = model.fit(seed=1, draws=5_000_000, chains=2)
    timer.join()
    assert not fit.complete and not fit.diagnostics.ok
    assert 0 < fit["b"].draws.shape[1] < 5_000_000
    assert Kind.INCOMPLETE in findings(fit)


@pytest.mark.parametrize(
    "options", [{"draws": 0}, {"chains": 1.5}, {"seed": -1}, {"sampler": "nut"}, {"target_accept": 2}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(cj.ConjugoError, match=next(iter(options))):
        location_and_scale().fit(**options)
