import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from conjugo import ir
from conjugo.codegen import compile_density
from conjugo.engines import sample
from conjugo.engines.threads import run_in_turns
from conjugo.native import one_blas_thread


def thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_the_last_of_overlapping_users_lifts_the_limit():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert thread_counts() == {1}
        assert thread_counts() == {2}


@pytest.mark.parametrize("here_first", [True, False])
def test_users_in_two_threads_leave_in_either_order(here_first):
    """This thread controls OpenBLAS, through its own limit, when the other one enters and leaves."""
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        here, there = one_blas_thread(), one_blas_thread()
        other.submit(there.__enter__).result()
        assert other.submit(thread_counts).result() == {1}
        here.__enter__()
        if here_first:
            here.__exit__(None, None, None)
        assert other.submit(thread_counts).result() == {1}
        other.submit(there.__exit__, None, None, None).result()
        if not here_first:
            assert thread_counts() == {1}
            here.__exit__(None, None, None)
        assert thread_counts() == {2}
        with threadpool_limits(1, "blas"):
            assert thread_counts() == {1}


def test_a_library_that_is_loaded_inside_a_block_is_limited_too():
    script = """
from threadpoolctl import threadpool_info
from conjugo.native import one_blas_thread
from conjugo.native.routines import routine_address
def counts():
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}
before = counts()
with one_blas_thread():
    routine_address("cholesky", 10**6)
    assert counts() == {1}, counts()
assert before <= counts() and len(counts()) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "2"})


class PerThreadLibrary(threading.local):
    user_api, threading_layer, num_threads = "blas", "openmp", 8

    def __init__(self, name):
        self.internal_api = name

    def set_num_threads(self, count):
        before, self.num_threads = self.num_threads, count
        return before if self.internal_api == "mkl" else None


@pytest.mark.parametrize("name", ["mkl", "openblas"])
@pytest.mark.parametrize(("limit", "expected"), [(one_blas_thread, 1), (nullcontext, 8)])
def test_a_limit_for_each_thread_reaches_the_chains(monkeypatch, name, limit, expected):
    library, seen = PerThreadLibrary(name), []
    monkeypatch.setattr(
        "threadpoolctl.get_cached_controller", lambda: SimpleNamespace(lib_controllers=[library])
    )

    def job():
        seen.append(library.num_threads)
        yield

    with limit():
        run_in_turns([job(), job()], 2, np.zeros(1), False, lambda: ("", 0, 1))
    assert (seen, library.num_threads) == ([expected] * 2, 8)


def test_draws_do_not_depend_on_the_threads_of_blas():
    x, places = ir.variable("x", (2,)), np.linspace(0, 1, 150)
    kernel = ir.exp(x[0] - np.abs(places[:, None] - places)) + np.eye(150) * ir.exp(x[1])
    target, found = compile_density(-0.5 * (x**2).sum() - ir.cholesky(kernel).sum() / 150, [x]), []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            found.append(sample(target, chains=2, draws=5, warmup=10, seed=1).positions)
    np.testing.assert_array_equal(*found)
