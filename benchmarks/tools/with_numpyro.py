"""The workloads in NumPyro, in float64, with a processor device for each chain."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import sample
from numpyro.infer import MCMC, NUTS

from benchmarks.meters import timed
from benchmarks.tools import Result
from benchmarks.workloads.classic import ELECTION_FACTORS

numpyro.set_host_device_count(4)
numpyro.enable_x64()


def _ordered(name, prior):
    value = sample(name, dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)))
    numpyro.factor(f"{name}_prior", prior.log_prob(value).sum())
    return value


def trivial(d):
    sample("x", dist.Normal())


def schools(d):
    theta = sample("mu", dist.Normal(0, 5)) + sample("tau", dist.HalfCauchy(5)) * sample(
        "z", dist.Normal().expand([8])
    )
    sample("y", dist.Normal(numpyro.deterministic("theta", theta), d["sd"]), obs=d["y"])


def rats(d):
    mean, size = sample("m", dist.Uniform()), sample("k", dist.Pareto(1.0, 1.5))
    theta = sample("theta", dist.Beta(mean * size, (1 - mean) * size).expand([len(d["y"])]))
    sample("y", dist.Binomial(d["n"], theta), obs=d["y"])


def radon(d):
    prior = dist.Normal(sample("mu", dist.Normal(0, 10)), sample("tau", dist.HalfNormal(1)))
    alpha = sample("alpha", prior.expand([d["county"].max() + 1]))
    mean = alpha[d["county"]] + sample("beta", dist.Normal(0, 10)) * d["floor"]
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(1))), obs=d["y"])


def kidiq(d):
    mean = d["X"] @ sample("beta", dist.Normal(0, 1000).expand([4]))
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=d["y"])


def logistic(d):
    sample(
        "y",
        dist.Bernoulli(logits=d["X"] @ sample("beta", dist.Normal(0, 2.5).expand(d["X"].shape[1:]))),
        obs=d["y"],
    )


def mixture(d):
    mu, sigma = _ordered("mu", dist.Normal(0, 2)), sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    first, second = (dist.Normal(mu[k], sigma[k]).log_prob(d["y"]) for k in range(2))
    numpyro.factor("y", jnp.logaddexp(jnp.log(theta) + first, jnp.log1p(-theta) + second).sum())


def poisgamma(d):
    prior = dist.Gamma(sample("a", dist.Exponential()), sample("b", dist.Exponential()))
    sample("y", dist.Poisson(sample("lam", prior.expand([len(d["y"])])) * d["t"]), obs=d["y"])


def election(d):
    logits = d["X"] @ sample("beta", dist.Normal(0, 100).expand([5]))
    for name in ELECTION_FACTORS:
        effects = sample(f"sd_{name}", dist.Uniform(0, 100)) * sample(
            f"z_{name}", dist.Normal().expand([d[name].max() + 1])
        )
        logits += numpyro.deterministic(f"u_{name}", effects)[d[name]]
    sample("y", dist.Binomial(d["n"], logits=logits), obs=d["y"])


def garch(d):
    mu = sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))
    alpha0 = sample("alpha0", dist.ImproperUniform(dist.constraints.positive, (), ()))
    alpha1 = sample("alpha1", dist.Beta(1, 2))  # with the next line, uniform on the triangle
    beta1 = numpyro.deterministic("beta1", (1 - alpha1) * sample("z", dist.Uniform()))
    _, variance = jax.lax.scan(lambda v, y: (alpha0 + alpha1 * (y - mu) ** 2 + beta1 * v, v), 0.25, d["y"])
    sample("y", dist.Normal(mu, jnp.sqrt(variance)), obs=d["y"])


def hmm(d):
    theta, mu = (
        sample("theta", dist.Dirichlet(jnp.ones((2, 2)))),
        _ordered("mu", dist.Normal(jnp.array([3, 10]), 1)),
    )

    def step(before, emitted):
        total = jax.nn.logsumexp(emitted, b=before)
        return (before * jnp.exp(emitted - total)) @ theta, total

    numpyro.factor(
        "y", jax.lax.scan(step, jnp.full(2, 0.5), dist.Normal(mu, 1).log_prob(d["y"][:, None]))[1].sum()
    )


def gp(d):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    kernel = alpha**2 * jnp.exp(-((d["x"][:, None] - d["x"]) ** 2) / (2 * rho**2))
    sample(
        "y",
        dist.MultivariateNormal(0, kernel + sample("sigma", dist.HalfNormal(1)) * np.eye(len(d["x"]))),
        obs=d["y"],
    )


MODELS = {
    model.__name__: model
    for model in (trivial, schools, rats, radon, kidiq, mixture, poisgamma, election, garch, hmm, gp)
}
MODELS |= {"wells": logistic, "logit100k": logistic}


def run(problem, _chains, draws, seed):
    """Always with four chains, as its compile cannot be timed apart from them."""
    if problem.name not in MODELS:
        return None
    kernel = NUTS(lambda: MODELS[problem.name](problem.data))
    chains = MCMC(kernel, num_warmup=draws, num_samples=draws, num_chains=4, progress_bar=False)

    def sample():
        chains.run(jax.random.PRNGKey(seed), extra_fields=("diverging",))
        return {
            key: np.asarray(one)
            for key, one in chains.get_samples(group_by_chain=True).items()
            if key[0] != "z"
        }

    values, seconds = timed(sample)
    return Result(values, seconds, divergences=int(chains.get_extra_fields()["diverging"].sum()))
