"""Measuring the phase of a cycle at the middle of its times, and not at time zero.

In sin(w * t + phase) with calendar years for t, a change in w that the data hardly notice needs the phase to
turn many times, so the posterior is a thin helix. So is that of a * sin(w * t) + b * cos(w * t). Moving the
epoch to the mean time straightens both. The change of coordinates is exact for any model, but it is made
only where the priors favour no phase: any others would put a ripple on the density at each turn.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
_MOST_SLIP = 0.1  # that shortfall, times the mean time in standard deviations of the times


@dataclass(frozen=True, eq=False)
class _Phase:
    """A parameter whose range is a whole cycle. At the mean time it is ahead by `shift` of that range."""

    parameter: Parameter
    shift: Expr

    @property
    def names(self) -> tuple[str, ...]:
        return (self.parameter.name,)

    def moved(self, free: Mapping[str, Expr], sign: int) -> tuple[dict[str, Expr], Expr]:
        """The coordinates at time zero from those at the mean time, or back, and the log Jacobian."""
        logit = free[self.parameter.name]
        share = ir.remainder(ir.expit(logit) - sign * self.shift, 1)
        slopes = -ir.softplus(logit) - ir.softplus(-logit) - ir.log(share * (1 - share))
        return {self.parameter.name: ir.logit(share)}, slopes.sum()

    @property
    def replacements(self) -> dict[Expr, Expr]:
        symbol, support = self.parameter.symbol, self.parameter.support
        (free,) = self.moved({self.parameter.name: support.unconstrain(symbol)}, 1)[0].values()
        return {symbol: support.constrain(free, symbol.shape)[0]}


@dataclass(frozen=True, eq=False)
class _Pair:
    """The `elements` of two parameters that multiply the sines and the cosines among some `waves`.

    `middle` is the angle at the mean time, and `columns` says which element of it each two follow. `signs` is
    -1 where one of them is subtracted.
    """

    names: tuple[str, ...]
    elements: Array
    signs: Array
    columns: Array
    middle: Expr
    waves: tuple[Expr, ...]

    @property
    def key(self) -> Hashable:
        """Equal where the same amplitudes serve other rows."""
        return self.names, self.middle.shape, np.vstack([self.elements, self.signs, self.columns]).tobytes()

    @property
    def shift(self) -> Expr:
        return self.middle.reshape(-1)[self.columns]

    def rotated(self, values: Mapping[str, Expr], by: Expr) -> dict[str, Expr]:
        a, b = (values[name].reshape(-1)[at] for name, at in zip(self.names, self.elements, strict=True))
        sin, cos = self.signs * ir.sin(by), ir.cos(by)
        changes = (a * cos + b * sin - a, b * cos - a * sin - b)
        moved = {name: values[name] for name in self.names}
        for name, at, change in zip(self.names, self.elements, changes, strict=True):
            spread = ir.scatter_add(change, [ir.constant(at)], (values[name].size,))
            moved[name] += spread.reshape(values[name].shape)
        return moved

    def moved(self, free: Mapping[str, Expr], sign: int) -> tuple[dict[str, Expr], Expr]:
        return self.rotated(free, sign * self.shift), ir.constant(0)

    def advanced(self, by: Expr) -> dict[Expr, Expr]:
        return {wave: ir.rebuild(wave, [wave.args[0] + by]) for wave in self.waves}

    @property
    def replacements(self) -> dict[Expr, Expr]:
        return self.advanced(-self.middle)


@dataclass(frozen=True, eq=False)
class Epochs:
    moves: Sequence[_Phase | _Pair] = ()

    def _within(self, space: Space, given: Collection[str]) -> list[_Phase | _Pair]:
        """The moves whose parameters a space holds. None may change the shift of another, or a range."""
        own = space.values.keys() - space.standardised.keys()
        known = own.union(given)
        moves = [move for move in self.moves if move.shift.variables <= known and own >= set(move.names)]
        read = ir.variables_in(move.shift for move in moves).union(
            *(one.support.unconstrain(one.symbol).variables - {one.name} for one in space.parameters)
        )
        return [move for move in moves if read.isdisjoint(move.names)]

    def centred(self, space: AnySpace, given: Collection[str] = ()) -> AnySpace:
        """The space in coordinates at the mean time, as far as it holds the parameters concerned.

        A period may instead be `given`, and the coordinates then depend on it.
        """
        if not self.moves:
            return space
        moves, plain = self._within(space, given), dict(zip(space.values, space.free, strict=True))
        forward, backward, log_jacobian = dict(plain), dict(plain), ir.constant(0)
        for move in moves:
            moved, slopes = move.moved(forward, 1)
            forward, log_jacobian = forward | moved, log_jacobian + slopes
        for move in reversed(moves):
            backward |= move.moved(backward, -1)[0]
        touched = [name for move in moves for name in move.names]
        # What was integrated out has left no trace of the epoch either.
        gone = [move for move in self.moves if plain.keys().isdisjoint(move.names)]
        return space.changed(
            {name: space.express(forward[name])[0] for name in touched},
            {name: backward[name] for name in touched},
            space.express(log_jacobian)[0],
            {old: new for move in moves + gone for old, new in move.replacements.items()},
            [move.parameter.name for move in moves if isinstance(move, _Phase)],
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


def _columns(middle: Expr, angle: Expr) -> np.ndarray:
    """For each element of an angle, the element of its `middle` that it belongs to."""
    return np.broadcast_to(np.arange(middle.size).reshape(middle.shape), angle.shape).ravel()


def _whole(numbers: Array, tolerance: float = 1e-4) -> Array | None:
    """The numbers as integers, if all are whole and none is zero."""
    rounded = np.round(numbers)
    return rounded.astype(int) if (np.abs(numbers - rounded) < tolerance).all() and rounded.all() else None


def _phase_shift(parameter: Parameter, angle: Expr, point: Point) -> Expr | None:
    """For the elements of a parameter whose range moves this angle by whole turns, and zero for the rest.

    With each element at its own number of ranges from the lower limit, the angle shows which it reads.
    """
    support, symbol = parameter.support, parameter.symbol
    if not isinstance(support, Interval) or support.low is None or support.high is None:
        return None
    numbers, width = 1 + np.arange(symbol.size).reshape(symbol.shape), support.high - support.low
    places = (np.zeros(symbol.shape), np.ones(symbol.shape), numbers)
    angles = [ir.replace([angle], {symbol: support.low + width * place})[0] for place in places]
    if (middle := _at_mean_row(angles[0])) is None:
        return None
    low, high, numbered = (values.ravel() for values in ir.evaluate(angles, point))
    turns = _whole((high - low) / math.tau, min(_NEARLY_WHOLE, _MOST_SLIP * low.std() / abs(low.mean())))
    elements = _whole((numbered - low) / (high - low))
    if turns is None or elements is None or not np.isin(elements, numbers).all():
        return None
    elements, rows = np.unique(elements - 1, return_index=True)
    ahead = ir.remainder(middle / math.tau, 1).reshape(-1)[_columns(middle, angle)[rows]]
    return ir.scatter_add(ahead / turns[rows], [ir.constant(elements)], (symbol.size,)).reshape(symbol.shape)


def _phases(model: Structure, waves: list[Expr], point: Point) -> Iterator[_Phase]:
    """Of the parameters that matter only within the waves. Each element follows its longest angle."""
    (outside,) = ir.replace([model.log_joint], {wave: ir.variable(None, wave.shape) for wave in waves})
    angles = sorted(dict.fromkeys(wave.args[0] for wave in waves), key=lambda angle: -angle.size)
    for name in sorted(ir.variables_in(angles)):
        parameter, shift = model.parameters[name], ir.zeros(model.parameters[name].shape)
        for angle in (angle for angle in angles if name in angle.variables):
            if (found := _phase_shift(parameter, angle, point)) is not None:
                shift += found * (ir.evaluate([shift], point)[0] == 0)
        if shift.variables:
            (slope,) = ir.gradient(outside, [parameter.symbol])
            if ir.is_fixed(slope) and not slope.value.any():
                yield _Phase(parameter, shift)


def _sines_and_cosines(waves: list[Expr], point: Point) -> Iterator[tuple[Expr, Expr]]:
    """Those of equal angles, longest first. An angle that is written twice is seldom one node."""
    waves = sorted(waves, key=lambda wave: -wave.size)
    angles = dict(zip(waves, ir.evaluate([wave.args[0] for wave in waves], point), strict=True))
    for sin, cos in itertools.product(*([wave for wave in waves if wave.op == op] for op in ("sin", "cos"))):
        alike = (sin.shape, sin.variables) == (cos.shape, cos.variables)
        if alike and np.allclose(angles[sin], angles[cos], rtol=1e-12):
            yield sin, cos


def _multipliers(nodes: list[Expr], waves: tuple[Expr, Expr]) -> Iterator[list[Expr]]:
    """What multiplies a sine and its cosine, in each smallest node that has both and a coefficient."""
    symbols = {wave: ir.variable(None, wave.shape) for wave in waves}
    below = {wave: {wave} for wave in waves}
    for node in nodes:
        found = below.setdefault(node, set().union(*(below.get(arg, ()) for arg in node.args)))
        if len(found) == 2 and node.variables > waves[0].variables:
            found.clear()
            yield ir.gradient(ir.replace([node], symbols)[0], list(symbols.values()))


def _pair(model: Structure, waves: tuple[Expr, Expr], multipliers: list[Expr]) -> _Pair | None:
    """With each element of the parameters at its own number, a multiplier shows which it is."""
    (angle,) = waves[0].args
    if (middle := _at_mean_row(angle)) is None:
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
    own = tuple(names[at] for at in owners[:, 0])
    return _Pair(own, found - starts[owners], signs, columns, middle, waves)


def _are_free_to_rotate(model: Structure, pairs: list[_Pair], point: Point) -> bool:
    """Whether turning the pairs together with their waves, by a radian, changes neither priors nor rows."""
    own = {name: model.parameters[name] for pair in pairs for name in pair.names}
    if any(
        one.ordered or one.distribution.discrete or np.isfinite(one.support.bounds()[:2]).any()
        for one in own.values()
    ):
        return False
    radian, turned = ir.constant(1), {name: one.symbol for name, one in own.items()}
    for pair in pairs:
        turned |= pair.rotated(turned, radian)
    terms = [term for term in model.terms if not term.pointwise.variables.isdisjoint(own)]
    rows = total(term for term in terms if pairs[0].middle.variables <= variables_of(term))
    priors = total(term for term in terms if not pairs[0].middle.variables <= variables_of(term))
    (ahead,) = ir.replace([rows], pairs[0].advanced(radian))
    turned_rows, turned_priors = ir.substitute([ahead, priors], turned)
    both, alone = ir.evaluate([turned_rows - rows, ahead - rows], point)
    far = {**point, **{name: 1e8 * point[name] for name in own}}  # near zero, any wide prior is round
    return bool(abs(both) < 1e-3 * abs(alone)) and all(
        math.isclose(*ir.evaluate([priors, turned_priors], at), abs_tol=1e-9) for at in (point, far)
    )


def _pairs(model: Structure, waves: list[Expr], point: Point) -> Iterator[_Pair]:
    """Pairs that share an angle move together. One that serves several angles follows the longest."""
    nodes = ir.walk([model.log_joint], stop=ir.is_fixed)
    uses = defaultdict[frozenset[Hashable], list[list[_Pair]]](list)
    for both in _sines_and_cosines(waves, point):
        candidates = (_pair(model, both, multipliers) for multipliers in _multipliers(nodes, both))
        if found := {pair.key: pair for pair in candidates if pair}:
            uses[frozenset(found)].append(list(found.values()))
    for at_each_angle in uses.values():
        served = tuple(wave for pairs in at_each_angle for wave in pairs[0].waves)
        pairs = [replace(pair, waves=served) for pair in at_each_angle[0]]
        if _are_free_to_rotate(model, pairs, point):
            yield from pairs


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
    """The moves that a model's `waves` call for. Those are its sines and cosines of rows and unknowns."""
    if not waves or ir.is_absent(model.log_joint):
        return AS_WRITTEN
    try:
        point = _any_point(model)
    except ConjugoError:  # a prior has a point mass
        return AS_WRITTEN
    return Epochs([*_phases(model, waves, point), *_pairs(model, waves, point)])
