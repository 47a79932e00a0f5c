"""The survey of a plan: the density that is left to sample, and where its mass lies."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from conjugo import ir
from conjugo.codegen import Program, compile_density
from conjugo.codegen.program import Instance
from conjugo.inference.discrete import Unknowns
from conjugo.inference.survey.curves import narrow_locations
from conjugo.inference.survey.rivals import Lines
from conjugo.inference.survey.search import FEW_DIMENSIONS, MOST_CLIMBED, Search, find_modes
from conjugo.inference.survey.starts import Starts
from conjugo.inference.survey.symmetry import (
    Slots,
    Symmetry,
    exchangeable,
    find_symmetry,
    likelihood_of,
    swaps,
)
from conjugo.ir import Array
from conjugo.model import Space, Structure
from conjugo.numerics import cost
from conjugo.numerics.density import LARGEST_DENSE, Density
from conjugo.numerics.lattice import lattice_modes
from conjugo.numerics.modes import Mode, of_weight, spread_over
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.epochs import AS_WRITTEN, Epochs
from conjugo.reduce.geometry import Geometry, geometry_of
from conjugo.reduce.implied_bounds import with_implied_bounds
from conjugo.reduce.noise import NoiseStep

FEW_MODES = 32  # more arise as combinations, which jumps along each coordinate cover
_NUDGE = 1e-5
_MOST_SCALES = 10
_HINTS = {1: 41, 2: 11}  # along each axis of a lattice, out to five times the prior's interquartile range


class ReducedDensity:
    """The reduced model's density in free coordinates, each form compiled when it is first needed.

    Under a `symmetry` the components of a mixture are sampled in any order, and numbered afterwards.
    """

    def __init__(self, plan: Plan, *, relabel: bool, draws: int, epochs: Epochs = AS_WRITTEN) -> None:
        self.plan, self._relabel, self._draws = plan, relabel, draws
        structure = with_implied_bounds(plan.reduced, plan.model)
        self.symmetry: Symmetry | None = find_symmetry(plan.model, structure) if relabel else None
        self.unknowns = Unknowns(self.symmetry.structure if self.symmetry else structure, epochs)
        self.space = self.unknowns.space

    @cached_property
    def factorises(self) -> bool:
        """Whether an evaluation takes a sparse factorisation."""
        return ir.holds_sparse_factor(self.unknowns.log_density)

    @cached_property
    def is_small_marginal(self) -> bool:
        """Whether normal unknowns were integrated out, and only a few continuous ones are left."""
        integrated = any(isinstance(step, NoiseStep) for step in self.plan.steps)
        return integrated and not self.unknowns.discrete and self.space.dimension <= cost.MOST_PROPOSED

    @cached_property
    def is_costly_marginal(self) -> bool:
        return self.is_small_marginal and cost.fitted_proposal_pays(
            ir.operations([self.unknowns.log_density])
        )

    @cached_property
    def with_gradient(self) -> Program:
        return compile_density(self.unknowns.log_density, self.space.free, self.unknowns.symbols)

    @cached_property
    def density(self) -> Density:
        return Density(self.with_gradient.instance(), self.space.dimension, self.with_gradient.work)

    @cached_property
    def without_gradient(self) -> Program:
        calls = cost.grid_evaluations(self._draws) if self.space.dimension <= 2 else np.inf
        return Program(self.space.free, self.unknowns.log_density, calls=calls)

    @cached_property
    def _instance(self) -> Instance:
        return self.without_gradient.instance()

    def values(self, positions: Array) -> Array:
        heights = self._instance.many(positions)[0]
        return np.where(np.isfinite(heights), heights, -np.inf)

    def _as_written(self, positions: Array) -> dict[str, Array]:
        """The parameters at these positions, with those that the plan put in other coordinates restored."""
        values = self.space.constrain(positions)
        for step in reversed(self.plan.steps):
            if not step.removes and step.given <= values.keys():
                values |= step.draw(values, len(positions), np.random.default_rng(0))
        return values

    @cached_property
    def written_space(self) -> Space | None:
        """The model's own coordinates, if the plan changed them for as many others, and they are few."""
        if all(step.removes for step in self.plan.steps) or self.space.dimension > LARGEST_DENSE:
            return None
        names = self._as_written(np.zeros((1, self.space.dimension))).keys()
        parameters = [one for name, one in self.plan.model.parameters.items() if name in names]
        if any(one.distribution.has_atoms for one in parameters):  # a point mass has no coordinate
            return None
        if not all(one.support.unconstrain(one.symbol).variables <= names for one in parameters):
            return None
        space = Space(parameters)
        return space if space.dimension == self.space.dimension else None

    def written_axes(self, position: Array) -> Array:
        """Columns that each move one of the model's own coordinates, to first order."""
        assert self.written_space is not None
        steps = _NUDGE * np.vstack([np.eye(len(position)), -np.eye(len(position))])
        ahead, behind = np.split(
            self.written_space.unconstrain(self._as_written(position + steps), len(steps)), 2
        )
        return np.linalg.pinv(np.nan_to_num((ahead - behind).T / (2 * _NUDGE), posinf=0, neginf=0))

    @cached_property
    def _exchangeable(self) -> list[tuple[int, list[Slots]]]:
        structure = self.unknowns.structure
        return (
            list(exchangeable(self.plan.model, structure, likelihood_of(structure))) if self._relabel else []
        )

    def _swapped(self, count: int, slots: list[Slots], position: Array) -> Array:
        values = swaps(count, slots, self.space.constrain(position[None]))
        return self.space.unconstrain(values, math.comb(count, 2))

    def renumberings(self, position: Array) -> Iterator[Array]:
        """Points with two components swapped, where only the priors tell them apart."""
        for count, slots in [] if self.symmetry else self._exchangeable:
            yield from self._swapped(count, slots, position)

    def for_every_component(self, jumps: dict[int, Array], position: Array) -> dict[int, Array]:
        """Jumps by the line that they lie on, with each component given those that were found for one."""
        if self.symmetry is None or self.written_space is not None:
            return jumps
        slots, shared = self.symmetry.slots, defaultdict[int, list[Array]](list)
        count = slots[0].stacked(self.space.constrain(position[None])).shape[1]
        before = self._swapped(count, slots, position)
        for step in (step for steps in jumps.values() for step in steps):
            moved = self._swapped(count, slots, position + step) - before
            images = np.unique(np.vstack([step, moved]).round(9), axis=0)
            for image in images[np.count_nonzero(images, 1) == 1]:  # a simplex's coordinates are mixed
                shared[int(np.abs(image).argmax())].append(image)
        return jumps | {line: np.array(steps) for line, steps in shared.items()}

    def canonical(self, position: Array) -> Array:
        """The same point with the components in order; the very array if they are already."""
        values = self.space.constrain(position[None]) if self.symmetry else {}
        if self.symmetry is None or self.symmetry.is_in_order(values).all():
            return position
        return self.space.unconstrain(self.symmetry.in_order(values), 1)[0]


@dataclass(frozen=True, eq=False)
class Survey:
    target: ReducedDensity
    geometry: Geometry
    starts: Starts
    search: Search

    @cached_property
    def modes(self) -> list[Mode]:
        """Those of any weight, heaviest first. None are known if no search was needed, or all were spikes."""
        return of_weight(self.search.modes)

    @cached_property
    def lines(self) -> Lines:
        """In a regular model only scales and the like can have a second mode."""
        target = self.target
        if self.geometry.regular:
            scalars = [one for one in target.space.parameters if one.symbol.size <= _MOST_SCALES]
            names = [one.name for one in scalars if np.isfinite(ir.bounds(one.symbol)[:2]).any()]
            return Lines(target.density, target.space, target.space.of(names[:_MOST_SCALES]))
        everything = np.ones(target.space.dimension, bool)
        if target.written_space is None:
            return Lines(target.density, target.space, everything)
        return Lines(target.density, target.written_space, everything, target.written_axes)

    def given(self, state: Array) -> "Survey":
        """With the modes that the curves have while the discrete unknowns are held at a `state`."""
        if not (self.geometry.curve_parameters & self.target.space.values.keys()):
            return self
        program = self.target.with_gradient
        density = Density(program.instance(np.array(state, float)), program.dimension, program.work)
        return replace(self, search=find_modes(density, self.starts, self.geometry))

    @property
    def jumps(self) -> Array:
        """Displacements from the heaviest mode to the next few."""
        return np.array([mode.position - self.modes[0].position for mode in self.modes[1:FEW_MODES]])

    def chain_starts(self, count: int) -> Array:
        """At the modes, unless so little was searched that R-hat needs scattered starts to show others."""
        climbed = self.target.space.dimension <= MOST_CLIMBED or self.geometry.curves
        if not (self.modes and (len(self.search.modes) > 1 if self.geometry.regular else climbed)):
            return self.starts.typical(count, self.target.density)
        starts = spread_over(self.modes, count)
        if self.geometry.curves and self.search.disputed:
            starts[1:2] = self.search.disputed.position
        return starts


def has_few_unknowns(model: Structure) -> bool:
    """Whether all are continuous, and so few that nothing need be integrated out to sample them."""
    symbols = [one.symbol for one in model.parameters.values()]
    return sum(one.size for one in symbols) <= FEW_DIMENSIONS and not any(one.attr.integer for one in symbols)


def _keeping(plan: Plan, names: Iterable[str], *, partly_centre: bool) -> Plan:
    """Group effects stay free to move, or they would make a funnel."""
    kept = [name for name in names if not plan.model.parameters[name].distribution.variables]
    if not kept:
        return plan
    replan = partial(make_plan, plan.model, keep=kept, compact=plan.compact, partly_centre=partly_centre)
    other = replan()
    return replan(latent=False) if other.latent else other


def suited_to_curves(plan: Plan, geometry: Geometry) -> Plan:
    """The plan, made again if it would hinder the search of a curve's parameters.

    They cannot be scanned in other coordinates, nor while effects follow them. And integrating out a curve's
    amplitude can take a matrix with a row and a column for each row of the data, at every evaluation.
    A scan of the mean of some effects must carry them along, so those are wholly non-centred.
    """
    locations = narrow_locations(plan.model, geometry)
    if locations or not all(step.removes for step in plan.steps):
        plan = _keeping(plan, geometry.curve_parameters | locations, partly_centre=not locations)
    if geometry.curves and has_few_unknowns(plan.model):
        costs = [ir.operations([one.log_joint]) for one in (plan.reduced, plan.compact)]
        if not cost.integrating_pays(*costs):
            plan = _keeping(plan, plan.model.parameters, partly_centre=not locations)
    return plan


def _merged(search: Search, others: list[Mode]) -> Search:
    new = [mode for mode in others if all(known.distance(mode.position) > 1 for known in search.modes)]
    return replace(search, modes=sorted([*search.modes, *new], key=lambda mode: -mode.log_mass))


def explore(plan: Plan, seed: int, *, rewrites: bool = True, draws: int = 0) -> Survey:
    """Search as widely as the geometry calls for. `draws` is how many will be wanted, in all."""
    geometry = geometry_of(plan.model)
    plan = suited_to_curves(plan, geometry) if rewrites else plan
    epochs = geometry.epochs if rewrites else AS_WRITTEN
    target = ReducedDensity(plan, relabel=rewrites and geometry.mixture, draws=draws, epochs=epochs)
    starts = Starts(plan.model, target.space, np.random.default_rng([seed, 0, 3]))
    size, search = target.space.dimension, Search()
    if target.unknowns.discrete or not size:
        return Survey(target, geometry, starts, search)
    if not geometry.regular or starts.noise_coordinates:
        search = find_modes(
            target.density, starts, geometry, canonical=target.canonical, renumberings=target.renumberings
        )
    if (
        size <= 2
        and not (geometry.curves or target.symmetry or target.is_costly_marginal)
        and cost.grid_is_affordable(target.without_gradient.work, 0)
    ):
        hints = starts.around_prior(_HINTS[size])
        search = _merged(search, lattice_modes(target.values, size, hints))
    return Survey(target, geometry, starts, search)
