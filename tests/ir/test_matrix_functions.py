"""Functions of square matrices, against NumPy, SciPy and finite differences."""

import numpy as np
import pytest
from scipy import linalg, stats

import conjugo as cj
from conjugo import ir
from conjugo.codegen import Program


def root(matrix, library):
    values, vectors = library.eigh(matrix)
    return (vectors * np.sqrt(1 + values**2)[..., None, :]) @ np.swapaxes(vectors, -1, -2)


CASES = {
    "solve": lambda a, library: library.solve(a, a[..., :2] ** 3),
    "solve a vector": lambda a, library: library.solve(a, np.arange(a.shape[-1]) + 1.0),
    "inv": lambda a, library: library.inv(a),
    "slogdet": lambda a, library: library.slogdet(a).sign * library.slogdet(a).logabsdet,
    "eigenvalues": lambda a, library: library.eigh(a).eigenvalues,
    "eigenvectors": root,
    "expm": lambda a, library: (cj if library is cj else linalg).expm(a),
}


def both_ways(outputs, symbol, point):
    """The outputs end to end, from the evaluator and from compiled code."""
    yield np.concatenate(ir.evaluate(outputs, {symbol.attr.name: point}), None)
    yield Program([symbol], ir.constant(0), outputs, calls=1).instance()(point)[1]


@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 3), (30, 30)], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_values_and_two_derivatives(case, shape):
    random, function, a = np.random.default_rng(1), CASES[case], ir.variable("a", shape)
    point, direction = random.normal(size=(2, *shape))
    expected, result = function(point, np.linalg), function(a, cj)
    assert result.shape == expected.shape
    weights, step = random.normal(size=result.shape), 1e-6
    (slope,) = ir.gradient(result * weights, [a])
    (bend,) = ir.gradient(slope * direction, [a])
    sides = point + step * direction, point - step * direction
    change = ((function(sides[0], np.linalg) - function(sides[1], np.linalg)) * weights).sum() / (2 * step)
    bends = np.subtract(*(ir.evaluate([slope], {"a": side})[0] for side in sides)).ravel() / (2 * step)
    for found in both_ways([result, slope, bend], a, point):
        value, first, second = np.split(found, [result.size, result.size + a.size])
        np.testing.assert_allclose(value, np.ravel(expected), atol=1e-11 * np.abs(expected).max())
        assert first @ direction.ravel() == pytest.approx(change, rel=1e-5)
        np.testing.assert_allclose(second, bends, atol=1e-5 * np.abs(bends).max())


@pytest.mark.parametrize("size", [2, 30])
def test_a_bad_matrix_spoils_only_itself(size):
    a, point = ir.variable("a", (4, size, size)), np.tile(np.eye(size), (4, 1, 1))
    point[1], point[2, 1, 0], point[3, 1, 1] = 1, np.nan, np.inf
    for function, spoilt in (cj.inv, 3), (cj.expm, 2), (lambda a: cj.eigh(a)[1], 2):
        for found in both_ways([function(a)], a, point):
            assert np.isnan(found).reshape(4, -1).mean(1).tolist() == [0] * (4 - spoilt) + [1] * spoilt
    for found in both_ways(list(cj.slogdet(a)), a, point):
        np.testing.assert_equal(found, [1, 0, np.nan, np.nan, 0, -np.inf, np.nan, np.nan])


def test_the_exponential_of_fast_and_slow_rates_keeps_small_entries():
    found = cj.expm([[-1e4, 0], [1e4, -50]]).value
    np.testing.assert_allclose(found[1], np.exp(-50) * np.array([1e4 / (1e4 - 50), 1]), rtol=1e-10)


def test_repeated_eigenvalues_have_a_gradient():
    rho, y = ir.variable("rho"), np.array([0.3, -1, 2, 0.5])
    values, vectors = cj.eigh(np.eye(4) + rho * np.ones((4, 4)))
    for found in both_ways(ir.gradient((y @ vectors) ** 2 / values, [rho]), rho, 0.3):
        assert found[0] == pytest.approx(-(y.sum() ** 2) / (1 + 4 * 0.3) ** 2)


@pytest.mark.parametrize(
    "shapes", [((), (2,)), ((2,), (3,)), ((2,), (3, 2)), ((2, 3), (4, 2)), ((2, 1, 3), (3, 2, 2))]
)
def test_numpy_s_kronecker_product(shapes):
    left, right = (np.random.default_rng(2).normal(size=shape) for shape in shapes)
    np.testing.assert_array_equal(np.kron(ir.constant(left), right).value, np.kron(left, right), strict=True)


def test_batches_broadcast():
    left, right = np.random.default_rng(3).normal(size=(2, 5, 3, 3))
    np.testing.assert_array_equal(cj.kron(left, right).value, list(map(np.kron, left, right)))
    np.testing.assert_allclose(cj.solve(left[:, None], right).value, np.linalg.solve(left[:, None], right))


@pytest.mark.parametrize("name", ["inv", "slogdet", "det", "eigvalsh"])
def test_numpy_s_own_functions_take_expressions(name):
    function, point = getattr(np.linalg, name), np.random.default_rng(4).normal(size=(3, 3))
    np.testing.assert_allclose(ir.as_expr(function(ir.constant(point))).value, function(point))
    assert np.linalg.solve(point, ir.variable("b", (3,))).variables == {"b"}
    assert np.linalg.eigh(ir.variable("a", (3, 3))).eigenvectors.shape == (3, 3)


def test_wrong_shapes_are_named():
    with pytest.raises(cj.ConjugoError, match="square matrix"):
        cj.expm(np.ones((2, 3)))
    for right in 1.0, np.ones(3), np.ones((3, 2)):
        with pytest.raises(cj.ConjugoError, match="do not fit"):
            cj.solve(np.eye(2), right)


def test_a_density_written_with_them_has_the_usual_estimate_and_evidence():
    y, lags = np.array([0.4, 1.1, 0.7, -0.2, -0.9]), np.abs(np.subtract.outer(*[np.arange(5)] * 2))
    m = cj.Model()
    cov = m.param("rho", cj.Uniform(0, 0.9)) ** lags
    m.add_logp("y", -(y @ cj.solve(cov, y) + cj.slogdet(2 * np.pi * cov)[1]) / 2)
    grid = (np.arange(900) + 0.5) / 1000
    heights = np.array([stats.multivariate_normal(cov=rho**lags).pdf(y) for rho in grid])
    assert m.map()["rho"] == pytest.approx(grid[heights.argmax()], abs=1e-3)
    assert m.fit(seed=1)["rho"].mean() == pytest.approx(grid @ heights / heights.sum(), abs=0.02)


def test_a_batch_of_exponentials_follows_new_rows(tmp_path):
    m = cj.Model()
    rate, t = m.param("rate", cj.LogNormal(0, 1)), m.data("t", [0.5, 1, 2])
    moves = cj.expm(t[:, None, None] * rate * np.array([[-1, 1], [1, -1]]))
    m.observe("y", cj.Binomial(20, moves[:, 0, 1]), [4, 7, 9])
    m.fit(seed=1, draws=100).save(tmp_path / "fit.nc")
    fit, times = cj.load(tmp_path / "fit.nc"), np.array([3, 0.1])
    expected = 10 * (1 - np.exp(-2 * fit["rate"].draws[..., None] * times))
    np.testing.assert_allclose(fit.predict({"t": times}).expected("y").draws, expected)
