import mpmath
import numpy as np
import pandas as pd
import pytest

from conjugo import ir
from conjugo.errors import ConjugoError
from support.random_graphs import RandomGraph

SEEDS = range(150)


@pytest.mark.parametrize("seed", SEEDS)
def test_evaluator_follows_numpy(seed):
    graph = RandomGraph(seed)
    for (expr, expected), found in zip(
        graph.pool, ir.evaluate([expr for expr, _ in graph.pool], graph.values), strict=True
    ):
        assert expr.shape == np.shape(expected) == found.shape
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("seed", SEEDS)
def test_gradient_matches_finite_differences_and_batches_match_single_points(seed):
    graph = RandomGraph(seed)
    direction = {name: graph.random.normal(size=value.shape) for name, value in graph.values.items()}
    step = 1e-7
    points = {
        name: np.stack([value + step * direction[name], value - step * direction[name], value])
        for name, value in graph.values.items()
    }
    gradients = ir.gradient(graph.total, graph.variables)
    totals, *batched = ir.evaluate_draws([graph.total, *gradients], points, 3)
    single = ir.evaluate(gradients, graph.values)
    slope = sum(np.sum(part * move) for part, move in zip(single, direction.values(), strict=True))
    assert totals[2] == pytest.approx(graph.expected, rel=1e-9, abs=1e-9)
    assert (totals[0] - totals[1]) / (2 * step) == pytest.approx(slope, rel=1e-5, abs=1e-5)
    for many, one in zip(batched, single, strict=True):
        np.testing.assert_allclose(many[2], one, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("seed", SEEDS[:50])
def test_substitution_and_bounds(seed):
    graph = RandomGraph(seed)
    (replaced,) = ir.substitute([graph.total], graph.values)
    assert float(replaced) == pytest.approx(graph.expected, rel=1e-9, abs=1e-9)
    limited = {
        name: ir.variable(name, value.shape, value.min(), value.max()) for name, value in graph.values.items()
    }
    for expr, value in graph.pool:
        low, high, _ = ir.bounds(ir.substitute([expr], limited)[0])
        assert np.all((value >= low - 1e-9) & (value <= high + 1e-9))


def test_a_branch_not_taken_does_not_poison_the_gradient():
    x = ir.variable("x", (2,))
    (slope,) = ir.evaluate(ir.gradient(ir.where(x > 0, ir.sqrt(x), 3 * x), [x]), {"x": [4, -1]})
    assert slope.tolist() == [0.25, 3]


def test_logarithms_of_links_stay_accurate_in_the_tails():
    x = ir.variable("x")
    found = ir.evaluate(
        [ir.log(1 / (1 + ir.exp(-x))), ir.log(1 - ir.expit(-x)), ir.log(ir.ndtr(x / 20))], {"x": -800}
    )
    assert found == pytest.approx([-800, -800, -804.6084420138], abs=1e-9)


def test_arrays_lists_and_series_stand_in_as_constants():
    x = ir.variable("x")
    values = [
        np.array([1, 2]) * x,
        pd.Series([1, 2]) * x,
        x * [1, 2],
        ir.as_expr([x, 2 * x]),
        np.exp(np.log(x * [1, 2])),
    ]
    np.testing.assert_allclose(ir.evaluate(values, {"x": 3}), [[3, 6]] * 5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x[np.array([0, 3])], "is 3 at row 1"),
        (lambda x: x[np.array([0, -1])], "is -1 at row 1"),
        (lambda x: x[ir.data("g", [0, 0.5])], "g is 0.5 at row 1"),
        (lambda x: x[np.array([0, np.nan])], "is nan at row 1"),
        (lambda x: x[ir.variable("k", (), 0, 3, True)], "k runs from 0 to 3"),
        (lambda x: x[x], "x is continuous"),
        (lambda x: x[0, 0], "too few axes"),
        (lambda x: x[np.array([True, False])], "mask has length 2"),
        (lambda x: x["a"], "m.group"),
        (lambda x: x + np.ones(4), r"\(3,\) and .* \(4,\)"),
        (lambda x: np.ones((3, 2)) @ x, r"\(3, 2\) and x is \(3,\)"),
        (lambda x: bool(x > 0), "cj.where"),
        (lambda x: np.median(x), "median"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ConjugoError, match=message):
        build(ir.variable("x", (3,)))


@pytest.mark.parametrize(
    ("formula", "at"),
    [
        (lambda x, f: 1 - f.exp(x), -1e-30),
        (lambda x, f: f.exp(x) - 1, 1e-30),
        (lambda x, f: 1 + f.expm1(x), -100),
        (lambda x, f: f.expm1(x) + 1, -100),
        (lambda x, f: f.log1p(f.expm1(x)), -100),
        (lambda x, f: 1 - (1 - x), 1e-30),
        (lambda x, f: f.exp(x) / (1 + f.exp(x)), 800),
        (lambda x, f: f.log(1 + x), 1e-30),
        (lambda x, f: f.log(f.exp(x) + 1), 800),
        (lambda x, f: f.log(1 - (1 - f.exp(-f.exp(x)))), 5),
    ],
)
def test_sums_with_one_neither_cancel_nor_overflow(formula, at):
    expr = formula(ir.variable("x"), ir)
    for point in (at, 0.3):
        with mpmath.workdps(100):
            expected = float(formula(mpmath.mpf(point), mpmath))
        assert ir.evaluate([expr], {"x": point})[0] == pytest.approx(expected, rel=1e-14, abs=0)
