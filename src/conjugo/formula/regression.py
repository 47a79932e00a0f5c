"""From a formula and a table to an ordinary model."""

import warnings
from collections.abc import Mapping
from typing import Any

from conjugo.api import Model
from conjugo.errors import ConjugoError
from conjugo.formula.building import Builder
from conjugo.formula.encoder import DataWarning
from conjugo.formula.learning import (
    coding_notes,
    find_losses,
    learn_variables,
    note_losses,
    start_encoder,
)
from conjugo.formula.measures import measure, row_weights
from conjugo.formula.priors import Priors
from conjugo.formula.scales import learn_scales
from conjugo.model.partitioned import backend, is_partitioned_table
from conjugo.tables import read_table


def regress(
    formula: str,
    data: Any,
    family: str = "normal",
    priors: Mapping[str, Any] | None = None,
    *,
    link: str | None = None,
) -> Model:
    """The model for a formula such as "y ~ x + (1 + x | g)". `data` is a data frame, a dict or a path.

    `priors` maps a parameter's name, a term, or one of "coefficients", "sd" and "cor" to a distribution or
    to text such as "Normal(0, 1)". The other priors are weakly informative and scale with the data.
    The rows of a Dask data frame, or of a folder of Parquet files, stay on the workers.
    """
    if not isinstance(formula, str):
        raise ConjugoError(f"The formula comes first, as text such as 'y ~ x', not {type(formula).__name__}.")
    model, cautions = build_regression(formula, data, family, priors, link)
    for note in cautions:
        warnings.warn(note, DataWarning, stacklevel=2)
    return model


def build_regression(
    formula: str, data: Any, family: str, priors: Mapping[str, Any] | None, link: str | None
) -> tuple[Model, list[str]]:
    """The model, and those of its notes that deserve a warning."""
    learn = backend().learn_model if is_partitioned_table(data) else _learn_model
    model, counts = learn(formula, data, family, link, Priors(priors))
    encoder: Any = model.encoder
    cautions = list(encoder.notes)
    encoder.notes += coding_notes(encoder, counts)
    return model, cautions


def _learn_model(
    formula: str, data: Any, family: str, link: str | None, priors: Priors
) -> tuple[Model, dict[str, int]]:
    table = read_table(data)
    encoder = start_encoder(formula, family, link, table)
    losses, kept = find_losses(encoder, table)
    note_losses(encoder, losses)
    table = table if kept is None else table.take(kept)
    learn_variables(encoder, table)
    encoder.keep_sources(table)
    inputs = encoder.encode_numbers(table)
    measures = measure(encoder, inputs, row_weights(encoder, inputs))
    scales = learn_scales(encoder, measures, priors, lambda sums: sums(encoder.without_dropped(inputs)))
    kept_inputs = encoder.without_dropped(inputs) | encoder.encode_groups(table)
    return Builder(encoder, scales, kept_inputs, priors).build(), measures.counts
