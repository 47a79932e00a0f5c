"""Searching the parameters of curves, such as a period or a break point, over the whole of their priors.

Each is scanned on knots so close that the curve hardly changes from one to the next, so no peak can hide
between them. At each knot the other parameters take one Newton step towards their best, which makes the
height a score test for the curve. The highest peaks are then climbed.
"""

import itertools
import math
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from conjugo import ir
from conjugo.codegen import Program
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Space, Structure
from conjugo.model.space import with_element
from conjugo.numerics import cost
from conjugo.numerics.dependence import single_tags, span_of
from conjugo.numerics.importance import log_sum
from conjugo.numerics.modes import NEGLIGIBLE, Climber, Mode
from conjugo.numerics.scans import UNRESOLVED, Cover, cover, peaks
from conjugo.reduce.centring.effects import find_effects
from conjugo.reduce.geometry import Geometry

Values = dict[str, Array]

_PRIOR_DRAWS, _FIRST_KNOTS = 2000, 65
_FEW_ELEMENTS = 8
_LEAST_LINES, _MOST_LINES = 12, 40  # along one parameter, each at other values of those that it meets
_PEAKS_OF_EACH, _MOST_CLIMBED = 3, 24
MOST_PEAKS = 300
_SLIGHT, _PATIENCE = 8.0, 6  # in log mass, and so many peaks in a row that are that much lighter than all
_ROUGH = 0.05  # the gain that a first fit of the other parameters may leave
_AT_ONCE = 1 << 20  # numbers


def _prior_draws(model: Structure, name: str, drawn: Values, generator: np.random.Generator) -> None:
    """Add draws of a parameter and its ancestors to `drawn`, unless some prior has none."""
    parameter = model.parameters[name]
    prior = parameter.distribution
    for parent in sorted(prior.variables - drawn.keys()):
        _prior_draws(model, parent, drawn, generator)
    if prior.proper and prior.variables <= drawn.keys():
        with suppress(ConjugoError, ValueError):
            numeric = prior.at_draws(drawn, _PRIOR_DRAWS, parameter.shape)
            drawn[name] = numeric.draw(generator, (_PRIOR_DRAWS, *parameter.shape))


def _data_met(curves: Sequence[Expr], name: str) -> Array:
    """Quantiles of the data that a parameter is compared with or taken from, as c is in x - c."""
    found = [np.empty(0)]
    for node in ir.walk(curves, stop=ir.is_fixed):
        if node.variables == {name} and (
            node.operation.compares or node.op in ("subtract", "maximum", "minimum")
        ):
            data = [arg.value for arg in node.args if ir.is_fixed(arg) and arg.size > 1]
            found += [np.nanquantile(values, np.linspace(0, 1, _FIRST_KNOTS // 2)) for values in data]
    return np.concatenate(found)


def _first_knots(symbol: Expr, draws: Array | None, data: Array) -> tuple[Array, Array]:
    """Knots over a prior, and its mass between each two. With no draws, every magnitude counts alike."""
    low, high = symbol.attr.low, symbol.attr.high
    if draws is None or not np.isfinite(draws).all():
        steps = np.geomspace(1e-4, 1e6, _PRIOR_DRAWS // 2)
        draws = np.r_[low + steps, high - steps] if np.isfinite([low, high]).any() else np.r_[-steps, steps]
        draws = (
            np.linspace(low, high, _PRIOR_DRAWS) if math.isfinite(high - low) else draws[np.isfinite(draws)]
        )
    ends = low + (high - low) * np.array([1e-6, 1 - 1e-6]) if math.isfinite(high - low) else []
    knots = np.unique(np.r_[np.quantile(draws, np.linspace(0, 1, _FIRST_KNOTS)), ends, data])
    knots = knots[(knots > low) & (knots < high)]
    return knots, np.diff(np.interp(knots, np.sort(draws), np.linspace(0, 1, len(draws)))) + 1e-6


class _Mismatch:
    """1 - the correlation between curves at two values of their parameters, over the elements that count."""

    def __init__(self, curves: Sequence[Expr]) -> None:
        self.curves = curves
        self.symbols = [one for one in ir.leaves(curves).values() if one.op == "variable"]
        twins = {one: ir.variable(None, one.shape) for one in self.symbols}
        masks = [ir.variable(None, curve.shape) for curve in curves]
        sums = [
            (mask * part).sum()
            for first, second, mask in zip(curves, ir.replace(curves, twins), masks, strict=True)
            for part in (1, first, second, first * first, second * second, first * second)
        ]
        program = Program([*twins, *twins.values()], ir.constant(0), [ir.stack(sums)], masks)
        self.work, self._instance = program.work + cost.CALL, program.instance()

    def __call__(self, first: Array, second: Array, masks: Sequence[np.ndarray]) -> Array:
        self._instance.held[:] = np.concatenate(masks, axis=None)
        sums = self._instance.many(np.hstack([first, second]))[1].reshape(len(first), -1, 6).T
        count, means, squares = sums[0], sums[1:3] / sums[0], sums[3:5]
        spreads = squares - count * means**2
        varies = spreads > 1e-10 * squares + 1e-250
        correlation = (sums[5] - count * means[0] * means[1]) / np.sqrt(spreads[0]) / np.sqrt(spreads[1])
        return np.asarray(np.where(varies.all(0), np.nan_to_num(1 - correlation), varies.any(0)).max(0))


@dataclass(eq=False)
class _Axis:
    """One element of a parameter. `masks` flags what it moves in each curve, and `partners` move some too."""

    name: str
    element: int
    mismatch: _Mismatch
    masks: list[np.ndarray]
    knots: Array
    masses: Array
    partners: list["_Axis"] = field(default_factory=list)
    lone_cover: Cover | None = None

    def set(self, values: Values, numbers: Array | float) -> Values:
        """Rows of `values` with this element at each of the `numbers`."""
        return with_element(values, self.name, self.element, numbers)

    def quantile(self, levels: Array) -> Array:
        """Of the prior, with the levels drawn out towards its tails as the arcsine distribution's are."""
        shares = np.cumsum([0, *self.masses])
        return np.interp(np.sin(np.pi / 2 * levels.clip(0.005, 0.995)) ** 2 * shares[-1], shares, self.knots)

    def get(self, values: Values) -> float:
        return float(values[self.name].flat[self.element])

    def meets(self, other: "_Axis") -> bool:
        theirs = dict(zip(other.mismatch.curves, other.masks, strict=True))
        pairs = zip(self.mismatch.curves, self.masks, strict=True)
        return other is not self and any(
            (mask & theirs[curve]).any() for curve, mask in pairs if curve in theirs
        )


def _masks(curves: Sequence[Expr], symbol: Expr) -> Iterator[list[np.ndarray]]:
    """For each element of a parameter, the elements of each curve that read it."""
    tags = 1 + np.arange(symbol.size).reshape(symbol.shape)
    with np.errstate(over="ignore"):
        owners = [single_tags([curve], symbol.attr.name, {symbol: span_of(tags, tags)}) for curve in curves]
    for tag in tags.flat:
        pairs = zip(curves, owners, strict=True)
        yield [np.ones(curve.shape, bool) if own is None else own[0] == tag for curve, own in pairs]


def _with_whole_numbers_fixed(curves: Sequence[Expr]) -> Sequence[Expr]:
    """Discrete unknowns take their values in turn, from the highest, which gives the finest detail."""
    fixed = {}
    for symbol in ir.leaves(curves).values():
        if symbol.op == "variable" and symbol.attr.integer:
            low = max(symbol.attr.low, min(0, symbol.attr.high - 1))
            high = symbol.attr.high if math.isfinite(symbol.attr.high) else low + 1
            values = np.resize(np.arange(high, max(low, high - symbol.size) - 1, -1), symbol.shape)
            fixed[symbol] = ir.constant(values.astype(int))
    return ir.replace(curves, fixed) if fixed else curves


def _with_others_centred(
    model: Structure, curves: Sequence[Expr], known: Set[str], generator: np.random.Generator
) -> Sequence[Expr]:
    """Continuous unknowns that are not `known` take the centres of their priors, which may be unknowns."""
    if ir.variables_in(curves) <= known:
        return curves
    effects, drawn = {one.name: one for one in find_effects(model) if one.location is not None}, Values()
    for name, parameter in reversed(list(model.parameters.items())):
        symbol = parameter.symbol
        if name in known or symbol.attr.integer or name not in ir.variables_in(curves):
            continue
        if name in effects:
            centre = effects[name].value(ir.zeros(effects[name].shape))
        else:
            _prior_draws(model, name, drawn, generator)
            draws = drawn.get(name, np.clip([1.0], symbol.attr.low, symbol.attr.high))
            centre = ir.constant(np.broadcast_to(np.median(draws, 0), symbol.shape))
        curves = ir.substitute(curves, {name: centre})
    return curves


class _Peak(NamedTuple):
    """A local maximum along a line, at `position`, where the knots are `gap` apart in each coordinate."""

    score: float
    position: Array
    gap: Array

    @property
    def log_mass(self) -> float:
        return self.score + math.log(self.gap.max())

    def is_at(self, modes: Array) -> bool:
        along = self.gap.argmax()
        return bool((np.abs(modes[:, along] - self.position[along]) < self.gap[along]).any())


class CurveSearch:
    """`held` flags the coordinates of the scanned parameters. `unresolved` names those that could not be."""

    def __init__(
        self,
        model: Structure,
        space: Space,
        geometry: Geometry,
        generator: np.random.Generator,
        budget: float,
    ) -> None:
        space, shapes = space.plain or space, ir.replace(geometry.curves, space.replacements)
        self.space, self.generator, self._budget = space, generator, budget
        self.work, self.unresolved, self.axes = 0.0, set[str](), list[_Axis]()
        self._peaks: dict[_Axis, list[_Peak]] = {}  # from the last wide scan
        known = space.values.keys() & model.parameters.keys()
        fixed = _with_whole_numbers_fixed(shapes)
        self._direct = ir.variables_in(one for one in fixed if one.variables <= known)
        curves = [
            curve
            for curve in _with_whole_numbers_fixed(_with_others_centred(model, shapes, known, generator))
            if curve.variables and curve.variables <= known and not ir.is_absent(curve)
        ]
        self._read = frozenset().union(*(curve.variables for curve in curves))
        mismatches: dict[tuple[Expr, ...], _Mismatch] = {}
        drawn: Values = {}
        for parameter in (one for one in space.parameters if one.name in self._read):
            own = tuple(curve for curve in curves if parameter.name in curve.variables)
            if own not in mismatches:
                mismatches[own] = _Mismatch(own)
            _prior_draws(model, parameter.name, drawn, generator)
            self.axes += self._axes(parameter.symbol, mismatches[own], drawn.get(parameter.name))
        for axis in self.axes:
            axis.partners = [other for other in self.axes if axis.meets(other)]
        self.several = any(len(axis.partners) + 1 < len(self.axes) for axis in self.axes)
        self._scanned = [one for one in space.parameters if any(axis.name == one.name for axis in self.axes)]
        self.held = space.of({one.name for one in self._scanned})
        self.reach = np.zeros(space.dimension)
        for name in geometry.discontinuous & {one.name for one in self._scanned}:
            knots = next(axis.knots for axis in self.axes if axis.name == name)
            unbounded = np.isinf(ir.bounds(model.parameters[name].symbol)[:2]).all()
            self.reach[space.of({name})] = np.ptp(knots) / 4 if unbounded else 1.0

    def _axes(self, symbol: Expr, mismatch: _Mismatch, draws: Array | None) -> Iterator[_Axis]:
        """Of a long vector, such as a rate for each group, only if its first element has a narrow peak.

        The same holds for a parameter whose curves all read unknowns that the space lacks.
        """
        name, data = symbol.attr.name, _data_met(mismatch.curves, symbol.attr.name)
        for element, masks in enumerate(_masks(mismatch.curves, symbol)):
            own = None if draws is None else draws.reshape(_PRIOR_DRAWS, -1)[:, element]
            axis = _Axis(name, element, mismatch, masks, *_first_knots(symbol, own, data))
            if not element and (symbol.size > _FEW_ELEMENTS or name not in self._direct):
                origin = self.space.constrain(np.zeros((1, self.space.dimension)))
                if self._cover(axis, origin).lengths.sum() < _FIRST_KNOTS / 2:
                    return
            yield axis

    def _cover(self, axis: _Axis, values: Values) -> Cover:
        def mismatch(left: Array, right: Array) -> Array:
            symbols = axis.mismatch.symbols
            sides = (
                axis.set({one.attr.name: values[one.attr.name] for one in symbols}, side)
                for side in (left, right)
            )
            first, second = (
                np.hstack([one.reshape(len(left), -1) for one in side.values()]) for side in sides
            )
            return axis.mismatch(first, second, axis.masks)

        if axis.lone_cover is not None:
            return axis.lone_cover
        # The cover of a curve with one parameter is made once, and so may cost more.
        lone = sum(symbol.size for symbol in axis.mismatch.symbols) == 1
        share = 1.0 if lone else 1 / 8
        found = cover(mismatch, axis.knots, axis.masses, share * self._budget / axis.mismatch.work)
        self.work += min(found.evaluations * axis.mismatch.work, self._budget / 2) + cost.PYTHON_STEP
        if found.unresolved > UNRESOLVED:
            self.unresolved.add(axis.name)
        if lone:
            axis.lone_cover = found
        return found

    def _positions(self, base: Array, rows: Values) -> Array:
        """Copies of `base` with the scanned parameters at these values."""
        count = len(next(iter(rows.values())))
        rows = rows | {one.name: np.sort(rows[one.name]) for one in self._scanned if one.ordered}
        positions = np.tile(base, (count, 1))
        positions[:, self.held] = self.space.unconstrain(rows, count)[:, self.held]
        return positions

    def _line(self, climber: Climber, base: Array, values: Values, axis: _Axis) -> list[_Peak]:
        """The peaks along an axis, highest first. The other parameters start at their best for no signal."""
        knots = self._cover(axis, values).knots
        inner = knots[1:-1] if len(knots) > 2 else knots
        tries = self._positions(base, axis.set(values, self.generator.choice(inner, 8)))
        if (start := next((one for one in tries if climber.height(one) > -np.inf), None)) is None:
            return []
        null = climber.ascend(start, self.held, _ROUGH)
        heights = []
        for part in np.array_split(knots, 1 + len(knots) * len(base) // _AT_ONCE):
            levels, slopes = climber.density.evaluate(self._positions(null.position, axis.set(values, part)))
            heights.append(levels + ((slopes * null.scale)[:, ~self.held] ** 2).sum(1) / 2)
        scores = np.nan_to_num(np.concatenate(heights), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        if not len(tops := peaks(scores)[:MOST_PEAKS]):
            return []
        places = np.clip(tops + np.array([[0], [-1], [1]]), 0, len(knots) - 1).ravel()
        at, before, after = np.split(self._positions(null.position, axis.set(values, knots[places])), 3)
        return list(map(_Peak, scores[tops], at, np.nan_to_num(np.abs(after - before) / 2) + 1e-300))

    def _across_partners(self, axis: _Axis, values: Values, lengths: dict[_Axis, Cover]) -> Iterator[Values]:
        """A Latin hypercube of the partners, if this axis has the finest detail among them."""
        longest = max((lengths[one].lengths.sum() for one in axis.partners), default=math.inf)
        if lengths[axis].lengths.sum() < longest:
            return
        count = int(np.clip(2 * longest, _LEAST_LINES, _MOST_LINES))
        for levels in self.generator.permuted(np.tile(np.arange(count), (len(axis.partners), 1)), axis=1).T:
            moved = values
            for partner, level in zip(axis.partners, levels, strict=True):
                moved = partner.set(moved, lengths[partner].spaced((level + self.generator.random()) / count))
            yield moved

    def scan(self, climber: Climber, base: Array, *, widely: bool) -> None:
        """Scan each axis in a random order, from the best point that those before it led to.

        With `widely`, the parameters that shape a curve together are scanned across one another.
        """
        height = -np.inf
        for at in self.generator.permutation(len(self.axes)):
            axis, values = self.axes[at], self.space.constrain(base[None])
            settings = [values]
            if widely and axis.partners:
                covers = {one: self._cover(one, values) for one in (axis, *axis.partners)}
                settings += self._across_partners(axis, values, covers)
            lines = []
            for one in settings:
                if climber.work + self.work > self._budget:
                    self.unresolved |= {axis.name} if widely else set()
                    break
                lines.append(self._line(climber, base, one, axis))
            if widely:
                self._peaks[axis] = [peak for line in lines for peak in line]
            for mode in self._climb_peaks(climber, lines):
                base, height = (mode.position, mode.height) if mode.height > height else (base, height)

    def _climb_peaks(self, climber: Climber, lines: list[list[_Peak]]) -> Iterator[Mode]:
        """Fit the other parameters at each line's first peaks and the highest of the rest; climb the best."""
        rest = sorted(
            (peak for line in lines for peak in line[_PEAKS_OF_EACH:]), key=lambda peak: -peak.score
        )
        chosen = [peak for line in lines for peak in line[:_PEAKS_OF_EACH]] + rest[:_MOST_CLIMBED]
        starts = [peak.position for peak in chosen if climber.height(peak.position) > -np.inf]
        if not starts:
            return
        fitted = np.array([climber.ascend(start, self.held, _ROUGH).position for start in starts])
        heights = climber.density.values(fitted)
        for rank, at in enumerate(np.argsort(-heights)[:_MOST_CLIMBED]):
            promising = rank < 2 * _PEAKS_OF_EACH or heights[at] > heights.max() - NEGLIGIBLE
            if promising and (mode := climber.climb(fitted[at])):
                yield mode

    def climb_lesser_peaks(self, climber: Climber) -> None:
        """Noise gives a weak cycle hundreds of peaks, which can hold much of the mass between them."""
        for found in self._peaks.values():
            masses = [mode.log_mass for mode in climber.modes]
            gains, modes = [], np.array([mode.position for mode in climber.modes])
            for peak in sorted(found, key=lambda peak: -peak.log_mass):
                if climber.work + self.work > self._budget:
                    return
                if peak.is_at(modes) or climber.height(peak.position) == -np.inf:
                    continue
                mode = climber.climb(climber.ascend(peak.position, self.held, _ROUGH).position)
                modes = np.vstack([modes, peak.position, *([mode.position] if mode else [])])
                gains.append(mode.log_mass if mode and mode.visits == 1 else -np.inf)
                slight = max(gains[-_PATIENCE:]) < log_sum(np.r_[masses, gains]) - _SLIGHT
                if (slight and len(gains) >= _PATIENCE) or len(gains) >= MOST_PEAKS:
                    break

    def sections(self, climber: Climber, base: Array, total: int) -> list[Mode]:
        """Conditional modes at values spread over the priors, with more of them in the tails.

        Where a curve fades, as a break does at the end of the data, its amplitude is free. That makes a ridge
        with no peak of its own, which may hold much of the mass.
        """
        values, found = self.space.constrain(base[None]), []
        floor = climber.height(base) - 4 * NEGLIGIBLE
        groups = [[one for one in self.axes if one is axis or one in axis.partners] for axis in self.axes]
        distinct = list(dict.fromkeys(map(tuple, [*groups, self.axes])))
        for group in distinct:
            count = max(total // len(distinct), 2)
            edges = np.array([[0], [-0.5], [0.5]]) / count ** (1 / len(group))  # a cell's centre and ends
            cells = values
            for axis in group:
                levels = (self.generator.permutation(count) + 0.5) / count
                cells = axis.set(cells, axis.quantile(levels + edges).ravel())
            starts, lows, highs = np.split(self._positions(base, cells), 3)
            widths = np.nan_to_num(np.abs(highs - lows) / 2).clip(0, np.abs(starts) + 1)
            for start, width in zip(starts, np.where(widths > 1e-12, widths, 0), strict=True):
                found.append(climber.conditional_mode(start, width, floor))
        return [mode for mode in found if mode]

    def exchanges(self, climber: Climber, base: Array) -> Iterator[Array]:
        """Starts with each two curves' parameters swapped, as two cycles can each explain either period."""
        values = self.space.constrain(base[None])
        for first, second in itertools.combinations(self.axes[: 2 * _FEW_ELEMENTS], 2):
            sides = [
                [one, *(p for p in one.partners if not p.meets(other))]
                for one, other in ((first, second), (second, first))
            ]
            leads = self.axes.index(first) == min(map(self.axes.index, sides[0]))
            if first.meets(second) or len(sides[0]) != len(sides[1]) or not leads:
                continue
            swapped = values
            for one, other in zip(*sides, strict=True):
                swapped = other.set(one.set(swapped, other.get(values)), one.get(values))
            (start,) = self._positions(base, swapped)
            if climber.height(start) > -np.inf:
                yield climber.ascend(start, self.held, _ROUGH).position


def narrow_locations(model: Structure, geometry: Geometry) -> set[str]:
    """The parameters that centre a curve's group effects, such as a mean period, and need a scan."""
    read, parameters = geometry.curve_parameters, model.parameters.values()
    effects = [one for one in find_effects(model) if one.name in read] if read else []
    if ir.variables_in(one.location for one in effects if one.location is not None) <= read:
        return set()
    space = Space(one for one in parameters if not (one.distribution.variables or one.distribution.has_atoms))
    with np.errstate(all="ignore"):
        search = CurveSearch(model, space, geometry, np.random.default_rng(0), cost.MOMENT)
    return {axis.name for axis in search.axes} - read
