"""Looking for mass in places that the draws did not visit."""

import numpy as np

from conjugo.engines.scouting import RIVAL_GAP, Scout
from conjugo.inference.discrete import prior_draw
from conjugo.inference.evidence.target import Target
from conjugo.inference.scouting import mixture_starts
from conjugo.ir import Array
from conjugo.model import Structure

_CLIMBS = 8  # from each kind of start
_MOST_DIMENSIONS = 100
_MOST_OPERATIONS = 1e6  # in one evaluation
_VALLEY = 3.0  # a fall in the log density that makes two summits separate modes


def prior_points(target: Target, like: Array, generator: np.random.Generator) -> Array:
    """The rows of `like`, with each parameter that has a proper prior of its own drawn from that."""
    rows = []
    for row in like:
        values = target.space.constrain(row[None])
        for parameter in target.space.parameters:
            if (drawn := prior_draw(parameter, values, generator)) is not None:
                values[parameter.name] = (np.sort(drawn) if parameter.ordered else drawn)[None]
        rows.append(target.space.unconstrain(values, 1)[0])
    return np.where(np.isfinite(rows), rows, like)


def _climbs(target: Target, starts: Array, generator: np.random.Generator) -> tuple[Array, Array]:
    seed = np.random.SeedSequence(int(generator.integers(2**53)))
    scout = Scout(target.with_gradient.instance(), target.dimension, seed)
    summits, masses = zip(*map(scout.climb, starts), strict=True)
    return np.array(summits), np.array(masses)


def summits(
    model: Structure, target: Target, draws: Array, generator: np.random.Generator
) -> tuple[Array, Array]:
    """Summits and their rough log masses. The first `_CLIMBS` were reached from the draws."""
    if not target.smooth or target.dimension > _MOST_DIMENSIONS or target.operations > _MOST_OPERATIONS:
        return draws[:0], np.empty(0)
    near = generator.choice(draws, _CLIMBS)
    mirrored = near * generator.choice([-1, 1], near.shape)
    mirrored[0] = -near[0]
    shuffled = generator.permuted(near, axis=1)[:2]
    starts = [near, mirrored, shuffled, prior_points(target, near, generator)]
    starts.append(generator.uniform(-2, 2, near.shape))
    seed = np.random.SeedSequence(int(generator.integers(2**53)))
    placed = mixture_starts(model, target.unknowns, target.with_gradient, _CLIMBS, seed)
    return _climbs(target, np.vstack(starts if placed is None else [*starts, placed]), generator)


def unvisited(target: Target, found: Array, masses: Array, draws: Array) -> list[str]:
    """The parameters that set apart a summit with much mass, if a valley parts it from the draws."""
    if not len(found) or (own := masses[:_CLIMBS].max()) == -np.inf:
        return []
    low, high, scale = draws.min(axis=0), draws.max(axis=0), draws.std(axis=0) + 1e-300
    for summit in found[masses > own - RIVAL_GAP]:
        if (outside := (summit < low) | (summit > high)).any():
            nearest = draws[abs((draws - summit) / scale).sum(axis=1).argmin()]
            logs = target(np.linspace(nearest, summit, 65))
            beyond = np.maximum.accumulate(logs[::-1])[::-1]
            with np.errstate(invalid="ignore"):
                if (np.minimum(np.maximum.accumulate(logs), beyond) - logs > _VALLEY).any():
                    return list(dict.fromkeys(target.names[at] for at in np.flatnonzero(outside)))
    return []
