"""Seeds, continuing, stopping, starts and Python targets."""

import ctypes
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from conjugo.engines import PythonTarget, StartError, sample
from conjugo.engines.threads import run_in_turns
from conjugo.errors import ConjugoError
from conjugo.numerics.kernels import random

METHODS = ["nuts", "hmc", "metropolis"]


@pytest.fixture
def target(densities):
    return densities.student(4, 5)


def standard_normal(watch=lambda: None):
    def log_density(x):
        watch()
        return -0.5 * x @ x

    return PythonTarget(log_density, np.negative, dimension=2)


def assert_same(first, second):
    assert_array_equal(first.positions, second.positions)
    for name, values in first.stats.items():
        assert_array_equal(values, second.stats[name])


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_fixes_the_draws_at_any_thread_count(target, method):
    seed = np.random.SeedSequence(5)
    first = sample(target, method=method, seed=5, threads=1)
    for count in (2, 7):
        assert_same(first, sample(target, method=method, seed=seed, threads=count))
    assert len(np.unique(first.positions[:, -1, 0])) == 4
    assert not np.array_equal(first.positions, sample(target, method=method, seed=6).positions)


def test_callers_on_other_threads(target):
    with ThreadPoolExecutor(3) as pool:
        for run in pool.map(lambda _: sample(target, seed=1), range(3)):
            assert_same(run, sample(target, seed=1))


@pytest.mark.parametrize("method", METHODS)
def test_extending_equals_one_longer_run(target, method):
    short, whole = (sample(target, method=method, draws=draws, seed=2) for draws in (70, 300))
    longer = short.extend(100).extend(130)
    assert_same(longer, whole)
    assert longer.gradient_evaluations == whole.gradient_evaluations
    assert_array_equal(short.extend(5).positions, whole.positions[:, :75])


def test_stats_describe_the_draws(target):
    run = sample(target, seed=3, max_depth=3)
    assert run.stats["lp"] == pytest.approx(-3 * np.log1p(run.positions**2 / 5).sum(axis=-1))
    assert (run.stats["energy"] > -run.stats["lp"]).all()
    assert run.stats["tree_depth"].max() == 3 and run.stats["n_steps"].max() == 7
    assert (np.ptp(run.stats["step_size"], axis=1) == 0).all()


@pytest.mark.parametrize("warmup", [0, 1, 35, 47, 500])
def test_a_given_warm_up_is_kept_to(target, warmup):
    assert sample(target, warmup=warmup, draws=5, seed=1).warmup == warmup


class CtrlC:
    """Signals the main thread at the given evaluation, and holds later ones until the signal has arrived."""

    def __init__(self, evaluation):
        self.left = evaluation

    def __call__(self):
        self.left -= 1
        if self.left == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if -50 < self.left <= 0:
            threading.Event().wait(0.05)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_keeps_the_draws_and_the_run_can_go_on():
    whole = sample(standard_normal(), chains=2, draws=400, seed=4)
    press = CtrlC(whole.gradient_evaluations // 2)
    cut = sample(standard_normal(press), chains=2, draws=400, seed=4)
    length = cut.positions.shape[1]
    assert not cut.complete and 0 < length < 400 and press.left > -20
    assert_array_equal(cut.positions, whole.positions[:, :length])
    press.left = -50
    assert_same(cut.extend(400 - length), whole)

    with pytest.raises(KeyboardInterrupt):
        sample(standard_normal(CtrlC(100)), seed=4)


def test_ctrl_c_while_a_thread_starts_still_waits_for_it(monkeypatch):
    stop, begun, ended, start = np.zeros(1, np.int64), threading.Event(), [], threading.Thread.start

    def job():
        begun.set()
        while not stop[0]:
            threading.Event().wait(0.05)
        ended.append(True)
        yield

    def interrupted(thread):
        start(thread)
        begun.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_in_turns([job()], 1, stop, False, lambda: ("", 0, 1))
    assert ended


@pytest.mark.parametrize("method", METHODS)
def test_python_density_without_a_gradient(assert_mean, method):
    narrow = PythonTarget(lambda x: -0.5 * ((x[0] - 1000) / 1e-3) ** 2, dimension=1)
    white = (sample(narrow, method=method, draws=400, seed=5).positions - 1000) / 1e-3
    assert_mean(white, 0, 0.08)
    assert_mean(white**2, 1, 0.12)


@pytest.mark.parametrize("calls", [0, 20, 2000])
def test_an_exception_in_a_python_density_propagates(calls):
    remaining = iter(range(calls))
    with pytest.raises(ZeroDivisionError):
        sample(standard_normal(lambda: 1 / (next(remaining, -1) + 1)), seed=1)


def test_python_results_of_the_wrong_size_are_refused():
    with pytest.raises(ConjugoError, match="one real number"):
        sample(PythonTarget(lambda x: x, dimension=2))
    with pytest.raises(ConjugoError, match="2 numbers"):
        sample(PythonTarget(lambda x: 0.0, lambda x: 1.0, dimension=2))


def test_a_start_is_sought_on_several_scales():
    far = PythonTarget(lambda x: -0.5 * (x[0] - 5e3) ** 2 if x[0] > 4e3 else -np.inf, dimension=1)
    assert np.abs(sample(far, draws=20, seed=1).positions - 5e3).max() < 7


def test_no_finite_start():
    with pytest.raises(StartError) as caught:
        sample(PythonTarget(lambda x: np.nan, dimension=2), chains=1, starts=[[1, 2]])
    assert_array_equal(caught.value.point, [1, 2])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [2, 40])
def test_an_improper_target_ends_with_draws_that_ran_away(densities, method, size):
    run = sample(densities.flat(size), method=method, draws=20, max_depth=5, seed=1)
    assert not np.abs(run.positions).max() < 1e6


@pytest.mark.parametrize(
    "options",
    [
        {"method": "nut"},
        {"draws": 0},
        {"chains": 1.5},
        {"warmup": -1},
        {"seed": -1},
        {"target_accept": 1},
        {"max_depth": 99},
        {"steps": 3},
        {"threads": 0},
        {"starts": [1, 2]},
    ],
)
def test_bad_settings_are_named(target, options):
    with pytest.raises(ConjugoError, match=next(iter(options))):
        sample(target, **options)


def test_a_step_between_transitions(densities, assert_mean):
    """The mean of a unit normal is 0 or 1.5 with odds 3 to 7, and is redrawn given the position."""
    pointer = numba.types.CPointer

    @numba.cfunc(numba.float64(pointer(numba.float64), pointer(numba.uint64), pointer(numba.float64)))
    def redraw(x, state, data):
        odds = 7 / 3 * np.exp(1.5 * x[0] - 1.5**2 / 2)
        data[1] = 1.5 if random.uniform(state) < odds / (1 + odds) else 0.0
        return 0.0

    def between(instance):
        return SimpleNamespace(
            address=redraw.address, context=instance.context, state=instance.constants[1:2]
        )

    target = densities.normal([0.0], [1.0], np.eye(1))
    run = sample(target, between=between, draws=5000, seed=6)
    assert_mean(run.held, 1.05, 0.02)
    assert_mean((run.positions - run.held) ** 2, 1, 0.03)
    assert run.stats["lp"] == pytest.approx(-0.5 * (run.positions - run.held)[..., 0] ** 2)
    assert_array_equal(sample(target, between=between, draws=10, seed=6).extend(4990).held, run.held)


def test_the_generator_matches_a_plain_xoshiro():
    @numba.cfunc(numba.uint64(numba.types.CPointer(numba.uint64)))
    def bits(state):
        return random.next_bits(state)

    def rotate(value, by):
        return (value << by | value >> 64 - by) % 2**64

    state, plain = (ctypes.c_uint64 * 4)(1, 2, 3, 4), [1, 2, 3, 4]
    for _ in range(100):
        assert bits.ctypes(state) == (rotate((plain[0] + plain[3]) % 2**64, 23) + plain[0]) % 2**64
        carried = (plain[1] << 17) % 2**64
        for changed, source in ((2, 0), (3, 1), (1, 2), (0, 3)):
            plain[changed] ^= plain[source]
        plain[2:] = plain[2] ^ carried, rotate(plain[3], 45)


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (False, False), (None, False)])
def test_progress_goes_to_standard_error(monkeypatch, capsys, progress, shown):
    monkeypatch.setattr("conjugo.progress.QUIET_SECONDS", 0.0)
    pauses = iter([0.0] * 5 + [0.35])
    sample(
        standard_normal(lambda: threading.Event().wait(next(pauses, 0))), chains=1, draws=5, progress=progress
    )
    output = capsys.readouterr()
    assert ("%" in output.err) == shown and not output.out
