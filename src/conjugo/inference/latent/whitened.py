"""A latent Gaussian model in coordinates where it is nearly standard normal.

The latents are mean(t) + root(t) @ noise, where the mean and the root are those of the surrogate at the
hyperparameters t. Any such map leaves the posterior exact, since the density is the model's own.
"""

import itertools
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.codegen import Instance, Program
from conjugo.engines.latent.chain import StagedTarget
from conjugo.inference.latent.surrogate import Surrogate
from conjugo.ir import Array, Expr
from conjugo.model import Space, Structure
from conjugo.model.space import split_columns
from conjugo.reduce.latent.rule import LatentRoute
from conjugo.reduce.latent.selection import is_boxed

_MOST_MEASURED = 6e6  # numbers, over the draws of one match
_FEWEST_MEASURED = 6
_LONG = 1000  # elements, whose draws may stay in single precision


def flattened(expressions: list[Expr]) -> Expr:
    return ir.concatenate([ir.zeros((0,)), *(one.reshape(-1) for one in expressions)])


def _parts(rows: Array, likes: list[Expr]) -> list[Array]:
    return np.split(rows, np.cumsum([one.size for one in likes])[:-1], axis=-1)


class Whitened:
    """A *position* is the hyperparameters' free coordinates followed by the latents.

    `log_weight` is the log density in those coordinates and the `noise`, plus |noise|^2 / 2. It also reads
    the `numbers` of the last `match`.
    """

    def __init__(self, structure: Structure, route: LatentRoute) -> None:
        self.system = system = route.system
        self.space = space = Space(
            one for name, one in structure.parameters.items() if name not in system.values
        )
        self._origin, self._reference = (
            ir.variable(None, (space.dimension,)),
            ir.variable(None, (system.size,)),
        )
        steps = flattened(space.free) - self._origin
        self._surrogates = [Surrogate.of(rows, steps) for rows in system.approximated.values()]
        weights = {
            (one.rows, *pair): one.factor * weight
            for one in self._surrogates
            for pair, weight in one.weights.items()
        }
        precision = system.precision(weights)
        self.root = root = route.root(precision)
        self.noise, self._trend = (
            ir.variable(None, (root.size,)),
            ir.variable(None, (space.dimension, system.size)),
        )
        # The mean is one Newton step from a reference. An inexact root needs that to follow the
        # hyperparameters.
        reference = self._reference + (steps @ self._trend if route.split and space.dimension else 0)
        (slope,) = system.at(reference, self._surrogate_slope(steady=not route.split))
        step = root.solve(slope) + root.colour(self.noise)
        self._joint = space.log_density(system.whole_density(structure))
        self.latents, self._rest = space.express(
            reference + step, (self.noise**2).sum() / 2 - root.log_root - root.surplus(self.noise)
        )
        if route.split and not self._surrogates:
            # A quadratic is known from its value, slope and curvature, which is quicker than reading the
            # rows.
            bend = precision.times(step)
            value, slope = space.express(
                system.at(reference, self._joint)[0] + (slope - bend / 2) @ step, slope - bend
            )
        else:
            value, slope = system.at(self.latents, self._joint, system.gradient(self._joint))
        self.log_weight, self._slope = value + self._rest, slope
        self.numbers = {self._trend: np.zeros(self._trend.shape)}

    def _surrogate_slope(self, *, steady: bool) -> Expr:
        """A sum over rows that no hyperparameter enters is taken apart, so that it is formed only once."""
        system, together, apart = self.system, self.system.quadratic_density, ir.constant(0)
        for factor, summed in (term for one in self._surrogates for term in one.terms):
            if steady and summed.variables.isdisjoint(self.space.values):
                apart += factor * system.gradient(summed)
            else:
                together += factor * summed
        return system.gradient(together) + apart

    @cached_property
    def _stages(self) -> tuple[StagedTarget, list[Expr]]:
        """With what `prepare` holds, as expressions of the numbers."""
        system = self.system
        pulled = ir.pull_back([(self.latents, self._slope), (self._rest, ir.constant(1))], [self.noise])
        boxed = [one.support.contains(system.values[one.name]) for one in system.parameters if is_boxed(one)]
        outside = system.at(self.latents, ir.add_all((1 - inside).sum() for inside in boxed))
        outputs = [self.log_weight, *pulled, self.latents, *outside]
        (weight, *written), prepared = ir.hoisted(outputs, self.noise.variables)
        steps, held = ir.hoisted(list(prepared.values()), ir.variables_in(self.space.free))
        prepare = Program(self.space.free, ir.constant(0), steps, list(held), calls=20_000)
        weigh = Program([self.noise], weight, written, list(prepared), calls=50_000)
        return StagedTarget(prepare, weigh, np.zeros(prepare.held_size)), list(held.values())

    @property
    def target(self) -> StagedTarget:
        return self._stages[0]

    @cached_property
    def _measure(self) -> Instance:
        measures = self.space.express(*(one for surrogate in self._surrogates for one in surrogate.measures))
        centres = [one for surrogate in self._surrogates for one in surrogate.centres]
        return Program(
            [*self.space.free, *self.system.symbols], self._joint, measures, centres, calls=1
        ).instance()

    def joint(self, position: Array) -> float:
        """The log density as written, with no limits on the latents."""
        value = self._measure(position)[0]
        return value if np.isfinite(value) else -np.inf

    def _measured(self, positions: Array) -> list[list[Array]]:
        likes = [one for surrogate in self._surrogates for one in surrogate.measures]
        parts = iter(_parts(self._measure.many(positions)[1], likes))
        return [list(itertools.islice(parts, len(one.measures))) for one in self._surrogates]

    def match(self, positions: Array) -> None:
        """Fit the surrogates to these."""
        if self._surrogates:
            most = max(_FEWEST_MEASURED, int(_MOST_MEASURED / self._measure.program.output_size))
            positions = positions[np.linspace(0, len(positions) - 1, min(most, len(positions)), dtype=int)]
        middle, size = positions.mean(0), self.space.dimension
        if self._surrogates:
            found = zip(self._surrogates, self._measured(middle[None]), strict=True)
            centres = [[rows[0] for rows in parts[: len(one.centres)]] for one, parts in found]
            self._measure.held[:] = np.concatenate(list(itertools.chain(*centres)))
            for one, measured, own in zip(self._surrogates, self._measured(positions), centres, strict=True):
                self.numbers |= one.match(measured, own, positions[:, :size] - middle[:size])
        self.refer_to(middle[:size], middle[size:])

    def refer_to(self, hypers: Array, latents: Array, trend: Array | None = None) -> None:
        """Take the mean from these latents, which move with each hyperparameter by a row of `trend`."""
        self.numbers |= {self._origin: hypers, self._reference: latents} | (
            {} if trend is None else {self._trend: trend}
        )
        (target, held), named = (
            self._stages,
            {symbol.attr.name: value for symbol, value in self.numbers.items()},
        )
        target.held[:] = np.concatenate([np.empty(0), *(one.ravel() for one in ir.evaluate(held, named))])

    def values(self, positions: Array) -> dict[str, Array]:
        """The parameters. Those that are latents as they stand are views of the positions."""
        hypers, latents = np.hsplit(positions, [self.space.dimension])
        draws, values = (
            self.space.constrain(hypers) | split_columns(self.system.symbols, latents),
            self.system.values,
        )
        draws = {
            name: rows.astype(float, copy=False) if rows[0].size < _LONG else rows
            for name, rows in draws.items()
        }
        others = {name: value for name, value in values.items() if value.op != "variable"}
        draws |= zip(others, ir.evaluate_draws(list(others.values()), draws, len(positions)), strict=True)
        return {name: draws[name] for name in (*self.space.values, *values)}
