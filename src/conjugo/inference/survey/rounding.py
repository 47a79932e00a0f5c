"""Whether a density that holds a sparse factorisation keeps its digits where the draws lie.

The precision of a long, very smooth series is the sum of huge terms from the prior and small ones from the
data, and rounding can swamp the latter. Further on, the factorisation fails and the density is cut off.
"""

import itertools

import numpy as np

from conjugo.ir import Array
from conjugo.numerics.lattice import LogDensity
from conjugo.results.findings import Finding, Kind

_PROBED, _NUDGE = 40, 1e-10
_ROUGH, _MOST_ROUGH = 0.05, 0.04  # a change in the log density, and a share of the draws
_STEPS_BACK, _LEVEL = np.arange(30.0), 1e-3  # in the logarithm of a scale, and a change in the log density

_TEXT = (
    "Rounding errors distort the density where some of the draws lie, as when a long series or a Gaussian "
    "process is almost perfectly smooth. Use fewer time points, a walk of lower order, or a prior that keeps "
    "its sd away from zero."
)


def lost_digits(density: LogDensity, positions: Array) -> tuple[Finding, ...]:
    draws = positions[np.linspace(0, len(positions) - 1, _PROBED, dtype=int)]
    with np.errstate(all="ignore"):
        changes = np.abs(density(draws + _NUDGE * (1 + np.abs(draws))) - density(draws))
    return (Finding(Kind.ROUNDING, _TEXT),) if np.mean(~(changes < _ROUGH)) > _MOST_ROUGH else ()


@np.errstate(all="ignore")
def vanished_scales(density: LogDensity, position: Array, logs: np.ndarray) -> tuple[Array, Array]:
    """A point with each scale that has reached its limit moved back to where the density is most level.

    With it comes the side on which each limit lies, or 0. Rounding errors grow on that side of the point.
    """
    position, sides = position.copy(), np.zeros(len(position))
    for at, side in itertools.product(np.flatnonzero(logs), (-1, 1)):
        line = position - side * np.outer(_STEPS_BACK, np.eye(len(position))[at])
        heights = np.nan_to_num(density(line), nan=-np.inf)
        changes = np.nan_to_num(np.abs(np.diff(heights)), nan=np.inf)
        level = int(changes.argmin())
        onward = heights[level + 1 :]
        if (
            changes[level] < _LEVEL
            and onward.max() < heights[level] + _LEVEL
            and onward[-1] < heights[level] - 1
        ):
            position, sides[at] = line[level], side
    return position, sides
