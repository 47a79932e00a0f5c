"""From a formula and a table to an ordinary model."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from conjugo.api import Model
from conjugo.formula.building import Builder
from conjugo.formula.defaults.measures import measure
from conjugo.formula.defaults.scales import Scales, learn_scales
from conjugo.formula.encoder import DataWarning
from conjugo.formula.learning import Request, find_losses, learn_variables, note_losses, start_encoder
from conjugo.formula.priors import Priors
from conjugo.formula.residuals import rescor_notes
from conjugo.model.partitioned import backend, is_partitioned_table
from conjugo.tables import read_table

Counts = dict[str, dict[str, int]]  # of each response's rows


def regress(
    formula: str | Sequence[str],
    data: Any,
    family: str | Sequence[str] = "normal",
    priors: Mapping[str, Any] | None = None,
    *,
    link: str | Sequence[str] | None = None,
    nonlinear: bool = False,
    objects: Mapping[str, Any] | None = None,
) -> Model:
    """Build a model from a formula and a table.

    The notation is that of R, lme4 and brms. The default priors are weakly informative and scale with the
    data.

    Args:
        formula: Such as "y ~ x + (1 + x | g)". Further parts, after a ";" or in a list, are for other
            parameters, as in "sigma ~ x", or for other responses.
        data: A data frame, a dict or a path. The rows of a Dask data frame, or of a folder of Parquet files,
            stay on the workers.
        family: The response's distribution, such as "bernoulli" or "poisson"; or one for each response.
        priors: A distribution, or text such as "Normal(0, 1)", for a parameter, a term, or one of
            "coefficients", "sd" and "cor".
        link: A link other than the family's default, such as "probit"; or one for each response.
        nonlinear: True if the first right side is arithmetic on parameters that each have a part.
        objects: The matrices and graphs that the formula names.

    Returns:
        An ordinary model.

    Examples:
        >>> rows = {"y": [1.1, 2.9, 5.2, 6.8, 9.0], "x": [0, 1, 2, 3, 4]}
        >>> round(cj.regress("y ~ x", rows).mle()["x"], 2)
        1.97
    """
    request = Request.checked(formula, family, priors, link, nonlinear, objects)
    model, cautions = build_regression(request, data)
    for note in cautions:
        warnings.warn(note, DataWarning, stacklevel=2)
    return model


def build_regression(request: Request, data: Any) -> tuple[Model, list[str]]:
    """The model, and those of its notes that deserve a warning."""
    learn = backend().learn_model if is_partitioned_table(data) else _learn_model
    model, counts = learn(request, data)
    encoder: Any = model.encoder
    cautions = list(encoder.notes)
    for response in encoder.parsed.responses:
        encoder.notes += response.notes(counts[response.name], response.name in encoder.uncertain_inputs())
    if len(model.structure.outcomes) > 1:
        encoder.notes += rescor_notes(encoder.parsed)
    return model, cautions


def _learn_model(request: Request, data: Any) -> tuple[Model, Counts]:
    table, priors = read_table(data), Priors(request.priors)
    encoder = start_encoder(request, table)
    losses, kept = find_losses(encoder, table)
    note_losses(encoder, losses)
    table = table if kept is None else table.take(kept)
    learn_variables(encoder, table, request.objects, priors)
    encoder.keep_sources(table)
    inputs = encoder.encode_numbers(table) | encoder.encode_labels(table)
    scales: dict[str, Scales] = {}
    counts = {}
    for response in encoder.parsed.responses:
        predictors = encoder.parsed.of(response)
        measures = measure(predictors, inputs, response.row_weights(inputs))
        scales |= learn_scales(predictors, measures, priors, inputs)
        counts[response.name] = measures.counts
    builder = Builder(scales, encoder.without_dropped(inputs), priors, request.objects)
    return builder.build(encoder), counts
