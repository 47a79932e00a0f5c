"""L-BFGS, rescaled at every step by probing the gradient. A coordinate whose scale is 0 is held."""

import math
from typing import Any

from numba import float64, int64

from conjugo.native.export import call_pointer, export, kernel, never_inline, pointer_at, shifted
from conjugo.numerics.kernels import layout as at
from conjugo.numerics.kernels.random import uniform
from conjugo.numerics.kernels.vectors import add_scaled, copy, dot

PROBES = 3
LARGEST_RESCALING = 1e3


@export("void", "int64*", "float64*", "float64*", "float64*", "int64")
def evaluate(table: Any, positions: Any, values: Any, gradients: Any, number: int) -> None:
    size, context = table[at.DIMENSION], pointer_at(table[at.CONTEXT], float64)
    for row in range(number):
        if not pointer_at(table[at.STOP], int64)[0]:
            table[at.EVALUATIONS] += 1
            arguments = (shifted(positions, row * size), shifted(gradients, row * size), context)
            values[row] = call_pointer(table[at.DENSITY], arguments)


@kernel
def _try_point(table: Any, work: Any) -> float:
    """The log density at the trial position; -inf if it or its gradient is not finite, or on a stop."""
    never_inline()
    size = table[at.DIMENSION]
    if pointer_at(table[at.STOP], int64)[0]:
        return -math.inf
    table[at.EVALUATIONS] += 1
    position, gradient = shifted(work, at.TRIAL_POSITION * size), shifted(work, at.TRIAL_GRADIENT * size)
    value = call_pointer(table[at.DENSITY], (position, gradient, pointer_at(table[at.CONTEXT], float64)))
    return value if abs(value) + dot(gradient, gradient, size) < math.inf else -math.inf


@kernel
def _rescale(table: Any, work: Any, random: Any) -> float:
    """Set each scale to sqrt(|move| / |change in gradient|) over random nudges. Gives the largest change."""
    size = table[at.DIMENSION]
    scale, trial = shifted(work, at.CLIMB_SCALE * size), shifted(work, at.TRIAL_POSITION * size)
    moved, felt = shifted(work, at.MOVED * size), shifted(work, at.FELT * size)
    for index in range(2 * size):
        moved[index] = 0.0
    for _ in range(PROBES):
        for index in range(size):
            nudge = uniform(random) - 0.5
            reach = 0.01 * scale[index] + 1e-14 * abs(work[index])  # more than rounding
            trial[index] = work[index]
            if scale[index] > 0.0:
                trial[index] += reach * (nudge + math.copysign(0.5, nudge))
        if _try_point(table, work) > -math.inf:
            for index in range(size):
                change = work[at.TRIAL_GRADIENT * size + index] - work[at.CLIMB_GRADIENT * size + index]
                moved[index] += (trial[index] - work[index]) ** 2
                felt[index] += change * change
    largest = 1.0
    for index in range(size):
        if scale[index] == 0.0:
            continue
        if moved[index] == 0.0:  # every nudge left the support
            factor = 0.01
        elif felt[index] == 0.0:  # no curvature: a slope sets the scale, if there is one
            slope = abs(work[at.CLIMB_GRADIENT * size + index]) * scale[index]
            factor = 1.0 / slope if slope > 0.0 else 1.0
        else:
            factor = math.sqrt(math.sqrt(moved[index] / felt[index])) / scale[index]
        factor = min(max(factor, 1.0 / LARGEST_RESCALING), LARGEST_RESCALING)
        scale[index] = min(max(scale[index] * factor, 1e-100), 1e100)
        largest = max(largest, factor, 1.0 / factor)
    return largest


@kernel
def _choose_direction(work: Any, size: int, memory: int, stored: int) -> None:
    """The two-loop recursion (Nocedal and Wright, algorithm 7.4). Each pair is stored with s'y = 1."""
    direction, pairs = shifted(work, at.DIRECTION * size), shifted(work, at.CLIMB_ROWS * size)
    shares = shifted(pairs, 2 * memory * size)
    copy(shifted(work, at.CLIMB_GRADIENT * size), direction, size)
    kept = min(stored, memory)
    for age in range(kept):
        move = shifted(pairs, 2 * size * ((stored - 1 - age) % memory))
        shares[age] = dot(move, direction, size)
        add_scaled(direction, -shares[age], shifted(move, size), size)
    for index in range(size):
        direction[index] *= work[at.CLIMB_SCALE * size + index] ** 2
    for order in range(kept):
        move = shifted(pairs, 2 * size * ((stored - kept + order) % memory))
        add_scaled(
            direction, shares[kept - 1 - order] - dot(shifted(move, size), direction, size), move, size
        )


@kernel
def _search_line(table: Any, work: Any, value: float, slope: float) -> float:
    """Leave at the trial position a point that meets the weak Wolfe conditions, and give its density."""
    size = table[at.DIMENSION]
    direction, trial = shifted(work, at.DIRECTION * size), shifted(work, at.TRIAL_POSITION * size)
    short, long, length = 0.0, math.inf, 1.0
    for _ in range(30):
        copy(work, trial, size)
        add_scaled(trial, length, direction, size)
        reached = _try_point(table, work)
        if reached < value + 1e-4 * length * slope:
            long = length
        elif long == math.inf and dot(shifted(trial, size), direction, size) > 0.5 * slope:
            short = length
        else:
            return reached
        length = 3.0 * length if long == math.inf else short + 0.3 * (long - short)
    return -math.inf


@kernel
def _remember_step(work: Any, size: int, pair: Any) -> bool:
    """Move to the trial position. Store the step in `pair` if the density curved downwards along it."""
    move, change = shifted(work, at.MOVED * size), shifted(work, at.FELT * size)
    for index in range(size):
        position, gradient = work[at.TRIAL_POSITION * size + index], work[at.TRIAL_GRADIENT * size + index]
        move[index], change[index] = position - work[index], work[at.CLIMB_GRADIENT * size + index] - gradient
        work[index], work[at.CLIMB_GRADIENT * size + index] = position, gradient
    curvature = dot(move, change, size)
    if curvature > 0.0:
        for index in range(2 * size):
            pair[index] = move[index] / math.sqrt(curvature)
    return curvature > 0.0


@export("float64", "int64*", "float64*", "uint64*", "int64", "int64", "float64", "float64")
def climb(
    table: Any, work: Any, random: Any, memory: int, iterations: int, stall: float, tolerance: float
) -> float:
    """Climb, noting as best the point with most mass round it: log density plus the log of its scales.

    It ends early when 20 steps gain less than `stall`, or the next step promises less than `tolerance`.
    Gives how far the log density rose after that point. A large rise means a spike, such as a funnel's neck.
    """
    size = table[at.DIMENSION]
    copy(work, shifted(work, at.TRIAL_POSITION * size), size)
    value = best_value = earlier = _try_point(table, work)
    copy(shifted(work, at.TRIAL_GRADIENT * size), shifted(work, at.CLIMB_GRADIENT * size), size)
    best_mass, stored = -math.inf, int64(0)
    for iteration in range(iterations):
        for _ in range(8):
            if _rescale(table, work, random) < 10.0:
                break
        mass = value
        for index in range(size):
            if work[at.CLIMB_SCALE * size + index] > 0.0:
                mass += math.log(work[at.CLIMB_SCALE * size + index])
        if mass > best_mass:
            best_mass, best_value = mass, value
            copy(work, shifted(work, at.BEST_POSITION * size), 2 * size)
        _choose_direction(work, size, memory, stored)
        slope = dot(shifted(work, at.DIRECTION * size), shifted(work, at.CLIMB_GRADIENT * size), size)
        if slope < tolerance or value - best_value > 4 * size + 40 or pointer_at(table[at.STOP], int64)[0]:
            break
        reached = _search_line(table, work, value, slope)
        if reached > value:
            value = reached
            stored += _remember_step(
                work, size, shifted(work, (at.CLIMB_ROWS + 2 * (stored % memory)) * size)
            )
        elif stored == 0:
            break
        else:
            stored = int64(0)
        if iteration % 20 == 19:
            if value - earlier < stall:
                break
            earlier = value
    return value - best_value
