"""A posterior whose autoregressive errors are in the form that a forecast or a question needs."""

import copy

from conjugo.model import Structure
from conjugo.model.serial import as_series, as_single_rows
from conjugo.results import Posterior


def _with_model(posterior: Posterior, model: Structure) -> Posterior:
    if model is posterior.model:
        return posterior
    twin = copy.copy(posterior)
    twin.model = model
    return twin


def for_forecasts(posterior: Posterior) -> Posterior:
    """New rows go on from the residuals of the fitted ones."""
    return _with_model(posterior, as_series(posterior.model))


def for_questions(posterior: Posterior) -> Posterior:
    """A row's expected value is its predictor, with nothing of its neighbours' residuals."""
    return _with_model(posterior, as_single_rows(posterior.model))
