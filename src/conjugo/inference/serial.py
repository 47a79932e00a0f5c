"""A posterior whose autoregressive errors are in the form that a forecast or a question needs."""

from conjugo.model.serial import as_series, as_single_rows
from conjugo.results import Posterior


def for_forecasts(posterior: Posterior) -> Posterior:
    """New rows go on from the residuals of the fitted ones."""
    return posterior.with_model(as_series(posterior.model))


def for_questions(posterior: Posterior) -> Posterior:
    """A row's expected value is its predictor, with nothing of its neighbours' residuals."""
    return posterior.with_model(as_single_rows(posterior.model))
