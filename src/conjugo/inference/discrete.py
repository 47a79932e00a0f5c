"""The discrete unknowns that a plan leaves to be sampled: their updates, and values that the data allow."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, islice, product

import numpy as np

from conjugo import ir
from conjugo.codegen import Program
from conjugo.distributions import Counts
from conjugo.engines.discrete import Update
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Parameter, Space, Structure
from conjugo.model.space import first_draw, split_columns
from conjugo.numerics import cost
from conjugo.numerics.dependence import Blocks, split_sum
from conjugo.reduce.discrete.collapsing import collapse
from conjugo.reduce.discrete.elimination import checked_density, is_whole, value_count
from conjugo.reduce.discrete.spikes import has_points
from conjugo.reduce.epochs import AS_WRITTEN, Epochs

_FEW_VALUES = 12  # a slice step takes about half as many evaluations, and moves less freely
_MOST_REPAIRS = 1000  # evaluations
_COMPARISONS = ("equal", "not_equal", "less", "less_equal")


class Unknowns:
    """A model's parameters: the continuous ones as a `space`, and the discrete ones as one flat state.

    `log_density` is in the free coordinates and the discrete symbols. A discrete update holds the
    coordinates still, so the Jacobian of a range that depends on it is part of its conditional.
    """

    def __init__(self, structure: Structure, epochs: Epochs = AS_WRITTEN) -> None:
        for one in structure.parameters.values():
            if has_points(one) and not is_whole(one):
                raise ConjugoError(
                    f"The prior of {one.name} has a point mass, which this sampler cannot move. Use m.fit() "
                    'or sampler="gibbs", or write it as a Bernoulli indicator times a continuous parameter.'
                )
        self.structure = structure
        self.discrete = [parameter for parameter in structure.parameters.values() if is_whole(parameter)]
        self.symbols = [parameter.symbol for parameter in self.discrete]
        self.space = epochs.centred(Space(one for one in structure.parameters.values() if not is_whole(one)))
        joint = sum((checked_density(term).sum() for term in structure.terms), ir.constant(0))
        self.log_density = self.space.log_density(joint)

    def constrain(self, positions: Array, states: Array) -> dict[str, Array]:
        """Draws of every parameter from rows of coordinates and of states."""
        whole = split_columns(self.symbols, states)
        return whole | self.space.constrain(positions, whole)

    def at_state(self, state: Array) -> float:
        """The log density of a model that has no continuous parameters."""
        values = split_columns(self.symbols, state[None])
        return float(ir.evaluate_draws([self.log_density], values, 1)[0][0])

    @cached_property
    def blocks(self) -> list[Blocks]:
        return [Blocks.finest(s, split_sum(self.log_density, s.attr.name)[0]) for s in self.symbols]

    @cached_property
    def _collapsed(self) -> tuple[list[Blocks], list[str]]:
        few = [one.name for one in self.discrete if not (one.distribution.event_ndim or has_many_values(one))]
        return collapse(self.log_density, self.blocks, few)

    @property
    def drawn_jointly(self) -> list[str]:
        """The variables that are summed out while those linked to them move, and then drawn afresh."""
        return self._collapsed[1]

    @cached_property
    def named_updates(self) -> dict[str, Update]:
        """One for each discrete variable in the order of a sweep. It evaluates only the terms it needs."""
        offsets = dict(zip(self.symbols, accumulate((s.size for s in self.symbols), initial=0), strict=False))
        updates = {}
        for blocks in self._collapsed[0]:
            symbol, support = blocks.symbol, self.structure.parameters[blocks.symbol.attr.name].support
            program = Program(self.space.free, ir.constant(0), [blocks.totals()], self.symbols)
            group = symbol.shape[-1] if isinstance(support, Counts) and support.total is not None else 1
            limits = symbol.attr.low, symbol.attr.high
            updates[symbol.attr.name] = Update(
                program, offsets[symbol], blocks.count, blocks.length, *limits, _enumerated(blocks), group
            )
        return updates

    @cached_property
    def updates(self) -> list[Update]:
        """Elements that a constraint may tie, such as a known total, also trade amounts in pairs."""
        updates = []
        for blocks, update in zip(self._collapsed[0], self.named_updates.values(), strict=True):
            traded = update.group == 1 and _may_be_tied(blocks)
            updates += [update, replace(update, group=blocks.length)] if traded else [update]
        return updates

    @cached_property
    def sweep_operations(self) -> float:
        """About how much arithmetic it takes to update everything once."""
        return sum(
            _pass_operations(blocks)
            * (value_count(blocks.symbol) if _enumerated(blocks) else cost.SLICE_EVALUATIONS)
            for blocks in self._collapsed[0]
        )

    @cached_property
    def _faults(self) -> list[Expr]:
        """For each block of each variable, a count of its terms that are not finite.

        Later terms count for more, so a variable first suits its children, and its parents then follow.
        """
        return [
            blocks.totals(at * (1 - (abs(piece) < math.inf)) for at, piece in enumerate(blocks.pieces, 1))
            for blocks in self.blocks
        ]

    def fault_counts(self, positions: Array, state: Array) -> Array:
        """For each row of coordinates, how far the density is from being finite at this state."""
        states = np.broadcast_to(state, (len(positions), len(state)))
        points = split_columns(self.space.free, positions) | split_columns(self.symbols, states)
        total = sum((faults.sum() for faults in self._faults), ir.constant(0))
        return ir.evaluate_draws([total], points, len(positions))[0]

    @cached_property
    def _landmarks(self) -> list[float]:
        """Values worth trying: those near the data, then ever larger ones."""
        found = list(range(17))
        for observation in self.structure.observations:
            seen = observation.value.value[np.isfinite(observation.value.value)].round()
            found += [seen.max(), seen.sum(), *np.unique(seen)[:: 1 + seen.size // 16]] if seen.size else []
        return list(dict.fromkeys([*found, *(sign * 2**power for power in range(51) for sign in (1, -1))]))

    def _trials(
        self, parameter: Parameter, values: dict[str, Array], generator: np.random.Generator
    ) -> Iterator[Array]:
        symbol = parameter.symbol
        for _ in range(4):
            if (drawn := prior_draw(parameter, values, generator)) is not None:
                yield drawn
        low, high = symbol.attr.low, symbol.attr.high
        near = low + np.arange(17) if low > -math.inf else []
        for level in dict.fromkeys(np.clip([*near, *self._landmarks], low, high).tolist()):
            yield np.broadcast_to(level, symbol.shape)

    def _mend(self, at: int, point: dict[str, Array], trials: Iterator[Array]) -> None:
        """Give each block of a variable the trial values that leave it the fewest faults."""
        blocks, name = self.blocks[at], self.discrete[at].name
        rows = point[name].reshape(blocks.count, -1)
        (fewest,) = ir.evaluate([self._faults[at]], point)
        listed = list(trials) if fewest.any() else []
        singles = range(blocks.length if blocks.length > 1 else 0)
        for part, trial in islice(product([slice(None), *singles], listed), _MOST_REPAIRS):
            tried = rows.copy()
            tried[:, part] = trial.reshape(rows.shape)[:, part]
            (faults,) = ir.evaluate([self._faults[at]], {**point, name: tried.reshape(trial.shape)})
            rows[faults < fewest], fewest = tried[faults < fewest], np.minimum(faults, fewest)
            if not fewest.any():
                return

    def repair(self, position: Array, state: Array, generator: np.random.Generator) -> list[str]:
        """Change `state` in place until the density is finite, and name the variables where it is not."""
        point = self.space.split(position) | first_draw(split_columns(self.symbols, state[None]))
        for rounds_left in reversed(range(3)):
            faulty = [at for at, faults in enumerate(ir.evaluate(self._faults, point)) if faults.any()]
            if not (faulty and rounds_left):
                break
            values = self.constrain(position[None], state[None])
            for at in reversed(range(len(self.discrete))):
                self._mend(at, point, self._trials(self.discrete[at], values, generator))
        return [self.discrete[at].name for at in faulty]

    def first_state(
        self, position: Array, generator: np.random.Generator, level: float | None = None
    ) -> Array:
        """A draw from the priors; but a variable with many values is put as near `level` as it can be."""
        state = np.concatenate(
            [np.full(s.size, np.clip(level or 0, s.attr.low, s.attr.high)) for s in self.symbols]
        )
        values = self.constrain(position[None], state[None])
        for parameter in self.discrete:
            wanted = level is None or not has_many_values(parameter)
            if wanted and (drawn := prior_draw(parameter, values, generator)) is not None:
                values[parameter.name][0] = drawn  # a view of the state
        return state


def has_many_values(parameter: Parameter) -> bool:
    return value_count(parameter.symbol) > _FEW_VALUES and not parameter.distribution.event_ndim


def _may_be_tied(blocks: Blocks) -> bool:
    """Whether some comparison reads several elements at once."""
    if blocks.length == 1:
        return False
    name = blocks.symbol.attr.name
    nodes = ir.walk(blocks.pieces, stop=lambda expr: name not in expr.variables)
    tests = [expr for expr in nodes if expr.op in _COMPARISONS and name in expr.variables]
    return bool(tests) and Blocks.finest(blocks.symbol, tests).length > 1


def _pass_operations(blocks: Blocks) -> float:
    return blocks.length * (ir.operations(blocks.pieces) + cost.CALL)


def _enumerated(blocks: Blocks) -> bool:
    values = value_count(blocks.symbol)
    return values <= _FEW_VALUES or cost.enumerating_pays(values, _pass_operations(blocks))


def prior_draw(
    parameter: Parameter, values: Mapping[str, Array], generator: np.random.Generator
) -> Array | None:
    """One draw given one draw of the others, or None if the prior has none there."""
    try:
        distribution = parameter.distribution.at_draws(values, 1, parameter.shape)
        drawn = distribution.draw(generator, (1, *parameter.shape))[0]
    except (ConjugoError, ValueError):
        return None
    bounds = parameter.symbol.attr
    return drawn if ((abs(drawn) < 2.0**52) & (drawn >= bounds.low) & (drawn <= bounds.high)).all() else None
