"""Constructors, messages, guards, and what a model relies on."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from conjugo import distributions as cj
from conjugo import ir
from conjugo.errors import ConjugoError

INF = math.inf
THETA, PAIR = ir.variable("theta"), ir.variable("theta", (2,))
TRANSCENDENTAL = {"exp", "log", "log1p", "expm1", "softplus", "expit", "ndtr", "log_ndtr", "lgamma"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: cj.Normal(0, -1), "Normal's sd must be positive and finite, but is -1"),
        (lambda: cj.Normal([0, math.nan], 1), r"mean .* is nan at position 1 .* missing"),
        (lambda: cj.Poisson(ir.data("dose", [[1, 2], [3, -4]])), r"dose is -4 at position \(1, 1\)"),
        (lambda: cj.Normal(0), "sd= or var= or precision=, but got none"),
        (lambda: cj.Normal(0, 1, var=1), "got sd and var"),
        (lambda: cj.Normal("0", 1), "Normal's mean cannot be read"),
        (lambda: cj.Normal(cj.Normal(0, 1), 1), "m.param"),
        (lambda: cj.Normal([0, 1], [1, 2, 3]), r"mean has shape \(2,\) and sd has shape \(3,\)"),
        (lambda: cj.Gamma(2, 3), "rate= or scale="),
        (lambda: cj.Exponential(3), "passed by name"),
        (lambda: cj.Beta(1, concentration=3), "a= with b= or mean= with concentration="),
        (lambda: cj.Bernoulli(1.0000001), "from 0 to 1, but is 1.0000001"),
        (lambda: cj.Binomial(2.5, 0.5), "whole number"),
        (lambda: cj.Uniform([0, 3], 2), "low is 3 and high is 2 at position 1"),
        (lambda: cj.Categorical([[0.5, 0.5], [0.5, 0.6]]), r"sum to 1, but is \[0.5, 0.6\] at position 1"),
        (lambda: cj.Dirichlet(1), "must be a vector"),
        (lambda: cj.OrderedLogistic(0, [1, 0]), "increasing"),
        (lambda: cj.MultivariateNormal([0, 0], cov=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: cj.MultivariateNormal([0, 0], chol=[[1, 2], [0, 1]]), "lower triangular"),
        (lambda: cj.MultivariateNormal([0, 0], cov=np.eye(3)), "a row and a column"),
        (lambda: cj.InverseWishart(2, np.eye(3)), "above 2"),
        (lambda: cj.LKJ(2.5, 1), "whole number"),
        (lambda: cj.Truncated(cj.Beta(2, 2), low=2), "keeps no probability"),
        (lambda: cj.Truncated(cj.Poisson(2), 1.2, 1.8), "keeps no probability"),
        (
            lambda: cj.Truncated(cj.Mixture([0.5, 0.5], [cj.Uniform(0, 1), cj.Uniform(4, 5)]), 2, 3),
            "keeps no",
        ),
        (lambda: cj.Truncated(cj.Dirichlet([1, 1]), 0), "one number"),
        (lambda: cj.Mixture([0.5, 0.5], [cj.Normal(0, 1)]), "one weight per component"),
        (lambda: cj.Mixture([0.5, 0.5], [0, cj.Poisson(1)]), "PointMass"),
        (lambda: cj.Mixture([0.5, 0.5], [cj.Normal(0, 1), cj.Dirichlet([1, 1])]), "one kind"),
        (lambda: cj.Flat().sample(), "improper"),
        (lambda: cj.Truncated(cj.Flat(), 0, 1).mean(), "improper"),
        (lambda: cj.HalfFlat().log_cdf(THETA), "cannot be censored"),
        (lambda: cj.Normal(0, 1).interval(95), "Write 95% as 0.95"),
        (lambda: cj.Normal(0, 1).sample(-1), "size"),
        (lambda: cj.Dirichlet([1, 1]).logpdf([1, 0, 0]), r"has shape \(2,\)"),
        (lambda: cj.Normal(0, 1).transformed("log"), "Truncate it first"),
        (lambda: cj.Normal(0, 1).transformed("expo"), "Did you mean 'exp'"),
        (lambda: cj.Normal(0, 1).transformed(ir.square, ir.sqrt), "not monotone"),
        (lambda: cj.Normal(0, 1).transformed(ir.exp, ir.sqrt), "does not undo"),
        (lambda: cj.Poisson(1).transformed("log"), "continuous"),
        (lambda: cj.Beta.from_moments(0.5, 0.3), "variance below 0.25"),
        (lambda: cj.Gamma.from_quantiles({0.05: 3, 0.95: 1}), "must increase"),
        (lambda: cj.Poisson(THETA).at_draws({"theta": np.array([1, -1])}, 2, ()).sample(), "rate must be"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ConjugoError, match=message):
        build()


def test_printing_and_attributes():
    mu, tau = ir.variable("mu"), ir.variable("tau")
    assert repr(cj.Beta(8, 4)) == "Beta(8, 4)"
    assert repr(cj.Gamma(10, rate=360)) == "Gamma(10, rate=360)"
    assert repr(cj.Truncated(cj.Normal(mu, tau), 0)) == "Truncated(Normal(mu, tau), low=0)"
    law = cj.Gamma(10, scale=0.25)
    assert (law.shape, law.rate, law.scale) == (10, 4, 0.25)
    assert law == cj.Gamma(10, rate=4) != cj.Gamma(10, rate=5)
    normal = cj.Normal(1, var=4)
    assert normal.parameters == {"mean": 1, "loc": 1, "sd": 2, "scale": 2, "var": 4, "precision": 0.25}
    assert (normal.mean(), normal.sd(), normal.precision) == (1, 2, 0.25)
    assert cj.Normal(mu, tau).scale is tau
    assert cj.Truncated(cj.Normal(mu, 1), high=tau).variables == {"mu", "tau"}
    assert not hasattr(normal, "rate")


def test_arrays_are_not_shared_with_the_caller():
    means = np.zeros(2)
    law = cj.Normal(means, 1)
    means[0] = law.mean()[1] = law.mode()[1] = 5
    assert_array_equal(law.mean(), [0, 0])


def test_indexing():
    law = cj.Beta([[1], [2]], [3, 4, 5])
    assert law[1, 2] == cj.Beta(2, 5)
    assert law[..., 0].batch_shape == (2,)
    assert cj.Dirichlet([[1, 2], [3, 4]])[-1] == cj.Dirichlet([3, 4])
    assert cj.Dirichlet([1e18, 2, 3]).marginals()[0] == cj.Beta(1e18, 5)
    assert list(cj.NormalInverseGamma(1, 2, 4, 8).marginals()) == [
        cj.StudentT(8, 1, 1),
        cj.InverseGamma(4, scale=8),
    ]
    assert cj.Wishart(3, np.eye(2)).marginals() is None


@pytest.mark.parametrize("family", [cj.Beta, cj.Gamma, cj.Normal])
def test_elicitation(family):
    law = family.from_moments(0.3, 0.01)
    assert (law.mean(), law.var()) == pytest.approx((0.3, 0.01))
    for wanted in ({0.95: 0.4, 0.05: 0.1}, {0.25: 1e-9, 0.5: 0.9}, {0.5: 0.5, 0.975: 0.5001}):
        assert_allclose(
            family.from_quantiles(wanted).quantile(list(wanted)), list(wanted.values()), rtol=1e-6
        )


@pytest.mark.parametrize(
    ("law", "x", "valid", "invalid"),
    [
        (cj.Normal(0, THETA), 1, 1, -1),
        (cj.Bernoulli(THETA), 1, 1, 1.5),
        (cj.Poisson(THETA), 0, 0, -1),
        (cj.Binomial(THETA, 0.5), 2, 2, 1),
        (cj.Binomial(THETA, 0.5), 2, 3, 2.5),
        (cj.Uniform(THETA, 1), 1, 0, 1),
        (cj.Pareto(THETA, 1), 2, 1, 3),
        (cj.Categorical(PAIR), 0, [0.4, 0.6], [0.4, 0.7]),
        (cj.Categorical([THETA, 1 - THETA]), 0, 0.5, 1.5),
        (cj.Categorical([0.5, 0.5]), THETA, 1, 7),
        (cj.Categorical([0.5, 0.5]), THETA, 1, math.nan),
        (cj.OrderedLogistic(0, PAIR), 0, [0, 1], [1, 0]),
        (cj.Truncated(cj.Normal(0, 1), THETA, 1), 1, 0, 1),
        (cj.Truncated(cj.Poisson(THETA), 1), 1, 1, 0),
        (cj.Mixture([0.5, 0.5], [cj.Normal(0, 1), cj.Poisson(THETA)]), 0.5, 1, -1),
        (cj.MultivariateNormal(0, cov=[[1, THETA], [THETA, 1]]), [0, 0], 0.5, 2),
        (cj.MultivariateNormal(0, cov=[[1, THETA], [0, 1]]), [0, 0], 0, 0.5),
        (cj.Wishart(THETA, np.eye(2)), np.eye(2), 1.5, 0.5),
    ],
)
def test_guards(law, x, valid, invalid):
    term = law.log_probability(x)
    assert np.isfinite(ir.evaluate([term], {"theta": valid})[0])
    assert ir.evaluate([term], {"theta": invalid})[0] == -INF


def test_needless_guards_are_left_out():
    scale, p = ir.variable("scale", low=0), ir.variable("p", low=0, high=1)
    y = ir.data("y", [0, 1, 1])
    for law in (
        cj.Normal(THETA, scale),
        cj.Bernoulli(ir.expit(THETA)),
        cj.Binomial([1, 2, 3], p),
        cj.Poisson(2 * ir.exp(THETA)),
        cj.Categorical(ir.softmax(PAIR)),
        cj.Mixture([p, 1 - p], [cj.PointMass(0), cj.Poisson(scale)]),
    ):
        assert len(ir.walk([law.log_probability(y)])) == len(ir.walk([law.log_density(y)]))
    assert cj.HalfNormal(1).log_probability(scale) is cj.HalfNormal(1).log_density(scale)
    assert cj.HalfNormal(1).log_probability(THETA, inside=True) is cj.HalfNormal(1).log_density(THETA)


def test_transcendental_calls_per_row():
    eta, y = ir.variable("eta", (50,)), ir.data("y", np.arange(50) % 2)
    group = ir.variable("theta", (2,), low=0, high=1)[np.arange(50) % 2]
    for law, most in [
        (cj.Bernoulli(logit=eta), 1),
        (cj.Bernoulli(probit=eta), 1),
        (cj.Binomial(3, logit=eta), 1),
        (cj.Binomial(3, group), 0),
        (cj.Poisson(ir.data("exposure", np.ones(50)) * ir.exp(eta)), 1),
        (cj.NegativeBinomial(mean=ir.exp(eta), dispersion=THETA), 2),
        (cj.Normal(eta, group), 0),
        (cj.OrderedLogistic(eta, PAIR), 2),
    ]:
        rows = [expr for expr in ir.walk([law.log_density(y)]) if expr.variables and expr.size >= 50]
        assert sum(expr.op in TRANSCENDENTAL for expr in rows) <= most, law


def test_categories_by_row_and_by_group():
    generator = np.random.default_rng(0)
    logits, group, y = (
        generator.normal(size=(4, 3)),
        generator.integers(4, size=9),
        generator.integers(3, size=9),
    )
    expected = special.log_softmax(logits, -1)[group, y]
    table = ir.variable("table", (4, 3))
    for law in (
        cj.Categorical(logit=table[group]),
        cj.Categorical(logit=table[group] + 1),
        cj.Categorical(ir.softmax(table)[group]),
        cj.Categorical(ir.softmax(table)[group] + ir.zeros((9, 3))),
    ):
        assert_allclose(ir.evaluate([law.log_probability(y)], {"table": logits})[0], expected)


def test_a_mass_mixed_with_a_density():
    law = cj.Mixture([0.3, 0.7], [cj.PointMass(0), cj.Exponential(rate=2)])
    for found in (law.pdf([-1, 0, 1]), np.exp(law.log_probability([-1, 0, 1]).value)):
        assert_allclose(found, [0, 0.3, 1.4 * math.exp(-2)])
    assert_allclose(law.cdf([-1e-300, 0, 1]), [0, 0.3, 1 - 0.7 * math.exp(-2)])
    assert_allclose(law.quantile([0.1, 0.3, 0.65]), [0, 0, math.log(2) / 2], atol=1e-13)
    assert (law.discrete, law.mode(), law.mean()) == (False, 0, pytest.approx(0.35))
    assert law.hpd(0.2) == [(0, 0)]
    assert_allclose(law.hpd(0.65), [(0, math.log(2) / 2)], atol=1e-10)
    assert cj.Truncated(law, low=0).pdf(0) == pytest.approx(0.3)
    assert cj.Mixture([0.5, 0.5], [law, cj.Normal(0, 1)]).pdf(0) == pytest.approx(0.15)


def test_weights_by_row():
    p, y = np.array([0, 0.25, 1]), np.array([2, 0, 0])
    weight = ir.variable("p", (3,))
    law = cj.Mixture(ir.stack([weight, 1 - weight], -1), [cj.PointMass(0), cj.Poisson([1, 2, 3])])
    density = law.log_density(y)
    assert all(expr.ndim < 2 for expr in ir.walk([density]))
    expected = p * (y == 0) + (1 - p) * stats.poisson([1, 2, 3]).pmf(y)
    assert_allclose(np.exp(ir.evaluate([density], {"p": p})[0]), expected)
    numeric = law.at_draws({"p": p[None]}, 1, (3,))
    errors = np.abs(numeric.sample(10_000, seed=0).mean(0) - numeric.mean())
    assert (errors <= 5.2 * numeric.sd() / 100).all()  # false alarms: 1e-6


def test_truncated_draws_by_row():
    law = cj.Truncated(cj.Normal([0, 0, 30, -30], 1), low=0, high=[1, INF, INF, INF])
    errors = np.abs(law.sample(10_000, seed=0).mean(0) - law.mean())
    assert (errors <= 5.2 * law.sd() / 100).all()  # false alarms: 1e-6


def test_draws_on_a_scale_that_floats_cannot_reach():
    for law, mean in (
        (cj.Gamma(0.001, rate=1).transformed("log"), special.digamma(0.001)),
        (cj.Beta(1, 0.01).transformed("logit"), special.digamma(1) - special.digamma(0.01)),
    ):
        assert law.mean() == pytest.approx(mean, rel=1e-9)
        assert law.sample(2500, seed=0).mean() == pytest.approx(mean, abs=5.2 * law.sd() / 50)
