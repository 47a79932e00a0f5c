"""Merged rows have the likelihood of the rows as written, constants included."""

from dataclasses import replace

import numpy as np
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.model import Space
from conjugo.reduce.plan import Reduction
from conjugo.reduce.rows import cells, merge_rows
from support.checks import assert_same_posterior

GROUPS = 4


def merged(structure):
    work = Reduction(structure)
    merge_rows(work)
    return work.structure


def row_count(structure):
    return sum(observation.counts.size for observation in structure.observations)


def assert_equal_density(one, other, seed=0):
    space = Space(one.parameters.values())
    draws = space.constrain(np.random.default_rng(seed).normal(0, 0.7, (5, space.dimension)))
    found, expected = ir.evaluate_draws([other.log_joint, one.log_joint], draws, 5)
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-9)


class Parts:
    """A model's unknowns, and fresh rows for each response that is asked of it."""

    def __init__(self, seed=0):
        self.rng, self.m = np.random.default_rng(seed), cj.Model()
        self.real = self.m.param("real", cj.Normal(0, 1), shape=GROUPS)
        self.size = self.m.param("size", cj.Gamma(2, rate=1), shape=GROUPS)
        self.chance = self.m.param("chance", cj.Beta(2, 2), shape=GROUPS)
        self.shares = self.m.param("shares", cj.Dirichlet(np.ones(3)), shape=(GROUPS, 3))
        self.matrix = self.m.param("matrix", cj.Normal(0, 1), shape=(GROUPS, 3))
        self.sd = self.m.param("sd", cj.HalfNormal(1))

    def observation(self, case, count, weighted=False, missing=False):
        self.g, self.t = self.rng.integers(GROUPS, size=count), self.rng.uniform(0.5, 2, count)
        self.n, self.count = self.rng.integers(0, 9, count), count
        distribution, values, *censored = CASES[case][0](self)
        values = np.array(values, dtype=float)
        if missing:
            values[self.rng.random(count) < 0.3] = np.nan
        weights = self.rng.choice([0, 0.3, 1, 2.5], count) if weighted else None
        model = cj.Model()
        model.structure = self.m.structure
        model.observe("y", distribution, values, weights=weights, censored=censored[0] if censored else None)
        return model.structure.observations[0]

    def counts(self, top=5):
        return self.rng.integers(top, size=self.count)

    def positive(self):
        return self.rng.gamma(2, size=self.count)

    def vectors(self):
        return self.rng.normal(size=(self.count, 3)) * [1, 1e-3, 10]


# A response, and the most rows that it may leave for each group.
CASES = {
    "bernoulli": (lambda p: (cj.Bernoulli(p.chance[p.g]), p.counts(2)), 2),
    "logit": (lambda p: (cj.Bernoulli(logit=p.real[p.g] + p.sd * p.counts(2)), p.counts(2)), 4),
    "probit": (lambda p: (cj.Binomial(p.n, probit=(p.sd * p.real)[p.g]), p.rng.binomial(p.n, 0.4)), 2),
    "poisson": (lambda p: (cj.Poisson(p.size[p.g]), p.counts()), 1),
    "exposure": (lambda p: (cj.Poisson(p.t * p.size[p.g] / 3), p.counts()), 1),
    "no exposure": (lambda p: (cj.Poisson(p.size[p.g] * p.n), p.rng.poisson(p.n)), 1),
    "offset": (lambda p: (cj.Poisson(log_rate=p.real[p.g] - np.log(p.t) + p.sd), p.counts()), 1),
    "failures": (lambda p: (cj.NegativeBinomial(2.5, p.chance[p.g]), p.counts(40)), 2),
    "mean": (lambda p: (cj.NegativeBinomial(mean=p.size[p.g], dispersion=1 + p.counts(2)), p.counts(40)), 4),
    "dispersion": (lambda p: (cj.NegativeBinomial(mean=p.size[p.g], dispersion=p.sd), p.counts()), 5),
    "times": (lambda p: (cj.Exponential(rate=p.size[p.g] * p.t), p.positive(), 1 * (p.t + p.g > 2.5)), 1),
    "scale": (lambda p: (cj.Exponential(scale=p.size[p.g] * p.t), p.positive()), 1),
    "left": (lambda p: (cj.Exponential(rate=p.size[p.g]), 1 + p.counts(2), p.counts(3) - 1), 6),
    "gamma": (lambda p: (cj.Gamma(p.sd, rate=p.size[p.g] / p.t), p.positive() ** 6), 2),
    "half": (lambda p: (cj.HalfNormal(p.size[p.g] * p.t), p.positive()), 1),
    "uniform": (lambda p: (cj.Uniform(0, 1 + p.size[p.g]), p.t * 0.7), 2),
    "normal": (lambda p: (cj.Normal(cj.exp(p.real[p.g]), p.size[p.g] * p.t), p.positive()), 3),
    "variance": (lambda p: (cj.Normal(p.real[p.g], var=p.sd / p.t), p.positive()), 3),
    "precision": (lambda p: (cj.Normal(p.real[p.g], precision=p.t), p.g), 3),
    "log normal": (lambda p: (cj.LogNormal(p.real[p.g], p.sd), p.positive()), 3),
    "vectors": (lambda p: (cj.MultivariateNormal(p.matrix[p.g], cov=np.eye(3) + p.sd), p.vectors()), 4),
    "categorical": (lambda p: (cj.Categorical(p.shares[p.g]), p.counts(3)), 3),
    "softmax": (lambda p: (cj.Categorical(logit=cj.stack([0, p.real[p.g], p.sd], -1)), p.counts(3)), 3),
    "design": (lambda p: (cj.Categorical(logit=np.eye(GROUPS)[p.g] @ p.matrix), p.counts(3)), 3),
    "slopes": (lambda p: (cj.Poisson(log_rate=(p.matrix[p.g] * np.eye(3)[p.n % 3]).sum(-1)), p.counts()), 3),
    "columns": (lambda p: (cj.Poisson(log_rate=p.matrix[p.g][:, 0] + p.matrix[p.g, -1]), p.counts()), 1),
    "tallies": (lambda p: (cj.Multinomial(p.n, p.shares[p.g]), p.rng.multinomial(p.n, [0.2, 0.3, 0.5])), 3),
    "student": (lambda p: (cj.StudentT(4, p.real[p.g], p.sd), p.counts(3)), 3),
    "censored": (lambda p: (cj.Poisson(p.size[p.g]), p.counts(3), p.counts(2)), 6),
    "truncated": (lambda p: (cj.Truncated(cj.Poisson(p.size[p.g]), low=1), 1 + p.counts(3)), 3),
    "mixture": (
        lambda p: (cj.Mixture([0.3, 0.7], [cj.Poisson(p.sd), cj.Poisson(p.size[p.g])]), p.counts()),
        5,
    ),
    "summed": (lambda p: (cj.Poisson(cj.cumsum(p.size)[p.g]), p.counts()), 1),
}


@pytest.mark.parametrize("awkward", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_each_family_keeps_its_likelihood(case, awkward):
    parts = Parts()
    whole = parts.m.structure.adding(parts.observation(case, 300, weighted=awkward, missing=awkward))
    compact = merged(whole)
    assert row_count(compact) <= CASES[case][1] * GROUPS
    assert_equal_density(whole, compact)


@pytest.mark.parametrize("case", CASES)
def test_summaries_merge_with_new_rows(case):
    parts = Parts(1)
    whole = compact = parts.m.structure
    for step, count in enumerate([1, 60, 1, 2, 5, 1, 40, 3]):
        new = parts.observation(case, count, weighted=step == 4, missing=step > 3)
        whole, compact = whole.adding(new), merged(compact.adding(new))
    assert len(compact.observations) <= 1 + (case in ("left", "censored"))
    assert len(compact.factors) <= 1
    assert row_count(compact) <= (CASES[case][1] + 1) * GROUPS
    assert_equal_density(whole, compact)


def test_many_updates_with_new_groups_leave_one_row_a_group():
    rng = np.random.default_rng(2)
    compact, groups, events, exposure = None, 1, np.zeros(21), np.zeros(21)
    for step in range(300):
        model, grown = cj.Model(), step % 15 == 14
        rate = model.param("rate", cj.Gamma(2, rate=1), shape=groups + grown)
        g, t, y = rng.integers(groups + grown, size=1), rng.uniform(1, 2, 1), rng.poisson(3, 1)
        model.observe("y", cj.Poisson(rate[g] * t), y)
        old = (compact or model.structure).substitute({"rate": rate[np.arange(groups)] if grown else rate})
        earlier = (*old.observations, *old.factors) if compact else ()
        compact, groups = merged(model.structure.adding(*earlier)), groups + grown
        events[g] += y
        exposure[g] += t
    assert len(compact.observations) == len(compact.factors) == 1
    assert row_count(compact) <= groups
    assert len(ir.walk(compact.observations[0].inputs)) < 8
    point = rng.uniform(1, 2, groups)
    (slope,) = ir.evaluate(ir.gradient(compact.observations[0].pointwise, [rate]), {"rate": point})
    np.testing.assert_allclose(slope, events / point - exposure)


def random_predictor(rng, parts, shape):
    def column(top):
        return rng.integers(top, size=[length if rng.random() < 0.7 else 1 for length in shape])

    terms = [
        lambda: parts.real[column(2)],
        lambda: parts.size[[3, -1, 0]][column(3)] * column(2),
        lambda: parts.matrix[column(2), column(2)],
        lambda: parts.matrix.T[:, 1][column(2)],
        lambda: cj.where(column(2), parts.sd, parts.chance[0]),
        lambda: cj.logsumexp(parts.matrix[column(2)], -1),
        lambda: np.eye(GROUPS)[column(2)] @ parts.real,
        lambda: cj.cumsum(parts.real[column(2)], -1) / 50,
        lambda: ir.broadcast_to(parts.sd, shape),
    ]
    return sum(cj.tanh(terms[at]()) for at in rng.choice(len(terms), 2))


def test_random_models_keep_their_likelihood():
    shrunk = 0
    for seed in range(80):
        parts = Parts(seed)
        rng, shape = parts.rng, [(120,), (8, 15), (4, 1, 30)][seed % 3]
        eta = random_predictor(rng, parts, shape)
        family = [
            cj.Bernoulli(logit=eta),
            cj.Poisson(log_rate=eta),
            cj.Normal(eta, parts.sd),
            cj.Laplace(eta, 1),
        ]
        parts.m.observe("y", family[seed % 4], rng.integers(2, size=shape))
        whole = parts.m.structure
        shrunk += row_count(compact := merged(whole)) < 120
        assert_equal_density(whole, compact, seed)
        twice = whole.adding(replace(whole.observations[0]))
        assert_equal_density(twice, merged(twice), seed)
    assert shrunk > 50


@pytest.mark.parametrize("centre", [1e4, 1e9, -1e13])
def test_values_far_from_zero_lose_no_digits(centre):
    model = cj.Model()
    mean, sd = model.param("mean", cj.Flat()), model.param("sd", cj.HalfFlat())
    model.observe("y", cj.Normal(mean, sd), centre + np.random.default_rng(3).normal(size=5000))
    compact = merged(model.structure)
    found = ir.evaluate([compact.log_joint, model.structure.log_joint], {"mean": centre + 0.25, "sd": 0.9})
    assert row_count(compact) <= 3
    assert found[0] == pytest.approx(found[1], rel=1e-12)


def test_what_cannot_gain_is_left_alone():
    rng, model = np.random.default_rng(4), cj.Model()
    slopes = model.param("slopes", cj.Normal(0, 1), shape=3)
    steps = model.param("steps", cj.Normal(0, 1), shape=100)
    labels = model.param("labels", cj.Categorical([0.5, 0.5]), shape=2)
    model.observe("continuous", cj.Bernoulli(logit=rng.normal(size=(5000, 3)) @ slopes), np.ones(5000))
    model.observe("walk", cj.Poisson(log_rate=cj.cumsum(steps)), np.ones(100))
    model.observe("tied", cj.Normal(slopes[labels][np.arange(100) % 2], 1), np.ones(100))
    model.observe("few", cj.Bernoulli(logit=slopes[0]), np.ones(10))
    model.observe("partial", cj.MultivariateNormal(slopes, cov=np.eye(3)), np.tile([1, np.nan, 2], (50, 1)))
    assert merged(model.structure) is model.structure


def test_missing_rows_are_dropped_where_nothing_merges():
    rng, model = np.random.default_rng(5), cj.Model()
    slope = model.param("slope", cj.Normal(0, 1))
    model.observe("y", cj.Bernoulli(logit=slope * rng.normal(size=100)), np.tile([1, np.nan], 50))
    model.observe("none", cj.Normal(slope, 1), np.full(50, np.nan))
    compact = merged(model.structure)
    assert row_count(compact) == 50
    assert_equal_density(model.structure, compact)


def test_rows_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(cells, "_hashes", lambda _, count: np.zeros(count, np.uint64))
    found = cells.find_cells([np.array([2.0, 1, 2, 1]), np.array([0.0, 0, 0, 1])], 4)
    assert found.codes.tolist() == [2, 0, 2, 1]


def test_the_posterior_is_the_same_and_the_plan_says_so():
    rng, model = np.random.default_rng(6), cj.Model()
    x = rng.integers(3, size=400)
    slopes = model.param("slopes", cj.StudentT(5, 0, 2), shape=2)
    model.observe("y", cj.Bernoulli(logit=slopes[0] + slopes[1] * x), rng.random(400) < 0.3 + 0.1 * x)
    assert "400 rows merged into 3" in str(model.plan())
    assert_same_posterior(model.fit(seed=1), model.fit(seed=2, reduce=False))
