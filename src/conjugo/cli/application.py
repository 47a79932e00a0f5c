"""The list of commands, and how every one of them ends."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from conjugo import __version__
from conjugo.cli import output
from conjugo.cli.ab import ab
from conjugo.cli.check import check, loo
from conjugo.cli.compare import compare
from conjugo.cli.fit import fit
from conjugo.cli.network import network
from conjugo.cli.precompile import precompile
from conjugo.cli.predict import predict
from conjugo.cli.questions import effect, means
from conjugo.cli.rates import rates
from conjugo.cli.show import show
from conjugo.errors import ConjugoError

COMMANDS = (fit, show, predict, effect, means, check, loo, compare, rates, ab, network, precompile)


class _Command(TyperCommand):
    """Of two columns given to an option that takes one, Typer would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            if option.metavar == "COLUMN" and not option.multiple and given.count(option) > 1:
                raise ConjugoError(
                    f"{' or '.join(option.opts)} takes one column, but is given more than once. Keep one, "
                    "or add a column that combines them."
                )
        return super().parse_args(ctx, args)


def _show_version(asked: bool) -> None:
    if asked:
        output.show(f"conjugo {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Bayesian inference that does the algebra first.

    Exit status: 0 done, 2 bad input, 3 finished but the diagnostics or a check failed.
    """


def application() -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in COMMANDS:
        app.command(cls=_Command)(command)
    return app


def _fail(message: str, status: int) -> NoReturn:
    output.note(f"Error: {message}")
    sys.exit(status)


def run(arguments: Sequence[str] | None) -> None:
    """Typer itself ends on a usage error, on Ctrl-C and on a closed pipe."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: output.note(f"Warning: {message}")
            application()(arguments, prog_name="conjugo")
    except (ConjugoError, OSError) as error:
        _fail(output.in_shell_terms(str(error)), output.BAD_INPUT)
    except MemoryError:
        _fail("There is not enough memory. Ask for fewer draws, or use a smaller model.", output.BAD_INPUT)
    except Exception as error:
        if os.environ.get("CONJUGO_TRACEBACK"):
            raise
        _fail(f"A fault in conjugo: {error!r}. Set CONJUGO_TRACEBACK=1 to see where, and report it.", 1)
