"""Declaring and planning take work in proportion to the number of variables. Calls are counted, not timed."""

import copy
import cProfile
import pstats
from dataclasses import replace

import numpy as np
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.model import Factor, Parameter
from conjugo.model.draft import Draft
from conjugo.model.graph import model_graph
from conjugo.reduce import make_plan


def conjugate_pairs(m, count):
    for at in range(count):
        m.observe(f"y{at}", cj.Binomial(10, m.param(f"p{at}", cj.Beta(1, 1))), at % 10)


def normal_means(m, count):
    for at in range(count):
        m.observe(f"y{at}", cj.Normal(m.param(f"p{at}", cj.Normal(0, 1)), 1), at % 10)


def hierarchy(m, count):
    mu, tau = m.param("mu", cj.Normal(0, 5)), m.param("tau", cj.HalfCauchy(5))
    for at in range(count):
        effect = m.param(f"p{at}", cj.Normal(mu, tau))
        m.observe(f"y{at}", cj.Normal(effect, 1), at % 10)
        m.derive(f"gap{at}", effect - mu)


def poisson_groups(m, count):
    shape = m.param("shape", cj.Exponential(rate=1))
    for at in range(count):
        rate = m.param(f"p{at}", cj.Gamma(shape, rate=1))
        m.observe(f"y{at}", cj.Poisson(rate * m.data(f"time{at}", [1.0, 2.5])), [at % 10, 3])


def switches(m, count):
    share = m.param("share", cj.Beta(1, 1))
    for at in range(count):
        m.observe(f"y{at}", cj.Normal(3 * m.param(f"p{at}", cj.Bernoulli(share)), 1), at % 4)


def normal_chain(m, count, likelihood=lambda level: cj.Normal(level, 1)):
    level, sd = 0, m.param("sd", cj.HalfNormal(1))
    for at in range(count):
        level = m.param(f"p{at}", cj.Normal(level, sd))
        m.observe(f"y{at}", likelihood(level), at % 10)


def count_chain(m, count):
    normal_chain(m, count, lambda level: cj.Poisson(log_rate=level))


def discrete_chain(m, count):
    state, gap = 0, m.param("gap", cj.Gamma(3, rate=1))
    for at in range(count):
        state = m.param(f"p{at}", cj.Bernoulli(0.2 + 0.6 * state))
        m.observe(f"y{at}", cj.Normal(gap * state, 1), at % 4)


def running_totals(m, count):
    total = 0
    for at in range(count):
        share = m.param(f"p{at}", cj.Beta(1, 1))
        m.observe(f"y{at}", cj.Binomial(10, share), at % 10)
        total = m.derive(f"total{at}", total + share)


def long_sum(m, count, prior=cj.Laplace):
    random, mean = np.random.default_rng(0), 0
    for at in range(count):
        mean += m.param(f"p{at}", prior(0, 1)) * m.data(f"x{at}", random.normal(size=20))
    m.observe("y", cj.Normal(mean, m.param("sd", cj.HalfNormal(1))), random.normal(size=20))


def random_walks(m, count):
    for at in range(count):
        m.observe(f"y{at}", cj.Normal(m.param(f"p{at}", cj.RandomWalk(sd=1), shape=3), 1), [at % 5, 1, 2])


def calls(declare, count):
    """How often each function is called to declare a model, plan it, list the plan and make its graph."""
    with cProfile.Profile() as profile:
        declare(m := cj.Model(), count)
        make_plan(m.structure).rows()
        model_graph(m.structure)
    return {place: counts[1] for place, counts in pstats.Stats(profile).stats.items()}


@pytest.mark.parametrize(
    ("declare", "size"),
    [
        (conjugate_pairs, 50),
        (normal_means, 50),
        (poisson_groups, 50),
        (count_chain, 50),
        (switches, 50),
        (discrete_chain, 40),
        (running_totals, 50),
        (random_walks, 50),
        (long_sum, 100),
        (hierarchy, 120),
        (normal_chain, 120),
    ],
)
def test_no_function_is_called_more_than_in_proportion(declare, size):
    few, many = calls(declare, size), calls(declare, 2 * size)
    ours = {place: count for place, count in many.items() if "conjugo" in place[0]}
    assert sum(ours.values()) > size
    # A call for each pair of variables would go from size**2 / 2 to 2 * size**2, which is over this limit.
    assert not {place for place, count in ours.items() if count > 2.5 * few.get(place, 0) + 20 * size}


def test_the_log_density_does_not_list_every_variable_at_every_term():
    conjugate_pairs(m := cj.Model(), 600)
    listed = sum(len(expr.variables) for expr in ir.walk([m.structure.log_joint]))
    assert listed < 600**2 / 4  # one chain of 1,200 sums would list about 600**2


def test_a_sum_that_grows_term_by_term_stays_shallow_and_keeps_its_signs():
    random, total, expected, values = np.random.default_rng(0), ir.constant(0), 0, {}
    for at in range(600):
        symbol, values[f"x{at}"], shift = ir.variable(f"x{at}"), random.normal(), at % 7 == 0
        if random.random() < 0.5:
            total, expected = total + symbol - shift, expected + values[f"x{at}"] - shift
        else:
            total, expected = total - symbol + shift, expected - values[f"x{at}"] + shift
    assert ir.evaluate([total], values)[0] == pytest.approx(expected, abs=1e-10)
    assert sum(len(expr.variables) for expr in ir.walk([total])) < 30 * 600  # one chain would list 600**2 / 2


def test_a_sum_of_more_coefficients_than_python_can_recurse_is_planned():
    long_sum(m := cj.Model(), 600, cj.Normal)
    assert "sd" in make_plan(m.structure).sampled


def test_a_chain_of_more_steps_than_python_can_recurse_is_restored():
    m, state = cj.Model(), 0
    for at in range(1100):
        state = m.param(f"p{at}", cj.Poisson(1 + state / 2))
    draws = m.fit(seed=1, draws=250)["p1099"].draws
    assert abs(draws.mean() - 2) < 5 * np.sqrt(8 / 3 / draws.size)  # the stationary mean and variance


def test_a_long_chain_of_small_tables_is_not_compiled_for_each_link():
    discrete_chain(m := cj.Model(), 130)
    assert not make_plan(m.structure).steps[-1]._chances.is_native


def test_a_draft_changes_as_a_structure_does():
    random = np.random.default_rng(0)
    hierarchy(m := cj.Model(), 8)
    structure, draft = m.structure, Draft(m.structure)
    mu = structure.parameters["mu"].symbol
    for step in range(60):
        term = structure.terms[random.integers(len(structure.terms))]
        if step % 3 == 0:
            structure = structure.without([term])
            draft.remove([term])
        else:
            changed = replace(term, distribution=cj.Normal(mu, 2)) if isinstance(term, Parameter) else term
            added = [changed, Factor("extra", mu)][: step % 3]
            structure = structure.adding(*added)
            draft.add(*added)
        assert draft.structure.terms == structure.terms
        for name in m.structure.parameters:
            assert draft.children(name) == structure.children(name)


def test_a_checkpoint_leaves_out_what_was_added_after_it():
    poisson_groups(m := cj.Model(), 2)
    before, restore = m.structure, m._draft.checkpoint()
    group = m.group("group", ["a", "b"])
    m.observe("more", cj.Normal(m.param("effect", cj.Normal(0, 1), dims="group")[group], 1), [1, 2])
    m.derive("twice", 2 * before.parameters["shape"].symbol)
    assert restore().terms == before.terms
    for part in ("dimensions", "inputs", "input_dims", "derived"):
        assert list(getattr(restore(), part)) == list(getattr(before, part))


def test_later_declarations_leave_copies_and_earlier_structures_alone():
    conjugate_pairs(m := cj.Model(), 1)
    twin, earlier = copy.copy(m), m.structure
    m.param("mine", cj.Normal(0, 1))
    twin.param("other", cj.Normal(0, 1))
    assert list(earlier.parameters) == ["p0"]
    assert list(m.structure.parameters) == ["p0", "mine"]
    assert list(twin.structure.parameters) == ["p0", "other"]
