"""An exponential family that the user defines, with its conjugate prior handled by quadrature."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions.base import exponential, finished
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.numerics.quadrature import Integrand
from conjugo.tables import as_numbers
from conjugo.tools.numerical_distribution import NumericalDistribution
from conjugo.tools.ranges import RangeIntegrals, RangeMap, integrate_range, maximise_range

Function = Callable[..., Any]

_LARGEST_ERROR = 1e-4  # of an integral, relative to it
_INNER_EXTENT = 300.0  # so that one parameter can follow the other's square to the end of its range
_BLOCK = 2000  # integrals computed together


def _functions(name: str, given: Any) -> tuple[Function, ...]:
    functions = tuple(given) if isinstance(given, Sequence) else (given,)
    if not functions or not all(map(callable, functions)):
        raise ConjugoError(f"{name} must be a function of NumPy arrays, or a list of them, but is {given!r}.")
    return functions


class ExponentialFamily:
    """An exponential family that you define, with its conjugate priors.

    One observation y has the density `exp(c0(theta) + sum of c[j](theta) * k[j](y) + h(y))`. All the
    functions work on NumPy arrays. For two parameters, `c0` and each `c` take two arguments.

    Args:
        c0: The term that depends on theta alone.
        c: The natural parameters, as a list of functions of theta.
        k: The sufficient statistics, as a list of functions of y.
        h: The term that depends on y alone. It is 0 if it is left out.
        bounds: The range (low, high) of theta, or a pair of ranges for two parameters.

    Examples:
        >>> waits = cj.ExponentialFamily(np.log, [np.negative], [lambda y: y], bounds=(0, np.inf))
        >>> print(f"{waits.prior(e0=1, e=[1]).update([2, 5]).mean():.3f}")
        0.500
    """

    def __init__(
        self, c0: Function, c: Any, k: Any, h: Function | None = None, *, bounds: Any = (-math.inf, math.inf)
    ) -> None:
        self.c = (*_functions("c0", [c0]), *_functions("c", c))
        self.k = (lambda _: 1, *_functions("k", k), *_functions("h", [(lambda _: 0) if h is None else h]))
        if len(self.c) != len(self.k) - 1:
            raise ConjugoError(
                f"c has {len(self.c) - 1} functions and k has {len(self.k) - 2}. Give one k for each c."
            )
        limits = as_numbers("bounds", bounds)
        if limits.shape not in ((2,), (1, 2), (2, 2)) or not (limits[..., 0] < limits[..., 1]).all():
            raise ConjugoError(
                f"bounds must be (low, high) with low below high, or two such pairs, but is {bounds!r}. Use "
                "np.inf for no limit, and a Model for more than two parameters."
            )
        self.lines = tuple(RangeMap(low, high) for low, high in limits.reshape(-1, 2).tolist())

    def prior(self, e0: float, e: Any) -> ConjugateDistribution:
        """The conjugate prior, proportional to `exp(e0 * c0(theta) + sum of e[j] * c[j](theta))`.

        Args:
            e0: The number of observations that the prior is worth.
            e: The sum of each sufficient statistic over those observations.

        Returns:
            A distribution with the usual summaries, `update(y)`, `predictive(y)` and `log_evidence`.
        """
        exponents = np.append(as_numbers("e0", e0), as_numbers("e", e))
        if np.ndim(e0) or len(exponents) != len(self.c) or not np.isfinite(exponents).all():
            raise ConjugoError(
                f"The prior needs a finite e0, and {len(self.c) - 1} in e, but got {e0!r} and {e!r}."
            )
        return ConjugateDistribution(self, exponents)

    def statistics(self, y: Array) -> Array:
        """A row (1, k..., h) for each observation, and zeros for one that is missing."""
        present = ~np.isnan(y).all(tuple(range(1, y.ndim)))
        table = np.zeros((len(y), len(self.k)))
        for column, function in enumerate(self.k):
            with np.errstate(all="ignore"):
                values = np.asarray(function(y[present]), dtype=float)
            if values.shape not in ((), (present.sum(),)):
                raise ConjugoError(
                    f"k and h must give one number for each row of y, but one gave {values.shape}."
                )
            table[present, column] = values
        return table

    def totals(self, y: Any) -> Array:
        """The number of observations, and the sums of each k and of h."""
        rows = np.atleast_1d(as_numbers("y", y))
        table = self.statistics(rows)
        valid = np.isfinite(table).all(1)
        if not valid.all():
            row = valid.argmin()
            raise ConjugoError(
                f"y is {ir.describe_numbers(rows[row])} at row {row} (counting from 0), where k or h is not "
                "finite. Correct the value, or mark it missing with NaN."
            )
        return np.array([column.sum() for column in table.T])

    def log_likelihood(self, y: Any, *theta: Any) -> Expr:
        """The log likelihood of all of `y` at a model's parameters, for `m.add_logp`.

        Args:
            y: The observations.
            *theta: The model's parameter, or its two.
        """
        *totals, base = self.totals(y).tolist()
        return ir.as_expr(sum(total * c(*theta) for total, c in zip(totals, self.c, strict=True)) + base)

    def _kernel(self, exponents: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        """The unnormalised log density, and the most that rounding may have changed it."""
        terms = [
            np.where(weight == 0, 0, weight * c(*theta))
            for weight, c in zip(np.moveaxis(exponents, -1, 0), self.c, strict=True)
        ]
        logs = sum(terms, np.zeros(np.broadcast_shapes(*(part.shape for part in theta))))
        errors = np.fmin(2.0**-52 * sum(map(np.abs, terms), np.zeros_like(logs)), 1)
        return np.where(logs < math.inf, logs, -math.inf), errors

    def _integrand(self, exponents: Array, axis: int) -> Integrand:
        """For rows of exponents, the log density along one line, with any other integrated out."""
        line = self.lines[axis]

        def across(rows: np.ndarray, x: Array) -> RangeIntegrals:
            other = RangeMap(self.lines[1 - axis].low, self.lines[1 - axis].high, _INNER_EXTENT)

            def inner(problems: np.ndarray, at: Array) -> tuple[Array, Array]:
                pair = x[problems], other.back(at)
                logs, errors = self._kernel(exponents[rows[problems]], pair[::-1] if axis else pair)
                return logs + other.log_jacobian(pair[1]), errors

            return integrate_range(inner, other, len(x), thorough=False)

        def integrand(problems: np.ndarray, at: Array) -> tuple[Array, Array]:
            x = line.back(at)
            if len(self.lines) == 1:
                logs, errors = self._kernel(exponents[problems], [x])
            else:
                rows = np.broadcast_to(problems, x.shape).ravel()
                logs, errors = np.empty(x.shape), np.empty(x.shape)
                for start in range(0, x.size, _BLOCK):
                    block = slice(start, start + _BLOCK)
                    found = across(rows[block], x.ravel()[block])
                    logs.flat[block], errors.flat[block] = found.logs, found.errors
            return logs + line.log_jacobian(x), errors

        return integrand

    def _integrals(self, exponents: Array, axis: int = -1) -> RangeIntegrals:
        axis %= len(self.lines)
        return integrate_range(
            self._integrand(exponents, axis), self.lines[axis], len(exponents), thorough=True
        )


class ConjugateDistribution:
    """A conjugate prior or posterior. With two parameters, each summary has an entry for each.

    `log_evidence` is the log probability of all the observations that led from the first prior to this one.
    """

    def __init__(self, family: ExponentialFamily, exponents: Array, offset: float | None = None) -> None:
        self.family, self._exponents = family, exponents
        self._found = family._integrals(exponents[None])
        if not self._found.errors[0] < _LARGEST_ERROR:
            raise ConjugoError(
                f"The {'prior' if offset is None else 'posterior'} with {self._numbers()} is improper, or "
                "its integral is lost to rounding. Check the exponents, and that c0 and c are finite "
                "throughout bounds. If the data lie far from 0, centre them first."
            )
        self.log_normaliser = float(self._found.logs[0])
        self._offset = -self.log_normaliser if offset is None else offset
        self.log_evidence = self.log_normaliser + self._offset

    @property
    def e0(self) -> float:
        return float(self._exponents[0])

    @property
    def e(self) -> tuple[float, ...]:
        return tuple(self._exponents[1:].tolist())

    def update(self, y: Any) -> ConjugateDistribution:
        """The posterior after these observations, one to a row. NaN is missing."""
        totals = self.family.totals(y)
        return ConjugateDistribution(
            self.family, self._exponents + totals[:-1], self._offset + float(totals[-1])
        )

    def log_predictive(self, y: Any) -> Any:
        """The log density, or log probability, of each of `y` as the next observation."""
        values = as_numbers("y", y)
        rows = np.atleast_1d(values)
        table = self.family.statistics(rows)
        valid = np.isfinite(table).all(1) & (table[:, 0] == 1)
        distinct, which = np.unique(table[valid, :-1] + self._exponents, axis=0, return_inverse=True)
        normalisers, step = np.empty(len(distinct)), _BLOCK // 10
        for start in range(0, len(distinct), step):
            found = self.family._integrals(distinct[start : start + step])
            normalisers[start : start + step] = np.where(found.errors < 0.1, found.logs, math.nan)
        logs = np.where(table[:, 0] == 0, math.nan, -math.inf)
        logs[valid] = normalisers[which.ravel()] - self.log_normaliser + table[valid, -1]
        return logs if values.ndim else float(logs[0])

    def predictive(self, y: Any) -> Any:
        """The density, or probability, of each of `y` as the next observation."""
        return exponential(self.log_predictive(y))

    def logpdf(self, *theta: Any) -> Any:
        """The log density at a value of each parameter."""
        if len(theta) != len(self.family.lines):
            raise ConjugoError(f"Give one argument for each of the {len(self.family.lines)} parameters.")
        points = [as_numbers("theta", part) for part in theta]
        with np.errstate(all="ignore"):
            logs = self.family._kernel(self._exponents, points)[0] - self.log_normaliser
        for x, line in zip(points, self.family.lines, strict=True):
            logs = np.where(
                np.isnan(x), math.nan, np.where((x < line.low) | (x > line.high), -math.inf, logs)
            )
        return finished(logs, logs.shape)

    def pdf(self, *theta: Any) -> Any:
        return exponential(self.logpdf(*theta))

    @cached_property
    def marginals(self) -> tuple[NumericalDistribution, ...]:
        """The distribution of each parameter."""
        family, exponents = self.family, self._exponents[None]
        found = [*(family._integrals(exponents, axis) for axis in range(len(family.lines) - 1)), self._found]
        return tuple(
            NumericalDistribution(family._integrand(exponents, axis), line, found[axis])
            for axis, line in enumerate(family.lines)
        )

    def _each(self, summary: str, *arguments: Any) -> Any:
        """The parameters run along the last axis."""
        results = [getattr(marginal, summary)(*arguments) for marginal in self.marginals]
        return results[0] if len(results) == 1 else np.stack(results, -1)

    def mean(self) -> Any:
        return self._each("mean")

    def var(self) -> Any:
        return self._each("var")

    def sd(self) -> Any:
        return self._each("sd")

    def median(self) -> Any:
        return self._each("median")

    def cdf(self, x: Any) -> Any:
        return self._each("cdf", x)

    def quantile(self, q: Any) -> Any:
        return self._each("quantile", q)

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        """The equal-tailed interval."""
        low, high = self._each("interval", p)
        return low, high

    def hpd(self, p: float = 0.95) -> list[Any]:
        """The highest-density region as (low, high) pieces; with two parameters, such a list for each."""
        regions = [marginal.hpd(p) for marginal in self.marginals]
        return regions[0] if len(regions) == 1 else regions

    def mode(self) -> Any:
        """The joint mode."""
        if len(self.family.lines) == 1:
            return self.marginals[0].mode()
        first, second = self.family.lines

        def best_second(x: Array) -> Array:
            return maximise_range(lambda rows, at: self.logpdf(x[rows], second.back(at)), second, x.size)

        def profile(_: np.ndarray, at: Array) -> Array:
            x = first.back(at).ravel()
            return self.logpdf(x, second.back(np.clip(best_second(x), *second.scan(2)))).reshape(at.shape)

        with np.errstate(all="ignore"):
            place = maximise_range(profile, first, 1)
            inside = first.back(np.clip(place, *first.scan(2)))
            return np.append(first.back(place), second.back(best_second(inside)))

    def _numbers(self) -> str:
        return f"e0 = {self.e0:g} and e = ({', '.join(f'{value:g}' for value in self.e)})"

    def __repr__(self) -> str:
        mean, sd = (ir.describe_numbers(np.asarray(value)) for value in (self.mean(), self.sd()))
        summary = f"mean {mean}, sd {sd}, log evidence {self.log_evidence:.6g}"
        return f"Conjugate distribution with {self._numbers()}: {summary}"
