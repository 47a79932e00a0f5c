"""A distribution of one number that is known through the quadrature of its density."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from conjugo.distributions import Interval, Univariate
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.numerics.quadrature import FLATTEST, Integrand, Panels
from conjugo.tools.ranges import RangeIntegrals, RangeMap, maximise_range


class NumericalDistribution(Univariate):
    """`integrand` is its unnormalised log density along `line`, and `found` is the integral of that."""

    def __init__(self, integrand: Integrand, line: RangeMap, found: RangeIntegrals) -> None:
        super().__init__(integrand=integrand, line=line, found=found)

    def __repr__(self) -> str:
        return f"<a density on ({self.line.low:g}, {self.line.high:g}), known by quadrature>"

    @property
    def support(self) -> Interval:
        return Interval(self.line.low, self.line.high)

    def _log_density(self, x: Expr) -> Expr:
        raise ConjugoError(
            f"{self!r} cannot be used in a model. Use the family's log_likelihood with m.add_logp."
        )

    def _logpdf(self, x: Array) -> Array:
        scan = self.line.scan(2)
        at = np.nan_to_num(self.line.forward(x), posinf=scan[1], neginf=scan[0])
        logs = self.integrand(np.zeros((1, 1), int), at.reshape(1, -1))[0].reshape(at.shape)
        return logs - self.line.log_jacobian(self.line.back(at)) - self.found.logs[0]

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.found.body.panels.starts)

    @cached_property
    def _panels(self) -> Panels:
        return self.found.body.panels[self._order]

    @cached_property
    def _logs(self) -> Array:
        """The normalised log density along the line, at each panel's nodes."""
        return self.found.body.log_values[self._order] - self.found.logs[0]

    @cached_property
    def _masses(self) -> Array:
        return np.exp(self._logs) * self._panels.weights

    @cached_property
    def _points(self) -> Array:
        return self.line.back(self._panels.nodes)

    @cached_property
    def _unimodal(self) -> bool:
        heights = (self._logs - self.line.log_jacobian(self._points))[self._masses > 1e-30]
        rims = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
        return bool((rims - heights).max() < 1e-3)

    def _part(self, panel: np.ndarray, starts: Array, stops: Array) -> Array:
        """The probability of part of a panel, from the polynomial through its log densities."""
        part = Panels(starts, stops)
        logs = self._panels[panel].interpolate(np.maximum(self._logs[panel], -1e4), part.nodes)
        return np.fmin((np.exp(logs) * part.weights).sum(1), self._masses[panel].sum(1))

    def _tail(self, x: Array, upper: bool) -> Array:
        at = self.line.forward(np.clip(np.ravel(x), self.line.low, self.line.high))
        panels, masses = self._panels, self._masses.sum(1)
        (first, last), slopes, tails = self.found.ends[0], self.found.slopes[0], self.found.tails[0]
        inner = np.clip(at, first, last)
        panel = np.clip(np.searchsorted(panels.starts, inner, "right") - 1, 0, len(masses) - 1)
        left, right = (
            np.fmin(np.exp(-slopes[end] * gap), 1) for end, gap in enumerate((first - at, at - last))
        )
        if upper:
            whole = np.append(np.cumsum(masses[::-1])[-2::-1], 0)[panel]
            total = whole + self._part(panel, inner, panels.stops[panel]) + tails @ [1 - left, right]
        else:
            whole = np.append(0, np.cumsum(masses))[panel]
            total = whole + self._part(panel, panels.starts[panel], inner) + tails @ [left, 1 - right]
        return np.log(total).reshape(np.shape(x))

    def _moment(self, centre: Any, power: int) -> float:
        total = (self._masses * (self._points - centre) ** power).sum()
        for end, limit in enumerate((self.line.low, self.line.high)):
            slope, tail = self.found.slopes[0, end], self.found.tails[0, end]
            if math.isfinite(limit):
                total += tail * (limit - centre) ** power
            elif slope - power > FLATTEST:
                total += (
                    tail * (self.line.back(self.found.ends[0, end]) - centre) ** power / (1 - power / slope)
                )
            else:
                total += limit**power
        # The log normaliser's rounding would otherwise shift a mean that is far from 0.
        return float(total / (self._masses.sum() + self.found.tails.sum()))

    def _mode(self) -> float:
        places = maximise_range(lambda _, at: self._logpdf(self.line.back(at)), self.line, 1)
        return float(self.line.back(places)[0])
