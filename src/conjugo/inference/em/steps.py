"""One compiled EM step. The M step takes one block of parameters after another (Meng and Rubin 1993)."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.codegen import Program
from conjugo.codegen.program import Instance
from conjugo.inference.em.closed_forms import conjugate_mode, least_squares
from conjugo.inference.em.completion import Completion, density
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.ir import Array, Expr
from conjugo.model import Parameter
from conjugo.numerics.dependence import joined
from conjugo.numerics.optimiser.ascent import Ascent

_CALLS = 2000
_MOST_DENSE = 200  # elements of a block whose whole Hessian is formed
_TOWARDS_AN_EDGE = 8.0  # the step of a logarithm whose maximum is at infinity
_ASCENT_STEPS = 20


class EMState:
    """The coordinates and then the expectations, in one array that every program reads."""

    def __init__(self, space: Coordinates, work: Completion) -> None:
        self.space, self._symbols = space, [*space.free, *work.expectations]
        self._numbers = np.zeros(sum(symbol.size for symbol in self._symbols))
        self.position, self.expectations = np.split(self._numbers, [space.dimension])
        self._terms = [*map(density, work.rows), *work.terms]

    def compiled(
        self, inputs: Sequence[Expr], outputs: Sequence[Expr], result: Expr | None = None
    ) -> Instance:
        result, *outputs = self.space.express(ir.constant(0) if result is None else result, *outputs)
        return Program(inputs, result, outputs, self._symbols, calls=_CALLS).instance(self._numbers)

    def q(self, parameters: Sequence[Parameter]) -> Expr:
        """The part of Q that moves with these parameters' coordinates."""
        own = self.space.of([one.name for one in parameters])
        free = {self.space.free[at].attr.name for at in self.space.owners[own]}
        names = {name for name, value in self.space.values.items() if value.variables & free}
        return sum((term for term in self._terms if term.variables & names), ir.constant(0))


class _Derivatives:
    """The value, gradient and curvature of `q` in `symbols`, at the current state."""

    def __init__(self, state: EMState, q: Expr, symbols: Sequence[Expr]) -> None:
        whole, (q,) = joined(symbols, [q])
        here, direction = ir.concatenate([one.reshape(-1) for one in symbols]), ir.variable(None, whole.shape)
        (slope,) = ir.gradient(q, [whole])
        q, slope, bend = ir.replace([q, slope, *ir.gradient(slope * direction, [whole])], {whole: here})
        self._first = state.compiled([], [here, slope], q)
        self._second = state.compiled([direction], [bend]) if whole.size <= _MOST_DENSE else None
        self._constant, self._inverse = bend.variables <= direction.variables, np.empty(0)

    def __call__(self) -> tuple[float, Array, Array]:
        """The value, the point and the gradient."""
        value, outputs = self._first(())
        return value, outputs[: len(outputs) // 2], outputs[len(outputs) // 2 :]

    def newton(self, slope: Array) -> Array:
        """A rising step, which for a quadratic goes to its maximum. It does not move where Q is flat."""
        if self._second is None:
            return slope
        if not (self._constant and self._inverse.size):
            bends = self._second.many(np.eye(len(slope)))[1]
            if not np.isfinite(bends).all():
                return np.full(len(slope), np.nan)
            sizes = np.sqrt(np.abs(bends.diagonal()))
            sizes[sizes < 1e-150] = np.inf
            strengths, axes = np.linalg.eigh(bends / sizes / sizes[:, None])
            axes /= sizes[:, None]
            self._inverse = axes / np.where(np.abs(strengths) > 1e-14, np.abs(strengths), np.inf) @ axes.T
        return np.asarray(self._inverse @ slope)


class _Numerical:
    """Raises Q in some parameters, which is all that EM needs to be monotone."""

    def __init__(self, state: EMState, parameters: Sequence[Parameter]) -> None:
        self._state, self._parameters = state, parameters
        self._own = state.space.of([one.name for one in parameters])

    @cached_property
    def _derivatives(self) -> _Derivatives:
        space = self._state.space
        free = [
            free for one, free in zip(space.parameters, space.free, strict=True) if one in self._parameters
        ]
        return _Derivatives(self._state, space.express(self._state.q(self._parameters))[0], free)

    def _at(self, point: Array) -> tuple[float, Array]:
        self._state.position[self._own] = point
        value, _, slope = self._derivatives()
        return value, slope

    def __call__(self) -> None:
        ascent = Ascent(self._at, self._state.space.logs[self._own])
        start = ascent.at(self._state.position[self._own])
        end = ascent.quasi_newton(start, self._derivatives.newton, _ASCENT_STEPS)
        self._state.position[self._own] = end.position


class _Exact:
    """Moves to the coordinates that `solve` gives. Where they break an order or a limit, it climbs."""

    def __init__(self, state: EMState, parameters: Sequence[Parameter], solve: Callable[[], Array]) -> None:
        self._position, self._solve, self._climb = state.position, solve, _Numerical(state, parameters)
        self._own = state.space.of([one.name for one in parameters])
        self._edge_step = np.where(state.space.logs[self._own], _TOWARDS_AN_EDGE, np.inf)

    def __call__(self) -> None:
        moved = self._solve()
        moved = np.where(np.isinf(moved), self._position[self._own] + np.sign(moved) * self._edge_step, moved)
        if np.isfinite(moved).all():
            self._position[self._own] = moved
        else:
            self._climb()


def _least_squares(state: EMState, parameters: Sequence[Parameter]) -> _Exact:
    derivatives = _Derivatives(state, state.q(parameters), [one.symbol for one in parameters])
    values = [ir.variable(None, one.shape) for one in parameters]
    free = [one.support.unconstrain(value) for one, value in zip(parameters, values, strict=True)]
    convert = None if all(a is b for a, b in zip(free, values, strict=True)) else state.compiled(values, free)

    def solve() -> Array:
        _, point, slope = derivatives()
        point = point + derivatives.newton(slope)
        return point if convert is None else convert(point)[1]

    return _Exact(state, parameters, solve)


def _conjugate(state: EMState, parameter: Parameter, mode: Expr) -> _Exact:
    program = state.compiled([], [parameter.support.unconstrain(mode)])
    return _Exact(state, [parameter], lambda: program(())[1])


class EMStep:
    """Maps coordinates to those after one E step and one M step. `methods` says how each is updated."""

    def __init__(self, space: Coordinates, work: Completion) -> None:
        self._state = state = EMState(space, work)
        self._expect = state.compiled([], list(work.expectations.values()))
        moving = [one for one in space.parameters if space.of([one.name]).any()]
        # Where one parameter is a limit of another, moving its coordinate moves both.
        separate = moving if all(len(value.variables) <= 1 for value in space.values.values()) else []
        linear = least_squares(work, separate, _MOST_DENSE)
        modes = {one: conjugate_mode(work, one) for one in separate if one not in linear}
        solved = {one: mode for one, mode in modes.items() if mode is not None}
        rest = [one for one in moving if one not in linear and one not in solved]
        self._blocks: list[Callable[[], None]] = [
            *([_least_squares(state, linear)] if linear else []),
            *(_conjugate(state, one, mode) for one, mode in solved.items()),
            *([_Numerical(state, rest)] if rest else []),
        ]
        blocks = {"least squares": linear, "a conjugate formula": list(solved), "numerical ascent": rest}
        self.methods = {method: [one.name for one in block] for method, block in blocks.items() if block}

    def __call__(self, position: Array) -> Array:
        self._state.position[:] = position
        self._state.expectations[:] = self._expect(())[1]
        for block in self._blocks:
            block()
        return self._state.position.copy()
