"""mo(x): an effect that only rises, or only falls, over ordered levels (Bürkner and Charpentier 2020)."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Dirichlet
from conjugo.errors import ConjugoError
from conjugo.formula.design import Column, fill_columns
from conjugo.formula.expansion import distinct_variables
from conjugo.formula.syntax import Node, branch, plain_arguments
from conjugo.formula.terms.base import Term
from conjugo.formula.terms.options import plain_name
from conjugo.formula.variables import asks_for_order, unwrapped
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.results.categories import as_numbers
from conjugo.tables import Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor

_MOST_LEVELS = 100


def _factor(call: Node) -> Node:
    return branch("call", call.text, "factor", plain_arguments(call, 1)[0])


class Monotonic(Term):
    """All of a predictor's monotonic effects.

    Among the fixed columns mo(x) is the rank of x from 0, so its coefficient is that of an average step. This
    term adds the difference that unequal steps make, with a simplex of them for each such column.
    """

    in_partitions = varies_by_group = True

    @classmethod
    def as_variable(cls, node: Node) -> Node:
        return branch("codes", f"mo{plain_name(*node.parts)}", None, _factor(node))

    @classmethod
    def read(cls, predictor: "Predictor", nodes: list[Node]) -> list[Term]:
        term, calls = cls(predictor, nodes[0].text), distinct_variables(nodes)
        term.variables = list(map(_factor, calls))
        written = {node.text for one in predictor.fixed.products for node in one if node.kind == "name"}
        names = [*written, *(cls.as_variable(call).text for call in calls)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ConjugoError(f"Two coefficients would be called {repeated[0]}. Rename a column.")
        return [term]

    def learn(self, table: Table, objects: Mapping[str, Any]) -> None:
        variables = self.predictor.variables
        for node in self.variables:
            is_declared = variables.learn_levels(node, table) or asks_for_order(node.parts[0])
            levels: list[Any] = variables.levels[node.text]
            if not is_declared and not as_numbers(tuple(levels)):
                raise ConjugoError(
                    f"{node.text} needs levels in order. Make {unwrapped(node).label} an ordered categorical "
                    f'column, or write mo(factor({unwrapped(node).text}, levels=c("low", "mid", "high"))).'
                )
            has_steps = not is_declared and all(isinstance(level, int) for level in levels)
            if has_steps and levels[-1] - levels[0] < _MOST_LEVELS:  # as in brms, skipped numbers count
                variables.levels[node.text] = list(range(levels[0], levels[-1] + 1))
            elif len(levels) > _MOST_LEVELS:
                raise ConjugoError(
                    f"{node.text} has {len(levels):,} levels, and the limit is {_MOST_LEVELS}. Group them, "
                    "or write s() for a curve that may also turn."
                )
        for term in self.predictor.fixed.wide:
            if any(node.kind == "codes" for node in term.coding.term):
                raise ConjugoError(f"{term.name} has too many levels for each to have its own steps.")

    def _columns(self) -> Iterator[tuple[str, Column, list[Node]]]:
        """Each fixed column that has ranks in it, with its name and those."""
        fixed = self.predictor.fixed
        for column in [*fixed.columns, *fixed.shrunk]:
            if ranks := [node for node in column.term if node.kind == "codes"]:
                yield fixed.name_of(column), column, ranks

    def _step_count(self, rank: Node) -> int:
        return len(self.predictor.variables.levels[rank.parts[0].text]) - 1

    def encode(self, table: Table) -> dict[str, Array]:
        variables, inputs = self.predictor.variables, {}
        for name, column, ranks in self._columns():
            others = [pair for pair in zip(column.term, column.pieces, strict=True) if pair[0] not in ranks]
            if others:
                rest = replace(column, term=tuple(n for n, _ in others), pieces=tuple(p for _, p in others))
                inputs[f"_by({name})"] = fill_columns([rest], variables, table)[:, 0]
            for rank in ranks:
                passed = variables.numbers(rank, table)[:, None] > np.arange(self._step_count(rank))
                inputs[self.predictor.input_name(f"passed({rank.text})")] = passed.astype(float)
        return inputs

    def extend(self, model: Structure, table: Table) -> Structure:
        fixed = self.predictor.fixed
        dropped = (node for at in fixed.dropped for node in fixed.all_columns[at].term)
        if any(node.kind == "codes" for node in dropped) and fixed.undetermined(table):
            raise ConjugoError(f"The new rows fill an empty cell of {self.text}. Fit all the rows together.")
        return model

    def _steps(self, builder: "Builder", name: str, count: int) -> Expr:
        """Their sizes, which average 1."""
        if count == 1:
            return ir.constant(np.ones(1))
        prior = builder.priors.find(name) or Dirichlet(np.ones(count))
        if not isinstance(prior, Dirichlet) or prior.batch_shape + prior.event_shape != (count,):
            raise ConjugoError(f"{name} has {count} steps, and takes a Dirichlet with that many numbers.")
        if (dimension := f"step of {count}") not in builder.model.structure.dimensions:
            builder.model.dimension(dimension, range(1, count + 1))
        builder.described[name] = repr(prior)
        return count * builder.model.param(name, prior, dims=dimension)

    def declare(self, builder: "Builder") -> Expr:
        total = ir.constant(0)
        for name, column, ranks in self._columns():
            uneven = even = ir.constant(1)
            for at, rank in enumerate(ranks, 1):
                passed = builder.data(self.predictor.input_name(f"passed({rank.text})"))
                uneven *= passed @ self._steps(builder, f"{name}{at}", self._step_count(rank))
                even *= passed.sum(-1)
            others = builder.data(f"_by({name})") if len(ranks) < len(column.term) else 1
            total += builder.model.structure.quantities[name] * ((uneven - even) * others)
        return total
