"""The `ab` command: which arm of an experiment to ship."""

from typing import Annotated, Any

import typer

from conjugo.cli.listing import Level, Out, column, deliver
from conjugo.cli.output import Json
from conjugo.cli.reading import TableOptions, reads_table
from conjugo.cli.spreadsheet import check_destination


@reads_table
def ab(
    arms: Annotated[
        list[str],
        typer.Argument(metavar="ARMS", help="Such as 30/200 45/200 or A=30/200 B=45/200; or a file."),
    ],
    by: Annotated[str | None, column("The arm of each row of the file.", "--by", "--arm")] = None,
    outcome: Annotated[
        str | None, column("The result for each unit, or the events.", "--outcome", "--events")
    ] = None,
    trials: Annotated[str | None, column("The trials that a row's events are out of.")] = None,
    exposure: Annotated[str | None, column("The time, or the like, over which events were counted.")] = None,
    mean: Annotated[str | None, column("With --sd and --n, for one row per arm.", "--mean")] = None,
    sd: Annotated[str | None, column("The sample standard deviation.", "--sd")] = None,
    n: Annotated[str | None, column("The number of units.", "--n")] = None,
    kind: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="binary, count or continuous. By default, as the values are."),
    ] = None,
    control: Annotated[
        str | None, typer.Option(metavar="ARM", help="By default the arm named control, or else the first.")
    ] = None,
    lower_is_better: Annotated[
        bool, typer.Option("--lower-is-better", help="As for errors or delays.")
    ] = False,
    prior: Annotated[
        str | None, typer.Option(metavar="PRIOR", help="For each arm's rate, such as 'Beta(2, 40)'.")
    ] = None,
    level: Level = 0.95,
    out: Out = None,
    as_json: Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Compare the arms of an A/B test.

    \b
    conjugo ab 30/200 45/200
    conjugo ab visits.csv --by variant --outcome revenue
    conjugo ab totals.csv --by variant --events orders --trials visitors
    """
    from conjugo.tables import read_table
    from conjugo.tools.ab import ab as compare

    if out is not None:
        check_destination(out, arms[0])
    data: list[Any] = [read_table(arms[0], **reading), *arms[1:]] if reading else arms
    columns = {"outcome": outcome, "trials": trials, "exposure": exposure, "mean": mean, "sd": sd, "n": n}
    settings: dict[str, Any] = {"kind": kind, "control": control, "prior": prior, "level": level, **columns}
    deliver(compare(*data, by=by, lower_is_better=lower_is_better, **settings), as_json, out)
