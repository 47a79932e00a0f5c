"""The sparse factor in point estimates, the normal approximation and Gibbs sampling."""

import numpy as np
import pytest
from scipy import optimize, stats

import conjugo as cj
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.nested import NestedLaplace
from conjugo.inference.latent.laplace import SparseLaplace
from conjugo.reduce.latent.rule import nested_system
from conjugo.results.convergence import convergence
from support import latent_models as models
from support.latent_models import local_level, simulated


@pytest.mark.parametrize(
    ("write", "latents"),
    [
        (models.crossed_binary, {"u", "z"}),
        (models.varying_slopes, {"u"}),
        (models.zero_inflated, {"u"}),
        (models.varying_spread, {"u", "v"}),
        (models.volatility, {"z"}),
    ],
)
def test_the_sparse_laplace_approximation_equals_the_general_one(write, latents):
    model = simulated(write).structure
    space = Coordinates(one for name, one in model.parameters.items() if name not in latents)
    sparse = SparseLaplace(model, space, nested_system(model, space.values))
    general, position = (
        NestedLaplace(model, space),
        np.random.default_rng(0).normal(-0.5, 0.2, space.dimension),
    )
    for found, expected in zip(sparse(position), general(position), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    effects = model.parameters[min(latents)].symbol
    pairs = zip(sparse.conditional(effects, position), general.conditional(effects, position), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def _series(n=200):
    random = np.random.default_rng(1)
    return random.normal(np.cumsum(random.normal(0, 0.3, n)))


def test_a_local_level_has_the_maximum_of_its_dense_likelihood():
    y = _series()
    steps = np.minimum.outer(np.arange(len(y)), np.arange(len(y)))

    def loss(logs):
        sd, sigma = np.exp(logs)
        return -stats.multivariate_normal(cov=9 + sd**2 * steps + sigma**2 * np.eye(len(y))).logpdf(y)

    best, found = optimize.minimize(loss, [-1, 0]), local_level("named", y).empirical_bayes()
    assert found.ok
    assert [found["sd"], found["sigma"]] == pytest.approx(np.exp(best.x), rel=1e-4)
    assert found.objective == pytest.approx(-best.fun)


def _gap(fit, other, name):
    draws = [one[name].draws.reshape(*one[name].draws.shape[:2], -1) for one in (fit, other)]
    error = np.hypot(*(convergence(one).mcse_mean for one in draws))
    return np.abs((draws[0].mean((0, 1)) - draws[1].mean((0, 1))) / error).max()


def test_gibbs_draws_a_whole_walk_at_once():
    m = local_level("named", _series())
    assert "linear-Gaussian" in str(m.plan(sampler="gibbs"))
    fit, other = m.fit(seed=1, sampler="gibbs"), m.fit(seed=2)
    # Five standard errors among 202 comparisons: a false alarm in 8,000.
    assert max(_gap(fit, other, name) for name in ("sd", "sigma", "x")) < 5


def test_the_normal_approximation_of_a_hierarchy_is_close_or_says_that_it_is_not():
    m = local_level("named", _series(600))
    fit, exact = m.fit(seed=1, sampler="laplace"), m.fit(seed=2)
    assert fit.diagnostics.ok
    for name in ("sd", "x"):
        assert (np.abs(fit[name].mean() - exact[name].mean()) < 0.2 * exact[name].sd()).all()
        np.testing.assert_allclose(fit[name].sd(), exact[name].sd(), rtol=0.12)
    pairs, random = cj.Model(), np.random.default_rng(2)
    u = pairs.param("u", cj.Normal(0, pairs.param("sd", cj.HalfNormal(5))), shape=400)
    pairs.observe("y", cj.Binomial(2, logit=u), random.choice(3, 400, p=[0.42, 0.16, 0.42]))
    assert not pairs.fit(seed=1, sampler="laplace").diagnostics.ok


def test_twin_predictors_share_a_horseshoe_equally():
    """Either can explain the rows, and by symmetry each does so half of the time."""
    random, m = np.random.default_rng(3), cj.Model()
    x = random.normal(size=(30, 60))
    x[:, 1] = -x[:, 0]
    beta = m.param("beta", cj.Horseshoe(1e-4, slab=3), shape=60)
    m.observe("y", cj.Poisson(log_rate=1 + x @ beta), random.poisson(np.exp(1 + 0.6 * x[:, 0])))
    assert "non-centred" in m.plan().explain("beta")
    draws = np.abs(m.fit(seed=1, draws=300, repair=False)["beta"].draws)
    first = (draws[:, :, :1] > draws[:, :, 1:2]).astype(float)
    error = convergence(first).mcse_mean[0]
    assert abs(first.mean() - 0.5) < 5 * error < 0.15


def test_a_season_that_never_changes_has_an_sd_of_zero():
    random, t = np.random.default_rng(1), np.arange(96)
    noise = np.tile(random.normal(0, 0.3, 12), 8) * (-1) ** (t // 12)  # the opposite of a drifting season
    y = np.cumsum(random.normal(0, 0.3, 96)) + np.sin(t * np.pi / 6) + noise
    model, name = cj.regress("y ~ rw(t) + season(t, 12)", {"t": t, "y": y}), "sd(season(t, 12))"
    found, held = model.empirical_bayes(), model.empirical_bayes(fixed={name: 1e-4})
    assert found[name] == 0 and "on an edge" in str(found)
    assert found.objective == pytest.approx(held.objective, abs=1e-3)
    assert found["sigma"] == pytest.approx(held["sigma"], rel=1e-3)
