"""Warm-up: windows of draws that each refine the metric, then one that tunes only the step size."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from conjugo.engines.chain import Chain, Trace
from conjugo.engines.kernels import layout as at
from conjugo.engines.start import approach
from conjugo.engines.targets import PythonInstance

# Draws per window; the last tunes only the step size.
NORMAL_WINDOWS = (40, 60)
GENERAL_WINDOWS = (10, 15, 25, 50, 100, 100)
LONGEST_WARMUP = 1500
SETTLED_CHANGE = 3.0  # a window that moves a scale by more than this factor is run again
HMC_PATH = 2.0  # in whitened units: a little over the quarter period that makes normal draws independent


def warm_up(chain: Chain) -> Iterator[None]:
    """Tune the chain, yielding between windows so that other chains can have the thread."""
    settings = chain.settings
    with np.errstate(all="ignore"):
        normal = approach(chain) and chain.between is None
    if isinstance(chain.instance, PythonInstance):
        chain.instance.needs_gradient = settings.method != "metropolis"
    walking = settings.method == "metropolis"
    chain.real[at.STEP_SIZE] = 2.38 / math.sqrt(chain.dimension) if walking else chain.dimension**-0.25
    chain.real[at.TARGET_ACCEPT] = _target_accept(chain, normal, diverged=False)
    chain.count[at.ADAPTING] = 1
    *windows, last = _windows(chain, normal)
    diverged = yield from _adapt_metric(chain, windows)
    chain.real[at.TARGET_ACCEPT] = _target_accept(chain, normal, diverged)
    _run_window(chain, last // 3, crossings=2)
    _run_window(chain, last - last // 3, crossings=6)
    chain.count[at.ADAPTING] = 0


def _windows(chain: Chain, normal: bool) -> list[int]:
    total = chain.settings.warmup
    if total is None:
        # HMC and Metropolis learn less from a draw than NUTS does.
        multiple = 1 if chain.settings.method == "nuts" else 3
        return [multiple * length for length in (NORMAL_WINDOWS if normal else GENERAL_WINDOWS)]
    last = max(total // 4, min(total, 30))
    windows, left, length = [], total - last, 10
    while left >= 10:
        windows.append(length if left >= 3 * length else left)
        left, length = left - windows[-1], 2 * length
    return [*windows, last + left]


def _target_accept(chain: Chain, normal: bool, diverged: bool) -> float:
    if chain.settings.target_accept is not None:
        return chain.settings.target_accept
    if chain.settings.method == "metropolis":  # 0.44 in one dimension, 0.234 in the limit
        return 0.234 + 0.206 / chain.dimension
    return 0.95 if diverged else 0.8 if normal else 0.88


def _adapt_metric(chain: Chain, windows: list[int]) -> Generator[None, None, bool]:
    """Run the windows, repeating any in which the chain had not settled. True if the last one diverged."""
    diverged = False
    for length in windows:
        while True:
            trace = _run_window(chain, length, crossings=1)
            gradients = None if chain.settings.method == "metropolis" else trace.gradients
            with np.errstate(all="ignore"):
                metric, change = chain.metric.updated(trace.positions, gradients)
            chain.use_metric(metric)
            if change > SETTLED_CHANGE and gradients is not None:
                chain.real[at.STEP_SIZE] = 0.5 * chain.dimension**-0.25
            diverged = bool(trace.stat("diverging")[length // 4 :].any())
            settled = change < SETTLED_CHANGE and not _still_rising(trace, chain.dimension)
            yield
            if settled or chain.settings.warmup is not None or chain.warmup_draws > LONGEST_WARMUP:
                break
    return diverged


def _still_rising(trace: Trace, dimension: int) -> bool:
    """Whether the log density drifted by more than three of its standard deviations under a normal."""
    log_density = trace.stat("lp")
    half = len(log_density) // 2
    return bool(
        abs(log_density[-half:].sum() - log_density[:half].sum()) > half * 3 * (dimension / 2 + 1) ** 0.5
    )


def _run_window(chain: Chain, length: int, crossings: int) -> Trace:
    """Draw while tuning the step size, with a gain that starts lower the more `crossings` are assumed."""
    settings, shape = chain.settings, (length, chain.dimension)
    if settings.steps is not None:
        chain.count[at.STEPS] = settings.steps
    elif settings.method == "hmc":
        chain.count[at.STEPS] = math.ceil(HMC_PATH / max(chain.real[at.STEP_SIZE], HMC_PATH / 1024))
    else:  # a random walk needs about 3 steps per dimension for each effective draw
        chain.count[at.STEPS] = min(2 + 2 * chain.dimension, 200)
    trace = Trace(np.empty(shape), np.empty((length, at.STAT_COUNT)), gradients=np.empty(shape))
    chain.real[at.CROSSINGS] = crossings
    chain.record_in(trace)
    chain.draw_until(length)
    chain.warmup_draws += length
    return trace
