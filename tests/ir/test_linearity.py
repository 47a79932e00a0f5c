import numpy as np
import pytest

from conjugo import ir
from conjugo.reduce.gaussian.linear import Linearisation, entries
from support.random_graphs import RandomGraph

LOWER = np.tril(np.arange(1.0, 10).reshape(3, 3))
X, OTHER = ir.variable("x", (3,)), ir.variable("other", (3,))


def holds(name):
    return lambda expr: name in expr.variables


@pytest.mark.parametrize("seed", range(40))
def test_what_is_called_affine_is_affine(seed):
    graph = RandomGraph(seed)
    for name, value in graph.values.items():
        affine = [expr for expr, _ in graph.pool if ir.is_affine(expr, holds(name))]
        assert affine
        step = graph.random.normal(size=value.shape)
        values = (ir.evaluate(affine, graph.values | {name: value + at * step}) for at in (-1, 0, 1))
        for below, middle, above in zip(*values, strict=True):
            np.testing.assert_allclose(below + above, 2 * middle, atol=1e-9)


@pytest.mark.parametrize(
    "expr",
    [X * (X + 1), 1 / X, ir.where(X, OTHER, 0), ir.solve_triangular(ir.diag(X), OTHER), ir.max(X), abs(X)],
    ids=repr,
)
def test_near_misses_are_not_affine(expr):
    assert not ir.is_affine(expr, holds("x"))


@pytest.mark.parametrize(
    "expr",
    [
        ir.solve_triangular(LOWER, X + 1),
        ir.solve_triangular(LOWER, ir.stack([X, 2 - X], 1), transpose=True),
        ir.scatter_add(X * OTHER, [ir.constant([1, 1, 0])], (4,)),
        ir.where(np.array([0, 2, 1]), X / OTHER, -X) - ir.cumsum(X + X),
    ],
    ids=repr,
)
def test_a_form_has_the_value_of_its_expression(expr):
    point = {"x": np.array([0.3, -1.1, 2.0]), "other": np.array([1.5, 0.7, -0.4])}
    assert ir.is_affine(expr, holds("x"))
    total = np.zeros(expr.size)
    for term in Linearisation(frozenset({"x"})).form(expr):
        assert term.leaf is X or "x" not in term.leaf.variables
        elements, columns, values, ids = entries(term, expr.shape)
        leaf, multiplier = ir.evaluate([term.leaf, term.multiplier], point)
        np.add.at(total, elements, values * multiplier.ravel()[ids] * leaf.ravel()[columns])
    np.testing.assert_allclose(total, ir.evaluate([expr], point)[0].ravel(), atol=1e-12)
