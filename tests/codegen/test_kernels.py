import itertools

import numpy as np
import pytest

from conjugo.native import load_library
from conjugo.native.routines import routine_address

SIZES = [1, 2, 3, 4, 5, 9, 17, 40]
GUARD = 12345.0


def run(name, shape, *arguments):
    """Call a kernel on an output full of NaN, and check that it writes nothing on either side."""
    buffer = np.full(int(np.prod(shape)) + 32, GUARD)
    out = buffer[16:-16]
    out[:] = np.nan
    assert load_library("conjugo.codegen.kernels.linear_algebra").call(name, out, *arguments) == 0
    assert (buffer[:16] == GUARD).all() and (buffer[-16:] == GUARD).all()
    return out.reshape(shape)


@pytest.fixture(params=["loops", "scipy"])
def routine(request):
    return lambda name: routine_address(name, 1 if request.param == "loops" else 10**12)


def covariances(random, batch, size):
    root = random.normal(size=(batch, size, size + 3))
    return root @ root.mT


def spoil_upper(matrices):
    return np.where(np.tri(matrices.shape[-1], dtype=bool), matrices, np.nan)


@pytest.mark.parametrize("name", ["matmul", "cholesky", "solve_triangular"])
def test_only_large_problems_use_scipy(name):
    assert routine_address(name, 10) == 0
    assert routine_address(name, 10**9) != 0


@pytest.mark.parametrize("flips", list(itertools.product([0, 1], repeat=2)))
def test_matmul(routine, flips):
    random = np.random.default_rng(1)
    for rows, inner, columns in itertools.product([0, 1, 2, 5, 19], repeat=3):
        a, b = random.normal(size=(2, rows, inner)), random.normal(size=(2, inner, columns))
        stored = [np.ascontiguousarray(m.mT if flip else m) for m, flip in zip((a, b), flips, strict=True)]
        found = run("matmul", (2, rows, columns), *stored, 2, rows, inner, columns, *flips, routine("matmul"))
        np.testing.assert_allclose(found, a @ b, atol=1e-13)


@pytest.mark.parametrize("size", [0, *SIZES])
def test_cholesky_reads_the_lower_triangle(routine, size):
    a = covariances(np.random.default_rng(size), 3, size)
    found = run("cholesky", a.shape, spoil_upper(a), 3, size, routine("cholesky"))
    np.testing.assert_allclose(found, np.linalg.cholesky(a), atol=1e-11)
    assert not np.triu(found, 1).any()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -1e6])
def test_cholesky_failure_spoils_only_that_matrix(routine, bad):
    for row, column in zip(*np.tril_indices(4), strict=True):
        a = covariances(np.random.default_rng(2), 3, 4)
        a[1, row, column] = bad
        found = run("cholesky", a.shape, a, 3, 4, routine("cholesky"))
        assert np.isnan(found[1]).all()
        np.testing.assert_allclose(found[::2], np.linalg.cholesky(a[::2]), atol=1e-12)


def test_cholesky_refuses_a_singular_matrix(routine):
    assert np.isnan(run("cholesky", (2, 2), np.ones((2, 2)), 1, 2, routine("cholesky"))).all()


@pytest.mark.parametrize("transpose", [0, 1])
def test_solve_triangular(routine, transpose):
    random = np.random.default_rng(3)
    for size, columns in itertools.product([0, *SIZES], [0, 1, 2, 7, 21]):
        lower, b = np.linalg.cholesky(covariances(random, 2, size)), random.normal(size=(2, size, columns))
        sizes = (2, size, columns, transpose, routine("solve_triangular"))
        found = run("solve_triangular", b.shape, spoil_upper(lower), b, *sizes)
        np.testing.assert_allclose(found, np.linalg.solve(lower.mT if transpose else lower, b), atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 30, 1), (3, 5, 1), (1, 4, 6), (2, 3, 11), (2, 0, 3)])
def test_scans(shape):
    random = np.random.default_rng(4)
    a = random.normal(size=shape)
    hostile = np.where(random.random(shape) < 0.2, random.choice([np.nan, np.inf, -np.inf], shape), a)
    for values in (a, hostile, np.full(shape, -np.inf)):
        with np.errstate(invalid="ignore"):
            forward, backward = values.cumsum(1), values[:, ::-1].cumsum(1)[:, ::-1]
        np.testing.assert_array_equal(run("cumsum", shape, values, *shape, 0), forward)
        np.testing.assert_array_equal(run("cumsum", shape, values, *shape, 1), backward)
        largest = run("maximum", shape[::2], values, *shape)
        np.testing.assert_array_equal(largest, values.max(1, initial=-np.inf))
