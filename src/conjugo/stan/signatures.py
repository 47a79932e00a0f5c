"""The table of Stan's functions, each with the types and sizes that it takes.

A signature lists the arguments. `int`, `real`, `vector`, `row` and `matrix` are those types; `line` is a
vector or a row; `list` is those or an array of numbers; `ints` is an array of ints; `array` is any array.
Letters in brackets stand for sizes, which must agree, as in "matrix[m,n] vector[n]".
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs.types import INT, MATRIX, REAL, ROW_VECTOR, VECTOR, Type
from conjugo.programs.values import Value, apply, size_text

Procedure = Callable[..., Value]

_KINDS: dict[str, Callable[[Type], bool]] = {
    "int": INT.accepts,
    "real": REAL.accepts,
    "vector": VECTOR.accepts,
    "row": ROW_VECTOR.accepts,
    "matrix": MATRIX.accepts,
    "line": lambda kind: kind in (VECTOR, ROW_VECTOR),
    "list": lambda kind: kind.rank == 1,
    "ints": Type("int", 1).accepts,
    "array": lambda kind: kind.arrays > 0,
    "any": lambda _: True,
}


class _Overload(NamedTuple):
    kinds: list[str]
    sizes: list[list[str]]
    procedure: Procedure


FUNCTIONS: dict[str, list[_Overload]] = defaultdict(list)


def procedure(names: str, *signatures: str) -> Callable[[Procedure], Procedure]:
    """Enter a function of values under each of these names. One that starts with ~ is a density."""

    def enter(function: Procedure) -> Procedure:
        for signature in signatures:
            parts = re.findall(r"(\w+)(?:\[([\w,]+)\])?", signature)
            overload = _Overload(
                [kind for kind, _ in parts], [re.findall(r"\w+", own) for _, own in parts], function
            )
            for name in names.split():
                FUNCTIONS[name].append(overload)
        return function

    return enter


def define(names: str, signature: str, result: Type | int, function: Callable[..., Expr]) -> None:
    """Enter a function of expressions. A number for `result` means that argument's type, made real."""

    def applied(*values: Value) -> Value:
        return apply(function, values[result].type.real if isinstance(result, int) else result, *values)

    procedure(names, signature)(applied)


def _check_sizes(overload: _Overload, values: Sequence[Value]) -> None:
    bound: dict[str, int] = {}
    for letters, value in zip(overload.sizes, values, strict=True):
        pairs = zip(letters, value.shape, strict=True) if letters else ()
        if any(bound.setdefault(letter, length) != length for letter, length in pairs):
            found = " and ".join(size_text(one.shape) for one in values if one.type.rank)
            expected = " and ".join(" by ".join(own) for own in overload.sizes if own)
            raise ConjugoError(f"The sizes must be {expected}, but are {found}.")


def call_function(name: str, *values: Value) -> Value:
    for overload in FUNCTIONS[name]:
        fits = (_KINDS[kind](value.type) for kind, value in zip(overload.kinds, values, strict=True))
        if len(overload.kinds) == len(values) and all(fits):
            if any(overload.sizes):
                _check_sizes(overload, values)
            return overload.procedure(*values)
    raise ConjugoError(f"It cannot be applied to ({', '.join(str(value.type) for value in values)}).")
