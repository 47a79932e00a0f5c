"""Finding a mode that no chain visited, by scanning along one coordinate at a time from some draws.

Averaged over draws, a coordinate's conditional chance of lying beyond all the draws is its marginal chance
of that. This is tiny if the chains have mixed, so a large value is evidence and not a guess.
"""

import itertools
from collections.abc import Callable

import numpy as np

from conjugo import ir
from conjugo.ir import Array
from conjugo.model import Space, Structure

Density = Callable[[Array], Array]  # of rows of coordinates

MOST_CLIMBED = 100  # dimensions in which climbs from many starts look for modes before sampling
_HEAVY_TAILED = ("StudentT", "Cauchy", "MultivariateStudentT", "Mixture")
_MONOTONE = ir.REARRANGEMENTS | {"variable", "add", "subtract", "negative", "concatenate", "sum", "cumsum"}
_MONOTONE |= {"exp", "log", "expit", "sqrt", "softplus", "ndtr", "cholesky"}
_PRODUCTS = ("multiply", "divide", "matmul")
_OFFSETS = 2 * np.sinh(np.linspace(-11.2, 11.2, 65))  # in standard deviations
_FURTHEST_LOG = 15.0  # beyond this, in a log or a logit, rounding can make false peaks
_FEW_AXES, _MANY_AXES = 10, 40
_MOST_TOPS, _ZOOMS = 4, 6
_WITNESSES, _LEAST_SHARE = 8, 0.02
_NOISES = ("scale", "sigma")
_QUIETER, _PULL, _RIVAL_GAP = 6.0, 10.0, 3.0  # in the log of a scale, in standard deviations, and in log mass


class UnvisitedMode(str):
    """A problem that carries its remedy: a `position` in the mode, from which chains can start."""

    position: Array


def invites_modes(model: Structure) -> bool:
    """Whether the model is more than linear predictors, links and scales, with light tails."""
    laws = [term.distribution for term in model.observations]
    laws += [parameter.distribution for parameter in model.parameters.values()]
    if model.factors or any(law.family in _HEAVY_TAILED for law in laws):
        return True
    for expr in ir.walk([expr for term in model.terms for expr in term.inputs], stop=ir.is_fixed):
        if expr.op in _PRODUCTS:
            if all(arg.variables and ir.bounds(arg).low < 0 for arg in expr.args):
                return True
        elif expr.variables and expr.op not in _MONOTONE:
            return True
    return False


def _tops(heights: Array) -> np.ndarray:
    middle = heights[1:-1]
    return 1 + np.flatnonzero((middle > heights[:-2]) & (middle >= heights[2:]))


def _along(density: Density, base: Array, axis: int, values: Array) -> Array:
    points = np.tile(base, (len(values), 1))
    points[:, axis] = values
    heights = density(points)
    return np.where(np.isfinite(heights), heights, -np.inf)


def _scan(density: Density, base: Array, axis: int, offsets: Array, seen: Array) -> tuple[float, Array]:
    """The conditional mass of the peaks outside the range that was `seen`, and the highest of them."""

    def far_tops() -> np.ndarray:
        tops = _tops(heights)
        tops = tops[(knots[tops] < seen[0]) | (knots[tops] > seen[1])]
        return tops[np.argsort(-heights[tops])[:_MOST_TOPS]]

    heights = _along(density, base, axis, knots := np.unique(base[axis] + offsets))
    if not len(far_tops()):
        return 0.0, base
    for _ in range(_ZOOMS):
        # Each peak is refined until it is level with its neighbours, and the one at the draw likewise.
        near = np.flatnonzero((knots >= seen[0]) & (knots <= seen[1]))
        tops = np.append(far_tops(), near[heights[near].argmax()]).clip(1, len(knots) - 2)
        tops = tops[heights[tops] - np.minimum(heights[tops - 1], heights[tops + 1]) > 0.1]
        if not len(tops):
            break
        added = np.linspace(knots[tops - 1], knots[tops + 1], 12)[1:-1].ravel()
        knots, first = np.unique(np.append(knots, added), return_index=True)
        heights = np.append(heights, _along(density, base, axis, added))[first]
    if not len(tops := far_tops()):
        return 0.0, base
    masses = np.exp((heights[1:] + heights[:-1]) / 2 - heights.max()) * np.diff(knots)
    outside = (knots[1:] <= seen[0]) | (knots[:-1] >= seen[1])
    summit = base.copy()
    summit[axis] = knots[tops[0]]
    return float(masses[outside].sum() / masses.sum()), summit


def _problem(name: str, position: Array) -> tuple[str, ...]:
    problem = UnvisitedMode(
        f"The posterior has a mode that no chain visited, at other values of "
        f"{name if name.isprintable() else 'the group effects'}. Look for a conflict between a prior "
        "and the data, or between clusters of rows, and choose priors that rule one mode out."
    )
    problem.position = position
    return (problem,)


def _axes(space: Space) -> tuple[np.ndarray, list[str], np.ndarray]:
    """The coordinates, scales and shapes before effects; the owner of each; and whether it is bounded."""
    limits = [one.symbol.attr for one in space.parameters]
    limited = np.array([np.isfinite([one.low, one.high]).any() for one in limits])[space.owners]
    return space.smallest_first, [limits[owner].name for owner in space.owners], limited


def unvisited_mode(model: Structure, space: Space, density: Density, positions: Array) -> tuple[str, ...]:
    """A problem if some coordinate has a weighty peak beyond all the draws, shaped (draw, coordinate).

    In a plain model only scales and the like are scanned: noise may explain what a prior finds too extreme.
    """
    axes, names, limited = _axes(space)
    if not invites_modes(model):
        axes = axes[limited[axes]][:_FEW_AXES]
    bases = positions[np.linspace(len(positions) - 1, 0, _WITNESSES, dtype=int)]
    for axis in axes[: _FEW_AXES if space.dimension <= MOST_CLIMBED else _MANY_AXES]:
        draws = positions[:, axis]
        offsets, seen = _OFFSETS * draws.std(), np.array([draws.min(), draws.max()])
        if not 0 < offsets[-1] < np.inf:
            continue
        offsets = offsets.clip(-_FURTHEST_LOG, _FURTHEST_LOG) if limited[axis] else offsets
        with np.errstate(all="ignore"):
            if not (first := _scan(density, bases[0], axis, offsets, seen))[0] > _LEAST_SHARE / 4:
                continue
            scans = [first, *(_scan(density, base, axis, offsets, seen) for base in bases[1:])]
        if np.median([share for share, _ in scans]) > _LEAST_SHARE:
            return _problem(names[axis], max(scans, key=lambda scan: scan[0])[1])
    return ()


def _move_to_highest(density: Density, point: Array, axis: int, offsets: Array) -> None:
    knots = point[axis] + offsets
    for _ in range(_ZOOMS):
        best = int(_along(density, point, axis, knots).argmax())
        point[axis] = knots[best]
        knots = np.linspace(knots[max(best - 1, 0)], knots[min(best + 1, len(knots) - 1)], 13)


@np.errstate(all="ignore")
def closer_fit(model: Structure, space: Space, density: Density, positions: Array) -> tuple[str, ...]:
    """A problem if the chains obey the priors and call the misfit noise, but a closer fit has mass too.

    No single coordinate leads there. With the noise held small, the data pull the locations across.
    """
    axes, names, limited = _axes(space)
    laws = [term.distribution.terms for term in model.observations]
    noisy = {name for law in laws for role in _NOISES if role in law for name in law[role].variables}
    noises = [axis for axis in axes[limited[axes]][:_FEW_AXES] if names[axis] in noisy][:2]
    locations, base = axes[~limited[axes]][:_FEW_AXES], positions[-1]
    for noise, sign in itertools.product(noises if len(locations) else (), (-1, 1)):  # a precision rises
        point, sds = base.copy(), positions[:, locations].std(0)
        point[noise] += sign * _QUIETER
        steps = np.zeros((len(locations), len(base)))
        steps[np.arange(len(locations)), locations] = _PULL * sds
        here, *beside = density(np.vstack([point, point + steps, point - steps]))
        if not (pulled := (np.reshape(beside, (2, -1)) > here).any(0)).any():
            continue
        for axis, sd in 2 * list(zip(locations[pulled], sds[pulled], strict=True)):
            _move_to_highest(density, point, axis, _OFFSETS * sd)
        _move_to_highest(density, point, noise, np.linspace(-2, 2, 25) * _QUIETER)
        narrowing = sign * (point[noise] - positions[:, noise])
        there, *heights = density(np.vstack([point, positions[:: 1 + len(positions) // _WITNESSES]]))
        # Each location's range narrows with the noise, and a draw of it would lie a half below the summit.
        mass = there - (narrowing.mean() + 0.5) * len(locations)
        if narrowing.min() > 1 and mass > np.mean(heights) - _RIVAL_GAP:
            return _problem(names[locations[pulled][0]], point)
    return ()
