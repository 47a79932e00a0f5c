"""The statements and expressions that every language is parsed into. Indices count from 1."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from conjugo.errors import ConjugoError
from conjugo.programs.types import Type


class Place(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}, column {self.column}"


class ProgramError(ConjugoError):
    """A fault in a program or in a file of data, with its place and the construct there."""

    def __init__(self, place: Place, construct: str, problem: str) -> None:
        super().__init__(place, construct, problem)
        self.place, self.construct, self.problem = place, construct, problem

    def __str__(self) -> str:
        return f"{self.place}, {self.construct}: {self.problem}"


@dataclass(frozen=True)
class Expression:
    """Expressions are equal if they are written alike, wherever they stand."""

    place: Place = field(compare=False)


@dataclass(frozen=True)
class Number(Expression):
    value: float
    integer: bool = True


@dataclass(frozen=True)
class Text(Expression):
    value: str


@dataclass(frozen=True)
class Name(Expression):
    name: str


@dataclass(frozen=True)
class Call(Expression):
    name: str
    arguments: tuple[Expression, ...]

    def counted(self, *counts: int) -> tuple[Expression, ...]:
        """The arguments, whose number must be one of these."""
        if len(self.arguments) not in counts:
            expected = " or ".join(map(str, counts))
            raise ConjugoError(f"It is given {len(self.arguments)} arguments, but takes {expected}.")
        return self.arguments


@dataclass(frozen=True)
class Chain(Expression):
    """Operators applied from left to right. A long sum is one chain, and so is not deep."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Choice(Expression):
    """Only the branch that is chosen is computed."""

    condition: Expression
    chosen: Expression
    otherwise: Expression


@dataclass(frozen=True)
class Range(Expression):
    """Consecutive indices, by at most two of these. An end that they leave open is that of the axis."""

    low: Expression | None = None
    high: Expression | None = None
    count: Expression | None = None


@dataclass(frozen=True)
class Index(Expression):
    base: Expression
    indices: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Statement:
    place: Place


@dataclass(frozen=True, eq=False)
class Block(Statement):
    statements: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Declare(Statement):
    """`constraint` belongs to the language, and means nothing to the interpreter."""

    name: str
    type: Type
    sizes: tuple[Expression, ...] = ()
    constraint: Any = None


@dataclass(frozen=True, eq=False)
class Let(Statement):
    """A name for a value, which cannot be assigned to."""

    name: str
    value: Expression


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    """`target` is a name, with or without indices. With an `operator`, it is combined with the value."""

    target: Expression
    value: Expression
    operator: str | None = None

    @property
    def name(self) -> str:
        return str(root_name(self.target))


@dataclass(frozen=True, eq=False)
class AddToTarget(Statement):
    """The sum of the value joins the log density."""

    value: Expression


@dataclass(frozen=True, eq=False)
class Evaluate(Statement):
    call: Call


@dataclass(frozen=True, eq=False)
class Reject(Statement):
    message: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class If(Statement):
    condition: Expression
    chosen: Block
    otherwise: Block


@dataclass(frozen=True, eq=False)
class For(Statement):
    """Once `proceed` fails, the body does nothing more, so the other iterations may be left out."""

    name: str
    low: Expression
    high: Expression
    body: Block
    proceed: Expression | None = None


@dataclass(frozen=True, eq=False)
class While(Statement):
    proceed: Expression
    body: Block


@dataclass(frozen=True, eq=False)
class Jump(Statement):
    """A break, continue or return. `jumps.without_jumps` removes these before a program runs."""

    kind: str
    value: Expression | None = None


@dataclass(frozen=True, eq=False)
class Function:
    place: Place
    name: str
    parameters: tuple[tuple[Type, str], ...]
    returns: Type | None
    body: Block


Node = Expression | Statement


def children(node: Node) -> Iterator[Node]:
    for value in vars(node).values():
        for part in value if type(value) is tuple else (value,):
            if isinstance(part, Node):
                yield part


def descendants(node: Node) -> Iterator[tuple[Node, int]]:
    """The node and all inside it, in the order of the text, each with its depth."""
    waiting = [(node, 0)]
    while waiting:
        current, depth = waiting.pop()
        yield current, depth
        waiting += reversed([(child, depth + 1) for child in children(current)])


def root_name(expression: Expression) -> str | None:
    """The variable that an expression picks from, if that is all it does."""
    while isinstance(expression, Index):
        expression = expression.base
    return expression.name if isinstance(expression, Name) else None


def assignment(place: Place, target: Expression, value: Expression) -> Assign:
    """`target = value`, with `x = x + a` written as `x += a`, which a loop can sum all at once."""
    if not isinstance(value, Chain) or not {"+", "-"} >= set(value.operators):
        return Assign(place, target, value)
    terms = list(zip(("+", *value.operators), value.operands, strict=True))
    if ("+", target) not in terms:
        return Assign(place, target, value)
    terms.remove(("+", target))
    signs, (first, *others) = zip(*terms, strict=True)
    if signs[0] == "-":
        first = Call(first.place, "negative", (first,))
    return Assign(place, target, Chain(value.place, (first, *others), signs[1:]), "+")


def construct(node: Node) -> str:
    """Words for a node, to follow its place in an error."""
    match node:
        case Call(name=name) | Evaluate(call=Call(name=name)):
            return f"in {name}"
        case Index() if root_name(node):
            return f"in the index of {root_name(node)}"
        case Name(name=name):
            return f"at {name}"
        case Declare(name=name):
            return f"in the declaration of {name}"
        case Assign(name=name):
            return f"in the assignment to {name}"
        case For(name=name):
            return f"in the loop over {name}"
    return _CONSTRUCTS.get(type(node), "in an expression")


_CONSTRUCTS: dict[type, str] = {
    AddToTarget: "in a term of the log density",
    Block: "in a block",
    Choice: "in a condition",
    If: "in if",
    Index: "in an index",
    Reject: "in reject",
    While: "in while",
}
