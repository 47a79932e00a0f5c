"""What a loop's text says: which variables it reads, assigns and only adds to, and what each depends on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from conjugo.programs import tree
from conjugo.programs.tree import Assign, Block, Call, Declare, For, If, Let, Name, Node, Statement, While

RANDOM = "random numbers"  # read by whatever draws them


def _size_of(name: str) -> str:
    return f"the size of {name}"


class LoopAnalysis:
    """`measures` are the functions that read only a variable's size. Variables are known by their names."""

    def __init__(
        self, loop: For | While, measures: Collection[str], is_random: Callable[[str], bool]
    ) -> None:
        self._measures, self._is_random = measures, is_random
        self.order: dict[Statement, int] = {}
        self.last_write: dict[str, int] = {}
        self.reads: set[str] = set()
        self.replaced: set[str] = set()  # assigned without indices
        self._overwritten: set[str] = set()  # assigned other than by adding
        self._needs: dict[str, set[str]] = defaultdict(set)
        self.body = loop.body
        self._visit(loop.body, frozenset())
        self.reads |= self.names_in(loop.proceed)

    def names_in(self, *nodes: Node | None) -> set[str]:
        names: set[str] = set()
        waiting = [node for node in nodes if node is not None]
        while waiting:
            match node := waiting.pop():
                case Name(name=name):
                    names.add(name)
                case Call(name=name, arguments=(Name() as only,)) if name in self._measures:
                    names.add(_size_of(only.name))
                case _:
                    names.update([RANDOM] if isinstance(node, Call) and self._is_random(node.name) else [])
                    waiting += tree.children(node)
        return names

    def _visit(self, statement: Statement, control: frozenset[str]) -> None:
        self.order[statement] = len(self.order)
        parts = list(tree.children(statement))
        expressions: list[Node] = [part for part in parts if not isinstance(part, Statement)]
        if isinstance(statement, Assign):
            expressions = [statement.value, *_indices(statement)]
        names = self.names_in(*expressions)
        self.reads |= names
        match statement:
            case Assign(name=name, operator=operator):
                self.last_write[name] = self.order[statement]
                self._needs[name] |= names | control | {_size_of(name)}
                self.reads.update([] if operator in (None, "+", "-") else [name])
                self._overwritten.update([] if operator in ("+", "-") else [name])
                self.replaced.update([name] if isinstance(statement.target, Name) else [])
            case Declare(name=name):
                self._needs[name].add(_size_of(name))
                self._needs[_size_of(name)] |= names
            case Let(name=name):
                self._needs[name] |= names | control
                self._needs[_size_of(name)].add(name)
        for part in parts:
            if isinstance(part, Statement):
                self._visit(part, control | names)

    def only_adds_to(self, name: str) -> bool:
        return name not in self._overwritten and name not in self.reads

    def needed_for(self, names: Iterable[str]) -> set[str]:
        """These names, and all that their values depend on."""
        found = list(dict.fromkeys(names))
        seen = set(found)
        for name in found:
            fresh = self._needs.get(name, set()) - seen
            seen |= fresh
            found += fresh
        return seen

    def affected_by(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        while fresh := {name for name, needs in self._needs.items() if name not in found and needs & found}:
            found |= fresh
        return found

    def slice(self, names: Iterable[str]) -> Block:
        """The part of the body that computes these variables (Weiser, 1981)."""
        return _sliced_block(self.body, self.needed_for(names))


def _indices(statement: Assign) -> list[Node]:
    found: list[Node] = []
    target = statement.target
    while isinstance(target, tree.Index):
        found, target = [*found, *target.indices], target.base
    return found


def _sliced_block(block: Block, needed: set[str]) -> Block:
    parts = (_sliced(statement, needed) for statement in block.statements)
    return Block(block.place, tuple(part for part in parts if part is not None))


def _sliced(statement: Statement, needed: set[str]) -> Statement | None:
    match statement:
        case Assign(name=name) | Let(name=name):
            return statement if name in needed else None
        case Declare(name=name):
            return statement if _size_of(name) in needed else None
        case Block():
            kept: Statement = _sliced_block(statement, needed)
        case If(chosen=chosen, otherwise=otherwise):
            kept = replace(
                statement, chosen=_sliced_block(chosen, needed), otherwise=_sliced_block(otherwise, needed)
            )
        case For(body=body) | While(body=body):
            kept = replace(statement, body=_sliced_block(body, needed))
        case _:
            return None
    return kept if any(isinstance(node, Assign) for node, _ in tree.descendants(kept)) else None
