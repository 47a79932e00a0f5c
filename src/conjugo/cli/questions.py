"""The `effect` and `means` commands, which ask their questions of a saved fit."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from conjugo.cli import output
from conjugo.cli.check import Picture, check_picture
from conjugo.cli.output import Json
from conjugo.cli.reading import TableOptions, reads_table
from conjugo.cli.show import SavedFit
from conjugo.cli.spreadsheet import check_destination, write_csv
from conjugo.errors import ConjugoError
from conjugo.files import check_outputs

if TYPE_CHECKING:
    from conjugo.api import Fit, Model
    from conjugo.results.answers import Answer


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


At = Annotated[
    list[str] | None, _option("NAME=VALUES", "A value for all rows, or several, as in age=40,60. Repeatable.")
]
Over = Annotated[str | None, _option("DATA", "Average over this table, and not over the fitted rows.")]
Weights = Annotated[
    str | None,
    _option("COLUMN", "The weights in that table; or equal, for all combinations of factors alike."),
]
Groups = Annotated[
    str | None, _option("HOW", "average integrates group effects out; typical sets them to zero.")
]
Times = Annotated[
    list[float] | None, _option("T", "Give the chance of lasting beyond this time. Repeatable.")
]
Response = Annotated[str | None, _option("NAME", "Which response, if there are several.")]
Pairs = Annotated[bool, typer.Option("--pairs", help="Compare each entry with each later one.")]
Out = Annotated[str | None, _option("FILE.csv", "Write the table here.")]


def _held_values(fit: "Fit", texts: list[str]) -> dict[str, Any]:
    """A label that has a comma in it is taken whole."""
    from conjugo.inference.questions.predictors import require_facts

    held: dict[str, list[Any]] = {}
    for text in texts:
        name, equals, given = (part.strip() for part in text.partition("="))
        if not equals:
            raise ConjugoError(f"--at takes NAME=VALUE, as in --at age=40, not {text!r}.")
        levels = require_facts(fit.posterior.model, fit.encoder, name).get("levels")
        parts = [given] if given in (levels or ()) else given.split(",")
        try:
            held.setdefault(name, []).extend(parts if levels else map(float, parts))
        except ValueError:
            raise ConjugoError(
                f"--at needs numbers for {name}, as in --at {name}=1,2.5, not {given!r}."
            ) from None
    return {name: values if values[1:] else values[0] for name, values in held.items()}


def _opened(
    path: str, over: str | None, out: str | None, plot: str | None, reading: TableOptions
) -> tuple["Fit", Any]:
    """The fit and the table to average over, once it is known that the results can be written."""
    from conjugo.tables import read_table
    from conjugo.tools.loading import load

    sources = [path] if over is None else [path, over]
    check_outputs({"--out": out, "--plot": plot}, sources)
    if out is not None:
        check_destination(out, path)
    check_picture(plot, [])
    if reading and over is None:
        raise ConjugoError("The options for reading a table go with --over.")
    fit, table = load(path), None if over is None else read_table(over, **reading)
    output.notes(() if table is None else table.notes)
    return fit, table


def check_predictors(model: "Model", names: list[str]) -> None:
    """Refuse a mistyped name before the fit, and not after it."""
    if names:
        from conjugo.inference.questions.predictors import require_facts

        for name in names:
            require_facts(model.structure, model.encoder, name)


def _write(answer: "Answer", out: str | None, plot: str | None) -> None:
    if out is not None:
        entries = answer.entries()
        header = [*(axis.name for axis in answer.axes), *entries[0][1]]
        numeric = [axis.is_number for axis in answer.axes]
        rows = (
            [
                *(float(one) if flag else one for one, flag in zip(labels, numeric, strict=True)),
                *figures.values(),
            ]
            for labels, figures in entries
        )
        write_csv(out, header, rows)
    if plot is not None:
        from conjugo.plots.answers import marginals_plot
        from conjugo.plots.layout import lay_out
        from conjugo.results.figure import NotebookFigure

        lay_out(marginals_plot([answer], {}), figure := NotebookFigure())
        figure.savefig(plot, dpi=150)


def _finish(fit: "Fit", answer: "Answer", as_json: bool, out: str | None, plot: str | None) -> None:
    try:
        if as_json:
            output.show_json(answer.to_dict())
        else:
            output.show(*answer.lines())
    finally:
        _write(answer, out, plot)
    output.exit_if_failed(fit)


def _one_or_all(times: list[float] | None) -> Any:
    return times[0] if times and not times[1:] else times or None


@reads_table
def effect(
    path: SavedFit,
    name: Annotated[str, typer.Argument(metavar="PREDICTOR", help="A column that the model uses.")],
    by: Annotated[
        list[str] | None, _option("COLUMN", "Average within each of its values. Repeatable.")
    ] = None,
    at: At = None,
    scale: Annotated[str, _option("NAME", "difference, ratio, odds-ratio or hazard-ratio.")] = "difference",
    over: Over = None,
    weights: Weights = None,
    groups: Groups = None,
    time: Times = None,
    response: Response = None,
    pairs: Pairs = False,
    out: Out = None,
    plot: Picture = None,
    as_json: Json = False,
    *,
    reading: TableOptions,
) -> None:
    """A predictor's average effect on the response, from a saved fit.

    \b
    conjugo effect trial.nc arm --scale ratio --by sex
    """
    fit, table = _opened(path, over, out, plot, reading)
    options = {
        "over": table,
        "weights": weights,
        "groups": groups,
        "time": _one_or_all(time),
        "response": response,
    }
    answer = fit.effect(name, by, _held_values(fit, at or []), scale, **options)
    _finish(fit, answer.pairs() if pairs else answer, as_json, out, plot)


@reads_table
def means(
    path: SavedFit,
    by: Annotated[list[str] | None, _option("COLUMN", "A mean for each of its values. Repeatable.")] = None,
    at: At = None,
    over: Over = None,
    weights: Weights = None,
    groups: Groups = None,
    time: Times = None,
    response: Response = None,
    pairs: Pairs = False,
    scale: Annotated[str | None, _option("NAME", "Of --pairs: difference, ratio or odds-ratio.")] = None,
    out: Out = None,
    plot: Picture = None,
    as_json: Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Adjusted or post-stratified means, from a saved fit.

    \b
    conjugo means trial.nc --by arm --pairs
    conjugo means poll.nc --by state --over census.csv --weights people
    """
    if scale is not None and not pairs:
        raise ConjugoError("--scale says how --pairs compares the means. Give both, or neither.")
    fit, table = _opened(path, over, out, plot, reading)
    options = {"groups": groups, "time": _one_or_all(time), "response": response}
    answer = fit.means(by, table, weights, at=_held_values(fit, at or []), **options)
    _finish(fit, answer.pairs(scale=scale) if pairs else answer, as_json, out, plot)
