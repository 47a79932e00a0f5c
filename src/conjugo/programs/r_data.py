"""R's dump format, whose arrays fill by columns, and the list of BUGS, whose arrays fill by rows."""

import math
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from lark import Token, v_args
from lark.visitors import Transformer_NonRecursive

from conjugo.errors import ConjugoError
from conjugo.programs import limits
from conjugo.programs.parsing import TokenError, new_parser, parse
from conjugo.programs.rectangular import split_tables
from conjugo.programs.tree import Place

_WORDS = {"TRUE": 1, "T": 1, "FALSE": 0, "F": 0, "NaN": math.nan}
_WORDS |= dict.fromkeys(("NA", "NA_integer_", "NA_real_"), math.nan)
_SHORT_WORDS = re.compile(r"\b(?:NA|TRUE|FALSE)\b")
_EMPTY = ("integer", "numeric", "double", "logical")
_UNCHANGED = ("as.integer", "as.numeric", "as.double")
_MOST_AXES = 32


class _Numbers(NamedTuple):
    """`marked` numbers have R's suffix L, which BUGS does not write."""

    values: np.ndarray
    marked: bool = False


class _Array(NamedTuple):
    values: np.ndarray
    shape: tuple[int, ...]
    from_r: bool


class _Named(NamedTuple):
    name: Token
    value: Any


class _List(NamedTuple):
    entries: list[Any]


def _whole(token: Token, value: Any) -> list[int]:
    numbers = value.values.reshape(-1) if isinstance(value, _Numbers) else np.array([-1])
    if not 0 < len(numbers) <= _MOST_AXES or not ((numbers >= 0) & (numbers % 1 == 0)).all():
        raise TokenError(token, "Sizes must be whole numbers of at least 0.")
    if math.prod(np.maximum(numbers, 1).tolist()) > limits.MOST_ELEMENTS:
        raise TokenError(token, f"It has more than {limits.MOST_ELEMENTS:,} numbers, which is the limit.")
    return numbers.astype(int).tolist()


@v_args(inline=True)
class _Reader(Transformer_NonRecursive):
    """Ranges and empty vectors take no room in a file, so `made` counts their numbers."""

    made = 0

    def _make(self, token: Token, count: float) -> None:
        self.made += int(min(count, 2.0**62))
        if self.made > limits.MOST_ELEMENTS:
            raise TokenError(
                token, f"It makes more than {limits.MOST_ELEMENTS:,} numbers, which is the limit."
            )

    def start(self, *entries: Any) -> dict[str, np.ndarray | None]:
        found: dict[str, np.ndarray | None] = {}
        _collect(list(entries), found, in_list=False)
        return found

    def named(self, name: Token, value: Any) -> _Named:
        return _Named(name.update(value=name.strip("\"'`")), value)

    def number(self, token: Token) -> _Numbers:
        return _Numbers(np.array(float(token.removesuffix("L"))), token.endswith("L"))

    def numbers(self, token: Token) -> _Numbers:
        inside = token[token.index("(") + 1 : -1]
        inside = _SHORT_WORDS.sub(lambda word: str(_WORDS[word[0]]), inside)
        items = inside.split(",") if inside.strip() else []
        try:
            return _Numbers(
                np.array([float(item.strip().removesuffix("L")) for item in items]), "L" in inside
            )
        except ValueError:
            raise TokenError(token, "Expected numbers with commas between them.") from None

    def sequence(self, first: Token, last: Token) -> _Numbers:
        low, high = (float(end.removesuffix("L")) for end in (first, last))
        if not math.isfinite(high - low):
            raise TokenError(first, "The ends of a range must be finite.")
        self._make(first, abs(high - low) + 1)
        return _Numbers(low + np.sign(high - low) * np.arange(int(abs(high - low)) + 1), True)

    def text(self, token: Token) -> Token:
        return token

    def word(self, token: Token) -> _Numbers | Token:
        return _Numbers(np.array(float(_WORDS[token]))) if token in _WORDS else token

    def call(self, name: Token, *arguments: Any) -> Any:
        given = [one for one in arguments if one is not None]
        values = [one.value if isinstance(one, _Named) else one for one in given]
        if name == "list":
            return _List(given)
        if name == "structure" and given:
            return self._structure(name, given)
        if name in _UNCHANGED and len(values) == 1 and isinstance(values[0], _Numbers):
            return _Numbers(np.trunc(values[0].values), True) if name == "as.integer" else values[0]
        if name in _EMPTY and len(values) <= 1:
            size = _whole(name, values[0])[0] if values else 0
            self._make(name, size)
            return _Numbers(np.zeros(size))
        if name != "c":
            raise TokenError(
                name, "Data may use only c, structure, list, integer and numeric, as R's dump does."
            )
        if not all(isinstance(value, _Numbers) for value in values):
            return name  # names of rows and columns, which are an error only if they are used as data
        parts = [value.values.reshape(-1) for value in values]
        return _Numbers(np.concatenate([*parts, []]), any(value.marked for value in values))

    def _structure(self, token: Token, arguments: list[Any]) -> Any:
        named = {str(one.name): one.value for one in arguments if isinstance(one, _Named)}
        data = named.get(".Data", arguments[0])
        sizes = named.get(".Dim", named.get("dim"))
        if sizes is None or not isinstance(data, _Numbers):
            return data if isinstance(data, _Numbers | _List) else token
        shape = tuple(_whole(token, sizes))
        if math.prod(shape) != data.values.size:
            raise TokenError(token, f"It has {data.values.size:,} numbers, but its dimensions are {shape}.")
        return _Array(data.values, shape, ".Data" not in named and ("dim" in named or sizes.marked))


@cache
def _parser() -> Any:
    return new_parser(Path(__file__).with_suffix(".lark"))


def _collect(entries: list[Any], found: dict[str, np.ndarray | None], *, in_list: bool) -> None:
    for entry in entries:
        if isinstance(entry, _List) and not in_list:
            _collect(entry.entries, found, in_list=True)
        elif not isinstance(entry, _Named):
            raise TokenError(
                Token("NAME", "a value", line=1, column=1), "Each value needs a name, as in N <- 10."
            )
        elif isinstance(entry.value, _List) and not in_list and len(entries) == 1:
            _collect(entry.value.entries, found, in_list=True)
        elif entry.name in found:
            raise TokenError(entry.name, "It is given twice. Keep one.")
        elif isinstance(entry.value, _Array):
            by_rows = in_list and not entry.value.from_r
            filled = entry.value.values.reshape(entry.value.shape, order="C" if by_rows else "F")
            found[str(entry.name)] = np.asarray(filled, order="C")
        else:
            found[str(entry.name)] = entry.value.values if isinstance(entry.value, _Numbers) else None


def read_r_data(text: str, file: str) -> dict[str, np.ndarray | None]:
    """The variables by name, with None for any that is not numbers. NA becomes NaN."""
    text, tables = split_tables(text, file)
    with np.errstate(all="ignore"):
        found = parse(_parser(), text, _Reader(), lambda line, column: Place(file, line, column))
    if twice := sorted(found.keys() & tables.keys()):
        raise ConjugoError(f"{twice[0]} is given twice in {file}. Keep one.")
    return {**found, **tables}
