"""Finding the latent elements that one row alone reads, and how to move each without touching another row.

Such an element is part of a parameter, or a state of a linear recurrence that a parameter drives.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.distributions.supports import Interval
from conjugo.distributions.zero_sum import ZeroSum
from conjugo.inference.draws import Draws
from conjugo.inference.rowwise import Elements
from conjugo.ir import Expr
from conjugo.model import Factor, Observation, Parameter, Structure
from conjugo.model.structure import total
from conjugo.numerics.hessian import tags_read
from conjugo.results import Posterior

_MOST_VALUES = 30  # of a discrete element, which are summed over
_SMALLEST_SET = 8  # of elements that sum to zero, so that the others move little as one of them moves


def _recurrence(node: Expr, name: str) -> tuple[Expr, Expr, Expr] | None:
    """If node[t] = carried * node[t - 1] + gain * sequence[t] + what is free of `name`, those three."""
    if node.ndim != 1 or name not in node.variables:
        return None
    if node.op == "cumsum" and not node.attr[1]:
        return node.args[0], ir.constant(1), ir.constant(1)
    if node.op != "scan_output":
        return None
    step = node.args[0].attr
    given = dict(zip(step.variables, node.args[0].args, strict=True))
    driven = [symbol for symbol, arg in given.items() if name in arg.variables]
    is_state = len(step.carries) == 1 <= node.attr and step.results[node.attr] is step.following[0]
    if step.reverse or not is_state or len(driven) != 1 or driven[0] not in set(step.items):
        return None
    slopes = ir.gradient(step.following[0], [step.carries[0], driven[0]])
    if driven[0].shape or ir.variables_in(slopes) & ir.variables_in([*step.carries, *step.items]):
        return None
    carried, gain = ir.replace(slopes, given)
    return given[driven[0]], carried, gain


def _cause(node: Expr, change: Expr, name: str) -> tuple[Expr, int] | None:
    """The change in a variable that gives this change in `node`, and how many first elements cannot move."""
    held = 0
    while node.op != "variable":
        active = [at for at, arg in enumerate(node.args) if name in arg.variables]
        part = node.args[active[0]]
        if (found := _recurrence(node, name)) is not None:
            part, carried, gain = found
            change = (change - carried * ir.concatenate([np.zeros(1), change[:-1]])) / gain
        elif node.op == "concatenate" and active == [len(node.args) - 1] and node.ndim == 1:
            held, change = held + node.size - part.size, change[node.size - part.size :]
        elif (
            node.operation.elementwise
            and len(active) == 1
            and part.shape == node.shape
            and not node.operation.masks
            and ir.linear_positions(node, lambda arg: name in arg.variables) is not None
        ):
            change = change / ir.slope(node, active[0])
        else:
            return None
        node = part
    return change, held


@dataclass(frozen=True, eq=False)
class Deviation:
    """A parameter written as its `centre`, another parameter, plus a new variable."""

    parameter: Expr
    centre: Expr
    symbol: Expr

    def rewritten(self, expr: Expr) -> Expr:
        return ir.replace([expr], {self.parameter: self.centre + self.symbol})[0]


@dataclass(frozen=True, eq=False)
class OwnEffect:
    """The elements of `state` that the rows at `positions` own, one each.

    `shift` moves each of them: by a whole number if it is discrete, and otherwise on its unconstrained scale.
    With a `deviation`, the model is in terms of that, so that an effect moves together with its centre.
    """

    model: Structure
    term: Observation
    parameter: Parameter
    state: Expr
    positions: np.ndarray
    elements: np.ndarray
    deviation: Deviation | None = None

    def within(self, positions: np.ndarray) -> "OwnEffect":
        kept = np.isin(self.positions, positions)
        return replace(self, positions=self.positions[kept], elements=self.elements[kept])

    @cached_property
    def shift(self) -> Expr:
        return ir.variable(None, self.elements.shape, integer=self.is_discrete)

    @property
    def is_discrete(self) -> bool:
        return bool(self.parameter.symbol.attr.integer)

    @property
    def is_transformed(self) -> bool:
        plain = self.is_discrete or isinstance(self.parameter.support, ZeroSum)
        return self.state is self.parameter.symbol and not plain

    @cached_property
    def _moved(self) -> tuple[Expr, Expr, Expr]:
        """The state, the parameter, and the log Jacobian."""
        state, symbol, support = self.state, self.parameter.symbol, self.parameter.support
        change = ir.scatter_add(self.shift, [ir.constant(self.elements)], (state.size,)).reshape(state.shape)
        if state is not symbol:
            cause = _cause(state, change, self.parameter.name)
            assert cause is not None
            return state + change, symbol + cause[0], ir.constant(0)
        if self.is_discrete:  # the clip proves that it can serve as an index
            moved = ir.clip(ir.floor(symbol + change), symbol.attr.low, symbol.attr.high)
            return moved, moved, ir.constant(0)
        if not self.is_transformed:
            return symbol + change, symbol + change, ir.constant(0)
        moved, log_jacobian = support.constrain(support.unconstrain(symbol) + change, symbol.shape)
        return moved, moved, log_jacobian

    def rows(self, values: Elements) -> Expr:
        """Something of each owning row, such as its log likelihood, as a function of the shift."""
        expr = self.deviation.rewritten(values.expr) if self.deviation else values.expr
        return Elements(ir.replace([expr], {self.state: self._moved[0]})[0]).at(self.positions)

    def draws(self, posterior: Posterior, most: int) -> Draws:
        """Of the variables that integrating needs."""
        names = self.term.pointwise.variables | self.others.variables | {self.parameter.name}
        if (own := self.deviation) is None:
            return Draws.of(posterior, names).at_most(most)
        draws = Draws.of(posterior, names - own.symbol.variables | own.parameter.variables).at_most(most)
        (gaps,) = ir.evaluate_draws([own.parameter - own.centre], draws.values, draws.count)
        return Draws({**draws.values, own.symbol.attr.name: gaps}, draws.count)

    @cached_property
    def others(self) -> Expr:
        """The log density of the other terms that involve the parameter."""
        terms = [self.parameter, *self.model.children(self.parameter.name)]
        return total(term for term in terms if term is not self.term)

    @cached_property
    def rest(self) -> Expr:
        """The log density of all else that the shift changes: the conditional prior, but for a constant."""
        return ir.replace([self.others], {self.parameter.symbol: self._moved[1]})[0] + self._moved[2]


def _can_move(model: Structure, parameter: Parameter) -> bool:
    """Whether each element can change alone, with every other unknown left within its limits."""
    support, limits = parameter.support, parameter.symbol.attr
    if isinstance(support, ZeroSum):
        return parameter.symbol.ndim == 1
    if type(support) is not Interval or (limits.integer and not limits.high - limits.low < _MOST_VALUES):
        return False
    below = [term.support for term in model.children(parameter.name) if isinstance(term, Parameter)]
    ends = [end for one in below if isinstance(one, Interval) for end in one.limits]
    return (limits.integer or not support.isolated) and parameter.name not in ir.variables_in(ends)


def _states(density: Expr, parameter: Parameter) -> Iterator[tuple[Expr, int]]:
    """Nodes that can be moved element by element, each with the number of first elements that cannot."""
    yield parameter.symbol, 0
    if isinstance(parameter.support, Interval) and parameter.support.bounds() == ir.Bounds():
        for node in ir.walk([density], stop=ir.is_fixed):
            if _recurrence(node, parameter.name) and (found := _cause(node, node, parameter.name)):
                yield node, found[1]


def _owners(density: Expr, state: Expr, name: str) -> np.ndarray | None:
    """The element of `state` that each row reads, or -1; None unless rows read `name` in that way alone."""
    stand_in = ir.variable(None, state.shape, *ir.bounds(state))
    (density,) = ir.replace([density], {state: stand_in})
    if name in density.variables or stand_in.attr.name not in density.variables:
        return None
    return tags_read([density], stand_in, np.arange(state.size).reshape(state.shape))


def _effects_in(
    model: Structure, term: Observation, density: Expr, parameter: Parameter
) -> Iterator[OwnEffect]:
    counts = term.counts.ravel()
    if parameter.name not in density.variables or not _can_move(model, parameter):
        return
    if parameter.symbol.size == 1 and counts.sum() > len(model.parameters):  # shared by the rows
        return
    for state, held in _states(density, parameter):
        if (owners := _owners(density, state, parameter.name)) is None:
            continue
        readers = np.bincount(owners + 1, counts > 0)[owners + 1]
        owned = (owners >= held) & (readers == 1) & (counts == 1)
        if isinstance(support := parameter.support, ZeroSum):
            owned &= support.shares[owners] <= 1 / _SMALLEST_SET
        if owned.any():
            yield OwnEffect(model, term, parameter, state, np.flatnonzero(owned), owners[owned])


def _with_centres(effect: OwnEffect, density: Expr) -> Iterator[OwnEffect]:
    """An effect that its prior holds close to another vector, such as a map, can move far only with that."""
    model, own = effect.model, effect.parameter
    if effect.state is not own.symbol or own.support.bounds() != ir.Bounds() or own.distribution.event_ndim:
        return
    for centre in (expr for expr in own.inputs if expr.op == "variable" and expr.shape == own.shape != ()):
        if centre.attr.integer or any(isinstance(child, Parameter) for child in model.children(own.name)):
            continue
        deviation = Deviation(own.symbol, centre, ir.variable(None, own.shape))
        written = model.without([own]).adding(Factor(own.name, own.pointwise))
        written = written.substitute({own.name: centre + deviation.symbol})
        term = written.observations[model.observations.index(effect.term)]
        found = _effects_in(written, term, deviation.rewritten(density), written.parameters[centre.attr.name])
        yield from (replace(one, deviation=deviation) for one in found)


def own_effects(model: Structure, term: Observation, density: Elements) -> list[OwnEffect]:
    """For each parameter that has some, those that cover most rows first."""
    parameters = model.parameters.values()
    found = [one for each in parameters for one in _effects_in(model, term, density.expr, each)]
    found += [joint for one in found for joint in _with_centres(one, density.expr)]
    return sorted(found, key=lambda effect: -len(effect.positions))
