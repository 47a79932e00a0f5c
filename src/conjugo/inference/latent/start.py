"""The latent sampler's start: Newton steps in the latents, in turn with climbs in the hyperparameters."""

from collections.abc import Iterable

import numpy as np

from conjugo.engines.latent.chain import LatentChain, StagedTarget
from conjugo.inference.latent.newton import inner_mode
from conjugo.inference.latent.whitened import Whitened
from conjugo.ir import Array
from conjugo.numerics.density import Density
from conjugo.numerics.modes import Mode, of_weight
from conjugo.numerics.normal import NormalFit, fit_normal
from conjugo.numerics.targets import PythonTarget

_MOST_ROUNDS = 12
_SETTLED = 0.1  # twice a gain in log density
_WIDEST = 1.5  # sd of a first proposal, for a coordinate with no curvature
_DIFFERENCE = 1e-4


class Marginal:
    """The whitened density at zero noise, which is about the hyperparameters' marginal."""

    def __init__(self, target: StagedTarget, generator: np.random.Generator) -> None:
        self.chain = LatentChain(target, generator.bit_generator.random_raw(4), np.zeros(1, np.int64))
        self.target, self.size = target, self.chain.hypers
        self.density = Density(PythonTarget.of(self._with_gradient, self.size).instance(), self.size)

    def __call__(self, hypers: Array) -> float:
        self.chain.point[: self.size] = hypers
        return self.chain.evaluate()

    def values(self, points: Array) -> Array:
        return np.array(list(map(self, points)))

    def _with_gradient(self, hypers: Array) -> tuple[float, Array]:
        steps = _DIFFERENCE * np.eye(self.size)
        with np.errstate(all="ignore"):
            return self(hypers), (self.values(hypers + steps) - self.values(hypers - steps)) / (
                2 * _DIFFERENCE
            )

    def latents(self, hypers: Array) -> Array:
        self(hypers)
        return self.chain.latent_values.copy()

    def climb(self, start: Array, scale: Array | None = None) -> Mode:
        found = self.density.climb(start, self.chain.random, scale=scale, iterations=40, tolerance=0.01)
        return Mode(found.position, self(found.position), np.minimum(found.scale, _WIDEST), None)

    def with_normal_fit(self, mode: Mode) -> Mode:
        fit = fit_normal(self.density, mode.position, mode.scale, step=0.7)
        if fit is None or fit.sd.max() > 4 * _WIDEST:
            fit = NormalFit.diagonal(mode.position, mode.scale)
        return Mode(mode.position, mode.height, mode.scale, fit)


def _inner_mode(whitened: Whitened, marginal: Marginal, hypers: Array, start: Array) -> Array | None:
    """The latents' mode, near which the surrogate is left."""

    def step(latents: Array) -> tuple[float, Array, float]:
        position = np.concatenate([hypers, latents])
        if (height := whitened.joint(position)) == -np.inf:
            return height, latents, np.nan
        whitened.match(position[None])
        direction = marginal.latents(hypers) - latents
        # The slope along the step, by a difference.
        ahead = whitened.joint(np.concatenate([hypers, latents + _DIFFERENCE * direction]))
        return height, direction, abs(ahead - height) / _DIFFERENCE

    return inner_mode(step, start, _SETTLED)


def _follow(whitened: Whitened, marginal: Marginal, mode: Mode, latents: Array) -> None:
    """Give an inexact root the way in which the mean moves with each hyperparameter."""
    trend = np.zeros((marginal.size, len(latents)))
    for _ in range(4):
        whitened.refer_to(mode.position, latents, trend)
        latents = marginal.latents(mode.position)
        ends = np.array([marginal.latents(mode.position + step) for step in np.diag(mode.scale)])
        trend = np.nan_to_num((ends - latents) / mode.scale[:, None])
    whitened.refer_to(mode.position, latents, trend)


def first_mode(whitened: Whitened, marginal: Marginal, hypers: Array, *, split: bool) -> Mode | None:
    """It leaves the surrogate fitted there."""
    system = whitened.system
    latents = np.zeros(system.size)
    mode = Mode(hypers, -np.inf, np.ones(len(hypers)), None)
    for _ in range(_MOST_ROUNDS):
        found = _inner_mode(whitened, marginal, mode.position, latents)
        if found is None or (height := marginal(mode.position)) == -np.inf:
            return None
        latents = found
        if not marginal.size:
            break
        mode = marginal.climb(mode.position, mode.scale)
        ahead = marginal.latents(mode.position)
        latents = max(latents, ahead, key=lambda one: whitened.joint(np.r_[mode.position, one]))
        if mode.height - height < 0.5:
            break
    if split and marginal.size:
        _follow(whitened, marginal, mode, latents)
    return mode


def modes_of(marginal: Marginal, first: Mode, starts: Iterable[Array]) -> list[Mode]:
    """The first, with any others of weight that climbs from the starts reach."""
    modes = [marginal.with_normal_fit(first)]
    for start in (one for one in starts if marginal(one) > -np.inf):
        found = marginal.climb(start)
        if found.height > first.height - 10 and all(mode.distance(found.position) > 2 for mode in modes):
            modes.append(marginal.with_normal_fit(found))
    return of_weight(modes)
