import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from conjugo import ir
from conjugo.codegen import compile_density
from conjugo.engines import sample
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


def test_draws_do_not_depend_on_the_threads_of_blas():
    x, places = ir.variable("x", (2,)), np.linspace(0, 1, 150)
    kernel = ir.exp(x[0] - np.abs(places[:, None] - places)) + np.eye(150) * ir.exp(x[1])
    target, found = compile_density(-0.5 * (x**2).sum() - ir.cholesky(kernel).sum() / 150, [x]), []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            found.append(sample(target, chains=2, draws=5, warmup=10, seed=1).positions)
    np.testing.assert_array_equal(*found)
