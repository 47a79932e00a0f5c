"""Warm-up: windows of draws that each refine the metric, then one that tunes only the step size."""

import math
from collections.abc import Iterator

import numpy as np

from conjugo.engines.chain import Chain, Trace
from conjugo.engines.kernels import layout as at
from conjugo.engines.start import approach
from conjugo.numerics.targets import PythonInstance

# Draws per window; the last tunes only the step size.
NORMAL_WINDOWS = (40, 60)
GENERAL_WINDOWS = (10, 15, 25, 50, 100, 100)
BURN_IN = 9  # for independent proposals, which need no tuning
LONGEST_WARMUP = 1500
SETTLED_CHANGE = 3.0  # a window that moves a scale by more than this factor is run again
TRUSTED_AFTER = 15  # earlier in a window, a divergence may come from a step size that is still being found
HMC_PATH = 2.0  # in whitened units: a little over the quarter period that makes normal draws independent


def warm_up(chain: Chain) -> Iterator[None]:
    """Tune the chain. Whenever this yields, a window is open and all that is known is in the chain."""
    if chain.window < 0:
        _begin(chain)
    windows = _windows(chain, chain.normal)
    while chain.window <= len(windows):
        if chain.window >= len(windows) - 1:
            chain.allow_jumps()
        yield from chain.draw_in_turns(len(chain.trace.stats))
        chain.warmup_draws += chain.rows
        chain.window += chain.window >= len(windows) - 1 or _is_settled(chain)
        _open_window(chain, windows)
    chain.count[at.ADAPTING] = 0


def _begin(chain: Chain) -> None:
    with np.errstate(all="ignore"):
        chain.normal = approach(chain) and chain.between is None
    chain.count[at.EVALUATIONS] += chain.density.evaluations
    begin_windows(chain)


def begin_windows(chain: Chain) -> None:
    """Start tuning a chain that has its first position and metric."""
    if isinstance(chain.instance, PythonInstance):
        chain.instance.needs_gradient = chain.settings.method != "metropolis"
    chain.real[at.STEP_SIZE] = 1.0 if chain.independent else _normal_step_size(chain)
    chain.count[at.ADAPTING] = not chain.independent
    chain.real[at.TARGET_ACCEPT] = _target_accept(chain, chain.normal, None)
    chain.window = 0
    _open_window(chain, _windows(chain, chain.normal))


def _windows(chain: Chain, normal: bool) -> list[int]:
    if chain.independent:
        return [BURN_IN]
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


def _target_accept(chain: Chain, normal: bool, trace: Trace | None) -> float:
    """The acceptance rate to aim for, given the latest window."""
    if chain.settings.target_accept is not None:
        return chain.settings.target_accept
    if chain.settings.method == "metropolis":  # 0.44 in one dimension, 0.234 in the limit
        return 0.234 + 0.206 / chain.dimension
    if trace is not None and _often_outside(trace):  # a shorter step only takes longer to reach the edge
        return 0.65
    if chain.settings.refine or (
        trace is not None and at.UNSTABLE in trace.stat("diverging")[TRUSTED_AFTER:]
    ):
        return 0.95
    return 0.8 if normal else 0.88


def _is_settled(chain: Chain) -> bool:
    """Learn from a window. By default it is run again until the metric and the log density have settled."""
    trace = chain.trace
    settled = _update_metric(chain, trace) < SETTLED_CHANGE and not _still_rising(trace, chain.dimension)
    chain.real[at.TARGET_ACCEPT] = _target_accept(chain, chain.normal, trace)
    return settled or chain.settings.warmup is not None or chain.warmup_draws > LONGEST_WARMUP


def _update_metric(chain: Chain, trace: Trace) -> float:
    """Fit the metric to a window, and give the largest factor by which it changed."""
    walking = chain.settings.method == "metropolis"
    # Gradients say nothing of a hard edge, so where edges confine the chain only its draws give the scale.
    confined = _often_outside(trace)
    try:
        with np.errstate(all="ignore"):
            metric, change = chain.metric.updated(
                trace.positions, None if walking or confined else trace.gradients
            )
    except np.linalg.LinAlgError:  # an improper target has sent the draws out of range
        return 1.0
    if not np.abs(metric.packed()).max() < 1e100:
        return 1.0
    chain.use_metric(metric)
    if change > SETTLED_CHANGE:
        chain.real[at.STEP_SIZE] = 0.5 * _normal_step_size(chain)
    return change


def _often_outside(trace: Trace) -> bool:
    """Whether paths often left the support."""
    return bool(20 * np.count_nonzero(trace.stat("diverging") == at.OUTSIDE) > len(trace.stats))


def _default_steps(chain: Chain) -> int:
    if chain.settings.method == "metropolis":  # a random walk needs about 3 per dimension to forget its past
        return min(2 + 2 * chain.dimension, 200)
    steps = math.ceil(HMC_PATH / max(chain.real[at.STEP_SIZE], HMC_PATH / 1024))
    # A path that meets an edge is rejected however short its steps, so the step size must set its length.
    return 3 if chain.warmup_draws and _often_outside(chain.trace) else steps


def _normal_step_size(chain: Chain) -> float:
    """About the best step on a standard normal."""
    return (
        2.38 / math.sqrt(chain.dimension) if chain.settings.method == "metropolis" else chain.dimension**-0.25
    )


def _still_rising(trace: Trace, dimension: int) -> bool:
    """Whether the log density drifted by more than three of its standard deviations under a normal."""
    log_density = trace.stat("lp")
    half = len(log_density) // 2
    return bool(
        abs(log_density[-half:].sum() - log_density[:half].sum()) > half * 3 * (dimension / 2 + 1) ** 0.5
    )


def window_trace(chain: Chain, length: int) -> Trace:
    shape = (length, chain.dimension)
    return Trace(np.empty(shape), np.empty((length, at.STAT_COUNT)), gradients=np.empty(shape))


def _open_window(chain: Chain, windows: list[int]) -> None:
    """The step size is tuned with a gain that starts lower the more crossings are assumed.

    The last of `windows` is run in two parts, the second with the lower gain.
    """
    *learning, last = windows
    if chain.window > len(windows):
        return
    if chain.window < len(learning):
        # Between edges a chain only diffuses, and needs longer to show how wide the target is.
        slow = chain.settings.warmup is None and chain.warmup_draws and _often_outside(chain.trace)
        length, crossings = (8 * learning[chain.window], 4) if slow else (learning[chain.window], 1)
    else:
        length, crossings = (last // 3, 2) if chain.window == len(learning) else (last - last // 3, 6)
    chain.count[at.STEPS] = chain.settings.steps or _default_steps(chain)
    chain.real[at.CROSSINGS] = crossings
    chain.record_in(window_trace(chain, length))
