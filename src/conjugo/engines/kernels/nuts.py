"""The samplers' library: the native loop that drives a chain through a function pointer."""

from typing import Any

from numba import float64, int64

from conjugo.engines.kernels import layout as at
from conjugo.engines.kernels.climb import climb
from conjugo.engines.kernels.transitions import ask, begin, finish, tell
from conjugo.engines.kernels.vectors import copy
from conjugo.native.export import call_pointer, export, kernel, pointer_at, shifted

__all__ = ["climb", "drive", "evaluate"]


@kernel
def _evaluate_point(count: Any, links: Any, point: Any) -> None:
    position = shifted(point, at.POSITION)
    arguments = (position, shifted(position, count[at.DIMENSION]), pointer_at(links[at.CONTEXT], float64))
    point[at.LOG_DENSITY] = call_pointer(links[at.DENSITY], arguments)
    count[at.EVALUATIONS] += 1


@export("void", "int64*", "int64*", "float64*", "int64")
def evaluate(count: Any, links: Any, points: Any, number: int) -> None:
    """Fill in the density and gradient of points that are stored up to the end of their gradient."""
    for index in range(number):
        if not pointer_at(links[at.STOP], int64)[0]:
            _evaluate_point(count, links, shifted(points, index * (at.POSITION + 2 * count[at.DIMENSION])))


@export("void", "int64*", "int64*", "float64*", "float64*", "uint64*", "int64")
def drive(count: Any, links: Any, real: Any, metric: Any, random: Any, rows: int) -> None:
    """Record draws until there are `rows`. A stop ends it after one evaluation, and it can be resumed."""
    size = count[at.DIMENSION]
    position = shifted(real, at.CURRENT + at.POSITION)
    while count[at.ROW] < rows and not pointer_at(links[at.STOP], int64)[0]:
        if not count[at.MOVING]:
            begin(count, real, metric, random)
        ask(count, real, metric, random)
        _evaluate_point(count, links, shifted(real, count[at.EDGE]))
        if not tell(count, real, metric, random):
            continue
        row = count[at.ROW]
        if links[at.BETWEEN]:
            call_pointer(
                links[at.BETWEEN], (position, random, pointer_at(links[at.BETWEEN_CONTEXT], float64))
            )
            _evaluate_point(count, links, shifted(real, at.CURRENT))
        if links[at.HELD_OUT]:
            held = shifted(pointer_at(links[at.HELD_OUT], float64), row * links[at.HELD_SIZE])
            copy(pointer_at(links[at.HELD_STATE], float64), held, links[at.HELD_SIZE])
        if links[at.GRADIENTS_OUT]:
            gradients = pointer_at(links[at.GRADIENTS_OUT], float64)
            copy(shifted(position, size), shifted(gradients, row * size), size)
        copy(position, shifted(pointer_at(links[at.POSITIONS_OUT], float64), row * size), size)
        finish(count, real, shifted(pointer_at(links[at.STATS_OUT], float64), row * at.STAT_COUNT))
        count[at.ROW] = row + 1
