"""A program's data: a mapping, or a file in Stan's JSON, R's dump format or the list of BUGS."""

import json
import math
import os
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.programs import limits
from conjugo.programs.parsing import read_text
from conjugo.programs.tree import Place, ProgramError
from conjugo.tables import as_numbers

_SPECIAL = {"nan": math.nan} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}


class ProgramData:
    """A variable is converted when it is asked for, so one that is not used may hold anything."""

    def __init__(self, data: Any) -> None:
        self.source, self.is_bugs_list = "the data", False
        if isinstance(data, str | os.PathLike):
            self.source = os.path.basename(data)
            text = read_text(data, limits.MOST_DATA_BYTES)
            self.is_bugs_list = bool(re.search(r"(?m)^[ \t]*(list\s*\(|END\b)", text))
            data = parse_data(text, self.source)
        elif data is not None and not hasattr(data, "keys"):
            raise ConjugoError(
                f"The data must be a dict, or the path of a file, but are a {type(data).__name__}."
            )
        self._given = {} if data is None else data
        self.names: Collection[str] = list(self._given.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        value = self._given[name]
        if value is None or (isinstance(value, str) and value.lower() not in _SPECIAL):
            raise ConjugoError(f"{name} in {self.source} is not numbers.")
        try:
            return as_numbers(name, value)
        except ConjugoError:
            if _has_labels(value):
                raise ConjugoError(
                    f"{name} in {self.source} holds labels, and a program takes only numbers. Number them "
                    "from 1, as with pandas.factorize(labels)[0] + 1."
                ) from None
            return as_numbers(name, _with_special_numbers(value))
        except (OverflowError, RecursionError, TypeError):
            raise ConjugoError(f"{name} in {self.source} is too large or too deeply nested.") from None


def _has_labels(value: Any) -> bool:
    """Whether the first element is text that is not a number."""
    first = next(iter(value), None) if isinstance(value, list) or getattr(value, "ndim", 0) == 1 else None
    return isinstance(first, str) and not re.fullmatch(r"(?i)[-+]?(nan?|inf|infinity|[\d.].*)", first)


def _with_special_numbers(value: Any, depth: int = 0) -> Any:
    """Stan's JSON writes infinities and NaN as text."""
    if isinstance(value, list) and depth < limits.DEEPEST:
        return [_with_special_numbers(item, depth + 1) for item in value]
    return _SPECIAL.get(value.lower(), value) if isinstance(value, str) else value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) is not value:
            raise ValueError(f"{name[:40]!r} is given twice")
    return found


def parse_data(text: str, file: str) -> dict[str, Any]:
    """The format is told from the text."""
    if not text.lstrip().startswith("{"):
        from conjugo.programs.r_data import read_r_data

        return read_r_data(text, file)
    try:
        return dict(json.loads(text, object_pairs_hook=_unique))
    except json.JSONDecodeError as error:
        raise ProgramError(Place(file, error.lineno, error.colno), "in the JSON", f"{error.msg}.") from None
    except RecursionError:
        raise ConjugoError(f"Cannot read {file}: its lists are nested too deeply.") from None
    except ValueError as error:
        raise ConjugoError(f"Cannot read {file}: {error}.") from None
