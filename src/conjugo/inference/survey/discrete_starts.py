"""Starts for chains that have discrete unknowns: values at which the density is finite, and high."""

import numpy as np

from conjugo.codegen import Program
from conjugo.engines.discrete import Sweep
from conjugo.inference.discrete import Unknowns, has_many_values
from conjugo.inference.survey.exploring import explore
from conjugo.inference.survey.search import MOST_CLIMBED
from conjugo.inference.survey.starts import Starts
from conjugo.ir import Array
from conjugo.numerics.density import Density
from conjugo.numerics.modes import Climber, of_weight, spread_over
from conjugo.reduce.discrete import sum_out
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.plan import Plan, Reduction

_POSITION_TRIES = 4
_WIDTHS = (
    2.0,
    0.01,
    5.0,
    10.0,
    30.0,
    100.0,
    1e4,
    1e6,
)  # of the coordinates tried where the first do not serve


def _summed_starts(unknowns: Unknowns, chains: int, seed: int) -> Array | None:
    """Starts found with the labels summed out, since a climb with the labels held cannot move a component."""
    if not any(blocks.count > 1 for blocks in unknowns.blocks) or not unknowns.space.dimension:
        return None
    work = Reduction(model := unknowns.structure)
    sum_out(work)
    if any(map(is_whole, work.structure.parameters.values())):
        return None
    modes = explore(Plan(model, model, work.structure), seed, rewrites=False).modes
    return spread_over(modes, chains) if modes else None


class InfeasibleError(Exception):
    """No values of the variables `names` gave a finite density. The point is the best that was found."""

    def __init__(self, names: list[str], position: Array, state: Array) -> None:
        super().__init__(names)
        self.names, self.position, self.state = names, position, state


def _feasible(
    unknowns: Unknowns, position: Array, level: float | None, generator: np.random.Generator
) -> tuple[Array, Array]:
    dimension = unknowns.space.dimension
    for _ in range(_POSITION_TRIES):
        state = unknowns.first_state(position, generator, level)
        if not (names := unknowns.repair(position, state, generator)):
            return position, state
        offsets = np.repeat(_WIDTHS, 4)[:, None] * generator.uniform(-1, 1, (4 * len(_WIDTHS), dimension))
        others = np.stack([offsets, abs(offsets), -abs(offsets)], 1).reshape(3 * len(offsets), dimension)
        position = others[unknowns.fault_counts(others, state).argmin()]
    raise InfeasibleError(names, position, state)


def _best_pairs(
    target: Program, pairs: list[tuple[Array, Array]], generator: np.random.Generator
) -> list[tuple[Array, Array]]:
    """The states under which the continuous parameters can climb highest, with those modes."""
    instance, states = target.instance(), {}
    density = Density(instance, target.dimension)
    for position, state in pairs:
        instance.held[:] = state
        with np.errstate(all="ignore"):
            mode = Climber(density, generator).climb(position)
        if mode:
            states[mode] = state
    return [(mode.position, states[mode]) for mode in of_weight(list(states), 5.0)] or pairs


def discrete_starts(unknowns: Unknowns, target: Program, chains: int, seed: int) -> tuple[Array, Array]:
    """For each chain, coordinates and a state at which the density is finite."""
    generator = np.random.default_rng([seed, 0, 1])
    modes = _summed_starts(unknowns, chains, seed)
    # A count and a rate often trade off along a ridge, which a chain takes long to come down.
    ridged = modes is None and 0 < unknowns.space.dimension <= MOST_CLIMBED
    ridged = ridged and any(map(has_many_values, unknowns.discrete))
    levels = [None] * chains + ([None, None, 1.0, 8.0, 64.0, 512.0] if ridged else [])
    if modes is None and unknowns.space.dimension:
        guesses = list(Starts(unknowns.structure, unknowns.space, generator).typical(len(levels)))
    else:
        guesses = [np.empty(0)] * len(levels) if modes is None else list(modes)
    pairs, failure = [], None
    for guess, level in zip(guesses, levels, strict=True):
        try:
            pairs.append(_feasible(unknowns, guess, level, generator))
        except InfeasibleError as error:
            if failure and not pairs:
                break
            failure = error
    if failure and not pairs:
        raise failure
    pairs = _best_pairs(target, pairs, generator) if ridged else pairs
    positions, states = (np.array([pairs[at % len(pairs)][side] for at in range(chains)]) for side in (0, 1))
    for position, state in zip(positions, states, strict=True) if modes is not None else ():
        Sweep(unknowns.updates, state)(position, generator.bit_generator.random_raw(4))
    return positions, states
