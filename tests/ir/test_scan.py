import numpy as np
import pytest

import conjugo as cj
from conjugo import ir
from support.recurrences import CASES, Problem, python_scan


@pytest.mark.parametrize("length", [1, 2, 9])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_a_python_loop(case, length):
    problem = Problem(case, cj.scan, length)
    points = problem.point * np.array([[1], [-0.5], [0.3]])
    found = np.hstack([part.reshape(3, -1) for part in ir.evaluate_draws(problem.outputs, {"p": points}, 3)])
    np.testing.assert_allclose(found, [problem.expected(point) for point in points], rtol=1e-10, atol=1e-12)
    (slope,) = ir.evaluate(ir.gradient(problem.total, [problem.symbol]), {"p": problem.point})
    np.testing.assert_allclose(slope, problem.expected_gradient(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_second_derivatives_match_differences_of_the_first(case):
    problem = Problem(case, cj.scan, 5)
    direction, slope = np.linspace(-1, 1, 9), ir.gradient(problem.total, [problem.symbol])
    above, below = (ir.evaluate(slope, {"p": problem.point + h * direction})[0] for h in (1e-6, -1e-6))
    (found,) = ir.evaluate(ir.gradient(slope[0] @ direction, [problem.symbol]), {"p": problem.point})
    np.testing.assert_allclose(found, (above - below) / 2e-6, rtol=1e-5, atol=1e-6)


def test_new_data_change_the_length_and_not_the_graph():
    rate, y = ir.variable("rate"), ir.data("y", np.ones((3, 2)))

    def step(level, x):
        return rate * level + np.exp(x).sum() + y.mean(), level

    old = cj.scan(step, 0, y)[1]
    rows = np.linspace(0, 1, 2000).reshape(500, 4)
    (new,) = ir.substitute([old], {"y": ir.data("y", rows)})
    assert new.variables == {"rate"}
    assert set(ir.leaves([new])) == {"rate", "y"}
    assert len(ir.walk([new, *new.args[0].attr.results])) == len(ir.walk([old, *old.args[0].attr.results]))
    assert repr(new).startswith("scan(0, ")
    expected = python_scan(lambda level, x: (0.5 * level + np.exp(x).sum() + rows.mean(), level), 0, rows)[1]
    np.testing.assert_allclose(ir.evaluate([new], {"rate": 0.5})[0], expected)


def test_bounds_are_only_what_every_step_preserves():
    share, y = ir.variable("share", low=0, high=1), np.array([-1.0, 2.0])
    assert ir.bounds(cj.scan(lambda c, x: (share * c + x**2, c), 1, y)[1]) == (1, np.inf, False)
    assert ir.bounds(cj.scan(lambda c, x: (c + share * x, c), 1, y)[0]) == (-np.inf, np.inf, False)
    assert ir.bounds(cj.scan(lambda c, x: (cj.where(x > share, 2, c), c), 0, y)[1]) == (0, 2, True)


def test_an_index_is_checked_again_on_new_data():
    effects, group = ir.variable("u", (3,)), ir.data("group", [0, 2, 1])
    total = cj.scan(lambda c, g: ((c * effects)[g], None), 1, group)[0]
    with pytest.raises(cj.ConjugoError, match="from 0 to 2"):
        ir.substitute([total], {"group": [0, 3]})


EFFECTS = ir.variable("u", (3,))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda c, x: (c + EFFECTS, c), 0, [1, 2]), r"keep its shape.*\(3,\)"),
        ((lambda c, x: (c, c), 0, ([1, 2], [1, 2, 3])), "length 2 and .* length 3"),
        ((lambda c, x: (c, c), 0, [1, 2], 3), "length=3"),
        ((lambda c, x: (c, c), 0), "needs xs"),
        ((lambda c, x: (c, c), 0, None, -1), "whole number"),
        ((lambda c, x: (c, c), 0, 5), "single number"),
        ((lambda c, x: c + x, 0, [1, 2]), "must return a pair"),
        ((lambda c, x: (c[0], x), (0, 0), [1, 2]), r"like init, which is \(value, value\)"),
        ((lambda c, x: (c + EFFECTS[x], c), 0, [0, 3]), "is 3 at row 1"),
        ((lambda c, x: (c + EFFECTS[x], c), 0, [0, 0.5]), "is 0.5 at row 1"),
        ((lambda t, x: (t + 1, EFFECTS[t]), 0, None, 9), "carry runs from 0 to inf"),
        ((lambda c, x: (c if x > 0 else 0, c), 0, [1]), "cj.where"),
        ((0, 0, [1]), "function first"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.scan(*arguments)


def test_a_leaked_loop_variable_is_named():
    kept = []
    cj.scan(lambda c, x: (c, kept.append(c + x)), 0, [1, 2])
    for use in (lambda: kept[0].value, lambda: cj.Model().derive("sum", kept[0])):
        with pytest.raises(cj.ConjugoError, match="used outside it"):
            use()
