"""One step of an explicit or an implicit method, and the size of its error."""

import math
from typing import Any, NamedTuple

from conjugo.ir.kernels.dense.lu import factorise, substitute_vector
from conjugo.ir.kernels.dense.memory import all_finite, copy, fill
from conjugo.ir.kernels.ode import layout as at
from conjugo.native.export import call_pointer, kernel, never_inline, shifted

_COLUMNS = 6  # of the extrapolation table, which is the implicit method's order
# With no absolute tolerance, accuracy is relative down to this share of an element's own peak ...
_OF_OWN_PEAK = 1e-8
_OF_ANY_PEAK = 1e-17  # ... and an error below this share of the highest peak is rounding.
_SENSITIVITY_SLACK = 10.0
_OF_STATE = 1e-3  # this share of the state's allowance covers a sensitivity that is only rounding
_USUAL_ELASTICITY, _MOST_TIGHTENING, _TIGHTEST = 10.0, 1e5, 1e-13
# A step this much smaller than the time is crossing a jump, which can be placed no better than the second.
_TINY_STEP, _TIME_ROUNDING = 1e-10, 1e-13


class Solver(NamedTuple):
    """Compiled functions as (address, table), and pointers to work space."""

    settings: Any
    size: int
    block: int
    others: int  # the switches, the parameters and the time, which follow the state in `point`
    rate: Any
    jacobian: Any
    progress: Any
    state: Any
    slope: Any
    new_state: Any
    new_slope: Any
    error: Any
    peaks: Any
    scales: Any  # for each block of first derivatives, the size of the value that they are taken in
    stages: Any
    point: Any
    matrices: Any


@kernel
def evaluate(solver: Any, time: float, out: Any) -> None:
    """The derivative at the state in `point`."""
    solver.point[solver.size + solver.others - 1] = time
    call_pointer(solver.rate[0], (solver.point, out, solver.rate[1]))


@kernel
def explicit_step(solver: Any, t: float, h: float) -> None:
    """Dormand and Prince (1980), "A family of embedded Runge-Kutta formulae", of orders 5 and 4."""
    size, y, point, k1, k7 = solver.size, solver.state, solver.point, solver.slope, solver.new_slope
    k2, k3, k4 = solver.stages, shifted(solver.stages, size), shifted(solver.stages, 2 * size)
    k5, k6 = shifted(solver.stages, 3 * size), shifted(solver.stages, 4 * size)
    for i in range(size):
        point[i] = y[i] + h / 5 * k1[i]
    evaluate(solver, t + h / 5, k2)
    for i in range(size):
        point[i] = y[i] + h * (3 / 40 * k1[i] + 9 / 40 * k2[i])
    evaluate(solver, t + 3 / 10 * h, k3)
    for i in range(size):
        point[i] = y[i] + h * (44 / 45 * k1[i] - 56 / 15 * k2[i] + 32 / 9 * k3[i])
    evaluate(solver, t + 4 / 5 * h, k4)
    for i in range(size):
        early = 19372 / 6561 * k1[i] - 25360 / 2187 * k2[i] + 64448 / 6561 * k3[i]
        point[i] = y[i] + h * (early - 212 / 729 * k4[i])
    evaluate(solver, t + 8 / 9 * h, k5)
    for i in range(size):
        early = 9017 / 3168 * k1[i] - 355 / 33 * k2[i] + 46732 / 5247 * k3[i]
        point[i] = y[i] + h * (early + 49 / 176 * k4[i] - 5103 / 18656 * k5[i])
    evaluate(solver, t + h, k6)
    for i in range(size):
        early = 35 / 384 * k1[i] + 500 / 1113 * k3[i] + 125 / 192 * k4[i]
        point[i] = y[i] + h * (early - 2187 / 6784 * k5[i] + 11 / 84 * k6[i])
    evaluate(solver, t + h, k7)
    for i in range(size):
        early = 71 / 57600 * k1[i] - 71 / 16695 * k3[i] + 71 / 1920 * k4[i]
        solver.error[i] = h * (early - 17253 / 339200 * k5[i] + 22 / 525 * k6[i] - 1 / 40 * k7[i])
        solver.new_state[i] = point[i]


@kernel
def _linearise(solver: Any, state: Any, t: float) -> float:
    """Find the transposed Jacobian of the state alone, and return the number of its smooth piece."""
    block, point = solver.block, shifted(solver.point, solver.size - solver.block)
    copy(point, state, block)
    point[block + solver.others - 1] = t
    call_pointer(solver.jacobian[0], (point, solver.matrices, solver.jacobian[1]))
    for k in range(block * block):  # any matrix keeps the method's order, so 0 may stand in for infinity
        solver.matrices[k] = solver.matrices[k] if abs(solver.matrices[k]) < math.inf else 0.0
    return float(solver.matrices[block * block])


@kernel
def _factors(solver: Any) -> Any:
    count = solver.block * solver.block
    return shifted(solver.matrices, count + 1), shifted(solver.matrices, 2 * count + 1)


@kernel
def _euler_steps(solver: Any, change: Any, t: float, h: float, count: int) -> None:
    """The change in the state over `count` linearly implicit Euler steps of length h."""
    size, block, slope = solver.size, solver.block, solver.new_slope
    lu, pivots = _factors(solver)
    for i in range(block):
        for j in range(block):
            lu[i * block + j] = (1.0 if i == j else 0.0) - h * solver.matrices[j * block + i]
    if factorise(lu, pivots, block) != 1:  # a negative determinant means a step past a pole of the method
        fill(change, size, math.nan)
        return
    for i in range(size):
        change[i], slope[i], solver.point[i] = 0.0, solver.slope[i], solver.state[i]
    for done in range(count):
        for first in range(0, size, block):
            # The sensitivities see the state after its own step, as their coupling to it is stiff too.
            if first == block or (done and not first):
                evaluate(solver, t + done * h, slope)
            substitute_vector(shifted(slope, first), lu, pivots, block)
            for i in range(first, first + block):
                change[i] += h * slope[i]
                solver.point[i] = solver.state[i] + change[i]


@kernel
def _add_crossing_error(solver: Any, h: float) -> None:
    """Extrapolation is blind to a jump or a corner near an end of the step. The slopes bound its effect."""
    bound, (lu, pivots) = solver.stages, _factors(solver)
    for i in range(solver.block):
        bound[i] = h * (solver.new_slope[i] - solver.slope[i])
    substitute_vector(bound, lu, pivots, solver.block)
    for i in range(solver.block):
        solver.error[i] += abs(bound[i])


@kernel
def implicit_step(solver: Any, t: float, h: float) -> None:
    """Extrapolation of the linearly implicit Euler method (Hairer and Wanner 1996, section IV.9).

    It needs no Newton iteration and no exact Jacobian, so one small factorisation serves every sensitivity.
    """
    never_inline()
    size, table, piece = solver.size, solver.stages, _linearise(solver, solver.state, t)
    for row in range(_COLUMNS):
        _euler_steps(solver, shifted(table, row * size), t, h / (row + 2), row + 2)
        for earlier in range(row - 1, -1, -1):
            coarse, weight = shifted(table, earlier * size), (earlier + 2) / (row - earlier)
            for i in range(size):
                coarse[i] = coarse[size + i] + weight * (coarse[size + i] - coarse[i])
    for i in range(size):
        solver.point[i] = solver.new_state[i] = solver.state[i] + table[i]
        solver.error[i] = abs(table[i] - table[size + i])
    evaluate(solver, t + h, solver.new_slope)
    # Factors that failed must not be used, and they leave NaN.
    if piece and all_finite(table, size) and _linearise(solver, solver.new_state, t + h) != piece:
        _add_crossing_error(solver, h)


@kernel
def _largest(values: Any, count: int) -> float:
    largest = 0.0
    for k in range(count):
        largest = max(largest, abs(values[k]))
    return largest


@kernel
def _sensitivity_rtol(solver: Any, first: int, state_peak: float) -> float:
    """Looser than the state's, except in a surge, as when an oscillator jumps: the errors outlast that."""
    size = _largest(shifted(solver.new_state, first), solver.block)
    surge = size * solver.scales[first // solver.block] / (_USUAL_ELASTICITY * state_peak)
    rtol = _SENSITIVITY_SLACK * solver.settings[at.RTOL]
    return max(rtol / min(surge, _MOST_TIGHTENING), _TIGHTEST) if surge > 1 else rtol


@kernel
def error_size(solver: Any, t: float, h: float) -> float:
    """The largest error of a step, over what the tolerances allow. Infinite unless all is finite."""
    block, old, new = solver.block, solver.state, solver.new_state
    peaks, allowed = solver.peaks, solver.stages
    if not all_finite(new, 3 * solver.size):  # the slope and the error follow it
        return math.inf
    rtol, atol = solver.settings[at.RTOL], solver.settings[at.ATOL]
    own_share, any_share = (_OF_OWN_PEAK, _OF_ANY_PEAK) if atol < 0 else (0.0, 0.0)
    rounding, worst, state_peak = _TIME_ROUNDING * t if h < _TINY_STEP * t else 0.0, 0.0, 0.0
    for first in range(0, solver.size, block):
        highest = max(_largest(shifted(peaks, first), block), _largest(shifted(new, first), block))
        least = max(atol, any_share * highest, 1e-300)
        share = _OF_STATE / max(solver.scales[first // block], 1.0)
        if first:
            rtol = _sensitivity_rtol(solver, first, state_peak)
        else:
            state_peak = highest
        for i in range(first, first + block):
            allowance = least + rtol * (max(abs(old[i]), abs(new[i])) + own_share * peaks[i])
            if rounding:
                allowance += rounding * max(abs(solver.slope[i]), abs(solver.new_slope[i]))
            if first:
                allowance += share * allowed[i - first]
            else:
                allowed[i] = allowance
            if abs(solver.error[i]) > worst * allowance:
                worst = abs(solver.error[i]) / allowance
    return worst
