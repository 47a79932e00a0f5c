"""The `conjugo` command. Each subcommand has a module, which imports what is heavy only when it runs."""

import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit."""
    try:
        from conjugo.cli.application import run

        run(arguments)
    except KeyboardInterrupt:  # before Typer is there to handle it
        sys.exit(130)
