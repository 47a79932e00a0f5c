"""The `compare` command: the evidence and leave-one-out scores of saved fits, side by side."""

from typing import Annotated

import typer

from conjugo.cli import output
from conjugo.cli.show import Json
from conjugo.errors import ConjugoError


def compare(
    paths: Annotated[list[str], typer.Argument(metavar="FIT FIT...", help="Saved fits to the same data.")],
    as_json: Json = False,
) -> None:
    """Compare saved fits by their evidence and by leave-one-out prediction."""
    from conjugo.api import comparison
    from conjugo.tools.loading import load

    if len(paths) < 2 or len(set(paths)) < len(paths):
        raise ConjugoError("Name two or more saved fits, once each, as in conjugo compare small.nc large.nc.")
    fits = {path: load(path) for path in paths}
    result = comparison.compare(fits)
    if not result.evidence and not result.loo:
        raise ConjugoError(f"These fits have nothing to compare. {' '.join(result.problems)}")
    if as_json:
        output.show_json({"models": result.rows(), "problems": result.problems})
    else:
        output.show(*repr(result).split("\n"))
    if failed := [path for path, fit in fits.items() if not fit.diagnostics.ok]:
        output.note(
            f"Warning: the diagnostics of {', '.join(failed)} failed, so do not rely on these results."
        )
        raise typer.Exit(output.FAILED_DIAGNOSTICS)
