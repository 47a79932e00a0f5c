"""Spellings that hide a structure from the planner."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from conjugo.reduce import make_plan
from conjugo.reduce.gaussian.wide import WideStep
from support.plans import assert_identity


def test_a_product_that_is_switched_off_leaves_a_linear_model():
    random, m = np.random.default_rng(0), cj.Model()
    x, beta, level = (
        random.normal(size=(20, 3)),
        m.param("beta", cj.Normal(0, 1), shape=3),
        m.param("level", cj.Normal(0, 1)),
    )
    m.observe("y", cj.Normal(level * (1 + x @ (beta * np.zeros(3))) + x @ beta, 1), random.normal(size=20))
    assert m.plan().exact == ["beta", "level"]
    assert_identity(m.plan())


def test_a_process_written_by_its_cholesky_factor_is_latent():
    x, m = np.linspace(0, 9, 20), cj.Model()
    kernel = cj.exp(-((x[:, None] - x) ** 2) / m.param("length", cj.Gamma(9, rate=3)) ** 2) + 1e-6 * np.eye(
        20
    )
    m.observe(
        "y",
        cj.Poisson(log_rate=cj.cholesky(kernel) @ m.param("z", cj.Normal(0, 1), shape=20)),
        np.arange(20) % 4,
    )
    assert m.plan().latent is not None


def topics(words, vocabulary):
    m = cj.Model()
    shares = m.param("shares", cj.Dirichlet(np.ones(2)), shape=(6, 2))
    chances = m.param("chances", cj.Dirichlet(np.ones(vocabulary)), shape=(2, vocabulary))
    z = m.param("z", cj.Categorical(shares[np.arange(len(words)) % 6]), shape=len(words))
    m.observe("w", cj.Categorical(chances[z]), words)
    return m


def test_picking_rows_of_chances_costs_no_more_for_a_larger_vocabulary():
    plans = [make_plan(topics(np.arange(3000) % size, size).structure) for size in (5, 100)]
    small, large = (ir.operations([plan.steps[0].table]) for plan in plans)
    assert large < 1.2 * small
    assert_identity(plans[1])


def test_two_topics_are_numbered_alike_in_every_chain():
    fit = topics(np.arange(240) % 2 * 3 + np.arange(240) // 6 % 3, 6).fit(seed=3)
    assert fit.diagnostics.ok
    assert np.sort(fit["chances"].mean()[:, :3].sum(1)) == pytest.approx([0, 1], abs=0.1)


@pytest.mark.parametrize("seen", [0, 1])
def test_a_chance_that_is_switched_off_keeps_its_digits(seen):
    switch, eta = ir.variable("switch", (), 0, 1, True), ir.variable("eta")
    density = cj.Bernoulli(switch * cj.expit(eta)).log_density(seen)
    found = [ir.evaluate([density], {"switch": on, "eta": 800.0 * (1 - 2 * seen)})[0] for on in (0, 1)]
    assert found == [-np.inf if seen else 0, -800]


def test_more_coefficients_than_rows_are_integrated_out_by_the_covariance_of_the_rows():
    random, m = np.random.default_rng(0), cj.Model()
    x, y, local = random.normal(size=(6, 15)), random.normal(size=6), random.gamma(2, size=15)
    beta = m.param("beta", cj.Normal(0.2, m.param("local", cj.HalfCauchy(1), shape=15)))
    m.observe("y", cj.Normal(m.param("level", cj.Normal(beta.sum(), 3)) + x @ beta, 0.5), y)
    (step,), design = m.plan().steps, x + 1
    assert isinstance(step, WideStep)
    assert_identity(m.plan())
    covariance = (design * local**2) @ design.T + 9 + 0.25 * np.eye(6)
    expected = stats.multivariate_normal.logpdf(y, 0.2 * design.sum(1), covariance)
    assert ir.evaluate([step.log_marginal], {"local": local})[0] == pytest.approx(expected)
    # The draw is linear in its noise, so its mean and covariance can be read off exactly.
    noises = np.vstack([np.zeros(step.noise.size), np.eye(step.noise.size)])
    values = {"local": np.tile(local, (len(noises), 1)), step.noise.attr.name: noises}
    mean, *moved = ir.evaluate_draws([step.values["beta"]], values, len(noises))[0]
    gain = np.linalg.solve(covariance, design * local**2).T
    np.testing.assert_allclose(mean, 0.2 + gain @ (y - 0.2 * design.sum(1)), atol=1e-10)
    np.testing.assert_allclose(
        (moved - mean).T @ (moved - mean), (np.eye(15) - gain @ design) * local**2, atol=1e-9
    )


def test_latent_classes_cost_no_more_for_more_people_with_the_same_answers():
    def plan(people):
        m, answers = cj.Model(), np.arange(people)[:, None] >> np.arange(4) & 1
        z = m.param("z", cj.Categorical(m.param("shares", cj.Dirichlet(np.ones(3)))), shape=people)
        m.observe("y", cj.Bernoulli(m.param("p", cj.Beta(1, 1), shape=(3, 4))[z]), answers)
        return make_plan(m.structure)

    few, many = plan(64), plan(1600)
    assert ir.operations([many.reduced.log_joint]) == ir.operations([few.reduced.log_joint])
    assert_identity(many)
