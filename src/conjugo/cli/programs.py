"""What the `fit` command needs for a program in another language."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from conjugo.errors import ConjugoError

if TYPE_CHECKING:
    from conjugo.api import Model


def is_program(path: str) -> bool:
    return path.lower().endswith(".stan")


def wants_draws(out: str | None) -> bool:
    return out is not None and out.lower().endswith(".csv")


def check_options(options: Mapping[str, Any]) -> None:
    for option in (name for name, value in options.items() if value):
        raise ConjugoError(f"--{option.replace('_', '-')} goes with a table, and not with a Stan program.")


def read_program(path: str, data: str | None, seed: int | None) -> "Model":
    from conjugo.stan import from_stan

    return from_stan(path, data, seed=(seed or 0) % 2**53)
