"""The rows of a long and regular text file, split by Arrow with no Python string for each cell.

Any doubt gives None. The file is then split by `csv`, which says what is wrong and where.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from conjugo.tables import spellings
from conjugo.tables.cells import Reading, TextCells

_TEXT = np.dtypes.StringDType()
_QUOTE, _NEWLINE = b'"\n'
_PLAIN = b"-+0123456789.,eE"
_BLOCK_ROWS = 1000


class ArrowCells(TextCells):
    """A column of cells. Indexing and comparing it give what they would for a NumPy array of text."""

    dtype = _TEXT

    def __init__(self, array: Any) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self.array[int(rows)].as_py()
        return np.array(self.array.take(np.arange(len(self))[rows]).to_pylist(), _TEXT)

    def __eq__(self, text: object) -> Any:
        return pc.equal(self.array, text).to_numpy(zero_copy_only=False)

    def tolist(self) -> list[str]:
        return list(self.array.to_pylist())

    def plain_numbers(self, decimal: str | None) -> Reading | None:
        # Arrow is slow to refuse a whole column of dates, whose characters could all be those of numbers.
        if len(self) > _BLOCK_ROWS and not _could_be_numbers(self.array[:_BLOCK_ROWS]):
            return None
        missing = (self == "") | (self == "NA")
        present = self.array.filter(~missing)
        _, ends, letters = present.buffers()
        ends = np.frombuffer(ends, np.int64, len(present) + 1)
        joined = letters.to_pybytes()[: ends[-1]]
        marks = [mark for mark in ".," if mark.encode() in joined]
        if len(marks) == 2 or joined.translate(None, _PLAIN) or _has_leading_zero(joined, ends):
            return None
        if marks and (decimal or next(iter(spellings.decimal_marks(_each(present))), None)) != marks[0]:
            return None
        numbers = np.full(len(self), np.nan)
        try:
            written = pc.replace_substring(present, ",", ".") if marks == [","] else present
            numbers[~missing] = written.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        return Reading("number", numbers, missing, marks[0] if marks else decimal or ".")


def _could_be_numbers(array: Any) -> bool:
    return bool(pc.all(pc.match_substring_regex(array, r"^(NA|[-+]?[0-9.,]*([eE][-+]?[0-9]+)?)$")).as_py())


def _each(array: Any) -> Iterator[str]:
    for start in range(0, len(array), _BLOCK_ROWS):
        yield from array.slice(start, _BLOCK_ROWS).to_pylist()


def _has_leading_zero(joined: bytes, ends: np.ndarray) -> bool:
    """As a code such as 007 does."""
    letters, starts = np.frombuffer(joined, np.uint8), ends[:-1][np.diff(ends) > 1]
    following = letters[starts[letters[starts] == ord("0")] + 1]
    return bool(((following >= ord("0")) & (following <= ord("9"))).any())


class ArrowGrid:
    """Columns of cells, indexed as a NumPy grid is: by a row, by some rows, or by `[:, column]`."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self._arrays = arrays

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __ne__(self, text: object) -> Any:
        return ~np.array([ArrowCells(array) == text for array in self._arrays]).T

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return ArrowCells(self._arrays[key[1]])
        if isinstance(key, int | np.integer):
            return np.array([array[int(key)].as_py() for array in self._arrays], _TEXT)
        return ArrowGrid(
            [array[key] if isinstance(key, slice) else array.take(key) for array in self._arrays]
        )


def _has_regular_quotes(body: bytes, separator: str) -> bool:
    """Whether each pair encloses a whole cell. Arrow and `csv` differ on any other use of them."""
    letters = np.frombuffer(b"\n%b\n" % body, np.uint8)
    quotes = np.flatnonzero(letters == _QUOTE)
    outside = np.r_[letters[quotes[::2] - 1], letters[quotes[1::2] + 1]]
    return len(quotes) % 2 == 0 and bool(np.isin(outside, [ord(separator), _NEWLINE, _QUOTE]).all())


def regular_rows(data: bytes, encoding: str, separator: str, above: int, width: int) -> ArrowGrid | None:
    """The cells below so many lines, if every line there is one row of `width` values."""
    if not data.isascii():
        data = data.decode(encoding, "replace").encode()
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    start, end = 0, len(data)
    for _ in range(above):
        start = data.find(b"\n", start) + 1 or start
    while data.endswith(b"\n", start, end):
        end -= 1
    is_quoted = data.find(b'"', start) >= 0
    if data.find(b"\0", start) >= 0 or not separator.isascii():
        return None
    if is_quoted and not _has_regular_quotes(data[start:end], separator):
        return None
    names = list(map(str, range(width)))
    try:
        table = csv.read_csv(
            pa.py_buffer(data)[start:end],
            csv.ReadOptions(column_names=names),
            csv.ParseOptions(delimiter=separator, newlines_in_values=is_quoted),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != data.count(b"\n", start, end) + 1:
        return None
    return ArrowGrid([pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns])
