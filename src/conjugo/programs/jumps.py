"""Writing break, continue and return as flags and conditions, which lanes can follow separately."""

from dataclasses import replace
from typing import NamedTuple

from conjugo.programs.tree import (
    Assign,
    Block,
    Call,
    Choice,
    Declare,
    Expression,
    For,
    If,
    Jump,
    Name,
    Number,
    Place,
    ProgramError,
    Reject,
    Statement,
    While,
)
from conjugo.programs.types import INT

RESULT = "the result"
_RETURNED = "return"


class _Context(NamedTuple):
    depth: int  # of loops
    in_function: bool
    is_last: bool  # whether nothing runs afterwards, so that a return needs no flag


def without_jumps(body: Block, *, in_function: bool = False) -> Block:
    """A function's value is assigned to `RESULT`."""
    block, flags = _block(body, _Context(0, in_function, True))
    return _with_flags(block, flags)


def with_fixed_length(loop: While, count: int) -> Block:
    """A for loop that does the same, and rejects if `count` iterations are not enough."""
    place, nothing = loop.place, Block(loop.place, ())
    flag = Name(place, f"while at {place}")
    test = Assign(place, flag, Choice(place, loop.proceed, Number(place, 1), Number(place, 0)))
    body = Block(place, (If(place, flag, Block(place, (loop.body, test)), nothing),))
    tries = For(place, f"try at {place}", Number(place, 1), Number(place, count), body)
    unfinished = If(place, flag, Block(place, (Reject(place, ()),)), nothing)
    return Block(place, (Declare(place, flag.name, INT), test, tries, unfinished))


def _set(place: Place, flag: str, value: int) -> Assign:
    return Assign(place, Name(place, flag), Number(place, value))


def _with_flags(statement: Statement, flags: set[str]) -> Block:
    place = statement.place
    if not flags and isinstance(statement, Block):
        return statement
    starts = [part for flag in sorted(flags) for part in (Declare(place, flag, INT), _set(place, flag, 0))]
    return Block(place, (*starts, statement))


def _unless(flags: set[str], condition: Expression) -> Expression:
    for flag in sorted(flags):
        condition = Choice(
            condition.place, Name(condition.place, flag), Number(condition.place, 0), condition
        )
    return condition


def _only_unless(flags: set[str], body: Block) -> Block:
    place = body.place
    for flag in sorted(flags):
        body = Block(place, (If(place, Call(place, "!", (Name(place, flag),)), body, Block(place, ())),))
    return body


def _block(block: Block, context: _Context) -> tuple[Block, set[str]]:
    """The block, and the flags that it may set."""
    done: list[Statement] = []
    for at, statement in enumerate(block.statements):
        rest = block.statements[at + 1 :]
        plain, flags = _statement(statement, context._replace(is_last=context.is_last and not rest))
        done.append(plain)
        if flags and rest:
            after, later = _block(Block(rest[0].place, rest), context)
            return Block(block.place, (*done, *_only_unless(flags, after).statements)), flags | later
        if flags:
            return Block(block.place, tuple(done)), flags
    return Block(block.place, tuple(done)), set()


def _statement(statement: Statement, context: _Context) -> tuple[Statement, set[str]]:
    match statement:
        case Block():
            return _block(statement, context)
        case If():
            chosen, first = _block(statement.chosen, context)
            otherwise, second = _block(statement.otherwise, context)
            return replace(statement, chosen=chosen, otherwise=otherwise), first | second
        case For() | While():
            return _loop(statement, context)
        case Jump():
            return _jump(statement, context)
    return statement, set()


def _loop(loop: For | While, context: _Context) -> tuple[Statement, set[str]]:
    depth = context.depth + 1
    body, flags = _block(loop.body, _Context(depth, context.in_function, False))
    ending = flags - {f"continue {depth}"}
    body = _only_unless(ending, _with_flags(body, flags - ending))
    proceed = _unless(ending, loop.proceed or Number(loop.place, 1)) if ending else loop.proceed
    plain = replace(loop, body=body, proceed=proceed)  # type: ignore[arg-type]
    own = ending - {_RETURNED}
    return _with_flags(plain, own) if own else plain, ending - own


def _jump(jump: Jump, context: _Context) -> tuple[Statement, set[str]]:
    place, is_return = jump.place, jump.kind == "return"
    if not (context.in_function if is_return else context.depth):
        raise ProgramError(place, f"in {jump.kind}", f"It is not in a {'function' if is_return else 'loop'}.")
    result = [] if jump.value is None else [Assign(place, Name(place, RESULT), jump.value)]
    if is_return and context.is_last:
        return Block(place, tuple(result)), set()
    flag = _RETURNED if is_return else f"{jump.kind} {context.depth}"
    return Block(place, (*result, _set(place, flag, 1))), {flag}
