"""What cells mean, read through a small file."""

import numpy as np
import pytest

from conjugo.errors import ConjugoError
from conjugo.tables import read_table
from conjugo.tables.cells import read_cells, read_plain_numbers


@pytest.fixture
def column(tmp_path):
    def read(cells, separator=",", other="1"):
        path = tmp_path / "data.csv"
        lines = [f"x{separator}other", *(f'"{cell}"{separator}"{other}"' for cell in cells.split("|"))]
        path.write_text("\n".join(lines), encoding="utf-8")
        return read_table(path)

    return read


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        ("1.5|-2|1e3|.5|+4|inf", "number", [1.5, -2, 1000, 0.5, 4, np.inf]),
        ("1,5|1,234|-2,5E-1", "number", [1.5, 1.234, -0.25]),
        ("1,234.5|2,000|12,34,567", "number", [1234.5, 2000, 1234567]),
        ("1.234,5|2.000|3", "number", [1234.5, 2000, 3]),
        ("1.234.567|2.000", "number", [1234567, 2000]),
        ("1\xa0234,5|2 000|3'000", "number", [1234.5, 2000, 3000]),
        ("1.234|2.500", "number", [1.234, 2.5]),
        ("\N{MINUS SIGN}1.5|2", "number", [-1.5, 2]),
        ("1||NA|n/a|NULL|.|-|#N/A|None|nan", "number", [1] + [np.nan] * 9),
        ("Yes|no|NA|YES|1", "boolean", [1, 0, np.nan, 1, 1]),
        ("TRUE|false", "boolean", [1, 0]),
        ("Y|N|", "boolean", [1, 0, np.nan]),
        ("007|12", "label", [7, 12]),
    ],
)
def test_numbers(column, cells, kind, expected):
    table = column(cells)
    assert table.kind("x") == kind
    np.testing.assert_array_equal(table.numbers("x"), expected)
    np.testing.assert_array_equal(table.missing("x"), np.isnan(expected))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1|2|about 3", "line 4 of data.csv has 'about 3'"),
        ("1|none|3", "line 3 .* 'none'"),
        ("1.5|yes|3", "line 3 .* 'yes'"),
        ("1|1_000|3", "line 3"),
        ("1.5|#DIV/0!", "line 3"),
        ("kg|1|2", "units"),
        ("1.5|2.5|3,5", "line 4 .* mixes"),
        ("0.52|1,234|1.87", "line 3 .* ambiguous"),
        ("1,234|5,678", "line 2 .* ambiguous"),
        ("12%|15%", "percent"),
        ("$5|$6", "currency"),
    ],
)
def test_an_unreadable_number_is_an_error_and_never_a_factor(column, cells, message):
    table = column(cells)
    assert table.kind("x") == "number"
    with pytest.raises(ConjugoError, match=message):
        table.numbers("x")


@pytest.mark.parametrize(
    ("cell", "separator", "other", "expected"),
    [
        ("1,234", ";", "0,5", 1.234),
        ("1.234", ";", "0,5", 1234),
        ("1.234", ";", "0.5", 1.234),
        ("1,234", ",", "0.5", 1234),
        ("1.234", "\t", "7", 1.234),
        ("1.234", ";", "7", None),
        ("1,234", ";", "7", None),
        ("1.234", ",", "1,2", None),
    ],
)
def test_other_columns_settle_the_decimal_mark(column, cell, separator, other, expected):
    table = column(f"{cell}|5", separator, other)
    if expected is None:
        with pytest.raises(ConjugoError, match="ambiguous"):
            table.numbers("x")
    else:
        assert table.numbers("x").tolist() == [expected, 5]


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        ("007|7|7.0|", "label", ["007", 7, 7, None]),
        ("007|7|NA", "label", ["007", 7, None]),
        ("M|F|NA", "label", ["M", "F", None]),
        ("F|F", "label", ["F", "F"]),
        ("None|Na|-|+|N/A", "label", ["None", "Na", "-", "+", None]),
        ("yes|no|maybe", "label", ["yes", "no", "maybe"]),
        ("TRUE|false", "boolean", ["True", "False"]),
        ("14|14.0|NA|9007199254740993", "number", [14, 14, None, 2**53 + 1]),
        ("1.1|1.10", "number", ["1.1", "1.10"]),
        ("1.000|1,0|2,5", "number", [1000, 1, "2.5"]),
        ("2024-01-05|NA", "date", ["2024-01-05", None]),
        ("31.01.2024|01.02.2024", "date", ["31.01.2024", "01.02.2024"]),
    ],
)
def test_labels(column, cells, kind, expected):
    table = column(cells)
    assert table.kind("x") == kind
    assert table.labels("x").tolist() == expected


def test_a_subset_keeps_the_meaning_and_the_lines_of_the_whole(column):
    table = column("1,5|oops|1,234|4")
    assert table.take([2, 3]).numbers("x").tolist() == [1.234, 4]
    subset = table.take(np.array([False, True, True, True])).take([2, 0])
    assert subset.where(0) == "line 5 of data.csv"
    with pytest.raises(ConjugoError, match="line 3 "):
        subset.numbers("x")
    assert len(table.take([])) == 0


def test_lookalike_labels_stay_apart_and_are_listed(column):
    assert column("Oslo|oslo|Oslo.|Rome").lookalikes("x") == [("Oslo", "Oslo.", "oslo")]


def test_the_shortcut_for_plain_numbers_agrees_with_the_full_reading():
    generator = np.random.default_rng(2)
    pool = ["", "NA", "1", "-20", "007", "1.5", "1,5", "1.234", "1,234", "1e3", ".", "-", "1.", ",5", "1.2.3"]
    pool += ["1.234.567", "1,234,567", "e", "1e", "0.125", "+3", "1\n2"]
    shortcuts = 0
    for _ in range(3000):
        cells = generator.choice(pool, size=3).tolist()
        if fast := read_plain_numbers(cells):
            slow = read_cells(cells, np.ones(3), None)
            assert (fast.kind, fast.mark, fast.missing.tolist()) == (
                slow.kind,
                slow.mark,
                slow.missing.tolist(),
            )
            np.testing.assert_array_equal(fast.numbers, slow.numbers)
            shortcuts += 1
    assert shortcuts > 100
