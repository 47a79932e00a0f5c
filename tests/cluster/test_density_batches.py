"""Chains that share each evaluation, with no cluster."""

import _thread
import time

import numpy as np
import pytest

from conjugo import engines
from conjugo.engines.batched import BatchedTarget
from conjugo.numerics.normal import NormalFit
from conjugo.numerics.targets import PythonTarget

SCALES = np.array([1e-3, 50.0])


def normal(points):
    return -((points / SCALES) ** 2).sum(-1) / 2, -points / SCALES**2


def test_the_draws_are_those_of_chains_that_run_alone():
    sizes, settings = [], {"chains": 3, "draws": 30, "seed": 1}
    together = BatchedTarget(lambda points: sizes.append(len(points)) or normal(points), 2).sample(**settings)
    alone = engines.sample(
        PythonTarget(lambda x: normal(x)[0], lambda x: normal(x)[1], dimension=2), **settings
    )
    np.testing.assert_array_equal(together.extend(10).positions, alone.extend(10).positions)
    assert np.median(sizes) == 3


def test_a_close_normal_fit_makes_warm_up_short():
    fit, starts = NormalFit.diagonal(np.zeros(2), SCALES), np.outer([1, -1], SCALES)
    run = BatchedTarget(normal, 2).sample(fit, True, chains=2, draws=10, seed=1, starts=starts)
    assert run.warmup == 100
    assert run.gradient_evaluations < 2 * 110 * 4
    run = BatchedTarget(normal, 2).sample(
        fit, True, chains=2, draws=100, seed=1, starts=starts, independent=True
    )
    assert run.independent == 2 and run.stats["acceptance_rate"] == pytest.approx(1)


def test_an_error_stops_every_chain():
    calls = []

    def failing(points):
        calls.append(points)
        if len(calls) >= 50:
            raise LookupError("gone")
        return normal(points)

    with pytest.raises(LookupError, match="gone"):
        BatchedTarget(failing, 2).sample(chains=4, seed=1)
    assert len(calls) == 50


def test_ctrl_c_keeps_the_draws_and_reaches_a_call_that_waits():
    calls = []

    def stuck(points):
        calls.append(points)
        if len(calls) == 1000:
            _thread.interrupt_main()
            while not target.stopped():
                time.sleep(0.01)
        return normal(points)

    target = BatchedTarget(stuck, 2)
    run = target.sample(chains=2, draws=100_000, seed=1)
    assert not run.complete
    assert 0 < run.positions.shape[1] < 1000
