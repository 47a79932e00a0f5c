"""Differential equations, against closed forms, SciPy and finite differences."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import linalg
from scipy.integrate import solve_ivp

import conjugo as cj
from conjugo import ir
from conjugo.codegen import Program, compile_density


def lotka(_, y, p):
    return [(p[0] - p[1] * y[1]) * y[0], (p[3] * y[0] - p[2]) * y[1]]


def robertson(_, y, p):
    return [
        -p[0] * y[0] + p[1] * y[1] * y[2],
        p[0] * y[0] - p[1] * y[1] * y[2] - p[2] * y[1] ** 2,
        p[2] * y[1] ** 2,
    ]


def van_der_pol(_, y, p):
    return [y[1], p[0] * (1 - y[0] ** 2) * y[1] - y[0]]


def forced(t, y, p):
    return [-p[0] * (y[0] - np.cos(p[1] * t) - 2)]


def hill(_, y, p):
    return [p[0] - y[0], y[0] ** p[1] / (1 + y[0] ** p[1]) - y[1]]


def equations(expr):
    return next(node for node in ir.walk([expr]) if node.op == "ode")


def check_gradient(result, symbol, point, reference, rel=1e-5):
    """In a random direction, from the evaluator and from compiled code."""
    random, point = np.random.default_rng(0), np.array(point, float)
    expected, step = reference(point), 1e-5 * point * random.normal(size=point.shape)
    weights = random.normal(size=result.shape) / np.where(expected == 0, 1, np.abs(expected))
    change = ((reference(point + step) - reference(point - step)) * weights).sum() / 2
    outputs = [result, *ir.gradient(result * weights, [symbol])]
    evaluated = np.concatenate(ir.evaluate(outputs, {symbol.attr.name: point}), None)
    for found in evaluated, Program([symbol], ir.constant(0), outputs, calls=1).instance()(point)[1]:
        np.testing.assert_allclose(found[: result.size].reshape(result.shape), expected, rtol=rel, atol=1e-14)
        assert found[result.size :] @ step.ravel() == pytest.approx(change, rel=10 * rel)


@pytest.mark.parametrize(
    ("function", "initial", "point", "times"),
    [
        (lotka, [33, 6], [0.55, 0.028, 0.8, 0.024], np.arange(1, 21)),
        (robertson, [1, 0, 0], [0.04, 1e4, 3e7], np.logspace(-2, 10, 7)),
        (van_der_pol, [2, 0], [1000], [500, 1000]),
        (forced, [0], [1e6, 1], [1, 5]),
        (hill, [0, 0], [2, 0.7], [0.5, 3]),
    ],
)
def test_against_scipy(function, initial, point, times):
    def reference(p):
        options = {"t_eval": times, "args": (p,), "rtol": 1e-12, "atol": 1e-22}
        return solve_ivp(function, (0, times[-1]), np.array(initial, float), "LSODA", **options).y.T

    p = ir.variable("p", (len(point),))
    check_gradient(
        cj.ode(lambda t, y: function(t, y, p), initial, times, max_steps=5000), p, point, reference
    )


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_gradients_in_the_initial_state_the_start_and_the_times_in_any_units(unit):
    p = ir.variable("p", (7,))
    result = cj.ode(lambda t, y: -p[0] * t * y, unit * p[1], p[3:], start=p[2]) / unit
    point = [0.7, 2, -0.5, 3, 1, 5, 0.2]
    check_gradient(result, p, point, lambda p: p[1] * np.exp(-p[0] * (p[3:] ** 2 - p[2] ** 2) / 2))


def test_times_may_repeat_come_in_any_order_or_be_one_number():
    times = np.random.default_rng(1).integers(0, 9, 50)
    np.testing.assert_allclose(cj.ode(lambda _, y: -y, 1, times).value, np.exp(-times), rtol=1e-6)
    assert cj.ode(lambda _, y: -y, [1, 2], 1).value == pytest.approx([np.exp(-1), 2 * np.exp(-1)])
    assert cj.ode(lambda _, y: -y, [1, 2], []).value.shape == (0, 2)


def test_a_brief_infusion_is_not_missed_and_its_times_have_gradients():
    p, times = ir.variable("p", (4,)), np.array([1, 40.005, 41, 100])

    def reference(p):
        on, off = np.maximum(times - p[0], 0), np.maximum(times - p[0] - p[1], 0)
        return p[2] / p[3] * (np.exp(-p[3] * off) - np.exp(-p[3] * on))

    def derivative(t, y):
        return cj.where((t >= p[0]) & (t - p[0] < p[1]), p[2], 0) - p[3] * y

    check_gradient(cj.ode(derivative, 0, times), p, [40, 0.01, 50, 0.1], reference)


def test_other_jumps_and_pulses_in_time():
    table = cj.ode(lambda t, _: cj.take([0.0, 2, 0, 5], cj.clip(cj.floor(t), 0, 3)), 0, [0.5, 2.5, 4])
    np.testing.assert_allclose(table.value, [0, 2, 7], rtol=1e-4)
    pulse = cj.ode(lambda t, _: cj.exp(-((t - 70) ** 2)), 1, 100)
    assert pulse.value == pytest.approx(1 + np.sqrt(np.pi))
    starts = np.array([1, 3, np.nan])
    doses = cj.ode(lambda t, _: ((t > starts) & (t < starts + 0.1)).sum(), 0, [2, 9])
    np.testing.assert_allclose(doses.value, [0.1, 0.2])


def test_the_implicit_method_sees_every_jump():
    corner = cj.ode(lambda t, y: [cj.maximum(y[1] - 5, 0), 1e6 * (t - y[1]) + 1], [1, 0], [3, 6, 30])
    np.testing.assert_allclose(corner.value[:, 0], [1, 1.5, 313.5], rtol=1e-6)
    times = np.arange(1, 12) + 0.3
    total, _ = cj.ode(lambda t, y: [cj.floor(t) - y[0] / 1e9, 1e6 * (y[0] - y[1])], [1, 1], times).value.T
    np.testing.assert_allclose(total, 1 + np.floor(times) * (times - (np.floor(times) + 1) / 2), rtol=1e-5)


def absorbed(p, t):
    return p[2] * p[0] / (p[0] - p[1]) * (np.exp(-p[1] * t) - np.exp(-p[0] * t))


SPELLINGS = {
    "a tuple": lambda p, t: cj.ode(lambda _, y: (-p[0] * y[0], p[0] * y[0] - p[1] * y[1]), (p[2], 0), t)[1],
    "columns": lambda p, t: cj.ode(
        lambda _, y: cj.stack([-p[0] * y[:, 0], p[0] * y[:, 0] - p[1] * y[:, 1]], -1),
        p[2, :, None] * [1, 0],
        t,
    )[..., 1],
    "rows": lambda p, t: cj.ode(lambda _, y: [-p[0] * y[0], p[0] * y[0] - p[1] * y[1]], [p[2], 0], t)[:, 1],
    "matrices": lambda p, t: cj.ode(
        lambda _, y: (cj.stack([[-p[0], 0 * p[0]], [p[0], -p[1]]]).transpose(2, 0, 1) @ y[..., None])[..., 0],
        p[2, :, None] * [1, 0],
        t,
    )[..., 1],
    "a dose in time": lambda p, t: cj.ode(lambda t, y: p[2] * p[0] * cj.exp(-p[0] * t) - p[1] * y, 0, t),
}
SUBJECTS = np.random.default_rng(2).uniform([[1], [0.1], [5]], [[3], [0.5], [9]], (3, 5))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_separate_systems_are_solved_one_by_one(spelling):
    p, times = ir.variable("p", SUBJECTS.shape), np.array([4, 0.5, 2])
    result = SPELLINGS[spelling](p, times)
    assert equations(result).shape[1] == 5
    check_gradient(result, p, SUBJECTS, lambda p: absorbed(p, times[:, None]))


@pytest.mark.parametrize("group", [[3, 0, 3, 1, 0, 3], [0] * 6])
def test_each_system_may_have_its_own_times(group):
    point = np.r_[SUBJECTS[:, : 2 * max(group) + 1].ravel(), 4, 0.5, 2, 1, 3, 0.7]
    whole = ir.variable("p", point.shape)
    p, times = whole[:-6].reshape(3, -1), whole[-6:]
    result = cj.ode(lambda _, y: (-p[0] * y[0], p[0] * y[0] - p[1] * y[1]), (p[2], 0), times, group=group)[1]
    check_gradient(result, whole, point, lambda x: absorbed(x[:-6].reshape(3, -1)[:, group], x[-6:]))


def test_a_part_that_all_systems_share():
    rates, times = np.array([0.1, 0.2, 0.3]), np.array([1, 2])
    gut, blood = cj.ode(lambda _, y: (-2 * y[0], 2 * y[0] - rates * y[1]), (7, 0), times)
    np.testing.assert_allclose(gut.value, 7 * np.exp(-2 * times), rtol=1e-6)
    np.testing.assert_allclose(blood.value, absorbed((2, rates, 7), times[:, None]), rtol=1e-6)


@pytest.mark.parametrize(
    "mixing",
    [
        lambda y: y[::-1],
        lambda y: y.T,
        lambda y: y.mean(0) - y,
        lambda y: y.mean(1) - y,
        lambda y: y[0] - y[:, :1],
        lambda y: y.cumsum(0).cumsum(1) / 4,
        lambda y: y[[1, 2, 0]] - y @ SUBJECTS[:, :3] / 9,
        lambda y: SUBJECTS[:, :3] @ y / 9,
        lambda y: np.concatenate([y[1:], y[:1]]).reshape(9)[::-1].reshape(3, 3),
    ],
)
def test_linked_systems_stay_linked(mixing):
    p = ir.variable("p", (3, 3))
    matrix = np.array([mixing(one).ravel() for one in np.eye(9).reshape(9, 3, 3)]).T
    flow = linalg.expm(0.3 * matrix)
    result = cj.ode(lambda _, y: mixing(y), p, 0.3)
    check_gradient(result, p, SUBJECTS[:, :3], lambda p: (flow @ p.ravel()).reshape(3, 3))


def test_a_long_stiff_chain():
    size, p = 80, ir.variable("p", (2,))
    shape = np.sin(np.pi * np.arange(1, size + 1) / (size + 1))
    rate = 2 - 2 * np.cos(np.pi / (size + 1))

    def heat(_, y):
        return p[0] * np.diff(cj.concatenate([0, y, 0]), 2)

    result = cj.ode(heat, p[1] * shape, 1, max_steps=1000)
    check_gradient(result, p, [3000, 2], lambda p: p[1] * shape * np.exp(-p[0] * rate))


def test_second_and_third_derivatives():
    k = ir.variable("k")
    slopes = [cj.ode(lambda _, y: -k * y**2, k, 2.0)]  # k / (1 + 2 k^2)
    for _ in range(3):
        slopes += ir.gradient(slopes[-1], [k])
    found = Program([k], ir.constant(0), slopes).instance()([1.0])[1]
    np.testing.assert_allclose(found, [1 / 3, -1 / 9, -4 / 27, 28 / 27], rtol=1e-5)


def test_doses_between_solutions_in_a_scan():
    p, gaps = ir.variable("p", (2,)), np.array([1, 2, 0.5])

    def dose(amount, gap):
        left = cj.ode(lambda _, y: -p[0] * y, amount + p[1], gap)
        return left, left

    def reference(p):
        ends = np.cumsum(gaps)
        return p[1] * np.tril(np.exp(-p[0] * (ends[:, None] - (ends - gaps)))).sum(1)

    check_gradient(cj.scan(dose, 0, gaps)[1], p, [0.4, 3], reference)


def test_the_value_and_the_gradient_come_from_one_solution():
    k = ir.variable("k")
    source = compile_density(cj.ode(lambda _, y: -k * y, 1, [1, 2]).sum(), [k]).source
    assert source.count("call double %") == 1


def test_failure_is_nan_from_there_on_in_that_system_alone():
    p = ir.variable("p", (4,))
    result = cj.ode(lambda _, y: y**2, p, [0.5, 2])
    (found,) = ir.evaluate([result], {"p": [-1, 1, np.nan, np.inf]})
    np.testing.assert_allclose(found, [[-2 / 3, 2, np.nan, np.nan], [-1 / 3] + [np.nan] * 3], rtol=1e-6)
    (found,) = ir.evaluate([cj.ode(lambda _, y: -y, 1, p)], {"p": [np.nan, -1, np.inf, 1]})
    np.testing.assert_allclose(found, [np.nan] * 3 + [np.exp(-1)], rtol=1e-6)
    circle = cj.ode(lambda _, y: [y[1], -y[0]], [1, 0], [1, 1e300], max_steps=500)
    np.testing.assert_allclose(circle.value[:, 0], [np.cos(1), np.nan], rtol=1e-6)


def test_wild_parameters_always_end():
    p, random = ir.variable("p", (6,)), np.random.default_rng(3)
    result = cj.ode(lambda t, y: lotka(t, y, p), p[4:], [1, 10], max_steps=2000)
    points = random.choice([-1, 1, 1], (300, 6)) * 10 ** random.normal(
        0, np.geomspace(1, 60, 300)[:, None], (300, 6)
    )
    values = compile_density(result.sum(), [p]).instance().many(points)[0]
    assert 20 < np.isnan(values).sum() < 280 and not np.isinf(values).any()


def test_threads_and_copies_share_no_work_space():
    p = ir.variable("p", (4,))
    result = cj.ode(lambda t, y: lotka(t, y, p), [33, 6], [5, 10])
    points = np.random.default_rng(4).uniform(0.9, 1.1, (100, 4)) * [0.55, 0.028, 0.8, 0.024]
    expected = compile_density(result.sum(), [p]).instance().many(points)[1]
    program = compile_density(pickle.loads(pickle.dumps(result)).sum(), [p])
    del result
    gc.collect()
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: program.instance().many(points)[1], range(3)):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"derivative": 3}, "function first"),
        ({"derivative": lambda _, y: [y[0], y[1], 0]}, r"has shape \(3,\)"),
        ({"derivative": lambda _, y: None}, "a rate for each part"),
        ({"derivative": lambda _, y: y[:1]}, r"has shape \(1,\)"),
        ({"derivative": lambda t, y: y * cj.take([1, 2], t)}, "cj.floor"),
        ({"initial": (1, 2), "derivative": lambda _, y: y[0]}, "a rate for each part"),
        ({"initial": []}, "empty"),
        ({"initial": np.ones(2000), "derivative": lambda _, y: y[::-1]}, "limit of 1,000"),
        ({"times": [1, -2]}, "row 1 is 2 before"),
        ({"times": [np.nan]}, "finite"),
        ({"times": [[1]]}, "group="),
        ({"start": [0, 1]}, "one number"),
        ({"group": [0]}, "a group for each time"),
        ({"group": [0, 2]}, "from 0 to 1"),
        ({"group": [0, 1], "derivative": lambda _, y: y[::-1]}, "keeps apart"),
        ({"rtol": 0}, "rtol"),
        ({"atol": "small"}, "atol"),
        ({"max_steps": 0.5}, "max_steps"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.ode(**{"derivative": lambda _, y: -y, "initial": [1, 2], "times": [1, 2]} | changes)
