"""Small latent Gaussian models, each in a way that users write them."""

import numpy as np
from scipy import sparse

import conjugo as cj

STEPS = 70


def grid(side):
    cells = np.arange(side * side).reshape(side, side)
    rows = np.r_[cells[1:].ravel(), cells[:, 1:].ravel()]
    columns = np.r_[cells[:-1].ravel(), cells[:, :-1].ravel()]
    half = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (side * side,) * 2)
    return half + half.T


def _named(m, sd, n):
    return m.param("x", cj.RandomWalk(sd, start=cj.Normal(0, 3)), shape=n)


def _first(m):
    return m.param("first", cj.Normal(0, 3))


def _summed(m, sd, n):
    return cj.cumsum(cj.concatenate([_first(m)[None], m.param("steps", cj.Normal(0, sd), shape=n - 1)]))


def _non_centred(m, sd, n):
    steps = cj.cumsum(m.param("z", cj.Normal(0, 1), shape=n - 1))
    return _first(m) + sd * cj.concatenate([np.zeros(1), steps])


def _backwards(m, sd, n):
    z = m.param("z", cj.Normal(0, 1), shape=n)
    return cj.cumsum(z * cj.concatenate([sd * np.ones(n - 1), [3.0]]), reverse=True)[::-1]


def _scanned(m, sd, n):
    z = m.param("z", cj.Normal(0, 1), shape=n)
    _, rest = cj.scan(lambda level, shock: (level + sd * shock,) * 2, 3 * z[0], z[1:])
    return cj.concatenate([3 * z[:1], rest])


def _added(m, sd, n):
    x = m.param("x", cj.Flat(), shape=n)
    m.add_logp("start", cj.Normal(0, 3).log_probability(x[0]))
    m.add_logp("walk", cj.Normal(x[:-1], sd).log_probability(x[1:]))
    return x


def _expanded(m, sd, n):
    x = m.param("x", cj.Flat(), shape=n)
    square = (x[1:] ** 2 - 2 * x[1:] * x[:-1] + x[:-1] * x[:-1]).sum() / sd**2 + x[0] ** 2 / 9
    m.add_logp("walk", -square / 2 - (n - 1) * cj.log(sd) - np.log(3) - n / 2 * np.log(2 * np.pi))
    return x


# Each gives a walk that starts at Normal(0, 3).
WALKS = {
    "named": _named,
    "cumsum": _summed,
    "non-centred cumsum": _non_centred,
    "reversed cumsum": _backwards,
    "scan": _scanned,
    "added terms": _added,
    "expanded square": _expanded,
}


def local_level(spelling, y, noise=1.0):
    m = cj.Model()
    level = m.derive("level", WALKS[spelling](m, m.param("sd", cj.HalfNormal(1)), len(y)))
    m.observe("y", cj.Normal(level, m.param("sigma", cj.HalfNormal(2)) * noise), y)
    return m


def _scale(m, name="sd", size=1.0):
    return m.param(name, cj.HalfNormal(size))


def crossed_binary(m, random, levels=(25, 12), rows=250):
    first, second, x = (
        random.integers(levels[0], size=rows),
        random.integers(levels[1], size=rows),
        random.normal(size=rows),
    )
    u = m.param("u", cj.Normal(m.param("mu", cj.Normal(0, 1)), _scale(m)), shape=levels[0])
    v = _scale(m, "other") * m.param("z", cj.Normal(0, 1), shape=levels[1])
    return cj.Bernoulli(logit=u[first] + v[second] + m.param("b", cj.Normal(0, 1)) * x)


def crossed_normal(m, random):
    first, second = random.integers(420, size=2500), random.integers(300, size=2500)
    u, v = (
        m.param(name, cj.Normal(0, _scale(m, f"sd_{name}")), shape=n) for name, n in (("u", 420), ("v", 300))
    )
    trend = m.param("b", cj.Normal(0, 1), shape=2)
    return cj.Normal(
        trend[0] + trend[1] * (first % 3) + u[first] + v[second], m.param("sigma", cj.LogNormal(0, 0.3))
    )


def varying_slopes(m, random):
    group, x = np.repeat(np.arange(14), 8), random.normal(size=112)
    factor = m.param("sd", cj.HalfNormal(0.5), shape=2)[:, None] * cj.cholesky(m.param("cor", cj.LKJ(2, 2)))
    u = m.param("u", cj.MultivariateNormal(m.param("mu", cj.Normal([1, 0], 0.4)), chol=factor), shape=(14, 2))
    return cj.Poisson(log_rate=u[group, 0] + u[group, 1] * x)


def disease_map(m, random):
    area = m.param("area", cj.BYM2(grid(6), m.param("mix", cj.Beta(2, 2)), _scale(m, size=0.6)), shape=36)
    return cj.Poisson(random.uniform(2, 12, 36) * cj.exp(m.param("a", cj.Normal(0, 0.5)) + area))


def soft_constraint(m, random):
    first, second = sparse.triu(grid(7)).nonzero()
    phi = m.param("phi", cj.Normal(0, 3), shape=49)
    m.add_logp("neighbours", -0.5 * ((phi[first] - phi[second]) ** 2).sum())
    m.add_logp("centre", cj.Normal(0, 0.5).log_probability(phi.sum()))
    return cj.Binomial(20, logit=m.param("a", cj.Normal(0, 1)) + _scale(m, size=0.3) * phi)


def volatility(m, random):
    phi, sd = m.param("phi", cj.Beta(12, 3)), _scale(m, size=0.5)
    z = m.param("z", cj.Normal(0, 1), shape=STEPS)
    first = sd * z[0] / cj.sqrt(1 - phi**2)
    _, rest = cj.scan(lambda h, shock: (phi * h + sd * shock,) * 2, first, z[1:])
    return cj.Normal(0, cj.exp((m.param("mu", cj.Normal(0, 1)) + cj.concatenate([first[None], rest])) / 2))


def second_order(m, random):
    a, sd = m.param("a", cj.Uniform(0.2, 0.6)), _scale(m, size=0.4)

    def step(last, shock):
        new = a * last[0] + 0.3 * last[1] + sd * shock
        return (new, last[0]), new

    _, series = cj.scan(step, (0.0, 0.0), m.param("z", cj.Normal(0, 1), shape=STEPS))
    return cj.NegativeBinomial(mean=cj.exp(2 + series), dispersion=m.param("shape", cj.LogNormal(2, 0.4)))


def local_trend(m, random):
    sds, z = m.param("sd", cj.HalfNormal([0.1, 0.01])), m.param("z", cj.Normal(0, 1), shape=(40, 2))

    def step(state, shocks):
        level = state[0] + state[1] + sds[0] * shocks[0]
        return (level, state[1] + sds[1] * shocks[1]), level

    return cj.Poisson(log_rate=cj.scan(step, (m.param("start", cj.Normal(2, 0.3)), 0.0), z)[1])


def ordinal(m, random):
    group = np.repeat(np.arange(15), 8)
    u = m.param("u", cj.Normal(0, _scale(m)), shape=15)
    return cj.OrderedLogistic(u[group], m.param("cuts", cj.Normal(0, 1.5), shape=3, ordered=True))


def categorical(m, random):
    group = np.repeat(np.arange(12), 12)
    u = m.param("u", cj.Normal(m.param("mu", cj.Normal(0, 1), shape=2), _scale(m)), shape=(12, 2))
    return cj.Categorical(logit=cj.concatenate([np.zeros((144, 1)), u[group]], 1))


def zero_inflated(m, random):
    group, zero = np.repeat(np.arange(12), 12), m.param("zero", cj.Beta(4, 12))
    u = m.param("u", cj.Normal(m.param("mu", cj.Normal(1.5, 0.3)), _scale(m, size=0.5)), shape=12)
    return cj.Mixture([zero, 1 - zero], [cj.PointMass(0), cj.Poisson(log_rate=u[group])])


def varying_spread(m, random):
    group = np.repeat(np.arange(12), 10)
    u, v = (
        m.param(name, cj.Normal(0, _scale(m, f"sd_{name}", size)), shape=12)
        for name, size in (("u", 1), ("v", 0.4))
    )
    return cj.Normal(u[group], cj.exp(v[group]))


def process(m, random):
    x = np.sort(random.uniform(0, 10, 25))
    length = m.param("length", cj.LogNormal(0.5, 0.3))
    covariance = _scale(m, size=0.7) ** 2 * (cj.exp(-abs(x[:, None] - x) / length) + 1e-6 * np.eye(25))
    return cj.Poisson(log_rate=2 + m.param("f", cj.MultivariateNormal(0, cov=covariance)))


def limited(m, random):
    u = m.param("u", cj.Normal(0, _scale(m)), shape=12)
    return cj.Binomial(10, logit=m.param("a", cj.Uniform(-0.3, 2)) + u)


def seasonal(m, random):
    level = m.param("level", cj.RandomWalk(_scale(m, size=0.3), start=cj.Normal(0, 2)), shape=48)
    season = m.param("season", cj.Seasonal(4, _scale(m, "change", 0.2), start=cj.Normal(0, 1)), shape=48)
    return cj.Normal(level + season, m.param("sigma", cj.LogNormal(-0.5, 0.3)))


def conditional_map(m, random):
    area = m.param("area", cj.CAR(grid(6), m.param("rho", cj.Beta(4, 2)), _scale(m)), shape=36)
    shares = m.param("shares", cj.SumToZeroNormal(0.5), shape=(2, 9))
    mean = m.param("a", cj.Normal(0, 1)) + area + shares.reshape(-1)[np.arange(36) // 2]
    return cj.Normal(mean, m.param("sigma", cj.LogNormal(-1, 0.3), shape=2)[np.arange(36) % 2])


def amplitudes(m, random):
    t, rate = np.linspace(0, 4, 30), m.param("rate", cj.LogNormal(0, 0.4))
    mean = m.param("a", cj.Normal(2, 1)) * cj.exp(-rate * t) + m.param("b", cj.Normal(0, 1))
    return cj.Normal(mean, m.param("sigma", cj.LogNormal(-1, 0.3)))


SAMPLED = [
    *(crossed_binary, crossed_normal, varying_slopes, disease_map, soft_constraint, volatility, second_order),
    *(local_trend, ordinal, categorical, zero_inflated, varying_spread, process, limited),
]
INTEGRATED = [seasonal, conditional_map, amplitudes]


def simulated(write, seed=0, **options):
    """The model, with a response drawn from its prior."""
    random, m, values = np.random.default_rng(seed), cj.Model(), {}
    rows = write(m, random, **options)
    for name, one in m.structure.parameters.items():
        drawn = one.distribution.at_draws(values, 1, one.shape).draw(random, (1, *one.shape))
        values[name] = np.sort(drawn) if one.ordered else drawn
    m.observe("y", rows, rows.at_draws(values, 1, rows.batch_shape).draw(random, (1, *rows.batch_shape))[0])
    return m
