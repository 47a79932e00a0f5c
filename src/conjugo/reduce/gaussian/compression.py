"""Normal rows with a linear mean, replaced by a few rows that have the same likelihood."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.ir import Expr
from conjugo.model import Factor, Observation
from conjugo.numerics.dependence import connected
from conjugo.reduce.gaussian.design import (
    LARGEST_GROUP,
    Effects,
    NormalRows,
    Placement,
    Reduced,
    is_normal,
    reduce_rows,
    rows_of,
)
from conjugo.reduce.gaussian.linear import TooLarge
from conjugo.reduce.plan import Reduction

_FEW_ROWS = 40  # not worth the time that it takes to look
_FEW_EFFECTS = 8  # a leaf this small costs less as dense columns


def _layout(effects: Effects) -> Placement:
    """The largest leaves are grouped, as long as the groups stay small."""
    layout = Placement.ungrouped(effects.size)
    chosen: list[Expr] = []
    for leaf in sorted(effects.starts, key=lambda leaf: -leaf.size):
        links = effects.links([*chosen, leaf]) if leaf.size > _FEW_EFFECTS else None
        if links is not None and (labels := connected(effects.size, links)) is not None:
            grouped = effects.of([*chosen, leaf])
            distinct, groups = np.unique(labels[grouped], return_inverse=True)
            wider = Placement.of(effects.size, grouped, groups, len(distinct))
            if wider.slots <= LARGEST_GROUP and wider.groups >= layout.groups:
                layout, chosen = wider, [*chosen, leaf]
    return layout.with_columns(np.flatnonzero(effects.used & (layout.slot < 0)))


def _observation(
    name: str, sets: Sequence[NormalRows], effects: Effects, layout: Placement, reduced: Reduced
) -> Observation:
    slot, group = np.nonzero(np.einsum("ssg->sg", reduced.own))
    dense = np.vstack([reduced.shared[slot, group], reduced.rest])
    # Sharing the count among the new rows keeps the power of the scale.
    weight = sum(rows.count for rows in sets) / len(dense)
    dense /= math.sqrt(weight)
    mean = ir.constant(0)
    if layout.columns:
        mean += ir.constant(dense[:, :-1]) @ effects.vector(np.flatnonzero(layout.column >= 0))
    for leaf, start in effects.starts.items():
        slots, groups = layout.slot[start : start + leaf.size], layout.group[start : start + leaf.size]
        for column in np.unique(slots[slots >= 0]):
            element = np.full(layout.groups, -1)
            element[groups[slots == column]] = np.flatnonzero(slots == column)
            values = np.where(element[group] >= 0, reduced.own[slot, column, group], 0) / math.sqrt(weight)
            spare = (0, len(reduced.rest))
            mean += (
                ir.constant(np.pad(values, spare)) * leaf.reshape(-1)[np.pad(element[group].clip(0), spare)]
            )
    return Observation(
        name, Normal(mean, sets[0].scale), ir.constant(dense[:, -1]), (None,), ir.constant(weight)
    )


def _compress(work: Reduction, observations: Sequence[Observation], sets: Sequence[NormalRows]) -> None:
    effects = Effects(sets)
    layout = _layout(effects)
    length, count = int(effects.used.sum()) + 1, sum(rows.count for rows in sets)
    entries = length * (layout.slots + layout.columns + 1)
    # Joining the rows of an update to the old summary is worth a little more room.
    if not count or entries > sum(rows.entries for rows in sets) * (2 if len(sets) > 1 else 0.7):
        return
    name = observations[0].name
    summary = _observation(name, sets, effects, layout, reduce_rows(sets, effects, layout))
    constant = sum(rows.constant for rows in sets) + count * HALF_LOG_TWO_PI
    rule = f"{sum(len(rows.y) for rows in sets):,} rows reduced to {summary.value.size:,} that are sufficient"
    work.exchange(observations, [summary, Factor(name, ir.constant(constant))], [], {name: rule})


def compress_normal_rows(work: Reduction) -> None:
    by_name: dict[str, list[Observation]] = defaultdict(list)
    for observation in filter(is_normal, work.structure.observations):
        by_name[observation.name].append(observation)
    for observations in by_name.values():
        if len(observations) == 1 and observations[0].value.size < _FEW_ROWS:
            continue
        by_scale: dict[Expr, dict[Observation, NormalRows]] = defaultdict(dict)
        try:
            for observation in observations:
                mean, scale = observation.distribution.terms.values()
                if rows := rows_of(observation, mean, scale):
                    by_scale[rows.scale][observation] = rows
            for members in by_scale.values():
                _compress(work, list(members), list(members.values()))
        except TooLarge:
            continue
