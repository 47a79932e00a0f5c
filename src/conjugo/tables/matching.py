"""Labels that spell one number or time in different ways, such as 0.50 in a file and the float 0.5."""

import datetime
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from conjugo.tables.labels import Label, distinct_values, label_of

# Neither 007 nor 12E3, which are codes.
_NUMBER = re.compile(r"[-+]?(?=\.?[0-9])(?:0|[1-9][0-9]*)?(?:\.(?P<decimals>[0-9]*))?(?:[eE][-+][0-9]{1,2})?")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[-+]\d\d:?\d\d)?)?")
_DIGITS_OF_A_DOUBLE = 15

Value = int | float | datetime.datetime | str


def value_of(label: Label) -> Value:
    """The number or the ISO 8601 time that a label spells. Any other label is its own value."""
    if isinstance(label, int):
        return label
    if _NUMBER.fullmatch(label) and abs(number := float(label)) < 2**53:
        return _narrowed(number)
    if _ISO_TIME.fullmatch(label):
        with suppress(ValueError):
            return datetime.datetime.fromisoformat(label)
    return label.capitalize() if label.lower() in ("true", "false") else label


def _narrowed(number: float) -> float:
    """0.1 for 0.10000000149011612, which is a float32 0.1 that has passed through a float64."""
    single = np.float32(number)
    widened = float(single) == number and len(str(number)) > _DIGITS_OF_A_DOUBLE
    return float(str(single)) if widened else number


def by_value(labels: Collection[Label]) -> dict[Value, list[Label]]:
    """The distinct spellings of each value."""
    spellings = defaultdict(list)
    for label in dict.fromkeys(labels):
        spellings[value_of(label)].append(label)
    return spellings


def is_fraction(value: object) -> bool:
    """Whether a value is a number whose label is text. That of a whole number has one spelling."""
    return isinstance(value, float | np.floating | Decimal) and isinstance(label_of(value), str)


def are_formatted_numbers(cells: Collection[str]) -> bool:
    """Whether zeros at the end are only padding, as in 0.50 and 1.25, and unlike in versions 1.9 and 1.10."""
    numbers = [found for found in map(_NUMBER.fullmatch, cells) if found]
    if not numbers or len({float(found[0]) for found in numbers}) < len(numbers):
        return False
    decimals = [found["decimals"] for found in numbers if found["decimals"]]
    return len(set(map(len, decimals))) == 1 or not any(digits.endswith("0") for digits in decimals)


def shortest_number(label: Label) -> Label:
    """The label that a number has when it is not text."""
    return label_of(float(label)) if isinstance(value_of(label), float) else label


def standard_time(label: Label) -> Label:
    """The label that a time has when it is not text."""
    value = value_of(label)
    return label_of(value) if isinstance(value, datetime.datetime) else label


def match_labels(labels: Sequence[Label], known: Collection[Label], *, numbers: bool = True) -> list[Label]:
    """Each label as `known` spells it, if it is there. Labels that differ on either side stay different.

    Without `numbers`, both sides are text, in which 1.10 is not 1.1.
    """
    exact = set(known)
    if exact.issuperset(labels):
        return list(labels)
    theirs, matches = by_value(known), {}
    for value, spellings in by_value(labels).items():
        others = theirs.get(value, [])
        if len(spellings) == len(others) == 1 and (numbers or not isinstance(value, int | float)):
            matches[spellings[0]] = others[0]
    return [matches.get(label, label) for label in labels]


def match_column(name: str, values: Any, known: Collection[Label]) -> Any:
    """`match_labels` for a column in any container. Its text is only text."""
    codes, found = distinct_values(name, values)
    if any(value is None for value in found):
        return values
    numbers = any(map(is_fraction, found))
    return np.array(match_labels([*map(label_of, found)], known, numbers=numbers), dtype=object)[codes]


def match_label(value: object, known: Collection[Label]) -> Label:
    """The known label that a user's value stands for, or else its own label."""
    return match_labels([label_of(value)], known)[0]
