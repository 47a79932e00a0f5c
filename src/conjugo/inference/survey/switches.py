"""Starts for curves that a discrete unknown can switch off, as an indicator or a spike at zero does.

With that unknown summed out, a curve whose amplitude is wrong is off at every value of its parameters, so a
scan is flat. With the unknown held, the scan's score test applies.
"""

from collections.abc import Iterator

import numpy as np

from conjugo.codegen import compile_density
from conjugo.inference.discrete import Unknowns
from conjugo.inference.survey.curves import CurveSearch
from conjugo.inference.survey.starts import Starts
from conjugo.ir import Array
from conjugo.model import Structure
from conjugo.model.partitioned import has_absent_rows
from conjugo.numerics import cost
from conjugo.numerics.density import Density
from conjugo.numerics.modes import Climber
from conjugo.reduce.discrete.elimination import is_whole, value_count
from conjugo.reduce.discrete.spikes import split_spikes
from conjugo.reduce.geometry import Geometry
from conjugo.reduce.plan import Reduction

_MOST_VALUES, _MOST_ELEMENTS = 4, 100  # of a switch; a longer vector labels the rows
_KEPT = 3  # modes for each value


def _with_labels(model: Structure) -> Structure:
    """With each point mass or list of values written as a choice by a discrete unknown."""
    work = Reduction(model)
    if any(one.distribution.has_atoms and not is_whole(one) for one in model.parameters.values()):
        split_spikes(work)
    return work.structure


def _switch_values(model: Structure) -> int:
    """The most that any switch has, or 0 unless the other unknowns have coordinates of their own."""
    whole = {name: one.symbol for name, one in model.parameters.items() if is_whole(one)}
    for one in (one for one in model.parameters.values() if not is_whole(one)):
        if one.distribution.has_atoms or not one.support.unconstrain(one.symbol).variables.isdisjoint(whole):
            return 0
    counts = [value_count(one) for one in whole.values() if one.size <= _MOST_ELEMENTS]
    return int(max((count for count in counts if count <= _MOST_VALUES), default=0))


def switched_starts(starts: Starts, geometry: Geometry) -> Iterator[Array]:
    """The highest peaks of the curves while the switches are held at each of their values in turn."""
    if has_absent_rows(starts.model) or not (count := _switch_values(model := _with_labels(starts.model))):
        return
    unknowns = Unknowns(model, geometry.epochs)
    space, generator = unknowns.space, starts.generator
    program = compile_density(unknowns.log_density, space.free, unknowns.symbols)
    centre = Starts(model, space, generator).centre
    curves = CurveSearch(starts.model, space, geometry, generator, cost.search_budgets(program.work)[1])
    for value in range(count):
        state = [np.full(one.size, min(one.attr.low + value, one.attr.high)) for one in unknowns.symbols]
        density = Density(
            program.instance(np.concatenate(state).astype(float)), space.dimension, program.work
        )
        climber = Climber(density, generator, curves.reach)
        curves.scan(climber, centre, widely=True)
        for mode in sorted(climber.modes, key=lambda mode: -mode.height)[:_KEPT]:
            yield starts.space.with_values(starts.centre, space.constrain(mode.position[None]))
