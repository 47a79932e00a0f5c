import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from conjugo.errors import ConjugoError
from conjugo.tables import factorize, label_key

CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "iterator": iter,
    "numpy": np.array,
    "objects": lambda values: np.array(values, dtype=object),
    "pandas": pd.Series,
    "pandas nullable": lambda values: pd.Series(values).convert_dtypes(),
    "pandas categorical": lambda values: pd.Categorical(values).add_categories(["unused"]),
    "polars": pl.Series,
    "polars categorical": lambda values: (
        pl.Series(values, dtype=pl.Categorical) if isinstance(values[0], str) else pl.Series(values)
    ),
    "arrow": pa.array,
    "arrow chunks": lambda values: pa.chunked_array([values[:1], values[1:]], type=pa.array(values).type),
    "arrow dictionary": lambda values: pa.array(values).dictionary_encode(),
}


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("14", [14, 14.0, np.int8(14), np.float32(14), "14", "14.0", " 14 ", Decimal("14.00"), b"14"]),
        ("0", [0, -0.0, "0.0", "-0.0"]),
        ("007", ["007", np.str_(" 007")]),
        ("1.10", ["1.10"]),
        ("12E3", ["12E3"]),
        ("0.1", [0.1, np.float32(0.1), "0.1", Decimal("0.10")]),
        ("9007199254740993", [2**53 + 1, np.uint64(2**53 + 1), "9007199254740993.0"]),
        ("True", [True, np.True_]),
        ("\xe9", ["e\N{COMBINING ACUTE ACCENT}"]),
        ("2024-01-05", [datetime.date(2024, 1, 5), pd.Timestamp("2024-01-05"), np.datetime64("2024-01-05")]),
        (
            "2024-01-05 06:30:00",
            [datetime.datetime(2024, 1, 5, 6, 30), np.datetime64("2024-01-05T06:30", "ns")],
        ),
    ],
)
def test_spellings_of_one_label(key, values):
    assert {label_key(value) for value in values} == {key}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize(
    "labels", [(-3, 2, 10, 2**53 + 1), ("007", 9, 10, "B", "a"), (1, "2.5", 10), ("False", "True")]
)
def test_every_container_gives_the_same_codes(container, labels):
    pool = {-3: labels, "007": list(map(str, labels)), 1: [1.0, 2.5, 10.0], "False": [False, True]}[labels[0]]
    expected = np.random.default_rng(0).integers(len(pool), size=60)
    codes, found = factorize("g", container([pool[code] for code in expected]))
    assert found == labels
    assert list(map(type, found)) == list(map(type, labels))
    assert codes.dtype == np.int64
    assert codes.tolist() == expected.tolist()


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("labels", [(-5, 3, 2**53 + 1), (1, 2**70), ("a", "bb", "\xe9t\xe9")])
def test_long_columns(labels, as_list):
    expected = np.random.default_rng(1).integers(len(labels), size=500_001)
    values = np.array(labels)[expected]
    codes, found = factorize("g", values.tolist() if as_list else values)
    assert found == labels
    assert np.array_equal(codes, expected)


def test_mixed_spellings_merge_but_true_is_not_one():
    codes, labels = factorize("g", [14, "14.0", 1, True, 1.0])
    assert (codes.tolist(), labels) == ([1, 1, 0, 2, 0], (1, 14, "True"))


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("values", [["a", "b", None], ["a", "b", " "], [1.0, 2.0, np.nan], [1, 2, None]])
def test_a_missing_label_names_its_row(container, values):
    with pytest.raises(ConjugoError, match="'county' has no label in row 2"):
        factorize("county", container(values))


def test_a_masked_label_is_missing():
    with pytest.raises(ConjugoError, match="row 1"):
        factorize("g", np.ma.array([1, 2], mask=[False, True]))


@pytest.mark.parametrize(
    "values", ["abc", 3, {1, 2}, [[1], [2]], [(1, 2)], np.eye(2), pd.DataFrame({"a": [1]}), pa.array([[1]])]
)
def test_only_a_column_has_labels(values):
    with pytest.raises(ConjugoError, match="'g' needs one"):
        factorize("g", values)


def test_plain_inputs_load_no_data_frame_library(tmp_path):
    (tmp_path / "a.csv").write_text("g,x\na,1\nb,2\n")
    script = (
        "import sys, numpy as np, conjugo.tables as t\n"
        "t.factorize('g', ['a', 1]); t.factorize('g', np.arange(5)); t.as_numbers('x', [1, None])\n"
        "t.read_table('a.csv').numbers('x'); t.read_table({'g': ['a']}).labels('g')\n"
        "print({'pandas', 'polars', 'pyarrow', 'narwhals'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "set()"
