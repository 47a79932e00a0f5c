"""Integrating out the largest factor, whose groups are independent given everything else.

A group has a few reduced rows t = F z + noise, so t is normal with covariance V = diag(scale^2) + F F'.
Working with V adds only positive terms, whether the group sd is tiny or huge. Groups with the same F form
one class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.numerics.dependence import connected
from conjugo.reduce.gaussian.design import LARGEST_GROUP, Effects, Placement, slots_within
from conjugo.reduce.gaussian.latents import Latents, Loadings
from conjugo.reduce.unrolled import ZERO, Matrix, cholesky, dot, inverse_columns, transposed

_FEW_LATENTS = 20  # so few are cheaper as dense columns than as a reason to merge groups


@dataclass(frozen=True, eq=False)
class Grouping:
    """The latent variables of the largest factor, and the group and slot of each of their elements."""

    symbols: list[Expr]
    effects: Placement
    latents: Placement


def _try_grouping(
    symbols: list[Expr], effects: Effects, latents: Latents, loadings: Loadings
) -> Grouping | None:
    leaves = [leaf for leaf, sources in loadings.sources.items() if not sources.isdisjoint(symbols)]
    links = effects.links(leaves)
    if links is None or not latents.flat.isdisjoint(symbols):
        return None
    members = np.concatenate([np.empty(0, dtype=np.int64), *(latents.spans[symbol] for symbol in symbols)])
    own = np.isin(loadings.latent, members)
    links.append(np.stack([loadings.effect[own], effects.size + loadings.latent[own]]))
    if (labels := connected(effects.size + latents.size, links)) is None:
        return None
    grouped = effects.of(leaves)
    distinct, groups = np.unique(
        labels[np.concatenate([grouped, effects.size + members])], return_inverse=True
    )
    return Grouping(
        symbols,
        Placement.of(effects.size, grouped, groups[: len(grouped)], len(distinct)),
        Placement.of(latents.size, members, groups[len(grouped) :], len(distinct)),
    )


def no_grouping(effects: Effects, latents: Latents) -> Grouping:
    return Grouping([], Placement.ungrouped(effects.size), Placement.ungrouped(latents.size))


def choose_grouping(effects: Effects, latents: Latents, loadings: Loadings) -> Grouping:
    """The largest variable that splits into small groups, with any others that fit into the same groups."""
    best = no_grouping(effects, latents)
    for symbol in sorted(latents.symbols, key=lambda symbol: -symbol.size):
        if symbol.size < 2 or symbol in set(best.symbols):
            continue
        wanted = {*best.symbols, symbol}
        for sources in [*loadings.sources.values()] * 2:  # latents that share an effect go together
            wanted |= sources if wanted & sources else set()
        trial = _try_grouping([z for z in latents.symbols if z in wanted], effects, latents, loadings)
        if trial is None or max(trial.effects.slots, trial.latents.slots) > LARGEST_GROUP:
            continue
        if trial.effects.groups >= (2 if symbol.size > _FEW_LATENTS else max(best.effects.groups, 2)):
            best = trial
    return best


def _distinct_rows(table: Array) -> tuple[np.ndarray, np.ndarray]:
    """One row of each kind, and the kind of every row."""
    order = np.lexsort(table.T)
    fresh = np.concatenate([[True], (np.diff(table[order], axis=0) != 0).any(axis=1)])
    kinds = np.empty(len(table), dtype=np.int64)
    kinds[order] = np.cumsum(fresh) - 1
    return order[fresh], kinds


class GroupedLatents:
    """The marginal and the conditional of the grouped latents, given `own` rows that each have a scale."""

    def __init__(self, grouping: Grouping, loadings: Loadings, own: Array, scales: Sequence[Expr]) -> None:
        self.grouping, self.scales, self.count = grouping, scales, grouping.latents.groups
        chosen = grouping.latents.group[loadings.latent] >= 0
        group = grouping.latents.group[loadings.latent[chosen]]
        place = slots_within(group)
        table = np.zeros((4, self.count, int(place.max(initial=-1)) + 1))
        slots = grouping.effects.slot[loadings.effect[chosen]], grouping.latents.slot[loadings.latent[chosen]]
        table[:, group, place] = *slots, loadings.values[chosen], loadings.ids[chosen]
        keys = np.hstack([np.zeros((self.count, 1)), own.reshape(-1, self.count).T, *table])
        examples, self.classes = _distinct_rows(keys)
        self.sizes = np.bincount(self.classes).astype(float)
        self.loading = [self._loading_row(row[:, examples], table[:, examples], loadings) for row in own]
        covariance = [[dot(a, b) for b in self.loading] for a in self.loading]
        for row, scale in enumerate(scales):
            covariance[row][row] += scale**2
        self.variances = [covariance[row][row] for row in range(len(scales))]
        factor = cholesky(covariance)
        columns = inverse_columns(factor)
        self.precision = [[dot(a, b) for b in columns] for a in columns]
        self.log_root = sum(
            ((ir.log(factor[row][row]) * self.sizes).sum() for row in range(len(factor))), ZERO
        )

    def _loading_row(self, own: Array, table: Array, loadings: Loadings) -> list[Expr]:
        row = [ZERO] * self.grouping.latents.slots
        for effect_slots, latent_slots, values, ids in table.transpose(2, 0, 1):
            coefficients = own[effect_slots.astype(int), np.arange(own.shape[1])] * values
            for slot in np.unique(latent_slots[coefficients != 0]):
                present = (coefficients != 0) & (latent_slots == slot)
                multiplier = loadings.multiplier(np.where(present, ids, ids[present][0]).astype(int))
                row[int(slot)] += ir.constant(coefficients * present) * multiplier
        return row

    def by_group(self, by_class: Expr) -> Expr:
        return by_class[self.classes] if by_class.shape else by_class

    def _conditional(self, residuals: Sequence[Expr]) -> tuple[list[Expr], Matrix]:
        """The latents' means, and the Cholesky factor of their precision I + F' F / scale^2."""
        slots = range(self.grouping.latents.slots)
        columns = [[row[slot] for row in self.loading] for slot in slots]
        gains = [[self.by_group(dot(column, row)) for row in self.precision] for column in columns]
        scaled = [
            [entry / scale for entry, scale in zip(column, self.scales, strict=True)] for column in columns
        ]
        precision = [[dot(scaled[a], scaled[b]) + float(a == b) for b in slots] for a in slots]
        return [dot(gain, residuals) for gain in gains], cholesky(precision)

    def draw(self, residuals: Sequence[Expr], noise: Expr, latents: Latents) -> dict[Expr, Expr]:
        """The grouped latents, from the rows' residuals and standard normal noise shaped (slot, group)."""
        means, factor = self._conditional(residuals)
        spreads = [[self.by_group(entry) for entry in row] for row in inverse_columns(factor)]
        rows = [mean + dot(spread, list(noise)) for mean, spread in zip(means, spreads, strict=True)]
        layout, values = self.grouping.latents, {}
        for symbol in self.grouping.symbols:
            slot, group = layout.slot[latents.spans[symbol]], layout.group[latents.spans[symbol]]
            in_order = (slot == slot[0]).all() and np.array_equal(group, np.arange(self.count))
            values[symbol] = (rows[slot[0]] if in_order else ir.stack(rows)[slot, group]).reshape(
                symbol.shape
            )
        return values

    def log_conditional(self, residuals: Sequence[Expr], values: Expr) -> Expr:
        """The log density of the grouped latents, where `values` holds all latents, less its 2 pi terms."""
        layout = self.grouping.latents
        members = np.flatnonzero(layout.slot >= 0)
        places = [ir.constant(layout.slot[members]), ir.constant(layout.group[members])]
        table = ir.scatter_add(values[members], places, (layout.slots, self.count))
        means, factor = self._conditional(residuals)
        gaps = [row - mean for row, mean in zip(table, means, strict=True)]
        whitened = [dot([self.by_group(entry) for entry in column], gaps) for column in transposed(factor)]
        parts = [
            ir.log(self.by_group(factor[slot][slot])) - white**2 / 2 for slot, white in enumerate(whitened)
        ]
        return sum((part.sum() for part in parts), ZERO)
