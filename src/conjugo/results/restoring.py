"""Drawing removed variables in blocks that stay in the cache, on threads."""

from collections.abc import Mapping

import numpy as np

from conjugo.ir import Array
from conjugo.progress import showing
from conjugo.reduce.plan import Step

_BLOCK_ELEMENTS = 1 << 17
_FEWEST_DRAWS = 8  # in a block, so that a step's fixed work is shared


def draw_in_blocks(
    step: Step, given: Mapping[str, Array], count: int, size: int, stream: np.random.SeedSequence
) -> dict[str, Array]:
    """`count` draws of a step whose variables have `size` elements. Each block has its own random stream."""
    length = max(_FEWEST_DRAWS, _BLOCK_ELEMENTS // max(size, 1))
    if length >= count:
        return step.draw(given, count, np.random.default_rng(stream))
    from concurrent.futures import ThreadPoolExecutor

    from conjugo.engines.threads import available_cores  # a small exact fit never loads the engines

    starts = range(0, count, length)
    streams = stream.spawn(len(starts))

    def draw(block: int) -> dict[str, Array]:
        rows = slice(starts[block], min(starts[block] + length, count))
        part = {name: values[rows] for name, values in given.items()}
        return step.draw(part, rows.stop - rows.start, np.random.default_rng(streams[block]))

    def keep(block: int, drawn: Mapping[str, Array]) -> None:
        for name, values in drawn.items():
            results[name][starts[block] : starts[block] + length] = values

    first = draw(0)
    results = {name: np.empty((count, *values.shape[1:]), values.dtype) for name, values in first.items()}
    keep(0, first)
    pool = ThreadPoolExecutor(available_cores())
    try:
        with showing("Restoring variables", len(starts) - 1) as task:
            list(task.counting(pool.map(lambda block: keep(block, draw(block)), range(1, len(starts)))))
    finally:
        pool.shutdown(cancel_futures=True)
    return results
