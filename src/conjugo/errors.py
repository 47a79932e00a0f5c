"""The errors that conjugo raises for bad input."""

from collections.abc import Iterable


class ConjugoError(ValueError):
    """Bad input. The message names the variable or column, the row, what was expected and what to try."""


class UnknownNameError(ConjugoError, KeyError):
    """A lookup by a name or label that does not exist."""

    __str__ = ValueError.__str__  # KeyError would quote the whole message


class AbsentRowsError(ConjugoError):
    """Something asked for rows that stay on a cluster."""


def unknown_name(kind: str, name: object, known: Iterable[object]) -> UnknownNameError:
    """The error for a mistyped name, with the nearest match or else the first few choices."""
    from difflib import get_close_matches

    choices = [str(choice) for choice in known]
    folded = {choice.casefold(): choice for choice in choices[:10_000]}
    if close := get_close_matches(str(name).casefold(), folded, n=1):
        hint = f"Did you mean {folded[close[0]]!r}?"
    elif choices:
        more = f" and {len(choices) - 12} more" if len(choices) > 12 else ""
        hint = f"Choose from {', '.join(map(repr, choices[:12]))}{more}."
    else:
        hint = "There are none to choose from."
    return UnknownNameError(f"There is no {kind} {name!r}. {hint}")
