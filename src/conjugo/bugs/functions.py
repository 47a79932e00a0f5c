"""The operators and functions of BUGS. One that Stan also has is taken from Stan's table."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from conjugo import ir
from conjugo.bugs import spatial
from conjugo.bugs.shapes import dropped, flattened, of_rank, plain, with_rank, with_shape, without_ones
from conjugo.distributions.vectors import log_diagonal
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs import deferred, limits, moves
from conjugo.programs.types import MATRIX, REAL
from conjugo.programs.values import Value, apply, apply_together, elementwise, size_text
from conjugo.stan.signatures import call_function

Function = Callable[..., Value]

_VECTOR = of_rank(1)
_KEEPING_ZEROS = ("concatenate", "where", "multiply", "masked_multiply", "divide")
_ANGULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_SAME_NAMES = ("abs", "exp", "log", "log1p", "lgamma", "sqrt", "logit", "step", "trunc", "floor", *_ANGULAR)
_AS_IN_STAN = {
    **{name: name for name in _SAME_NAMES},
    **{start + name: "a" + name for start in ("a", "arc") for name in _ANGULAR},
    "ilogit": "inv_logit",
    "expit": "inv_logit",
    "icloglog": "inv_cloglog",
    "phi": "Phi",
    "iprobit": "Phi",
    "probit": "inv_Phi",
    "loggam": "lgamma",
    "ceiling": "ceil",
}


def _each(function: Callable[..., Expr], *values: Value) -> Value:
    values = tuple(map(dropped, values))
    return elementwise(function, of_rank(max(value.type.rank for value in values)), *values)


def may_be_zero(x: Expr) -> bool:
    """Exactly, as a whole number may be, or a product with one."""

    def keeps_zeros(node: Expr) -> bool:
        return not ir.is_fixed(node) and (node.operation.rearranges or node.op in _KEEPING_ZEROS)

    waiting, seen = [x], {x}
    for node in waiting:  # the list grows
        known = ir.bounds(node)
        if not node.value.all() if ir.is_fixed(node) else known.integer and known.low <= 0 <= known.high:
            return True
        if keeps_zeros(node):
            sources = node.args[:1] if node.operation.rearranges else node.args[node.op == "where" :]
            waiting += [one for one in sources if one not in seen]
            seen.update(sources)
    return False


def _may_be_infinite(x: Expr) -> bool:
    def is_risky(node: Expr) -> bool:
        if ir.is_fixed(node):
            return not np.isfinite(node.value).all()
        return node.op in ("log", "log1p", "lgamma") or (node.op == "divide" and may_be_zero(node.args[1]))

    return any(map(is_risky, ir.walk([x], stop=ir.is_fixed)))


def _times(left: Expr, right: Expr) -> Expr:
    """Zero times anything is zero, which programs count on in y * log(y / mu)."""
    if ir.is_fixed(left) and ir.is_fixed(right):
        return ir.where(ir.equal(right, 0), 0, ir.masked_multiply(left, right))
    for mask, other in ((left, right), (right, left)):
        if may_be_zero(mask) and _may_be_infinite(other):
            return ir.masked_multiply(mask, other)
    return left * right


def _matrix_product(left: Value, right: Value) -> Value:
    """A vector is a row or a column, whichever fits."""
    if max(left.type.rank, right.type.rank) > 2:
        raise ConjugoError("It multiplies vectors and matrices, and not arrays with more dimensions.")

    def readings(value: Value) -> list[ir.Shape]:
        size = math.prod(value.shape)
        return [value.shape] if len(value.shape) == 2 else [(1, size), (size, 1)]

    fits = [(a, b) for a in readings(left) for b in readings(right) if a[1] == b[0]]
    if not fits:
        raise ConjugoError(f"The sizes {size_text(left.shape)} and {size_text(right.shape)} do not fit.")
    (rows, inner), (_, columns) = fits[0]
    if rows == columns == 1:
        return _inner_product(left, right)
    if columns == 1 and not right.laned:
        return apply(ir.matmul, _VECTOR, with_shape(left, (rows, inner)), with_shape(right, (inner,)))
    return dropped(apply(ir.matmul, of_rank(2), *map(with_shape, (left, right), fits[0])))


def _inner_product(left: Value, right: Value) -> Value:
    left, right = dropped(left), dropped(right)
    if left.type.rank != right.type.rank:
        raise ConjugoError(
            f"The sizes must match, but are {size_text(left.shape)} and {size_text(right.shape)}."
        )
    if left.lengths is right.lengths is None and len(left.shape) == 1 and left.shape == right.shape:
        for rows, vector in ((left, right), (right, left)):
            if rows.laned and not vector.laned:
                return apply(ir.matmul, REAL, rows, vector)
    return _summary("sum", _each(_times, left, right))


def _summary(name: str, value: Value) -> Value:
    return plain(call_function(name, flattened(value)))


def _over_all(name: str, join: Callable[[Expr, Expr], Expr], *values: Value) -> Value:
    return reduce(partial(_each, join), (_summary(name, one) if one.type.rank else one for one in values))


def _joined(*values: Value) -> Value:
    vectors = [flattened(value) for value in values]
    limits.check_size([sum(vector.shape[0] for vector in vectors)])
    return apply_together(lambda *parts: ir.concatenate(parts, -1), _VECTOR, *vectors)


def whole_numbers(value: Value, role: str) -> Value:
    """Typed as whole. What rounding has moved by a hair is put back, and an unknown fraction is NaN."""
    kind, numbers = value.type._replace(element="int"), value.known()
    if numbers is None:
        return elementwise(partial(_unknown_whole, role), kind, value)
    rounded = np.round(numbers)
    if (wrong := ~(np.abs(numbers - rounded) <= 1e-9 * np.maximum(np.abs(rounded), 1))).any():
        raise ConjugoError(f"{role} must be a whole number, but is {np.ravel(numbers)[wrong.argmax()]:.15g}.")
    return Value(rounded, kind, value.laned, value.lengths)


def _unknown_whole(role: str, x: Expr) -> Expr:
    if ir.bounds(x).integer:
        return x
    nodes = ir.walk([x], stop=lambda node: node.op == "scan" or ir.bounds(node).integer)
    for name in (node.attr.name for node in nodes if node.op == "variable" and not node.attr.integer):
        if name.lstrip("_")[:1].isalpha():  # the others stand for values that are yet to be computed
            raise ConjugoError(
                f"{role} must be a whole number, but depends on {name.lstrip('_')}. Use round or trunc."
            )
    return ir.where(ir.equal(x, ir.floor(x)), ir.floor(x), math.nan)


def _repeated(value: Value, times: Value) -> Value:
    """The whole vector, or each element its own number of times, as in R."""
    vector, counts = flattened(value), whole_numbers(dropped(times), "The number of times")
    size = vector.shape[0]
    if not counts.type.rank:
        limits.check_size((size, counts.count("The number of times")))
        positions = np.tile(np.arange(size), counts.count())
    else:
        each = counts.whole("The number of times")
        if counts.laned or counts.shape != (size,) or (each < 0).any():
            raise ConjugoError("It takes one count, or a count for each element that no loop changes.")
        limits.check_size([each.sum(dtype=float)])
        positions = np.repeat(np.arange(size), each)
    starts = np.arange(vector.data.shape[0])[:, None] * size if vector.laned else 0
    limits.check_size((np.size(starts), len(positions)))
    return Value(deferred.take(vector.data, starts + positions), _VECTOR, vector.laned)


def _on_vector(name: str, value: Value) -> Value:
    return plain(call_function(name, with_rank(value, 1, "Its argument")))


def _element(vector: Value, position: Value) -> Value:
    places = Value(np.arange(1.0, vector.shape[0] + 1), _VECTOR)
    position = whole_numbers(with_rank(position, 0, "The position"), "The position")
    if (known := position.known()) is not None and not np.isin(known, places.data).all():
        raise ConjugoError(f"The position must be from 1 to {vector.shape[0]}.")
    return _summary(
        "sum", _each(lambda x, at, own: ir.where(ir.equal(at, own), x, 0), vector, position, places)
    )


def _rank(value: Value, position: Value | None = None) -> Value:
    """Of each element; or as in WinBUGS, how many elements are at most the one at a position."""
    if position is None:
        return _on_vector("sort_indices_asc", _on_vector("sort_indices_asc", value))
    vector = with_rank(value, 1, "Its first argument")
    return _summary("sum", _each(ir.less_equal, vector, _element(vector, position)))


def _transposed(value: Value) -> Value:
    if value.type.rank < 2:
        return with_shape(value, (1, math.prod(value.shape)))
    matrix = value if value.type.rank == 2 else with_rank(value, 2, "Its argument")
    return plain(call_function("transpose", matrix.typed(MATRIX)))


def _on_square(function: Callable[[Expr], Expr], rank: int, value: Value) -> Value:
    matrix = with_rank(value, 2, "Its argument")
    if matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ConjugoError(f"It takes a square matrix, but the size is {size_text(matrix.shape)}.")
    return apply(function, of_rank(rank), matrix)


def _interpolated(at: Value, xs: Value, ys: Value) -> Value:
    """Level beyond the first and last points."""
    xs, ys = with_rank(xs, 1, "Its second argument"), with_rank(ys, 1, "Its third argument")
    if xs.shape != ys.shape or not without_ones(xs.shape) or not xs.shape[0]:
        raise ConjugoError("It takes a number and two vectors of one length, which is at least 2.")
    if (known := xs.known()) is not None and not (np.diff(known) > 0).all():
        raise ConjugoError("Its second argument must be increasing.")

    def along(point: Expr, x: Expr, y: Expr) -> Expr:
        shares = ir.clip((point[..., None] - x[..., :-1]) / (x[..., 1:] - x[..., :-1]), 0, 1)
        return y[..., 0] + (shares * (y[..., 1:] - y[..., :-1])).sum(-1)

    return apply(along, REAL, with_rank(at, 0, "Its first argument"), xs, ys)


def _interval(value: Value, cuts: Value) -> Value:
    pair = with_rank(value, 0, "Its first argument"), with_rank(cuts, 1, "Its second argument")
    return apply(lambda x, ends: (ends < x[..., None]).sum(-1), REAL, *pair)


def _to_places(x: Expr, places: Expr) -> Expr:
    """A tie goes to the even digit."""
    scaled = x * 10**places
    above = ir.floor(scaled + 0.5)
    return (above - ir.equal(above - scaled, 0.5) * (above % 2)) / 10**places


def _of_stan(name: str, value: Value) -> Value:
    return plain(call_function(name, dropped(value)))


def sequence(low: Value, high: Value) -> Value:
    """low:high, which is empty if high is less, and may have a different length in each lane."""
    first, last = (end.whole("The end of a range") for end in (low, high))
    first, counts = np.broadcast_arrays(first, np.maximum(last - first + 1, 0))
    limits.check_size([counts.sum(dtype=float)])
    if counts.min() < counts.max():
        return Value(np.repeat(first, counts) + moves.ordinals(counts) * 1.0, _VECTOR, True, counts)
    return Value(first[..., None] + np.arange(counts.max()) * 1.0, _VECTOR, bool(first.ndim))


_BY_ELEMENT: dict[str, Callable[..., Expr]] = {
    "+": ir.add,
    "-": ir.subtract,
    "*": _times,
    "/": ir.divide,
    "^": ir.power,
    "**": ir.power,
    "<": ir.less,
    "<=": ir.less_equal,
    ">": lambda a, b: b < a,
    ">=": lambda a, b: b <= a,
    "==": ir.equal,
    "!=": ir.not_equal,
    "&&": ir.logical_and,
    "||": ir.logical_or,
    "&": ir.logical_and,
    "|": ir.logical_or,
    "%%": lambda a, b: a - b * ir.floor(a / b),
    "%/%": lambda a, b: ir.floor(a / b),
}
OPERATORS: dict[str, Function] = {sign: partial(_each, one) for sign, one in _BY_ELEMENT.items()}
OPERATORS["%*%"] = _matrix_product

# Each with the numbers of arguments that it takes, or None for any.
FUNCTIONS: dict[str, tuple[tuple[int, ...] | None, Function]] = {
    **{name: ((1,), partial(_of_stan, own)) for name, own in _AS_IN_STAN.items()},
    **{name: ((1,), partial(_summary, name)) for name in ("mean", "sd")},
    "-": ((1,), partial(_each, ir.negative)),
    "!": ((1,), partial(_each, ir.logical_not)),
    "pow": ((2,), OPERATORS["^"]),
    "equals": ((2,), OPERATORS["=="]),
    "ifelse": ((3,), partial(_each, ir.where)),
    "round": ((1,), partial(_each, lambda x: ir.floor(x + 0.5))),
    "pmin": ((2,), partial(_each, ir.minimum)),
    "pmax": ((2,), partial(_each, ir.maximum)),
    "cube": ((1,), partial(_each, lambda x: x**3)),
    "lfactorial": ((1,), partial(_each, lambda x: ir.lgamma(x + 1))),
    "logfact": ((1,), partial(_each, lambda x: ir.lgamma(x + 1))),
    "cloglog": ((1,), partial(_each, lambda p: ir.log(-ir.log1p(-p)))),
    "sum": (None, partial(_over_all, "sum", ir.add)),
    "prod": (None, partial(_over_all, "prod", ir.multiply)),
    "min": (None, partial(_over_all, "min", ir.minimum)),
    "max": (None, partial(_over_all, "max", ir.maximum)),
    "c": (None, _joined),
    "rep": ((2,), _repeated),
    "inprod": ((2,), _inner_product),
    "sort": ((1,), partial(_on_vector, "sort_asc")),
    "order": ((1,), partial(_on_vector, "sort_indices_asc")),
    "rank": ((1, 2), _rank),
    "ranked": ((2,), lambda value, position: _element(_on_vector("sort_asc", value), position)),
    "t": ((1,), _transposed),
    "asRow": ((1,), lambda value: _transposed(flattened(value))),
    "asCol": ((1,), lambda value: _transposed(_transposed(flattened(value)))),
    "chol": ((1,), partial(_on_square, lambda x: ir.matrix_transpose(ir.cholesky(x)), 2)),
    "inverse": ((1,), partial(_on_square, ir.inv, 2)),
    "mexp": ((1,), partial(_on_square, ir.expm, 2)),
    "logdet": ((1,), partial(_on_square, lambda x: 2 * log_diagonal(ir.cholesky(x)), 0)),
    "min.bound": ((4,), partial(apply, partial(spatial.bound, 0), REAL)),
    "max.bound": ((4,), partial(apply, partial(spatial.bound, -1), REAL)),
    "interp.lin": ((3,), _interpolated),
    "dinterval": ((2,), _interval),
    "dround": ((2,), partial(_each, _to_places)),
    "dsum": (None, lambda *values: reduce(OPERATORS["+"], values)),
}
