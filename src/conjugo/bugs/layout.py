"""The size of each variable, and which relation defines each of its elements."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from conjugo import ir
from conjugo.bugs.expressions import Evaluator, is_empty
from conjugo.bugs.families import family_named
from conjugo.bugs.nodes import Links, Nodes, NotYet, Piece, uneven_groups
from conjugo.bugs.shapes import flattened, without_ones
from conjugo.bugs.syntax import Loop, Relation, Relations
from conjugo.errors import ConjugoError, unknown_name
from conjugo.programs import indexing, limits
from conjugo.programs.data import ProgramData
from conjugo.programs.indexing import Span
from conjugo.programs.interpreter import located
from conjugo.programs.tree import Index, Name, ProgramError, Range
from conjugo.programs.types import REAL
from conjugo.programs.values import Lanes, Uneven, Value, size_text
from conjugo.programs.variables import Variable

OBSERVABLE = ("dinterval", "dround", "dsum", "dloglik")  # functions that may stand as distributions
_CONSTANTS = {"Inf": np.inf, "TRUE": 1.0, "FALSE": 0.0}  # NIMBLE's, unless the program has its own
_MOST_AXES = 20


class Scope(NamedTuple):
    lanes: Lanes
    counters: dict[str, Variable]


@contextmanager
def defining(relation: Relation) -> Iterator[None]:
    """Give an error the place of this relation, unless it has one."""
    try:
        yield
    except ProgramError:
        raise
    except ConjugoError as error:
        raise relation.error(str(error)) from None


class Layout:
    """`known` has the values of the data block, which come before the data's."""

    def __init__(
        self,
        relations: Relations,
        declared: Mapping[str, Name | Index],
        data: ProgramData,
        known: Mapping[str, np.ndarray],
    ) -> None:
        self._loops, self._declared, self._data, self._known = relations, declared, data, known
        self.relations: dict[str, list[Relation]] = {}
        for relation in relations:
            self.relations.setdefault(relation.name, []).append(relation)
        self.links = Links()
        self.run = Evaluator(self.find, self.links)
        self.arrays: dict[str, Nodes] = {}
        self._scopes: dict[Loop, Scope | None] = {}
        self._outermost, self._held = Scope(self.run.lanes, {}), 0
        self._declaring: set[str] = set()
        self.undefined: set[str] = set()  # whose loops all have no iterations

    @contextmanager
    def inside(self, scope: Scope | Piece) -> Iterator[None]:
        before = self.run.counters, self.links.piece
        self.run.counters, self.links.piece = scope.counters, scope if isinstance(scope, Piece) else None
        try:
            with self.run.on(scope.lanes):
                yield
        finally:
            self.run.counters, self.links.piece = before

    def _hold(self, count: float) -> None:
        self._held += int(count)
        if self._held > limits.MOST_ELEMENTS:
            raise ConjugoError(
                f"The program has more than {limits.MOST_ELEMENTS:,} elements of arrays and iterations of "
                "loops, which is the limit."
            )

    # Sizes

    def find(self, name: str) -> Nodes:
        if name not in self.arrays and not self._from_outside(name):
            if name in self.undefined:
                raise ConjugoError(f"{name} is defined only in loops that have no iterations.")
            if name in self.relations:
                raise NotYet(name)
            names = [*self.relations, *self._known, *self._data.names]
            raise unknown_name(f"relation or variable in {self._data.source} for", name, names)
        return self.arrays[name]

    def _from_outside(self, name: str) -> bool:
        """Make the nodes, if the data or a declaration give their size."""
        numbers = self._known.get(name)
        if numbers is None and name in self._data.names:
            numbers = self._data[name]
        elif numbers is None and name in _CONSTANTS and name not in self.relations:
            numbers = np.array(_CONSTANTS[name])
        if numbers is None and (name not in self.relations or name not in self._declared):
            return False
        shape = self._declared_shape(name) if numbers is None or name in self._declared else numbers.shape
        if numbers is not None and without_ones(numbers.shape) != without_ones(shape):
            raise ConjugoError(
                f"{name} is declared with size {size_text(shape)}, but has {size_text(numbers.shape)} in "
                f"{self._data.source}."
            )
        self._make(name, shape, numbers)
        return True

    def _make(self, name: str, shape: ir.Shape, numbers: np.ndarray | None = None) -> None:
        if len(shape) > _MOST_AXES:
            raise ConjugoError(f"{name} has more than {_MOST_AXES} dimensions, which is the limit.")
        limits.check_size(shape)
        self._hold(np.prod(shape, dtype=float))
        self.arrays[name] = Nodes(name, shape, self.links, numbers)
        self.arrays[name].is_laid_out = name not in self.relations

    def _declared_shape(self, name: str) -> ir.Shape:
        declaration = self._declared[name]
        if name in self._declaring:
            raise ConjugoError(f"The declared size of {name} depends on itself.")
        self._declaring.add(name)
        try:
            with self.inside(self._outermost), located(declaration):
                sizes = declaration.indices if isinstance(declaration, Index) else ()
                return tuple(self.run.whole(size, "A size").count() for size in sizes)
        finally:
            self._declaring.remove(name)

    def _right_shape(self, relation: Relation) -> ir.Shape:
        if not relation.stochastic:
            return self.run.evaluate(relation.value).shape
        call = relation.call
        if call.name in OBSERVABLE:
            return self.run.evaluate(call).shape if call.name == "dsum" else ()
        with located(call):
            family = family_named(call.name, call.keywords)
            if not family.rank:
                return ()
            return family.event_shape(
                family.arranged([*map(self.run.evaluate, call.arguments)], call.keywords)
            )

    def _reach(self, relation: Relation) -> list[int | None]:
        """The largest index on each axis, or None for one that is left empty."""
        found: list[int | None] = []
        for subscript in map(self.run.subscript, relation.indices):
            last = subscript.high if isinstance(subscript, Span) else _fixed(subscript)
            found.append(None if last is None else max(int(last.whole("An index").max(initial=0)), 0))
        return found

    def _filled_in(self, relation: Relation, reach: list[int | None]) -> list[int | None]:
        """With the lengths of empty indices taken from the right side."""
        try:
            right = self._right_shape(relation)
        except Uneven:
            raise ConjugoError(
                f"Its size differs between iterations. Declare {relation.name} with var."
            ) from None
        if not relation.indices or (len(reach) == 1 and len(without_ones(right)) > 1):
            return list(without_ones(right))
        kept = [at for at, index in enumerate(relation.indices) if isinstance(index, Range)]
        lengths = right if len(right) == len(kept) else without_ones(right) or (1,) * len(kept)
        if len(lengths) != len(kept):
            raise ConjugoError(
                f"The left side has {len(kept)} ranges, but the right has size {size_text(right)}."
            )
        own = dict(zip(kept, lengths, strict=True))
        return [own[at] if length is None else length for at, length in enumerate(reach)]

    def _inferred_shape(self, scopes: Mapping[Relation, Scope]) -> ir.Shape:
        """From the largest indices on the left, and where these do not tell, from the right."""
        shape: list[int | None] | None = None
        for is_second_look in (False, True):
            for relation, scope in scopes.items():
                if is_second_look and shape is not None and None not in shape:
                    break
                with self.inside(scope), defining(relation):
                    reach = self._reach(relation)
                    if is_second_look:
                        reach = self._filled_in(relation, reach)
                    elif reach in ([], [None]):
                        continue
                    shape = _widest(relation.name, shape, reach)
        return tuple(length or 0 for length in shape or ())

    # Elements

    def _iterations(self, loop: Loop, outer: Scope) -> Scope | None:
        with self.inside(outer):
            values = self.run.evaluate(loop.values)
            values = values if values.lengths is not None else flattened(values)
        numbers = values.known()
        if numbers is None:
            raise ConjugoError("The values of a loop must be fixed by the data.")
        counts = np.full(outer.lanes.count, values.shape[0]) if values.lengths is None else values.lengths
        if counts.sum(dtype=float) > limits.MOST_ITERATIONS:
            raise ConjugoError(
                f"With the loops around it, it has {counts.sum(dtype=float):,.0f} iterations, and the limit "
                f"is {limits.MOST_ITERATIONS:,}."
            )
        self._hold(counts.sum())
        if not counts.any():
            return None
        lanes = Lanes(outer.lanes, np.repeat(np.arange(len(counts)), counts), loop=True)
        flat = numbers.reshape(-1) if values.laned else np.tile(numbers, len(counts))
        counter = Variable.holding(loop.counter, Value(flat, REAL, True), lanes)
        return Scope(lanes, outer.counters | {loop.counter: counter})

    def _scope(self, relation: Relation) -> Scope | None:
        """Its iterations, or None if there are none."""
        scope: Scope | None = self._outermost
        for loop in self._loops[relation]:
            if scope is not None and loop not in self._scopes:
                try:
                    self._scopes[loop] = self._iterations(loop, scope)
                except ProgramError:
                    raise
                except (ConjugoError, Uneven) as error:
                    problem = "Its values must be a vector." if isinstance(error, Uneven) else str(error)
                    raise ProgramError(loop.place, f"in the loop over {loop.counter}", problem) from None
            scope = scope and self._scopes[loop]
        return scope

    def _pieces(self, relation: Relation, scope: Scope) -> Iterator[Piece]:
        """One for each size that the left side has."""
        nodes, waiting = self.arrays[relation.name], [scope.lanes]
        is_whole = len(relation.indices) <= 1 and all(map(is_empty, relation.indices))
        view = nodes if is_whole else nodes.with_indices(len(relation.indices))
        while waiting:
            lanes = waiting.pop()
            try:
                with self.inside(scope._replace(lanes=lanes)):
                    subscripts = (
                        [] if is_whole else [_fixed(self.run.subscript(one)) for one in relation.indices]
                    )
                selection = indexing.selection(view, subscripts, lanes)
                if selection.lengths is not None:
                    raise Uneven(selection.lengths)
            except Uneven as uneven:
                waiting += [Lanes(lanes, rows) for rows in uneven_groups(uneven)]
                continue
            shape = (lanes.count, *selection.offsets.shape[selection.laned :])
            limits.check_size(shape)
            self.run.budget.spend(work=int(np.prod(shape)))
            if all(shape):
                addresses = np.broadcast_to(selection.offsets, shape)
                yield Piece(relation, scope.counters, lanes, self.links.new_numbers(lanes.count), addresses)

    def pieces_of(self, name: str) -> list[Piece]:
        """Those of all the relations for a variable, whose nodes this makes."""
        scopes = {one: scope for one in self.relations[name] if (scope := self._scope(one)) is not None}
        for relation, scope in scopes.items():
            if name in scope.counters:
                raise relation.error(f"{name} is the counter of a loop around it. Choose another name.")
        with defining(self.relations[name][0]):
            if name not in self.arrays and not self._from_outside(name):
                if not scopes:
                    self.undefined.add(name)
                    return []
                self._make(name, self._inferred_shape(scopes))
        pieces: list[Piece] = []
        for relation, scope in scopes.items():
            with defining(relation):
                pieces += self._pieces(relation, scope)
        for stochastic in (False, True):
            _check_once(self.arrays[name], [one for one in pieces if one.relation.stochastic == stochastic])
        return pieces


def _fixed(subscript: Any) -> Any:
    if isinstance(subscript, Value) and subscript.known() is None:
        raise ConjugoError(
            "An index on the left must be fixed by the data, but depends on a stochastic node."
        )
    return subscript


def _widest(name: str, shape: list[int | None] | None, reach: list[int | None]) -> list[int | None]:
    if shape is None:
        return reach
    if len(shape) != len(reach):
        raise ConjugoError(f"{name} has {len(reach)} indices here, and {len(shape)} elsewhere.")
    return [b if a is None else a if b is None else max(a, b) for a, b in zip(shape, reach, strict=True)]


def defined_twice(nodes: Nodes, address: int, pieces: Sequence[Piece]) -> ProgramError:
    first, *_, last = [piece.relation for piece in pieces if (piece.addresses == address).any()] * 2
    where = "in another iteration of this loop" if first is last else f"on line {first.place.line}"
    return last.error(
        f"{nodes.element(address)} is defined twice: here, and {where}. Each node has one definition."
    )


def _check_once(nodes: Nodes, pieces: Sequence[Piece]) -> None:
    if pieces:
        counts = np.bincount(np.concatenate([piece.addresses.reshape(-1) for piece in pieces]))
        if counts.max() > 1:
            raise defined_twice(nodes, int((counts > 1).argmax()), pieces)
