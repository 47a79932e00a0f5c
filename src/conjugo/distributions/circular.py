"""Families of angles."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.algebra import log_average, per_group
from conjugo.distributions.domains import POSITIVE, REAL
from conjugo.distributions.supports import Interval
from conjugo.distributions.univariate import Univariate
from conjugo.ir import Array, Expr, Shape

_TURN = 2 * math.pi
_LARGE = 15.0  # where both series for I0 are good to 13 digits (Abramowitz and Stegun 9.6.12 and 9.7.1)
_POWER_SERIES = [math.factorial(k) ** -2.0 for k in range(29)]
_ASYMPTOTIC = list(
    itertools.accumulate(((2 * k - 1) ** 2 / (8 * k) for k in range(1, 21)), operator.mul, initial=1.0)
)


def _polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    return functools.reduce(
        lambda total, one: total * x + one, coefficients[-2::-1], ir.constant(coefficients[-1])
    )


def _log_scaled_bessel(kappa: Expr) -> Expr:
    """log I0(kappa) - kappa."""
    small = ir.log(_polynomial(_POWER_SERIES, 0.25 * ir.square(kappa))) - kappa
    large = ir.log(_polynomial(_ASYMPTOTIC, 1 / kappa)) - 0.5 * ir.log(_TURN * kappa)
    return ir.where(kappa < _LARGE, small, large)


def _log_density_at(angle: Expr, kappa: Expr) -> Expr:
    constant = per_group(_log_scaled_bessel, kappa) + math.log(_TURN)
    return -2 * kappa * ir.square(ir.sin(0.5 * angle)) - constant


def _reach(start: Expr, kappa: Expr) -> Expr:
    """The angle from the centre at which the density is negligible beside that at `start`."""
    return ir.minimum(ir.sqrt(ir.square(start) + 160 / kappa), math.pi)


def _turns(angle: Expr) -> Expr:
    return ir.floor(angle / _TURN + 0.5)


def _unwound(angle: Expr, kappa: Expr) -> tuple[Expr, Expr]:
    """The integral of the density from the side opposite the centre, as whole turns and a signed tail."""
    turns = _turns(angle)
    rest = angle - _TURN * turns
    depth = ir.minimum(ir.where(rest < 0, -rest, rest), math.pi)
    end = _reach(depth, kappa)
    tail = ir.exp(log_average(lambda u: _log_density_at(u, kappa[..., None]), depth, end)) * (end - depth)
    return turns + (rest >= 0), ir.where(rest < 0, tail, -tail)


def _log_arc(start: Expr, stop: Expr, kappa: Expr) -> Expr:
    (first, before), (last, after) = _unwound(start, kappa), _unwound(stop, kappa)
    return ir.log(ir.clip((last - first) + (after - before), 0, 1))


class VonMises(Univariate, stored_as="VonMises"):
    """Angles from -pi to pi, with density proportional to exp(kappa cos(x - loc)).

    Its `mean` is the mean direction, and its `var` the mean square of the shorter angle from there.

    Args:
        loc: The mean direction, in radians.
        kappa: The concentration. Near 0, all directions are equally likely.
    """

    domains: ClassVar = {"loc": REAL, "kappa": POSITIVE}
    reports_r2 = False
    support = Interval(-math.pi, math.pi)
    _unimodal = False

    def __init__(self, loc: Any, kappa: Any) -> None:
        super().__init__(loc=loc, kappa=kappa)

    def _log_density(self, x: Expr, loc: Expr, kappa: Expr) -> Expr:
        return _log_density_at(x - loc, kappa)

    def curves(self, x: Expr) -> list[Expr]:
        low, high, _ = ir.bounds(loc := self.terms["loc"])
        return [ir.sin(loc)] if high - low > _TURN else []

    def _log_cdf(self, x: Expr, loc: Expr, kappa: Expr) -> Expr:
        return _log_arc(-math.pi - loc, x - loc, kappa)

    def _log_survival(self, x: Expr, loc: Expr, kappa: Expr) -> Expr:
        return _log_arc(x - loc, math.pi - loc, kappa)

    def mean_expression(self, loc: Expr, kappa: Expr) -> Expr:
        low, high, _ = ir.bounds(loc)
        return loc if -math.pi <= low and high <= math.pi else loc - _TURN * _turns(loc)

    def _mean(self, loc: Array, kappa: Array) -> Array:
        return self.mean_expression(*self.terms.values()).value

    _mode = _mean

    def _var(self, loc: Array, kappa: Array) -> Array:
        size = self.terms["kappa"]

        def log_square(angle: Expr) -> Expr:
            return _log_density_at(angle, size[..., None]) + 2 * ir.log(angle)

        half = _reach(ir.constant(0), size) / 2
        inner, outer = (ir.exp(log_average(log_square, at * half, (at + 1) * half)) for at in range(2))
        return (2 * half * (inner + outer)).value

    def _draw(self, generator: Generator, size: Shape, loc: Array, kappa: Array) -> Array:
        return generator.vonmises(self._mean(loc, kappa), kappa, size)
