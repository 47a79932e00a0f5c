"""The `conjugo` command. Each subcommand has a module, which imports what is heavy only when it runs."""

import atexit
import gc
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit."""
    if arguments is None:  # the process is ours, and most of a short command's objects last until it ends
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        from conjugo.cli.application import run

        run(arguments)
    except KeyboardInterrupt:  # before Typer is there to handle it
        sys.exit(130)
