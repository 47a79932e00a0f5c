"""Differential equations, from a Python function that is traced once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import arrays
from conjugo.ir.bounds import bounds
from conjugo.ir.differential.separation import Part, Separation, aligned
from conjugo.ir.differential.solution import solution
from conjugo.ir.differential.system import Control, System, push_forward
from conjugo.ir.elementwise import where
from conjugo.ir.expr import Expr, as_expr, constant, variable, walk
from conjugo.ir.linearity import is_affine
from conjugo.ir.recurrence import loop_variable
from conjugo.ir.rewriting import replace, variables_in
from conjugo.ir.scan import leaves_of, outline, refilled

_CHEAP = ("negative", "add", "subtract", "multiply", "divide", "square", "expand_dims", "transpose")


def _rates_like(returned: Any, initial: Any) -> list[Expr]:
    if isinstance(returned, tuple | list):
        returned = tuple(returned) if isinstance(initial, tuple) else list(returned)
    if outline(returned) != outline(initial):
        raise ConjugoError(
            f"The derivative of cj.ode must return a rate for each part of the state, which is "
            f"{outline(initial)}, but returned {outline(returned)}."
        )
    return leaves_of(returned)


class _Equations:
    """The traced function, in variables for the `time` since the start and for the parts of the state."""

    def __init__(self, derivative: Callable[[Expr, Any], Any], initial: Any, start: Expr) -> None:
        self.firsts = leaves_of(initial)
        if not self.firsts or not all(first.size for first in self.firsts):
            raise ConjugoError(
                "The initial state of cj.ode is empty. Give a number or an array for each part."
            )
        self.time = loop_variable("t", ())
        self.states = [loop_variable("state", first.shape) for first in self.firsts]
        self.switches: dict[Expr, Expr] = {}  # whether a time has passed, and that time
        self.rates = _rates_like(derivative(self.time + start, refilled(initial, iter(self.states))), initial)
        self._stretch_numbers()
        self._check_indices()
        self._find_switches()
        self._leaves = self._find_leaves()

    def _stretch_numbers(self) -> None:
        """A part that starts as one number takes the shape of its rate, such as one for each subject."""
        for _ in self.states:
            pairs = zip(self.states, self.rates, strict=True)
            grown = {
                one: loop_variable("state", rate.shape) for one, rate in pairs if rate.ndim > one.ndim == 0
            }
            if grown:
                self.states, self.rates = replace(self.states, grown), replace(self.rates, grown)
        for first, state, rate in zip(self.firsts, self.states, self.rates, strict=True):
            if rate.shape != state.shape and (rate.shape or state.size > 1) and rate.literal is None:
                raise ConjugoError(
                    f"The state of cj.ode starts as {first!r} with shape {first.shape}, but its derivative "
                    f"{rate!r} has shape {rate.shape}. Start it at its full shape, or as a tuple of parts."
                )

    def _check_indices(self) -> None:
        closed = {one: variable(repr(one), one.shape) for one in self.states}
        try:
            replace(self.rates, closed | {self.time: variable("t", low=0)})
        except ConjugoError as error:
            raise ConjugoError(f"{error} In the derivative of cj.ode, use cj.floor and cj.clip.") from None

    def _find_switches(self) -> None:
        """A comparison of the time with a value changes once. The solver stops there, and flips a switch."""
        time, states, found = self.time.variables, variables_in(self.states), {}
        for test in walk(self.rates, stop=lambda expr: not time <= expr.variables):
            if test.op not in ("less", "less_equal") or test.variables & (time | states) != time:
                continue
            gap = test.args[1] - test.args[0]
            if not is_affine(gap, lambda expr: time <= expr.variables):
                continue
            first, slope = replace([gap, push_forward(gap, self.time, constant(1))], {self.time: constant(0)})
            low, high, _ = bounds(slope)
            if low >= 0 or high <= 0:
                passed, sign = loop_variable("passed", test.shape), 1 if high > 0 else -1
                moment = -sign * first / (abs(slope) if low < high else abs(low))
                self.switches[passed] = where(moment == moment, moment, sign * math.inf)  # false with NaN
                found[test] = passed if sign > 0 else 1 - passed
        self.rates = replace(self.rates, found)

    def _find_leaves(self) -> set[Expr]:
        """The variables, and the parameters: the largest parts that do not change in time.

        Arithmetic stays in the equations where that adds no unknown. Were k and -k two parameters, each
        would break a conservation law, and their sensitivities would be huge and cancel.
        """
        names = variables_in([self.time, *self.states, *self.switches])

        def is_leaf(expr: Expr) -> bool:
            return expr.op == "variable" or names.isdisjoint(expr.variables)

        def can_open(expr: Expr) -> bool:
            added = {arg for arg in expr.args if arg.variables} - leaves.keys()
            return bool(expr.variables) and expr.op in _CHEAP and len(added) <= 1

        leaves = dict.fromkeys(filter(is_leaf, walk(self.rates, stop=is_leaf)))
        while (found := next(filter(can_open, leaves), None)) is not None:
            del leaves[found]
            leaves |= dict.fromkeys(found.args)
        return set(leaves)

    def separated(self, end: int | None) -> tuple[list[Part], Separation] | None:
        """The parts of the state and rate, if systems lie along the first (0) or last (-1) axis, or none."""
        states = [Part(one, end % one.ndim if end is not None and one.shape else None) for one in self.states]
        counts = {one.shape[axis] for one, axis in states if axis is not None}
        if end is not None and len(counts) != 1:
            return None
        rates = [Part(rate, aligned(rate, *state)) for rate, state in zip(self.rates, states, strict=True)]
        found = Separation(rates, self._leaves.__contains__)
        own = dict(states)
        apart = found.possible and all(own.get(expr, axis) == axis for expr, axis in found.leaves)
        return (states, found) if apart else None

    def closed(self, states: list[Part], found: Separation) -> tuple[Expr, Expr, int, Expr]:
        """One system's point, its rate and its number of switches; and the values of every system."""
        moving = {self.time, *self.states, *self.switches}
        switches = [part for part in found.leaves if part.expr in self.switches]
        others = [part for part in found.leaves if part.expr not in moving]
        constants = {part: part.expr for part in others if part.expr.op == "constant" and part.axis is None}
        parameters = [part for part in others if part not in constants]
        parts = [*states, *switches, *parameters, Part(self.time, None)]
        stops = np.cumsum([math.prod(part.shape) for part in parts]).tolist()
        point = loop_variable("point", (stops[-1],))
        places = zip(parts, [0, *stops], stops, strict=False)
        leaves = {part: point[start:stop].reshape(part.shape) for part, start, stop in places}
        rates = zip(found.for_one_system(leaves | constants), states, strict=True)
        rate = arrays.concatenate([arrays.broadcast_to(one, state.shape).reshape(-1) for one, state in rates])
        firsts = [
            Part(first, state.axis) if first.shape else Part(arrays.broadcast_to(first, state.shape), None)
            for first, state in zip(self.firsts, states, strict=True)
        ]
        moments = [Part(self.switches[expr], axis) for expr, axis in switches]
        count = max(1 if axis is None else expr.shape[axis] for expr, axis in states)
        values = _side_by_side([*firsts, *moments, *parameters], count)
        return point, rate, sum(math.prod(part.shape) for part in switches), values


def _side_by_side(parts: Sequence[Part], count: int) -> Expr:
    """A row for each system, written so that the number of rows follows the data when those are replaced."""
    blocks = []
    for part in parts:
        expr, axis = part
        if axis is not None:
            expr = arrays.transpose(expr, [axis, *(other for other in range(expr.ndim) if other != axis)])
        is_column = axis is not None and expr.ndim == 1
        blocks.append(expr[:, None] if is_column else expr.reshape(-1, math.prod(part.shape)))
    own = (block for block, part in zip(blocks, parts, strict=True) if part.axis is not None)
    column = next((block[:, :1] for block in own), arrays.zeros((count, 1)))
    return arrays.concatenate([arrays.broadcast_like(block, column) for block in blocks], 1)


def _trajectories(solved: Expr, states: Sequence[Part]) -> list[Expr]:
    """Each part of the state, from the operation's result."""
    found, start = [], 0
    for state in states:
        shape = [length for axis, length in enumerate(state.shape) if axis != state.axis]
        positions = start + np.arange(math.prod(shape)).reshape(shape)
        start += positions.size
        own = solved[..., positions]
        if solved.ndim > 2 and state.axis is None:
            own = own[:, 0]
        elif solved.ndim > 2 and state.axis:
            own = arrays.transpose(own, [0, *range(2, own.ndim), 1])
        found.append(own)
    return found


def _by_group(equations: _Equations) -> tuple[list[Part], Separation]:
    if found := equations.separated(0):
        return found
    shapes = ", ".join(str(one.shape) for one in equations.states)
    raise ConjugoError(
        f"With group=, the state of cj.ode needs a first axis of systems that its derivative keeps apart, "
        f"but has shape {shapes}, or is mixed along that axis. Use a tuple with a vector for each part. For "
        "linked systems, leave group= out and index the result."
    )


def ode(
    derivative: Callable[[Expr, Any], Any],
    initial: Any,
    times: Any,
    *,
    start: Any = 0,
    group: Any = None,
    rtol: float = 1e-7,
    atol: float | None = None,
    max_steps: int = 100_000,
) -> Any:
    """Solve a system of ordinary differential equations.

    Args:
        derivative: A function `(t, state)` that returns the state's rate of change. It is called once, on
            expressions, and may use unknowns.
        initial: The state at `start`: a number, an array, or a tuple of them.
        times: The times at which the state is wanted, in any order.
        start: The time of `initial`.
        group: For separate systems along the state's first axis, the system that each time belongs to.
        rtol: The relative error allowed in a step.
        atol: An absolute error that is allowed as well. By default it follows the sizes that the state takes.
        max_steps: The most steps for one system, beyond one for each time.

    Returns:
        The state at each time, along a new first axis. It is NaN from where the solver fails.

    Examples:
        >>> print(cj.ode(lambda t, amount: -np.log(2) * amount, 8.0, [1, 2, 3]).value.round(4))
        [4. 2. 1.]
    """
    if not callable(derivative):
        raise ConjugoError(
            f"cj.ode takes (derivative, initial, times), with a function first, but got {derivative!r}."
        )
    start, times = as_expr(start), as_expr(times)
    if start.shape:
        raise ConjugoError(
            f"The start of cj.ode is one number, but {start!r} has shape {start.shape}. Subtract each "
            "system's own start from its times."
        )
    equations = _Equations(derivative, initial, start)
    choices = map(equations.separated, (0, -1, None))
    states, found = next(filter(None, choices)) if group is None else _by_group(equations)
    point, rate, switches, values = equations.closed(states, found)
    forced = any(expr is equations.time for expr, _ in found.leaves)
    system = System(point, rate, switches, Control(rtol, atol, max_steps, forced))
    elapsed = (times if times.shape else times[None]) - start
    solved = solution(system, values, elapsed, None if group is None else as_expr(group))
    parts = (part if times.shape else part[0] for part in _trajectories(solved, states))
    return refilled(initial, parts)
