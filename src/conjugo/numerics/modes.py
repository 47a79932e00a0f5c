"""The distinct modes that climbs on a density reach, with the mass that each holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from conjugo.numerics import cost
from conjugo.numerics.density import LARGEST_DENSE, Climb, Density
from conjugo.numerics.normal import NormalFit, Restriction, fit_normal

_PIN_WIDTH = 0.5  # the sd that stands for a pinned coordinate
NEGLIGIBLE = 12.0  # in log mass. It allows for Laplace's method being out by a factor of 100.
_SAME_HEIGHT = 0.01
_VALLEY = 0.5  # a dip in the log density that parts two modes
_ROUNDING, _NUDGES = 1e-14, 6
_TRIALS, _PATIENCE = 128, 4  # of a random search: points in a round, and rounds without a gain


@dataclass(eq=False)
class Mode:
    """`scale` has each coordinate's conditional sd. `normal` is absent in very many dimensions."""

    position: np.ndarray
    height: float
    scale: np.ndarray
    normal: NormalFit | None
    visits: int = 1

    @property
    def log_mass(self) -> float:
        """By Laplace's method, less a constant of the dimension."""
        return self.height + (self.normal.log_volume if self.normal else float(np.log(self.scale).sum()))

    def distance(self, point: np.ndarray) -> float:
        """In standard deviations."""
        gap = self.normal.whiten(point) if self.normal else (point - self.position) / self.scale
        return float(np.linalg.norm(gap))


def of_weight(modes: Sequence[Mode], gap: float = NEGLIGIBLE) -> list[Mode]:
    """Those within `gap` of the heaviest, heaviest first."""
    masses = np.array([mode.log_mass for mode in modes])
    return [modes[at] for at in np.argsort(-masses, kind="stable") if masses[at] > masses.max() - gap]


def spread_over(modes: Sequence[Mode], count: int) -> np.ndarray:
    """Starts for chains. A mode with under 1% of the heaviest's mass gets none."""
    rivals = [mode.position for mode in of_weight(modes, 5.0)]
    return np.array([rivals[at % len(rivals)] for at in range(count)])


class Climber:
    """Climbs a density and collects its `modes`. Climbs that end in an unbounded spike go to `spikes`.

    The gradient says nothing of jumps, so coordinates with a positive `reach` are moved by a random search
    of up to that length. `canonical` maps a point to one of all that a symmetry makes equivalent.
    `coincide` says whether a point is at a mode, however far apart their coordinates are.
    Every climb keeps the coordinates at `pins` that are not NaN there.
    """

    def __init__(
        self,
        density: Density,
        generator: np.random.Generator,
        reach: np.ndarray | None = None,
        canonical: Callable[[np.ndarray], np.ndarray] = lambda position: position,
        coincide: Callable[[Mode, np.ndarray], bool] = lambda mode, position: False,
        pins: np.ndarray | None = None,
    ) -> None:
        self._pins = np.full(density.dimension, np.nan) if pins is None else pins
        self._pinned = ~np.isnan(self._pins)
        self._coincide = coincide
        self.density, self.generator, self._canonical = density, generator, canonical
        self._reach = np.zeros(density.dimension) if reach is None else reach
        self._random = generator.bit_generator.random_raw(4)
        self._first_evaluation, self._calls = density.evaluations, 0
        self.modes: list[Mode] = []
        self.spikes: list[np.ndarray] = []
        self.climbs = 0

    @property
    def work(self) -> float:
        evaluations = self.density.evaluations - self._first_evaluation
        return evaluations * (self.density.work + cost.CALL) + self._calls * cost.PYTHON_STEP

    def height(self, position: np.ndarray) -> float:
        """The log density, or -inf unless it and its gradient are finite."""
        (value,), gradient = self.density.evaluate(position[None])
        return float(value) if np.isfinite(gradient).all() else -np.inf

    def ascend(self, start: np.ndarray, held: np.ndarray, tolerance: float = 1e-9) -> Climb:
        """A climb in the coordinates that are not `held`."""
        self._calls += 1
        start, held = np.where(self._pinned, self._pins, start), held | self._pinned
        return self.density.climb(start, self._random, scale=1.0 - held, iterations=300, tolerance=tolerance)

    def climb(self, start: np.ndarray) -> Mode | None:
        """The mode that a start leads to, which may be a known one."""
        if self.height(start) == -np.inf:
            return None
        self.climbs += 1
        end, scale, spike = self._to_top(start)
        if not spike and (moved := self._canonical(end)) is not end:
            end, scale, spike = self._to_top(moved)
        if spike:
            self.spikes.append(end)
            return None
        return self._record(end, scale)

    def _to_top(self, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
        jumping = self._reach > 0
        end = self.ascend(start, jumping)
        scale = end.scale
        for _ in range(10 if jumping.any() else 0):
            position, widths, gain = self._random_search(end.position)
            end = self.ascend(position, jumping)
            scale = np.where(jumping, widths, end.scale)
            if gain < 0.01:
                break
        return end.position, np.where(self._pinned, _PIN_WIDTH, scale), end.spike or not self._is_rounded(end)

    def _is_rounded(self, end: Climb) -> bool:
        """Whether a climb's end is level, and neither a spike nor a peak of rounding error."""
        lengths = (end.scale > 0) * (1e-4 * end.scale + _ROUNDING * np.abs(end.position))
        steps = lengths * self.generator.standard_normal((_NUDGES, len(lengths)))
        heights, slopes = self.density.evaluate(np.vstack([end.position, end.position + steps]))
        return bool(((slopes[0] * end.scale) ** 2).sum() < 1 and np.ptp(heights) < 0.1)

    def _random_search(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """A higher point, how far each coordinate can move from it at little loss, and the gain."""
        generator, axes = self.generator, np.flatnonzero(self._reach)
        first = height = self.height(position)
        failures, widths = 0, 1e-6 * self._reach
        while failures < _PATIENCE:
            self._calls += 1
            steps = np.zeros((_TRIALS, len(position)))
            lengths = 10 ** generator.uniform(-4, 0, (_TRIALS, 1))
            steps[:, axes] = lengths * self._reach[axes] * generator.standard_normal((_TRIALS, len(axes)))
            steps[::2] *= np.arange(len(position)) == generator.choice(axes, (_TRIALS // 2, 1))
            gains = self.density.values(position + steps) - height
            widths = np.maximum(widths, np.abs(steps[::2][gains[::2] > -1]).max(0, initial=0))
            failures += 1
            if gains.max() > 1e-3:
                position, height = position + steps[gains.argmax()], height + gains.max()
                failures, widths = 0, 1e-6 * self._reach
        return position, widths, height - first

    def _same_hill(self, position: np.ndarray, height: float) -> Mode | None:
        """The nearest known mode, unless a valley lies between."""
        if not self.modes:
            return None
        nearest = min(self.modes, key=lambda mode: mode.distance(position))
        if nearest.distance(position) < 0.1:
            return nearest
        for mode in self.modes:
            if abs(mode.height - height) < _SAME_HEIGHT and self._coincide(mode, position):
                return mode
        between = self.density.values(np.linspace(position, nearest.position, 17))
        return nearest if between.min() > min(height, nearest.height) - _VALLEY else None

    def _record(self, position: np.ndarray, scale: np.ndarray) -> Mode:
        self._calls += 1 + len(self.modes) // 50
        height = self.height(position)
        known = self._same_hill(position, height)
        if known and height < known.height + 1e-6:
            known.visits += 1
            return known
        found = Mode(
            position, height, scale, self._normal_fit(position, scale, (self._reach > 0) | self._pinned)
        )
        if known is None:
            self.modes.append(found)
        else:
            found.visits += known.visits
            self.modes[self.modes.index(known)] = found
        return found

    def _normal_fit(self, position: np.ndarray, scale: np.ndarray, held: np.ndarray) -> NormalFit | None:
        """`scale` stands for the `held` coordinates.

        Differences over a whole sd pass over kinks, which would make a mode look too narrow.
        """
        if len(position) > LARGEST_DENSE:
            return None
        whole, free = NormalFit.diagonal(position.copy(), scale), ~held
        section = Restriction(self.density, position, free)
        if free.any() and (fit := fit_normal(section, position[free], scale[free], step=1.0, tolerance=4.0)):
            whole.root[np.ix_(free, free)], whole.inverse[np.ix_(free, free)] = fit.root, fit.inverse
        return whole

    def conditional_mode(self, start: np.ndarray, widths: np.ndarray, floor: float) -> Mode | None:
        """The mode, if it is above `floor`, with the coordinates held that have `widths` to extend over."""
        if self.height(start) == -np.inf:
            return None
        held = widths > 0
        end = self.ascend(start, held, 1e-3)
        if (height := self.height(end.position)) < floor or not self._is_rounded(end):
            return None
        scale = np.where(held, widths, end.scale)
        return Mode(end.position, height, scale, self._normal_fit(end.position, scale, held))
