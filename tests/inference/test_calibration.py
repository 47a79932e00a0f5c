"""Simulation-based calibration passes on every kind of model, and fails when something is broken."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from benchmarks.calibration import KINDS, calibrate
from conjugo import ir
from conjugo.distributions import Interval
from conjugo.inference.calibration import level
from conjugo.reduce import planner
from conjugo.results.calibration import FALSE_ALARMS, uniformity

QUICK = {"draws": 100, "chains": 1, "threads": 1}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_calibrated(kind):
    """One false alarm in a thousand runs, over all the kinds."""
    found = calibrate(kind, 20, **QUICK)
    assert found.p_value > 1e-3 / len(KINDS) and not found.errors, str(found)


def test_a_missing_jacobian_is_caught(monkeypatch):
    constrain = Interval.constrain
    monkeypatch.setattr(
        Interval, "constrain", lambda *given: (constrain(*given)[0], 0 * constrain(*given)[1])
    )
    m = cj.Model()
    m.observe("y", cj.StudentT(4, 0, m.param("scale", cj.LogNormal(0, 1))), [0.0])
    found = m.calibrate(100, seed=1, **QUICK)
    assert not found.ok and "scale is estimated too low" in str(found)


def broken_rule(monkeypatch, weight):
    """A summary of the rows that counts each of them `weight` times."""

    def miscount(work):
        rows = [replace(term, weights=ir.constant(weight)) for term in work.structure.observations]
        work.structure = replace(work.structure, observations=tuple(rows))

    monkeypatch.setattr(planner, "SUMMARIES", (miscount,))
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("rate", cj.Gamma(2, rate=1))), np.zeros(10))
    return m.calibrate(150, seed=1)


def test_a_rule_that_counts_rows_twice_is_caught(monkeypatch):
    assert "rate has too narrow a posterior" in str(broken_rule(monkeypatch, 2.0))


def test_only_the_log_likelihood_catches_a_rule_that_ignores_the_data(monkeypatch):
    (problem,) = broken_rule(monkeypatch, 1e-9).problems
    assert problem.startswith("log likelihood is estimated too low")


@pytest.mark.parametrize("simulations", [20, 200])
def test_the_false_alarm_rate_is_as_stated(simulations):
    chances, _ = uniformity(np.random.default_rng(0).random((simulations, 20_000)))
    assert 50 < (chances < FALSE_ALARMS).sum() < stats.binom.isf(1e-6, 20_000, FALSE_ALARMS)


def test_each_kind_of_flaw_is_named():
    scores = np.random.default_rng(0).normal(size=500)
    columns = [scores - 0.5, scores + 0.5, scores * 0.6, scores * 1.5, np.sign(scores)]
    chances, words = uniformity(special.ndtr(np.column_stack(columns)))
    assert (chances < 1e-6).all()
    for found, word in zip(words, ["high", "low", "wide", "narrow", "shape"], strict=True):
        assert word in found


def test_ties_give_uniform_ranks():
    generator = np.random.default_rng(0)
    values = generator.poisson(0.3, (10, 20_000)).astype(float)
    assert stats.kstest(level(values[0], values[1:], generator), "uniform").pvalue > 1e-6


def test_slow_chains_are_thinned_before_ranking():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("x", cj.Normal(0, 1), shape=8), 1), np.zeros(8))
    found = m.calibrate(60, seed=1, sampler="metropolis", steps=2, draws=500, chains=2)
    assert found.flagged == 60 and found.p_value > 1e-4, str(found)


def test_the_verdict_its_ranks_and_its_plot():
    import matplotlib

    matplotlib.use("agg")
    m = cj.Model()
    m.group("site", ["north", "south"])
    m.observe("y", cj.Binomial(5, m.param("p", cj.Beta(2, 2), dims="site")), [0, np.nan])
    found = m.calibrate(40, seed=1)
    assert found.ranks["p"].shape == (40, 2) and set(found.ranks) == {"p", "log likelihood"}
    assert found.ranks["p"].min() >= 0 and found.ranks["p"].max() <= 99
    assert str(found) == str(m.calibrate(40, seed=1)) and "40 simulations" in str(found)
    assert len(found.plot().axes) == 2
    assert found.plot("p").axes[0].get_title() in ("p[north]", "p[south]")
    with pytest.raises(cj.ConjugoError, match="q"):
        found.plot("q")


def test_what_cannot_be_calibrated_is_refused():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Flat()), 1), [0.0])
    with pytest.raises(cj.ConjugoError, match="mu has the improper prior"):
        m.calibrate()
    with pytest.raises(cj.ConjugoError, match="simulations must be"):
        m.calibrate(3)
