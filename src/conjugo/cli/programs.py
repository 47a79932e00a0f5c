"""What the `fit` command needs for a program in another language."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from conjugo.errors import ConjugoError

if TYPE_CHECKING:
    from conjugo.api import Model

_BUGS = (".bug", ".bugs", ".jags", ".jag", ".txt")


def is_program(path: str, second: str | None) -> bool:
    """A text file is a table if a formula follows it."""
    if path.lower().endswith(".txt"):
        return second is not None and "~" not in second and os.path.isfile(second)
    return path.lower().endswith((".stan", *_BUGS))


def wants_draws(out: str | None) -> bool:
    return out is not None and out.lower().endswith(".csv")


def check_options(options: Mapping[str, Any]) -> None:
    for option in (name for name, value in options.items() if value):
        raise ConjugoError(
            f"--{option.replace('_', '-')} goes with a table, and not with a Stan or BUGS program."
        )


def read_program(path: str, data: str | None, seed: int | None) -> "Model":
    from conjugo import from_bugs, from_stan

    read = from_bugs if path.lower().endswith(_BUGS) else from_stan
    return read(path, data, seed=(seed or 0) % 2**53)
