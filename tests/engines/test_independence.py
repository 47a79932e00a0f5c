"""Proposals from a normal fit: exact where they are used, and not used where they could miss mass."""

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo import ir
from conjugo.codegen import compile_density
from conjugo.engines import sample
from support.checks import assert_healthy, assert_same_posterior


def run_on(density, size, **settings):
    x = ir.variable("x", (size,))
    return sample(compile_density(density(x), [x]), independent=True, seed=1, **settings)


def test_the_skew_that_the_normal_fit_lacks_is_drawn(assert_mean):
    shape, units = 200, np.logspace(-6, 6, 3)
    run = run_on(lambda x: (shape * x / units - ir.exp(x / units)).sum(), 3, draws=100_000)
    assert run.independent == 4 and run.gradient_evaluations < 405_000
    white = (run.positions / units - special.digamma(shape)) / np.sqrt(special.polygamma(1, shape))
    skew = stats.loggamma.stats(shape, moments="s")
    for power, expected in [(1, 0), (2, 1), (3, skew)]:
        assert_mean(white**power, expected, abs(skew) / 7)


def test_a_far_wall_only_refuses_proposals(assert_mean):
    run = run_on(lambda x: ir.where(x[0] < 3, -0.5 * (x**2).sum(), -np.inf), 2, draws=50_000)
    assert run.independent == 4 and run.positions[..., 0].max() < 3 and not run.stats["diverging"].any()
    assert_mean(run.positions**2, [stats.truncnorm(-np.inf, 3).moment(2), 1], 0.005)


def student(x, df):
    return -0.5 * (df + 1) * ir.log1p(x**2 / df)


def heavy_contrast(x):
    along = x.sum() / np.sqrt(x.size)
    return -0.5 * ((x**2).sum() - along**2) + student(along, 20)


UNFIT = {
    "t tails": (lambda x: student(x, 20).sum(), 2),
    "t tails along no coordinate": (heavy_contrast, 30),
    "a wide shoulder": (lambda x: ir.log(ir.exp(-0.5 * x**2) + 1e-3 * ir.exp(-0.005 * x**2)).sum(), 1),
    "a slight skew in many dimensions": (lambda x: (100 * x - ir.exp(x)).sum(), 300),
    "a jump": (lambda x: (-0.5 * x**2 + ir.where(x > 0.3, -1.0, 0.0)).sum(), 4),
}


@pytest.mark.parametrize("name", UNFIT)
def test_other_targets_keep_nuts(name):
    assert run_on(*UNFIT[name], draws=5).independent == 0


def test_a_large_regression_uses_them_and_says_so():
    random, m = np.random.default_rng(0), cj.Model()
    design = random.normal(size=(4000, 4))
    outcomes = random.logistic(size=4000) < design @ [1, 0, -0.5, 0.2]
    m.observe("y", cj.Bernoulli(logit=design @ m.param("b", cj.Normal(0, 2), shape=4)), outcomes)
    fit = m.fit(seed=1)
    assert "Metropolis-Hastings from a normal fit" in str(fit)
    assert_healthy(fit)
    for options in ({"sampler": "nuts"}, {"target_accept": 0.9}):
        other = m.fit(seed=2, **options)
        assert "by NUTS" in str(other)
        assert_same_posterior(fit, other)
