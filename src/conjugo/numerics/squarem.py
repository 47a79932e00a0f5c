"""SQUAREM, which extrapolates two steps of a slowly converging map (Varadhan and Roland 2008)."""

from collections.abc import Callable

import numpy as np


class Squarem:
    """The longest leap grows while leaps succeed, and shrinks when one fails."""

    def __init__(self) -> None:
        self._longest = 4.0

    @np.errstate(all="ignore")
    def leap(
        self, first: np.ndarray, second: np.ndarray, third: np.ndarray, attempt: Callable[[np.ndarray], bool]
    ) -> None:
        """Offer a point beyond three successive ones to `attempt`, which says whether it was kept."""
        change, bend = second - first, third - 2 * second + first
        length = min(float(np.linalg.norm(change) / np.linalg.norm(bend)), self._longest)
        if length > 1 and attempt(first + 2 * length * change + length**2 * bend):
            self._longest *= 4 if length == self._longest else 1
        elif length > 1:
            self._longest = max(length / 2, 2)
