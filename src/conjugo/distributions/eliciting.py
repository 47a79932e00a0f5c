"""Finding the member of a family that has two stated quantiles."""

from collections.abc import Callable, Mapping

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import Array, as_expr


def two_quantiles(
    family: str, quantiles: Mapping[float, float], low: float, high: float
) -> tuple[Array, Array]:
    """The two probabilities and their values, both increasing."""
    if not isinstance(quantiles, Mapping) or len(quantiles) != 2:
        raise ConjugoError(
            f"{family}.from_quantiles takes two quantiles, as in {{0.05: a, 0.95: b}}, but got {quantiles!r}."
        )
    pairs = as_expr([list(pair) for pair in quantiles.items()]).value
    levels, values = pairs[np.argsort(pairs[:, 0])].T
    if not (0 < levels[0] < levels[1] < 1 and low < values[0] < values[1] < high):
        raise ConjugoError(
            f"No {family} has the quantiles {quantiles!r}. The keys must lie between 0 and 1, and the values "
            f"must increase with them and lie between {low:g} and {high:g}."
        )
    return levels, values


def positive_root(function: Callable[[float], float], family: str) -> float:
    """Where an increasing function of a positive number is 0."""
    from scipy.optimize import brentq

    def of_log(logarithm: float) -> float:
        return function(float(np.exp(logarithm)))

    with np.errstate(all="ignore"):
        low = next((end for end in range(0, -64, -2) if of_log(end) <= 0), None)
        high = next((end for end in range(0, 64, 2) if of_log(end) > 0), None)
        if low is None or high is None:
            raise ConjugoError(
                f"These quantiles are too extreme for a {family}. Move them towards its middle."
            )
        return float(np.exp(brentq(of_log, low, high, xtol=1e-14)))
