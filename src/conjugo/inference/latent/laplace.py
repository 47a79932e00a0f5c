"""Laplace's method over linked latent unknowns, with its exact gradient and a sampled check of its error.

The gradient follows the inner mode and its curvature, as in TMB (Kristensen and others 2016). The same
expression, at whitened draws of the latents in place of their mode, averages to the true marginal's gradient.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.codegen import Instance, Program
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.engines.latent.chain import StagedTarget
from conjugo.engines.latent.sampling import LatentSampler, Settings
from conjugo.errors import listed
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.irregularities import as_reported
from conjugo.inference.latent.newton import inner_mode
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.reduce.latent.system import LatentSystem

_CALLS = 1000  # about how often a search runs a program
_BATCH, _WARMUP, _RUNG = 16, 30, 400  # draws
_SETTLED = 1e-9  # a squared distance to the mode in standard deviations, which one more step squares


class SparseLaplace:
    """The log marginal density of the `outer` coordinates, with the system's unknowns integrated out."""

    nodes = 1

    def __init__(self, reduced: Structure, outer: Coordinates, system: LatentSystem) -> None:
        self._arguments, self.outer, self.system = (reduced, outer, system), outer, system
        self.exact = not system.approximated
        self.names = listed(as_reported(reduced, list(system.values)))
        self._latents, self._noise = (ir.variable(None, (system.size,)) for _ in range(2))
        (self._density,) = outer.express(system.whole_density(reduced))
        self._slope = system.at(self._latents, system.gradient(self._density))[0]
        self._factor = self._factorised(system.precision().entries)
        moved = self._latents + self._factor.colour(self._noise)
        self._log_weight = (
            system.at(moved, self._density)[0] - self._factor.log_root + (self._noise**2).sum() / 2
        )
        self._start, self._best, self._last = np.zeros(system.size), -math.inf, np.zeros(system.size)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process compiles its own code, and starts from the best inner mode so far."""
        return SparseLaplace, self._arguments, {"_start": self._start, "_best": self._best}

    def _factorised(self, entries: Expr) -> ir.SparseCholesky:
        return ir.SparseCholesky(
            self.system.sparsity, self.system.at(self._latents, *self.outer.express(entries))[0]
        )

    def _stepper(self, factor: ir.SparseCholesky) -> Instance:
        step, (height,) = factor.solve(self._slope), self.system.at(self._latents, self._density)
        return Program(
            [*self.outer.free, self._latents], height, [step, step @ self._slope], calls=_CALLS
        ).instance()

    @cached_property
    def _newton(self) -> Instance:
        return self._stepper(self._factor)

    @cached_property
    def _cautious(self) -> Instance:
        """With no negative curvature in any row, for points far from the mode."""
        weights = {key: ir.maximum(one, 0) * (key[1] == key[2]) for key, one in self.system.weights.items()}
        return self._stepper(self._factorised(self.system.precision(weights).entries))

    @cached_property
    def _with_gradient(self) -> Instance:
        free = self.outer.free
        along, *direct = ir.gradient(self._log_weight, [self._latents, *free])
        through = ir.pull_back([(self._slope, self._factor.solve(along))], free)
        slopes = list(map(ir.add, direct, through))
        return Program([*free, self._latents, self._noise], self._log_weight, slopes, calls=_CALLS).instance()

    def mode(self, position: Array) -> Array | None:
        def step(latents: Array) -> tuple[float, Array, float]:
            point = np.concatenate([position, latents])
            height, written = self._newton(point)
            if math.isfinite(height) and not math.isfinite(written[-1]):
                height, written = self._cautious(point)
            return height, written[:-1], written[-1]

        for start in (self._last, self._start, np.zeros(self.system.size)):
            if (found := inner_mode(step, start, _SETTLED)) is not None:
                self._last = found
                return found
        return None

    def _at(self, position: Array, latents: Array, noise: Array) -> tuple[Array, Array]:
        return self._with_gradient.many(
            np.hstack([np.tile(np.r_[position, latents], (len(noise), 1)), noise])
        )

    def __call__(self, position: Array) -> tuple[float, Array]:
        if (latents := self.mode(position)) is None:
            return -math.inf, np.zeros(len(position))
        value, gradient = self._with_gradient(np.concatenate([position, latents, np.zeros(len(latents))]))
        if value > self._best:
            self._start, self._best = latents, value
        return value + len(latents) * HALF_LOG_TWO_PI, gradient

    def conditional(self, expr: Expr, position: Array) -> tuple[Array, Array] | None:
        """The value and sd at the inner mode, of an expression that is linear in the latents."""
        if (linear := self.system.linear(expr)) is None or (latents := self.mode(position)) is None:
            return None
        system, values = self.system, self.outer.at(position) | {self._latents.attr.name: latents}
        value, variances = ir.evaluate(
            system.at(self._latents, linear, system.variances(linear, system.precision().entries)), values
        )
        return value, np.sqrt(variances)

    @cached_property
    def _staged(self) -> tuple[Program, list[Expr]]:
        """The log weight in the noise alone, which it also records, and all else that it reads."""
        noise = self._noise
        outputs = [self._log_weight, *ir.gradient(self._log_weight, [noise]), noise, ir.constant(0)]
        (weight, *written), held = ir.hoisted(outputs, noise.variables)
        return Program([noise], weight, written, list(held), calls=_CALLS), list(held.values())

    def chain(self, position: Array, seed: int) -> "NoiseChain | None":
        if (latents := self.mode(position)) is None:
            return None
        weigh, held = self._staged
        values = ir.evaluate(held, self.outer.split(position) | {self._latents.attr.name: latents})
        numbers = ir.variable(None, (weigh.held_size,))
        prepare = Program([], ir.constant(0), [numbers], [numbers], calls=1)
        target = StagedTarget(prepare, weigh, np.concatenate([one.ravel() for one in values]))
        sampler = LatentSampler(
            target, None, Settings(1, _WARMUP, threads=1, progress=False), np.random.SeedSequence(seed)
        )
        return NoiseChain(self, position, latents, sampler) if sampler.warm_up() else None


class NoiseChain:
    """Draws of the whitened latents at one position, which show what the approximation leaves out."""

    def __init__(
        self, laplace: SparseLaplace, position: Array, latents: Array, sampler: LatentSampler
    ) -> None:
        self._sampler, self._at = sampler, lambda noise: laplace._at(position, latents, noise)
        (self._value,), (self._gradient,) = self._at(np.zeros((1, len(latents))))

    def gradient_errors(self) -> Iterator[Array]:
        """Estimates of the true gradient less the approximation's, one from each batch of draws."""
        (chain,), noise = self._sampler.chains, np.empty((_BATCH, self._sampler.latents))
        chain.tune(self._sampler.tuning)
        self._sampler.stop[0] = 0
        while True:
            for _ in chain.fill(noise, np.empty(_BATCH)):
                pass
            yield self._at(noise)[1].mean(0) - self._gradient

    def value_error(self) -> float:
        """The true log marginal less the approximation."""
        from conjugo.engines.latent.ladder import log_integral

        return log_integral(self._sampler, lambda _: _RUNG)[0] - self._value
