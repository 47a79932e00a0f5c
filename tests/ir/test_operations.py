"""An operation is one record: the two defined here are known nowhere else."""

import pickle

import numpy as np
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.codegen import compile_density
from conjugo.storage.operations import read_node


def define_squash():
    return ir.Elementwise(
        "squash",
        lambda x: x / (1 + np.abs(x)),
        [lambda _, x: (1 + abs(x)) ** -2],
        bounds=lambda *_: ir.Bounds(-1, 1),
        instructions=lambda x: x / (1 + abs(x)),
    )


def define_lag_difference():
    """x[lag:] - x[:-lag], for a vector."""

    def build(lag, x):
        if x.ndim != 1 or not 0 < lag < len(x):
            raise cj.ConjugoError(f"{x!r} has no differences at lag {lag}.")
        return ir.node("lag_difference", [x], lag, (len(x) - lag,))

    def derivative(result, _position, adjoint):
        padding = ir.zeros((result.attr,))
        return ir.concatenate([padding, adjoint]) - ir.concatenate([adjoint, padding])

    def lower(lowering, expr):
        (x,) = expr.args
        return lowering.lower([x[expr.attr :] - x[: -expr.attr]])[0]

    return ir.Operation(
        "lag_difference",
        build=build,
        attribute=int,
        value=lambda expr, x: x[:, expr.attr :] - x[:, : -expr.attr],
        lower=lower,
        derivative=derivative,
        bounds=lambda _, x: ir.Bounds(x.low - x.high, x.high - x.low, x.integer),
        linear=ir.Linear.FIRST,
    )


@pytest.fixture
def defined():
    yield define_squash(), define_lag_difference().build
    del ir.OPERATIONS["squash"], ir.OPERATIONS["lag_difference"]


def plain(x):
    squashed = x / (1 + np.abs(x))
    return squashed[..., 2:] - squashed[..., :-2]


def test_new_operations_are_evaluated_differentiated_compiled_and_bounded(defined):
    squash, difference = defined
    x, weights = ir.variable("x", (21,)), np.arange(19.0)
    point = np.random.default_rng(0).normal(size=21)
    steps = difference(2, squash(x))
    total = (steps * weights).sum()
    nudges = 1e-6 * np.eye(21)
    slopes = (plain(point + nudges) - plain(point - nudges)) @ weights / 2e-6

    assert repr(steps) == "lag_difference(squash(x))"
    assert ir.bounds(steps) == (-2, 2, False)
    assert ir.substitute([steps], {"x": np.ones(5)})[0].shape == (3,)
    assert pickle.loads(pickle.dumps(squash)) is squash
    evaluated = ir.evaluate([total, *ir.gradient(total, [x])], {"x": point})
    for value, gradient in (evaluated, compile_density(total, [x]).instance()(point)):
        assert value == pytest.approx(plain(point) @ weights)
        np.testing.assert_allclose(gradient, slopes, atol=1e-7)


def test_new_operations_are_saved_and_loaded(defined, tmp_path):
    squash, difference = defined
    m = cj.Model()
    m.derive("steps", difference(2, squash(m.param("x", cj.Normal(0, 1), shape=5))))
    m.fit(draws=20, seed=1).save(tmp_path / "fit.nc")
    loaded = cj.load(tmp_path / "fit.nc")
    assert repr(loaded.plan.model.derived["steps"]) == "lag_difference(squash(x))"
    np.testing.assert_allclose(loaded["steps"].draws, plain(loaded["x"].draws))


def test_a_new_linear_operation_is_integrated_exactly(defined):
    _, difference = defined
    y = np.array([0.3, -1.2, 2.0])
    m = cj.Model()
    x = m.param("x", cj.Normal(0, 1), shape=5)
    m.observe("y", cj.Normal(difference(2, x), 1), y)
    design = np.eye(5)[2:] - np.eye(5)[:-2]
    assert m.plan().exact == ["x"]
    expected = np.linalg.solve(design.T @ design + np.eye(5), design.T @ y)
    np.testing.assert_allclose(m.fit(draws=20, seed=1)["x"].mean(), expected, atol=1e-12)


def test_a_name_is_taken_once():
    with pytest.raises(ValueError, match="already an operation called exp"):
        ir.Elementwise("exp", np.exp, [None])


@pytest.mark.parametrize(
    ("op", "attribute"),
    [
        ("exp", 1),
        ("take", -1),
        ("sum", [0.0]),
        ("cumsum", [0, 1]),
        ("cumsum", [0]),
        ("slice", [0, [0, "1", None]]),
        ("matmul", "other"),
        ("broadcast_to", [-1, 2, 2]),
        ("sinh", None),
    ],
)
def test_a_stored_attribute_must_have_the_declared_type(op, attribute):
    args = [ir.constant(np.eye(2))] * (2 if op in ("take", "matmul") else 1)
    with pytest.raises(ValueError):
        read_node(op, attribute, args)


@pytest.mark.parametrize(
    "operation",
    [one for one in ir.OPERATIONS.values() if getattr(one, "increasing_from", None) is not None],
    ids=repr,
)
def test_what_is_declared_increasing_increases(operation):
    points = max(operation.increasing_from, -30) + np.linspace(1e-9, 60, 1001)
    assert (np.diff(operation.function(points)) >= 0).all()
