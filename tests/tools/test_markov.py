from math import gcd, log

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from conjugo.errors import ConjugoError
from conjugo.tools.markov import MarkovChain

WEATHER = MarkovChain([[0.9, 0.1], [0.5, 0.5]], ["sun", "rain"])
RUIN = MarkovChain([[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [0, 0, 0, 1]])


def values(distribution):
    return np.array(list(distribution.values()))


@pytest.mark.parametrize("steps", [0, 1, 2, 7, 10**30])
def test_two_states_in_closed_form(steps):
    rain = (1 - 0.4**steps) / 6
    assert WEATHER.n_step(steps)[0] == pytest.approx([1 - rain, rain], abs=1e-14)
    for start in ("sun", {"sun": 1}, [1, 0], pd.Series({"rain": 0, "sun": 1})):
        assert WEATHER.distribution(steps, start) == pytest.approx({"sun": 1 - rain, "rain": rain}, abs=1e-14)


def test_labelled_matrices_are_read_by_label():
    rows = {"sun": {"rain": 0.1, "sun": 0.9}, "rain": {"sun": 0.5, "rain": 0.5}}
    for given in (rows, pd.DataFrame(rows).T, pd.DataFrame(WEATHER.transition, columns=WEATHER.states)):
        assert MarkovChain(given).stationary() == pytest.approx({"sun": 5 / 6, "rain": 1 / 6})
        assert MarkovChain(given, ["rain", "sun"]).transition.tolist() == [[0.5, 0.5], [0.1, 0.9]]


@pytest.mark.parametrize("link", [1e-3, 1e-17, 1e-200])
def test_nearly_reducible_chains_against_mpmath(link):
    rng = np.random.default_rng(1)
    block = rng.integers(3, size=8)
    matrix = rng.random((8, 8)) * np.where(block[:, None] == block, 1, link)
    chain = MarkovChain(matrix / matrix.sum(axis=1, keepdims=True))
    with mpmath.workdps(500):
        system = mpmath.matrix(chain.transition.T.tolist())
        for state in range(8):
            system[state, state] -= sum(system[:, state])
        system[0, :] = mpmath.ones(1, 8)
        expected = [float(p) for p in mpmath.lu_solve(system, [1] + [0] * 7)]
    assert chain.is_irreducible and chain.period() == 1
    np.testing.assert_allclose(values(chain.stationary()), expected, rtol=1e-11)


@pytest.mark.parametrize("shuffle", [False, True])
def test_two_wells_apart_by_more_than_a_float_can_hold(shuffle):
    size = 200
    up = np.where(np.arange(size - 1) < size // 2, 1e-5, 0.5)
    down = up[::-1]
    matrix = np.diag(up, 1) + np.diag(down, -1)
    matrix += np.diag(1 - matrix.sum(axis=1))
    order = np.roll(np.arange(size), 1) if shuffle else np.arange(size)
    chain = MarkovChain(matrix[np.ix_(order, order)], order)
    assert [chain.stationary()[0], chain.stationary()[size - 1]] == pytest.approx(
        [(1 - 2e-5) / 2] * 2, rel=1e-9
    )
    assert chain.detailed_balance()


def test_structure_against_matrix_powers():
    rng = np.random.default_rng(2)
    for _ in range(150):
        moves = np.eye(6)[rng.integers(6, size=6)] + (rng.random((6, 6)) < 0.12)
        chain = MarkovChain(moves / moves.sum(axis=1, keepdims=True))
        powers = np.array([np.linalg.matrix_power(moves, steps) > 0 for steps in range(1, 25)])
        reach = powers.any(axis=0)
        assert chain.is_irreducible is bool(reach.all())
        closed = {tuple(np.flatnonzero(reach[s])) for s in range(6) if reach[reach[s], s].all()}
        assert chain.closed_classes == sorted(closed)
        for state in range(6):
            assert chain.period(state) == gcd(*np.flatnonzero(powers[:, state, state]) + 1)
        for members, found in zip(chain.closed_classes, chain.stationary_distributions(), strict=True):
            assert values(found) @ chain.transition == pytest.approx(values(found))
            assert values(found)[list(members)].sum() == pytest.approx(1)


def test_balance_is_more_than_stationarity():
    cycle = MarkovChain(np.roll(np.eye(3), 1, axis=1))
    assert values(cycle.stationary()) == pytest.approx(1 / 3)
    assert cycle.period() == 3 and not cycle.detailed_balance()
    assert WEATHER.detailed_balance() and WEATHER.detailed_balance([5 / 6, 1 / 6])
    assert not WEATHER.detailed_balance({"sun": 0.5, "rain": 0.5})
    assert not MarkovChain(np.eye(3) + 1e-20 * cycle.transition).detailed_balance()


def test_simulated_moves_follow_the_matrix():
    """Three chi-square tests at 1e-6 each."""
    chain = MarkovChain([[0, 0.3, 0.7], [0.2, 0.8, 0], [0.5, 0.25, 0.25]], ["a", "b", "c"])
    path = chain.simulate(50_000, "c", seed=1)
    assert len(path) == 50_001 and path[0] == "c"
    assert list(path[:50]) == list(chain.simulate(49, "c", seed=1)) != list(chain.simulate(49, "c", seed=2))
    for counts, row in zip(MarkovChain.learn(path).counts, chain.transition, strict=True):
        assert not counts[row == 0].any()
        assert stats.chisquare(counts[row > 0], counts.sum() * row[row > 0]).pvalue > 1e-6


def test_posterior_counts_no_move_between_sequences():
    fit = MarkovChain.learn([list("aab"), ["b", "a", None], []], prior=[1, 2])
    assert fit.concentration.tolist() == [[2, 3], [2, 2]]
    assert fit.chain.distribution(1, "a") == pytest.approx({"a": 0.4, "b": 0.6})
    assert fit.row("a").sd() == pytest.approx([stats.beta(2, 3).std()] * 2)
    assert fit.log_evidence == pytest.approx(log(1 / 3 * 2 / 4 * 1 / 3))
    draws = [chain.transition[0, 0] for chain in fit.sample(1000, seed=1)]
    assert stats.kstest(draws, stats.beta(2, 3).cdf).pvalue > 1e-6
    assert MarkovChain.learn(np.array([[0, 1, 1], [1, 0, 0]])).counts.tolist() == [[1, 1], [1, 1]]


def test_ruled_out_moves_and_tiny_concentrations():
    fit = MarkovChain.learn([0, 1, 0], states=[0, 1, 2], prior=1e-4 * (1 - np.eye(3)))
    assert all(not chain.transition.diagonal().any() for chain in fit.sample(100, seed=1))
    assert fit.log_evidence == pytest.approx(log(1 / 4))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (RUIN.stationary, "not unique.*2 closed classes"),
        (MarkovChain([[1, 0, 0], [0, 0, 1], [0, 1, 0]]).period, r"periods \[1, 2\]"),
        (lambda: MarkovChain(WEATHER.transition.T, WEATHER.states), "'sun' sums to 1.4"),
        (lambda: MarkovChain([[1.5, -0.5], [0, 1]]), "holds 1.5"),
        (lambda: MarkovChain([[0.5, 0.5]]), "square"),
        (lambda: MarkovChain([[1]], ["a", "b"]), "2 states"),
        (lambda: MarkovChain({"a": {"b": 1}}), "state 'b'"),
        (lambda: WEATHER.simulate(5, "snow"), "state 'snow'"),
        (lambda: WEATHER.distribution(1, [0.5, 0.6]), "sums to 1.1"),
        (lambda: WEATHER.n_step(-1), "whole number"),
        (lambda: WEATHER.n_step(1.5), "whole number"),
        (lambda: MarkovChain.learn([0, None, 1]), "gap at position 1"),
        (lambda: MarkovChain.learn([0, 1], prior=0), "never left"),
        (lambda: MarkovChain.learn([0, 1, 0], prior=0).log_evidence, "proper prior"),
        (lambda: MarkovChain.learn([[0, 1], [0, 2]], states=[0, 1]), "row 1.*sequence 1"),
        (lambda: MarkovChain.learn("abab"), r"list\(text\)"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(ConjugoError, match=message):
        action()


def test_a_column_is_not_read_as_sequences_with_no_moves():
    with pytest.raises(ConjugoError, match="ravel"):
        MarkovChain.learn(np.array([[0], [0], [1], [0]]))
