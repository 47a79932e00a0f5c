"""From a BUGS program's text to its relations, each with the loops around it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from lark import Token, v_args
from lark.visitors import Transformer_NonRecursive

from conjugo.errors import ConjugoError
from conjugo.files import PathArgument
from conjugo.programs import limits, tree
from conjugo.programs.parsing import TokenError, check_depth, check_length, new_parser, parse, read_text
from conjugo.programs.tree import Block, Call, Expression, Index, Name, Number, Place, ProgramError, Range

_INVERSE_LINKS = {"log": "exp", "logit": "ilogit", "probit": "phi", "cloglog": "icloglog"}
BRANCH = "the branch of if"  # a branch is a loop with one iteration or none, and this is its counter


@dataclass(frozen=True)
class NamedCall(Call):
    """With a keyword or None for each argument."""

    keywords: tuple[str | None, ...]


@dataclass(frozen=True, eq=False)
class Loop(tree.Statement):
    counter: str
    values: Expression
    body: tree.Statement


@dataclass(frozen=True, eq=False)
class Relation(tree.Statement):
    """If it is `stochastic`, its value is the call of a distribution.

    `cut` is the letter before the limits `low` and `high`: T, I or C.
    """

    target: Name | Index
    value: Expression
    stochastic: bool = False
    cut: str | None = None
    low: Expression | None = None
    high: Expression | None = None

    @property
    def name(self) -> str:
        return str(tree.root_name(self.target))

    @property
    def indices(self) -> tuple[Expression, ...]:
        return self.target.indices if isinstance(self.target, Index) else ()

    @property
    def call(self) -> NamedCall:
        assert isinstance(self.value, NamedCall)
        return self.value

    def error(self, problem: str) -> ProgramError:
        return ProgramError(self.place, f"in the definition of {self.name}", problem)


Relations = dict[Relation, tuple[Loop, ...]]


class Program(NamedTuple):
    """`unclear` has the places of ranges such as 1:n-1, which JAGS and WinBUGS read differently."""

    start: Place
    declared: dict[str, Name | Index]
    data: Relations
    model: Relations
    unclear: list[Place]


@v_args(inline=True)
class _Builder(Transformer_NonRecursive):
    def __init__(self, file: str, as_winbugs: bool) -> None:
        super().__init__(visit_tokens=False)
        self._file, self._as_winbugs = file, as_winbugs
        self._grouped: dict[int, Expression] = {}  # those in brackets, by identity
        self.unclear: list[Place] = []

    def _at(self, token: Token) -> Place:
        return Place(self._file, token.line or 1, token.column or 1)

    def _listed(self, *parts: Any) -> list[Any]:
        return list(parts)

    start = declarations = argument = limits = _listed

    def block(self, opening: Token, *statements: tree.Statement) -> Block:
        return Block(self._at(opening), statements)

    def loop(self, token: Token, counter: Token, values: Expression, body: tree.Statement) -> Loop:
        return Loop(self._at(token), str(counter), self.subscript(values) or values, body)

    def choice(self, token: Token, condition: Expression, *bodies: tree.Statement | None) -> Block:
        place = self._at(token)
        fails = Call(place, "!", (condition,))
        pairs = zip((Call(place, "!", (fails,)), fails), bodies, strict=True)
        once = Number(place, 1.0, False)
        return Block(
            place, tuple(Loop(place, BRANCH, Range(place, once, n), body) for n, body in pairs if body)
        )

    def logical(self, target: Name | Index, value: Expression) -> Relation:
        return Relation(target.place, target, value)

    def linked(self, link: Token, target: Name | Index, value: Expression) -> Relation:
        if link not in _INVERSE_LINKS:
            raise TokenError(link, f"The link functions are {', '.join(_INVERSE_LINKS)}.")
        return Relation(target.place, target, Call(self._at(link), _INVERSE_LINKS[link], (value,)))

    def stochastic(self, target: Name | Index, call: NamedCall, ends: list[Any] | None) -> Relation:
        if call.name == "T" and not ends:  # NIMBLE's T(dnorm(0, 1), 0, Inf)
            inner, *given = call.arguments or (None,)
            if not isinstance(inner, NamedCall) or len(given) != 2 or any(call.keywords):
                raise ProgramError(call.place, "in T", "It takes a distribution and two limits.")
            call, ends = inner, ["T", *given]
        if call.name == "sum":
            call = replace(call, name="dsum")
        if call.name == "dconstraint":  # a condition is 1 just where it is above 0
            arguments = (*call.arguments, Number(call.place, 0.0, False))
            call = NamedCall(call.place, "dinterval", arguments, (*call.keywords, None))
        if ends is None or ends[1] is ends[2] is None:
            return Relation(target.place, target, call, True)
        cut = "I" if call.name == "dflat" else ends[0][0]  # which has no mass to divide by
        return Relation(target.place, target, call, True, cut, *ends[1:])

    def _chain(self, *parts: Any) -> Expression:
        return tree.Chain(parts[0].place, parts[::2], tuple(map(str, parts[1::2])))

    expression = both = comparison = sum = product = matrix_product = power = _chain

    def prefix(self, sign: Token, value: Expression) -> Expression:
        if sign == "-" and isinstance(value, Number):
            return Number(self._at(sign), -value.value, False)
        return value if sign == "+" else Call(self._at(sign), str(sign), (value,))

    def range(self, low: Expression, high: Expression) -> Expression:
        return Range(low.place, low, high)

    def number(self, token: Token) -> Expression:
        return Number(self._at(token), float(token), False)

    def call(self, name: Token, *arguments: Any) -> Expression:
        given = [one for one in arguments if one is not None]
        keywords = tuple(keyword and str(keyword) for keyword, _ in given)
        return NamedCall(self._at(name), str(name), tuple(value for _, value in given), keywords)

    def group(self, value: Expression) -> Expression:
        self._grouped[id(value)] = value
        return value

    def _ends(self, value: Expression) -> tuple[Expression, Expression] | None:
        """What stands before and after a colon that no brackets enclose."""
        if id(value) in self._grouped:
            return None
        if isinstance(value, Range) and value.low and value.high:
            return value.low, value.high
        if not isinstance(value, tree.Chain):
            return None
        for at, operand in enumerate(value.operands):
            if ends := self._ends(operand):
                before = tree.Chain(value.place, (*value.operands[:at], ends[0]), value.operators[:at])
                after = tree.Chain(ends[1].place, (ends[1], *value.operands[at + 1 :]), value.operators[at:])
                return before, after
        return None

    def subscript(self, value: Expression | None) -> Expression | None:
        ends = self._ends(value) if isinstance(value, tree.Chain) else None
        if ends is None:
            return value
        self.unclear.append(ends[0].place)
        return Range(ends[0].place, *ends) if self._as_winbugs else value

    def part(self, base: Expression, *indices: Expression | None) -> Expression:
        return Index(base.place, base, tuple(one or Range(base.place) for one in indices))

    def variable(self, token: Token, *indices: Expression | None) -> Expression:
        name = Name(self._at(token), str(token))
        return self.part(name, *indices) if indices else name


@cache
def _parser() -> Any:
    return new_parser(Path(__file__).with_name("bugs.lark"))


def _relations(statement: tree.Statement, loops: tuple[Loop, ...] = ()) -> Iterator[tuple[Relation, Any]]:
    if isinstance(statement, Relation):
        yield statement, loops
    elif isinstance(statement, Loop):
        yield from _relations(statement.body, (*loops, statement))
    elif isinstance(statement, Block):
        for part in statement.statements:
            yield from _relations(part, loops)


def _text_of(program: PathArgument) -> tuple[str, str]:
    """The text, and a name for its file."""
    if not isinstance(program, str | os.PathLike):
        raise ConjugoError(f"Expected a BUGS program's path or text, but got a {type(program).__name__}.")
    if isinstance(program, str) and any(sign in program for sign in ("{", "\n", "<-", " ~ ")):
        return program.replace("\r\n", "\n").replace("\r", "\n"), "The program"
    return read_text(program, 4 * limits.MOST_CHARACTERS), os.path.basename(program)


def parse_program(program: PathArgument, *, as_winbugs: bool = False) -> Program:
    text, file = _text_of(program)
    start = Place(file, 1, 1)
    check_length(len(text), file)
    builder = _Builder(file, as_winbugs)
    variables, data, model = parse(_parser(), text, builder, partial(Place, file))
    declared: dict[str, Name | Index] = {}
    for variable in variables or ():
        check_depth(variable)
        name = str(tree.root_name(variable))
        if declared.setdefault(name, variable) is not variable:
            raise ProgramError(variable.place, f"at {name}", "It is declared twice. Keep one.")
    blocks = [data or Block(start, ()), model]
    for block in blocks:
        check_depth(block)
    of_data, of_model = (dict(_relations(block)) for block in blocks)
    return Program(model.place, declared, of_data, of_model, builder.unclear)
