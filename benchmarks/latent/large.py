"""Simulated models at full size and at a tenth: `python -m benchmarks.latent.large NAME SHARE` runs one."""

import sys
import time

import numpy as np
from scipy import sparse, spatial

import conjugo as cj
from benchmarks.meters import peak_megabytes


def _crossed(random, share):
    rows, levels = int(1e6 * share), (int(1e5 * share), int(1e4 * share))
    table = {name: random.integers(count, size=rows) for name, count in zip("ab", levels, strict=True)}
    table["x"] = random.normal(size=rows)
    return table, 0.3 * table["x"] + random.normal(0, 0.7, levels[0])[table["a"]] + random.normal(
        0, 0.5, levels[1]
    )[table["b"]]


def crossed(random, share):
    table, mean = _crossed(random, share)
    return cj.regress("y ~ x + (1|a) + (1|b)", table | {"y": random.normal(mean)})


def crossed_binary(random, share):
    table, mean = _crossed(random, share)
    return cj.regress("y ~ x + (1|a) + (1|b)", table | {"y": random.logistic(mean) > 0}, family="bernoulli")


def walk(random, share):
    m, steps = cj.Model(), int(1e5 * share)
    level = m.param("level", cj.RandomWalk(m.param("sd", cj.HalfNormal(1))), shape=steps)
    m.observe(
        "y",
        cj.Normal(level, m.param("sigma", cj.HalfNormal(2))),
        random.normal(np.cumsum(random.normal(0, 0.1, steps))),
    )
    return m


def disease_map(random, share):
    m, areas = cj.Model(), int(1e4 * share)
    places = random.random((areas, 2))
    corners = spatial.Delaunay(places).simplices
    sides = sparse.csr_array((np.ones(corners.size), (corners.ravel(), np.roll(corners, 1, 1).ravel())))
    prior = cj.BYM2((sides + sides.T) > 0, m.param("mix", cj.Beta(1, 1)), m.param("sd", cj.HalfNormal(1)))
    expected, risk = (
        random.uniform(2, 30, areas),
        0.4 * np.sin(9 * places).sum(1) + random.normal(0, 0.15, areas),
    )
    rate = expected * cj.exp(m.param("a", cj.Normal(0, 2)) + m.param("area", prior, shape=areas))
    m.observe("y", cj.Poisson(rate), random.poisson(expected * np.exp(risk)))
    return m


LARGE = {one.__name__: one for one in (crossed, crossed_binary, walk, disease_map)}

if __name__ == "__main__":
    started, used = time.perf_counter(), time.process_time()
    verdict = LARGE[sys.argv[1]](np.random.default_rng(1), float(sys.argv[2])).fit(seed=1).diagnostics
    times = time.perf_counter() - started, time.process_time() - used
    print(
        *(f"{one:.0f}" for one in (*times, peak_megabytes(), verdict.min_ess)), "yes" if verdict.ok else "no"
    )
