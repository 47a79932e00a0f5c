import datetime

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from conjugo.errors import ConjugoError, UnknownNameError
from conjugo.tables import read_table

COLUMNS = {
    "x": [1.5, None, 3.0],
    "count": [1, None, 3],
    "ok": [True, None, False],
    "g": ["NA", None, "north"],
    "day": [datetime.datetime(2024, 1, 5), None, datetime.datetime(2024, 1, 6)],
    "typo": ["1", "2", "3 or so"],
}
FRAMES = {
    "dict": dict,
    "table": read_table,
    "pandas": pd.DataFrame,
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas on arrow": lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    "pandas index": lambda columns: pd.DataFrame(columns).set_index(["g", "count"]),
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "narwhals": lambda columns: nw.from_native(pl.DataFrame(columns)),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_every_frame_reads_alike(frame):
    table = read_table(frame(COLUMNS))
    assert [table.kind(name) for name in COLUMNS] == [
        "number",
        "number",
        "boolean",
        "label",
        "date",
        "number",
    ]
    np.testing.assert_array_equal(table.numbers("x"), [1.5, np.nan, 3])
    np.testing.assert_array_equal(table.numbers("ok"), [1, np.nan, 0])
    assert table.labels("count").tolist() == [1, None, 3]
    assert table.labels("g").tolist() == ["NA", None, "north"]
    assert table.labels("day").tolist() == ["2024-01-05", None, "2024-01-06"]
    assert table.missing("day").tolist() == [False, True, False]
    assert table.levels("g") is None
    with pytest.raises(ConjugoError, match=r"row 2 .* '3 or so'"):
        table.numbers("typo")
    with pytest.raises(ConjugoError, match="days since"):
        table.numbers("day")


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical([1, 3], categories=[3, 2, 1]),
        pl.Series(["1", "3"], dtype=pl.Enum(["3", "2", "1"])),
        pa.DictionaryArray.from_arrays([2, 0], [3, 2, 1], ordered=True),
    ],
)
def test_categoricals_are_labels_with_a_declared_order(values):
    table = read_table({"g": values})
    assert (table.kind("g"), table.levels("g"), table.labels("g").tolist()) == ("label", (3, 2, 1), [1, 3])


def test_finding_columns():
    table = read_table(pd.DataFrame([range(6)], columns=["Log  Radon ", "n", "N", "twin", "twin", 5]))
    assert [table.find(name) for name in ("log radon", "n", "N", "5")] == ["Log  Radon ", "n", "N", "5"]
    assert "LOG RADON" in table
    assert "radon" not in table
    with pytest.raises(UnknownNameError, match="Did you mean 'twin'"):
        table.find("twins")
    with pytest.raises(ConjugoError, match="2 columns match"):
        table.find("twin")


def test_a_single_value_stands_for_every_row():
    assert read_table({"x": [1, 2], "g": "north"}).labels("g").tolist() == ["north", "north"]
    assert read_table({"x": np.float64(2)}).numbers("x").tolist() == [2]


def test_results_do_not_share_memory_with_the_table():
    table = read_table({"x": np.ones(2)})
    table.numbers("x")[:] = 5
    assert table.numbers("x").tolist() == [1, 1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"x": [1, 2], "y": [1]}, "'y' has 1 rows, but 'x' has 2"),
        ({"x": np.eye(2)}, "single column"),
        ({"x": {0: 1}}, "as a list"),
        ([1, 2], "not list"),
        (None, "not NoneType"),
        (pd.Series([1]), "not Series"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(ConjugoError, match=message):
        read_table(source).numbers("x")
