"""The evidence by quadrature, where one or two continuous parameters remain.

Each coordinate is written centre + scale sinh(t), which suits any units and makes power tails decay
exponentially. The draws only suggest the centre and scale, so the result does not rest on their being right.
"""

import math
from dataclasses import dataclass

import numpy as np

from conjugo.inference.evidence.result import Evidence
from conjugo.inference.evidence.target import EvidenceDensity
from conjugo.ir import Array
from conjugo.numerics.modes import of_weight
from conjugo.numerics.quadrature import log_integrate

_HALF = np.array([0, 1, 2, 3, 4, 6, 9, 13, 20, 40, 100, 300.0])
_KNOTS = np.r_[-_HALF[:0:-1], _HALF]
_FLOOR = 60.0  # how far below the density at the draws an integrand can be ignored
_ENOUGH = 1e-3  # the error above which a result is a problem
_TAIL_LENGTH = 300.0  # how far a tail is taken to run on at the height where it was cut off
_SATURATED = 30.0  # past this, a logit or a logarithm may round to the edge of its range


@dataclass(frozen=True)
class _Line:
    centre: float
    scale: float

    @classmethod
    def through(cls, values: Array) -> "_Line":
        low, centre, high = np.quantile(values, [0.16, 0.5, 0.84])
        return cls(centre, max((high - low) / 2 or 1.0, 1e-12 * abs(centre)))

    def back(self, places: Array) -> Array:
        return self.centre + self.scale * np.sinh(places)

    def log_slope(self, places: Array) -> Array:
        return math.log(self.scale / 2) + np.logaddexp(places, -places)

    def scan(self, hints: Array, density: int) -> tuple[Array, np.ndarray]:
        """Places to look at, `density` to each gap between knots, and which of them are the knots."""
        between = np.interp(np.arange(0, len(_KNOTS) - 1, 1 / density), np.arange(len(_KNOTS)), _KNOTS)
        mirrored = self.centre * np.linspace(-2, 2, 4 * density + 1)
        hinted = np.arcsinh((np.r_[hints, mirrored] - self.centre) / self.scale)
        places = np.unique(np.r_[_KNOTS, between, hinted[abs(hinted) < _KNOTS[-1]]].round(13))
        return places, np.isin(places, _KNOTS)


class _Watched:
    """A target that notes the heights that it reaches where floating point is about to give out."""

    def __init__(self, target: EvidenceDensity, draws: Array) -> None:
        self._target, self._centre = target, np.median(draws, axis=0)
        limited = {one.name for one in target.space.parameters if np.isfinite(one.support.bounds()[:2]).any()}
        self._limited = np.array([name in limited for name in target.names])
        self.lost = np.full(target.dimension, -np.inf)

    def __call__(self, points: Array, log_slopes: Array) -> Array:
        logs = self._target(points) + log_slopes
        gaps = points - self._centre
        far = np.where(self._limited, np.minimum(abs(points), abs(gaps)) > _SATURATED, abs(gaps) > 1e100)
        for axis in np.flatnonzero(far.any(axis=0)):
            rows = np.flatnonzero(far[:, axis] & (logs > self.lost[axis]))
            rows = rows[np.argsort(logs[rows])[-8:]]
            further = points[rows]
            further[:, axis] += gaps[rows, axis] / 10
            ended = (self._target(further) == -np.inf) | (abs(gaps[rows, axis]) > 1e100)
            self.lost[axis] = logs[rows][ended].max(initial=self.lost[axis])
        return logs


def _one(watched: _Watched, draws: Array, hints: Array, height: float) -> tuple[float, float]:
    line = _Line.through(draws[:, 0])
    scan, knots = line.scan(np.r_[hints[:, 0], draws[:: 1 + len(draws) // 64, 0]], 32)
    knots[::4] = True

    def integrand(_: np.ndarray, places: Array) -> tuple[Array, float]:
        logs = watched(line.back(places).reshape(-1, 1), line.log_slope(places).ravel())
        return logs.reshape(places.shape), 0.0

    floor = height + math.log(line.scale) - _FLOOR
    found = log_integrate(integrand, 1, scan, knots, floor=floor, tolerance=1e-10, most_panels=20_000)
    return found.logs[0], found.errors[0]


def _two(watched: _Watched, draws: Array, hints: Array, height: float) -> tuple[float, float]:
    """An integral of integrals. The inner coordinate is measured from its regression on the outer one."""
    outer = _Line.through(draws[:, 0])
    middle = np.clip(draws, *np.quantile(draws, [0.02, 0.98], axis=0))
    middle = middle - middle.mean(axis=0)
    slope = float(middle[:, 0] @ middle[:, 1] / (middle[:, 0] @ middle[:, 0] or 1.0))

    def shift(first: Array) -> Array:
        return slope * np.clip(first - outer.centre, -8 * outer.scale, 8 * outer.scale)

    inner = _Line.through(draws[:, 1] - shift(draws[:, 0]))
    lines = inner.scan(hints[:, 1] - shift(hints[:, 0]), 2)
    floor = height + math.log(outer.scale) + math.log(inner.scale) - _FLOOR

    def across(_: np.ndarray, places: Array) -> tuple[Array, Array]:
        first, log_slopes = outer.back(places).ravel(), outer.log_slope(places).ravel()

        def integrand(problems: np.ndarray, at: Array) -> tuple[Array, float]:
            pairs = np.broadcast_arrays(first[problems], inner.back(at) + shift(first[problems]))
            slopes = log_slopes[problems] + inner.log_slope(at)
            return watched(np.stack(pairs, -1).reshape(-1, 2), slopes.ravel()).reshape(at.shape), 0.0

        found = log_integrate(integrand, places.size, *lines, floor=floor, tolerance=1e-6, most_panels=300)
        return found.logs.reshape(places.shape), found.errors.reshape(places.shape)

    scan = outer.scan(np.r_[hints[:, 0], np.quantile(draws[:, 0], np.linspace(0, 1, 9))], 2)
    found = log_integrate(across, 1, *scan, floor=floor, tolerance=3e-6, most_panels=150)
    return found.logs[0], found.errors[0] + found.noise[0]


def _hints(target: EvidenceDensity) -> Array:
    """Points at which there may be a peak that the draws do not show."""
    modes = [mode.position for mode in of_weight(target.search.modes)]
    around = target.starts.around_prior(64 if target.dimension == 1 else 7)
    return np.vstack([*modes, np.where(np.isnan(around), target.starts.centre, around)])


def by_quadrature(target: EvidenceDensity, draws: Array) -> Evidence:
    draws = draws[np.isfinite(draws).all(axis=1)]
    watched, hints = _Watched(target, draws), _hints(target)
    height = float(np.median(target(draws[:: 1 + len(draws) // 32])))
    log, error = (_one if target.dimension == 1 else _two)(watched, draws, hints, height)
    error += 1e-13 * (1 + abs(log))  # rounding in the density
    if not error < _ENOUGH:
        problem = (
            f"The density of {', '.join(dict.fromkeys(target.names))} is too rough for the quadrature to "
            "settle. Try method='bridge'."
        )
        return Evidence(float(log), error, "quadrature", [problem])
    if (lost := _TAIL_LENGTH * math.exp(min(watched.lost.max() - log, 0))) > _ENOUGH:
        problem = (
            f"Part of the posterior of {target.names[watched.lost.argmax()]} lies at values too extreme for "
            "floating point, and was left out. Give it a prior with lighter tails."
        )
        return Evidence(float(log), math.inf, "quadrature", [problem])
    return Evidence(float(log), float(error + lost), "quadrature")
