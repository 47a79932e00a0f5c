"""Rows whose errors are an autoregression within each of several series, which may skip steps."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.domains import POSITIVE_VECTOR, REAL_VECTOR
from conjugo.distributions.series import AR
from conjugo.distributions.stationarity import autocorrelations, predictors
from conjugo.distributions.structured import Structured, by_draw, noise
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape

_WIDEST = 50  # earlier rows that one row is predicted from
_LONGEST = 100_000  # steps of a forecast
_MOST_ENTRIES = 5_000_000  # in the correlation matrices of all the patterns of gaps


class Windows:
    """For each row, the `earlier` known rows of its series that it depends on, the latest first.

    They reach back to a run of `order` steps with no gap, since nothing before that matters. Rows whose
    windows have the same `lags` share a `pattern`. A lag of 0 is padding.
    """

    def __init__(self, series: np.ndarray, steps: np.ndarray, known: np.ndarray, order: int) -> None:
        self.order, ranks = order, np.unique(steps, return_inverse=True)[1]
        keys, self.sorted = series * len(steps) + ranks, np.flatnonzero(known)
        self.sorted = self.sorted[np.argsort(keys[self.sorted])]
        if not np.diff(keys[self.sorted]).all():
            raise ConjugoError("An autoregression of residuals has one row for each time in a series.")
        place = np.searchsorted(keys[self.sorted], keys)
        self.is_taken = keys[self.sorted[np.minimum(place, len(self.sorted) - 1)]] == keys
        rows, lags = list[np.ndarray](), [np.zeros(len(steps), int)]
        is_open, run = np.ones(len(steps), bool), np.zeros(len(steps), int)
        while is_open.any() and len(rows) <= _WIDEST:
            place = place - 1
            rows.append(self.sorted[np.maximum(place, 0)])
            is_open &= (place >= 0) & (series[rows[-1]] == series)
            lags.append(np.where(is_open, steps - steps[rows[-1]], 0))
            run = np.where(lags[-1] == lags[-2] + 1, run + 1, 1)
            is_open &= run < order
        self.earlier = np.column_stack(rows)
        self.lags, self.pattern = np.unique(np.column_stack(lags[1:]), axis=0, return_inverse=True)
        if len(rows) > _WIDEST or self.lags.size * len(rows) > _MOST_ENTRIES:
            raise ConjugoError(
                f"The series have too many gaps for an autoregression of order {order}, which needs runs of "
                f"{order} times in a row. Lower p, or number the times by their order."
            )

    def regressions(self, coefficients: Expr) -> tuple[Expr, Expr]:
        """For each pattern, the weight of each earlier row, and the share of the sd that is left."""
        lags, used = self.lags, self.lags > 0
        gaps = np.abs(lags[:, :, None] - lags[:, None, :])
        distinct = np.union1d(lags, gaps)
        # Padding reads a 0 from the end, or on a diagonal the 1 at lag 0.
        correlations = ir.concatenate([autocorrelations(coefficients, distinct), np.zeros(1)])
        weights = with_row = correlations[np.where(used, np.searchsorted(distinct, lags), len(distinct))]
        if (width := lags.shape[1]) > 1:
            kept = (used[:, :, None] & used[:, None, :]) | np.eye(width, dtype=bool)
            among = correlations[np.where(kept, np.searchsorted(distinct, gaps), len(distinct))]
            weights = ir.solve(among, with_row[..., None])[..., 0]
        return weights, ir.sqrt(1 - (weights * with_row).sum(-1))


class Serial(Structured):
    """Normal rows with the given `mean` and `sd`, whose standardised errors follow an autoregression.

    Each row has a code for its `series`, and its time in `steps`. With no steps, rows are in order.
    A model is fitted in the form that `one_step` gives, and holds this family only while it gains rows.
    """

    along: ClassVar = dict.fromkeys(("mean", "sd", "series", "steps"), -1)
    domains: ClassVar = dict.fromkeys(("coefficients", *along), REAL_VECTOR) | {"sd": POSITIVE_VECTOR}
    continues = True

    @property
    def event_shape(self) -> Shape:
        return self.arguments["series"].shape[-1:]

    @property
    def _order(self) -> int:
        return self.terms["coefficients"].shape[-1]

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's series and step."""
        series = self.terms["series"].value.astype(np.int64)
        if "steps" not in self.terms:
            return series, np.argsort(np.argsort(series, kind="stable"))
        if ((steps := self.terms["steps"].value) % 1).any():
            raise ConjugoError(
                "The time of a new row is not a whole number of steps from the fitted ones, so its residual "
                "has no place in the autoregression. Keep to their spacing."
            )
        return series, steps.astype(np.int64)

    def _check_values(self) -> None:
        super()._check_values()
        steps = np.unique(self.places()[1])
        if (gap := np.diff(steps).max(initial=0)) > max(_LONGEST, _WIDEST * len(steps)):
            raise ConjugoError(f"A new time is {gap:,} steps from the fitted ones. Check its units.")

    def one_step(self, values: Array) -> tuple[Expr, Expr]:
        """The mean and sd of each row given the earlier ones. Their densities multiply to the joint one."""
        mean, sd, known = self.terms["mean"], self.terms["sd"], ~np.isnan(values)
        windows = Windows(*self.places(), known, self._order)
        weights, shares = windows.regressions(self.terms["coefficients"])
        moved, means = mean, ir.broadcast_to(mean, values.shape)
        for at, rows in enumerate(windows.earlier.T):
            error = values[rows] - means[rows]
            error = error if sd.size == 1 else error * (sd / sd[rows])
            # One number times data has sums over the rows that are formed once, so most rows are written so.
            is_used, counts = windows.lags[:, at] > 0, np.bincount(windows.pattern)
            usual = int((counts * is_used).argmax())
            moved += weights[usual, at] * ((windows.pattern == usual) * error)
            if (others := is_used[windows.pattern] & (windows.pattern != usual)).any():
                moved += weights[:, at][windows.pattern] * (others * error)
        return moved, (sd[0] if sd.size == 1 else sd) * shares[windows.pattern]

    def _mean(self, *_: Array) -> Array:
        return self.terms["mean"].value

    def complete(self, values: Array, generator: Generator | None) -> Array:
        """A row at the time of a known one is predicted from the times before it."""
        mean, sd, missing = self._mean(), self.terms["sd"].value, np.isnan(values)
        errors, wanted = (values - mean) / sd, missing.reshape(-1, missing.shape[-1])[0]
        series, steps = self.places()
        windows = Windows(series, steps, ~wanted, self._order)
        if (again := np.flatnonzero(wanted & windows.is_taken)).size:
            errors[..., again] = self._predicted(errors, windows, again, generator)
        stretches = _stretches(series, steps, windows, np.flatnonzero(wanted & ~windows.is_taken))
        for alike in stretches.values():
            grid = np.full((*errors.shape[:-1], len(alike), alike[0][0]), np.nan)
            for at, (_, start, known, _) in enumerate(alike):
                grid[..., at, steps[known] - start] = errors[..., known]
            grid = self._unit_series(grid.shape[-1]).complete(grid, generator)
            for at, (_, start, _, rows) in enumerate(alike):
                errors[..., rows] = grid[..., at, steps[rows] - start]
        return np.where(missing, mean + sd * errors, values)

    def _predicted(
        self, errors: Array, windows: Windows, rows: np.ndarray, generator: Generator | None
    ) -> Any:
        def table(coefficients: Expr) -> Expr:
            weights, shares = windows.regressions(coefficients)
            return ir.concatenate([weights, shares[:, None]], -1).reshape(-1)

        coefficients, (count, width) = self.terms["coefficients"], windows.lags.shape
        batch = coefficients.shape[:-1]
        found = by_draw(table, (*batch, count * (width + 1)), (coefficients, 1)).reshape(*batch, count, -1)
        own = found[..., windows.pattern[rows], :]
        means = (own[..., :-1] * errors[..., windows.earlier[rows]]).sum(-1)
        return means + own[..., -1] * noise(generator, means.shape)

    def _unit_series(self, length: int) -> AR:
        """With a variance of 1, and a batch axis for the series."""
        coefficients = self.terms["coefficients"][..., None, :]
        sd = ir.sqrt(predictors(coefficients)[0][1])
        return AR.unchecked(coefficients=ir.fold(coefficients), sd=ir.fold(sd), mean=np.zeros(1)).with_length(
            length
        )

    def __repr__(self) -> str:
        return f"Normal({self.terms['mean']!r}, {self.terms['sd']!r}) with AR({self._order}) errors"


def by_series(series: np.ndarray, rows: np.ndarray | None = None) -> Iterator[tuple[int, np.ndarray]]:
    """Each code, with the rows that have it among these or among all."""
    rows = np.arange(len(series)) if rows is None else rows
    rows = rows[np.argsort(series[rows], kind="stable")]
    codes, firsts = np.unique(series[rows], return_index=True)
    return zip(codes.tolist(), np.split(rows, firsts[1:]), strict=False)


Stretch = tuple[int, int, np.ndarray, np.ndarray]  # its length, first step, known rows and wanted rows


def _stretches(
    series: np.ndarray, steps: np.ndarray, windows: Windows, wanted: np.ndarray
) -> dict[tuple[int, bytes], list[Stretch]]:
    """The part of each series that bears on its wanted rows, with those together that have the same gaps."""
    found, fitted, order = defaultdict(list), dict(by_series(series, windows.sorted)), windows.order
    for code, rows in by_series(series, wanted):
        first = rows[steps[rows].argmin()]
        # One known row more than is needed, since a series must be longer than its memory.
        start = steps[first] - windows.lags[windows.pattern[first]].max() - 1
        known = fitted.get(code, rows[:0])
        known = known[steps[known] >= start]
        length = max(steps[rows].max(), steps[known].max(initial=start), start + order) + 1 - start
        found[length, (steps[known] - start).tobytes()].append((length, start, known, rows))
    return found
