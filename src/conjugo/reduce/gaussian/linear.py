"""Linear forms: an expression as a sparse matrix times the nodes at which it stops being linear.

`a[g] + X @ b`, its non-centred form and a formula all come to the same form.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr, Shape

MOST_ENTRIES = 300_000_000
LONGEST_CUMSUM = _LARGEST_MATRIX = 2000


class TooLarge(Exception):
    """A form would not fit in memory."""


@dataclass(frozen=True, eq=False)
class Term:
    """Element i is the sum over k of values[k, i] * multiplier.flat[ids[k, i]] * leaf.flat[columns[k, i]].

    The arrays broadcast together, so a coefficient that all rows share takes no room. The leaf of a fixed
    term is the constant 1.
    """

    leaf: Expr
    columns: np.ndarray
    values: Array
    ids: np.ndarray
    multiplier: Expr

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Term":
        return replace(self, columns=change(self.columns), values=change(self.values), ids=change(self.ids))

    @property
    def width(self) -> int:
        return max(len(self.columns), len(self.values), len(self.ids))

    def flattened(self, shape: Shape) -> "Term":
        """With two-dimensional arrays: `width` rows, and one column or one for each element."""

        def flat(array: np.ndarray) -> np.ndarray:
            lengths = (1,) * len(shape) if array.size == len(array) else shape
            return np.broadcast_to(array, (self.width, *lengths)).reshape(self.width, math.prod(lengths))

        return self.map(flat)


ONE = ir.constant(1)
Form = list[Term]


def _with_rank(array: np.ndarray, rank: int) -> np.ndarray:
    return array.reshape(array.shape[:1] + (1,) * (rank + 1 - array.ndim) + array.shape[1:])


def _of_leaf(expr: Expr) -> Form:
    zero = np.zeros((1,) * (expr.ndim + 1), dtype=np.int64)
    if ir.is_fixed(expr):
        return [Term(ONE, zero, expr.value[None], zero, ONE)]
    return [Term(expr, np.arange(expr.size).reshape(1, *expr.shape), np.ones(zero.shape), zero, ONE)]


def _aligned(form: Form, rank: int) -> Form:
    return [
        term if term.values.ndim == rank + 1 else term.map(lambda array: _with_rank(array, rank))
        for term in form
    ]


def _times_numbers(form: Form, numbers: Array, rank: int) -> Form:
    factor = _with_rank(numbers[None], rank)

    def scaled(values: Array) -> Array:
        if math.prod(np.broadcast_shapes(values.shape, factor.shape)) > MOST_ENTRIES:
            raise TooLarge
        return factor if values.size == 1 and values.item() == 1 else values * factor

    return [replace(term, values=scaled(term.values)) for term in _aligned(form, rank)]


def _times_unknown(term: Term, factor: Expr, rank: int) -> Term:
    places = _with_rank(np.arange(factor.size).reshape(1, *factor.shape), rank)
    if term.multiplier.size == 1 or factor.size == 1:
        product = (
            term.multiplier.reshape(()) * factor if factor.size > 1 else term.multiplier * factor.reshape(())
        )
        return replace(term, ids=term.ids + places, multiplier=product)
    keys = term.ids * factor.size + places
    pairs, ids = np.unique(keys, return_inverse=True)
    product = term.multiplier.reshape(-1)[pairs // factor.size] * factor.reshape(-1)[pairs % factor.size]
    return replace(term, ids=ids.reshape(keys.shape), multiplier=product)


def _rearranged(expr: Expr, term: Term) -> Term:
    indices = [index.value[None] for index in expr.args[1:]] if expr.op == "take" else []

    def moved(array: np.ndarray) -> np.ndarray:
        if array.size == len(array):
            return array.reshape(-1, *(1,) * expr.ndim)
        if expr.op == "expand_dims":
            return np.expand_dims(array, expr.attr + 1)
        if len(array) * expr.size > MOST_ENTRIES:
            raise TooLarge
        return ir.apply_operation(expr, [np.broadcast_to(array, (len(array), *expr.args[0].shape)), *indices])

    return term.map(moved)


def _summed(term: Term, shape: Shape, axes: Shape) -> Term:
    """The summed axes join the first one."""
    count = math.prod(shape[axis] for axis in axes)

    def folded(array: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(array, [axis + 1 for axis in axes], range(1, len(axes) + 1))
        rest = moved.shape[len(axes) + 1 :]
        if term.width * count * math.prod(rest) > MOST_ENTRIES:
            raise TooLarge
        whole = np.broadcast_to(moved, (term.width, *(shape[axis] for axis in axes), *rest))
        return whole.reshape(term.width * count, *rest)

    return term.map(folded)


def _stretched(array: np.ndarray, picks: np.ndarray, axis: int) -> np.ndarray:
    return array if array.shape[axis] == 1 else array.take(picks, axis, mode="clip")


def _joined(expr: Expr, forms: Sequence[Form]) -> Form:
    """Each part's terms, with zeros where the other parts are."""
    terms, start, axis = [], 0, expr.attr
    for part, form in zip(expr.args, forms, strict=True):
        length = part.shape[axis]
        places = np.arange(expr.shape[axis]) - start
        inside = ((places >= 0) & (places < length)).reshape(-1, *(1,) * (expr.ndim - axis - 1))
        spread = [term.map(partial(_stretched, picks=places, axis=axis + 1)) for term in form if length]
        terms += _times_numbers(spread, inside.astype(float), expr.ndim)
        start += length
    return terms


def entries(term: Term, shape: Shape) -> tuple[np.ndarray, np.ndarray, Array, np.ndarray]:
    """The element, column, value and multiplier id of every entry that is not zero."""
    flat = term.flattened(shape)
    elements, columns, values, ids = np.broadcast_arrays(
        np.arange(math.prod(shape)), flat.columns, flat.values, flat.ids
    )
    used = values != 0
    return elements[used], columns[used], values[used], ids[used]


def _matrix_times_vector(matrix: Array, term: Term) -> Term:
    """A form as wide as its leaf, where a sum of products would multiply its width by the matrix's."""
    elements, columns, values, _ = entries(term, matrix.shape[1:])
    size = term.leaf.size
    if np.array_equal(elements, columns) and size == len(values) == matrix.shape[1] and (values == 1).all():
        return replace(term, columns=np.arange(size)[:, None], values=matrix.T, ids=np.zeros((1, 1), int))
    used, places = np.unique(elements, return_inverse=True)
    dense = np.bincount(columns * len(used) + places, values, size * len(used)).reshape(size, len(used))
    return replace(
        term, columns=np.arange(size)[:, None], values=dense @ matrix.T[used], ids=np.zeros((1, 1), int)
    )


def _as_sum_of_products(expr: Expr) -> Expr:
    if expr.op == "cumsum":
        axis, reverse = expr.attr
        lower = np.tri(expr.shape[axis])
        order = list(range(expr.ndim))
        order[axis], order[-1] = order[-1], axis
        return ir.transpose(
            ir.transpose(expr.args[0], order) @ ir.constant(lower if reverse else lower.T), order
        )
    left, right = expr.args
    if right.ndim == 1:
        return (left * right).sum(-1)
    return (
        (left[:, None] * right).sum(0)
        if left.ndim == 1
        else (left[..., None] * right[..., None, :, :]).sum(-2)
    )


def _as_matrix_product(expr: Expr, position: int) -> Expr:
    """Any linear operation, with the matrix that it makes of the unit vectors."""
    source = expr.args[position]
    units = np.eye(source.size).reshape(source.size, *source.shape)
    values = [units if at == position else arg.value[None] for at, arg in enumerate(expr.args)]
    with np.errstate(all="ignore"):
        matrix = ir.apply_operation(expr, values).reshape(source.size, expr.size)
    return (source.reshape(-1) @ ir.constant(matrix)).reshape(expr.shape)


def _added(first: Form, second: Form) -> Form:
    """Like terms become one, or a recurrence on two earlier values would double its terms at each step."""
    terms, places = list(first), {(term.leaf, term.multiplier): place for place, term in enumerate(first)}
    for term in second:
        key = term.leaf, term.multiplier
        like = terms[places[key]] if key in places else None
        if (
            like is not None
            and like.width == term.width
            and np.array_equal(like.columns, term.columns)
            and np.array_equal(like.ids, term.ids)
        ):
            terms[places[key]] = replace(like, values=like.values + term.values)
        else:
            terms.append(term)
    return terms


def _gathered_last(expr: Expr) -> Expr:
    """z[g] @ B as (z @ B)[g] and z[g] * s as (z * s)[g], where the other operand is the same for all rows."""
    if expr.op not in ("matmul", "multiply", "divide") or not all(arg.variables for arg in expr.args):
        return expr
    for place, rows in enumerate(expr.args[: 2 if expr.op == "multiply" else 1]):
        other = expr.args[1 - place]
        if rows.op != "take" or rows.attr or len(rows.args) != 2 or rows.args[0].ndim != 2:
            continue
        source, index = rows.args
        shared = other.ndim <= 2 if expr.op == "matmul" else other.ndim == 1
        if shared and ir.is_fixed(index) and index.size > source.shape[0]:
            return ir.gather(ir.rebuild(expr, [other, source] if place else [source, other]), [index], 0)
    return expr


def normalised(expr: Expr) -> Expr:
    """The same values, with no variable that only lends its shape, and with rows gathered last."""

    def rule(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "broadcast_like":
            return ir.broadcast_to(args[0], node.shape)
        return _gathered_last(ir.rebuild(node, args))

    return ir.transform([expr], rule)[0]


def _has_form(expr: Expr, positions: Sequence[int]) -> bool:
    """Whether a linear node can be written with fixed columns, and in a matrix that is not too large."""
    if expr.op == "cumsum":
        return bool(expr.shape[expr.attr[0]] <= LONGEST_CUMSUM)
    if expr.operation.broadcasts or expr.op in ("multiply", "divide", "matmul", "concatenate", "sum"):
        return True  # any other arguments may be unknown
    if not all(ir.is_fixed(arg) for position, arg in enumerate(expr.args) if position not in positions):
        return False
    if expr.operation.elementwise or expr.operation.rearranges:
        return True
    return len(positions) == 1 and max(expr.size, expr.args[positions[0]].size) <= _LARGEST_MATRIX


def _positions_with_form(expr: Expr, active: Callable[[Expr], bool]) -> Sequence[int] | None:
    positions = ir.linear_positions(expr, active)
    return positions if positions is not None and _has_form(expr, positions) else None


def linear_arguments(expr: Expr, active: Callable[[Expr], bool]) -> Sequence[Expr] | None:
    """The arguments from whose forms a node's is made, or None if it has no form in its active ones."""
    positions = _positions_with_form(expr, active)
    return None if positions is None else [expr.args[position] for position in positions]


class Linearisation:
    """Forms in the `active` variables, whose coefficients may be other unknowns.

    With none named, every variable is active and a coefficient is data or a scalar unknown: the form then
    holds all that the rows contribute, whatever the priors are.
    """

    def __init__(self, active: frozenset[str] | None = None) -> None:
        self._names = active
        self._forms: dict[Expr, Form] = {}

    def _active(self, expr: Expr) -> bool:
        return bool(expr.variables if self._names is None else expr.variables & self._names)

    def _positions(self, expr: Expr) -> Sequence[int] | None:
        if not self._active(expr):
            return None
        if not expr.size or (expr.op in ("sum", "matmul") and not expr.args[0].size):
            return ()
        if self._names is None and expr.op in ("multiply", "divide") and expr.shape:
            scalar = 1 if expr.op == "divide" or expr.args[0].shape else 0
            if all(arg.variables for arg in expr.args) and not expr.args[scalar].shape:
                return [1 - scalar]
        return _positions_with_form(expr, self._active)

    def form(self, expr: Expr) -> Form:
        return self._form(expr if expr in self._forms else normalised(expr))

    def _form(self, expr: Expr) -> Form:
        stack = [expr]
        while stack:
            current = stack[-1]
            positions = () if current in self._forms else self._positions(current)
            if pending := [current.args[at] for at in positions or () if current.args[at] not in self._forms]:
                stack += pending
                continue
            if current not in self._forms:
                self._forms[current] = (
                    _of_leaf(current) if positions is None else self._combined(current, positions)
                )
            stack.pop()
        return self._forms[expr]

    def _scaled(self, form: Form, factor: Expr, rank: int) -> Form:
        if factor is ONE:
            return _aligned(form, rank)
        if ir.is_fixed(factor):
            return _times_numbers(form, factor.value, rank)
        while factor.operation.broadcasts:
            factor = factor.args[0]
        return [_times_unknown(term, factor, rank) for term in _aligned(form, rank)]

    def _product(self, expr: Expr, vector: Expr) -> Form:
        matrix = expr.args[vector is expr.args[0]]
        form = self._forms[vector]
        small = all(term.leaf.size <= term.width * vector.size for term in form)
        plain = all(term.multiplier.size == 1 for term in form)
        if vector.ndim == 1 and ir.is_fixed(matrix) and plain and small:
            numbers = matrix.value.T if vector is expr.args[0] else matrix.value
            return [_matrix_times_vector(numbers, term) for term in form]
        return self._form(_as_sum_of_products(expr))

    def _combined(self, expr: Expr, positions: Sequence[int]) -> Form:
        forms, operation = [self._forms[expr.args[position]] for position in positions], expr.operation
        if not forms:  # a sum of nothing
            return _of_leaf(ir.zeros(expr.shape))
        if operation.elementwise:
            slopes = [ir.slope(expr, position) for position in positions]
            return reduce(_added, map(partial(self._scaled, rank=expr.ndim), forms, slopes))
        if operation.broadcasts:
            return _aligned(forms[0], expr.ndim)
        if operation.rearranges:
            return [_rearranged(expr, term) for term in forms[0]]
        match expr.op:
            case "sum":
                return [_summed(term, expr.args[0].shape, expr.attr) for term in forms[0]]
            case "concatenate":
                return _joined(expr, forms)
            case "matmul":
                return self._product(expr, expr.args[positions[0]])
            case "cumsum":
                return self._form(_as_sum_of_products(expr))
        return self._form(_as_matrix_product(expr, positions[0]))


def effects_form(expr: Expr, linearisation: Linearisation | None = None) -> Form:
    """A form whose coefficients are all data: each scalar unknown factor is made part of its leaf."""
    form = (linearisation or Linearisation()).form(expr)
    return [replace(term, leaf=term.multiplier * term.leaf, multiplier=ONE) for term in form]
