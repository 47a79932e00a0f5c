"""What each row says of its linear predictor, in one form for every family: at, below or above a number."""

from typing import NamedTuple

import numpy as np

from conjugo.formula.families.base import BINARY, COUNTS, FRACTIONS, Family
from conjugo.formula.predictor import Predictor
from conjugo.formula.terms.offset import OFFSET
from conjugo.ir import Array


class Latent(NamedTuple):
    """The response on the link's scale, less its offset. `side` is -1 where it lies below, and 1 above."""

    value: Array
    side: Array
    weight: Array


def _log_odds(successes: Array, failures: Array) -> tuple[Array, Array]:
    """No success in n trials says only that the odds are below about 1 / n."""
    value = np.log(np.maximum(successes, 1) / np.maximum(failures, 1))
    return value, np.sign(successes) - np.sign(failures)


def _on_link_scale(family: Family, y: Array, trials: Array | None, split: float) -> tuple[Array, Array]:
    exact = np.zeros(len(y))
    if family.link == "identity":
        return y, exact
    if family.link == "log":
        return np.log(np.where(y > 0, y, 1.0)), np.sign(y) - 1 if family.values is COUNTS else exact
    if family.values is FRACTIONS:
        return family.unit * (np.log(y) - np.log1p(-y)), exact
    if trials is None:
        return exact, np.where(y > (0.5 if family.values is BINARY else split), 1.0, -1.0)
    value, side = _log_odds(y, trials - y)
    return family.unit * value, side


def _middles(family: Family, y: Array, upper: Array, trials: Array | None) -> Array:
    """An interval is read as a value in its middle."""
    most = 1.0 if family.values is FRACTIONS else np.inf if trials is None else trials
    return np.where(np.isfinite(upper), (y + np.minimum(upper, most)) / 2, y)


def latent_rows(mean: Predictor, inputs: dict[str, Array], weights: Array, split: float) -> Latent:
    """An ordinal response is read as above `split` or not. A row that says nothing gets no weight."""
    response = mean.response
    family, trials = response.family, inputs.get(response.input_name("trials"))
    y = np.where(weights > 0, inputs[response.name], 0.5)
    censored = inputs.get(response.input_name("cens"), 0.0)
    if (upper := inputs.get(response.input_name("upper"))) is not None:
        y, censored = _middles(family, y, upper, trials), np.where(np.isfinite(upper), 0.0, censored)
    value, side = _on_link_scale(family, y, trials, split)
    informative = side * censored >= 0  # a count of "at least 0" is not
    if trials is not None:
        informative &= trials > 0
    if family.link == "log" and family.values is not COUNTS:
        informative &= y > 0
    offset = inputs.get(mean.input_name(OFFSET), 0.0)
    return Latent(value - offset, np.sign(side + censored), weights * informative)
