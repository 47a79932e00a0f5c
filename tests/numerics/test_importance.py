"""Importance weights, against closed forms and arviz-stats."""

import math

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from conjugo.numerics.importance import effective_size, log_sum, normalised, pareto_k, pareto_smoothed


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.9])
def test_the_tail_index_of_a_pareto_sample(shape):
    ratios = stats.genpareto.rvs(shape, size=100_000, random_state=0)
    assert pareto_k(np.log(ratios)) == pytest.approx(shape, abs=5 * (1 + abs(shape)) / 949**0.5)


@pytest.mark.parametrize("size, efficiency, sd", [(100, 1, 1), (4000, 1, 0.2), (4000, 0.3, 3), (900, 0.5, 8)])
def test_smoothing_matches_arviz(size, efficiency, sd):
    logs = np.random.default_rng(size).normal(-1e4, sd, size)
    smoothed, shape = pareto_smoothed(logs, efficiency)
    expected, expected_shape = array_stats.psislw(-logs, r_eff=efficiency)
    assert shape == pytest.approx(expected_shape, abs=1e-8)
    assert smoothed - log_sum(smoothed) == pytest.approx(expected, abs=1e-8)


def test_weights_and_their_number():
    logs = np.array([1000, 1000, 1000 + math.log(2), -math.inf])
    assert normalised(logs) == pytest.approx([0.25, 0.25, 0.5, 0])
    assert effective_size(logs) == pytest.approx(8 / 3)


def test_ratios_with_no_tail_and_with_no_mass():
    assert pareto_k(np.tile([0.0, -3.0], 200)) == -math.inf
    assert pareto_k(np.full(400, -math.inf)) == pareto_k(np.r_[np.zeros(399), 9.0]) == math.inf
