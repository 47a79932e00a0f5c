import numpy as np
import pytest
from scipy.signal import lfilter

import conjugo as cj
from conjugo import ir, native
from conjugo.codegen import Program, compile_density
from conjugo.native import routines
from support.recurrences import CASES, Problem


@pytest.mark.parametrize(("length", "width"), [(1, 4), (2, 2), (11, 8), (230, 4)])
@pytest.mark.parametrize("case", CASES)
def test_compiled_scans_match_a_python_loop_and_the_evaluator(case, length, width, monkeypatch):
    monkeypatch.setattr(native, "vector_width", lambda: width)
    problem = Problem(case, cj.scan, length)
    slope = ir.gradient(problem.total, [problem.symbol])
    run = Program([problem.symbol], problem.total, [*problem.outputs, *slope]).instance()
    run(np.full_like(problem.point, np.nan))  # nothing may be left over from an earlier call
    expected = np.hstack([problem.expected(problem.point), *ir.evaluate(slope, {"p": problem.point})])
    np.testing.assert_allclose(run(problem.point)[1], expected, rtol=1e-8, atol=1e-10)


def test_no_steps_leave_the_first_carry():
    a = ir.variable("a")
    last, outputs = cj.scan(lambda c, x: (c * x + a, c), a**2, np.zeros(0))
    value, slope = compile_density(last + outputs.sum(), [a]).instance()([3])
    assert (value, slope.tolist(), ir.evaluate([last], {"a": 3})[0]) == (9, [6], 9)


def test_a_large_matrix_times_a_vector_needs_no_blas(monkeypatch):
    monkeypatch.delattr(routines, "_address")
    matrix = ir.variable("matrix", (80, 80))
    last = cj.scan(lambda state, _: (matrix @ state, None), np.ones(80), length=3)[0]
    value, slope = compile_density(last.sum(), [matrix]).instance()(np.eye(80))
    assert (value, set(slope)) == (80, {3})


def filtered_sum(length):
    """A parameter for each step, picked by position, which must not cost a pass over all of them."""
    rate, shocks = ir.variable("rate"), ir.variable("shocks", (length,))
    levels = cj.scan(lambda c, t: (rate * c + shocks[t],) * 2, 0, np.arange(length))[1]
    return compile_density(levels.sum(), [rate, shocks])


def test_a_long_scan_matches_a_linear_filter_and_shares_its_code():
    shocks, program = np.random.default_rng(0).normal(size=100_000), filtered_sum(100_000)
    value, slope = program.instance()(np.append(0.9, shocks))
    levels, reach = lfilter([1], [1, -0.9], shocks), lfilter([1], [1, -0.9], np.ones(100_000))[::-1]
    assert value == pytest.approx(levels.sum())
    np.testing.assert_allclose(slope, np.append(reach[1:] @ levels[:-1], reach), rtol=1e-9)
    assert program.code is filtered_sum(1000).code
