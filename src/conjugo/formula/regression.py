"""From a formula and a table to an ordinary model."""

import warnings
from collections.abc import Mapping
from typing import Any

from conjugo.api import Model
from conjugo.errors import ConjugoError
from conjugo.formula.building import Builder
from conjugo.formula.learning import coding_notes, complete_rows, learn_scales, learn_variables, start_encoder
from conjugo.formula.priors import Priors
from conjugo.tables import read_table


class DataWarning(UserWarning):
    """Something was left out of a regression, or looks wrong. `model.encoder.notes` says it too."""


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
    """
    if not isinstance(formula, str):
        raise ConjugoError(f"The formula comes first, as text such as 'y ~ x', not {type(formula).__name__}.")
    table, given = read_table(data), Priors(priors)
    encoder = start_encoder(formula, family, link, table)
    table = complete_rows(encoder, table)
    learn_variables(encoder, table)
    inputs = encoder.encode_response(table)
    scales = learn_scales(encoder, table, inputs, given)
    inputs |= encoder.encode_predictors(table)
    model = Builder(encoder, scales, inputs, given).build()
    for note in encoder.notes:
        warnings.warn(note, DataWarning, stacklevel=2)
    encoder.notes += coding_notes(encoder, inputs)
    return model
