"""The `ode` operation. Its derivative is the solution of a larger system, so it has derivatives of any order.

Its arguments are a row of values for each system and the times, and the result is (time, system, state). A
third argument gives each time a system of its own, and the result is then (time, state).
"""

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import arrays, flat
from conjugo.ir.differential.compiled import Compiled, stage_work
from conjugo.ir.differential.system import System
from conjugo.ir.elementwise import masked_multiply
from conjugo.ir.evaluation import apply_operation
from conjugo.ir.expr import Array, Expr, constant, is_absent, is_fixed, node, walk
from conjugo.ir.indexing import check_index, scatter_add
from conjugo.ir.operation import Lowering, Operation
from conjugo.ir.rewriting import replace
from conjugo.ir.scan import scan
from conjugo.ir.text import Notation

_KERNELS = "conjugo.ir.kernels.ode.solver"
_USUAL_STEPS, _MOST_SECOND_DERIVATIVES = 120, 2000


def _check_times(times: Expr) -> None:
    if times.ndim != 1:
        raise ConjugoError(
            f"The times of cj.ode must be a vector, but {times!r} has shape {times.shape}. To give each "
            "system its own times, list them all, and pass group= with the system of each."
        )
    if is_fixed(times) and not is_absent(times):
        elapsed = times.value
        if len(wrong := np.flatnonzero(~(np.isfinite(elapsed) & (elapsed >= 0)))):
            fault = f"{-elapsed[wrong[0]]:g} before it" if elapsed[wrong[0]] < 0 else "not a finite number"
            raise ConjugoError(
                f"cj.ode solves forwards from start=, which is 0 by default, but the time at row {wrong[0]} "
                f"is {fault}. Correct that time, or start earlier."
            )


def solution(system: System, values: Expr, times: Expr, group: Expr | None = None) -> Expr:
    if values.shape[1:] != (system.width,):
        raise ConjugoError("An array that the derivative of cj.ode uses cannot change its length.")
    _check_times(times)
    if group is None:
        return node("ode", [values, times], system, (len(times), len(values), system.size))
    if group.shape != times.shape:
        raise ConjugoError(
            f"cj.ode needs a group for each time, but {group!r} has shape {group.shape} and the times have "
            f"shape {times.shape}."
        )
    check_index("the systems of cj.ode", len(values), group, wraps=False)
    return node("ode", [values, times, group], system, (len(times), system.size))


def _numbers(expr: Expr) -> list[int]:
    return [*Compiled.of(expr.attr).addresses, len(expr.args[0]), len(expr), len(expr.args) > 2]


def _room(expr: Expr) -> int:
    return len(expr) + Compiled.of(expr.attr).room


def _value(expr: Expr, *values: Array) -> Array:
    from conjugo.native import load_library

    library, numbers = load_library(_KERNELS), _numbers(expr)
    result, out = np.empty((max(map(len, values)), *expr.shape)), np.ones(expr.size + _room(expr))
    for draw in range(len(result) if expr.size else 0):
        own = [np.ascontiguousarray(one[draw % len(one)], np.float64) for one in values]
        library.call("solve", out, *own[:2], own[-1], *numbers)
        result[draw] = out[: expr.size].reshape(expr.shape)
    return result


def _lower(lowering: Lowering, expr: Expr) -> Expr:
    """A program that also needs the sensitivities solves once, for those, and reads the state among them."""
    fuller = (one for one in lowering.alike(expr) if expr.attr in one.attr.lineage)
    solved = max(fuller, key=lambda one: one.size)
    buffers = [lowering.buffer(arg) for arg in (*expr.args[:2], expr.args[-1])]
    states = flat.kernel(_KERNELS, "solve", buffers, _numbers(solved), solved.size, _room(solved))
    return flat.take(states, flat.constant(flat.positions_of(solved.shape)[..., : expr.attr.size]))


def _unknown_columns(values: Expr) -> tuple[int, ...]:
    """Those that hold something other than data, as far as joins and rearrangements show."""

    def is_opaque(expr: Expr) -> bool:
        by_known = expr.op != "take" or not any(one.variables or is_absent(one) for one in expr.args[1:])
        return is_fixed(expr) or not (expr.op == "concatenate" or (expr.operation.rearranges and by_known))

    flags: dict[Expr, Array] = {}
    for expr in walk([values], stop=is_opaque):
        if is_opaque(expr):
            flags[expr] = np.broadcast_to(float(bool(expr.variables)), (1, *expr.shape))
        else:
            indices = [one.value[None] for one in expr.args[1:] if expr.op == "take"]
            parts = [flags[arg] for arg in expr.args]
            flags[expr] = apply_operation(expr, [parts[0], *(indices or parts[1:])])
    return tuple(np.flatnonzero(flags[values].any((0, 1))).tolist())


def _rates(result: Expr) -> Expr:
    """The derivative in time of each element."""
    system, (values, times, *group) = result.attr, result.args
    rows, first = result.shape[:-1], system.written.size
    own = values[group[0]] if group else arrays.broadcast_to(values, (*rows, system.width))
    now = arrays.broadcast_to(times[:, None] if group else times[:, None, None], (*rows, 1))
    passed = own[..., first : first + system.switches] < now
    points = arrays.concatenate([result, passed, own[..., first + system.switches :], now], -1)

    def rate(_carry: None, point: Expr) -> tuple[None, Expr]:
        return None, replace([system.rate], {system.point: point})[0]

    return arrays.reshape(scan(rate, None, points.reshape(-1, system.point.size))[1], result.shape)


def _derivative(result: Expr, position: int, adjoint: Expr) -> Expr | None:
    system, (values, _, *group) = result.attr, result.args
    if position == 1:
        return masked_multiply(adjoint, _rates(result)).sum(tuple(range(1, result.ndim)))
    if position or not (columns := _unknown_columns(values)):
        return None
    slopes = solution(system.with_sensitivities(columns), *result.args)[..., system.size :]
    slopes = slopes.reshape(*result.shape[:-1], len(columns), system.size)
    rows = masked_multiply(adjoint[..., None, :], slopes).sum(-1)
    totals = scatter_add(rows, group, (len(values), len(columns))) if group else rows.sum(0)
    return scatter_add(totals, [constant(columns)], values.shape, 1)


def _is_twice_differentiable(expr: Expr) -> bool:
    """Not through a switch at an unknown time, nor where differences would be much cheaper."""
    system, columns = expr.attr, _unknown_columns(expr.args[0])
    moves_switch = any(0 <= column - system.written.size < system.switches for column in columns)
    return not moves_switch and system.size * (1 + len(columns)) ** 2 <= _MOST_SECOND_DERIVATIVES


def _cost(expr: Expr) -> int:
    steps = _USUAL_STEPS * len(expr.args[0]) + expr.size // expr.attr.size
    return 2 + 6 * steps * stage_work(expr.attr) // max(expr.size, 1)


ODE = Operation(
    "ode",
    build=solution,
    value=_value,
    lower=_lower,
    derivative=_derivative,
    twice_differentiable=_is_twice_differentiable,
    cost=_cost,
    notation=Notation(lambda expr, show: f"ode(..., {show(expr.args[1], 0)})"),
    masks=True,
)
