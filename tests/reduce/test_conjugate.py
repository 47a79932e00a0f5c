"""Each conjugate pair and spelling: the identity of Bayes' rule at random points, and what is declined."""

import numpy as np
import pytest

import conjugo as cj
from conjugo import distributions as d
from conjugo import ir
from conjugo.distributions.objective import PowerLaw
from conjugo.model import Space
from conjugo.reduce import Plan
from conjugo.reduce.conjugate import full_conditional, integrate_conjugate
from conjugo.reduce.plan import Reduction
from support.checks import assert_same_posterior, assert_same_quantiles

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
    "geometric": (d.Beta(2, 3), lambda p: d.Geometric(p, minimum=1), COUNTS + 1),
    "genotypes": (
        d.Beta(2, 3),
        lambda p: d.Categorical(ir.stack([p**2, 2 * p * (1 - p), (1 - p) ** 2], -1)),
        COUNTS % 3,
    ),
    "weibull": (d.ChiSquared(3), lambda rate: d.Weibull(1.5, scale=X * rate ** (-1 / 1.5)), TIMES),
    "symmetric limits": (d.Pareto(2, 3), lambda limit: d.Uniform(1 - limit * X, 1 + limit * X), REALS),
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
    "vector mean": (
        d.MultivariateNormal([0, 1], MATRIX),
        lambda mu: d.MultivariateNormal(mu + 1, MATRIX + 1),
        VECTORS,
    ),
    "vector mean, own errors": (
        d.MultivariateNormal([0, 1], precision=MATRIX),
        lambda mu: d.MultivariateNormal(mu, X[:, None, None] * np.eye(2) + MATRIX),
        VECTORS,
    ),
    "covariance": (
        d.InverseWishart(4, MATRIX),
        lambda cov: d.MultivariateNormal([1, 0], cov * X[:, None, None]),
        VECTORS,
    ),
    "factor": (
        d.InverseWishart(4, MATRIX),
        lambda cov: d.MultivariateNormal(0, chol=ir.cholesky(cov)),
        VECTORS,
    ),
    "precision matrix": (
        d.Wishart(4, MATRIX),
        lambda p: d.MultivariateNormal([1, 0], precision=p / 2),
        VECTORS,
    ),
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
    x = m.param("limit" if "limit" in pair else "x", prior, shape=shape + prior.event_shape)
    values = np.array(values, dtype=float)
    if options:
        values[[1, 6]] = np.nan
    m.observe("y", child(pick(x)), values, **options)
    return m


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("pair", PAIRS)
def test_every_pair_by_every_route(pair, route):
    for options in [{}] * (route in ("shared", "grouped")) + [{"weights": WEIGHTS}]:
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


MODELS = {}


def case(exact="", integrated="", reason=None):
    """Register a model with the variables that the rule must remove, and words from the reason for `x`."""

    def register(build):
        MODELS[build.__name__] = (build, exact.split(), integrated.split(), reason)

    return register


def built(name):
    m = cj.Model()
    MODELS[name][0](m)
    return m


@case("rate")
def several_families(m):
    rate = m.param("rate", d.Gamma([1, 2, 3, 4], rate=2))
    m.observe("counts", d.Poisson(rate[G] * X), COUNTS)
    m.observe("times", d.Exponential(rate=rate[1]), TIMES, censored=FLAGS)
    m.observe("errors", d.Normal(0, precision=rate[3 - G]), REALS)


@case("early late")
def two_periods(m):
    early, late = (m.param(name, d.Gamma(2, rate=1)) for name in ("early", "late"))
    m.observe("y", d.Poisson(X * ir.where(T <= 5, early, late)), COUNTS, weights=WEIGHTS)


@case("early late")
def arithmetic_mask(m):
    early, late = (m.param(name, d.Gamma(2, rate=1)) for name in ("early", "late"))
    m.observe("y", d.Poisson(FLAGS * late + (1 - FLAGS) * early), COUNTS)


@case("a b")
def arms(m):
    a, b = m.param("a", d.Beta(1, 2)), m.param("b", d.Uniform(0, 1))
    m.observe("y", d.Binomial(12, ir.stack([a, 0.3, 1 - b])[G]), COUNTS)


@case("a b")
def stacked_simplices(m):
    a, b = (m.param(name, d.Dirichlet([1, 2, 3])) for name in "ab")
    m.observe("y", d.Categorical(ir.stack([a, b])[FLAGS.astype(int)]), COUNTS % 3)


@case("", "early late")
def change_point(m):
    k = m.param("k", d.DiscreteUniform(0, ROWS - 1))
    early, late = (m.param(name, d.Gamma(2, rate=1)) for name in ("early", "late"))
    m.observe("y", d.Poisson(ir.where(k >= T, early, late)), COUNTS)


@case("", "p")
def change_point_by_index(m):
    k, p = m.param("k", d.DiscreteUniform(0, ROWS - 1)), m.param("p", d.Beta(1, 2), shape=2)
    m.observe("y", d.Bernoulli(p[k < T]), FLAGS)


@case("v mu")
def mean_and_variance(m):
    v = m.param("v", d.InverseGamma(3, scale=2), shape=4)
    mu = m.param("mu", d.Normal(0.5, ir.sqrt(v / 2)))
    m.observe("y", d.Normal(mu[G], ir.sqrt(v)[G] * X), REALS, weights=WEIGHTS)
    m.observe("z", d.LogNormal(2 * mu[G] + X, ir.sqrt(v[G])), TIMES)


@case("tau mu")
def means_share_a_precision(m):
    tau = m.param("tau", d.Gamma(3, rate=2))
    mu = m.param("mu", d.Normal(0.5, precision=2 * tau), shape=4)
    m.observe("y", d.Normal(mu[G], precision=tau), REALS)


@case("sd mu")
def reference_prior(m):
    sd, mu = m.param("sd", PowerLaw(-1), shape=3), m.param("mu", d.Flat(), shape=3)
    m.observe("y", d.Normal(mu[G], sd[G]), REALS)


@case("v1 v2 mu1 mu2")
def two_samples(m):
    v1, v2 = (m.param(name, d.InverseGamma(3, scale=2)) for name in ("v1", "v2"))
    mu1, mu2 = m.param("mu1", d.Normal(0, var=v1)), m.param("mu2", d.Flat())
    m.observe("y", d.Normal(ir.where(FLAGS, mu1, mu2), var=ir.stack([v2, v1])[FLAGS.astype(int)]), REALS)


@case("rate limit")
def flat_priors(m):
    m.observe("y", d.Poisson(m.param("rate", d.HalfFlat()) * X), COUNTS)
    m.observe("z", d.Uniform(0, m.param("limit", PowerLaw(-1))), TIMES)


@case("cov mu")
def vector_mean_and_covariance(m):
    cov = m.param("cov", d.InverseWishart(6, MATRIX), shape=(4, 2, 2))
    mu = m.param("mu", d.MultivariateNormal([0, 1], cov / 2))
    m.observe("y", d.MultivariateNormal(mu[G], cov[G]), VECTORS, weights=WEIGHTS)


@case("p mu")
def vector_means_share_a_precision(m):
    p = m.param("p", d.Wishart(4, MATRIX))
    mu = m.param("mu", d.MultivariateNormal([0, 1], precision=3 * p), shape=(4, 2))
    m.observe("y", d.MultivariateNormal(mu[G], precision=p), VECTORS)


@case("cov mu")
def flat_vector_mean(m):
    cov, mu = m.param("cov", d.InverseWishart(4, MATRIX)), m.param("mu", d.Flat(), shape=2)
    m.observe("y", d.MultivariateNormal(mu, cov), VECTORS)


@case("", "mu", "flat or scales with it")
def independent_vector_mean(m):
    cov, mu = m.param("x", d.InverseWishart(4, MATRIX)), m.param("mu", d.Normal(0, [2, 3]))
    m.observe("y", d.MultivariateNormal(mu, cov), VECTORS)


@case("", "mu", "flat or scales with it")
def independent_mean(m):
    v, mu = m.param("x", d.InverseGamma(3, scale=2), shape=4), m.param("mu", d.Normal(0, 2), shape=4)
    m.observe("y", d.Normal(mu[G], var=v[G]), REALS)


@case("", "v mu", "hyperparameter of mu")
def unknown_centre(m):
    x, v = m.param("x", d.Normal(0, 2)), m.param("v", d.InverseGamma(3, scale=2), shape=4)
    m.observe("y", d.Normal(m.param("mu", d.Normal(x, var=v))[G], var=v[G]), REALS)


@case("", "effect", "no closed form")
def own_sds_non_centred(m):
    x, sd = m.param("x", d.HalfNormal(1)), m.param("sd", d.HalfNormal(2), shape=4)
    centre, effect = m.param("centre", d.Normal(0, 2)), m.param("effect", d.Normal(0, 1), shape=4)
    m.observe("y", d.Normal(centre + x * effect[G], sd[G]), REALS)


@case("", "p", "hyperparameter of p")
def group_rates(m):
    x, size = m.param("x", d.Normal(0, 1)), m.param("size", d.Gamma(4, rate=1))
    p = m.param("p", d.Beta(mean=ir.expit(x * FLAGS), concentration=size))
    m.observe("y", d.Binomial(12, p), COUNTS)


@case("", "rate", "hyperparameter of rate")
def regional_rates(m):
    x, b = m.param("x", d.Gamma(4, rate=2), shape=4), m.param("b", d.Gamma(4, rate=2))
    m.observe("y", d.Poisson(m.param("rate", d.Gamma(x[G], rate=b)) * (1 + FLAGS)), COUNTS)


@case("", "p", "hyperparameter of p")
def group_shares(m):
    p = m.param("p", d.Dirichlet(m.param("x", d.Gamma(4, rate=2), shape=3)), shape=(ROWS, 3))
    m.observe("y", d.Multinomial(6, p), TALLIES)


@case("", "frailty", "not conjugate to the Poisson y")
def frailties(m):
    x, frailty = m.param("x", d.Normal(0, 1)), m.param("frailty", d.Gamma(3, rate=3), shape=4)
    m.observe("y", d.Poisson(frailty[G] * ir.exp(x * X)), COUNTS)


@case("", "rate", "no closed form")
def unknown_shape(m):
    m.observe(
        "y",
        d.Gamma(m.param("x", d.LogNormal(0, 1)), rate=m.param("rate", d.Gamma(3, rate=3), shape=4)[G]),
        TIMES,
    )


@case("", "v", "a Normal prior would be")
def heavy_tailed_mean(m):
    x, v = m.param("x", d.StudentT(5, 0, 2), shape=4), m.param("v", d.InverseGamma(3, scale=2), shape=4)
    m.observe("y", d.Normal(x[G] * X, var=v[G]), REALS)


@case("", "p")
def rates_from_two_populations(m):
    z = m.param("z", d.Bernoulli(0.4), shape=ROWS)
    m.observe("y", d.Binomial(12, m.param("p", d.Beta(ir.take([2, 6], z), 5))), COUNTS)


@case("x", "z")
def no_data(m):
    m.param("z", d.Laplace(m.param("x", d.Logistic(1, 2)), 1), shape=2)


def near_miss(reason, prior, child, values, shape=(), **options):
    def build(m):
        m.observe(
            "y",
            child(m.param("x", prior, shape=shape, ordered=bool(shape) and not prior.event_ndim)),
            values,
            **options,
        )

    MODELS[f"{reason}: {child(ir.variable('x', shape, 0, 1))!r}"] = (build, [], [], reason)


GAMMA, NORMAL = d.Gamma(4, rate=2), d.Normal(1, 0.5)
near_miss("in the loc and the scale", GAMMA, lambda x: d.Normal(x, precision=x), REALS)
near_miss("truncated", NORMAL, lambda x: d.Truncated(d.Normal(x, 1), low=0), TIMES)
near_miss("censored", NORMAL, lambda x: d.Normal(x, 1), TIMES, censored=FLAGS)
near_miss("censored", GAMMA, lambda x: d.Exponential(rate=x), TIMES, censored=-FLAGS)
near_miss("not a conjugate function", NORMAL, lambda x: d.Normal(ir.sqrt(x**2), 1), REALS)
near_miss("not a conjugate function", GAMMA, lambda x: d.Poisson(log_rate=x), COUNTS)
near_miss("not a conjugate function", GAMMA, lambda x: d.Poisson(x**X), COUNTS)
near_miss("something is added", GAMMA, lambda x: d.Poisson(x + 1), COUNTS)
near_miss("something is added", GAMMA, lambda x: d.Poisson(x + (T == 9)), COUNTS)
near_miss("only p or 1 - p", d.Beta(2, 2), lambda x: d.Bernoulli(x / 2), FLAGS)
near_miss("only p or 1 - p", d.Beta(2, 2), lambda x: d.Bernoulli(x * np.where(T < 9, 1, 0.5)), FLAGS)
near_miss("only p or 1 - p", d.Beta(2, 2), lambda x: d.Bernoulli(x**2), FLAGS)
near_miss("InverseGamma prior on the variance", GAMMA, lambda x: d.Normal(0, x), REALS)
near_miss("an InverseGamma prior", GAMMA, lambda x: d.Exponential(scale=x), TIMES)
near_miss("a Gamma prior would be", d.HalfNormal(3), d.Poisson, COUNTS)
near_miss("a Beta prior would be", d.Truncated(d.Normal(0.5, 1), 0, 1), d.Bernoulli, FLAGS)
near_miss("not conjugate to the StudentT y", NORMAL, lambda x: d.StudentT(4, x, 1), REALS)
near_miss("ordered=True", GAMMA, lambda x: d.Poisson(x[G]), COUNTS, (4,))
near_miss("separates its elements", d.Dirichlet([1, 2, 3]), lambda x: d.Categorical(x[::-1]), G, (3,))
near_miss("lower limit", d.Pareto(0.5, 8), lambda x: d.Uniform(-1, x), TIMES / 100)


@case(reason="separates its elements")
def two_elements(m):
    x = m.param("x", GAMMA, shape=4)
    m.observe("y", d.Poisson(x[G] * x[3 - G]), COUNTS)


@case(reason="in the term penalty")
def penalised(m):
    x = m.param("x", GAMMA)
    m.observe("y", d.Poisson(x), COUNTS)
    m.add_logp("penalty", -(x**2))


@case(reason="hyperparameter of z")
def latent_child(m):
    z = m.param("z", d.Normal(0, precision=m.param("x", GAMMA)), shape=4)
    m.observe("y", d.Bernoulli(logit=z[G]), FLAGS)


@case(reason="the labels z")
def mixture_labels(m):
    z = m.param("z", d.Categorical(m.param("weights", d.Dirichlet([2, 3]))), shape=ROWS)
    m.observe("y", d.Poisson(m.param("x", d.Gamma([2, 9], rate=2))[z]), COUNTS)


@pytest.mark.parametrize("name", MODELS)
def test_what_is_removed_and_why_the_rest_stays(name):
    m, (_, exact, integrated, reason) = built(name), MODELS[name]
    plan = plan_of(m)
    assert (sorted(plan.exact), sorted(plan.integrated)) == (sorted(exact), sorted(integrated)), plan
    assert_identity(m, plan)
    assert reason is None or reason in plan.explain("x")
    assert all(plan.explain(one) for one in plan.sampled if not ir.bounds(m.structure.quantity(one)).integer)
    assert_full_conditionals(m, [] if name == "no_data" else exact + integrated)


DISCRETE = ("change_point", "change_point_by_index", "mixture_labels", "rates_from_two_populations")
HEAVY_TAILED = ("reference_prior",)  # no fourth moment


@pytest.mark.parametrize("name", [name for name in MODELS if name not in DISCRETE and any(MODELS[name][1:3])])
def test_the_posterior_is_the_same_without_rewrites(name):
    m = built(name)
    assert_same = assert_same_quantiles if name in HEAVY_TAILED else assert_same_posterior
    assert_same(m.fit(seed=1), m.fit(seed=2, reduce=False, target_accept=0.95))


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith(("censored", "something"))])
def test_a_near_miss_has_the_same_posterior_without_rewrites(name):
    m = built(name)
    assert_same_posterior(m.fit(seed=1), m.fit(seed=2, reduce=False))


@pytest.mark.parametrize(
    "name",
    [
        *(
            "two_periods",
            "arithmetic_mask",
            "stacked_simplices",
            "mean_and_variance",
            "means_share_a_precision",
        ),
        *("reference_prior", "vector_mean_and_covariance", "vector_means_share_a_precision"),
        "flat_vector_mean",
    ],
)
def test_a_predictive_over_several_variables_is_a_ratio_of_evidences(name):
    m = built(name)
    plan, observed = plan_of(m), m.structure.observations[0]
    found = plan.predictive(observed.distribution).logpdf(observed.value.value)
    for row in (0, 1, 8):
        twice = built(name)
        again = twice.structure.observations[0]
        twice.observe("again", again.distribution, again.value.value, weights=1.0 * (row == T))
        ratio = plan_of(twice).reduced.log_joint.value - plan.reduced.log_joint.value
        assert found[row] == pytest.approx(ratio, abs=1e-9)


def test_full_conditionals_take_latent_children_and_labels():
    assert_full_conditionals(built("mixture_labels"), ["x", "weights"])
    assert_full_conditionals(built("latent_child"), ["x"])
    assert_full_conditionals(built("independent_mean"), ["x", "mu"])
    assert_full_conditionals(built("independent_vector_mean"), ["x", "mu"])
    assert_full_conditionals(built("unknown_centre"), ["x"])
    m = cj.Model()
    z = m.param("z", d.Bernoulli(m.param("share", d.Beta(1, 1))), shape=ROWS)
    mu, v = m.param("mu", d.Normal(0, 3), shape=2), m.param("v", d.InverseGamma(2, scale=1), shape=2)
    m.observe("y", d.Normal(mu[z], var=v[z]), REALS)
    m.observe(
        "flag",
        d.Bernoulli(ir.where(z, m.param("hit", d.Beta(2, 1)), 1 - m.param("pass", d.Beta(2, 1)))),
        FLAGS,
    )
    m.observe("count", d.Poisson(m.param("rate", GAMMA) * (1 + z)), COUNTS)
    assert_full_conditionals(m, ["share", "mu", "v", "hit", "pass", "rate"])
    assert "not conjugate" in full_conditional(m.structure, "z")


def test_a_kept_variable_stays():
    plan = plan_of(built("two_periods"), keep=["late"])
    assert (plan.exact, plan.sampled) == (["early"], ["late"])
    assert "kept" in plan.explain("late")
    assert_identity(built("two_periods"), plan)


@pytest.mark.parametrize(
    ("child", "wrong"),
    [
        (lambda x, p, rate: d.Poisson(rate * x), -1),
        (lambda x, p, rate: d.Normal(0, x / ir.sqrt(rate)), -1),
        (lambda x, p, rate: d.Normal(0, precision=x * rate), -1),
        (lambda x, p, rate: d.Normal(0, var=x / rate), 0),
        (lambda x, p, rate: d.Binomial(x, p), 1),
        (lambda x, p, rate: d.NegativeBinomial(x, p), -1),
    ],
)
def test_the_marginal_is_zero_where_the_model_is(child, wrong):
    m = cj.Model()
    x = m.param("x", d.DiscreteUniform(-3, 9))
    m.observe("y", child(x, m.param("p", d.Beta(1, 1)), m.param("rate", GAMMA)), [0, 2, 0])
    plan = plan_of(m)
    assert plan.sampled == ["x"]
    assert ir.evaluate([plan.reduced.log_joint], {"x": wrong})[0] == -np.inf
    assert np.isfinite(ir.evaluate([plan.reduced.log_joint], {"x": 3})[0])


PRIORS = [
    GAMMA,
    d.InverseGamma(3, scale=2),
    d.Beta(2, 2),
    d.Normal(1, 1),
    d.HalfNormal(1),
    d.Pareto(0.3, 2),
    d.HalfFlat(),
]
CHILDREN = [
    lambda one, _: (d.Poisson(one), COUNTS),
    lambda one, _: (d.Exponential(scale=one), TIMES),
    lambda one, _: (d.Bernoulli(one), FLAGS),
    lambda one, _: (d.Uniform(0, one), TIMES / 100),
    lambda one, other: (d.Gamma(other, rate=one), TIMES),
    lambda one, other: (d.NegativeBinomial(other, one), COUNTS),
    lambda one, other: (d.Normal(one, other), REALS),
    lambda one, other: (d.Normal(one, var=other), REALS),
    lambda one, other: (d.LogNormal(other, one**-0.5), TIMES),
]
FUNCTIONS = [
    *[lambda one, _: one] * 6,
    lambda one, _: one * X,
    lambda one, _: 1 - one,
    lambda one, _: 1 / one,
    lambda one, _: ir.sqrt(one),
    lambda one, _: one**2,
    lambda one, _: ir.exp(X - ir.log(one)),
    lambda one, _: ir.where(T < 4, 0.5, one),
    lambda one, other: one * other,
    lambda one, other: one + other,
    lambda one, other: ir.where(FLAGS, one, other),
    lambda one, other: FLAGS * one + (1 - FLAGS) * other,
    lambda one, other: ir.concatenate(
        [ir.broadcast_to(one, (ROWS,))[:5], ir.broadcast_to(other, (ROWS,))[5:]]
    ),
]


def random_model(generator):
    def choose(options):
        return options[generator.integers(len(options))]

    m = cj.Model()
    reads = [m.param(name, choose(PRIORS)) for name in "ab"] + [m.param("c", choose(PRIORS), shape=3)[G]]

    def argument():
        expr = choose(reads)
        for _ in range(2):
            expr = choose(FUNCTIONS)(expr, choose(reads))
        return expr

    for name in "yz"[: generator.integers(1, 3)]:
        m.observe(
            name, *choose(CHILDREN)(argument(), choose([X, argument()])), weights=choose([None, WEIGHTS])
        )
    return m


def test_random_models_keep_their_density():
    generator, updates = np.random.default_rng(3), 0
    for _ in range(300):
        m = random_model(generator)
        try:
            plan = plan_of(m)
        except cj.ConjugoError as error:
            assert "improper" in str(error)
            continue
        point = random_point(m.structure, generator)
        joint, *rest = ir.evaluate(
            [m.structure.log_joint, plan.reduced.log_joint, *(step.log_density for step in plan.steps)], point
        )
        if np.isfinite(joint):
            assert sum(rest) == pytest.approx(joint, rel=1e-10, abs=1e-9), f"{m}\n{plan}"
            updates += sum(" to " in rule for rule in plan.rules.values())
    assert updates > 25
