import numpy as np
import pytest

import conjugo as cj
from support.checks import assert_moments


def test_a_gaussian_process_is_predicted_from_the_points_that_were_seen():
    x, y = np.array([0, 1, 1.5, 4]), np.array([1.0, 2.0, np.nan, -1.0])
    covariance, seen = np.exp(-((x[:, None] - x) ** 2) / 2) + 0.01 * np.eye(4), [0, 1, 3]
    m = cj.Model()
    m.observe("y", cj.MultivariateNormal(m.param("mu", cj.Normal(0, 2)) * np.ones(4), cov=covariance), y)
    whole = covariance + 4
    weights = np.linalg.solve(whole[np.ix_(seen, seen)], whole[seen, 2])
    found = m.fit(seed=1).predict(seed=1)["y"].at(2)
    assert_moments(found, weights @ y[seen], np.sqrt(whole[2, 2] - weights @ whole[seen, 2]))


def chain(y):
    m = cj.Model()
    emission = cj.Normal(np.array([0, 20]) + m.param("shift", cj.Normal(0, 1e-6)), 1)
    m.observe("y", cj.HiddenMarkov([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission), y)
    return m.fit(seed=1)


def test_a_hidden_markov_forecast_starts_from_the_last_state():
    assert_moments(chain([0, 20, np.nan, np.nan]).predict(seed=1)["y"][2:], [16, 20 * (0.64 + 0.02)])


def test_a_sequence_has_no_number_of_new_rows():
    with pytest.raises(cj.ConjugoError, match="y"):
        chain([0, 20, 0]).predict(5)
