import json
from math import log

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from conjugo.errors import ConjugoError
from conjugo.network import Network, elimination


@pytest.mark.parametrize("name", ["asia", "insurance", "alarm", "hepar2"])
def test_reference_answers(shared, name):
    network = Network.read(shared / "networks" / f"{name}.bif")
    answers = json.loads((shared / "networks" / f"{name}.answers.json").read_text())
    sizes = len(network.variables), len(network.graph.edges), network.free_parameters
    assert sizes == (answers["nodes"], answers["arcs"], answers["free_parameters"])
    for case in answers["queries"]:
        assert network.query(case["target"], case["evidence"]) == pytest.approx(case["posterior"], abs=1e-6)
        assert network.probability(case["evidence"]) == pytest.approx(
            case["probability_of_evidence"], rel=1e-6
        )
    for case in answers["d_separation"]:
        assert network.d_separated(case["x"], case["y"], given=case["given"]) is case["d_separated"]
    for variable, blanket in answers["markov_blankets"].items():
        assert network.markov_blanket(variable) == set(blanket)


def conditioned(joint, evidence):
    for name, state in evidence.items():
        joint = joint * (np.indices(joint.shape)[int(name[1:])] == state)
    return joint


@pytest.mark.parametrize("small", [10**6, 20, 0], ids=["plain", "either", "logs"])
def test_against_the_whole_joint_table(random_network, monkeypatch, small):
    monkeypatch.setattr(elimination, "SMALL", small)
    rng, impossible = np.random.default_rng(1), 0
    for _ in range(150):
        network, joint = random_network(rng, size=9, zeros=0.2)
        evidence = {f"v{v}": rng.integers(joint.shape[v]) for v in rng.permutation(9)[: rng.integers(5)]}
        axes = rng.permutation(9)[: rng.integers(1, 8)].tolist()
        targets, table = [f"v{axis}" for axis in axes], conditioned(joint, evidence)
        assert network.probability(evidence) == pytest.approx(table.sum(), rel=1e-12, abs=0)
        if not table.any():
            impossible += 1
            for action, first in [
                (network.query, [targets]),
                (network.most_probable, []),
                (network.sample, [2]),
            ]:
                with pytest.raises(ConjugoError, match="probability zero"):
                    action(*first, evidence)
            continue
        table /= table.sum()
        expected = np.einsum(table, range(9), axes)
        answer = network.query(targets, evidence)
        assert list(answer) == list(np.ndindex(expected.shape))
        np.testing.assert_allclose(list(answer.values()), expected.ravel(), rtol=1e-12)
        best = network.most_probable(evidence)
        chosen = tuple((best.states | evidence)[name] for name in network.variables)
        assert [best.probability, table[chosen]] == pytest.approx([table.max()] * 2, rel=1e-12)
    assert 5 < impossible < 100


@pytest.mark.parametrize("observed", [0, 2])
def test_draws_follow_the_posterior(random_network, observed):
    """Twenty chi-square tests at 1e-7 each."""
    rng = np.random.default_rng(2)
    for _ in range(10):
        network, joint = random_network(rng, size=5, zeros=0.15, fewest_states=2)
        row = network.sample(1, seed=rng).iloc[0]
        evidence = {name: row[name] for name in ("v4", "v2")[:observed]}
        table = conditioned(joint, evidence).ravel()
        draws = network.sample(100_000, evidence, seed=rng).astype(int).to_numpy()
        counts = np.bincount(np.ravel_multi_index(draws.T, joint.shape), minlength=joint.size)
        assert not counts[table == 0].any()
        assert stats.chisquare(counts[table > 0], table[table > 0] / table.sum() * 1e5).pvalue > 1e-7
    assert network.sample(50, seed=1).equals(network.sample(50, seed=1))
    assert not network.sample(50, seed=1).equals(network.sample(50, seed=2))


def screening(tests):
    network = Network().add("ill", ["yes", "no"], [0.01, 0.99])
    for number in range(tests):
        network.add(f"test{number}", ["+", "-"], {"yes": [0.9, 0.1], "no": [0.05, 0.95]}, parents="ill")
    return network


def test_two_identical_tables_both_count():
    answer = screening(2).query("ill", evidence={"test0": "+", "test1": "+"})
    assert answer["yes"] == pytest.approx(0.7659574468085, abs=1e-12)


def test_thousands_of_observations_that_pull_both_ways():
    network, positive, negative = screening(6001), 2627, 3373
    evidence = {f"test{number}": "+" if number < positive else "-" for number in range(6000)}
    ill = log(0.01) + positive * log(0.9) + negative * log(0.1)
    well = log(0.99) + positive * log(0.05) + negative * log(0.95)
    expected = np.exp(ill - np.logaddexp(ill, well))
    assert 1e-3 < expected < 0.5
    assert network.query("ill", evidence)["yes"] == pytest.approx(expected, rel=1e-8)
    assert network.log_probability(evidence) == pytest.approx(np.logaddexp(ill, well), rel=1e-12)
    best = network.most_probable(evidence)
    assert best.states == {"ill": "no", "test6000": "-"}
    assert best.probability == pytest.approx((1 - expected) * 0.95, rel=1e-8)


def test_few_tables_with_tiny_entries():
    network = Network().add("A", [0, 1], [0.5, 0.5])
    for name, rare in zip("BCD", [1e-200, 2e-200, 3e-200], strict=True):
        network.add(name, [0, 1], [[1e-200, 1], [rare, 1]], parents="A")
    assert network.query("A", dict.fromkeys("BCD", 0)) == pytest.approx({0: 1 / 7, 1: 6 / 7})


def test_impossible_evidence_is_named_even_if_it_does_not_bear_on_the_target():
    network = Network().add("A", [0, 1], [0.5, 0.5]).add("B", [0, 1], [0.5, 0.5]).add("D", [0, 1], [0.5, 0.5])
    network.add("C", [0, 1], [[1, 0], [0, 1], [0, 1], [0, 1]], parents=["A", "B"])
    for target in "AD":
        with pytest.raises(ConjugoError, match="A=0, B=0, C=1 has probability zero"):
            network.query(target, {"A": 0, "B": 0, "C": 1})
    assert network.log_probability({"A": "0", "B": 0.0, "C": 1}) == -np.inf


def grid(side):
    network = Network()
    for row, column in np.ndindex(side, side):
        parents = [f"{r},{c}" for r, c in [(row - 1, column), (row, column - 1)] if min(r, c) >= 0]
        ones = (1 + np.indices([2] * len(parents)).sum(axis=0)) / (2 + len(parents))
        network.add(f"{row},{column}", [0, 1], np.stack([1 - ones, ones], axis=-1), parents=parents)
    return network


def test_a_wide_network_is_solved_and_a_too_wide_one_refused():
    # Means obey m = (1 + sum of the parents' m) / (2 + their number), so from m = 1 at the root:
    means = np.ones((12, 12))
    for row, column in list(np.ndindex(12, 12))[1:]:
        above = [means[r, c] for r, c in [(row - 1, column), (row, column - 1)] if min(r, c) >= 0]
        means[row, column] = (1 + sum(above)) / (2 + len(above))
    assert grid(12).query("11,11", {"0,0": 1})[1] - 0.5 == pytest.approx(means[-1, -1] - 0.5, rel=1e-6)
    wide = grid(32)
    for action in (lambda: wide.query("31,31"), wide.most_probable, lambda: wide.query(wide.variables[:40])):
        with pytest.raises(ConjugoError, match="too large for memory"):
            action()
    assert wide.sample(3, seed=1).shape == (3, 1024)


def test_adding_a_variable_after_a_query():
    network = screening(1)
    assert network.query("test0")["+"] == pytest.approx(0.0585) and network.markov_blanket("test0") == {"ill"}
    network.add("call", ["TRUE", "FALSE"], {"+": {"TRUE": 1}, "-": {"FALSE": 1}}, parents="test0")
    assert network.probability({"call": True}) == pytest.approx(0.0585)
    assert network.markov_blanket("test0") == {"ill", "call"}


def test_pandas_tables_are_read_by_label():
    rows = pd.DataFrame({"A": list("aabbbbb"), "B": list("ababbba"), "C": list("abbaabb")})
    network = Network()
    for name in "AB":
        network.add(name, ["a", "b"], rows[name].value_counts(normalize=True))
    table = pd.crosstab([rows.B, rows.A], rows.C, normalize="index")
    network.add("C", ["b", "a"], table, parents=["A", "B"])
    assert network.query("A")["a"] == pytest.approx(2 / 7)
    np.testing.assert_allclose(network.tables["C"][..., 0], [[0, 1], [1, 1 / 3]])
    network.add("E", ["a", "b"], pd.DataFrame({"b": [0.1, 0.2], "a": [0.9, 0.8]}), parents="A")
    assert network.query("E", {"A": "b"}) == pytest.approx({"a": 0.8, "b": 0.2})


def add(*arguments, **options):
    return lambda network: network.add(*arguments, **options)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda n: n.query("il"), "Did you mean 'ill'"),
        (lambda n: n.query("ill", {"test0": "maybe"}), "'test0' state 'maybe'. Choose from '\\+', '-'"),
        (lambda n: n.query("ill", {"test0": None}), "state None"),
        (lambda n: n.query("ill", {"test": "+"}), "no variable 'test'"),
        (lambda n: n.query("ill", ["test0"]), "maps names to states"),
        (lambda n: n.query(["ill", "ill"]), "distinct"),
        (lambda n: n.sample(-1), "whole number"),
        (lambda n: n.sample(10**10), "too large"),
        (add("x", [0, 1], [[0.5, 0.5], [0.5, 0.4]], parents="ill"), "'x' given ill=no sums to 0.9"),
        (add("x", [0, 1], [-0.5, 1.5]), "holds -0.5"),
        (add("x", [0, 1], [np.nan, 1]), "holds nan"),
        (add("x", [0, 1], [0.5, 0.5], parents="ill"), r"needs \(2, 2\)"),
        (add("x", [0, 1], {"yes": [0.5, 0.5]}, parents="ill"), "no row given ill=no"),
        (add("x", [0, 1], {("yes", "+"): [0.5, 0.5]}, parents="ill"), "one state for each parent"),
        (add("x", [0, "0"], [0.5, 0.5]), "twice"),
        (add("x", "ab", [0.5, 0.5]), "must be a list"),
        (add("x", [0, 1], [0.5, 0.5], parents="x"), "cycle"),
        (add("ill", [0, 1], [0.5, 0.5]), "already"),
        (
            lambda n: Network(n.states, {"ill": "test0", "test0": "ill"}, n.tables),
            "cycle: ill -> test0 -> ill",
        ),
        (lambda n: Network(n.states, n.parents), "no table"),
        (lambda n: Network("asia.bif"), "Network.read"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(ConjugoError, match=message):
        action(screening(1))
