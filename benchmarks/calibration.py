"""Simulation-based calibration of every rule and sampler: python -m benchmarks.calibration [KIND ...]"""

import argparse
import sys
import time

import numpy as np

import conjugo as cj
from conjugo.results.calibration import FALSE_ALARMS

X = np.linspace(-1.5, 1.5, 12)
GROUPS = np.repeat(np.arange(5), [1, 2, 2, 3, 4])
BLANK = np.zeros(12)  # responses only give their shape: each simulation replaces them


def conjugate_pairs(m):
    m.observe("wins", cj.Binomial(8, m.param("p", cj.Beta(2, 3))), np.zeros(3))
    m.observe("events", cj.Poisson(m.param("rate", cj.Gamma(2, rate=1)) * (X + 2)), BLANK)
    m.observe("kind", cj.Categorical(m.param("shares", cj.Dirichlet([1, 2, 3]))), BLANK)


def normal_inverse_gamma(m):
    variance = m.param("variance", cj.InverseGamma(3, scale=2))
    m.observe("y", cj.Normal(m.param("mean", cj.Normal(1, var=2 * variance)), var=variance), np.zeros(4))


def group_rates(m):
    prior = cj.Beta(mean=m.param("mean", cj.Beta(3, 5)), concentration=m.param("size", cj.LogNormal(2, 0.8)))
    m.observe("y", cj.Binomial(np.arange(5, 35, 5), m.param("rate", prior, shape=6)), np.zeros(6))


def regression(m):
    mean = m.param("a", cj.Normal(0, 2)) + m.param("b", cj.Normal(1, 1)) * X[::2]
    m.observe("y", cj.Normal(mean, m.param("sigma", cj.HalfNormal(1))), BLANK[::2])


def varying_slopes(m):
    group = m.group("group", GROUPS)
    a = m.param(
        "a", cj.Normal(m.param("mu", cj.Normal(0, 2)), m.param("tau", cj.HalfNormal(1))), dims="group"
    )
    b = m.param("b", cj.Normal(0, m.param("omega", cj.HalfNormal(1))), dims="group")
    m.observe("y", cj.Normal(a[group] + b[group] * X, m.param("sigma", cj.LogNormal(0, 0.5))), BLANK)


def merged_rows(m):
    dose, sex = np.tile([0.0, 1.0, 2.0], 100), np.repeat([0.0, 1.0], 150)
    b = m.param("b", cj.Normal(0, 1), shape=3)
    m.observe("y", cj.Bernoulli(logit=b[0] + b[1] * dose + b[2] * sex), np.zeros(300))


def many_rows(m):
    design = np.random.default_rng(0).normal(size=(2000, 4))
    m.observe("y", cj.Bernoulli(logit=design @ m.param("b", cj.Normal(0, 0.5), shape=4)), np.zeros(2000))


def poisson_groups(m):
    group = m.group("group", GROUPS)
    prior = cj.Normal(m.param("mu", cj.Normal(1, 0.7)), m.param("tau", cj.HalfNormal(0.7)))
    m.observe("y", cj.Poisson(log_rate=m.param("a", prior, dims="group")[group]), BLANK)


def mixture(m):
    means = m.param("means", cj.Normal(0, 3), shape=2, ordered=True)
    label = m.param("label", cj.Bernoulli(m.param("weight", cj.Beta(4, 4))), shape=12)
    m.observe("y", cj.Normal(means[label], 1), BLANK)


def change_point(m):
    year = m.param("year", cj.DiscreteUniform(1, 11))
    early, late = (m.param(name, cj.Gamma(3, rate=1)) for name in ("early", "late"))
    m.observe("y", cj.Poisson(cj.where(np.arange(12) < year, early, late)), BLANK)


def unknown_count(m):
    count, p = m.param("count", cj.Poisson(20)), m.param("p", cj.Beta(4, 4))
    m.observe("y", cj.Binomial(count, p), np.zeros(3))


def robust_location(m):
    law = cj.StudentT(4, m.param("loc", cj.Normal(0, 2)), m.param("scale", cj.LogNormal(0, 0.7)))
    m.observe("y", law, np.zeros(4))


def limit(m):
    m.observe(
        "y", cj.Uniform(m.param("low", cj.Normal(-5, 1)), m.param("high", cj.LogNormal(1, 1))), BLANK[:4]
    )


def recurrence(m):
    decay, gain = m.param("decay", cj.Beta(3, 3)), m.param("gain", cj.Normal(1, 0.5))
    _, levels = cj.scan(lambda level, x: (decay * level + gain * x,) * 2, 0.0, np.cos(4 * X))
    m.observe("y", cj.Normal(levels, m.param("sigma", cj.LogNormal(-1, 0.4))), BLANK)


def hidden_markov(m):
    moves = m.param("moves", cj.Dirichlet([[6, 2], [2, 6]]))
    means = m.param("means", cj.Normal([-2, 2], 0.5))
    m.observe("y", cj.HiddenMarkov([0.5, 0.5], moves, cj.Normal(means, 1)), np.zeros(25))


def correlation(m):
    matrix, scales = m.param("matrix", cj.LKJ(3, 3)), m.param("scales", cj.LogNormal(0, 0.4), shape=3)
    m.observe(
        "y", cj.MultivariateNormal(np.zeros(3), cov=matrix * cj.outer(scales, scales)), np.zeros((6, 3))
    )


def _effects(m, name, count, size=1.0):
    return m.param(name, cj.Normal(0, m.param(f"sd_{name}", cj.HalfNormal(size))), shape=count)


def nested_binary(m):
    rows = np.arange(48)
    logit = (
        m.param("a", cj.Normal(0, 1))
        + _effects(m, "pair", 24, 2)[rows // 2]
        + _effects(m, "family", 6)[rows // 8]
    )
    m.observe("y", cj.Bernoulli(logit=logit), np.zeros(48))


def large_crossed(m):
    first, second = np.random.default_rng(0).integers(200, size=(2, 900))
    mean = (
        m.param("a", cj.Normal(0, 1)) + _effects(m, "u", 200, 0.5)[first] + _effects(m, "v", 200, 0.5)[second]
    )
    m.observe("y", cj.Poisson(log_rate=mean), np.zeros(900))


def local_level(m):
    level = m.param(
        "level", cj.RandomWalk(m.param("sd", cj.HalfNormal(0.5)), start=cj.Normal(0, 2)), shape=400
    )
    m.observe("y", cj.Normal(level, m.param("sigma", cj.LogNormal(0, 0.5))), np.zeros(400))


def volatility(m):
    prior = cj.AR(
        [m.param("phi", cj.Beta(8, 2))], m.param("sd", cj.HalfNormal(0.5)), m.param("mu", cj.Normal(0, 1))
    )
    m.observe("y", cj.Normal(0, cj.exp(m.param("h", prior, shape=50) / 2)), np.zeros(50))


def disease_map(m):
    places = np.indices((5, 5)).reshape(2, -1).T
    graph = np.abs(places[:, None] - places).sum(2) == 1
    area = m.param(
        "area", cj.BYM2(graph, m.param("mix", cj.Beta(1, 1)), m.param("sd", cj.HalfNormal(1))), shape=25
    )
    m.observe("y", cj.Poisson(log_rate=m.param("a", cj.Normal(1, 1)) + area), np.zeros(25))


def horseshoe(m):
    beta = m.param("beta", cj.Horseshoe(m.param("scale", cj.HalfNormal(0.1)), slab=2), shape=20)
    m.observe("y", cj.Bernoulli(logit=np.random.default_rng(0).normal(size=(12, 20)) @ beta), BLANK)


def wide_regression(m):
    beta = m.param("beta", cj.Horseshoe(m.param("scale", cj.HalfNormal(0.1)), slab=2), shape=20)
    mean = np.random.default_rng(0).normal(size=(12, 20)) @ beta
    m.observe("y", cj.Normal(mean, m.param("sigma", cj.LogNormal(0, 0.5))), BLANK)


def equal_groups(m):
    ability = m.param("ability", cj.Normal(0, m.param("sd", cj.HalfNormal(1))), shape=(300, 1))
    m.observe(
        "y", cj.Bernoulli(logit=ability + m.param("ease", cj.Normal(0, 1), shape=2)), np.zeros((300, 2))
    )


# For each kind: the model, what it exercises, and the options of its fits.
KINDS = {
    "conjugate-pairs": (conjugate_pairs, "beta, gamma and Dirichlet pairs", {}),
    "normal-inverse-gamma": (normal_inverse_gamma, "a conjugate mean and variance", {}),
    "group-rates": (group_rates, "rates integrated out; grid", {}),
    "regression": (regression, "a Gaussian block; grid", {}),
    "varying-slopes": (varying_slopes, "grouped Gaussian blocks; a fitted proposal", {}),
    "merged-rows": (merged_rows, "row merging; NUTS", {}),
    "many-rows": (many_rows, "proposals from a normal fit", {}),
    "poisson-groups": (poisson_groups, "non-centring; NUTS", {}),
    "mixture": (mixture, "labels summed out; an ordered vector", {}),
    "change-point": (change_point, "summing out after conjugacy", {}),
    "unknown-count": (unknown_count, "discrete steps", {}),
    "robust-location": (robust_location, "a two-dimensional grid", {}),
    "limit": (limit, "parameters that limit the data", {}),
    "recurrence": (recurrence, "scan", {}),
    "hidden-markov": (hidden_markov, "the forward algorithm; simplexes", {}),
    "correlation": (correlation, "a correlation matrix", {}),
    "nested-binary": (nested_binary, "the latent sampler", {}),
    "large-crossed": (large_crossed, "the same, with links left out of its factor", {}),
    "volatility": (volatility, "the same, for a series", {}),
    "disease-map": (disease_map, "the same, with a constraint", {}),
    "local-level": (local_level, "a sparse marginal; a fitted proposal", {}),
    "horseshoe": (horseshoe, "local scales; NUTS with exchanges", {}),
    "wide-regression": (wide_regression, "local scales; the covariance of the rows", {}),
    "equal-groups": (equal_groups, "quadrature; a fitted proposal", {}),
    "nuts": (change_point, "NUTS with discrete steps, as written", {"sampler": "nuts"}),
    "hmc": (merged_rows, "HMC", {"sampler": "hmc"}),
    "metropolis": (regression, "Metropolis", {"sampler": "metropolis"}),
    "gibbs": (varying_slopes, "Gibbs, conjugate and slice steps", {"sampler": "gibbs"}),
}


def calibrate(kind, simulations, seed=1, **options):
    build, _, own = KINDS[kind]
    build(model := cj.Model())
    return model.calibrate(simulations, seed, **own, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--simulations", type=int, default=500)
    arguments = parser.parse_args()
    kinds, least = arguments.kinds or list(KINDS), 1.0
    print("| Kind | Covers | p | Fits not ok | Errors | CPU seconds |\n|---|---|---|---|---|---|")
    for kind in kinds:
        started = time.process_time()
        found = calibrate(kind, arguments.simulations)
        cells = kind, KINDS[kind][1], f"{found.p_value:.2g}", found.flagged, len(found.errors)
        print("|", " | ".join(map(str, cells)), f"| {time.process_time() - started:.0f} |", flush=True)
        least = min(least, found.p_value)
        if not found.ok:
            print(found, file=sys.stderr)
    return int(least < FALSE_ALARMS / len(kinds))


if __name__ == "__main__":
    sys.exit(main())
