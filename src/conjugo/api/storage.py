"""Saving a fit with its settings."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from conjugo.api.fit import Fit
from conjugo.files import PathArgument
from conjugo.inference.options import Options
from conjugo.storage import Saved, write_fit

# The other settings belong to one run on one machine, or are code.
_NOT_KEPT = ("may_draw_fewer", "progress", "threads", "proposal", "mapper")
_KEPT = [field.name for field in fields(Options) if field.name not in _NOT_KEPT]


def settings_of(options: Options) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _KEPT}


def options_from(settings: Mapping[str, Any]) -> Options:
    return Options(**{name: settings[name] for name in _KEPT if name in settings})


def save(fit: Fit, path: PathArgument, *, all_draws: bool = False) -> None:
    """Write the model, data, plan and draws to one NetCDF file."""
    write_fit(
        Saved(fit.posterior, settings_of(fit.options), fit.encoder.to_state(), fit.encoder.sources),
        path,
        all_draws=all_draws,
        encoder=fit.encoder,
    )
