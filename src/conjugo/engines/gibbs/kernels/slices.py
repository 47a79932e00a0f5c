"""Slice sampling by shrinkage (Neal 2003). One evaluation serves an element of every independent block."""

import math
from typing import Any

from numba import float64, int64

from conjugo.engines.gibbs.kernels import layout as at
from conjugo.native.export import call_pointer, kernel, pointer_at, shifted
from conjugo.numerics.kernels.random import uniform

WIDTH = 10.0  # typical jumps
WIDE_SHARE, WIDENING = 0.05, 100.0  # some slices start wider, to reach far tails and other modes
LARGEST_JUMP = 1e150
MOST_SHRINKS = 200
QUICK_GAIN, SLOW_GAIN = 0.5, 0.03  # the first can halve or double a width in each sweep


@kernel
def _row(record: Any, row: int) -> Any:
    return shifted(pointer_at(record[at.WORK], float64), row * record[at.BLOCKS])


@kernel
def _evaluate(record: Any, state: Any, densities: Any) -> None:
    call_pointer(record[at.FUNCTION], (state, densities, pointer_at(record[at.CONTEXT], float64)))
    for block in range(record[at.BLOCKS]):
        if not densities[block] < math.inf:
            densities[block] = -math.inf


@kernel
def _shrink(record: Any, state: Any, random: Any, values: Any) -> None:
    """Propose within each interval, shrinking it until a proposal passes the level. An empty one is done."""
    density, trial = _row(record, int64(at.DENSITY)), _row(record, int64(at.TRIAL))
    kept, level = _row(record, int64(at.VALUE)), _row(record, int64(at.LEVEL))
    left, right = _row(record, int64(at.LEFT)), _row(record, int64(at.RIGHT))
    length = record[at.LENGTH]
    for _ in range(MOST_SHRINKS):
        waiting = False
        for block in range(record[at.BLOCKS]):
            if left[block] < right[block]:
                values[block * length] = left[block] + uniform(random) * (right[block] - left[block])
        _evaluate(record, state, trial)
        for block in range(record[at.BLOCKS]):
            value = values[block * length]
            if not left[block] < right[block]:
                continue
            if trial[block] > level[block] or value == kept[block]:
                density[block], right[block] = trial[block], left[block]
                continue
            if value < kept[block]:
                left[block] = value
            else:
                right[block] = value
            values[block * length] = kept[block]
            waiting = True
        if not waiting:
            return


@kernel
def slice_stage(record: Any, state: Any, random: Any, gain: float) -> None:
    """Move every element once. `gain` is how far each typical jump follows the jump just made."""
    length, kept = record[at.LENGTH], _row(record, int64(at.VALUE))
    density = _row(record, int64(at.DENSITY))
    _evaluate(record, state, density)
    for element in range(length):
        values = shifted(state, record[at.OFFSET] + element)
        jumps = shifted(_row(record, int64(at.ROW_COUNT)), element)
        wide = gain < QUICK_GAIN and uniform(random) < WIDE_SHARE
        for block in range(record[at.BLOCKS]):
            kept[block] = values[block * length]
            width = max(WIDTH * jumps[block * length], 1e-14 * abs(kept[block])) * (WIDENING if wide else 1.0)
            left = kept[block] - width * uniform(random)
            _row(record, int64(at.LEFT))[block], _row(record, int64(at.RIGHT))[block] = left, left + width
            _row(record, int64(at.LEVEL))[block] = density[block] + math.log(uniform(random))
        _shrink(record, state, random, values)
        for block in range(record[at.BLOCKS]):
            jump = min(abs(values[block * length] - kept[block]), LARGEST_JUMP)
            jumps[block * length] += gain * (jump - jumps[block * length])
            if density[block] == -math.inf:
                record[at.FAILURES] += 1
