"""The options of every command that reads a table."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

TableOptions = dict[str, Any]  # the keywords of read_table that were given


def _options(
    *,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The worksheet to read.")] = None,
    separator: Annotated[
        str | None, typer.Option(metavar="CHAR", help="What is between values: a character, tab or space.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(metavar="CHAR", help="The decimal mark, '.' or ','.")] = None,
    skip: Annotated[
        int | None, typer.Option(metavar="N", help="The number of lines above the column names.")
    ] = None,
    missing: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="What stands for no value, such as NA or -999. Repeatable."),
    ] = None,
    keep_totals: Annotated[
        bool, typer.Option("--keep-totals", help="Read a row that is the sum or mean of others as data.")
    ] = False,
) -> None:
    """Only the signature is used."""


def reads_table(command: Callable[..., None]) -> Callable[..., None]:
    """Offer these options in place of the command's keyword `reading`, which receives those given."""
    options, signature = inspect.signature(_options).parameters, inspect.signature(command)

    @wraps(command)
    def run(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in options}
        given = {name: value for name, value in values.items() if value is not options[name].default}
        command(**arguments, reading=given)

    own = [parameter for parameter in signature.parameters.values() if parameter.name != "reading"]
    run.__signature__ = signature.replace(parameters=[*own, *options.values()])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | _options.__annotations__
    return run
