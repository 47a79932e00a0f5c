"""The NumPy evaluator: the plain twin of the compiler, and how expressions are applied to draws.

Every value here has a leading batch axis, of length 1 where it does not vary between draws.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir.expr import Array, Expr, Stored, constant, is_fixed, walk
from conjugo.ir.recurrence import check_not_leaked

_CHUNK_ELEMENTS = 1 << 17  # per intermediate array, so that a chunk of draws stays in the cache
_SCAN_CHUNK_ELEMENTS = 1 << 23  # a scan pays for Python at every step of every chunk


def with_rank(value: Array, rank: int) -> Array:
    return value.reshape(value.shape[:1] + (1,) * (rank + 1 - value.ndim) + value.shape[1:])


def common_batch(values: Sequence[Array]) -> list[Array]:
    batch = max(len(value) for value in values)
    return [np.broadcast_to(value, (batch, *value.shape[1:])) for value in values]


def apply_operation(expr: Expr, values: Sequence[Array]) -> Array:
    """The batched value of one node, given those of its arguments."""
    return expr.operation.value(expr, *values)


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


def operations(outputs: Iterable[Expr], *, once: bool = False, counted: set[Expr] | None = None) -> int:
    """About how much arithmetic an evaluation takes. With `once`, that on data alone counts too.

    The nodes in `counted` are left out, and the others are added to it.
    """
    seen = set() if counted is None else counted

    def is_free(expr: Expr) -> bool:
        return expr in seen or not (expr.args and (once or expr.variables))

    computed = [expr for expr in walk(outputs, stop=is_free) if not is_free(expr)]
    seen.update(computed)
    return sum(expr.size * expr.operation.cost(expr) for expr in computed)
