"""What each row says of its linear predictor, in one form for every family: at, below or above a number."""

from typing import NamedTuple

import numpy as np

from conjugo.formula.families.base import ANGLES, BINARY, COUNTS, FRACTIONS, TIMES, UNORDERED, Family
from conjugo.formula.predictor import Predictor
from conjugo.formula.terms.offset import OFFSET
from conjugo.ir import Array

_WIDEST_ANGLE = np.pi - 1e-3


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
    if family.values is ANGLES:
        return np.tan(np.clip(y, -_WIDEST_ANGLE, _WIDEST_ANGLE) / 2), exact
    if family.link == "log" and not family.is_chance:
        starts_at_one = family.values is COUNTS and bool(family.hurdles)
        least = max(split, 0) if family.is_log_of_real else int(starts_at_one)
        return np.log(np.where(y > least, y, least or 1.0)), np.where(y > least, 0.0, -1.0)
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


def _of_category(mean: Predictor, y: Array) -> Latent:
    """The log odds of one category against the first."""
    family, at = mean.response.family, mean.response.means.index(mean.parameter) + 1
    own, first = (1.0 * (y == at), 1.0 * (y == 0)) if family.values is UNORDERED else (y[:, at], y[:, 0])
    value, side = (np.log(own / first), 0 * own) if family.values is FRACTIONS else _log_odds(own, first)
    return Latent(value, side, np.sign(own + first))


def _of_outcome(side: Array) -> Latent:
    return Latent(np.zeros(len(side)), side, np.abs(side))


def _of_mean(mean: Predictor, inputs: dict[str, Array], y: Array, split: float) -> Latent:
    response = mean.response
    family, trials = response.family, inputs.get(response.input_name("trials"))
    censored = inputs.get(response.input_name("cens"), 0.0)
    if (upper := inputs.get(response.input_name("upper"))) is not None:
        y, censored = _middles(family, y, upper, trials), np.where(np.isfinite(upper), 0.0, censored)
    if family.values is TIMES:
        return _of_outcome(np.where(y > split, -1.0 * (censored >= 0), 1.0 * (censored <= 0)))
    at_hurdle = np.isin(y, family.hurdles)
    value, side = _on_link_scale(family, np.where(at_hurdle, 0.5, y), trials, split)
    informative = ~at_hurdle & (side * censored >= 0)  # a count of "at least 0" is not
    if trials is not None:
        informative &= trials > 0
    if family.link == "log" and family.values is not COUNTS and not family.is_chance:
        informative &= (y > 0) | (family.is_log_of_real and split > 0)
    return Latent(value, np.sign(side + censored), informative.astype(float))


def is_shown(predictor: Predictor) -> bool:
    """Whether single rows say anything of it."""
    own = predictor.response.family.parameters.get(predictor.parameter)
    return predictor.is_mean or (own is not None and own.outcome is not None)


def latent_rows(predictor: Predictor, inputs: dict[str, Array], weights: Array, split: float) -> Latent:
    """A row that says nothing gets no weight.

    An ordinal response, and a time under proportional hazards, is read as above `split` or not. Under a log
    link, noise may hide the mean of a real response that is below `split`.
    """
    family = predictor.response.family
    y = np.where(weights > 0, inputs[predictor.response.name].T, 0.5).T
    if not predictor.is_mean and (outcome := family.parameters[predictor.parameter].outcome):
        value, side, informative = _of_outcome(outcome(y))
    elif family.means:
        value, side, informative = _of_category(predictor, y)
    else:
        value, side, informative = _of_mean(predictor, inputs, y, split)
    return Latent(value - inputs.get(predictor.input_name(OFFSET), 0.0), side, weights * informative)
