from math import log

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import optimize, special, stats

from conjugo.errors import ConjugoError
from conjugo.network import Network, expectation
from conjugo.network.cells import TableCells

ARC = {"B": ["A"]}
COMPLETE = {"A": [0, 0, 0, 0, 1, 1, 1, 1], "B": [0, 0, 0, 1, 0, 1, 1, 1]}
GAPS = {"A": COMPLETE["A"] + [1] * 4, "B": COMPLETE["B"] + [None] * 4}
CONTAINERS = [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table]


@pytest.mark.parametrize("container", CONTAINERS)
def test_posterior_from_complete_rows(container):
    fit = Network.learn(ARC, container(COMPLETE), states={"B": [1, 0, 2]}, prior={"B": [1, 2, 3]})
    assert fit.concentration["A"].tolist() == [5, 5]
    assert fit.concentration["B"].tolist() == [[2, 5, 3], [4, 3, 3]]
    assert fit.network.query("B", {"A": 0}) == pytest.approx({1: 0.2, 0: 0.5, 2: 0.3})


def test_evidence_is_the_product_of_predictions(random_network):
    network, _ = random_network(np.random.default_rng(1), size=5)
    rows = network.sample(25, seed=1)
    steps = [
        Network.learn(network, rows[:n], prior=0.7).network.log_probability(rows.iloc[n]) for n in range(25)
    ]
    assert Network.learn(network, rows, prior=0.7).log_evidence == pytest.approx(sum(steps), rel=1e-12)


def test_sampled_networks_follow_the_posterior():
    draws = [network.tables["B"][0, 0] for network in Network.learn(ARC, COMPLETE).sample(1000, seed=1)]
    assert stats.kstest(draws, stats.beta(4, 2).cdf).pvalue > 1e-6


def test_declared_categories_count_even_if_unseen():
    for data in (
        pd.DataFrame({"A": pd.Categorical(["x"], ["z", "x"])}),
        pl.DataFrame({"A": ["x"]}, schema={"A": pl.Enum(["z", "x"])}),
    ):
        assert Network.learn({"A": []}, data).network.query("A") == pytest.approx({"z": 1 / 3, "x": 2 / 3})


@pytest.mark.parametrize("container", CONTAINERS)
def test_em_keeps_incomplete_rows(container):
    estimate = Network.em(ARC, container(GAPS))
    assert estimate.converged
    assert estimate.network.query("A")[1] == pytest.approx(2 / 3, abs=1e-12)
    assert estimate.network.query("B", {"A": 1})[1] == pytest.approx(0.75, abs=1e-7)
    assert estimate.objective == estimate.log_likelihood == pytest.approx(-12.136851176488, abs=1e-11)


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"LISTED_PER_ENTRY": 0},
        {"LISTED_PER_ENTRY": 0.02},
        {"LISTED_PER_ENTRY": 0, "ROW_ENTRIES": 10, "BATCH_ENTRIES": 40},
    ],
    ids=["listed", "eliminated", "some of each", "small batches"],
)
def test_expected_counts_against_the_whole_joint_table(random_network, monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(expectation, name, value)
    rng, left = np.random.default_rng(2), []
    for _ in range(25):
        network, joint = random_network(rng, size=6, zeros=0.2)
        codes = network.sample(30, seed=rng).astype(int).to_numpy(copy=True)
        codes[rng.random(codes.shape) < rng.choice([0, 0.1, 0.5, 1], 6)] = -1
        cells = np.moveaxis(np.indices(joint.shape), 0, -1)
        tables = [joint * ((cells == row) | (row < 0)).all(axis=-1) for row in codes]
        families = {name: (*parents, name) for name, parents in network.parents.items()}
        layout = TableCells(families, dict(zip(families, joint.shape, strict=True)))
        rows = expectation.IncompleteRows(layout, codes)
        counts, log_likelihood = rows.expect(layout.joined(network.tables))
        left += rows.listed.left.tolist()
        assert log_likelihood == pytest.approx(sum(log(table.sum()) for table in tables))
        total = sum(table / table.sum() for table in tables)
        for name, family in families.items():
            expected = np.einsum(total, range(6), [int(member[1:]) for member in family])
            np.testing.assert_allclose(layout.split(counts)[name], expected, atol=1e-12)
    assert any(left) == bool(limits) and not all(left)


def test_extrapolation_ends_where_plain_em_does_in_fewer_steps(random_network, monkeypatch):
    network, _ = random_network(rng := np.random.default_rng(3), size=6, zeros=0)
    rows = network.sample(300, seed=1)
    rows = rows.mask(rng.random(rows.shape) < 0.4)
    quick = Network.em(network, rows, prior=2, starts=1)
    monkeypatch.setattr("conjugo.numerics.squarem.Squarem.leap", lambda *_: None)
    plain = Network.em(network, rows, prior=2, starts=1)
    assert quick.converged and plain.converged and 2 * len(quick.trace) < len(plain.trace)
    assert quick.objective == pytest.approx(plain.objective, abs=1e-8)
    for name, table in plain.network.tables.items():
        np.testing.assert_allclose(quick.network.tables[name], table, atol=1e-4)


def test_em_with_a_prior_agrees_with_an_optimiser():
    data = {"A": [*GAPS["A"], None, None, None], "B": [*GAPS["B"], 1, 1, 0]}

    def loss(logits):
        a, b0, b1 = chances = special.expit(logits)
        joint = np.array([[(1 - a) * (1 - b0), (1 - a) * b0], [a * (1 - b1), a * b1]])
        cells = [
            tuple(slice(None) if v is None else v for v in row) for row in zip(*data.values(), strict=True)
        ]
        return -sum(log(joint[cell].sum()) for cell in cells) - stats.beta(3, 2).logpdf(chances).sum()

    best, estimate = optimize.minimize(loss, np.zeros(3)), Network.em(ARC, data, prior=[2, 3])
    assert estimate.objective == pytest.approx(-best.fun, abs=1e-8)
    assert estimate.network.tables["B"][:, 1] == pytest.approx(special.expit(best.x[1:]), abs=1e-4)
    assert np.diff(estimate.trace).min() > -1e-12


def test_em_finds_a_hidden_class():
    truth = Network().add("class", [0, 1], [0.3, 0.7])
    for name in "wxyz":
        truth.add(name, [0, 1], [[0.9, 0.1], [0.2, 0.8]], parents="class")
    rows = truth.sample(2000, seed=1).drop(columns="class")
    estimate = Network.em(truth.parents, rows, states={"class": [0, 1]})
    at_truth = sum(
        count * truth.log_probability(dict(zip("wxyz", row, strict=True)))
        for row, count in rows.value_counts().items()
    )
    assert 0 < 2 * (estimate.objective - at_truth) < stats.chi2(truth.free_parameters).isf(1e-6)
    assert estimate.converged and np.diff(estimate.trace).min() > -1e-9
    assert not Network.em(truth.parents, rows, states={"class": [0, 1]}, max_iterations=2).converged


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Network.learn(ARC, GAPS), "'B' is missing in row 8.*Network.em"),
        (lambda: Network.learn(ARC, COMPLETE, states={"B": [0, 2]}), "row 3.*'B' state 1"),
        (lambda: Network.learn(ARC, {"A": [0], "b": [0]}), "no column 'B'. Did you mean 'b'"),
        (lambda: Network.learn(ARC, {"A": [0], "B": [0, 1]}), "differ in length"),
        (lambda: Network.learn(ARC, [[0, 1]]), "data frame"),
        (lambda: Network.learn(ARC, COMPLETE, prior=-1), "negative"),
        (lambda: Network.learn(ARC, COMPLETE, prior=[1, 1, 1]), "shape"),
        (lambda: Network.learn(ARC, COMPLETE, prior={"C": 1}), "no variable 'C'"),
        (lambda: Network.learn(ARC, COMPLETE, prior=0).log_evidence, "proper prior"),
        (lambda: Network.em(ARC, GAPS, prior=0.5), "below 1"),
        (lambda: Network.em(ARC, {"A": [0], "B": [None]}), "never observed"),
        (lambda: Network.em({"A": ["B"], "B": ["A"]}, GAPS), "cycle"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(ConjugoError, match=message):
        action()
