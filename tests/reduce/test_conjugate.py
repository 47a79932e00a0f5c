"""Each conjugate pair and spelling: the identity of Bayes' rule at random points, and what is declined."""

import numpy as np
import pytest

import conjugo as cj
from conjugo import distributions as d
from conjugo import ir
from conjugo.model import Space
from conjugo.reduce import Plan
from conjugo.reduce.conjugate import full_conditional, integrate_conjugate
from conjugo.reduce.plan import Reduction

RANDOM = np.random.default_rng(0)
ROWS = 14
G = np.array([0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0])  # of four groups, the last is empty
T = np.arange(ROWS)
X = RANDOM.uniform(0.5, 2, ROWS)
WEIGHTS = RANDOM.choice([0, 0.5, 1, 3], ROWS)
COUNTS = RANDOM.poisson(3, ROWS).astype(float)
FLAGS = RANDOM.integers(0, 2, ROWS).astype(float)
REALS = RANDOM.normal(1, 2, ROWS)
TIMES = RANDOM.gamma(2, 1, ROWS)
TALLIES = RANDOM.multinomial(6, [0.2, 0.3, 0.5], ROWS)
VECTORS = RANDOM.normal(1, 2, (ROWS, 2))
MATRIX = np.array([[2, 0.6], [0.6, 1]])


def plan_of(model, keep=()):
    """The plan that this rule makes alone."""
    work = Reduction(model.structure, frozenset(keep))
    integrate_conjugate(work)
    return Plan(model.structure, model.structure, work.structure, tuple(work.steps), work.rules, work.reasons)


def random_point(structure, generator):
    point = {}
    for name, parameter in structure.parameters.items():
        if parameter.distribution.discrete:
            low, high, _ = ir.bounds(parameter.symbol)
            point[name] = generator.integers(low, high + 1, parameter.shape)
        else:
            space = Space([parameter.map(lambda expr: ir.fold(ir.substitute([expr], point)[0]))])
            point[name] = space.constrain(
                generator.normal(0, 0.7, (1, sum(part.size for part in space.free)))
            )[name][0]
            point[name] = point[name] + 20 * (name == "limit")
    return point


def assert_identity(model, plan):
    generator = np.random.default_rng(1)
    parts = [model.structure.log_joint, plan.reduced.log_joint, *(step.log_density for step in plan.steps)]
    assert plan.reduced.log_joint.variables <= set(plan.reduced.parameters)
    for _ in range(3):
        joint, *rest = ir.evaluate(parts, random_point(model.structure, generator))
        assert np.isfinite(joint)
        assert sum(rest) == pytest.approx(joint, rel=1e-11, abs=1e-9)


def assert_full_conditionals(model, names):
    """Between two values of a variable, its conditional moves as the joint does."""
    structure, generator = model.structure, np.random.default_rng(2)
    for name in names:
        law = full_conditional(structure, name)
        assert not isinstance(law, str), law
        assert name not in law.variables
        gap = structure.log_joint - law.log_density(structure.parameters[name].symbol).sum()
        one, other = (random_point(structure, generator) for _ in range(2))
        moved = ir.evaluate([gap], {**one, name: other[name]})[0]
        assert moved == pytest.approx(ir.evaluate([gap], one)[0], rel=1e-11, abs=1e-9)


PAIRS = {
    "bernoulli": (d.Beta(2, 3), d.Bernoulli, FLAGS),
    "uniform prior": (d.Uniform(0, 1), lambda p: d.Binomial(COUNTS + 2, p), COUNTS),
    "complement": (d.Beta(mean=0.3, concentration=4), lambda p: d.Binomial(12, 1 - p), COUNTS),
    "either side": (d.Beta(2, 3), lambda p: d.Bernoulli(ir.where(T < 5, p, 1 - p)), FLAGS),
    "negative binomial": (d.Beta(2, 3), lambda p: d.NegativeBinomial(X, p), COUNTS),
    "poisson": (d.Gamma(2, rate=3), d.Poisson, COUNTS),
    "exposure": (d.Exponential(scale=2), lambda rate: d.Poisson(X * rate / 3), COUNTS),
    "offset": (d.Gamma(2, scale=3), lambda rate: d.Poisson(log_rate=ir.log(rate) + np.log(X)), COUNTS),
    "exponential": (d.Gamma(2, rate=3), lambda rate: d.Exponential(rate=rate * X), TIMES),
    "exponential scale": (d.InverseGamma(2, scale=3), lambda mean: d.Exponential(scale=mean), TIMES),
    "gamma rate": (d.Gamma(2, rate=3), lambda rate: d.Gamma(X, rate=rate), TIMES),
    "inverse gamma scale": (d.Gamma(2, rate=3), lambda scale: d.InverseGamma(X, scale=2 * scale), TIMES),
    "pareto shape": (d.Gamma(2, rate=3), lambda shape: d.Pareto(0.01, shape), TIMES),
    "precision": (d.Gamma(2, rate=3), lambda tau: d.Normal(X, precision=tau), REALS),
    "root": (d.Gamma(2, rate=3), lambda tau: d.Normal(1, X / ir.sqrt(tau)), REALS),
    "power": (d.Gamma(2, rate=3), lambda tau: d.Normal(1, tau**-0.5), REALS),
    "variance": (d.ScaledInverseChi2(3, var=2), lambda v: d.Normal(1, var=v * X), REALS),
    "log-normal variance": (d.InverseGamma(2, scale=3), lambda v: d.LogNormal(X, ir.sqrt(v)), TIMES),
    "half-normal": (d.InverseGamma(2, scale=3), lambda v: d.HalfNormal(ir.sqrt(v)), TIMES),
    "laplace": (d.InverseGamma(2, scale=3), lambda scale: d.Laplace(1, scale), REALS),
    "limit": (d.Pareto(2, 3), lambda limit: d.Uniform(0, limit * X), TIMES),
    "mean": (d.Normal(1, 2), lambda mu: d.Normal(mu, X), REALS),
    "slope": (d.Normal(1, var=2), lambda mu: d.Normal(2 - mu * (T - 3), precision=X), REALS),
    "log-normal mean": (d.Normal(1, 2), lambda mu: d.LogNormal(mu, 0.7), TIMES),
    "categorical": (d.Dirichlet([1, 2, 3]), d.Categorical, COUNTS % 3),
    "multinomial": (d.Dirichlet([1, 2, 3]), lambda p: d.Multinomial(6, p), TALLIES),
}
ROUTES = {
    "shared": ((), lambda x: x),
    "grouped": ((4,), lambda x: x[G]),
    "one each": ((ROWS,), lambda x: x),
    "nested": ((3,), lambda x: x[np.array([2, 0, 2, 1])][G]),
    "sliced": ((ROWS + 3,), lambda x: x[2:-1][::-1]),
    "two ways": ((4, 2), lambda x: x[G, FLAGS.astype(int)]),
    "joined": ((2,), lambda x: ir.concatenate([x, x[::-1]])[G]),
}


def paired(pair, route, **options):
    (prior, child, values), (shape, pick) = PAIRS[pair], ROUTES[route]
    m = cj.Model()
    x = m.param("limit" if pair == "limit" else "x", prior, shape=shape + prior.event_shape)
    values = np.array(values, dtype=float)
    if options:
        values[[1, 6]] = np.nan
    m.observe("y", child(pick(x)), values, **options)
    return m


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("pair", PAIRS)
def test_every_pair_by_every_route(pair, route):
    for options in ({}, {"weights": WEIGHTS}):
        m = paired(pair, route, **options)
        plan = plan_of(m)
        assert not plan.sampled, plan
        assert_identity(m, plan)
    assert_full_conditionals(m, plan.exact)


@pytest.mark.parametrize("route", ["shared", "grouped"])
@pytest.mark.parametrize("pair", [pair for pair in PAIRS if pair not in ("laplace", "pareto shape")])
def test_the_predictive_is_a_ratio_of_evidences(pair, route):
    m = paired(pair, route)
    plan, (observed,) = plan_of(m), m.structure.observations
    found = plan.predictive(observed.distribution).logpdf(observed.value.value)
    for row in (0, 8):
        twice = paired(pair, route)
        again = twice.structure.observations[0]
        twice.observe("again", again.distribution, again.value.value, weights=1.0 * (row == T))
        ratio = plan_of(twice).reduced.log_joint.value - plan.reduced.log_joint.value
        assert found[row] == pytest.approx(ratio, abs=1e-9)
