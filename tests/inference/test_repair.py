"""Fits that fall short and mend themselves. Moments are held to 5 standard errors."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import special

import conjugo as cj
from conjugo.engines import Run
from conjugo.inference.options import Options
from conjugo.inference.repair import run_and_repair
from conjugo.inference.strategies import choose
from conjugo.inference.survey.exploring import explore
from conjugo.results.findings import Kind
from support.checks import assert_chances, assert_moments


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


def kinds(fit):
    return {finding.kind for finding in fit.diagnostics.findings}


def strategy_for(model, options):
    return choose(explore(model.plan(), options.seed), options)


def test_a_good_fit_is_left_alone():
    """Independent-looking draws of three normals fail their diagnostics in under 1 run in 10,000."""
    assert np.array_equal(normal().fit(seed=1)["x"].draws, normal().fit(seed=1, repair=False)["x"].draws)


def test_splitting_unstable_steps_ends_divergences():
    model, diverged = banana(), 0
    for seed in range(4):
        diverged += model.fit(seed=seed, repair=False).diagnostics.divergences
        fit = model.fit(seed=seed)
        assert not fit.diagnostics.divergences and fit["y"].draws.shape == (4, 1000)
        assert_moments(fit["y"], 1, math.sqrt(2 + 0.3**2))
    assert diverged


@pytest.mark.parametrize(("size", "sd"), [(1, 2), (4, 1.5)])
def test_split_steps_reach_the_neck_of_a_funnel(size, sd):
    levels = np.array([0.005, 0.02, 0.1, 0.5, 0.9, 0.98])
    fit = funnel(sd, size).fit(seed=1, draws=20_000)
    assert not fit.diagnostics.divergences
    assert_chances(fit["v"], sd * special.ndtri(levels), levels)


def test_a_longer_run_is_thinned_to_the_shape_asked_for():
    options = {"seed": 1, "draws": 250, "max_depth": 1}
    first, fit = normal().fit(**options, repair=False), normal().fit(**options)
    assert Kind.LOW_ESS in kinds(first) and Kind.LOW_ESS not in kinds(fit)
    assert fit["x"].draws.shape == (4, 250, 3)
    assert_moments(fit["x"], 0, 1)
    assert np.array_equal(fit["x"].draws, normal().fit(**options, threads=1)["x"].draws)


def test_draws_that_were_merely_too_few_are_kept():
    options = {"seed": 1, "draws": 250, "max_depth": 1}
    first, fit = normal().fit(**options, repair=False), normal().fit(**options)
    spacing = fit.posterior.sample.spacing
    kept = first["x"].draws[:, spacing - 1 :: spacing]
    assert kept.size and np.array_equal(fit["x"].draws[:, : kept.shape[1]], kept)


@pytest.mark.parametrize("options", [{"reduce": False}, {"sampler": "nuts"}, {"draws": 100}])
def test_no_repair_where_it_is_unwanted_or_useless(options):
    fit = funnel(3).fit(seed=1, **options)
    assert not fit.diagnostics.ok
    assert np.array_equal(fit["v"].draws, funnel(3).fit(seed=1, repair=False, **options)["v"].draws)


def test_what_cannot_be_mended_is_no_worse_and_gets_new_advice():
    m = cj.Model()
    x = m.param("x", cj.Normal(0, 1), shape=3)
    m.add_logp("wall", cj.where(x.sum() > 0, 0, -np.inf))
    first, fit = m.fit(seed=1, repair=False), m.fit(seed=1)
    assert 0 < fit.diagnostics.divergences <= first.diagnostics.divergences
    assert "target_accept" in str(first.diagnostics) and "target_accept" not in str(fit.diagnostics)


def test_a_chain_stuck_where_there_is_no_mass_is_restarted():
    def fit(depth):
        m = cj.Model()
        x = m.param("x", cj.Flat(), shape=30)
        m.add_logp("modes", cj.logaddexp(-0.5 * (x**2).sum(), -0.5 * ((x - 50) ** 2).sum() - depth))
        strategy = replace(strategy_for(m, Options(1)), jumps={})
        misled = partial(strategy.run, starts=np.outer([0, 0, 50, 0], np.ones(30)))
        return run_and_repair(replace(strategy, run=misled), Options(1))

    assert_moments(fit(100).marginal("x"), 0, 1)
    assert Kind.SEPARATE_CHAINS in kinds(fit(3))  # a mode with real weight must not be dropped


def test_a_late_arrival_is_dropped_and_not_diluted():
    strategy = strategy_for(normal(), Options(1))

    def late(run):
        run.positions[0, :3], run.stats["lp"][0, :3] = 1000, -1.5e6
        return replace(run, resume=lambda *stage: late(run.resume(*stage)))

    spoiled = replace(strategy, run=lambda **settings: late(strategy.run(**settings)))
    assert Kind.TRANSIENT in kinds(run_and_repair(spoiled, Options(1, repair=False)))
    assert_moments(run_and_repair(spoiled, Options(1)).marginal("x"), 0, 1)


def test_other_coordinates_are_tried_and_give_the_same_posterior():
    """The first coordinates are made to look as if they always diverged."""
    m = cj.Model()
    effect = m.param("effect", cj.Normal(0, m.param("tau", cj.LogNormal(0, 0.3))), shape=3)
    m.observe("y", cj.Poisson(log_rate=effect + 4), [30, 60, 150])
    usual, strategy = m.fit(seed=2), strategy_for(m, Options(1))

    def diverging(run):
        run.stats["diverging"][0, ::10] = True
        return replace(run, resume=lambda *stage: diverging(run.resume(*stage)))

    spoiled = replace(strategy, run=lambda **settings: diverging(strategy.run(**settings)))
    found = run_and_repair(spoiled, Options(1))
    assert not found.diagnostics.divergences and list(found.plan.reduced.parameters) == ["tau", "effect"]
    assert_moments(found.marginal("tau"), usual["tau"].mean(), mean_error=usual["tau"].sd() / 20)


def test_ctrl_c_during_a_repair_keeps_the_draws_so_far(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    options = {"seed": 1, "draws": 250, "max_depth": 1}
    monkeypatch.setattr(Run, "extend", interrupted)
    fit = normal().fit(**options)
    assert fit.posterior.sample.interrupted and not fit.diagnostics.ok
    assert np.array_equal(fit["x"].draws, normal().fit(**options, repair=False)["x"].draws)
