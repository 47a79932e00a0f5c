"""The NumPy evaluator: the plain twin of the compiler, and how expressions are applied to draws.

Every value here has a leading batch axis, of length 1 where it does not vary between draws.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import markov
from conjugo.ir.elementwise import NUMPY_FUNCTIONS
from conjugo.ir.expr import Array, Expr, Shape, Stored, constant, is_fixed, walk
from conjugo.ir.recurrence import check_not_leaked

_CHUNK_ELEMENTS = 1 << 17  # per intermediate array, so that a chunk of draws stays in the cache
_SCAN_CHUNK_ELEMENTS = 1 << 23  # a scan pays for Python at every step of every chunk


def _with_rank(value: Array, rank: int) -> Array:
    return value.reshape(value.shape[:1] + (1,) * (rank + 1 - value.ndim) + value.shape[1:])


def _common_batch(values: Sequence[Array]) -> list[Array]:
    batch = max(len(value) for value in values)
    return [np.broadcast_to(value, (batch, *value.shape[1:])) for value in values]


def _positions(shape: Shape, axis: int, indices: Sequence[Array]) -> Any:
    """The flat position in `shape` of each picked element, as (batch, elements)."""
    rank = max(index.ndim for index in indices) - 1
    key = (slice(None),) * axis + tuple(_with_rank(index, rank).astype(np.intp) for index in indices)
    picked = np.moveaxis(np.arange(math.prod(shape)).reshape(shape)[key], axis, 0)
    return picked.reshape(len(picked), -1)


def _take(expr: Expr, value: Array, *indices: Array) -> Array:
    if all(len(index) == 1 for index in indices):
        return value[(slice(None),) * (expr.attr + 1) + tuple(index[0].astype(np.intp) for index in indices)]
    positions = _positions(expr.args[0].shape, expr.attr, indices)
    return np.take_along_axis(value.reshape(len(value), -1), positions, 1).reshape(-1, *expr.shape)


def _scatter_add(expr: Expr, values: Array, *indices: Array) -> Array:
    values, positions = _common_batch([values, _positions(expr.shape, expr.attr[0], indices)])
    batch = len(values)
    positions = positions + expr.size * np.arange(batch)[:, None]
    totals = np.bincount(positions.ravel(), values.ravel(), minlength=batch * expr.size)
    return totals.astype(np.float64, copy=False).reshape(batch, *expr.shape)


def _cumsum(expr: Expr, value: Array) -> Array:
    axis, reverse = expr.attr[0] + 1, expr.attr[1]
    return np.flip(np.flip(value, axis).cumsum(axis), axis) if reverse else value.cumsum(axis)


def _matmul(expr: Expr, left: Array, right: Array) -> Array:
    if right.ndim == 2:
        return right @ left[0].T if len(left) == 1 else (left @ right[:, :, None])[..., 0]
    if left.ndim == 2:
        return left @ right[0] if len(right) == 1 else (left[:, None, :] @ right)[:, 0]
    return _with_rank(left, expr.ndim) @ _with_rank(right, expr.ndim)


def _cholesky(matrices: Array) -> Array:
    try:
        factors = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.stack([_cholesky(matrix) for matrix in matrices])
    return np.where(np.isfinite(factors).all((-2, -1), keepdims=True), factors, np.nan)


def _solve_triangular(expr: Expr, lower: Array, right: Array) -> Array:
    lower, right = _with_rank(lower, expr.ndim), _with_rank(right, expr.ndim)
    solution = np.empty((max(len(lower), len(right)), *expr.shape))
    size = lower.shape[-1]
    if size > 64 and (np.diagonal(lower, axis1=-2, axis2=-1) != 0).all():
        from scipy.linalg import solve_triangular

        lower, right = (np.broadcast_to(x, solution.shape[:-2] + x.shape[-2:]) for x in (lower, right))
        for at in np.ndindex(solution.shape[:-2]):
            solution[at] = solve_triangular(
                lower[at], right[at], int(expr.attr), lower=True, check_finite=False
            )
        return solution
    matrix = lower.swapaxes(-1, -2) if expr.attr else lower
    for row in reversed(range(size)) if expr.attr else range(size):
        solved = slice(row + 1, None) if expr.attr else slice(row)
        known = (matrix[..., row, None, solved] @ solution[..., solved, :])[..., 0, :]
        solution[..., row, :] = (right[..., row, :] - known) / matrix[..., row, row, None]
    return solution


def _stretch(expr: Expr, value: Array, *_others: Array) -> Array:
    return np.broadcast_to(_with_rank(value, expr.ndim), (len(value), *expr.shape))


def _reshape(expr: Expr, value: Array) -> Array:
    return value.reshape(len(value), *expr.shape)


def _markov(expr: Expr, *logs: Array) -> Array:
    rank = len(markov.Layout.of(*expr.args).batch)
    aligned = (_with_rank(values, rank + axes) for values, axes in zip(logs, (1, 2, 2), strict=True))
    return markov.forward_backward(*aligned)[markov.OPERATIONS.index(expr.op)]


_STRUCTURAL: dict[str, Callable[..., Array]] = {
    "reshape": _reshape,
    "expand_dims": _reshape,
    "broadcast_to": _stretch,
    "broadcast_like": _stretch,
    "transpose": lambda expr, value: value.transpose(0, *(axis + 1 for axis in expr.attr)),
    "slice": lambda expr, value: value[(slice(None),) * (expr.attr[0] + 1) + (slice(*expr.attr[1]),)],
    "concatenate": lambda expr, *values: np.concatenate(_common_batch(values), expr.attr + 1),
    "sum": lambda expr, value: value.sum(tuple(axis + 1 for axis in expr.attr)),
    "max": lambda expr, value: value.max(expr.attr[0] + 1, initial=-np.inf),
    "cumsum": _cumsum,
    "take": _take,
    "scatter_add": _scatter_add,
    "matmul": _matmul,
    "cholesky": lambda _expr, value: _cholesky(value),
    "solve_triangular": _solve_triangular,
    **dict.fromkeys(markov.OPERATIONS, _markov),
}


def apply_operation(expr: Expr, values: Sequence[Array]) -> Array:
    """The batched value of one node, given those of its arguments."""
    if expr.op in _STRUCTURAL:
        return _STRUCTURAL[expr.op](expr, *values)
    return np.asarray(NUMPY_FUNCTIONS[expr.op](*(_with_rank(value, expr.ndim) for value in values)))


def _scan(loop: Expr, wanted: Sequence[Expr], values: Sequence[Array]) -> dict[Expr, Array]:
    """The `wanted` outputs of a scan."""
    step, batch = loop.attr, max(map(len, values), default=1)
    carried, sequences, captured = step.split(values)
    stacked = {
        part: np.empty((step.length, batch, *part.shape[1:])) for part in wanted if part.attr >= len(carried)
    }
    outputs = [step.results[part.attr] for part in stacked]
    order = [expr for expr in walk([*step.following, *outputs]) if expr.op != "variable"]
    known = dict(zip(step.captured, captured, strict=True))
    for row in range(step.length)[:: -1 if step.reverse else 1]:
        known.update(zip(step.carries, carried, strict=True))
        known.update((item, rows[:, row]) for item, rows in zip(step.items, sequences, strict=True))
        for expr in order:
            _compute(expr, order, known)
        for rows, output in zip(stacked.values(), outputs, strict=True):
            rows[row] = known[output]
        carried = [known[expr] for expr in step.following]
    return {part: stacked[part].swapaxes(0, 1) if part in stacked else carried[part.attr] for part in wanted}


def _compute(expr: Expr, order: Sequence[Expr], known: dict[Expr, Array]) -> None:
    if isinstance(expr.attr, Stored):
        known[expr] = expr.attr.values[None]
    elif expr.op == "variable":
        check_not_leaked(expr)
        raise ConjugoError(f"{expr!r} has no value here: it is an unknown of a model.")
    elif expr.op == "scan":
        wanted = [part for part in order if part.op == "scan_output" and part.args[0] is expr]
        known.update(_scan(expr, wanted, [known[arg] for arg in expr.args]) if wanted else {})
        known[expr] = np.zeros(1)
    elif expr.op != "scan_output":
        known[expr] = apply_operation(expr, [known[arg] for arg in expr.args])


def _run(order: list[Expr], outputs: Sequence[Expr], known: dict[Expr, Array]) -> list[Array]:
    pending = [expr for expr in order if expr not in known]
    uses = Counter(arg for expr in pending for arg in expr.args)
    uses.update(outputs)
    with np.errstate(all="ignore"):
        for expr in pending:
            _compute(expr, pending, known)
            for arg in expr.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del known[arg]
    return [known[output] for output in outputs]


def evaluate(outputs: Sequence[Expr], values: Mapping[str, Any] | None = None) -> list[Array]:
    """The outputs at one value of each variable."""
    order, values = walk(outputs), values or {}
    known = {
        expr: np.broadcast_to(np.asarray(values[expr.attr.name], dtype=np.float64), expr.shape)[None]
        for expr in order
        if expr.op == "variable" and expr.attr.name in values
    }
    return [result[0, ...] for result in _run(order, outputs, known)]


def evaluate_draws(outputs: Sequence[Expr], draws: Mapping[str, Any], count: int) -> list[Array]:
    """The outputs at each of `count` draws, which run along the first axis of inputs and results."""
    order = walk(outputs, stop=is_fixed)
    fixed = [expr for expr in order if is_fixed(expr)]
    shared = dict(zip(fixed, _run(walk(fixed), fixed, {}), strict=True))
    inputs = [expr for expr in order if expr.op == "variable" and expr.attr.name in draws]
    elements = _SCAN_CHUNK_ELEMENTS if any(expr.op == "scan" for expr in order) else _CHUNK_ELEMENTS
    chunk = max(1, elements // max([1, *(expr.size for expr in order if expr.variables)]))
    results = [np.empty((count, *output.shape)) for output in outputs]
    for start in range(0, count, chunk):
        rows = slice(start, start + chunk)
        known = {expr: np.asarray(draws[expr.attr.name][rows], dtype=np.float64) for expr in inputs}
        for result, part in zip(results, _run(order, outputs, shared | known), strict=True):
            result[rows] = part
    return results


def fold(expr: Expr) -> Expr:
    """A constant in place of an expression with no variables; any other expression as it is."""
    return constant(expr.value) if is_fixed(expr) and expr.op != "constant" else expr
