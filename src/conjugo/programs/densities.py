"""Finding the distributions in a log density.

The density is a weighted sum of nodes, some of which a family built. It does not matter how they got there:
by a statement, through a variable or a function, or summed in a loop.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.ir import Array, Expr
from conjugo.ir.operation import Linear
from conjugo.model.structure import Outline
from conjugo.programs import deferred, moves
from conjugo.programs.recurrences import settle
from conjugo.programs.tree import Place, ProgramError


class Term(NamedTuple):
    """The log density gains `weight` times the sum of the data."""

    place: Place
    data: deferred.Data
    weight: float


class Density(NamedTuple):
    """A node is the log probability of `value`. `name` is that of the variable in the program."""

    place: Place
    name: str | None
    distribution: Distribution
    value: Expr
    censored: Expr | None = None  # as in an observation

    def at(self, batch: ir.Shape, positions: np.ndarray) -> "Density":
        """Some of a batch of this shape."""

        def picked(expr: Expr, axes: int) -> Expr:
            event = expr.shape[expr.ndim - axes :]
            inner = moves.positions_in(event)
            places = positions.reshape(positions.shape + (1,) * axes) * inner.size + inner
            return ir.fold(moves.as_expr(moves.take(ir.broadcast_to(expr, batch + event), places)))

        distribution = self.distribution.map(
            lambda expr, axes: compact(picked(expr, axes), axes), check=False
        )
        return self._replace(distribution=distribution, value=picked(self.value, distribution.event_ndim))


class Part(NamedTuple):
    """One node of the sum, with a weight for each element."""

    place: Place
    node: Expr
    weights: Array
    density: Density | None
    outline: Outline | None = None


class Densities:
    def __init__(self) -> None:
        self.known: dict[Expr, Density | None] = {}
        self.mixed: dict[Expr, Sequence[Expr]] = {}  # each log of a sum of exponentials, with its terms
        self.unnamed: dict[Expr, Sequence[Expr]] = {}  # each density that has no family, with its arguments
        self.simplexes: set[Expr] = set()  # the parameters whose rows sum to 1

    def log_probability(self, density: Density) -> Expr:
        node = density.distribution.log_probability(density.value)
        if node.variables:
            self.known.setdefault(node, density)
        return node

    def keep_apart(self, node: Expr) -> Expr:
        """Make a node a part of its own, so that it cancels if it is both added and subtracted."""
        self.known.setdefault(node, None)
        return node

    def parts(self, terms: Sequence[Term]) -> list[Part]:
        """The parts that depend on parameters. The weights are found as a gradient is, from the top down."""
        weights: dict[Expr, Array] = {}
        places: dict[Expr, Place] = {}

        def add(data: deferred.Data, weight: Array, place: Place) -> None:
            if isinstance(data, Expr) and data.variables:
                weights[data] = weights.get(data, 0) + np.broadcast_to(weight, data.shape)
                places.setdefault(data, place)
            else:
                _check_finite(data.value if isinstance(data, Expr) else data, weight, place)

        for term in terms:
            add(settle(term.data), np.asarray(float(term.weight)), term.place)
        order = ir.walk(list(weights), stop=lambda node: node in self.known or not _weighted_arguments(node))
        sums = self._sums(order)
        for node in reversed(order):
            if node in sums and node in weights:
                for argument, share in _shares(node, weights.pop(node)):
                    add(argument, share, places[node])
        found = [node for node in order if node in weights and weights[node].any()]
        parts = [Part(places[node], node, weights[node], self.known.get(node)) for node in found]
        return [part._replace(outline=self._outline(part)) for part in parts]

    def _outline(self, part: Part) -> Outline | None:
        """None for a density that is subtracted, whose modes are not those of a distribution."""
        if (part.weights < 0).any():
            return None
        if part.density is not None:
            return Outline(((part.density.distribution, part.density.value),), (), False)
        densities, others, mixes = [], [], False
        found, seen = [part.node], {part.node}
        for node in found:  # the list grows
            mixes = mixes or node in self.mixed or node.op == "markov_likelihood"
            terms = self.mixed.get(node) or [node.args[at] for at in _weighted_arguments(node)]
            if mixes and node.op in ("scan_output", "scan", "markov_likelihood"):
                terms = node.args
            if node in self.unnamed:
                others += [argument for argument in self.unnamed[node] if argument.variables]
            elif (density := self.known.get(node)) is not None:
                densities.append((density.distribution, density.value))
            elif terms:
                found += [term for term in dict.fromkeys(terms) if term.variables and term not in seen]
                seen.update(terms)
            else:
                others.append(node)
        is_known = densities or mixes or not seen.isdisjoint(self.unnamed)
        return Outline(tuple(densities), tuple(others), mixes) if is_known else None

    def _sums(self, order: Sequence[Expr]) -> set[Expr]:
        """The nodes that are weighted sums, with a known node among their terms."""
        sums: set[Expr] = set()
        for node in order:
            arguments = (node.args[position] for position in _weighted_arguments(node))
            if node not in self.known and any(one in sums or one in self.known for one in arguments):
                sums.add(node)
        return sums


def compact(argument: Expr, event_ndim: int) -> Expr:
    """One value in place of many that are the same."""
    if argument.op == "broadcast_to" and argument.args[0].ndim >= event_ndim:
        stretched = argument.args[0].shape[argument.args[0].ndim - event_ndim :]
        return argument.args[0] if stretched == argument.shape[argument.ndim - event_ndim :] else argument
    if ir.is_fixed(argument):
        first = argument.value[(0,) * (argument.ndim - event_ndim)]
        return ir.constant(first) if (argument.value == first).all() else argument
    return _without_repeats(argument, event_ndim) if argument.ndim - event_ndim > 1 else argument


def _without_repeats(argument: Expr, event_ndim: int) -> Expr:
    """With a length of 1 on each axis along which the same element is repeated."""
    source, positions = moves.origin(argument)
    positions = moves.without_repeats(positions, argument.ndim - event_ndim)
    return argument if positions.shape == argument.shape else moves.take(source, positions)


def _weighted_arguments(node: Expr) -> Sequence[int]:
    """The positions of the arguments in which a node is linear, with weights that are data."""
    if not node.args or not node.variables:
        return ()
    return ir.linear_positions(node, lambda argument: bool(argument.variables)) or ()


def _shares(node: Expr, weights: Array) -> Iterator[tuple[Expr, Array]]:
    for position in _weighted_arguments(node):
        argument = node.args[position]
        if argument.variables or node.operation.linear in (Linear.ALL, Linear.AFTER_FIRST):
            share = node.operation.derivative(node, position, ir.constant(weights))
            assert share is not None
            yield argument, ir.summed_to(share, argument.shape).value


def _check_finite(numbers: Array, weights: Array, place: Place) -> None:
    wrong = ~np.isfinite(numbers) & (weights != 0)
    if wrong.any():
        found = np.broadcast_to(numbers, wrong.shape).flat[wrong.argmax()]
        reason = "a value is missing or was never assigned" if math.isnan(found) else "the data are possible"
        problem = f"It is {found} whatever the parameters are. Check whether {reason}."
        raise ProgramError(place, "in a term of the log density", problem)
