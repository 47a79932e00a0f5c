"""The workloads in PyMC, compiled by nutpie and sampled by that or by walnutpie."""

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt

from benchmarks.meters import timed
from benchmarks.tools import Result
from benchmarks.workloads.classic import ELECTION_FACTORS

pytensor.config.numba__cache = False  # so that no model has been seen before
_compiled = {}  # each model with its seconds, which every sampler is charged

ORDERED = {"shape": 2, "transform": pm.distributions.transforms.ordered}


def trivial(d):
    pm.Normal("x")


def schools(d):
    theta = pm.Deterministic(
        "theta", pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    )
    pm.Normal("y", theta, d["sd"], observed=d["y"])


def rats(d):
    theta = pm.Beta("theta", mu=pm.Uniform("m"), nu=pm.Pareto("k", alpha=1.5, m=1), shape=len(d["y"]))
    pm.Binomial("y", d["n"], theta, observed=d["y"])


def radon(d):
    alpha = pm.Normal(
        "alpha", pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 1), shape=int(d["county"].max()) + 1
    )
    pm.Normal(
        "y",
        alpha[d["county"]] + pm.Normal("beta", 0, 10) * d["floor"],
        pm.HalfNormal("sigma", 1),
        observed=d["y"],
    )


def kidiq(d):
    pm.Normal(
        "y", pt.dot(d["X"], pm.Normal("beta", 0, 1000, shape=4)), pm.HalfCauchy("sigma", 2.5), observed=d["y"]
    )


def logistic(d):
    pm.Bernoulli(
        "y", logit_p=pt.dot(d["X"], pm.Normal("beta", 0, 2.5, shape=d["X"].shape[1])), observed=d["y"]
    )


def mixture(d):
    mu, theta = pm.Normal("mu", 0, 2, initval=[-1, 1], **ORDERED), pm.Beta("theta", 5, 5)
    pm.NormalMixture(
        "y", pt.stack([theta, 1 - theta]), mu, pm.HalfNormal("sigma", 2, shape=2), observed=d["y"]
    )


def poisgamma(d):
    rates = pm.Gamma("lam", pm.Exponential("a", 1), pm.Exponential("b", 1), shape=len(d["y"]))
    pm.Poisson("y", rates * d["t"], observed=d["y"])


def election(d):
    logits = pt.dot(d["X"], pm.Normal("beta", 0, 100, shape=5))
    for name in ELECTION_FACTORS:
        effects = pm.Uniform(f"sd_{name}", 0, 100, initval=1) * pm.Normal(
            f"z_{name}", shape=int(d[name].max()) + 1
        )
        logits += pm.Deterministic(f"u_{name}", effects)[d[name]]
    pm.Binomial("y", d["n"], logit_p=logits, observed=d["y"])


def garch(d):
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Beta("alpha1", 1, 2)
    beta1 = pm.Deterministic("beta1", (1 - alpha1) * pm.Uniform("z"))  # together, uniform on the triangle
    shocks, first = alpha0 + alpha1 * (d["y"][:-1] - mu) ** 2, pt.constant(np.float64(0.25))
    later, _ = pytensor.scan(lambda shock, v, beta: shock + beta * v, [shocks], [first], [beta1])
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=d["y"])


def hmm(d):
    theta, mu = (
        pm.Dirichlet("theta", np.ones((2, 2))),
        pm.Normal("mu", [3, 10], 1, initval=[3, 10], **ORDERED),
    )
    emitted = -0.5 * (d["y"][:, None] - mu) ** 2

    def step(here, before, moves):
        return pt.logsumexp(before[:, None] + moves, axis=0) + here

    forward, _ = pytensor.scan(step, [emitted[1:]], [emitted[0]], [pt.log(theta)])
    pm.Potential("y", pt.logsumexp(forward[-1]))


def gp(d):
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    kernel = alpha**2 * pt.exp(-((d["x"][:, None] - d["x"]) ** 2) / (2 * rho**2))
    pm.MvNormal(
        "y", np.zeros(len(d["x"])), kernel + pm.HalfNormal("sigma", 1) * np.eye(len(d["x"])), observed=d["y"]
    )


MODELS = {
    model.__name__: model
    for model in (trivial, schools, rats, radon, kidiq, mixture, poisgamma, election, garch, hmm, gp)
}
MODELS |= {"wells": logistic, "logit100k": logistic}


def _compile(problem):
    with pm.Model() as model:
        MODELS[problem.name](problem.data)
    return nutpie.compile_pymc_model(model)


def _by_nutpie(compiled, chains, draws, seed, **mode):
    trace = nutpie.sample(
        compiled, draws=draws, tune=min(draws, 400), chains=chains, seed=seed, progress_bar=False, **mode
    )
    values = {
        key: value.values
        for key, value in trace.posterior.data_vars.items()
        if key[0] != "z" and key[-1] != "_"
    }
    return values, int(trace.sample_stats["diverging"].sum())


def _by_walnuts(compiled, chains, draws, seed):
    """Its warm-up stops when it sees fit. The draws are left in free coordinates."""
    from walnutpie import _ffi, walnuts_pyfunc

    # nutpie's function takes the same arguments, but ctypes wants walnutpie's own prototype.
    density = _ffi.logp_cfunc_type(compiled.compiled_logp_func.address), compiled.user_data.ctypes.data
    lengths = {"max_warmup_iter": draws, "min_sampling_iter": draws, "max_sampling_iter": draws}
    found = walnuts_pyfunc(density, num_params=compiled.n_dim, num_chains=chains, seed=seed, **lengths)
    return {"free": np.array(found)}, 0


def run(problem, chains, draws, seed, walnuts=False, **mode):
    if problem.name not in MODELS:
        return None
    if problem.name not in _compiled:
        _compiled[problem.name] = timed(lambda: _compile(problem))
    compiled, setup = _compiled[problem.name]
    sample = _by_walnuts if walnuts else _by_nutpie
    try:
        (values, divergences), seconds = timed(lambda: sample(compiled, chains, draws, seed, **mode))
    except RuntimeError:  # walnutpie stops where nutpie's function reports a density that is not finite
        return None
    return Result(values, seconds, setup, divergences)
