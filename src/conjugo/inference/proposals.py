"""Metropolis-Hastings with a proposal that the user wrote in Python."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.codegen import Program
from conjugo.distributions import Distribution
from conjugo.engines.walkers import PythonWalker, Walk
from conjugo.errors import ConjugoError
from conjugo.inference.gibbs.sampling import WARMUP, check_settings
from conjugo.inference.gibbs.starts import first_values
from conjugo.inference.named import NamedLayout, one_number
from conjugo.inference.options import Options
from conjugo.ir import Array
from conjugo.model import Structure
from conjugo.reduce import Plan
from conjugo.results import Sample

Density = Callable[[Array], float]
_FORMS = (
    "proposal must be a function of the current values that returns a conjugo distribution (or a dict of "
    "them), or a pair (draw, log_density) with draw(current, generator) and log_density(proposed, current). "
    "For a symmetric proposal, give (draw, None)."
)


class UserProposal:
    """Draws a point, with the log of q(current | proposed) / q(proposed | current) on demand."""

    def __init__(self, given: Any, layout: NamedLayout) -> None:
        paired = isinstance(given, tuple | list) and len(given) == 2 and callable(given[0])
        if not (callable(given) or (paired and (given[1] is None or callable(given[1])))):
            raise ConjugoError(_FORMS)
        self._given, self._layout = given, layout
        self._recent: dict[bytes, dict[str, Distribution]] = {}

    def _distributions(self, point: Array) -> dict[str, Distribution]:
        """The two latest are kept: those at the current point and at the one proposed."""
        key = point.tobytes()
        if (distributions := self._recent.pop(key, None)) is None:
            distributions = self._layout.named(self._given(self._layout.unpack(point)), "The proposal")
            if not all(isinstance(one, Distribution) for one in distributions.values()):
                raise ConjugoError(_FORMS)
        self._recent = dict([*list(self._recent.items())[-1:], (key, distributions)])
        return distributions

    def draw(self, current: Array, generator: np.random.Generator) -> Array:
        layout = self._layout
        if callable(self._given):
            drawn = {
                name: one.draw(generator, layout.shapes[name])
                for name, one in self._distributions(current).items()
            }
            return layout.pack(drawn, "The proposal")
        return layout.pack(self._given[0](layout.unpack(current), generator), "The proposal")

    def _log_density(self, end: Array, start: Array) -> float:
        layout = self._layout
        if callable(self._given):
            values = layout.split(end)
            return sum(
                float(np.sum(one.logpdf(values[name]))) for name, one in self._distributions(start).items()
            )
        return one_number(self._given[1](layout.unpack(end), layout.unpack(start)), "proposal's log density")

    def log_ratio(self, current: Array, proposed: Array) -> float:
        if not callable(self._given) and self._given[1] is None:
            return 0.0
        forward, backward = self._log_density(proposed, current), self._log_density(current, proposed)
        if not math.isfinite(forward) or not backward < math.inf:
            raise ConjugoError(
                f"The proposal's log density is {forward} for a move that it made, and {backward} for the "
                "move back. Check that it takes (proposed, current), in that order, and matches the draw."
            )
        return backward - forward


def _walker(
    density: Density, proposal: UserProposal, start: Array, generator: np.random.Generator
) -> PythonWalker:
    """A draw is the point, its log density, and the acceptance probability of the last move."""
    row = np.array([*start, density(start), 1.0])

    def move() -> Array:
        proposed = proposal.draw(row[:-2], generator)
        value = density(proposed) if np.isfinite(proposed).all() else -math.inf
        rise = value - row[-2] + proposal.log_ratio(row[:-2], proposed) if math.isfinite(value) else -math.inf
        row[-1] = math.exp(min(rise, 0.0))
        if generator.random() < row[-1]:
            row[:-2], row[-2] = proposed, value
        return row

    return PythonWalker(move, len(row))


def walk_in_python(walkers: Sequence[PythonWalker], options: Options) -> tuple[Array, bool]:
    """The draws after warm-up, and whether they are complete. One thread runs the user's functions."""
    check_settings(options)
    walk, spacing = Walk(walkers, 1, options.progress), options.steps or 1
    with np.errstate(all="ignore"):
        walk.warm_up(WARMUP if options.warmup is None else options.warmup, spacing, 1)
        return walk.sample(options.draws, spacing)


def generators(options: Options) -> list[np.random.Generator]:
    return np.random.default_rng(options.seed).spawn(options.chains)


def metropolis_hastings(density: Density, layout: NamedLayout, starts: Array, options: Options) -> Sample:
    """Chains from the rows of `starts`, moved by `options.proposal`."""
    walkers = [
        _walker(density, UserProposal(options.proposal, layout), start, generator)
        for start, generator in zip(starts, generators(options), strict=True)
    ]
    rows, complete = walk_in_python(walkers, options)
    stats = {"lp": rows[..., -2], "acceptance_rate": rows[..., -1]}
    note = f"The proposals were accepted {stats['acceptance_rate'].mean():.0%} of the time."
    values = layout.columns(rows[..., :-2])
    return Sample(
        len(rows), rows.shape[1], options.seed, "metropolis", values, stats, complete, notes=(note,)
    )


def _model_density(structure: Structure) -> Density:
    """The log joint density, which is -inf outside the supports."""
    parameters = structure.parameters.values()
    symbols = [parameter.symbol for parameter in parameters]
    tests = [test for parameter in parameters for test in parameter.support.conditions(parameter.symbol)]
    guarded = sum((ir.where(test, 0, -math.inf).sum() for test in tests), structure.log_joint)
    instance = Program(symbols, guarded).instance()
    # Compiled code takes a symbol's bounds for granted, and may index by it.
    low, high, whole = (
        np.repeat([getattr(symbol.attr, key) for symbol in symbols], [symbol.size for symbol in symbols])
        for key in ("low", "high", "integer")
    )

    def density(point: Array) -> float:
        inside = (low <= point) & (point <= high) & (~whole | (point == np.floor(point)))
        return instance(point)[0] if inside.all() else -math.inf

    return density


def proposal_sample(plan: Plan, options: Options) -> Sample:
    """Draws of an unreduced plan. The proposal sees a dict of the parameters, on the scale as written."""
    structure = plan.reduced
    layout = NamedLayout({name: parameter.shape for name, parameter in structure.parameters.items()})
    first: Mapping[str, Array] = first_values(structure, options.chains, options.seed, search=True)
    starts = np.hstack([first[name].reshape(options.chains, -1) for name in layout.shapes])
    return metropolis_hastings(_model_density(structure), layout, starts, options)
