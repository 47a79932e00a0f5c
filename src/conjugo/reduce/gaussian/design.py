"""Normal rows as a weighted least-squares problem, and its reduction to a few rows for each group.

The reduction is by orthogonal transformations, never by cross-products, so predictors and responses far from
zero lose no more digits than they have.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.distributions import LogNormal, Normal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter
from conjugo.numerics.scatter import triangular_factor
from conjugo.reduce.gaussian.linear import MOST_ENTRIES, ONE, Linearisation, Term, TooLarge, effects_form
from conjugo.reduce.scales import split_scale

LARGEST_GROUP = 6  # effects that are eliminated together, by code that grows as the cube of their number


@dataclass(frozen=True, eq=False)
class NormalRows:
    """Rows with log likelihood constant - count * log(scale) - |weights * (y - terms)|^2 / (2 scale^2)."""

    scale: Expr
    terms: list[Term]
    y: Array
    weights: Array
    count: float
    constant: float

    @property
    def entries(self) -> int:
        return len(self.y) * (1 + sum(term.width for term in self.terms))


def is_normal(observation: Observation) -> bool:
    """Whether the response, or its logarithm, is normal and seen in full."""
    censored = observation.censored is not None and observation.censored.value.any()
    return type(observation.distribution) in (Normal, LogNormal) and not censored


def scale_of(term: Observation | Parameter) -> Expr:
    """The sd, or the Cholesky factor, of a normal or log-normal term."""
    _, scale = term.distribution.terms.values()
    return scale


def rows_of(
    observation: Observation, mean: Expr, scale: Expr, forms: Linearisation | None = None
) -> NormalRows | None:
    """The rows of a normal observation with this mean and sd, if the sd is one scalar times data."""
    if (split := split_scale(scale)) is None:
        return None
    shape, counts = observation.shape, observation.counts
    y, spread = observation.value.value, split[1].value
    if np.isnan(y).any() or not counts.all():
        y = np.where(counts > 0, y, 1.0)
    count = float(counts.sum())
    constant = -count * HALF_LOG_TWO_PI - float(
        (counts * np.log(spread)).sum() if spread.ndim else count * np.log(spread)
    )
    if type(observation.distribution) is LogNormal:
        if not (y > 0).all():
            return None
        y = np.log(y)
        constant -= float((counts * y).sum())
    terms = [term.flattened(shape) for term in effects_form(mean, forms)]
    y = y.reshape(-1)
    for term in terms:
        y = y - term.values.sum(axis=0) if term.leaf is ONE else y
    weights = (1.0 if (counts == 1).all() else np.sqrt(counts)) / spread
    weights = np.broadcast_to(weights, shape).reshape(-1) if np.ndim(weights) else np.reshape(weights, 1)
    if not all(np.isfinite(array).all() for array in (y, weights, *(term.values for term in terms))):
        return None
    return NormalRows(split[0], [term for term in terms if term.leaf is not ONE], y, weights, count, constant)


class Effects:
    """The elements of the leaves of some rows, numbered one after another."""

    def __init__(self, sets: Iterable[NormalRows]) -> None:
        self.sets = list(sets)
        self.starts: dict[Expr, int] = {}
        self.size = 0
        for leaf in dict.fromkeys(term.leaf for rows in self.sets for term in rows.terms):
            self.starts[leaf] = self.size
            self.size += leaf.size
        self.used = np.zeros(self.size, dtype=bool)
        for rows in self.sets:
            for term in rows.terms:
                touched = self._touched(rows, term)
                self.used[touched[touched >= 0]] = True

    def _touched(self, rows: NormalRows, term: Term) -> np.ndarray:
        """The effect of each entry, or -1 where the entry is zero."""
        present = (term.values != 0) & (rows.weights != 0)
        if term.columns.shape[1] == 1:
            present = present.any(axis=1, keepdims=True)
        return np.where(present, term.columns + self.starts[term.leaf], -1)

    def of(self, leaves: Iterable[Expr]) -> np.ndarray:
        """The numbers of the effects of these leaves that some row uses."""
        spans = [np.arange(self.starts[leaf], self.starts[leaf] + leaf.size) for leaf in leaves]
        numbers = np.concatenate([np.empty(0, dtype=np.int64), *spans])
        return numbers[self.used[numbers]]

    def links(self, leaves: Sequence[Expr]) -> list[np.ndarray] | None:
        """For each row, a column of the effects that it uses among these leaves; None if too many."""
        found = []
        for rows in self.sets:
            terms = [term for term in rows.terms if term.leaf in set(leaves)]
            if sum(term.width for term in terms) > LARGEST_GROUP**2:
                return None
            if sum(term.width for term in terms) > 1:
                present = [(term.values != 0) & (rows.weights != 0) for term in terms]
                parts = [
                    np.where(on, t.columns + self.starts[t.leaf], -1)
                    for t, on in zip(terms, present, strict=True)
                ]
                found.append(
                    np.concatenate([np.broadcast_to(part, (len(part), len(rows.y))) for part in parts])
                )
        return found

    def vector(self, numbers: np.ndarray) -> Expr:
        """The effects with these ascending numbers, as one expression."""
        parts = []
        for leaf, start in self.starts.items():
            picks = (
                numbers[np.searchsorted(numbers, start) : np.searchsorted(numbers, start + leaf.size)] - start
            )
            parts += (
                [leaf.reshape(-1) if len(picks) == leaf.size else leaf.reshape(-1)[picks]]
                if len(picks)
                else []
            )
        return ir.concatenate(parts) if parts else ir.zeros((0,))


def slots_within(groups: np.ndarray) -> np.ndarray:
    """Each member's position among those of its group."""
    order = np.argsort(groups, kind="stable")
    slots = np.empty_like(order)
    slots[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return slots


@dataclass(frozen=True, eq=False)
class Placement:
    """Where each effect goes: a `slot` of a `group`, or else a dense `column`. The unused ones have -1."""

    groups: int
    slots: int
    columns: int
    group: np.ndarray
    slot: np.ndarray
    column: np.ndarray

    @classmethod
    def of(cls, size: int, grouped: np.ndarray, groups: np.ndarray, count: int) -> "Placement":
        """With the effects `grouped` in their `groups`, and no dense ones yet."""
        group, slot, column = np.full((3, size), -1)
        group[grouped], slot[grouped] = groups, slots_within(groups)
        return cls(count, int(slot.max(initial=-1)) + 1, 0, group, slot, column)

    @classmethod
    def ungrouped(cls, size: int) -> "Placement":
        nothing = np.empty(0, dtype=np.int64)
        return cls.of(size, nothing, nothing, 0)

    def fits(self, rows: NormalRows) -> bool:
        """Whether the matrix of these rows fits in memory."""
        return len(rows.y) * (self.slots + self.columns) <= MOST_ENTRIES

    def with_columns(self, effects: np.ndarray) -> "Placement":
        """With a dense column for each of these effects, where -1 gives a column of zeros."""
        column = self.column.copy()
        column[effects[effects >= 0]] = np.flatnonzero(effects >= 0)
        return replace(self, columns=len(effects), column=column)


@dataclass(frozen=True, eq=False)
class Reduced:
    """Rows with the same sum of squares as the originals. The last dense column is the response."""

    own: Array  # (slot, slot, group): each group's rows, in its own effects
    shared: Array  # (slot, group, column): the same rows, in the dense effects
    rest: Array  # (row, column): rows that no group's effects enter


def _matrices(rows: NormalRows, effects: Effects, layout: Placement) -> tuple[Array, Array, np.ndarray]:
    """The weighted columns of the grouped and the dense effects, and the group of each row."""
    if not layout.fits(rows):
        raise TooLarge
    count = len(rows.y)
    matrix, group = np.zeros((layout.slots + layout.columns + 2, count)), np.zeros(count, dtype=np.int64)
    place = np.where(
        layout.slot >= 0, layout.slot, np.where(layout.column >= 0, layout.slots + layout.column, -1)
    )
    for term in rows.terms:
        span = slice(effects.starts[term.leaf], effects.starts[term.leaf] + term.leaf.size)
        places, groups = place[span], layout.group[span]
        for columns, values in zip(term.columns, term.values, strict=True):
            at = places[columns]  # an unused effect lands in the spare last row
            if at.size and (at == at[0]).all():
                matrix[at[0]] += values
            else:
                matrix[at, np.arange(count)] += values
            if (groups >= 0).any():
                np.maximum(group, np.where(values != 0, groups[columns], 0), out=group)
    matrix[-2] = rows.y
    matrix *= rows.weights
    return matrix[: layout.slots], matrix[layout.slots : -1], group


def _reduce(own: Array, dense: Array, group: np.ndarray, groups: int) -> Reduced:
    """Modified Gram-Schmidt within every group at once, which is backward stable (Bjorck and Paige 1992)."""
    slots, columns = len(own), [*own, *dense]
    coefficients = np.zeros((slots, len(columns), groups))
    for slot, direction in enumerate(own):
        length = np.sqrt(np.bincount(group, direction * direction, groups))
        direction /= np.where(length > 0, length, 1)[group]
        coefficients[slot, slot] = length
        for later in range(slot + 1, len(columns)):
            # A second pass removes the rounding error of long sums.
            for _ in range(2):
                part = np.bincount(group, direction * columns[later], groups)
                coefficients[slot, later] += part
                columns[later] -= part[group] * direction
    return Reduced(
        coefficients[:, :slots], coefficients[:, slots:].transpose(0, 2, 1), triangular_factor(dense.T)
    )


def reduce_rows(sets: Sequence[NormalRows], effects: Effects, layout: Placement) -> Reduced:
    """Sets of rows with one scale, reduced together."""
    parts = [_matrices(rows, effects, layout) for rows in sets]
    own, dense, group = (
        parts[0] if len(parts) == 1 else (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    )
    return _reduce(own, dense, group, layout.groups)
