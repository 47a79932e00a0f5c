import itertools
import math

import numpy as np
import pytest

from benchmarks.accuracy import CASES, beta_points, compiled, errors, gamma_points, numpy_twin
from conjugo.codegen.builder import Builder
from conjugo.codegen.vector_math import NAMES, emit
from conjugo.native import vector_width

NATIVE_CASES = [case for case in CASES if case.name in NAMES]
COUNTS = {case.name: len(case.draw(np.random.default_rng(0), 1)) for case in NATIVE_CASES}
SIZES = [
    0.0,
    5e-324,
    1e-310,
    2.3e-308,
    1e-200,
    1e-17,
    0.3,
    0.5,
    1.0,
    2.0,
    2.5,
    6.0,
    38.4,
    709.7,
    709.8,
    745.1,
]
SIZES += [745.2, 2.0**51 + 0.5, 2.0**52 + 1, 1e17, 1.5e154, 1e300, 1.7e308, np.inf, np.nan]
EDGES = [sign * size for size in SIZES for sign in (1, -1)]
SHAPES = [-1.0, -0.0, 0.0, 1e-100, 1e-9, 0.5, 1.0, 3.0, 40.0, 1e5, 1e9, np.inf, np.nan]


def edge_points(name):
    if name == "exp_negative":
        return [[x for x in EDGES if not x > 0]]
    if name == "log1p_unit":
        return [[x for x in EDGES if not (x < 0 or x > 1)]]
    if name == "log_beta_lower":
        small = [-0.5, 0.0, 5e-324, 1e-200, 1e-9, 0.25, 0.5, np.nan]
        pairs = [pair for x in small for pair in [(x, 1 - x), (1 - x, x)]]
        return np.array([(a, b, *pair) for a, b, pair in itertools.product(SHAPES, SHAPES, pairs)]).T
    if name.startswith("log_gamma"):
        return np.array(list(itertools.product(SHAPES, EDGES))).T
    return np.array(list(itertools.product(EDGES, repeat=COUNTS[name]))).T


def test_every_function_has_a_reference():
    assert set(COUNTS) == NAMES


@pytest.mark.parametrize("case", NATIVE_CASES, ids=str)
def test_error_against_mpmath(case):
    function = compiled(case.name, COUNTS[case.name], vector_width(), True)
    assert errors(case, function).max() <= case.native_bound


@pytest.mark.parametrize("name", sorted(NAMES))
def test_edges_match_numpy(name):
    points = edge_points(name)
    found = compiled(name, len(points), vector_width(), True)(*points)
    with np.errstate(all="ignore"):
        expected = numpy_twin(name)(*points)
    slack = {"log_rising": 2e-13, "stirling_error": 1e-14, "lgamma": 1e-15}.get(name, 2e-323)
    rtol = 1e-9 if name.startswith(("log_gamma", "log_beta")) else 1e-14
    wrong = ~np.isclose(found, expected, rtol=rtol, atol=slack, equal_nan=True)
    assert not wrong.any(), np.array([*points, found, expected]).T[wrong].tolist()[:12]


@pytest.mark.parametrize("name", ["expm1", "log1p", "log1p_unit", "tanh", "sin", "atan"])
def test_zero_keeps_its_sign(name):
    found = compiled(name, 1, vector_width(), True)([0.0, -0.0])
    assert list(np.signbit(found)) == [False, True] and not found.any()


@pytest.mark.parametrize("width", [1, 2, 4, 8, 16])
def test_every_width_and_form_gives_the_same_bits(width):
    """Ordinary and hostile lanes are shuffled together, so no lane may depend on its neighbours."""
    random = np.random.default_rng(width)
    for name, case in {case.name: case for case in reversed(NATIVE_CASES)}.items():
        points = random.permutation(np.hstack([edge_points(name), case.draw(random, 100)]), axis=1)
        expected = compiled(name, len(points), vector_width(), True)(*points[:, ::-1])[::-1]
        for inline in (True, False):
            found = compiled(name, len(points), width, inline)(*points)
            np.testing.assert_array_equal(found, expected, err_msg=name)


@pytest.mark.parametrize("name", sorted(NAMES))
def test_without_inlining_there_is_one_instruction(name):
    builder = Builder()
    arguments = [builder.argument("double", vector_width()) for _ in range(COUNTS[name])]
    _, call, _, _ = builder.define("f", arguments, emit(name, arguments, inline=False)).splitlines()
    assert " call " in call


@pytest.mark.parametrize("name", ["log_gamma_lower", "log_gamma_upper", "log_beta_lower"])
def test_incomplete_functions_match_numpy(name):
    draw = beta_points if name == "log_beta_lower" else gamma_points
    points = draw(1e-8, 1e9)(np.random.default_rng(5), 20_000)
    found = compiled(name, len(points), vector_width(), True)(*points)
    np.testing.assert_allclose(found, numpy_twin(name)(*points), rtol=2e-9, atol=1e-300)


def test_beta_of_huge_counts():
    random = np.random.default_rng(6)
    a, b = 10 ** random.uniform(9.5, 12, (2, 200))
    x = (a + random.uniform(-3, 3, 200) * np.sqrt(a * b / (a + b))) / (a + b)
    found = compiled("log_beta_lower", 4, vector_width(), True)(a, b, x, 1 - x)
    np.testing.assert_allclose(found, numpy_twin("log_beta_lower")(a, b, x, 1 - x), atol=1e-7)


@pytest.mark.parametrize("name", sorted(NAMES))
def test_lanes_of_garbage_leave_the_others_alone(name):
    random, width = np.random.default_rng(7), vector_width()
    points = np.frombuffer(random.bytes(8 * 4096 * COUNTS[name])).reshape(COUNTS[name], -1).copy()
    points[:, ::width] = -0.5 if name == "exp_negative" else 0.5
    function = compiled(name, len(points), width, True)
    np.testing.assert_array_equal(function(*points)[::width], function(*points[:, ::width]))


def test_exact_values():
    def value(name, *point):
        return compiled(name, len(point), vector_width(), True)(*([x] for x in point))[0]

    assert value("lgamma", 1) == value("lgamma", 2) == value("log", 1) == 0
    assert value("exp", 0) == value("exp_negative", 0) == 1
    assert value("ndtr", 0) == 0.5
    assert value("log_rising", 0, 0) == value("digamma_difference", 0, 0) == 0
    assert value("log_ndtr", -40) == pytest.approx(-804.6084420138, abs=1e-10)
    assert value("mills", -40) - 40 == pytest.approx(0.02496884720726, abs=1e-13)
    assert value("log_rising", 1e300, 3) == pytest.approx(3 * math.log(1e300), rel=1e-15)
