"""The workloads as a newcomer writes them: centred, with nothing integrated out by hand."""

import numpy as np

import conjugo as cj
from benchmarks.meters import timed_fit
from benchmarks.tools import Result
from benchmarks.workloads.classic import ELECTION_FACTORS


def trivial(m, d):
    rate = m.param("rate", cj.Gamma(m.param("shape", cj.HalfNormal(1)), rate=1), shape=3)
    m.observe("y", cj.Poisson(rate), [1, 4, 2])
    m.observe(
        "z", cj.Normal(m.param("mu", cj.Normal(0, 1)), m.param("sd", cj.LogNormal(0, 1), shape=())), [1, 2]
    )
    m.observe("w", cj.Bernoulli(logit=m.param("b", cj.Normal(0, 1), shape=2)), [0, 1])


def schools(m, d):
    mu, tau = m.param("mu", cj.Normal(0, 5)), m.param("tau", cj.HalfCauchy(5))
    m.observe("y", cj.Normal(m.param("theta", cj.Normal(mu, tau), shape=8), d["sd"]), d["y"])


def rats(m, d):
    mean, concentration = m.param("m", cj.Uniform(0, 1)), m.param("k", cj.Pareto(1, 1.5))
    theta = m.param("theta", cj.Beta(mean=mean, concentration=concentration), shape=len(d["y"]))
    m.observe("y", cj.Binomial(d["n"], theta), d["y"])


def radon(m, d):
    county, floor = m.group("county", d["county"]), m.data("floor", d["floor"])
    mu, beta = m.param("mu", cj.Normal(0, 10)), m.param("beta", cj.Normal(0, 10))
    tau, sigma = m.param("tau", cj.HalfNormal(1)), m.param("sigma", cj.HalfNormal(1))
    alpha = m.param("alpha", cj.Normal(mu, tau), dims="county")
    m.observe("y", cj.Normal(alpha[county] + beta * floor, sigma), d["y"])


def kidiq(m, d):
    beta = m.param("beta", cj.Normal(0, 1000), shape=4)
    m.observe("y", cj.Normal(d["X"] @ beta, m.param("sigma", cj.HalfCauchy(2.5))), d["y"])


def logistic(m, d):
    m.observe(
        "y", cj.Bernoulli(logit=d["X"] @ m.param("beta", cj.Normal(0, 2.5), shape=d["X"].shape[1])), d["y"]
    )


def mixture(m, d):
    mu, sigma = (
        m.param("mu", cj.Normal(0, 2), shape=2, ordered=True),
        m.param("sigma", cj.HalfNormal(2), shape=2),
    )
    theta = m.param("theta", cj.Beta(5, 5))
    m.observe("y", cj.Mixture([theta, 1 - theta], [cj.Normal(mu[k], sigma[k]) for k in range(2)]), d["y"])


def gamma_poisson(rate_prior):
    def build(m, d):
        a, b = m.param("a", cj.Exponential(rate=1)), m.param("b", rate_prior)
        m.observe("y", cj.Poisson(m.param("lam", cj.Gamma(a, rate=b), shape=len(d["y"])) * d["t"]), d["y"])

    return build


def election(m, d):
    logit = d["X"] @ m.param("beta", cj.Normal(0, 100), shape=5)
    for name in ELECTION_FACTORS:
        group, sd = m.group(name, d[name]), m.param(f"sd_{name}", cj.Uniform(0, 100))
        logit += m.param(f"u_{name}", cj.Normal(0, sd), dims=name)[group]
    m.observe("y", cj.Binomial(d["n"], logit=logit), d["y"])


def garch(m, d):
    mu, alpha0 = m.param("mu", cj.Flat()), m.param("alpha0", cj.HalfFlat())
    alpha1 = m.param("alpha1", cj.Uniform(0, 1))
    beta1 = m.param("beta1", cj.Truncated(cj.Flat(), low=0, high=1 - alpha1))
    _, variance = cj.scan(lambda v, y: (alpha0 + alpha1 * (y - mu) ** 2 + beta1 * v, v), 0.25, d["y"])
    m.observe("y", cj.Normal(mu, var=variance), d["y"])


def hmm(m, d):
    theta = m.param("theta", cj.Dirichlet([1, 1]), shape=(2, 2))
    mu = m.param("mu", cj.Normal([3, 10], 1), ordered=True)
    m.observe("y", cj.HiddenMarkov([0.5, 0.5], theta, cj.Normal(mu, 1)), d["y"])


def gp(m, d):
    rho, alpha = m.param("rho", cj.Gamma(25, rate=4)), m.param("alpha", cj.HalfNormal(2))
    kernel = alpha**2 * cj.exp(-((d["x"][:, None] - d["x"]) ** 2) / (2 * rho**2))
    covariance = kernel + m.param("sigma", cj.HalfNormal(1)) * np.eye(len(d["x"]))
    m.observe("y", cj.MultivariateNormal(np.zeros(len(d["x"])), cov=covariance), d["y"])


MODELS = {
    model.__name__: model
    for model in (trivial, schools, rats, radon, kidiq, mixture, election, garch, hmm, gp)
}
MODELS |= {"wells": logistic, "logit100k": logistic}
MODELS |= {"poisgamma": gamma_poisson(cj.Exponential(rate=1)), "pumps": gamma_poisson(cj.Gamma(0.1, rate=1))}


def _model(problem, from_stan):
    if from_stan:
        return cj.from_stan(problem.program, problem.data)
    if problem.model:
        return problem.model()
    model = cj.Model()
    MODELS[problem.name](model, problem.data)
    return model


def _load_every_route():
    """Their imports and native code, which a process loads once."""
    x = np.linspace(0, 3, 40)
    cj.regress(
        "y ~ x + (1|g)", {"y": np.arange(40) % 7, "x": x, "g": np.arange(40) % 10}, family="poisson"
    ).fit()
    cj.from_stan("parameters { real x; } model { x ~ logistic(0, 1); }", {}).fit()
    m = cj.Model()
    m.observe("y", cj.Normal(cj.sin(m.param("w", cj.Uniform(0, 9)) * x), 2), np.sin(x))
    m.observe(
        "z",
        cj.Bernoulli(0.2 + 0.6 * m.param("k", cj.Bernoulli(m.param("p", cj.Beta(2, 2))), shape=2)),
        [0, 1],
    )
    m.fit()


def run(problem, chains, draws, seed, sampler="auto", from_stan=False):
    if problem.name == "trivial":
        _load_every_route()
    elif from_stan and not problem.program:
        return None

    def fitted():
        model = _model(problem, from_stan and bool(problem.program))
        fit = model.fit(chains=chains, draws=draws, seed=seed, sampler=sampler, progress=False)
        continuous = (name for name, one in fit.plan.model.parameters.items() if not one.symbol.attr.integer)
        return {name: fit[name].draws for name in continuous}, fit.diagnostics

    (values, verdict), seconds = timed_fit(fitted)
    return Result(values, seconds, divergences=verdict.divergences, ok=verdict.ok)
