"""Saving a fit, and opening it again."""

from dataclasses import fields
from typing import Any

from conjugo.api.fit import Fit
from conjugo.errors import ConjugoError
from conjugo.files import PathArgument
from conjugo.inference.options import Options
from conjugo.model.encoding import Encoder
from conjugo.storage import Saved, read_fit, write_fit

# The other settings belong to one run on one machine, or are code.
_NOT_KEPT = ("progress", "threads", "proposal", "mapper")
_KEPT = [field.name for field in fields(Options) if field.name not in _NOT_KEPT]


def settings_of(options: Options) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _KEPT}


def save(fit: Fit, path: PathArgument, *, all_draws: bool = False) -> None:
    """Write the model, data, plan and draws to one NetCDF file."""
    write_fit(
        Saved(fit.posterior, settings_of(fit.options), fit.encoder.to_state()), path, all_draws=all_draws
    )


def _formula_encoder(state: dict[str, Any]) -> Encoder:
    from conjugo.formula import encoder_from_state  # which is built on this layer

    return encoder_from_state(state)


def load(path: PathArgument) -> Fit:
    """The fit that `fit.save` wrote. Opening it runs no code from the file."""
    posterior, settings, state = read_fit(path)
    try:
        options = Options(**{name: settings[name] for name in _KEPT if name in settings})
        encoder = Encoder() if state is None else _formula_encoder(state)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ConjugoError(f"{path} is damaged: {error}") from None
    return Fit(posterior, options, encoder)
