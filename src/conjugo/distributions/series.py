"""Series in which each value is linear in those before it, plus a normal shock."""

import math
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.algebra import HALF_LOG_TWO_PI, log
from conjugo.distributions.base import Distribution
from conjugo.distributions.conditions import guarded, unproved
from conjugo.distributions.domains import POSITIVE, REAL_VECTOR
from conjugo.distributions.markov_fields import Entries, MarkovField, positions
from conjugo.distributions.real import Flat, Normal
from conjugo.distributions.stationarity import predictors, stationarity_tests
from conjugo.distributions.structured import AnyLength, Site, noise
from conjugo.distributions.supports import Interval, Support
from conjugo.distributions.zero_sum import ZeroSum
from conjugo.errors import ConjugoError, check_count
from conjugo.ir import Array, Expr, Shape

MOST_STEPS = 10_000_000
_MOST_TERMS = 50_000_000  # in all the sums of a season
_HIGHEST_ORDER = 4  # of a walk: higher differences lose their digits


def _shocks(sums: Expr, sd: Expr) -> Expr:
    """The log density of independent Normal(0, sd) values along the last axis."""
    return -0.5 * ir.square(sums).sum(-1) / ir.square(sd) - sums.shape[-1] * (log(sd) + HALF_LOG_TWO_PI)


def _run(values: Array, first: int, coefficients: Array) -> Array:
    """The recurrence along the last axis, whose entries from `first` on are shocks."""
    by_time, memory = np.moveaxis(values, -1, 0).copy(), coefficients.shape[-1]
    weights = np.moveaxis(np.broadcast_to(coefficients, (*values.shape[:-1], memory)), -1, 0)[::-1]
    for time in range(first, len(by_time)):
        by_time[time] += (weights * by_time[time - memory : time]).sum(0)
    return np.moveaxis(by_time, 0, -1)


class Series(AnyLength, MarkovField):
    """Values at equal steps of time. If some are skipped, the argument `steps` gives each one's step.

    A family describes the series on its whole grid of steps, and about a mean of zero.
    """

    along: ClassVar = {"elements": -1, "steps": -1, "mean": -1}
    continues = is_series = True
    domains: ClassVar = {"sd": POSITIVE} | dict.fromkeys(("coefficients", *along), REAL_VECTOR)

    @property
    def memory(self) -> int:
        """How many earlier values each one depends on."""
        raise NotImplementedError

    def _recurrence(self) -> Array:
        """Their coefficients, the latest first."""
        raise NotImplementedError

    def _log_grid(self, x: Expr) -> Expr:
        raise NotImplementedError

    def _draw_first(self, generator: Generator, size: Shape) -> Array:
        """The first `memory` values."""
        raise NotImplementedError

    def _check_structure(self) -> None:
        if self.is_sized and self.event_shape[0] <= self.memory:
            raise ConjugoError(
                f"{self!r} looks back {self.memory} steps, so it needs more values than that, but has "
                f"{self.event_shape[0]}."
            )

    def declared(self, site: Site) -> Self:
        sd = self.arguments["sd"]
        is_column = sd.shape[-1:] == (1,) and sd.ndim == len(site.shape)
        series = AnyLength.declared(self.with_arguments(sd=sd[..., 0]) if is_column else self, site)
        if not ir.broadcasts_to(series.arguments["sd"].shape, site.shape[:-1]):
            raise ConjugoError(
                f"{site.name} has shape {site.shape}, with time on the last axis, so its sd must be one "
                f"number for each series, but has shape {sd.shape}."
            )
        return series.with_arguments(steps=site.steps())

    # Skipped steps

    @cached_property
    def _steps(self) -> np.ndarray:
        if "steps" not in self.terms:
            return np.arange(self.event_shape[0])
        steps = positions(self.family, self.terms["steps"], MOST_STEPS)
        if np.unique(steps).shape != self.event_shape:
            raise ConjugoError(f"{self.family} needs a different time for each of its values.")
        return steps

    @property
    def skips(self) -> bool:
        """Whether the elements are anything but the steps in order."""
        return "steps" in self.terms and bool((self._steps != np.arange(len(self._steps))).any())

    @property
    def centre(self) -> Expr:
        return self.terms.get("mean", ir.constant(0))

    def on_grid(self, length: int | None = None) -> Self:
        """The series less its `centre`, at every step up to its last, or at the first `length` steps."""
        zero = {"mean": np.zeros(1)} if "mean" in self.arguments else {}
        return self.with_length(length or int(self._steps.max()) + 1, steps=None, **zero)

    def _placed(self, missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each step up to the last that is seen: the element that is there, and where it is missing."""
        seen = ~missing.reshape(-1, missing.shape[-1]).all(0)
        length = max(self._steps[seen].max(initial=0), self.memory) + 1
        sources = np.full(max(length, self._steps.max() + 1), -1)
        sources[self._steps] = np.arange(len(self._steps))
        sources = sources[:length]
        return np.maximum(sources, 0), missing[..., sources] | (sources < 0)

    def log_marginal(self, x: Expr, missing: np.ndarray) -> Expr:
        sources, absent = self._placed(missing)
        grid = self.on_grid(len(sources))
        return guarded(
            MarkovField.log_marginal(grid, (x - self.centre)[..., sources], absent), self._conditions()
        )

    def _log_density(self, x: Expr, *_: Expr) -> Expr:
        if self.skips:
            shape = self._batch_with(x.shape) + self.event_shape
            return self.log_marginal(ir.broadcast_to(x, shape), np.zeros(shape, bool))
        is_zero = ir.is_fixed(self.centre) and not self.centre.value.any()
        return self._log_grid(x if is_zero else x - self.centre)

    def _precision_among(self, missing: np.ndarray) -> Entries:
        """Elements further apart than the band share a probe of the second derivative (Curtis and others)."""
        width, length = 2 * self.memory + 1, missing.shape[-1]
        places = np.flatnonzero(missing)
        lags = np.arange(self.memory + 1)
        earlier = places[:, None] - lags
        rows, back = np.nonzero((lags <= places[:, None] % length) & missing.ravel()[np.maximum(earlier, 0)])
        colours, probe = np.unique(earlier[rows, back] % length % width, return_inverse=True)
        probes = (np.arange(length) % width == colours[:, None]).reshape(
            -1, *(1,) * (missing.ndim - 1), length
        )
        symbol = ir.variable(None, (len(colours), *missing.shape))
        (slopes,) = ir.gradient(self.log_density(symbol), [symbol])
        (products,) = ir.replace(ir.gradient(slopes * probes, [symbol]), {symbol: ir.zeros(symbol.shape)})
        values = -products.reshape(len(colours), -1)[probe, places[rows]]
        return rows, np.searchsorted(places, earlier[rows, back]), values

    # Numbers

    def _continued(self, known: Array, generator: Generator | None) -> Array:
        """The elements, given the first steps of the grid."""
        first = known.shape[-1]
        later = (*known.shape[:-1], max(self._steps.max() + 1 - first, 0))
        shocks = self.terms["sd"].value[..., None] * noise(generator, later)
        return _run(np.concatenate([known, shocks], -1), first, self._recurrence())[..., self._steps]

    def complete(self, values: Array, generator: Generator | None) -> Array:
        centre, missing = self.centre.value, np.isnan(values)
        sources, absent = self._placed(missing)
        known = np.where(absent, np.nan, (values - centre)[..., sources])
        if absent.any():
            known = MarkovField.complete(self.on_grid(len(sources)), known, generator)
        return np.where(missing, centre + self._continued(known, generator), values)

    def _draw(self, generator: Generator, size: Shape, *_: Array) -> Array:
        first = self._draw_first(generator, (*size[:-1], self.memory))
        return self.centre.value + self._continued(first, generator)


class Started(Series):
    """A series whose first `memory` values each have the distribution `start`."""

    def __init__(self, length: int | None, start: Any, **arguments: Any) -> None:
        if not isinstance(start, Distribution):
            start = Flat() if start is None else Normal(start, self._convert("sd", arguments["sd"]))
        super().__init__(length, start=start, **arguments)

    @property
    def _start(self) -> Distribution:
        return self.arguments["start"]

    def _check_structure(self) -> None:
        support = self._start.support
        if self._start.has_atoms or not Interval().matches(support):
            raise ConjugoError(
                f"{self.family}'s start must be a distribution over all numbers, such as cj.Normal(0, 10), "
                f"or a number to start from, but is {self._start!r}."
            )
        super()._check_structure()

    @property
    def _nested(self) -> tuple[Distribution, ...]:
        return (self._start,)

    @property
    def proper(self) -> bool:
        return self._start.proper

    def for_simulation(self) -> Self:
        return self if self.proper else self.with_arguments(start=Normal(0, self.arguments["sd"]))

    def _log_start(self, first: Expr) -> Expr:
        return self._start.log_density(first.transpose(-1, *range(first.ndim - 1))).sum(0)

    def _sums(self, x: Expr) -> Expr:
        """The shocks."""
        raise NotImplementedError

    def _log_grid(self, x: Expr) -> Expr:
        first = ir.broadcast_to(x[..., : self.memory], (*self._batch_with(x.shape), self.memory))
        return _shocks(self._sums(x), self.terms["sd"]) + self._log_start(first)

    def _precision_among(self, missing: np.ndarray) -> Entries:
        if missing[..., : self.memory].any() and type(self._start) not in (Normal, Flat):
            raise ConjugoError(f"The first values of {self!r} can be missing only if its start is a Normal.")
        return super()._precision_among(missing)

    def _draw_first(self, generator: Generator, size: Shape) -> Array:
        return np.moveaxis(self._start.draw(generator, (size[-1], *size[:-1])), 0, -1)

    def _mean(self, *_: Array) -> Array:
        return np.multiply.outer(self._start.mean(), self._continued(np.ones(self.memory), None))

    def _var(self, sd: Array, *_: Array) -> Array:
        responses = _run(np.eye(self.memory + 1, self._steps.max() + 1), self.memory, self._recurrence()) ** 2
        of_start = np.multiply.outer(self._start.var(), responses[:-1].sum(0))
        return (of_start + np.multiply.outer(sd**2, responses[-1].cumsum()))[..., self._steps]

    def marginals(self) -> Any:
        return super().marginals() if type(self._start) is Normal else None

    def _start_text(self) -> str:
        return f", start={self._start!r}" if self._start.proper else ""


class RandomWalk(Started, stored_as="RandomWalk"):
    """A series whose differences are independent and normal.

    Args:
        sd: The standard deviation of a difference.
        order: The order of the differences, from 1 to 4.
        start: The distribution of each of the first `order` values, which is flat by default. A number stands
            for Normal(number, sd).
        sum_to_zero: True gives the series no level of its own, which suits a model with an intercept. `start`
            is then that of the first differences.
        length: The number of elements. It is needed only outside a model.
    """

    def __init__(
        self,
        sd: Any,
        order: int = 1,
        start: Any = None,
        *,
        sum_to_zero: bool = False,
        length: int | None = None,
    ) -> None:
        check_count("RandomWalk's order", order, 1, _HIGHEST_ORDER)
        if sum_to_zero and order == 1 and start is not None:
            raise ConjugoError("A RandomWalk that sums to zero has no level to start from. Leave out start=.")
        super().__init__(length, start, sd=sd, order=int(order), sum_to_zero=int(bool(sum_to_zero)))

    @property
    def memory(self) -> int:
        return int(self.arguments["order"])

    @property
    def _is_centred(self) -> bool:
        return bool(self.arguments["sum_to_zero"])

    @property
    def proper(self) -> bool:
        return self._start.proper or (self._is_centred and self.memory == 1)

    @property
    def support(self) -> Support:
        return ZeroSum(np.zeros(self.event_shape)) if self._is_centred else Interval(event_ndim=1)

    def declared(self, site: Site) -> Self:
        if site.observed and self._is_centred:
            raise ConjugoError(f"{site.name} is observed, so it cannot be made to sum to zero. Give start=.")
        return super().declared(site)

    def _recurrence(self) -> Array:
        return -np.poly(np.ones(self.memory))[1:].astype(float)

    def _sums(self, x: Expr) -> Expr:
        for _ in range(self.memory):
            x = x[..., 1:] - x[..., :-1]
        return x

    def _log_start(self, first: Expr) -> Expr:
        if not self._is_centred:
            return super()._log_start(first)
        # The map from the subspace to its n - 1 first differences stretches volumes by sqrt(n).
        volume = ir.constant(0.5 * math.log(self.event_shape[0]))
        return volume if self.memory == 1 else volume + super()._log_start(first[..., 1:] - first[..., :-1])

    def _draw(self, generator: Generator, size: Shape, *_: Array) -> Array:
        if not self._is_centred:
            return super()._draw(generator, size)
        first = np.zeros((*size[:-1], self.memory))
        if self.memory > 1:
            first[..., 1:] = self._draw_first(generator, (*size[:-1], self.memory - 1)).cumsum(-1)
        walk = self._continued(first, generator)
        return walk - walk.mean(-1, keepdims=True)

    def _mean(self, *numbers: Array) -> Any:
        if not self._is_centred:
            return super()._mean()
        slope = self._start.mean() if self.memory > 1 else 0.0
        return np.multiply.outer(slope, self._steps - self._steps.mean())

    def _var(self, sd: Array, *_: Array) -> Any:
        return self._unknown() if self._is_centred else super()._var(sd)

    def marginals(self) -> Any:
        return None if self._is_centred else super().marginals()

    def __repr__(self) -> str:
        order = f", order={self.memory}" if self.memory > 1 else ""
        centred = ", sum_to_zero=True" if self._is_centred else ""
        return f"RandomWalk({self.arguments['sd']!r}{order}{self._start_text()}{centred})"


class Seasonal(Started, stored_as="Seasonal"):
    """A pattern that drifts: any `period` values in a row sum to a Normal(0, sd) shock (Harvey 1989).

    Args:
        period: The number of steps in a cycle.
        sd: The standard deviation of that shock.
        start: The distribution of each of the first period - 1 values, as for `RandomWalk`.
        length: The number of elements. It is needed only outside a model.
    """

    def __init__(self, period: int, sd: Any, start: Any = None, *, length: int | None = None) -> None:
        check_count("Seasonal's period", period, 2)
        super().__init__(length, start, period=int(period), sd=sd)

    @property
    def memory(self) -> int:
        return int(self.arguments["period"]) - 1

    def _recurrence(self) -> Array:
        return np.full(self.memory, -1.0)

    def _check_structure(self) -> None:
        super()._check_structure()
        if self.is_sized and self.event_shape[0] * (self.memory + 1) > _MOST_TERMS:
            raise ConjugoError(
                f"The length of {self!r} times its period may be at most {_MOST_TERMS:,}. For a long period, "
                "use a GaussianProcess with a Periodic kernel."
            )

    def _sums(self, x: Expr) -> Expr:
        windows = np.arange(x.shape[-1] - self.memory)[:, None] + np.arange(self.memory + 1)
        return x[..., windows].sum(-1)

    def __repr__(self) -> str:
        return f"Seasonal({self.memory + 1}, {self.arguments['sd']!r}{self._start_text()})"


class AR(Series, stored_as="AR"):
    """A stationary autoregression.

    The first values have the stationary distribution. The density is zero for coefficients that have none.

    Args:
        coefficients: One for each lag, on the last axis.
        sd: The standard deviation of a shock.
        mean: The level that the series returns to. Its last axis runs over time.
        length: The number of elements. It is needed only outside a model.
    """

    def __init__(self, coefficients: Any, sd: Any, mean: Any = 0, *, length: int | None = None) -> None:
        coefficients, mean = self._convert("coefficients", coefficients), self._convert("mean", mean)
        super().__init__(
            length,
            coefficients=coefficients if coefficients.shape else coefficients[None],
            sd=sd,
            mean=mean if mean.shape else mean[None],
        )

    @property
    def memory(self) -> int:
        return self.arguments["coefficients"].shape[-1]

    def _check_structure(self) -> None:
        super()._check_structure()
        mean = self.arguments["mean"]
        if self.is_sized and mean.shape[-1:] not in ((1,), self.event_shape):
            raise ConjugoError(
                f"AR's mean has shape {mean.shape}, but the series has {self.event_shape[0]} values. The "
                "last axis is time, so for a mean for each series write mean[:, None]."
            )

    def declared(self, site: Site) -> Self:
        coefficients, mean, shape = self.arguments["coefficients"], self.arguments["mean"], site.shape
        is_by_series = mean.shape == shape[:-1] and mean.shape[-1:] != (1,)
        if is_by_series and mean.shape[-1:] == shape[-1:] and not site.runs_over_batch(mean):
            raise ConjugoError(
                f"{site.name} has as many series as times, so its mean could run over either. Write "
                "mean[:, None] for the series, or mean[None, :] for the times."
            )
        columns = self.with_arguments(
            coefficients=coefficients[..., None] if site.runs_over_batch(coefficients) else coefficients,
            mean=mean[..., None] if is_by_series else mean,
        )
        return Series.declared(columns, site)

    @cached_property
    def _predictors(self) -> list[tuple[list[Expr], Expr]]:
        return predictors(self.terms["coefficients"])

    def existence(self) -> list[Expr]:
        return stationarity_tests(self.terms["coefficients"])

    def _conditions(self) -> list[Expr]:
        return super()._conditions() + unproved(self.existence())

    def _check_values(self) -> None:
        super()._check_values()
        coefficients = self.arguments["coefficients"]
        if ir.is_fixed(coefficients) and not all(test.value.all() for test in self.existence()):
            raise ConjugoError(
                f"AR's coefficients {coefficients!r} are not those of a stationary series. For one that "
                "wanders, use cj.RandomWalk."
            )

    def _log_grid(self, x: Expr) -> Expr:
        sd, length, total = self.terms["sd"], x.shape[-1], ir.constant(0)
        for first, (coefficients, share) in enumerate(self._predictors):
            stop = length if first == self.memory else first + 1
            errors = x[..., first:stop]
            for lag, coefficient in enumerate(coefficients, 1):
                weight = coefficient[..., None] if coefficient.shape else coefficient
                errors -= weight * x[..., first - lag : stop - lag]
            total += _shocks(errors, sd if first == self.memory else sd / ir.sqrt(share))
        return total

    def _recurrence(self) -> Array:
        return self.terms["coefficients"].value

    def _draw_first(self, generator: Generator, size: Shape) -> Array:
        first = self.terms["sd"].value[..., None] * generator.standard_normal(size)
        for time, (coefficients, share) in enumerate(self._predictors[:-1]):
            first[..., time] /= np.sqrt(share.value)
            for lag, coefficient in enumerate(coefficients, 1):
                first[..., time] += coefficient.value * first[..., time - lag]
        return first

    def _mean(self, *_: Array) -> Array:
        return self.centre.value

    def _var(self, *_: Array) -> Array:
        return (self.terms["sd"].value ** 2 / self._predictors[0][1].value)[..., None]

    def mean_expression(self, *_: Expr) -> Expr:
        return self.centre

    def __repr__(self) -> str:
        is_zero = self.centre.size == 1 and ir.is_fixed(self.centre) and not self.centre.value.any()
        mean = "" if is_zero else f", mean={self.centre!r}"
        return f"AR({self.arguments['coefficients']!r}, {self.arguments['sd']!r}{mean})"
