"""The compiler and the planner at scale: `python -m benchmarks.kernels`. Each size has a fresh process."""

import subprocess
import sys
import time
import timeit
from functools import partial

import numpy as np

import conjugo as cj
from benchmarks.meters import peak_megabytes
from benchmarks.tools import with_conjugo
from benchmarks.workloads.problem import Problem
from conjugo import ir
from conjugo.codegen import Program, compile_density
from conjugo.model import Space


def _fastest(*functions):
    """They take turns, so that a busy spell of the machine slows them alike."""
    return np.min([[min(timeit.repeat(one, number=1, repeat=10)) for one in functions] for _ in range(30)], 0)


def _compiled(m):
    space = Space(m.structure.parameters.values())
    return compile_density(space.log_density(m.structure.log_joint), space.free).instance()


def _logistic_model(rows, columns):
    random, m = np.random.default_rng(1), cj.Model()
    design = random.normal(size=(rows, columns))
    outcomes = random.logistic(size=rows) < design @ random.normal(0, 0.3, columns)
    m.observe("y", cj.Bernoulli(logit=design @ m.param("beta", cj.Normal(0, 2.5), shape=columns)), outcomes)
    return m, design


def logistic(rows, columns=25):
    """Compiling, a gradient against one read of the matrix, and the memory of a whole fit."""
    with_conjugo.run(Problem({}, name="trivial"), 4, 100, 1)  # a logistic model would leave its code behind
    base = peak_megabytes()
    m, design = _logistic_model(rows, columns)
    started = time.perf_counter()
    run = _compiled(m)
    seconds, point = time.perf_counter() - started, np.full(columns, 0.1)
    del run
    m.fit(seed=1, progress=False)
    growth = peak_megabytes() - base
    # The quickest read of the same bytes by one core that NumPy or our own code can do.
    scalar = ir.variable(None)
    total = Program([scalar], ir.maximum(scalar, design.ravel()).sum()).instance()
    gradient, *reads = _fastest(partial(_compiled(m), point), design.ravel().max, partial(total, [0.0]))
    reading = min(reads)
    print(
        f"logistic, {rows:,} x {columns} ({design.nbytes / 2**20:.1f} MB): compiled in {1e3 * seconds:.0f} "
        f"ms; gradient {1e6 * gradient:,.0f} us, {gradient / reading:.2f} times one read; "
        f"a fit adds {growth:.0f} MB to a base of {base:.0f}, the caller's data included"
    )


def varying_intercepts(rows):
    random = np.random.default_rng(1)
    labels, x = random.integers(rows // 100, size=rows), random.normal(size=rows)
    y = random.normal(size=rows // 100)[labels] + x + random.normal(size=rows)
    started, m = time.perf_counter(), cj.Model()
    group, slope = m.group("g", labels), m.param("beta", cj.Normal(0, 10))
    prior = cj.Normal(m.param("mu", cj.Normal(0, 10)), m.param("tau", cj.HalfNormal(1)))
    mean = m.param("alpha", prior, dims="g")[group] + slope * m.data("x", x)
    m.observe("y", cj.Normal(mean, m.param("sigma", cj.HalfNormal(1))), y)
    fit = m.fit(seed=1, progress=False)
    print(
        f"varying intercepts, {rows:,} rows in {rows // 100:,} groups: beta {fit['beta'].mean():.4f} in "
        f"{time.perf_counter() - started:.2f} s, peak {peak_megabytes():,.0f} MB"
    )


CASES = {"logistic": [1_000, 100_000, 1_000_000], "varying_intercepts": [1_000_000, 10_000_000]}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        globals()[sys.argv[1]](int(sys.argv[2]))
    else:
        for case, rows in ((case, rows) for case, sizes in CASES.items() for rows in sizes):
            subprocess.run([sys.executable, "-m", "benchmarks.kernels", case, str(rows)], check=True)
