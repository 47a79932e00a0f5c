"""Stochastic relations, as the parameters and the densities of a model."""

import math
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.bugs import censoring, sums
from conjugo.bugs.families import Family, family_named
from conjugo.bugs.graph import check_fits
from conjugo.bugs.layout import OBSERVABLE, Layout, defining
from conjugo.bugs.nodes import Nodes, Piece
from conjugo.bugs.shapes import with_rank, without_ones
from conjugo.distributions import Dirichlet, Distribution, Flat, Interval, Truncated
from conjugo.distributions.finite import Anywhere
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model import Parameter
from conjugo.programs import deferred, moves
from conjugo.programs.densities import Density, Part, compact
from conjugo.programs.interpreter import located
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
    """The lanes in the variable's own shape, and whether they cover it. Others are in a box, or a row."""
    rows = piece.addresses.reshape(len(piece.numbers), -1)
    batch, order = nodes.shape[: len(nodes.shape) - len(event)], np.argsort(rows[:, 0])
    covers = rows.size == nodes.size and nodes.shape == batch + event
    if covers and np.array_equal(rows[order].reshape(-1), np.arange(nodes.size)):
        return order.reshape(batch), True
    box = nodes.box(rows[:, 0])
    return order.reshape(without_ones(order.shape if box is None else tuple(map(len, box)))), False


@dataclass(eq=False)
class Draw:
    """A piece with its arguments. `lanes` has the shape of the distribution's batch."""

    piece: Piece
    nodes: Nodes
    family: Family
    arguments: list[Value]
    limits: dict[str, Value]
    lanes: np.ndarray
    covers: bool
    value: Expr | None = None  # of the nodes, with categories counted from 0

    @property
    def call(self) -> Call:
        return self.piece.relation.call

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
            cut, is_fixed = self.piece.relation.cut, not ir.variables_in([*found.inputs, *limits.values()])
            if cut == "T" or (cut == "I" and is_fixed):
                return Truncated(found, **limits), {}  # type: ignore[arg-type]
            return found, limits


def read_draw(layout: Layout, piece: Piece, nodes: Nodes) -> Draw:
    relation, run, call = piece.relation, layout.run, piece.relation.call
    with located(call):
        family = family_named(call.name, call.keywords)
        arguments = family.arranged([run.evaluate(one) for one in call.arguments], call.keywords)
    ends = {"low": relation.low, "high": relation.high}
    if relation.cut != "T":
        layout.links.piece = None  # such limits are not parents, and may read the node's descendants
        if nodes.given[piece.addresses].all():
            ends = {}  # censoring says nothing of a value that was seen
    limits = {end: with_rank(run.evaluate(one), 0, "A limit") for end, one in ends.items() if one is not None}
    event = family.event_shape(arguments)
    check_fits(piece, event)
    if family.zeros is not None:
        piece = _without_zeros(piece, nodes, arguments[family.zeros])
        event = (piece.addresses[0].size,)
    return Draw(piece, nodes, family, arguments, limits, *_arrangement(piece, nodes, event))


def _without_zeros(piece: Piece, nodes: Nodes, weights: Value) -> Piece:
    """An element is fixed at 0 if its Dirichlet weight is 0, or if it is an area with no neighbours."""
    numbers = weights.known()
    if numbers is None or numbers.all():
        return piece
    patterns, key = np.unique(np.atleast_2d(numbers != 0), axis=0, return_inverse=True)
    if len(patterns) > 1:
        raise Uneven(key.reshape(-1))
    kept, addresses = patterns[0], piece.addresses.reshape(len(piece.numbers), -1)
    if not kept.any():
        raise ConjugoError("Its weights are all 0.")
    fixed = addresses[:, ~kept]
    for address in fixed[nodes.given[fixed]]:
        if nodes.at(address) != 0:
            raise ConjugoError(f"{nodes.element(address)} must be 0, as its weight is.")
    nodes.put(fixed, np.zeros(1), np.zeros_like(fixed))
    return replace(piece, addresses=addresses[:, kept])


def simulate(layout: Layout, generator: np.random.Generator, piece: Piece, nodes: Nodes) -> None:
    """Draw the nodes once, as a data block does."""
    if piece.relation.call.name in OBSERVABLE:
        raise ConjugoError("A data block has no observed nodes.")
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
    is_real = type(support) is Interval and support.low is support.high is None and not distribution.discrete
    return Flat() if is_real else Anywhere(support, distribution.event_shape)


class Stochastic:
    """It is handed the pieces as they are computed, and then gives the `parts` of the log density."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.declared: dict[str, Parameter] = {}
        self._draws: list[Draw] = []
        self._records: list[censoring.Record] = []
        self._sums: list[sums.Sum] = []
        self._added: list[tuple[Piece, Value]] = []
        self._solved: dict[Expr, Expr] = {}  # terms of observed sums, and results of sort
        self._simplexes: set[Expr] = set()

    def __call__(self, piece: Piece, nodes: Nodes) -> None:
        run, call = self._layout.run, piece.relation.call
        if call.name == "dsum":
            return self._sums.append(sums.read_sum(run, piece, nodes))
        if call.name == "dloglik":
            if len(call.arguments) != 1 or piece.relation.cut:
                raise ConjugoError("dloglik takes 1 argument, and no limits.")
            return self._added.append((piece, with_rank(run.evaluate(call.arguments[0]), 0, "Its argument")))
        if call.name in OBSERVABLE:
            return self._records.append(censoring.read_record(run, piece, nodes))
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
        name, line = draw.nodes.name, draw.piece.relation.place.line
        if addresses.size < draw.nodes.size:
            name = "_" + (draw.nodes.region(addresses) or f"{name} on line {line}")
        elif draw.family.first or not draw.covers:
            name = f"_{name}"
        name += f" part {len(self.declared)}" if name in self.declared else ""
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

    def rewritten(self, expr: Expr) -> Expr:
        """In terms of the parameters that `parts` has left."""
        for symbol, value in self._solved.items():
            (expr,) = ir.replace([expr], {symbol: value})
        return expr

    def _rewritten_part(self, part: Part) -> Part:
        if (density := part.density) is None:
            return part._replace(node=self.rewritten(part.node))
        distribution = density.distribution.map(lambda expr, _: self.rewritten(expr), check=False)
        return censoring.part_of(
            density._replace(distribution=distribution, value=self.rewritten(density.value))
        )

    def _density(self, draw: Draw, further: list[Part]) -> Density:
        """Any other parts that its limits make are added to `further`."""
        assert draw.value is not None
        distribution, limits = draw.distribution(self._simplexes)
        density = Density(draw.piece.relation.place, draw.nodes.name, distribution, draw.value)
        order = {name: at for at, name in enumerate(self.declared)}
        own = min((order[name] for name in draw.value.variables), default=0)
        for end, limit in list(limits.items()):
            if any(order[name] >= own for name in limit.variables):  # a range reads only earlier parameters
                holds = limit <= draw.value if end == "low" else draw.value <= limit
                further.append(censoring.constraint(density.place, holds))
                del limits[end]
        if limits:
            density, found = censoring.censored(
                density, limits.get("low", -math.inf), limits.get("high", math.inf)
            )
            further += found
        return density

    def parts(self) -> list[Part]:
        densities: dict[Draw, Density] = {}
        further: list[Part] = []
        for draw in self._draws:
            with defining(draw.piece.relation):
                densities[draw] = self._density(draw, further)
        unknown = {one.value: draw for draw, one in densities.items() if one.value.op == "variable"}
        for record in self._records:
            with defining(record.piece.relation):
                for symbol, low, high in record.limits(unknown, further):
                    draw = unknown[symbol]
                    densities[draw], found = censoring.censored(densities[draw], low, high)
                    further += found
        for piece, value in self._added:
            node = censoring.in_lanes(piece, value)
            further.append(Part(piece.relation.place, node, np.ones(node.shape), None))
        parts = [*map(censoring.part_of, densities.values()), *further]
        if self._sums:
            self._solve_sums(set(unknown))
        else:
            self._order_sorted(parts)
        return [self._rewritten_part(part) for part in parts] if self._solved else parts

    def _solve_sums(self, symbols: set[Expr]) -> None:
        for total in self._sums:
            with defining(total.piece.relation):
                symbol, solution = total.solved(symbols)
            self._solved[symbol] = solution
            symbols = {one for one in symbols - {symbol} if one.attr.name not in solution.variables}
            del self.declared[symbol.attr.name]

    def _order_sorted(self, parts: list[Part]) -> None:
        """Draws from one continuous prior that are read only through sort are an ordered parameter."""
        results = self._layout.run.sorted
        for part in parts:
            if part.density is None:
                continue
            prior, symbol = part.density.distribution, part.density.value
            own = {result: symbol for result, argument in results.items() if argument is symbol}
            if not own or symbol.op != "variable" or symbol.ndim != 1:
                continue
            is_alike = not (prior.discrete or prior.batch_shape or prior.event_ndim)
            others = [other.node for other in parts if other is not part] + list(prior.inputs)
            if is_alike and symbol not in set(ir.walk(others, stop=own.__contains__)):
                self._solved |= own
                self.declared[symbol.attr.name] = replace(self.declared[symbol.attr.name], ordered=True)
