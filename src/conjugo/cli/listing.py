"""What `rates` and `ab` share: options, and the ways out for a result with a row for each label."""

from typing import TYPE_CHECKING, Annotated

import typer

from conjugo.cli import output
from conjugo.cli.spreadsheet import write_csv

if TYPE_CHECKING:
    from conjugo.tools.ab import Experiment
    from conjugo.tools.rates import Rates

Level = Annotated[float, typer.Option(metavar="P", help="The probability inside each interval.")]
Out = Annotated[str | None, typer.Option(metavar="FILE.csv", help="Also write the whole table here.")]


def column(meaning: str, *names: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(*names, metavar="COLUMN", help=meaning)
    return option


def deliver(result: "Rates | Experiment", as_json: bool, out: str | None, **more: object) -> None:
    output.notes(result.notes)
    try:
        if as_json:
            output.show_json(result.to_dict() | more)
        else:
            output.show(*result.lines())
    finally:
        if out is not None:
            columns = [values.tolist() for values in result.columns.values()]
            write_csv(out, [result.by, *result.columns], zip(result.labels, *columns, strict=True))
