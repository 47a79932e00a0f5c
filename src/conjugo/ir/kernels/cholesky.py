"""A supernodal Cholesky factorisation, its reverse derivative, and triangular solves. See `layout`.

Each kernel writes its result first in `out`, and uses the rest of that as work space.
"""

import math
from typing import Any

from numba import float64, int8, int32

from conjugo.ir.kernels import layout as at
from conjugo.native.export import (
    call_pointer,
    export,
    kernel,
    never_inline,
    pointer_at,
    reference,
    shifted,
    summing_kernel,
)

_REALS, _TABLE = "float64*", "int64*"
_LEAST_PIVOT = 1e-14  # of its diagonal entry; a smaller one is rounding error
_SHORT = 8  # rows, below which a vector loop does not pay
_N, _T = ord("N"), ord("T")


@kernel
def _list(table: Any, name: int) -> Any:
    return pointer_at(table[name], int32)


@kernel
def _supernode(table: Any, number: int) -> tuple[int, int, int, int, int]:
    """Its first column, width, height, and where its rows and its values start."""
    columns, rows = _list(table, at.FIRST_COLUMNS), _list(table, at.FIRST_ROWS)
    width, height = columns[number + 1] - columns[number], rows[number + 1] - rows[number]
    return columns[number], width, height, rows[number], _list(table, at.FIRST_VALUES)[number]


@kernel
def _target(table: Any, first_row: int, row: int) -> tuple[int, Any]:
    """Where the column numbered as a panel's row starts, and the places in it of the panel's rows."""
    link = _list(table, at.LINKS)[first_row + row]
    return _list(table, at.TARGETS)[first_row + row], shifted(_list(table, at.PLACES), link)


@kernel
def _gemm(table: Any, flips: Any, sizes: Any, a: Any, b: Any, c: Any, steps: Any, keep: float) -> None:
    """c = keep * c - a b, for column-major matrices."""
    never_inline()
    options = reference(flips[0], int8), reference(flips[1], int8)
    lengths = reference(sizes[0], int32), reference(sizes[1], int32), reference(sizes[2], int32)
    factors = reference(-1.0, float64), a, reference(steps[0], int32), b, reference(steps[1], int32)
    result = reference(keep, float64), c, reference(steps[2], int32)
    call_pointer(table[at.GEMM], options + lengths + factors + result)


@kernel
def _uses_gemm(table: Any, width: int, height: int) -> bool:
    return table[at.GEMM] != 0 and width >= at.GEMM_WIDTH and height - width >= at.GEMM_ROWS


@summing_kernel
def _subtract_products(target: Any, block: Any, height: int, width: int, count: int) -> None:
    """target[i] -= the product of the block's rows 0 and i."""
    never_inline()
    for group in range(width >> 2):
        a = shifted(block, 4 * group * height)
        b, c, d = shifted(a, height), shifted(a, 2 * height), shifted(a, 3 * height)
        first, second, third, fourth = a[0], b[0], c[0], d[0]
        for i in range(count):
            target[i] -= first * a[i] + second * b[i] + third * c[i] + fourth * d[i]
    for k in range(width & -4, width):
        column = shifted(block, k * height)
        first = column[0]
        for i in range(count):
            target[i] -= first * column[i]


@summing_kernel
def _pull_products(adjoint: Any, block: Any, bars: Any, height: int, width: int, count: int) -> None:
    """The reverse of `_subtract_products`, where `bars` is the block's adjoint."""
    never_inline()
    for k in range(width):
        column, bar = shifted(block, k * height), shifted(bars, k * height)
        first, total = column[0], 0.0
        for i in range(count):
            total += adjoint[i] * column[i]
            bar[i] -= adjoint[i] * first
        bar[0] -= total


@kernel
def _add_at(column: Any, places: Any, values: Any, count: int) -> None:
    if count >= _SHORT and places[count - 1] - places[0] == count - 1:
        run = shifted(column, places[0])
        for i in range(count):
            run[i] += values[i]
    else:
        for i in range(count):
            column[places[i]] += values[i]


@kernel
def _update_by_gemm(factor: Any, work: Any, table: Any, number: int) -> None:
    _, width, height, first_row, start = _supernode(table, number)
    for top in range(width, height, at.STRIP):
        count, block = height - top, shifted(factor, start + top)
        strip = min(at.STRIP, count)
        _gemm(table, (_N, _T), (count, strip, width), block, block, work, (height, height, count), 0.0)
        for j in range(strip):
            target, places = _target(table, first_row, top + j)
            _add_at(
                shifted(factor, target), shifted(places, top + j), shifted(work, j * count + j), count - j
            )


@kernel
def _update(factor: Any, work: Any, table: Any, number: int) -> None:
    """Subtract the products of a finished panel's lower rows from the columns that they name."""
    _, width, height, first_row, start = _supernode(table, number)
    panel = shifted(factor, start)
    for j in range(width, height):
        target, places = _target(table, first_row, j)
        column, count = shifted(factor, target), height - j
        if count >= _SHORT and places[height - 1] - places[j] == count - 1:
            _subtract_products(shifted(column, places[j]), shifted(panel, j), height, width, count)
        elif width == 1:
            for i in range(j, height):
                column[places[i]] -= panel[j] * panel[i]
        elif count < _SHORT:
            for i in range(j, height):
                total = 0.0
                for k in range(width):
                    total += panel[k * height + j] * panel[k * height + i]
                column[places[i]] -= total
        else:
            for i in range(count):
                work[i] = 0.0
            _subtract_products(work, shifted(panel, j), height, width, count)
            _add_at(column, shifted(places, j), work, count)


@kernel
def _factorise(factor: Any, diagonal: Any, work: Any, table: Any) -> bool:
    for number in range(table[at.SUPERNODES]):
        first, width, height, _, start = _supernode(table, number)
        for j in range(width):
            diagonal[first + j] = factor[start + j * height + j]
    for number in range(table[at.SUPERNODES]):
        first, width, height, _, start = _supernode(table, number)
        for j in range(width):
            column = shifted(factor, start + j * height + j)
            if j:
                _subtract_products(column, shifted(factor, start + j), height, j, height - j)
            if not max(0.0, _LEAST_PIVOT * diagonal[first + j]) < column[0] < math.inf:
                return False
            column[0] = math.sqrt(column[0])
            inverse = 1 / column[0]
            for i in range(1, height - j):
                column[i] *= inverse
        if _uses_gemm(table, width, height):
            _update_by_gemm(factor, work, table, number)
        else:
            _update(factor, work, table, number)
    return True


@export("float64", _REALS, _REALS, _TABLE)
def sparse_cholesky(out: Any, entries: Any, table: Any) -> float:
    """The panels. All NaN unless the matrix is finite and clearly positive definite."""
    length, positions = table[at.LENGTH], _list(table, at.POSITIONS)
    for position in range(length):
        out[position] = 0.0
    for entry in range(table[at.ENTRIES]):
        out[positions[entry]] += entries[entry]
    if not _factorise(out, shifted(out, length), shifted(out, length + table[at.SIZE]), table):
        for position in range(length):
            out[position] = math.nan
    return 0.0


@kernel
def _pull_by_gemm(bars: Any, factor: Any, work: Any, table: Any, number: int) -> None:
    _, width, height, first_row, start = _supernode(table, number)
    for top in range(width, height, at.STRIP):
        count, block, bar = height - top, shifted(factor, start + top), shifted(bars, start + top)
        strip, steps = min(at.STRIP, count), (count, height, height)
        for j in range(strip):
            target, places = _target(table, first_row, top + j)
            for i in range(j):
                work[j * count + i] = 0.0
            for i in range(j, count):
                work[j * count + i] = bars[target + places[top + i]]
        _gemm(table, (_N, _N), (count, width, strip), work, block, bar, steps, 1.0)
        _gemm(table, (_T, _N), (strip, width, count), work, block, bar, steps, 1.0)


@kernel
def _pull_update(bars: Any, factor: Any, work: Any, table: Any, number: int) -> None:
    _, width, height, first_row, start = _supernode(table, number)
    for j in range(width, height):
        target, places = _target(table, first_row, j)
        for i in range(j, height):
            work[i - j] = bars[target + places[i]]
        _pull_products(work, shifted(factor, start + j), shifted(bars, start + j), height, width, height - j)


@export("float64", _REALS, _REALS, _REALS, _TABLE)
def sparse_cholesky_adjoint(out: Any, factor: Any, adjoint: Any, table: Any) -> float:
    """The adjoint of the entries, from that of the panels: the factorisation, step by step in reverse.

    For the adjoint of a log determinant, this is the selected inverse of Takahashi, Fagan and Chen (1973).
    """
    bars = shifted(out, table[at.ENTRIES])
    work = shifted(bars, table[at.LENGTH])
    for position in range(table[at.LENGTH]):
        bars[position] = adjoint[position]
    for number in range(table[at.SUPERNODES] - 1, -1, -1):
        _, width, height, _, start = _supernode(table, number)
        if _uses_gemm(table, width, height):
            _pull_by_gemm(bars, factor, work, table, number)
        else:
            _pull_update(bars, factor, work, table, number)
        for j in range(width - 1, -1, -1):
            column, bar = shifted(factor, start + j * height + j), shifted(bars, start + j * height + j)
            inverse, total = 1 / column[0], bar[0]
            for i in range(1, height - j):
                bar[i] *= inverse
                total -= bar[i] * column[i]
            bar[0] = total * inverse / 2
            if j:
                _pull_products(
                    bar, shifted(factor, start + j), shifted(bars, start + j), height, j, height - j
                )
    positions = _list(table, at.POSITIONS)
    for entry in range(table[at.ENTRIES]):
        out[entry] = bars[positions[entry]]
    return 0.0


@summing_kernel
def _forward_in_panel(values: Any, panel: Any, width: int, height: int) -> None:
    never_inline()
    for j in range(width):
        column, rest = shifted(panel, j * height + j + 1), shifted(values, j + 1)
        values[j] = solved = values[j] / panel[j * height + j]
        for i in range(height - j - 1):
            rest[i] -= solved * column[i]


@summing_kernel
def _back_in_panel(values: Any, panel: Any, width: int, height: int) -> None:
    never_inline()
    for j in range(width - 1, -1, -1):
        column, rest, total = shifted(panel, j * height + j + 1), shifted(values, j + 1), 0.0
        for i in range(height - j - 1):
            total += column[i] * rest[i]
        values[j] = (values[j] - total) / panel[j * height + j]


@export("float64", _REALS, _REALS, _REALS, _TABLE)
def sparse_whiten(out: Any, factor: Any, right: Any, table: Any) -> float:
    """inverse(L) times a vector, which is first put in the order of the columns."""
    order, work = _list(table, at.ORDER), shifted(out, table[at.SIZE])
    for column in range(table[at.SIZE]):
        out[column] = right[order[column]]
    for number in range(table[at.SUPERNODES]):
        first, width, height, first_row, start = _supernode(table, number)
        panel, rows = shifted(factor, start), shifted(_list(table, at.ROWS), first_row)
        if width == 1:  # the reciprocal does not wait for the column before
            out[first] = solved = out[first] * (1 / panel[0])
            for i in range(1, height):
                out[rows[i]] -= solved * panel[i]
            continue
        for i in range(height):
            work[i] = out[rows[i]]
        _forward_in_panel(work, panel, width, height)
        for i in range(height):
            out[rows[i]] = work[i]
    return 0.0


@export("float64", _REALS, _REALS, _REALS, _TABLE)
def sparse_colour(out: Any, factor: Any, right: Any, table: Any) -> float:
    """The transpose of `sparse_whiten`."""
    size, order = table[at.SIZE], _list(table, at.ORDER)
    solved, work = shifted(out, size), shifted(out, 2 * size)
    for number in range(table[at.SUPERNODES] - 1, -1, -1):
        first, width, height, first_row, start = _supernode(table, number)
        panel, rows = shifted(factor, start), shifted(_list(table, at.ROWS), first_row)
        if width == 1:  # the nearest row comes last, as it is the one to wait for
            total = right[first]
            for i in range(height - 1, 0, -1):
                total -= panel[i] * solved[rows[i]]
            solved[first] = total * (1 / panel[0])
            continue
        for i in range(height):
            work[i] = right[first + i] if i < width else solved[rows[i]]
        _back_in_panel(work, panel, width, height)
        for i in range(width):
            solved[first + i] = work[i]
    for column in range(size):
        out[order[column]] = solved[column]
    return 0.0
