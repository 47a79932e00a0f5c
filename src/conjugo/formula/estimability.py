"""Which new rows the fitted rows determine: those in the row space of the fitted design (Searle, 1971).

In the fitted rows, each dropped column is a sum of multiples of the others. A new row is in their row space
if and only if the same sums hold in it.
"""

import math
from dataclasses import dataclass

import numpy as np

from conjugo.ir import Array

_NEGLIGIBLE = 1e-9  # a share of a column's length
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Alias:
    """A dropped column is `shares` times the columns at `sources`, to within `slack` in every fitted row."""

    sources: list[int]
    shares: list[float]
    slack: float

    def values(self, design: Array) -> Array:
        return np.asarray(design[:, self.sources] @ np.array(self.shares, dtype=float))

    def holds(self, design: Array, at: int) -> np.ndarray:
        """For each row, whether column `at` is what the fitted rows would have it be."""
        size = np.abs(design[:, self.sources]) @ np.abs(np.array(self.shares, dtype=float))
        return np.asarray(np.abs(design[:, at] - self.values(design)) <= self.slack + 100 * _ROUNDING * size)


def learn_aliases(factor: Array, dropped: list[int], redundant: list[int]) -> list[Alias]:
    """`factor` is an R for which R'R has the sums of the columns' products, with each row counted once."""
    lengths = np.linalg.norm(factor, axis=0)
    basis = np.setdiff1d(np.flatnonzero(lengths), redundant)
    all_shares = np.linalg.lstsq(factor[:, basis] / lengths[basis], factor[:, dropped])[0]
    aliases = []
    for at, first_shares in zip(dropped, all_shares.T, strict=True):
        sources = basis[(np.abs(first_shares) > _NEGLIGIBLE * lengths[at]) & (basis < at)]
        directions = factor[:, sources] / lengths[sources]
        shares = np.linalg.lstsq(directions, factor[:, at])[0]
        # No row's residual exceeds the length of them all.
        residual = float(np.linalg.norm(factor[:, at] - directions @ shares))
        slack = 2 * residual + _ROUNDING * math.fsum(np.abs(shares))
        aliases.append(Alias(sources.tolist(), (shares / lengths[sources]).tolist(), slack))
    return aliases
