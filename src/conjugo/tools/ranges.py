"""Integrals and maxima over a parameter's whole range, however long the tails.

A range is mapped onto a line on which power tails decay exponentially. What lies past the last point that
floats can reach is extrapolated.
"""

import math
from dataclasses import dataclass

import numpy as np

from conjugo.ir import Array
from conjugo.numerics.quadrature import FLATTEST, Integrals, Integrand, LogFunction, find_peaks, log_integrate


@dataclass(frozen=True)
class RangeMap:
    """A range mapped onto the real line by a logit, a logarithm or an inverse hyperbolic sine."""

    low: float
    high: float
    extent: float = 100.0

    def forward(self, x: Array) -> Array:
        if math.isinf(self.low) and math.isinf(self.high):
            return np.arcsinh(x)
        above = np.log(x - self.low) if self.low > -math.inf else 0
        return np.asarray(above - (np.log(self.high - x) if self.high < math.inf else 0))

    def back(self, at: Array) -> Array:
        if math.isinf(self.low):
            return np.sinh(at) if math.isinf(self.high) else self.high - np.exp(-at)
        if math.isinf(self.high):
            return self.low + np.exp(at)
        gap = (self.high - self.low) / (1 + np.exp(np.abs(at)))
        return np.where(at < 0, self.low + gap, self.high - gap)

    def log_jacobian(self, x: Array) -> Array:
        """From x as it was rounded, so that it agrees with the density next to a limit."""
        gaps = [np.log(np.abs(x - end)) for end in (self.low, self.high) if math.isfinite(end)]
        if len(gaps) == 2:
            return gaps[0] + gaps[1] - math.log(self.high - self.low)
        return gaps[0] if gaps else np.log(np.hypot(1, x))

    def scan(self, count: int) -> Array:
        """Points along the whole line, which stop short of where a limit would swallow their digits."""
        ends = []
        for sign, end in ((-1, self.low), (1, self.high)):
            gap = min(1e-10 * abs(end), 1e-4 * (self.high - self.low))
            ends.append(
                float(self.forward(np.array(end - sign * gap)))
                if 0 < abs(end) < math.inf
                else sign * self.extent
            )
        return np.sinh(np.linspace(math.asinh(ends[0]), math.asinh(ends[1]), count))


@dataclass(frozen=True, eq=False)
class RangeIntegrals:
    """`errors` are relative, and about 1 where an integral diverges.

    `ends`, `slopes` and `tails` have two columns: where the body stops, the decay there, the share beyond.
    """

    logs: Array
    errors: Array
    body: Integrals
    ends: Array
    slopes: Array
    tails: Array


@np.errstate(all="ignore")
def integrate_range(integrand: Integrand, line: RangeMap, count: int, *, thorough: bool) -> RangeIntegrals:
    """The log integrals of `count` problems. `thorough` finds more peaks, and resolves the far tails."""
    scan, rows = line.scan(201 if thorough else 61), np.arange(count)[:, None]
    knots = np.arange(len(scan)) % (4 if thorough else 6) == 0
    tolerance, depth = (1e-14, math.inf) if thorough else (1e-9, 36.0)
    body = log_integrate(integrand, count, scan, knots, tolerance=tolerance, most_panels=200, depth=depth)
    finite = body.scanned > -math.inf
    last = np.stack([finite.argmax(1), len(scan) - 1 - finite[:, ::-1].argmax(1)], 1)
    ends, heights = scan[last], body.scanned[rows, last]
    slopes = 2 * (integrand(rows, ends + np.array([0.5, -0.5]))[0] - heights)
    diverges = ~(slopes > FLATTEST)
    log_tails = heights - np.log(np.where(diverges, 1e-100, slopes))
    logs = np.logaddexp(body.logs, np.logaddexp.reduce(log_tails, axis=1))
    tails = np.exp(log_tails - logs[:, None])
    unsure = diverges | (last != [0, len(scan) - 1])  # the density stops being a number before the range ends
    errors = body.errors + body.noise + (tails * unsure).sum(1)
    return RangeIntegrals(logs, np.fmin(errors, 1), body, ends, slopes, tails)


@np.errstate(all="ignore")
def maximise_range(function: LogFunction, line: RangeMap, count: int) -> Array:
    """The place on the line of each function's maximum: infinite at an end, and 0 if it is flat."""
    scan, everyone = line.scan(201), np.arange(count)
    scanned = function(everyone[:, None], np.broadcast_to(scan, (count, len(scan))))
    best, top = scan[scanned.argmax(1)], scanned.max(1)
    problems, places, heights = find_peaks(function, scan, scanned, top, resolved=0.0)
    np.maximum.at(top, problems, heights)
    highest = heights == top[problems]
    best[problems[highest]] = places[highest]
    level = scanned >= top[:, None] - 1e-13
    return np.select([level.all(1), level[:, 0], level[:, -1]], [0, -math.inf, math.inf], best)
