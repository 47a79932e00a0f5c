"""Skewed, circular and piecewise families at parameters that the shared battery does not reach."""

import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import conjugo as cj
from conjugo.distributions.hazards import Cox


@pytest.mark.parametrize("alpha", [-300, -2, 0, 0.01, 7, 300])
def test_the_tails_of_a_skew_normal(alpha):
    law, x = cj.SkewNormal(0, 1, alpha), np.array([-6, -0.3, -0.01, 0, 0.004, 1, 9])
    thin = np.abs(x * alpha) < 25
    reference = stats.skewnorm(alpha)
    assert_allclose(law.cdf(x[thin]), reference.cdf(x[thin]), rtol=1e-6)
    assert_allclose(law.survival(x[thin]), reference.sf(x[thin]), rtol=1e-6)
    assert_allclose(law.cdf(law.quantile([1e-200, 0.2])), [1e-200, 0.2], rtol=1e-8)


@pytest.mark.parametrize("beta", [1e-9, 1e-3, 0.15, 1e4])
def test_an_ex_gaussian_from_nearly_normal_to_nearly_exponential(beta):
    with mpmath.workdps(60):
        rate, x = 1 / mpmath.mpf(beta), [-30, -1, 2, 40]
        expected = [float(rate * (rate / 2 - at) + mpmath.log(rate * mpmath.ncdf(at - rate))) for at in x]
    assert_allclose(cj.ExGaussian(0, 1, beta).logpdf(x), expected, rtol=1e-11)


@pytest.mark.parametrize("kappa", [1e-6, 14.99, 15.01, 300, 1e7])
@pytest.mark.parametrize("loc", [-3.1, 1, 8])
def test_von_mises_wraps_around(loc, kappa):
    law, reference = cj.VonMises(loc, kappa), stats.vonmises(kappa, loc)
    x = law.sample(5, seed=0)
    assert_allclose(law.logpdf(x), reference.logpdf(x), rtol=1e-8)
    assert_allclose(law.cdf(x), reference.cdf(x) - reference.cdf(-math.pi), atol=1e-5)  # SciPy's accuracy
    assert_allclose(law.cdf(x) + law.survival(x), 1, rtol=1e-11)
    assert law.mean() == pytest.approx(math.remainder(loc, 2 * math.pi))


def test_each_stratum_is_piecewise_exponential_and_expects_a_restricted_mean():
    rates, starts = np.array([[1, 0.2, 3], [0.5, 2, 2]]), np.array([[0, 1, 1.5], [0, 0.3, 9]])
    law, x = Cox(rates, starts, [0.4, -1], [1, 0], 2.0), np.array([[0.0], [0.3], [1.2], [20]])
    for row, (stratum, log_ratio) in enumerate([(1, 0.4), (0, -1)]):
        own = cj.PiecewiseExponential(rates[stratum], starts[stratum], log_ratio)
        assert_allclose(law.logpdf(x)[:, row], own.logpdf(x[:, 0]))
        assert law.quantile(0.7)[row] == pytest.approx(own.quantile(0.7))
        area = integrate.quad(own.survival, 0, 2, points=[0.3, 1, 1.5])[0]
        assert law.mean_expression().value[row] == pytest.approx(area)


def test_one_period_is_exponential_and_starts_are_checked():
    assert_allclose(cj.PiecewiseExponential([2], [0]).logpdf([0, 3]), stats.expon(0, 0.5).logpdf([0, 3]))
    for starts in ([1, 2], [0, 0], [0]):
        with pytest.raises(cj.ConjugoError, match="start"):
            cj.PiecewiseExponential([1, 2], starts)
