"""Reading the arguments of a term's call."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from conjugo.errors import ConjugoError, unknown_name
from conjugo.formula.syntax import Node
from conjugo.formula.variables import literal


def plain_name(*nodes: Node) -> str:
    """As brms spells them in its parameters' names: log(x) and z give logxz."""
    return re.sub(r"[^\w.]", "", "".join(node.label for node in nodes))


class Options:
    """A call's arguments by name. Unnamed ones take the `positional` names in turn, or else are `inputs`."""

    def __init__(self, call: Node, names: Sequence[str], positional: Sequence[str] = ()) -> None:
        self._call, unnamed = call, [part for part in call.parts if part.kind != "keyword"]
        named = [(part.value, part.parts[0]) for part in call.parts if part.kind == "keyword"]
        self._given = dict(named)
        for name in self._given:
            if name not in (*positional, *names):
                raise self.error(str(unknown_name("argument", name, [*positional, *names])))
        free = [name for name in positional if name not in self._given]
        if len(self._given) < len(named) or (positional and len(unnamed) > len(free)):
            usage = ", ".join([*(positional or ["x"]), *(f"{name}=" for name in names)])
            raise self.error(f"The arguments do not match {call.value}({usage}).")
        self._given |= zip(free, unnamed, strict=False)
        self.inputs = unnamed[len(free) :]

    def error(self, problem: str) -> ConjugoError:
        return ConjugoError(f"In {self._call.text}: {problem}")

    def node(self, name: str) -> Node | None:
        """None if it is left out, or is R's NA or NULL."""
        node = self._given.get(name)
        return None if node is None or node.text in ("NA", "NULL") else node

    def column(self, name: str) -> Node:
        if (node := self.node(name)) is None or not node.columns:
            raise self.error(f"Name the column that gives each row's {name}.")
        return node

    def value(self, name: str, default: Any = None) -> Any:
        return default if (node := self.node(name)) is None else literal(node)

    def values(self, name: str, count: int) -> list[Any]:
        """One for each input, from a list or from one value for them all."""
        value = self.value(name)
        if isinstance(value, list) and len(value) != count:
            raise self.error(f"Give one {name}, or one for each input.")
        return value if isinstance(value, list) else [value] * count

    def whole(self, name: str, value: Any, least: int, most: int) -> int:
        if not (isinstance(value, int | float) and least <= value <= most and value == int(value)):
            raise self.error(f"{name} must be a whole number from {least} to {most:,}.")
        return int(value)

    def choice(self, name: str, value: Any, choices: Sequence[str], remedies: Mapping[str, str]) -> str:
        """`remedies` are for the choices that R's packages have besides."""
        if isinstance(value, str) and value in choices:
            return value
        if isinstance(value, str) and value in remedies:
            raise self.error(f'{name}="{value}" is not supported. {remedies[value]}')
        raise self.error(f"{name} must be one of {', '.join(map(repr, choices))}, in quotes.")
