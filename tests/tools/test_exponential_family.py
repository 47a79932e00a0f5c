import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import conjugo as cj
from support.checks import assert_moments

POISSON = cj.ExponentialFamily(
    lambda rate: -rate, np.log, lambda y: y, lambda y: -special.gammaln(y + 1), bounds=(0, np.inf)
)
BERNOULLI = cj.ExponentialFamily(
    lambda p: np.log(1 - p), lambda p: np.log(p / (1 - p)), lambda y: y, bounds=(0, 1)
)
LOGIT = cj.ExponentialFamily(lambda t: -np.log(1 + np.exp(t)), lambda t: t, lambda y: y)
MEAN = cj.ExponentialFamily(lambda m: -(m**2) / 2, lambda m: m, lambda y: y, stats.norm.logpdf)
VARIANCE = cj.ExponentialFamily(
    lambda v: -np.log(2 * np.pi * v) / 2, lambda v: -0.5 / v, np.square, bounds=(0, np.inf)
)
# The third term has no data of its own; it frees the prior's power of the variance.
NORMAL = cj.ExponentialFamily(
    lambda m, v: -(m**2) / (2 * v) - np.log(v) / 2,
    [lambda m, v: m / v, lambda m, v: -0.5 / v, lambda m, v: -np.log(v)],
    [lambda y: y, np.square, lambda y: 0],
    lambda y: -np.log(2 * np.pi) / 2,
    bounds=[(-np.inf, np.inf), (0, np.inf)],
)


def normal_inverse_gamma(n0, shape, scale):
    return NORMAL.prior(n0, [0, 2 * scale, shape + 1.5 - n0 / 2])


def assert_same(law, exact, tolerance=1e-7):
    levels = [1e-4, 0.025, 0.5, 0.9, 0.9999]
    close = {"abs": tolerance * (exact.ppf(0.75) - exact.ppf(0.25)), "rel": 1e-12}
    assert law.mean() == pytest.approx(exact.mean(), **close)
    assert law.sd() == pytest.approx(exact.std(), **close)
    assert exact.cdf(law.quantile(levels)) == pytest.approx(levels, abs=tolerance)
    assert law.logpdf(exact.ppf(levels[1:-1])) == pytest.approx(
        exact.logpdf(exact.ppf(levels[1:-1])), abs=10 * tolerance
    )


@pytest.mark.parametrize(
    ("family", "e0", "e", "exact"),
    [
        (POISSON, 2, 3, stats.gamma(4, scale=1 / 2)),
        (POISSON, 1e-9, -0.5, stats.gamma(0.5, scale=1e9)),
        (POISSON, 1e12, 2, stats.gamma(3, scale=1e-12)),
        (POISSON, 1e6, 3e6, stats.gamma(3e6 + 1, scale=1e-6)),
        (BERNOULLI, 0, 0, stats.beta(1, 1)),
        (BERNOULLI, -1, -0.5, stats.beta(0.5, 0.5)),
        (BERNOULLI, 1e6, 1e6 - 2, stats.beta(1e6 - 1, 3)),
        (LOGIT, 2, 1, stats.logistic()),
        (MEAN, 1e-10, 0, stats.norm(0, 1e5)),
        (MEAN, 1e6, -5e6, stats.norm(-5, 1e-3)),
        (VARIANCE, 6.4, 4, stats.invgamma(2.2, scale=2)),
    ],
)
def test_summaries_match_closed_forms(family, e0, e, exact):
    assert_same(family.prior(e0, e), exact)


def test_a_vague_prior_keeps_the_mass_that_floats_cannot_reach():
    prior = POISSON.prior(0.001, 0.001 - 1)
    assert prior.log_normaliser == pytest.approx(math.lgamma(0.001) - 0.001 * math.log(0.001), abs=1e-8)
    assert prior.cdf(1e-200) == pytest.approx(stats.gamma.cdf(1e-203, 0.001), rel=1e-8)


def test_update_evidence_and_predictive():
    y = np.array([3, 0, np.nan, 5, 2])
    posterior = POISSON.prior(2, 3).update(y[:2]).update(y[2:])
    assert (posterior.e0, posterior.e) == (6, (13,))
    evidence = 4 * math.log(2) + math.lgamma(14) - math.lgamma(4) - 14 * math.log(6) - math.log(6 * 120 * 2)
    assert posterior.log_evidence == pytest.approx(evidence, abs=1e-10)
    assert posterior.predictive([0, 4, 60, -1]) == pytest.approx(
        stats.nbinom.pmf([0, 4, 60, -1], 14, 6 / 7), rel=1e-9
    )
    assert posterior.mode() == pytest.approx(13 / 6, rel=1e-7)
    assert posterior.interval(0.9) == pytest.approx(stats.gamma(14, scale=1 / 6).interval(0.9))
    assert posterior.hpd(0.9)[0] == pytest.approx(cj.Gamma(14, rate=6).hpd(0.9)[0])


def test_a_mode_and_region_at_the_edge():
    posterior = BERNOULLI.prior(0, 0).update(np.zeros(20))
    assert posterior.mode() == 0
    assert posterior.hpd(0.95) == [pytest.approx((0, 0.1329459110265), abs=1e-9)]


def test_moments_that_do_not_exist():
    assert VARIANCE.prior(5, 4).sd() == math.inf
    assert VARIANCE.prior(5, 4).mean() == pytest.approx(4)
    assert VARIANCE.prior(3, 4).mean() == math.inf


def test_two_sharp_peaks():
    squared = cj.ExponentialFamily(lambda t: -(t**4) / 2, np.square, lambda y: y)
    law = squared.prior(1e4, 4e4)
    assert law.cdf(0) == pytest.approx(0.5)
    assert np.mean(law.hpd(0.9), axis=1) == pytest.approx([-2, 2], abs=1e-4)


def test_two_parameters():
    posterior = normal_inverse_gamma(2, 3, 2).update([1, 2, 3, 6])
    assert posterior.log_evidence == pytest.approx(-13.2009630912, abs=1e-8)
    assert_same(posterior.marginals[0], stats.t(10, 2, math.sqrt(0.5)))
    assert_same(posterior.marginals[1], stats.invgamma(5, scale=15))
    assert posterior.mode() == pytest.approx([2, 15 / 6.5], rel=1e-6)
    assert posterior.predictive(3.0) == pytest.approx(stats.t.pdf(3, 10, 2, math.sqrt(3.5)), rel=1e-8)


def test_two_parameters_and_a_million_rows():
    y = np.random.default_rng(1).normal(5, 2, 1_000_000)
    n, n1 = len(y), len(y) + 2
    shape, scale = 3 + n / 2, 2 + n * y.var() / 2 + n * y.mean() ** 2 / n1
    posterior = normal_inverse_gamma(2, 3, 2).update(y)
    evidence = (
        math.log(2 / n1) / 2 + 3 * math.log(2) + math.lgamma(shape) - math.lgamma(3) - shape * math.log(scale)
    )
    assert posterior.log_evidence == pytest.approx(evidence - n / 2 * math.log(2 * math.pi), abs=1e-6)
    assert posterior.mean() == pytest.approx([y.sum() / n1, scale / (shape - 1)], rel=1e-8)
    assert posterior.sd()[0] == pytest.approx(math.sqrt(scale / (shape - 1) / n1), rel=1e-6)


def test_a_family_with_no_closed_form():
    gamma = cj.ExponentialFamily(
        lambda a, b: a * np.log(b) - special.gammaln(a),
        [lambda a, b: a - 1, lambda a, b: -b],
        [np.log, lambda y: y],
        bounds=[(0, np.inf), (0, np.inf)],
    )
    law = gamma.prior(5, [2, 12])

    def marginal(a):  # the rate integrates to a gamma function
        return math.exp(
            math.lgamma(5 * a + 1) - (5 * a + 1) * math.log(12) - 5 * math.lgamma(a) + 2 * (a - 1)
        )

    assert law.log_normaliser == pytest.approx(math.log(integrate.quad(marginal, 0, 100)[0]), abs=1e-7)


@pytest.mark.parametrize(
    ("family", "e0", "e"),
    [
        (POISSON, 0, 0),
        (POISSON, 1, -1),
        (POISSON, -1, 2),
        (BERNOULLI, -2, -1),
        (BERNOULLI, 3, 4),
        (LOGIT, 1, 1),
        (MEAN, 0, 1),
        (MEAN, -1, 0),
        (VARIANCE, 2, 1),
        (NORMAL, 0, [0, 1, 3]),
        (NORMAL, 1, [2, 4, 3]),
        (NORMAL, 1, [0, 1, 0]),
    ],
)
def test_improper_priors_are_refused(family, e0, e):
    with pytest.raises(cj.ConjugoError, match="improper"):
        family.prior(e0, e)


def test_bad_input():
    with pytest.raises(cj.ConjugoError, match=r"posterior .* centre them"):
        MEAN.prior(1e-6, 0).update(np.full(1000, 1e9))
    with pytest.raises(cj.ConjugoError, match="-1 at row 1"):
        POISSON.prior(1, 1).update([2, -1])
    with pytest.raises(cj.ConjugoError, match="one k for each c"):
        cj.ExponentialFamily(np.negative, [np.log, np.exp], np.square)
    with pytest.raises(cj.ConjugoError, match="bounds"):
        cj.ExponentialFamily(np.negative, np.log, np.square, bounds=(1, 0))


def test_in_a_model():
    m = cj.Model()
    rate = m.param("rate", cj.Gamma(4, rate=2))
    m.add_logp("y", POISSON.log_likelihood([3, 0, 5, 2], rate), normalised=True)
    assert_moments(m.fit(seed=1)["rate"], 14 / 6, math.sqrt(14) / 6)


@pytest.mark.parametrize("shape", [0.5, 30, 1e4])
def test_far_tails_keep_their_digits(shape):
    chances = np.array([1e-12, 1e-6])
    found = POISSON.prior(2, shape - 1).cdf(stats.gamma.ppf(chances, shape, scale=1 / 2))
    assert found == pytest.approx(chances, rel=1e-4, abs=0)
