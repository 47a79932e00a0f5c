"""The normal approximation and its check."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import conjugo as cj
from conjugo.inference.laplace import laplace_log_evidence, laplace_sample
from conjugo.inference.options import Options
from conjugo.results.findings import Kind
from support.checks import findings


def approximate(m):
    return laplace_sample(m.plan(reduce=False), Options(1, sampler="laplace"))


@pytest.mark.parametrize("size", [3, 500])
def test_a_normal_posterior_is_reproduced(size):
    y, m = np.linspace(-2, 2, size), cj.Model()
    m.observe(
        "y", cj.Normal(m.param("mu", cj.Normal(0, 1)) + m.param("u", cj.Normal(0, 1), shape=size), 1), y
    )
    height = stats.multivariate_normal.logpdf(y, cov=1 + 2 * np.eye(size))
    assert laplace_log_evidence(m.plan(reduce=False)) == pytest.approx(height, rel=1e-9)
    sample, sd = approximate(m), (1 + size / 2) ** -0.5
    assert not sample.findings
    # Five standard errors of 4,000 independent draws.
    assert abs(sample.values["mu"].mean()) < 5 * sd / 4000**0.5
    assert sample.values["mu"].std() == pytest.approx(sd, rel=5 / 8000**0.5)


def test_the_mode_is_taken_with_the_jacobian():
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("rate", cj.Gamma(2, rate=1))), [30, 28, 40])
    logs = np.log(approximate(m).values["rate"])
    assert logs.mean() == pytest.approx(math.log(100 / 4), abs=5 * 0.1 / 4000**0.5)


def test_spector_evidence(shared):
    priors = dict.fromkeys(["Intercept", "coefficients"], cj.Normal(0, 10))
    m = cj.regress(
        "grade ~ gpa + tuce + psi", pd.read_csv(shared / "data/spector.csv"), "bernoulli(probit)", priors
    )
    assert laplace_log_evidence(m.plan()) == pytest.approx(-27.148, abs=6e-4)


def test_heavy_tails_are_a_problem():
    m = cj.Model()
    m.param("x", cj.Cauchy(0, 1), shape=30)
    sample = approximate(m)
    assert sample.findings[0].kind is Kind.APPROXIMATION and "Pareto k" in sample.notes[0]


@pytest.mark.parametrize("prior", [cj.Cauchy(0, 1), cj.StudentT(2, 1e3, 1e-3)])
def test_tails_that_no_draw_visits_are_a_problem_at_every_seed(prior):
    m = cj.Model()
    m.param("x", prior)
    plan = m.plan(reduce=False)
    assert all(laplace_sample(plan, Options(seed, sampler="laplace")).findings for seed in range(100, 130))


@pytest.mark.parametrize("prior", [cj.StudentT(30, 0, 1), cj.Gamma(20, rate=1e-6), cj.Beta(30, 200)])
def test_tails_that_are_nearly_normal_are_no_problem(prior):
    m = cj.Model()
    m.param("x", prior)
    assert not approximate(m).findings


def test_an_approximation_that_is_too_wide_is_a_problem():
    m = cj.Model()
    m.add_logp("wall", -(m.param("x", cj.Normal(0, 10)) ** 4))
    assert [finding.kind for finding in approximate(m).findings] == [Kind.APPROXIMATION]


def test_no_peak_is_an_error():
    m = cj.Model()
    m.observe("y", cj.Bernoulli(logit=m.param("b", cj.Flat())), [1, 1, 1])
    with pytest.raises(cj.ConjugoError, match="no smooth peak in b"):
        approximate(m)


@pytest.mark.parametrize(("share", "ok"), [(0.3, False), (1e-6, True)])
def test_a_second_mode_of_weight_is_reported(share, ok):
    m = cj.Model()
    x = m.param("x", cj.Normal(0, 30), shape=2)
    first, second = (-0.5 * ((x - centre) ** 2).sum() for centre in (np.array([9, 9]), np.array([-20, 5])))
    m.add_logp("modes", cj.logaddexp(first, second + np.log(share)))
    diagnostics = m.fit(sampler="laplace", seed=1).diagnostics
    assert diagnostics.ok == ok and ("covers one mode" in str(diagnostics)) != ok


def test_a_kink_under_proper_priors_is_not_called_improper():
    m = cj.Model()
    angle = m.param("a", cj.Normal(0, 1)) * m.param("b", cj.Laplace(0, 1e-3))
    m.observe("y", cj.Poisson(log_rate=angle), [1, 2, 0])
    with pytest.raises(cj.ConjugoError, match="no smooth peak") as raised:
        m.fit(sampler="laplace", seed=1)
    assert "improper" not in str(raised.value)


def test_effects_that_a_default_fit_leaves_to_nuts_are_approximated_as_latents():
    random = np.random.default_rng(1)
    rows = {name: random.integers(20, size=900) for name in "abcd"}
    rows["y"] = random.poisson(np.exp(1 + sum(random.normal(0, 0.4, 20)[group] for group in rows.values())))
    m = cj.regress("y ~ (1|a) + (1|b) + (1|c) + (1|d)", rows, family="poisson")
    fit, exact = m.fit(sampler="laplace", seed=1), m.fit(seed=1)
    assert m.plan().latent is None and Kind.APPROXIMATION not in findings(fit)
    assert fit["sd(Intercept|a)"].mean() == pytest.approx(exact["sd(Intercept|a)"].mean(), rel=0.1)
