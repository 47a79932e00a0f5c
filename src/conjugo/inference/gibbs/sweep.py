"""Laying moves out over one flat state, and compiling them."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from conjugo import ir
from conjugo.codegen import Program
from conjugo.distributions import Flat
from conjugo.engines.gibbs import Kind, Stage
from conjugo.inference.discrete import Unknowns
from conjugo.inference.gibbs.moves import Action, Move, Storage
from conjugo.ir import Array, Expr
from conjugo.model import Factor, Parameter, Structure
from conjugo.model.space import split_columns
from conjugo.model.structure import total
from conjugo.numerics import cost
from conjugo.numerics.dependence import Blocks, split_sum
from conjugo.reduce.discrete.elimination import is_whole


def limit_terms(parameter: Parameter) -> list[Factor]:
    """Terms that are -inf where a variable breaks its order, or limits that other unknowns set."""
    support = parameter.support
    moving = parameter.ordered or support.fixed() is not support
    tests = support.conditions(parameter.symbol) if moving else []
    return [Factor(parameter.name, ir.where(test, 0, -math.inf)) for test in tests]


class Scheme:
    """The state holds the continuous variables as their moves store them, the discrete ones, then scratch."""

    def __init__(self, structure: Structure, moves: Sequence[Move]) -> None:
        self.structure, self.moves = structure, moves
        self._continuous = {name: one for move in moves for name, one in move.stored.items()}
        self._discrete = {name: one for name, one in structure.parameters.items() if is_whole(one)}
        whole = {name: Storage.plain(parameter.symbol) for name, parameter in self._discrete.items()}
        self._stored = self._continuous | whole
        self._recorded = [one.symbol for one in self._stored.values()]
        self.size = sum(symbol.size for symbol in self._recorded)
        targets = [target for move in moves for action in move.actions for target in action.targets]
        self._symbols = list(dict.fromkeys([*self._recorded, *targets]))
        *offsets, self._state_size = accumulate((symbol.size for symbol in self._symbols), initial=0)
        self._offsets = dict(zip(self._symbols, offsets, strict=True))
        self._values: dict[str, Expr] = {}
        for name in structure.parameters:  # a limit may be an earlier variable
            (self._values[name],) = ir.substitute([self._stored[name].value], self._values)

    @cached_property
    def _continuous_density(self) -> Expr:
        """All but the discrete priors, in the symbols of the state."""
        structure = self.structure.without(self._discrete.values())
        limits = [term for parameter in structure.parameters.values() for term in limit_terms(parameter)]
        jacobians = (one.log_jacobian for one in self._continuous.values())
        return ir.substitute([sum(jacobians, total([*structure.terms, *limits]))], self._values)[0]

    @cached_property
    def _unknowns(self) -> Unknowns:
        """The model of the state. Its continuous part is flat, so that it is its own coordinates."""
        flat = [Parameter(one.symbol, Flat(), ()) for one in self._continuous.values()]
        whole = Structure(parameters=self._discrete).substitute(self._values).parameters.values()
        return Unknowns(Structure().adding(*flat, *whole, Factor("rest", self._continuous_density)))

    @property
    def enumerated(self) -> dict[str, bool]:
        """Whether all values of each discrete variable are tried."""
        updates = self._unknowns.named_updates if self._discrete else {}
        return {name: one.enumerated and one.group == 1 for name, one in updates.items()}

    @property
    def drawn_jointly(self) -> list[str]:
        return self._unknowns.drawn_jointly if self._discrete else []

    def _blocks(self, symbol: Expr) -> Blocks:
        name, density = symbol.attr.name, self._continuous_density
        if self._discrete:
            density = density + total(self._unknowns.discrete) + total(self._whole_limits)
        return Blocks.finest(symbol, split_sum(density, name)[0])

    @cached_property
    def _whole_limits(self) -> list[Factor]:
        return [term for parameter in self._unknowns.discrete for term in limit_terms(parameter)]

    def _stage(self, action: Action) -> tuple[Stage, float]:
        """An action's stage, and about how much arithmetic it takes."""
        offset, size = self._offsets[action.targets[0]], sum(target.size for target in action.targets)
        if action.kind == Kind.NOISE:
            return Stage(action.kind, offset, size), size * cost.VARIATE
        if action.kind == Kind.SLICE:
            blocks = self._blocks(action.targets[0])
            outputs, length, calls = [blocks.totals()], blocks.length, blocks.length * cost.SLICE_EVALUATIONS
        else:
            outputs, length, calls = ir.substitute(action.arguments, self._values), action.length, 1
        program = Program(self._symbols, ir.constant(0), outputs)
        work = calls * (ir.operations(outputs) + cost.CALL) + size * cost.VARIATE
        return Stage(action.kind, offset, size // length, length, program), work

    @cached_property
    def _compiled(self) -> list[tuple[Stage, float, list[str]]]:
        found = [(*self._stage(action), list(move.stored)) for move in self.moves for action in move.actions]
        if self._discrete:
            offset = self._offsets[self._unknowns.symbols[0]]
            stage = Stage(Kind.DISCRETE, offset, self.size - offset, updates=self._unknowns.updates)
            found.append((stage, self._unknowns.sweep_operations, list(self._discrete)))
        return found

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage, _, _ in self._compiled]

    @property
    def owners(self) -> list[list[str]]:
        """The variables that each stage serves."""
        return [names for _, _, names in self._compiled]

    @property
    def operations(self) -> float:
        return sum(work for _, work, _ in self._compiled)

    def states(self, draws: Mapping[str, Array], count: int) -> Array:
        """A row of state for each draw of the variables."""
        parts = ir.evaluate_draws([one.inverse for one in self._stored.values()], draws, count)
        scratch = np.zeros((count, self._state_size - self.size))
        rows = np.hstack([*(part.reshape(count, -1) for part in parts), scratch])
        return np.nan_to_num(rows, posinf=30, neginf=-30)  # a value that rounding put on an edge

    def values(self, rows: Array) -> dict[str, Array]:
        """Draws of the variables from recorded rows."""
        draws = ir.evaluate_draws(list(self._values.values()), split_columns(self._recorded, rows), len(rows))
        return dict(zip(self._values, draws, strict=True))
