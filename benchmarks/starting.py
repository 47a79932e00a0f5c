"""Whole processes, from the start of Python to its exit: `python -m benchmarks.starting`.

Each program runs once on an empty kernel cache, and then three more times, of which the quickest counts.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCHOOLS = "y, se = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]\n"
ROWS = """
import numpy as np
import conjugo as cj
random = np.random.default_rng(1)
x, group = random.normal(size=(800, 5)), random.integers(40, size=800)
"""
PROGRAMS = {
    "Python with NumPy and llvmlite alone": "import numpy.ma, numpy.random, llvmlite.binding",
    "Eight schools in stanli": SCHOOLS
    + """
import stanli
code = '''
    data { vector[8] y; vector[8] se; }
    parameters { real mu; real<lower=0> tau; vector[8] z; }
    transformed parameters { vector[8] theta = mu + tau * z; }
    model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); z ~ std_normal(); y ~ normal(theta, se); }'''
model = stanli.Model(stan_code=code, data={"y": y, "se": se})
print(model.sample(seed=1, refresh=0, parallel_chains=2).summary())
""",
    "Eight schools": SCHOOLS
    + """
import conjugo as cj
m = cj.Model()
mu, tau = m.param("mu", cj.Normal(0, 5)), m.param("tau", cj.HalfCauchy(5))
m.observe("y", cj.Normal(m.param("theta", cj.Normal(mu, tau), shape=8), se), y)
print(m.fit(seed=1))
""",
    "`conjugo fit` on the radon homes": """
import sys
from conjugo.cli import main
sys.argv[1:] = "fit", "radon.csv", "log_radon ~ floor + (1|county)", "--seed", "1"
main()
""",
    "Logistic regression by NUTS": ROWS
    + """
m = cj.Model()
m.observe("y", cj.Bernoulli(logit=x @ m.param("b", cj.Normal(0, 2.5), shape=5)), random.logistic(x[:, 0]) > 0)
print(m.fit(seed=1))
""",
    "Poisson mixed model": ROWS
    + """
y = random.poisson(np.exp(0.3 * x[:, 0] + 0.5 * random.normal(size=40)[group]))
print(cj.regress("y ~ x + (1|g)", {"y": y, "x": x[:, 0], "g": group}, family="poisson").fit(seed=1))
""",
}


def seconds(program, folder, cache):
    """Wall time, and the processor time of the process and its children."""
    environment = os.environ | {"CONJUGO_CACHE_DIR": cache}
    wall, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(
        [sys.executable, "-c", program], cwd=folder, env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - wall, sum(os.times()[2:4]) - used


def main():
    print("| Program | First run | Its processor time | Later runs |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).parents[1] / "scripts" / "radon_csv.py"
        subprocess.run([sys.executable, script, Path(folder, "radon.csv")], check=True)
        for name, program in PROGRAMS.items():
            if "stanli" in name and not importlib.util.find_spec("stanli"):
                continue
            with tempfile.TemporaryDirectory() as cache:
                (first, used), *later = (seconds(program, folder, cache) for _ in range(4))
            print(f"| {name} | {first:.1f} | {used:.1f} | {min(later)[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
