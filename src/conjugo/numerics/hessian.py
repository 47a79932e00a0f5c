"""Sparse second derivatives of a sum over rows, and the derivatives of those.

Coordinates share a *colour* if no row reads two of them. One pass over the rows then gives a row's second
derivative in any two colours, whatever the number of groups. A coordinate that shares no colour costs one
Hessian-vector product.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conjugo import ir
from conjugo.codegen import Program
from conjugo.codegen.program import Instance
from conjugo.ir import Array, Expr
from conjugo.numerics.dependence import NO_TAG, connected, joined, single_tags, span_of, split_sum
from conjugo.numerics.optimiser import Hessian, Pattern

LARGEST_BORDER = 5000
_CALLS = 500  # about how often a search runs a program
_LARGEST_BLOCK = 8
_MOST_COLOURS = 12
_MOST_DENSE_ENTRIES = 1e7


class Colour(NamedTuple):
    members: np.ndarray  # coordinates
    owners: np.ndarray  # the member that each row reads, or -1


def with_gradient(
    density: Expr, inputs: Sequence[Expr], held: Sequence[Expr] = (), values: Array | None = None
) -> Instance:
    return Program(inputs, density, ir.gradient(density, inputs), held, calls=_CALLS).instance(values)


def tags_read(outputs: list[Expr], whole: Expr, tags: np.ndarray) -> np.ndarray | None:
    """The one tag that each element reads, or -1; None if some read two. Tags below 0 do not count."""
    span = np.where(tags < 0, NO_TAG, span_of(tags + 1, tags + 1))
    with np.errstate(over="ignore"):  # adding the two halves of an empty span wraps round, harmlessly
        found = single_tags(outputs, whole.attr.name, {whole: span})
    return (
        None if found is None else np.concatenate([np.empty(0, int), *(part.ravel() - 1 for part in found)])
    )


def _partitions(places: np.ndarray) -> Iterator[list[np.ndarray]]:
    yield [places]
    for axis in (-1, 0) if places.ndim > 1 else ():
        if places.shape[axis] <= _LARGEST_BLOCK:
            yield list(np.moveaxis(places, axis, 0))
    for stride in (2, 3):  # neighbours in a series
        yield [places.ravel()[start::stride] for start in range(stride)]


class Curvature:
    """Minus the Hessian of `density` in the variables `free`. A point lists those, then the `others`."""

    def __init__(self, density: Expr, free: Sequence[Expr], others: Sequence[Expr] = ()) -> None:
        self.whole, (self.density,) = joined(free, [density])
        self.pieces, self.rest = split_sum(self.density, self.whole.attr.name)
        self.inputs, self.size = [self.whole, *others], self.whole.size
        self.rows = sum(piece.size for piece in self.pieces)
        self.colours: list[Colour] = []
        stops = np.cumsum([symbol.size for symbol in free])
        for symbol, stop in sorted(zip(free, stops, strict=True), key=lambda pair: -pair[0].size):
            if symbol.size > 1 and len(self.colours) < _MOST_COLOURS:
                self.colours += self._colours(np.arange(stop - symbol.size, stop).reshape(symbol.shape))
        self._coloured = np.zeros(self.size, bool)
        for colour in self.colours:
            self._coloured[colour.members] = True
        self.dense: list[int] = np.flatnonzero(~self._coloured).tolist()
        self.group = self._groups()
        self._weights = [ir.variable(None, piece.shape) for piece in self.pieces]
        self._first, self._second = (ir.variable(None, (self.size,)) for _ in range(2))

    def _colours(self, places: np.ndarray) -> list[Colour]:
        for partition in (parts for parts in _partitions(places) if len(parts) < places.size):
            colours = []
            for members in (part.ravel() for part in partition):
                tags = np.full(self.size, -1)
                tags[members] = members
                if (owners := tags_read(self.pieces, self.whole, tags)) is None:
                    break
                colours.append(Colour(members, owners))
            else:
                return colours
        return []

    def _groups(self) -> np.ndarray:
        """Colours join the blocks, largest first, as long as the blocks stay small."""
        group, chosen = np.full(self.size, -1), list[Colour]()
        for colour in self.colours:
            trial = [*chosen, colour]
            members = np.concatenate([one.members for one in trial])
            if (labels := connected(self.size, [np.stack([one.owners for one in trial])])) is not None:
                _, numbers, sizes = np.unique(labels[members], return_inverse=True, return_counts=True)
                if sizes.max() <= _LARGEST_BLOCK:
                    group[members], chosen = numbers, trial
        return group

    @cached_property
    def _pairs(self) -> list[tuple[Array, Array, np.ndarray, np.ndarray, np.ndarray]]:
        """For two colours that meet: a direction for each, the rows that read both, and what they read."""
        pairs = []
        for first, second in itertools.combinations_with_replacement(self.colours, 2):
            if (rows := np.flatnonzero((first.owners >= 0) & (second.owners >= 0))).size:
                directions = [
                    np.bincount(one.members, minlength=self.size).astype(float) for one in (first, second)
                ]
                pairs.append((directions[0], directions[1], rows, first.owners[rows], second.owners[rows]))
        return pairs

    def _below(self, column: int) -> np.ndarray:
        return np.flatnonzero(self._coloured | (np.arange(self.size) >= column))

    @cached_property
    def pattern(self) -> Pattern | None:
        """None if the matrix is too large to factorise."""
        if (self.group < 0).sum() > LARGEST_BORDER or len(self.dense) * self.size > _MOST_DENSE_ENTRIES:
            return None
        below = [self._below(column) for column in self.dense]
        rows = np.concatenate([np.empty(0, int), *(pair[3] for pair in self._pairs), *below])
        columns = [
            *(pair[4] for pair in self._pairs),
            np.repeat(np.array(self.dense, int), list(map(len, below))),
        ]
        return Pattern(rows, np.concatenate(columns), self.group)

    @cached_property
    def _weighted(self) -> Expr:
        """The sum over rows of weight * first' (second derivatives) second."""
        (slope,) = ir.pull_back(list(zip(self.pieces, self._weights, strict=True)), [self.whole])
        return ir.pull_back([(slope, self._first)], [self.whole])[0] @ self._second

    def _compiled(self, extra: Sequence[Expr], outputs: Sequence[Expr]) -> Instance:
        return Program([*self.inputs, *extra], ir.constant(0), outputs, calls=_CALLS).instance()

    @cached_property
    def _times(self) -> Instance:
        (slope,) = ir.gradient(self.density, [self.whole])
        return self._compiled([self._first], ir.pull_back([(slope, self._first)], self.inputs))

    @cached_property
    def _by_row(self) -> Instance:
        ones = {weight: ir.broadcast_to(1, weight.shape) for weight in self._weights}
        return self._compiled(
            [self._first, self._second], ir.replace(ir.gradient(self._weighted, self._weights), ones)
        )

    @cached_property
    def _third(self) -> Instance:
        return self._compiled(
            [self._first, self._second, *self._weights], ir.gradient(self._weighted, self.inputs)
        )

    def times(self, point: Array, vector: Array) -> Array:
        """The product with a vector, followed by the same for the derivatives in the others."""
        return -self._times(np.concatenate([point, vector]))[1]

    def _unit(self, column: int) -> Array:
        return np.eye(1, self.size, column)[0]

    def entries(self, point: Array) -> Array:
        sparse = [-self._by_row(np.concatenate([point, *pair[:2]]))[1][pair[2]] for pair in self._pairs]
        dense = [self.times(point, self._unit(column))[self._below(column)] for column in self.dense]
        return np.concatenate([np.empty(0), *sparse, *dense])

    def gradient_of_entries(self, point: Array, weights: Array) -> Array:
        """Of the weighted sum of the entries, in the whole point."""
        total, start = np.zeros(len(point)), 0
        for first, second, rows, *_ in self._pairs:
            by_row = np.bincount(rows, weights[start : (start := start + len(rows))], self.rows)
            total -= self._third(np.concatenate([point, first, second, by_row]))[1]
        for column in self.dense:
            below = self._below(column)
            across = np.bincount(below, weights[start : (start := start + len(below))], self.size)
            total -= self._third(np.concatenate([point, self._unit(column), across, np.ones(self.rows)]))[1]
        return total

    def hessian(self, others: Array) -> Hessian:
        """For the optimiser. `others` is read at each call, so it may be changed in place."""
        return Hessian(
            lambda position, vector: self.times(np.concatenate([position, others]), vector)[: self.size],
            lambda position: self.entries(np.concatenate([position, others])),
            self.pattern,
        )
