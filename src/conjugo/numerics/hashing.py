"""A number for each row that depends on its values alone, and looks random."""

from collections.abc import Iterable

import numpy as np

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(columns: Iterable[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """64 bits for each row, so that among a million two that differ match once in 30 million tables."""
    keys = np.zeros(len(rows), np.uint64)
    for column in columns:
        bits = (column[rows] + 0.0).view(np.uint64)
        keys = (keys ^ bits ^ (bits >> np.uint64(32))) * _MIXER
        keys ^= keys >> np.uint64(29)
    return keys
