"""Variance components, in each spelling, against the multivariate normal density."""

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from conjugo.reduce.gaussian.wide import WideStep
from support.plans import assert_identity

ROWS = 60
RANDOM = np.random.default_rng(0)
MARKERS, Y, ERRORS = RANDOM.normal(size=(ROWS, 90)), RANDOM.normal(3, 2, ROWS), RANDOM.uniform(0.5, 2, ROWS)
KINSHIP = MARKERS @ MARKERS.T
POINT = {"sd": np.array(0.2), "noise": np.array(0.8), "level": np.array(2.5)}
COVARIANCE = 0.2**2 * KINSHIP + np.diag((0.8 * ERRORS) ** 2)


def model(spelling, y=Y):
    m = cj.Model()
    sd, noise = m.param("sd", cj.HalfNormal(1)), m.param("noise", cj.HalfNormal(1))
    level = m.param("level", cj.Normal(1, 5))
    if spelling == "covariance":
        covariance = sd**2 * KINSHIP + noise**2 * np.diag(ERRORS**2)
        m.observe("y", cj.MultivariateNormal(level + np.zeros(ROWS), cov=covariance), y)
        return m
    if spelling == "markers":
        effects = MARKERS @ m.param("u", cj.Normal(0, sd), shape=90)
    else:
        effects = m.param("u", cj.MultivariateNormal(np.zeros(ROWS), cov=sd**2 * KINSHIP))
    m.observe("y", cj.Normal(level + effects, noise * ERRORS), y)
    return m


def largest_factorised(plan):
    nodes = ir.walk([plan.reduced.log_joint], stop=ir.is_fixed)
    return max((len(node) for node in nodes if node.op == "cholesky" and node.variables), default=0)


@pytest.mark.parametrize("spelling", ["markers", "effects"])
def test_effects_are_integrated_out_with_no_large_factorisation(spelling):
    plan = model(spelling).plan()
    (step,) = plan.steps
    assert isinstance(step, WideStep)
    assert largest_factorised(plan) == 1
    assert_identity(plan)
    expected = stats.multivariate_normal.logpdf(Y, np.ones(ROWS), COVARIANCE + 25)
    assert ir.evaluate([step.log_marginal], POINT)[0] == pytest.approx(expected)

    # The draw is linear in its noise, so its mean and covariance can be read off exactly.
    noises = np.vstack([np.zeros(step.noise.size), np.eye(step.noise.size)])
    values = {name: np.tile(one, len(noises)) for name, one in POINT.items()} | {step.noise.attr.name: noises}
    level, u = ir.evaluate_draws([step.values["level"], step.values["u"]], values, len(noises))
    mean, *moved = level[:, None] + (u @ MARKERS.T if spelling == "markers" else u)
    prior = 0.2**2 * KINSHIP + 25
    gain = np.linalg.solve(COVARIANCE + 25, prior).T
    np.testing.assert_allclose(mean, 1 + gain @ (Y - 1), atol=1e-9)
    np.testing.assert_allclose((moved - mean).T @ (moved - mean), prior - gain @ prior, atol=1e-8)


@pytest.mark.parametrize("missing", [[], [3, 4, 59]])
def test_a_response_with_two_components_is_rotated(missing):
    seen = ~np.isin(np.arange(ROWS), missing)
    plan = model("covariance", np.where(seen, Y, np.nan)).plan()
    assert largest_factorised(plan) == 0
    expected = stats.multivariate_normal.logpdf(Y[seen] - 2.5, cov=COVARIANCE[seen][:, seen])
    expected += stats.halfnorm.logpdf([0.2, 0.8]).sum() + stats.norm.logpdf(2.5, 1, 5)
    assert ir.evaluate([plan.reduced.log_joint], POINT)[0] == pytest.approx(expected)


@pytest.mark.parametrize("other", [np.eye(4) - 0.9, np.tri(4)], ids=["indefinite", "asymmetric"])
def test_a_component_that_is_no_covariance_is_left_as_written(other):
    m = cj.Model()
    share, variance = m.param("share", cj.Uniform(0, 0.1)), m.param("variance", cj.Uniform(1, 2))
    m.observe("y", cj.MultivariateNormal(np.zeros(4), cov=share * other + variance * np.eye(4)), Y[:4])
    assert largest_factorised(m.plan()) == 4
