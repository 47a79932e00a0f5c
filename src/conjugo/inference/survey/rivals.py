"""Modes that differ from the draws in one element, as a group's mean does under heavy tails.

Averaged over draws, an element's conditional chance of lying in such a mode is its marginal chance of that.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from conjugo.ir import Array
from conjugo.model import Space
from conjugo.numerics.density import Density
from conjugo.numerics.lattice import LogDensity
from conjugo.numerics.modes import Mode, of_weight
from conjugo.numerics.scans import OFFSETS, Rival, rivals
from conjugo.results.findings import Finding, Kind

_SCREENED, _WITNESSES, _FOR_SCALES = 2, 8, 32  # draws
_LEAST_SHARE = 0.005
_BARRIER = 4.0  # a chain crosses a lower one, in log density, often enough for R-hat to judge
_LEAST_MISSED = 0.02  # of the heaviest mode's mass
_FEW_ELEMENTS = 8
_FURTHEST_LOG = 15.0  # beyond this, in a log or a logit, rounding can make false peaks
_MOST_LINES = 500


@dataclass(frozen=True, eq=False)
class Lines:
    """One through a point for each coordinate, of which the `suspects` are scanned.

    Where coordinates mix the model's elements, `axes` gives the columns that each move one element alone.
    """

    density: Density
    space: Space
    suspects: np.ndarray
    axes: Callable[[Array], Array | None] = lambda _: None

    @property
    def bounded(self) -> np.ndarray:
        limits = {
            one.name
            for one in self.space.parameters
            if np.isfinite([one.symbol.attr.low, one.symbol.attr.high]).any()
        }
        return self.space.of(limits)


class _Witness:
    """The lines through one draw, measured in conditional standard deviations."""

    def __init__(self, lines: Lines, point: Array, gradients: Array) -> None:
        """`gradients` are at draws, whose mean square along a line is its mean curvature."""
        self.density, self.point, self._axes = lines.density, point, lines.axes(point)
        self.sd = np.nan_to_num(np.mean(self._along(gradients) ** 2, 0) ** -0.5, posinf=0)
        self._longest = np.where(lines.bounded, _FURTHEST_LOG, np.inf)

    def _along(self, gradients: Array) -> Array:
        return gradients if self._axes is None else gradients @ self._axes

    def steps(self, chosen: np.ndarray, offsets: Array) -> Array:
        steps = np.zeros((len(offsets), len(self.point)))
        steps[:, chosen] = np.outer(offsets, self.sd[chosen]).clip(
            -self._longest[chosen], self._longest[chosen]
        )
        return steps if self._axes is None else steps @ self._axes.T

    def turning(self, block: np.ndarray) -> np.ndarray:
        """Those of a block whose slope rises through zero. One pass serves all, if they are independent."""
        slopes = self._along(self.density.evaluate(self.point + self.steps(block, OFFSETS))[1])[:, block]
        return block[((slopes[:-1] < 0) & (slopes[1:] > 0)).any(0)]

    def rivals(self, line: int, barrier: float = _BARRIER) -> list[Rival]:
        def heights(offsets: Array) -> Array:
            return self.density.values(self.point + self.steps(np.array([line]), offsets))

        inside = np.abs(OFFSETS * self.sd[line]) < self._longest[line]
        return [one for one in rivals(heights, OFFSETS[inside]) if one.barrier > barrier]


def _candidates(lines: Lines, witnesses: list[_Witness]) -> Iterator[int]:
    first = 0
    for free in lines.space.free:
        places, first = first + np.arange(free.size).reshape(free.shape), first + free.size
        if not lines.suspects[places].any():
            continue
        if free.size <= _FEW_ELEMENTS:
            yield from places.ravel().tolist()
            continue
        # The effects of one group depend on one another, so each column takes its turn.
        blocks = (
            places.reshape(-1, places.shape[-1]).T if places.shape[-1] <= _FEW_ELEMENTS else [places.ravel()]
        )
        yield from np.unique(
            np.concatenate([one.turning(block) for one in witnesses for block in blocks])
        ).tolist()


def neighbours(density: Density, space: Space, mode: Mode) -> Iterator[tuple[Rival, Array]]:
    """The other peaks along each coordinate's line through a mode, each with the step that reaches it."""
    lines = Lines(density, space, np.ones(space.dimension, bool))
    witness = _Witness(lines, mode.position, 1 / mode.scale[None])
    for line in list(_candidates(lines, [witness]))[:_MOST_LINES]:
        for rival in sorted(witness.rivals(line, 0.0), key=lambda one: -one.rise):
            yield rival, witness.steps(np.array([line]), np.array([rival.distance]))[0]


def _is_crossed(density: Density, draws: Array, step: Array) -> bool:
    """Whether every chain has draws in both modes, so that the other lies now ahead and now behind."""
    picked = draws[:, :: 1 + draws.shape[1] // _FOR_SCALES]
    ahead, behind = (density.values(picked.reshape(-1, len(step)) + side * step) for side in (1, -1))
    sides = (ahead > behind).reshape(picked.shape[:2])
    return bool((sides.any(1) & ~sides.all(1)).all())


def rival_jumps(lines: Lines, draws: Array, known: Collection[int] = ()) -> dict[int, Array]:
    """For each line not yet `known` with a mode of weight behind a barrier, displacements that reach it."""
    if not lines.suspects.any():
        return {}
    positions = draws.reshape(-1, draws.shape[2])
    picks = np.unique(np.linspace(0, len(positions) - 1, _FOR_SCALES, dtype=int))
    found = {}
    with np.errstate(all="ignore"):
        gradients = lines.density.evaluate(positions[picks])[1]
        points = positions[picks[:: -max(1, len(picks) // _WITNESSES)]]
        witnesses = [_Witness(lines, point, gradients) for point in points[:_SCREENED]]
        for line in [line for line in _candidates(lines, witnesses) if line not in known][:_MOST_LINES]:
            if not any(
                one.share > _LEAST_SHARE / 20
                for witness in witnesses[:_SCREENED]
                for one in witness.rivals(line)
            ):
                continue
            witnesses += [_Witness(lines, point, gradients) for point in points[len(witnesses) :]]
            seen = [(witness, one) for witness in witnesses for one in witness.rivals(line)]
            if sum(one.share for _, one in seen) > _LEAST_SHARE * len(witnesses):
                weighty = [(witness, one) for witness, one in seen if one.share > _LEAST_SHARE / 20]
                found[line] = np.vstack(
                    [w.steps(np.array([line]), np.array([one.distance])) for w, one in weighty]
                )
        # Where jumps are made already, crossings may come from them, and reach only some combinations.
        crossed = [line for line in found if not known and _is_crossed(lines.density, draws, found[line][0])]
    return {line: steps for line, steps in found.items() if line not in crossed}


def unreached(density: LogDensity, modes: Sequence[Mode], draws: Array) -> np.ndarray:
    """Flags for the coordinates that set apart modes of weight, if valleys part them from all the draws.

    Many light modes count as one of their total mass.
    """
    modes, missed = of_weight(modes)[:_MOST_LINES], 0.0
    masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
    for mode, mass, rest in zip(modes, masses, np.cumsum(masses[::-1])[::-1], strict=True):
        if missed + rest < _LEAST_MISSED:
            break
        gaps = np.abs(draws - mode.position) / np.maximum(mode.scale, 1e-2 * draws.std(0))
        nearest = gaps.sum(1).argmin()
        heights = density(np.linspace(draws[nearest], mode.position, 65))
        rims = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
        missed += mass * (heights < rims - _BARRIER).any()
        if missed > _LEAST_MISSED:
            return np.asarray(gaps[nearest] >= gaps[nearest].max() / 2)
    return np.zeros(draws.shape[1], bool)


def unvisited_mode(
    space: Space, flags: np.ndarray, written: Collection[str], jumps: Mapping[int, Array] | None = None
) -> tuple[Finding, ...]:
    """A finding about the flagged coordinates, if any. `written` has the names that the user knows."""
    owners = [space.parameters[owner].name for owner in space.owners[flags]]
    names = tuple(dict.fromkeys(name if name in written else "the group effects" for name in owners))
    text = (
        f"The posterior has another mode, at other values of {', '.join(names[:3])}, which the chains did "
        "not enter and leave. Look for a conflict between a prior and the data, or among the rows."
    )
    return (Finding(Kind.UNVISITED_MODE, text, names, jumps or {}),) if names else ()
