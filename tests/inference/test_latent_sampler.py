"""The latent sampler, against quadrature and against NUTS with no sparse factor.

Each comparison is at 5 standard errors, and there are under 5,000, so a false alarm has a chance under 0.5%.
"""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from conjugo.api.fit import Fit
from conjugo.inference.fitting import fit_plan
from conjugo.inference.options import Options
from conjugo.inference.survey.exploring import ReducedDensity
from conjugo.inference.survey.rounding import lost_digits
from conjugo.reduce import make_plan
from conjugo.results.convergence import convergence
from conjugo.results.findings import Kind
from support import latent_models as models
from support.latent_models import INTEGRATED, SAMPLED, simulated


def _moments(fit, names):
    parts = [fit[name].draws.reshape(*fit[name].draws.shape[:2], -1)[:, :, :60] for name in names]
    draws = np.concatenate(parts, 2)
    draws = draws[:, :, draws.std((0, 1)) > 1e-9]
    errors = convergence(draws)
    return np.r_[draws.mean((0, 1)), draws.std((0, 1))], np.r_[errors.mcse_mean, errors.mcse_sd]


@pytest.mark.parametrize("write", SAMPLED + INTEGRATED)
def test_it_agrees_with_nuts(write):
    m = simulated(write)
    fit = m.fit(seed=1)
    assert fit.diagnostics.ok, fit.diagnostics
    assert (fit.posterior.sample.method == "latent") == (write in SAMPLED)
    twin = fit_plan(make_plan(m.structure, latent=False), Options(2, target_accept=0.95))
    names = list(m.structure.parameters)
    (found, error), (expected, other) = (
        _moments(fit, names),
        _moments(Fit(twin, Options(2), m.encoder), names),
    )
    assert np.abs((found - expected) / np.hypot(error, other)).max() < 5


def _pairs(groups, seed):
    random = np.random.default_rng(seed)
    wins = random.binomial(2, special.expit(0.5 + random.normal(0, 2.5, groups)))
    m = cj.Model()
    u = m.param("u", cj.Normal(m.param("mu", cj.Normal(0, 2)), m.param("sd", cj.HalfNormal(3))), shape=groups)
    m.observe("wins", cj.Binomial(2, logit=u), wins)
    mu, sd = np.meshgrid(np.linspace(-4, 5, 181), np.arange(0.025, 12, 0.05))
    z = np.linspace(-7, 7, 141)
    chances = special.expit(mu[..., None] + sd[..., None] * z)
    logs = stats.norm(0, 2).logpdf(mu) + stats.halfnorm(scale=3).logpdf(sd) + np.log(0.05 * 0.05)
    for k, ways in enumerate((1, 2, 1)):
        logs += (wins == k).sum() * np.log(
            ways * chances**k * (1 - chances) ** (2 - k) @ stats.norm.pdf(z) / 10
        )
    return m, sd[:, 0], special.softmax(logs).sum(1), special.logsumexp(logs)


@pytest.mark.parametrize(("groups", "method"), [(12, "latent"), (300, "latent"), (300, "grid")])
def test_binary_pairs_have_the_tails_and_the_evidence_of_quadrature(groups, method, monkeypatch):
    """The Laplace approximation is at its worst here."""
    m, sds, masses, evidence = _pairs(groups, groups)
    if method == "latent":
        monkeypatch.setattr("conjugo.inference.fitting.CELLS", ())
    fit = m.fit(seed=1, draws=2500)
    assert fit.posterior.sample.method == method
    for at in np.searchsorted(np.cumsum(masses), [0.01, 0.1, 0.5, 0.9, 0.99]):
        below, chance = (fit["sd"].draws < sds[at] + 0.025).astype(float), masses[: at + 1].sum()
        error = convergence(below[:, :, None]).mcse_mean[0]
        assert abs(below.mean() - chance) < 5 * max(error, (chance * (1 - chance) / below.size) ** 0.5)
    found = fit.evidence()
    assert abs(found.log - evidence) < 5 * found.error < 0.5


def test_the_same_draws_come_from_any_threads_a_mapper_or_a_checkpoint(tmp_path):
    def elsewhere(function, items):
        return [pickle.loads(pickle.dumps(function))(item) for item in items]

    m, path = simulated(models.crossed_binary), tmp_path / "run"
    ways = [{}, {"threads": 1}, {"mapper": elsewhere}, {"checkpoint": path}, {"checkpoint": path}]
    first, *others = (m.fit(seed=3, draws=200, **way)["u"].draws for way in ways)
    for draws in others:
        np.testing.assert_array_equal(draws, first)


@pytest.mark.parametrize("write", [models.disease_map, models.seasonal])
def test_a_fit_is_saved_and_pickled_whole(write, tmp_path):
    fit = simulated(write).fit(seed=1, draws=200)
    fit.save(tmp_path / "fit.nc")
    for other in (cj.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert str(other) == str(fit)
        assert other.loo().elpd == pytest.approx(fit.loo().elpd)


def test_separated_rows_with_a_flat_prior_are_not_ok():
    m, x = cj.Model(), np.linspace(-1, 1, 40)
    u = m.param("u", cj.Normal(0, m.param("sd", cj.HalfNormal(1))), shape=10)
    m.observe("y", cj.Bernoulli(logit=m.param("b", cj.Flat()) * x + u[np.arange(40) % 10]), x > 0)
    assert not m.fit(seed=1, draws=300, repair=False).diagnostics.ok


def test_a_series_too_smooth_for_doubles_is_found_out():
    m, n = cj.Model(), 4000
    trend = m.param("trend", cj.RandomWalk(m.param("sd", cj.HalfNormal(2e-7)), order=2), shape=n)
    m.observe("y", cj.Normal(trend, 1), np.random.default_rng(0).normal(size=n))
    plan, generator = m.plan(), np.random.default_rng(1)
    target = ReducedDensity(plan, relabel=False, draws=0)
    rough, smooth = (np.log(sd) + generator.normal(0, 0.3, (100, 1)) for sd in (1e-7, 1e-4))
    assert [one.kind for one in lost_digits(target.values, rough)] == [Kind.ROUNDING]
    assert not lost_digits(target.values, smooth)


@pytest.mark.parametrize("kind", ["icar", "bym2", "escar"])
def test_a_map_of_five_areas_has_no_funnel(kind):
    table = {"area": np.arange(5), "y": [14, 17, 21, 18, 26]}
    borders = {"W": [(0, 1), (1, 2), (2, 3), (3, 4)]}
    fit = cj.regress(f"y ~ car(area, W, type='{kind}')", table, "poisson", objects=borders).fit(seed=1)
    assert fit.plan.latent and fit.diagnostics.ok
