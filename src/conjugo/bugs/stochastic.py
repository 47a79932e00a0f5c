"""Stochastic relations, as the parameters and the densities of a model."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from conjugo import ir
from conjugo.bugs import censoring
from conjugo.bugs.families import FAMILIES, Family, family_named
from conjugo.bugs.graph import check_fits
from conjugo.bugs.layout import OBSERVABLE, Layout, defining
from conjugo.bugs.nodes import Nodes, Piece
from conjugo.bugs.shapes import of_rank, with_rank
from conjugo.distributions import Dirichlet, Distribution, Flat, Interval, Truncated
from conjugo.distributions.finite import Anywhere
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model import Parameter
from conjugo.programs import deferred, moves
from conjugo.programs.densities import Density, Part, compact
from conjugo.programs.interpreter import located
from conjugo.programs.recovery import flat_between
from conjugo.programs.recurrences import settle
from conjugo.programs.tree import Call
from conjugo.programs.values import Uneven, Value

_LINK_DEPTH = 4  # operations in the longest inverse link


def _picked(expr: Expr, positions: np.ndarray, depth: int = _LINK_DEPTH) -> Expr:
    """Some elements, with the last few operations applied after picking, so that a family sees its link."""
    source, positions = moves.origin(expr, positions)
    is_whole = np.array_equal(positions, moves.positions_in(source.shape))
    if is_whole or not (depth and source.variables and source.operation.elementwise):
        return ir.fold(moves.take(source, positions))
    if positions.size > source.size or not source.shape:
        return moves.take(source, positions)
    arguments = [
        compact(_picked(ir.broadcast_to(one, source.shape), positions, depth - 1), 0) if one.shape else one
        for one in source.args
    ]
    return ir.broadcast_to(ir.rebuild(source, arguments), positions.shape)


def _arrangement(piece: Piece, nodes: Nodes, event: ir.Shape) -> tuple[np.ndarray, bool]:
    """The lanes in the variable's own shape if they cover it, which is also returned, and else in a row."""
    rows = piece.addresses.reshape(len(piece.numbers), -1)
    batch = nodes.shape[: len(nodes.shape) - len(event)]
    if rows.size == nodes.size and nodes.shape == batch + event:
        order = np.argsort(rows[:, 0])
        if np.array_equal(rows[order].reshape(-1), np.arange(nodes.size)):
            return order.reshape(batch), True
    return np.arange(len(rows)) if len(rows) > 1 else np.array(0), False


@dataclass(eq=False)
class Draw:
    """A piece with its arguments. `lanes` has the shape of the distribution's batch."""

    piece: Piece
    nodes: Nodes
    family: Family
    arguments: list[Value]
    limits: dict[str, Value]
    lanes: np.ndarray = field(default_factory=lambda: np.array(0))
    covers: bool = False
    value: Expr | None = None  # of the nodes, with categories counted from 0

    @property
    def call(self) -> Call:
        assert isinstance(self.piece.relation.value, Call)
        return self.piece.relation.value

    def arranged(self, value: Value) -> Expr:
        """One that still waits has a variable to stand for it, which is enough to tell sizes and bounds."""
        data = settle(value.data)
        expr = ir.variable(None, data.shape) if isinstance(data, deferred.Deferred) else moves.as_expr(data)
        if not value.laned:
            return expr
        inner = moves.positions_in(value.shape)
        positions = self.lanes.reshape(self.lanes.shape + (1,) * inner.ndim) * inner.size + inner
        return compact(_picked(expr, positions), inner.ndim)

    def addresses(self, event: ir.Shape) -> np.ndarray:
        return self.piece.addresses[self.lanes].reshape(self.lanes.shape + event)

    def distribution(self, simplexes: set[Expr]) -> tuple[Distribution, dict[str, Expr]]:
        """With the limits that censor it, where they do not truncate it."""
        with located(self.call):
            found = self.family.distribution([self.arranged(one) for one in self.arguments], simplexes)
            limits = {
                end: ir.fold(self.arranged(one) - self.family.first) for end, one in self.limits.items()
            }
            if not limits:
                return found, {}
            if found.event_ndim:
                raise ConjugoError("Only a distribution of one number can have limits.")
            cut = self.piece.relation.cut
            if cut == "T" or (cut == "I" and not found.variables):
                return Truncated(found, **limits), {}  # type: ignore[arg-type]
            return found, limits


def read_draw(layout: Layout, piece: Piece, nodes: Nodes) -> Draw:
    relation, run = piece.relation, layout.run
    assert isinstance(call := relation.value, Call)
    with located(call):
        family = family_named(call.name)
        arguments = family.arranged([run.evaluate(one) for one in call.arguments], relation.keywords)
    ends = {"low": relation.low, "high": relation.high}
    if relation.cut != "T" and nodes.given[piece.addresses].all():
        ends = {}  # censoring says nothing of a value that was seen
    limits = {end: with_rank(run.evaluate(one), 0, "A limit") for end, one in ends.items() if one is not None}
    draw = Draw(piece, nodes, family, arguments, limits)
    event = [one.shape for one in arguments if one.type.rank][-1][: family.rank] if family.rank else ()
    check_fits(piece, event)
    if family is FAMILIES["ddirch"]:
        draw = _without_zeros(draw)
        event = draw.arguments[0].shape
    draw.lanes, draw.covers = _arrangement(draw.piece, nodes, event)
    return draw


def _without_zeros(draw: Draw) -> Draw:
    """A Dirichlet's element is fixed at 0 where its weight is."""
    (alpha,), piece = draw.arguments, draw.piece
    numbers = alpha.known()
    if numbers is None or numbers.all() or draw.nodes.given[piece.addresses].any():
        return draw
    patterns, key = np.unique(np.atleast_2d(numbers != 0), axis=0, return_inverse=True)
    if len(patterns) > 1:
        raise Uneven(key.reshape(-1))
    kept, addresses = patterns[0], piece.addresses.reshape(len(piece.numbers), -1)
    if not kept.any():
        raise ConjugoError("The weights of a Dirichlet distribution are all 0.")
    draw.nodes.put(addresses[:, ~kept], np.zeros(1), np.zeros_like(addresses[:, ~kept]))
    positive = Value(numbers[..., kept], of_rank(1), alpha.laned)
    return replace(draw, piece=replace(piece, addresses=addresses[:, kept]), arguments=[positive])


def simulate(layout: Layout, generator: np.random.Generator, piece: Piece, nodes: Nodes) -> None:
    """Draw the nodes once, as a data block does."""
    draw = read_draw(layout, piece, nodes)
    distribution, limits = draw.distribution(set())
    if distribution.variables or any(one.known() is None for one in draw.arguments):
        raise ConjugoError(
            "In a data block, draws that depend on others of the same variable are not supported."
        )
    if limits or not distribution.proper or nodes.given[piece.addresses].any():
        raise ConjugoError("A node that is drawn in a data block cannot be censored, flat or in the data.")
    addresses = draw.addresses(distribution.event_shape)
    numbers = distribution.draw(generator, addresses.shape) + draw.family.first
    nodes.put(addresses, np.asarray(numbers, float), moves.positions_in(addresses.shape))


def _flat_prior(distribution: Distribution) -> Distribution:
    """A constant density over all the values that the distribution may take."""
    support = distribution.support.fixed()
    if isinstance(support, Interval) and not distribution.event_ndim and not distribution.discrete:
        return flat_between(support.low, support.high)
    return Anywhere(support, distribution.event_shape)


class Stochastic:
    """It is handed the pieces as they are computed, and then gives the `parts` of the log density."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.declared: dict[str, Parameter] = {}
        self._draws: list[Draw] = []
        self._records: list[censoring.Record] = []
        self._simplexes: set[Expr] = set()

    def __call__(self, piece: Piece, nodes: Nodes) -> None:
        assert isinstance(call := piece.relation.value, Call)
        if call.name in OBSERVABLE:
            self._records.append(censoring.read_record(self._layout.run, piece, nodes))
            return None
        draw = read_draw(self._layout, piece, nodes)
        distribution, _ = draw.distribution(self._simplexes)
        addresses = draw.addresses(distribution.event_shape)
        given = nodes.given[addresses]
        if given.all():
            draw.value = self._observed(draw, distribution, addresses)
        elif given.any():
            draw.value = self._partly_observed(draw, distribution, addresses)
        elif isinstance(distribution, Dirichlet) and distribution.event_shape == (1,):
            return nodes.put(addresses, np.ones(1), np.zeros_like(addresses))
        else:
            draw.value = self._declare(draw, _flat_prior(distribution), addresses)
            self._simplexes.update([draw.value] if isinstance(distribution, Dirichlet) else [])
        self._draws.append(draw)
        return None

    def _declare(self, draw: Draw, prior: Distribution, addresses: np.ndarray) -> Expr:
        """The parameter has the variable's name only if it is the whole variable, as it stands."""
        name = draw.nodes.name
        if not draw.covers or draw.family.first or addresses.size < draw.nodes.size:
            name = f"_{name}" if f"_{name}" not in self.declared else f"_{name} ({len(self.declared)})"
        parameter = self.declared[name] = Parameter.declare(name, prior, addresses.shape)
        draw.nodes.put(addresses, parameter.symbol + draw.family.first, moves.positions_in(addresses.shape))
        return parameter.symbol

    def _observed(self, draw: Draw, distribution: Distribution, addresses: np.ndarray) -> Expr:
        numbers = np.asarray(draw.nodes.at(addresses))
        value, support = ir.constant(numbers - draw.family.first), distribution.support.fixed()
        if (wrong := np.broadcast_to(support.contains(value).value == 0, draw.lanes.shape)).any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            element, shown = draw.nodes.element(addresses[at].flat[0]), ir.describe_numbers(numbers[at])
            low, high, _ = support.bounds()
            expected = (
                f"a whole number from {low + 1:g} to {high + 1:g}"
                if draw.family.first
                else support.description
            )
            subject = f"The node that starts at {element}" if distribution.event_ndim else element
            raise ConjugoError(f"{subject} is {shown}, but {draw.call.name} needs {expected}.")
        return value

    def _partly_observed(self, draw: Draw, distribution: Distribution, addresses: np.ndarray) -> Expr:
        absent = addresses[~draw.nodes.given[addresses]]
        if not isinstance(distribution.support, Interval):
            element = draw.nodes.element(absent[0])
            raise ConjugoError(
                f"{element} is missing, but a value of {draw.call.name} must be whole or wholly NA."
            )
        self._declare(draw, Flat(), absent)
        return moves.as_expr(draw.nodes.at(addresses))

    def parts(self) -> list[Part]:
        densities: dict[Draw, Density] = {}
        further: list[Part] = []
        for draw in self._draws:
            assert draw.value is not None
            with defining(draw.piece.relation):
                distribution, limits = draw.distribution(self._simplexes)
                densities[draw] = Density(
                    draw.piece.relation.place, draw.nodes.name, distribution, draw.value
                )
                if limits:
                    low, high = (limits.get(*end) for end in (("low", -math.inf), ("high", math.inf)))
                    densities[draw], found = censoring.censored(densities[draw], low, high)
                    further += found
        unknown = {draw.value: draw for draw in self._draws if draw.value.op == "variable"}  # type: ignore[union-attr]
        for record in self._records:
            with defining(record.piece.relation):
                for symbol, low, high in record.limits(unknown, further):
                    densities[unknown[symbol]], found = censoring.censored(
                        densities[unknown[symbol]], low, high
                    )
                    further += found
        return [*map(censoring.part_of, densities.values()), *further]
