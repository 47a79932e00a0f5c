"""Stan's functions that take a function: differential equations, and sums that Stan would share out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs import moves
from conjugo.programs.interpreter import Interpreter
from conjugo.programs.tree import Call, Name
from conjugo.programs.types import INT, REAL, VECTOR, Type
from conjugo.programs.values import Lanes, Value, an, apply, apply_to_each, number
from conjugo.stan import probability

_REALS = Type("real", 1)


def _function(run: Interpreter, node: Call, fewest: int) -> str:
    if len(node.arguments) < fewest:
        raise ConjugoError(f"It is given {len(node.arguments)} arguments, but takes at least {fewest}.")
    first = node.arguments[0]
    name = probability.user_density(run, first.name) if isinstance(first, Name) else None
    if name is None or name.endswith(("_lp", "_rng")):
        raise ConjugoError("Its first argument must be the name of one of the program's functions.")
    return name


def _result(value: Value | None, kind: Type) -> Value:
    if value is None or not kind.accepts(value.type):
        raise ConjugoError(f"The function must return {an(kind)}.")
    return value


def _reduce_sum(run: Interpreter, node: Call) -> Value:
    """As one part, since any division gives the same sum."""
    name, (_, items, _, *shared) = _function(run, node, 3), node.arguments
    kind, sizes = run.extent(items)
    if not kind.arrays:
        raise ConjugoError(f"It sums over an array, but is given {an(kind)}.")
    return _result(run.call(name, [items, number(1, INT), sizes[0], *shared]), REAL)


def _map_rect(run: Interpreter, node: Call) -> Value:
    """The shards are lanes, whose results stand end to end."""
    name = _function(run, node, 5)
    if run.lanes.loops or len(node.arguments) > 5:
        raise ConjugoError("It takes five arguments, and is not supported inside a loop.")
    shared, *sharded = map(run.evaluate, node.arguments[1:])
    counts = {value.shape[0] if value.type.arrays else -1 for value in sharded}
    if len(counts) > 1 or min(counts) < 0:
        raise ConjugoError("Its last three arguments must be arrays of one size.")
    count = counts.pop()
    if not count:
        return Value(np.zeros(0), VECTOR)
    with run.on(Lanes(run.lanes, np.zeros(count, np.intp), loop=True)):
        parts = [Value(value.data, value.type.indexed([False]), True) for value in sharded]
        result = _result(run.call(name, [shared, *parts]), VECTOR)
    if result.lengths is not None:
        return Value(result.data, VECTOR)
    shape = (count, *result.shape)
    return apply(
        lambda x: ir.broadcast_to(x, shape).reshape(shape[0] * shape[1]), VECTOR, Value(result.data, VECTOR)
    )


def _derivative(run: Interpreter, name: str, kind: Type, others: list[Value]) -> Callable[[Expr, Expr], Expr]:
    def derivative(time: Expr, state: Expr) -> Expr:
        mark = len(run.terms)
        with run.on(Lanes()):
            slope = _result(run.call(name, [Value(time, REAL), Value(state, kind), *others]), kind)
        if slope.shape != state.shape:
            raise ConjugoError(
                f"The state has size {state.size}, but {name} returns {slope.shape[0]} slopes."
            )
        rejections = ir.add_all(moves.as_expr(term.data).sum() for term in run.terms[mark:])
        del run.terms[mark:]
        return (
            moves.as_expr(slope.data) + 0 * rejections if rejections.variables else moves.as_expr(slope.data)
        )

    return derivative


def _ode(kind: Type, tolerances: slice, run: Interpreter, node: Call) -> Value:
    """The solver and its tolerances are conjugo's, but a relative tolerance that is tighter is kept."""
    name = _function(run, node, 7 if kind == _REALS else 4 + len(range(3)[: tolerances.stop or 0]))
    initial, start, times, *others = map(run.evaluate, node.arguments[1:])
    if not (kind.accepts(initial.type) and REAL.accepts(start.type) and _REALS.accepts(times.type)):
        raise ConjugoError(f"It takes {an(kind)} for the state, a real for the start and an array of times.")
    asked = others[tolerances][0].known() if others[tolerances] else None
    del others[tolerances]
    options: dict[str, Any] = (
        {"rtol": float(np.min(asked))} if asked is not None and 0 < np.min(asked) < 1e-7 else {}
    )
    values = [initial, start, times, *others]

    def solve(first: Expr, begin: Expr, at: Expr, *rest: Expr) -> Expr:
        given = [
            Value(one if one.variables else one.value, value.type)
            for one, value in zip(rest, others, strict=True)
        ]
        return ir.ode(_derivative(run, name, kind, given), first, at, start=begin, **options)

    return apply_to_each(solve, Type(kind.element, kind.arrays + 1), *values)


FORMS: dict[str, Callable[[Interpreter, Call], Value]] = {
    "reduce_sum": _reduce_sum,
    "reduce_sum_static": _reduce_sum,
    "map_rect": _map_rect,
    "integrate_ode": partial(_ode, _REALS, slice(3, None)),
}
for _method in ("rk45", "bdf", "adams", "ckrk"):
    FORMS[f"integrate_ode_{_method}"] = partial(_ode, _REALS, slice(3, None))
    FORMS[f"ode_{_method}"] = partial(_ode, VECTOR, slice(0))
    FORMS[f"ode_{_method}_tol"] = partial(_ode, VECTOR, slice(3))
