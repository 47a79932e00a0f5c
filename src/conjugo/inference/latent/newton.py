"""Newton's method for latent unknowns, whose density is concave or nearly so."""

import math
from collections.abc import Callable

from conjugo.ir import Array

Step = Callable[[Array], tuple[float, Array, float]]  # the log density, the step, and twice its promised gain

_MOST_EVALUATIONS = 150
_NEAR = 1e-4  # a promised gain below this may be lost in the density's rounding


def inner_mode(step: Step, start: Array, settled: float) -> Array | None:
    """Steps are halved until they gain. It ends once one promises less than `settled`, or gives None."""
    point, (height, direction, promise), length = start, step(start), 1.0
    for _ in range(_MOST_EVALUATIONS if math.isfinite(height + promise) else 0):
        if promise < settled:
            return point + direction
        trial = point + length * direction
        new_height, new_direction, new_promise = step(trial)
        near = promise < _NEAR and length == 1
        if near and new_promise > promise / 4:  # only rounding is left
            return point
        if math.isfinite(new_height + new_promise) and (near or new_height > height):
            point, height, direction, promise = trial, new_height, new_direction, new_promise
            length = min(1.0, 4 * length)
        else:
            length /= 3
    return None
