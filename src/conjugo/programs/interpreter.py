"""Running statements and evaluating expressions, in all the present lanes at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, unknown_name
from conjugo.programs import deferred, indexing, limits, moves, tree
from conjugo.programs.analysis import LoopAnalysis
from conjugo.programs.densities import Densities, Term
from conjugo.programs.indexing import Span, Subscript
from conjugo.programs.jumps import RESULT
from conjugo.programs.loops import Loop
from conjugo.programs.tree import Block, Call, Expression, Function, Name, ProgramError, Statement
from conjugo.programs.types import INT, REAL, Type
from conjugo.programs.values import Carried, Lanes, Uneven, Value, an, elementwise, number, select
from conjugo.programs.variables import Variable


@dataclass(frozen=True)
class Language:
    """`call` evaluates a call, arguments and all. `operators` act on values.

    `measures` are the functions that read only the size of their argument. `is_whole` says whether a function
    or an operator gives whole numbers, from whether its arguments are.
    """

    call: Callable[[Interpreter, Call], Value | None]
    operators: Mapping[str, Callable[[Value, Value], Value]]
    measures: Collection[str]
    is_random: Callable[[str], bool]
    is_whole: Callable[[str, Iterable[bool]], bool]


class _UnevenResult(Exception):
    """A function returns different sizes in different lanes, so the statement that calls it is split."""

    def __init__(self, key: np.ndarray) -> None:
        self.key = key


class Frame:
    """The variables of the program, or of one call of a function."""

    def __init__(self, depth: int = 0) -> None:
        self.depth = depth
        self.scopes: list[dict[str, Variable]] = [{}]
        self.arguments: set[str] = set()
        self.statement: Any = None  # the one that is running
        self.repeated: list[Statement] = []  # those that will run again in the same iteration of a loop

    def find(self, name: str) -> Variable | None:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        return None

    def __getitem__(self, name: str) -> Variable:
        variable = self.find(name)
        if variable is None:
            raise unknown_name(
                "variable", name, [one for scope in self.scopes for one in scope if " " not in one]
            )
        return variable

    def declare(self, variable: Variable, name: str | None = None) -> None:
        if self.find(name or variable.name):
            raise ConjugoError(f"{name or variable.name} is declared already. Choose another name.")
        self.scopes[-1][name or variable.name] = variable

    @contextmanager
    def scope(self) -> Iterator[dict[str, Variable]]:
        self.scopes.append({})
        try:
            yield self.scopes[-1]
        finally:
            self.scopes.pop()

    @contextmanager
    def repeating(self, statement: Statement) -> Iterator[None]:
        self.repeated.append(statement)
        try:
            yield
        finally:
            self.repeated.pop()


@contextmanager
def located(node: tree.Node) -> Iterator[None]:
    """Give an error the place of this node, unless it has one."""
    try:
        yield
    except (ConjugoError, MemoryError, RecursionError) as error:
        raise _placed(error, node) from None


def _placed(error: Exception, node: tree.Node) -> Exception:
    if isinstance(error, ProgramError):
        return error
    problem = str(error)
    if not isinstance(error, ConjugoError):
        problem = (
            "There is not enough memory." if isinstance(error, MemoryError) else "It is nested too deeply."
        )
    return ProgramError(node.place, tree.construct(node), problem)


class Interpreter:
    """`terms` collects what is added to the log density. Random draws are functions of `key`."""

    def __init__(self, language: Language, functions: Sequence[Function] = ()) -> None:
        self.language = language
        self.functions: dict[str, list[Function]] = {}
        for function in functions:
            self.functions.setdefault(function.name, []).append(function)
        self.lanes, self.frame, self.budget = Lanes(), Frame(), limits.Budget()
        self.terms: list[Term] = []
        self.densities = Densities()
        self.notes: dict[str, None] = {}  # for the user, each once
        self.speculating = False  # whether both branches run, of a condition that waits for earlier data
        self.key, self._drawn = number(0), 0
        self._analyses: dict[Any, LoopAnalysis] = {}

    @contextmanager
    def on(self, lanes: Lanes) -> Iterator[None]:
        before, self.lanes = self.lanes, lanes
        try:
            yield
        finally:
            self.lanes = before

    def analysis(self, loop: tree.For | tree.While, names: frozenset[str] | None = None) -> LoopAnalysis:
        """Of a loop, or of the part of it that computes some variables."""
        if (loop, names) not in self._analyses:
            part = loop if names is None else replace(loop, body=self.analysis(loop).slice(names))
            self._analyses[loop, names] = LoopAnalysis(part, self.language.measures, self.language.is_random)
        return self._analyses[loop, names]

    # Expressions

    def evaluate(self, node: Expression) -> Value:
        try:
            value = self._evaluate(node)
            if isinstance(node, Name | tree.Number):
                self.budget.spend()
            elif deferred.is_known(value.data):
                self.budget.spend(work=value.data.size)
            else:
                self.budget.spend(nodes=1, work=value.data.size)
        except (ConjugoError, MemoryError, RecursionError) as error:
            raise _placed(error, node) from None
        return value

    def _evaluate(self, node: Expression) -> Value:
        match node:
            case Name():
                return indexing.read(self.frame[node.name], (), self.lanes)
            case tree.Number():
                return number(node.value, INT if node.integer else REAL)
            case tree.Index():
                return indexing.read(*self._indexed(node), self.lanes)
            case tree.Chain():
                return self._chain(node)
            case tree.Choice():
                return self._choice(node)
            case Call():
                value = self.language.call(self, node)
                if value is None:
                    raise ConjugoError("It returns nothing, so it cannot be part of an expression.")
                return value
        raise ConjugoError("Text can only be printed.")

    def _chain(self, node: tree.Chain) -> Value:
        value = self.evaluate(node.operands[0])
        for operator, operand in zip(node.operators, node.operands[1:], strict=True):
            right = self.evaluate(operand)
            try:
                value = self.language.operators[operator](value, right)
            except ConjugoError as error:
                raise ProgramError(operand.place, f"after {operator}", str(error)) from None
        return value

    def _indexed(self, node: Expression) -> tuple[Variable, list[Subscript]]:
        """A variable and its indices. Brackets in a row are joined, so that no more is read than is used."""
        if isinstance(node, Name):
            return self.frame[node.name], []
        if not isinstance(node, tree.Index):
            return Variable.holding("the value", self.evaluate(node), self.lanes), []
        variable, earlier = self._indexed(node.base)
        if any(isinstance(one, Span) or one.type.rank for one in earlier):
            part = indexing.read(variable, earlier, self.lanes)
            variable, earlier = Variable.holding(f"this part of {variable.name}", part, self.lanes), []
        return variable, [*earlier, *map(self._subscript, node.indices)]

    def _subscript(self, node: Expression) -> Subscript:
        if not isinstance(node, tree.Range):
            return self.evaluate(node)
        return Span(
            *(None if end is None else self.evaluate(end) for end in (node.low, node.high, node.count))
        )

    def extent(self, node: Expression) -> tuple[Type, list[Value]]:
        """The type and the length of each axis. A variable is not read for this."""
        variable, subscripts = self._indexed(node)
        if subscripts:
            variable = Variable.holding("", indexing.read(variable, subscripts, self.lanes), self.lanes)
        sizes = [number(length, INT) for length in variable.shape]
        if variable.lengths is not None:
            sizes[0] = Value(variable.lengths[self.lanes.numbers_in(variable.lanes)] * 1.0, INT, True)
        return variable.type, sizes

    def condition(self, node: Expression) -> Value:
        value = self.evaluate(node)
        if value.type.rank:
            raise ProgramError(node.place, "in a condition", f"It must be a number, but is {an(value.type)}.")
        return value

    def _decided(self, condition: Value) -> Any:
        """Its numbers, or None if both branches must run."""
        try:
            return condition.known()
        except Carried:
            if self.speculating:
                return None
            raise

    def _branches(self, condition: Value) -> list[Lanes | None]:
        """The lanes where a condition holds and those where it fails, or None if there are none."""
        numbers = self._decided(condition)
        if numbers is None:
            guards = condition, elementwise(ir.logical_not, INT, condition)
            return [Lanes(self.lanes, guard=guard) for guard in guards]
        if not numbers.ndim:
            return [self.lanes, None] if numbers else [None, self.lanes]
        return [self.lanes.where(chosen) if chosen.any() else None for chosen in (numbers != 0, numbers == 0)]

    def _in_branch(self, node: Expression, lanes: Lanes) -> Value:
        try:
            with self.on(lanes):
                return self.evaluate(node)
        except Uneven as uneven:
            raise Uneven(_spread_key(uneven.key, lanes, self.lanes)) from None

    def _choice(self, node: tree.Choice) -> Value:
        condition = self.condition(node.condition)
        branches = zip((node.chosen, node.otherwise), self._branches(condition), strict=True)
        values = [self._in_branch(part, lanes) for part, lanes in branches if lanes is not None]
        if len(values) == 1:
            return values[0].typed(values[0].type.real) if self._promotes(node, values[0]) else values[0]
        chosen, otherwise = values
        if chosen.type.real != otherwise.type.real:
            raise ConjugoError(f"One branch is {an(chosen.type)}, and the other is {an(otherwise.type)}.")
        numbers = self._decided(condition)
        if numbers is None:
            return select(condition, chosen, otherwise)
        which = (numbers == 0).astype(np.intp)
        if chosen.lengths is not None or otherwise.lengths is not None or chosen.shape != otherwise.shape:
            raise Uneven(which)
        inner = moves.positions_in(chosen.shape)
        rows = np.where(
            which, (np.cumsum(which) - 1) * otherwise.laned, (np.cumsum(1 - which) - 1) * chosen.laned
        )
        limits.check_size((len(rows), inner.size))
        which, rows = (one.reshape(-1, *[1] * inner.ndim) for one in (which, rows))
        positions = rows * inner.size + inner
        data = deferred.gather(
            [chosen.data, otherwise.data], np.broadcast_to(which, positions.shape), positions
        )
        return Value(data, chosen.type if otherwise.type.integer else otherwise.type, True)

    def _promotes(self, node: tree.Choice, value: Value) -> bool:
        """Whether the branch that was not evaluated is real, as in (c ? 1 : 0.5) / 2."""
        return value.type.integer and not (self._is_whole(node.chosen) and self._is_whole(node.otherwise))

    def _is_whole(self, node: Expression) -> bool:
        match node:
            case tree.Number():
                return node.integer
            case Name():
                return self.frame[node.name].type.integer
            case tree.Index():
                return self._is_whole(node.base)
            case tree.Choice():
                return self._is_whole(node.chosen) and self._is_whole(node.otherwise)
            case tree.Chain():
                return self.language.is_whole(node.operators[-1], map(self._is_whole, node.operands))
            case Call() if node.name in self.functions:
                return any(one.returns and one.returns.integer for one in self.functions[node.name])
            case Call():
                return self.language.is_whole(node.name, map(self._is_whole, node.arguments))
        return False

    def uniform(self, shape: ir.Shape) -> Value:
        """Fresh random numbers between 0 and 1, in each lane."""
        laned = bool(self.lanes.loops)
        shape = (self.lanes.count, *shape) if laned else shape
        limits.check_size(shape)
        counters = Value(self._drawn + moves.positions_in(shape) * 1.0, REAL, laned)
        self._drawn += math.prod(shape)
        return elementwise(ir.variates.uniform, REAL, self.key, counters)

    # Functions

    def call(self, name: str, arguments: Sequence[Expression | Value]) -> Value | None:
        """One of the program's own functions."""
        if self.frame.depth >= limits.DEEPEST_CALLS:
            raise ConjugoError(
                f"Functions call one another more than {limits.DEEPEST_CALLS} deep, which is the limit. A "
                "recursion must end by a condition on data."
            )
        variables = [self._argument(one) for one in arguments]
        function = _overload(self.functions[name], [variable.type for variable in variables])
        caller, self.frame = self.frame, Frame(self.frame.depth + 1)
        try:
            return self._run_function(function, variables)
        except _UnevenResult as uneven:
            raise Uneven(uneven.key) from None
        finally:
            self.frame = caller

    def _argument(self, argument: Expression | Value) -> Variable:
        """A variable is passed as it is, so that the function reads only what it needs."""
        if isinstance(argument, Name):
            with located(argument):
                return self.frame[argument.name]
        value = argument if isinstance(argument, Value) else self.evaluate(argument)
        return Variable.holding("the argument", value, self.lanes)

    def _run_function(self, function: Function, variables: Sequence[Variable]) -> Value | None:
        for (kind, name), variable in zip(function.parameters, variables, strict=True):
            if variable.type != kind:
                variable = Variable.holding(
                    name, indexing.read(variable, (), self.lanes).typed(kind), self.lanes
                )
            self.frame.declare(variable, name)
            self.frame.arguments.add(name)
        if function.returns is None:
            self.block(function.body)
            return None
        result = Variable(RESULT, function.returns, self.lanes)
        self.frame.declare(result)
        self.block(function.body)
        if not result.is_sized:
            raise ConjugoError(f"{function.name} ends without returning a value.")
        return indexing.read(result, (), self.lanes)

    def _size_result(self, result: Variable, value: Value) -> None:
        is_all = self.lanes.within(result.lanes) is None and result.history is None
        if not result.is_sized and (value.lengths is None or is_all):
            result.size_like(value)
            if is_all:  # if a guard fails, another return follows
                result.replace(value)
        elif value.lengths is not None or result.lengths is not None or value.shape != result.shape:
            key = np.zeros(self.lanes.count, np.intp) if value.lengths is None else value.lengths
            raise _UnevenResult(_spread_key(key, self.lanes, result.lanes))

    # Statements

    def block(self, block: Block) -> None:
        if len(block.statements):
            with self.frame.scope():
                self.run(block.statements)

    def run(self, statements: Sequence[Statement]) -> None:
        frame, enclosing = self.frame, self.frame.statement
        try:
            for at, statement in enumerate(statements):
                frame.statement, mark = statement, len(self.terms)
                try:
                    self._execute(statement)
                except Uneven as uneven:
                    del self.terms[mark:]
                    if isinstance(statement, tree.Declare | tree.Let):  # all that uses it must be split too
                        return self._split(statements[at:], uneven.key)
                    self._split([statement], uneven.key)
        except (ConjugoError, MemoryError, RecursionError) as error:
            raise _placed(error, statement) from None
        finally:
            frame.statement = enclosing
        return None

    def _split(self, statements: Sequence[Statement], key: np.ndarray) -> None:
        groups = np.unique(key)
        if len(groups) == 1:
            raise ConjugoError("A size depends on parameters, or differs between the returns of one call.")
        with self.frame.repeating(statements[0]):
            for group in groups:
                self.budget.spend(work=len(key))
                with self.on(self.lanes.where(key == group)), self.frame.scope():
                    self.run(statements)

    def _execute(self, statement: Statement) -> None:
        self.budget.spend()
        match statement:
            case tree.Assign():
                self._assignment(statement)
            case tree.If():
                branches = self._branches(self.condition(statement.condition))
                for part, lanes in zip((statement.chosen, statement.otherwise), branches, strict=True):
                    if lanes is not None and part.statements:
                        with self.on(lanes):
                            self.block(part)
            case tree.Declare():
                self.frame.declare(self.declared(statement))
            case Block():
                self.block(statement)
            case tree.For() | tree.While():
                Loop(self, statement).execute()
            case tree.AddToTarget():
                self.add_term(statement.place, self.evaluate(statement.value))
            case tree.Let():
                self.let(statement.name, self.evaluate(statement.value), "the element of a loop")
            case tree.Evaluate():
                if self.language.call(self, statement.call) is not None:
                    raise ConjugoError("Its result is not used. Assign it to a variable.")
            case tree.Reject():
                self._reject(statement)

    def let(self, name: str, value: Value, role: str) -> None:
        variable = Variable.holding(name, value, self.lanes)
        variable.fixed = role
        self.frame.declare(variable)

    def declared(self, declaration: tree.Declare) -> Variable:
        variable = Variable(declaration.name, declaration.type, self.lanes)
        sizes = [self.evaluate(size) for size in declaration.sizes]
        rest = tuple(size.count() for size in sizes[1:])
        try:
            variable.resize((sizes[0].count(), *rest) if sizes else ())
        except Uneven as uneven:
            variable.resize((0, *rest), uneven.key)
        self.budget.spend(work=variable.size)
        return variable

    def _assignment(self, statement: tree.Assign) -> None:
        variable = self.frame[statement.name]
        if variable.fixed or statement.name in self.frame.arguments:
            role = "an argument" if statement.name in self.frame.arguments else variable.fixed
            raise ConjugoError(f"{statement.name} is {role}, so it cannot be assigned to here.")
        found, subscripts = self._indexed(statement.target)
        if found is not variable:
            raise ConjugoError("Brackets that follow a range or an array of indices cannot be assigned to.")
        value = self.evaluate(statement.value)
        if statement.name == RESULT:
            self._size_result(variable, value)
        if statement.operator is None:
            self.assign(variable, subscripts, value)
        elif variable.increments is not None:
            self._add(variable, subscripts, value, statement.operator)
        else:
            before = indexing.read(variable, subscripts, self.lanes)
            self.assign(variable, subscripts, self.language.operators[statement.operator](before, value))

    def _mask(self, variable: Variable, mask: Value | None) -> Value | None:
        guard = self.lanes.guard_since(variable.lanes)
        if guard is None or mask is None:
            return guard or mask
        return elementwise(ir.logical_and, INT, guard, mask)

    def assign(self, variable: Variable, subscripts: Sequence[Subscript], value: Value) -> None:
        if not subscripts and variable.history is None and self.lanes.within(variable.lanes) is None:
            guard = self.lanes.guard_since(variable.lanes)
            before = None if guard is None else indexing.read(variable, (), self.lanes)
            variable.replace(value)
            if guard is not None and before is not None and before.data is not value.data:
                variable.replace(select(guard, value, before))
            return
        selection, value, mask = indexing.widened(variable, subscripts, value, self.lanes)
        if (mask := self._mask(variable, mask)) is not None:
            variable.check(selection, value)
            value = select(mask, value, variable.read(selection))
        variable.write(selection, value)

    def _add(self, variable: Variable, subscripts: Sequence[Subscript], value: Value, sign: str) -> None:
        if sign == "-":
            value = elementwise(ir.negative, value.type, value)
        kind = variable.type.indexed([isinstance(one, Span) or one.type.rank > 0 for one in subscripts])
        if kind.rank and not value.type.rank:
            value = self.language.operators["+"](indexing.zeros(variable, subscripts, self.lanes), value)
        selection, value, mask = indexing.widened(variable, subscripts, value, self.lanes)
        if (mask := self._mask(variable, mask)) is not None:
            value = select(mask, value, number(0, INT))
        variable.add(selection, value)

    def add_term(self, place: tree.Place, value: Value) -> None:
        guard = self.lanes.guard_since(None)
        if guard is not None:
            value = select(guard, value, number(0))
        self.terms.append(Term(place, value.data, 1 if value.laned else self.lanes.count))

    def _reject(self, statement: tree.Reject) -> None:
        if self.lanes.guard_since(None) is not None:
            return self.add_term(statement.place, number(-math.inf))
        parts = (
            part.value if isinstance(part, tree.Text) else self._shown(part) for part in statement.message
        )
        raise ConjugoError("".join(parts)[:1000] or "The program rejects its data.")

    def _shown(self, node: Expression) -> str:
        value = self.evaluate(node)
        numbers = value.known()
        if numbers is None or value.lengths is not None:
            return "..."
        return ir.describe_numbers(np.asarray(numbers[0] if value.laned else numbers))


def _spread_key(key: np.ndarray, lanes: Lanes, outer: Lanes) -> np.ndarray:
    """A key for the outer lanes, which sets apart those that are not among the inner."""
    spread = np.full(outer.count, key.min() - 1)
    spread[lanes.numbers_in(outer)] = key
    return spread


def _overload(functions: Sequence[Function], kinds: Sequence[Type]) -> Function:
    """The function that takes these types, with the fewest promotions."""

    def promotions(function: Function) -> float:
        own = [kind for kind, _ in function.parameters]
        if len(own) != len(kinds) or not all(map(Type.accepts, own, kinds)):
            return math.inf
        return sum(one != other for one, other in zip(own, kinds, strict=True))

    best = min(functions, key=promotions)
    if promotions(best) == math.inf:
        expected = " or ".join(f"({', '.join(str(kind) for kind, _ in one.parameters)})" for one in functions)
        raise ConjugoError(f"It takes {expected}, but is given ({', '.join(map(str, kinds))}).")
    return best
