"""Stan's functions that take a function: equations, integrals, and sums that Stan would share out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs import moves
from conjugo.programs.interpreter import Interpreter
from conjugo.programs.recurrences import settle
from conjugo.programs.tree import Call, Name
from conjugo.programs.types import INT, REAL, VECTOR, Type
from conjugo.programs.values import Lanes, Uneven, Value, an, apply, apply_to_each, number
from conjugo.stan import numerical, probability

_REALS = Type("real", 1)
_MAY_FAIL = "Where {} on line {} does not converge, the density counts as 0 and generated values are NaN."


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


def _on_expressions(run: Interpreter, name: str, kind: Type, values: list[Value], lanes: Lanes) -> Value:
    """One of the program's functions, which gives NaN where it rejects."""
    mark = len(run.terms)
    with run.on(lanes):
        result = _result(run.call(name, values), kind)
    rejections = ir.add_all(moves.as_expr(settle(term.data)).sum() for term in run.terms[mark:])
    del run.terms[mark:]
    found = moves.as_expr(settle(result.data))
    return Value(found + 0 * rejections if rejections.variables else found, kind, result.laned)


def _like(expressions: Sequence[Expr], values: Sequence[Value]) -> list[Value]:
    pairs = zip(expressions, values, strict=True)
    return [Value(one if one.variables else one.value, value.type) for one, value in pairs]


def _derivative(run: Interpreter, name: str, kind: Type, others: list[Value]) -> Callable[[Expr, Expr], Expr]:
    def derivative(time: Expr, state: Expr) -> Expr:
        slope = _on_expressions(run, name, kind, [Value(time, REAL), Value(state, kind), *others], Lanes())
        if slope.shape != state.shape:
            raise ConjugoError(
                f"The state has size {state.size}, but {name} returns {slope.shape[0]} slopes."
            )
        return moves.as_expr(slope.data)

    return derivative


def _ode(kind: Type, tolerances: slice, run: Interpreter, node: Call) -> Value:
    """The solver and its tolerances are conjugo's, but a relative tolerance that is tighter is kept."""
    name = _function(run, node, 7 if kind == _REALS else 4 + tolerances.stop)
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
        return ir.ode(_derivative(run, name, kind, _like(rest, others)), first, at, start=begin, **options)

    return apply_to_each(solve, Type(kind.element, kind.arrays + 1), *values)


def _root(tolerances: slice, run: Interpreter, node: Call) -> Value:
    name = _function(run, node, 2 + (tolerances.stop or 0))
    guess, *others = map(run.evaluate, node.arguments[1:])
    del others[tolerances]
    if guess.type != VECTOR or not 0 < guess.shape[0] <= numerical.MOST_EQUATIONS:
        raise ConjugoError(f"The first guess must be a vector of 1 to {numerical.MOST_EQUATIONS} numbers.")
    run.notes[_MAY_FAIL.format(node.name, node.place.line)] = None

    def residuals(given: list[Value], point: Expr) -> Expr:
        found = _on_expressions(run, name, VECTOR, [Value(point, VECTOR), *given], Lanes())
        if found.shape != point.shape:
            raise ConjugoError(
                f"There are {point.size} unknowns, but {name} returns {found.shape[0]} values."
            )
        return moves.as_expr(found.data)

    def solve(start: Expr, *rest: Expr) -> Expr:
        return numerical.root(partial(residuals, _like(rest, others)), start)

    return apply_to_each(solve, VECTOR, guess, *others)


def _is_infinite(limit: Value, sign: int) -> bool:
    numbers = limit.known()
    found = np.asarray(numbers is not None and numbers == sign * np.inf)
    if found.any() and not found.all():
        raise Uneven(found.astype(np.intp))
    return bool(found.all())


def _integral(run: Interpreter, node: Call) -> Value:
    name = _function(run, node, 6)
    low, high, *others = map(run.evaluate, node.arguments[1:6])
    if not (REAL.accepts(low.type) and REAL.accepts(high.type)):
        raise ConjugoError("The limits must be real numbers.")
    infinite = _is_infinite(low, -1), _is_infinite(high, 1)
    run.notes[_MAY_FAIL.format(node.name, node.place.line)] = None

    def integrand(given: list[Value], *points: Expr) -> Expr:
        lanes = Lanes(Lanes(), np.zeros(points[0].size, np.intp), loop=True)
        laned = [Value(one if one.variables else one.value, REAL, True) for one in points]
        return moves.as_expr(_on_expressions(run, name, REAL, [*laned, *given], lanes).data)

    def integrate(start: Expr, end: Expr, *rest: Expr) -> Expr:
        limits = (None if flag else limit for flag, limit in zip(infinite, (start, end), strict=True))
        return numerical.integral(partial(integrand, _like(rest, others)), *limits)

    return apply_to_each(integrate, REAL, low, high, *others)


FORMS: dict[str, Callable[[Interpreter, Call], Value]] = {
    "reduce_sum": _reduce_sum,
    "reduce_sum_static": _reduce_sum,
    "map_rect": _map_rect,
    "integrate_1d": _integral,
    **dict.fromkeys(("algebra_solver", "algebra_solver_newton"), partial(_root, slice(3, None))),
    **dict.fromkeys(("solve_newton", "solve_powell"), partial(_root, slice(0))),
    **dict.fromkeys(("solve_newton_tol", "solve_powell_tol"), partial(_root, slice(3))),
    "ode_adjoint_tol_ctl": partial(_ode, VECTOR, slice(11)),
    "integrate_ode": partial(_ode, _REALS, slice(3, None)),
}
for _method in ("rk45", "bdf", "adams", "ckrk"):
    FORMS[f"integrate_ode_{_method}"] = partial(_ode, _REALS, slice(3, None))
    FORMS[f"ode_{_method}"] = partial(_ode, VECTOR, slice(0))
    FORMS[f"ode_{_method}_tol"] = partial(_ode, VECTOR, slice(3))
