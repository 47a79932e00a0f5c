"""Models that nothing was tuned to, from `field` in the reference folder.

Their Stan programs are read from the clone of posteriordb that POSTERIORDB names.
"""

import json
import os
import re
import runpy
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.workloads.problem import REFERENCE, Problem

FOLDER = REFERENCE / "field"
_VOLATILITY = """
    data { int T; vector[T] y; }
    parameters { real mu; real<lower=-1, upper=1> phi; real<lower=0> sigma; vector[T] z; }
    model {
        vector[T] h = sigma * z;
        h[1] /= sqrt(1 - phi * phi);
        for (t in 2:T) h[t] += phi * h[t - 1];
        sigma ~ cauchy(0, 5); mu ~ cauchy(0, 10); z ~ std_normal(); y ~ normal(0, exp((mu + h) / 2));
    }"""


@cache
def _models():
    return runpy.run_path(str(FOLDER / "models.py")) if FOLDER.is_dir() else {}


def names():
    """A second spelling of a model is called name__spelling."""
    return [name for name in _models() if (FOLDER / "data" / f"{name.split('__')[0]}.json").exists()]


def _program(name):
    if name == "stochvol":
        return _VOLATILITY
    listed = re.search(rf"^\| {name} \| (\w+) \|", (FOLDER / "README.md").read_text(), re.MULTILINE)
    if listed is None or "POSTERIORDB" not in os.environ:
        return None
    return Path(os.environ["POSTERIORDB"], f"posterior_database/models/stan/{listed[1]}.stan").read_text()


def load(name):
    fields = json.loads((FOLDER / "data" / f"{name.split('__')[0]}.json").read_text())
    data = {key: np.asarray(one) if isinstance(one, list) else one for key, one in fields.items()}
    return Problem(data, lambda: _models()[name](data), _program(name), real=name != "stochvol")
