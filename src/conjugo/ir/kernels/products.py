"""The entries of left' diag(weights) right for sparse matrices, and the transpose of that map.

`left` is held by rows, and `right` and the result by columns, each as starts and indices. With `lower`, the
entries above the diagonal are left out. The result comes first in `out`, and a dense column after it.
"""

from typing import Any

from conjugo.native.export import export, shifted

_REALS, _LIST = "float64*", "int32*"
_ARGUMENTS = (_REALS, _REALS, *(_LIST, _LIST, _REALS) * 2, _LIST, _LIST, *["int64"] * 4)


@export("float64", *_ARGUMENTS)
def weighted_products(
    out: Any,
    weights: Any,
    row_starts: Any,
    left_columns: Any,
    left: Any,
    column_starts: Any,
    right_rows: Any,
    right: Any,
    starts: Any,
    indices: Any,
    _count: int,
    columns: int,
    lower: int,
    length: int,
) -> float:
    dense = shifted(out, length)
    for column in range(columns):
        for entry in range(starts[column], starts[column + 1]):
            dense[indices[entry]] = 0.0
        for entry in range(column_starts[column], column_starts[column + 1]):
            row = right_rows[entry]
            weight, other = weights[row] * right[entry], row_starts[row + 1] - 1
            while other >= row_starts[row] and left_columns[other] >= lower * column:
                dense[left_columns[other]] += weight * left[other]
                other -= 1
        for entry in range(starts[column], starts[column + 1]):
            out[entry] = dense[indices[entry]]
    return 0.0


@export("float64", *_ARGUMENTS)
def row_forms(
    out: Any,
    entries: Any,
    row_starts: Any,
    left_columns: Any,
    left: Any,
    column_starts: Any,
    right_rows: Any,
    right: Any,
    starts: Any,
    indices: Any,
    count: int,
    columns: int,
    lower: int,
    _length: int,
) -> float:
    dense = shifted(out, count)
    for row in range(count):
        out[row] = 0.0
    for column in range(columns):
        for entry in range(starts[column], starts[column + 1]):
            dense[indices[entry]] = entries[entry]
        for entry in range(column_starts[column], column_starts[column + 1]):
            row = right_rows[entry]
            total, other = 0.0, row_starts[row + 1] - 1
            while other >= row_starts[row] and left_columns[other] >= lower * column:
                total += dense[left_columns[other]] * left[other]
                other -= 1
            out[row] += total * right[entry]
    return 0.0


@export("float64", _REALS, _REALS, _REALS, _LIST, _LIST, "int64", "int64")
def symmetric_product(
    out: Any, entries: Any, vector: Any, rows: Any, columns: Any, count: int, size: int
) -> float:
    """Entries that follow one another in a column are summed in a register."""
    for row in range(size):
        out[row] = 0.0
    entry = 0
    while entry < count:
        column, total = columns[entry], 0.0
        own = vector[column]
        while entry < count and columns[entry] == column:
            row = rows[entry]
            total += entries[entry] * vector[row]
            if row != column:
                out[row] += entries[entry] * own
            entry += 1
        out[column] += total
    return 0.0
