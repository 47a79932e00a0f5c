"""Small fits of simulated data that between them use all that a saved file can hold."""

import numpy as np

import conjugo as cj

LABELS = [3, 10**30, "007", "a/b", "=1+1", "🙂", "chain", "x\0y"]
QUICK = {"draws": 40, "chains": 2, "seed": 1}


def groups():
    """Three normal groups, whose predictions are known in closed form."""
    m = cj.Model()
    g = m.group("g", ["c", "a", "b"])
    mu = m.param("mu", cj.Normal(0, 10))
    theta = m.param("theta", cj.Normal(mu, 1), dims="g")
    m.observe("y", cj.Normal(theta[g], 1), [4, 5, 9])
    return m.fit(**QUICK), {"g": ["b", "new", "c"], "y": [8, 7, 3]}


def _table(seed, rows):
    random = np.random.default_rng(seed)
    x, g = random.normal(size=rows), np.arange(rows) % 12
    y = 1 + x + np.sin(g) + random.normal(size=rows)
    return {"y": y, "x": x, "g": g, "f": random.choice(["p", "q/r", "s"], rows), "hit": (y > 1) * 1}


def formula():
    return cj.regress("y ~ bs(x, df=4) + f + (1 | g)", _table(0, 200)).fit(**QUICK), _table(1, 6)


def updated():
    fit, new = formula()
    return fit.update(new | {"g": [-1, 3, 3, 20, 0, 1]}), _table(2, 5)


def slopes():
    return cj.regress("hit ~ scale(x) + (1 + x | g)", _table(0, 96), "bernoulli").fit(**QUICK), _table(1, 6)


def names():
    m = cj.Model()
    g = m.group("draw", LABELS * 2)
    rate = m.param("a/b", cj.Gamma(2, rate=1), dims="draw")
    chain = m.param("chain", cj.Beta(1, 2))
    for at, name in enumerate(
        ["a\N{DIVISION SLASH}b", ".", " 🙂 ", "é" * 300, "_nc4_non_coord_x", "new\nline"]
    ):
        m.derive(name, chain + at)
    m.dimension("a/b", ["u", "v"])
    m.param("square", cj.Normal(0, 1), dims=("a/b", "a/b"))
    m.observe("y/n", cj.Poisson(rate[g]), np.arange(16) % 5)
    m.observe("flip", cj.Binomial(9, chain), 4)
    return m.fit(**QUICK), {"draw": [3, "new"], "y/n": [1, 2]}


def jeffreys():
    table, m = _table(3, 30), cj.Model()
    x = m.data("x", table["x"])
    a, b = m.param("a", cj.Jeffreys()), m.param("b", cj.Jeffreys())
    m.observe("hit", cj.Bernoulli(logit=a + b * x), table["hit"])
    return m.fit(**QUICK), {"x": [0.5, 1.5], "hit": [0, 1]}


def pair():
    m = cj.Model()
    both = m.param("both", cj.NormalInverseGamma(0, 1, 3, 2))
    m.derive("sd", cj.sqrt(both[1]))
    m.derive("root", both[1] ** 0.25)
    m.observe("y", cj.Normal(both[0], var=both[1]), _table(4, 50)["y"])
    return m.fit(**QUICK), {"y": [0.5, 1.5]}


def discrete():
    m = cj.Model()
    t = m.data("t", np.arange(12))
    switch = m.param("switch", cj.DiscreteUniform(1, 10))
    rates = m.param("rates", cj.LogNormal(1, 1), shape=2)
    m.observe("y", cj.Poisson(rates[t >= switch]), [1, 0, 2, 1, 0, 6, 7, 5, 8, 6, np.nan, 7])
    return m.fit(**QUICK), {"t": [12], "y": [5]}


def finite():
    m = cj.Model()
    k = m.param("k", cj.Categorical([0.2, 0.3, 0.5]))
    p = m.param("p", cj.Beta(1 + k, 2))
    m.observe("y", cj.Bernoulli(p), [1, 1, 0, 1])
    return m.fit(**QUICK), {"y": [1, 0]}


def nested():
    y, m = np.exp(_table(5, 20)["y"] / 3), cj.Model()
    w = m.param("w", cj.Dirichlet([3, 3]))
    at = m.param("at", cj.Normal(0, 2), shape=2, ordered=True)
    sd = m.param("sd", cj.Gamma(3, scale=1).transformed(cj.log1p, cj.expm1))
    tail = m.param("tail", cj.Truncated(cj.StudentT(4, 1, 1), low=0.5, high=4))
    m.observe("y", cj.Mixture(w, [cj.Normal(at[0], sd), cj.Laplace(at[1], sd)]), y)
    cut, counted = m.data("cut", np.arange(20) % 3 - 1), m.data("counted", 1 + np.arange(20) % 2)
    m.observe("life", cj.Weibull(tail, scale=2), y, censored=cut, weights=counted)
    m.add_logp("pull", cj.Normal(0, 3).log_density(at.sum()))
    return m.fit(**QUICK), None


def series():
    y, m = _table(6, 15)["y"], cj.Model()
    keep = m.param("keep", cj.Uniform(0, 1))
    shares = m.param("shares", cj.Normal(0, 1), shape=3)

    def step(level, row):
        inner, _ = cj.scan(lambda total, share: (keep * total + share, None), 0.0, shares, reverse=True)
        return keep * level + (1 - keep) * row[0] + inner / 9 + shares[row[1]] / 9, level

    seen = m.data("seen", y)
    m.observe("y", cj.Normal(cj.scan(step, 0.0, (seen, np.arange(15) % 3))[1], 1), seen)
    moves = m.param("moves", cj.Dirichlet([2, 2]), shape=(2, 2))
    m.observe("z", cj.HiddenMarkov([0.5, 0.5], moves, [cj.Normal(0, 1), cj.Normal(2 + keep, 1)]), y)
    return m.fit(**QUICK), None


def operations():
    """Each operation of the graph in a derived quantity, and each family as a prior or a likelihood."""
    from conjugo import ir
    from conjugo.distributions.finite import Finite
    from conjugo.distributions.objective import FlatRange
    from conjugo.ir import markov

    m = cj.Model()
    x = m.param("x", cj.Beta(mean=0.5, concentration=4), shape=(2, 2))
    a, b = x[0], x[1]
    unary = "negative square absolute sqrt floor exp expm1 log log1p sin cos atan tanh softplus expit ndtr"
    unary += " log_ndtr mills lgamma digamma trigamma stirling_error stop_gradient"
    binary = "add subtract multiply divide power maximum minimum less less_equal equal masked_multiply"
    binary += " log_rising digamma_difference log_gamma_lower log_gamma_upper"
    parts = [*(ir.apply(op, a) for op in unary.split()), *(ir.apply(op, a, b) for op in binary.split())]
    factor = ir.cholesky(x @ x.T + np.eye(2))
    parts += [ir.where(a < b, a, b), ir.log_beta_lower(a, b, a, 1 - a), ir.gram(factor), x[::-1, :1], a[None]]
    parts += [ir.solve_triangular(factor, x, transpose=True), ir.cumsum(x, 1, reverse=True), ir.max(x, 0)]
    parts += [
        ir.broadcast_to(a, (3, 2)),
        ir.broadcast_like(a, x),
        x.sum(1),
        cj.scan(lambda c, r: (c * r, c), a, x)[0],
    ]
    parts += [ir.scatter_add(a, [ir.constant([2, 2])], (3,))]
    parts += [markov.operation(op, ir.log(a), ir.log(x), x) for op in markov.OPERATIONS]
    m.derive("all", ir.concatenate([part.reshape(-1) for part in parts]))
    p, eye, half = x[0, 0], np.eye(2), [0.5, 0.5]
    at_one = [
        *(cj.Normal(p, 1), cj.Normal(p, var=2), cj.Normal(p, precision=2), cj.StudentT(3, p, 2)),
        *(cj.Cauchy(p, 2), cj.Laplace(p, 2), cj.Logistic(p, 2), cj.HalfNormal(p), cj.HalfCauchy(p)),
        *(cj.HalfStudentT(3, p), cj.LogNormal(p, 2), cj.Gamma(p, rate=2), cj.Gamma(p, scale=2)),
        *(cj.Exponential(rate=p), cj.Exponential(scale=p), cj.InverseGamma(p, scale=2), cj.Pareto(0.5, p)),
        *(cj.ScaledInverseChi2(3, var=p), cj.Lomax(p, 2), cj.BetaPrime(p, 2, scale=3), cj.Uniform(0, 1 + p)),
        *(cj.Weibull(p, scale=2), cj.Bernoulli(p), cj.Bernoulli(logit=p), cj.Bernoulli(probit=p)),
        *(cj.Binomial(3, p), cj.Binomial(3, logit=p), cj.Binomial(3, probit=p), cj.Poisson(p)),
        *(cj.Poisson(log_rate=p), cj.NegativeBinomial(3, p), cj.NegativeBinomial(mean=p, dispersion=2)),
        *(cj.BetaBinomial(3, p, 2), cj.BetaNegativeBinomial(3, p, 2), cj.Categorical([p, 1 - p])),
        *(cj.Categorical(logit=a), cj.OrderedLogistic(p, [0, 1]), cj.DiscreteUniform(0, 3), cj.PointMass(1)),
        *(Finite([1, 5], [p, 1 - p]), cj.Normal(p, 1).transformed("exp")),
    ]
    at_ones = [
        *(cj.Multinomial(2, [p, 1 - p]), cj.DirichletMultinomial(2, a), cj.NormalInverseGamma(p, 1, 2, 3)),
        *(cj.MultivariateNormal(a, **{name: 2 * eye}) for name in ("cov", "chol", "precision")),
        cj.MultivariateStudentT(3, a, 2 * eye),
    ]
    matrices = [cj.LKJ(2, 1 + p), cj.Wishart(3, p * eye), cj.InverseWishart(3, p * eye)]
    cases = [
        (at_one, 1),
        (at_ones, [1, 1]),
        (matrices, eye),
        ([cj.Dirichlet(a)], half),
        ([cj.Beta(p, 2)], 0.3),
    ]
    for at, (law, value) in enumerate((law, value) for laws, value in cases for law in laws):
        m.observe(f"y{at}", law, value)
    for at, prior in enumerate([cj.Flat(), cj.HalfFlat(), cj.PowerLaw(0.5), FlatRange(low=1)]):
        m.observe(f"z{at}", cj.Normal(m.param(f"flat{at}", prior), 1), 2)
    return m.fit(draws=5, chains=1, seed=1, warmup=10, sampler="metropolis"), None


CASES = [
    groups,
    formula,
    updated,
    slopes,
    names,
    jeffreys,
    pair,
    discrete,
    finite,
    nested,
    series,
    operations,
]
