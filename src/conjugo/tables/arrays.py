"""Any container of numbers as a float64 array."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.tables.labels import is_missing, library_of

NUMBER_TYPES = (Real, Decimal, np.bool_)


def as_numbers(name: str, values: Any) -> np.ndarray:
    """A fresh C-ordered float64 copy of numbers or booleans, with None, NA and masked values as NaN."""
    array = _as_array(name, values)
    if array.dtype.kind in "biuf" or array.size == 0:
        numbers = np.array(array if array.size else np.empty(array.shape), dtype=np.float64, order="C")
    else:
        numbers = _convert_objects(name, array)
    if np.ma.isMaskedArray(values):
        numbers[np.ma.getmaskarray(values)] = np.nan
    return numbers


def _as_array(name: str, values: Any) -> np.ndarray:
    if isinstance(values, Mapping | Set):
        raise ConjugoError(
            f"{name!r} must be numbers in order, but is a {type(values).__name__}. Pass a list or an array."
        )
    if np.ma.isMaskedArray(values):
        return values.filled(0) if values.dtype == object else values.data
    if library_of(values) == "pyarrow" and hasattr(values, "to_pylist"):
        return _arrow_array(name, values)
    if hasattr(values, "__array__"):
        return np.asarray(values)
    if isinstance(values, Iterator):
        values = list(values)
    if isinstance(values, list | tuple) and any(
        issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values))
    ):  # NumPy would drop the masks
        values = [as_numbers(name, row) for row in values]
    try:
        array = np.asarray(values)
    except ValueError:
        raise _ragged(name, values) from None
    # One text in a list turns its numbers into text too, which would hide the culprit.
    return array if array.dtype.kind in "biufO" else np.array(values, dtype=object)


def _arrow_array(name: str, values: Any) -> np.ndarray:
    """PyArrow's own conversion imports pandas, and it leaves lists nested."""
    if hasattr(values, "columns"):
        columns = [_arrow_array(name, column) for column in values.columns]
        plain = all(column.dtype.kind in "biuf" for column in columns)
        return np.array(columns, dtype=float if plain else object).T
    import pyarrow as pa

    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return values.to_numpy(zero_copy_only=False)
    return _as_array(name, values.to_pylist())


def _ragged(name: str, rows: Any) -> ConjugoError:
    shapes = [as_numbers(name, row).shape for row in rows]
    row = next((row for row, shape in enumerate(shapes) if shape != shapes[0]), 0)
    return ConjugoError(
        f"The rows of {name!r} differ in length: row {row} (counting from 0) has shape {shapes[row]}, "
        f"but row 0 has shape {shapes[0]}. Pad the short rows with NaN, or use one long column and a group."
    )


def _convert_objects(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype == object and array.ndim == 1 and all(map(_is_nested, array)):
        return as_numbers(name, array.tolist())
    numbers = np.empty(array.size)
    for position, value in enumerate(array.flat):
        if is_missing(value):
            numbers[position] = np.nan
            continue
        if not isinstance(value, NUMBER_TYPES) or isinstance(value, np.timedelta64):
            raise _not_a_number(name, array, position)
        try:
            numbers[position] = float(value)
        except OverflowError:
            raise ConjugoError(
                f"{name!r} is too large for a float{_place(array, position)}. Rescale it or take logarithms."
            ) from None
    return numbers.reshape(array.shape)


def _is_nested(value: object) -> bool:
    return isinstance(value, np.ndarray | Sequence) and not isinstance(value, str | bytes)


def _place(array: np.ndarray, position: int) -> str:
    if array.ndim == 0:
        return ""
    row, *rest = map(int, np.unravel_index(position, array.shape))
    column = f", column {', '.join(map(str, rest))}" if rest else ""
    return f" in row {row}{column} (counting from 0)"


def _reads_as_number(value: Any) -> bool:
    try:
        return is_missing(value) or float(value) is not None
    except (TypeError, ValueError):
        return False


def _not_a_number(name: str, array: np.ndarray, position: int) -> ConjugoError:
    value = array.flat[position]
    if isinstance(value, str | bytes):
        remedy = "Correct it, use NaN for a missing value, or declare labels with m.group()."
        # A column read as text because of one stray word: point to the word.
        strays = (index for index, other in enumerate(array.flat) if not _reads_as_number(other))
        if (stray := next(strays, None)) is None:
            remedy = "The numbers are stored as text: convert them first, as with .astype(float)."
        else:
            position, value = stray, array.flat[stray]
    elif isinstance(value, complex | np.complexfloating):
        position = next((index for index, other in enumerate(array.flat) if np.iscomplex(other)), position)
        value, remedy = array.flat[position], "Take the real part or the modulus of complex numbers."
    elif isinstance(value, np.datetime64 | np.timedelta64) or hasattr(value, "isoformat"):
        remedy = "Convert dates and durations to numbers, such as days since the first."
    else:
        remedy = "Pass numbers or booleans, with NaN for a missing value."
    shown = value.item() if isinstance(value, np.str_ | np.bytes_ | np.number) else value
    return ConjugoError(
        f"{name!r} must hold numbers, but has {reprlib.repr(shown)}{_place(array, position)}. {remedy}"
    )
