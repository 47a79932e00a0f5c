import math

import mpmath
import numpy as np
import pytest

from benchmarks.accuracy import CASES, errors
from conjugo.ir import special

OWN_CASES = [case for case in CASES if hasattr(special, case.name)]
COUNTS = {case.name: len(case.draw(np.random.default_rng(0), 1)) for case in OWN_CASES}
INF, NAN = math.inf, math.nan


@pytest.mark.parametrize("case", OWN_CASES, ids=str)
def test_error_against_mpmath(case):
    assert errors(case, getattr(special, case.name)).max() <= case.numpy_bound


@pytest.mark.parametrize("name", COUNTS)
def test_broadcasting(name):
    function, others = getattr(special, name), [0.5] * (COUNTS[name] - 1)
    first = np.arange(1, 7).reshape(2, 3)
    found = function(first, *(np.full(3, other) for other in others))
    assert found.dtype == np.float64 and found.shape == (2, 3)
    assert isinstance(function(6, *others), float) and function(6, *others) == found[1, 2]
    assert function(np.empty((0, 2)), *others).shape == (0, 2)


@pytest.mark.parametrize("name", COUNTS)
def test_nan_in_any_argument_gives_nan(name):
    points = np.where(np.eye(COUNTS[name]), NAN, 0.5)
    assert np.isnan(getattr(special, name)(*points)).all()


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("softplus", [(-INF, 0), (INF, INF), (1e300, 1e300)]),
        ("expit", [(-INF, 0), (0, 0.5), (INF, 1)]),
        ("lgamma", [(0, INF), (-3, INF), (1, 0), (2, 0), (INF, INF), (-INF, INF)]),
        ("digamma", [(0.0, -INF), (-0.0, INF), (-3, NAN), (INF, INF), (-INF, NAN)]),
        ("trigamma", [(0, INF), (-3, INF), (INF, 0), (-INF, NAN)]),
        ("ndtr", [(-INF, 0), (0, 0.5), (INF, 1)]),
        ("log_ndtr", [(-INF, -INF), (INF, 0)]),
        ("mills", [(-INF, INF), (-1e300, 1e300), (INF, 0)]),
        ("stirling_error", [(0, INF), (-1, NAN), (INF, 0)]),
        ("log_rising", [(0, 0, 0), (INF, 0, 0), (0, 1, -INF), (INF, 1, INF), (-1, 2, NAN), (2, -1, NAN)]),
        ("digamma_difference", [(0, 0, 0), (0, 1, INF), (INF, 1, 0), (1, INF, INF), (-1, 2, NAN)]),
        ("log_gamma_lower", [(2, 0, -INF), (2, INF, 0), (0, 1, 0), (-1, 1, NAN), (1, -1, NAN)]),
        ("log_gamma_upper", [(2, 0, 0), (2, INF, -INF), (0, 1, -INF), (-1, 1, NAN), (1, -1, NAN)]),
        ("log_beta_lower", [(2, 3, 0, 1, -INF), (2, 3, 1, 0, 0), (0, 3, 0.5, 0.5, 0), (2, 3, 2, -1, NAN)]),
    ],
)
def test_edges(name, table):
    *points, expected = np.array(table, dtype=float).T
    np.testing.assert_array_equal(getattr(special, name)(*points), expected)


def test_normal_tail():
    assert special.log_ndtr(-40) == pytest.approx(-804.6084420138, abs=1e-10)
    assert special.mills(-40) - 40 == pytest.approx(0.02496884720726, abs=1e-13)


@pytest.mark.parametrize(
    ("a", "expected"), [(5e3, -22.02424546369), (5e12, -23.79503543245), (5e18, -23.7950354344)]
)
def test_beta_binomial_reaches_the_binomial_limit(a, expected):
    ratio = special.log_rising(a, 400) + special.log_rising(a, 600) - special.log_rising(2 * a, 1000)
    assert math.log(math.comb(1000, 400)) + ratio == pytest.approx(expected, abs=1e-10)


def test_closed_forms_where_the_probabilities_underflow():
    assert special.log_gamma_upper(2, 1e5) == pytest.approx(math.log1p(1e5) - 1e5, rel=1e-15)
    assert special.log_gamma_lower(3, 1e-200) == pytest.approx(3 * math.log(1e-200) - math.log(6), rel=1e-15)
    assert special.log_beta_lower(1e6, 1, 0.5, 0.5) == pytest.approx(1e6 * math.log(0.5), rel=1e-15)
    assert special.log_beta_lower(3, 1, 1.0, 1e-30) == pytest.approx(-3e-30, rel=1e-13, abs=0)


def test_lgamma_of_halves():
    for x in np.arange(0.5, 175, 0.5):
        assert special.lgamma(x) == pytest.approx(float(mpmath.loggamma(x)), rel=4e-15, abs=0)
