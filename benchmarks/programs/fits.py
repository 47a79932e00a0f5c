"""Default fits, against reference draws and beside stanli's. Reading and compiling are counted."""

import re
import signal
import time
import warnings
from contextlib import contextmanager

import numpy as np

import conjugo as cj
from benchmarks.programs.densities import stanli_model
from conjugo.results.convergence import convergence

WRONG = 5  # standard errors; a right fit of 100 elements goes beyond it once in 5,000 times


class OutOfTime(BaseException):
    pass


@contextmanager
def within(seconds):
    """Stop after this much processor time."""

    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def columns(draws_of, elements):
    """Shaped (chain, draw, element), for names such as beta[2]."""
    whole = {name: draws_of(name) for name in {element.split("[")[0] for element in elements}}
    keys = [(element.split("[")[0], re.findall(r"\d+", element.partition("[")[2])) for element in elements]
    return np.stack([whole[name][(..., *(int(at) - 1 for at in key))] for name, key in keys], -1).astype(
        float
    )


def cost(seconds, draws):
    """Seconds for 1,000 effective draws of the worst element."""
    return 1000 * seconds / np.nanmin(convergence(draws).ess_bulk)


def largest_score(draws, reference):
    """In standard errors, over the chances of lying below the reference's 10%, 50% and 90% points."""
    scores = []
    for points in np.quantile(reference, [0.1, 0.5, 0.9], axis=(0, 1)):
        below = [(one < points).astype(float) for one in (draws, reference)]
        error = np.hypot(*(convergence(one).mcse_mean for one in below))
        scores.append(np.abs(below[0].mean((0, 1)) - below[1].mean((0, 1))) / error)
    return float(np.nanmax(scores))


def fit_ours(case, data, elements):
    started = time.process_time()
    fit = cj.from_stan(case.program, data).fit(seed=1, progress=False)
    ok = fit.diagnostics.ok
    elements = elements or [name for name in fit if not fit[name].shape and name in fit.plan.model.parameters]
    draws = columns(lambda name: fit[name].draws, elements)
    seconds = time.process_time() - started
    return fit, ok, elements, draws, seconds, cost(seconds, draws)


def cost_of_stanli(case, data, elements):
    started = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        fit = stanli_model(case.program.read_text(), data).sample(seed=1, refresh=0, parallel_chains=1)
    return cost(time.process_time() - started, columns(fit.draws, elements))
