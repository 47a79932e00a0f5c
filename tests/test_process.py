"""Fits, plots and reports leave the process's settings as they found them."""

import os
import random
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
from threadpoolctl import threadpool_info

import conjugo as cj


def settings():
    return {
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "warnings": list(warnings.filters),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "random": random.getstate(),
        "matplotlib": dict(matplotlib.rcParams),
        "environment": dict(os.environ),
        "python": (os.getcwd(), list(sys.path), sys.getrecursionlimit(), sys.stdout, sys.stderr),
        "blas": {library["filepath"]: library["num_threads"] for library in threadpool_info()},
    }


def test_work_that_overlaps_in_threads(tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n" + "".join(f"{i},{i * 7 % 5}\n" for i in range(20)))

    def work(seed, start):
        model = cj.regress("y ~ x", tmp_path / "d.csv", family="poisson", priors={"x": "Normal(0, 1)"})
        start.wait(60)
        fit = model.fit(seed=seed, sampler="nuts", draws=200, chains=2)
        fit.save(tmp_path / f"{seed}.nc")
        fit.report(tmp_path / f"{seed}.html")

    work(0, threading.Barrier(1))  # libraries change some settings when they are imported
    before, start = settings(), threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [1, 2], [start, start]))
    assert settings() == before
