"""Computing the nodes of a block of relations, which may stand in any order.

Variables are taken parents first. Among those that depend on one another, as x does on itself in a series, a
read may wait for its value. Once no node is found to depend on itself, those that wait are computed in order,
and logical ones that recur become a scan.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from conjugo.bugs.layout import OBSERVABLE, Layout, defined_twice, defining
from conjugo.bugs.nodes import Nodes, NotYet, Piece, groups_of, uneven_groups
from conjugo.bugs.shapes import without_ones
from conjugo.bugs.syntax import Loop, Relation, Relations
from conjugo.errors import ConjugoError
from conjugo.programs import deferred, moves, tree
from conjugo.programs.ordering import components, postorder
from conjugo.programs.values import Uneven, Value, size_text

Stochastic = Callable[[Piece, Nodes], None]


def _names_in(node: tree.Node) -> list[str]:
    return [part.name for part, _ in tree.descendants(node) if isinstance(part, tree.Name)]


def _parents(relation: Relation, loops: Sequence[Loop], in_loops: Mapping[Loop, list[str]]) -> Iterator[str]:
    counters: set[str] = set()
    for loop in loops:
        yield from (name for name in in_loops[loop] if name not in counters)
        counters.add(loop.counter)
    yield from (name for name in _names_in(relation)[1:] if name not in counters)


def check_fits(piece: Piece, shape: tuple[int, ...]) -> None:
    if without_ones(shape) != piece.shape:
        left, right = size_text(piece.shape), size_text(without_ones(shape))
        raise ConjugoError(f"The sizes must match, but are {left} on the left and {right} on the right.")


class Graph:
    """`stochastic` is handed each piece of a stochastic relation, and fills its unobserved nodes."""

    def __init__(self, layout: Layout, relations: Relations, stochastic: Stochastic) -> None:
        self._layout, self._stochastic = layout, stochastic
        in_loops = {
            loop: _names_in(loop.values) for loop in {one for own in relations.values() for one in own}
        }
        self._parents: dict[str, dict[str, None]] = {name: {} for name in layout.relations}
        self._logical_parents: dict[str, dict[str, None]] = {name: {} for name in layout.relations}
        for relation, loops in relations.items():
            names = dict.fromkeys(one for one in _parents(relation, loops, in_loops) if one in self._parents)
            self._parents[relation.name] |= names
            self._logical_parents[relation.name] |= {} if relation.stochastic else names
        self._pieces: list[Piece] = []  # of the variables at hand
        self._waiting: list[Piece] = []

    def compute(self) -> None:
        parents = self._parents.__getitem__
        for group in components(postorder(self._parents, parents), parents):
            self._compute_group(group)

    def _compute_group(self, group: list[str]) -> None:
        members, links = set(group), self._layout.links
        names = postorder(
            group[::-1], lambda name: [one for one in self._logical_parents[name] if one in members]
        )
        links.watched, self._pieces, self._waiting = members, [], []
        self._lay_out(names)
        for piece in sorted(self._waiting, key=lambda piece: piece.relation.stochastic):
            self._evaluate(piece)
        self._check_acyclic()
        arrays = [self._layout.arrays[name] for name in names if name in self._layout.arrays]
        for nodes in arrays:
            nodes.match_reads()
        with defining(self._layout.relations[names[0]][0]):
            for nodes in arrays:
                nodes.finish()
        for piece in self._pieces:
            self._check_numbers(piece)

    def _lay_out(self, names: list[str]) -> None:
        """A size may need another variable's size, or the value of one that data alone determine."""
        while True:
            failures = {name: error for name in names if (error := self._try_layout(name)) is not None}
            if not failures:
                return
            if len(failures) == len(names) and not self._evaluate_ready():
                name, error = next(iter(failures.items()))
                raise self._layout.relations[name][0].error(
                    f"Its size or its indices depend on {error.name}, which depends on it in turn. If this "
                    f"is not a cycle, give {name} a range on the left, or a size with var."
                )
            names = list(failures)

    def _try_layout(self, name: str) -> NotYet | None:
        try:
            pieces = self._layout.pieces_of(name)
            if name in self._layout.arrays:
                self._assign_owners(self._layout.arrays[name], pieces)
        except NotYet as error:
            return error
        return None

    def _assign_owners(self, nodes: Nodes, pieces: list[Piece]) -> None:
        logical = [piece for piece in pieces if not piece.relation.stochastic]
        stochastic = [piece for piece in pieces if piece.relation.stochastic]
        is_stochastic = np.zeros(nodes.size, bool)
        for piece in stochastic:
            is_stochastic[piece.addresses] = True
        for piece in logical:
            if (given := nodes.given[piece.addresses]).any():
                raise piece.relation.error(
                    f"{nodes.element(piece.addresses.flat[given.argmax()])} is in the data, so it cannot "
                    "also be computed. Leave it out of the data, or make it NA there."
                )
        transformed = [piece for piece in logical if is_stochastic[piece.addresses].any()]
        for piece in transformed:
            self._transform(piece, nodes, is_stochastic, pieces)
        for piece in transformed:
            nodes.given[piece.addresses] = True
        for piece in [*(one for one in logical if one not in transformed), *stochastic]:
            rows = piece.addresses.reshape(len(piece.numbers), -1)
            nodes.owners[rows] = piece.numbers[:, None]
            state = nodes.given[rows].any(1) * 1 + nodes.given[rows].all(1)
            parts = [piece.at(group) for group in groups_of(state)]
            self._pieces += parts
            self._waiting += parts
        nodes.is_laid_out = True

    def _transform(self, piece: Piece, nodes: Nodes, is_stochastic: np.ndarray, pieces: list[Piece]) -> None:
        """As in WinBUGS, a response may be computed from data by a relation of its own."""
        with self._layout.inside(piece), defining(piece.relation):
            self._layout.links.piece = None
            try:
                value = self._layout.run.evaluate(piece.relation.value)
                check_fits(piece, value.shape)
            except Uneven:
                raise ConjugoError("A response of varying size must be computed in a data block.") from None
            if value.known() is None:
                raise defined_twice(
                    nodes, piece.addresses.flat[is_stochastic[piece.addresses].argmax()], pieces
                )
            _put(piece, nodes, value)
        self._check_numbers(piece)

    def _evaluate_ready(self) -> bool:
        """Compute the logical pieces that need not wait, and say if there were any."""
        before, self._waiting = self._waiting, []
        self._layout.links.may_wait = False
        for piece in before:
            try:
                if piece.relation.stochastic:
                    raise NotYet(piece.relation.name)
                self._evaluate(piece)
            except NotYet:
                self._waiting.append(piece)
        self._layout.links.may_wait = True
        return len(self._waiting) < len(before)

    def _evaluate(self, whole: Piece) -> None:
        relation, waiting = whole.relation, [whole]
        nodes = self._layout.arrays[relation.name]
        is_function = not relation.stochastic or (
            relation.call.name in OBSERVABLE and not relation.cut and not nodes.given[whole.addresses].any()
        )
        while waiting:
            piece = waiting.pop()
            with self._layout.inside(piece), defining(relation):
                try:
                    if is_function:
                        value = self._layout.run.evaluate(relation.value)
                        check_fits(piece, value.shape)
                        _put(piece, nodes, value)
                    else:
                        self._stochastic(piece, nodes)
                except Uneven as uneven:
                    waiting += [piece.at(rows) for rows in reversed(uneven_groups(uneven))]

    def _check_acyclic(self) -> None:
        numbers = self._layout.links.in_cycles()
        if not len(numbers):
            return
        found = [(piece, np.isin(piece.numbers, numbers)) for piece in self._pieces]
        found = sorted(
            ((piece, own) for piece, own in found if own.any()), key=lambda one: one[0].relation.place
        )
        (piece, own), others = found[0], dict.fromkeys(one.relation.name for one, _ in found[:9])
        element = self._layout.arrays[piece.relation.name].element(piece.addresses[own.argmax()].flat[0])
        raise piece.relation.error(
            f"{element} depends on itself, in a cycle through {', '.join(others)}. No unknown may be its own "
            "ancestor."
        )

    def _check_numbers(self, piece: Piece) -> None:
        nodes = self._layout.arrays[piece.relation.name]
        pieces, which, positions = nodes.sources(piece.addresses.reshape(-1))
        for number in np.unique(which):
            data, own = deferred.current(pieces[number]), np.flatnonzero(which == number)
            if deferred.is_known(data) and (wrong := np.isnan(moves.take(data, positions[own]))).any():
                element = nodes.element(piece.addresses.flat[own[wrong.argmax()]])
                raise piece.relation.error(
                    f"{element} is not a number, as with the logarithm of a negative number, or 0 / 0."
                )


def _put(piece: Piece, nodes: Nodes, value: Value) -> None:
    addresses = piece.addresses.reshape(len(piece.numbers), -1)
    positions = np.arange(value.data.size).reshape(-1, addresses.shape[1])
    nodes.put(addresses, value.data, np.broadcast_to(positions, addresses.shape))
