"""Where the priors say that the parameters lie, in the coordinates that samplers move in."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Interval
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Parameter, Space, Structure

_DRAWS = 32
_FIFTH = _DRAWS // 5
_MOST_ELEMENTS = 200  # a larger parameter is nearly always a set of effects around zero
_VAGUE = 12.0  # a log or logit with a wider middle than this, as Gamma(0.01, rate=0.01) has, locates nothing
_JITTER = 2.0
_REACHES = (2.0, 10.0, 100.0, 1e4)
_STRETCHES = (1.0, 1.0, 1.0, 3.0, 100.0, 1e4)  # the data may pull a parameter far into its prior's tail


@dataclass(frozen=True, eq=False)
class Typical:
    """For each coordinate: a centre, a half-width for starts, and prior draws, which are NaN if it has none.

    `unbounded` marks the coordinates of real parameters, which could be anywhere.
    """

    centre: Array
    jitter: Array
    draws: Array
    unbounded: np.ndarray

    def near(self, count: int, generator: np.random.Generator) -> Array:
        """Points around the centre, in opposite pairs so that no side of it goes untried."""
        offsets = generator.uniform(-1, 1, ((count + 1) // 2, len(self.centre))) * self.jitter
        return np.asarray(
            self.centre + np.stack([offsets, -offsets], 1).reshape(-1, len(self.centre))[:count]
        )

    def far(self, count: int, generator: np.random.Generator) -> Array:
        """Prior draws and their mirror images, and points at many distances where a prior has no draws."""
        pairs, size = (count + 1) // 2, len(self.centre)
        reach = np.where(self.unbounded, np.resize(_REACHES, pairs)[:, None], 2 * _JITTER)
        stretch = np.where(self.unbounded, np.resize(_STRETCHES, pairs)[:, None], 1.0)
        blind = reach * generator.uniform(-1, 1, (pairs, size))
        middle = np.where(np.isnan(self.draws[0]), self.centre, np.median(self.draws, axis=0))
        draws = generator.permuted(self.draws, axis=0)[:pairs]
        offsets = np.where(np.isnan(draws), blind, stretch * (draws - middle))
        return np.asarray(middle + np.stack([offsets, -offsets], 1).reshape(-1, size)[:count])


def _is_real(parameter: Parameter) -> bool:
    support = parameter.support
    return isinstance(support, Interval) and support.low is support.high is None


def _free_draws(
    parameter: Parameter, prior: Distribution, known: Mapping[str, Array], generator: np.random.Generator
) -> Array | None:
    """Prior draws of a parameter's coordinates, given the `known` values of those before it."""
    needed = prior.variables | parameter.distribution.variables
    if not prior.proper or parameter.symbol.size > _MOST_ELEMENTS or not needed <= known.keys():
        return None
    if prior.event_ndim and parameter.symbol.attr.high == 1:  # simplexes and correlations have no units
        return None
    given = {name: np.broadcast_to(known[name], (_DRAWS, *known[name].shape)) for name in needed}
    try:
        numeric = prior.at_draws(given, _DRAWS, parameter.shape) if given else prior
        draws = numeric.draw(generator, (_DRAWS, *parameter.shape))
    except (ConjugoError, ValueError):
        return None
    support = parameter.support
    if isinstance(support, Interval) and support.high is None and support.limits[0].literal == 0:
        draws = np.log(draws)
    elif not _is_real(parameter):
        given[parameter.name] = np.sort(draws) if parameter.ordered else draws
        (draws,) = ir.evaluate_draws([support.unconstrain(parameter.symbol)], given, _DRAWS)
    return draws.reshape(_DRAWS, -1)


def _describe(parameter: Parameter, free: Expr, draws: Array | None) -> tuple[Array, Array, Array]:
    """The centre is the point of the prior's middle three fifths that is nearest to zero."""
    if draws is None:
        return np.zeros(free.size), np.full(free.size, _JITTER), np.full((_DRAWS, free.size), np.nan)
    low, high = np.sort(draws, axis=0)[[_FIFTH, -1 - _FIFTH]]
    useful = (high > low) & (high - low < (np.inf if _is_real(parameter) else _VAGUE))
    return (
        np.where(useful, np.clip(0, low, high), 0),
        np.where(useful, np.minimum(_JITTER, 1.5 * (high - low)), _JITTER),
        np.where(useful & np.isfinite(draws).all(0), draws, np.nan),
    )


def typical_points(model: Structure, space: Space, generator: np.random.Generator) -> Typical:
    """Where a parameter's prior was set aside, as for a maximum likelihood, that in `model` guides it."""
    priors = [
        one.distribution if one.distribution.proper else model.parameters.get(one.name, one).distribution
        for one in space.parameters
    ]
    parents = frozenset().union(*(prior.variables for prior in priors))
    known: dict[str, Array] = {}
    parts, unbounded = [(np.empty(0), np.empty(0), np.empty((_DRAWS, 0)))], [np.empty(0, bool)]
    with np.errstate(all="ignore"):
        for parameter, prior, free in zip(space.parameters, priors, space.free, strict=True):
            # Coordinates that a rewrite made, or standardised, are on a unit scale.
            as_written = parameter.name in model.parameters and parameter.name not in space.standardised
            draws = _free_draws(parameter, prior, known, generator) if as_written else None
            parts.append(_describe(parameter, free, draws))
            unbounded.append(np.full(free.size, as_written and _is_real(parameter)))
            known[free.attr.name] = parts[-1][0].reshape(free.shape)
            if (
                parameter.name in parents
                and (value := space.values[parameter.name]).variables <= known.keys()
            ):
                known[parameter.name] = np.asarray(ir.evaluate([value], known)[0])
    centre, jitter, draws = (np.hstack(part) for part in zip(*parts, strict=True))
    return Typical(centre, jitter, draws, np.hstack(unbounded))
