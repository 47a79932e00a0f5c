"""The `check` and `loo` commands: a saved fit held against its own data."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conjugo.cli import output
from conjugo.cli.output import Json
from conjugo.cli.reading import TableOptions, reads_table
from conjugo.cli.show import SavedFit
from conjugo.errors import ConjugoError
from conjugo.files import check_outputs

if TYPE_CHECKING:
    from conjugo.api import Fit

Data = Annotated[
    str | None,
    typer.Argument(metavar="[DATA]", help="The table that was fitted, for columns that the model lacks."),
]
Picture = Annotated[str | None, typer.Option(metavar="FILE", help="Draw it, as .png, .svg or .pdf.")]
Folds = Annotated[int | None, typer.Option(metavar="K", help="Cross-validate by K refits, not row by row.")]
HeldOut = Annotated[str | None, typer.Option(metavar="COLUMN", help="Hold these groups out whole, in folds.")]
DEFAULT_FOLDS = 10


def check_picture(path: str | None, inputs: list[str | None]) -> None:
    if path is not None and not path.lower().endswith((".png", ".svg", ".pdf")):
        raise ConjugoError(f"--plot writes a picture, so {path} must end in .png, .svg or .pdf.")
    check_outputs({"--plot": path}, [source for source in inputs if source])


def save_picture(path: str | None, draw: Callable[[], Any]) -> None:
    if path is not None:
        import matplotlib

        matplotlib.use("Agg")
        draw().savefig(path)


def _opened(path: str, data: str | None, reading: TableOptions) -> tuple["Fit", Any]:
    from conjugo.tables import read_table
    from conjugo.tools.loading import load

    return load(path), None if data is None else read_table(data, **reading)


@reads_table
def check(
    path: SavedFit,
    data: Data = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A further group or predictor. Repeatable.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="The order of a series.")] = None,
    plot: Picture = None,
    as_json: Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Look for signs that a saved fit's model is wrong, and give its R²."""
    from conjugo.results.summary import summarise

    check_picture(plot, [path, data])
    fit, table = _opened(path, data, reading)
    found, shares = fit.check(table, by=dict.fromkeys(by) if by else None, time=time), []
    for term in fit.posterior.model.responses:
        with suppress(ConjugoError):
            shares.append(fit.r2(term.name))
    if as_json:
        verdict = {"ok": found.ok, "problems": found.problems, "skipped": found.skipped}
        output.show_json({**verdict, "checks": found.rows(), "r2": summarise(shares).to_dict()})
    else:
        output.show(*map(repr, shares), *([""] if shares else []), *repr(found).split("\n"))
    save_picture(plot, found.plot)
    if not found.ok:
        raise typer.Exit(output.FAILED_DIAGNOSTICS)


@reads_table
def loo(
    path: SavedFit,
    data: Data = None,
    refits: Annotated[
        int | None, typer.Option(metavar="N", help="The most refits for rows that sway the fit.")
    ] = None,
    kfold: Folds = None,
    by: HeldOut = None,
    plot: Picture = None,
    as_json: Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Score a saved fit by leave-one-out or k-fold cross-validation."""
    check_picture(plot, [path, data])
    in_folds = kfold is not None or by is not None
    if (in_folds and refits is not None) or (data is not None and by is None):
        raise ConjugoError("--refits goes without --kfold and --by, and a data file goes with --by.")
    fit, table = _opened(path, data, reading)
    found = fit.kfold(DEFAULT_FOLDS if kfold is None else kfold, by, table) if in_folds else fit.loo(refits)
    if as_json:
        fields = {name: value for name, value in vars(found).items() if name != "fit"}
        output.show_json({n: one.tolist() if hasattr(one, "tolist") else one for n, one in fields.items()})
    else:
        output.show(*output.in_shell_terms(repr(found)).split("\n"))
    save_picture(plot, found.plot)
    if not fit.diagnostics.ok:
        raise typer.Exit(output.FAILED_DIAGNOSTICS)
