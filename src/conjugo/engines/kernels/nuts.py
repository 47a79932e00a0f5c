"""The samplers' library: the native loop that drives a chain through a function pointer."""

import math
from typing import Any

from numba import float64, int64

from conjugo.engines.kernels import layout as at
from conjugo.engines.kernels.transitions import ask, begin, finish, tell, update_energy
from conjugo.native.export import call_pointer, export, kernel, never_inline, pointer_at, shifted
from conjugo.numerics.kernels.random import uniform
from conjugo.numerics.kernels.vectors import copy

ENERGY_TOLERANCE = 1.5  # over one step, beyond which it is split
MOST_PARTS, MOST_PARTS_AT_WALL = 512, 16
SWAP_ROUNDS, SWAP_OFFERS = 3, 8


@kernel
def _evaluate_point(count: Any, links: Any, point: Any) -> None:
    position = shifted(point, at.POSITION)
    arguments = (position, shifted(position, count[at.DIMENSION]), pointer_at(links[at.CONTEXT], float64))
    point[at.LOG_DENSITY] = call_pointer(links[at.DENSITY], arguments)
    count[at.EVALUATIONS] += 1


@kernel
def _step(count: Any, links: Any, real: Any, metric: Any, random: Any, parts: int) -> bool:
    """Move the edge by one stride, in equal parts. It stops, with False, once the energy has varied much."""
    never_inline()
    edge, stride = shifted(real, count[at.EDGE]), real[at.STRIDE]
    lowest = highest = edge[at.ENERGY]
    real[at.STRIDE], steady = stride / parts, True
    while steady and parts > 0:
        ask(count, real, metric, random)
        _evaluate_point(count, links, edge)
        update_energy(count, real, metric)
        lowest, highest = min(lowest, edge[at.ENERGY]), max(highest, edge[at.ENERGY])
        steady = math.isfinite(edge[at.ENERGY]) and highest - lowest < ENERGY_TOLERANCE
        parts -= 1
    real[at.STRIDE] = stride
    return steady


@kernel
def _refined_step(count: Any, links: Any, real: Any, metric: Any, random: Any) -> bool:
    """A NUTS step that is halved until its energy is steady. True when the transition is over.

    This is WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025). The step counts only if the way back would
    be split in the same parts, which keeps the chain reversible.
    """
    point = at.POSITION + 4 * count[at.DIMENSION]
    edge, spare = shifted(real, count[at.EDGE]), shifted(real, at.CURRENT + (at.POINTS - 1) * point)
    copy(edge, spare, point)
    parts = int64(1)
    while not _step(count, links, real, metric, random, parts):
        if parts >= (MOST_PARTS if edge[at.LOG_DENSITY] > -math.inf else MOST_PARTS_AT_WALL):
            edge[at.ENERGY] = math.inf
            return tell(count, real, random)
        copy(spare, edge, point)
        parts *= 2
    if parts == 1:
        return tell(count, real, random)
    copy(edge, spare, point)
    real[at.STRIDE], reversible = -real[at.STRIDE], True
    while reversible and parts > 1:
        parts //= 2
        reversible = not _step(count, links, real, metric, random, parts)
        copy(spare, edge, point)
    real[at.STRIDE] = -real[at.STRIDE]
    if not reversible:
        count[at.TAKEN] += 1
        return True
    accepted = real[at.ACCEPT_SUM]
    over = tell(count, real, random)
    real[at.ACCEPT_SUM] = accepted  # to the tuning of the step size, a split step is a refused one
    return over


@kernel
def _jump(count: Any, links: Any, real: Any, random: Any) -> None:
    """Metropolis moves by plus or minus a displacement, one from each set. See `engines.jumps`."""
    size = count[at.DIMENSION]
    table, steps = pointer_at(links[at.JUMPS], int64), pointer_at(links[at.JUMP_STEPS], float64)
    current = shifted(real, at.CURRENT)
    trial = shifted(current, at.POSITION + 4 * size)
    for move in range(table[0]):
        chosen = table[1 + 2 * move] + int64(uniform(random) * table[2 + 2 * move])
        sign = 1.0 if uniform(random) < 0.5 else -1.0
        copy(current, trial, at.POSITION + size)
        for entry in range(table[chosen], table[chosen + 1]):
            place, step = at.POSITION + int64(steps[2 * entry]), steps[2 * entry + 1]
            # Reflecting at every move would undo itself, so one sign leaves the point where it is.
            trial[place] = sign * trial[place] if step == math.inf else trial[place] + sign * step
        _evaluate_point(count, links, trial)
        if math.log(uniform(random)) < trial[at.LOG_DENSITY] - current[at.LOG_DENSITY] < math.inf:
            copy(trial, current, at.POSITION + 2 * size)


@kernel
def _large_effect(scales: Any, effects: Any, count: int, random: Any) -> int:
    """A place, with chances in proportion to the effects' sizes. An exchange carries those chances along."""
    total, chosen = 0.0, 0
    for place in range(count):
        size = math.exp(min(scales[place], 300.0)) * abs(effects[place])
        total += size
        if uniform(random) * total < size:
            chosen = place
    return chosen


@kernel
def _swap(count: Any, links: Any, real: Any, random: Any) -> None:
    """Metropolis-Hastings moves that offer other places to one large effect. See `engines.jumps.Swaps`."""
    never_inline()
    size, table = count[at.DIMENSION], pointer_at(links[at.SWAPS], int64)
    places, totals = table[0], pointer_at(links[at.SWAP_NUMBERS], float64)
    chances, signs, current = shifted(totals, places), shifted(totals, 2 * places), shifted(real, at.CURRENT)
    trial = shifted(current, at.POSITION + 4 * size)
    scales, effects = shifted(trial, at.POSITION + table[1]), shifted(trial, at.POSITION + table[2])
    copy(current, trial, at.POSITION + size)
    own = _large_effect(scales, effects, places, random)
    for _ in range(SWAP_OFFERS):
        other, level = 0, uniform(random)
        while other + 1 < places and totals[other] < level:
            other += 1
        sign = signs[own] * signs[other]
        scales[own], scales[other] = scales[other], scales[own]
        effects[own], effects[other] = sign * effects[other], sign * effects[own]
        _evaluate_point(count, links, trial)
        odds = trial[at.LOG_DENSITY] - current[at.LOG_DENSITY] + math.log(chances[own] / chances[other])
        if math.log(uniform(random)) < odds < math.inf:
            copy(trial, current, at.POSITION + 2 * size)
            own = other
        else:
            copy(current, trial, at.POSITION + size)


@export("void", "int64*", "int64*", "float64*", "float64*", "uint64*", "int64")
def drive(count: Any, links: Any, real: Any, metric: Any, random: Any, rows: int) -> None:
    """Record draws until there are `rows`. A stop ends it after one step, and it can be resumed."""
    size = count[at.DIMENSION]
    position = shifted(real, at.CURRENT + at.POSITION)
    while count[at.ROW] < rows and not pointer_at(links[at.STOP], int64)[0]:
        if not count[at.MOVING]:
            begin(count, real, metric, random)
        if count[at.REFINING] and count[at.METHOD] == at.NUTS:
            over = _refined_step(count, links, real, metric, random)
        else:
            _step(count, links, real, metric, random, int64(1))
            over = tell(count, real, random)
        if not over:
            continue
        row = count[at.ROW]
        if links[at.BETWEEN]:
            call_pointer(
                links[at.BETWEEN], (position, random, pointer_at(links[at.BETWEEN_CONTEXT], float64))
            )
            _evaluate_point(count, links, shifted(real, at.CURRENT))
        if links[at.JUMPS]:
            _jump(count, links, real, random)
        for _ in range(SWAP_ROUNDS if links[at.SWAPS] else 0):
            _swap(count, links, real, random)
        if links[at.HELD_OUT]:
            held = shifted(pointer_at(links[at.HELD_OUT], float64), row * links[at.HELD_SIZE])
            copy(pointer_at(links[at.HELD_STATE], float64), held, links[at.HELD_SIZE])
        if links[at.GRADIENTS_OUT]:
            gradients = pointer_at(links[at.GRADIENTS_OUT], float64)
            copy(shifted(position, size), shifted(gradients, row * size), size)
        copy(position, shifted(pointer_at(links[at.POSITIONS_OUT], float64), row * size), size)
        finish(count, real, shifted(pointer_at(links[at.STATS_OUT], float64), row * at.STAT_COUNT))
        count[at.ROW] = row + 1
