"""Far tails, edges and huge parameters, against mpmath."""

import math

import mpmath
import numpy as np
import pytest
from mpmath import log, loggamma, mpf
from numpy.testing import assert_allclose, assert_array_equal

from conjugo import distributions as cj
from conjugo import ir

INF = math.inf


@pytest.fixture(autouse=True)
def _digits():
    with mpmath.workdps(60):
        yield


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def log_choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


FORMULAS = {
    "Beta": lambda x, a, b: (a - 1) * log(x) + (b - 1) * log(1 - x) - log_beta(a, b),
    "Gamma": lambda x, a, b: (a - 1) * log(x) - b * x + a * log(b) - loggamma(a),
    "InverseGamma": lambda x, a, b: -(a + 1) * log(x) - b / x + a * log(b) - loggamma(a),
    "BetaPrime": lambda x, a, b, s: (a - 1) * log(x / s) - (a + b) * log(1 + x / s) - log_beta(a, b) - log(s),
    "StudentT": lambda x, df, m, s: (
        -(df + 1) / 2 * log(1 + ((x - m) / s) ** 2 / df) - log_beta(df / 2, mpf(0.5)) - log(df) / 2 - log(s)
    ),
    "Poisson": lambda k, rate: k * log(rate) - rate - loggamma(k + 1),
    "Binomial": lambda k, n, p: log_choose(n, k) + k * log(p) + (n - k) * log(1 - p),
    "NegativeBinomial": lambda k, r, p: log_choose(k + r - 1, k) + r * log(p) + k * log(1 - p),
    "BetaBinomial": lambda k, n, a, b: log_choose(n, k) + log_beta(a + k, b + n - k) - log_beta(a, b),
    "BetaNegativeBinomial": lambda k, r, a, b: (
        log_choose(k + r - 1, k) + log_beta(a + r, b + k) - log_beta(a, b)
    ),
}


@pytest.mark.parametrize(
    "law",
    [
        cj.Beta(3e9, 2e9),
        cj.Beta(2, 5e12),
        cj.Beta(0.01, 3),
        cj.Gamma(1e10, rate=3),
        cj.Gamma(0.02, rate=3),
        cj.InverseGamma(1e10, scale=3),
        cj.BetaPrime(3e9, 2e9, scale=2),
        cj.StudentT(1e14, 1, 2),
        cj.StudentT(0.3, 1, 2),
        cj.Poisson(1e12),
        cj.Binomial(5e12, 0.3),
        cj.Binomial(5e12, 1e-12),
        cj.NegativeBinomial(1e11, 0.25),
        cj.BetaBinomial(1e10, 3e9, 2e9),
        cj.BetaBinomial(1e7, 0.5, 2),
        cj.BetaNegativeBinomial(1e9, 3e9, 2e9),
        cj.BetaNegativeBinomial(2, 0.7, 3),
    ],
    ids=repr,
)
def test_extreme_parameters(law):
    q = np.array([1e-3, 0.025, 0.5, 0.9, 1 - 1e-7])
    x = law.quantile(q)
    terms = [mpf(float(term)) for term in law.terms.values()]
    assert_allclose(
        law.logpdf(x), [float(FORMULAS[law.family](mpf(at), *terms)) for at in x], atol=1e-8, rtol=1e-12
    )
    if law.discrete:
        assert_allclose(law.cdf(x) - law.cdf(x - 1), law.pdf(x), rtol=1e-4, atol=1e-15)
        assert (law.cdf(x - 1) < q).all()
        assert (q <= law.cdf(x) + 1e-14).all()
    else:
        assert_allclose(law.cdf(x), q, rtol=1e-8)
        assert_allclose(law.survival(x), 1 - q, rtol=1e-8)
    ((low, high),) = law.hpd(0.95)
    held = law.cdf(high) - law.cdf(low - law.discrete)
    assert 0.95 - 1e-9 <= held <= 0.95 + 1e-9 + law.discrete * min(law.pdf([low, high]))
    share = (law.sample(20_000, seed=0) <= x[3]).mean()
    assert share == pytest.approx(law.cdf(x[3]), abs=5 * 0.3 / math.sqrt(20_000))  # false alarms: 6e-7


def test_huge_vectors():
    alpha, x = [3e9, 2e9], [0.600001, 1 - 0.600001]
    assert cj.Dirichlet(alpha).logpdf(x) == pytest.approx(cj.Beta(*alpha).logpdf(x[0]), abs=1e-9)
    counts = [6e9 + 1e4, 4e9 - 1e4]
    assert cj.Multinomial(1e10, [0.6, 0.4]).logpdf(counts) == pytest.approx(
        cj.Binomial(1e10, 0.6).logpdf(counts[0]), abs=1e-9
    )
    expected = cj.BetaBinomial(1e10, *alpha).logpdf(counts[0])
    assert cj.DirichletMultinomial(1e10, alpha).logpdf(counts) == pytest.approx(expected, abs=1e-9)
    assert cj.Beta(3e9 + 1, 2e9 + 1).sd() == pytest.approx(6.928203228313e-6, rel=1e-11)


@pytest.mark.parametrize(
    ("law", "x", "upper", "exact"),
    [
        (cj.Normal(0, 1), -40, False, lambda: mpmath.ncdf(-40)),
        (
            cj.StudentT(3),
            1e120,
            True,
            lambda: mpmath.betainc(1.5, 0.5, 0, 3 / (3 + mpf(1e120) ** 2), True) / 2,
        ),
        (cj.Cauchy(), -1e200, False, lambda: mpmath.acot(1e200) / mpmath.pi),
        (cj.Laplace(), 2000, True, lambda: mpmath.exp(-2000) / 2),
        (cj.Logistic(), -2000, False, lambda: mpmath.exp(-2000)),
        (cj.HalfNormal(1), 1e-200, False, lambda: mpmath.erf(1e-200 / mpmath.sqrt(2))),
        (cj.HalfNormal(1), 50, True, lambda: 2 * mpmath.ncdf(-50)),
        (cj.HalfStudentT(1), 1e-200, False, lambda: 2e-200 / mpmath.pi),
        (cj.Gamma(3, rate=1), 2000, True, lambda: mpmath.gammainc(3, 2000, regularized=True)),
        (cj.Weibull(4, scale=1), 1e-100, False, lambda: mpf(1e-100) ** 4),
        (cj.Beta(400, 2), 0.01, False, lambda: mpmath.betainc(400, 2, 0, 0.01, True)),
        (cj.Poisson(2000), 1, False, lambda: 2001 * mpmath.exp(-2000)),
        (cj.Binomial(100, logit=40), 0, False, lambda: (1 + mpmath.exp(40)) ** -100),
        (cj.Bernoulli(probit=50), 0, False, lambda: mpmath.ncdf(-50)),
        (
            cj.BetaBinomial(900, 300, 700),
            899,
            True,
            lambda: mpmath.exp(log_beta(1200, 700) - log_beta(300, 700)),
        ),
        (cj.Beta(0.5, 1).transformed("logit"), -3000, False, lambda: mpmath.exp(-1500)),
        (
            cj.Gamma(0.001, rate=1).transformed("log"),
            -2000,
            False,
            lambda: mpmath.exp(-2) / mpmath.gamma(1.001),
        ),
    ],
    ids=lambda value: repr(value) if isinstance(value, cj.Distribution) else "",
)
def test_far_tails(law, x, upper, exact):
    found = (
        (law.logsurvival(x), law.log_survival(x).value) if upper else (law.logcdf(x), law.log_cdf(x).value)
    )
    assert_allclose(found, float(log(exact())), rtol=1e-11)


def test_normal_truncated_far_out():
    assert cj.Normal(0, 1).logcdf(-40) == pytest.approx(-804.6084420138, abs=1e-9)
    assert cj.Truncated(cj.Normal(-40, 1), low=0).mean() == pytest.approx(0.02496884720726, rel=1e-9)
    law = cj.Truncated(cj.Normal(0, 1), 40, 41)
    assert_allclose(law.logpdf([39, 40.5]), [-INF, -16.43549651945], rtol=1e-11)
    assert law.mean() == pytest.approx(40.02496884721, abs=1e-10)
    draws = law.sample(10_000, seed=0)
    assert ((draws >= 40) & (draws <= 41)).all()


@pytest.mark.parametrize(
    ("size", "expected"), [(5e3, -22.02424546369), (5e12, -23.79503543245), (5e18, -23.7950354344)]
)
def test_beta_binomial_reaches_the_binomial(size, expected):
    law = cj.BetaBinomial(1000, size, size)
    assert_allclose([law.logpdf(400), law.log_density(400).value], expected, atol=1e-10)


def test_negative_binomial_reaches_the_poisson():
    law, limit = cj.NegativeBinomial(mean=7, dispersion=1e18), cj.Poisson(7)
    assert_allclose([law.logpdf(3), law.log_density(3).value], limit.logpdf(3), atol=1e-12)
    assert_allclose([law.cdf(3), law.var()], [limit.cdf(3), 7], rtol=1e-12)


@pytest.mark.parametrize(
    ("law", "x", "expected"),
    [
        (cj.Beta(1, 5), [0, 1], [math.log(5), -INF]),
        (cj.Beta(0.5, 1), [0, 1], [INF, math.log(0.5)]),
        (cj.Gamma([0.5, 1, 20], rate=3), 0, [INF, math.log(3), -INF]),
        (cj.Weibull([0.5, 1, 2], scale=2), 0, [INF, -math.log(2), -INF]),
        (cj.BetaPrime([0.5, 1, 2], 3), 0, [INF, math.log(3), -INF]),
        (cj.InverseGamma(2, scale=1), 0, -INF),
        (cj.LogNormal(0, 1), 0, -INF),
        (cj.Poisson(0), [0, 1], [0, -INF]),
        (cj.Poisson(log_rate=-INF), [0, 1], [0, -INF]),
        (cj.Bernoulli([0, 1]), [[0], [1]], [[0, -INF], [-INF, 0]]),
        (cj.Bernoulli(logit=[-INF, 800]), 0, [0, -800]),
        (cj.Binomial(3, [0, 1]), [[0], [3]], [[0, -INF], [-INF, 0]]),
        (cj.Binomial(3, logit=[INF, 800]), [[0], [3]], [[-INF, -2400], [0, 0]]),
        (cj.Binomial(0, 0.3), 0, 0),
        (cj.BetaBinomial(0, 2, 3), 0, 0),
        (cj.NegativeBinomial(2, 1), [0, 1], [0, -INF]),
        (cj.NegativeBinomial(mean=0, dispersion=2), [0, 1], [0, -INF]),
        (cj.Categorical(logit=[0, -INF, -900]), [0, 1, 2], [0, -INF, -900]),
        (cj.OrderedLogistic(900, [0, 1]), [0, 2], [-900, 0]),
        (cj.Multinomial(2, [0, 1]), [[0, 2], [1, 1]], [0, -INF]),
        (cj.Multinomial(0, [0.5, 0.5]), [0, 0], 0),
        (cj.Dirichlet([1, 2]), [[0, 1], [1, 0]], [math.log(2), -INF]),
        (cj.Flat(), [0, 1e300], [0, 0]),
        (cj.Truncated(cj.HalfFlat(), high=5), [-1, 0, 5, 6], [-INF, 0, 0, -INF]),
    ],
    ids=lambda value: repr(value) if isinstance(value, cj.Distribution) else "",
)
def test_edges(law, x, expected):
    assert_allclose(law.logpdf(x), expected, atol=1e-14)
    assert_allclose(law.log_probability(x).value, expected, atol=1e-14)


def test_gradients_are_finite_at_edges():
    theta = ir.variable("theta")
    terms = [
        (cj.Poisson(theta).log_density(0), 0),
        (cj.Binomial(3, theta).log_density(3), 1),
        (cj.Bernoulli(theta).log_density([0, 0]), 0),
        (cj.Beta(1, 5).log_density(theta), 0),
        (cj.Weibull(theta, scale=2).log_survival([0, 1]), 1.5),
        (cj.Truncated(cj.Normal(theta, 1), [-INF, 0, 50], [0, INF, 51]).log_density([-1, 1, 50]), 0),
        (cj.Truncated(cj.Gamma(theta, rate=theta), 0, 5).log_density(1), 0.5),
        (cj.Truncated(cj.Cauchy(theta, 1), 0).log_density(1), 0),
        (cj.Mixture([0.5, 0.5], [cj.Normal(0, 1), cj.LogNormal(theta, 1)]).log_density([-1, 0, 1]), 0),
    ]
    for term, value in terms:
        assert np.isfinite(ir.evaluate([term.sum(), *ir.gradient(term, [theta])], {"theta": value})).all(), (
            term
        )


def test_sparse_dirichlet_draws():
    draws = cj.Dirichlet([0.001] * 3).sample(200_000, seed=0)
    assert_allclose(draws.sum(1), 1)
    error = math.sqrt(0.990855 * 0.009145 / len(draws))
    assert (draws.max(1) > 0.99).mean() == pytest.approx(0.990855, abs=5 * error)  # false alarms: 6e-7
    assert_allclose(draws.mean(0), 1 / 3, atol=5.2 * math.sqrt(2 / 9 / len(draws)))


def test_highest_density_regions():
    assert_allclose(cj.Beta(1, 21).hpd(0.95), [(0, 0.1329459110265)], atol=1e-12)
    assert_allclose(cj.Beta(21, 1).hpd(0.95), [(1 - 0.1329459110265, 1)], atol=1e-12)
    edge = math.sin(math.pi / 2 * 0.45) ** 2
    assert_allclose(cj.Beta(0.5, 0.5).hpd(0.9), [(0, edge), (1 - edge, 1)], atol=1e-10)
    apart, z = cj.Mixture([0.5, 0.5], [cj.Normal(-10, 1), cj.Normal(10, 1)]), 1.959963984540054
    assert_allclose(apart.hpd(0.95), [(-10 - z, -10 + z), (10 - z, 10 + z)], atol=1e-10)
    assert apart.median() == pytest.approx(0, abs=1e-12)
    assert cj.Categorical([0.4, 0.05, 0.25, 0.3]).hpd(0.9) == [(0, 0), (2, 3)]
    assert cj.Uniform(0, 1).hpd(0.5) == [(0.25, 0.75)]
    steps = cj.Mixture([0.5, 0.5], [cj.Uniform(0, 1), cj.Uniform(2, 6)])
    (first, second) = steps.hpd(0.75)
    assert_allclose([*first, second[1] - second[0]], [0, 1, 2], atol=1e-9)
    assert_allclose(steps.hpd(1), [(0, 1), (2, 6)], atol=1e-9)
    assert_allclose(cj.Normal([0, 1], 1).hpd(0.95), [[(-z, z)], [(1 - z, 1 + z)]])


def test_moments_that_do_not_exist():
    assert_array_equal(cj.StudentT([1, 2, 4]).mean(), [math.nan, 0, 0])
    assert_array_equal(cj.StudentT([1, 2, 4]).var(), [math.nan, INF, 2])
    assert_array_equal(cj.Truncated(cj.Cauchy(), [0, -INF], [INF, 0]).mean(), [INF, -INF])
    assert cj.StudentT(30).transformed("exp").mean() == INF
    assert cj.Truncated(cj.BetaNegativeBinomial(2, 0.7, 3), low=1).mean() == INF
    slow = cj.Truncated(cj.Pareto(1, 1.01), low=2)
    assert (slow.mean(), slow.sd()) == (pytest.approx(202, rel=1e-9), INF)


@pytest.mark.parametrize(("size", "eta"), [(2, 0.7), (3, 2.5), (6, 1), (10, 4)])
def test_lkj_normalising_constant(size, eta):
    """Equation 16 of Lewandowski, Kurowicka and Joe (2009)."""
    constant = sum(
        (2 * eta - 2 + m) * m * log(2) + m * log_beta(*[mpf(eta) + mpf(m - 1) / 2] * 2)
        for m in range(1, size)
    )
    assert cj.LKJ(size, eta).logpdf(np.eye(size)) == pytest.approx(-float(constant), rel=1e-12)


@pytest.mark.parametrize(("a", "b"), [(2.5, 40), (0.2, 0.3), (3000, 9000)])
def test_many_beta_binomial_tails_at_once(a, b):
    from scipy import special, stats

    counts = np.arange(301)
    masses, found = stats.betabinom.logpmf(counts, 300, a, b), cj.BetaBinomial(300, a, b)
    beyond = [special.logsumexp(masses[at + 1 :]) for at in counts[:-1]]
    np.testing.assert_allclose(found.logcdf(counts), np.logaddexp.accumulate(masses), 1e-9, 1e-9)
    np.testing.assert_allclose(found.logsurvival(counts), [*beyond, -np.inf], 1e-9, 1e-9)
