from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from conjugo.errors import ConjugoError
from conjugo.tables import as_numbers

COLUMNS = {"a": [1, None], "b": [False, True]}


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 0],
        (True, pd.NA, False),
        [Fraction(1), np.nan, Decimal(0)],
        [1, np.ma.masked, 0],
        np.ma.array([1, 99, 0], mask=[False, True, False]),
        pd.Series([1, None, 0], dtype="Int64"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([1, None, 0], dtype="category"),
        pl.Series([True, None, False]),
        pa.array([1, None, 0]),
        pa.chunked_array([[True], [None, False]]),
    ],
)
def test_missing_values_become_nan(values):
    np.testing.assert_array_equal(as_numbers("x", values), np.array([1, np.nan, 0]), strict=True)


@pytest.mark.parametrize(
    "values",
    [
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pl.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        pd.Series([[1, 0], [None, 1]]),
        [np.ma.array([1, 0]), np.ma.array([5, 1], mask=[True, False])],
    ],
)
def test_two_dimensions(values):
    numbers = as_numbers("x", values)
    np.testing.assert_array_equal(numbers, [[1, 0], [np.nan, 1]])
    assert numbers.flags.c_contiguous


def test_the_result_is_a_copy_of_the_same_shape():
    original = np.ones(3)
    assert not np.shares_memory(as_numbers("x", original), original)
    assert as_numbers("x", 2).shape == ()
    assert as_numbers("x", np.empty((0, 3))).shape == (0, 3)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, "three"], "'three' in row 2"),
        (pd.Series(["1", "2", "oops"]), "'oops' in row 2"),
        (np.array(["1", "2"]), "stored as text"),
        ([[1, 2], [3, "x"]], "row 1, column 1"),
        (np.array([1, 2j]), "2j in row 1"),
        ([[1, 2], [3, 4], [5]], "differ in length: row 2"),
        (np.array(["2024-01-01"], dtype="M8[ns]"), "dates"),
        (pd.to_timedelta([1], unit="D"), "durations"),
        ([1, 10**400], "too large for a float in row 1"),
        ({"a": 1}, "list or an array"),
        (len, "numbers or booleans"),
    ],
)
def test_errors_name_the_variable_and_the_row(values, message):
    with pytest.raises(ConjugoError, match=message) as caught:
        as_numbers("dose", values)
    assert "'dose'" in str(caught.value)
