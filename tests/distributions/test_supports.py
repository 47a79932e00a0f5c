import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conjugo import distributions as cj
from conjugo import ir
from conjugo.errors import ConjugoError

INF = math.inf
LIMIT = ir.variable("limit", low=0)
KNOWN = {"limit": 1.5}


def everything(value):
    return value


def below_diagonal(offset):
    return lambda value: value[(..., *np.tril_indices(value.shape[-1], offset))]


# Each with the coordinates in which densities on it are written.
CASES = [
    (cj.Interval(), (3,), everything),
    (cj.Interval(2), (), everything),
    (cj.Interval(None, -1), (2, 2), everything),
    (cj.Interval(-1, 3), (3,), everything),
    (cj.Interval([0, -INF, 1, -INF], [2, 5, INF, INF]), (2, 4), everything),
    (cj.Interval(-LIMIT, LIMIT), (3,), everything),
    (cj.Interval(ir.stack([LIMIT, -INF]), ir.stack([INF, LIMIT])), (2,), everything),
    (cj.Ordered(cj.Interval()), (2, 4), everything),
    (cj.Ordered(cj.Interval()), (1,), everything),
    (cj.Ordered(cj.Interval(LIMIT)), (4,), everything),
    (cj.Ordered(cj.Interval(None, 2)), (4,), everything),
    (cj.Ordered(cj.Interval(-1, LIMIT)), (2, 3), everything),
    (cj.Simplex(), (2,), lambda value: value[..., :-1]),
    (cj.Simplex(), (2, 5), lambda value: value[..., :-1]),
    (cj.MeanAndVariance(), (3, 2), everything),
    (cj.CorrelationMatrix(), (2, 2), below_diagonal(-1)),
    (cj.CorrelationMatrix(), (2, 5, 5), below_diagonal(-1)),
    (cj.CovarianceMatrix(), (1, 1), below_diagonal(0)),
    (cj.CovarianceMatrix(), (2, 4, 4), below_diagonal(0)),
]


@pytest.mark.parametrize(("support", "shape", "coordinates"), CASES)
def test_round_trip_and_jacobian(support, shape, coordinates):
    free = ir.variable("u", support.free_shape(shape))
    value, jacobian = support.constrain(free, shape)
    assert (value.shape, jacobian.shape) == (shape, ())
    u = np.random.default_rng(0).normal(size=free.shape)
    x, log_determinant, slope = ir.evaluate(
        [value, jacobian, *ir.gradient(value.sum() + jacobian, [free])], KNOWN | {"u": u}
    )
    back, inside = ir.evaluate([support.unconstrain(ir.constant(x)), support.contains(ir.constant(x))], KNOWN)
    assert_allclose(back, u, atol=1e-9)
    assert inside.shape == shape[: len(shape) - support.event_ndim]
    assert inside.all()
    assert support.fixed().contains(ir.constant(x)).value.all()
    assert np.isfinite(slope).all()
    assert support.bounds().low <= x.min() <= x.max() <= support.bounds().high + 1e-15

    def at(point):
        return coordinates(ir.evaluate([value], KNOWN | {"u": point})[0]).ravel()

    steps = 1e-6 * np.eye(u.size).reshape(-1, *u.shape)
    matrix = [(at(u + step) - at(u - step)) / 2e-6 for step in steps]
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-6)


@pytest.mark.parametrize("support", [cj.CorrelationMatrix(), cj.CovarianceMatrix(), cj.Simplex()])
def test_graphs_do_not_grow_and_factors_cancel(support):
    def graph(size):
        shape = (size,) * support.event_ndim
        value, jacobian = support.constrain(ir.variable("u", support.free_shape(shape)), shape)
        return ir.walk([ir.cholesky(value) if support.event_ndim == 2 else ir.log(value), jacobian])

    assert len(graph(3)) == len(graph(30))
    assert not {"cholesky", "log"} & {expr.op for expr in graph(3)}


def test_single_points_have_no_free_coordinates():
    for support, shape in ((cj.Simplex(), (1,)), (cj.CorrelationMatrix(), (1, 1))):
        value, jacobian = support.constrain(ir.zeros(support.free_shape(shape)), shape)
        assert (value.value.item(), jacobian.value) == (1, 0)


@pytest.mark.parametrize(
    ("support", "inside", "outside"),
    [
        (cj.Interval(0, 5, integer=True), [0, 5], [-1, 2.5, 6, math.nan]),
        (cj.Interval(), [0, 1e308], [INF, -INF, math.nan]),
        (cj.Ordered(cj.Interval(0)), [[0, 1], [1, 1]], [[2, 1], [-1, 1]]),
        (cj.Simplex(), [[0, 1], [0.3, 0.7]], [[0.3, 0.6], [-0.5, 1.5]]),
        (cj.Counts(ir.constant(3)), [[0, 3]], [[1, 1], [1.5, 1.5], [-1, 4]]),
        (cj.CovarianceMatrix(), [[[2, 1], [1, 2]]], [[[1, 2], [2, 1]], [[2, 0], [1, 2]]]),
        (cj.CorrelationMatrix(), [np.eye(2)], [2 * np.eye(2), np.ones((2, 2))]),
    ],
)
def test_membership(support, inside, outside):
    found = support.contains(ir.as_expr(np.array(inside + outside))).value
    assert_array_equal(found, [1] * len(inside) + [0] * len(outside))


def test_descriptions_and_hulls():
    n = ir.variable("n", low=0, high=9, integer=True)
    assert cj.Binomial(n, 0.5).support.description == "a whole number from 0 to n"
    assert cj.Binomial(n, 0.5).support.fixed().description == "a whole number from 0 to 9"
    assert cj.Uniform(0, LIMIT).support.fixed().description == "a number of at least 0"
    assert cj.Multinomial(n, [0.5, 0.5]).support.fixed().contains(ir.as_expr([4, 1])).value == 1


def test_sets_with_separate_points_have_no_smooth_map():
    hurdle = cj.Mixture([0.5, 0.5], [cj.PointMass(0.5), cj.Gamma(2, rate=1)])
    for law in (cj.Poisson(1), hurdle, cj.Truncated(hurdle, high=3), cj.Multinomial(2, [0.5, 0.5])):
        with pytest.raises(ConjugoError, match="cannot be moved by a gradient"):
            law.support.constrain(ir.variable("u"), ())
    with pytest.raises(ConjugoError, match="share their limits"):
        cj.Ordered(cj.Interval([0, 1]))
