"""The text of a formula as a tree, with R's operators and precedence. Nothing in it is ever run as Python."""

import math
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from conjugo.errors import ConjugoError

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>(?:[^\W0-9]|\.)(?:[\w.]|[^\x00-\x7f\s])*)
    | `(?P<quoted>[^`]+)`
    | (?P<string>"[^"]*"|'[^']*')
    | (?P<sign>\*\*|\|\||%in%|%/?%|[=!<>]=|[-+*/:^~|&!<>()\[\],=;])
    | (?P<other>\S)""",
    re.VERBOSE,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_STRENGTH = {"~": 1, "|": 2, "||": 2, "&": 3, **dict.fromkeys(COMPARISONS, 4)}
_STRENGTH |= {"+": 5, "-": 5, "*": 6, "/": 6, "%in%": 7, "%%": 7, "%/%": 7, ":": 8, "^": 10}
_CONSTANTS = {"pi": math.pi, "TRUE": 1.0, "True": 1.0, "FALSE": 0.0, "False": 0.0}
RESCOR = "set_rescor"  # the one part that needs no ~, and stands for both of its sides
_UNARY = 9
_DEEPEST = 60
_LONGEST = 100_000


@dataclass(frozen=True, eq=False)
class Node:
    """`kind` is an operator, or one of name, number, string, call, list, keyword, sum and "()".

    `value` is a leaf's content, the name of a call or keyword, or the sign of each part of a sum.
    `text` is the node with standard spacing, and names it.
    """

    kind: str
    text: str
    value: Any = None
    parts: tuple["Node", ...] = ()
    depth: int = 0

    def walk(self) -> Iterator["Node"]:
        """Every node, inner ones first."""
        for part in self.parts:
            yield from part.walk()
        yield self

    @property
    def columns(self) -> list[str]:
        """The columns that it reads. Keywords hold only settings."""
        if self.kind in ("name", "keyword"):
            return [self.value] * (self.kind == "name")
        return list(dict.fromkeys(name for part in self.parts for name in part.columns))

    @property
    def names(self) -> list[str]:
        """Every name in it, whether of a column, a parameter or an object."""
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))

    @property
    def is_bar(self) -> bool:
        return self.kind in ("|", "||")

    @property
    def addends(self) -> list["Node"]:
        """The a and b of a + b. Any other node is its own only addend."""
        return list(self.parts) if self.kind == "sum" and "-" not in self.value else [self]

    @property
    def bare(self) -> "Node":
        return self.parts[0].bare if self.kind == "()" else self

    @property
    def label(self) -> str:
        """What it is called in results: a lone name loses its back quotes."""
        return str(self.value) if self.kind == "name" else self.text

    def calls(self, *names: str) -> bool:
        return self.kind == "call" and self.value in names


def plain_arguments(call: Node, count: int) -> tuple[Node, ...]:
    if len(call.parts) != count or any(part.kind == "keyword" for part in call.parts):
        raise ConjugoError(
            f"{call.value}() takes {count} unnamed argument{'s' * (count > 1)}: see {call.text}."
        )
    return call.parts


def named_arguments(call: Node, required: Sequence[str], optional: Sequence[str]) -> dict[str, Node]:
    """A call's arguments, each given by its position or by its name."""
    names, found = [*required, *optional], {}
    for default, part in zip(names, call.parts, strict=False):
        name, value = (part.value, part.parts[0]) if part.kind == "keyword" else (default, part)
        found[name] = value
    if len(found) < len(call.parts) or not set(required) <= found.keys() <= set(names):
        usage = ", ".join([*required, *(f"{name}=" for name in optional)])
        raise ConjugoError(f"{call.text} does not match {call.value}({usage}).")
    return found


def column(name: str) -> Node:
    match = _TOKEN.fullmatch(name)
    return Node("name", name if match and match["name"] and name != "." else f"`{name}`", name)


def branch(kind: str, text: str, value: Any, *parts: Node) -> Node:
    depth = 1 + max((part.depth for part in parts), default=0)
    if depth > _DEEPEST:
        raise ConjugoError(f"The formula is nested more than {_DEEPEST} deep. Compute some columns first.")
    return Node(kind, text, value, parts, depth)


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def _token(match: re.Match[str]) -> _Token:
    kind = str(match.lastgroup)
    return _Token(match[0].replace("**", "^") if kind == "sign" else kind, match[kind], match.start())


class _Parser:
    """Precedence climbing."""

    def __init__(self, source: str, constants: dict[str, float]) -> None:
        self.source, self.constants = source, constants
        self.tokens = [*map(_token, _TOKEN.finditer(source)), _Token("end", "", len(source))][::-1]
        self.nesting = 0

    @property
    def next(self) -> str:
        return self.tokens[-1].kind

    def error(self, expected: str) -> ConjugoError:
        token = self.tokens[-1]
        found = "it ends" if token.kind == "end" else f"it has {token.text!r}"
        before = self.source[max(0, token.start - 30) : token.start].strip()
        odd_name = token.kind in ("name", "number", "other")
        return ConjugoError(
            f"The formula needs {expected} {f'after {before!r}' if before else 'at the start'}, but {found}. "
            + ("Put a name with spaces or signs in back quotes, as in `dose (mg)`." if odd_name else _EXAMPLE)
        )

    def skip(self, kind: str, expected: str) -> None:
        if self.next != kind:
            raise self.error(expected)
        self.tokens.pop()

    def expression(self, floor: int = 0) -> Node:
        self.nesting += 1
        if self.nesting > 2 * _DEEPEST:
            raise self.error("fewer brackets")
        left = self.operand()
        while (strength := _STRENGTH.get(sign := self.next, 0)) > floor:
            if sign in "+-":
                left = self.sum(left)
                continue
            self.tokens.pop()
            right = self.expression(strength - (sign == "^"))
            gap = "" if sign in ":^/" else " "
            left = branch(sign, f"{left.text}{gap}{sign}{gap}{right.text}", None, left, right)
        self.nesting -= 1
        return left

    def sum(self, first: Node) -> Node:
        """One flat node, so that a thousand terms are not a thousand deep."""
        signs, parts = ["+"], [first]
        while self.next in ("+", "-"):
            signs.append(self.tokens.pop().kind)
            parts.append(self.expression(_STRENGTH["+"]))
        text = " ".join(f"{sign} {part.text}" for sign, part in zip(signs, parts, strict=True))
        return branch("sum", text[2:], signs, *parts)

    def operand(self) -> Node:
        if self.next not in ("+", "-", "!", "(", "[", "number", "string", "quoted", "name"):
            raise self.error("a column, a number or a bracket")
        kind, text, _ = self.tokens.pop()
        if kind in ("+", "-"):
            inner = self.expression(_UNARY)
            return branch("sum", kind + inner.text, [kind], inner)
        if kind == "!":
            inner = self.expression(_STRENGTH["&"])
            return branch("!", f"!{inner.text}", None, inner)
        if kind == "(":
            inner = self.expression(_STRENGTH["~"])
            self.skip(")", "an operator or a closing bracket")
            return branch("()", f"({inner.text})", None, inner)
        if kind == "[":
            return self.arguments("list", "[", "]")
        if kind == "number":
            return Node("number", text, float(text))
        if kind == "string":
            return Node("string", text, text[1:-1])
        if kind == "name" and self.next == "(":
            self.tokens.pop()
            return self.arguments("list" if text == "c" else "call", f"{text}(", ")")
        if kind == "name" and text in self.constants:
            return Node("number", text, self.constants[text])
        return Node(".", ".") if (kind, text) == ("name", ".") else column(text)

    def arguments(self, kind: str, opening: str, closing: str) -> Node:
        parts: list[Node] = []
        while self.next != closing:
            if parts:
                self.skip(",", "a comma or a closing bracket")
            part = self.expression(_STRENGTH["~"])
            if self.next == "=" and part.kind == "name":
                self.tokens.pop()
                setting = self.expression(_STRENGTH["~"])
                part = branch("keyword", f"{part.text}={setting.text}", part.value, setting)
            parts.append(part)
        self.tokens.pop()
        text = opening + ", ".join(part.text for part in parts) + closing
        return branch(kind, text, opening[:-1].removeprefix("np."), *parts)


_EXAMPLE = "A formula looks like 'y ~ x + (1 | group)'."


def parse(source: str, columns: Container[str]) -> list[tuple[Node, Node]]:
    """The two sides of each part of a formula. A column called pi or TRUE hides the constant."""
    if len(source) > _LONGEST:
        raise ConjugoError(
            f"The formula is over {_LONGEST:,} characters long. Write . for all other columns."
        )
    parser = _Parser(source, {name: value for name, value in _CONSTANTS.items() if name not in columns})
    parts: list[tuple[Node, Node]] = []
    while not parts or parser.next != "end":
        left = parser.expression(_STRENGTH["~"])
        if not left.calls(RESCOR):
            parser.skip("~", "~")
        parts.append((left, left if left.calls(RESCOR) else parser.expression(_STRENGTH["~"])))
        if parser.next != "end":
            parser.skip(";", "a ; between its parts" if parser.next == "~" else "an operator such as +")
    return parts
