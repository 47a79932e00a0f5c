"""Displacements between modes, by which a chain proposes to jump after each draw.

Either sign is as likely, so the plain Metropolis rule keeps the target whatever the displacements are. A
move may instead reflect some coordinates about zero, which is its own inverse.
"""

from collections.abc import Sequence

import numpy as np

REFLECT = np.inf  # as the entries of a displacement
_LEAST_MOVES = 8  # after each draw; few sets are each tried several times


def jumped(points: np.ndarray, step: np.ndarray) -> np.ndarray:
    return np.where(step == REFLECT, -points, points + step)


class Jumps:
    """Each of `sets` has displacements as rows, of which a move picks one at random.

    `table` holds the number of moves; for each, where its set starts in the table and its size; and then for
    each displacement, where its entries start in `steps`. An entry is a coordinate and its change.
    """

    def __init__(self, sets: Sequence[np.ndarray]) -> None:
        self.sets = tuple(sets)
        sizes = np.array([len(rows) for rows in sets])
        moves = np.resize(np.arange(len(sets)), max(len(sets), _LEAST_MOVES))
        firsts = 1 + 2 * len(moves) + np.cumsum(sizes) - sizes
        entries = [np.column_stack([np.flatnonzero(row), row[row != 0]]) for rows in sets for row in rows]
        starts = np.cumsum([0, *map(len, entries)])
        self.table = np.r_[len(moves), np.column_stack([firsts, sizes])[moves].ravel(), starts].astype(
            np.int64
        )
        self.steps = np.concatenate(entries, axis=None)

    def __repr__(self) -> str:
        return f"Jumps({len(self.sets)} sets)"


class Swaps:
    """Exchanges between two places in a vector of log scales, and the same two in a vector of effects.

    A large effect is offered places with these `chances`, and is negated if their `signs` differ from its
    own.
    """

    def __init__(self, first_scale: int, first_effect: int, chances: np.ndarray, signs: np.ndarray) -> None:
        self.table = np.array([len(chances), first_scale, first_effect], np.int64)
        self.numbers = np.concatenate([np.cumsum(chances) / chances.sum(), chances, signs])

    def __repr__(self) -> str:
        return f"Swaps({self.table[0]} places)"
