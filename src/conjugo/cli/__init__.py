"""The `conjugo` command. Each subcommand has a module, which imports what is heavy only when it runs."""

from conjugo.cli.application import main
