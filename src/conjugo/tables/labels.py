"""Group labels: one canonical text for each, and codes that do not depend on the container."""

import datetime
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from itertools import count
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError

Label = int | str

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,399})(?:\.0+)?|-(0)\.0+")
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?")
_MANY_ROWS = 500_000  # above this, hashing with pandas or Arrow repays the import


def is_missing(value: object) -> bool:
    """Whether a value is None, NaN, NaT, NA or masked."""
    if type(value) in (int, str):
        return False
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64 | Decimal):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def is_plain_integer(value: object) -> bool:
    """Whether a value is its own label, with no need to go through its text."""
    return type(value) is int and abs(value) < 1e300


def label_key(value: object) -> str:
    """The canonical text of a label: 14, 14.0, "14" and " 14.0" give "14", and "007" stays "007"."""
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", str.strip(value))
        whole = _WHOLE.fullmatch(text)
        return (whole[1] or whole[2]) if whole else text
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, bytes):
        return label_key(value.decode(errors="backslashreplace"))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return label_key(value.astype(f"{value.dtype.kind}8[us]").item())
    if isinstance(value, int | np.integer):
        return str(int(value))
    if isinstance(value, float | np.floating):
        return str(int(value)) if value.is_integer() else str(float(str(value)))  # a float32 0.1 is 0.1
    if isinstance(value, Decimal):
        if Decimal(str(float(value))) == value != value.to_integral_value():
            return label_key(float(value))
        text = format(value, "f")
        return label_key(text.rstrip("0").rstrip(".") if "." in text else text)
    if isinstance(value, Enum):
        return label_key(value.value if isinstance(value.value, str) else value.name)
    if isinstance(value, datetime.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta.__str__(value)  # pandas spells its subclass differently
    return label_key(str(value))


def as_label(key: str) -> Label:
    """A canonical text as users see it: an int where it is a plain integer."""
    return int(key) if _WHOLE.fullmatch(key) else key


def label_of(value: object) -> Label:
    """The canonical label of a value."""
    return value if is_plain_integer(value) else as_label(label_key(value))  # type: ignore[return-value]


def factorize(name: str, values: Any) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Codes (int64) and the distinct labels they point to, sorted: numbers by value, then text."""
    codes, found = distinct_values(name, values)
    if all(map(is_plain_integer, found)):
        ranks = {label: rank for rank, label in enumerate(sorted(set(found)))}
        return np.array([ranks[label] for label in found], dtype=np.int64)[codes], tuple(ranks)
    keys = ["" if value is None else label_key(value) for value in found]
    if "" in keys:
        rows = np.flatnonzero(np.array([not key for key in keys])[codes])
        more = f" and in {len(rows) - 1:,} more" if len(rows) > 1 else ""
        raise ConjugoError(
            f"{name!r} has no label in row {rows[0]} (counting from 0){more}. "
            "Drop such rows, or give them a label such as 'unknown'."
        )
    labels = sorted(map(as_label, set(keys)), key=sort_key)
    position = {str(label): index for index, label in enumerate(labels)}
    return np.array([position[key] for key in keys], dtype=np.int64)[codes], tuple(labels)


def sort_key(label: Label) -> tuple[int, float, str]:
    if isinstance(label, int):
        return 0, label, ""
    return (0, float(label), label) if _DECIMAL.fullmatch(label) else (1, 0, label)


def distinct_values(name: str, values: Any) -> tuple[np.ndarray, list[Any]]:
    """Codes into a list of the values that occur, in no set order, with None for any missing value."""
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise ConjugoError(
            f"{name!r} needs one label per row, but got a {type(values).__name__}. Pass a list or a column."
        )
    if len(shape := getattr(values, "shape", (0,))) != 1:
        raise ConjugoError(f"{name!r} needs one label per row, but has shape {shape}. Pass a single column.")
    try:
        codes, found = _encode(values)
        if any(isinstance(value, tuple) for value in found):
            raise TypeError("a tuple is not a label")
    except (TypeError, NotImplementedError) as error:
        raise ConjugoError(
            f"{name!r} needs one number or text per row, but holds nested values. "
            "Pass a single column, or join the parts into one text."
        ) from error
    return codes, [None if is_missing(value) else value for value in found]


def library_of(values: object) -> str:
    """The top-level package that a container comes from, found without importing it."""
    packages = [kind.__module__.partition(".")[0] for kind in type(values).__mro__]
    return next((name for name in packages if name in ("pandas", "polars", "pyarrow")), packages[0])


def is_arrow_backed(values: Any) -> bool:
    """Whether this is a pandas column that only wraps an Arrow one."""
    return type(getattr(values, "dtype", None)).__name__ == "ArrowDtype" and hasattr(values, "array")


def _encode(values: Any) -> tuple[np.ndarray, list[Any]]:
    library = library_of(values)
    if library == "narwhals":
        return _encode(values.to_native())
    if library == "polars":
        return _encode(values.to_list() if values.dtype.is_object() else values.to_arrow())
    if library == "pyarrow":
        return _encode_arrow(values)
    if is_arrow_backed(values):
        return _encode_arrow(values.array.__arrow_array__())
    if library == "pandas" and values.dtype != object:
        return _encode_pandas(values)
    if np.ma.isMaskedArray(values):
        return _encode_objects(values.tolist())
    if not hasattr(values, "__array__"):
        return _encode_objects(values if isinstance(values, list) else list(values))
    array = np.asarray(values)
    if array.dtype.kind == "U" and array.dtype.isnative and len(array) > _MANY_ROWS:
        return _encode_fixed_width(array)
    if array.dtype.kind not in "biufmM":
        return _encode_objects(array.tolist())
    if len(array) > _MANY_ROWS and array.dtype.kind in "biuf" and array.dtype.isnative:
        return _encode_pandas(array)
    found, codes = np.unique(array, return_inverse=True)
    return codes, _listed(found)


def _listed(found: Any) -> list[Any]:
    return found.tolist() if found.dtype.kind in "iu" else list(found)


def _encode_objects(values: list[Any]) -> tuple[np.ndarray, list[Any]]:
    if len(values) > _MANY_ROWS and (kinds := set(map(type, values))) in ({str}, {int}):
        import pyarrow as pa

        with suppress(OverflowError, UnicodeError):  # Arrow holds neither huge integers nor lone surrogates
            return _encode_arrow(pa.array(values, pa.large_string() if str in kinds else pa.int64()))
    seen: dict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(seen.__getitem__, values), np.int64, len(values))
    if 0 in seen or 1 in seen:
        kinds = set(map(type, values))
        if len(kinds) > 1 and kinds & {bool, np.bool_}:  # True == 1 as a key, but not as a label
            seen = defaultdict(count().__next__)
            codes = np.array([seen[type(value), value] for value in values], dtype=np.int64)
            return codes, [value for _, value in seen]
    return codes, list(seen)


def _encode_fixed_width(array: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Hash NumPy text as the bytes it is stored in, with no Python string per row."""
    import pyarrow as pa

    data = pa.py_buffer(np.ascontiguousarray(array).view(np.uint8))
    codes, found = _encode_arrow(pa.Array.from_buffers(pa.binary(array.itemsize), len(array), [None, data]))
    return codes, np.frombuffer(b"".join(found), array.dtype).tolist()


def _encode_pandas(values: Any) -> tuple[np.ndarray, list[Any]]:
    import pandas as pd

    codes, found = pd.factorize(values)
    if isinstance(found.dtype, pd.CategoricalDtype):
        found = found.astype(found.dtype.categories.dtype)
    if found.dtype.kind == "f":  # NumPy scalars, so that a float32 0.1 prints as 0.1
        found = np.asarray(found)
    if (absent := codes < 0).any():
        return np.where(absent, len(found), codes), [*found, None]
    return codes, _listed(found)


def _encode_arrow(values: Any) -> tuple[np.ndarray, list[Any]]:
    import pyarrow as pa

    if pa.types.is_dictionary(values.type):
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        codes, found = _encode_arrow(values.indices)
        entries, listed = _encode_arrow(values.dictionary)
        return codes, [None if index is None else listed[entries[index]] for index in found]
    if isinstance(values.type, pa.BaseExtensionType):
        from_pandas = values.type.extension_name.startswith("pandas.")  # periods and intervals
        return _encode(values.to_pandas() if from_pandas else values.to_pylist())
    if pa.types.is_floating(values.type):
        return _encode(values.to_numpy(zero_copy_only=False))
    encoded = values.dictionary_encode(null_encoding="encode")
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist()
