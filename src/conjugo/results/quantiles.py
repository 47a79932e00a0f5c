"""Quantiles of many columns of draws. A vectorised sort of each is quicker than NumPy's strided selection."""

import numpy as np

_BLOCK_VALUES = 1 << 17  # a megabyte of draws at a time stays in cache


@np.errstate(invalid="ignore")
def quantiles(draws: np.ndarray, levels: np.ndarray, *, discrete: bool) -> np.ndarray:
    """As `np.quantile` along the first axis, which gives values that were drawn if they are `discrete`."""
    count = len(draws)
    if draws.size <= max(_BLOCK_VALUES, count):
        return np.asarray(np.quantile(draws, levels, axis=0, method="inverted_cdf" if discrete else "linear"))
    places = quantiles(np.arange(count), levels.ravel(), discrete=discrete)
    below, above = np.floor(places).astype(np.intp), np.ceil(places).astype(np.intp)
    columns, width, parts = draws.reshape(count, -1), max(1, _BLOCK_VALUES // count), []
    for start in range(0, columns.shape[1], width):
        ordered = columns[:, start : start + width].copy().T.copy()  # transposing far-apart rows is slow
        ordered.sort()
        found = ordered[:, below]
        if not discrete:
            found = found + (ordered[:, above] - found) * (places - below)
        if found.dtype.kind == "f":
            found[np.isnan(ordered[:, -1])] = np.nan
        parts.append(found.T)
    return np.hstack(parts).reshape(levels.shape + draws.shape[1:])
