"""The native convergence measures against ArviZ, and against a plain twin where ArviZ declines."""

import arviz
import numpy as np
import pytest
from scipy import signal, stats

from conjugo.errors import ConjugoError
from conjugo.results.convergence import convergence

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FIELDS = ("rhat", "ess_bulk", "ess_tail", "mcse_mean", "mcse_sd")


def table(draws):
    measures = convergence(draws)
    return np.array([getattr(measures, field) for field in FIELDS])


def autoregressive(rng, correlation, shape):
    return signal.lfilter([1], [1, -correlation], rng.normal(size=shape), axis=1)


def plain_rhat(column):
    length = column.shape[1] // 2
    halves = np.concatenate([column[:, :length], column[:, -length:]])
    found = []
    for values in (halves, np.abs(halves - np.median(halves))):
        scores = stats.norm.ppf((stats.rankdata(values) - 0.375) / (values.size + 0.25)).reshape(values.shape)
        if np.ptp(scores):
            ratio = scores.mean(axis=1).var(ddof=1) / scores.var(axis=1, ddof=1).mean()
            found.append(np.sqrt(ratio + (length - 1) / length))
    return max(found)


def reference(column):
    return [
        arviz.rhat(column) if len(column) > 1 else plain_rhat(column),
        arviz.ess(column, method="bulk"),
        arviz.ess(column, method="tail", prob=(0.05, 0.95)),
        *(arviz.mcse(column, method=method) for method in ("mean", "sd")),
    ]


@pytest.mark.parametrize(
    "shape", [(4, 1000), (4, 333), (1, 500), (1, 77), (2, 4), (3, 5), (2, 9), (7, 12), (2, 3001)]
)
def test_agrees_with_arviz(shape, monkeypatch):
    if hasattr(arviz, "Numba"):  # before 1.0, its compiled mcse fails under NumPy 2.4
        monkeypatch.setattr(arviz.Numba, "numba_flag", False)
    rng = np.random.default_rng(shape)
    offsets = np.arange(shape[0])[:, None]
    columns = [
        *(autoregressive(rng, correlation, shape) for correlation in (0, 0.5, 0.95, 1, -0.6, -0.99)),
        rng.standard_cauchy(shape),
        rng.normal(size=shape) + 3 * offsets,
        rng.normal(size=shape) * (1 + offsets),
        rng.normal(size=shape) + np.linspace(0, 5, shape[1]),
    ]
    if shape[1] > 50:
        columns += [
            np.round(autoregressive(rng, 0.8, shape)),
            rng.poisson(2, shape),
            rng.random(shape) < 0.3,
            rng.random(shape) < 0.03,
        ]
    draws = np.stack(columns, axis=-1)
    expected = np.array([reference(draws[..., column]) for column in range(len(columns))]).T
    found = table(draws)
    found[2, np.isnan(found[2])] = shape[0] * (
        shape[1] // 2 * 2
    )  # ArviZ's stand-in when both tails are empty
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    np.testing.assert_allclose(expected[0], [plain_rhat(column * 1.0) for column in columns], rtol=1e-9)


@pytest.mark.parametrize("correlation", [0, 0.8, -0.3])
def test_ess_of_an_autoregression_is_the_known_one(correlation):
    ess = convergence(autoregressive(np.random.default_rng(1), correlation, (4, 5000, 40))).ess_bulk
    # The mean of 40 has a standard error under 1%, and the estimator a bias of about as much.
    assert ess.mean() == pytest.approx(20_000 * (1 - correlation) / (1 + correlation), rel=0.05)


@pytest.mark.parametrize("unit", [2.0**-900, 2.0**-30, 2.0**30, 2.0**1000])
def test_units_do_not_matter(unit):
    draws = autoregressive(np.random.default_rng(2), 0.5, (4, 200, 3))
    np.testing.assert_allclose(table(draws * unit) / [[1], [1], [1], [unit], [unit]], table(draws), rtol=1e-9)


def test_undefined_columns_are_nan_and_leave_the_others_alone():
    clean = np.random.default_rng(3).normal(size=(4, 101, 7))
    draws = clean.copy()
    draws[..., 0] = 0.1
    draws[1, 7, 1], draws[2, 50, 2], draws[0, 0, 3], draws[..., 4] = np.nan, np.inf, -np.inf, np.nan
    assert np.isnan(table(draws)[:, :5]).all()
    np.testing.assert_array_equal(table(draws)[:, 5:], table(clean)[:, 5:])


def test_a_rare_value_has_no_tail_ess():
    draws = np.ones((4, 100, 1), dtype=int)
    draws[2, 10] = 0
    assert np.isnan(table(draws)[:, 0]).tolist() == [False, False, True, False, False]


def test_chains_frozen_at_different_values_have_infinite_rhat():
    draws = np.broadcast_to(np.array([0.1, 0.2, 0.3, 0.7])[:, None, None], (4, 100, 1))
    assert convergence(draws).rhat[0] == np.inf


@pytest.mark.parametrize("shape", [(4, 3, 2), (4, 0, 2), (0, 10, 2), (4, 10, 0)])
def test_too_few_draws(shape):
    found = table(np.random.default_rng(4).normal(size=shape))
    assert found.shape == (5, shape[2])
    assert np.isnan(found).all()


def test_threads_blocks_and_layout_change_nothing():
    draws = np.random.default_rng(5).normal(size=(4, 501, 401))
    whole = table(draws)
    np.testing.assert_array_equal(table(np.asfortranarray(draws)), whole)
    for column in (0, 65, 200, 201, 400):
        np.testing.assert_array_equal(table(draws[..., column : column + 1])[:, 0], whole[:, column])


def test_wrong_shape():
    with pytest.raises(ConjugoError, match="chain, draw, column"):
        convergence(np.zeros((4, 100)))
