"""The errors that conjugo raises for bad input."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any


class ConjugoError(ValueError):
    """Bad input. The message names the variable or column, the row, what was expected and what to try."""


class UnknownNameError(ConjugoError, KeyError):
    """A lookup by a name or label that does not exist."""

    __str__ = ValueError.__str__  # KeyError would quote the whole message


class ArgumentError(ConjugoError, TypeError):
    """A call whose arguments do not fit the signature."""


class AbsentRowsError(ConjugoError):
    """Something asked for rows that stay on a cluster."""


def listed(items: Iterable[str], most: int = 5) -> str:
    """The first few, and a count of the rest."""
    items = list(items)
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def unknown_name(kind: str, name: object, known: Iterable[object]) -> UnknownNameError:
    """The error for a mistyped name, with the nearest match or else the first few choices."""
    from difflib import get_close_matches

    choices = [str(choice) for choice in known]
    folded = {choice.casefold(): choice for choice in choices[:10_000]}
    if close := get_close_matches(str(name).casefold(), folded, n=1):
        hint = f"Did you mean {folded[close[0]]!r}?"
    elif choices:
        hint = f"Choose from {listed(map(repr, choices), 12)}."
    else:
        hint = "There are none to choose from."
    return UnknownNameError(f"There is no {kind} {name!r}. {hint}")


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ConjugoError(f"{name} must be a whole number {span}, but it is {value!r}.")
