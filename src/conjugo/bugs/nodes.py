"""Arrays of nodes. Each element is given as data or defined once, and may be read before it is computed."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.bugs.shapes import of_rank, without_ones
from conjugo.bugs.syntax import Relation
from conjugo.errors import ConjugoError
from conjugo.programs import deferred, moves
from conjugo.programs.deferred import Data, Gathered
from conjugo.programs.recurrences import settle
from conjugo.programs.values import Lanes, Uneven, Value, size_text
from conjugo.programs.variables import Selection, Variable


class NotYet(Exception):
    """A size or a value is needed that other relations have yet to give."""

    def __init__(self, name: str) -> None:
        self.name = name


@dataclass(frozen=True, eq=False)
class Piece:
    """A relation in some iterations of its loops. Each is a node, with a number and a row of addresses."""

    relation: Relation
    counters: dict[str, Variable]
    lanes: Lanes
    numbers: np.ndarray
    addresses: np.ndarray

    @property
    def shape(self) -> ir.Shape:
        return without_ones(self.addresses.shape[1:])

    def at(self, rows: np.ndarray) -> Piece:
        if len(rows) == len(self.numbers):
            return self
        lanes = Lanes(self.lanes, rows)
        return replace(self, lanes=lanes, numbers=self.numbers[rows], addresses=self.addresses[rows])


def groups_of(key: np.ndarray) -> list[np.ndarray]:
    """The positions of each value."""
    order = np.argsort(key, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(key[order])) + 1)


def uneven_groups(uneven: Uneven) -> list[np.ndarray]:
    groups = groups_of(uneven.key)
    if len(groups) == 1:
        raise ConjugoError("The sizes do not fit.")
    return groups


class Links:
    """Which nodes read which, among variables that depend on one another. `piece` is the one being read."""

    def __init__(self) -> None:
        self.count = 0
        self.piece: Piece | None = None
        self.watched: set[str] = set()
        self.may_wait = True
        self._reads: list[tuple[Nodes, np.ndarray, np.ndarray]] = []
        self._shared: list[tuple[np.ndarray, np.ndarray]] = []

    def new_numbers(self, count: int) -> np.ndarray:
        self.count += count
        return np.arange(self.count - count, self.count)

    def record(self, nodes: Nodes, selection: Selection) -> None:
        if self.piece is None or nodes.name not in self.watched:
            return
        readers = self.piece.numbers[selection.lanes.numbers_in(self.piece.lanes)]
        if not selection.laned:  # what all lanes read passes through one extra node, which saves links
            readers, lanes = self.new_numbers(1), readers
            self._shared.append((np.repeat(readers, len(lanes)), lanes))
        offsets = selection.offsets.reshape(-1)
        self._reads.append((nodes, offsets, np.repeat(readers, len(offsets) // len(readers))))

    def in_cycles(self) -> np.ndarray:
        """The nodes that depend on themselves. The record then starts again."""
        pairs = self._shared + [  # as in WinBUGS, data end a path
            (np.where(nodes.given[offsets], -1, nodes.owners[offsets]), readers)
            for nodes, offsets, readers in self._reads
        ]
        self._reads, self._shared = [], []
        if not pairs:
            return np.zeros(0, np.intp)
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        parents, children = (np.concatenate(ends) for ends in zip(*pairs, strict=True))
        parents, children = parents[parents >= 0], children[parents >= 0]
        graph = coo_array((np.ones(len(parents)), (parents, children)), (self.count, self.count))
        labels = connected_components(graph, connection="strong")[1]
        return np.unique(children[labels[parents] == labels[children]])


class Nodes(Variable):
    """`owners` has the number of the node that defines each element, and `given` says which are data."""

    unknown = True  # for the values that wait for it

    def __init__(self, name: str, shape: ir.Shape, links: Links, numbers: np.ndarray | None = None) -> None:
        super().__init__(name, of_rank(len(shape)), Lanes())
        self.resize(shape)
        self._links, self.is_laid_out, self._has_data = links, False, numbers is not None
        self.owners = np.full(self.size, -1)
        self.given, self._ready = np.zeros(self.size, bool), np.zeros(self.size, bool)
        self._waiting: list[tuple[np.ndarray, Gathered]] = []
        self._store = self._elements
        if numbers is not None:
            present = np.flatnonzero(~np.isnan(numbers))
            self.put(present, numbers, present)
            self.given[present] = True

    def element(self, address: int) -> str:
        indices = (str(at + 1) for at in np.unravel_index(address, self.shape))
        return f"{self.name}[{','.join(indices)}]" if self.shape else self.name

    def box(self, addresses: np.ndarray) -> list[range] | None:
        """The indices on each axis, if the elements are all their combinations."""
        indices = np.unravel_index(addresses, self.shape) if self.shape else ()
        ranges = [range(axis.min() + 1, axis.max() + 2) for axis in indices]
        return ranges if math.prod(map(len, ranges)) == addresses.size else None

    def region(self, addresses: np.ndarray) -> str | None:
        """Such as x[2:10,1], if the elements fill a box."""
        if (box := self.box(addresses)) is None:
            return None
        return (
            f"{self.name}[{','.join(f'{one[0]}:{one[-1]}' if len(one) > 1 else str(one[0]) for one in box)}]"
        )

    def with_indices(self, count: int) -> Nodes:
        """The same elements, with axes of length 1 added or left out to make this many."""
        shape = self.shape if count == len(self.shape) else without_ones(self.shape)
        if shape and count != len(shape):
            raise ConjugoError(f"{self.name} has size {size_text(self.shape)}, but has {count} indices here.")
        view = self if count == len(self.shape) else copy.copy(self)
        view.shape, view.type = shape or (1,) * count, of_rank(count)
        return view

    def as_it_stands(self, lanes: Lanes) -> None:
        return None

    def remember(self, value: Value, lanes: Lanes) -> None:
        """Every read is checked, so none is kept."""

    def read(self, selection: Selection) -> Value:
        offsets, laned = selection.offsets, selection.laned
        if self._ready[offsets].all():
            data = self._store.get(offsets)
        else:
            self._check_defined(offsets)
            if not laned:
                offsets, laned = self._in_each_lane(selection), True
            data = Gathered(offsets.shape)
            data.awaits = self  # type: ignore[assignment]
            self._waiting.append((offsets, data))
        self._links.record(self, selection)
        return Value(data, selection.type, laned, selection.lengths)

    def _in_each_lane(self, selection: Selection) -> np.ndarray:
        return deferred.take_lanes(selection.offsets[None], np.zeros(selection.lanes.count, np.intp))

    def _check_defined(self, offsets: np.ndarray) -> None:
        if not self.is_laid_out or not self._links.may_wait:
            raise NotYet(self.name)
        if (absent := ~self.given[offsets] & (self.owners[offsets] < 0)).any():
            state = "is missing (NA) in the data" if self._has_data else "is not in the data"
            raise ConjugoError(
                f"{self.element(np.ravel(offsets)[absent.argmax()])} {state}, and no relation defines it. "
                "Give it a value or a distribution."
            )

    def put(self, addresses: np.ndarray, data: Data, positions: np.ndarray) -> None:
        self._store.put(addresses, data, positions)
        self._ready[addresses] = not isinstance(deferred.current(data), deferred.Deferred)

    def at(self, addresses: np.ndarray) -> Data:
        """An element that nothing defines is NaN."""
        return self._store.get(addresses)

    @property
    def value(self) -> ir.Expr:
        return moves.as_expr(self.at(moves.positions_in(self.shape)))

    def match_reads(self) -> None:
        for offsets, result in self._waiting:
            result.fill(*self.sources(offsets))
        self._waiting.clear()

    def finish(self) -> None:
        """The reads of all the variables that depend on one another must have been matched."""
        for data in self._store.pieces:
            settle(data)
        self._ready |= self.owners >= 0
