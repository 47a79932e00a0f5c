"""The `show` command: a saved fit, printed as it was when it was made."""

from typing import Annotated

import typer

from conjugo.cli import output
from conjugo.cli.output import Json
from conjugo.cli.posterior import Explain, Report, finish
from conjugo.cli.spreadsheet import check_not_table
from conjugo.files import check_outputs

SavedFit = Annotated[str, typer.Argument(metavar="FIT", help="A file from conjugo fit --out or fit.save.")]


def show(path: SavedFit, report: Report = None, explain: Explain = False, as_json: Json = False) -> None:
    """Print a saved fit."""
    from conjugo.tools.loading import load

    check_outputs({"--report": report}, [path])
    check_not_table("--report", report, "a web page", ".html")
    fit = load(path)
    output.notes(fit.encoder.notes)
    finish(fit, as_json, report, explain=explain)
