"""The structure of a sparse Cholesky factor (Davis 2006, Direct Methods for Sparse Linear Systems, ch. 4).

The matrix is given by rows: `columns[starts[i]:starts[i + 1]]` are those before the diagonal in row i.
"""

from typing import Any

from conjugo.native.export import export, kernel

_LIST = "int32*"


@export("void", _LIST, _LIST, _LIST, _LIST, "int64")
def elimination_tree(parents: Any, ancestors: Any, starts: Any, columns: Any, size: int) -> None:
    """The parent of a root is `size`."""
    for row in range(size):
        parents[row] = ancestors[row] = size
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry]
            while column < row:
                above, ancestors[column] = ancestors[column], row
                if above == size:
                    parents[column] = row
                column = above


@export("void", _LIST, _LIST, _LIST, "int64")
def postorder(places: Any, counts: Any, parents: Any, size: int) -> None:
    """Each column's place when every subtree is consecutive. `counts` starts as size + 1 ones."""
    for column in range(size):
        counts[parents[column]] += counts[column]
    counts[size] = size  # from here on, the end of the room that is left for a column's children
    for column in range(size - 1, -1, -1):
        places[column] = counts[parents[column]] - 1
        counts[parents[column]] -= counts[column]
        counts[column] = places[column]


@export("int64", _LIST, _LIST, _LIST, _LIST, _LIST, _LIST, "int64", "int64", "int64")
def visit_entries(
    cursors: Any,
    rows: Any,
    marks: Any,
    parents: Any,
    starts: Any,
    columns: Any,
    size: int,
    most: int,
    write: int,
) -> int:
    """Advance each column's cursor by its entries in the factor, and give their number, up to `most`.

    With `write`, the rows are put at the cursors. A column whose cursor is negative is passed over.
    """
    total = 0
    for row in range(size):
        for entry in range(starts[row] - 1, starts[row + 1]):
            column = row if entry < starts[row] else columns[entry]
            while column <= row and marks[column] != row:
                marks[column] = row
                total += 1
                if cursors[column] >= 0:
                    if write:
                        rows[cursors[column]] = row
                    cursors[column] += 1
                column = parents[column]
        if total > most:
            break
    return total


@kernel
def _place(rows: Any, low: int, high: int, row: int) -> int:
    """Where `row` lies among the ascending rows[low:high]."""
    first = low
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if rows[middle] <= row else (low, middle)
    return low - first


@export("void", _LIST, _LIST, _LIST, _LIST, _LIST, "int64")
def locate(places: Any, wanted: Any, supernodes: Any, first_rows: Any, rows: Any, count: int) -> None:
    """Where each wanted row lies in the panel of the supernode beside it."""
    for at in range(count):
        supernode = supernodes[at]
        places[at] = _place(rows, first_rows[supernode], first_rows[supernode + 1], wanted[at])
