"""What the user says about a file, in place of what would be inferred."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from numbers import Integral, Real

from conjugo.errors import ConjugoError
from conjugo.tables.labels import label_key

Markers = str | float | Iterable[str | float]
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class FileOptions:
    """The keywords of `read_table`. None stands for one that is not given."""

    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    skip: int | None = None
    missing: frozenset[str] | None = None
    keep_totals: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ConjugoError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.skip is not None and not (isinstance(self.skip, Integral) and 0 <= self.skip < 2**31):
            raise ConjugoError(f"skip is the number of lines above the column names, not {self.skip!r}.")

    def refuse(self, reason: str, *names: str) -> None:
        """An error if one of these options is given, or with no names any option."""
        for option in fields(self):
            if (option.name in names or not names) and getattr(self, option.name) is not option.default:
                raise ConjugoError(f"{reason}, so the option {option.name} does not apply. Leave it out.")


def as_separator(separator: str | None) -> str | None:
    if separator is None:
        return None
    character = _SEPARATOR_NAMES.get(str(separator).lower(), separator)
    if not isinstance(character, str) or len(character) != 1 or character in '"\r\n\0':
        raise ConjugoError(f"The separator must be one character, 'tab' or 'space', not {separator!r}.")
    return character


def as_markers(missing: Markers | None) -> frozenset[str] | None:
    if missing is None:
        return None
    markers = list(missing) if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    if isinstance(missing, dict | bytes) or not all(isinstance(marker, str | Real) for marker in markers):
        raise ConjugoError(f"missing takes what stands for no value, as in ['NA', -999], not {missing!r}.")
    return frozenset(marker.strip() if isinstance(marker, str) else label_key(marker) for marker in markers)
