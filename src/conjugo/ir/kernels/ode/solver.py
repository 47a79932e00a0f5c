"""Solving a batch of systems from time 0, with adaptive steps that land on each time asked for.

Stiffness is measured by trial: now and then the other method tries a step that would make it the cheaper one,
and takes over if that step is accurate.
"""

import math
from typing import Any

from numba import types

from conjugo.ir.kernels.dense.memory import address_of, all_finite, copy, fill
from conjugo.ir.kernels.ode import layout as at
from conjugo.ir.kernels.ode.steps import Solver, error_size, evaluate, explicit_step, implicit_step
from conjugo.native.export import export, kernel, never_inline, pointer_at, shifted

_TIME, _STEP, _LONGEST, _STEPS_LEFT, _STIFF, _UNTIL_TRIAL, _WAIT = range(7)  # in `progress`
_FIRST_WAIT, _LONGEST_WAIT = 40.0, 320.0  # steps between trials
_SAFETY, _LEAST_GROWTH, _MOST_GROWTH = 0.85, 0.1, 8.0
_SMALLEST_STEP = 4e-16  # as a share of the time


@kernel
def _key(value: float) -> float:
    return value if value == value else math.inf


@kernel
def _before(major: Any, minor: Any, first: float, second: float) -> bool:
    left, right = _key(major[int(first)]), _key(major[int(second)])
    return left < right or (left == right and _key(minor[int(first)]) < _key(minor[int(second)]))


@kernel
def _sift(order: Any, major: Any, minor: Any, parent: int, count: int) -> None:
    while 2 * parent + 1 < count:
        child = 2 * parent + 1
        if child + 1 < count and _before(major, minor, order[child], order[child + 1]):
            child += 1
        if not _before(major, minor, order[parent], order[child]):
            return
        order[parent], order[child] = order[child], order[parent]
        parent = child


@kernel
def _sort(order: Any, major: Any, minor: Any, count: int) -> None:
    """Positions in the order of two keys, with NaN last, by heapsort."""
    never_inline()
    in_order = True
    for k in range(count):
        order[k] = k
        in_order = in_order and not (k > 0 and _before(major, minor, order[k], order[k - 1]))
    if in_order:
        return
    for parent in range(count // 2 - 1, -1, -1):
        _sift(order, major, minor, parent, count)
    for last in range(count - 1, 0, -1):
        order[0], order[last] = order[last], order[0]
        _sift(order, major, minor, 0, last)


@kernel
def _attempt(solver: Any, h: float, target: float, stiff: bool) -> float:
    """Take a step if it is accurate, and return its error over the tolerance."""
    never_inline()
    progress, t = solver.progress, solver.progress[_TIME]
    if stiff:
        implicit_step(solver, t, h)
    else:
        explicit_step(solver, t, h)
    error, lands = error_size(solver, t, h), h >= target - t
    if error <= 1:
        for i in range(solver.size):
            solver.state[i], solver.slope[i] = solver.new_state[i], solver.new_slope[i]
            solver.peaks[i] = max(solver.peaks[i], abs(solver.new_state[i]))
        progress[_TIME] = target if lands else t + h
    progress[_STEPS_LEFT] -= 0 if lands and error <= 1 else 1
    return error


@kernel
def _try_other_method(solver: Any, h: float, target: float) -> bool:
    """In place of a step of length h. False if there is no room for one that would be cheaper."""
    progress, cost = solver.progress, solver.settings[at.IMPLICIT_COST]
    stiff = progress[_STIFF] == 0
    h = h * cost if stiff else h / cost
    if h > min(target - progress[_TIME], progress[_LONGEST]):
        return False
    if _attempt(solver, h, target, stiff) <= 1:
        progress[_STIFF], progress[_STEP], progress[_WAIT] = 1 - progress[_STIFF], h, _FIRST_WAIT
    else:
        progress[_WAIT] = min(2 * progress[_WAIT], _LONGEST_WAIT)
    progress[_UNTIL_TRIAL] = progress[_WAIT]
    return True


@kernel
def _advance(solver: Any, target: float) -> bool:
    """Whether the solution could be taken on to this time."""
    never_inline()
    progress = solver.progress
    while progress[_TIME] < target:
        if progress[_STEPS_LEFT] < 0 or not progress[_STEP] > _SMALLEST_STEP * progress[_TIME]:
            return False
        h = min(progress[_STEP], progress[_LONGEST], target - progress[_TIME])
        if progress[_UNTIL_TRIAL] <= 0 and _try_other_method(solver, h, target):
            continue
        progress[_UNTIL_TRIAL] -= 1
        stiff = progress[_STIFF] != 0
        error = _attempt(solver, h, target, stiff)
        growth = max(_LEAST_GROWTH, _SAFETY * error ** (-1 / 6 if stiff else -1 / 5))
        # A step that was cut short to land on a time says little against the one that was planned.
        progress[_STEP] = min(h * growth, max(h * _MOST_GROWTH, progress[_STEP]))
    return True


@kernel
def _refresh_slope(solver: Any) -> bool:
    copy(solver.point, solver.state, solver.size)
    evaluate(solver, solver.progress[_TIME], solver.slope)
    return bool(all_finite(solver.state, 2 * solver.size))  # the slope follows it


@kernel
def _begin(solver: Any, values: Any, last_time: float) -> bool:
    settings, progress, size, block = solver.settings, solver.progress, solver.size, solver.block
    switches = int(settings[at.SWITCHES])
    copy(solver.state, values, block)
    copy(shifted(solver.state, block), shifted(settings, at.SETTINGS + switches), size - block)
    copy(shifted(solver.point, size), shifted(values, block), solver.others - 1)
    for k in range(switches):
        solver.point[size + k] = 1.0 if values[block + k] <= 0 else 0.0
    for i in range(size):
        solver.peaks[i] = abs(solver.state[i])
    columns = shifted(settings, at.SETTINGS + switches + size - block)
    for k in range(size // block):
        solver.scales[k] = abs(values[int(columns[k])]) if columns[k] >= 0 else 0.0
    progress[_TIME], progress[_STIFF], progress[_STEPS_LEFT] = 0.0, 0.0, settings[at.MAX_STEPS]
    progress[_UNTIL_TRIAL], progress[_WAIT] = _FIRST_WAIT, _FIRST_WAIT
    progress[_LONGEST] = settings[at.LONGEST_STEP] * last_time
    finite, height, speed = _refresh_slope(solver), 0.0, 0.0
    for i in range(block):
        height, speed = max(height, solver.peaks[i]), max(speed, abs(solver.slope[i]))
    progress[_STEP] = 0.01 * (height / speed if 0 < height < speed * last_time else last_time)
    return bool(finite)


@kernel
def _flip(solver: Any, switch: int) -> bool:
    """A later switch would leave the state with the earlier slope for longer, which is its sensitivity."""
    copy(solver.new_slope, solver.slope, solver.size)
    solver.point[solver.size + switch] = 1.0
    _refresh_slope(solver)
    offset = int(solver.settings[at.SETTINGS + switch])
    for i in range(int(solver.settings[at.JUMP_SIZE]) if offset else 0):
        solver.state[offset + i] += solver.new_slope[i] - solver.slope[i]
    return bool(_refresh_slope(solver))


@kernel
def _solve_one(solver: Any, out: Any, stride: int, values: Any, times: Any, rows: Any, count: int) -> None:
    """At these rows, which are in the order of their times. NaN from where it fails."""
    never_inline()
    switches, moments = int(solver.settings[at.SWITCHES]), shifted(values, solver.block)
    order, flipped, last_time = shifted(solver.progress, at.PROGRESS), 0, 0.0
    _sort(order, moments, moments, switches)
    for k in range(count):
        last_time = times[int(rows[k])] if times[int(rows[k])] < math.inf else last_time
    sound = _begin(solver, values, last_time)
    for k in range(count):
        time, result = times[int(rows[k])], shifted(out, int(rows[k]) * stride)
        reachable = 0 <= time < math.inf
        while sound and reachable and flipped < switches and moments[int(order[flipped])] < time:
            switch = int(order[flipped])
            sound = moments[switch] <= 0 or (_advance(solver, moments[switch]) and _flip(solver, switch))
            flipped += 1
        sound = sound and (not reachable or _advance(solver, time))
        if sound and reachable:
            copy(result, solver.state, solver.size)
        else:
            fill(result, solver.size, math.nan)


@kernel
def _installed(function: Any, room: Any) -> Any:
    """A compiled function with a table and scratch space of its own, and the room after those."""
    count, table = function[at.ENTRIES], pointer_at(address_of(room), types.int64)
    scratch = shifted(room, count)
    for k in range(count):
        table[k] = function[at.FUNCTION + k] + function[at.FUNCTION + count + k] * address_of(scratch)
    return (function[at.ADDRESS], table), shifted(scratch, function[at.SCRATCH])


@kernel
def _solver(settings: Any, rate: Any, jacobian: Any, room: Any) -> Any:
    size, block = int(settings[at.SIZE]), int(settings[at.BLOCK])
    others = int(settings[at.WIDTH]) - block + 1
    rate_call, room = _installed(rate, room)
    jacobian_call, progress = _installed(jacobian, room)
    state = shifted(progress, at.PROGRESS + int(settings[at.SWITCHES]))
    point = shifted(state, at.VECTORS * size)
    return Solver(
        settings=settings,
        size=size,
        block=block,
        others=others,
        rate=rate_call,
        jacobian=jacobian_call,
        progress=progress,
        state=state,
        slope=shifted(state, size),
        new_state=shifted(state, 2 * size),
        new_slope=shifted(state, 3 * size),
        error=shifted(state, 4 * size),
        peaks=shifted(state, 5 * size),
        scales=shifted(state, 6 * size),
        stages=shifted(state, 7 * size),
        point=point,
        matrices=shifted(point, size + others),
    )


@export("float64", *["float64*"] * 5, "int64*", "int64*", *["int64"] * 3)
def solve(
    out: Any,
    values: Any,
    times: Any,
    groups: Any,
    settings: Any,
    rate: Any,
    jacobian: Any,
    systems: int,
    rows: int,
    grouped: int,
) -> float:
    """out[row, system] is the state at times[row]. If `grouped`, out[row] is that of system groups[row]."""
    size, width = int(settings[at.SIZE]), int(settings[at.WIDTH])
    stride = size if grouped else systems * size
    order = shifted(out, rows * stride)
    solver = _solver(settings, rate, jacobian, shifted(order, rows))
    _sort(order, groups if grouped else times, times, rows)
    first = 0
    for system in range(systems):
        last = first if grouped else rows
        while last < rows and (system == systems - 1 or groups[int(order[last])] <= system):
            last += 1
        own, results = shifted(values, system * width), out if grouped else shifted(out, system * size)
        if last > first:
            _solve_one(solver, results, stride, own, times, shifted(order, first), last - first)
        first = last if grouped else 0
    return 0.0
