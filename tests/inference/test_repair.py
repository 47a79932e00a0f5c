"""Fits that fall short and mend themselves."""

import math

import numpy as np
import pytest
from scipy import special

import conjugo as cj
from conjugo.engines import Run
from conjugo.inference import fitting, repair
from support.checks import assert_moments


def notes(fit):
    return " ".join(fit.posterior.sample.notes)


def funnel(sd, size=3):
    m = cj.Model()
    v, x = m.param("v", cj.Normal(0, sd)), m.param("x", cj.Flat(), shape=size)
    m.add_logp("funnel", -0.5 * (x * x).sum() * cj.exp(-v) - size * v / 2)
    return m


def banana():
    m = cj.Model()
    x, y = m.param("x", cj.Normal(0, 1), shape=2), m.param("y", cj.Flat())
    m.add_logp("bend", -0.5 * ((y - x[0] ** 2) / 0.3) ** 2)
    return m


def normal():
    m = cj.Model()
    m.add_logp("bowl", -0.5 * (m.param("x", cj.Flat(), shape=3) ** 2).sum())
    return m


@pytest.fixture
def runs(monkeypatch):
    """The settings and the result of each fresh run."""
    seen, sample = [], fitting._sample

    def recorded(target, options, **settings):
        seen.append((settings, sample(target, options, **settings)))
        return seen[-1][1]

    monkeypatch.setattr(fitting, "_sample", recorded)
    return seen


def test_a_good_fit_is_left_alone(runs):
    fit = normal().fit(seed=1)
    assert fit.diagnostics.ok and not notes(fit) and len(runs) == 1
    assert np.array_equal(fit["x"].draws, normal().fit(seed=1, repair=False)["x"].draws)


def test_smaller_steps_after_divergences():
    model, repaired = banana(), 0
    for seed in range(4):
        fit = model.fit(seed=seed)
        if model.fit(seed=seed, repair=False).diagnostics.divergences:
            assert "smaller steps" in str(fit)
            repaired += fit.diagnostics.ok
        assert fit["y"].draws.shape == (4, 1000)
        assert_moments(fit["y"], 1, math.sqrt(2 + 0.3**2))
    assert repaired >= 2


def test_a_longer_run_is_thinned_to_the_shape_asked_for(runs):
    options = {"seed": 1, "draws": 250, "max_depth": 1}
    fit = normal().fit(**options)
    assert len(runs) == 1 and "times as long" in notes(fit)
    assert fit.diagnostics.ok and fit["x"].draws.shape == (4, 250, 3)
    assert_moments(fit["x"], 0, 1)
    assert not normal().fit(**options, repair=False).diagnostics.ok
    assert np.array_equal(fit["x"].draws, normal().fit(**options, threads=1)["x"].draws)


@pytest.mark.parametrize(
    "options", [{"repair": False}, {"reduce": False}, {"sampler": "nuts"}, {"draws": 100}]
)
def test_no_repair_where_it_is_unwanted_or_useless(options):
    fit = funnel(3).fit(seed=1, **options)
    assert not fit.diagnostics.ok and not notes(fit)


def test_the_users_target_accept_stands(runs):
    fit = funnel(3).fit(seed=1, target_accept=0.6)
    assert len(runs) == 1 and fit.diagnostics.divergences


def test_each_attempt_is_longer_and_all_its_divergences_count(runs):
    fit = funnel(3, 9).fit(seed=1, draws=300)
    lengths = [run.positions.shape[1] for _, run in runs]
    assert len(lengths) > 1 and (np.diff(lengths) >= lengths[:-1]).all()
    hidden = runs[-1][1].stats["diverging"].reshape(4, 300, -1).any(2).sum()
    assert fit.diagnostics.divergences >= hidden
    assert not fit.diagnostics.ok or abs((fit["v"].draws < -3).mean() - special.ndtr(-1)) < 0.08


def test_the_budget_limits_the_work(runs, monkeypatch):
    monkeypatch.setattr(repair, "_MOST_BUDGET", 1e6)
    fit = funnel(3).fit(seed=1)
    assert len(runs) == 1 and not fit.diagnostics.ok and not notes(fit)


def test_a_chain_stuck_where_there_is_no_mass_is_restarted(monkeypatch):
    def fit(depth):
        m = cj.Model()
        x = m.param("x", cj.Flat(), shape=3)
        m.add_logp("modes", cj.logaddexp(-0.5 * (x**2).sum(), -0.5 * ((x - 50) ** 2).sum() - depth))
        return m.fit(seed=1)

    starts = np.outer([0, 0, 50, 0], np.ones(3))
    monkeypatch.setattr("conjugo.inference.scouting.continuous_starts", lambda *_: starts)
    mended = fit(100)
    assert mended.diagnostics.ok and "1 of the chains stuck" in notes(mended)
    assert_moments(mended["x"], 0, 1)
    assert not fit(3).diagnostics.ok  # a mode with real weight must not be dropped


def test_other_coordinates_are_tried_and_give_the_same_posterior(monkeypatch):
    """The first coordinates are made to look as if they always diverged."""
    m = cj.Model()
    effect = m.param("effect", cj.Normal(0, m.param("tau", cj.LogNormal(0, 0.3))), shape=3)
    m.observe("y", cj.Poisson(log_rate=effect + 4), [30, 60, 150])
    usual, sample, targets = m.fit(seed=2), fitting._sample, []

    def spoiled(target, options, **settings):
        targets.append(target)
        run = sample(target, options, **settings)
        run.stats["diverging"][0, 0] |= target is targets[0]
        return run

    monkeypatch.setattr(fitting, "_sample", spoiled)
    fit = m.fit(seed=1)
    assert fit.diagnostics.ok and "group effects as written" in notes(fit)
    assert_moments(fit["tau"], usual["tau"].mean(), mean_error=usual["tau"].sd() / 20)


def test_ctrl_c_during_a_repair_keeps_the_draws_so_far(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    options = {"seed": 1, "draws": 250, "max_depth": 1}
    monkeypatch.setattr(Run, "extend", interrupted)
    fit = normal().fit(**options)
    assert "Ctrl-C" in notes(fit) and not fit.diagnostics.ok
    assert np.array_equal(fit["x"].draws, normal().fit(**options, repair=False)["x"].draws)
