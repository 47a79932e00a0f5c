"""The benchmark's own truths and verdicts. The chance of a false alarm in this file is at most 0.001."""

import numpy as np
import pytest
from scipy import signal, special, stats

from benchmarks.multimodal import KINDS, case
from benchmarks.multimodal.grid import Axis, Regression
from benchmarks.multimodal.likelihoods import DiscreteRows, NormalRows
from benchmarks.multimodal.truth import CHANCE_ERROR, LOG_ERROR, Truth
from benchmarks.multimodal.verdicts import draw_errors


@pytest.mark.parametrize("seed", range(len(KINDS)), ids=list(KINDS))
def test_halving_the_step_changes_nothing(seed):
    problem = case(seed).problem
    coarse = problem.solve()
    fine = problem.solve(2, coarse.cuts)
    assert coarse.log_evidence == pytest.approx(fine.log_evidence, abs=LOG_ERROR)
    assert coarse.chances
    for name, chances in coarse.chances.items():
        assert chances == pytest.approx(fine.chances[name], abs=CHANCE_ERROR)


@pytest.mark.parametrize("family", ["normal", "count", "binary"])
def test_a_peak_against_a_plain_grid(family):
    x, y = np.arange(30.0), np.random.default_rng(1).integers(0, 2, 30).astype(float)
    centre, a, b = np.ix_(np.arange(0.125, 29, 0.25), np.linspace(-4, 4, 81), np.linspace(-6, 6, 61))
    mean = a[..., None] + b[..., None] * np.exp(-((x - centre[..., None]) ** 2) / 8)
    priors = np.zeros(2), np.ones(2)
    if family == "normal":
        rows, logs = NormalRows(y, *priors, 0.7), stats.norm.logpdf(y, mean, 0.7)
    elif family == "count":
        rows, logs = DiscreteRows(y, *priors, False), y * mean - np.exp(mean)
    else:
        rows, logs = DiscreteRows(y, *priors, True), special.log_expit((2 * y - 1) * mean)
    mass = np.exp(logs.sum(-1)) * stats.norm.pdf(a) * stats.norm.pdf(b) * 0.25 / 29 * 0.1 * 0.2
    axis = Axis("centre", np.linspace(0, 29, 30), stats.uniform(0, 29).logpdf)
    problem = Regression([axis], lambda c: [1.0, np.exp(-((x - c) ** 2) / 8)], rows)
    truth = problem.solve(cuts={"centre": [10.0]})
    assert truth.log_evidence == pytest.approx(np.log(mass.sum()), abs=1e-3)
    assert truth.chances["centre"] == pytest.approx([mass[:40].sum() / mass.sum()], abs=1e-3)


def test_verdicts_pass_right_draws_and_catch_wrong_ones():
    cuts = [-2.0, -1.0, 0.0, 1.0, 2.0]
    truth = Truth(0.0, {"x": cuts}, {"x": special.ndtr(cuts)}, {"x": [-8, 8]})
    noise = np.random.default_rng(1).normal(size=(100, 4, 1100))
    runs = signal.lfilter([0.8], [1, -0.6], noise)[..., 100:]

    def errors(draws):
        return draw_errors({"x": draws}, truth, 0.001 / len(runs))

    assert not any(map(errors, runs))
    stray, stuck = runs[0].copy(), runs[0].copy()
    stray[0, :3], stuck[0] = 50, 3.0
    for wrong in (runs[0] + 0.3, 1.4 * runs[0], np.abs(runs[0]), stray, stuck):
        assert errors(wrong)
