"""Spellings that hide a structure from the planner."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from conjugo.inference.survey.exploring import explore
from conjugo.inference.survey.local_scales import local_swaps
from conjugo.reduce import make_plan
from conjugo.reduce.gaussian.wide import WideStep
from support.checks import assert_healthy, assert_moments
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


@pytest.mark.parametrize("by_logs", [False, True])
def test_topics_that_are_summed_by_hand_are_numbered_alike_too(by_logs):
    words, documents, m = np.arange(240) % 2 * 3 + np.arange(240) // 6 % 3, np.arange(240) % 6, cj.Model()
    shares = m.param("shares", cj.Dirichlet(np.ones(2)), shape=(6, 2))
    chances = m.param("chances", cj.Dirichlet(np.ones(6)), shape=(2, 6))
    if by_logs:
        m.add_logp("w", cj.logsumexp(cj.log(shares)[documents] + cj.log(chances).T[words], axis=1))
    else:
        m.add_logp("w", cj.log((shares @ chances)[documents, words]))
    fit = m.fit(seed=3)
    assert_healthy(fit)
    assert np.sort(fit["chances"].mean()[:, :3].sum(1)) == pytest.approx([0, 1], abs=0.1)


def test_shares_that_are_alike_but_weight_no_components_are_not_sorted():
    m = cj.Model()
    shares, scale = m.param("shares", cj.Dirichlet(np.ones(3))), m.param("scale", cj.LogNormal(0, 1))
    m.add_logp("concentration", cj.log((shares**2 + scale * shares).sum()))
    assert_moments(m.fit(seed=1)["shares"], np.full(3, 1 / 3))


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


def two_sets_of_markers(fixed):
    random, m = np.random.default_rng(0), cj.Model()
    markers, y = random.normal(size=(2, len(fixed), 60)), random.normal(size=len(fixed))
    sd = m.param("sd", cj.HalfNormal(1), shape=3)
    effects = [m.param(f"u{k}", cj.Normal(0, sd[k]), shape=60) for k in range(2)]
    mean = fixed @ m.param("b", cj.Flat(), shape=2) + markers[0] @ effects[0] + markers[1] @ effects[1]
    m.observe("y", cj.Normal(mean, sd[2]), y)
    return m, np.hstack([fixed, *markers]), y


def test_flat_coefficients_are_integrated_out_with_the_many_that_outnumber_the_rows():
    m, design, y = two_sets_of_markers(np.column_stack([np.ones(12), np.arange(12.0)]))
    (step,), sd = m.plan().steps, np.array([0.3, 0.1, 0.7])
    assert isinstance(step, WideStep)
    assert_identity(m.plan())
    # The same integral over all 122 coefficients at once.
    priors = np.repeat([0, sd[0] ** -2, sd[1] ** -2], [2, 60, 60])
    covariance = np.linalg.inv(design.T @ design / sd[2] ** 2 + np.diag(priors))
    centre = covariance @ design.T @ y / sd[2] ** 2
    joint = stats.norm.logpdf(y, design @ centre, sd[2]).sum()
    joint += stats.norm.logpdf(centre[2:], 0, priors[2:] ** -0.5).sum()
    expected = joint - stats.multivariate_normal.logpdf(centre, centre, covariance)
    assert ir.evaluate([step.log_marginal], {"sd": sd})[0] == pytest.approx(expected)
    noises = np.vstack([np.zeros(step.noise.size), np.eye(step.noise.size)])
    values = {"sd": np.tile(sd, (len(noises), 1)), step.noise.attr.name: noises}
    draws = ir.evaluate_draws([step.values[name] for name in ("b", "u0", "u1")], values, len(noises))
    mean, *moved = np.hstack(draws)
    np.testing.assert_allclose(mean, centre, atol=1e-10)
    np.testing.assert_allclose((moved - mean).T @ (moved - mean), covariance, atol=1e-9)
    assert "fewer rows than unknowns" in str(m.fit(seed=1, draws=50).explain())


def test_flat_coefficients_that_the_rows_cannot_tell_apart_are_refused_there_too():
    with pytest.raises(cj.ConjugoError, match=r"improper.* b\b"):
        two_sets_of_markers(np.ones((12, 2)))[0].fit()


@pytest.mark.parametrize("centred", [True, False])
def test_a_horseshoe_gets_exchanges_in_either_spelling(centred):
    m = cj.Model()
    local = m.param("local", cj.HalfCauchy(1), shape=30)
    beta = m.param("beta", cj.Normal(0, local if centred else 1), shape=30) * (1 if centred else local)
    x = np.random.default_rng(0).normal(size=(10, 30))
    m.observe("y", cj.Bernoulli(logit=x @ beta), x[:, 0] > 0)
    assert local_swaps(explore(m.plan(), 1)).table[0] == 30


def test_latent_classes_cost_no_more_for_more_people_with_the_same_answers():
    def plan(people):
        m, answers = cj.Model(), np.arange(people)[:, None] >> np.arange(4) & 1
        z = m.param("z", cj.Categorical(m.param("shares", cj.Dirichlet(np.ones(3)))), shape=people)
        m.observe("y", cj.Bernoulli(m.param("p", cj.Beta(1, 1), shape=(3, 4))[z]), answers)
        return make_plan(m.structure)

    few, many = plan(64), plan(1600)
    assert ir.operations([many.reduced.log_joint]) == ir.operations([few.reduced.log_joint])
    assert_identity(many)


def test_planning_a_plain_regression_makes_no_sparse_copy_of_its_design():
    def planned(rows):
        x, m = np.random.default_rng(0).normal(size=(rows, 25)), cj.Model()
        m.observe("y", cj.Bernoulli(logit=x @ m.param("b", cj.Normal(0, 1), shape=25)), x[:, 0] > 0)
        tracemalloc.start()
        m.plan()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / x.nbytes

    planned(100)  # which imports what planning needs
    assert planned(40_000) < 3
