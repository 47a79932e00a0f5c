"""Timing a fit, and holding its draws against a reference."""

import re
import signal
from contextlib import contextmanager

import numpy as np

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
    signal.setitimer(
        signal.ITIMER_VIRTUAL, seconds, 0.1
    )  # repeated, as a finaliser may swallow the exception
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
        # Draws that all lie on one side have no standard error, and may be the furthest off.
        error = np.hypot(*(np.nan_to_num(convergence(one).mcse_mean) for one in below))
        with np.errstate(divide="ignore", invalid="ignore"):
            scores.append(np.abs(below[0].mean((0, 1)) - below[1].mean((0, 1))) / error)
    return float(np.nanmax(scores))
