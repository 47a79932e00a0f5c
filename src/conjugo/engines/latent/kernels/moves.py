"""The two moves of the latent sampler, and the loop that alternates them.

The target is exp(prepare(t) + weigh(z; t)) times a standard normal density in z.
"""

import math
from typing import Any

from numba import float64, int64

from conjugo.engines.latent.kernels import layout as at
from conjugo.native.export import (
    call_pointer,
    export,
    kernel,
    never_inline,
    pointer_at,
    shifted,
    summing_kernel,
)
from conjugo.numerics.kernels.random import fill_normal, normal, uniform
from conjugo.numerics.kernels.vectors import add_scaled, copy, dot

_ANGLES = 1.3, 2.0  # about a quarter turn, which forgets the start
_CAREFUL = 0.05  # the share of paths with shorter steps, which get out of stiff places
_WALK_ACCEPT = 0.3


@kernel
def _length(table: Any) -> int:
    return table[at.HYPERS] + 2 * table[at.NOISES] + table[at.LATENTS] + 1


@kernel
def _is_inside(table: Any, state: Any) -> bool:
    return state[_length(table) - 1] == 0


@kernel
def _prepare(table: Any, state: Any, side: int) -> float:
    table[at.FACTORISATIONS] += 1
    places = pointer_at(table[at.PREPARED + side], float64), pointer_at(table[at.PREPARE_CONTEXT], float64)
    return call_pointer(table[at.PREPARE], (state, *places))


@kernel
def _weigh(table: Any, state: Any, side: int) -> float:
    if not table[at.NOISES]:
        return 0.0
    table[at.GRADIENTS] += 1
    noise, context = shifted(state, table[at.HYPERS]), pointer_at(table[at.WEIGH_CONTEXT + side], float64)
    return call_pointer(table[at.WEIGH], (noise, shifted(noise, table[at.NOISES]), context))


@kernel
def _component(table: Any, number: int) -> Any:
    size = table[at.HYPERS]
    return shifted(pointer_at(table[at.MIXTURE], float64), number * (2 + size + 2 * size * size))


@kernel
def _log_proposal(table: Any, point: Any, warped: Any) -> float:
    never_inline()
    size, total, log_slope = table[at.HYPERS], 0.0, 0.0
    warp = pointer_at(table[at.WARP], float64)
    for row in range(size):
        exponent = warp[size + row] * (point[row] - warp[row])
        warped[row] = warp[row] + math.expm1(exponent) / warp[size + row]
        log_slope += exponent
    for number in range(table[at.COMPONENTS]):
        component, square = _component(table, number), 0.0
        inverse = shifted(component, 2 + size + size * size)
        for row in range(size):
            whitened = 0.0
            for column in range(size):
                whitened += inverse[row * size + column] * (warped[column] - component[2 + column])
            square += whitened * whitened
        total += math.exp(component[1] - (at.DEGREES + size) / 2 * math.log1p(square / at.DEGREES))
    return math.log(total) + log_slope


@kernel
def _propose(table: Any, real: Any, random: Any, trial: Any, noise: Any, walks: bool) -> bool:
    """From a component of the mixture or, to walk, from that shape round the chain's own point.

    False if it lies beyond the range of the warp.
    """
    size, left, number = table[at.HYPERS], uniform(random), 0
    while number + 1 < table[at.COMPONENTS] and left > _component(table, number)[0]:
        left -= _component(table, number)[0]
        number += 1
    component, warp, squares = _component(table, number), pointer_at(table[at.WARP], float64), 0.0
    fill_normal(random, noise, size)
    for _ in range(at.DEGREES):
        squares += normal(random) ** 2
    for row in range(size):
        step = math.sqrt(at.DEGREES / squares) * dot(shifted(component, 2 + size + row * size), noise, size)
        stretch = warp[size + row] * (component[2 + row] + step - warp[row])
        if walks:
            trial[row] = real[at.STATE + row] + real[at.WALK_SIZE] * step
        elif stretch > -1:
            trial[row] = warp[row] + math.log1p(stretch) / warp[size + row]
        else:
            return False
    return True


@kernel
def _move_hypers(table: Any, real: Any, random: Any, walks: bool) -> float:
    """With the noise held. It gives the chance of acceptance."""
    never_inline()
    own, size, other = shifted(real, at.STATE), table[at.HYPERS], 1 - table[at.SIDE]
    trial = shifted(own, _length(table))
    spare = shifted(trial, _length(table) + table[at.NOISES])
    while not _propose(table, real, random, trial, spare, walks):
        pass  # the share that is drawn again is the same from every point, so it cancels
    prepared = _prepare(table, trial, other)
    if not abs(prepared) < math.inf:
        return 0.0
    copy(shifted(own, size), shifted(trial, size), table[at.NOISES])
    weight = _weigh(table, trial, other)
    odds = prepared + weight - real[at.PREPARED_VALUE] - real[at.LOG_WEIGHT]
    back = _log_proposal(table, own, spare) - _log_proposal(table, trial, spare)
    odds = real[at.POWER] * (odds + back) - (back if walks else 0.0)
    chance = math.exp(min(odds, 0.0)) if abs(odds) < math.inf else 0.0
    if uniform(random) < chance and _is_inside(table, trial):
        copy(trial, own, _length(table))
        table[at.SIDE], real[at.PREPARED_VALUE], real[at.LOG_WEIGHT] = other, prepared, weight
    return chance


@summing_kernel
def _rotate(noise: Any, velocity: Any, gradient: Any, angle: float, kick: float, size: int) -> None:
    """A kick, and the exact motion under the standard normal density."""
    never_inline()
    cos, sin = math.cos(angle), math.sin(angle)
    for index in range(size):
        speed = velocity[index] + kick * gradient[index]
        noise[index], velocity[index] = cos * noise[index] + sin * speed, cos * speed - sin * noise[index]


@kernel
def _stage(step: int, steps: int) -> tuple[float, float, float]:
    """A step's share of the path, and those of the kicks before and after it.

    They are the nodes and weights of Lobatto's rule, which cancel most of the error that is linear in the
    kicks (Laskar and Robutel 2001). An even number of steps repeats Simpson's.
    """
    if steps == 1:
        return 1.0, 0.5, 0.5
    if steps == 3:
        share = 5**-0.5 if step == 1 else (1 - 5**-0.5) / 2
        return share, 1 / 12 if step == 0 else 5 / 24, 1 / 12 if step == 2 else 5 / 24
    return 1 / steps, (1 + step % 2) / (3 * steps), (2 - step % 2) / (3 * steps)


@kernel
def _move_noise(table: Any, real: Any, random: Any) -> float:
    """Split Hamiltonian Monte Carlo (Shahbaba and others 2014). It gives the chance of acceptance.

    A path may cross a limit and come back. The chance leaves limits out, as shorter steps would not help.
    """
    own, size = shifted(real, at.STATE), table[at.NOISES]
    trial = shifted(own, _length(table))
    noise, velocity = shifted(trial, table[at.HYPERS]), shifted(trial, _length(table))
    gradient, turn = shifted(noise, size), _ANGLES[0] + (_ANGLES[1] - _ANGLES[0]) * uniform(random)
    wanted = min(turn / real[at.STEP_SIZE], at.MOST_STEPS) * (3 if uniform(random) < _CAREFUL else 1)
    unit = 1 if wanted < 4 else 2
    steps = max(1, unit * int64(wanted / unit + uniform(random)))
    copy(own, trial, table[at.HYPERS] + 2 * size)
    fill_normal(random, velocity, size)
    weight, power = real[at.LOG_WEIGHT], real[at.POWER]
    before = power * weight - (dot(noise, noise, size) + dot(velocity, velocity, size)) / 2
    for step in range(steps):
        share, first, second = _stage(step, steps)
        _rotate(noise, velocity, gradient, turn * share, power * turn * first, size)
        weight = _weigh(table, trial, table[at.SIDE])
        if not abs(weight) < math.inf:
            return 0.0
        add_scaled(velocity, power * turn * second, gradient, size)
    odds = power * weight - (dot(noise, noise, size) + dot(velocity, velocity, size)) / 2 - before
    chance = math.exp(min(odds, 0.0)) if abs(odds) < math.inf else 0.0
    if uniform(random) < chance and _is_inside(table, trial):
        copy(trial, own, _length(table))
        real[at.LOG_WEIGHT] = weight
    return chance


@kernel
def _iterate(table: Any, real: Any, random: Any) -> None:
    table[at.ITERATIONS] += 1
    table[at.ADAPTING] += table[at.ADAPTING] > 0
    gain = 1 / (2 + table[at.ADAPTING] / 4)
    if table[at.NOISES]:
        chance = _move_noise(table, real, random)
        real[at.STEP_ACCEPTS] += chance
        if table[at.ADAPTING]:
            size = real[at.STEP_SIZE] * math.exp(gain * (chance - real[at.TARGET_ACCEPT]))
            real[at.STEP_SIZE] = min(max(size, _ANGLES[0] / at.MOST_STEPS), _ANGLES[1])
    if not table[at.HYPERS]:
        return
    real[at.JUMP_ACCEPTS] += _move_hypers(table, real, random, False)
    if table[at.ITERATIONS] % table[at.WALK_EVERY] == 0:
        chance = _move_hypers(table, real, random, True)
        if table[at.ADAPTING]:
            real[at.WALK_SIZE] *= math.exp(0.3 * (chance - _WALK_ACCEPT))


@export("float64", "int64*", "float64*")
def evaluate(table: Any, real: Any) -> float:
    """At the chain's own point, after that or the target has changed."""
    own = shifted(real, at.STATE)
    real[at.PREPARED_VALUE] = _prepare(table, own, table[at.SIDE])
    real[at.LOG_WEIGHT] = _weigh(table, own, table[at.SIDE])
    return real[at.PREPARED_VALUE] + real[at.LOG_WEIGHT]


@export("void", "int64*", "float64*", "uint64*", "float64*", "float64*", "int64")
def drive(table: Any, real: Any, random: Any, positions: Any, heights: Any, rows: int) -> None:
    """Record the hyperparameters and the latents, with the whitened log density, until there are `rows`."""
    own, hypers, size = shifted(real, at.STATE), table[at.HYPERS], table[at.NOISES]
    while table[at.ROW] < rows and not pointer_at(table[at.STOP], int64)[0]:
        for _ in range(table[at.SPACING]):
            _iterate(table, real, random)
        row, noise = shifted(positions, table[at.ROW] * (hypers + table[at.LATENTS])), shifted(own, hypers)
        copy(own, row, hypers)
        copy(shifted(noise, 2 * size), shifted(row, hypers), table[at.LATENTS])
        square = 0.0 if table[at.TEMPERED] else dot(noise, noise, size)
        heights[table[at.ROW]] = real[at.PREPARED_VALUE] + real[at.LOG_WEIGHT] - square / 2
        table[at.ROW] += 1
