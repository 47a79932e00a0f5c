"""The `compare` command: the evidence and leave-one-out scores of saved fits, side by side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conjugo.cli import output
from conjugo.cli.check import DEFAULT_FOLDS, Folds, HeldOut, Picture, check_picture, save_picture
from conjugo.cli.output import Json
from conjugo.errors import ConjugoError

if TYPE_CHECKING:
    from conjugo.api import Fit


def _groups(fits: "Mapping[str, Fit]", name: str | None) -> Any:
    """A column from whichever fit has it, since a simpler model may leave it out."""
    from conjugo.inference.columns import held_columns

    for fit in fits.values():
        for term in fit.posterior.model.responses:
            if column := held_columns(fit.posterior.model, fit.encoder, term).get(str(name)):
                return {name: column.as_groups().values}
    return name


def compare(
    paths: Annotated[list[str], typer.Argument(metavar="FIT FIT...", help="Saved fits to the same data.")],
    kfold: Folds = None,
    by: HeldOut = None,
    plot: Picture = None,
    as_json: Json = False,
) -> None:
    """Compare saved fits by their evidence and by cross-validation."""
    from conjugo.api import comparison
    from conjugo.tools.loading import load

    if len(paths) < 2 or len(set(paths)) < len(paths):
        raise ConjugoError("Name two or more saved fits, once each, as in conjugo compare small.nc large.nc.")
    check_picture(plot, [*paths])
    fits = {path: load(path) for path in paths}
    if kfold is None and by is None:
        result = comparison.compare(fits)
    else:
        k = DEFAULT_FOLDS if kfold is None else kfold
        result = comparison.compare({path: fit.kfold(k, _groups(fits, by)) for path, fit in fits.items()})
    if not (result.evidence or result.loo or result.kfold):
        raise ConjugoError(f"These fits have nothing to compare. {' '.join(result.problems)}")
    if as_json:
        output.show_json({"models": result.rows(), "problems": result.problems})
    else:
        output.show(*output.in_shell_terms(repr(result)).split("\n"))
    save_picture(plot, result.plot)
    if failed := [path for path, fit in fits.items() if not fit.diagnostics.ok]:
        output.note(
            f"Warning: the diagnostics of {', '.join(failed)} failed, so do not rely on these results."
        )
        raise typer.Exit(output.FAILED_DIAGNOSTICS)
