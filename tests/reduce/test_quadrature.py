"""Quadrature over equal groups. Each bound of 4.5 standard errors fails by chance once in 150,000."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import conjugo as cj
from conjugo import ir
from conjugo.reduce import make_plan
from conjugo.reduce.quadrature import QuadratureStep
from conjugo.results.convergence import convergence
from support.plans import assert_identity

PEOPLE, ITEMS = 400, 3


def answers(sd=1.0):
    random = np.random.default_rng(5)
    return (
        random.logistic(size=(PEOPLE, ITEMS)) < random.normal(0, sd, (PEOPLE, 1)) + np.arange(ITEMS) - 1
    ) * 1


def rasch(spelling, y):
    m = cj.Model()
    ease, sd = m.param("ease", cj.Normal(0, 2), shape=ITEMS), m.param("sd", cj.HalfNormal(2))
    if spelling == "non-centred":
        m.observe("y", cj.Bernoulli(logit=sd * m.param("u", cj.Normal(0, 1), shape=(PEOPLE, 1)) + ease), y)
        return m
    u = m.param("u", cj.Normal(0, sd), shape=PEOPLE)
    if spelling == "wide":
        m.observe("y", cj.Bernoulli(logit=u[:, None] + ease), y)
    elif spelling == "sliced":
        logits = u[:, None] + ease
        m.observe("first", cj.Bernoulli(logit=logits[:150]), y[:150])
        m.observe("rest", cj.Bernoulli(logit=logits[150:]), y[150:])
    elif spelling == "long":
        person, item = np.divmod(np.random.default_rng(0).permutation(y.size), ITEMS)
        m.observe("y", cj.Bernoulli(cj.expit(u[person] + ease[item])), y[person, item])
    else:
        for item in range(ITEMS):
            m.observe(f"y{item}", cj.Bernoulli(logit=u + ease[item]), y[:, item])
    return m


def integrand(row, ease, sd):
    return lambda u: stats.norm.pdf(u, 0, sd) * special.expit((2 * row - 1) * (u + ease)).prod()


def quadrature(plan):
    return next((step for step in plan.steps if isinstance(step, QuadratureStep)), None)


@pytest.mark.parametrize("spelling", ["wide", "long", "non-centred", "by item", "sliced"])
def test_the_marginal_is_that_of_adaptive_quadrature(spelling):
    y, ease, sd = answers(), np.array([-0.7, 0.2, 1.1]), 1.6
    plan = make_plan(rasch(spelling, y).structure, cells=64)
    assert plan.sampled == [
        "ease",
        "sd",
    ] and f"each of {16 if spelling == 'sliced' else 8} distinct groups" in str(plan)
    rows, counts = np.unique(y, axis=0, return_counts=True)
    masses = [integrate.quad(integrand(row, ease, sd), -np.inf, np.inf, epsabs=0)[0] for row in rows]
    expected = counts @ np.log(masses) + stats.norm.logpdf(ease, 0, 2).sum() + stats.halfnorm.logpdf(sd, 0, 2)
    assert ir.evaluate([plan.reduced.log_joint], {"ease": ease, "sd": sd})[0] == pytest.approx(
        expected, abs=1e-6
    )
    assert_identity(plan)


def test_restored_effects_have_the_quantiles_of_their_conditionals():
    y, ease, sd = answers(), np.array([-0.7, 0.2, 1.1]), 2.5
    step, noise = quadrature(make_plan(rasch("wide", y).structure, cells=64)), np.linspace(-4, 4, PEOPLE)
    (u,) = ir.evaluate([step.values["u"]], {"ease": ease, "sd": sd, step.noise.attr.name: noise})
    for at in range(0, PEOPLE, 21):
        density = integrand(y[at], ease, sd)
        below, above = (integrate.quad(density, *ends)[0] for ends in ((-40, u[at]), (u[at], 40)))
        assert below / (below + above) == pytest.approx(special.ndtr(noise[at]), abs=1e-3)


def assert_agree(fit, other, names):
    assert fit.diagnostics.ok and other.diagnostics.ok
    for name in names:
        both = [one[name].draws.reshape(4, -1, one[name].draws[0, 0].size)[:, :, :5] for one in (fit, other)]
        errors = np.hypot(*(convergence(one).mcse_mean for one in both))
        assert (np.abs(both[0].mean((0, 1)) - both[1].mean((0, 1))) < 4.5 * errors).all(), name


def test_a_fit_agrees_with_nuts_on_the_model_as_written_and_lives_a_whole_life(tmp_path):
    m = rasch("non-centred", answers())
    fit = m.fit(seed=1)
    assert quadrature(fit.plan) and fit.plan.integrated == m.plan().integrated == ["u"]
    assert_agree(fit, m.fit(seed=1, sampler="nuts"), ["ease", "sd", "u"])
    fit.save(tmp_path / "fit.nc")
    loaded = cj.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded["u"].draws, fit["u"].draws)
    assert loaded.loo().elpd == pytest.approx(fit.loo().elpd)


def test_groups_may_hold_a_discrete_unknown_and_differ_in_their_means():
    random, m = np.random.default_rng(1), cj.Model()
    male, present = np.arange(300) % 2, random.random(300) < 0.7
    y = present * random.binomial(4, special.expit(random.normal(0.5 * male, 1)))
    u = m.param("u", cj.Normal(m.param("b", cj.Normal(0, 1)) * male, m.param("sd", cj.HalfNormal(1))))
    z = m.param("z", cj.Bernoulli(m.param("share", cj.Beta(2, 2))), shape=300)
    m.observe("y", cj.Binomial(4, z * cj.expit(u)), y)
    plan = make_plan(m.structure, cells=64)
    assert "each of 10 distinct groups" in str(plan)
    assert_identity(plan)


def test_a_rule_that_is_too_coarse_is_not_used():
    """Counts of hundreds pin each effect down far more closely than the nodes lie."""
    y, m = np.repeat([1, 30, 900, 8000], 200), cj.Model()
    u = m.param(
        "u", cj.Normal(m.param("mu", cj.Normal(0, 10)), m.param("sd", cj.HalfNormal(5))), shape=len(y)
    )
    m.observe("y", cj.Poisson(log_rate=u), y)
    fit = m.fit(seed=1)
    assert quadrature(m.plan()) and not quadrature(fit.plan) and fit.diagnostics.ok
    assert fit["u"].sd()[-1] == pytest.approx(8000**-0.5, rel=0.1)


def test_groups_that_differ_or_are_linked_are_left():
    random, y = np.random.default_rng(2), answers()
    for predictor in (lambda u: u[:, None] + random.normal(size=y.shape), lambda u: (u + u[::-1])[:, None]):
        m = cj.Model()
        u = m.param("u", cj.Normal(0, m.param("sd", cj.HalfNormal(2))), shape=PEOPLE)
        m.observe("y", cj.Bernoulli(logit=predictor(u)), y)
        assert quadrature(m.plan()) is None
