"""The search for a density's modes, which sampling, point estimates and the evidence all use."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from conjugo.distributions import Simplex
from conjugo.errors import listed
from conjugo.inference.survey.curves import MOST_PEAKS, CurveSearch
from conjugo.inference.survey.rivals import neighbours
from conjugo.inference.survey.starts import Starts
from conjugo.inference.survey.switches import switched_starts
from conjugo.ir import Array
from conjugo.model import Space
from conjugo.numerics import cost
from conjugo.numerics.density import Density
from conjugo.numerics.modes import NEGLIGIBLE, Climber, Mode, of_weight
from conjugo.numerics.scans import peaks
from conjugo.reduce.geometry import Geometry, has_position
from conjugo.results.findings import Finding, Kind

Renumberings = Callable[[Array], Iterable[Array]]  # points that may be modes if the one given is

MOST_CLIMBED = 100  # dimensions in which climbs from scattered starts are worth their cost
FEW_DIMENSIONS = 20  # in more, a joint mode says too little of the mass for the search to insist on it
_BATCH = 8  # starts in a round
_NEW_SHARE = 0.05  # of the weight; a round that finds less is the last
_RIVAL = 5.0  # how far a mode may lie below the best and still have its neighbours searched
_OUTSIDE = 4.0  # standard deviations
_LEVEL = 1e-3  # in log density
_SECTIONS, _CLIMBED_SECTIONS = 48, 6
_NEARBY = (-2, -1, -0.5, 0.5, 1, 2)  # standard deviations
_SAME_SHARE, _LEAST_SHARE = 0.01, 1e-9  # of an element of a simplex
_ROW_KNOTS, _MOVED_PEAKS = 400, 3  # so a cluster of a 400th of the rows has a knot
_PINS, _MOST_SCALES = (0.0, 1.5, 3.0, 4.5), 10  # the former in the logarithm of a scale, from its centre
_QUIETER = 6.0  # in the logarithm of a scale
_NOISE_STEPS = np.linspace(-2 * _QUIETER, 2 * _QUIETER, 25)


@dataclass(frozen=True, eq=False)
class Search:
    """The `modes`, best first. A search is `unfinished` in those parameters where it may have missed one."""

    modes: list[Mode] = field(default_factory=list)
    spikes: list[Array] = field(default_factory=list)
    climbs: int = 0
    unfinished: tuple[str, ...] = ()
    sections: list[Mode] = field(default_factory=list)  # conditional modes across the priors of curves
    narrow: bool = False  # whether the modes are the peaks of a cycle or a step, alike in all else

    @cached_property
    def ridges(self) -> list[Mode]:
        """The sections of any weight that lie beyond the normal fits of all the modes."""
        heavy = [one for one in self.sections if one.log_mass > self.modes[0].log_mass - NEGLIGIBLE]
        modes = of_weight(self.modes)
        return [one for one in heavy if all(mode.distance(one.position) > _OUTSIDE for mode in modes)]

    @cached_property
    def disputed(self) -> Mode | None:
        """The highest mode, if Laplace's method gives it no weight in so many dimensions that it may err.

        Where group effects overfit at a joint mode, its log mass can be underrated by hundreds.
        """
        highest = max(self.modes, key=lambda mode: mode.height, default=None)
        many = highest is not None and len(highest.position) > FEW_DIMENSIONS
        return highest if many and highest not in of_weight(self.modes) else None

    @property
    def reliable(self) -> list[Mode]:
        """The modes, if Laplace's method says something of their mass, as it does in few dimensions."""
        alike = self.narrow and not self.disputed
        return [mode for mode in self.modes if alike or len(mode.position) <= FEW_DIMENSIONS]

    @property
    def regions(self) -> list[Mode]:
        """What a mixture of proposals should cover."""
        return of_weight(
            [*of_weight(self.modes, 2 * NEGLIGIBLE)[:MOST_PEAKS], *self.sections], 2 * NEGLIGIBLE
        )


def _advice(geometry: Geometry) -> str:
    narrow = "Narrow the priors to the values that are plausible."
    if geometry.waves and not geometry.epochs.moves:
        return f"{narrow} If the times of a cycle are far from zero, subtract their middle."
    return narrow


def uncovered_mass(geometry: Geometry) -> Finding:
    names = tuple(sorted(geometry.curve_parameters))
    text = (
        f"Part of the posterior{f' of {listed(names)}' if names else ''} is too thin or too scattered for "
        f"the sampler to give it its right share. {_advice(geometry)}"
    )
    return Finding(Kind.UNCOVERED_MASS, text, names)


def unfinished_search(search: Search, geometry: Geometry) -> Finding:
    names = [name for name in search.unfinished if name in geometry.model.parameters]
    text = (
        f"The search for modes in {', '.join(names[:5]) or 'the group effects'} ended unfinished, so one may "
        f"have been missed. {_advice(geometry)}"
    )
    return Finding(Kind.UNFINISHED_SEARCH, text, tuple(names))


def _close_fits(climber: Climber, starts: Starts) -> None:
    """A fit may obey the priors and call the misfit noise. With that held small, the data pull harder."""
    for noise, sign in itertools.product(starts.noise_coordinates, (-1, 1)):  # a precision rises
        start, held = starts.centre.copy(), np.arange(len(starts.centre)) == noise
        start[noise] += sign * _QUIETER
        if climber.height(start) > -np.inf:
            # A climb from so far out could step over the peak that suits this fit.
            line = climber.ascend(start, held, 0.01).position + np.outer(_NOISE_STEPS, held)
            climber.climb(line[climber.density.values(line).argmax()])


def _climb_nearby(climber: Climber, scanned: np.ndarray) -> None:
    """A break point has a maximum between each two rows, so the top of one hill may have several."""
    best = max(climber.modes, key=lambda mode: mode.height)
    if best.normal is not None and len(scanned) <= FEW_DIMENSIONS:
        for row, distance in itertools.product(best.normal.root[scanned], _NEARBY):
            climber.climb(best.position + distance * best.normal.root @ row / np.linalg.norm(row))


def _improve_elements(climber: Climber, space: Space) -> None:
    """Move each element of the highest mode, such as a group's mean, to a higher peak of its own."""
    for _ in range(3 if climber.modes else 0):
        best = max(climber.modes, key=lambda mode: mode.height)
        steps = np.zeros(space.dimension)
        for rival, step in neighbours(climber.density, space, best):
            steps = np.where((steps == 0) & (rival.rise > 0), step, steps)
        if not steps.any():
            return
        climber.climb(best.position + steps)


def _move_components(climber: Climber, starts: Starts, best: Mode) -> None:
    """A narrow component has a mode at each cluster of rows, and few starts fall on a small cluster."""
    count = int(min(_ROW_KNOTS, _ROW_KNOTS / _BATCH * cost.affordable_climbs(climber.density.work)))
    for line in filter(len, starts.along_rows(best.position, count)):
        heights = np.nan_to_num(climber.density.values(line), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        own = np.abs(line - best.position).sum(1).argmin()
        for at in peaks(heights)[:_MOVED_PEAKS]:
            if abs(at - own) > 1 and heights[at] > best.height - NEGLIGIBLE:
                climber.climb(line[at])


class _Rounds:
    """Rounds of fresh starts and scans, until one finds nothing new of weight or the budget is spent."""

    def __init__(
        self,
        climber: Climber,
        starts: Starts,
        curves: CurveSearch,
        score: Callable[[Mode], float],
        renumberings: Renumberings,
    ) -> None:
        self.climber, self.starts, self.curves, self.score = climber, starts, curves, score
        self._renumberings = renumberings
        self._scattered, self._expanded = starts.scattered(), set[Mode]()
        self._swapped = set[Mode]()  # reached by a swap, which shows that further swaps may matter

    @property
    def work(self) -> float:
        return self.climber.work + self.curves.work

    @property
    def best(self) -> Mode | None:
        return max(self.climber.modes, key=self.score, default=None)

    def _round(self, batch: int, *, widely: bool) -> None:
        climber, curves = self.climber, self.curves
        points = list(itertools.islice(self._scattered, batch))
        for start in points:
            climber.climb(start)
        if curves.axes:
            if (
                curves.several or self.best is None
            ):  # where the first curves settle decides what the rest find
                curves.scan(climber, points[0], widely=widely)
            if self.best is not None:
                curves.scan(climber, self.best.position, widely=widely)
        thorough, most = cost.search_budgets(climber.density.work)
        for mode in climber.modes if climber.density.dimension <= FEW_DIMENSIONS else ():  # the list grows
            budget = most if mode in self._swapped or mode is self.best else 2 * thorough
            if mode not in self._expanded and self.work < budget and self._is_rival(mode):
                self._expanded.add(mode)
                self._expand(mode)

    def _expand(self, mode: Mode) -> None:
        """Climb to the modes that differ from this one by a swap, or else in one coordinate."""
        climber = self.climber
        swaps = [*self._renumberings(mode.position), *self.curves.exchanges(climber, mode.position)]
        self._swapped.update(filter(None, map(climber.climb, swaps)))
        for rival, step in () if self.curves.axes else neighbours(climber.density, self.starts.space, mode):
            if rival.rise > -NEGLIGIBLE:
                climber.climb(mode.position + step)

    def _is_rival(self, mode: Mode) -> bool:
        return self.score(mode) > max(map(self.score, self.climber.modes)) - _RIVAL

    def run(self, batch: int) -> bool:
        """Whether the search finished."""
        thorough, most = cost.search_budgets(self.climber.density.work)
        self._round(batch, widely=True)
        while not self.curves.unresolved:
            before = [self.score(mode) for mode in self.climber.modes]
            self._round(batch, widely=self.work < thorough)
            scores, best = np.array([self.score(mode) for mode in self.climber.modes]), self.best
            if best is None or (len(best.position) > FEW_DIMENSIONS and not self.curves.axes):
                return True
            weights = np.exp(scores - scores.max())
            # The weight of modes that were reached once estimates that of those never reached (Good 1953).
            doubtful = [at >= len(before) or mode.visits == 1 for at, mode in enumerate(self.climber.modes)]
            exhausted = weights[doubtful].sum() < _NEW_SHARE * weights.sum()
            steady = scores.max() < max(before, default=-np.inf) + 1
            pending = any(
                map(self._is_rival, self._swapped.intersection(self.climber.modes) - self._expanded)
            )
            # Climbs end at different points of a level ridge, and yet agree on its height.
            confirmed = (
                sum(one.visits for one in self.climber.modes if abs(one.height - best.height) < _LEVEL) > 1
            )
            if confirmed and not pending and (exhausted or (steady and self.work > thorough)):
                return True
            if self.work > most:
                break
        return False


def _sections(climber: Climber, curves: CurveSearch, base: Array, by_height: bool) -> list[Mode]:
    """The highest are climbed too, since a scan underrates a small curve, as at the end of the data."""
    count = min(_SECTIONS * (3 if by_height else 1), int(6 * cost.affordable_climbs(climber.density.work)))
    sections = curves.sections(climber, base, count)
    for section in sorted(sections, key=lambda one: -one.height)[:_CLIMBED_SECTIONS]:
        climber.climb(section.position)
    return sections


def _simplexes(space: Space) -> list[str]:
    return [one.name for one in space.parameters if isinstance(one.support, Simplex)]


def _off_the_edge(space: Space, mode: Mode) -> Mode:
    """A climb along an edge can end at coordinates so large that the next one cannot move."""
    names = _simplexes(space)
    own = space.of(names)
    if not (np.abs(mode.position[own]) > -np.log(_LEAST_SHARE)).any():
        return mode
    values = space.constrain(mode.position[None])
    for name in names:
        shares = np.maximum(values[name], _LEAST_SHARE)
        values[name] = shares / shares.sum(-1, keepdims=True)
    return replace(mode, position=np.where(own, space.unconstrain(values, 1)[0], mode.position))


def _coincide(space: Space, names: list[str], mode: Mode, position: Array) -> bool:
    """A simplex's edge is infinitely far out in its coordinates, so there its values are compared."""
    if not names or (np.abs(position - mode.position) > mode.scale)[~space.of(names)].any():
        return False
    values = space.constrain(np.array([mode.position, position]))
    return all(np.ptp(values[name], axis=0).max() < _SAME_SHARE for name in names)


def _search(
    density: Density,
    starts: Starts,
    geometry: Geometry,
    pins: Array | None,
    *,
    by_height: bool,
    canonical: Callable[[Array], Array],
    renumberings: Renumberings,
) -> Search:
    def score(mode: Mode) -> float:
        return mode.height if by_height else mode.log_mass

    size, most = density.dimension, cost.search_budgets(density.work)[1]
    curves = CurveSearch(starts.model, starts.space, geometry, starts.generator, most)
    coincide = partial(_coincide, starts.space, _simplexes(starts.space))
    climber = Climber(density, starts.generator, curves.reach, canonical, coincide, pins)
    central, finished, sections = climber.climb(starts.centre), True, []
    _close_fits(climber, starts)
    for start in switched_starts(starts, geometry) if curves.axes else ():
        climber.climb(start)
    if not geometry.regular and (size <= MOST_CLIMBED or curves.axes):
        wanted = np.clip(size, _BATCH, 3 * _BATCH) if geometry.mixture else _BATCH
        batch = int(min(wanted, cost.affordable_climbs(density.work))) if size <= MOST_CLIMBED else 1
        finished = _Rounds(climber, starts, curves, score, renumberings).run(batch)
    if geometry.mixture and climber.modes and size <= MOST_CLIMBED:
        _move_components(climber, starts, max(climber.modes, key=score))
    if climber.modes and finished and not by_height:
        curves.climb_lesser_peaks(climber)
    if curves.axes and climber.modes and size <= FEW_DIMENSIONS:
        sections = _sections(climber, curves, max(climber.modes, key=score).position, by_height)
    if by_height and curves.axes and climber.modes:
        _climb_nearby(climber, curves.held)
    if by_height and not geometry.regular:
        _improve_elements(climber, starts.space)
    # Where the density runs into a funnel from the priors' centre, a rounded mode elsewhere proves nothing.
    if central is None and climber.spikes and not (by_height or geometry.mixture or geometry.curves):
        return Search([], climber.spikes, climber.climbs)
    unfinished = tuple(sorted(curves.unresolved or (() if finished else starts.space.values)))
    modes = [_off_the_edge(starts.space, mode) for mode in climber.modes] if by_height else climber.modes
    return Search(
        sorted(modes, key=score, reverse=True),
        climber.spikes,
        climber.climbs,
        unfinished,
        sections,
        bool(geometry.narrow_parameters),
    )


def _collapses(search: Search, starts: Starts, geometry: Geometry) -> Array:
    """For each scale, the direction in which a climb took it into a funnel, or else 0."""
    symbols = [one.symbol for one in starts.space.parameters if one.name not in geometry.curve_parameters]
    scales = {one.attr.name for one in symbols if one.attr.low == 0 and one.size <= _MOST_SCALES}
    moves = (np.array(search.spikes) - starts.centre) * starts.space.of(scales)
    furthest = moves[np.abs(moves).argmax(0), np.arange(moves.shape[1])]
    return np.asarray(np.sign(furthest) * (np.abs(furthest) > _PINS[-1]))


@np.errstate(all="ignore")
def find_modes(
    density: Density,
    starts: Starts,
    geometry: Geometry,
    *,
    by_height: bool = False,
    canonical: Callable[[Array], Array] = lambda position: position,
    renumberings: Renumberings = lambda _: (),
) -> Search:
    """The modes of a density on the space of `starts`, ranked by their mass or else `by_height`."""
    search = partial(
        _search,
        density,
        starts,
        geometry,
        by_height=by_height,
        canonical=canonical,
        renumberings=renumberings,
    )
    found = search(None)
    if by_height or density.dimension <= FEW_DIMENSIONS or found.unfinished:
        return found
    if not (found.spikes and any(map(has_position, geometry.curves))):
        return found
    # Centred effects have no joint mode at a curve that fits well. Given their scale they have one.
    sides = _collapses(found, starts, geometry)
    pins = [np.where(sides, starts.centre + depth * sides, np.nan) for depth in _PINS if sides.any()]
    if searches := [one for one in (found, *map(search, pins)) if one.modes]:
        return max(searches, key=lambda one: one.modes[0].log_mass)
    return replace(found, unfinished=tuple(sorted(geometry.curve_parameters)))
