"""The Gibbs library: the native loop over sweeps and their stages."""

import math
from typing import Any

from numba import float64, int64

from conjugo.engines.gibbs.kernels import layout as at
from conjugo.engines.gibbs.kernels.slices import QUICK_GAIN, SLOW_GAIN, slice_stage
from conjugo.engines.gibbs.kernels.variates import log_dirichlet, log_gamma, truncated_normal
from conjugo.native.export import call_pointer, export, kernel, pointer_at, shifted
from conjugo.numerics.kernels.random import fill_normal, uniform

LARGEST_LOG = 709.0


@kernel
def _variate(kind: int, random: Any, first: Any, stride: int) -> float:
    """One variate, whose parameters lie `stride` apart."""
    if kind == at.TRUNCATED_NORMAL:
        return truncated_normal(random, first[0], first[stride], first[2 * stride], first[3 * stride])
    if kind == at.LOGIT_BETA:
        return log_gamma(random, first[0]) - log_gamma(random, first[stride])
    if kind == at.LOG_GAMMA:
        value = first[stride] + first[2 * stride] * log_gamma(random, first[0])
    else:
        value = math.log(first[0]) - math.log(uniform(random)) / first[stride]
    return value if value < LARGEST_LOG else math.nan


@kernel
def _draw_stage(record: Any, state: Any, random: Any) -> None:
    """A block whose draw is not finite stays as it was: the target is then cut to what floats can hold."""
    kind, blocks, length = record[at.KIND], record[at.BLOCKS], record[at.LENGTH]
    work = pointer_at(record[at.WORK], float64)
    call_pointer(record[at.FUNCTION], (state, work, pointer_at(record[at.CONTEXT], float64)))
    for block in range(blocks):
        drawn, values = shifted(work, block * length), shifted(state, record[at.OFFSET] + block * length)
        if kind == at.LOG_DIRICHLET:
            log_dirichlet(random, drawn, length)
        elif kind != at.COPY:
            drawn[0] = _variate(kind, random, drawn, blocks)
        finite = True
        for index in range(length):
            finite &= abs(drawn[index]) < math.inf
        if not finite:
            record[at.FAILURES] += 1
            continue
        for index in range(length):
            values[index] = drawn[index]


@kernel
def _sweep(table: Any, state: Any, random: Any) -> None:
    table[at.SWEEPS] += 1
    done, tuning = table[at.SWEEPS], table[at.TUNING_SWEEPS]
    gain = QUICK_GAIN if 2 * done <= tuning else SLOW_GAIN if done <= tuning else 0.0
    for index in range(table[at.STAGES]):
        record = shifted(table, at.RECORDS + index * at.RECORD_SIZE)
        kind = record[at.KIND]
        if kind == at.NOISE:
            fill_normal(random, shifted(state, record[at.OFFSET]), record[at.BLOCKS] * record[at.LENGTH])
        elif kind == at.SLICE:
            slice_stage(record, state, random, gain)
        elif kind == at.DISCRETE:
            call_pointer(record[at.FUNCTION], (state, random, pointer_at(record[at.CONTEXT], float64)))
        else:
            _draw_stage(record, state, random)


@export("int64", "int64*", "float64*", "uint64*", "float64*", "int64", "int64")
def drive(table: Any, state: Any, random: Any, rows: Any, count: int, spacing: int) -> int:
    """Record the state `count` times, `spacing` sweeps apart. Returns how many were made before a stop."""
    size = table[at.RECORDED]
    for row in range(count):
        for _ in range(spacing):
            if pointer_at(table[at.STOP], int64)[0]:
                return row
            _sweep(table, state, random)
        for index in range(size):
            rows[row * size + index] = state[index]
    return count
