"""Summing out, held against listing every state."""

import json

import numpy as np
import pytest
from scipy import optimize, special, stats

import conjugo as cj
from conjugo import ir
from conjugo.codegen import compile_density
from conjugo.distributions.finite import Finite
from conjugo.model import Space
from conjugo.numerics.dependence import Blocks
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.discrete import sum_out
from conjugo.reduce.discrete.vectorising import over_states
from conjugo.reduce.plan import Reduction
from support.discrete_models import all_states, change_point, change_point_weights, random_model, random_point
from support.plans import assert_identity
from support.random_graphs import RandomGraph


def summed(model, **options):
    """The plan that has no other rule."""
    work = Reduction(model.structure, **options)
    sum_out(work)
    return Plan(model.structure, model.structure, work.structure, tuple(work.steps), work.rules, work.reasons)


def assert_sums_every_state(model):
    plan = summed(model, thorough=True)
    point = random_point(plan.reduced)
    expected = special.logsumexp(all_states(model.structure, point)[1])
    assert ir.evaluate([plan.reduced.log_joint], point)[0] == pytest.approx(expected, rel=1e-11)
    assert_identity(plan)
    return plan


@pytest.mark.parametrize("seed", range(40))
def test_random_models_have_exact_marginals_and_evidence(seed):
    model = random_model(seed, continuous=False)
    plan = assert_sums_every_state(model)
    states, logs = all_states(model.structure)
    assert plan.exact == list(states)
    weights = special.softmax(logs)
    for name, values in states.items():
        law = plan.closed_form(model.structure.quantity(name))
        for value in range(-1, 5):
            assert law.pdf(value) == pytest.approx(np.tensordot(weights, values == value, 1), abs=1e-12)


@pytest.mark.parametrize("seed", range(100, 125))
def test_random_models_with_a_continuous_unknown_compile_to_the_same_sum(seed):
    model = random_model(seed, continuous=True)
    plan = assert_sums_every_state(model)
    space = Space(plan.reduced.parameters.values())
    value, slope = compile_density(space.log_density(plan.reduced.log_joint), space.free).instance()([0.3])
    below, at, above = (
        special.logsumexp(all_states(model.structure, {"w": 0.3 + h})[1]) for h in (-1e-5, 0, 1e-5)
    )
    assert value == pytest.approx(at, rel=1e-11)
    assert slope == pytest.approx((above - below) / 2e-5, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_a_state_axis_equals_one_evaluation_for_each_state(seed):
    graph = RandomGraph(seed)
    symbol = graph.variables[seed % 4]
    states = np.random.default_rng(seed).normal(size=(3, *symbol.shape))
    for expr, _ in graph.pool[-6:]:
        expected = [ir.evaluate([expr], graph.values | {symbol.attr.name: state})[0] for state in states]
        (found,) = ir.evaluate([over_states(expr, symbol, states)], graph.values)
        assert found == pytest.approx(np.array(expected), rel=1e-10, abs=1e-10)


@pytest.mark.parametrize("seed", range(60))
def test_blocks_that_are_proved_independent_are_so(seed):
    graph = RandomGraph(seed)
    symbol = graph.variables[1 + seed % 3]
    name = symbol.attr.name
    for expr in (expr for expr, _ in graph.pool[6:] if name in expr.variables):
        blocks = Blocks.finest(symbol, [expr])
        moved = graph.values[name].copy()
        moved.reshape(blocks.count, -1)[-1] += 0.7
        before, after = (ir.evaluate([blocks.totals()], graph.values | one)[0] for one in ({}, {name: moved}))
        assert before.sum() == pytest.approx(ir.evaluate([expr], graph.values)[0].sum(), abs=1e-9)
        assert (before[:-1] == after[:-1]).all()


MEANS = {
    "picked": lambda mu, z, x, groups: mu[z],
    "where": lambda mu, z, x, groups: cj.where(z, mu[0], mu[1] * x),
    "product": lambda mu, z, x, groups: mu[0] + z * x * mu[1],
    "by group": lambda mu, z, x, groups: mu[z[groups]],
    "reversed": lambda mu, z, x, groups: mu[z][::-1],
    "one-hot": lambda mu, z, x, groups: (z[:, None] == np.arange(2)) @ mu,
}


def labelled(mean, rows):
    random, m = np.random.default_rng(1), cj.Model()
    mu = m.param("mu", cj.Normal(0, 2), shape=2)
    z = m.param("z", cj.Bernoulli(m.param("p", cj.Beta(2, 2))), shape=rows)
    y = np.where(np.arange(rows) == 2, np.nan, random.normal(size=rows))
    m.observe("y", cj.Normal(mean(mu, z, random.normal(size=rows), random.integers(rows, size=rows)), 1), y)
    return m


@pytest.mark.parametrize("spelling", MEANS)
def test_labels_are_summed_row_by_row(spelling):
    assert_sums_every_state(labelled(MEANS[spelling], 6))
    plan = summed(labelled(MEANS[spelling], 5000))
    assert plan.integrated == ["z"]
    assert ir.operations([plan.reduced.log_joint]) < 60 * 5000
    assert_identity(plan)


def test_labels_that_touch_their_neighbours_are_linked():
    def smoothed(mu, z, *_):
        return mu[0] * z + mu[1] * cj.concatenate([0, z[:-1]])

    assert_sums_every_state(labelled(smoothed, 6))
    plan = summed(labelled(smoothed, 30))
    assert "forward algorithm" in plan.explain("z")
    assert_identity(plan)

    def wider(mu, z, *_):
        return smoothed(mu, z) + cj.concatenate([0, 0, z[:-2]])

    plan = summed(labelled(wider, 30))
    assert "z" in plan.sampled
    assert "30 of its elements are linked" in plan.explain("z")


def test_a_kept_variable_stays():
    assert summed(labelled(MEANS["picked"], 6), keep=frozenset("z")).integrated == []


def test_labels_under_a_global_choice_and_over_continuous_children():
    m = cj.Model()
    regime = m.param("regime", cj.Categorical([0.2, 0.3, 0.5]))
    z = m.param("z", cj.Bernoulli(cj.take([0.1, 0.5, 0.8], regime)), shape=4)
    rate = m.param("rate", cj.Gamma(1 + 3 * z, rate=1 + regime))
    m.param("sorted", cj.Normal(regime, 1), shape=3, ordered=True)
    m.param("shares", cj.Dirichlet(cj.stack([1 + regime, 2, 3])))
    m.observe("y", cj.Poisson(rate), [0, 4, 1, 7])
    assert assert_sums_every_state(m).integrated == ["regime", "z"]


def test_labels_under_a_global_choice_are_exact():
    y, chances, m = np.sin(np.arange(40)) + 0.5, np.array([0.2, 0.7]), cj.Model()
    z = m.param("z", cj.Bernoulli(cj.take(chances, m.param("regime", cj.Bernoulli(0.5)))), shape=40)
    m.observe("y", cj.Normal(z, 1), y)
    on, off = np.outer(chances, stats.norm.pdf(y, 1)), np.outer(1 - chances, stats.norm.pdf(y))
    expected = special.softmax(np.log(on + off).sum(1)) @ (on / (on + off))
    assert summed(m).closed_form(z).mean() == pytest.approx(expected, rel=1e-10)


def test_counts_with_a_total_are_summed():
    m = cj.Model()
    counts = m.param("counts", cj.Multinomial(4, [0.2, 0.3, 0.5]))
    m.observe("y", cj.Normal(counts * m.param("w", cj.Normal(1, 1)), 1), [2, 0, 1])
    assert assert_sums_every_state(m).integrated == ["counts"]


def test_indicators_inside_a_covariance():
    random, m = np.random.default_rng(2), cj.Model()
    design = random.normal(size=(5, 3)) * m.param("z", cj.Bernoulli(0.4), shape=3)
    covariance = design @ design.T + m.param("noise", cj.Gamma(2, rate=1)) * np.eye(5)
    m.observe("y", cj.MultivariateNormal(np.zeros(5), cov=covariance), random.normal(size=5))
    assert_sums_every_state(m)


def test_a_variable_inside_a_recurrence():
    m = cj.Model()
    z, x = m.param("z", cj.Bernoulli(0.4)), np.arange(5.0)
    _, path = cj.scan(lambda last, value: (0.5 * z * last + value,) * 2, 0.0, x)
    m.observe("y", cj.Normal(path, m.param("sd", cj.HalfNormal(1))), x**1.2)
    assert_sums_every_state(m)


SWITCHES = [
    lambda t, k, a, b: cj.where(t <= k, a, b),
    lambda t, k, a, b: cj.where(k > t, a, b),
    lambda t, k, a, b: (t < k) * a + (t >= k) * b * t,
    lambda t, k, a, b: cj.where(t >= 12 - k, a, b),
    lambda t, k, a, b: cj.where(t <= 12 - k, a, b),
    lambda t, k, a, b: cj.where(t < 0.5 * k, a, b),
    lambda t, k, a, b: cj.where((t < k) & (t >= k - 3), a, b),
    lambda t, k, a, b: cj.where(t < (k - 5) ** 2, a, b),
    lambda t, k, a, b: a + b * cj.where(t > k, t - k, 0),
    lambda t, k, a, b: cj.cumsum(cj.where(t > k, a, b)),
]


@pytest.mark.parametrize("switch", SWITCHES)
def test_change_points_on_unsorted_times_with_ties(switch):
    random, m = np.random.default_rng(3), cj.Model()
    k, a, b = m.param("k", cj.DiscreteUniform(1, 11)), *m.param("level", cj.Normal(0, 1), shape=2)
    times = m.data("t", random.integers(-1, 14, size=50))
    m.observe("y", cj.StudentT(4, switch(times, k, a, b), 1), random.normal(size=50))
    assert_sums_every_state(m)


def test_two_change_points():
    m, times = cj.Model(), np.arange(25.0)
    first = m.param("first", cj.DiscreteUniform(1, 20))
    second = m.param("second", cj.DiscreteUniform(first + 1, 23))
    rate = m.param("rate", cj.LogNormal(0, 1), shape=3)
    m.observe("y", cj.Poisson(rate[(times >= first) + (times >= second)]), times % 4)
    assert_sums_every_state(m)


def test_a_long_change_point_costs_states_plus_rows():
    counts = np.random.default_rng(4).poisson(np.repeat([3.0, 2.5], 10_000))
    model = change_point(np.arange(20_000), counts)
    assert ir.operations([summed(model).reduced.log_joint], once=True) < 100 * 20_000
    plan = make_plan(model.structure)
    assert plan.reduced.log_joint.value == pytest.approx(special.logsumexp(change_point_weights(counts)[0]))


def test_a_long_chain_of_scalars_is_summed_link_by_link():
    transition, y = np.array([[0.9, 0.1], [0.3, 0.7]]), np.sin(np.arange(40))
    m, state, forward = cj.Model(), 0, np.array([1.0, 0.0])
    for time, value in enumerate(y):
        state = m.param(f"s{time}", cj.Categorical(cj.take(transition, state)))
        m.observe(f"y{time}", cj.Normal(state, 1), value)
        forward = forward @ transition * stats.norm.pdf(value, [0, 1])
    plan = summed(m)
    assert plan.reduced.log_joint.value == pytest.approx(np.log(forward.sum()))
    assert plan.closed_form(state).mean() == pytest.approx(forward[1] / forward.sum())


def test_coal_is_exact(shared):
    years, counts = np.loadtxt(shared / "data/coal.csv", delimiter=",", skiprows=1).T
    fit = change_point(years, counts).fit(seed=1)
    logs, shapes, rates = change_point_weights(counts)
    weights = special.softmax(logs)
    published = json.loads((shared / "data/answers.json").read_text())["coal"]["last_early_year"]
    assert fit.plan.exact == ["k", "early", "late"]
    assert fit["k"].exact.pdf(years[:-1]) == pytest.approx(weights, rel=1e-9)
    assert fit["k"].exact.pdf(years[:-1]) == pytest.approx(list(published["pmf"].values()), rel=1e-6)
    assert [fit["k"].mode(), fit["k"].mean(), fit["k"].sd()] == pytest.approx(
        [published[key] for key in ("mode", "mean", "sd")], rel=1e-6
    )
    assert fit.plan.reduced.log_joint.value == pytest.approx(-177.5076, abs=1e-4)
    early, parts = fit["early"], stats.gamma(shapes[0], scale=1 / rates[0])
    assert early.mean() == pytest.approx(weights @ parts.mean(), rel=1e-10)
    assert early.sd() ** 2 == pytest.approx(weights @ parts.moment(2) - early.mean() ** 2, rel=1e-9)
    assert [weights @ parts.cdf(end) for end in early.interval(0.9)] == pytest.approx([0.05, 0.95], rel=1e-9)
    ((low, high),) = early.hpd(0.9)
    assert weights @ (parts.cdf(high) - parts.cdf(low)) == pytest.approx(0.9)
    assert weights @ parts.pdf(low) == pytest.approx(weights @ parts.pdf(high), rel=1e-6)
    peak = optimize.minimize_scalar(lambda x: -weights @ parts.pdf(x), (2.9, 3.1)).x
    assert early.mode() == pytest.approx(peak, rel=1e-6)
    for draws in (early.draws.ravel(), early.exact.sample(4000, seed=1)):
        assert stats.kstest(draws, early.exact.cdf).pvalue > 1e-6


def test_what_is_called_exact_has_a_law():
    m, times = cj.Model(), np.arange(20)
    k, level = m.param("k", cj.DiscreteUniform(1, 18)), m.param("level", cj.Normal(0, 3), shape=2)
    m.observe("y", cj.Normal(cj.where(times < k, level[0], level[1]), 1), times > 8.0 + np.sin(times))
    shares = m.param("shares", cj.Dirichlet([1, 1, 1]))
    m.observe("c", cj.Categorical(cj.where(times[:, None] < k, shares, 1 / 3)), times % 3)
    fit = m.fit(seed=1)
    assert all((fit[name].elementwise is not None) == (name in fit.plan.exact) for name in fit)


def test_derived_quantities_and_childless_counts_are_exact():
    m = cj.Model()
    z = m.param("z", cj.Bernoulli(0.3), shape=3)
    m.observe("y", cj.Normal(z.sum(), 1), 2.0)
    m.derive("half", z.sum() / 2)
    m.param("future", cj.Poisson(1 + z.sum()))
    fit = m.fit(seed=1)
    weights = stats.binom.pmf(range(4), 3, 0.3) * stats.norm.pdf(2, range(4))
    weights /= weights.sum()
    assert fit["half"].exact.pdf(np.arange(4) / 2) == pytest.approx(weights)
    assert fit["future"].exact.pdf(2) == pytest.approx(weights @ stats.poisson.pmf(2, 1 + np.arange(4)))
    assert fit["future"].median() == np.argmax(
        stats.poisson.cdf(np.c_[:9], 1 + np.arange(4)) @ weights >= 0.5
    )


def test_two_positive_tests_and_impossible_evidence():
    m = cj.Model()
    ill = m.param("ill", cj.Bernoulli(0.01))
    m.observe("tests", cj.Bernoulli(cj.where(ill, 0.9, 0.05)), [1, 1])
    assert m.fit()["ill"].mean() == pytest.approx(0.7659574468085, abs=1e-12)
    m.observe("certain", cj.Bernoulli(cj.stack([ill, 1 - ill])), [1, 1])
    for reduce in (True, False):
        with pytest.raises(cj.ConjugoError, match="probability zero at every value of ill"):
            m.fit(reduce=reduce)


def test_reasons_for_declining():
    m = cj.Model()
    wide, limit = m.param("wide", cj.DiscreteUniform(1, 10**9)), m.param("limit", cj.DiscreteUniform(1, 5))
    regime = m.param("regime", cj.Bernoulli(0.5))
    counts = m.param("counts", cj.Poisson(1 + regime), shape=50)
    m.observe("y", cj.Normal(counts + m.param("x", cj.Uniform(0, limit)), wide), np.ones(50))
    reasons = summed(m).reasons
    assert "1,000,000,000 values" in reasons["wide"]
    assert "range of x" in reasons["limit"]
    assert "no end" in reasons["counts"]
    assert "link the elements of counts" in reasons["regime"]


def test_a_table_too_large_for_memory_is_declined_before_it_is_built():
    m, times = cj.Model(), np.arange(200_000)
    k = m.param("k", cj.DiscreteUniform(0, len(times)))
    m.observe("y", cj.Normal(cj.take(np.arange(3.0), cj.minimum(abs(times - k), 2)), 1), times % 3)
    assert "too large" in summed(m).reasons["k"]


def test_finite_distribution():
    law = Finite([-1.5, 2, 7], [[0.2, 0.0, 0.8], [0.25, 0.5, 0.25]])
    assert law.mean() == pytest.approx([5.3, 2.375])
    assert law.cdf(2) == pytest.approx([0.2, 0.75])
    assert law[1].quantile([0.1, 0.25, 0.26, 0.75, 0.76]).tolist() == [-1.5, -1.5, 2, 2, 7]
    assert law[0].quantile([0.2, 0.21]).tolist() == [-1.5, 7]
    assert law[0].hpd(0.7) == [(7, 7)]
    assert set(law[0].sample(100, seed=1)) == {-1.5, 7}
