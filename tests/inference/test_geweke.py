"""Joint-distribution tests (Geweke 2004): a sampler's moves must leave the law of (unknowns, data) alone.

Each comparison is bounded at 5 standard errors, a false-alarm rate of 6e-7. There are under 1,500 of them,
so a correct sampler fails this file for fewer than 1 seed in 1,000.
"""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo import engines, ir
from conjugo.codegen import compile_density
from conjugo.engines.gibbs import GibbsChain, Kind
from conjugo.inference.gibbs.sweep import Scheme
from conjugo.inference.named import NamedLayout
from conjugo.inference.options import Options
from conjugo.inference.proposals import metropolis_hastings
from conjugo.results.convergence import convergence

BOUND = 5
X = np.array([[1, -1.0], [1, 0.5], [1, 2.0]])


def pumps(m, n, random):
    a, b = random.exponential(size=(n, 1)) + 0.05, random.gamma(3, 0.5, (n, 1))
    rates = random.gamma(a, 1 / b, (n, 3))
    y = random.poisson(rates * [1, 2, 5])
    shape = m.param("a", cj.Truncated(cj.Exponential(rate=1), low=0.05), shape=(n, 1))
    prior = cj.Gamma(shape, rate=m.param("b", cj.Gamma(3, rate=2), shape=(n, 1)))
    m.observe("y", cj.Poisson(m.param("rates", prior, shape=(n, 3)) * [1, 2, 5]), y)
    return {"a": a, "b": b, "rates": rates}, y


def beta_binomial(m, n, random):
    a = random.uniform(0.5, 4, n)
    y = random.binomial(5, p := random.beta(a, 2))
    m.observe("y", cj.Binomial(5, m.param("p", cj.Beta(m.param("a", cj.Uniform(0.5, 4), shape=n), 2))), y)
    return {"a": a, "p": p}, y


def labels(m, n, random):
    w = random.dirichlet([0.5, 1, 2], n)
    y = random.normal(1.5 * (z := random.multinomial(1, w).argmax(1)), 1)
    label = m.param("z", cj.Categorical(m.param("w", cj.Dirichlet([0.5, 1, 2]), shape=(n, 3))))
    m.observe("y", cj.Normal(1.5 * label, 1), y)
    return {"w": w, "z": z}, y


def mean_and_precision(m, n, random):
    mu, tau = random.normal(1, 1, (n, 1)), random.gamma(2, 0.5, (n, 1))
    y = random.normal(mu, tau**-0.5, (n, 2))
    precision = m.param("tau", cj.Gamma(2, rate=2), shape=(n, 1))
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(1, 1), shape=(n, 1)), precision=precision), y)
    return {"mu": mu, "tau": tau}, y


def variance(m, n, random):
    y = random.normal(0, np.sqrt(var := 2 / random.gamma(3, 1, n)))
    m.observe("y", cj.Normal(0, var=m.param("var", cj.InverseGamma(3, scale=2), shape=n)), y)
    return {"var": var}, y


def pareto(m, n, random):
    y = random.uniform(0, top := 0.5 + 0.5 * random.pareto(2, n))
    m.observe("y", cj.Uniform(0, m.param("top", cj.Pareto(0.5, 2), shape=n)), y)
    return {"top": top}, y


def moving_limits(m, n, random):
    a = random.normal(size=n)
    y = random.normal(x := stats.truncnorm.rvs(a, a + 2, random_state=random), 1)
    low = m.param("a", cj.Normal(0, 1), shape=n)
    m.observe("y", cj.Normal(m.param("x", cj.Truncated(cj.Normal(0, 1), low=low, high=low + 2)), 1), y)
    return {"a": a, "x": x}, y


def nested_uniforms(m, n, random):
    y = random.poisson(3 * (x := random.uniform(0, a := random.gamma(2, 1, n))))
    m.observe("y", cj.Poisson(3 * m.param("x", cj.Uniform(0, m.param("a", cj.Gamma(2, rate=1), shape=n)))), y)
    return {"a": a, "x": x}, y


def ordered(m, n, random):
    mu = random.normal(size=(n, 1))
    y = random.normal(x := np.sort(random.normal(mu, 1, (n, 3))), 1)
    prior = cj.Normal(m.param("mu", cj.Normal(0, 1), shape=(n, 1)), 1)
    m.observe("y", cj.Normal(m.param("x", prior, shape=(n, 3), ordered=True), 1), y)
    return {"mu": mu, "x": x}, y


def _normal_rows(mean, cov, random):
    return mean + (np.linalg.cholesky(cov) @ random.normal(size=(len(cov), 2, 1)))[..., 0]


SCALE = np.array([[1.0, 0.6], [0.6, 2.0]])


def inverse_wishart(m, n, random):
    mu, cov = random.multivariate_normal([0, 1], SCALE, n), stats.invwishart.rvs(4, SCALE, n, random)
    y = _normal_rows(mu, cov, random)
    mean = m.param("mu", cj.MultivariateNormal([0, 1], cov=SCALE), shape=(n, 2))
    spread = m.param("cov", cj.InverseWishart(4, SCALE), shape=(n, 2, 2))
    m.observe("y", cj.MultivariateNormal(mean, cov=spread), y)
    return {"mu": mu, "cov": cov}, y


def wishart(m, n, random):
    precision = stats.wishart.rvs(2.5, SCALE / 3, n, random)
    y = _normal_rows(0, np.linalg.inv(precision), random)
    unknown = m.param("precision", cj.Wishart(2.5, SCALE / 3), shape=(n, 2, 2))
    m.observe("y", cj.MultivariateNormal([0, 0], precision=unknown), y)
    return {"precision": precision}, y


def simplex_by_slices(m, n, random):
    y = random.normal((w := random.dirichlet([1, 2, 3], n)) @ [0, 2, 5], 0.5)
    m.observe(
        "y", cj.Normal((m.param("w", cj.Dirichlet([1, 2, 3]), shape=(n, 3)) * [0, 2, 5]).sum(-1), 0.5), y
    )
    return {"w": w}, y


def count(m, n, random):
    rate, p = random.gamma(4, 2, n), random.beta(2, 2, n)
    y = random.binomial(total := random.poisson(rate), p)
    trials = m.param("total", cj.Poisson(m.param("rate", cj.Gamma(4, scale=2), shape=n)))
    m.observe("y", cj.Binomial(trials, m.param("p", cj.Beta(2, 2), shape=n)), y)
    return {"rate": rate, "p": p, "total": total}, y


def range_on_a_label(m, n, random):
    k = random.integers(0, 3, n)
    y = random.normal(x := random.uniform(k, 2 * k + 1), 1.5)
    label = m.param("k", cj.DiscreteUniform(0, 2), shape=n)
    m.observe("y", cj.Normal(m.param("x", cj.Uniform(label, 2 * label + 1)), 1.5), y)
    return {"k": k, "x": x}, y


def solved_block(m, n, random):
    tau, mu = random.uniform(0.3, 2, (n, 1)), random.normal(size=(n, 1))
    y = random.normal(theta := random.normal(mu, tau, (n, 3)), [1, 2, 0.5])
    sd, mean = m.param("tau", cj.Uniform(0.3, 2), shape=(n, 1)), m.param("mu", cj.Normal(0, 1), shape=(n, 1))
    m.observe("y", cj.Normal(m.param("theta", cj.Normal(mean, sd), shape=(n, 3)), [1, 2, 0.5]), y)
    return {"tau": tau, "mu": mu, "theta": theta}, y


def probit(m, n, random):
    y = (random.normal((beta := random.normal(0.3, 1, (n, 2))) @ X.T) > 0).astype(float)
    m.observe("y", cj.Bernoulli(probit=m.param("beta", cj.Normal(0.3, 1), shape=(n, 2)) @ X.T), y)
    return {"beta": beta}, y


def joined_probit(m, n, random):
    a, b = random.normal(0.3, 1, (2, n, 1))
    y = (random.normal(a + b * X[:, 1]) > 0).astype(float)
    first, second = (m.param(name, cj.Normal(0.3, 1), shape=(n, 1)) for name in "ab")
    m.observe("y", cj.Bernoulli(probit=first + second * X[:, 1]), y)
    return {"a": a, "b": b}, y


def latent_regression(m, n, random):
    beta, tau = random.normal(0, 0.5, (n, 2)), random.gamma(5, 0.5, (n, 1))
    y = random.poisson(np.exp(eta := random.normal(beta @ X.T, tau**-0.5)))
    mean = m.param("beta", cj.Normal(0, 0.5), shape=(n, 2)) @ X.T
    prior = cj.Normal(mean, precision=m.param("tau", cj.Gamma(5, rate=2), shape=(n, 1)))
    m.observe("y", cj.Poisson(log_rate=m.param("eta", prior)), y)
    return {"beta": beta, "tau": tau, "eta": eta}, y


# The independent copies in one model, the number of models, and words that the plan must use.
CASES = {
    pumps: (5000, 1, {"a": "slice", "b": "Gamma", "rates": "Gamma"}),
    beta_binomial: (5000, 1, {"a": "slice", "p": "Beta"}),
    labels: (5000, 1, {"w": "Dirichlet", "z": "enumeration"}),
    mean_and_precision: (5000, 1, {"mu": "Normal", "tau": "Gamma"}),
    variance: (5000, 1, {"var": "InverseGamma"}),
    pareto: (5000, 1, {"top": "Pareto("}),
    moving_limits: (5000, 1, {"a": "slice", "x": "truncated to"}),
    nested_uniforms: (5000, 1, {"a": "slice", "x": "slice"}),
    ordered: (5000, 1, {"mu": "Normal(", "x": "slice"}),
    inverse_wishart: (5000, 1, {"mu": "MultivariateNormal(", "cov": "InverseWishart("}),
    wishart: (5000, 1, {"precision": "Wishart("}),
    simplex_by_slices: (5000, 1, {"w": "slice"}),
    count: (5000, 1, {"rate": "Gamma(", "p": "Beta(", "total": "whole numbers"}),
    range_on_a_label: (5000, 1, {"k": "enumeration", "x": "slice"}),
    solved_block: (300, 6, {"mu": "linear-Gaussian block", "tau": "slice"}),
    probit: (3000, 1, {"beta": "truncated-normal latent"}),
    joined_probit: (50, 20, {"a": "block a, b, after a truncated-normal latent"}),
    latent_regression: (3000, 1, {"beta": "linear-Gaussian", "tau": "Gamma(", "eta": "slice"}),
}


def _features(values, y):
    """Bounded functions of each copy: its unknowns, their products, and their products with the data."""
    own = np.arctan(np.hstack([np.reshape(part, (len(y), -1)) for part in values]))
    data = np.arctan(np.reshape(y, (len(y), -1)))
    first, second = np.triu_indices(own.shape[1])
    mixed = (own[:, :, None] * data[:, None]).reshape(len(y), -1)
    return np.hstack([own, own[:, first] * own[:, second], mixed])


def _largest_score(changes):
    assert (changes.std(0) > 1e-3).all(), "something did not move"
    return np.abs(changes.mean(0) / stats.sem(changes)).max()


def gibbs_score(case, damage=lambda move: move):
    """Sweeps start from the unknowns that made the data, so the independent copies need no warm-up."""
    (copies, models, words), random, changes = CASES[case], np.random.default_rng(1), []
    for seed in np.random.SeedSequence(2).spawn(models):
        before, y = case(m := cj.Model(), copies, random)
        plan = m.plan(sampler="gibbs")
        assert all(word in plan.explain(name) for name, word in words.items()), plan
        scheme = Scheme(plan.scheme.structure, [damage(move) for move in plan.scheme.moves])
        (state,) = scheme.states({name: value[None].astype(float) for name, value in before.items()}, 1)
        chain, row = GibbsChain(scheme.stages, state, scheme.size, 0, seed), np.empty((1, scheme.size))
        chain.advance(row, 6, np.zeros(1, np.int64))
        assert not chain.failures.any()
        after = scheme.values(row)
        changes.append(_features([after[name] for name in before], y) - _features(before.values(), y))
    return _largest_score(np.vstack(changes))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_each_kind_of_gibbs_step_keeps_the_joint_law(case):
    assert gibbs_score(case) < BOUND


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        (mean_and_precision, Kind.LOG_GAMMA),
        (beta_binomial, Kind.LOGIT_BETA),
        (labels, Kind.LOG_DIRICHLET),
        (pareto, Kind.LOG_PARETO),
        (moving_limits, Kind.TRUNCATED_NORMAL),
        (wishart, Kind.LOG_GAMMA),
        (solved_block, Kind.COPY),
        (probit, Kind.TRUNCATED_NORMAL),
    ],
)
def test_a_conditional_with_one_parameter_off_is_caught(case, kind):
    def off(action):
        return replace(action, arguments=[1.2 * action.arguments[0] + 0.2, *action.arguments[1:]])

    def damage(move):
        return replace(move, actions=[off(one) if one.kind == kind else one for one in move.actions])

    assert gibbs_score(case, damage) > BOUND


def test_a_slice_step_without_its_jacobian_is_caught():
    def damage(move):
        stored = {name: replace(one, log_jacobian=ir.constant(0)) for name, one in move.stored.items()}
        return replace(move, stored=stored)

    assert gibbs_score(beta_binomial, damage) > BOUND


class FreshData:
    """Redraws y ~ Normal(mu, exp(s)) after every transition, so that the chain's law is the joint one."""

    context = 0

    def __init__(self, instance, random):
        self.state = instance.held
        self.state[:] = random.normal(size=2)

        def redraw(position, *_):
            self.state[:] = random.normal(position[0], np.exp(position[1]), 2)
            return 0.0

        pointers = ctypes.POINTER(ctypes.c_double), ctypes.c_void_p, ctypes.c_void_p
        self._callback = ctypes.CFUNCTYPE(ctypes.c_double, *pointers)(redraw)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value


def successive_score(method, temper=1.0):
    mu, s, y = ir.variable("mu"), ir.variable("s"), ir.variable("y", (2,))
    likelihood = cj.Normal(mu, ir.exp(s)).log_density(y).sum()
    target = compile_density(temper * likelihood - mu**2 / 2 - (s / 0.3) ** 2 / 2, [mu, s], [y])
    random = np.random.default_rng(3)
    run = engines.sample(
        target,
        method=method,
        chains=2,
        draws=15000,
        seed=4,
        threads=1,
        between=lambda one: FreshData(one, random),
    )
    # A draw's position was moved under the data of the draw before.
    position, data = run.positions[:, 1:], run.held[:, :-1]
    normals = np.concatenate([position / [1, 0.3], (data - position[..., :1]) / np.exp(position[..., 1:])], 2)
    centred = np.concatenate([normals, normals**2 - 1, normals * np.roll(normals, 1, 2)], 2)
    return np.abs(centred.mean((0, 1)) / convergence(centred).mcse_mean).max()


@pytest.mark.parametrize("method", ["nuts", "hmc", "metropolis"])
def test_gradient_and_random_walk_samplers_keep_the_joint_law(method):
    assert successive_score(method) < BOUND
    assert successive_score(method, temper=0.8) > BOUND


def hastings_score(proposal):
    random, changes = np.random.default_rng(5), []
    rates = random.gamma(2, 1, 1500)
    counts = random.poisson(rates)
    for y in np.unique(counts):
        before = rates[counts == y, None]
        options = Options(int(y), 1, len(before), "metropolis", warmup=0, steps=6, proposal=proposal)
        density = lambda x, y=y: (1 + y) * np.log(x[0]) - 2 * x[0]  # noqa: E731
        after = metropolis_hastings(density, NamedLayout({"x": ()}, True), before, options).values["x"]
        data = np.full(len(before), y)
        changes.append(_features([after], data) - _features([before], data))
    return _largest_score(np.vstack(changes))


def test_an_asymmetric_proposal_keeps_the_joint_law_only_with_its_density():
    def draw(x, generator):
        return x * np.exp(generator.normal())

    assert hastings_score((draw, lambda new, old: -np.log(new) - np.log(new / old) ** 2 / 2)) < BOUND
    assert hastings_score((draw, None)) > BOUND
