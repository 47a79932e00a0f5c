"""Families of long vectors that are completed where they are declared, since they need a length or labels."""

from __future__ import annotations

from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.random import Generator

from conjugo import ir
from conjugo.distributions.base import Distribution
from conjugo.distributions.real import Normal
from conjugo.distributions.supports import Interval
from conjugo.errors import ConjugoError, check_count
from conjugo.ir import Array, Expr, Shape
from conjugo.tables import Label


class Site(Protocol):
    """The variable that a family is declared for. The family's vectors run along its last axis."""

    name: str
    shape: Shape
    dimension: str | None
    labels: tuple[Label, ...] | None
    listed: int  # how many of the labels were listed with m.dimension, and did not come from rows
    observed: bool

    def hidden(self, role: str, prior: Distribution, length: int | None = None) -> Expr:
        """A further parameter, which summaries leave out. `length` replaces that of the last axis."""

    def steps(self) -> Expr | None:
        """The time of each label, counted in steps from the earliest, if they are not 0, 1, 2 and so on."""

    def runs_over_batch(self, expr: Expr) -> bool:
        """Whether an expression's last axis is named as the variable's last but one is."""

    def prior_draws(self, expr: Expr) -> Array | None:
        """Some draws of an expression, on a first axis, or None if its prior has none."""

    def record_error(self, share: Expr, variance: Expr) -> None:
        """Say what share of this variance each element misses, which fits and predictions then check."""


class Structured(Distribution):
    """A family that is completed by its declaration. One that `continues` gives `complete`."""

    event_ndim = 1
    support: Any = Interval(event_ndim=1)

    @property
    def is_sized(self) -> bool:
        """Whether it knows its length."""
        return True

    def declared(self, site: Site) -> Distribution | Expr:
        """The variable's distribution, or its value in terms of the site's hidden parameters."""
        return self

    def with_arguments(self, **changes: Any) -> Self:
        """With some arguments added or replaced, or removed if they are None."""
        arguments = {**self.arguments, **changes}
        return self.from_arguments({name: value for name, value in arguments.items() if value is not None})

    def complete(self, values: Array, generator: Generator | None) -> Array:
        """`values`, with each NaN drawn given the rest of its vector, or at its mean with no generator."""
        raise NotImplementedError

    def _mode(self, *numbers: Any) -> Any:
        return self._mean(*numbers)

    def marginals(self) -> Any:
        return Normal.unchecked(mean=self.mean(), sd=self.sd())


class AnyLength(Structured):
    """A family that takes its length from `length=`, from its declaration, or from the values it is given.

    The argument `elements` holds zeros, and only carries the length, which then grows with the model.
    """

    along: ClassVar = {"elements": -1}

    def __init__(self, length: int | None, **arguments: Any) -> None:
        if length is not None:
            check_count(f"{self.family}'s length", length)
            arguments["elements"] = _elements(length)
        super().__init__(**arguments)

    @property
    def is_sized(self) -> bool:
        return "elements" in self.arguments

    @property
    def event_shape(self) -> Shape:
        if not self.is_sized:
            raise ConjugoError(
                f"{self!r} has no length. Pass it to m.param with shape= or dims=, or give it length=."
            )
        return self.arguments["elements"].shape[-1:]

    def with_length(self, length: int, **changes: Any) -> Self:
        return self.with_arguments(elements=_elements(length), **changes)

    def _sized_for(self, shape: Shape) -> Self:
        return self.with_length(shape[-1]) if shape and not self.is_sized else self

    def declared(self, site: Site) -> Self:
        return self._sized_for(site.shape)

    def log_density(self, x: Any) -> Expr:
        x = ir.as_expr(x)
        return Distribution.log_density(self._sized_for(x.shape), x)

    def log_probability(self, x: Any, *, inside: bool = False) -> Expr:
        x = ir.as_expr(x)
        return Distribution.log_probability(self._sized_for(x.shape), x, inside=inside)

    def logpdf(self, x: Any) -> Any:
        return Distribution.logpdf(self._sized_for(np.shape(x)), x)


def _elements(length: int) -> Expr:
    """A node of its own: one shared by two variables would tie their lengths together."""
    return ir.broadcast_to(ir.constant(np.zeros(1)), (length,))


class Expansion(Structured):
    """A family that its declaration replaces by simpler ones, so that no model holds it."""

    def _log_density(self, x: Expr, *terms: Expr) -> Expr:
        raise ConjugoError(
            f"{self!r} is built from hidden parameters, and has no density of its own. Pass it straight to "
            "m.param."
        )


def by_draw(function: Any, shape: Shape, *arguments: tuple[Expr, int]) -> Array:
    """`function` of one batch member's arguments, for each member. Each is given with its event axes.

    What the members share is computed once, and memory does not grow with their number.
    """
    batch, count = shape[:-1], int(np.prod(shape[:-1]))
    symbols, draws = [], {}
    for expr, event_ndim in arguments:
        event = expr.shape[expr.ndim - event_ndim :]
        if expr.ndim == event_ndim:
            symbols.append(expr)
        else:
            symbols.append(ir.variable(None, event))
            draws[symbols[-1].attr.name] = np.broadcast_to(expr.value, batch + event).reshape(count, *event)
    return ir.evaluate_draws([function(*symbols)], draws, count)[0].reshape(shape)


def noise(generator: Generator | None, shape: Shape) -> Array:
    return np.zeros(shape) if generator is None else generator.standard_normal(shape)
