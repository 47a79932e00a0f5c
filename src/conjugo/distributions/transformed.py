"""The exact distribution of a monotone function of a continuous variable."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.algebra import LOG_TWO
from conjugo.distributions.supports import Interval, plain
from conjugo.distributions.univariate import Univariate, Wrapper
from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Array, Expr, Shape

Function = Callable[[Expr], Expr]


class Scale(NamedTuple):
    """A monotone function on the numbers from `low` to `high`. `log_slope` is that of its inverse."""

    forward: Function
    inverse: Function
    log_slope: Function
    low: float = -math.inf
    high: float = math.inf
    increasing: bool = True


@dataclass(frozen=True)
class Power:
    exponent: float

    def __call__(self, x: Expr) -> Expr:
        return x**self.exponent


@dataclass(frozen=True)
class Ratio:
    """(a x + b) / (c x + d). Scalings, shifts, reciprocals and odds are such, and so is a run of them."""

    a: float
    b: float
    c: float = 0.0
    d: float = 1.0

    def __call__(self, x: Expr) -> Expr:
        top, bottom = (
            shift + slope * x if slope else ir.constant(shift)
            for slope, shift in ((self.a, self.b), (self.c, self.d))
        )
        return top / bottom

    @property
    def __name__(self) -> str:
        return repr(self(ir.variable("x")))

    @property
    def determinant(self) -> float:
        return self.a * self.d - self.b * self.c

    @property
    def inverse(self) -> Ratio:
        return Ratio(self.d, -self.b, -self.c, self.a).after(Ratio(1, 0))

    def log_slope_of_inverse(self, y: Expr) -> Expr:
        bottom = ir.square(self.a - self.c * y) if self.c else ir.constant(self.a**2)
        return math.log(abs(self.determinant)) - ir.log(bottom)

    def after(self, inner: Ratio) -> Ratio:
        """The composition, scaled so that equal functions are equal."""
        a, b = self.a * inner.a + self.b * inner.c, self.a * inner.b + self.b * inner.d
        c, d = self.c * inner.a + self.d * inner.c, self.c * inner.b + self.d * inner.d
        return Ratio(*(part / (d or c or 1) + 0.0 for part in (a, b, c, d)))


_SCALES = {
    "logit": Scale(ir.logit, ir.expit, lambda y: -ir.softplus(y) - ir.softplus(-y), 0, 1),
    "log": Scale(ir.log, ir.exp, lambda y: y, 0),
    "exp": Scale(ir.exp, ir.log, lambda y: -ir.log(y)),
    "expit": Scale(ir.expit, ir.logit, lambda y: -ir.log(y) - ir.log1p(-y)),
    "sqrt": Scale(ir.sqrt, ir.square, lambda y: ir.log(y) + LOG_TWO, 0),
    "square": Scale(ir.square, ir.sqrt, lambda y: -0.5 * ir.log(y) - LOG_TWO, 0),
    "reciprocal": Scale(lambda x: 1 / x, lambda y: 1 / y, lambda y: -2 * ir.log(y), 0, increasing=False),
}


def _applied(function: Function, values: Any) -> Array:
    return ir.as_expr(function(ir.constant(values))).value


def _log_size(value: Expr) -> Expr:
    """log |value|, factor by factor, so that an exponential among them cannot underflow."""
    if value.op in ("multiply", "divide"):
        left, right = map(_log_size, value.args)
        return left + right if value.op == "multiply" else left - right
    if value.op == "negative":
        return _log_size(value.args[0])
    return ir.log(value if value.op in ("exp", "expit") else abs(value))


def _custom_scale(base: Univariate, forward: Function, inverse: Function) -> Scale:
    """A scale from a user's pair of functions, checked at points across the distribution."""
    known = base.support.bounds()
    free = ir.constant(np.linspace(-2.9, 3.1, 25))
    x = Interval(known.low, known.high).constrain(free, free.shape)[0].value
    if base.proper and not base.variables and not base.batch_shape:
        x = np.unique([*x, *base.quantile(np.linspace(0.001, 0.999, 25))])
    image = ir.as_expr(forward(ir.constant(x)))
    if image.variables or image.shape != x.shape:
        raise ConjugoError(
            f"A function that transforms {base!r} must map each number to one number, with no unknowns. "
            "In a model, apply it to the parameter with m.derive instead."
        )
    with np.errstate(all="ignore"):
        steps = np.diff(image.value)
        undone = _applied(forward, _applied(inverse, image.value))
        distinct = np.abs(steps) > 1e-9 * np.abs(image.value[1:])
    if np.isnan(image.value).any() or (steps[distinct] > 0).any() == (steps[distinct] < 0).any():
        raise ConjugoError(f"The function is not monotone over the values of {base!r}. Truncate it first.")
    back = _applied(inverse, image.value)
    inside = (known.low <= back) & (back <= known.high)
    if not (inside.mean() > 0.9 and np.allclose(undone, image.value, rtol=1e-6, atol=1e-9)):
        raise ConjugoError(f"The inverse does not undo the function on the values of {base!r}. Check both.")

    def log_slope(y: Expr) -> Expr:
        point = ir.variable(None, y.shape)
        return ir.replace([_log_size(ir.gradient(inverse(point), [point])[0])], {point: y})[0]

    return Scale(forward, inverse, log_slope, increasing=bool((steps[distinct] > 0).any()))


class Transformed(Wrapper, stored_as="Transformed"):
    """The distribution of a monotone function of a variable.

    Args:
        dist: The variable's distribution, which must be continuous.
        function: "logit", "log", "exp", "expit", "sqrt", "square" or "reciprocal"; or a function of
            expressions.
        inverse: The inverse of a function that is not named.
    """

    _unimodal = False

    def __init__(self, dist: Univariate, function: str | Function, inverse: Function | None = None) -> None:
        super().__init__(dist=dist, function=function, inverse=inverse)

    def __repr__(self) -> str:
        function = self.arguments["function"]
        return f"{self._base!r}.transformed({getattr(function, '__name__', repr(function))})"

    def _check_structure(self) -> None:
        if not isinstance(self._base, Univariate) or self._base.event_ndim or self._base.has_atoms:
            raise ConjugoError(
                f"Only a continuous distribution of one number can be transformed, not {self._base!r}. "
                "Apply the function to its draws instead."
            )

    def _check_values(self) -> None:
        known, scale = self._base.support.bounds(), self._scale
        if known.low < scale.low or known.high > scale.high:
            needed = Interval(scale.low, scale.high)
            raise ConjugoError(
                f"The {self.arguments['function']} scale needs {needed.description}, "
                f"but a value of {self._base!r} is {self._base.support.description}. Truncate it first."
            )

    @functools.cached_property
    def _scale(self) -> Scale:
        _, function, inverse = self.arguments.values()
        if isinstance(function, Ratio):
            rises = function.determinant > 0
            return Scale(function, function.inverse, function.log_slope_of_inverse, increasing=rises)
        if callable(function) and callable(inverse):
            return _custom_scale(self._base, function, inverse)
        if callable(function):
            raise ConjugoError("Give the inverse too, as in transformed(cj.log1p, cj.expm1).")
        if function not in list(_SCALES):
            raise unknown_name("scale", function, _SCALES)
        return _SCALES[function]

    def _image(self, limit: Expr) -> Expr:
        image = self._scale.forward(limit)
        if ir.is_fixed(image) and np.isnan(image.value).any():  # as x / (1 + x) is at infinity
            image = self._scale.forward(ir.clip(limit, -1e300, 1e300))
        return plain(image)

    @functools.cached_property
    def support(self) -> Interval:
        first, last = map(self._image, self._base.support.limits)
        low, high = self._oriented(first, last)
        if isinstance(self.arguments["function"], Ratio):  # at its pole, the sign of infinity is arbitrary
            low = plain(ir.where(low < math.inf, low, -math.inf))
            high = plain(ir.where(high > -math.inf, high, math.inf))
        return Interval(low, high)

    def _log_density(self, y: Expr) -> Expr:
        x = self._scale.inverse(y)
        return self._base.log_density(x) + self._scale.log_slope(y)

    def _logpdf(self, y: Array) -> Array:
        x = _applied(self._scale.inverse, y)
        direct = self._base.logpdf(x) + _applied(self._scale.log_slope, y)
        low, high = self._resolved
        # Where x rounds to an end of its range, the expression still cancels the function and its inverse.
        result = np.where((x < low) | (x > high), super()._logpdf(y), direct)
        if not np.isnan(result).any():
            return result
        # At an edge, opposite infinities meet: take the limit from inside.
        inward = np.where(y < self._ends[1], 1, -1)
        near, nearer = (
            super(Transformed, self)._logpdf(y + inward * np.maximum(tiny, np.abs(y) * step))
            for tiny, step in ((1e-50, 1e-12), (1e-100, 1e-14))
        )
        limit = np.where(np.abs(nearer - near) < 1e-9, nearer, np.where(nearer > near, math.inf, -math.inf))
        return np.where(np.isnan(result), limit, result)

    def _base_tail(self, y: Expr, upper: bool) -> Expr:
        tail = self._base._log_survival if upper == self._scale.increasing else self._base._log_cdf
        return tail(self._scale.inverse(y), *self._base.terms.values())

    def _log_cdf(self, y: Expr) -> Expr:
        return self._base_tail(y, upper=False)

    def _log_survival(self, y: Expr) -> Expr:
        return self._base_tail(y, upper=True)

    @functools.cached_property
    def _resolved(self) -> tuple[Array, Array]:
        """The range of X in which a float holds enough digits for a function that stretches an end."""
        low, high = self._base._ends
        stretched = [np.isinf(_applied(self._scale.forward, end)) for end in (low, high)]
        with np.errstate(all="ignore"):
            inner = [np.fmax(low + np.maximum(1e-4 * abs(low), 1e-290), -1e290)]
            inner.append(np.fmin(high - np.maximum(1e-4 * abs(high), 1e-290), 1e290))
        return np.where(stretched[0], inner[0], low), np.where(stretched[1], inner[1], high)

    def _oriented(self, below: Any, above: Any) -> tuple[Any, Any]:
        return (below, above) if self._scale.increasing else (above, below)

    def _quantile_of_logs(self, log_below: Array, log_above: Array) -> Array:
        x = self._base._quantile_of_logs(*self._oriented(log_below, log_above))
        x, log_below, log_above = np.broadcast_arrays(x, log_below, log_above)
        y, (low, high) = np.array(_applied(self._scale.forward, x)), self._resolved
        blurred = ((x < low) | (x > high)) & (np.minimum(log_below, log_above) > -math.inf)
        if blurred.any():
            y[blurred] = self._where(blurred)._search(log_below[blurred], log_above[blurred])
        return y

    def _quantile(self, below: Array, above: Array) -> Array:
        return self._quantile_of_logs(np.log(below), np.log(above))

    def _pieces(self) -> list[tuple[Any, Univariate]]:
        pieces = self._base._pieces()
        return [(weight, self.unchecked(**dict(self.arguments, dist=piece))) for weight, piece in pieces]

    def _moment(self, centre: Any, power: int) -> Any:
        if (moments := self._base._moments_on(self.arguments["function"])) is None:
            return super()._moment(centre, power)
        mean, variance = moments
        return mean - centre if power == 1 else variance + (mean - centre) ** 2

    def _draw(self, generator: Generator, size: Shape) -> Array:
        x, (low, high) = self._base.draw(generator, size or (1,)), self._resolved
        y = np.array(_applied(self._scale.forward, x))
        for blurred, limit, upper in ((x < low, low, False), (x > high, high, True)):
            if blurred.any():  # draw again within that tail, on the new scale
                tail = np.broadcast_to(self._base._tail(limit, upper), x.shape)[blurred]
                near = tail - generator.standard_exponential(tail.shape)
                far = np.log(-np.expm1(near))
                y[blurred] = self._where(blurred)._search(
                    *self._oriented(*((far, near) if upper else (near, far)))
                )
        return y.reshape(size)
