"""The `rates` command: shrunken rates and ranks for many groups."""

from typing import Annotated

import typer

from conjugo.cli import output
from conjugo.cli.listing import Level, Out, column, deliver
from conjugo.cli.output import Json
from conjugo.cli.reading import TableOptions, reads_table
from conjugo.cli.segments import Scheduler, open_data, scheduled
from conjugo.cli.spreadsheet import check_destination


@reads_table
def rates(
    source: Annotated[
        str, typer.Argument(metavar="FILE", help="A CSV, Excel or Parquet file, or - for standard input.")
    ],
    events: Annotated[str, column("The number of events; or 0 and 1, if each row is one trial.")],
    trials: Annotated[str | None, column("The number of trials, each with at most one event.")] = None,
    exposure: Annotated[str | None, column("In place of --trials: time at risk, or the like.")] = None,
    by: Annotated[str | None, column("The group. Without it, each row is a group.")] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="RATE", help="Give the chance that each rate is above this.")
    ] = None,
    level: Level = 0.95,
    prior: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PRIOR", help="For mean or spread, such as 'spread=HalfNormal(0.5)'."),
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes the draws repeatable.")] = None,
    scheduler: Scheduler = None,
    out: Out = None,
    as_json: Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Shrink and rank the rates of many groups.

    \b
    conjugo rates hospitals.csv --events deaths --trials operations --by hospital
    conjugo rates pumps.csv --events failures --exposure hours --by pump --threshold 0.001
    """
    from conjugo.formula.priors import split_prior
    from conjugo.tools.rates import shrink
    from conjugo.tools.rates.totals import total_any_rows

    if out is not None:
        check_destination(out, source)
    priors = dict(map(split_prior, prior or []))
    with scheduled(scheduler):
        totals = total_any_rows(open_data(source, reading), events, trials, exposure, by)
    result = shrink(totals, threshold=threshold, level=level, priors=priors, seed=seed)
    deliver(result, as_json, out, diagnostics=result.fit.diagnostics.as_json())
    output.exit_if_failed(result.fit, interruptible=True)
