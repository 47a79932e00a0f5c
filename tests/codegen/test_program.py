import numpy as np
import pytest

from conjugo import ir, native
from conjugo.codegen import Program, compile_density
from support.random_graphs import RandomGraph


def flatten(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


@pytest.mark.parametrize("seed", range(120))
def test_compiled_code_matches_the_evaluator(seed, monkeypatch):
    monkeypatch.setattr(native, "vector_width", lambda: [2, 4, 8][seed % 3])
    graph = RandomGraph(seed)
    value, *gradients = ir.evaluate([graph.total, *ir.gradient(graph.total, graph.variables)], graph.values)
    run = compile_density(graph.total, graph.variables).instance()
    run(np.full(run.program.dimension, np.nan))  # nothing may be left over from an earlier call
    found, slope = run(flatten(graph.values.values()))
    values, slopes = run.many([np.zeros(len(slope)), flatten(graph.values.values())])
    assert values[1] == found and np.array_equal(slopes[1], slope)
    assert found == pytest.approx(value, rel=1e-10, abs=1e-10)
    np.testing.assert_allclose(slope, flatten(gradients), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("seed", range(200, 260))
def test_nan_and_infinity_spread_as_in_numpy(seed):
    graph = RandomGraph(seed, steps=8)
    for name in ("v1", "v3"):
        spoilt = graph.values[name].reshape(-1)
        spoilt[graph.random.integers(spoilt.size)] = graph.pick([np.nan, np.inf, -np.inf])
    outputs = [expr for expr, _ in graph.pool]
    expected = flatten(ir.evaluate(outputs, graph.values))
    _, found = Program(graph.variables, ir.constant(0), outputs).instance()(flatten(graph.values.values()))
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)


def regression(rows):
    random = np.random.default_rng(rows)
    slopes, effects = ir.variable("b", (3,)), ir.variable("u", (40,))
    predictor = random.normal(size=(rows, 3)) @ slopes + effects[random.integers(40, size=rows)]
    signs = random.choice([-1.0, 1.0], rows)
    return compile_density(-ir.softplus(signs * predictor).sum() - (effects**2).sum(), [slopes, effects])


def test_code_is_shared_between_data_sets_and_reads_the_rows_once():
    small, large = regression(1001), regression(40_003)
    assert small.code is large.code
    assert small.source.count(".end:") == 3  # the groups, the rows, and the groups again


def test_a_matrix_larger_than_the_cache():
    random = np.random.default_rng(0)
    matrix, slopes, point = random.normal(size=(20_003, 11)), ir.variable("b", (11,)), random.normal(size=11)
    value, slope = compile_density(((matrix @ slopes) ** 2).sum(), [slopes]).instance()(point)
    assert value == pytest.approx(((matrix @ point) ** 2).sum(), rel=1e-12)
    np.testing.assert_allclose(slope, 2 * matrix.T @ (matrix @ point), rtol=1e-11)


def test_a_computed_index_never_leaves_the_array():
    values, index = ir.variable("x", (5,)), ir.variable("k", (3,), 0, 4, integer=True)
    run = compile_density(
        (values[index] * [1, 10, 100]).sum() + values[index[0]], [values], [index]
    ).instance()
    run.held[:] = [4, 1, 1]
    value, slope = run(np.arange(5))
    assert (value, slope.tolist()) == (118, [0, 110, 0, 0, 2])
    run.held[:] = [np.nan, -1e300, np.inf]
    assert run(np.arange(5))[0] == 400


def test_whole_numbers_divide_exactly():
    count = ir.variable("k", (2,), integer=True)
    assert Program([count], (count // 49).sum()).instance()([49, 98])[0] == 3


@pytest.mark.parametrize("columns", [8, 9, 10, 11, 12, 13, 35, 36])
def test_products_with_any_remainder_of_columns(columns):
    random, slopes = np.random.default_rng(columns), ir.variable(None, (columns,))
    matrix, point = random.normal(size=(203, columns)), random.normal(size=columns)
    value, slope = compile_density(ir.sin(matrix @ slopes).sum(), [slopes]).instance()(point)
    assert value == pytest.approx(np.sin(matrix @ point).sum(), abs=1e-11)
    np.testing.assert_allclose(slope, matrix.T @ np.cos(matrix @ point), atol=1e-11)


@pytest.mark.parametrize("width", [2, 4, 8])
@pytest.mark.parametrize("seed", range(4))
def test_runs_of_positions_are_read_and_added_as_vectors(seed, width, monkeypatch):
    monkeypatch.setattr(native, "vector_width", lambda: width)
    random = np.random.default_rng(seed)
    rows, columns = random.integers(7, 12), random.integers(70, 90)
    down, across = ir.variable("down", (rows,)), ir.variable("across", (columns,))
    groups = np.sort(random.integers(rows, size=rows * columns)).reshape(rows, columns)
    total = (ir.softplus(down[:, None] * across + down[groups]) * random.normal(size=groups.shape)).sum()
    values = {"down": random.normal(size=rows), "across": random.normal(size=columns)}
    value, *slopes = ir.evaluate([total, *ir.gradient(total, [down, across])], values)
    program = compile_density(total, [down, across])
    found, gradient = program.instance()(flatten(values.values()))
    assert "icmp sge i32" in program.source
    assert found == pytest.approx(value, rel=1e-12)
    np.testing.assert_allclose(gradient, flatten(slopes), rtol=1e-10, atol=1e-12)
