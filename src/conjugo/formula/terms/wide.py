"""A product of factors with many levels: one vector of coefficients, which each row indexes.

The coefficients are those that columns with treatment contrasts would have. Time and memory are linear in
the rows, and in the cells that have any.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.distributions.horseshoe import Shrinkage
from conjugo.errors import ConjugoError
from conjugo.formula.design import Coding, fill_columns, joined_label, plan_columns
from conjugo.formula.expansion import term_name
from conjugo.formula.families.base import WIDTH
from conjugo.formula.syntax import Node
from conjugo.formula.terms.base import Undetermined
from conjugo.formula.terms.shrunk import declare_shrunk
from conjugo.formula.variables import Variables, asks_for_order, rows_text
from conjugo.ir import Array, Expr
from conjugo.tables import Label, Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.terms.fixed import Fixed


def _indicated(coding: Coding, variables: Variables) -> list[Node]:
    """The factors whose columns would be 0 or 1."""
    factors = [node for node in coding.term if node.text in variables.levels]
    return [node for node in factors if not (node.text in coding.contrasted and asks_for_order(node))]


def is_wide(coding: Coding, variables: Variables, most: int) -> bool:
    factors = _indicated(coding, variables)
    return math.prod(len(variables.levels[f.text]) - (f.text in coding.contrasted) for f in factors) > most


def _spanning_forest(starts: list[int], ends: list[int], order: list[int]) -> list[int]:
    """The edges that join two trees, when taken in this order (Kruskal 1956)."""
    parents: dict[int, int] = {}

    def root(vertex: int) -> int:
        while parents.setdefault(vertex, vertex) != vertex:
            parents[vertex] = parents[parents[vertex]]
            vertex = parents[vertex]
        return vertex

    edges = []
    for edge in order:
        if (start := root(starts[edge])) != (end := root(ends[edge])):
            parents[start] = end
            edges.append(edge)
    return edges


def _free_cells(
    cells: np.ndarray, counts: list[int], contrasted: list[int], margins: list[set[int]]
) -> np.ndarray:
    """Which cells need a coefficient: those at no first level, unless earlier terms already give their value.

    Those terms span the `margins`, each a set of axes. Take a cell as an edge between its places in the two
    largest. They can give any values to the cells of a spanning forest, and to no more.
    """
    codes = np.unravel_index(cells, counts, order="F")
    free = np.ones(len(cells), dtype=bool)
    for axis in contrasted:
        free &= codes[axis] > 0
    if margins:
        first = max(margins, key=len)
        second = max((one for one in margins if not one <= first), key=len, default=set())
        starts, ends = (
            sum((codes[axis] * math.prod(counts[:axis]) for axis in axes), 0 * cells)
            for axes in (first, second)
        )
        order = [*np.flatnonzero(~free).tolist(), *np.flatnonzero(free)[::-1].tolist()]
        free[_spanning_forest(starts.tolist(), (-1 - ends).tolist(), order)] = False
    return free


class WideTerm:
    """It has a vector for each of `slopes`, the columns of its other variables, or for a column of ones."""

    def __init__(self, fixed: "Fixed", coding: Coding) -> None:
        self.fixed, self.coding, self.variables = fixed, coding, fixed.predictor.variables
        self.factors, self.name = _indicated(coding, self.variables), term_name(coding.term)
        self.counts = [len(self.variables.levels[node.text]) for node in self.factors]
        self.others = tuple(node for node in coding.term if node not in self.factors)
        self.slopes = plan_columns([coding._replace(term=self.others)], self.variables)
        self.index_name = fixed.predictor.input_name(f"cell({self.name})")
        self.names = [self.name]
        if len(self.slopes) > 1:
            self.names = [f"{term_name(tuple(self.factors))}:{slope.name}" for slope in self.slopes]
        self.value_names = [fixed.predictor.input_name(f"column({name})") for name in self.names]
        self._sizes: list[Array] = []
        self.remoteness = 1.0  # how far zero lies from the slopes' values, in their sds within a cell

    @property
    def _state(self) -> dict[str, Any]:
        """The "cells" that have rows, by their place in a table of all cells, and which are "free"."""
        return dict(self.fixed.state["cells"][self.name])

    @property
    def _margins(self) -> list[set[int]]:
        ordered = {node.text for node in self.others if node.text in self.variables.levels}
        earlier = [texts for texts in self.coding.earlier if ordered <= texts]
        return [{at for at, node in enumerate(self.factors) if node.text in texts} for texts in earlier]

    def _cells_of(self, table: Table) -> np.ndarray:
        if math.prod(self.counts) > 2**62:
            raise ConjugoError(f"{self.name} crosses too many levels. Join its factors into one column.")
        codes = tuple(self.variables.codes(node, table).astype(np.int64) for node in self.factors)
        return np.asarray(np.ravel_multi_index(codes, self.counts, order="F"))

    def learn(self, table: Table) -> np.ndarray:
        """It returns the place of each row's cell among those that have rows."""
        cells, places = np.unique(self._cells_of(table), return_inverse=True)
        contrasted = [at for at, node in enumerate(self.factors) if node.text in self.coding.contrasted]
        free = _free_cells(cells, self.counts, contrasted, self._margins)
        self.fixed.state["cells"][self.name] = {"cells": cells.tolist(), "free": free.tolist()}
        response = self.fixed.predictor.response
        weights = response.row_weights(response.encode(table))
        for values in fill_columns(self.slopes, self.variables, table).T:
            variances = 1 / self._information(places, values, weights / (weights.sum() or 1))
            reference = max(2 ** len(contrasted) - 1, 1) * variances[~free].mean() if not free.all() else 0.0
            self._sizes.append(np.sqrt(variances[free] + reference))
        return places

    def _information(self, places: np.ndarray, values: Array, shares: Array) -> Array:
        """Each cell's share of the mean square of a column, about the cell's own mean if it varies there."""
        squares = np.bincount(places, shares * values**2)
        means = np.bincount(places, shares * values) / np.maximum(np.bincount(places, shares), 1e-300)
        within = np.bincount(places, shares * (values - means[places]) ** 2)
        within[within <= 1e-20 * squares] = 0
        if within.any():
            self.remoteness *= math.sqrt(squares.sum() / within.sum())
            squares = within
        return np.where(squares > 0, squares, np.median(squares[squares > 0]) if squares.any() else 1.0)

    def confounding(self, other: "WideTerm", ours: np.ndarray, theirs: np.ndarray) -> list[str]:
        """A note if the cells of two sets of factors fall into parts that no row connects. See `learn`."""
        from scipy.sparse import coo_array, csgraph

        if self.others or other.others or {f.text for f in self.factors} & {f.text for f in other.factors}:
            return []
        size = ours.max() + theirs.max() + 2
        graph = coo_array((np.ones(len(ours)), (ours, theirs + ours.max() + 1)), shape=(size, size))
        if (count := csgraph.connected_components(graph, directed=False)[0]) == 1:
            return []
        return [
            f"{self.name} and {other.name} fall into {count:,} sets of levels that share no row. Between "
            "sets, the data cannot tell their effects apart, so those rest on the priors."
        ]

    def unseen(self, table: Table) -> Undetermined | None:
        return self._unseen(self._cells_of(table), table)

    def _unseen(self, cells: np.ndarray, table: Table) -> Undetermined | None:
        if not (rows := ~np.isin(cells, self._state["cells"])).any():
            return None
        names = [name for node in self.factors for name in node.columns]
        cell = ", ".join(f"{name} = {table.labels(name)[rows.argmax()]}" for name in names)
        reason = (
            f"The fitted rows do not determine a prediction for {cell}, on {rows_text(table, rows)}: "
            f"{self.name} has no coefficient for that cell. Leave it out, or fit all the rows together."
        )
        return Undetermined(rows, reason)

    def encode(self, table: Table) -> dict[str, Array]:
        """A row whose cell has no coefficient indexes the first, and multiplies it by 0."""
        cells = self._cells_of(table)
        if unseen := self._unseen(cells, table):
            raise ConjugoError(unseen.reason)
        free, places = np.array(self._state["free"]), np.searchsorted(self._state["cells"], cells)
        if not free.any():
            return {}
        values = fill_columns(self.slopes, self.variables, table) * free[places, None]
        index = np.where(free, np.cumsum(free) - 1.0, 0.0)[places]
        return {self.index_name: index} | dict(zip(self.value_names, values.T, strict=True))

    def gathers(self, inputs: dict[str, Array]) -> list[tuple[np.ndarray, Array]]:
        return [
            (inputs[self.index_name].astype(int), inputs[name]) for name in self.value_names if name in inputs
        ]

    def _labels(self) -> list[Label]:
        cells = np.array(self._state["cells"])[self._state["free"]]
        pairs = zip(self.factors, np.unravel_index(cells, self.counts, order="F"), strict=True)
        parts = [np.array(self.variables.levels[node.text], dtype=object)[codes] for node, codes in pairs]
        return parts[0].tolist() if len(parts) == 1 else list(map(joined_label, zip(*parts, strict=True)))

    def declare(self, builder: "Builder") -> Expr:
        """A default prior is as wide as a column's, and wider where another term's slope moves its zero."""
        total, prefix = ir.constant(0), self.fixed.predictor.prefix
        if not (labels := self._labels()):
            return total
        scales, dimension = builder.scales[prefix], f"levels({prefix}{self.name})"
        builder.model.dimension(dimension, labels)
        moved = math.prod(other.remoteness for other in self.fixed.wide if other is not self)
        centre = scales.centre if self.coding.is_intercept else 0.0
        for plain, value_name, sizes in zip(self.names, self.value_names, self._sizes, strict=True):
            name, widths = self.fixed.quoted(plain), WIDTH * scales.wide_size * moved * sizes
            given = builder.priors.find(
                name, *self.fixed.wider_keys(self.coding.term, self.coding.is_intercept)
            )
            if given is None:
                symbol = builder.model.param(name, Normal(centre, widths), dims=dimension)
                builder.described[name] = f"{Normal(centre, np.median(widths))!r}, wider for rarer levels"
            elif isinstance(given, Shrinkage):
                builder.described[name] = repr(given)
                symbol = declare_shrunk(builder, self.fixed.predictor, name, given, 1 / sizes, dimension)
            else:
                symbol = builder.param(name, given, dims=dimension)
            total = total + symbol[builder.data(self.index_name)] * builder.data(value_name)
        return total
