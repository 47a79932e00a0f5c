"""Probing far from the draws for an improper posterior, which chains near a local peak would never show."""

import itertools

import numpy as np

from conjugo.ir import Array
from conjugo.model import Parameter, Space, Structure
from conjugo.numerics.lattice import LogDensity
from conjugo.results.findings import Finding, Kind

_DISTANCES = np.array([20.0, 30.0, 40.0])  # in standard deviations, or in units if those are larger
_FURTHER = 1000.0  # a decay such as exp(-k * x) may level off only far beyond those
_CONFIRMED = 4.0  # times as far out, where a steady fall clears a ray
_MOST_AXES, _MOST_PAIRED = 40, 5
_LEVEL = 1e-6  # a smaller fall in the log density is rounding
_DEEPEST = 1e6  # further below the draws, rounding could hide a fall


def _directions(draws: Array) -> Array:
    """Each axis and the diagonals of the first few, both ways."""
    axes = np.eye(draws.shape[1])
    pairs = itertools.combinations(axes[:_MOST_PAIRED], 2)
    rays = np.array([*axes, *(one + sign * other for one, other in pairs for sign in (1, -1))])
    rays *= (np.abs(rays) * draws.std(0)).max(1, initial=1.0)[:, None]
    return np.vstack([rays, -rays])


def _is_unbounded(parameter: Parameter) -> bool:
    limits = parameter.symbol.attr
    return bool(np.isinf([limits.low, limits.high]).all())


def _finding(names: list[str], model: Structure) -> Finding:
    ending = ", and check the added terms." if model.factors else "."
    text = (
        f"The posterior is improper: its density does not fall away at extreme values of {', '.join(names)}, "
        f"so no draws can represent it. Use a proper prior there, such as a wide Normal or HalfNormal{ending}"
    )
    return Finding(Kind.IMPROPER, text, tuple(names))


def _along(density: LogDensity, centre: Array, chosen: np.ndarray, rays: Array) -> Array:
    points = np.tile(centre, (len(rays), len(_DISTANCES), 1))
    points[:, :, chosen] += _DISTANCES[:, None] * rays[:, None]
    return density(points.reshape(-1, len(centre))).reshape(len(rays), -1)


def improper_ray(
    model: Structure, space: Space, density: LogDensity, positions: Array
) -> tuple[Finding, ...]:
    """A problem if the log density stops falling along some ray from the draws."""
    improper = [name for name, parameter in model.parameters.items() if not parameter.distribution.proper]
    if model.surely_proper or not np.abs(positions[-1]).max() < 1e12:
        return ()
    owners, chosen = space.owners, space.smallest_first[:_MOST_AXES]
    draws = positions[:: 1 + len(positions) // 200]
    with np.errstate(all="ignore"):
        centre, rays = draws.mean(0), _directions(draws[:, chosen])
        flat = np.array([one.name in improper and _is_unbounded(one) for one in space.parameters])
        rays = np.vstack([rays, _FURTHER * rays[~rays[:, ~flat[owners[chosen]]].any(1)]])
        floor = density(centre[None])[0] - _DEEPEST
        for block in np.array_split(rays, 1 + rays.size * len(centre) // (len(chosen) << 18)):
            heights = _along(density, centre, chosen, block)
            for ray in block[(np.diff(heights) > -_LEVEL).all(1) & (heights > floor).all(1)]:
                beyond = _along(density, centre, chosen, _CONFIRMED * ray[None])
                if (np.diff(beyond) < -1).all() and (beyond > floor).all():  # it was a passing rise
                    continue
                moved = {space.parameters[owner].name for owner in owners[chosen][ray != 0]}
                suspects = improper or list(model.parameters)
                return (_finding([name for name in suspects if name in moved] or suspects, model),)
    return ()
