import numpy as np
import pandas as pd
import pytest

import conjugo as cj


@pytest.mark.parametrize(
    ("method", "factor", "loss"), [("normal", 0.34230, 0.021254), ("arcsine", 0.34508, 0.021857)]
)
def test_batting_averages_of_efron_and_hastie(shared, method, factor, loss):
    table = pd.read_csv(shared / "data/baseball_casi.csv")
    found = cj.james_stein(table["mle"], trials=90, method=method)
    assert found.factor == pytest.approx(factor, abs=5e-6)
    assert np.asarray(found) == pytest.approx(table[f"js_{method}"], abs=1e-6)
    assert ((found.estimates - table["truth"]) ** 2).sum() == pytest.approx(loss, abs=1e-6)


def test_batting_averages_of_efron_and_morris(shared):
    table = pd.read_csv(shared / "data/baseball_1975.csv", index_col="player")
    found = cj.james_stein(np.sqrt(45) * np.arcsin(2 * table["hits"] / 45 - 1), sd=1)
    averages = (np.sin(found.estimates / np.sqrt(45)) + 1) / 2
    assert found.factor == pytest.approx(0.20897, abs=5e-6)
    assert averages["Roberto Clemente"] == pytest.approx(0.2901, abs=5e-5)
    assert ((averages - table["rest_average"]) ** 2).sum() == pytest.approx(0.021517, abs=1e-6)


def test_a_given_point_and_the_positive_part():
    assert list(cj.james_stein([1, 2, 2], sd=1, towards=0)) == pytest.approx([8 / 9, 16 / 9, 16 / 9])
    assert list(cj.james_stein([1, 2, 2], var=18, towards=0)) == [0, 0, 0]
    assert list(cj.james_stein([1, 2, 2], var=18, towards=0, positive=False)) == [-1, -2, -2]
    for method in ("normal", "arcsine"):
        assert list(
            cj.james_stein([0.31, 0.3, 0.29], trials=10, towards=0.3, method=method)
        ) == pytest.approx([0.3] * 3)
        assert list(cj.james_stein([0, 0, 0, 0], trials=10, method=method)) == pytest.approx([0] * 4)


@pytest.mark.parametrize(("towards", "risk"), [(None, 3), (7, 2)])
def test_risk_at_the_centre_with_unequal_sds(towards, risk):
    """Stein's exact risk, within 5 standard errors: a false-alarm rate of 6e-7."""
    sd = np.linspace(0.5, 4, 10)
    rows = np.random.default_rng(1).normal(7, sd, (2000, 10))
    losses = [
        (((cj.james_stein(x, sd, towards=towards, positive=False).estimates - 7) / sd) ** 2).sum()
        for x in rows
    ]
    assert abs(np.mean(losses) - risk) < 5 * np.std(losses) / np.sqrt(len(rows))


def test_labels_align():
    values, sd = {"a": 1, "b": 5, "c": 9, "d": 2}, {"d": 4, "c": 3, "b": 2, "a": 1}
    expected = cj.james_stein([1, 5, 9, 2], [1, 2, 3, 4]).estimates
    assert list(cj.james_stein(values, sd).estimates.values()) == list(expected)
    assert cj.james_stein(pd.Series(values), pd.Series(sd))["c"] == expected[2]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1, 2, 3], {"sd": 1}, "at least 4"),
        ([1, 2, 3, 4], {}, "one of sd="),
        ([1, 2, np.nan, 4], {"sd": 1}, "row 2"),
        ([1, 2, 3, 4], {"sd": 0}, "above 0"),
        ([1, 2, 3, 4], {"sd": [1, 2]}, "one number or 4"),
        ([1, 2, 3, 4], {"trials": 9}, "proportion"),
        ([1, 2, 3, 4], {"sd": 1, "method": "arcsine"}, "for proportions"),
    ],
)
def test_bad_input(values, options, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.james_stein(values, **options)
