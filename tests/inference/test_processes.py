"""Many fits in one process, and fits from threads and processes at once."""

import gc
import multiprocessing
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import conjugo as cj

MODELS = """
import numpy as np
import conjugo as cj

def model(number):
    generator, rows, m = np.random.default_rng(number), 30 + number, cj.Model()
    x, group = generator.normal(size=rows), np.arange(rows) % 3
    a, tau = m.param("a", cj.Normal(0, 1 + number / 100)), m.param("tau", cj.HalfNormal(1))
    if number % 3 == 0:
        m.observe("y", cj.StudentT(4, a * x, tau), generator.normal(size=rows))
    elif number % 3 == 1:
        b = m.param("b", cj.Normal(0, 1))
        m.observe("y", cj.Poisson(log_rate=a + b * x + tau * x * x), generator.poisson(2, rows))
    else:
        effect = m.param("effect", cj.Normal(a, tau), shape=3)
        m.observe("y", cj.Normal(effect[group], 1), generator.normal(size=rows))
    return m

def answer(number):
    fit = model(number).fit(seed=number, draws=50, chains=2)
    return fit["a"].draws.tolist(), fit.diagnostics.min_ess
"""
exec(MODELS, models := {})


def run(script, folder, **environment):
    (path := folder / "script.py").write_text(script)
    done = subprocess.run(
        [sys.executable, path], capture_output=True, text=True, env=os.environ | environment, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's size from /proc")
def test_fits_of_different_models_do_not_grow_memory(tmp_path):
    """Set CONJUGO_FITS=1000 for the full count. The first 100 fill the cache of compiled programs."""
    count = int(os.environ.get("CONJUGO_FITS", "250"))
    script = f"""
import gc, os
gc.disable()
sizes = []
for numbers in (range(100), range(100, {count})):
    for number in numbers:
        answer(number)
    sizes.append(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE"))
print(sizes[1] - sizes[0])
"""
    assert int(run(MODELS + script, tmp_path)) < 5e6


@pytest.mark.parametrize("number", range(3))
def test_a_dropped_fit_frees_its_draws_at_once(number):
    gc.disable()
    try:
        fit = models["model"](number).fit(seed=1)
        str(fit)
        draws = [weakref.ref(fit[name].draws) for name in fit]
        del fit
        assert not any(reference() is not None for reference in draws)
    finally:
        gc.enable()


def test_threads_get_the_draws_of_one_thread():
    shared = models["model"](2)
    jobs = [lambda number=number: models["answer"](number) for number in range(9)]
    jobs += [lambda: shared.fit(seed=1, draws=50)["effect"].draws.tolist()] * 3
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            together = list(pool.map(lambda job: job(), jobs[::-1]))[::-1]
    finally:
        sys.setswitchinterval(interval)
    assert together == [job() for job in jobs]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_threads_and_processes_share_a_cold_cache(tmp_path):
    """The fork comes while a thread compiles. Grid fits need the fewest kernels, which keeps this short."""
    script = """
if __name__ == "__main__":
    import multiprocessing, time
    from concurrent.futures import ThreadPoolExecutor
    from conjugo.native import load_library

    model(0)
    with multiprocessing.get_context("spawn").Pool(2) as spawned, ThreadPoolExecutor(2) as threads:
        first = spawned.map_async(answer, [0, 3], 1)
        loads = [threads.submit(load_library, "conjugo.results.kernels.mixing") for _ in range(2)]
        time.sleep(0.3)
        with multiprocessing.get_context("fork").Pool(2) as forked:
            second = forked.map_async(answer, [0, 3], 1)
            assert loads[0].result() is loads[1].result()
            assert list(threads.map(answer, [0, 3])) == first.get(600) == second.get(600)
            assert forked.map(answer, [0, 3]) == first.get()
    print(repr(first.get()))
"""
    printed = run(MODELS + script, tmp_path, CONJUGO_CACHE_DIR=str(tmp_path / "cache"))
    assert printed.strip() == repr([models["answer"](number) for number in (0, 3)])
    assert all(file.suffix == ".bin" for file in (tmp_path / "cache").iterdir())


def test_an_exact_fit_loads_no_compiler_or_sampler(tmp_path):
    script = """
import sys
import conjugo as cj
m = cj.Model()
m.observe("y", cj.Binomial(10, m.param("p", cj.Beta(1, 1))), 7)
m.observe("z", cj.Normal(m.param("mu", cj.Normal(0, 1)), 1), [0.3, 1.2])
fit = m.fit(seed=1)
str(fit), fit["p"].draws, fit["mu"].draws
print(sorted({"llvmlite", "conjugo.engines", "conjugo.codegen"} & set(sys.modules)))
"""
    assert run(script, tmp_path) == "[]\n"


def test_calibration_gives_the_same_ranks_in_other_processes():
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("rate", cj.Gamma(2, rate=1)) * m.data("x", [1, 2])), [0, 0])
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        spread = m.calibrate(20, seed=1, mapper=pool.map)
    assert np.array_equal(spread.ranks["rate"], m.calibrate(20, seed=1).ranks["rate"])
