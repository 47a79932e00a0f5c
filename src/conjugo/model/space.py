"""The unconstrained coordinates that samplers and optimisers move in."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.model.structure import Parameter


def split_columns(symbols: Sequence[Expr], rows: Array) -> dict[str, Array]:
    """Rows of flattened variables, one after another, as an array of draws for each variable."""
    stops = np.cumsum([symbol.size for symbol in symbols], dtype=int)
    return {
        symbol.attr.name: rows[:, stop - symbol.size : stop].reshape(len(rows), *symbol.shape)
        for symbol, stop in zip(symbols, stops, strict=True)
    }


def first_draw(draws: Mapping[str, Array]) -> dict[str, Array]:
    """As views, even of scalars."""
    return {name: rows[0, ...] for name, rows in draws.items()}


def with_element(
    draw: Mapping[str, Array], name: str, element: int, numbers: Array | float
) -> dict[str, Array]:
    """Copies of one draw, with one element of a variable at each of the `numbers`."""
    numbers = np.atleast_1d(numbers)
    rows = {key: np.broadcast_to(one, (len(numbers), *one.shape[1:])) for key, one in draw.items()}
    rows[name] = rows[name].copy()
    rows[name].reshape(len(numbers), -1)[:, element] = numbers
    return rows


class Space:
    """Continuous parameters as functions of free real variables, which are flattened into one vector."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.parameters = list(parameters)
        self.free: list[Expr] = []
        self.values: dict[str, Expr] = {}
        self.standardised: dict[str, Expr] = {}  # the free variable of each that is location + scale * it
        self.log_jacobian = ir.constant(0)
        for parameter in self.parameters:
            support = parameter.support
            self.free.append(ir.variable(None, support.free_shape(parameter.shape)))
            # A limit may be an earlier parameter; the Jacobian is then triangular.
            value, log_jacobian = self.express(*support.constrain(self.free[-1], parameter.shape))
            self.values[parameter.name] = value
            self.log_jacobian += log_jacobian
        self.dimension = sum(symbol.size for symbol in self.free)
        self.plain: Space | None = None  # see `changed`
        self.replacements: Mapping[Expr, Expr] = {}
        self.phases: Collection[str] = ()

    def changed(
        self,
        old: Mapping[str, Expr],
        new: Mapping[str, Expr],
        log_jacobian: Expr,
        replacements: Mapping[Expr, Expr],
        phases: Collection[str],
    ) -> Self:
        """The space with other coordinates for some parameters.

        `old` gives their present coordinates from the new ones. `new` gives the new ones from the present
        ones and the values of other parameters. Both are written in the same free variables.
        `replacements` rewrite a curve for the values that this, the `plain` space, gives the new coordinates.
        Those of `phases` are logits of the share of a turn.
        """
        free = {one.name: symbol.attr.name for one, symbol in zip(self.parameters, self.free, strict=True)}
        space, inverses = copy(self), dict(zip(free.values(), self._inverses, strict=True))
        *values, before = ir.substitute(
            [*self.values.values(), self.log_jacobian], {free[name]: one for name, one in old.items()}
        )
        space.values, space.log_jacobian = dict(zip(free, values, strict=True)), before + log_jacobian
        inverses |= {free[name]: ir.substitute([one], inverses)[0] for name, one in new.items()}
        space._inverses = list(inverses.values())
        space.plain, space.replacements, space.phases = self, replacements, phases
        return space

    def stepped(self, position: Array, steps: Array) -> Array:
        """A position after each row of steps. A phase goes round its circle, which has no ends."""
        positions, own = position + steps, self.of(self.phases)
        share = 1 / (1 + np.exp(-position[own]))
        shares = (share + share * (1 - share) * steps[:, own]) % 1
        positions[:, own] = np.log(shares / (1 - shares))
        return positions

    @cached_property
    def owners(self) -> np.ndarray:
        """For each coordinate, the position of its parameter."""
        return np.repeat(np.arange(len(self.free)), [free.size for free in self.free])

    def of(self, names: Collection[str]) -> np.ndarray:
        """Flags for the coordinates of these parameters."""
        return np.array([parameter.name in names for parameter in self.parameters], bool)[self.owners]

    @cached_property
    def smallest_first(self) -> np.ndarray:
        """The coordinates by the size of their parameter, so that scales and shapes come before effects."""
        return np.argsort(np.bincount(self.owners)[self.owners], kind="stable")

    def express(self, *expressions: Expr) -> list[Expr]:
        """Expressions of the parameters, rewritten in the free variables."""
        return ir.substitute(expressions, self.values)

    def log_density(self, log_joint: Expr) -> Expr:
        return self.express(log_joint)[0] + self.log_jacobian

    def constrain(self, positions: Array, others: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Draws of the parameters from rows of coordinates. `others` has draws of any further variables."""
        known = {**(others or {}), **split_columns(self.free, positions)}
        draws = ir.evaluate_draws(list(self.values.values()), known, len(positions))
        return dict(zip(self.values, draws, strict=True))

    def split(self, position: Array) -> dict[str, Array]:
        """The free variables at one position."""
        return first_draw(split_columns(self.free, position[None]))

    def at(self, position: Array) -> dict[str, Array]:
        """The parameters at one position."""
        return first_draw(self.constrain(position[None]))

    @cached_property
    def _inverses(self) -> list[Expr]:
        return [parameter.support.unconstrain(parameter.symbol) for parameter in self.parameters]

    def unconstrain(self, draws: Mapping[str, Any], count: int) -> Array:
        """Rows of coordinates from draws of the parameters."""
        parts = ir.evaluate_draws(self._inverses, draws, count)
        return np.hstack([np.empty((count, 0)), *(part.reshape(count, -1) for part in parts)])

    def with_values(self, position: Array, draw: Mapping[str, Array]) -> Array:
        """A position with the parameters that one `draw` has at those values, where they are in range."""
        (moved,) = self.unconstrain({**self.constrain(position[None]), **draw}, 1)
        return np.where(np.isfinite(moved), moved, position)
