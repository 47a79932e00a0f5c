"""Measuring the phase of a cycle at the middle of its times, and not at time zero.

In sin(w * t + phase) with calendar years for t, a change in w that the data hardly notice needs the phase to
turn many times, so the posterior is a thin helix. So is that of a * sin(w * t) + b * cos(w * t). Moving the
epoch to the mean time straightens both. It is a change of coordinates, and is exact for any model.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from conjugo import ir
from conjugo.distributions import Interval
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Parameter, Space, Structure
from conjugo.model.space import first_draw, split_columns
from conjugo.model.structure import total, variables_of
from conjugo.reduce.discrete.elimination import is_whole

AnySpace = TypeVar("AnySpace", bound=Space)
Point = Mapping[str, Array]

_NEARLY_WHOLE = 0.01  # of a turn, which admits a range from 0 to 6.28


@dataclass(frozen=True, eq=False)
class _Phase:
    """A parameter whose range is a whole cycle. At the mean time it is ahead by `shares` of that range."""

    parameter: Parameter
    shares: Expr

    @property
    def names(self) -> tuple[str, ...]:
        return (self.parameter.name,)

    @property
    def at_time_zero(self) -> Expr:
        """The parameter as written, if its symbol stands for the phase at the mean time."""
        name, support = self.parameter.name, self.parameter.support
        moved, _ = self.moved({name: support.unconstrain(self.parameter.symbol)}, 1)
        return support.constrain(moved[name], self.parameter.shape)[0]

    def moved(self, free: Mapping[str, Expr], sign: int) -> tuple[dict[str, Expr], Expr]:
        name = self.parameter.name
        share = ir.remainder(ir.expit(free[name]) - sign * self.shares, 1)
        slopes = -ir.softplus(free[name]) - ir.softplus(-free[name]) - ir.log(share * (1 - share))
        return {name: ir.logit(share)}, slopes.sum()

    @property
    def variables(self) -> frozenset[str]:
        return self.shares.variables


@dataclass(frozen=True, eq=False)
class _Pair:
    """The `elements` of two parameters that multiply a sine and a cosine, and the `angles` at the mean time.

    `signs` is -1 where one of the two is subtracted.
    """

    names: tuple[str, ...]
    elements: Array
    signs: Array
    angles: Expr

    def rotated(self, values: Mapping[str, Expr], angles: Expr) -> dict[str, Expr]:
        a, b = (values[name].reshape(-1)[at] for name, at in zip(self.names, self.elements, strict=True))
        sin, cos = self.signs * ir.sin(angles), ir.cos(angles)
        changes = (a * cos + b * sin - a, b * cos - a * sin - b)
        moved = {name: values[name] for name in self.names}
        for name, at, change in zip(self.names, self.elements, changes, strict=True):
            spread = ir.scatter_add(change, [ir.constant(at)], (values[name].size,))
            moved[name] += spread.reshape(values[name].shape)
        return moved

    def moved(self, free: Mapping[str, Expr], sign: int) -> tuple[dict[str, Expr], Expr]:
        return self.rotated(free, sign * self.angles), ir.constant(0)

    @property
    def variables(self) -> frozenset[str]:
        return self.angles.variables


@dataclass(frozen=True, eq=False)
class Epochs:
    """The `moves` of a model. `waves` maps each sine and cosine of a pair to that from the mean time."""

    moves: Sequence[_Phase | _Pair] = ()
    waves: Mapping[Expr, Expr] = field(default_factory=dict)

    def _within(self, space: Space) -> list[_Phase | _Pair]:
        """The moves whose parameters a space holds. None may change another's angle, or a range."""
        known = space.values.keys() - space.standardised.keys()
        moves = [move for move in self.moves if move.variables.union(move.names) <= known]
        read = {name for move in moves for name in move.variables}
        read |= ir.variables_in(
            one.support.unconstrain(ir.zeros(one.shape)) for one in space.parameters if moves
        )
        return [move for move in moves if read.isdisjoint(move.names)]

    def as_scanned(self, space: Space, curves: Sequence[Expr]) -> tuple[Space, Sequence[Expr]]:
        """A centred space's coordinates as if they were plain, and the curves in the values that they give."""
        curves = ir.replace(curves, self.waves) if self.waves else curves
        if space.plain is None:
            return space, curves
        phases = {
            one.parameter.name: one.at_time_zero for one in self._within(space) if isinstance(one, _Phase)
        }
        return space.plain, ir.substitute(curves, phases)

    def centred(self, space: AnySpace) -> AnySpace:
        """The space in coordinates at the mean time, as far as it holds the parameters concerned."""
        if not (moves := self._within(space)):
            return space
        plain = dict(zip(space.values, space.free, strict=True))
        touched = {name for move in moves for name in move.names}
        forward, backward, log_jacobian = dict(plain), dict(plain), ir.constant(0)
        for move in moves:
            moved, slopes = move.moved(forward, 1)
            forward, log_jacobian = forward | moved, log_jacobian + slopes
        for move in reversed(moves):
            backward |= move.moved(backward, -1)[0]
        return space.changed(
            {name: space.express(forward[name])[0] for name in touched},
            {name: backward[name] for name in touched},
            space.express(log_jacobian)[0],
        )


AS_WRITTEN = Epochs()


def _at_mean_row(angle: Expr) -> Expr | None:
    """The angle with its data at their means, if it reads its rows from data alone."""
    rows, built = max(angle.shape, default=1), dict[Expr, Expr]()
    for node in ir.walk([angle], stop=lambda node: ir.is_fixed(node) or rows not in node.shape):
        if rows not in node.shape:
            built[node] = node
        elif ir.is_fixed(node):
            built[node] = ir.constant(node.value.mean(node.shape.index(rows), keepdims=True))
        elif node.operation.elementwise:
            built[node] = ir.rebuild(node, [built[arg] for arg in node.args])
        elif node.op in ("reshape", "expand_dims") and built[node.args[0]].size * rows == node.size:
            built[node] = built[node.args[0]].reshape([1 if one == rows else one for one in node.shape])
        else:
            return None
    return built[angle] if rows > 1 else None


def _columns(middle: Expr, angle: Expr) -> Array:
    """For each element of an angle, the element of its `middle` that it belongs to."""
    return np.broadcast_to(np.arange(middle.size).reshape(middle.shape), angle.shape).ravel()


def _whole(numbers: Array, tolerance: float = 1e-4) -> Array | None:
    rounded = np.round(numbers)
    return rounded.astype(int) if (np.abs(numbers - rounded) < tolerance).all() and rounded.all() else None


def _phase_shares(parameter: Parameter, angle: Expr, point: Point) -> Expr | None:
    """For the elements of a parameter that shift this angle by whole turns over their range."""
    support, symbol = parameter.support, parameter.symbol
    if not isinstance(support, Interval) or support.low is None or support.high is None:
        return None
    numbers = 1 + np.arange(symbol.size).reshape(symbol.shape)
    places = (
        support.low + (support.high - support.low) * at for at in (0 * numbers, 1 + 0 * numbers, numbers)
    )
    angles = [ir.replace([angle], {symbol: place})[0] for place in places]
    if (middle := _at_mean_row(angles[0])) is None:
        return None
    low, high, numbered = (values.ravel() for values in ir.evaluate(angles, point))
    turns, elements = _whole((high - low) / math.tau, _NEARLY_WHOLE), _whole((numbered - low) / (high - low))
    if turns is None or elements is None or elements.min() < 1 or elements.max() > symbol.size:
        return None
    elements, rows = np.unique(elements - 1, return_index=True)
    ahead = ir.remainder(middle / math.tau, 1).reshape(-1)[_columns(middle, angle)[rows]]
    return ir.scatter_add(ahead / turns[rows], [ir.constant(elements)], (symbol.size,)).reshape(symbol.shape)


def _phases(model: Structure, waves: list[Expr], point: Point) -> Iterator[_Phase]:
    """Of the parameters that matter only within the waves. Each element follows its longest angle."""
    outside = ir.replace([model.log_joint], {wave: ir.variable(None, wave.shape) for wave in waves})[0]
    angles = sorted(dict.fromkeys(wave.args[0] for wave in waves), key=lambda angle: -angle.size)
    for parameter in (model.parameters[name] for name in sorted(ir.variables_in(angles))):
        (slope,) = ir.gradient(outside, [parameter.symbol])
        if not ir.is_fixed(slope) or slope.value.any():
            continue
        shares = ir.zeros(parameter.shape)
        for angle in (angle for angle in angles if parameter.name in angle.variables):
            if (found := _phase_shares(parameter, angle, point)) is not None:
                shares += found * (ir.evaluate([shares], point)[0] == 0)
        if shares.variables:
            yield _Phase(parameter, shares)


def _multipliers(nodes: list[Expr], angle: Expr) -> list[Expr] | None:
    """What multiplies an angle's sine and its cosine, in the first node that has both and a coefficient."""
    symbols = {wave: ir.variable(None, angle.shape) for wave in (ir.sin(angle), ir.cos(angle))}
    below = {wave: {wave} for wave in symbols}
    for node in nodes:
        waves = below.setdefault(node, set().union(*(below.get(arg, ()) for arg in node.args)))
        if len(waves) == 2 and node.variables > angle.variables:
            return ir.gradient(ir.replace([node], symbols)[0], list(symbols.values()))
    return None


def _pair(model: Structure, nodes: list[Expr], angle: Expr) -> _Pair | None:
    """Each element of the parameters is set to its own number, so that a multiplier's value names it."""
    middle, multipliers = _at_mean_row(angle), _multipliers(nodes, angle)
    if middle is None or multipliers is None:
        return None
    names = sorted(ir.variables_in(multipliers))
    if not 0 < len(names) <= 2 or not model.parameters.keys() - angle.variables >= set(names):
        return None
    symbols = [model.parameters[name].symbol for name in names]
    starts = 1 + np.cumsum([0, *(symbol.size for symbol in symbols)])
    numbers = first_draw(split_columns(symbols, np.arange(1, starts[-1])[None]))
    signed = _whole(np.array([one.ravel() for one in ir.evaluate(multipliers, numbers)]))
    if signed is None or np.abs(signed).max() >= starts[-1]:
        return None
    distinct = np.unique(np.vstack([signed, _columns(middle, angle)]), axis=1)
    found, signs, columns = np.abs(distinct[:2]), np.sign(distinct[:2]).prod(0), distinct[2]
    owners = np.searchsorted(starts, found, "right") - 1
    if len(np.unique(found)) < found.size or np.ptp(owners, axis=1).any():
        return None
    return _Pair(
        tuple(names[at] for at in owners[:, 0]), found - starts[owners], signs, middle.reshape(-1)[columns]
    )


def _has_no_epoch(model: Structure, pair: _Pair, angle: Expr, point: Point) -> bool:
    """Whether a quarter turn of the angle and of the pair together leaves the priors and the rows alike."""
    values = {name: model.parameters[name].symbol for name in pair.names}
    turned = ir.evaluate(list(pair.rotated(values, ir.constant(math.pi / 2)).values()), point)
    moved = {**point, **dict(zip(values, turned, strict=True))}
    terms = [term for term in model.terms if not variables_of(term).isdisjoint(values) or term.name in values]
    rows = [term for term in terms if angle.variables <= variables_of(term)]
    likelihood, priors = total(rows), total(term for term in terms if term not in rows)
    (ahead,) = ir.replace([likelihood], {ir.sin(angle): ir.cos(angle), ir.cos(angle): -ir.sin(angle)})
    before, angle_alone, priors_before = ir.evaluate([likelihood, ahead, priors], point)
    after, priors_after = ir.evaluate([ahead, priors], moved)
    return bool(
        abs(after - before) < 1e-3 * abs(angle_alone - before) and abs(priors_after - priors_before) < 1e-6
    )


def _any_point(model: Structure) -> Point:
    whole = [one.symbol for one in model.parameters.values() if is_whole(one)]
    known = {
        one.attr.name: np.full((1, *one.shape), np.clip(1, one.attr.low, one.attr.high)) for one in whole
    }
    space = Space(one for one in model.parameters.values() if not is_whole(one))
    position = np.random.default_rng(0).uniform(0.1, 0.9, (1, space.dimension))
    return first_draw(known | space.constrain(position, known))


@np.errstate(all="ignore")
def find_epochs(model: Structure, waves: list[Expr]) -> Epochs:
    """The moves that a model's `waves` call for. They are its sines and cosines of rows and unknowns."""
    if not waves or ir.is_absent(model.log_joint):
        return AS_WRITTEN
    try:
        point = _any_point(model)
    except ConjugoError:  # a prior has a point mass
        return AS_WRITTEN
    moves: list[_Phase | _Pair] = [*_phases(model, waves, point)]
    nodes, centred = ir.walk([model.log_joint], stop=ir.is_fixed), {}
    cosines = {wave.args[0] for wave in waves if wave.op == "cos"}
    for angle in (wave.args[0] for wave in waves if wave.op == "sin" and wave.args[0] in cosines):
        if (pair := _pair(model, nodes, angle)) and _has_no_epoch(model, pair, angle, point):
            moves.append(pair)
            centred |= {wave(angle): wave(angle - _at_mean_row(angle)) for wave in (ir.sin, ir.cos)}
    return Epochs(moves, centred)
