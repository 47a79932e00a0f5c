"""A label is the same one whether it comes as a number, a time or a file's text, and text stays text."""

import datetime
import enum
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import conjugo as cj
from conjugo.formula import DataWarning
from conjugo.tables import read_table
from conjugo.tables.matching import match_labels


@pytest.fixture
def file(tmp_path):
    def written(cells, name="table.csv"):
        rows = [f"{cell};{10 * at + error}" for at, cell in enumerate(cells, 1) for error in (-1, 0, 1)]
        (tmp_path / name).write_text("\n".join(["g;y", *rows]))
        return tmp_path / name

    return written


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["0.50", "1.00", "1.25"], ["0.5", 1, "1.25"]),
        (["0,50", "1,25"], ["0.5", "1.25"]),
        (["5.0e-01", "1.0e-04", "1.0e+05"], ["0.5", "0.0001", 100_000]),
        (["0.10000000000000001", "0.5"], ["0.1", "0.5"]),
        (["1.1", "1.10", "1.20"], ["1.1", "1.10", "1.20"]),
        (["1.9", "1.10", "1.11"], ["1.9", "1.10", "1.11"]),
        (["12E3", "12E4", "5"], ["12E3", "12E4", 5]),
        (["2024-01-05T06:30:00.000000", "2024-01-06T00:00"], ["2024-01-05 06:30:00", "2024-01-06"]),
    ],
)
def test_zeros_are_dropped_only_where_they_pad_a_number(file, cells, labels):
    assert read_table(file(cells)).labels("g")[::3].tolist() == labels


@pytest.mark.parametrize(
    ("labels", "known", "expected"),
    [
        (["0.5", 2], ["0.50", "1.50"], ["0.50", 2]),
        (["1.10"], ["1.1", "1.10"], ["1.10"]),
        (["1.1", "1.10"], ["1.1"], ["1.1", "1.10"]),
        (["1.1"], ["1.10", "1.100"], ["1.1"]),
        (["007"], [7], ["007"]),
        ([str(float(np.float32(0.1)))], ["0.1"], ["0.1"]),
        (["2459000.25"], ["2459000.2"], ["2459000.25"]),
        (["2024-01-05 07:30:00+01:00"], ["2024-01-05T06:30:00Z"], ["2024-01-05T06:30:00Z"]),
        (["True"], ["TRUE", "maybe"], ["TRUE"]),
    ],
)
def test_a_label_finds_its_one_other_spelling(labels, known, expected):
    assert match_labels(labels, known) == expected


def group_means(fit, values):
    found = fit.predict({"g": values} if isinstance(values, list) else values, seed=1)
    return found.expected("y").mean(), found.unseen


@pytest.mark.parametrize("formula", ["y ~ (1 | g)", "y ~ factor(g)"])
def test_a_number_in_a_file_is_that_number_later(file, formula):
    fit = cj.regress(formula, file(["0.10", "0.50", "1.50"])).fit(seed=1)
    for doses in (
        [0.1, 0.5],
        ["0.10", "0.50"],
        [Decimal("0.100"), Decimal("0.5")],
        np.float32([0.1, 0.5]).tolist(),
        pl.DataFrame({"g": np.float32([0.1, 0.5])}),
    ):
        means, unseen = group_means(fit, doses)
        assert means == pytest.approx([10, 20], abs=1)
        assert not unseen


def test_a_saved_fit_whose_labels_kept_their_zeros_still_finds_them(file, tmp_path):
    """Files of format version 1 have such labels, and no record of whether they were numbers."""
    path = file(["0.50", "1.50", "2.50"])
    model = cj.regress("y ~ (1 | g)", pd.read_csv(path, sep=";", dtype={"g": str}))
    del model.encoder.predictors["g"]["numeric"]
    model.fit(seed=1).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    for new in (path, pd.read_csv(path, sep=";")):
        assert group_means(fit, new)[0][::3] == pytest.approx([10, 20, 30], abs=1)
        assert fit.update(new, seed=1).plan.model.dimensions["g"] == ("0.50", "1.50", "2.50")


def test_versions_stay_apart_in_the_fit_and_in_new_rows(file):
    with pytest.warns(DataWarning, match=r"look alike.*'1\.1', '1\.10'"):
        fit = cj.regress("y ~ (1 | g)", file(["1.1", "1.10", "1.2"])).fit(seed=1)
    assert group_means(fit, file(["1.10"], "new.csv"))[0] == pytest.approx([20] * 3, abs=1)
    text = cj.regress("y ~ (1 | g)", pd.read_csv(file(["1.1", "1.2", "1.3"]), sep=";", dtype={"g": str}))
    assert list(group_means(text.fit(seed=1), ["1.10"])[1]["g"]) == ["1.10"]


def test_a_model_by_hand_keeps_its_text_and_finds_it_by_number(file):
    model = cj.Model()
    g = model.group("g", ["0.50", "1.50"])
    model.observe("y", cj.Normal(model.param("level", cj.Normal(0, 100), dims="g")[g], 0.1), [10, 20])
    fit = model.fit(seed=1)
    assert fit["level"][1.5].mean() == pytest.approx(20, abs=1e-3)
    for new in ([1.5] * 3, pd.DataFrame({"g": [1.5] * 3}), file(["1.5"])):
        assert group_means(fit, new)[0] == pytest.approx([20] * 3, abs=0.1)
    assert fit.update({"g": [0.5], "y": [10]}).plan.model.dimensions["g"] == ("0.50", "1.50")


def test_a_python_enum_is_a_factor_in_its_own_order():
    size, level = enum.Enum("Size", {"S": "small", "L": "large"}), enum.Enum("Level", ["LOW", "HIGH"])
    table = read_table({"size": [size.L, None], "level": [level.HIGH, level.LOW]})
    assert (table.levels("size"), table.labels("size").tolist()) == (("small", "large"), ["large", None])
    assert (table.levels("level"), table.is_ordered("level")) == (("LOW", "HIGH"), True)
    assert table.keeping("size", ["Size.L"]).labels("size").tolist() == ["Size.L", None]


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["m", None, "l"], ["s", "m", "l"]),
        pd.Categorical([3, None, 1], [3, 2, 1]),
        pd.Categorical(np.float32([0.1, np.nan, 0.7])),
        pd.Categorical([datetime.date(2024, 1, 5), None, datetime.date(2023, 1, 5)]),
        pd.cut([1, np.nan, 12], [0, 2, 10, 20]),
    ],
)
def test_categories_come_through_arrow(values):
    frame = pd.DataFrame({"g": values})
    expected, found = read_table(frame), read_table(pa.Table.from_pandas(frame))
    assert found.labels("g").tolist() == expected.labels("g").tolist()
    assert (found.levels("g"), found.is_ordered("g")) == (expected.levels("g"), expected.is_ordered("g"))


def test_a_dictionary_in_order_of_appearance_declares_nothing():
    encoded = pa.array(["b", "a"]).dictionary_encode()
    for values in (encoded, pd.Series(pd.arrays.ArrowExtensionArray(encoded))):
        table = read_table({"g": values})
        assert (table.labels("g").tolist(), table.levels("g")) == (["b", "a"], None)


def test_a_new_process_reads_periods_and_an_index_from_parquet(tmp_path):
    months = pd.period_range("2024-01", periods=2, freq="M")
    pd.DataFrame({"month": months}, pd.RangeIndex(5, 7, name="id")).to_parquet(tmp_path / "a")
    script = "import conjugo; t = conjugo.read_table('a'); print(*t.labels('month'), *t.labels('id'))"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == ["2024-01", "2024-02", "5", "6"]


def test_levels_of_an_index_and_of_names_are_columns():
    frame = pd.DataFrame({"a": [1, 1, 2], "b": ["u", "v", "u"], "y": [3.0, 4, 5]})
    grouped = frame.groupby(["a", "b"]).agg({"y": ["mean", "max"]})
    for data in (grouped, grouped.reset_index(), pa.Table.from_pandas(grouped)):
        assert sorted(read_table(data).columns) == ["a", "b", "y_max", "y_mean"]
    assert len(read_table({"mean": grouped["y", "mean"], "y": frame.y, "max": grouped["y", "max"]})) == 3
