"""Sparse factorisations and products, against dense NumPy."""

import pickle

import numpy as np
import pytest
from scipy import sparse

from conjugo import ir
from conjugo.codegen import Program
from conjugo.ir import sparsity as structure


def _grid(side):
    cells = np.arange(side * side).reshape(side, side)
    rows = np.r_[cells[1:].ravel(), cells[:, 1:].ravel()]
    return rows, np.r_[cells[:-1].ravel(), cells[:, :-1].ravel()], side * side


def _links(kind, generator):
    match kind:
        case "one":
            return np.empty(0, int), np.empty(0, int), 1
        case "diagonal":
            return np.empty(0, int), np.empty(0, int), 7
        case "chain":
            return np.arange(1, 60), np.arange(59), 60
        case "grid":
            return _grid(22)
        case "dense":
            return *np.tril_indices(170, -1), 170
        case "crossed":
            return generator.integers(150, size=1500), 150 + generator.integers(130, size=1500), 280
        case "arrow":
            return np.repeat(np.arange(300, 312), 300), np.tile(np.arange(300), 12), 312
    size = int(generator.integers(2, 90))
    return *generator.integers(size, size=(2, generator.integers(6 * size))), size


def _case(kind):
    """A sparsity with repeated entries on both sides of the diagonal, its entries, and the dense matrix."""
    generator = np.random.default_rng(KINDS.index(kind))
    rows, columns, size = _links(kind, generator)
    values = generator.normal(size=len(rows))
    dominant = np.bincount(np.r_[rows, columns], np.abs(np.r_[values, values]), size) + 0.1
    rows, columns = np.r_[rows, :size], np.r_[columns, :size]
    return ir.Sparsity(rows, columns, size), np.r_[values, dominant], generator


def _dense(sparsity, entries):
    rows, columns = sparsity.rows, sparsity.columns
    places = [ir.constant(rows), ir.constant(columns)]
    half = ir.scatter_add(entries * np.where(rows == columns, 0.5, 1), places, (sparsity.size,) * 2)
    return half + half.T


def _both_ways(symbols, values, outputs):
    """The outputs by the evaluator, after checking that the compiler agrees."""
    found = ir.evaluate(outputs, {one.attr.name: value for one, value in zip(symbols, values, strict=True)})
    native = Program(symbols, ir.constant(0), outputs).instance()(np.concatenate(values))[1]
    np.testing.assert_allclose(native, np.concatenate([one.ravel() for one in found]), rtol=1e-10, atol=1e-12)
    return found


KINDS = ["one", "diagonal", "chain", "grid", "dense", "crossed", "arrow", *(f"random {n}" for n in range(12))]


@pytest.mark.parametrize("kind", KINDS)
def test_the_factor_and_its_derivatives_match_dense_algebra(kind):
    sparsity, values, generator = _case(kind)
    entries, vector = ir.variable("e", values.shape), ir.variable("v", (sparsity.size,))
    factor, matrix, order = ir.SparseCholesky(sparsity, entries), _dense(sparsity, entries), sparsity.order
    lower, weights = ir.cholesky(matrix[order][:, order]), generator.normal(size=(2, sparsity.size))
    twins = [
        (factor.log_root, factor.whiten(vector), factor.colour(vector), factor.times(vector)),
        (
            ir.log(ir.diagonal(lower)).sum(),
            ir.solve_triangular(lower, vector[order]),
            ir.solve_triangular(lower, vector, transpose=True)[np.argsort(order)],
            matrix @ vector,
        ),
    ]
    fast, slow = (
        [*parts, *ir.gradient(parts[0] + parts[1] @ weights[0] + parts[2] @ weights[1], [entries, vector])]
        for parts in twins
    )
    point = values, generator.normal(size=sparsity.size)
    *found, selected, variances = _both_ways(
        [entries, vector], point, [*fast, factor.selected_inverse, factor.variances]
    )
    *expected, dense = ir.evaluate([*slow, matrix], dict(zip("ev", point, strict=True)))
    for one, twin in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, twin, rtol=1e-8, atol=1e-10)
    inverse = np.linalg.inv(dense)
    np.testing.assert_allclose(selected, inverse[sparsity.rows, sparsity.columns], rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(variances, np.diag(inverse), rtol=1e-8)


@pytest.mark.parametrize("bad", [-1.0, 1.0, np.nan, np.inf])
def test_a_matrix_that_is_not_positive_definite_gives_nan(bad):
    factor = ir.SparseCholesky(ir.Sparsity([0, 1, 1], [0, 0, 1], 2), [1.0, 1.0, bad])
    assert np.isnan(factor.log_root.value)
    assert np.isnan(factor.solve([1, 2]).value).all()


def test_the_order_keeps_the_fill_of_a_shuffled_map_low():
    rows, columns, size = _grid(60)
    shuffled = np.random.default_rng(0).permutation(size)
    # A banded order takes size * side^2 / 2 multiplications, and nested dissection about 10 side^3.
    assert ir.Sparsity(shuffled[rows], shuffled[columns], size).work < 10 * 60**3


def test_too_much_fill_is_refused(monkeypatch):
    monkeypatch.setattr(structure, "LARGEST_FACTOR", 1000)
    with pytest.raises(ir.TooMuchFill):
        ir.Sparsity(*_grid(20))


def test_a_factor_survives_pickling():
    sparsity, values, _ = _case("grid")
    log_root = ir.SparseCholesky(sparsity, ir.variable("s") * values).log_root
    before = ir.evaluate([log_root], {"s": 2.0})
    assert ir.evaluate([pickle.loads(pickle.dumps(log_root))], {"s": 2.0}) == before


@pytest.mark.parametrize("seed", range(6))
def test_row_products_match_dense_algebra(seed):
    generator = np.random.default_rng(seed)
    left, right = (generator.normal(size=(40, n)) * (generator.random((40, n)) < 0.2) for n in (9, 13))
    symmetric = seed % 2
    products = ir.RowProducts(sparse.csr_array(left), None if symmetric else sparse.csr_array(right))
    weights, values = ir.variable("w", (40,)), generator.normal(size=40)
    adjoint = generator.normal(size=len(products.rows))
    entries = products.entries(weights)
    found, slopes = _both_ways([weights], [values], [entries, *ir.gradient(entries @ adjoint, [weights])])
    right = left if symmetric else right
    dense = left.T @ (values[:, None] * right)
    rebuilt, matrix = np.zeros((2, *dense.shape))
    rebuilt[products.rows, products.columns], matrix[products.rows, products.columns] = found, adjoint
    np.testing.assert_allclose(rebuilt, np.tril(dense) if symmetric else dense, atol=1e-12)
    np.testing.assert_allclose(slopes, np.einsum("ra,ab,rb->r", left, matrix, right), atol=1e-12)
