"""Gibbs and slice updates of whole numbers. One evaluation serves an element of every independent block."""

import math
from typing import Any

from numba import float64, int64

from conjugo.engines.discrete.kernels import layout as at
from conjugo.native.export import call_pointer, export, kernel, pointer_at, shifted
from conjugo.numerics.kernels.random import uniform

WIDEST = 2.0**36
WIDE_SHARE = 0.05  # of slices that start at the widest, to reach far tails and other modes
MOST_SHRINKS = 200


@kernel
def _row(record: Any, row: int) -> Any:
    return shifted(pointer_at(record[at.WORK], float64), at.ROWS + row * record[at.BLOCKS])


@kernel
def _evaluate(record: Any, position: Any, densities: Any) -> None:
    call_pointer(record[at.FUNCTION], (position, densities, pointer_at(record[at.CONTEXT], float64)))
    for block in range(record[at.BLOCKS]):
        if math.isnan(densities[block]):
            densities[block] = -math.inf


@kernel
def _put(record: Any, values: Any, block: int, partner: int, value: float) -> None:
    """Set a block's element, and the partner that keeps their total, if it has one."""
    values[block * record[at.LENGTH]] = value
    if partner != 0:
        values[block * record[at.LENGTH] + partner] = _row(record, int64(at.PAIR_TOTAL))[block] - value


@kernel
def _enumerate(record: Any, position: Any, random: Any, values: Any) -> None:
    """Visit every other value, keeping each with its share of the weight seen so far."""
    limits, length = pointer_at(record[at.WORK], float64), record[at.LENGTH]
    density, trial = _row(record, int64(at.DENSITY)), _row(record, int64(at.TRIAL))
    kept, peak = _row(record, int64(at.VALUE)), _row(record, int64(at.LEVEL))
    total = _row(record, int64(at.LEFT))  # in units of exp(peak)
    for block in range(record[at.BLOCKS]):
        peak[block], total[block] = density[block], 1.0
    for _ in range(int64(limits[at.HIGH] - limits[at.LOW])):
        for block in range(record[at.BLOCKS]):
            following = values[block * length] + 1.0
            values[block * length] = following if following <= limits[at.HIGH] else limits[at.LOW]
        _evaluate(record, position, trial)
        for block in range(record[at.BLOCKS]):
            gap = trial[block] - peak[block]
            weight = math.exp(-abs(gap))
            if gap > 0.0:
                total[block], peak[block], weight = total[block] * weight, trial[block], 1.0
            if weight > 0.0:
                total[block] += weight
                if uniform(random) * total[block] < weight:
                    kept[block], density[block] = values[block * length], trial[block]
    for block in range(record[at.BLOCKS]):
        values[block * length] = kept[block]


@kernel
def _open_slices(record: Any, random: Any, jumps: Any, partner: int) -> None:
    """Place an interval at random round each value, spread over [value, value + 1) (Neal 2003)."""
    limits, kept = pointer_at(record[at.WORK], float64), _row(record, int64(at.VALUE))
    wide = uniform(random) < WIDE_SHARE
    for block in range(record[at.BLOCKS]):
        low, high = limits[at.LOW], limits[at.HIGH]
        if partner != 0:
            total = _row(record, int64(at.PAIR_TOTAL))[block]
            low, high = max(low, total - high), min(high, total - low)
        width = 4.0 + 10.0 * jumps[block * record[at.LENGTH]] + (WIDEST if wide else 0.0)
        left = kept[block] + uniform(random) - width * uniform(random)
        _row(record, int64(at.LEFT))[block] = max(left, low, -(2.0**52))
        _row(record, int64(at.RIGHT))[block] = min(left + width, high + 1.0, 2.0**52)
        density = _row(record, int64(at.DENSITY))[block]
        _row(record, int64(at.LEVEL))[block] = density + math.log(uniform(random))


@kernel
def _slice(record: Any, position: Any, random: Any, values: Any, partner: int) -> None:
    """Propose within each interval, shrinking it until a proposal passes the level. An empty one is done."""
    density, trial = _row(record, int64(at.DENSITY)), _row(record, int64(at.TRIAL))
    kept, level = _row(record, int64(at.VALUE)), _row(record, int64(at.LEVEL))
    left, right = _row(record, int64(at.LEFT)), _row(record, int64(at.RIGHT))
    for _ in range(MOST_SHRINKS):
        waiting = False
        for block in range(record[at.BLOCKS]):
            if left[block] < right[block]:
                point = left[block] + uniform(random) * (right[block] - left[block])
                value = float64(math.floor(point)) if point < right[block] else kept[block]
                _put(record, values, block, partner, value)
                if value == kept[block]:
                    right[block] = left[block]
                else:
                    waiting = True
        if not waiting:
            return
        _evaluate(record, position, trial)
        for block in range(record[at.BLOCKS]):
            value = values[block * record[at.LENGTH]]
            if left[block] >= right[block]:
                continue
            if trial[block] > level[block]:
                density[block], right[block] = trial[block], left[block]
            elif value < kept[block]:
                left[block] = value + 1.0
            else:
                right[block] = value
    for block in range(record[at.BLOCKS]):
        if left[block] < right[block]:
            _put(record, values, block, partner, kept[block])


@kernel
def _update(record: Any, position: Any, random: Any, state: Any, tuning: bool) -> None:
    length, group, kept = record[at.LENGTH], record[at.GROUP], _row(record, int64(at.VALUE))
    _evaluate(record, position, _row(record, int64(at.DENSITY)))
    for element in range(length):
        values = shifted(state, record[at.OFFSET] + element)
        jumps = shifted(_row(record, int64(at.ROW_COUNT)), element)
        partner = 0
        if group > 1:
            partner = (element + 1 + int64(uniform(random) * (group - 1))) % group - element % group
        for block in range(record[at.BLOCKS]):
            kept[block] = values[block * length]
            _row(record, int64(at.PAIR_TOTAL))[block] = kept[block] + values[block * length + partner]
        if record[at.METHOD] == at.ENUMERATE:
            _enumerate(record, position, random, values)
            continue
        _open_slices(record, random, jumps, partner)
        _slice(record, position, random, values, partner)
        for block in range(record[at.BLOCKS] if tuning else 0):
            jumps[block * length] += 0.1 * (abs(values[block * length] - kept[block]) - jumps[block * length])


@export("float64", "float64*", "uint64*", "int64*")
def sweep(position: Any, random: Any, context: Any) -> float:
    """Update every element of every variable once, given the continuous `position`."""
    context[at.SWEEPS] += 1
    tuning = context[at.SWEEPS] <= context[at.TUNING_SWEEPS]
    for index in range(context[at.UPDATES]):
        record = shifted(context, at.RECORDS + index * at.RECORD_SIZE)
        _update(record, position, random, pointer_at(context[at.STATE], float64), tuning)
    return 0.0
