"""Stan's functions that make, join, convert, sort and summarise containers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs import limits
from conjugo.programs.types import INT, MATRIX, REAL, ROW_VECTOR, VECTOR, Type
from conjugo.programs.values import (
    Value,
    an,
    apply,
    apply_together,
    common_shape,
    each_element,
    elementwise,
    lane_totals,
    number,
    size_text,
)
from conjugo.stan.signatures import call_function, define, procedure

INTS, REALS = Type("int", 1), Type("real", 1)
_LISTS = {"vector": VECTOR, "row_vector": ROW_VECTOR, "array": REALS, "int_array": INTS}


def reshaped(value: Value, kind: Type, shape: ir.Shape) -> Value:
    """The same elements, in row-major order."""
    rank = len(value.shape)
    return apply(lambda x: x.reshape(x.shape[: x.ndim - rank] + shape), kind, value)


@procedure("transpose", "line", "matrix")
def transposed(value: Value) -> Value:
    if value.type == MATRIX:
        return apply(ir.matrix_transpose, MATRIX, value)
    return value.typed(ROW_VECTOR if value.type == VECTOR else VECTOR)


def flattened(value: Value, kind: Type) -> Value:
    """Arrays are read by rows, and matrices by columns."""
    if value.type.rank == 1:
        return value.typed(kind)
    if value.type.element == "matrix":
        value = apply(ir.matrix_transpose, value.type, value)
    return reshaped(value, kind, (math.prod(value.shape),))


# Making


def _repeated(value: Value, kind: Type, counts: tuple[Value, ...]) -> Value:
    sizes, own = tuple(count.count() for count in counts), value.shape

    def repeat(x: Expr) -> Expr:
        lanes = x.shape[: x.ndim - len(own)]
        return ir.broadcast_to(
            x.reshape(lanes + (1,) * len(sizes) + own) if lanes else x, lanes + sizes + own
        )

    limits.check_size(sizes + own)
    return apply(repeat, kind, value)


procedure("rep_vector", "real int")(lambda x, *counts: _repeated(x, VECTOR, counts))
procedure("rep_row_vector", "real int")(lambda x, *counts: _repeated(x, ROW_VECTOR, counts))
procedure("rep_matrix", "real int int", "row int")(lambda x, *counts: _repeated(x, MATRIX, counts))
procedure("rep_matrix", "vector int")(lambda x, count: transposed(_repeated(x, MATRIX, (count,))))
procedure("uniform_simplex", "int")(lambda n: Value(np.ones(n.count()) / n.count(), VECTOR))


@procedure("rep_array", "any int", "any int int", "any int int int")
def _rep_array(value: Value, *counts: Value) -> Value:
    return _repeated(value, Type(value.type.element, value.type.arrays + len(counts)), counts)


def _linspaced(kind: Type, count: Value, low: Value, high: Value) -> Value:
    size = count.count()
    steps = np.arange(size) if size > 1 else np.ones(size)  # one element alone is the upper end
    if not kind.integer:
        return apply(
            lambda a, b: a[..., None] + (b - a)[..., None] * (steps / max(size - 1, 1)), kind, low, high
        )

    def whole(a: Expr, b: Expr) -> Expr:
        """Equal whole steps, or else each value equally often."""
        span = (b - a)[..., None]
        spaced = ir.floor(span / max(size - 1, 1)) * steps
        return a[..., None] + ir.where(
            span + 1 >= size, spaced, ir.floor(steps / -ir.floor(-size / (span + 1)))
        )

    return apply(whole, kind, low, high)


def _one_hot(kind: Type, count: Value, position: Value) -> Value:
    places = Value(np.arange(1.0, count.count() + 1), kind)
    picks = position.known()
    if picks is not None and not ((picks >= 1) & (picks <= count.count())).all():
        raise ConjugoError(f"The position must be from 1 to {count.count()}.")
    return elementwise(ir.equal, kind, places, position)


for _suffix, _kind in _LISTS.items():
    procedure(f"zeros_{_suffix}", "int")(partial(lambda kind, n: Value(np.zeros(n.count()), kind), _kind))
    procedure(f"ones_{_suffix}", "int")(partial(lambda kind, n: Value(np.ones(n.count()), kind), _kind))
    procedure(f"linspaced_{_suffix}", "int real real")(partial(_linspaced, _kind))
    procedure(f"one_hot_{_suffix}", "int int")(partial(_one_hot, _kind))


def _stacked(kind: Type, values: tuple[Value, ...]) -> Value:
    axis = -1 - len(common_shape([value.shape for value in values]))
    if all(not value.laned and value.known() is not None for value in values):
        return Value(np.array([value.known() for value in values], float), kind)
    return apply_together(
        lambda *parts: ir.concatenate([ir.expand_dims(x, axis) for x in parts], axis), kind, *values
    )


def array_literal(*values: Value) -> Value:
    kinds = {value.type.real for value in values}
    if len(kinds) > 1:
        raise ConjugoError(
            f"An array's elements must have one type, but have {' and '.join(sorted(map(str, kinds)))}."
        )
    kind = values[0].type if all(value.type.integer for value in values) else kinds.pop()
    return _stacked(Type(kind.element, kind.arrays + 1), values)


def row_literal(*values: Value) -> Value:
    kinds = {value.type.real for value in values}
    if not kinds <= {REAL} and kinds != {ROW_VECTOR}:
        raise ConjugoError("Brackets make a row vector of numbers, or a matrix of row vectors.")
    return _stacked(MATRIX if ROW_VECTOR in kinds else ROW_VECTOR, values)


# Joining and converting


def _joined(kind: Type, axis: int, *values: Value) -> Value:
    def join(*parts: Expr) -> Expr:
        return ir.concatenate([part for part in parts if part.shape[axis]] or parts[:1], axis)

    return apply_together(join, kind, *values)


def _as_list(value: Value) -> Value:
    return value if value.type.rank else reshaped(value, VECTOR, (1,))


@procedure("to_matrix", "matrix", "line")
def _as_matrix(value: Value) -> Value:
    if value.type == MATRIX:
        return value
    return reshaped(value, MATRIX, (*value.shape, 1) if value.type == VECTOR else (1, *value.shape))


@procedure("append_row", "vector vector", "real vector", "vector real")
@procedure("append_col", "row row", "real row", "row real")
def _append(first: Value, second: Value) -> Value:
    return _joined((first if first.type.rank else second).type, -1, _as_list(first), _as_list(second))


@procedure(
    "append_row", "matrix[a,n] matrix[b,n]", "matrix[a,n] row[n]", "row[n] matrix[b,n]", "row[n] row[n]"
)
def _append_row(*values: Value) -> Value:
    return _joined(MATRIX, -2, *map(_as_matrix, values))


@procedure(
    "append_col",
    "matrix[n,a] matrix[n,b]",
    "matrix[n,a] vector[n]",
    "vector[n] matrix[n,b]",
    "vector[n] vector[n]",
)
def _append_col(*values: Value) -> Value:
    return _joined(MATRIX, -1, *map(_as_matrix, values))


@procedure("append_array", "array array")
def _append_array(first: Value, second: Value) -> Value:
    if first.type.real != second.type.real:
        raise ConjugoError(f"It cannot join {an(first.type)} and {an(second.type)}.")
    if not first.shape[0] or not second.shape[0]:
        return (second if second.shape[0] else first).typed(
            first.type if second.type.integer else second.type
        )
    common_shape([first.shape[1:], second.shape[1:]])
    return _joined(first.type if second.type.integer else second.type, -first.type.rank, first, second)


procedure("to_vector", "list", "matrix")(lambda value: flattened(value, VECTOR))
procedure("to_row_vector", "list", "matrix")(lambda value: flattened(value, ROW_VECTOR))
procedure("to_array_1d", "any")(lambda value: flattened(value, INTS if value.type.integer else REALS))
procedure("to_array_2d", "matrix")(lambda value: value.typed(Type("real", 2)))


@procedure("to_matrix", "array")
def _rows_to_matrix(value: Value) -> Value:
    if value.type.rank != 2:
        raise ConjugoError(f"It needs two dimensions, but is given {an(value.type)}.")
    return value.typed(MATRIX)


@procedure("to_matrix", "list int int", "matrix int int", "list int int int", "matrix int int int")
def _filled_matrix(value: Value, rows: Value, columns: Value, by_columns: Value | None = None) -> Value:
    shape, elements = (rows.count(), columns.count()), flattened(value, VECTOR)
    if elements.shape != (math.prod(shape),):
        raise ConjugoError(f"{size_text(elements.shape)} numbers cannot fill a matrix of {size_text(shape)}.")
    if by_columns is None or by_columns.count("The order"):
        return transposed(reshaped(elements, MATRIX, shape[::-1]))
    return reshaped(elements, MATRIX, shape)


def for_each(value: Value) -> Value:
    """What a loop over a container visits, as an array."""
    if not value.type.rank:
        raise ConjugoError(f"A loop runs over a range or a container, but this is {an(value.type)}.")
    return value if value.type.arrays else flattened(value, REALS)


@procedure("reverse", "array", "line")
def _reverse(value: Value) -> Value:
    key = (..., slice(None, None, -1), *[slice(None)] * (value.type.rank - 1))
    return apply(lambda x: x[key], value.type, value)


# Sorting


def _order(x: Expr) -> Expr:
    """The positions, from 0, that sort the last axis. For unknowns, every pair is compared."""
    if ir.is_fixed(x):
        return ir.constant(np.argsort(x.value, -1, kind="stable"))
    size = x.shape[-1]
    limits.check_size((*x.shape, size))
    own, others = x[..., :, None], x[..., None, :]
    ranks = ir.where(np.tri(size, k=-1), others <= own, others < own).sum(-1)
    places = ir.constant(np.arange(size))
    return (ir.equal(ranks[..., None, :], places[:, None]) * places).sum(-1)


def _sorted(x: Expr) -> Expr:
    if ir.is_fixed(x):
        return ir.constant(np.sort(x.value, -1))
    return ir.where(ir.equal(_order(x)[..., None], np.arange(x.shape[-1])), x[..., None, :], 0).sum(-1)


procedure("sort_asc", "list")(lambda value: apply(_sorted, value.type, value))
procedure("sort_desc", "list")(lambda value: apply(lambda x: -_sorted(-x), value.type, value))
define("sort_indices_asc", "list", INTS, lambda x: _order(x) + 1)
define("sort_indices_desc", "list", INTS, lambda x: _order(-x) + 1)


@procedure("rank", "list int")
def _rank(value: Value, position: Value) -> Value:
    chosen = _one_hot(value.type, number(value.shape[0], INT), position)
    return apply(lambda x, one: (x < ir.where(one, x, 0).sum(-1, keepdims=True)).sum(-1), INT, value, chosen)


@procedure("quantile", "list real", "list list")
def _quantile(value: Value, chance: Value) -> Value:
    """Linear between order statistics, which is R's default."""
    size, levels = value.shape[0], _as_list(chance)
    if not size or levels.known() is None or not ((levels.known() >= 0) & (levels.known() <= 1)).all():
        raise ConjugoError("It needs at least one number, and probabilities that are data from 0 to 1.")

    def between(x: Expr, p: Expr) -> Expr:
        weights = ir.maximum(1 - abs(p[..., None] * (size - 1) - np.arange(size)), 0)
        return ir.masked_multiply(weights, _sorted(x)[..., None, :]).sum(-1)

    found = apply(between, REALS, value, levels)
    return found if chance.type.rank else reshaped(found, REAL, ())


# Summaries


def _element_type(value: Value) -> Type:
    return INT if value.type.integer else REAL


def _all_of(value: Value) -> Value:
    """The elements along one axis, in any order."""
    return value if value.type.rank == 1 else reshaped(value, VECTOR, (math.prod(value.shape),))


@procedure("sum", "list", "matrix")
def total(value: Value) -> Value:
    if value.lengths is not None and value.type.rank == 1:
        return lane_totals(each_element(value, value.lengths), value.lengths)
    axes = tuple(range(-len(value.shape), 0))
    return apply(lambda x: x.sum(axes), _element_type(value), value)


@procedure("mean", "list", "matrix")
def _mean(value: Value) -> Value:
    ragged = value.lengths is not None and value.type.rank == 1
    count = value.lengths if ragged else math.prod(value.shape)
    if not np.all(count):
        raise ConjugoError("There are no numbers to take the mean of.")
    return elementwise(ir.divide, REAL, total(value), Value(np.asarray(count, float), REAL, ragged))


def _product(x: Expr) -> Expr:
    """By halves, since logarithms would lose the slope at a zero."""
    while x.shape[-1] != 1:
        half = x.shape[-1] // 2
        rest = x[..., 2 * half :] if x.shape[-1] else ir.broadcast_to(1, (*x.shape[:-1], 1))
        pairs = x[..., :half] * x[..., half : 2 * half]
        x = ir.concatenate([part for part in (pairs, rest) if part.shape[-1]], -1)
    return x[..., 0]


def _variance(x: Expr) -> Expr:
    if not x.shape[-1]:
        raise ConjugoError("There are no numbers to take the variance of.")
    return ir.square(x - x.sum(-1, keepdims=True) / x.shape[-1]).sum(-1) / max(x.shape[-1] - 1, 1)


def _summary(function: Callable[[Expr], Expr], keeps_whole: bool, value: Value) -> Value:
    return apply(function, _element_type(value) if keeps_whole else REAL, _all_of(value))


procedure("prod", "list", "matrix")(partial(_summary, _product, True))
procedure("min", "list", "matrix")(partial(_summary, lambda x: ir.min(x, -1), True))
procedure("max", "list", "matrix")(partial(_summary, lambda x: ir.max(x, -1), True))
procedure("variance", "list", "matrix")(partial(_summary, _variance, False))
procedure("sd", "list", "matrix")(partial(_summary, lambda x: ir.sqrt(_variance(x)), False))
define("norm1", "list", REAL, lambda x: abs(x).sum(-1))
define("norm2", "list", REAL, lambda x: ir.sqrt(ir.square(x).sum(-1)))
define("softmax", "line", 0, ir.softmax)
define("log_softmax", "line", 0, lambda x: x - ir.logsumexp(x, -1, keepdims=True))
procedure("cumulative_sum", "list")(lambda value: apply(lambda x: ir.cumsum(x, -1), value.type, value))


def log_sum_exp(function: Callable[[Expr], Expr], value: Value) -> Value:
    if value.type.rank != 1 and value.type != MATRIX:
        raise ConjugoError(f"It cannot be applied to ({value.type}).")
    return apply(function, REAL, _all_of(value))


@procedure("squared_distance", "list list", "real real")
def _squared_distance(first: Value, second: Value) -> Value:
    squares = elementwise(lambda a, b: ir.square(a - b), first.type.real, first, second)
    return total(squares) if squares.type.rank else squares


procedure("distance", "list list", "real real")(lambda *pair: call_function("sqrt", _squared_distance(*pair)))
