"""Hidden Markov chains: the forward-backward algorithm, sampled paths and the Viterbi path (Rabiner 1989).

The inputs are logarithms: initial[batch, size], transition[batch, size, size], emission[batch, length, size].
"""

import math
from typing import Any

from conjugo.native.export import export, kernel, shifted

_POINTER = "float64*"
# While every predicted probability is above this, what underflow drops (under 1e-208) cannot come to matter.
_SMALL = 1e-100


@kernel
def _fill(out: Any, count: int, value: float) -> None:
    for k in range(count):
        out[k] = value


@kernel
def _filter_scaled(filtered: Any, predicted: Any, moves: Any, emission: Any, length: int, size: int) -> float:
    """The log likelihood, given the first prediction; NaN if only logarithms can be trusted."""
    total, product = 0.0, 1.0
    for t in range(length):
        row, prior, now = (
            shifted(emission, t * size),
            shifted(predicted, t * size),
            shifted(filtered, t * size),
        )
        peak, mass = row[0], 0.0
        for j in range(1, size):
            peak = row[j] if row[j] > peak else peak
        for j in range(size):
            now[j] = prior[j] * math.exp(row[j] - peak)
            mass += now[j]
        if not mass >= _SMALL:
            return math.nan
        total, product, scale = total + peak, product * mass, 1 / mass
        if product < _SMALL:
            total, product = total + math.log(product), 1.0
        for j in range(size):
            now[j] *= scale
        for j in range(size):
            ahead = 0.0
            for i in range(size):
                ahead += now[i] * moves[i * size + j]
            if not ahead >= _SMALL:
                return math.nan
            prior[size + j] = ahead
    return total + math.log(product)


@kernel
def _log_dot(a: Any, b: Any, stride: int, size: int) -> float:
    """log of the sum over i of exp(a[i] + b[i * stride])."""
    peak, mass = -math.inf, 0.0
    for i in range(size):
        term = a[i] + b[i * stride]
        peak = term if term > peak or term != term else peak
    if peak == -math.inf:
        return peak
    for i in range(size):
        mass += math.exp(a[i] + b[i * stride] - peak)
    return peak + math.log(mass)


@kernel
def _filter_logs(
    filtered: Any, predicted: Any, initial: Any, transition: Any, emission: Any, length: int, size: int
) -> float:
    total = 0.0
    for j in range(size):
        predicted[j] = initial[j]
    for t in range(length):
        row, prior, now = (
            shifted(emission, t * size),
            shifted(predicted, t * size),
            shifted(filtered, t * size),
        )
        mass = _log_dot(prior, row, 1, size)
        total += mass
        if not math.isfinite(mass):
            break
        for j in range(size):
            now[j] = prior[j] + (row[j] - mass)
        for j in range(size):
            prior[size + j] = _log_dot(now, shifted(transition, j), size, size)
    return total


@kernel
def _smooth(states: Any, counts: Any, predicted: Any, moves: Any, length: int, size: int, logs: bool) -> None:
    """Filtered to smoothed in place: P(i then j) = filtered[i] moves[i, j] / predicted[j] * smoothed[j]."""
    for k in range(max(length - 1, 0) * size, length * size if logs else 0):
        states[k] = math.exp(states[k])
    for t in range(length - 2, -1, -1):
        now, later, prior = (
            shifted(states, t * size),
            shifted(states, (t + 1) * size),
            shifted(predicted, (t + 1) * size),
        )
        for i in range(size):
            filtered, smoothed = now[i], 0.0
            for j in range(size):
                if not logs:
                    pair = filtered * moves[i * size + j] / prior[j] * later[j]
                elif later[j] > 0:
                    pair = math.exp(filtered + moves[i * size + j] - prior[j]) * later[j]
                else:
                    pair = 0.0
                counts[i * size + j] += pair
                smoothed += pair
            now[i] = smoothed


@export("float64", *[_POINTER] * 4, *["int64"] * 3)
def forward_backward(
    out: Any, initial: Any, transition: Any, emission: Any, batch: int, length: int, size: int
) -> float:
    """Writes log likelihoods, expected transition counts and state probabilities, one block after another.

    After them it needs room for (length + 1 + size) * size more numbers.
    """
    square, cells = size * size, length * size
    moves = shifted(out, batch * (1 + square + cells))
    predicted = shifted(moves, square)
    for item in range(batch):
        counts, states = (
            shifted(out, batch + item * square),
            shifted(out, batch * (1 + square) + item * cells),
        )
        first, steps = shifted(initial, item * size), shifted(transition, item * square)
        rows = shifted(emission, item * cells)
        for j in range(size):
            predicted[j] = math.exp(first[j])
        for k in range(square):
            moves[k], counts[k] = math.exp(steps[k]), 0.0
        total = _filter_scaled(states, predicted, moves, rows, length, size)
        logs = total != total
        out[item] = _filter_logs(states, predicted, first, steps, rows, length, size) if logs else total
        if math.isfinite(out[item]):
            _smooth(states, counts, predicted, steps if logs else moves, length, size, logs)
        else:
            _fill(counts, square, math.nan)
            _fill(states, cells, math.nan)
    return 0.0


@kernel
def _choose(a: Any, b: Any, stride: int, size: int, uniform: float) -> int:
    """A draw of i with probability in proportion to exp(a[i] + b[i * stride])."""
    mass, chosen = _log_dot(a, b, stride, size), 0
    for i in range(size):
        share = math.exp(a[i] + b[i * stride] - mass)
        if share > 0 and uniform >= 0:
            chosen = i
        uniform -= share
    return chosen


@export("float64", *[_POINTER] * 5, *["int64"] * 3)
def sample_paths(
    paths: Any, work: Any, initial: Any, transition: Any, emission: Any, batch: int, length: int, size: int
) -> float:
    """Turns uniform numbers in paths[batch, length] into states. `work` has (2 length + 1) size places."""
    cells = length * size
    for item in range(batch):
        path, steps = shifted(paths, item * length), shifted(transition, item * size * size)
        first, rows = shifted(initial, item * size), shifted(emission, item * cells)
        if not math.isfinite(_filter_logs(work, shifted(work, cells), first, steps, rows, length, size)):
            _fill(path, length, math.nan)
            continue
        column, stride = shifted(work, cells), 0  # the last state has no successor to weigh it
        column[0] = 0.0
        for t in range(length - 1, -1, -1):
            state = _choose(shifted(work, t * size), column, stride, size, path[t])
            path[t], column, stride = state, shifted(steps, state), size
    return 0.0


@kernel
def _best(a: Any, b: Any, stride: int, size: int) -> int:
    best = 0
    for i in range(1, size):
        best = i if a[i] + b[i * stride] > a[best] + b[best * stride] else best
    return best


@export("float64", *[_POINTER] * 5, *["int64"] * 3)
def best_paths(
    paths: Any, work: Any, initial: Any, transition: Any, emission: Any, batch: int, length: int, size: int
) -> float:
    """The most probable paths, with the arguments of `sample_paths`."""
    cells = length * size
    for item in range(batch if length else 0):
        path, steps = shifted(paths, item * length), shifted(transition, item * size * size)
        rows = shifted(emission, item * cells)
        for j in range(size):
            work[j] = initial[item * size + j] + rows[j]
        for t in range(1, length):
            before = shifted(work, (t - 1) * size)
            for j in range(size):
                i = _best(before, shifted(steps, j), size, size)
                before[size + j] = before[i] + steps[i * size + j] + rows[t * size + j]
        column, stride = shifted(work, cells), 0
        column[0] = 0.0
        for t in range(length - 1, -1, -1):
            state = _best(shifted(work, t * size), column, stride, size)
            path[t], column, stride = state, shifted(steps, state), size
        if not math.isfinite(work[cells - size + int(path[length - 1])]):
            _fill(path, length, math.nan)
    return 0.0
