"""From a Stan program's text to its blocks and functions, in the shared tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lark import Token, v_args
from lark.visitors import Transformer_NonRecursive

from conjugo.programs import tree
from conjugo.programs.jumps import without_jumps
from conjugo.programs.parsing import TokenError, check_depth, new_parser, parse
from conjugo.programs.tree import Block, Call, Expression, Function, Name, Number, Place, Range, Statement
from conjugo.programs.types import Type
from conjugo.stan.constraints import KINDS, Constraint
from conjugo.stan.source import Source

BLOCKS = (
    "functions",
    "data",
    "transformed data",
    "parameters",
    "transformed parameters",
    "model",
    "generated quantities",
)
_PREFIXES = {"-": "negative", "!": "!"}
_LARGEST_INT = 2**31 - 1


class Program(NamedTuple):
    functions: tuple[Function, ...]
    blocks: dict[str, tuple[Statement, ...]]


class _Tokens:
    """Between the lexer and the parser: `<-` is the old assignment only where one could stand."""

    always_accept = ("ARROW",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth, assigned = 0, False
        for token in stream:
            if token.type == "TYPE_NAME" and token.startswith(("tuple", "complex")):
                raise TokenError(token, "Tuples and complex numbers are not supported.")
            if token.type == "ARROW" and (depth or assigned):
                yield token.update("LESS", "<")
                yield token.update("SIGN", "-")
                continue
            depth += (token in ("(", "[")) - (token in (")", "]"))
            assigned = token != ";" and (assigned or token.type in ("EQUALS", "ARROW", "COMPOUND", "RETURN"))
            yield token


@cache
def _parser() -> Any:
    return new_parser(Path(__file__).with_name("stan.lark"), postlex=_Tokens())


class _Written(NamedTuple):
    """A type as it stands in the text. A size of None is an empty place between brackets."""

    token: Token
    arrays: list[Any]
    bounds: dict[str, Expression]
    sizes: list[Any]


@dataclass(frozen=True, eq=False)
class _Definition(Statement):
    function: Function | None  # a declaration has no body


def _flat(parts: Sequence[Any]) -> tuple[Statement, ...]:
    """A declaration gives several statements, and an empty statement none."""
    return tuple(one for part in parts for one in (part if isinstance(part, list) else [part]))


@v_args(inline=True)
class _Builder(Transformer_NonRecursive):
    def __init__(self, source: Source) -> None:
        super().__init__(visit_tokens=False)
        self._source, self._declared = source, set[str]()

    def _at(self, token: Token) -> Place:
        return self._source.place(token.line or 1, token.column or 1)

    def _body(self, token: Token, statement: Any) -> Block:
        return statement if isinstance(statement, Block) else Block(self._at(token), _flat([statement]))

    def _listed(self, *parts: Any) -> list[Any]:
        return list(parts)

    start = parameters = expressions = indices = nothing = bound = declarator = _listed

    def section(self, first: Token, second: Token | None, block: Block) -> tuple[Token, Block]:
        return first.update(value=f"{first} {second}" if second else first), block

    # Declarations

    def bounds(self, *parts: Any) -> dict[str, Expression]:
        found: dict[str, Expression] = {}
        for name, _, value in parts[1:-1]:
            if name not in ("lower", "upper", "offset", "multiplier") or name in found:
                raise TokenError(name, "Expected lower, upper, offset or multiplier, each at most once.")
            found[str(name)] = value
        return found

    def type(self, arrays: Any, token: Token, bounds: Any, sizes: Any) -> _Written:
        return _Written(token, arrays or [], bounds or {}, sizes or [])

    def declaration(self, written: _Written, *declarators: list[Any]) -> list[Statement]:
        token, kind = written.token, KINDS.get(str(written.token))
        if kind is None or len(written.sizes) not in kind.sizes:
            count = "no size" if kind is None else " or ".join(map(str, kind.sizes)) + " in brackets"
            raise TokenError(
                token, f"It takes this many sizes: {count}. An array is written array[N] real x."
            )
        if written.bounds and token != kind.element:
            raise TokenError(token, "Only int, real, vector, row_vector and matrix take bounds.")
        own = written.sizes * 2 if len(written.sizes) < Type(kind.element).rank else written.sizes
        constraint = Constraint(str(token), **written.bounds)
        statements: list[Statement] = []
        for name, old_style, *_, value in declarators:
            sizes, place = [*written.arrays, *(old_style or []), *own], self._at(name)
            if any(size is None or isinstance(size, Range) for size in sizes):
                raise TokenError(name, "A variable needs one size in each dimension.")
            own_type = Type(kind.element, len(sizes) - len(own))
            statements.append(tree.Declare(place, str(name), own_type, tuple(sizes), constraint))
            statements += [] if value is None else [tree.Assign(place, Name(place, str(name)), value)]
            self._declared.add(str(name))
        return statements

    def _unsized(self, written: _Written) -> Type:
        axes = [*written.arrays, *written.sizes]
        kind = KINDS.get(str(written.token))
        if kind is None or kind.element != written.token or written.bounds or any(axes):
            raise TokenError(written.token, "A function's types have no sizes and no constraints.")
        return Type(kind.element, len(axes))

    def parameter(self, written: _Written, name: Token) -> tuple[Type, str]:
        return self._unsized(written), str(name)

    def function(self, written: _Written, name: Token, parameters: Any, body: Any = None) -> _Definition:
        returns = None if written.token == "void" else self._unsized(written)
        place = self._at(name)
        return _Definition(place, body and Function(place, str(name), tuple(parameters), returns, body))

    # Statements

    def block(self, opening: Token, *parts: Any) -> Block:
        return Block(self._at(opening), _flat(parts))

    def assignment(self, target: Expression, sign: Token, value: Expression) -> Statement:
        name, place = tree.root_name(target), target.place
        if name == "target" or (name == "jacobian" and name not in self._declared):
            if sign != "+=" or not isinstance(target, Name):
                raise TokenError(sign, f"{name} can only be added to, with +=.")
            return tree.AddToTarget(place, value)
        if name is None:
            raise TokenError(sign, "Only a variable, or a part of one, can be assigned to.")
        if sign.type == "COMPOUND":
            return tree.Assign(place, target, value, sign[:-1])
        return tree.assignment(place, target, value)

    def truncation(self, name: Token, limits: list[Any]) -> list[Expression]:
        if name != "T" or len(limits) != 2 or any(isinstance(limit, Range) for limit in limits):
            raise TokenError(name, "Expected a semicolon, or a truncation such as T[0, ].")
        return [limit or tree.Text(self._at(name), "") for limit in limits]

    def sampling(self, value: Expression, _: Token, name: Token, arguments: Any, limits: Any) -> Statement:
        call = Call(self._at(name), f"~ {name}", (value, *arguments))
        return tree.AddToTarget(value.place, Call(call.place, "T[,]", (call, *limits)) if limits else call)

    def call_statement(self, call: Expression) -> Any:
        if not isinstance(call, Call):
            raise tree.ProgramError(call.place, "in an expression", "It does nothing. Expected =, += or ~.")
        if call.name in ("reject", "fatal_error"):
            return tree.Reject(call.place, call.arguments)
        if call.name == "increment_log_prob" and len(call.arguments) == 1:
            return tree.AddToTarget(call.place, call.arguments[0])
        return [] if call.name == "print" else tree.Evaluate(call.place, call)

    def if_statement(self, token: Token, condition: Expression, chosen: Any, otherwise: Any) -> Statement:
        return tree.If(
            self._at(token), condition, self._body(token, chosen), self._body(token, otherwise or [])
        )

    def for_statement(self, token: Token, name: Token, first: Expression, last: Any, body: Any) -> Statement:
        place, block = self._at(token), self._body(token, body)
        if last is not None:
            return tree.For(place, str(name), first, last, block)
        items, counter = Name(place, f"all of {name}"), Name(place, f"the position of {name}")
        block = replace(
            block, statements=(tree.Let(place, str(name), tree.Index(place, items, (counter,))), block)
        )
        loop = tree.For(place, counter.name, Number(place, 1), Call(place, "size", (items,)), block)
        return Block(place, (tree.Let(place, items.name, Call(first.place, "for each", (first,))), loop))

    def while_statement(self, token: Token, condition: Expression, body: Any) -> Statement:
        return tree.While(self._at(token), condition, self._body(token, body))

    def jump(self, token: Token, value: Expression | None) -> Statement:
        if value is not None and token != "return":
            raise TokenError(token, "Expected a semicolon after it.")
        return tree.Jump(self._at(token), str(token), value)

    def profile(self, _: Token, block: Block) -> Block:
        return block

    # Expressions

    def choice(self, condition: Expression, chosen: Expression, otherwise: Expression) -> Expression:
        return tree.Choice(condition.place, condition, chosen, otherwise)

    def either(self, left: Expression, right: Expression) -> Expression:
        return tree.Choice(left.place, left, Number(left.place, 1), Call(right.place, "is true", (right,)))

    def both(self, left: Expression, right: Expression) -> Expression:
        return tree.Choice(left.place, left, Call(right.place, "is true", (right,)), Number(left.place, 0))

    def _chain(self, *parts: Any) -> Expression:
        return tree.Chain(parts[0].place, parts[::2], tuple(map(str, parts[1::2])))

    equality = comparison = sum = product = quotient = power = _chain

    def prefix(self, sign: Token, value: Expression) -> Expression:
        if sign == "-" and isinstance(value, Number):
            return Number(self._at(sign), -value.value, value.integer)
        return value if sign == "+" else Call(self._at(sign), _PREFIXES[sign], (value,))

    def index(self, base: Expression, indices: list[Any]) -> Expression:
        return tree.Index(base.place, base, tuple(one or Range(base.place) for one in indices))

    def subscript(self, value: Expression | None) -> Expression | None:
        return value

    def range(self, low: Any, high: Any) -> Expression:
        return Range((low or high or Range(self._source.place(1, 1))).place, low, high)

    def transpose(self, value: Expression, quote: Token) -> Expression:
        return Call(value.place, "transpose", (value,))

    def number(self, token: Token) -> Expression:
        digits = token.replace("_", "")
        if digits.endswith("i"):
            raise TokenError(token, "Complex numbers are not supported.")
        if digits.isdigit() and float(digits) > _LARGEST_INT:
            raise TokenError(token, f"An int is at most {_LARGEST_INT:,}. Add .0 to make it a real.")
        return Number(self._at(token), float(digits), digits.isdigit())

    def text(self, token: Token) -> Expression:
        return tree.Text(self._at(token), token[1:-1])

    def name(self, token: Token) -> Expression:
        return Name(self._at(token), str(token))

    def call(self, name: Token, arguments: list[Expression]) -> Expression:
        return Call(self._at(name), str(name), tuple(arguments))

    def conditional_call(self, name: Token, value: Expression, arguments: list[Expression]) -> Expression:
        return Call(self._at(name), str(name), (value, *arguments))

    def tuple_literal(self, first: Expression, _: list[Expression]) -> Expression:
        raise tree.ProgramError(first.place, "in a tuple", "Tuples are not supported.")

    def array_literal(self, opening: Token, *parts: Any) -> Expression:
        return Call(self._at(opening), "{...}", parts)

    def row_literal(self, opening: Token, parts: list[Expression]) -> Expression:
        return Call(self._at(opening), "[...]", tuple(parts))


def _misplaced(node: tree.Node, where: str) -> str | None:
    """Why a node cannot stand in this block, or in the function of this name."""
    if isinstance(node, _Definition):
        return "A function must be defined in the functions block."
    adds = isinstance(node, tree.AddToTarget) or (isinstance(node, Call) and node.name.endswith("_lp"))
    if adds and where not in ("model", "transformed parameters") and not where.endswith(("_lp", "_jacobian")):
        return "Only the model block, and functions whose names end in _lp, can add to the log density."
    draws = isinstance(node, Call) and node.name.endswith("_rng")
    if draws and where not in ("transformed data", "generated quantities") and not where.endswith("_rng"):
        return "Only transformed data, generated quantities and functions whose names end in _rng can draw."
    return None


def _checked(block: Block, where: str, *, in_function: bool = False) -> Block:
    check_depth(block)
    for node, _ in tree.descendants(block):
        if problem := _misplaced(node, where):
            raise tree.ProgramError(node.place, tree.construct(node), problem)
    if where in ("data", "parameters"):
        for node in (one for one in block.statements if not isinstance(one, tree.Declare)):
            raise tree.ProgramError(node.place, tree.construct(node), f"{where} holds only declarations.")
    try:
        plain = without_jumps(block, in_function=in_function)
    except RecursionError:
        raise tree.ProgramError(block.place, "in a block", "It has too many jumps in a row.") from None
    return plain


def _functions(block: Block) -> Iterator[Function]:
    for node in block.statements:
        if not isinstance(node, _Definition):
            raise tree.ProgramError(node.place, tree.construct(node), "functions holds only functions.")
        if node.function is not None:
            yield replace(
                node.function, body=_checked(node.function.body, node.function.name, in_function=True)
            )


def parse_program(source: Source) -> Program:
    blocks: dict[str, Block] = {}
    for title, block in parse(_parser(), source.text, _Builder(source), source.place):
        if title not in BLOCKS or any(BLOCKS.index(title) <= BLOCKS.index(name) for name in blocks):
            problem = f"The blocks are, at most once and in this order: {', '.join(BLOCKS)}."
            raise tree.ProgramError(
                source.place(title.line, title.column), f"at {str(title)[:40]!r}", problem
            )
        blocks[str(title)] = block
    functions = tuple(_functions(blocks.pop("functions"))) if "functions" in blocks else ()
    return Program(functions, {name: _checked(block, name).statements for name, block in blocks.items()})
