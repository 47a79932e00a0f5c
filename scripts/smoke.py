"""A short test of an installation: each dependency and each kind of native code does one real job.

    python scripts/smoke.py              every check
    python scripts/smoke.py maths nuts   only these

It needs conjugo alone, and skips the check of Dask where that is absent. A sampled mean must lie within five
standard errors of one found by quadrature, so a sound installation fails about once in 100,000 seeds.
"""

import contextlib
import importlib.util
import io
import json
import math
import platform
import re
import subprocess
import sys
import tempfile
import time
import traceback
from importlib.metadata import version
from pathlib import Path

import numpy as np

import conjugo as cj

README = Path(__file__).resolve().parents[1] / "README.md"


def assert_mean(marginal, grid, log_density):
    """Against the mean of a density that is known, up to a factor, on an even grid."""
    from conjugo.results.convergence import convergence

    weights = np.exp(log_density - log_density.max())
    expected = weights @ grid / weights.sum()
    error = convergence(marginal.draws[..., None]).mcse_mean[0]
    assert abs(marginal.mean() - expected) < 5 * error, (marginal.mean(), expected, error)


def exact():
    m = cj.Model()
    m.observe("y", cj.Binomial(13, m.param("p", cj.Beta(2, 5))), 4)
    assert math.isclose(m.fit()["p"].mean(), 6 / 20)


def maths():
    """Compiled loops, with inline polynomials and calls to the C library, against Python's own functions."""
    from conjugo import ir
    from conjugo.codegen import Program

    x = ir.variable("x", (37,))
    points = np.geomspace(1e-3, 50, 37)
    names = ["exp", "expm1", "log", "log1p", "sqrt", "floor", "sin", "cos", "atan", "tanh", "lgamma"]
    pairs = [(getattr(cj, name)(x), getattr(math, name)) for name in names]
    pairs += [(x**x, lambda one: one**one), (cj.sin(1e18 * x), lambda one: math.sin(1e18 * one))]
    _, found = Program([x], x.sum(), [expr for expr, _ in pairs]).instance()(points)
    expected = [function(point) for _, function in pairs for point in points]
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-15)


def grid():
    """Eight schools, where the algebra leaves one number."""
    y, sd = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    m = cj.Model()
    theta = m.param(
        "theta", cj.Normal(m.param("mu", cj.Normal(0, 5)), m.param("tau", cj.HalfNormal(5))), shape=8
    )
    m.observe("y", cj.Normal(theta, sd), y)
    fit = m.fit(seed=1)
    assert fit.diagnostics.ok and "theta[7]" in str(fit)

    taus = np.arange(0.005, 40, 0.01)
    covariances = 25 + (sd**2 + taus[:, None, None] ** 2) * np.eye(8)
    log_likelihood = -(np.linalg.slogdet(covariances)[1] + np.linalg.solve(covariances, y) @ y) / 2
    assert_mean(fit["tau"], taus, log_likelihood - taus**2 / 50)


def nuts():
    counts = [0, 3, 11]
    m = cj.Model()
    m.observe("y", cj.Poisson(cj.exp(m.param("x", cj.Normal(0, 1), shape=3))), counts)
    fit = m.fit(seed=1, sampler="nuts")
    assert fit.diagnostics.ok

    x = np.linspace(-8, 8, 4001)
    for position, count in enumerate(counts):
        assert_mean(fit["x"].at(position), x, count * x - np.exp(x) - x**2 / 2)


def _sales():
    generator = np.random.default_rng(1)
    shop, price = np.arange(400) % 8, generator.normal(size=400)
    sold = generator.normal(size=8)[shop] - 2 * price + 0.1 * generator.normal(size=400)
    return {"shop": [f"Café {number}" for number in shop], "price": price, "sold": sold}


def _run(*arguments):
    done = subprocess.run([sys.executable, "-m", "conjugo", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command():
    """From a spreadsheet's CSV file to a saved fit and a report."""
    rows = [
        f"{shop};{price};{sold}".replace(".", ",")
        for shop, price, sold in zip(*_sales().values(), strict=True)
    ]
    Path("sales.csv").write_text("\n".join(["shop;price;sold", *rows]), encoding="cp1252")
    assert "--family" in _run("fit", "--help")
    outputs = "--out", "sales.nc", "--report", "sales.html", "--json"
    printed = json.loads(_run("fit", "sales.csv", "sold ~ price + (1|shop)", "--seed", "1", *outputs))
    assert abs(printed["parameters"]["price"]["mean"] + 2) < 0.05
    assert "Café 7" in Path("sales.html").read_text(encoding="utf-8")
    assert math.isclose(cj.load("sales.nc")["price"].mean(), printed["parameters"]["price"]["mean"])


def frames():
    """pandas and Parquet in, pandas and ArviZ out."""
    import arviz
    import pandas as pd

    pd.DataFrame(_sales()).to_parquet("sales.parquet")
    fit = cj.regress("sold ~ price + (1|shop)", "sales.parquet").fit(seed=1)
    slope = fit.summary().loc["price", "mean"]
    assert abs(slope + 2) < 0.05
    assert (
        abs(float(arviz.summary(fit.to_arviz(), var_names="price", round_to=5)["mean"].iloc[0]) - slope)
        < 0.01
    )
    new = fit.predict(pd.DataFrame({"shop": ["Café 0"] * 2, "price": [0, 1]}), seed=1)["sold"]
    assert abs(np.diff(new.quantile(0.5))[0] + 2) < 0.1


def readme():
    """The quick start, which must need nothing that an installation lacks."""
    [example, *_] = re.findall(r"^```python\n(.*?)^```", README.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(example, {})
    assert "Diagnostics ok" in printed.getvalue()


def stan():
    program = "data { int y; } parameters { real<lower=0> x; } model { x ~ gamma(2, 1); y ~ poisson(x); }"
    assert math.isclose(cj.from_stan(program, {"y": 5}).fit()["x"].mean(), 7 / 2)


def dask():
    import dask.dataframe as dd
    import pandas as pd

    from conjugo.cluster import local_client

    with local_client(workers=1):
        frame = dd.from_pandas(pd.DataFrame(_sales()), npartitions=3)
        assert abs(cj.regress("sold ~ price + (1|shop)", frame).fit(seed=1)["price"].mean() + 2) < 0.05


CHECKS = {check.__name__: check for check in (exact, maths, grid, nuts, command, frames, readme, stan, dask)}


def main(names):
    if unknown := set(names) - set(CHECKS):
        sys.exit(f"No check is called {', '.join(unknown)}. Choose from {', '.join(CHECKS)}.")
    names = names or [name for name in CHECKS if name != "dask" or importlib.util.find_spec("distributed")]
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", "llvmlite"))
    print(
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}; {versions}",
        flush=True,
    )
    failures = 0
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.chdir(folder):
        for name in names:
            started = time.perf_counter()
            try:
                CHECKS[name]()
            except Exception:
                traceback.print_exc()
                failures += 1
                print(f"{name}: FAILED", flush=True)
            else:
                print(f"{name}: ok in {time.perf_counter() - started:.1f} s", flush=True)
    print(f"{len(names) - failures} passed, {failures} failed")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(sys.argv[1:])
