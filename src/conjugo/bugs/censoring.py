"""Nodes that are known only to lie between limits, through dinterval, dround, I(,) or C(,).

p(t) 1(low <= t <= high) is the density of t truncated to the limits, times the probability of lying within
them. The first is t's prior, which the plan removes if nothing else reads t. The second is a censored row.
"""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from conjugo import ir
from conjugo.bugs.graph import check_fits
from conjugo.bugs.nodes import Nodes, Piece
from conjugo.bugs.shapes import with_rank
from conjugo.distributions import Truncated
from conjugo.distributions.recorded import recorded
from conjugo.distributions.truncated import log_between
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs import moves
from conjugo.programs.densities import Density, Part, compact
from conjugo.programs.interpreter import Interpreter, located
from conjugo.programs.recurrences import settle
from conjugo.programs.tree import Place
from conjugo.programs.values import Value


def part_of(density: Density) -> Part:
    node = density.distribution.log_probability(density.value)
    return Part(density.place, node, np.ones(node.shape), density)


def in_lanes(piece: Piece, value: Value) -> Expr:
    return ir.broadcast_to(moves.as_expr(settle(value.data)), (len(piece.numbers), *value.shape))


def constraint(place: Place, holds: Expr) -> Part:
    node = ir.where(holds, 0, -math.inf)
    return Part(place, node, np.ones(node.shape), None)


class Record(NamedTuple):
    """Observed nodes of dinterval or dround. `scale` has the cut points, or the number of decimal places."""

    piece: Piece
    nodes: Nodes
    is_rounded: bool
    quantity: Value
    scale: Value

    def _ends(self) -> tuple[Expr, Expr]:
        """The quantity is above the first and at most the second."""
        seen, scale = self.nodes.at(self.piece.addresses.reshape(-1)), in_lanes(self.piece, self.scale)
        if self.is_rounded:
            if scale.variables:
                raise ConjugoError("The number of decimal places must be data.")
            unit = 10**-scale.value
            self._refuse(
                ~(np.abs(seen / unit - np.round(seen / unit)) < 1e-6), "has more decimal places than that"
            )
            return ir.constant(seen - unit / 2), ir.constant(seen + unit / 2)
        count = scale.shape[1]
        self._refuse(~np.isin(seen, np.arange(count + 1)), f"must be a whole number from 0 to {count}")
        if not scale.variables:
            self._refuse(np.diff(scale.value).min(1, initial=0) < 0, "has cut points that are not in order")
        above, starts = seen.astype(np.intp), np.arange(len(seen)) * count

        def end(at: np.ndarray, infinity: float) -> Expr:
            beyond = (at < 0) | (at >= count)
            positions = np.where(beyond, 0, starts + at)
            return ir.fold(
                moves.as_expr(moves.assemble([scale, np.array([infinity])], beyond * 1, positions))
            )

        return end(above - 1, -math.inf), end(above, math.inf)

    def _refuse(self, wrong: np.ndarray, problem: str, rows: Any = slice(None)) -> None:
        if wrong.any():
            address = self.piece.addresses.reshape(-1)[rows][wrong.argmax()]
            raise ConjugoError(f"{self.nodes.element(address)} is {self.nodes.at(address):g}, but {problem}.")

    def limits(self, symbols: Collection[Expr], parts: list[Part]) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Each parameter that it censors, with limits that are included. Other constraints join `parts`."""
        quantity, ends = in_lanes(self.piece, self.quantity), self._ends()
        for source, positions, rows in moves.origins(quantity, np.arange(quantity.size)):
            low, high = (ir.fold(moves.take(end, rows)) for end in ends)
            is_free = source in symbols and not source.variables & (low.variables | high.variables)
            if is_free and len(np.unique(positions)) == len(positions):
                if source.attr.integer:
                    low, high = ir.floor(low) + 1, ir.floor(high)
                yield (
                    source,
                    _spread(low, positions, source, -math.inf),
                    _spread(high, positions, source, math.inf),
                )
                continue
            value = moves.take(source, positions)
            holds = (low < value) * (value <= high)
            if holds.variables:
                parts.append(constraint(self.piece.relation.place, holds))
            else:
                self._refuse(holds.value == 0, "the data put its first argument elsewhere", rows)


def _spread(limit: Expr, positions: np.ndarray, symbol: Expr, infinity: float) -> Expr:
    which, places = np.ones(symbol.size, np.intp), np.zeros(symbol.size, np.intp)
    which[positions], places[positions] = 0, np.arange(len(positions))
    found = moves.assemble(
        [limit, np.array([infinity])], which.reshape(symbol.shape), places.reshape(symbol.shape)
    )
    return compact(ir.fold(moves.as_expr(found)), 0)


def read_record(run: Interpreter, piece: Piece, nodes: Nodes) -> Record:
    call = piece.relation.call
    with located(call):
        if len(call.arguments) != 2 or piece.relation.cut or any(call.keywords):
            raise ConjugoError("It takes 2 arguments without names, and no limits.")
        is_rounded = call.name == "dround"
        quantity = with_rank(run.evaluate(call.arguments[0]), 0, "Its first argument")
        scale = with_rank(run.evaluate(call.arguments[1]), int(not is_rounded), "Its second argument")
    check_fits(piece, ())
    return Record(piece, nodes, is_rounded, quantity, scale)


def censored(prior: Density, low: Any, high: Any) -> tuple[Density, list[Part]]:
    """The prior truncated to limits that are included, and the parts that make up for that."""
    distribution: Any = prior.distribution
    low, high = ir.as_expr(low), ir.as_expr(high)
    if distribution.event_ndim:
        raise ConjugoError("Censoring an element of a multivariate node is not supported.")
    if distribution.discrete:
        low, high = ir.fold(-ir.floor(-low)), ir.fold(ir.floor(high))
    ends = {"low": low, "high": high}
    limits = {name: end for name, end in ends.items() if end.literal is None or math.isfinite(end.literal)}
    truncated = prior._replace(distribution=Truncated(distribution, **limits))
    if not distribution.proper:
        return truncated, []
    if not (low.variables or high.variables):
        return truncated, _censored_rows(prior, low.value, high.value)
    mass = log_between(distribution, low - int(distribution.discrete), high)
    node = ir.broadcast_to(mass, prior.value.shape)
    return truncated, [Part(prior.place, node, np.ones(node.shape), None)]


def _censored_rows(prior: Density, low: np.ndarray, high: np.ndarray) -> list[Part]:
    shape = prior.value.shape
    support: Any = prior.distribution.support.fixed()
    first, last = (np.broadcast_to(end.value, shape).reshape(-1) for end in support.limits)
    low, high = (np.broadcast_to(end, shape).reshape(-1) for end in (low, high))
    has_low, has_high = low > first, high < last
    rows = np.flatnonzero(has_low | has_high)
    if not len(rows):
        return []
    density = prior.at(shape, rows)
    upper = np.where(has_high & has_low, high, math.inf)[rows]
    distribution = recorded(
        density.distribution, upper=ir.constant(upper) if np.isfinite(upper).any() else None
    )
    value, sides = (ir.constant(np.where(has_low, *pair)[rows]) for pair in ((low, high), (1.0, -1.0)))
    return [part_of(Density(prior.place, f"{prior.name}, censored", distribution, value, sides))]
