"""Small models with something hidden, each with the parameters that its M step must take numerically."""

import numpy as np

import conjugo as cj

CASES = {}


def case(numerical=(), numerical_map=None):
    def register(declare):
        def build():
            declare(m := cj.Model(), np.random.default_rng(0))
            return m

        CASES[declare.__name__] = (
            build,
            set(numerical),
            set(numerical if numerical_map is None else numerical_map),
        )
        return build

    return register


def two_clusters(random, count=150):
    labels = random.random(count) < 0.4
    return labels, np.where(labels, 4.0, 0.0) + random.normal(size=count)


def sticky_states(random, shape):
    return np.cumsum(random.random(shape) < 0.15, -1) % 2


@case()
def probit_counts(m, random):
    x, trials = random.normal(size=40), random.integers(0, 6, 40)
    y = random.binomial(trials, cj.Normal(0, 1).cdf(0.3 + x)).astype(float)
    y[3] = np.nan
    a, b = m.param("a", cj.Normal(0, 1)), m.param("b", cj.Normal(0, 1))
    m.observe("y", cj.Binomial(trials, probit=a + b * x), y)


@case(numerical_map=["sd"])
def ordered_mixture(m, random):
    y = two_clusters(random)[1]
    y[:5] = np.nan
    w = m.param("w", cj.Beta(2, 2))
    mu, sd = m.param("mu", cj.Normal(0, 5), shape=2, ordered=True), m.param("sd", cj.HalfNormal(2))
    mixture = cj.Mixture([w, 1 - w], [cj.Normal(mu[k], sd) for k in range(2)])
    m.observe("y", mixture, y, weights=random.integers(0, 3, len(y)))


@case()
def shared_labels(m, random):
    g = np.repeat(np.arange(30), 4)
    y = random.poisson(np.where(random.random(30) < 0.5, 2, 5)[g])
    group = m.group("g", g)
    z = m.param("z", cj.Categorical(m.param("w", cj.Dirichlet([2, 3]))), dims="g")
    m.observe("y", cj.Poisson(m.param("rate", cj.Gamma(2, rate=0.5), shape=2)[z[group]]), y)


@case()
def labelled_regressions(m, random):
    labels, y = two_clusters(random)
    x = random.normal(size=len(y))
    z = m.param("z", cj.Bernoulli(m.param("w", cj.Beta(2, 2))), shape=len(y))
    a, b = (m.param(name, cj.Normal(0, 5), shape=2) for name in "ab")
    var = m.param("var", cj.InverseGamma(2, scale=2), shape=2)
    m.observe("y", cj.Normal(a[z] + b[z] * x, var=var[z]), y + labels * x)


@case(["rate"])
def change_point(m, random):
    k, rate = m.param("k", cj.DiscreteUniform(0, 38)), m.param("rate", cj.Gamma(2, rate=1), shape=2)
    y = random.poisson(np.where(np.arange(40) < 15, 4, 2))
    m.observe("y", cj.Poisson(cj.where(np.arange(40) <= k, rate[0], rate[1])), y)


@case(["b"])
def zero_inflated(m, random):
    x = random.normal(size=150)
    y = random.poisson(np.exp(1 + 0.5 * x)) * (random.random(150) < 0.7)
    w, b = m.param("w", cj.Dirichlet([2, 2])), m.param("b", cj.Normal(0, 2), shape=2)
    m.observe("y", cj.Mixture(w, [cj.PointMass(0), cj.Poisson(log_rate=b[0] + b[1] * x)]), y)


@case()
def hurdle(m, random):
    y = random.lognormal(size=80) * (random.random(80) < 0.7)
    w, mu, var = (
        m.param("w", cj.Beta(2, 2)),
        m.param("mu", cj.Normal(0, 2)),
        m.param("var", cj.InverseGamma(2, scale=1)),
    )
    m.observe("y", cj.Mixture([w, 1 - w], [cj.PointMass(0), cj.LogNormal(mu, cj.sqrt(var))]), y)


@case()
def censored_mixture(m, random):
    y = two_clusters(random)[1]
    w, mu = m.param("w", cj.Dirichlet([2, 2])), m.param("mu", cj.Normal(0, 5), shape=2)
    precision = m.param("precision", cj.Gamma(2, rate=2))
    mixture = cj.Mixture(w, [cj.Normal(mu[k], precision=precision) for k in range(2)])
    m.observe("y", mixture, y.clip(-0.5, 4.5), censored=np.sign(y - y.clip(-0.5, 4.5)))


def lifetimes(random):
    times = 3 * random.weibull(1.5, 60)
    return {"values": times.clip(1, 4), "censored": np.sign(times - times.clip(1, 4))}


@case()
def censored_exponential(m, random):
    m.observe("t", cj.Exponential(rate=m.param("rate", cj.Gamma(2, rate=2))), **lifetimes(random))


@case(["shape", "scale"])
def censored_weibull(m, random):
    shape, scale = (m.param(name, cj.Gamma(2, rate=1)) for name in ("shape", "scale"))
    m.observe("t", cj.Weibull(shape, scale=scale), **lifetimes(random))


def holed_rows(random):
    rows = random.multivariate_normal([1, 2, 3], np.eye(3) + 0.8, 60)
    return np.where(random.random(rows.shape) < 0.25, np.nan, rows)


@case()
def missing_parts(m, random):
    mu, precision = m.param("mu", cj.Normal(0, 5), shape=3), m.param("precision", cj.Wishart(5, np.eye(3)))
    m.observe("y", cj.MultivariateNormal(mu, precision=precision), holed_rows(random))


@case(["sd", "cor"])
def missing_parts_with_correlations(m, random):
    mu, sd = m.param("mu", cj.Normal(0, 5), shape=3), m.param("sd", cj.HalfNormal(2), shape=3)
    chol = sd[:, None] * cj.cholesky(m.param("cor", cj.LKJ(3, 2)))
    m.observe("y", cj.MultivariateNormal(mu, chol=chol), holed_rows(random))


@case()
def labelled_rows_with_missing_parts(m, random):
    y = holed_rows(random) + 5 * (np.arange(60) % 2)[:, None]
    z = m.param("z", cj.Categorical(m.param("w", cj.Dirichlet([2, 2]))), shape=60)
    mu, cov = m.param("mu", cj.Normal(0, 9), shape=(2, 3)), m.param("cov", cj.InverseWishart(5, np.eye(3)))
    m.observe("y", cj.MultivariateNormal(mu[z], cov=cov), y)


def chain(m):
    return m.param("initial", cj.Dirichlet([2, 2])), m.param("moves", cj.Dirichlet([2, 2]), shape=(2, 2))


@case()
def several_sequences(m, random):
    y = random.normal(3 * (sticky_states(random, (8, 25)) + np.arange(8)[:, None]) % 6)
    y[random.random(y.shape) < 0.1] = np.nan
    mu, var = m.param("mu", cj.Normal(0, 5), shape=2), m.param("var", cj.InverseGamma(2, scale=2), shape=2)
    m.observe("y", cj.HiddenMarkov(*chain(m), cj.Normal(mu, var=var)), y)


@case()
def two_measurements(m, random):
    states = sticky_states(random, 200)
    y = np.column_stack([random.poisson(1 + 4 * states), random.binomial(2, 0.2 + 0.5 * states)])
    rate, p = (
        m.param("rate", cj.Gamma(2, rate=1), shape=2),
        m.param("p", cj.Dirichlet([2, 2, 2]), shape=(2, 3)),
    )
    moves = m.param("moves", cj.Dirichlet([2, 2]), shape=(2, 2))
    m.observe(
        "y", cj.HiddenMarkov([0.5, 0.5], moves, [cj.Poisson(rate[k]) for k in range(2)], cj.Categorical(p)), y
    )


@case()
def columns_of_counts(m, random):
    y = random.poisson(np.outer(1 + 2 * sticky_states(random, 120), [1, 2, 3]))
    rate, moves = (
        m.param("rate", cj.Gamma(2, rate=1), shape=(3, 2)),
        m.param("moves", cj.Dirichlet([2, 2]), shape=(2, 2)),
    )
    m.observe("y", cj.HiddenMarkov([0.5, 0.5], moves, cj.Poisson(rate), time_axis=-2), y)
